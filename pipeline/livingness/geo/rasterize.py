"""Polygon rasterization whose result does not depend on the requested window.

A pixel is inside if its center is. A center on an edge belongs to the polygon to its right or, on a horizontal edge,
below it. So polygons that share an edge never share or lose a pixel.
"""

import math
from typing import NamedTuple

import numpy as np

from livingness.jit.decorators import kernel
from livingness.method.regions import RUN_DTYPE, Regions, compute_offsets
from livingness.tiles.grid import Window

SNAP_SCALE = 2.0**24
"""Vertices are rounded to 1 / SNAP_SCALE pixels, which removes only the rounding error of the transform."""


class PolygonRasterizer(NamedTuple):
    """Polygon i has `edges[offsets[i]:offsets[i + 1]]`, each (col, row, col, row) with ascending rows.

    Pixel centers are at integer coordinates. `boxes` are (top, left, bottom, right) in pixels, ends excluded.
    """

    edges: np.ndarray
    offsets: np.ndarray
    boxes: np.ndarray

    @classmethod
    def from_polygons(cls, polygons: np.ndarray) -> PolygonRasterizer:
        """Build the edge table of valid shapely `polygons` in (column, row) coordinates."""
        import shapely

        parts, part_polygon = shapely.get_parts(polygons, return_index=True)
        rings, ring_part = shapely.get_rings(parts, return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        points = np.round(points * SNAP_SCALE) / SNAP_SCALE
        edges = np.hstack([points[:-1], points[1:]])
        crosses_scanline = (ring[:-1] == ring[1:]) & (np.ceil(edges[:, 1]) != np.ceil(edges[:, 3]))
        edges, edge_polygon = edges[crosses_scanline], part_polygon[ring_part[ring[:-1][crosses_scanline]]]
        # Both polygons of a shared edge then compute bit-identical crossings, from the same endpoint.
        edges = np.where(edges[:, 1:2] < edges[:, 3:4], edges, edges[:, [2, 3, 0, 1]])
        bounds = np.nan_to_num(shapely.bounds(polygons))[:, [1, 0, 3, 2]]
        boxes = np.ceil(np.round(bounds * SNAP_SCALE) / SNAP_SCALE).astype(np.int64)
        return cls(
            np.ascontiguousarray(edges), compute_offsets(np.bincount(edge_polygon, minlength=len(polygons))), boxes
        )

    def rasterize_window(self, window: Window) -> tuple[np.ndarray, Regions]:
        """Return the indices of the polygons whose box overlaps `window`, and their runs relative to it."""
        top, left, bottom, right = self.boxes.T
        is_near = (top < window.bottom) & (bottom > window.top) & (left < window.right) & (right > window.left)
        polygon_indices = np.flatnonzero(is_near)
        count = _find_crossings(self.edges, self.offsets, polygon_indices, window, np.empty(0, np.int64))
        crossings = np.empty(count, np.int64)
        _find_crossings(self.edges, self.offsets, polygon_indices, window, crossings)
        # Two equal crossings cancel: they are an empty run, or the junction of two adjacent runs.
        crossings, repeats = np.unique(crossings, return_counts=True)
        crossings = crossings[repeats % 2 == 1]
        entries, exits = crossings[::2], crossings[1::2]
        runs = np.zeros(len(entries), RUN_DTYPE)
        runs["row"], runs["start"], runs["stop"] = entries >> 16 & 0xFFFF, entries & 0xFFFF, exits & 0xFFFF
        return polygon_indices, Regions(
            runs, compute_offsets(np.bincount(entries >> 32, minlength=len(polygon_indices)))
        )


@kernel
def _find_crossings(
    edges: np.ndarray, offsets: np.ndarray, polygon_indices: np.ndarray, window: Window, out: np.ndarray
) -> int:
    """Write each crossing of an edge and a row of `window` to `out`, and return their count.

    A crossing packs polygon, row and column into one sortable integer. If `out` is empty, only count.
    """
    count = 0
    for position in range(len(polygon_indices)):
        for edge in range(offsets[polygon_indices[position]], offsets[polygon_indices[position] + 1]):
            col, row, end_col, end_row = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
            first = max(math.ceil(row), window.top)
            for scanline in range(first, min(math.ceil(end_row), window.top + window.height)):
                if len(out):
                    crossing = math.ceil(col + (scanline - row) * (end_col - col) / (end_row - row))
                    window_col = min(max(crossing - window.left, 0), window.width)
                    out[count] = position << 32 | (scanline - window.top) << 16 | window_col
                count += 1
    return count
