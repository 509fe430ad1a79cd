"""Staging stage: copy a raster whose layout makes tiles slow to read into packed parts that fit the tiles.

A strip is one row of parts. One task decodes each strip once.
"""

import numpy as np

from livingness import limits
from livingness.engine.context import Continuation, EmptySummary, TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.staged_images import ImageParts, StagedImage, pack_parts
from livingness.sources.nodata import ValidMask
from livingness.sources.raster import Raster
from livingness.tiles.blocks import BlockGrid
from livingness.tiles.grid import TileGrid, Window

STAGE_NAME = "strip"
STRIP_BYTES, MAX_STRIP_BYTES = 32 << 20, 256 << 20
"""The target size of a strip, and the size up to which it grows to hold whole blocks of the input."""
MIN_PART_WIDTH = 512


def create_staging_grid(raster: Raster, grid: TileGrid) -> TileGrid | None:
    """Return the parts in which to stage `raster`, or None if the tiles of `grid` can read it efficiently."""
    if raster.composite:  # It stages its own dates.
        return None
    part_width = max(grid.tile_width, MIN_PART_WIDTH)
    block_shapes = [band.block_shape for band in raster.bands]
    wide_block_heights = [height for height, width in block_shapes if min(width, grid.width) > 2 * part_width]
    if not wide_block_heights and not (grid.tile_count > 1 and _is_sequential(raster)):
        return None
    row_bytes = grid.width * raster.dtype.itemsize
    max_height = min(max(1, MAX_STRIP_BYTES // row_bytes), limits.MAX_TILE_SIZE)  # A run's row has 16 bits.
    block_height = min(max(wide_block_heights, default=1), max_height)
    target_height = 1 << min(max(1, STRIP_BYTES // row_bytes), max_height).bit_length() - 1  # A power of 2.
    return TileGrid(grid.height, grid.width, block_height * max(1, target_height // block_height), part_width)


def run_staging(runner: StageRunner) -> None:
    """Stage the raster, if the context has a staging grid."""
    if parts := runner.context.staging_grid:
        strips = _get_strip_grid(parts)
        arguments = {strip: strip for strip in range(strips.tile_count)}
        get_sequence = (lambda strip: 0) if _is_sequential(runner.context.raster) else None
        runner.run("Staging", STAGE_NAME, stage_strip, EmptySummary, arguments, grid=strips, get_sequence=get_sequence)


def stage_strip(context: TaskContext, strip: int) -> Continuation[EmptySummary]:
    """Decode `strip`. It is packed while the next one is decoded, as a gzip stream has a single reader."""
    image = _open_staged_image(context)
    window = image.windows.get_window(strip)
    values = np.empty(window.shape, context.raster.dtype)
    valid = context.raster.read(window, values, context.thread_state.handles)
    return lambda: TaskResult(EmptySummary(), ImageParts(pack_parts(values, valid, window, image.parts)))


def read_window(context: TaskContext, window: Window, out: np.ndarray) -> ValidMask:
    """Read `window` into `out`, from the staged copy if there is one. Return the mask of its valid pixels."""
    reader = _open_staged_image(context) if context.staging_grid else context.raster
    return reader.read(window, out, context.thread_state.handles)


def _open_staged_image(context: TaskContext) -> StagedImage:
    assert context.staging_grid is not None
    strips, parts = (
        BlockGrid.from_block_shape((grid.height, grid.width), (grid.tile_height, grid.tile_width))
        for grid in (_get_strip_grid(context.staging_grid), context.staging_grid)
    )
    return StagedImage(context.checkpoints, STAGE_NAME, 0, strips, parts)


def _is_sequential(raster: Raster) -> bool:
    return any(band.is_sequential for band in raster.bands)


def _get_strip_grid(parts: TileGrid) -> TileGrid:
    return TileGrid(parts.height, parts.width, parts.tile_height, parts.width)
