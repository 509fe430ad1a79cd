"""Reading the stops of a route."""

import os

import numpy as np
import pandas

from livingness.sources.points import read_points

NAME_FIELDS = ("name", "stop", "label", "id")


def read_stops(
    source: str | os.PathLike[str] | pandas.DataFrame, name_field: str | None
) -> tuple[list[str], np.ndarray, np.ndarray, str | None]:
    """Return the names, x, y and CRS of the points in `source`. Without a name field, they are numbered from 1."""
    points = read_points(source, "stops")
    if name_field is None and {field.strip().lower() for field in points.fields}.isdisjoint(NAME_FIELDS):
        names = [str(number) for number in range(1, len(points.x) + 1)]
    else:
        names = points.read_text(points.find_field(name_field, NAME_FIELDS, "--name"))
    return names, points.x, points.y, points.crs
