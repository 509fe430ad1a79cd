"""The labels of a time axis, in any CF calendar."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from livingness.sources.cf.variable import is_decoded_time

if TYPE_CHECKING:
    import xarray

_MONTHS_PER_UNIT = {"month": 1, "months": 1, "year": 12, "years": 12}


def get_date_labels(coordinate: xarray.Variable | None) -> list[str]:
    """Return an ISO label for each value of `coordinate`, or none if they are not dates. A repeat gets `_2`."""
    if coordinate is None:
        return []
    occurrences: Counter[str] = Counter()
    labels = []
    for date in _decode_dates(coordinate):
        label = str(date).replace(" ", "T")[:19].removesuffix("T00:00:00")
        occurrences[label] += 1
        labels.append(label if occurrences[label] == 1 else f"{label}_{occurrences[label]}")
    return labels


def _decode_dates(coordinate: xarray.Variable) -> Iterable[Any]:
    if is_decoded_time(coordinate):
        return coordinate.values.ravel()
    units = str(coordinate.attrs.get("units", "")).strip()
    unit, separator, epoch = units.partition(" since ")
    if not separator:
        return []
    import cftime

    offsets, calendar = np.ravel(coordinate.values), str(coordinate.attrs.get("calendar", "standard")).lower()
    calendar = {"360": "360_day"}.get(calendar, calendar)  # The IRI Data Library writes this.
    try:
        if unit.lower() not in _MONTHS_PER_UNIT:
            return cftime.num2date(offsets, units, calendar)
        full_epoch = epoch + "-01" * max(0, 2 - epoch.count("-"))
        start = cftime.num2date(0, f"days since {full_epoch}", calendar)
        return [_add_months(start, offset * _MONTHS_PER_UNIT[unit.lower()]) for offset in offsets.tolist()]
    except ValueError, OverflowError, TypeError:
        return []  # The axis can still be indexed with `band`.


def _add_months(start: Any, months: float) -> Any:
    """Producers mean calendar months, not the twelfths of a year that UDUNITS defines."""
    whole_months = math.floor(round(months, 3))
    year_offset, month_index = divmod(start.month - 1 + whole_months, 12)
    first_day = start.replace(year=start.year + year_offset, month=month_index + 1, day=1)
    day_count = first_day.daysinmonth
    day_index = min(start.day, day_count) - 1 + int(max(months - whole_months, 0) * day_count)
    return first_day + timedelta(days=day_index)
