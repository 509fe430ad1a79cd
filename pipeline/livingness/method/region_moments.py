"""Position and shape of regions, from integer totals that can be merged across tiles."""

from typing import Any, NamedTuple

import numpy as np

from livingness.jit.decorators import helper, kernel
from livingness.method.regions import Regions
from livingness.method.tile_bounds import TileBounds

_BOX_FIELDS = [(name, "i4") for name in ("row_min", "row_max", "col_min", "col_max", "first_col")]
TOTALS_DTYPE = np.dtype(
    [(name, "i8") for name in ("area", "rows", "cols", "rows_squared", "cols_squared", "rows_cols")]
    + [("top", "i4"), ("left", "i4"), *_BOX_FIELDS]
)
"""Sums over a region's owned pixels, with indices relative to (`top`, `left`). The bounding box is absolute."""
_MAX_INDEX = np.iinfo(np.int32).max


class ShapeColumns(NamedTuple):
    """Columns that describe complete regions, in pixels. The center is the pixel that contains the centroid."""

    area: np.ndarray
    row: np.ndarray
    col: np.ndarray
    var_row: np.ndarray
    var_col: np.ndarray
    cov_row_col: np.ndarray
    center_row: np.ndarray
    center_col: np.ndarray
    row_min: np.ndarray
    row_max: np.ndarray
    col_min: np.ndarray
    col_max: np.ndarray
    first_col: np.ndarray

    @classmethod
    def from_columns(cls, columns: Any) -> ShapeColumns:
        """Return views of the same-named columns of a structured array or mapping."""
        return cls(*(columns[name] for name in cls._fields))


SHAPE_FIELDS = list(zip(ShapeColumns._fields, ["i8", *["f8"] * 5, *["i4"] * 7], strict=True))


def compute_totals(regions: Regions, bounds: TileBounds, top: int, left: int) -> np.ndarray:
    """Return a `TOTALS_DTYPE` record for each region of the tile whose first pixel is (`top`, `left`)."""
    totals = np.empty(regions.region_count, TOTALS_DTYPE)
    _compute_totals(regions.runs, regions.offsets, bounds, top, left, totals)
    return totals


def describe_closed_regions(
    regions: Regions, bounds: TileBounds, top: int, left: int, shape_indices: np.ndarray, shapes: ShapeColumns
) -> None:
    """Fill row `shape_indices[i]` of `shapes` from region i, which lies entirely in the tile. Skip empty regions."""
    scratch = np.empty(1, TOTALS_DTYPE), np.zeros(1, np.int64)
    _describe_closed_regions(regions.runs, regions.offsets, bounds, top, left, shape_indices, *scratch, shapes)


@kernel
def _compute_totals(
    runs: np.ndarray, offsets: np.ndarray, bounds: TileBounds, top: int, left: int, totals: np.ndarray
) -> None:
    """Fill `totals[i]` from the owned pixels of region i."""
    for region in range(len(totals)):
        _accumulate_runs(runs, offsets[region], offsets[region + 1], bounds, top, left, totals[region])


@kernel
def _describe_closed_regions(
    runs: np.ndarray,
    offsets: np.ndarray,
    bounds: TileBounds,
    top: int,
    left: int,
    shape_indices: np.ndarray,
    totals: np.ndarray,
    order: np.ndarray,
    shapes: ShapeColumns,
) -> None:
    """Treat each region as a merge of one piece. `totals` and `order` are scratch arrays of length 1."""
    for region in range(len(shape_indices)):
        if offsets[region] < offsets[region + 1]:
            _accumulate_runs(runs, offsets[region], offsets[region + 1], bounds, top, left, totals[0])
            _merge_totals(totals, order, np.int64(0), np.int64(1), shapes, np.uint64(shape_indices[region]))


@kernel
def describe_merged_regions(totals: np.ndarray, order: np.ndarray, offsets: np.ndarray, shapes: ShapeColumns) -> None:
    """Fill row i of `shapes` from the pieces `totals[order[offsets[i]:offsets[i + 1]]]`."""
    for region in range(len(shapes.area)):
        _merge_totals(totals, order, offsets[region], offsets[region + 1], shapes, np.uint64(region))


@helper
def _accumulate_runs(
    runs: np.ndarray, first: int, end: int, bounds: TileBounds, top: int, left: int, total: Any
) -> None:
    area = rows = cols = rows_squared = cols_squared = rows_cols = 0
    row_min = col_min = first_col = _MAX_INDEX
    row_max = col_max = -1
    for index in range(first, end):
        run = runs[index]
        row, start = run.row + 0, run.start + 0  # The addition widens them to 64 bits.
        count = run.stop - start - (run.stop > bounds.width)
        if count == 0 or row == bounds.height:
            continue
        if area == 0:
            row_min, first_col = top + row, left + start
        last = start + count - 1
        row_max, col_min, col_max = top + row, min(col_min, left + start), max(col_max, left + last)
        run_cols = count * (start + last) >> 1
        area, rows, cols = area + count, rows + count * row, cols + run_cols
        rows_squared, rows_cols = rows_squared + count * row * row, rows_cols + row * run_cols
        cols_squared += count * start * last + count * (count - 1) * (2 * count - 1) // 6
    total.area, total.rows, total.cols, total.top, total.left = area, rows, cols, top, left
    total.rows_squared, total.cols_squared, total.rows_cols = rows_squared, cols_squared, rows_cols
    total.row_min, total.row_max, total.first_col = row_min, row_max, first_col
    total.col_min, total.col_max = col_min, col_max


@helper
def _shift_product_sum(
    area: int, product_sum: int, u_sum: int, v_sum: int, u_shift: int, v_shift: int
) -> tuple[Any, float]:
    """Return the sum of `(u + u_shift) * (v + v_shift)` over `area` pixels, modulo 2**64 and as a float.

    The second moments of a continent-wide region overflow int64. The float detects that, and is then precise enough.
    """
    linear_terms = product_sum + u_sum * v_shift + v_sum * u_shift
    wrapped = np.uint64(linear_terms) + np.uint64(area) * np.uint64(u_shift) * np.uint64(v_shift)
    return wrapped, linear_terms + np.float64(area) * u_shift * v_shift


@helper
def _select_precise_sum(wrapped: Any, approximate: float) -> float:
    return np.float64(np.int64(wrapped)) if abs(approximate) < 2.0**62 else approximate


@helper
def _merge_totals(
    totals: np.ndarray, order: np.ndarray, first: Any, end: Any, shapes: ShapeColumns, shape_index: Any
) -> None:
    """Fill one row of `shapes`. Second moments are taken about the center pixel, to avoid cancellation."""
    area = rows = cols = 0
    row_min = col_min = first_col = _MAX_INDEX
    row_max = col_max = -1
    for index in range(first, end):
        part = totals[order[index]]
        area += part.area
        rows, cols = rows + part.rows + part.area * part.top, cols + part.cols + part.area * part.left
        if part.row_min < row_min or (part.row_min == row_min and part.first_col < first_col):
            row_min, first_col = part.row_min, part.first_col
        row_max, col_min, col_max = max(row_max, part.row_max), min(col_min, part.col_min), max(col_max, part.col_max)
    center_row, center_col = (2 * rows + area) // (2 * area), (2 * cols + area) // (2 * area)
    shapes.area[shape_index], shapes.row[shape_index], shapes.col[shape_index] = area, rows / area, cols / area
    shapes.center_row[shape_index], shapes.center_col[shape_index], shapes.first_col[shape_index] = (
        center_row,
        center_col,
        first_col,
    )
    (
        shapes.row_min[shape_index],
        shapes.row_max[shape_index],
        shapes.col_min[shape_index],
        shapes.col_max[shape_index],
    ) = row_min, row_max, col_min, col_max

    rr = cc = rc = np.uint64(0)
    approximate_rr = approximate_cc = approximate_rc = 0.0
    for index in range(first, end):
        part = totals[order[index]]
        row_shift, col_shift = part.top - center_row, part.left - center_col
        wrapped, approximate = _shift_product_sum(
            part.area, part.rows_squared, part.rows, part.rows, row_shift, row_shift
        )
        rr, approximate_rr = rr + wrapped, approximate_rr + approximate
        wrapped, approximate = _shift_product_sum(
            part.area, part.cols_squared, part.cols, part.cols, col_shift, col_shift
        )
        cc, approximate_cc = cc + wrapped, approximate_cc + approximate
        wrapped, approximate = _shift_product_sum(part.area, part.rows_cols, part.rows, part.cols, row_shift, col_shift)
        rc, approximate_rc = rc + wrapped, approximate_rc + approximate
    row_residual, col_residual = (rows - area * center_row) / area, (cols - area * center_col) / area
    shapes.var_row[shape_index] = _select_precise_sum(rr, approximate_rr) / area - row_residual * row_residual
    shapes.var_col[shape_index] = _select_precise_sum(cc, approximate_cc) / area - col_residual * col_residual
    shapes.cov_row_col[shape_index] = _select_precise_sum(rc, approximate_rc) / area - row_residual * col_residual
