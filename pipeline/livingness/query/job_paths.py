"""The paths in a store's recorded job: their resolution to current locations, and their reduction to file names."""

import os
import re
from collections.abc import Iterator
from typing import Any

from livingness.errors import redact_text
from livingness.filesystem.directory import Directory
from livingness.filesystem.stored_paths import resolve_stored_path
from livingness.filesystem.urls import is_url
from livingness.store.reader import Store
from livingness.store.schema import split_step_path

_PATH_KEYS = ("path", "store")
_ROOTED_PATH = re.compile(r"[\w+]+://|(?:[A-Za-z]:|~|\.\.?)?[/\\]")


def get_job_root(store: Store) -> Directory:
    """Return the output directory of the job of `store`, which for a step is that of its series."""
    url = os.path.realpath(store.directory.get_path()) if store.directory.is_local else store.directory.url.rstrip("/")
    if step_path_parts := split_step_path(url):
        series_url, _ = step_path_parts
        return Directory(series_url)
    return store.directory


def iter_job_paths(job: dict[str, Any]) -> Iterator[str]:
    """Yield the recorded paths, globs and URLs of everything that `job` reads."""
    for key, value in job.items():
        if key in _PATH_KEYS:
            yield from [value] if isinstance(value, str) else value
        elif isinstance(value, dict) and key != "output":
            yield from iter_job_paths(value)


def list_path_candidates(store: Store, stored_path: str) -> list[str]:
    """Return the locations that `stored_path`, from the job of `store`, can have now, the most likely first.

    Format 1 records absolute paths. If its project has moved, they keep their position relative to the output.
    """
    output_path = store.attrs["job"]["output"]["path"]
    candidates = [resolve_stored_path(stored_path, store.directory.url)]
    if os.path.isabs(stored_path) and os.path.isabs(output_path) and store.directory.is_local:
        candidates.insert(0, resolve_stored_path(os.path.relpath(stored_path, output_path), get_job_root(store).url))
    return list(dict.fromkeys(candidates))


def get_file_name(path: str) -> str:
    """Return the last component of a path or URL."""
    return re.split(r"[/\\]", (redact_text(path) if is_url(path) else path).rstrip("/\\"))[-1]


def strip_directories(value: Any, is_path: bool = False) -> Any:
    """Return a job, or a value of one, with each path and URL reduced to its file name."""
    if isinstance(value, dict):
        return {key: strip_directories(item, key in _PATH_KEYS) for key, item in value.items()}
    if isinstance(value, list):
        return [strip_directories(item, is_path) for item in value]
    return get_file_name(value) if isinstance(value, str) and (is_path or _ROOTED_PATH.match(value)) else value
