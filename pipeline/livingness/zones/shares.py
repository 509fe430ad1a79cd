"""Shares: the whole raster's scores, divided among cells or zones by the centroid pixel of each substructure."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from livingness.store.schema import Shares
from livingness.tiles.grid import TileGrid, Window
from livingness.tiles.stitch import sum_by_group
from livingness.zones.masks import ZoneMasks


class SparseShares(NamedTuple):
    """The shares of the cells or zones `indices`. An index may repeat, and its shares then add up."""

    indices: np.ndarray
    shares: Shares


def compute_cell_shares(cells: TileGrid, rows: np.ndarray, cols: np.ndarray, shares: Shares) -> SparseShares:
    """Sum `shares` over each of `cells` that has a centroid. Substructure `i` has it at `(rows[i], cols[i])`."""
    cell_indices = cells.locate_pixels(rows, cols)
    first_cell = cell_indices.min()
    groups = cell_indices - first_cell
    totals = Shares._make(sum_by_group(groups, groups.max() + 1, column) for column in shares)
    occupied = np.flatnonzero(totals.S)
    return SparseShares(occupied + first_cell, Shares._make(column[occupied] for column in totals))


def compute_zone_shares(
    zones: ZoneMasks, grid: TileGrid, rows: np.ndarray, cols: np.ndarray, shares: Shares
) -> SparseShares:
    """Like `compute_cell_shares`, for `zones`. They are rasterized for one tile of `grid` at a time."""
    tiles = grid.locate_pixels(rows, cols)
    order = np.lexsort((cols, rows, tiles))
    parts = [
        _compute_window_shares(zones, rows[points], cols[points], Shares._make(column[points] for column in shares))
        for points in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)
    ]
    columns = map(np.concatenate, zip(*(part.shares for part in parts), strict=True))
    return SparseShares(np.concatenate([part.indices for part in parts]), Shares._make(columns))


def _compute_window_shares(zones: ZoneMasks, rows: np.ndarray, cols: np.ndarray, shares: Shares) -> SparseShares:
    """The centroids are in one tile and in row-major order, so those in a run are consecutive."""
    top, left = int(rows[0]), int(cols.min())
    window = Window(top, left, int(rows[-1]) - top + 1, int(cols.max()) - left + 1)
    zone_indices, regions = zones.rasterize_window(window)
    keys, run_keys = (rows.astype(np.int64) - top) << 16 | (cols - left), regions.runs["row"].astype(np.int64) << 16
    starts, stops = (np.searchsorted(keys, run_keys | regions.runs[field]) for field in ("start", "stop"))
    run_zones = np.repeat(regions.indices, np.diff(regions.offsets))

    def sum_by_zone(column: np.ndarray) -> np.ndarray:
        prefix_sums = np.cumulative_sum(column, dtype=np.int64, include_initial=True)
        return sum_by_group(run_zones, len(zone_indices), prefix_sums[stops] - prefix_sums[starts])

    return SparseShares(zone_indices, Shares._make(map(sum_by_zone, shares)))


def sum_shares(parts: Iterable[SparseShares], shape: tuple[int, ...]) -> Shares:
    """Return the sum of `parts` as dense arrays of `shape`, into which their indices are row-major."""
    totals = Shares._make(np.zeros(math.prod(shape), np.int64) for _ in Shares._fields)
    for indices, shares in parts:
        for total, column in zip(totals, shares, strict=True):
            np.add.at(total, indices, column)
    return Shares._make(total.reshape(shape) for total in totals)
