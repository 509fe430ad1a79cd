"""Exact sums and means, so that a threshold does not depend on the order of summation.

A sum is an integer multiple of the dtype's smallest unit, stored as base-65536 digits, least significant first. Partial
sums are added digit by digit.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from livingness.jit.decorators import helper, intrinsic, kernel, overloaded_helper, reassociating_helper
from livingness.jit.simd import LANE_COUNT, create_lane_mask, get_vector_pointer, prefetch_run
from livingness.method.regions import Regions
from livingness.method.tile_bounds import TileBounds

DIGIT_BITS = 16
COUNT_BITS = 40
"""A region has fewer than 2**40 pixels."""
FLOAT32_UNIT, FLOAT64_UNIT = -149, -1074
SUM_BATCH_SIZE = 4096
"""Limits memory: the digits of one sum take up to a kilobyte."""
CARRY_INTERVAL = 1 << 14
"""A value adds less than 2**47 to a digit and a run is at most about this long, so digits stay below 2**63."""


class SumFormat(NamedTuple):
    """The fixed-point representation of sums of one dtype."""

    unit: int
    """Every value is an integer multiple of 2**unit."""
    precision: int
    """Significant bits of a value."""
    digit_count: int


@cache
def get_sum_format(dtype: np.dtype) -> SumFormat:
    """Return the representation of sums of `dtype` values."""
    if dtype.kind != "f":
        return SumFormat(0, 64, (64 + COUNT_BITS) // DIGIT_BITS + 2)
    info = np.finfo(dtype)
    unit = info.minexp - info.nmant
    return SumFormat(unit, info.nmant + 1, (info.maxexp - unit + COUNT_BITS) // DIGIT_BITS + 2)


def compute_sums(values: np.ndarray, regions: Regions, region_indices: np.ndarray, bounds: TileBounds) -> np.ndarray:
    """Return the exact sum of the owned pixels of each region in `region_indices`, as one row of digits each."""
    totals = _try_float64_sums(values, regions, region_indices, bounds)
    digits = np.zeros((len(region_indices), get_sum_format(values.dtype).digit_count), np.int64)
    _sum_by_digits(values, regions.runs, regions.offsets, region_indices, bounds, totals, digits)
    return digits


def compute_thresholds_and_sums(
    values: np.ndarray, regions: Regions, region_indices: np.ndarray, counts: np.ndarray, bounds: TileBounds
) -> tuple[np.ndarray, np.ndarray]:
    """Return the threshold and the float64 sum of each region in `region_indices`.

    The regions must lie entirely in the tile. `counts` are their pixel counts.
    """
    totals, thresholds = (
        _try_float64_sums(values, regions, region_indices, bounds),
        np.empty(len(region_indices), values.dtype),
    )
    if values.dtype == np.float32:
        thresholds[:] = totals / counts
        is_above_mean = thresholds * counts > totals  # Exact: a value has 24 bits, and a tile's pixel count at most 29.
        bits = thresholds.view(np.int32)
        bits -= is_above_mean * (bits >> 31 | 1)  # The next lower float, without the branches of np.nextafter.
    inexact_indices = np.flatnonzero(np.isnan(totals))
    for start in range(0, len(inexact_indices), SUM_BATCH_SIZE):
        batch = inexact_indices[start : start + SUM_BATCH_SIZE]
        digits = compute_sums(values, regions, region_indices[batch], bounds)
        thresholds[batch], totals[batch] = (
            compute_thresholds(digits, counts[batch], values.dtype),
            to_float_sums(digits, values.dtype),
        )
    return thresholds, totals


def _try_float64_sums(
    values: np.ndarray, regions: Regions, region_indices: np.ndarray, bounds: TileBounds
) -> np.ndarray:
    """Fast path for most float32 regions: return their sums where float64 is exact, and NaN elsewhere."""
    totals = np.full(len(region_indices), np.nan)
    if values.dtype == np.float32:
        _sum_in_float64(values, regions.runs, regions.offsets, region_indices, bounds, totals)
    return totals


def compute_thresholds(digits: np.ndarray, counts: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the largest `dtype` value that is not above each mean, the sum `digits[i]` over `counts[i]`."""
    unit, precision, _ = get_sum_format(dtype)
    mantissa, shift = _compute_quotients(digits, counts, precision)
    if dtype.kind != "f":
        return mantissa.astype(dtype)  # uint64 values from 2**63 wrapped to negative, and wrap back here.
    return np.ldexp(mantissa.astype(np.float64), shift + unit).astype(dtype)


def to_float_sums(digits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return each row of `digits`, a sum of `dtype` values, rounded down to float64."""
    mantissa, shift = _compute_quotients(digits, np.ones(len(digits), np.int64), 53)
    with np.errstate(over="ignore"):
        return np.ldexp(mantissa.astype(np.float64), shift + get_sum_format(dtype).unit)


def compute_exact_mean(digits: np.ndarray, count: int, dtype: np.dtype) -> Fraction:
    """Return the mean of `count` values of `dtype` whose sum is `digits`."""
    total = sum(digit << (DIGIT_BITS * position) for position, digit in enumerate(digits.tolist()))
    return Fraction(total, count << -get_sum_format(dtype).unit)


def _compute_quotients(digits: np.ndarray, counts: np.ndarray, precision: int) -> tuple[np.ndarray, np.ndarray]:
    mantissa, shift = np.empty(len(digits), np.int64), np.empty(len(digits), np.int32)
    _floor_divide_sums(digits, counts, precision, np.empty(digits.shape[1], np.int64), mantissa, shift)
    return mantissa, shift


@overloaded_helper
def _add_values(total: Any, values: Any, start: Any, stop: Any) -> Callable[..., None]:
    """Add `values[start:stop]` to the digits `total`."""
    if values.dtype.name.startswith("float"):
        return _add_float64 if values.dtype.bitwidth == 64 else _add_float32
    return _add_wide_integers if values.dtype.bitwidth == 64 else _add_narrow_integers


def _add_narrow_integers(total: np.ndarray, values: np.ndarray, start: Any, stop: Any) -> None:
    part = np.int64(0)
    for index in range(start, stop):
        part += np.int64(values[index])
    total[0] += part


def _add_wide_integers(total: np.ndarray, values: np.ndarray, start: Any, stop: Any) -> None:
    for index in range(start, stop):
        total[0] += np.int64(values[index]) & 0xFFFFFFFF
        total[32 // DIGIT_BITS] += np.int64(values[index] >> np.uint8(32))


@helper
def _unpack_float(bits: Any, fraction_bits: int, exponent_mask: int) -> tuple[Any, Any]:
    """Return a float's signed mantissa, and the power of two that converts it to smallest units."""
    exponent = (bits >> fraction_bits) & exponent_mask
    is_normal = np.int64(exponent > 0)
    mantissa = (bits & ((1 << fraction_bits) - 1)) | (is_normal << fraction_bits)
    return (-mantissa if bits < 0 else mantissa), exponent - is_normal


def _add_float32(total: np.ndarray, values: np.ndarray, start: Any, stop: Any) -> None:
    if stop - start > LANE_COUNT:  # Most rows of a noisy tile sum exactly in float64, even if the tile does not.
        part, magnitude, min_bits = _sum_floats(values, start, stop)
        if _is_sum_exact(magnitude, min_bits):
            _add_exact_total(total, part)
            return
    for index in range(start, stop):
        mantissa, power = _unpack_float(np.int64(np.float32(values[index]).view(np.int32)), 23, 0xFF)
        total[np.uint64(power >> 4)] += mantissa << (power & 15)


def _add_float64(total: np.ndarray, values: np.ndarray, start: Any, stop: Any) -> None:
    for index in range(start, stop):
        mantissa, power = _unpack_float(np.float64(values[index]).view(np.int64), 52, 0x7FF)
        _add_mantissa(total, mantissa, power)


@helper
def _add_mantissa(total: np.ndarray, mantissa: Any, power: Any) -> None:
    total[np.uint64(power >> 4)] += (mantissa & 0xFFFFFFFF) << (power & 15)
    total[np.uint64((power >> 4) + 32 // DIGIT_BITS)] += (mantissa >> 32) << (power & 15)


@helper
def _add_exact_total(total: np.ndarray, exact_total: float) -> None:
    """Add `exact_total`, an unrounded float64 sum of float32 values, to the digits `total`."""
    mantissa, power = _unpack_float(np.float64(exact_total).view(np.int64), 52, 0x7FF)
    power += FLOAT64_UNIT - FLOAT32_UNIT
    _add_mantissa(total, mantissa >> min(max(-power, 0), 63), max(power, 0))


@helper
def _is_sum_exact(magnitude: float, min_bits: Any) -> Any:
    """Return whether a float64 sum of float32 values cannot have rounded.

    Every partial sum is a multiple of the smallest value's unit in the last place, and is exact below 2**53 such units.
    """
    _, power = _unpack_float(min(np.int64(min_bits), 0x7F000000), 23, 0xFF)
    return magnitude * np.int64((1023 - FLOAT32_UNIT - power) << 52).view(np.float64) < 2.0**52


@helper
def _propagate_carries(digits: np.ndarray) -> None:
    """Normalize every digit to [0, 65536), except the most significant, which keeps the sign."""
    carry = 0
    for position in range(len(digits) - 1):
        carry += digits[position]
        digits[position] = carry & ((1 << DIGIT_BITS) - 1)
        carry >>= DIGIT_BITS
    digits[len(digits) - 1] += carry


@helper
def _get_owned_span(run: Any, bounds: TileBounds) -> tuple[Any, Any]:
    """Return the start and stop value indices of `run`, without the tile's overlap."""
    length = 0 if run.row == bounds.height else np.int64(run.stop) - run.start - (run.stop > bounds.width)
    return np.uint64(run.value_offset), np.uint64(run.value_offset + length)


@kernel
def _sum_by_digits(
    values: np.ndarray,
    runs: np.ndarray,
    offsets: np.ndarray,
    region_indices: np.ndarray,
    bounds: TileBounds,
    exact_totals: np.ndarray,
    digits: np.ndarray,
) -> None:
    """Fill `digits`. A float32 sum that is not NaN in `exact_totals` is converted instead of recomputed.

    Invariant: `uncarried_count` values have been added since the digits were last normalized.
    """
    for position in range(len(region_indices)):
        total, uncarried_count = digits[position], np.uint64(0)
        if exact_totals[position] == exact_totals[position]:
            _add_exact_total(total, exact_totals[position])
            _propagate_carries(total)
            continue
        for index in range(offsets[region_indices[position]], offsets[region_indices[position] + 1]):
            prefetch_run(values, runs, index)
            start, stop = _get_owned_span(runs[index], bounds)
            _add_values(total, values, start, stop)
            uncarried_count += stop - start
            if uncarried_count >= CARRY_INTERVAL:
                _propagate_carries(total)
                uncarried_count = np.uint64(0)
        _propagate_carries(total)


@reassociating_helper
def _sum_floats(values: np.ndarray, start: Any, stop: Any) -> tuple[float, float, Any]:
    """Return the sum, the sum of magnitudes, and the bit pattern of the smallest nonzero magnitude minus 1."""
    total, magnitude, min_bits = np.float64(0), np.float64(0), np.uint32(0xFFFFFFFF)
    for index in range(start, stop):
        value = np.float32(values[index])
        total, magnitude = total + value, magnitude + abs(value)
        bits = np.uint32((value.view(np.uint32) & 0x7FFFFFFF) - 1)
        min_bits = bits if bits < min_bits else min_bits
    return total, magnitude, min_bits


@intrinsic
def _sum_float_vector(typing_context: Any, values: Any, value_offset: Any, count: Any) -> Any:
    """Return the same as `_sum_floats` for the first `count` of `LANE_COUNT` values, without a branch."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def reduce_vector(vector: Any, combine: Any) -> Any:
            for half in (8, 4, 2, 1):
                index_type = ir.VectorType(ir.IntType(32), half)
                halves = (builder.shuffle_vector(vector, vector, index_type([*range(i, i + half)])) for i in (0, half))
                vector = combine(*halves)
            return builder.extract_element(vector, ir.IntType(32)(0))

        floats = builder.load(get_vector_pointer(context, builder, values, arguments, LANE_COUNT), align=1)
        floats = builder.select(create_lane_mask(builder, arguments[2]), floats, floats.type(None))
        words, doubles = ir.VectorType(ir.IntType(32), LANE_COUNT), ir.VectorType(ir.DoubleType(), LANE_COUNT)
        bits = builder.and_(builder.bitcast(floats, words), words([0x7FFFFFFF] * LANE_COUNT))
        sums = [
            reduce_vector(builder.fpext(vector, doubles), builder.fadd)
            for vector in (floats, builder.bitcast(bits, floats.type))
        ]
        decremented = builder.sub(bits, words([1] * LANE_COUNT))
        min_bits = reduce_vector(
            decremented, lambda first, second: builder.select(builder.icmp_unsigned("<", first, second), first, second)
        )
        return context.make_tuple(builder, signature.return_type, [*sums, min_bits])

    return types.Tuple([types.float64, types.float64, types.uint32])(values, types.int64, types.uint16), generate_code


@kernel
def _sum_in_float64(
    values: np.ndarray,
    runs: np.ndarray,
    offsets: np.ndarray,
    region_indices: np.ndarray,
    bounds: TileBounds,
    totals: np.ndarray,
) -> None:
    """Write to `totals` each sum that is provably exact in float64, and leave the other entries unchanged."""
    for position in range(len(region_indices)):
        total, magnitude, min_bits = 0.0, 0.0, 0x7F000000
        for index in range(offsets[region_indices[position]], offsets[region_indices[position] + 1]):
            prefetch_run(values, runs, index)
            start, stop = _get_owned_span(runs[np.uint64(index)], bounds)
            if stop - start <= LANE_COUNT and np.int64(start) + LANE_COUNT <= len(values):
                part, part_magnitude, part_min_bits = _sum_float_vector(values, start, stop - start)
            else:
                part, part_magnitude, part_min_bits = _sum_floats(values, start, stop)
            total, magnitude = total + part, magnitude + part_magnitude
            min_bits = part_min_bits if part_min_bits < min_bits else min_bits
        if _is_sum_exact(magnitude, min_bits):
            totals[position] = total


@helper
def _divide_digits(digits: np.ndarray, count: int, precision: int) -> tuple[int, int, bool]:
    """Return the quotient's top `precision` bits, the number of bits below them, and whether it is inexact."""
    quotient, remainder, free_bits = 0, 0, precision
    for position in range(len(digits) - 1, -1, -1):
        remainder = (remainder << DIGIT_BITS) + digits[position]
        if free_bits == precision and remainder < count:
            continue
        digit = remainder // count
        remainder -= digit * count
        if free_bits == precision:
            quotient = digit
            while digit:
                free_bits, digit = free_bits - 1, digit >> 1
        elif free_bits >= DIGIT_BITS:
            quotient, free_bits = (quotient << DIGIT_BITS) | digit, free_bits - DIGIT_BITS
        else:
            dropped_bits = DIGIT_BITS - free_bits
            remainder |= digit & ((1 << dropped_bits) - 1)
            for lower in range(position):
                remainder |= digits[lower]
            return (
                (quotient << free_bits) | (digit >> dropped_bits),
                DIGIT_BITS * position + dropped_bits,
                remainder != 0,
            )
    return quotient, 0, remainder != 0


@kernel
def _floor_divide_sums(
    digits: np.ndarray,
    counts: np.ndarray,
    precision: int,
    magnitude: np.ndarray,
    mantissa: np.ndarray,
    shift: np.ndarray,
) -> None:
    """Write each sum over its count as `mantissa * 2**shift`, rounded toward minus infinity."""
    for region in range(len(digits)):
        sign = 1
        while True:
            for position in range(len(magnitude)):
                magnitude[position] = sign * digits[region, position]
            _propagate_carries(magnitude)
            if magnitude[len(magnitude) - 1] >= 0:
                break
            sign = -1
        quotient, shift[region], is_inexact = _divide_digits(magnitude, counts[region], precision)
        mantissa[region] = quotient if sign > 0 else -quotient - is_inexact
