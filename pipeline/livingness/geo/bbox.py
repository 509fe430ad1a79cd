"""Conversion of a `bbox` (west, south, east and north, in degrees) to a polygon and to a pixel window."""

from collections.abc import Sequence

import numpy as np
import shapely

from livingness.geo.bbox_validation import validate_bbox
from livingness.geo.georeference import LONLAT, Georeference
from livingness.geo.polygons import project_union_to_grid
from livingness.geo.rasterize import PolygonRasterizer
from livingness.tiles.grid import Window


def create_bbox_polygon(bbox: Sequence[float]) -> shapely.Polygon:
    """Return `bbox` as a polygon in degrees, which extends past 180 if east < west. Raise `InputError` if invalid."""
    validate_bbox(bbox)
    west, south, east, north = bbox
    return shapely.box(west, south, east + 360 * (east < west), north)


def project_bbox_to_grid(bbox: Sequence[float], georef: Georeference) -> shapely.Geometry:
    """Return `bbox` in (column, row) coordinates, without its parts far from the raster.

    Raise `InputError` if `bbox` is invalid or `georef` has no CRS.
    """
    return project_union_to_grid(np.array([create_bbox_polygon(bbox)]), LONLAT, georef)


def compute_pixel_window(shape: shapely.Geometry, georef: Georeference) -> Window | None:
    """Return the raster's pixels whose centers are in the bounds of the (column, row) `shape`, or None if none are."""
    top, left, bottom, right = PolygonRasterizer.from_polygons(np.array([shape])).boxes[0].tolist()
    return Window(top, left, bottom - top, right - left).intersect(Window(0, 0, *georef.shape))
