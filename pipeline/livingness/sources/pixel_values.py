"""Stored and physical pixel values: dtypes, scale and offset, truncation, floor and cap, and grayscale conversion."""

import math
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from livingness.errors import InputError
from livingness.method.min_max import get_dtype_range
from livingness.sources.band import Band
from livingness.sources.nodata import ValidMask, intersect_masks

TRUNCATION_BATCH_PIXELS = 1 << 18


class Truncation(NamedTuple):
    """Replaces a stored value by the integer part of its physical value, less `new_offset`, in the same dtype."""

    scale: Fraction
    offset: Fraction
    new_offset: int

    @classmethod
    def from_band(cls, band: Band) -> Truncation | None:
        """Return None if the physical values are integers already. Raises `InputError` if the dtype is too narrow."""
        if band.dtype.kind == "f":
            return cls(band.scale, band.offset, 0)
        if band.scale.denominator == band.offset.denominator == 1:
            return None
        if band.scale > 1:
            raise InputError(
                f"input.truncate: {band.name} has the scale {float(band.scale):g}, so its truncated values do not fit "
                f"its type, {band.dtype}. Remove truncate."
            )
        info = np.iinfo(band.dtype)
        low, high = (math.trunc(value * band.scale + band.offset) for value in (info.min, info.max))
        return cls(band.scale, band.offset, 0 if info.min <= low and high <= info.max else low - info.min)

    def describe_result(self, band: Band) -> Band:
        """Return `band` with the scale and offset of its truncated values."""
        return replace(band, scale=Fraction(1), offset=Fraction(self.new_offset))

    def apply(self, values: np.ndarray) -> None:
        """Truncate `values` in place. Scale and offset are read as decimals, so 30 x 0.1 gives 3."""
        if (self.scale, self.offset) == (1, 0):
            np.add(np.trunc(values, out=values), 0, out=values)  # Adding 0 turns -0.0 into 0.0.
            return
        divisor = math.lcm(self.scale.denominator, self.offset.denominator)
        factor, addend = int(self.scale * divisor), int(self.offset * divisor)
        for rows in np.array_split(values, -(-values.size // TRUNCATION_BATCH_PIXELS)):
            if values.dtype.kind == "f":
                with np.errstate(over="ignore", invalid="ignore"):  # Invalid pixels may hold anything.
                    rows[:] = np.trunc((rows.astype("f8") * float(factor) + float(addend)) / float(divisor)) + 0
            else:
                fits_int64 = max((factor << 8 * values.itemsize) + abs(addend), divisor) < 1 << 63
                numerators = rows.astype("i8" if fits_int64 else object) * factor + addend
                rows[:] = np.sign(numerators) * (abs(numerators) // divisor) - self.new_offset


class ValueLimits(NamedTuple):
    """After `truncation`, values below `floor` become `zero` and those above `cap` become it, in the stored type."""

    floor: Any = None
    zero: Any = None
    cap: Any = None
    truncation: Truncation | None = None

    @classmethod
    def from_band(cls, band: Band, floor: float | None, cap: float | None) -> ValueLimits:
        """Convert the physical `floor` and `cap` to the stored units of `band`. Raises `InputError` if out of range."""
        minimum, maximum = (Fraction(value.item()) for value in get_dtype_range(band.dtype))
        is_integer = band.dtype.kind != "f"

        def to_stored(physical: float) -> Fraction:
            return (Fraction(repr(physical)) - band.offset) / band.scale

        def clamp_to_dtype(value: Fraction | int) -> Any:
            value = min(max(value, minimum), maximum)
            return band.dtype.type(int(value) if is_integer else float(value))

        limits = cls()
        if floor is not None:
            zero = to_stored(0.0)
            if Fraction(str(clamp_to_dtype(zero))) != zero:
                raise InputError(f"input.floor: {band.name} cannot hold 0 in its type, scale and offset. Remove floor.")
            if to_stored(floor) > maximum:
                raise InputError(f"input.floor: {floor:g} is above every value that {band.name} can hold.")
            limits = cls(
                clamp_to_dtype(math.ceil(to_stored(floor)) if is_integer else to_stored(floor)), clamp_to_dtype(zero)
            )
        if cap is not None:
            if to_stored(cap) < minimum:
                raise InputError(f"input.cap: {cap:g} is below every value that {band.name} can hold.")
            limits = limits._replace(cap=clamp_to_dtype(math.floor(to_stored(cap)) if is_integer else to_stored(cap)))
        return limits

    @property
    def is_active(self) -> bool:
        return self.floor is not None or self.cap is not None or self.truncation is not None

    def apply(self, values: np.ndarray) -> None:
        """Apply the limits to `values` in place."""
        if self.truncation:
            self.truncation.apply(values)
        if self.floor is not None:
            np.putmask(values, values < self.floor, self.zero)
        if self.cap is not None:
            np.minimum(values, self.cap, out=values)

    def apply_to_scalar(self, value: np.generic) -> np.generic:
        self.apply(values := np.array([value]))
        return values[0]


GRAY_WEIGHTS = (2989, 5870, 1140)
GRAY_SCALE = Fraction(1, 10000)


def get_working_dtype(name: str, dtype: Any) -> np.dtype:
    """Return a native dtype that the kernels support and that represents every value of `dtype`.

    Raises `InputError`, naming the input `name`, for values that have no order.
    """
    if "complex" in str(dtype):
        raise InputError(f"{name} holds complex numbers, which have no order. Save their magnitude instead.")
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise InputError(f"{name} holds {dtype} values. Only integers and floats up to 64 bits can be scored.")
    return np.dtype({"b1": "u1", "f2": "f4"}.get(dtype.str[1:], dtype.str[1:]))


def to_decimal_fraction(value: float) -> Fraction:
    """Return the shortest decimal that `value` represents, also if a file rounded it to float32."""
    value = float(value)
    is_float32 = abs(value) < 1e30 and float(np.float32(value)) == value and value != int(value)
    return Fraction(str(np.float32(value)) if is_float32 else repr(value))


def parse_scaling(name: str, scale: float, offset: float) -> tuple[Fraction, Fraction]:
    """Return `scale` and `offset` as decimals. Raises `InputError`, naming `name`, unless `scale` is positive."""
    if not (scale > 0 and math.isfinite(scale) and math.isfinite(offset)):
        raise InputError(f"{name} has scale {scale:g} and offset {offset:g}. The scale must be above 0.")
    return to_decimal_fraction(scale), to_decimal_fraction(offset)


def get_gray_dtype(dtype: np.dtype) -> np.dtype:
    """Return a dtype that holds the weighted sum of three channels of `dtype`."""
    if dtype.kind == "f":
        return np.dtype("f8")
    return np.dtype("i4" if dtype.itemsize <= 2 else "i8")


def convert_to_gray(colors: np.ndarray, nodata: Iterable[Any], out: np.ndarray) -> ValidMask:
    """Write the weighted sum of `colors` to `out`. The first axis is red, green and blue.

    Return the valid pixels: a pixel is invalid only if all three channels equal one `nodata` value.
    """
    np.multiply(colors[0], GRAY_WEIGHTS[0], out=out, dtype=out.dtype)
    for color, weight in zip(colors[1:], GRAY_WEIGHTS[1:], strict=True):
        out += np.multiply(color, weight, dtype=out.dtype)
    valid = None
    for value in nodata:
        valid = intersect_masks(valid, (colors != value).any(axis=0))
    return valid
