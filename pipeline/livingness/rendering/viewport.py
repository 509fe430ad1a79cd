"""The orientation and scale of a raster on the screen. Maps use the raster's own grid, so no CRS needs resampling."""

import math
from dataclasses import dataclass

import numpy as np

from livingness.geo.georeference import Georeference

SCALE_SAMPLE_COUNT = 65
"""The number of rows at which the pixel width is measured. It is odd, so that one is the middle row."""


@dataclass(frozen=True)
class Viewport:
    """The mapping from a grid of `height` by `width` pixels to the screen."""

    height: int
    width: int
    row_direction: int = 1
    """1 if the row index increases down the screen, and -1 if it increases upwards."""
    column_direction: int = 1
    """1 if the column index increases to the right, and -1 if it increases to the left."""
    pixel_aspect: float = 1
    """The ground width of the central pixel divided by its ground height."""
    pixel_widths_meters: tuple[float, ...] = ()
    """At evenly spaced rows from the first to the last, for the scale bar. Empty if unknown."""

    @classmethod
    def from_georef(cls, georef: Georeference) -> Viewport:
        """Orient the grid so that the map is not mirrored, whatever its rotation."""
        if has_pixel_coordinates(georef):
            return cls(*georef.shape)
        a, b, _, d, e, _ = georef.transform
        column_direction = -1 if a < 0 else 1
        row_direction = column_direction if a * e - b * d < 0 else -column_direction
        if not georef.crs:
            return cls(*georef.shape, row_direction, column_direction)
        rows = np.linspace(0, georef.height - 1, SCALE_SAMPLE_COUNT)
        cols = np.full(SCALE_SAMPLE_COUNT, (georef.width - 1) / 2)
        ellipsoid = georef.projection.get_geod()
        assert ellipsoid is not None  # `georef.crs` is set only for a CRS with geodetic coordinates.
        widths = ellipsoid.inv(*georef.to_lonlat(rows, cols - 0.5), *georef.to_lonlat(rows, cols + 0.5))[2]
        heights = ellipsoid.inv(*georef.to_lonlat(rows - 0.5, cols), *georef.to_lonlat(rows + 0.5, cols))[2]
        middle = SCALE_SAMPLE_COUNT // 2
        if not (np.isfinite(widths).all() and widths[middle] > 0 and heights[middle] > 0):
            return cls(*georef.shape, row_direction, column_direction)  # The grid exceeds the domain of its CRS.
        pixel_aspect = float(widths[middle] / heights[middle])
        return cls(*georef.shape, row_direction, column_direction, pixel_aspect, tuple(widths.tolist()))

    @property
    def aspect_ratio(self) -> float:
        """The width of the map on the screen divided by its height."""
        return self.width * self.pixel_aspect / self.height

    def compute_cell_size(self, max_cell_count: int, max_side_cells: int) -> int:
        """Return the smallest cell size, in pixels, that gives about `max_cell_count` cells or fewer in total.

        Each side has at most `max_side_cells` cells.
        """
        size_for_count = math.ceil(math.sqrt(self.height * self.width / max_cell_count))
        return max(size_for_count, math.ceil(max(self.height, self.width) / max_side_cells))

    def create_cell_array(self, cell_size: int, dtype: str) -> np.ndarray:
        """Return zeros for the cells of `cell_size` pixels that cover the raster."""
        return np.zeros((-(-self.height // cell_size), -(-self.width // cell_size)), dtype)


def has_pixel_coordinates(georef: Georeference) -> bool:
    """Return whether x and y are column and row indices, so that y increases downwards."""
    a, b, _, d, e, _ = georef.transform
    return not georef.has_position or (georef.crs is None and (a, b, d, e) == (1, 0, 0, 1))
