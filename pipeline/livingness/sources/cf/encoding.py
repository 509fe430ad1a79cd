"""What a CF variable's attributes say about its stored type, its scale and its valid values."""

import math
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from livingness.sources.cf.variable import CfVariable
from livingness.sources.nodata import Validity
from livingness.sources.pixel_values import get_working_dtype, parse_scaling
from livingness.sources.selector import BandSelector

NETCDF_DEFAULT_FLOAT_FILL = 9.969209968386869e36
NETCDF_DEFAULT_INTEGER_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
"""NetCDF tells readers to assume no default fill for the 8-bit types."""
MAX_REPACKING_ERROR = 0.05
"""In stored units. It allows for decoding to float32."""


class Encoding(NamedTuple):
    dtype: np.dtype
    scale: Fraction
    offset: Fraction
    validity: Validity
    is_repacked: bool
    """Whether the variable holds physical floats that xarray decoded, which are converted back to `dtype`."""


def read_encoding(name: str, variable: CfVariable, selector: BandSelector) -> Encoding:
    """Return the encoding of `variable`, with the job's nodata from `selector`. `name` is for error messages."""
    data = variable.data
    dtype = _apply_unsigned(get_working_dtype(name, data.dtype), data.attrs)
    scale, offset = _read_scaling(name, data.attrs)
    is_decoded = dtype.kind == "f" and bool({"scale_factor", "add_offset"} & data.encoding.keys())
    if is_decoded and (encoding := _recover_packing(name, variable, selector)):
        return encoding
    validity = _read_validity(name, variable, data.attrs, dtype, selector, *_read_scaling(name, data.encoding))
    return Encoding(dtype, scale, offset, validity, False)


def _get_numbers(attrs: Mapping[Any, Any], key: str) -> list[Any]:
    """Return an attribute's values, or none if it is absent or is prose, such as Black Marble's `0 - 3`."""
    with suppress(ValueError, TypeError):
        values = np.ravel(attrs.get(key, []))
        return list(values) if values.dtype.kind in "iuf" else [np.float64(value) for value in values.tolist()]
    return []


def _apply_unsigned(dtype: np.dtype, attrs: Mapping[Any, Any]) -> np.dtype:
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _read_scaling(name: str, attrs: Mapping[Any, Any]) -> tuple[Fraction, Fraction]:
    return parse_scaling(name, [*_get_numbers(attrs, "scale_factor"), 1][0], [*_get_numbers(attrs, "add_offset"), 0][0])


def _recover_packing(name: str, variable: CfVariable, selector: BandSelector) -> Encoding | None:
    """Return the file's encoding if every decoded value still is a stored integer. Rounded floats would break ties."""
    data = variable.data
    dtype = _apply_unsigned(np.dtype(data.encoding.get("dtype", data.dtype)).newbyteorder("="), data.encoding)
    scale, offset = _read_scaling(name, data.encoding)
    if dtype.kind not in "iu" or (scale, offset) == (1, 0):
        return None
    stored = ((data if data.chunks else data.chunk("auto")).astype("f8") - float(offset)) / float(scale)
    info, rounded = np.iinfo(dtype), stored.round()
    if ((abs(stored - rounded) > MAX_REPACKING_ERROR) | (rounded < info.min) | (rounded > info.max)).any():
        return None
    attrs = data.attrs | {key: data.encoding[key] for key in ("scale_factor", "add_offset") if key in data.encoding}
    return Encoding(dtype, scale, offset, _read_validity(name, variable, attrs, dtype, selector), True)


def _read_validity(
    name: str,
    variable: CfVariable,
    attrs: Mapping[Any, Any],
    dtype: np.dtype,
    selector: BandSelector,
    applied_scale: Fraction = Fraction(1),
    applied_offset: Fraction = Fraction(0),
) -> Validity:
    """The one translation of CF attributes into validity.

    `applied_scale` and `applied_offset` are those that xarray has already applied to the values, if any.
    """
    scale, offset = _read_scaling(name, attrs)
    file_dtype = np.dtype(variable.data.encoding.get("dtype", variable.data.dtype))
    signed_dtype = _apply_unsigned(file_dtype, {"_Unsigned": variable.get_attribute("_Unsigned")})

    def reinterpret(value: Any) -> Any:
        """`_Unsigned` applies to the attributes too."""
        if signed_dtype.kind != file_dtype.kind and math.isfinite(value) and value == int(value):
            minimum = np.iinfo(signed_dtype).min
            return (int(value) - minimum) % 2 ** (8 * signed_dtype.itemsize) + minimum
        return value.item()

    def convert_bound(value: Any, is_minimum: bool) -> Any:
        if not math.isfinite(value):
            return None
        # A float bound on packed integers is physical, as NCEP writes it.
        if value.dtype.kind == "f" and file_dtype.kind != "f":
            bound = (Fraction(str(value)) - offset) / scale
        else:
            bound = Fraction(reinterpret(value)) * applied_scale + applied_offset
        if dtype.kind != "f":
            return math.ceil(bound) if is_minimum else math.floor(bound)
        with np.errstate(over="ignore"):
            return dtype.type(float(bound))

    fills = [
        reinterpret(value) for key in ("_FillValue", "missing_value", "nodata") for value in _get_numbers(attrs, key)
    ]
    valid_range = _get_numbers(attrs, "valid_range")
    bounds = [[each] for each in valid_range] if len(valid_range) == 2 else [[], []]
    minimum, maximum = (
        next((convert_bound(value, key == "valid_min") for value in [*values, *_get_numbers(attrs, key)]), None)
        for key, values in zip(("valid_min", "valid_max"), bounds, strict=True)
    )
    fills += _get_implicit_fills(variable, file_dtype, signed_dtype)
    return Validity(selector.get_nodata_values(name, dtype, fills), minimum, maximum, selector.kept_values)


def _get_implicit_fills(variable: CfVariable, file_dtype: np.dtype, signed_dtype: np.dtype) -> list[Any]:
    """Return the values that the formats themselves give to unwritten pixels."""
    data = variable.data
    fills = _get_numbers(data.encoding, "fill_value")
    # 0 is Zarr's default, so it marks nothing, except where GDAL would have written null or NaN for no nodata.
    is_zero_declared = "_CRS" in data.attrs and (data.encoding.get("zarr_format") == 2 or file_dtype.kind == "f")
    fills = [value.item() for value in fills if value != 0 or is_zero_declared]
    if "_FillValue" in data.attrs or data.encoding.get("_FillValue") is not None:
        return fills
    if file_dtype.kind == "f":
        return [*fills, NETCDF_DEFAULT_FLOAT_FILL]
    is_netcdf = "original_shape" in data.encoding and not variable.has_anonymous_dims
    default_fill = NETCDF_DEFAULT_INTEGER_FILLS.get(file_dtype.str[1:])
    return [*fills, default_fill] if is_netcdf and default_fill and signed_dtype == file_dtype else fills
