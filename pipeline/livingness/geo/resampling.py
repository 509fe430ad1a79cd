"""Conservative resampling of a raster of counts, such as population, to another grid.

Each target pixel is a quadrilateral on the source grid, and receives from each source pixel the fraction that it
covers. Adjacent quadrilaterals share their edges, so nothing is lost or counted twice.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from livingness.errors import InputError
from livingness.geo.alignment import locate_on_grid
from livingness.geo.georeference import Georeference, get_transformer
from livingness.jit.decorators import helper, kernel
from livingness.tiles.grid import Window

MAX_SOURCE_PIXELS = 1 << 22
"""The most pixels that are read at once, unless one target pixel covers more."""
LATTICE_CELL_COUNT = 64
"""Along a window's longer side. The corners between the lattice's nodes are interpolated, if that is accurate."""
MAX_INTERPOLATION_ERROR = 0.01
"""In target pixels."""
MAX_CENTER_ERROR = 0.1
"""A quadrilateral whose center maps farther from its middle, relative to its extent, crosses a discontinuity."""
MAX_LOST_FRACTION = 2.5e-4
"""Of the target's area. Pixels on a discontinuity are subdivided until the parts that cross it are about this small."""
MIN_SUBDIVISIONS, MAX_SUBDIVISIONS = 4, 128
EDGE_INSET = 1e-6
"""In target pixels. It keeps a subdivided pixel off a discontinuity that runs along its edge."""


class CountRaster(NamedTuple):
    """A raster whose values add up, as counts do."""

    name: str
    georef: Georeference
    read_window: Callable[[Window], np.ndarray]
    """Returns the physical values of a window within the raster, with 0 for an invalid pixel. It is thread-safe."""


class ConservativeResampler:
    """Resamples `source` to windows of `target`. Raises `InputError` if the two grids cannot be related."""

    def __init__(self, source: CountRaster, target: Georeference) -> None:
        self._source, self._target, georef = source, target, source.georef
        self._source_extent = Window(0, 0, *georef.shape)
        if bool(georef.crs) != bool(target.crs):
            remedy = "Run the store's job with input.crs" if georef.crs else "Give it one with --crs, such as EPSG:4326"
            raise InputError(
                f"{'The store' if georef.crs else source.name} has no CRS, so the two cannot be overlaid. {remedy}."
            )
        self._has_same_crs = georef.has_same_crs(target.crs)
        self._center_longitude = None
        if georef.crs and georef.projection.is_geographic:
            self._center_longitude = float(georef.to_xy((georef.height - 1) / 2, (georef.width - 1) / 2)[0])
        self._aligned_window = self._locate_target()

    def _locate_target(self) -> Window | None:
        """Return the target's window on the source grid, or None unless they have the same pixels and longitudes."""
        source, target = self._source, self._target
        if not (source.georef.has_position and target.has_position):
            return locate_on_grid("the store", target, source.name, source.georef)
        x, _ = target.to_xy(0, np.array([0, target.width - 1]))
        if self._center_longitude is None or np.abs(x - self._center_longitude).max() < 180.001:
            with suppress(InputError):
                return locate_on_grid("the store", target, source.name, source.georef)
        return None

    def resample_window(self, window: Window) -> np.ndarray | None:
        """Return the float64 sum in each pixel of the target's `window`, or None if that is outside the source."""
        sums = np.zeros(window.shape)
        if self._aligned_window:
            source_window = window.translate(self._aligned_window.top, self._aligned_window.left)
            if overlap := source_window.intersect(self._source_extent):
                sums[overlap.relative_to(source_window).slices] = self._source.read_window(overlap)
            return sums if overlap else None
        rows, cols = np.arange(window.top, window.bottom + 1.0), np.arange(window.left, window.right + 1.0)
        stride = max(1, max(window.shape) // LATTICE_CELL_COUNT)
        node_rows, node_cols = (np.append(edges[:-1:stride], edges[-1]) for edges in (rows, cols))
        nodes = self._transform_corners(node_rows, node_cols)
        errors, extents = self._measure_cells(nodes, node_rows, node_cols)
        if not self._find_source_window(nodes, padding=np.nanmax(extents, initial=0)):
            return None
        if (errors <= MAX_INTERPOLATION_ERROR / stride).all():
            corners = _interpolate_axis(_interpolate_axis(nodes, node_cols, cols, 2), node_rows, rows, 1)
            return sums if self._integrate(corners, np.zeros(window.shape, bool), sums) else None
        corners = self._transform_corners(rows, cols)
        is_torn = ~(self._measure_cells(corners, rows, cols)[0] <= MAX_CENTER_ERROR)
        has_overlap = self._integrate(corners, is_torn, sums)
        has_position = np.isfinite(_stack_cell_corners(corners)[:, 0]).any(axis=0)
        for row, col in np.argwhere(is_torn & has_position).tolist():
            sums[row, col] = self._integrate_torn_pixel(window.top + row, window.left + col)
        return sums if has_overlap else None

    def _transform_corners(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the source row and column, or NaN, of each pair of target `rows` and `cols`. Edges are whole."""
        georef = self._source.georef
        x, y = self._target.to_xy(*np.meshgrid(rows - 0.5, cols - 0.5, indexing="ij"))
        if not self._has_same_crs:
            transformed = np.array(get_transformer(self._target.known_crs, georef.known_crs).transform(x, y))
            x, y = np.where(np.isfinite(transformed).all(axis=0), transformed, np.nan)
        if self._center_longitude is not None:
            x = x - 360 * np.round((x - self._center_longitude) / 360)
        return np.array(georef.xy_to_rowcol(x, y)) + 0.5

    def _measure_cells(self, corners: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's relative error of bilinear interpolation at its center, and its extent in the source."""
        centers = self._transform_corners((rows[:-1] + rows[1:]) / 2, (cols[:-1] + cols[1:]) / 2)
        cell_corners = _stack_cell_corners(corners)
        extents = np.ptp(cell_corners, axis=0).max(axis=0)
        return np.abs(cell_corners.mean(axis=0) - centers).max(axis=0) / extents.clip(1e-12), extents

    def _find_source_window(self, corners: np.ndarray, padding: float = 0) -> Window | None:
        """Return the source pixels within `padding` of the bounding box of `corners`, or None if there are none."""
        low, high = np.fmin.reduce(corners, axis=(1, 2)) - padding, np.fmax.reduce(corners, axis=(1, 2)) + padding
        if np.isnan(low).any():
            return None
        (top, left), (bottom, right) = map(math.floor, low), map(math.ceil, high)
        return Window(top, left, bottom - top, right - left).intersect(self._source_extent)

    def _integrate(self, corners: np.ndarray, is_skipped: np.ndarray, sums: np.ndarray) -> bool:
        """Write the sum in each cell of `corners` to `sums`, and return whether they overlap the source."""
        window, (height, width) = self._find_source_window(corners), sums.shape
        if window is None:
            return False
        if window.area > MAX_SOURCE_PIXELS and sums.size > 1:
            # Halving the height first reads whole rows, which suits a file that is stored in strips.
            half_height, half_width = (
                (-(-height // 2), width) if 8 * height > width and height > 1 else (height, -(-width // 2))
            )
            has_overlap = False
            for top, left in product(range(0, height, half_height), range(0, width, half_width)):
                part = Window(top, left, half_height, half_width)
                part_corners = corners[:, top : part.bottom + 1, left : part.right + 1]
                has_overlap |= self._integrate(part_corners, is_skipped[part.slices], sums[part.slices])
            return has_overlap
        values = np.ascontiguousarray(self._source.read_window(window), np.float64)
        if values.any():
            cell_sums = np.zeros(sums.shape)
            rows, cols = corners[0] - window.top, corners[1] - window.left
            _integrate_cells(values, rows, cols, np.ascontiguousarray(is_skipped), cell_sums)
            sums[...] = cell_sums
        return True

    def _integrate_torn_pixel(self, row: int, col: int) -> float:
        """Return the sum over the parts of a target pixel that cross neither the antimeridian nor a map's edge."""
        count = int(np.clip(1 / (MAX_LOST_FRACTION * min(self._target.shape)), MIN_SUBDIVISIONS, MAX_SUBDIVISIONS))
        offsets = np.linspace(EDGE_INSET, 1 - EDGE_INSET, count + 1)
        corners, sums = self._transform_corners(row + offsets, col + offsets), np.zeros((count, count))
        errors, _ = self._measure_cells(corners, row + offsets, col + offsets)
        self._integrate(corners, ~(errors <= MAX_CENTER_ERROR), sums)
        return float(sums.sum())


def _stack_cell_corners(corners: np.ndarray) -> np.ndarray:
    return np.stack([corners[:, :-1, :-1], corners[:, :-1, 1:], corners[:, 1:, 1:], corners[:, 1:, :-1]])


def _interpolate_axis(values: np.ndarray, nodes: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """Interpolate the 3-D `values`, which are at `nodes` along `axis`, linearly to `positions`."""
    indices = (np.searchsorted(nodes, positions, "right") - 1).clip(max=len(nodes) - 2)
    weights = (positions - nodes[indices]) / np.diff(nodes)[indices]
    interpolated = np.diff(values, axis=axis).take(indices, axis)
    interpolated *= weights.reshape(-1, *[1] * (2 - axis))
    interpolated += values.take(indices, axis)
    return interpolated


@helper
def _integrate_edge(values: np.ndarray, first_col: int, y0: float, x0: float, y1: float, x1: float) -> float:
    """Return the signed sum of `values` between the column `first_col` and the edge from (y0, x0) to (y1, x1)."""
    if y0 == y1:
        return 0.0
    total, top, bottom, slope = 0.0, min(y0, y1), max(y0, y1), (x1 - x0) / (y1 - y0)
    for row in range(max(math.floor(top), 0), min(math.ceil(bottom), values.shape[0])):
        start, stop = max(top, row), min(bottom, row + 1)
        x_start, x_stop = x0 + (start - y0) * slope, x0 + (stop - y0) * slope
        left, right = min(x_start, x_stop), max(x_start, x_stop)
        for col in range(first_col, min(math.ceil(right), values.shape[1])):
            # The mean, along the edge, of the fraction of the pixel's width that is to its left.
            low, high = left - col, right - col
            fraction, high_fraction = min(max(low, 0.0), 1.0), min(high, 1.0)
            if low < 1 and high > low:
                fraction = ((high_fraction - fraction) * (high_fraction + fraction) / 2 + high - high_fraction) / (
                    high - low
                )
            total += values[row, col] * fraction * (stop - start)
    return total if y1 > y0 else -total


@kernel
def _integrate_cells(
    values: np.ndarray, rows: np.ndarray, cols: np.ndarray, is_skipped: np.ndarray, sums: np.ndarray
) -> None:
    """Set `sums[i, j]` to the sum of `values` in the quadrilateral with the corners `[i : i + 2, j : j + 2]`.

    By Green's theorem, that is the sum of `_integrate_edge` around it, for any `first_col` that is not to its right.
    """
    for i in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            if is_skipped[i, j]:
                continue
            y0, y1, y2, y3 = rows[i, j], rows[i, j + 1], rows[i + 1, j + 1], rows[i + 1, j]
            x0, x1, x2, x3 = cols[i, j], cols[i, j + 1], cols[i + 1, j + 1], cols[i + 1, j]
            signed_area = ((x2 - x0) * (y3 - y1) - (x3 - x1) * (y2 - y0)) / 2
            row, col = math.floor(min(min(y0, y1), min(y2, y3))), math.floor(min(min(x0, x1), min(x2, x3)))
            if max(max(y0, y1), max(y2, y3)) <= row + 1 and max(max(x0, x1), max(x2, x3)) <= col + 1:
                if 0 <= row < values.shape[0] and 0 <= col < values.shape[1]:
                    sums[i, j] = values[row, col] * abs(signed_area)
                continue
            col = max(col, 0)
            total = _integrate_edge(values, col, y0, x0, y1, x1) + _integrate_edge(values, col, y1, x1, y2, x2)
            total += _integrate_edge(values, col, y2, x2, y3, x3) + _integrate_edge(values, col, y3, x3, y0, x0)
            sums[i, j] = total if signed_area > 0 else -total
