"""The display text of one row of a table: a substructure, a zone or a feature of an analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from livingness.method.scores import MAX_SMALL_AREA
from livingness.rendering.formatting import MISSING_VALUE, format_number

_LABELS = {
    "small_share": f"LR from ≤ {MAX_SMALL_AREA} pixels",
    "area": "area, pixels",
    "ground_area": "area, km²",
    "valid_area": "valid area, km²",
    "LR_per_km2": "LR per km²",
    "share_LR": "contribution to the raster's LR",
    "share_S": "contribution to the raster's S",
    "share_D": "contribution to the raster's D",
}
_FRACTION_COLUMNS = {"small_share", "head_share", "figure_share", "scored_share", "coverage"}
_ID_COLUMNS = {"id", "parent", "source", "target", "node", "corridor"}
_COORDINATE_COLUMNS = {"x", "y", "lon", "lat"}


def format_label(column: str) -> str:
    """Return the display name of `column`."""
    return _LABELS.get(column, column.replace("_", " "))


def format_value(column: str, value: Any) -> str:
    """Return the display text of `value`, which is from `column` and may be missing."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value.replace("_", " ") if column == "status" else value
    if not isinstance(value, int | float | np.number) or np.isnan(value):
        return MISSING_VALUE
    if column in _FRACTION_COLUMNS:
        return f"{value:.0%}"
    if column in _COORDINATE_COLUMNS:
        return f"{value:.8g}"
    return f"{value:.0f}" if column in _ID_COLUMNS else format_number(value)


def format_record(record: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the label and the text of each value of `record` that is not missing."""
    pairs = ((format_label(column), format_value(column, value)) for column, value in record.items())
    return [(label, text) for label, text in pairs if text not in ("", MISSING_VALUE)]
