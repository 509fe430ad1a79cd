"""Exact sums, means and thresholds."""

from fractions import Fraction

import numpy as np
import pytest

from livingness.method import exact_sum
from livingness.method.regions import Regions, create_rectangle_runs
from livingness.method.tile_bounds import TileBounds


def compute_mean_and_threshold(values):
    values = np.atleast_2d(values)
    region = Regions.from_runs(create_rectangle_runs(*values.shape))
    digits = exact_sum.compute_sums(values.reshape(-1), region, region.indices, TileBounds(*values.shape))
    threshold = exact_sum.compute_thresholds(digits, np.array([values.size]), values.dtype)[0]
    thresholds, totals = exact_sum.compute_thresholds_and_sums(
        values.reshape(-1), region, region.indices, np.array([values.size]), TileBounds(*values.shape)
    )
    assert (thresholds[0], totals[0]) == (threshold, exact_sum.to_float_sums(digits, values.dtype)[0])
    return exact_sum.compute_exact_mean(digits[0], values.size, values.dtype), threshold


def test_the_threshold_is_below_the_mean_and_not_the_nearest_value():
    assert compute_mean_and_threshold(np.array([1, 1 + 2**-52, 1 + 2**-52]))[1] == 1
    assert compute_mean_and_threshold(-np.array([1, 1, 1 + 2**-52]))[1] == -1 - 2**-52


@pytest.mark.parametrize("step", [2**-149, 2**-23])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_float32_mean_rounds_down_even_across_zero(step, sign):
    values = np.array([0, sign, max(sign, 0)]) * step + sign * (step > 2**-149)
    assert compute_mean_and_threshold(values.astype("f4"))[1] == values.min()


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i8", "u8", "f4", "f8"])
def test_random_bit_patterns_give_the_exact_mean(dtype):
    rng = np.random.default_rng(0)
    for count in [1, 2, 3, 7, 100] * 40:
        values = rng.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)
        values = np.where(np.isfinite(values), values, 0).astype(dtype)
        mean, threshold = compute_mean_and_threshold(values)
        assert mean == sum(map(Fraction, values.tolist())) / count
        next_value = np.nextafter(threshold, np.inf).item() if dtype[0] == "f" else threshold.item() + 1
        assert Fraction(threshold.item()) <= mean < next_value


@pytest.mark.parametrize("exponent_range", range(16, 34))
def test_float32_is_exact_on_both_sides_of_the_float64_fast_path_limit(exponent_range):
    rng = np.random.default_rng(exponent_range)
    values = (rng.uniform(1, 2, 64) * 2.0 ** rng.choice([0, exponent_range], 64) * rng.choice([1, 1, -1], 64)).astype(
        "f4"
    )
    assert compute_mean_and_threshold(values)[0] == sum(map(Fraction, values.tolist())) / 64


@pytest.mark.parametrize("exponent_range", [0, *range(20, 30)])
def test_float32_rows_of_every_scale_are_exact_whether_or_not_each_sums_in_float64(exponent_range):
    rng = np.random.default_rng(exponent_range)
    powers = np.arange(-149, 127 - exponent_range, 3)[:, None] + rng.choice([0, exponent_range], 40)
    values = (rng.uniform(1, 2, powers.shape) * 2.0**powers * rng.choice([1, 1, -1, 0], powers.shape)).astype("f4")
    assert compute_mean_and_threshold(values)[0] == sum(map(Fraction, values.ravel().tolist())) / values.size


@pytest.mark.parametrize("dtype", ["f4", "f8", "u8", "i8"])
def test_a_million_of_the_largest_value_do_not_overflow(dtype):
    largest = (np.finfo if dtype[0] == "f" else np.iinfo)(dtype).max
    mean, threshold = compute_mean_and_threshold(np.full((64, 16384), largest, dtype))
    assert mean == Fraction(np.array(largest, dtype).item())
    assert threshold == largest
