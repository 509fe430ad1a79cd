"""The position of one pixel grid on another that has the same pixels."""

import numpy as np

from livingness.errors import InputError
from livingness.geo.georeference import Georeference
from livingness.tiles.grid import Window

GRID_TOLERANCE_PIXELS = 0.02
"""Producers round the pixel size, so two files on one grid differ slightly."""


def locate_on_grid(name: str, georef: Georeference, grid_name: str, grid: Georeference) -> Window:
    """Return the window that `georef` occupies on `grid`. Raises `InputError`, with both names, if it is misaligned."""
    if georef.has_position != grid.has_position or not (grid.has_position or georef.shape == grid.shape):
        ungeoreferenced_name, ungeoreferenced = (grid_name, grid) if georef.has_position else (name, georef)
        raise InputError(
            f"{name} cannot be aligned with {grid_name}. {ungeoreferenced_name} has no position on the Earth: "
            f"{ungeoreferenced.no_position_reason}. Use files on one grid."
        )
    if not georef.has_same_crs(grid.crs):
        raise InputError(f"{name} and {grid_name} have different CRSs. Use files on one grid.")
    rows, cols = np.array([0, georef.height, 0]), np.array([0, 0, georef.width])
    offsets = np.array(grid.xy_to_rowcol(*georef.to_xy(rows, cols))) - [rows, cols]
    top, left = np.round(offsets[:, 0])
    if np.abs(offsets - [[top], [left]]).max() > GRID_TOLERANCE_PIXELS:
        raise InputError(f"{name} and {grid_name} differ in pixel size or alignment. Use files on one grid.")
    return Window(int(top), int(left), georef.height, georef.width)
