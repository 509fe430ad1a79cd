"""Text formats for numbers, statuses and positions."""

import math
from typing import Any

from livingness.geo.antimeridian import wrap_longitudes
from livingness.geo.georeference import Georeference

MISSING_VALUE = "\N{EN DASH}"
UNSCORED_LABELS = {"not_decomposable": "not decomposable", "empty": "no valid pixel"}
"""The display text of each status other than "scored"."""


def format_number(value: Any) -> str:
    """Format integers and values from 100 without decimals, and other numbers to three significant digits.

    None and NaN give `MISSING_VALUE`. A string is returned unchanged.
    """
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return MISSING_VALUE
    if abs(value) < 1e15 and (abs(value) >= 100 or value == int(value)):
        return f"{value:,.0f}"
    return f"{value:.3g}"


def format_percentage(fraction: float | None) -> str:
    """Format `fraction` as a whole percentage. None and NaN give `MISSING_VALUE`."""
    return MISSING_VALUE if fraction is None or math.isnan(fraction) else f"{fraction:.0%}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural "s" unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_status(status: str, is_partial: bool = False, coverage: float = 1) -> str:
    """Return why a zone or a step is not comparable with the others, or "". `coverage` is a fraction."""
    percentage = f"{math.floor(coverage * 1000) / 10:g}" if coverage >= 0.001 else "under 0.1"
    coverage_text = f"partial: {percentage}% covered" if is_partial else ""
    return ", ".join(filter(None, (coverage_text, UNSCORED_LABELS.get(status))))


def format_position(georef: Georeference, row: float, col: float) -> str:
    """Return the latitude and longitude of (`row`, `col`), or the row and column if it has none."""
    lon, lat = map(float, georef.to_lonlat(row, col)) if georef.crs else (math.nan, math.nan)
    if not math.isfinite(lon + lat):
        return f"row {row:.0f}, column {col:.0f}"
    lon = wrap_longitudes(lon)
    return f"{abs(lat):.3f}°{'NS'[lat < 0]}, {abs(lon):.3f}°{'EW'[lon < 0]}"
