"""The pixels of a grid that a job's input covers: those in one of the mosaic's files, and inside any clip."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from livingness.geo.polygons import create_window_polygon
from livingness.geo.rasterize import PolygonRasterizer
from livingness.method.regions import fill_mask
from livingness.tiles.grid import Window


@dataclass(frozen=True)
class Footprint:
    """The union of `windows`, which lie within the grid, intersected with `clip`, which is in (column, row)."""

    windows: tuple[Window, ...]
    clip: shapely.Geometry | None = None

    @cached_property
    def polygon(self) -> shapely.Geometry:
        """The outline in (column, row). Only `rasterize_window` decides about a pixel center on its boundary."""
        union = shapely.union_all([create_window_polygon(*window) for window in self.windows])
        return union if self.clip is None else union.intersection(self.clip)

    @cached_property
    def _clip_rasterizer(self) -> PolygonRasterizer:
        return PolygonRasterizer.from_polygons(np.array([self.clip]))

    def rasterize_window(self, window: Window) -> np.ndarray:
        """Return a mask of the covered pixels in `window`, which may extend past the grid."""
        is_covered = np.zeros(window.shape, bool)
        for overlap in filter(None, map(window.intersect, self.windows)):
            is_covered[overlap.relative_to(window).slices] = True
        if self.clip is not None:
            is_in_clip = np.zeros(window.shape, bool)
            fill_mask(self._clip_rasterizer.rasterize_window(window)[1].runs, is_in_clip)
            is_covered &= is_in_clip
        return is_covered
