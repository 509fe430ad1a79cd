"""Table stage: write each chunk of the substructure table, and divide its scores among grid cells and zones."""

from typing import NamedTuple

import numpy as np

from livingness.engine.context import TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.gather import load_forest_range
from livingness.engine.stages.numbering import ROW_DTYPE, IdResolver, load_open_rows
from livingness.engine.stages.written_chunks import WrittenChunks, are_chunks_intact, write_chunks
from livingness.jit.decorators import kernel
from livingness.method.forest import Forest
from livingness.method.ht_index import MIN_DECOMPOSABLE_HIERARCHY
from livingness.method.region_moments import ShapeColumns, describe_closed_regions
from livingness.store.arrays import TABLE_CHUNK_ROWS
from livingness.store.checksums import ChunkRecords
from livingness.store.schema import Shares, create_substructure_arrays
from livingness.store.writer import encode_chunk_file
from livingness.tiles.grid import TileGrid
from livingness.zones.shares import SparseShares, compute_cell_shares, compute_zone_shares

STAGE_NAME = "table"

type _Columns = dict[str, np.ndarray]
"""One contiguous array for each field of `ROW_DTYPE`."""


class TableArguments(NamedTuple):
    chunk: int
    tiles: list[int]
    """The tiles that may hold the first pixel of one of the chunk's substructures."""
    substructure_count: int
    cells: TileGrid


class TableSummary(NamedTuple):
    chunks: WrittenChunks
    cell_shares: SparseShares
    zone_shares: SparseShares | None


class TableResult(NamedTuple):
    """The records of the table's chunks, and the shares of each chunk's substructures."""

    records: ChunkRecords
    cell_shares: list[SparseShares]
    zone_shares: list[SparseShares]


def run_write_table(
    runner: StageRunner, chunk_tiles: list[list[int]], substructure_count: int, cells: TileGrid
) -> TableResult:
    """Write the table. `chunk_tiles` is the result of `run_numbering`, and `cells` is the score grid."""
    arguments = {
        chunk: TableArguments(chunk, tiles, substructure_count, cells) for chunk, tiles in enumerate(chunk_tiles)
    }
    summaries = runner.run(
        "Writing the table",
        STAGE_NAME,
        write_table_chunk,
        TableSummary,
        arguments,
        is_reusable=lambda summary: are_chunks_intact(runner.context, summary.chunks),
    ).values()
    return TableResult(
        {name: record for summary in summaries for name, record in summary.chunks.to_chunk_records().items()},
        [summary.cell_shares for summary in summaries],
        [summary.zone_shares for summary in summaries if summary.zone_shares],
    )


def write_table_chunk(context: TaskContext, arguments: TableArguments) -> TaskResult[TableSummary]:
    chunk, tiles, substructure_count, cells = arguments
    ids = np.arange(chunk * TABLE_CHUNK_ROWS, min((chunk + 1) * TABLE_CHUNK_ROWS, substructure_count)) + 1
    columns = _compute_columns(context, chunk, tiles, ids)
    light_sums = context.raster.to_physical_sums(columns["light_sum"], columns["area"])
    x, y = context.raster.georef.to_xy(columns["row"], columns["col"])
    is_decomposable = columns["hierarchy"] >= MIN_DECOMPOSABLE_HIERARCHY
    columns |= {
        "id": ids,
        "light_sum": light_sums,
        "light_mean": light_sums / columns["area"],
        "x": x,
        "y": y,
        "decomposable": is_decomposable,
        "small_share": np.divide(columns["small_LR"], columns["LR"], np.full(len(ids), np.nan), where=is_decomposable),
    }
    files = (
        encode_chunk_file(f"substructures/{name}", spec, (chunk,), columns[name].astype(spec.dtype, copy=False))
        for name, spec in create_substructure_arrays(substructure_count).items()
    )
    written_chunks = write_chunks(context, files)
    rows, cols = columns["center_row"], columns["center_col"]
    shares = Shares(S=np.ones_like(is_decomposable), D=is_decomposable, LR=columns["share_LR"])
    zone_shares = (
        compute_zone_shares(context.zones.unmoved, context.grid, rows, cols, shares) if context.zones else None
    )
    return TaskResult(TableSummary(written_chunks, compute_cell_shares(cells, rows, cols, shares), zone_shares))


def _compute_columns(context: TaskContext, chunk: int, tiles: list[int], ids: np.ndarray) -> _Columns:
    columns = {name: np.zeros(len(ids), ROW_DTYPE[name]) for name in ROW_DTYPE.names or ()}
    resolver = IdResolver(context)
    bounds = (
        (tile, resolver.count_entries_before(tile, ids[0]), resolver.count_entries_before(tile, ids[-1] + 1))
        for tile in tiles
    )
    entry_ranges = [(tile, start, stop) for tile, start, stop in bounds if start < stop]
    forests = context.checkpoints.map(lambda entry_range: load_forest_range(context, *entry_range), entry_ranges)
    for (tile, start, stop), forest in zip(entry_ranges, forests, strict=True):
        row_indices = resolver.resolve_range(tile, start, stop) - ids[0]
        _write_forest_rows(columns, row_indices, context, tile, forest)
        columns["parent"][row_indices] = resolver.resolve_references(tile, forest.entries["parent"])
    open_rows = load_open_rows(context, chunk)
    _write_records(columns, open_rows.ids - ids[0], open_rows.rows)  # This overwrites the rows of the placeholders.
    return columns


def _write_forest_rows(
    columns: _Columns, row_indices: np.ndarray, context: TaskContext, tile: int, forest: Forest
) -> None:
    window, bounds, regions = context.grid.get_owned_window(tile), context.grid.get_bounds(tile), forest.regions
    describe_closed_regions(regions, bounds, window.top, window.left, row_indices, ShapeColumns.from_columns(columns))
    copied_names = ("light_sum", "level", "children", "hierarchy", "share_LR")
    _copy_entry_fields(forest.entries, row_indices, *(columns[name] for name in copied_names))
    columns["ground_area"][row_indices] = context.pixel_areas.sum_regions(regions, bounds, window.top, window.left)
    _write_records(columns, row_indices[forest.entries["hierarchy"] >= MIN_DECOMPOSABLE_HIERARCHY], forest.own_scores)


def _write_records(columns: _Columns, row_indices: np.ndarray, records: np.ndarray) -> None:
    for name in records.dtype.names or ():
        columns[name][row_indices] = records[name]


@kernel
def _copy_entry_fields(
    entries: np.ndarray,
    row_indices: np.ndarray,
    light_sum: np.ndarray,
    level: np.ndarray,
    children: np.ndarray,
    hierarchy: np.ndarray,
    share_LR: np.ndarray,
) -> None:
    """Copy the fields of `entries[i]` to row `row_indices[i]` of the columns with the same names, in one pass."""
    for index in range(len(entries)):
        entry, row = entries[index], np.uint64(row_indices[index])
        light_sum[row], level[row], children[row] = entry.light_sum, entry.level, entry.children
        hierarchy[row], share_LR[row] = entry.hierarchy, entry.share_LR
