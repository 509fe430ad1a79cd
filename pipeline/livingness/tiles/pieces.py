"""The split of a tile's pieces, in batches.

The pieces of the whole raster come first, and are one batch. Those of zones follow. Zones may overlap any number of
times, so their batches have a bounded pixel count, which bounds the memory of the recursion.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from livingness.method.buffers import BufferPool
from livingness.method.forest import Forest
from livingness.method.recursion import MethodOptions, recurse_pieces
from livingness.method.regions import Regions, compute_offsets, concatenate_records, count_pixels, intersect_regions
from livingness.tiles.grid import TileGrid
from livingness.tiles.seams import AreaHistogram, SeamContacts, SplitReport, create_split_report
from livingness.tiles.stitch import SplitRequest

MAX_ZONE_BATCH_PIXELS = 1 << 23
"""A batch of zones exceeds this by less than the pixel count of its last region."""


class PieceSplit(NamedTuple):
    report: SplitReport
    open_children: Regions
    forest: Forest | None
    """The closed substructures of the whole raster. Zones write no labels, so theirs are not kept."""


def iter_root_batches(runs: np.ndarray, zones: Regions | None) -> Iterator[Regions]:
    """Yield one region with all `runs`, then their intersection with each of `zones`, in batches."""
    yield Regions.from_runs(runs)
    if zones is not None:
        yield from (intersect_regions(batch, runs) for batch in _iter_zone_batches(zones))


def iter_piece_batches(pieces: Regions, request: SplitRequest) -> Iterator[Regions]:
    """Yield `pieces`, of which `request` selects some, as consecutive batches."""
    yield pieces.slice(0, request.raster_piece_count)
    yield from _iter_zone_batches(pieces.slice(request.raster_piece_count, pieces.region_count))


def _iter_zone_batches(regions: Regions) -> Iterator[Regions]:
    boundaries = [0] if regions.region_count else []
    if count_pixels(regions.runs) > MAX_ZONE_BATCH_PIXELS:
        pixel_offsets = compute_offsets(regions.runs["stop"] - regions.runs["start"])[regions.offsets[:-1]]
        boundaries = np.unique(pixel_offsets // MAX_ZONE_BATCH_PIXELS, return_index=True)[1].tolist()
    for start, stop in pairwise([*boundaries, regions.region_count]):
        yield regions.slice(start, stop)


def split_pieces(
    values: np.ndarray,
    batches: Iterable[Regions],
    request: SplitRequest,
    grid: TileGrid,
    tile: int,
    level: int,
    options: MethodOptions,
    keeps_forest: bool,
    buffers: BufferPool,
) -> PieceSplit:
    """Split the pieces that `request` selects, and recurse into their closed children.

    Parameters
    ----------
    values
        The flat pixel values that the pieces' runs index.
    batches
        All pieces of `tile` at `level`, from `iter_root_batches` or `iter_piece_batches`.
    keeps_forest
        Whether to return a forest. Otherwise it is None.
    """
    reports: list[SplitReport] = []
    open_children, piece_offsets, forest = [], [0], None
    for pieces in batches:
        first_piece, is_kept = piece_offsets[-1], keeps_forest and not reports
        piece_offsets.append(first_piece + pieces.region_count)
        selected = slice(*np.searchsorted(request.piece_indices, piece_offsets[-2:]))
        # An unpickled array can be read-only, for which Numba would compile the kernels again.
        piece_indices, thresholds = request.piece_indices[selected] - first_piece, request.thresholds[selected].copy()
        recursion = recurse_pieces(
            values, pieces, piece_indices, thresholds, grid.get_bounds(tile), options, is_kept, buffers
        )
        open_children.append(recursion.children.take(np.flatnonzero(recursion.is_open)))
        reports.append(create_split_report(values, recursion, open_children[-1], grid, tile))
        if is_kept:
            forest = Forest.from_recursion(recursion, level)
        del recursion, pieces  # Frees them before the next batch is allocated.
    return PieceSplit(_concatenate_reports(reports, piece_offsets[:-1]), Regions.concatenate(open_children), forest)


def _concatenate_reports(reports: list[SplitReport], piece_offsets: list[int]) -> SplitReport:
    """Merge the `reports` of one tile's batches. Piece 0 of `reports[i]` is the tile's piece `piece_offsets[i]`."""
    if len(reports) == 1:
        return reports[0]

    def concatenate_indices(parts: list[np.ndarray], offsets: Any) -> np.ndarray:
        return np.concatenate([part + offset for part, offset in zip(parts, offsets, strict=True)])

    parents, areas, digits, first_pixels, contacts, histograms, node_parts = map(list, zip(*reports, strict=True))
    contact_pieces, contact_pixels = map(list, zip(*contacts, strict=True))
    closed_parents, closed_areas, closed_counts = map(list, zip(*histograms, strict=True))
    child_offsets = compute_offsets(np.array([len(part) for part in parents]))[:-1]
    nodes = concatenate_records(node_parts)
    nodes["piece"] = concatenate_indices([part["piece"] for part in node_parts], piece_offsets)
    return SplitReport(
        parents=concatenate_indices(parents, piece_offsets),
        areas=np.concatenate(areas),
        digits=np.concatenate(digits),
        first_pixels=np.concatenate(first_pixels),
        contacts=SeamContacts(concatenate_indices(contact_pieces, child_offsets), np.concatenate(contact_pixels)),
        closed_children=AreaHistogram(
            concatenate_indices(closed_parents, piece_offsets),
            np.concatenate(closed_areas),
            np.concatenate(closed_counts),
        ),
        closed_nodes=nodes,
    )
