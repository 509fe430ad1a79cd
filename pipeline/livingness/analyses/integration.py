"""Mean depth, integration and intelligibility of a visibility graph."""

from typing import NamedTuple

import numpy as np

from livingness.analyses.progress import ProgressCallback, ignore_progress
from livingness.analyses.visibility import THREAD_COUNT, VisibilityGraph
from livingness.concurrency import map_with_prefetch
from livingness.jit.decorators import kernel

WORD_COUNT = 8
"""Words of 64 bits for each point. Each bit is one source of a breadth-first search."""
TABLE_LEVELS = 8
BLOCK_SIDE = 22
"""Sources are batched by blocks of this many steps a side, so that a batch's searches have similar frontiers."""


class _SearchState(NamedTuple):
    """The searches from one batch of sources.

    `reached[point]` has a bit for each source that has reached the point, and `reached_counts` counts those bits.
    `unions[level, point]` is the union of the bits that the last round added to 2**level points from `point` on.
    `active_counts[point]` is the number of points before `point` to which it added any. `changed_counts` also
    counts those of the round before, whose entries in `unions` must be cleared. All other entries stay 0.
    """

    reached: np.ndarray
    reached_counts: np.ndarray
    unions: np.ndarray
    active_counts: np.ndarray
    changed_counts: np.ndarray
    depth_sums: np.ndarray


def compute_mean_depth(graph: VisibilityGraph, progress: ProgressCallback = ignore_progress) -> np.ndarray:
    """Return each point's mean number of sight lines to every other point. `graph` must be connected."""
    point_count, batch_size = len(graph.points), 64 * WORD_COUNT
    order = np.lexsort((graph.points // BLOCK_SIDE).T)

    def search_batch(first: int) -> np.ndarray:
        sources = order[first : first + batch_size]
        added = _mark_visible_points(graph, sources)
        reached = added | ~np.bitwise_or.reduce(added)  # A bit without a source counts as reached.
        counts = np.bitwise_count(added).sum(axis=1, dtype=int)
        added_counts, depth_sums = counts.copy(), counts.copy()
        depth_sums[sources] -= 1  # A source is in its own runs, at depth 0.
        unions = np.zeros((TABLE_LEVELS, point_count, WORD_COUNT), np.uint64)
        active_counts, changed_counts = np.zeros((2, point_count + 1), np.int32)
        state = _SearchState(reached, counts, unions, active_counts, changed_counts, depth_sums)
        for depth in range(2, point_count):
            if not added_counts.any() or counts.min() == len(sources):
                break
            _expand_frontiers(graph.runs, graph.offsets, state, len(sources), depth, added, added_counts)
        return state.depth_sums

    depth_sums, firsts = np.zeros(point_count, int), range(0, point_count, batch_size)
    with map_with_prefetch(search_batch, firsts, THREAD_COUNT) as results:
        for done_count, batch_sums in enumerate(results, 1):
            depth_sums += batch_sums  # Depth is symmetric, so the sum over sources equals the sum over targets.
            progress("Measuring depth", done_count, len(firsts))
    return depth_sums / (point_count - 1)


def _mark_visible_points(graph: VisibilityGraph, sources: np.ndarray) -> np.ndarray:
    """Return each point's bits of the `sources` that see it. A bit toggles at both ends of its source's runs."""
    toggles = np.zeros((len(graph.points) + 1, WORD_COUNT), np.uint64)
    for bit, source in enumerate(sources.tolist()):
        toggles[graph.runs[graph.offsets[source] : graph.offsets[source + 1]], bit // 64] ^= np.uint64(1 << bit % 64)
    return np.bitwise_xor.accumulate(toggles[:-1])


@kernel
def _expand_frontiers(
    runs: np.ndarray,
    offsets: np.ndarray,
    state: _SearchState,
    source_count: int,
    depth: int,
    added: np.ndarray,
    added_counts: np.ndarray,
) -> None:
    """Advance every search to `depth`, and replace `added`, the bits of the last round, with those of this one."""
    unions, active_counts, point_count = state.unions, state.active_counts, len(added)
    changed_counts, old_active_count = state.changed_counts, 0
    for point in range(point_count):
        is_changed = added_counts[point] > 0 or active_counts[point + 1] > old_active_count
        old_active_count = active_counts[point + 1]
        active_counts[point + 1] = active_counts[point] + (added_counts[point] > 0)
        changed_counts[point + 1] = changed_counts[point] + is_changed
        if is_changed:
            for word in range(WORD_COUNT):
                unions[0, point, word], added[point, word] = added[point, word], 0
    for level in range(1, TABLE_LEVELS):
        half = 1 << (level - 1)
        for point in range(point_count - 2 * half + 1):
            if changed_counts[point] == changed_counts[point + 2 * half]:
                continue
            for word in range(WORD_COUNT):
                unions[level, point, word] = unions[level - 1, point, word] | unions[level - 1, point + half, word]
    for point in range(point_count):
        added_counts[point] = 0
        if state.reached_counts[point] == source_count:
            continue
        is_touched = False
        for run in range(offsets[point], offsets[point + 1]):
            start, stop = np.int64(runs[run, 0]), np.int64(runs[run, 1])
            if active_counts[start] == active_counts[stop]:
                continue
            is_touched, level = True, 0
            while level + 1 < TABLE_LEVELS and 2 << level <= stop - start:
                level += 1
            last = stop - (1 << level)
            for first in range(start, max(last, start + 1), 1 << level):
                for word in range(WORD_COUNT):
                    added[point, word] |= unions[level, first, word] | unions[level, last, word]
            missing_bits = np.uint64(0)
            for word in range(WORD_COUNT):
                missing_bits |= ~(added[point, word] | state.reached[point, word])
            if not missing_bits:
                break
        for word in range(WORD_COUNT if is_touched else 0):
            bits = added[point, word] = added[point, word] & ~state.reached[point, word]
            state.reached[point, word] |= bits
            while bits:
                bits &= bits - np.uint64(1)
                added_counts[point] += 1
        state.reached_counts[point] += added_counts[point]
        state.depth_sums[point] += depth * added_counts[point]


def compute_integration(mean_depth: np.ndarray) -> np.ndarray:
    """Return Hillier and Hanson's integration. It is NaN at a point that sees all others, where it is unbounded."""
    count = len(mean_depth)
    diamond_value = 2 * (count * (np.log2((count + 2) / 3) - 1) + 1) / ((count - 1) * (count - 2))
    asymmetry = 2 * (mean_depth - 1) / (count - 2)
    return diamond_value / np.where(asymmetry > 0, asymmetry, np.nan)


def compute_intelligibility(connectivity: np.ndarray, integration: np.ndarray) -> float | None:
    """Return R² over the points that have an integration, or None if either measure is constant over them."""
    is_defined = np.isfinite(integration)
    x, y = connectivity[is_defined], integration[is_defined]
    return float(np.corrcoef(x, y)[0, 1] ** 2) if len(x) and np.ptp(x) and np.ptp(y) else None
