"""Polygons as flat arrays of rings, which are cut and simplified one by one.

A substructure can have 300,000 holes, and GEOS takes most of a minute to simplify such a polygon as a whole.
"""

from __future__ import annotations

import numpy as np
import shapely

Box = tuple[float, float, float, float]
"""The minimum x and y, then the maximum x and y."""
MIN_RING_SIDE = 2
"""In screen pixels. A smaller ring is omitted, unless it is the first of its shape."""


class RingSet:
    """The rings of `shape_count` shapes. Ring `i` is `vertices[offsets[i]:offsets[i + 1]]`, of shape `owners[i]`."""

    def __init__(self, vertices: np.ndarray, offsets: np.ndarray, owners: np.ndarray, shape_count: int) -> None:
        self._vertices, self._offsets, self._owners, self._shape_count = vertices, offsets, owners, shape_count
        self._minima, self._maxima = (each.reduceat(vertices, offsets[:-1]) for each in (np.minimum, np.maximum))

    @classmethod
    def from_polygons(cls, shapes: np.ndarray) -> RingSet:
        parts, shape_indices = shapely.get_parts(shapes, return_index=True)
        rings, part_indices = shapely.get_rings(parts, return_index=True)
        offsets = np.append(0, shapely.get_num_coordinates(rings).cumsum())
        return cls(shapely.get_coordinates(rings), offsets, shape_indices[part_indices], len(shapes))

    def simplify(self, box: Box, resolution: float) -> np.ndarray:
        """Return each shape within `box`, for a screen pixel of `resolution`, as a multipolygon that may be empty.

        Each ring is a part of its own, so holes are only right under the even-odd fill rule.
        """
        is_visible = ((self._minima <= box[2:]) & (self._maxima >= box[:2])).all(axis=1)
        is_large = (self._maxima - self._minima).max(axis=1) >= MIN_RING_SIDE * resolution
        is_selected = is_visible & (is_large | (np.diff(self._owners, prepend=-1) > 0))
        counts = np.diff(self._offsets)
        vertices = self._vertices[np.repeat(is_selected, counts)]
        result = np.full(self._shape_count, shapely.MultiPolygon(), object)
        if not len(vertices):
            return result
        rings = shapely.linearrings(vertices, indices=np.repeat(np.arange(is_selected.sum()), counts[is_selected]))
        parts, indices = shapely.get_parts(shapely.clip_by_rect(shapely.polygons(rings), *box), return_index=True)
        is_polygon = (shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)
        if not is_polygon.any():
            return result
        parts, owners = parts[is_polygon], self._owners[is_selected][indices[is_polygon]]
        lines = shapely.simplify(shapely.boundary(parts), resolution / 2, preserve_topology=False)
        is_collapsed = shapely.get_num_coordinates(lines) < 4
        lines[is_collapsed] = shapely.boundary(shapely.envelope(parts[is_collapsed]))
        vertices, ring_indices = shapely.get_coordinates(lines, return_index=True)
        polygons = shapely.polygons(shapely.linearrings(vertices, indices=ring_indices))
        return shapely.multipolygons(polygons, indices=owners, out=result)
