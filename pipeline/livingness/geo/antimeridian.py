"""Longitudes and geometries that cross the antimeridian. All coordinates are in degrees."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from shapely.affinity import translate

from livingness.errors import InputError
from livingness.geo.georeference import LONLAT
from livingness.geo.validity import make_polygons_valid

if TYPE_CHECKING:
    import geopandas

MAX_EDGE_SPAN_DEGREES = 300
"""An edge that spans more longitude than this is taken to cross the antimeridian."""
OVERHANG_DEGREES = 0.005
"""Global night-light grids extend half a pixel past 180 degrees. Cutting at 180 would split their edge pixels."""
_LONGITUDE_SHIFTS = (0, -360, 360)


def wrap_longitudes(longitudes: Any) -> Any:
    """Return `longitudes`, a number or an array, in [-180, 180)."""
    return (longitudes + 180) % 360 - 180


def unwrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Add multiples of 360 along the last axis, so that consecutive `longitudes` differ by at most 180."""
    return np.unwrap(longitudes, period=360)


def repeat_across_antimeridian(shape: shapely.Geometry) -> shapely.Geometry:
    """Return the union of `shape` and its copies 360 degrees to the west and to the east."""
    return shapely.union_all([translate(shape, shift) for shift in _LONGITUDE_SHIFTS])


def unwrap_polygons(shapes: np.ndarray) -> np.ndarray:
    """Return `shapes` with continuous longitudes, which pass 180 where a polygon crosses the antimeridian."""
    west, _, east, _ = shapely.bounds(shapes).T
    shapes = shapes.copy()
    for index in np.flatnonzero(east - west > MAX_EDGE_SPAN_DEGREES):
        parts = [part for part in shapely.get_parts(shapes[index]) if part.geom_type == "Polygon"]
        shapes[index] = shapely.MultiPolygon([_unwrap_polygon(part) for part in parts])
    return shapes


def _unwrap_polygon(polygon: shapely.Polygon) -> shapely.Polygon:
    rings: list[np.ndarray] = []
    for ring in shapely.get_rings(polygon):
        points = shapely.get_coordinates(ring)
        steps = np.diff(points[:, 0])
        # An edge from -180 to 180 spans the globe, and is not a jump.
        is_jump = (np.abs(steps) > MAX_EDGE_SPAN_DEGREES) & (np.abs(steps) < 360 - 1e-6)
        points[1:, 0] -= 360 * np.cumsum(is_jump * np.sign(steps))
        if abs(points[0, 0] - points[-1, 0]) > 180:  # The ring encloses a pole.
            pole = np.copysign(90, points[:, 1].mean())
            points = np.vstack([points, [points[-1, 0], pole], [points[0, 0], pole]])
        if rings and is_jump.any() | (np.ptp(rings[0][:, 0]) < MAX_EDGE_SPAN_DEGREES):
            points[:, 0] -= 360 * np.round((points[:, 0].mean() - rings[0][:, 0].mean()) / 360)
        rings.append(points)
    return shapely.Polygon(rings[0], rings[1:])


def clip_to_bounds(shapes: np.ndarray, bounds: tuple[float, float, float, float]) -> np.ndarray:
    """Return the parts of `shapes` in `bounds` (west, south, east, north), shifted by 360 degrees where necessary."""
    box = shapely.box(*bounds)
    west, _, east, _ = shapely.bounds(shapes).T
    result = np.full(len(shapes), shapely.Polygon(), object)
    for shift in _LONGITUDE_SHIFTS:
        indices = np.flatnonzero((west + shift < bounds[2]) & (east + shift > bounds[0]))
        parts = shapely.transform(shapes[indices], lambda points: points + [shift, 0])  # noqa: B023, RUF005
        is_crossing = ~shapely.covers(box, parts)
        parts[is_crossing] = make_polygons_valid(shapely.intersection(parts[is_crossing], box))
        has_part = ~shapely.is_empty(result[indices])
        parts[has_part] = shapely.union(result[indices][has_part], parts[has_part])
        result[indices] = parts
    return result


def to_lonlat_geometries(shapes: geopandas.GeoSeries, max_edge_length: float | None = None) -> np.ndarray:
    """Return `shapes` as GeoJSON requires: in longitude and latitude, and cut at the antimeridian.

    Edges longer than `max_edge_length`, in the units of their CRS, are subdivided before reprojection.
    Raise `InputError` if there is no CRS, or if a shape is outside the projection's domain.
    """
    if shapes.crs is None:
        raise InputError(
            "The raster has no CRS or no geotransform, so it has no longitude and latitude. Export a GeoPackage. "
            "If only the CRS is missing, set input.crs."
        )
    is_reprojected = not shapes.crs.equals(LONLAT, ignore_axis_order=True)
    if is_reprojected and max_edge_length:
        shapes = shapes.segmentize(max_edge_length)
    result = shapes.to_crs(LONLAT).to_numpy().copy()
    if np.isinf(shapely.bounds(result)).any():
        raise InputError("Some features lie beyond the edge of the map, with no longitude. Export a GeoPackage.")
    if is_reprojected:  # PROJ wraps each vertex separately, which breaks a shape that crosses the antimeridian.
        is_polygon = shapely.get_dimensions(result) == 2
        result[is_polygon] = make_polygons_valid(unwrap_polygons(shapely.force_2d(result[is_polygon])))
        west, _, east, _ = shapely.bounds(result).T
        for index in np.flatnonzero((shapely.get_dimensions(result) == 1) & (east - west > 180)):
            result[index] = shapely.transform(result[index], lambda x, y: (unwrap_longitudes(x), y), interleaved=False)
    west, _, east, _ = shapely.bounds(result).T
    for index in np.flatnonzero(np.maximum(-west, east) > 180 + OVERHANG_DEGREES * shapes.crs.is_geographic):
        result[index] = _wrap_geometry(result[index])
    return result


def _wrap_geometry(shape: shapely.Geometry) -> shapely.Geometry:
    west, _, east, _ = shape.bounds
    periods = range(int((west + 180) // 360), int((east + 180) // 360) + 1)
    if len(periods) == 1:
        return translate(shape, -360 * periods[0])
    globe = shapely.box(-180, -91, 180, 91)
    parts = shapely.get_parts([translate(shape, -360 * period) & globe for period in periods])
    return shapely.union_all(parts[shapely.get_dimensions(parts) == shapely.get_dimensions(shape)])
