"""Ordering stops with a MAX-MIN ant system (Stützle and Hoos, 2000) and local search."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from livingness.analyses.progress import ProgressCallback, ignore_progress
from livingness.errors import InputError
from livingness.jit.decorators import helper, kernel

MAX_STOPS = 1000
ANT_COUNT = 20
ITERATIONS_PER_STOP, ITERATION_BOUNDS = 3, (50, 600)
CANDIDATE_COUNT = 20
"""An ant chooses among this many nearest stops, and local search tries the same ones."""
DISTANCE_EXPONENT = 2
EVAPORATION_RATE = 0.2
BEST_TOUR_INTERVAL = 5
"""In every such iteration the best tour since the last restart deposits pheromone, instead of the iteration's best."""
RESTART_ITERATIONS = 100
"""The pheromone is reset after this many iterations without a shorter tour."""
MAX_SEGMENT_LENGTH = 3
"""Or-opt moves segments of up to this many stops."""


class ColonyResult(NamedTuple):
    """The shortest tour that a colony found.

    Attributes
    ----------
    order : numpy.ndarray, shape (n,)
        The stops' indices in visiting order, from stop 0.
    pheromone : numpy.ndarray, shape (n, n)
        The pheromone on each edge, up to 1, at the end of the colony's run that found `order`.
    best_lengths : numpy.ndarray
        The length of the shortest tour after each iteration.
    """

    order: np.ndarray
    pheromone: np.ndarray
    best_lengths: np.ndarray


class _Tour(NamedTuple):
    """`positions` is the inverse of `order`. Local search examines only the stops that are marked in `is_active`."""

    order: np.ndarray
    positions: np.ndarray
    is_active: np.ndarray


def solve_tour(distances: ArrayLike, seed: int = 0, *, open_path: bool = False, trails: bool = True) -> np.ndarray:
    """Return the indices of a short tour through all stops, starting with 0.

    Parameters
    ----------
    distances : array_like, shape (n, n)
        Symmetric, finite and non-negative, for up to 1,000 stops. The diagonal is ignored.
    seed : int
        Non-negative random seed. The same arguments give the same tour.
    open_path : bool
        End at any stop, instead of returning to stop 0.
    trails : bool
        If false, the ants ignore pheromone. This is a control for experiments.

    Raises
    ------
    InputError
        If `distances` or `seed` is invalid.
    """
    return run_colony(distances, seed, open_path=open_path, trails=trails).order


def run_colony(
    distances: ArrayLike,
    seed: int = 0,
    *,
    open_path: bool = False,
    trails: bool = True,
    progress: ProgressCallback = ignore_progress,
) -> ColonyResult:
    """Return the tour of `solve_tour`, with the pheromone and the convergence curve."""
    matrix = _validate_distances(distances)
    if seed < 0:
        raise InputError(f"seed: it should be 0 or more, but is {seed}.")
    stop_count, penalty = len(matrix), 0.0
    if open_path:  # An extra stop closes the path. No move can gain `penalty`, so it stays adjacent to stop 0.
        penalty = 3 * matrix.max() or 1.0
        matrix = np.pad(matrix, (0, 1), constant_values=penalty)
        matrix[0, -1] = matrix[-1, 0] = matrix[-1, -1] = 0
    order, pheromone, best_lengths = _run_iterations(matrix, np.random.default_rng(seed), trails, progress)
    order = np.roll(order, -int(order.argmin()))
    if len(order) > 2 and order[1] > order[-1]:
        order[1:] = order[:0:-1]
    return ColonyResult(order[order < stop_count], pheromone[:stop_count, :stop_count], best_lengths - penalty)


def _validate_distances(distances: ArrayLike) -> np.ndarray:
    try:
        matrix = np.array(distances, np.float64, order="C")
    except TypeError, ValueError:
        raise InputError("distances: give a square matrix of numbers.") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not 1 <= len(matrix) <= MAX_STOPS:
        raise InputError(f"distances: give a square matrix of 1 to {MAX_STOPS:,} rows, not the shape {matrix.shape}.")
    np.fill_diagonal(matrix, 0)
    for is_invalid, requirement in (
        (~np.isfinite(matrix) | (matrix < 0), "finite and 0 or more"),
        (~np.isclose(matrix, matrix.T, 1e-6, 0), "equal to the distance in the opposite direction"),
    ):
        if is_invalid.any():
            row, col = np.argwhere(is_invalid)[0]
            raise InputError(f"distances[{row}, {col}]: it should be {requirement}, but is {matrix[row, col]:g}.")
    return np.minimum(matrix, matrix.T)


def _run_iterations(
    distances: np.ndarray, rng: np.random.Generator, trails: bool, progress: ProgressCallback
) -> ColonyResult:
    """Pheromone is scaled so that its upper limit is 1. Its lower limit is 1 / (2 n)."""
    count, scale = len(distances), distances.max() or 1.0
    neighbors = np.argsort(distances + np.diag(np.full(count, np.inf)), axis=1, kind="stable")
    neighbors = np.ascontiguousarray(neighbors[:, : min(CANDIDATE_COUNT, count - 1)])
    closeness = (np.take_along_axis(distances, neighbors, 1) / scale + 1e-6) ** -DISTANCE_EXPONENT
    orders, pheromone = np.empty((ANT_COUNT, count), np.int64), np.ones((count, count))
    positions, is_active = np.empty(count, np.int64), np.empty(count, bool)
    best_lengths = np.empty(int(np.clip(ITERATIONS_PER_STOP * count, *ITERATION_BOUNDS)))
    best_order = restart_order = orders[0]
    best_pheromone, best_length, restart_length, last_gain = pheromone, np.inf, np.inf, 0
    for iteration in range(len(best_lengths)):
        weights = closeness * np.take_along_axis(pheromone, neighbors, 1) if trails else closeness
        for order, random_values in zip(orders, rng.random(orders.shape), strict=True):
            tour = _Tour(order, positions, is_active)
            _construct_tour(distances, neighbors, weights, random_values, tour)
            _improve_tour(distances, neighbors, 1e-12 * scale, tour)
        lengths = distances[orders, np.roll(orders, 1, axis=1)].sum(axis=1)
        order, length = orders[lengths.argmin()].copy(), lengths.min()
        if length < restart_length * (1 - 1e-12):
            restart_order, restart_length, last_gain = order, length, iteration
        if length < best_length * (1 - 1e-12):
            best_order, best_length, best_pheromone = order, length, pheromone
        deposit = order if iteration % BEST_TOUR_INTERVAL else restart_order
        pheromone *= 1 - EVAPORATION_RATE
        pheromone[deposit, np.roll(deposit, 1)] += EVAPORATION_RATE
        pheromone[np.roll(deposit, 1), deposit] += EVAPORATION_RATE
        pheromone.clip(1 / (2 * count), 1, out=pheromone)
        if iteration - last_gain >= RESTART_ITERATIONS:
            pheromone, restart_length = np.ones((count, count)), np.inf
        best_lengths[iteration] = best_length
        progress("Ordering the stops", iteration + 1, len(best_lengths))
    return ColonyResult(best_order, best_pheromone, best_lengths)


@kernel
def _construct_tour(
    distances: np.ndarray, neighbors: np.ndarray, weights: np.ndarray, random_values: np.ndarray, tour: _Tour
) -> None:
    """Step to an unvisited neighbor in proportion to `weights`, or else to the nearest unvisited stop.

    A stop is marked active when it is visited, so all are active at the end.
    """
    count = len(distances)
    for stop in range(count):
        tour.is_active[stop] = False
    stop = int(random_values[0] * count)
    for position in range(count):
        if position:
            previous, stop, total = stop, -1, 0.0
            for rank in range(neighbors.shape[1]):
                total += weights[previous, rank] * (not tour.is_active[neighbors[previous, rank]])
            remainder = total * random_values[position]
            for rank in range(neighbors.shape[1]):
                if not tour.is_active[neighbors[previous, rank]]:
                    stop, remainder = neighbors[previous, rank], remainder - weights[previous, rank]
                    if remainder < 0:
                        break
            for other in range(count if stop < 0 else 0):
                if not tour.is_active[other] and (stop < 0 or distances[previous, other] < distances[previous, stop]):
                    stop = other
        tour.order[position], tour.positions[stop], tour.is_active[stop] = stop, position, True


@helper
def _get_adjacent(tour: _Tour, stop: int, direction: int) -> Any:
    position = tour.positions[stop] + direction
    return tour.order[0 if position == len(tour.order) else position]


@kernel
def _exchange_edges(tour: _Tour, a: int, b: int, c: int, d: int) -> None:
    """Replace the edges a-b and c-d, which have one direction, with a-c and b-d, by reversing the shorter side."""
    count = len(tour.order)
    tour.is_active[a] = tour.is_active[b] = tour.is_active[c] = tour.is_active[d] = True
    is_forward = _get_adjacent(tour, a, 1) == b
    first, last = tour.positions[b if is_forward else c], tour.positions[c if is_forward else b]
    length = (last - first) % count + 1
    if 2 * length > count:
        first, last, length = (last + 1) % count, (first - 1) % count, count - length
    for _ in range(length // 2):
        left, right = tour.order[first], tour.order[last]
        tour.order[first], tour.order[last], tour.positions[left], tour.positions[right] = right, left, last, first
        first, last = first + 1 if first + 1 < count else 0, last - 1 if last else count - 1


@helper
def _try_moves(distances: np.ndarray, neighbors: np.ndarray, min_gain: float, tour: _Tour, a: int, step: int) -> bool:
    """Apply the first 2-opt or Or-opt move that replaces the edge from `a` in direction `step` with a shorter one."""
    b = _get_adjacent(tour, a, step)
    for rank in range(neighbors.shape[1]):
        c = neighbors[a, rank]
        gain = distances[a, b] - distances[a, c]
        if gain <= 0:
            break
        d = _get_adjacent(tour, c, step)
        if gain + distances[c, d] - distances[b, d] > min_gain:
            _exchange_edges(tour, a, b, c, d)
            return True
        last = a  # The segment from `a` back to `last` moves between `c` and `d`, in reverse.
        for _ in range(MAX_SEGMENT_LENGTH):
            outer = _get_adjacent(tour, last, -step)
            if outer in (b, c) or last == c:
                break
            removal_gain = gain + distances[last, outer] - distances[outer, b]
            if removal_gain + distances[c, d] - distances[last, d] > min_gain:
                _exchange_edges(tour, outer, last, c, d)
                _exchange_edges(tour, outer, c, b, a)
                return True
            last = outer
    return False


@kernel
def _improve_tour(distances: np.ndarray, neighbors: np.ndarray, min_gain: float, tour: _Tour) -> None:
    """Apply moves until no stop is active. A move activates the endpoints of the edges that it changes."""
    is_improved = True
    while is_improved:
        is_improved = False
        for stop in range(len(distances)):
            if tour.is_active[stop]:
                tour.is_active[stop] = False
                for step in range(-1, 2, 2):
                    is_improved |= _try_moves(distances, neighbors, min_gain, tour, stop, step)
