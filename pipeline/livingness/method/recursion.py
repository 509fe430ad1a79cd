"""The recursion within one tile, one level at a time."""

from collections import deque
from typing import NamedTuple

import numpy as np

from livingness.jit.decorators import kernel
from livingness.method import exact_sum
from livingness.method.buffers import BufferPool
from livingness.method.components import find_children
from livingness.method.ht_index import MIN_DECOMPOSABLE_AREA, MIN_DECOMPOSABLE_HIERARCHY, compute_ht_indices
from livingness.method.regions import Regions, compute_offsets, concatenate_ranges, concatenate_records, measure_regions
from livingness.method.scores import MAX_SMALL_AREA
from livingness.method.threshold import extract_figures
from livingness.method.tile_bounds import TileBounds

NODE_DTYPE = np.dtype(
    [(name, "i4") for name in ("piece", "parent", "depth", "children", "small_children", "hierarchy")]
)
"""A region `depth` levels below a `piece`. `parent` is a node index, or negative for the piece itself."""
OWN_SCORES_DTYPE = np.dtype([("S", "i8"), ("LR", "i8"), ("small_LR", "i8"), ("D", "i4"), ("I", "i4")])
"""The scores of a region, taken as a root. `small_LR` is the part of `LR` from small substructures."""
REGION_BATCH_SIZE = 1 << 15
"""Regions per batch, so that their values and columns stay in the processor's cache."""


class MethodOptions(NamedTuple):
    """The job's `figure`, `connectivity`, `size` and `breaks`, as flags, and its `root_threshold`."""

    is_dark: bool = False
    connects_diagonals: bool = False
    uses_sqrt_area: bool = True
    checks_each_break: bool = False
    root_threshold: float | None = None
    """In physical units."""


class RegionBatch(NamedTuple):
    """Closed substructures at one depth: `region_indices` selects them, and the other arrays describe them."""

    regions: Regions
    region_indices: np.ndarray
    parent: np.ndarray
    """The index of a decomposable node, or `-1 - i` for piece i."""
    light_sum: np.ndarray
    children: np.ndarray
    hierarchy: np.ndarray
    depth: int


class RecursionResult(NamedTuple):
    """The descendants of some pieces, assuming that the pieces' regions are decomposable."""

    children: Regions
    """The pieces' children, with the `piece`, owned `area` and `is_open` of each."""
    piece: np.ndarray
    area: np.ndarray
    is_open: np.ndarray
    nodes: np.ndarray
    """The decomposable regions among the closed children and their descendants."""
    batches: list[RegionBatch]
    """Empty unless `keeps_batches` is set."""


def recurse_pieces(
    values: np.ndarray,
    pieces: Regions,
    region_indices: np.ndarray,
    thresholds: np.ndarray,
    bounds: TileBounds,
    options: MethodOptions,
    keeps_batches: bool,
    buffers: BufferPool,
) -> RecursionResult:
    """Split pieces at their regions' thresholds, and recurse into each closed child until none is decomposable.

    Parameters
    ----------
    values
        The flat pixel values that the runs of `pieces` index.
    region_indices, thresholds
        The pieces to split, and the threshold of each.
    keeps_batches
        Whether to describe every substructure. Otherwise, regions too small to be decomposable are skipped.
    """

    def split_regions(
        regions: Regions, region_indices: np.ndarray, thresholds: np.ndarray
    ) -> tuple[Regions, np.ndarray]:
        return find_children(
            extract_figures(values, regions, region_indices, thresholds, options.is_dark, buffers),
            options.connects_diagonals,
            buffers,
        )

    regions, child_offsets = split_regions(pieces, region_indices, thresholds)
    piece = np.repeat(region_indices, np.diff(child_offsets))
    area, is_open = measure_regions(regions, bounds)
    first_level = (regions, piece, area, is_open)
    closed = np.flatnonzero(~is_open)
    pending = deque([(regions, area, closed, -1 - piece[closed], 1)])
    nodes, node_count, batches = [np.empty(0, NODE_DTYPE)], 0, []
    while pending:
        regions, area, selected, parent, depth = pending.popleft()
        if len(selected) > REGION_BATCH_SIZE:
            pending.appendleft((regions, area, selected[REGION_BATCH_SIZE:], parent[REGION_BATCH_SIZE:], depth))
            selected, parent = selected[:REGION_BATCH_SIZE], parent[:REGION_BATCH_SIZE]
        if not keeps_batches:
            large = np.flatnonzero(area[selected] >= MIN_DECOMPOSABLE_AREA)
            selected, parent = selected[large], parent[large]
        thresholds, light_sum = exact_sum.compute_thresholds_and_sums(values, regions, selected, area[selected], bounds)
        children, child_offsets = split_regions(regions, selected, thresholds)
        area, _ = measure_regions(children, bounds)
        child_counts = np.diff(child_offsets)
        hierarchy, _ = compute_ht_indices(
            area, np.ones_like(area), child_offsets, options.uses_sqrt_area, options.checks_each_break
        )
        if keeps_batches:
            batches.append(RegionBatch(regions, selected, parent, light_sum, child_counts, hierarchy, depth))
        decomposable = np.flatnonzero(hierarchy >= MIN_DECOMPOSABLE_HIERARCHY)
        if len(decomposable):
            parent, child_counts, new_nodes = (
                parent[decomposable],
                child_counts[decomposable],
                np.empty(len(decomposable), NODE_DTYPE),
            )
            new_nodes["parent"], new_nodes["depth"], new_nodes["children"], new_nodes["hierarchy"] = (
                parent,
                depth,
                child_counts,
                hierarchy[decomposable],
            )
            parent = np.repeat(node_count + np.arange(len(decomposable)), child_counts)
            selected = concatenate_ranges(child_offsets[decomposable], child_counts)
            new_nodes["small_children"] = np.add.reduceat(
                area[selected] <= MAX_SMALL_AREA, compute_offsets(child_counts)[:-1], dtype=np.int32
            )
            pending.append((children, area, selected, parent, depth + 1))
            nodes.append(new_nodes)
            node_count += len(new_nodes)
    return RecursionResult(*first_level, _concatenate_nodes(nodes), batches)


def _concatenate_nodes(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate nodes whose parents are in earlier `parts`, and give each node its parent's `piece`."""
    nodes = concatenate_records(parts)
    for part in np.split(nodes, np.cumsum([len(part) for part in parts[:-1]], dtype=int)):
        parent = part["parent"]
        part["piece"] = np.where(parent < 0, -1 - parent, nodes["piece"][parent.clip(0)])
    return nodes


def compute_own_scores(nodes: np.ndarray) -> np.ndarray:
    """Return the scores of each node as a root. A node's `parent` must precede it, and may be any ancestor."""
    own_scores = np.zeros(len(nodes), OWN_SCORES_DTYPE)
    _accumulate_scores(nodes, own_scores)
    return own_scores


@kernel
def _accumulate_scores(nodes: np.ndarray, own_scores: np.ndarray) -> None:
    """Invariant: in reverse order, a node's descendants have been added to its scores before it is visited."""
    for index in range(len(nodes) - 1, -1, -1):
        node, scores = nodes[index], own_scores[index]
        if node.hierarchy < MIN_DECOMPOSABLE_HIERARCHY:
            continue
        scores.S += node.children
        scores.LR += np.int64(node.children) * node.hierarchy
        scores.small_LR += np.int64(node.small_children) * node.hierarchy
        scores.D += 1
        if scores.I == 0:
            scores.I = 1
        if node.parent >= 0:
            parent_scores, levels = own_scores[node.parent], scores.I + node.depth - nodes[node.parent].depth
            parent_scores.S += scores.S
            parent_scores.LR += scores.LR
            parent_scores.small_LR += scores.small_LR
            parent_scores.D += scores.D
            if levels > parent_scores.I:
                parent_scores.I = levels
