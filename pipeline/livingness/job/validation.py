"""Validation against the job model, with error messages that name the key and the remedy."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from livingness.errors import InputError, format_list
from livingness.job.model import Job


def validate_model[M: BaseModel](model: type[M], values: Mapping[str, Any], origin: str = "") -> M:
    """Return `values` as `model`. Raises `InputError` for the first problem, prefixed with `origin`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelled key also causes a missing-key error, so report the misspelling first.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError((f"{origin}: " if origin else "") + _format_problem(model, problem)) from None


def refuse_unknown_keys(names: Iterable[str], known_keys: list[str]) -> None:
    """Raise `InputError`, with a suggestion, if one of `names` is not in `known_keys`."""
    for name in names:
        if name not in known_keys:
            raise InputError(_format_unknown_key("", name, known_keys))


def iter_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield every key of `model` and of its sections, dotted and after `prefix`."""
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        for section in _iter_sections(field.annotation):
            yield from iter_keys(section, key + ".")


def _iter_sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_sections(argument)


def _format_problem(model: type[BaseModel], problem: Any) -> str:
    known_keys = list(iter_keys(model))
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        return _format_unknown_key(".".join(path[:-1]), path[-1], known_keys)
    while path and ".".join(path) not in known_keys:
        path.pop()  # Drop a list index or the name of a union's member.
    key = ".".join(path)
    if problem["type"] == "missing":
        return f"{key}{'.path' if model is Job and len(path) == 1 else ''} is missing."
    if problem["input"] is None:
        return f"{key} is empty. Give it a value, or remove it."
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key} must hold keys and values, as in {key}: {{name: value}}."
    if problem["type"] == "value_error":
        return f"{key}: {str(problem['ctx']['error']).rstrip('.')}.".removeprefix(": ")
    return f"{key}: {problem['msg'].replace('Input should', 'it should')}, but is {problem['input']!r:.80}."


def _format_unknown_key(section: str, name: str, known_keys: list[str]) -> str:
    siblings = [key.rpartition(".")[2] for key in known_keys if key.rpartition(".")[0] == section]
    keys_in_other_sections = [key for key in known_keys if key.rpartition(".")[2] == name]
    prefix = f"{section}." if section else ""
    suggestions = [
        prefix + key for key in difflib.get_close_matches(name.lower(), siblings, 1)
    ] or keys_in_other_sections
    advice = f"Did you mean {suggestions[0]}?" if suggestions else f"The keys here are {format_list(siblings, 30)}."
    if name.isdecimal():
        advice = "Write numbers with a decimal point and no commas, and lists in [brackets]."
    return f"unknown key {prefix}{name:.80}. {advice}"
