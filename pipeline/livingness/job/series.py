"""Expansion of a job into its steps: one, or one for each combination of its series' values."""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from livingness import limits
from livingness.errors import InputError, format_list, redact_url
from livingness.filesystem.urls import is_url
from livingness.job.memory_objects import MemoryObject, wrap_nested_objects
from livingness.job.model import Input, InputOptions, Job, Method
from livingness.job.paths import make_paths_absolute, map_strings
from livingness.job.validation import validate_model
from livingness.method.scores import Scores

JobLike = str | os.PathLike[str] | Mapping[str, Any] | Job
MAX_VALUE_LENGTH = 100
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_RESERVED_COLUMN_NAMES = {"step", "zone", "zones", "pixel_size", *(field.name for field in fields(Scores))}


@dataclass(frozen=True)
class Step:
    """One single job. `keys` are the series' names and values that produced it."""

    job: Job
    label: str = ""
    """The name of the step's store in a series. Empty for a single job."""
    keys: tuple[tuple[str, Any], ...] = ()


def expand_series(source: JobLike, list_dates: Callable[[Input], list[str]]) -> list[Step]:
    """Load and validate the job `source`, and return its steps. Raises `InputError` for an invalid job.

    `list_dates` returns the labels of an input's time axis, or none unless it has several. They are the values of
    `series: {time: all}`, which is implied for an array if the job neither selects nor composites its dates.
    """
    document, base_directory, origin = _load_document(source)
    document = {key: value for key, value in document.items() if value is not None}
    series = document.pop("series", None)

    def create_job(values: dict[str, str]) -> Job:
        return validate_model(
            Job, make_paths_absolute(_substitute_values(document, values, origin), base_directory), origin
        )

    minimal_job = {"input": ".", "output": ".", "series": series or {}}
    axes = {name: list(map(str, values)) for name, values in validate_model(Job, minimal_job, origin).series.items()}  # type: ignore[union-attr]
    first_job = create_job({name: values[0] for name, values in axes.items()})
    options = first_job.input
    if axes.get("time") == ["all"]:
        axes["time"] = list_dates(options)
        if not axes["time"]:
            raise InputError(f"series.time: {options.path[0]} has no time axis with several dates.")
    elif isinstance(options.path[0], MemoryObject) and not (options.time or options.band or options.composite):
        axes |= {"time": dates} if (dates := list_dates(options)) else {}
    if not axes:
        return [Step(first_job)]
    public_values = {name: _get_public_values(values) for name, values in axes.items()}
    _check_axes(public_values, origin)
    steps = []
    for values, keys in zip(*(itertools.product(*each.values()) for each in (axes, public_values)), strict=True):
        label = re.sub(r"[^\w.+-]|^[._]|\.$|\.(?=json$)", "-", "_".join(keys))
        typed_keys = tuple((name, _parse_label(key)) for name, key in zip(axes, keys, strict=True))
        steps.append(Step(create_job(dict(zip(axes, values, strict=True))), label, typed_keys))
    duplicate_labels = [label for label, count in Counter(step.label.lower() for step in steps).items() if count > 1]
    if duplicate_labels:
        raise InputError(f"{origin}: series: more than one step would be named {format_list(duplicate_labels)}.")
    return steps


def _load_document(source: JobLike) -> tuple[dict[str, Any], Path, str]:
    """Return the job's keys, the directory that its paths are relative to, and its name for error messages."""
    if isinstance(source, Job):
        return source.model_dump(exclude_unset=True, by_alias=True), Path.cwd(), "job"
    if isinstance(source, Mapping):
        return wrap_nested_objects(source), Path.cwd(), "job"
    from livingness.job.yaml_loader import read_job_file

    path = Path(source).expanduser()
    return read_job_file(path), path.absolute().parent, str(source)


def _get_public_values(values: list[str]) -> list[str]:
    """Return the values of a series axis as the store and the terminal show them: no secret, no absolute path.

    Distinct values that become equal are numbered.
    """
    public_values = [re.sub(r"(?s)\?.*=.*", "", redact_url(value)) for value in values]
    if local_paths := [value.removeprefix("file://") for value in values if _is_absolute_path(value)]:
        root = os.path.commonpath([os.path.dirname(path.rstrip("/")) or path for path in local_paths])
        public_values = [
            os.path.relpath(value.removeprefix("file://"), root) if _is_absolute_path(value) else public_value
            for value, public_value in zip(values, public_values, strict=True)
        ]
    public_values = [
        public_value.rpartition("/")[2] if is_url(value) and len(public_value) > MAX_VALUE_LENGTH else public_value
        for value, public_value in zip(values, public_values, strict=True)
    ]
    if len(set(public_values)) < len(set(values)):
        return [f"{public_value}_{number}" for number, public_value in enumerate(public_values, 1)]
    return public_values


def _is_absolute_path(value: str) -> bool:
    return os.path.isabs(value.removeprefix("file://"))


def _check_axes(axes: dict[str, list[str]], origin: str) -> None:
    if math.prod(map(len, axes.values())) > limits.MAX_STEPS:
        raise InputError(f"{origin}: series: more than {limits.MAX_STEPS:,} steps. Split the job.")
    for name, values in axes.items():
        if name in _RESERVED_COLUMN_NAMES or name.startswith("zone_") or not name.isidentifier():
            raise InputError(f"{origin}: series: {name} cannot name a column of the table. Choose another name.")
        if not all(0 < len(value) <= MAX_VALUE_LENGTH for value in values):
            raise InputError(f"{origin}: series.{name}: each value must have 1 to {MAX_VALUE_LENGTH} characters.")


def _parse_label(text: str) -> Any:
    """Return `text` as a number if it is one. `01` stays text, to keep its leading zero."""
    for number_type in (int, float):
        if re.fullmatch(r"-?\d{1,15}(\.\d+)?", text) and ("." in text) == (number_type is float):
            return number_type(text) if number_type is float or str(int(text)) == text else text
    return text


def _substitute_values(document: dict[str, Any], values: dict[str, str], origin: str) -> dict[str, Any]:
    """Return `document` with each of `values` in its placeholder, or else as the key of its name."""
    used_names = set()

    def substitute_match(match: re.Match[str]) -> str:
        used_names.add(match[1])
        return values.get(match[1], match[0])

    step_document = dict(document)
    for section in {"input", "method"} & set(document):
        content = document[section]
        if isinstance(content, Mapping):  # To YAML, an unquoted {floor} is a mapping without a value.
            unquoted_placeholders = [{name: None} for name in values]
            content = {
                key: f"{{{next(iter(item))}}}" if item in unquoted_placeholders else item
                for key, item in content.items()
            }
        step_document[section] = map_strings(content, lambda text: _PLACEHOLDER.sub(substitute_match, text))
    for name in [name for name in values if name not in used_names]:
        if name not in InputOptions.model_fields | Method.model_fields:
            raise InputError(f'{origin}: series.{name} changes nothing. Put "{{{name}}}" in an input or method key.')
        section = "method" if name in Method.model_fields else "input"
        content = step_document.get(section, {})
        step_document[section] = {
            **(content if isinstance(content, Mapping) else {"path": content}),
            name: values[name],
        }
    return step_document
