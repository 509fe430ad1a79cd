"""The attribute fields of a zone file: finding one by name, and converting those of `zones.keep` to columns."""

from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal

import numpy as np

from livingness.errors import InputError, format_list
from livingness.job.model import Zones
from livingness.sources.vectors import PolygonFeatures


def find_field(name: str, field_names: list[str]) -> str | None:
    """Return `name` if it is in `field_names`, or else the only one that equals it but for case and outer spaces."""
    if name in field_names:
        return name
    matches = [other for other in field_names if other.strip().lower() == name.strip().lower()]
    return matches[0] if len(matches) == 1 else None


def validate_encoding(texts: Iterable[str], spec: Zones, features: PolygonFeatures, noun: str) -> None:
    """Raise `InputError` if one of `texts`, each a `noun` from `features`, may have been decoded wrongly."""
    for text in texts:
        if "\N{REPLACEMENT CHARACTER}" in text or not (features.is_encoding_known or text.isascii()):
            raise InputError(
                f"zones: {spec.path} declares no text encoding, or a wrong one, so the {noun} {text!r} may be garbled. "
                "Set zones.encoding, such as utf-8, gbk or cp1252."
            )


def read_kept_fields(spec: Zones, features: PolygonFeatures, names: list[str]) -> dict[str, np.ndarray]:
    """Return the fields of `spec.keep` by their names in the file, with one value for each distinct item of `names`.

    `names` has the zone of each feature. A column holds integers, floats, booleans or text. A null is NaN or "".

    Raises
    ------
    InputError
        If a field is missing or may be garbled, or if the features of one zone have different values in it.
    """
    if not spec.keep:
        return {}
    first_index_by_name: dict[str, int] = {}
    first_indices = np.array([first_index_by_name.setdefault(name, index) for index, name in enumerate(names)])
    columns = {}
    for requested_name in spec.keep:
        if (field_name := find_field(requested_name, list(features.fields))) is None:
            choices = f"Its fields are {format_list(list(features.fields), 200)}" if features.fields else "It has none"
            raise InputError(f"zones.keep: {spec.path} has no field {requested_name}. {choices}.")
        values = _convert_field(features.fields[field_name])
        if values.dtype.kind == "T":
            validate_encoding(values.tolist(), spec, features, f"{field_name} value")
        first_values = values[first_indices]
        is_null = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), np.bool_)
        if len(conflicts := np.flatnonzero((values != first_values) & ~(is_null & is_null[first_indices]))):
            index = conflicts[0]
            raise InputError(
                f"zones.keep: the polygons of {names[index]} have different values of {field_name} "
                f"({first_values[index]} and {values[index]}), so dissolve cannot choose one. Aggregate the field in "
                f"{spec.path}, or remove it from zones.keep."
            )
        columns[field_name] = values[list(first_index_by_name.values())]
    return columns


def _convert_field(values: np.ndarray) -> np.ndarray:
    """Return `values` in a type that a store and JSON can hold. Infinities become NaN, and dates ISO 8601 text."""
    import pandas

    if values.dtype.kind in "biu":
        return values
    is_null = pandas.isna(values)
    items = pandas.Series(values)[~is_null].tolist()
    if values.dtype.kind == "f" or (items and all(isinstance(item, int | float | Decimal) for item in items)):
        numbers = np.full(len(values), np.nan)
        # A float32 is converted through its shortest decimal, so that 0.1 stays 0.1.
        numbers[~is_null] = values[~is_null].astype(str) if values.dtype == np.float32 else items
        return np.where(np.isfinite(numbers), numbers, np.nan)
    texts = np.full(len(values), "", np.dtypes.StringDType())
    texts[~is_null] = [
        item.isoformat().removesuffix("T00:00:00") if isinstance(item, date | time) else str(item) for item in items
    ]
    return texts
