"""Conversion of arbitrary geometries to valid polygons."""

import numpy as np
import shapely

_POLYGON_TYPES = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def make_polygons_valid(shapes: np.ndarray) -> np.ndarray:
    """Return a valid polygon or multipolygon for each of `shapes`. Points and lines are dropped."""
    shapes = shapes.copy()
    is_invalid = ~shapely.is_valid(shapes)
    shapes[is_invalid] = shapely.make_valid(shapes[is_invalid], method="structure", keep_collapsed=False)
    for index in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), _POLYGON_TYPES)):
        parts = shapely.get_parts(shapes[index])
        polygons = parts[shapely.get_dimensions(parts) == 2]
        shapes[index] = shapely.union_all(polygons) if len(polygons) else shapely.Polygon()
    return shapes
