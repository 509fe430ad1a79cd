"""Repair of polygons, and their projection to a raster's grid."""

import numpy as np
import pyproj
import shapely

from livingness.geo.antimeridian import clip_to_bounds, unwrap_polygons
from livingness.geo.georeference import Georeference, get_transformer
from livingness.geo.longitude_domain import get_longitude_domain
from livingness.geo.validity import make_polygons_valid

MAX_EDGE_DEGREES = 0.5
"""Longer edges are subdivided before reprojection, so that they follow the projection's curvature."""
METERS_PER_DEGREE = 111_000


def repair_polygons(shapes: np.ndarray, crs: str) -> np.ndarray:
    """Return `shapes`, which are in `crs`, as valid 2-D polygons that are continuous across the antimeridian."""
    shapes = shapely.force_2d(shapes)
    return make_polygons_valid(unwrap_polygons(shapes) if pyproj.CRS(crs).is_geographic else shapes)


def _reproject_polygons(shapes: np.ndarray, source: str, target: str, force_over: bool = False) -> np.ndarray:
    source_crs, target_crs = pyproj.CRS(source), pyproj.CRS(target)
    if source_crs.equals(target_crs, ignore_axis_order=True):
        return shapes
    if not (source_crs.is_geographic and target_crs.is_geographic):
        units_per_degree = (
            1 if source_crs.is_geographic else METERS_PER_DEGREE / source_crs.axis_info[0].unit_conversion_factor
        )
        shapes = shapely.segmentize(shapes, MAX_EDGE_DEGREES * units_per_degree)
    projected = shapely.transform(shapes, get_transformer(source, target, force_over).transform, interleaved=False)
    bounds = np.nan_to_num(shapely.bounds(projected), posinf=np.inf, neginf=np.inf)
    projected[~np.isfinite(bounds).all(axis=1)] = shapely.Polygon()  # Outside the projection's domain.
    return repair_polygons(projected, target)


def _compute_relative_area(shapes: np.ndarray) -> np.ndarray:
    """Return values proportional to the ground areas of `shapes`, which are in degrees."""
    return shapely.area(shapely.transform(shapes, lambda x, y: (x, np.sin(np.radians(y))), interleaved=False))


def project_to_grid(shapes: np.ndarray, crs: str, georef: Georeference) -> tuple[np.ndarray, np.ndarray]:
    """Project repaired `shapes` from `crs` to (column, row), dropping their parts far from the raster.

    Return the shapes, and the fraction of each one's area that is retained. Raise `InputError` if `georef` has no CRS.
    """
    target = georef.known_crs
    retained_fraction = np.ones(len(shapes))
    is_geographic = georef.projection.is_geographic
    if is_geographic or not georef.projection.equals(crs, ignore_axis_order=True):
        domain = get_longitude_domain(georef)
        unclipped = _reproject_polygons(shapes, crs, domain.crs)
        clipped = clip_to_bounds(unclipped, domain.bounds)
        if domain.map_bounds:  # Parts on opposite sides of the map's edge must not be joined before projection.
            clipped = clip_to_bounds(clipped, domain.map_bounds)
        retained_fraction = _compute_relative_area(clipped) / np.maximum(
            _compute_relative_area(unclipped), np.finfo(float).tiny
        )
        shapes = _reproject_polygons(clipped, domain.crs, target, force_over=True)
    return shapely.transform(shapes, lambda x, y: georef.xy_to_rowcol(x, y)[::-1], interleaved=False), retained_fraction


def compute_covered_fraction(shapes: np.ndarray, footprint: shapely.Geometry, georef: Georeference) -> np.ndarray:
    """Return the fraction of each shape's area that is inside `footprint`. Both are in (column, row)."""

    def compute_area(parts: np.ndarray) -> np.ndarray:
        if not (georef.crs and georef.projection.is_geographic):
            return shapely.area(parts)
        return _compute_relative_area(
            shapely.transform(parts, lambda col, row: georef.to_xy(row, col), interleaved=False)
        )

    shapely.prepare(footprint)
    fraction = shapely.covers(footprint, shapes).astype(float)
    is_crossing = (fraction == 0) & shapely.intersects(footprint, shapes)
    parts = make_polygons_valid(shapes[is_crossing])
    fraction[is_crossing] = compute_area(shapely.intersection(parts, footprint)) / np.maximum(
        compute_area(parts), np.finfo(float).tiny
    )
    return fraction


def create_window_polygon(top: int, left: int, height: int, width: int) -> shapely.Polygon:
    """Return the outline of a pixel window, in (column, row)."""
    return shapely.box(left - 0.5, top - 0.5, left + width - 0.5, top + height - 0.5)


def project_union_to_grid(shapes: np.ndarray, crs: str, georef: Georeference) -> shapely.Geometry:
    """Return the union of the repaired `shapes`, which are in `crs`, as one valid shape in (column, row)."""
    return shapely.union_all(make_polygons_valid(project_to_grid(shapes, crs, georef)[0]))
