"""The georeference of NASA's Black Marble files, whole or cropped."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyproj

from livingness.geo.georeference import LONLAT, Georeference

TILE_DEGREES, PIXELS_PER_DEGREE = 10, 240
MAX_GRID_ERROR_PIXELS = 0.1
_PRODUCT_NAME = re.compile(r"V(?:NP|J\d)46A\d")
_TILE_NAME = re.compile(r"V(?:NP|J\d)46.*\.h(\d\d)v(\d\d)\.")


class _Bounds(NamedTuple):
    west: float
    north: float
    east: float
    south: float


def is_black_marble(file_name: str, attrs: Mapping[str, Any]) -> bool:
    return bool(_PRODUCT_NAME.search(f"{attrs.get('ShortName')} {attrs.get('LocalGranuleID')} {file_name}"))


def locate_black_marble(
    file_name: str, attrs: Mapping[str, Any], struct_metadata: str, generic: Georeference
) -> Georeference:
    """Return the georeference on WGS 84.

    `generic` is the georeference that the coordinates give, `attrs` are the file's attributes, and `struct_metadata`
    is its HDF-EOS grid description. A tool that crops a tile updates only some of these, so each is checked.
    """
    height, width = generic.shape
    crs = pyproj.CRS(LONLAT).to_wkt()
    if generic.has_position:
        return _snap_to_grid(generic, crs)
    declared_shape = tuple(int(match[1]) for key in "YX" if (match := re.search(rf"{key}Dim=(\d+)", struct_metadata)))
    candidates = [
        (bounds, (bounds.east - bounds.west) / width, (bounds.north - bounds.south) / height)
        for bounds in _iter_bounds(file_name, attrs, struct_metadata)
    ]
    # Bounds that give the native pixel size come first, then those of a crop, and last those of a whole tile.
    candidates.sort(key=lambda each: (not np.isclose(each[1], 1 / PIXELS_PER_DEGREE, rtol=1e-3), _is_tile(each[0])))
    for bounds, x_step, y_step in candidates:
        is_stale = _is_tile(bounds) and declared_shape not in ((), generic.shape)
        if x_step > 0 and np.isclose(x_step, y_step, rtol=1e-3) and not is_stale:
            georef = Georeference(height, width, (x_step, 0.0, bounds.west, 0.0, -y_step, bounds.north), crs)
            return georef if _is_tile(bounds) else _snap_to_grid(georef, crs)
    reason = "it is not a whole Black Marble tile, and has neither coordinates nor a geotransform that fits its size"
    return Georeference.without_position(height, width, reason)


def _is_tile(bounds: _Bounds) -> bool:
    return bounds.east - bounds.west == bounds.north - bounds.south == TILE_DEGREES


def _iter_bounds(file_name: str, attrs: Mapping[str, Any], struct_metadata: str) -> Iterator[_Bounds]:
    with suppress(KeyError, ValueError):
        yield _Bounds(*(float(np.ravel(attrs[f"{side.title()}BoundingCoord"])[0]) for side in _Bounds._fields))
    corners = re.search(r"UpperLeftPointMtrs=\((.*),(.*)\)\s*LowerRightMtrs=\((.*),(.*)\)", struct_metadata)
    if corners:
        packed = np.array(corners.groups(), float)
        degrees, remainder = np.divmod(np.abs(packed), 1e6)  # HDF-EOS packs an angle as DDDMMMSSS.SS.
        yield _Bounds(*(np.sign(packed) * (degrees + remainder // 1000 / 60 + remainder % 1000 / 3600)).tolist())
        yield _Bounds(*(packed / 1e6).tolist())
    if tile := _TILE_NAME.search(f"{attrs.get('LocalGranuleID', '')} {file_name}"):
        west, north = float(TILE_DEGREES * int(tile[1]) - 180), float(90 - TILE_DEGREES * int(tile[2]))
        yield _Bounds(west, north, west + TILE_DEGREES, north - TILE_DEGREES)


def _snap_to_grid(georef: Georeference, crs: str) -> Georeference:
    """Return `georef` exactly on the native grid if it is close, and in `crs` unless it has another grid's CRS.

    The product's own `lat` and `lon` are the north-west corners of pixels, and so lie half a pixel off that grid.
    """
    x_step, _, x_edge, _, y_step, y_edge = georef.transform
    edges = np.array([x_edge, y_edge]) * PIXELS_PER_DEGREE
    if np.allclose(np.abs([x_step, y_step]), 1 / PIXELS_PER_DEGREE, rtol=1e-3):
        for shift in (0, 0.5):
            shifted = edges + [shift, -shift]  # noqa: RUF005
            if np.abs(shifted - shifted.round()).max() <= MAX_GRID_ERROR_PIXELS:
                x_edge, y_edge = (shifted.round() / PIXELS_PER_DEGREE).tolist()
                x_step, y_step = np.copysign(1 / PIXELS_PER_DEGREE, [x_step, y_step]).tolist()
                coordinates = None if shift else georef.stored_coordinates
                transform = (x_step, 0.0, x_edge, 0.0, y_step, y_edge)
                return Georeference(*georef.shape, transform, crs, stored_coordinates=coordinates)
    return georef.with_crs(georef.crs or crs)
