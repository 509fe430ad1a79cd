"""The coordinates of the map: the columns and rows of one reference grid, from the center of its first pixel.

The map shows that grid without resampling. A step of a series that has another grid is transformed to it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from livingness.geo.georeference import ArrayPair, Georeference, get_transformer
from livingness.geo.polygons import project_to_grid
from livingness.rendering.formatting import format_position
from livingness.rendering.viewport import Viewport
from livingness.tiles.grid import Window

Bounds = list[list[float]]
"""[[top, left], [bottom, right]] on the map, as Leaflet takes them."""
EDGE_SAMPLE_COUNT = 9


@dataclass(frozen=True)
class MapFrame:
    """The map whose reference grid is `georef`."""

    georef: Georeference

    @cached_property
    def viewport(self) -> Viewport:
        return Viewport.from_georef(self.georef)

    @cached_property
    def world_window(self) -> Window:
        """The part of the plane that the map shows: the globe for a grid in degrees, and otherwise the raster."""
        georef = self.georef
        if not (georef.crs and georef.projection.is_geographic) or georef.is_rotated:
            return Window(0, 0, *georef.shape)
        center_x, _ = georef.to_xy((georef.height - 1) / 2, (georef.width - 1) / 2)
        rows, cols = georef.xy_to_rowcol([center_x - 180, center_x + 180], [-90, 90])
        top, left = (math.floor(min(*values, 0)) for values in (rows, cols))
        bottom, right = math.ceil(max(*rows, georef.height)), math.ceil(max(*cols, georef.width))
        return Window(top, left, bottom - top, right - left)

    def has_grid(self, georef: Georeference) -> bool:
        """Return whether the pixels of `georef` coincide with those of the reference grid."""
        return georef.transform == self.georef.transform and self.georef.has_same_crs(georef.crs)

    def to_grid(self, georef: Georeference, row: ArrayLike, col: ArrayLike) -> ArrayPair:
        """Return the row and column in `georef` of map positions."""
        return _transform_positions(self.georef, georef, row, col)

    def from_grid(self, georef: Georeference, row: ArrayLike, col: ArrayLike) -> ArrayPair:
        """Invert `to_grid`."""
        return _transform_positions(georef, self.georef, row, col)

    def compute_bounds(self, georef: Georeference, window: Window) -> Bounds:
        """Return the bounds on the map of `window` of the grid `georef`."""
        fractions = np.linspace(0, 1, EDGE_SAMPLE_COUNT)
        samples = np.meshgrid(
            window.top - 0.5 + fractions * window.height, window.left - 0.5 + fractions * window.width
        )
        points = np.ma.masked_invalid(np.reshape(self.from_grid(georef, *samples), (2, -1)))
        return [points.min(axis=1).filled(0).tolist(), points.max(axis=1).filled(0).tolist()]

    def compute_pixel_size(self, georef: Georeference) -> float:
        """Return the side on the map of the central pixel of `georef`."""
        (top, left), (bottom, right) = self.compute_bounds(georef, Window(georef.height // 2, georef.width // 2, 1, 1))
        return math.sqrt((bottom - top) * (right - left)) or 1

    def project_shapes(self, georef: Georeference, shapes: np.ndarray) -> np.ndarray:
        """Return `shapes`, which are in the CRS of `georef`, on the map."""

        def transform(x: np.ndarray, y: np.ndarray) -> ArrayPair:
            return self.from_grid(georef, *georef.xy_to_rowcol(x, y))[::-1]

        return shapely.transform(shapes, transform, interleaved=False)

    def project_polygons(self, polygons: np.ndarray, crs: str) -> np.ndarray:
        """Return the valid `polygons`, which are in `crs`, on the map. They are cut at `world_window`."""
        window = self.world_window
        projected, _ = project_to_grid(polygons, crs, self.georef.crop(*window))
        return shapely.transform(projected, lambda points: points + np.array([window.left, window.top]))

    def describe_position(self, row: float, col: float) -> dict[str, Any]:
        """Return the coordinates of a map position as `text`, and the `meters` that a column spans there, or None."""
        georef, meters = self.georef, math.nan
        if georef.crs and (ellipsoid := georef.projection.get_geod()):
            meters = ellipsoid.inv(*georef.to_lonlat(row, col - 0.5), *georef.to_lonlat(row, col + 0.5))[2]
        is_on_earth = math.isfinite(meters) and meters > 0
        text = format_position(georef, row, col) if is_on_earth or not georef.crs else ""
        return {"text": text, "meters": meters if is_on_earth else None}


def _transform_positions(source: Georeference, target: Georeference, row: ArrayLike, col: ArrayLike) -> ArrayPair:
    has_same_crs = source.has_same_crs(target.crs)
    if has_same_crs and source.transform == target.transform:
        return np.asarray(row, float), np.asarray(col, float)
    x, y = source.to_xy(row, col)
    if source.crs and target.crs and not has_same_crs:
        x, y = get_transformer(source.crs, target.crs).transform(x, y)
    with np.errstate(invalid="ignore"):  # A position outside the domain of a CRS is infinite.
        return target.xy_to_rowcol(x, y)
