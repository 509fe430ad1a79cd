"""Growing neural gas: a graph that learns the topology and the density of points of any dimension."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from livingness.analyses.moments import validate_points
from livingness.errors import InputError
from livingness.jit.decorators import helper, kernel

if TYPE_CHECKING:
    import networkx

MAX_NODES = 10_000
"""Each signal is compared with every node, and the signal count grows with the node count, so time is quadratic."""
WINNER_LEARNING_RATE, NEIGHBOR_LEARNING_RATE = 0.2, 0.0001
MAX_EDGE_AGE = 100
INSERTION_INTERVAL_BOUNDS, GROWTH_SIGNAL_COUNT = (300, 3000), 2_000_000
"""The number of signals between two insertions is `GROWTH_SIGNAL_COUNT` / nodes, clipped to these bounds."""
SAMPLING_EXPONENT = 0.8
"""A point is sampled in proportion to this power of its weight, and the remaining factor multiplies its error.

Night light is so skewed that proportional sampling would give rural nodes too few signals to converge.
"""
ERROR_DECAY_SIGNALS = 200
"""Time constant of the error decay, in signals per node, so that each error averages many wins at any node count."""
MAX_ERROR_UTILITY_RATIO = 1.5
"""A node is removed when the largest error is this many times its utility. Aging misses a node that never wins."""
LLOYD_ITERATIONS = 4
"""Number of Lloyd iterations after training. They remove the position noise of a constant learning rate."""


class Gas(NamedTuple):
    """A trained graph.

    Attributes
    ----------
    nodes : numpy.ndarray, shape (node count, d)
        The coordinates of each node.
    edges : numpy.ndarray, shape (edge count, 2)
        The node indices of each edge, the lower first.
    """

    nodes: np.ndarray
    edges: np.ndarray

    def nearest(self, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance from each row of `points` to its nearest node, and the index of that node."""
        from scipy.spatial import KDTree

        return KDTree(self.nodes).query(points)

    def graph(self) -> networkx.Graph:
        """Return a networkx graph whose nodes have their coordinates in the attribute `position`."""
        import networkx

        graph = networkx.Graph()
        graph.add_nodes_from((node, {"position": tuple(row)}) for node, row in enumerate(self.nodes.tolist()))
        graph.add_edges_from(self.edges.tolist())
        return graph


class _GasState(NamedTuple):
    """The graph during training. A slot of degree 0 is free, and its position is infinite so that it never wins.

    `position` is indexed by axis, then node. A node's neighbors are the first `degree` entries of its row in
    `neighbors`. `age` is indexed by the lower node, then the higher. `utility` is the increase in total error that
    removing the node would cause.
    """

    position: np.ndarray
    error: np.ndarray
    utility: np.ndarray
    degree: np.ndarray
    neighbors: np.ndarray
    age: np.ndarray


def check_gas_options(node_count: int, seed: int) -> None:
    """Raise `InputError` if `node_count` or `seed` is out of range."""
    if not 2 <= node_count <= MAX_NODES:
        raise InputError(f"nodes: it should be from 2 to {MAX_NODES:,}, but is {node_count:,}.")
    if seed < 0:
        raise InputError(f"seed: it should be 0 or more, but is {seed}.")


def grow(points: ArrayLike, nodes: int, *, weights: ArrayLike | None = None, seed: int = 0) -> Gas:
    """Train a growing neural gas.

    Parameters
    ----------
    points : array_like, shape (n, d)
        One row for each point.
    nodes : int
        Number of nodes: from 2 to 10,000, and at most the number of points with a positive weight.
    weights : array_like, shape (n,), optional
        Non-negative weight of each point, 1 by default. Node density increases with weight.
    seed : int
        Non-negative random seed. The same arguments give the same graph.

    Returns
    -------
    Gas

    Raises
    ------
    InputError
        If an argument has the wrong shape, is out of range or is not finite.
    """
    check_gas_options(nodes, seed)
    points = np.ascontiguousarray(validate_points(points))
    weights = np.ones(len(points)) if weights is None else np.asarray(weights, np.float64)
    if weights.shape != (len(points),) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"weights: give a finite number, 0 or more, for each of the {len(points):,} points.")
    if nodes > (weighted_count := np.count_nonzero(weights)):
        raise InputError(
            f"nodes: {nodes:,} are more than the {weighted_count:,} points that have a positive weight. Use fewer."
        )
    gas = _train_gas(points, weights, nodes, np.random.default_rng(seed))
    for _ in range(LLOYD_ITERATIONS):
        _, winners = gas.nearest(points)
        node_weights = np.bincount(winners, weights, nodes)
        for axis, values in zip(gas.nodes.T, points.T, strict=True):
            np.divide(np.bincount(winners, weights * values, nodes), node_weights, out=axis, where=node_weights > 0)
    return gas


def _train_gas(points: np.ndarray, weights: np.ndarray, node_count: int, rng: np.random.Generator) -> Gas:
    """Run a round for each insertion, then half as many again, in which edges expire and nodes are reinserted."""
    interval = int(np.clip(GROWTH_SIGNAL_COUNT // node_count, *INSERTION_INTERVAL_BOUNDS))
    round_count = node_count + max(node_count // 2, 60)
    frequencies, error_weights = weights**SAMPLING_EXPONENT, weights ** (1 - SAMPLING_EXPONENT)
    sample_counts = rng.multinomial(round_count * interval, frequencies / frequencies.sum())
    signals = np.repeat(np.arange(len(points)), sample_counts)
    rng.shuffle(signals)
    state = _GasState(
        position=np.full((points.shape[1], node_count), np.inf),
        error=np.zeros(node_count),
        utility=np.zeros(node_count),
        degree=np.zeros(node_count, np.int64),
        neighbors=np.zeros((node_count, node_count), np.int16),
        age=np.zeros((node_count, node_count), np.uint8),
    )
    state.position[:, :2], state.degree[:2], state.neighbors[0, 0] = points[signals[:2]].T, 1, 1
    decay, distances = np.exp(-interval / (ERROR_DECAY_SIGNALS * node_count)), np.empty(node_count)
    for round_index, point_indices in enumerate(signals.reshape(round_count, interval)):
        _adapt_to_signals(state, points[point_indices], error_weights[point_indices], distances[: round_index + 2])
        may_remove = round_index < round_count - 10 and state.degree.all()
        if may_remove and MAX_ERROR_UTILITY_RATIO * state.utility.min() < state.error.max():
            _remove_node(state, int(state.utility.argmin()))
        _insert_node(state)
        state.error[:] *= decay
        state.utility[:] *= decay
    while not state.degree.all():  # Replace the nodes that were removed in the last rounds.
        _insert_node(state)
    edges = [
        (node, neighbor)
        for node in range(node_count)
        for neighbor in state.neighbors[node, : state.degree[node]]
        if node < neighbor
    ]
    return Gas(state.position.T.copy(), np.array(sorted(edges), np.int32))


@kernel
def _adapt_to_signals(state: _GasState, signals: np.ndarray, error_weights: np.ndarray, distances: np.ndarray) -> None:
    """Apply the learning and edge rules for each row of `signals`.

    `distances` is a scratch buffer that covers every slot in use, because insertion takes the lowest free slot.
    """
    for signal_index in range(len(signals)):
        signal = signals[signal_index]
        winner, second = _find_two_nearest(state, signal, distances)
        state.error[winner] += error_weights[signal_index] * distances[winner]
        state.utility[winner] += error_weights[signal_index] * (distances[second] - distances[winner])
        _move_node(state, winner, signal, WINNER_LEARNING_RATE)
        _add_edge(state, winner, second)
        for index in range(state.degree[winner] - 1, -1, -1):  # In reverse, as `_remove_edge` moves the last entry.
            neighbor = _get_neighbor(state, winner, index)
            _move_node(state, neighbor, signal, NEIGHBOR_LEARNING_RATE)
            low, high = min(winner, neighbor), max(winner, neighbor)
            state.age[low, high] += 1
            if state.age[low, high] > MAX_EDGE_AGE:
                _remove_edge(state, winner, neighbor)
                _free_if_isolated(state, neighbor)


@helper
def _find_two_nearest(state: _GasState, signal: np.ndarray, distances: np.ndarray) -> tuple[int, int]:
    """Also fill `distances` with squared distances, one axis at a time so that the compiler vectorizes the loop."""
    for node in range(len(distances)):
        distances[node] = 0
    for axis in range(len(signal)):
        coordinates, value = state.position[axis], signal[axis]
        for node in range(len(distances)):
            distances[node] += (coordinates[node] - value) * (coordinates[node] - value)
    winner = second = 0
    winner_distance = second_distance = np.inf
    for node in range(len(distances)):
        if distances[node] < second_distance:
            second, second_distance = node, distances[node]
            if second_distance < winner_distance:
                winner, second, winner_distance, second_distance = second, winner, second_distance, winner_distance
    return winner, second


@helper
def _get_neighbor(state: _GasState, node: int, index: int) -> Any:
    """Return the neighbor as int64, because Numba iterates only over tuples whose items have one type."""
    return np.int64(state.neighbors[node, index])


@helper
def _move_node(state: _GasState, node: int, signal: np.ndarray, rate: float) -> None:
    for axis in range(len(signal)):
        state.position[axis, node] += rate * (signal[axis] - state.position[axis, node])


@helper
def _add_edge(state: _GasState, first: int, second: int) -> None:
    """Add the edge with age 0, or reset its age if it exists."""
    state.age[min(first, second), max(first, second)] = 0
    for index in range(state.degree[first]):
        if state.neighbors[first, index] == second:
            return
    for node, neighbor in ((first, second), (second, first)):
        state.neighbors[node, state.degree[node]] = neighbor
        state.degree[node] += 1


@helper
def _remove_edge(state: _GasState, first: int, second: int) -> None:
    """Remove an existing edge. In each node's row of `neighbors`, the last entry fills the gap."""
    for node, neighbor in ((first, second), (second, first)):
        state.degree[node] -= 1
        for index in range(state.degree[node]):
            if state.neighbors[node, index] == neighbor:
                state.neighbors[node, index] = state.neighbors[node, state.degree[node]]


@helper
def _free_if_isolated(state: _GasState, node: int) -> None:
    if state.degree[node] == 0:
        for axis in range(len(state.position)):
            state.position[axis, node] = np.inf


@kernel
def _remove_node(state: _GasState, node: int) -> None:
    """Remove `node` unless it is adjacent to every other node. Invariant: the graph keeps at least one edge."""
    while 0 < state.degree[node] < len(state.degree) - 1:
        neighbor = _get_neighbor(state, node, 0)
        _remove_edge(state, node, neighbor)
        _free_if_isolated(state, neighbor)
    _free_if_isolated(state, node)


@kernel
def _insert_node(state: _GasState) -> None:
    """If a slot is free, put a node in the lowest, between the largest-error node and its largest-error neighbor."""
    new_node = worst_node = -1
    for node in range(len(state.degree) - 1, -1, -1):
        if state.degree[node] == 0:
            new_node = node
        elif worst_node < 0 or state.error[node] > state.error[worst_node]:
            worst_node = node
    if new_node < 0:
        return
    worst_neighbor = _get_neighbor(state, worst_node, 0)
    for index in range(state.degree[worst_node]):
        if state.error[state.neighbors[worst_node, index]] > state.error[worst_neighbor]:
            worst_neighbor = _get_neighbor(state, worst_node, index)
    for axis in range(len(state.position)):
        state.position[axis, new_node] = (state.position[axis, worst_node] + state.position[axis, worst_neighbor]) / 2
    _remove_edge(state, worst_node, worst_neighbor)
    for node in (worst_node, worst_neighbor):
        _add_edge(state, node, new_node)
        state.error[node] /= 2
    state.error[new_node] = state.error[worst_node]
    state.utility[new_node] = state.error[worst_node] + state.error[worst_neighbor]
