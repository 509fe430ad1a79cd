"""The ht-index of children's sizes."""

import numpy as np
import pytest

from livingness.method.ht_index import compute_ht_indices
from tests.support.reference import compute_ht_index


def compute_hierarchy(areas, counts=None, uses_sqrt_area=False, checks_each_break=False):
    areas = np.array(areas)
    counts = np.ones(len(areas), int) if counts is None else np.array(counts)
    return compute_ht_indices(areas, counts, np.array([0, len(areas)]), uses_sqrt_area, checks_each_break)[0][0]


def make_harmonic_sizes(count):
    return np.round(1e9 / np.arange(1, count + 1)).astype(int)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([], 1),
        ([1], 1),
        ([1, 2], 1),
        ([1, 1, 1], 2),
        ([1, 1, 1, 1, 2, 3], 2),
        ([1, 1, 1, 2, 2], 3),
        (make_harmonic_sizes(20), 4),
        (make_harmonic_sizes(100), 5),
    ],
)
def test_examples_from_the_definition(sizes, expected):
    assert compute_hierarchy(sizes) == expected


def test_breaks_each_limits_every_head_share():
    assert compute_hierarchy(make_harmonic_sizes(100), checks_each_break=True) == 4
    assert compute_hierarchy([1, 1, 1], checks_each_break=True) == 1


def test_three_shares_of_exactly_two_fifths_continue():
    assert compute_hierarchy([1, 1000, 1900, 2100], [75, 30, 12, 8]) == 5


def test_a_mean_share_above_two_fifths_by_less_than_float_precision_stops():
    total, head = 30_000_000_001, 12_000_000_001  # The first share exceeds 2/5 by 2e-11.
    assert compute_hierarchy([1, 2], [total - head, head]) == 1
    # Shares of 1/3 and 7/15 average exactly 2/5, and one more child in the second head exceeds it.
    assert compute_hierarchy([1, 1000, 1100], [30 * 10**8, 8 * 10**8, 7 * 10**8]) == 4
    assert compute_hierarchy([1, 1000, 1100], [30 * 10**8, 8 * 10**8 - 1, 7 * 10**8 + 1]) == 2


@pytest.mark.parametrize("seed", range(20))
def test_a_histogram_in_any_order_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    areas = np.ceil(rng.pareto(0.8, rng.integers(2, 400)) + 0.01).astype(int)
    distinct, counts = np.unique(areas, return_counts=True)
    order = rng.permutation(len(counts))
    for size in ("area", "sqrt_area"):
        for breaks in ("each", "average"):
            actual = compute_hierarchy(distinct[order], counts[order], size == "sqrt_area", breaks == "each")
            assert actual == compute_ht_index(areas, size, breaks)
