"""Minima and maxima of valid values: of a tile, and of each cell of the overview."""

from typing import Any

import numpy as np

from livingness.jit.decorators import kernel


def get_dtype_range(dtype: np.dtype) -> np.ndarray:
    """Return the minimum and maximum finite values of `dtype`, as an array of that dtype."""
    info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([info.min, info.max], dtype)


def compute_value_range(values: np.ndarray, runs: np.ndarray, width: int, limits: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum of the runs' values that are in the closed range `limits`.

    `width` is the tile's column count. If there is no such value, the minimum is greater than the maximum.
    """
    dtype_min, dtype_max = get_dtype_range(values.dtype)
    column_minima, column_maxima = np.full(width, dtype_max), np.full(width, dtype_min)
    _update_column_extrema(values, runs, limits[0], limits[1], column_minima, column_maxima)
    return np.array([column_minima.min(), column_maxima.max()])


@kernel
def _update_column_extrema(
    values: np.ndarray,
    runs: np.ndarray,
    lower_limit: Any,
    upper_limit: Any,
    column_minima: np.ndarray,
    column_maxima: np.ndarray,
) -> None:
    """Keep extrema by column, which vectorizes for floats where a single running minimum does not."""
    for index in range(len(runs)):
        run = runs[index]
        value_offset, start = np.uint64(run.value_offset), np.uint64(run.start)
        for step in range(np.uint64(run.stop - run.start)):
            value, low, high = values[value_offset + step], column_minima[start + step], column_maxima[start + step]
            column_minima[start + step] = value if (value < low) & (value >= lower_limit) else low
            column_maxima[start + step] = value if (value > high) & (value <= upper_limit) else high


def compute_cell_maxima(
    values: np.ndarray, runs: np.ndarray, shape: tuple[int, int], cell_size: int, origin_offset: tuple[int, int]
) -> np.ndarray:
    """Return the float32 maximum of the runs' values in each cell, or -inf for a cell without any.

    `shape` is the tile's and `cell_size` is in pixels. The first cell starts `origin_offset` (rows, columns) before the
    tile.
    """
    cells = np.full(
        [(side + offset - 1) // cell_size + 1 for side, offset in zip(shape, origin_offset, strict=True)],
        -np.inf,
        np.float32,
    )
    _update_cell_maxima(
        values, runs, cell_size, *origin_offset, np.full(cells.shape[1] * cell_size, -np.inf, np.float32), cells
    )
    return cells


@kernel
def _update_cell_maxima(
    values: np.ndarray,
    runs: np.ndarray,
    cell_size: int,
    top: int,
    left: int,
    column_maxima: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Invariant: `column_maxima` covers the runs so far of the current row of cells."""
    for index in range(len(runs)):
        run = runs[index]
        value_offset, start, row = (
            np.uint64(run.value_offset),
            np.uint64(run.start + left),
            (run.row + top) // cell_size,
        )
        for step in range(np.uint64(run.stop - run.start)):
            value, high = np.float32(values[value_offset + step]), column_maxima[start + step]
            column_maxima[start + step] = value if value > high else high
        if index + 1 < len(runs) and runs[index + 1].row + top < (row + 1) * cell_size:
            continue
        for step in range(cell_size):
            for col in range(cells.shape[1]):
                value, high = column_maxima[np.uint64(col * cell_size + step)], cells[row, col]
                cells[row, col] = value if value > high else high
        for col in range(len(column_maxima)):
            column_maxima[col] = -np.inf
