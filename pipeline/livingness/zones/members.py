"""Members: the pixel set of each zone, moved by every offset up to a shift. Each member is scored as a root."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from livingness.method.regions import Regions, compute_offsets, copy_records, view_as_void
from livingness.tiles.grid import Window
from livingness.zones.masks import ZoneMasks


def list_offsets(shift: int) -> list[tuple[int, int]]:
    """Return every (row, column) offset from `-shift` to `shift`. The first is (0, 0)."""
    distances = range(-shift, shift + 1)
    return sorted(product(distances, distances), key=any)


@dataclass(frozen=True)
class MemberMasks:
    """The masks of all members. Member `i * zone_count + k` is zone `k` at offset `i`, so the unmoved zones are first.

    A zone's pixel set is its part of `extent`, the raster's window. With a `shift` of 0 the members are the zones.
    """

    unmoved: ZoneMasks
    zone_count: int
    extent: Window
    shift: int = 0

    @property
    def offset_count(self) -> int:
        return (2 * self.shift + 1) ** 2

    @property
    def member_count(self) -> int:
        return self.zone_count * self.offset_count

    def rasterize_window(self, window: Window) -> tuple[np.ndarray, Regions]:
        """Return the ascending indices of the members that may intersect `window`, and their runs relative to it."""
        if not self.shift:
            return self.unmoved.rasterize_window(window)
        shift = self.shift
        expanded = Window(window.top - shift, window.left - shift, window.height + 2 * shift, window.width + 2 * shift)
        source = expanded.intersect(self.extent)
        assert source is not None
        zone_indices, zones = self.unmoved.rasterize_window(source)
        origin = source.relative_to(window)
        parts = [
            _translate_regions(zones, origin.top + row, origin.left + col, window) for row, col in list_offsets(shift)
        ]
        member_indices = np.add.outer(np.arange(self.offset_count) * self.zone_count, zone_indices).reshape(-1)
        return member_indices, Regions.concatenate(parts)


def _translate_regions(regions: Regions, row_offset: int, col_offset: int, window: Window) -> Regions:
    """Return `regions` moved by the offsets, and clipped to the height and width of `window`."""
    rows = regions.runs["row"].astype(np.int32) + row_offset
    starts, stops = (
        (regions.runs[field].astype(np.int32) + col_offset).clip(0, window.width) for field in ("start", "stop")
    )
    is_inside = (rows >= 0) & (rows < window.height) & (starts < stops)
    runs = copy_records(regions.runs)
    runs["row"], runs["start"], runs["stop"] = rows, starts, stops
    return Regions(view_as_void(runs)[is_inside].view(runs.dtype), compute_offsets(is_inside)[regions.offsets])
