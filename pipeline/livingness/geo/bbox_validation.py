"""Validation of a `bbox`. It imports no geometry library, so that job files are validated quickly."""

from collections.abc import Sequence

from livingness.errors import InputError, format_list


def validate_bbox(bbox: Sequence[float]) -> None:
    """Raise `InputError` unless `bbox` is west, south, east and north in degrees, and is not empty."""
    west, south, east, north = bbox if len(bbox) == 4 else (0, 0, 0, 0)
    if not (-90 <= south < north <= 90 and west != east and abs(west) <= 360 and abs(east) <= 360):
        raise InputError(f"bbox: give west, south, east and north in degrees, not {format_list(bbox)}.")
