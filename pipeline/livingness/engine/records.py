"""Conversion between typed records and the trees that a checkpoint stores.

A record is a `NamedTuple`. Each field is an array, an `int`, a record or a list of records, and may be optional.
"""

from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

type Record = tuple[Any, ...]
type Tree = Any
"""A dict for a record or a list, an `int`, None, or a leaf that stands for an array."""


def encode_record(value: Any, encode_array: Callable[[np.ndarray], Any]) -> Tree:
    """Return the tree of `value`. `encode_array` is called on each array, in field order, and returns its leaf."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return encode_array(np.asarray(value))
    items = enumerate(value) if isinstance(value, list) else value._asdict().items()
    return {str(key): encode_record(item, encode_array) for key, item in items}


def decode_record(annotation: Any, tree: Tree, decode_array: Callable[[Any], Any]) -> Any:
    """Return the value of type `annotation` that `tree` holds. Fields that the type does not declare are skipped.

    Raises
    ------
    LookupError
        If `tree` lacks a field, or holds None for a field that is not optional.
    """
    origin = get_origin(annotation)
    if origin is Union:
        (required_type,) = set(get_args(annotation)) - {NoneType}
        return None if tree is None else decode_record(required_type, tree, decode_array)
    if tree is None:
        raise LookupError(f"Expected {annotation}, got None")
    if annotation is int:
        return tree
    if origin is list:
        return [decode_record(get_args(annotation)[0], tree[str(index)], decode_array) for index in range(len(tree))]
    if hasattr(annotation, "_fields"):
        field_types = _get_field_types(annotation).items()
        return annotation(**{name: decode_record(type_, tree[name], decode_array) for name, type_ in field_types})
    return decode_array(tree)


@cache
def _get_field_types(record_type: type) -> dict[str, Any]:
    return get_type_hints(record_type)
