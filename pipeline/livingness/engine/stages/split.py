"""Split stage: threshold each tile's open pieces, recurse into the closed children, and report the open ones.

The stage runs once for each level. Between levels, the driver stitches the reports.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from livingness.engine.batching import TaskDuration
from livingness.engine.checkpoints import get_checkpoint_name
from livingness.engine.context import TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.pixel_cache import (
    NonzeroPixels,
    PiecePixels,
    pack_pieces,
    pack_thinned_pieces,
    pop_cached_pixels,
)
from livingness.engine.stages.survey import STAGE_NAME as SURVEY_STAGE_NAME
from livingness.engine.stages.survey import (
    Border,
    RootPixels,
    SurveyResult,
    TileBorders,
    decode_tile,
    load_survey_payload,
)
from livingness.method.forest import Forest
from livingness.method.regions import Regions, assign_value_offsets, create_rectangle_runs
from livingness.method.threshold import find_nonzero_runs
from livingness.sources.nodata import ValidMask
from livingness.sources.root_threshold import to_stored_threshold
from livingness.tiles.pieces import iter_piece_batches, iter_root_batches, split_pieces
from livingness.tiles.seams import SplitReport
from livingness.tiles.stitch import SplitRequest, Stitcher

MAX_SAVED_FRACTION = 1 / 16
"""After level 0, open pieces with at most this fraction of a tile's pixels have their values in the checkpoint."""


class SplitArguments(NamedTuple):
    tile: int
    level: int
    request: SplitRequest


class SplitPayload(NamedTuple):
    """Later tasks load the subsets `SplitChildren`, `OpenPieces` and `_SplitInput`."""

    values: np.ndarray | None
    """The values that `pieces` index, if they are few. Otherwise they are in the pixel cache."""
    pieces: Regions
    """The open children, which are the pieces of the next level."""
    forest: Forest | None
    """The closed substructures, or None without an output."""


class SplitChildren(NamedTuple):
    pieces: Regions
    forest: Forest


class OpenPieces(NamedTuple):
    pieces: Regions


class _SplitInput(NamedTuple):
    values: np.ndarray | None
    pieces: Regions


class _Overlap(NamedTuple):
    """The column right of a tile, and the row below it with the corner pixel. Each is empty at the raster's edge."""

    right: Border
    bottom: Border


def run_splits(runner: StageRunner, survey: SurveyResult) -> Stitcher:
    """Split and stitch level by level until no region is open. Return the finished stitcher."""
    context = runner.context
    tile_roots = {tile: summary.roots for tile, summary in survey.summaries.items()}
    root_threshold = to_stored_threshold(context.raster.first_band, context.options.root_threshold)
    stitcher = Stitcher(context.options, context.raster.dtype, survey.areas, survey.digits, tile_roots, root_threshold)
    reports: dict[int, SplitReport] = {}
    while not stitcher.is_done:
        level, parent_reports, reports = len(stitcher.results), reports, {}
        if requests := stitcher.get_split_requests():
            is_portable = level > 0 and all(
                _saves_values(context, level - 1, parent_reports[tile]) for tile in requests
            )
            reports = runner.run(
                f"Splitting level {level}",
                _get_stage_name(level),
                split_tile,
                SplitReport,
                {tile: SplitArguments(tile, level, request) for tile, request in requests.items()},
                grid=context.grid,
                get_cost=survey.get_cost,
                reads_pixel_cache=not is_portable,
                duration=TaskDuration.MINIMAL if is_portable else TaskDuration.SHORT if level else TaskDuration.LONG,
            )
        stitcher.merge_reports(reports)
    return stitcher


def split_tile(context: TaskContext, arguments: SplitArguments) -> TaskResult[SplitReport]:
    tile, level, request = arguments
    grid, options, buffers = context.grid, context.options, context.thread_state.buffers
    if level == 0:
        values, batches = _load_roots(context, tile, request)
    else:
        values, pieces = _load_pieces(context, tile, level, request)
        batches = iter_piece_batches(pieces, request)
    report, open_children, forest = split_pieces(
        values, batches, request, grid, tile, level, options, context.has_output, buffers
    )
    cache, tile_pixel_count, may_overlap = None, grid.get_padded_window(tile).area, context.zones is not None
    saves_values = _saves_values(context, level, report)
    if open_children.region_count:
        if not (saves_values or options.is_dark) and request.thresholds.min() < 0:
            cache = pack_thinned_pieces(values, open_children, report.areas, tile_pixel_count, may_overlap, buffers)
        cache = cache or pack_pieces(values, open_children, tile_pixel_count, may_overlap)
    if cache and saves_values:
        return TaskResult(report, SplitPayload(cache.values, open_children, forest))
    return TaskResult(report, SplitPayload(None, open_children, forest), cache)


def _saves_values(context: TaskContext, level: int, report: SplitReport) -> bool:
    """Return whether the split at `level` that gave `report` has its pieces' values in its checkpoint."""
    return level > 0 and report.areas.sum() <= MAX_SAVED_FRACTION * context.grid.tile_height * context.grid.tile_width


def load_split_payloads[R: (SplitChildren, OpenPieces)](
    context: TaskContext, tile: int, level_count: int, record_type: type[R]
) -> list[R]:
    """Load a record from each of the first `level_count` splits of `tile`."""
    names = [get_checkpoint_name(_get_stage_name(level), tile) for level in range(level_count)]
    return context.checkpoints.map(lambda name: context.checkpoints.load(name, record_type), names)


def _get_stage_name(level: int) -> str:
    return f"split{level}"


def _load_pieces(context: TaskContext, tile: int, level: int, request: SplitRequest) -> tuple[np.ndarray, Regions]:
    """Return the pieces that the previous level left open, after the flat array of values that they index."""
    name = get_checkpoint_name(_get_stage_name(level - 1), tile)
    cache = pop_cached_pixels(context, name, PiecePixels)
    if cache and cache.thinning and (request.thresholds >= cache.thinning.floors[request.piece_indices]).all():
        return cache.values, cache.thinning.pieces
    values, pieces = context.checkpoints.load(name, _SplitInput)
    if values is not None:
        return values, pieces
    if cache and not cache.thinning:
        return cache.values, pieces
    assign_value_offsets(pieces.runs, context.grid.get_padded_window(tile).width)
    return _decode_padded_tile(context, tile)[0], pieces


def _load_roots(context: TaskContext, tile: int, request: SplitRequest) -> tuple[np.ndarray, Iterator[Regions]]:
    """Like `_load_pieces`, for the pixels of each root that can be figure, in the order of `SurveySummary.roots`."""
    zones = load_survey_payload(context, tile, RootPixels).zones if context.zones else None
    cache = pop_cached_pixels(context, get_checkpoint_name(SURVEY_STAGE_NAME, tile), NonzeroPixels)
    if cache is not None and request.thresholds.min() >= 0:
        values, runs = cache
        window, overlap = context.grid.get_owned_window(tile), _load_overlap(context, tile)
        right_runs = runs[(runs["stop"] > window.width) & (runs["row"] < window.height)]
        values[right_runs["value_offset"] + (window.width - right_runs["start"])] = overlap.right.values
        values[len(values) - len(overlap.bottom.values) :] = overlap.bottom.values
    else:
        values, valid = _decode_padded_tile(context, tile)
        if valid is None:
            runs = create_rectangle_runs(*context.grid.get_padded_window(tile).shape)
        else:
            runs = find_nonzero_runs(valid, context.thread_state.buffers)
    return values, iter_root_batches(runs, zones)


def _load_overlap(context: TaskContext, tile: int) -> _Overlap:
    grid = context.grid
    row, col = grid.get_position(tile)
    has_right, has_bottom = col + 1 < grid.column_count, row + 1 < grid.row_count
    right = bottom = Border(np.empty(0, context.raster.dtype), np.empty(0, np.bool_))
    below = tile + grid.column_count
    neighbors = [tile + 1] * has_right + [below] * has_bottom + [below + 1] * (has_right and has_bottom)
    borders = context.checkpoints.map(lambda neighbor: load_survey_payload(context, neighbor, TileBorders), neighbors)
    if has_right:
        right = borders[0].left
    if has_bottom:
        bottom = borders[has_right].top
    if has_right and has_bottom:
        corner = borders[2].top
        bottom = Border(np.append(bottom.values, corner.values[:1]), np.append(bottom.valid, corner.valid[:1]))
    return _Overlap(right, bottom)


def _decode_padded_tile(context: TaskContext, tile: int) -> tuple[np.ndarray, ValidMask]:
    """Return the values of the tile with its overlap, as a flat array, and their two-dimensional valid mask."""
    padded, owned, owned_valid = decode_tile(context, tile)
    context.raster.value_limits.apply(owned)
    (right, bottom), (height, width) = _load_overlap(context, tile), owned.shape
    _fill_overlap(padded, width, right.values, bottom.values)
    if owned_valid is None and right.valid.all() and bottom.valid.all():
        return padded.reshape(-1), None
    valid = np.empty(padded.shape, np.bool_)
    valid[:height, :width] = True if owned_valid is None else owned_valid
    _fill_overlap(valid, width, right.valid, bottom.valid)
    return padded.reshape(-1), valid


def _fill_overlap(padded: np.ndarray, owned_width: int, right: np.ndarray, bottom: np.ndarray) -> None:
    if len(right):
        padded[: len(right), owned_width] = right
    if len(bottom):
        padded[-1] = bottom
