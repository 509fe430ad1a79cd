"""Survey stage: decode each tile once, and compute the area and the exact sum of each root.

Root 0 is the whole raster. Root `k + 1` is member `k` of the zones: see `MemberMasks`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from livingness.engine.checkpoints import get_checkpoint_name
from livingness.engine.context import TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.array_staging import run_array_staging
from livingness.engine.stages.compositing import read_composite, refuse_observed_fills, run_compositing
from livingness.engine.stages.pixel_cache import pack_nonzero_pixels, should_cache
from livingness.engine.stages.staging import read_window, run_staging
from livingness.engine.stages.verify_input import run_verification
from livingness.errors import InputError
from livingness.method.exact_sum import compute_exact_mean, compute_sums
from livingness.method.min_max import compute_cell_maxima, compute_value_range, get_dtype_range
from livingness.method.regions import (
    Regions,
    assign_value_offsets,
    create_contiguous_runs,
    create_rectangle_runs,
    measure_regions,
)
from livingness.method.threshold import find_nonzero_runs
from livingness.sources.nodata import ValidMask
from livingness.sources.raster import Raster
from livingness.sources.undeclared_fills import FillEvidence, collect_fill_evidence, refuse_undeclared_fills
from livingness.store.schema import get_overview_cell_size
from livingness.tiles.pieces import iter_root_batches
from livingness.tiles.stitch import sum_by_group

STAGE_NAME = "survey"
SAMPLE_STRIDE = 31
"""The nonzero pixels of a tile are estimated from a sample with this stride along both axes."""


class SurveySummary(NamedTuple):
    """`areas`, `digits` and `ground_areas` have one row for each of `roots`, the roots that the tile may intersect."""

    roots: np.ndarray
    areas: np.ndarray
    digits: np.ndarray
    """The exact sums of the values, in the format of `exact_sum`."""
    ground_areas: np.ndarray | None
    """In km². None without an output, as is `overview`."""
    overview: np.ndarray | None
    """The maximum of each overview cell that the tile intersects."""
    value_range: np.ndarray
    fill_evidence: FillEvidence | None
    estimated_nonzero_count: int


class Border(NamedTuple):
    """A row or a column of pixels. The value of an invalid pixel is 0."""

    values: np.ndarray
    valid: np.ndarray


class SurveyPayload(NamedTuple):
    """Later tasks load the subsets `TileBorders`, `RootPixels` and `ValidPixels`."""

    top: Border
    left: Border
    zones: Regions | None
    valid_runs: np.ndarray | None
    """None without an output."""


class TileBorders(NamedTuple):
    """A tile's first row and column. They are its neighbors' overlap, which would cost whole blocks to decode."""

    top: Border
    left: Border


class RootPixels(NamedTuple):
    """The input of a tile's first split."""

    zones: Regions | None


class ValidPixels(NamedTuple):
    valid_runs: np.ndarray


class DecodedTile(NamedTuple):
    padded: np.ndarray
    """The tile with its overlap, which is not filled. The thread's next `decode_tile` overwrites it."""
    owned: np.ndarray
    """The view of `padded` that holds the owned pixels."""
    valid: ValidMask
    """The mask of `owned`."""


@dataclass(frozen=True)
class SurveyResult:
    """The summaries by tile, and their totals by root. `ground_areas` is in km², and NaN without an output."""

    summaries: dict[int, SurveySummary]
    areas: np.ndarray
    digits: np.ndarray
    ground_areas: np.ndarray

    def get_cost(self, tile: int) -> int:
        """Return the relative run time of the later tasks of `tile`, which is proportional to its nonzero pixels."""
        return self.summaries[tile].estimated_nonzero_count


def run_survey(runner: StageRunner, zone_count: int = 0, allow_empty: bool = False) -> SurveyResult:
    """Stage or composite, verify and survey the raster.

    Raises
    ------
    InputError
        If the raster has an undeclared fill value, or if it has no valid pixel and `allow_empty` is false.
    """
    raster, grid, observed_values = runner.context.raster, runner.context.grid, []
    run_array_staging(runner)
    if raster.composite:
        observed_values = run_compositing(runner)
    else:
        run_staging(runner)
    run_verification(runner)  # After staging, only the tail of a gzip stream remains to be read.
    tiles = range(grid.tile_count)
    summaries = runner.run(
        "Surveying",
        STAGE_NAME,
        survey_tile,
        SurveySummary,
        {tile: tile for tile in tiles},
        grid=grid,
        get_cost=lambda tile: grid.get_owned_window(tile).area,
    )
    ordered = [summaries[tile] for tile in tiles]
    roots, root_count = np.concatenate([summary.roots for summary in ordered]), zone_count + 1
    areas = sum_by_group(roots, root_count, np.concatenate([summary.areas for summary in ordered]))
    digits = sum_by_group(roots, root_count, np.concatenate([summary.digits for summary in ordered]))
    if not areas[0] and not allow_empty:
        raise InputError(f"{raster.name} has no valid pixel. Check the file, and the job's nodata, mask and clip.")
    if areas[0] and (evidence := [summary.fill_evidence for summary in ordered if summary.fill_evidence]):
        _check_fills(raster, evidence, int(areas[0]), digits[0])
    if areas[0] and observed_values:
        refuse_observed_fills(raster, observed_values, compute_exact_mean(digits[0], int(areas[0]), raster.dtype))
    ground_areas = np.full(root_count, np.nan)
    if tile_areas := [summary.ground_areas for summary in ordered if summary.ground_areas is not None]:
        ground_areas = sum_by_group(roots, root_count, np.concatenate(tile_areas))
    return SurveyResult(summaries, areas, digits, ground_areas)


def _check_fills(raster: Raster, evidence: list[FillEvidence], pixel_count: int, digits: np.ndarray) -> None:
    mean, apply_limits = compute_exact_mean(digits, pixel_count, raster.dtype), raster.value_limits.apply_to_scalar
    # In a color image white is saturation, not a fill value, however dark the other pixels are.
    refuse_undeclared_fills(raster.name, evidence, pixel_count, mean, apply_limits, raster.first_band.is_color)


def survey_tile(context: TaskContext, tile: int) -> TaskResult[SurveySummary]:
    raster, buffers = context.raster, context.thread_state.buffers
    window, bounds = context.grid.get_owned_window(tile), context.grid.get_bounds(tile)
    padded, pixels, valid = decode_tile(context, tile)
    values = padded.reshape(-1)
    valid_runs = create_rectangle_runs(*window.shape) if valid is None else find_nonzero_runs(valid, buffers)
    assign_value_offsets(valid_runs, padded.shape[1])

    fill_evidence, checks_fills = None, raster.checks_fills and not raster.composite  # Its inputs are checked.
    if raster.value_limits.is_active:
        if checks_fills:  # Before the limits, which would turn a fill value into a plausible 0.
            raw_range = compute_value_range(values, valid_runs, window.width, get_dtype_range(values.dtype))
            fill_evidence = collect_fill_evidence(values, valid_runs, window.width, raw_range, False)
        raster.value_limits.apply(pixels)
    if valid is not None:
        np.copyto(pixels, 0, where=~valid)

    root_indices, zones = np.zeros(1, np.int64), None
    if context.zones:
        zone_indices, zones = context.zones.rasterize_window(context.grid.get_padded_window(tile))
        root_indices = np.append(0, zone_indices + 1)
    areas, ground_areas = _measure_roots(context, tile, iter_root_batches(valid_runs, zones))
    roots, overview = iter_root_batches(valid_runs, zones), None
    if context.has_output:
        cell = get_overview_cell_size(raster.georef)
        overview = compute_cell_maxima(values, valid_runs, window.shape, cell, (window.top % cell, window.left % cell))

    sample = pixels[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    nonzero_count = int(np.count_nonzero(sample)) * window.area // sample.size
    nonzero = pack_nonzero_pixels(padded, window.shape, buffers) if should_cache(nonzero_count, window.area) else None
    runs, omits_zeros = valid_runs, False
    if nonzero and len(nonzero.values) - (padded.size - window.area) < areas[0]:  # It includes the overlap.
        # The nonzero pixels have the same sums and are fewer. Root 0 needs no positions, so its runs are contiguous.
        values, runs, omits_zeros = nonzero.values, create_contiguous_runs(len(nonzero.values), window.width), True
        roots = chain([Regions.from_runs(runs)], islice(iter_root_batches(nonzero.runs, zones), 1, None))
    digits = np.concatenate([compute_sums(values, batch, batch.indices, bounds).astype(np.int32) for batch in roots])
    value_range = compute_value_range(values, runs, window.width, get_dtype_range(values.dtype))
    if checks_fills and fill_evidence is None:
        fill_evidence = collect_fill_evidence(values, runs, window.width, value_range, omits_zeros)
    if omits_zeros:
        value_range = np.array([min(value_range[0], 0), max(value_range[1], 0)], values.dtype)

    return TaskResult(
        SurveySummary(root_indices, areas, digits, ground_areas, overview, value_range, fill_evidence, nonzero_count),
        SurveyPayload(
            top=_extract_border(pixels, valid, np.s_[0, :]),
            left=_extract_border(pixels, valid, np.s_[:, 0]),
            zones=zones,
            valid_runs=valid_runs if context.has_output else None,
        ),
        cache=None if context.options.is_dark else nonzero,
    )


def _measure_roots(context: TaskContext, tile: int, batches: Iterable[Regions]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the pixel count of each root in `batches` and, with an output, its ground area."""
    window, bounds = context.grid.get_owned_window(tile), context.grid.get_bounds(tile)
    areas, ground_areas = [], []
    for roots in batches:
        areas.append(measure_regions(roots, bounds)[0])
        if context.has_output:
            ground_areas.append(context.pixel_areas.sum_regions(roots, bounds, window.top, window.left))
    return np.concatenate(areas), np.concatenate(ground_areas) if ground_areas else None


def _extract_border(pixels: np.ndarray, valid: ValidMask, index: tuple[int | slice, ...]) -> Border:
    values = pixels[index].copy()
    return Border(values, np.ones(values.shape, np.bool_) if valid is None else valid[index].copy())


def decode_tile(context: TaskContext, tile: int) -> DecodedTile:
    """Read the pixels that `tile` owns. The raster's value limits are not applied."""
    window, padded_shape = context.grid.get_owned_window(tile), context.grid.get_padded_window(tile).shape
    padded = context.thread_state.buffers.get_array("decoded_tile", padded_shape, context.raster.dtype)
    owned = padded[: window.height, : window.width]
    read = read_composite if context.raster.composite else read_window
    return DecodedTile(padded, owned, read(context, window, owned))


def load_survey_payload[R: (TileBorders, RootPixels, ValidPixels)](
    context: TaskContext, tile: int, record_type: type[R]
) -> R:
    return context.checkpoints.load(get_checkpoint_name(STAGE_NAME, tile), record_type)
