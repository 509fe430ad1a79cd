"""Composite stages: reduce the observations block by block, after staging them if their layout requires that.

Either way each input block is decoded once. The composite and its counts stay in the checkpoints for later stages.
"""

from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from livingness.engine.context import TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.staged_images import ImagePart, ImageParts, StagedImage, pack_parts
from livingness.method.min_max import compute_value_range, get_dtype_range
from livingness.method.regions import create_rectangle_runs
from livingness.method.threshold import find_nonzero_runs
from livingness.sources.composite import COUNT_DTYPE, DTYPE, Composite, CompositeLayout
from livingness.sources.nodata import ValidMask, intersect_masks
from livingness.sources.raster import Raster
from livingness.sources.undeclared_fills import (
    FillEvidence,
    collect_fill_evidence,
    merge_fill_evidence,
    refuse_undeclared_fills,
)
from livingness.tiles.blocks import BlockedWindow, BlockGrid
from livingness.tiles.grid import TileGrid, Window

STAGING_STAGE_NAME, STAGE_NAME = "date", "composite"
MAX_STAGED_PIXELS = 1 << 23
"""The target size of one staging task's window."""
PART_SIDE = 1024
"""The composite is saved in parts of this side, which divides the usual tiles and is that of a store's chunks."""
EVIDENCE_ROW_LENGTH = 4096
_VALUES, _COUNTS = range(2)


class ObservedValues(NamedTuple):
    """What the valid values of all observations of one encoding show. `observation` is the index of one of them."""

    observation: int
    valid_count: int
    evidence: FillEvidence


class CompositeSummary(NamedTuple):
    observed: list[ObservedValues]


class StagingArguments(NamedTuple):
    observations: range
    window: Window


class StagingLayout(NamedTuple):
    """Block i of `windows` is task `first_task + i`, for the `observations` that are decoded together."""

    observations: range
    first_task: int
    windows: BlockGrid


def _get_layout(raster: Raster, grid: TileGrid) -> tuple[Composite, CompositeLayout]:
    assert raster.composite
    return raster.composite, raster.composite.get_layout(grid.tile_height * grid.tile_width)


def create_staging_layouts(raster: Raster, grid: TileGrid) -> list[StagingLayout]:
    """Return the windows, of whole input blocks, in which each group of observations is staged, if they are."""
    composite, layout = _get_layout(raster, grid)
    layouts, task_count = [], 0
    grids: dict[tuple[BlockedWindow, int], BlockGrid] = {}
    for group in composite.date_groups if layout.is_staged else ():
        band, window, _ = observation = composite.observations[group[0]]
        bands = [each for each, _ in observation.iter_bands()]
        height, width = np.max([each.block_shape for each in bands], axis=0).tolist()
        width = window.width if any(each.is_sequential for each in bands) else width
        area = min(MAX_STAGED_PIXELS, layout.task_bytes // (3 * len(group) * band.dtype.itemsize))
        image = BlockedWindow(window, (height, width), band.block_top)
        if (image, area) not in grids:
            extent = window.intersect(composite.extent)
            assert extent is not None
            grids[image, area] = BlockGrid.from_images(extent, [image]).merge_blocks(area)
        layouts.append(StagingLayout(group, task_count, grids[image, area]))
        task_count += grids[image, area].block_count
    return layouts


def estimate_composite_scratch(raster: Raster, grid: TileGrid) -> tuple[int, int]:
    """Return upper bounds on the bytes and on the files of these stages' checkpoints."""
    composite, layout = _get_layout(raster, grid)
    byte_count, file_count = (
        composite.extent.area * (DTYPE.itemsize + COUNT_DTYPE.itemsize + 1),
        layout.blocks.block_count,
    )
    for group, _, windows in create_staging_layouts(raster, grid):
        band, window, _ = composite.observations[group[0]]
        byte_count += len(group) * min(window.area, composite.extent.area) * (band.dtype.itemsize + 1)
        file_count += windows.block_count
    return byte_count, file_count


def run_compositing(runner: StageRunner) -> list[ObservedValues]:
    """Compute the composite of the context's raster, and return the evidence of undeclared fills in its inputs."""
    raster, grid = runner.context.raster, runner.context.grid
    composite, layout = _get_layout(raster, grid)
    blocks = range(layout.blocks.block_count)
    is_needed = [_intersects_clip(raster, layout.blocks.get_window(block)) for block in blocks]
    layouts = create_staging_layouts(raster, grid)
    staging_arguments, sequences = {}, {}
    for group, first_task, windows in layouts:
        is_sequential = any(band.is_sequential for band, _ in composite.observations[group[0]].iter_bands())
        for task, window in enumerate(map(windows.get_window, range(windows.block_count)), first_task):
            if any(is_needed[block] for block in layout.blocks.find_blocks(window)):
                staging_arguments[task] = StagingArguments(group, window)
                sequences[task] = first_task if is_sequential else task
    summaries: list[CompositeSummary] = []
    if staging_arguments:
        summaries += runner.run(
            "Staging dates",
            STAGING_STAGE_NAME,
            stage_observations,
            CompositeSummary,
            staging_arguments,
            get_sequence=sequences.__getitem__,
        ).values()
    summaries += runner.run(
        "Compositing", STAGE_NAME, reduce_block, CompositeSummary, {block: block for block in blocks}
    ).values()
    return _merge_observed(composite, [each for summary in summaries for each in summary.observed])


def _intersects_clip(raster: Raster, window: Window) -> bool:
    is_inside = None if raster.clip is None else raster.rasterize_scored_area(window)
    return is_inside is None or bool(is_inside.any())


def stage_observations(context: TaskContext, arguments: StagingArguments) -> TaskResult[CompositeSummary]:
    (composite, layout), window = _get_layout(context.raster, context.grid), arguments.window
    is_inside = context.raster.rasterize_scored_area(window)
    parts: list[ImagePart] = []
    observed: list[ObservedValues] = []
    for index in arguments.observations:
        observation = composite.observations[index]
        values = np.empty(window.shape, observation.band.dtype)
        valid = observation.read(window, values, context.thread_state.handles)
        observed += _examine_values(context, index, values, intersect_masks(valid, is_inside))
        parts += pack_parts(values, valid, window, layout.blocks)
    return TaskResult(CompositeSummary(_merge_observed(composite, observed)), ImageParts(parts))


def reduce_block(context: TaskContext, block: int) -> TaskResult[CompositeSummary]:
    composite, layout = _get_layout(context.raster, context.grid)
    window = layout.blocks.get_window(block)
    is_inside = context.raster.rasterize_scored_area(window)
    read_input = composite.create_reader(context.thread_state.handles)
    staged_images = [
        StagedImage(context.checkpoints, STAGING_STAGE_NAME, first_task, windows, layout.blocks, image_index)
        for group, first_task, windows in create_staging_layouts(context.raster, context.grid)
        for image_index in range(len(group))
    ]
    observed: list[ObservedValues] = []

    def read_observation(index: int, part: Window, out: np.ndarray) -> ValidMask:
        is_part_inside = None if is_inside is None else is_inside[part.relative_to(window).slices]
        if is_part_inside is not None and not is_part_inside.any():
            return is_part_inside
        if staged_images:
            return intersect_masks(staged_images[index].read(part, out), is_part_inside)
        valid = intersect_masks(read_input(index, part, out), is_part_inside)
        observed.extend(_examine_values(context, index, out, valid))
        return valid

    values, counts = composite.reduce(window, read_observation)
    part_grid, valid = _create_part_grid(composite), np.isfinite(values)
    parts = pack_parts(values, valid, window, part_grid) + pack_parts(counts, None, window, part_grid)
    return TaskResult(CompositeSummary(_merge_observed(composite, observed)), ImageParts(parts))


def _create_part_grid(composite: Composite) -> BlockGrid:
    return BlockGrid.from_block_shape(composite.extent.shape, (PART_SIDE, PART_SIDE))


def _open_result(context: TaskContext, image_index: int) -> StagedImage:
    composite, layout = _get_layout(context.raster, context.grid)
    return StagedImage(context.checkpoints, STAGE_NAME, 0, layout.blocks, _create_part_grid(composite), image_index)


def read_composite(context: TaskContext, window: Window, out: np.ndarray) -> ValidMask:
    """Read `window` of the finished composite into `out`, and return the valid pixels."""
    return _open_result(context, _VALUES).read(window, out)


def read_valid_counts(context: TaskContext, window: Window) -> np.ndarray:
    """Return the number of valid observations of each pixel in `window` of the finished composite."""
    _open_result(context, _COUNTS).read(window, counts := np.empty(window.shape, COUNT_DTYPE))
    return counts


def _examine_values(
    context: TaskContext, observation: int, values: np.ndarray, valid: ValidMask
) -> list[ObservedValues]:
    """A median would hide a fill value, and a mean would blur it, so each observation is examined by itself."""
    if not context.raster.checks_fills:
        return []
    # Positions do not matter, and a block may be too wide for runs, so the pixels are regrouped into short rows.
    boundary, observed = values.size - values.size % EVIDENCE_ROW_LENGTH, []
    for pixels in (slice(0, boundary), slice(boundary, None)):
        if len(part := values.reshape(-1)[pixels]):
            width = min(len(part), EVIDENCE_ROW_LENGTH)
            if valid is None:
                runs, valid_count = create_rectangle_runs(len(part) // width, width), len(part)
            else:
                is_valid = valid.reshape(-1)[pixels].reshape(-1, width)
                runs = find_nonzero_runs(is_valid, context.thread_state.buffers)
                valid_count = int(np.count_nonzero(is_valid))
            value_range = compute_value_range(part, runs, width, get_dtype_range(part.dtype))
            evidence = collect_fill_evidence(part, runs, width, value_range, False)
            observed.append(ObservedValues(observation, valid_count, evidence))
    return observed


def _merge_observed(composite: Composite, observed: list[ObservedValues]) -> list[ObservedValues]:
    """Return one record for each encoding."""
    groups = defaultdict(list)
    for each in observed:
        band = composite.observations[each.observation].band
        groups[band.dtype, band.scale, band.offset].append(each)
    return [
        ObservedValues(
            group[0].observation,
            sum(each.valid_count for each in group),
            merge_fill_evidence([each.evidence for each in group]),
        )
        for group in groups.values()
    ]


def refuse_observed_fills(raster: Raster, observed: list[ObservedValues], mean: Fraction) -> None:
    """Raise `InputError` if the inputs hold an undeclared fill. The composite's `mean` stands in for theirs."""
    assert raster.composite
    for index, valid_count, evidence in observed:
        band = raster.composite.observations[index].band
        stored_mean = (mean - band.offset) / band.scale
        refuse_undeclared_fills(raster.name, [evidence], valid_count, stored_mean, lambda value: value, band.is_color)
