"""The ant colony that orders stops."""

from itertools import permutations

import numpy as np
import pytest

from livingness import InputError
from livingness.analyses.ant_colony import run_colony, solve_tour
from tests.support.helpers import get_test_data_path


def measure_tours(distances, orders, open_path=False):
    legs = distances[orders, np.roll(orders, -1, axis=-1)]
    return (legs[..., :-1] if open_path else legs).sum(axis=-1)


@pytest.mark.parametrize("count", range(1, 11))
def test_tours_of_up_to_ten_stops_equal_brute_force(count):
    rng, orders = np.random.default_rng(count), np.array([(0, *order) for order in permutations(range(1, count))])
    points, weights = rng.random((count, 2)), np.triu(rng.integers(0, 20, (count, count)), 1)
    for distances in (np.linalg.norm(points[:, None] - points, axis=2), weights + weights.T):
        for open_path in (False, True):
            order = solve_tour(distances, count, open_path=open_path)
            assert order[0] == 0 and sorted(order) == list(range(count))
            expected = measure_tours(distances, orders, open_path).min()
            assert measure_tours(distances, order, open_path) == pytest.approx(expected)


def compute_mean_gap(name, optimum, seed_count, trails=True):
    lines = get_test_data_path(f"tours/{name}.tsp").read_text().partition("NODE_COORD_SECTION")[2].removesuffix("EOF\n")
    points = np.loadtxt(lines.splitlines(), comments="EOF")[:, 1:]
    distances = np.floor(np.linalg.norm(points[:, None] - points, axis=2) + 0.5)
    orders = np.array([solve_tour(distances, seed, trails=trails) for seed in range(seed_count)])
    return measure_tours(distances, orders).mean() / optimum - 1


@pytest.mark.slow
def test_tsplib_tours_are_near_their_optima_and_pheromone_halves_the_gap():
    """`benchmarks.navigation` runs five seeds."""
    assert 0 <= compute_mean_gap("d198", 15780, 1) < 0.005
    assert 0 <= (gap := compute_mean_gap("lin318", 42029, 2)) < 0.005
    assert compute_mean_gap("lin318", 42029, 1, trails=False) > max(2 * gap, 0.005)


def test_colony_is_repeatable_and_its_pheromone_marks_the_tour():
    points = np.random.default_rng(0).random((30, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    (order, pheromone, best_lengths), repeated = run_colony(distances, 3), run_colony(distances, 3)
    np.testing.assert_array_equal(pheromone, repeated.pheromone)
    assert pheromone[order, np.roll(order, 1)].min() > 10 * np.median(pheromone)
    assert best_lengths[-1] == pytest.approx(measure_tours(distances, order))


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        ([[0, 1, 2]], "square matrix"),
        ([[0, 1], [1]], "square matrix"),
        (np.zeros((1001, 1001)), "1 to 1,000 rows"),
        ([[0, np.inf], [np.inf, 0]], r"distances\[0, 1\].*finite"),
        ([[0, 1], [2, 0]], "opposite direction"),
    ],
)
def test_invalid_matrix_raises_input_error(distances, message):
    with pytest.raises(InputError, match=message):
        solve_tour(distances)
