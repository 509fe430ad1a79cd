"""Compact storage of the substructures that lie entirely in a tile: there may be millions, each saved twice."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from livingness.jit.decorators import kernel
from livingness.method.ht_index import MIN_DECOMPOSABLE_HIERARCHY
from livingness.method.recursion import RecursionResult, compute_own_scores
from livingness.method.regions import Regions, compute_offsets, concatenate_records

SPAN_DTYPE = np.dtype([("row", "u2"), ("start", "u2"), ("stop", "u2")])
"""A run without a value offset."""
ENTRY_DTYPE = np.dtype(
    [
        ("light_sum", "f8"),
        ("parent", "i4"),
        ("children", "i4"),
        ("spans", "i4"),
        ("level", "u2"),
        ("hierarchy", "u1"),
        ("share_LR", "u1"),
    ]
)
"""One substructure. `parent` is an entry index, or `-1 - i` for the parent with index i outside the forest."""


class Forest(NamedTuple):
    """Substructures and their pixels. Invariant: a parent precedes its children."""

    entries: np.ndarray
    spans: np.ndarray
    """The spans of all entries, in entry order."""
    own_scores: np.ndarray
    """The own scores of the decomposable entries, in entry order."""

    @classmethod
    def from_recursion(cls, recursion: RecursionResult, level: int) -> Forest:
        """Return the closed substructures below pieces at `level`.

        The pieces are outside the forest, so `share_LR` of their children is not known and is 0.
        """
        batches = recursion.batches
        entries = np.empty(sum(len(batch.region_indices) for batch in batches), ENTRY_DTYPE)
        spans = np.empty(sum(batch.regions.count_runs(batch.region_indices).sum() for batch in batches), SPAN_DTYPE)
        decomposable_indices, counts = np.empty(len(recursion.nodes), np.int32), np.zeros(3, np.int64)
        for regions, region_indices, parent, light_sum, children, hierarchy, depth in batches:
            _append_entries(
                *regions,
                region_indices,
                parent,
                light_sum,
                children,
                hierarchy,
                level + depth,
                decomposable_indices,
                counts,
                entries,
                spans,
            )
        return cls(entries, spans, compute_own_scores(recursion.nodes))

    @classmethod
    def concatenate(cls, parts: list[Forest]) -> Forest:
        """Concatenate `parts`, without adjusting any `parent`."""
        return (
            parts[0]
            if len(parts) == 1
            else cls(*(concatenate_records(list(arrays)) for arrays in zip(*parts, strict=True)))
        )

    @property
    def regions(self) -> Regions:
        return Regions(self.spans, compute_offsets(self.entries["spans"]))

    def take(self, indices: np.ndarray, new_indices: np.ndarray) -> Forest:
        """Return the entries at `indices`. `new_indices` maps each old index to its new one, or is negative."""
        entries, spans = np.empty(len(indices), ENTRY_DTYPE), np.empty_like(self.spans)
        count = _copy_entries(self.entries, *self.regions, indices, new_indices, entries, spans)
        decomposable_indices = new_indices[np.flatnonzero(self.entries["hierarchy"] >= MIN_DECOMPOSABLE_HIERARCHY)]
        return Forest(
            entries,
            spans[:count],
            self.own_scores[np.argsort(decomposable_indices)[np.count_nonzero(decomposable_indices < 0) :]],
        )

    def split(self, boundaries: Sequence[int]) -> list[Forest]:
        """Return the slices between consecutive `boundaries`, which are ascending entry indices."""
        counts = np.zeros((len(boundaries), 3), np.int64)
        counts[:, 0] = np.minimum(boundaries, len(self.entries))
        _count_before_indices(self.entries, counts)
        return [
            Forest(*(array[start:stop] for array, start, stop in zip(self, *pair, strict=True)))
            for pair in pairwise(counts.tolist())
        ]


@kernel
def _count_before_indices(entries: np.ndarray, counts: np.ndarray) -> None:
    """For each ascending index `counts[i, 0]`, write the numbers of spans and decomposable entries before it."""
    first = span_count = decomposable_count = 0
    for boundary in range(len(counts)):
        for index in range(np.uint64(first), np.uint64(counts[boundary, 0])):
            span_count += entries[index].spans
            decomposable_count += entries[index].hierarchy >= MIN_DECOMPOSABLE_HIERARCHY
        first, counts[boundary, 1], counts[boundary, 2] = counts[boundary, 0], span_count, decomposable_count


@kernel
def _append_entries(
    runs: np.ndarray,
    offsets: np.ndarray,
    region_indices: np.ndarray,
    parent: np.ndarray,
    light_sum: np.ndarray,
    children: np.ndarray,
    hierarchy: np.ndarray,
    level: int,
    decomposable_indices: np.ndarray,
    counts: np.ndarray,
    entries: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Append one `RegionBatch` to `entries` and `spans`.

    Invariant: `counts` holds the filled lengths of `entries`, `spans` and `decomposable_indices`, which maps a node
    index to its entry index.
    """
    entry_count, span_count, decomposable_count = counts[0], counts[1], counts[2]
    for position in range(len(region_indices)):
        entry, first, end = (
            entries[entry_count],
            offsets[region_indices[position]],
            offsets[region_indices[position] + 1],
        )
        entry.light_sum, entry.children, entry.hierarchy = light_sum[position], children[position], hierarchy[position]
        entry.spans, entry.level, entry.parent, entry.share_LR = end - first, level, parent[position], 0
        if parent[position] >= 0:
            entry.parent = decomposable_indices[parent[position]]
            entry.share_LR = entries[entry.parent].hierarchy
        if hierarchy[position] >= MIN_DECOMPOSABLE_HIERARCHY:
            decomposable_indices[decomposable_count] = entry_count
            decomposable_count += 1
        for index in range(first, end):
            span, run = spans[np.uint64(span_count)], runs[np.uint64(index)]
            span.row, span.start, span.stop = run.row, run.start, run.stop
            span_count += 1
        entry_count += 1
    counts[0], counts[1], counts[2] = entry_count, span_count, decomposable_count


@kernel
def _copy_entries(
    entries: np.ndarray,
    spans: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    new_indices: np.ndarray,
    new_entries: np.ndarray,
    new_spans: np.ndarray,
) -> int:
    """Copy the entries at `indices` and their spans, remap their parents, and return the span count."""
    count = 0
    for position in range(len(indices)):
        new_entries[position] = entries[indices[position]]
        if new_entries[position].parent >= 0:
            new_entries[position].parent = new_indices[new_entries[position].parent]
        for index in range(offsets[indices[position]], offsets[indices[position] + 1]):
            new_spans[np.uint64(count)] = spans[np.uint64(index)]
            count += 1
    return count
