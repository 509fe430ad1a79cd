"""The longitudes that a raster's grid covers, and the meridian at which its projection is discontinuous."""

import math
from typing import NamedTuple

import numpy as np
import pyproj

from livingness.geo.georeference import LONLAT, Georeference, get_transformer

MARGIN_DEGREES = 0.1
BORDER_POINT_COUNT = 101
_CENTRAL_MERIDIAN_CODES = {"8802", "8812", "8822", "8833", "8835"}
"""EPSG's parameters for the longitude of a natural origin, projection center, false origin, and so on."""
Bounds = tuple[float, float, float, float]


class LongitudeDomain(NamedTuple):
    """Bounds are west, south, east and north in `crs`, and their longitudes may pass 180."""

    crs: str
    """The geographic CRS from which to project."""
    bounds: Bounds
    """A box that contains the raster. Far outside it, a projection may give meaningless coordinates."""
    map_bounds: Bounds | None
    """The 360 degrees that the projection shows, or None if it is periodic, as a cylindrical one is."""


def get_longitude_domain(georef: Georeference) -> LongitudeDomain:
    """Return the bounds to which shapes are clipped before projection. Raise `InputError` without a CRS."""
    x, y = georef.to_xy(np.array([0, 0, 1, 1]) * georef.height - 0.5, np.array([0, 1, 0, 1]) * georef.width - 0.5)
    extent = (x.min(), y.min(), x.max(), y.max())
    projection = georef.projection
    if projection.is_geographic:
        return LongitudeDomain(georef.known_crs, extent, None)
    geodetic = projection.geodetic_crs
    # A datum shift would wrap longitudes, so shapes move to the raster's own datum first.
    crs = geodetic.to_wkt() if geodetic and geodetic.axis_info[0].unit_name.lower() == "degree" else LONLAT
    center = _get_central_meridian(projection)
    map_bounds = (center - 180, -90.0, center + 180, 90.0)
    is_cylindrical = _is_cylindrical(get_transformer(crs, georef.known_crs, True), center)
    if not (is_cylindrical or _is_border_on_globe(get_transformer(crs, georef.known_crs), extent)):
        return LongitudeDomain(crs, map_bounds, None)
    inverse = get_transformer(georef.known_crs, crs, is_cylindrical)
    west, south, east, north = inverse.transform_bounds(*extent, densify_pts=BORDER_POINT_COUNT)
    if not np.isfinite([west, south, east, north]).all():
        return LongitudeDomain(crs, map_bounds, None)
    east += 360 * (east < west)
    margin = MARGIN_DEGREES if east - west < 360 - 2 * MARGIN_DEGREES else 0
    bounds = (west - margin, max(south - MARGIN_DEGREES, -90), east + margin, min(north + MARGIN_DEGREES, 90))
    return LongitudeDomain(crs, bounds, None if is_cylindrical else map_bounds)


def _get_central_meridian(projection: pyproj.CRS) -> float:
    horizontal = projection.sub_crs_list[0] if projection.is_compound else projection
    horizontal = horizontal.source_crs if horizontal.is_bound and horizontal.source_crs else horizontal
    for parameter in horizontal.coordinate_operation.params if horizontal.coordinate_operation else ():
        if parameter.code in _CENTRAL_MERIDIAN_CODES or parameter.name == "lon_0":
            return round(math.degrees(float(parameter.value) * parameter.unit_conversion_factor), 10)
    return 0.0


def _is_cylindrical(forward: pyproj.Transformer, center: float) -> bool:
    """Return whether x is proportional to longitude, whatever the latitude."""
    x = np.array(forward.transform([center, center + 1, center + 181, center + 181], [0, 0, 0, 60])[0])
    return bool(np.isfinite(x).all() and np.allclose(x[2:] - x[0], 181 * (x[1] - x[0])))


def _is_border_on_globe(forward: pyproj.Transformer, extent: Bounds) -> bool:
    """Return whether the border of `extent` round-trips. It does not in, say, the corner of a sinusoidal tile."""
    left, bottom, right, top = extent
    x, y = np.meshgrid(np.linspace(left, right, BORDER_POINT_COUNT), np.linspace(bottom, top, BORDER_POINT_COUNT))
    is_border = np.pad(np.zeros((BORDER_POINT_COUNT - 2,) * 2, bool), 1, constant_values=True)
    points = (x[is_border], y[is_border])
    round_trip = forward.transform(*forward.transform(*points, direction="INVERSE"))
    return bool(np.allclose(round_trip, points, rtol=0, atol=1e-3 * max(right - left, top - bottom)))
