"""The paths in a job: absolute for workers, and relative to the store for the record."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from livingness.errors import encode_query, redact_text
from livingness.filesystem.stored_paths import get_store_relative_path
from livingness.filesystem.urls import is_url
from livingness.job.memory_objects import MemoryObject
from livingness.job.model import Job

_PATH_KEYS = {"path", "store", "clip", "exclude", "scheduler_file", "ca_file", "cert", "key", "input", "output"}


def describe_job(job: Job, store_url: str) -> dict[str, Any]:
    """Return `job` as the store at `store_url` records it: local paths relative to that store, and no secret.

    The cluster section is omitted: it does not affect the result, and may hold credentials.
    """
    document = job.model_dump(mode="json", exclude={"cluster"}, exclude_none=True)
    object_names = {str(value) for _, value in job.iter_objects()}
    document = map_paths(
        document, lambda path: path if path in object_names else get_store_relative_path(path, store_url)
    )
    return map_strings(document, redact_text)


def map_strings(value: Any, convert: Callable[[str], Any]) -> Any:
    """Return nested `value` with `convert` applied to each string and path."""
    if isinstance(value, MemoryObject):
        return value
    if isinstance(value, Mapping):
        return {key: map_strings(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, convert) for item in value]
    return convert(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def make_paths_absolute(document: Mapping[str, Any], base_directory: Path = Path()) -> dict[str, Any]:
    """Return `document` with its local paths resolved against `base_directory`, and its URLs' queries encoded."""

    def make_absolute(path: str) -> str:
        if is_url(path) or not path:
            return encode_query(path)
        return os.path.abspath(base_directory / os.path.expanduser(path.removeprefix("file://")))

    return map_paths(document, make_absolute)


def map_paths(document: Mapping[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Return a job, or one of its sections, with `convert` applied to each path."""
    converted = {}
    for key, value in document.items():
        if isinstance(value, Mapping):
            converted[key] = value if key == "options" else map_paths(value, convert)
        else:
            converted[key] = map_strings(value, convert) if key in _PATH_KEYS else value
    return converted
