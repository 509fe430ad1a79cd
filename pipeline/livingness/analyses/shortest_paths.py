"""Exact shortest paths on a grid of costs, and on a visibility graph.

Both searches relax, in each round, the queued nodes within one step's cost of the nearest, so they need no heap. A
node whose distance falls is queued again, which keeps the result exact at any step size.
"""

import numpy as np

from livingness.analyses.visibility import MOVE_OFFSETS, VisibilityGraph
from livingness.jit.decorators import kernel

SOURCE_STATE, QUEUED_FLAG = len(MOVE_OFFSETS) + 1, 16
"""A grid cell's state is 0 until it is reached, and then 1 plus the index of the move that reached it."""
MAX_DIRECTED_TARGETS = 2
"""A search along sight lines for up to this many targets is A*, with the straight distance as its lower bound."""


class GridSearch:
    """Searches among the 8 neighbors of each cell. A diagonal move needs both cells beside it to be passable.

    A move costs its length times the mean cost of its two cells. An instance is not thread-safe.

    Parameters
    ----------
    codes : numpy.ndarray of uint8, shape (rows, columns)
        Each cell's index into `costs`.
    costs : numpy.ndarray, shape (256,)
        Positive cost for each unit of length, or infinity for an impassable cell. The last must be infinity.
    move_lengths : numpy.ndarray, shape (rows, 8)
        The length of each of `MOVE_OFFSETS` from a cell of each row.
    """

    def __init__(self, codes: np.ndarray, costs: np.ndarray, move_lengths: np.ndarray) -> None:
        self._codes, self._costs = np.pad(codes, 1, constant_values=255), costs
        self._move_lengths = np.pad(move_lengths, ((1, 1), (0, 0)))
        self._offsets = MOVE_OFFSETS @ (self._codes.shape[1], 1)
        self._round_width = float(np.median(move_lengths[:, :4]) * costs[np.isfinite(costs)].max() / 2)
        self._distances, self._states = np.empty(self._codes.size), np.zeros(self._codes.size, np.uint8)
        self._queues = np.empty((2, self._codes.size), np.int32)

    def _to_indices(self, cells: np.ndarray) -> np.ndarray:
        return (cells + 1) @ (self._codes.shape[1], 1)

    def compute_distances(self, source: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the least cost from the (row, column) `source` to each of `targets`: infinity without a path."""
        source_index, target_indices = int(self._to_indices(source)), self._to_indices(targets)
        self._states.fill(0)
        self._distances[target_indices] = np.inf
        self._distances[source_index], self._states[source_index], self._queues[0, 0] = 0, SOURCE_STATE, source_index
        surface = self._codes.ravel(), self._costs, self._move_lengths, self._offsets
        _search_grid(*surface, self._round_width, target_indices, self._distances, self._states, self._queues)
        return self._distances[target_indices]

    def trace_path(self, target: np.ndarray) -> np.ndarray:
        """Return the (row, column) cells from the last search's source to `target`, one of its reachable targets."""
        indices, offsets = [int(self._to_indices(target))], self._offsets.tolist()
        while (state := self._states.item(indices[-1]) & ~QUEUED_FLAG) != SOURCE_STATE:
            indices.append(indices[-1] - offsets[state - 1])
        return np.column_stack(np.divmod(indices[::-1], self._codes.shape[1])) - 1


@kernel
def _search_grid(
    codes: np.ndarray,
    costs: np.ndarray,
    move_lengths: np.ndarray,
    offsets: np.ndarray,
    round_width: float,
    targets: np.ndarray,
    distances: np.ndarray,
    states: np.ndarray,
    queues: np.ndarray,
) -> None:
    """Search from `queues[0, 0]`. Invariant: every distance up to `nearest`, the least in the queue, is final."""
    width, current, count, nearest, final_count = offsets[1], 0, 1, 0.0, 0
    while count:
        while final_count < len(targets) and distances[targets[final_count]] <= nearest:
            final_count += 1
        if final_count == len(targets):
            return
        threshold, nearest, next_count = nearest + round_width, np.inf, 0
        for position in range(count):
            cell = queues[current, position]
            distance = distances[cell]
            if distance > threshold:
                queues[1 - current, next_count] = cell
                next_count, nearest = next_count + 1, min(nearest, distance)
                continue
            states[cell] &= ~QUEUED_FLAG
            row, cost, blocked_moves = cell // width, costs[codes[cell]], 0
            for move in range(8):
                neighbor = cell + offsets[move]
                neighbor_cost = costs[codes[neighbor]]
                if neighbor_cost == np.inf and move < 4:
                    blocked_moves |= 16 << move | 16 << (move - 1) % 4  # The two diagonal moves beside it.
                if neighbor_cost == np.inf or blocked_moves >> move & 1:
                    continue
                candidate, state = distance + move_lengths[row, move] * (cost + neighbor_cost) / 2, states[neighbor]
                if state == 0 or candidate < distances[neighbor]:
                    distances[neighbor], states[neighbor] = candidate, move + 1 | QUEUED_FLAG
                    nearest = min(nearest, candidate)
                    if not state & QUEUED_FLAG:
                        queues[1 - current, next_count] = neighbor
                        next_count += 1
        current, count = 1 - current, next_count


class SightLineSearch:
    """Searches along the edges of a connected visibility graph. It has the methods of `GridSearch`.

    Parameters
    ----------
    graph : VisibilityGraph
    positions : numpy.ndarray, shape (n, d)
        Cartesian coordinates of the graph's points, between which lengths are measured.
    """

    def __init__(self, graph: VisibilityGraph, positions: np.ndarray) -> None:
        self._graph, self._positions = graph, np.zeros((3, len(positions)))
        self._positions[: positions.shape[1]] = positions.T
        self._index_by_cell = np.zeros(graph.points.max(axis=0) + 1, np.int32)
        self._index_by_cell[*graph.points.T] = np.arange(len(positions))
        self._round_width = float(np.linalg.norm(np.diff(positions, axis=0), axis=1).min())
        self._parents = np.empty(len(positions), np.int32)

    def compute_distances(self, source: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the least length from the (row, column) point `source` to each of `targets`."""
        source_index, target_indices = self._index_by_cell[*source], self._index_by_cell[*targets.T]
        distances, is_queued = np.full(len(self._parents), np.inf), np.zeros(len(self._parents), bool)
        distances[source_index], is_queued[source_index], self._parents[source_index] = 0, True, -1
        edges = self._graph.runs, self._graph.offsets, self._positions
        remainders = np.zeros(len(distances))
        if len(targets) <= MAX_DIRECTED_TARGETS:
            offsets = self._positions[:, None] - self._positions[:, target_indices, None]
            remainders = np.linalg.norm(offsets, axis=0).min(axis=0)
        while True:
            estimates = np.where(is_queued, distances + remainders, np.inf)
            is_useful = estimates < distances[target_indices].max()
            if not len(points := np.flatnonzero(is_useful & (estimates <= estimates.min() + self._round_width))):
                break
            _relax_sight_lines(*edges, points, distances, is_queued, self._parents)
        return distances[target_indices]

    def trace_path(self, target: np.ndarray) -> np.ndarray:
        """Return the (row, column) points from the last search's source to `target`, one of its targets."""
        indices = [self._index_by_cell[*target]]
        while self._parents[indices[-1]] >= 0:
            indices.append(self._parents[indices[-1]])
        return self._graph.points[indices[::-1]]


@kernel
def _relax_sight_lines(
    runs: np.ndarray,
    offsets: np.ndarray,
    positions: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
    is_queued: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Dequeue `points`, and queue each point to which one of them gives a path that is shorter beyond rounding."""
    for point in points:
        is_queued[point], distance = False, distances[point]
        for run in range(offsets[point], offsets[point + 1]):
            for other in range(runs[run, 0], runs[run, 1]):
                if distances[other] > distance:
                    squared_length = 0.0
                    for axis in range(3):
                        squared_length += (positions[axis, other] - positions[axis, point]) ** 2
                    candidate = distance + np.sqrt(squared_length)
                    if candidate < distances[other] * (1 - 1e-12):
                        distances[other], parents[other], is_queued[other] = candidate, point, True
