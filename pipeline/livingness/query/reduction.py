"""The reduction of a depth raster to coarser cells, which every reduced map uses.

A maximum filter would light a cell for one lit pixel, and a majority filter would erase every small substructure. This
reduction instead matches histograms in blocks of `BLOCK_SIDE` x `BLOCK_SIDE` cells:

- Each level gets as many of a block's cells as its area there fills. The rounding error is carried to the next blocks.
- The cells with the greatest sum of depths get the deepest levels. No cell is deeper than its deepest pixel.
- A block's deepest level keeps at least one cell if it is `MIN_CORE_LEVEL` or more, so that small cores stay visible.
- Any other cell is 0, or `INVALID_DEPTH` if most of its pixels are invalid.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from livingness.jit.decorators import helper, kernel
from livingness.method.buffers import BufferPool
from livingness.method.threshold import find_nonzero_runs
from livingness.store.arrays import MAP_CHUNK_SIDE
from livingness.store.schema import INVALID_DEPTH
from livingness.tiles.grid import TileGrid, Window

BLOCK_SIDE = 8
MIN_CORE_LEVEL = 2
_BLOCK_CELL_COUNT = BLOCK_SIDE**2
_TIE_BREAK_MULTIPLIER = 27
"""Odd, so that it permutes a block's cell indices. Ties in row-major order would shift lit areas up and left."""
_buffers = BufferPool()


class _CellStatistics(NamedTuple):
    maxima: np.ndarray
    depth_sums: np.ndarray
    invalid_counts: np.ndarray
    histograms: np.ndarray
    """The pixel count by block row, block column and depth. Depth 0 is not counted."""


def reduce_depth_blocks(
    blocks: Iterable[tuple[Window, np.ndarray]], shape: tuple[int, int], factor: int, level_count: int
) -> np.ndarray:
    """Return the uint8 depths of the cells of `factor` x `factor` pixels that cover a raster.

    Parameters
    ----------
    blocks
        The windows that partition the raster, in any order, each with its 2-D uint8 depths.
    shape
        The raster's height and width.
    factor
        The side of a cell in pixels. Partial cells at the bottom and the right are kept.
    level_count
        An upper bound of the valid depths.
    """
    cell_shape = (-(-shape[0] // factor), -(-shape[1] // factor))
    depths = np.zeros(cell_shape, np.uint8)
    if factor == 1:
        for window, block in blocks:
            depths[window.slices] = block
        return depths
    histogram_shape = (*(-(-length // BLOCK_SIDE) for length in cell_shape), min(level_count + 1, INVALID_DEPTH))
    maxima, depth_sums, invalid_counts = (np.zeros(cell_shape, dtype) for dtype in ("u1", "u4", "u4"))
    statistics = _CellStatistics(maxima, depth_sums, invalid_counts, np.zeros(histogram_shape, np.int64))
    for window, block in blocks:
        pixels = np.ascontiguousarray(block).view()
        pixels.flags.writeable = False  # The kernels then compile for one array type.
        cell_rows, cell_cols = (
            (np.arange(span.start, span.stop) // factor).astype(np.uint32) for span in window.slices
        )
        _accumulate_statistics(pixels, find_nonzero_runs(pixels, _buffers), cell_rows, cell_cols, statistics)
    row_counts, col_counts = (np.diff(np.arange(0, length, factor), append=length) for length in shape)
    scratch = np.empty(_BLOCK_CELL_COUNT, np.int64), np.zeros(histogram_shape[2])
    _assign_depths(statistics, row_counts, col_counts, *scratch, depths)
    return depths


def reduce_depth_array(depths: np.ndarray, factor: int, level_count: int) -> np.ndarray:
    """Return `reduce_depth_blocks` of the 2-D uint8 array `depths`."""
    grid = TileGrid.from_tile_size(depths.shape, MAP_CHUNK_SIDE)
    windows = map(grid.get_owned_window, range(grid.tile_count))
    return reduce_depth_blocks(
        ((window, depths[window.slices]) for window in windows), depths.shape, factor, level_count
    )


@kernel
def _accumulate_statistics(
    pixels: np.ndarray, runs: np.ndarray, cell_rows: np.ndarray, cell_cols: np.ndarray, statistics: _CellStatistics
) -> None:
    """Invariant: `statistics` describes the nonzero pixels of the runs visited so far."""
    maxima, depth_sums, invalid_counts, histograms = statistics
    max_level = np.uint8(histograms.shape[2] - 1)
    for run in runs:
        cell_row = cell_rows[run.row]
        block_row = cell_row // np.uint32(BLOCK_SIDE)
        for col in range(np.uint64(run.start), np.uint64(run.stop)):
            depth, cell_col = pixels[run.row, col], cell_cols[col]
            if depth == INVALID_DEPTH:
                invalid_counts[cell_row, cell_col] += 1
                continue
            depth = min(depth, max_level)
            maxima[cell_row, cell_col] = max(maxima[cell_row, cell_col], depth)
            depth_sums[cell_row, cell_col] += depth
            histograms[block_row, cell_col // np.uint32(BLOCK_SIDE), depth] += 1


@helper
def _insert_descending(keys: np.ndarray, count: int, key: int) -> None:
    while count and keys[count - 1] < key:
        keys[count] = keys[count - 1]
        count -= 1
    keys[count] = key


@kernel
def _assign_depths(
    statistics: _CellStatistics,
    row_counts: np.ndarray,
    col_counts: np.ndarray,
    keys: np.ndarray,
    deficits: np.ndarray,
    depths: np.ndarray,
) -> None:
    """Fill `depths`, which starts as zeros. `row_counts` and `col_counts` are the sides of the cells in pixels.

    Invariant: in the blocks visited so far, the area of depth k or more, in cells, exceeds the number of cells that
    were given such a depth by `deficits[k]`. A key holds a cell's depth sum, its tie-break and its index in the block.
    """
    maxima, depth_sums, invalid_counts, histograms = statistics
    block_row_count, block_col_count, _ = histograms.shape
    for block_row in range(block_row_count):
        for position in range(block_col_count):
            block_col = block_col_count - 1 - position if block_row % 2 else position
            top, left = block_row * BLOCK_SIDE, block_col * BLOCK_SIDE
            bottom, right = min(top + BLOCK_SIDE, len(row_counts)), min(left + BLOCK_SIDE, len(col_counts))
            key_count = pixel_count = max_level = 0
            for row in range(top, bottom):
                for col in range(left, right):
                    cell_pixel_count = row_counts[row] * col_counts[col]
                    pixel_count += cell_pixel_count
                    if 2 * invalid_counts[row, col] > cell_pixel_count:
                        depths[row, col] = INVALID_DEPTH
                    if maxima[row, col]:
                        max_level = max(max_level, int(maxima[row, col]))
                        index = (row - top) * BLOCK_SIDE + col - left
                        tie_break = (index + position) * _TIE_BREAK_MULTIPLIER % _BLOCK_CELL_COUNT
                        key = (int(depth_sums[row, col]) * _BLOCK_CELL_COUNT + tie_break) * _BLOCK_CELL_COUNT
                        _insert_descending(keys, key_count, key + index)
                        key_count += 1
            assigned_count = level_pixel_count = 0
            for level in range(max_level, 0, -1):
                level_pixel_count += histograms[block_row, block_col, level]
                area = level_pixel_count * (bottom - top) * (right - left) / pixel_count
                quota = min(max(np.floor(area + deficits[level] + 0.5), np.floor(area)), np.ceil(area))
                if level >= MIN_CORE_LEVEL:
                    quota = max(quota, 1)
                for rank in range(key_count):
                    if assigned_count >= quota:
                        break
                    index = keys[rank] % _BLOCK_CELL_COUNT
                    row, col = top + index // BLOCK_SIDE, left + index % BLOCK_SIDE
                    if maxima[row, col] >= level and (depths[row, col] == 0 or depths[row, col] == INVALID_DEPTH):
                        depths[row, col] = level
                        assigned_count += 1
                deficits[level] += area - assigned_count
