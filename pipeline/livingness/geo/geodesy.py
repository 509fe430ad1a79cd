"""Distances and bearings on the ellipsoid. Without a CRS, they are those of the pixel grid."""

import numpy as np

from livingness.geo.georeference import LONLAT, ArrayPair, Georeference, get_transformer

GEOCENTRIC = "EPSG:4978"


def has_geodetic_crs(georef: Georeference) -> bool:
    """Return whether the CRS of `georef` relates to an ellipsoid."""
    return georef.crs is not None and georef.projection.geodetic_crs is not None


def get_length_unit(georef: Georeference) -> str:
    """Return the unit of this module's lengths for `georef`."""
    return "km" if has_geodetic_crs(georef) else "pixels"


def to_cartesian(georef: Georeference, row: np.ndarray, col: np.ndarray) -> np.ndarray:
    """Return pixel positions as geocentric (x, y, z) in km or, without a CRS, as (row, column).

    Geocentric distances are not distorted by the poles, the antimeridian or the projection.
    """
    if not has_geodetic_crs(georef):
        return np.column_stack([row, col])
    return (
        np.column_stack(get_transformer(LONLAT, GEOCENTRIC).transform(*georef.to_lonlat(row, col), np.zeros(len(row))))
        / 1e3
    )


def from_cartesian(georef: Georeference, points: np.ndarray) -> ArrayPair:
    """Invert `to_cartesian`: return the row and column of the surface point above or below each of `points`."""
    if not has_geodetic_crs(georef):
        return points[:, 0], points[:, 1]
    return georef.lonlat_to_rowcol(*get_transformer(GEOCENTRIC, LONLAT).transform(*points.T * 1e3)[:2])


def compute_lengths_and_bearings(georef: Georeference, start: np.ndarray, end: np.ndarray) -> ArrayPair:
    """Return the length and midpoint bearing of the line between each (row, column) of `start` and `end`.

    Lengths are in `get_length_unit`. Bearings are in [0, 180) degrees from north or, without a CRS, from up.
    """
    if not has_geodetic_crs(georef):
        row_delta, col_delta = (end - start).T
        return np.hypot(row_delta, col_delta), np.degrees(np.arctan2(col_delta, -row_delta)) % 180
    import pyproj

    geod, start_lonlat = pyproj.Geod(ellps="WGS84"), georef.to_lonlat(*start.T)
    azimuth, _, meters = geod.inv(*start_lonlat, *georef.to_lonlat(*end.T))
    return meters / 1e3, geod.fwd(*start_lonlat, azimuth, meters / 2)[2] % 180
