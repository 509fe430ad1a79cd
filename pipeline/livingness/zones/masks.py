"""Zone masks, which tasks rasterize one window at a time: grid cells, and the substructures of an earlier store."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from livingness.filesystem.directory import Directory
from livingness.method.regions import RUN_DTYPE, Regions, compute_offsets
from livingness.store.reader import Store
from livingness.tiles.grid import TileGrid, Window


class ZoneMasks(Protocol):
    """The pixels of a job's zones. `livingness.geo.rasterize.PolygonRasterizer` implements this for polygons."""

    def rasterize_window(self, window: Window) -> tuple[np.ndarray, Regions]:
        """Return the ascending indices of the zones that may intersect `window`, and their runs relative to it."""


@dataclass(frozen=True)
class CellMasks:
    """One zone for each tile of `grid`."""

    grid: TileGrid

    def rasterize_window(self, window: Window) -> tuple[np.ndarray, Regions]:
        side = self.grid.tile_width
        cell_lefts = np.arange(-(window.left % side), window.width, side)
        rows, lefts = np.repeat(np.arange(window.height), len(cell_lefts)), np.tile(cell_lefts, window.height)
        zones = self.grid.locate_pixels(window.top + rows, window.left + lefts)
        return _group_runs_by_zone(zones, rows, lefts.clip(0), np.minimum(lefts + side, window.width))


@dataclass(frozen=True)
class SubstructureMasks:
    """Substructures of the store in `directory`. Each zone has the pixels of its descendants too."""

    directory: Directory
    store_window: Window
    """The store's extent on the raster that is being scored."""
    zone_by_label: np.ndarray
    """The zone index for each value of the store's `pixels/label`, or -1."""

    def rasterize_window(self, window: Window) -> tuple[np.ndarray, Regions]:
        intersection = self.store_window.intersect(window)
        if intersection is None:
            return np.empty(0, np.int64), Regions(np.empty(0, RUN_DTYPE), np.zeros(1, np.int64))
        label_array = Store(self.directory).open_array("pixels", "label")
        labels = np.asarray(label_array[intersection.relative_to(self.store_window).slices])
        rows, cols = np.nonzero(labels)
        zones = self.zone_by_label[labels[rows, cols]]
        has_zone, offset = zones >= 0, intersection.relative_to(window)
        rows, cols, zones = rows[has_zone] + offset.top, cols[has_zone] + offset.left, zones[has_zone]
        is_start = np.ones(len(zones), np.bool_)
        is_start[1:] = (np.diff(rows) != 0) | (np.diff(cols) != 1) | (np.diff(zones) != 0)
        return _group_runs_by_zone(zones[is_start], rows[is_start], cols[is_start], cols[np.roll(is_start, -1)] + 1)


def _group_runs_by_zone(
    zones: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, Regions]:
    """Return the result of `rasterize_window` for runs that are in row-major order."""
    order = np.argsort(zones, kind="stable")
    runs = np.zeros(len(order), RUN_DTYPE)
    runs["row"], runs["start"], runs["stop"] = rows[order], starts[order], stops[order]
    zone_indices, run_counts = np.unique(zones, return_counts=True)
    return zone_indices.astype(np.int64), Regions(runs, compute_offsets(run_counts))
