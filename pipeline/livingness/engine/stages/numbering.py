"""Numbering, on the driver: assign substructure ids, and compute the table rows of the open regions.

Ids start at 1 and follow the row-major order of first pixels, so they do not depend on the tiling.
"""

from typing import NamedTuple

import numpy as np

from livingness.engine.context import TaskContext
from livingness.engine.stages.gather import GatherSummary
from livingness.jit.decorators import kernel
from livingness.method.recursion import NODE_DTYPE, OWN_SCORES_DTYPE, compute_own_scores
from livingness.method.region_moments import SHAPE_FIELDS, ShapeColumns, describe_merged_regions
from livingness.method.regions import compute_offsets, concatenate_records
from livingness.store.arrays import TABLE_CHUNK_ROWS
from livingness.tiles.grid import TileGrid, Window
from livingness.tiles.stitch import Stitcher

CHECKPOINT_NAME = "numbering"
ROW_DTYPE = np.dtype(
    [
        *SHAPE_FIELDS,
        *OWN_SCORES_DTYPE.descr,
        ("light_sum", "f8"),
        ("level", "i4"),
        ("children", "i4"),
        ("hierarchy", "i2"),
        ("share_LR", "i2"),
        ("ground_area", "f8"),
        ("parent", "u4"),
    ]
)
"""The fields from which a row of the substructure table is derived."""


class RowIds(NamedTuple):
    """For one row of tiles, by pixel row and tile column: the first id that starts there, and the number of ids."""

    first_ids: np.ndarray
    counts: np.ndarray


class OpenRows(NamedTuple):
    """The open regions in one chunk of the table: their ids and their `ROW_DTYPE` records."""

    ids: np.ndarray
    rows: np.ndarray


class NumberingPayload(NamedTuple):
    open_ids: np.ndarray
    """The id of each open region. It is 0 for the root and for the regions of zones."""
    tile_rows: list[RowIds]
    table_chunks: list[OpenRows]


class _OpenIds(NamedTuple):
    open_ids: np.ndarray


def run_numbering(context: TaskContext, stitcher: Stitcher, summaries: dict[int, GatherSummary]) -> list[list[int]]:
    """Save the checkpoint that `IdResolver` and `load_open_rows` read.

    Return, for each chunk of the table, the tiles that may hold the first pixel of one of its substructures.
    """
    grid = context.grid
    counts = np.zeros((grid.height, grid.column_count), np.int32)
    for tile, summary in summaries.items():
        counts[grid.get_owned_window(tile).slices[0], grid.get_position(tile)[1]] = summary.row_entry_counts
    last_ids = np.cumsum(counts).reshape(counts.shape)
    first_ids = last_ids - counts + 1
    open_ids = np.zeros(stitcher.compute_level_offsets()[-1], np.uint32)
    for tile, summary in summaries.items():
        regions, rows, ranks = summary.placeholders
        open_ids[regions] = first_ids[grid.get_owned_window(tile).top + rows, grid.get_position(tile)[1]] + ranks

    regions = np.flatnonzero(open_ids)
    regions = regions[np.argsort(open_ids[regions])]
    sorted_ids = open_ids[regions].astype(np.int64)
    open_rows = _compute_open_rows(stitcher, [summaries[tile] for tile in sorted(summaries)], regions, open_ids)
    occupied_tiles = {tile for tile, summary in summaries.items() if summary.row_entry_counts.any()}
    id_stop, table_chunks, chunk_tiles = int(last_ids[-1, -1]) + 1, [], []
    for start in range(1, id_stop, TABLE_CHUNK_ROWS):
        stop = min(start + TABLE_CHUNK_ROWS, id_stop)
        chunk_slice = slice(*np.searchsorted(sorted_ids, [start, stop]))
        table_chunks.append(OpenRows(sorted_ids[chunk_slice], open_rows[chunk_slice]))
        first_row, last_row = np.searchsorted(last_ids[:, -1], [start, stop - 1]).tolist()
        tiles = grid.find_tiles(Window(first_row, 0, last_row - first_row + 1, grid.width))
        chunk_tiles.append([tile for tile in tiles if tile in occupied_tiles])
    payload = NumberingPayload(open_ids, _split_by_tile_row(grid, first_ids, counts), table_chunks)
    context.checkpoints.save(CHECKPOINT_NAME, None, payload)
    return chunk_tiles


def _split_by_tile_row(grid: TileGrid, first_ids: np.ndarray, counts: np.ndarray) -> list[RowIds]:
    slices = [slice(top, top + grid.tile_height) for top in range(0, grid.height, grid.tile_height)]
    return [RowIds(first_ids[rows], counts[rows]) for rows in slices]


def _compute_open_rows(
    stitcher: Stitcher, summaries: list[GatherSummary], regions: np.ndarray, open_ids: np.ndarray
) -> np.ndarray:
    """Return the `ROW_DTYPE` record of each of `regions`, from the totals of its pieces."""
    rows = np.empty(len(regions), ROW_DTYPE)
    if not len(regions):
        return rows
    row_by_region = np.empty(len(open_ids), np.int64)
    row_by_region[regions] = np.arange(len(regions))
    piece_rows = row_by_region[np.concatenate([summary.piece_regions for summary in summaries])]
    totals = concatenate_records([summary.piece_totals for summary in summaries])
    piece_offsets = compute_offsets(np.bincount(piece_rows))
    describe_merged_regions(totals, np.argsort(piece_rows), piece_offsets, ShapeColumns.from_columns(rows))
    rows["ground_area"] = np.bincount(piece_rows, np.concatenate([summary.piece_ground_areas for summary in summaries]))
    all_nodes = _collect_nodes(stitcher)
    own_scores, nodes = compute_own_scores(all_nodes)[regions], all_nodes[regions]
    for name in OWN_SCORES_DTYPE.names or ():
        rows[name] = own_scores[name]
    rows["parent"], rows["share_LR"] = open_ids[nodes["parent"]], all_nodes["hierarchy"][nodes["parent"]]
    rows["level"], rows["children"], rows["hierarchy"] = nodes["depth"], nodes["children"], nodes["hierarchy"]
    rows["light_sum"] = np.concatenate([level.light_sums for level in stitcher.levels])[regions]
    return rows


def _collect_nodes(stitcher: Stitcher) -> np.ndarray:
    """Return the open regions, then the decomposable closed ones, whose `parent` is their nearest open ancestor."""
    level_offsets, open_nodes, closed_nodes = stitcher.compute_level_offsets(), [], []
    for depth, (level, result) in enumerate(zip(stitcher.levels, stitcher.results, strict=True)):
        nodes = np.zeros(len(level.roots), NODE_DTYPE)
        nodes["parent"] = level.parents + (level_offsets[depth - 1] if depth else 0)
        nodes["depth"], nodes["children"], nodes["hierarchy"] = depth, result.child_counts, result.hierarchies
        nodes["small_children"] = result.small_child_counts
        open_nodes.append(nodes)
        closed_nodes.append(result.closed_nodes.copy())
        closed_nodes[-1]["parent"] += level_offsets[depth]
    return concatenate_records(open_nodes + closed_nodes)


def load_open_rows(context: TaskContext, chunk: int) -> OpenRows:
    return context.checkpoints.load_items(CHECKPOINT_NAME, "table_chunks", OpenRows, range(chunk, chunk + 1))[0]


class IdResolver:
    """Converts the references of a gathered tile to ids, in a task. It caches one row of tiles."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._open_ids = context.checkpoints.load(CHECKPOINT_NAME, _OpenIds).open_ids
        self._cache: dict[int, RowIds] = {}

    def count_entries_before(self, tile: int, substructure_id: int) -> int:
        """Return the number of entries of `tile` whose id is below `substructure_id`."""
        first_ids, counts = self._load_row_ids(tile)
        return int((substructure_id - first_ids).clip(0, counts).sum())

    def resolve_range(self, tile: int, start: int, stop: int) -> np.ndarray:
        """Return the ids of the entries `start:stop` of `tile`."""
        return self.resolve_references(tile, np.arange(start, stop, dtype=np.int32))

    def resolve_references(self, tile: int, references: np.ndarray) -> np.ndarray:
        """Return the id of each of `references`: an entry of `tile`, or `-1 - n` for open region `n`."""
        first_ids, counts = self._load_row_ids(tile)
        references, ids = np.ascontiguousarray(references, np.int32), np.empty(len(references), np.uint32)
        _resolve_references(references, self._open_ids, first_ids.copy(), compute_offsets(counts), ids)
        return ids

    def _load_row_ids(self, tile: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first id and the number of ids for each pixel row of `tile`."""
        row, col = self._context.grid.get_position(tile)
        if row not in self._cache:
            (row_ids,) = self._context.checkpoints.load_items(CHECKPOINT_NAME, "tile_rows", RowIds, range(row, row + 1))
            self._cache = {row: row_ids}
        return self._cache[row].first_ids[:, col], self._cache[row].counts[:, col]


@kernel
def _resolve_references(
    references: np.ndarray, open_ids: np.ndarray, first_ids: np.ndarray, row_offsets: np.ndarray, ids: np.ndarray
) -> None:
    """The entries `row_offsets[row]:row_offsets[row + 1]` have consecutive ids from `first_ids[row]`.

    An entry usually starts in the same pixel row as the previous one. Any other row is found by binary search.
    """
    row = 0
    for index in range(len(references)):
        entry = references[index]
        if entry < 0:
            ids[index] = open_ids[-1 - entry]
            continue
        if not row_offsets[row] <= entry < row_offsets[row + 1]:
            row, high = 0, len(first_ids)
            while high - row > 1:
                middle = (row + high) >> 1
                row, high = (middle, high) if row_offsets[middle] <= entry else (row, middle)
        ids[index] = first_ids[row] + entry - row_offsets[row]
