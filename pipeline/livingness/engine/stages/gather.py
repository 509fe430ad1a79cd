"""Gather stage: merge the forests of each tile's splits into one forest of its substructures, sorted by id.

Until ids are assigned, a reference such as `parent` is an index into that forest, or `-1 - n` for open region `n`.
Open regions are numbered level by level, as in `Stitcher.compute_level_offsets`, so the root is region 0.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from livingness.engine.batching import TaskDuration
from livingness.engine.checkpoints import get_checkpoint_name
from livingness.engine.context import TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.split import SplitChildren, load_split_payloads
from livingness.engine.stages.survey import SurveyResult
from livingness.jit.decorators import kernel
from livingness.method.forest import ENTRY_DTYPE, Forest
from livingness.method.ht_index import MIN_DECOMPOSABLE_HIERARCHY
from livingness.method.region_moments import compute_totals
from livingness.method.regions import concatenate_records
from livingness.tiles.stitch import Stitcher

STAGE_NAME = "gather"
BLOCK_ENTRY_COUNT = 8192
"""The forest is saved in blocks of this many entries, so that a task can load only those of its id range."""
DROPPED_KEY = 0xFFFFFFFF
"""The sort key of an entry that is no substructure. Any other key is its first pixel, as `row << 16 | column`."""
LINK_DTYPE = np.dtype([("region", "i8"), ("hierarchy", "i4"), ("has_first_pixel", "?")])
"""A piece's open region, that region's hierarchy, and whether the piece holds the region's first pixel.

A piece that was dropped, or that belongs to a zone, has region -1 and hierarchy 0.
"""


class GatherArguments(NamedTuple):
    tile: int
    links: list[np.ndarray]
    """For each level, the `LINK_DTYPE` record of each piece. The tile was split at every level but the last."""


class Placeholders(NamedTuple):
    """The open regions whose first pixel is in a tile. Each has an empty entry in the forest, which reserves its id."""

    regions: np.ndarray
    rows: np.ndarray
    """The pixel row, within the tile, of each first pixel."""
    ranks: np.ndarray
    """The number of the tile's entries that start in the same row and have a lower id."""


class GatherSummary(NamedTuple):
    row_entry_counts: np.ndarray
    """For each pixel row of the tile, the number of entries whose first pixel is in it."""
    placeholders: Placeholders
    piece_regions: np.ndarray
    """The open region of each piece that has one. `piece_totals` and `piece_ground_areas` describe those pieces."""
    piece_totals: np.ndarray
    piece_ground_areas: np.ndarray


class GatherPayload(NamedTuple):
    piece_references: list[np.ndarray]
    """For each split, a reference to the region of each piece that it left open. A dropped piece refers to the root."""
    blocks: list[Forest]


def run_gather(runner: StageRunner, survey: SurveyResult, stitcher: Stitcher) -> dict[int, GatherSummary]:
    """Gather every tile, and return the summaries by tile. There are none if the root is not decomposable."""
    grid, level_links = runner.context.grid, _create_links(stitcher)
    tiles = range(grid.tile_count if stitcher.results[0].hierarchies[0] >= MIN_DECOMPOSABLE_HIERARCHY else 0)
    arguments = {tile: GatherArguments(tile, _select_links(level_links, tile)) for tile in tiles}
    return runner.run(
        "Gathering",
        STAGE_NAME,
        gather_tile,
        GatherSummary,
        arguments,
        grid=grid,
        get_cost=survey.get_cost,
        duration=TaskDuration.SHORT,
    )


def _create_links(stitcher: Stitcher) -> list[dict[int, np.ndarray]]:
    """Return, for each level and by tile, the links of the pieces."""
    level_links = []
    for level, result, offset in zip(stitcher.levels, stitcher.results, stitcher.compute_level_offsets(), strict=False):
        regions = np.concatenate([*level.piece_regions.values()])
        pieces = np.flatnonzero(regions >= 0)
        pieces = pieces[level.roots[regions[pieces]] == 0]
        links = np.zeros(len(regions), LINK_DTYPE)
        links["region"] = -1
        links["region"][pieces] = offset + regions[pieces]
        links["hierarchy"][pieces] = result.hierarchies[regions[pieces]]
        links["has_first_pixel"][pieces] = np.concatenate([*level.has_first_pixel.values()])[pieces]
        bounds = pairwise(accumulate(map(len, level.piece_regions.values()), initial=0))
        level_links.append({tile: links[slice(*next(bounds))] for tile in level.piece_regions})
    return level_links


def _select_links(level_links: list[dict[int, np.ndarray]], tile: int) -> list[np.ndarray]:
    """Return the links of the pieces of `tile`, down to the first level at which none of them has a region."""
    links = [level_links[0][tile]]
    while links[-1]["region"].max(initial=-1) >= 0:
        links.append(level_links[len(links)][tile])
    return links


def gather_tile(context: TaskContext, arguments: GatherArguments) -> TaskResult[GatherSummary]:
    tile, links = arguments
    window, bounds = context.grid.get_owned_window(tile), context.grid.get_bounds(tile)
    forests, sort_keys, totals, ground_areas, entry_count = [], [], [], [], 0
    splits = load_split_payloads(context, tile, len(links) - 1, SplitChildren)
    for (pieces, forest), (parent_links, child_links) in zip(splits, pairwise(links), strict=True):
        forest_keys = np.empty(len(forest.entries), np.uint64)
        _link_parents(forest.entries, forest.spans, parent_links, entry_count, forest_keys)
        has_region = child_links["region"] >= 0
        totals.append(compute_totals(pieces, bounds, window.top, window.left)[has_region])
        ground_areas.append(context.pixel_areas.sum_regions(pieces, bounds, window.top, window.left)[has_region])
        first_pieces = totals[-1][child_links["has_first_pixel"][has_region]]
        first_rows, first_cols = first_pieces["row_min"] - window.top, first_pieces["first_col"] - window.left
        forests += [forest, Forest(np.zeros(len(first_pieces), ENTRY_DTYPE), forest.spans[:0], forest.own_scores[:0])]
        sort_keys += [forest_keys, (first_rows << 16 | first_cols).astype(np.uint64)]
        entry_count += len(forest.entries) + len(first_pieces)

    merged = Forest.concatenate(forests)
    order, new_indices, row_offsets = _sort_entries(np.concatenate(sort_keys), window.height)
    piece_links = concatenate_records(links[1:])
    placeholder_indices = new_indices[np.flatnonzero(merged.entries["spans"] == 0)]
    placeholder_rows = np.searchsorted(row_offsets, placeholder_indices, "right") - 1
    summary = GatherSummary(
        row_entry_counts=np.diff(row_offsets).astype(np.int32),
        placeholders=Placeholders(
            regions=piece_links["region"][piece_links["has_first_pixel"]],
            rows=placeholder_rows,
            ranks=placeholder_indices - row_offsets[placeholder_rows],
        ),
        piece_regions=piece_links["region"][piece_links["region"] >= 0],
        piece_totals=concatenate_records(totals),
        piece_ground_areas=np.concatenate(ground_areas),
    )
    piece_references = [-1 - level_links["region"].clip(0) for level_links in links[1:]]
    blocks = merged.take(order, new_indices).split(range(0, len(order) + BLOCK_ENTRY_COUNT + 1, BLOCK_ENTRY_COUNT))
    return TaskResult(summary, GatherPayload(piece_references, blocks))


def load_gather_payload(context: TaskContext, tile: int) -> GatherPayload:
    return context.checkpoints.load(get_checkpoint_name(STAGE_NAME, tile), GatherPayload)


def load_forest_range(context: TaskContext, tile: int, start: int, stop: int) -> Forest:
    """Load the entries `start:stop` of the forest of `tile`."""
    first_block, offset = divmod(start, BLOCK_ENTRY_COUNT)
    block_indices = range(first_block, stop // BLOCK_ENTRY_COUNT + 1)
    blocks = context.checkpoints.load_items(get_checkpoint_name(STAGE_NAME, tile), "blocks", Forest, block_indices)
    return Forest.concatenate(blocks).split([offset, offset + stop - start])[0]


def _sort_entries(sort_keys: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort the entries by first pixel, stably, so that a parent precedes a child with the same first pixel.

    Return the sorted indices of the entries that are not dropped; each entry's position among those, or -1; and the
    position at which each of the `height` pixel rows starts.
    """
    keys = sort_keys << 32 | np.arange(len(sort_keys), dtype=np.uint64)
    keys.sort()
    row_offsets = np.searchsorted(keys, np.arange(height + 1, dtype=np.uint64) << 48)
    order, new_indices = keys[: row_offsets[-1]].astype(np.int32), np.full(len(keys), -1, np.int32)
    new_indices[order] = np.arange(len(order), dtype=np.int32)
    return order, new_indices, row_offsets


@kernel
def _link_parents(
    entries: np.ndarray, spans: np.ndarray, piece_links: np.ndarray, entry_offset: int, sort_keys: np.ndarray
) -> None:
    """Turn the parents in a split's forest into references of the tile's, in which it starts at `entry_offset`.

    An entry is dropped if its piece's region is not decomposable. A parent precedes its children, so its key in
    `sort_keys` is final when they read it.
    """
    span_offset = 0
    for index in range(len(entries)):
        entry, span = entries[index], spans[span_offset]
        if entry.parent < 0:
            link = piece_links[-1 - entry.parent]
            is_retained = link.hierarchy >= MIN_DECOMPOSABLE_HIERARCHY
            entry.parent, entry.share_LR = -1 - link.region, link.hierarchy
        else:
            is_retained = sort_keys[entry.parent] != DROPPED_KEY
            entry.parent += entry_offset
        sort_keys[index] = span.row << 16 | span.start if is_retained else DROPPED_KEY
        span_offset += entry.spans
