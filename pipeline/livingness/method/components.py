"""Connected components by union-find: of runs within a tile, and of pieces across seams."""

from typing import Any

import numpy as np

from livingness.jit.decorators import helper, kernel
from livingness.method.buffers import BufferPool
from livingness.method.regions import RUN_DTYPE, Regions


def find_children(figures: Regions, connects_diagonals: bool, buffers: BufferPool) -> tuple[Regions, np.ndarray]:
    """Return the connected components of each of `figures`, and each figure's offset among them.

    A figure's components are ordered by first pixel. `connects_diagonals` selects 8-connectivity instead of 4.
    """
    run_count = len(figures.runs)
    labels = buffers.get_buffer("labels", run_count, np.int32)[:run_count]
    child_offsets = np.zeros(figures.region_count + 1, np.int64)
    _label_runs(figures.runs, figures.offsets, int(connects_diagonals), labels, child_offsets)
    children = Regions(np.empty(run_count, RUN_DTYPE), np.zeros(child_offsets[-1] + 1, np.int64))
    _group_runs(figures.runs, labels, children.runs, children.offsets)
    return children, child_offsets


def label_graph_components(node_count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the component label of each node, given the edges (`left[i]`, `right[i]`).

    Labels count from 0, in order of each component's lowest node.
    """
    labels = np.arange(node_count, dtype=np.int32)
    _label_graph(labels, left, right)
    return labels


@helper
def _union_nodes(parents: np.ndarray, first: int, second: int) -> None:
    """Merge the sets of two nodes. Invariant: `parents[node] <= node`."""
    while parents[first] != first:
        parents[first] = parents[parents[first]]
        first = parents[first]
    while parents[second] != second:
        parents[second] = parents[parents[second]]
        second = parents[second]
    if first < second:
        parents[second] = first
    else:
        parents[first] = second


@helper
def _assign_labels(parents: np.ndarray, start: Any, stop: Any, next_label: Any) -> int:
    """Replace `parents[start:stop]` with labels from `next_label`, and return the next unused label.

    Invariant: the entries of all lower nodes are labels already.
    """
    for node in range(start, stop):
        is_root = parents[node] == node
        parents[node] = next_label if is_root else parents[parents[node]]
        next_label += is_root
    return next_label


@kernel
def _label_graph(parents: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Replace `parents`, initially the identity, with component labels."""
    for pair in range(len(left)):
        _union_nodes(parents, left[pair], right[pair])
    _assign_labels(parents, np.int64(0), len(parents), np.int64(0))


@kernel
def _label_runs(
    runs: np.ndarray, offsets: np.ndarray, diagonal_margin: int, parents: np.ndarray, child_offsets: np.ndarray
) -> None:
    """Write each run's component label to `parents`. Runs connect only within their own region."""
    for region in range(len(offsets) - 1):
        first_candidate = offsets[region]  # Invariant: no earlier run touches the current run or a later one.
        for index in range(offsets[region], offsets[region + 1]):
            parents[index] = index
            row, start, stop = (
                runs[index].row - 1,
                runs[index].start - diagonal_margin,
                runs[index].stop + diagonal_margin,
            )
            while (runs[first_candidate].row < row) | (
                (runs[first_candidate].row == row) & (runs[first_candidate].stop <= start)
            ):
                first_candidate += 1
            candidate = first_candidate
            while (runs[candidate].row == row) & (runs[candidate].start < stop):
                if candidate == first_candidate:
                    parents[index] = parents[candidate]
                else:
                    _union_nodes(parents, candidate, index)
                candidate += 1
        child_offsets[region + 1] = _assign_labels(parents, offsets[region], offsets[region + 1], child_offsets[region])


@kernel
def _group_runs(runs: np.ndarray, labels: np.ndarray, out: np.ndarray, offsets: np.ndarray) -> None:
    """Sort `runs` by label into `out`. The counting sort is stable, so each child stays in row-major order."""
    for label in labels:
        offsets[label + 1] += 1
    total = 0
    for label in range(1, len(offsets)):
        offsets[label], total = total, total + offsets[label]
    for index in range(len(runs)):
        slot = labels[index] + 1
        out[offsets[slot]] = runs[index]
        offsets[slot] += 1
