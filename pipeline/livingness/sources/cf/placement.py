"""The georeference of a CF variable, from its coordinates and its grid mapping."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyproj

from livingness.errors import InputError
from livingness.geo.antimeridian import unwrap_longitudes
from livingness.geo.georeference import IDENTITY, Georeference
from livingness.sources.cf.variable import Axes, Axis, CfVariable

MAX_SPACING_ERROR_PIXELS = 0.1
"""It allows for coordinates that were rounded to a few decimals."""
_METERS_PER_UNIT = {"km": 1000.0, "kilometer": 1000.0, "kilometers": 1000.0, "kilometre": 1000.0, "kilometres": 1000.0}
_CRS_KEYS = ("crs_wkt", "spatial_ref", "proj:wkt2", "proj:projjson", "proj:code", "proj:epsg", "esri_pe_string", "crs")
Transform = tuple[float, ...]


class _AxisFit(NamedTuple):
    step: float
    edge: float
    """The outer edge of the first pixel."""
    stored_values: np.ndarray | None
    """The coordinate as it is stored, if it is in the units of the CRS."""


def read_georeference(name: str, variable: CfVariable, axes: Axes) -> Georeference:
    """Return the georeference in stored order. Raises `InputError`, naming `name`, for uneven coordinates.

    Coordinates take precedence over a recorded transform, which is stale after a crop or a sort in xarray.
    """
    shape, mapping = (axes.y.size, axes.x.size), _find_grid_mapping(variable)
    crs, recorded = _read_crs(variable, mapping), _read_recorded_transform(variable, mapping, shape)
    if recorded == IDENTITY:
        return Georeference.without_position(*shape, "it has no geotransform")
    if recorded and (recorded[1] or recorded[3]):
        return Georeference(*shape, _refit_rotated_transform(variable, axes, recorded), crs)
    if not (_is_numeric(axes.x) and _is_numeric(axes.y)):
        if recorded:
            return Georeference(*shape, recorded, crs)
        return Georeference.without_position(*shape, "it has no geotransform and no 1-D x and y coordinates")
    if not recorded and _is_pixel_numbers(axes.x) and _is_pixel_numbers(axes.y):
        return Georeference.without_position(*shape, "its coordinates are pixel numbers, and it has no geotransform")
    x = _fit_axis(name, axes.x, (recorded[0], recorded[2]) if recorded else None, crs)
    y = _fit_axis(name, axes.y, (recorded[4], recorded[5]) if recorded else None, crs)
    if x is None or y is None:
        return Georeference.without_position(*shape, "its coordinates give no pixel size in the units of its CRS")
    georef = Georeference(*shape, (x.step, 0.0, x.edge, 0.0, y.step, y.edge), crs)
    if x.stored_values is None or y.stored_values is None:
        return georef
    return replace(georef, stored_coordinates=(x.stored_values, y.stored_values))


def _find_grid_mapping(variable: CfVariable) -> Mapping[Any, Any]:
    declared_name = str(variable.get_attribute("grid_mapping")).partition(":")[0].strip().rpartition("/")[2]
    names = (declared_name, "spatial_ref", "crs")
    return next((variable.siblings[name].attrs for name in names if name in variable.siblings), {})


def _read_crs(variable: CfVariable, mapping: Mapping[Any, Any]) -> str | None:
    def iter_definitions() -> Iterator[Any]:
        for attrs in (mapping, variable.data.attrs, variable.group_attrs):
            yield from (attrs[key] for key in _CRS_KEYS if attrs.get(key) is not None)
            if isinstance(gdal_crs := attrs.get("_CRS"), dict):
                yield from (gdal_crs[key] for key in ("wkt", "projjson", "url") if key in gdal_crs)
            if "grid_mapping_name" in attrs:
                with suppress(pyproj.exceptions.CRSError, KeyError):
                    yield pyproj.CRS.from_cf(dict(attrs)).to_wkt()

    texts = (json.dumps(each) if isinstance(each, dict) else str(each) for each in iter_definitions())
    return next(filter(None, map(_convert_to_wkt, texts)), None)


@lru_cache(maxsize=32)
def _convert_to_wkt(definition: str) -> str | None:
    with suppress(pyproj.exceptions.CRSError):
        return pyproj.CRS(definition.replace("+init=", "")).to_wkt()
    return None


def _read_recorded_transform(
    variable: CfVariable, mapping: Mapping[Any, Any], shape: tuple[int, int]
) -> Transform | None:
    with suppress(ValueError):
        c, a, b, f, d, e = map(float, str(mapping.get("GeoTransform")).strip("[]()").replace(",", " ").split())
        return a, b, c, d, e, f
    with suppress(ValueError, TypeError):
        terms = variable.get_attribute("spatial:transform") or variable.data.attrs.get("transform")
        a, b, c, d, e, f = map(float, list(terms)[:6])  # type: ignore[arg-type]
        if variable.get_attribute("spatial:registration") == "node":
            c, f = c - (a + b) / 2, f - (d + e) / 2
        if tuple(variable.get_attribute("spatial:shape") or shape) == shape:
            return a, b, c, d, e, f
    return None


def _refit_rotated_transform(variable: CfVariable, axes: Axes, recorded: Transform) -> Transform:
    """rioxarray gives a rotated grid the 2-D coordinates `xc` and `yc`, which follow a crop."""
    if not {"xc", "yc"} <= variable.siblings.keys() or min(axes.y.size, axes.x.size) < 2:
        return recorded
    terms = []
    for key in ("xc", "yc"):
        corners = variable.siblings[key].transpose(axes.y.dim, axes.x.dim)[[0, -1]][:, [0, -1]].values
        col_step = (corners[0, 1] - corners[0, 0]) / (axes.x.size - 1)
        row_step = (corners[1, 0] - corners[0, 0]) / (axes.y.size - 1)
        terms += [float(col_step), float(row_step), float(corners[0, 0] - (col_step + row_step) / 2)]
    return recorded if np.allclose(terms, recorded, rtol=0, atol=1e-6 * np.hypot(terms[0], terms[1])) else tuple(terms)


def _is_numeric(axis: Axis) -> bool:
    return axis.coordinate is not None and axis.coordinate.dtype.kind in "iuf"


def _is_pixel_numbers(axis: Axis) -> bool:
    assert axis.coordinate is not None
    values = np.sort(axis.coordinate.values)
    has_units = str(axis.coordinate.attrs.get("units", "1")) not in ("", "1", "pixel", "pixels")
    return not has_units and values[0] in (0, 0.5, 1) and bool((np.diff(values) == 1).all())


def _fit_axis(name: str, axis: Axis, recorded: tuple[float, float] | None, crs: str | None) -> _AxisFit | None:
    """Fit a line to the coordinate. `recorded` is a step and an edge, which are kept where they fit it too."""
    import xarray

    assert axis.coordinate is not None
    stored = xarray.decode_cf(xarray.Dataset({"values": axis.coordinate.to_base_variable()}))["values"].values
    units = str(axis.coordinate.attrs.get("units", "")).strip().lower()
    values, is_projected = stored.astype(np.float64), crs is not None and pyproj.CRS(crs).is_projected
    is_single_precision = np.array_equal(values, values.astype(np.float32))
    if is_projected and units.startswith(("rad", "microrad", "degree")):
        return None
    if is_projected and units in _METERS_PER_UNIT:
        values *= _METERS_PER_UNIT[units] / pyproj.CRS(crs).axis_info[0].unit_conversion_factor
    elif not is_projected and axis.role == "x" and axis.size > 2 and np.ptp(np.diff(values)) > 359:
        values = unwrap_longitudes(values)
    exact_values = stored if np.array_equal(values, stored) else None
    if axis.size == 1:
        return recorded and _AxisFit(recorded[0], float(values[0]) - recorded[0] / 2, exact_values)

    centers = np.arange(axis.size) + 0.5
    centered = centers - centers.mean()
    step = float((centered * (values - values.mean())).sum() / (centered**2).sum())
    edge = float(values.mean() - step * centers.mean())
    rounding = float(np.spacing(np.float32(np.abs(values).max()))) if is_single_precision else 0
    error = np.abs(values - (edge + step * centers)).max()
    if not (step and error <= MAX_SPACING_ERROR_PIXELS * abs(step) + min(rounding, abs(step) / 4)):
        steps = np.diff(values)
        raise InputError(
            f"{name}: the coordinate {axis.dim} is not evenly spaced: its steps range from {steps.min():g} to "
            f"{steps.max():g}. Sort it, or resample the raster to a regular grid."
        )
    if recorded:  # It is exact, where the fit has rounding errors.
        recorded_step, recorded_edge = np.copysign(recorded[0], step), recorded[1]
        recorded_edge += recorded_step * round((edge - recorded_edge) / recorded_step)
        if np.abs(values - (recorded_edge + recorded_step * centers)).max() <= 1e-6 * abs(step) + 2 * error:
            step, edge = float(recorded_step), float(recorded_edge)
    return _AxisFit(step, edge, exact_values)
