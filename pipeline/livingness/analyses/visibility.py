"""Visibility between the points of a lattice, among wall segments.

Coordinates are (row, column) in lattice steps. A sight line that touches a wall, even at an endpoint, is blocked.
"""

import os
from typing import NamedTuple

import numpy as np

from livingness.analyses.progress import ProgressCallback, ignore_progress
from livingness.concurrency import map_with_prefetch
from livingness.errors import InputError
from livingness.jit.decorators import helper, kernel

MAX_POINTS = 65_000
"""Point indices are stored in 16 bits."""
MAX_WALLS = 100_000
MAX_RUNS = 150_000_000
"""Each takes 4 bytes, and twice that while the graph is assembled."""
MOVE_OFFSETS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, -1), (-1, 1)])
"""The (row, column) offset that each bit of a move mask stands for."""
TOLERANCE = 1e-8
"""A smaller cross product counts as 0, so that the rounding of decimal coordinates opens no gap."""
MIN_SECTORS, POINTS_PER_SECTOR, MAX_INDEX_ENTRIES = 256, 16, 1 << 24
"""The walls around a source are indexed by angular sectors, whose count is a power of two."""
SKIP_LENGTH = 12
SOURCE_BATCH_SIZE = 128
THREAD_COUNT = min(os.process_cpu_count() or 1, 4)


class VisibilityGraph(NamedTuple):
    """The points that each point sees, itself included, as runs of consecutive indices.

    Attributes
    ----------
    points : numpy.ndarray, shape (n, 2)
        The row and column of each point, in row-major order.
    runs : numpy.ndarray, shape (run count, 2)
        The first index of each run, and the index after its last.
    offsets : numpy.ndarray, shape (n + 1,)
        The runs of point `i` are `runs[offsets[i] : offsets[i + 1]]`.
    connectivity : numpy.ndarray, shape (n,)
        The number of other points that each point sees.
    """

    points: np.ndarray
    runs: np.ndarray
    offsets: np.ndarray
    connectivity: np.ndarray

    def get_visible_mask(self, index: int) -> np.ndarray:
        """Return whether each point is visible from point `index`."""
        is_visible = np.zeros(len(self.points), bool)
        for start, stop in self.runs[self.offsets[index] : self.offsets[index + 1]].tolist():
            is_visible[start:stop] = True
        return is_visible


class _SectorIndex(NamedTuple):
    """The first `counts[sector]` entries of `walls[sector]` are the walls that overlap a sector of the source."""

    walls: np.ndarray
    counts: np.ndarray


def compute_visibility_graph(
    points: np.ndarray, walls: np.ndarray, progress: ProgressCallback = ignore_progress
) -> VisibilityGraph:
    """Test every sight line between `points`, in row-major order, against `walls`, of shape (wall count, 4).

    Raises
    ------
    InputError
        If the graph has more than `MAX_RUNS` runs.
    """
    coordinates, point_count = np.ascontiguousarray(points, np.float64), len(points)

    sector_limit = min(point_count // POINTS_PER_SECTOR, MAX_INDEX_ENTRIES // len(walls))
    sector_count = 1 << max(sector_limit, MIN_SECTORS).bit_length() - 1

    def scan_batch(first: int) -> tuple[np.ndarray, np.ndarray]:
        source_count = min(SOURCE_BATCH_SIZE, point_count - first)
        index = _SectorIndex(np.empty((sector_count, len(walls)), np.int32), np.empty(sector_count, np.int64))
        runs, counts = np.empty((source_count * (point_count // 2 + 1), 2), np.uint16), np.empty((source_count, 2), int)
        run_count = _scan_sources(coordinates, walls, first, index, runs, counts)
        return runs[:run_count].copy(), counts

    batches, run_count = [], 0
    with map_with_prefetch(scan_batch, range(0, point_count, SOURCE_BATCH_SIZE), THREAD_COUNT) as results:
        for batch in results:
            batches.append(batch)
            if (run_count := run_count + len(batch[0])) > MAX_RUNS:
                raise InputError(
                    f"spacing: the visibility graph of {point_count:,} points has more than {MAX_RUNS:,} runs of "
                    "visible points, which is the limit. Choose a larger spacing, or remove small obstacles."
                )
            progress("Testing sight lines", min(len(batches) * SOURCE_BATCH_SIZE, point_count), point_count)
    runs, counts = map(np.concatenate, zip(*batches, strict=True))
    return VisibilityGraph(points, runs, np.append(0, np.cumsum(counts[:, 0])), counts[:, 1] - 1)


def compute_move_masks(shape: tuple[int, int], walls: np.ndarray) -> np.ndarray:
    """Return a byte for each point of a lattice of `shape`, with a bit for each of `MOVE_OFFSETS` that is clear."""
    masks = np.full(shape, 255, np.uint8)
    _clear_blocked_moves(walls, MOVE_OFFSETS, masks)
    return masks


@helper
def _is_blocked(walls: np.ndarray, wall: int, row: float, col: float, row_delta: float, col_delta: float) -> bool:
    """Return whether the closed segment from (`row`, `col`) along the deltas shares a point with `walls[wall]`."""
    y0, x0, y1, x1 = walls[wall, 0] - row, walls[wall, 1] - col, walls[wall, 2] - row, walls[wall, 3] - col
    side0, side1 = row_delta * x0 - col_delta * y0, row_delta * x1 - col_delta * y1
    if min(side0, side1) > TOLERANCE or max(side0, side1) < -TOLERANCE:
        return False
    if max(abs(side0), abs(side1)) <= TOLERANCE:  # Collinear.
        along0, along1 = row_delta * y0 + col_delta * x0, row_delta * y1 + col_delta * x1
        squared_length = row_delta * row_delta + col_delta * col_delta
        return max(along0, along1) >= -TOLERANCE and min(along0, along1) <= squared_length + TOLERANCE
    start_side = y0 * x1 - x0 * y1
    end_side = start_side + side0 - side1
    return min(start_side, end_side) <= TOLERANCE and max(start_side, end_side) >= -TOLERANCE


@helper
def _compute_sector_position(y: float, x: float, sector_count: int) -> float:
    """Map the angle of (`y`, `x`) monotonically to [0, `sector_count`]. Opposite angles are half of that apart."""
    ratio = x / (abs(x) + abs(y))
    return (1 - ratio if y >= 0 else 3 + ratio) * (sector_count / 4)


@helper
def _index_walls(walls: np.ndarray, row: float, col: float, index: _SectorIndex) -> None:
    sector_count = len(index.counts)
    for sector in range(sector_count):
        index.counts[sector] = 0
    for wall in range(len(walls)):
        first = _compute_sector_position(walls[wall, 0] - row, walls[wall, 1] - col, sector_count)
        last = _compute_sector_position(walls[wall, 2] - row, walls[wall, 3] - col, sector_count)
        first, last = min(first, last), max(first, last)
        if last - first > sector_count / 2:
            first, last = last, first + sector_count
        if not last - first < sector_count / 2 - 1e-6:  # The source touches the wall, or nearly.
            first, last = 0.5, sector_count - 0.5
        for position in range(int(first + sector_count - 1e-6), int(last + sector_count + 1e-6) + 1):
            sector = position & (sector_count - 1)
            index.walls[sector, index.counts[sector]] = wall
            index.counts[sector] += 1


@kernel
def _scan_sources(
    points: np.ndarray, walls: np.ndarray, first: int, index: _SectorIndex, runs: np.ndarray, counts: np.ndarray
) -> int:
    """Write the runs of the sources from `first` on, and the run and point count of each. Return the total of runs.

    A wall's shadow is convex, so if it holds two points of one row, it holds those between them.
    """
    run_count, sector_count = 0, len(index.counts)
    for batch_index in range(len(counts)):
        source = first + batch_index
        row, col = points[source, 0], points[source, 1]
        _index_walls(walls, row, col, index)
        first_run, visible_count, blocker, target = run_count, 0, -1, 0
        while target < len(points):
            row_delta, col_delta = points[target, 0] - row, points[target, 1] - col
            if target == source:
                blocker = -1
            elif blocker < 0 or not _is_blocked(walls, blocker, row, col, row_delta, col_delta):
                sector, blocker = (
                    int(_compute_sector_position(row_delta, col_delta, sector_count)) & (sector_count - 1),
                    -1,
                )
                for entry in range(index.counts[sector]):
                    if _is_blocked(walls, index.walls[sector, entry], row, col, row_delta, col_delta):
                        blocker = index.walls[sector, entry]
                        break
            if blocker < 0:
                if run_count == first_run or runs[run_count - 1, 1] != target:
                    runs[run_count, 0] = target
                    run_count += 1
                runs[run_count - 1, 1] = target + 1
                visible_count += 1
            else:
                while (
                    target + SKIP_LENGTH < len(points)
                    and points[target + SKIP_LENGTH, 0] == points[target, 0]
                    and not target < source <= target + SKIP_LENGTH
                    and _is_blocked(walls, blocker, row, col, row_delta, points[target + SKIP_LENGTH, 1] - col)
                ):
                    target += SKIP_LENGTH
            target += 1
        counts[batch_index, 0], counts[batch_index, 1] = run_count - first_run, visible_count
    return run_count


@kernel
def _clear_blocked_moves(walls: np.ndarray, offsets: np.ndarray, masks: np.ndarray) -> None:
    """Sample each wall at most a step apart. A blocked move starts within 1.5 steps of a sample on each axis."""
    for wall in range(len(walls)):
        height, width = walls[wall, 2] - walls[wall, 0], walls[wall, 3] - walls[wall, 1]
        interval_count = int(max(abs(height), abs(width))) + 1
        for sample in range(interval_count + 1):
            top = int(walls[wall, 0] + height * sample / interval_count) - 1
            left = int(walls[wall, 1] + width * sample / interval_count) - 1
            for row in range(max(top, 0), min(top + 4, masks.shape[0])):
                for col in range(max(left, 0), min(left + 4, masks.shape[1])):
                    for bit in range(len(offsets)):
                        if _is_blocked(walls, wall, row, col, offsets[bit, 0], offsets[bit, 1]):
                            masks[row, col] &= ~(1 << bit)
