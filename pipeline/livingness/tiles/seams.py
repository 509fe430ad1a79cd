"""The report that a tile's split sends to the stitcher."""

from typing import NamedTuple

import numpy as np

from livingness.jit.decorators import kernel
from livingness.method.exact_sum import COUNT_BITS, compute_sums
from livingness.method.recursion import RecursionResult
from livingness.method.regions import Regions
from livingness.method.tile_bounds import TileBounds
from livingness.tiles.grid import TileGrid

PIXEL_INDEX_BITS = COUNT_BITS
"""A pixel index is row-major in the whole raster, and fits in this many bits."""
NO_PIXEL = 1 << PIXEL_INDEX_BITS


class SeamContacts(NamedTuple):
    """Pairs of a piece and a pixel index at which it touches a seam. The tile across the seam has the same index."""

    pieces: np.ndarray
    pixels: np.ndarray


class AreaHistogram(NamedTuple):
    """The piece `parents[i]` has `counts[i]` closed children with `areas[i]` pixels each."""

    parents: np.ndarray
    areas: np.ndarray
    counts: np.ndarray


class SplitReport(NamedTuple):
    """The split of one tile at one level. The first five fields describe the open children: the next level's pieces."""

    parents: np.ndarray
    """The piece of which each is a child."""
    areas: np.ndarray
    digits: np.ndarray
    """The exact sums of their owned values, in the format of `exact_sum`."""
    first_pixels: np.ndarray
    """The index of each one's first owned pixel, or `NO_PIXEL` if it owns none."""
    contacts: SeamContacts
    closed_children: AreaHistogram
    closed_nodes: np.ndarray
    """The decomposable regions that lie entirely in the tile, as `NODE_DTYPE` records."""


def create_split_report(
    values: np.ndarray, recursion: RecursionResult, open_children: Regions, grid: TileGrid, tile: int
) -> SplitReport:
    """Return the report of `recursion` on `tile`. `open_children` are its open children, and index `values`."""
    bounds, window = grid.get_bounds(tile), grid.get_owned_window(tile)
    first_pixels = np.full(open_children.region_count, NO_PIXEL)
    pieces, pixels = np.empty((2, 2 * len(open_children.runs)), np.int64)
    origin = window.top * grid.width + window.left
    contact_count = _find_contacts(*open_children, bounds, origin, grid.width, first_pixels, pieces, pixels)
    is_closed = ~recursion.is_open
    keys, counts = np.unique(recursion.piece[is_closed] << 32 | recursion.area[is_closed], return_counts=True)
    return SplitReport(
        parents=recursion.piece[recursion.is_open],
        areas=recursion.area[recursion.is_open],
        digits=compute_sums(values, open_children, open_children.indices, bounds).astype(np.int32),
        first_pixels=first_pixels,
        contacts=SeamContacts(pieces[:contact_count].copy(), pixels[:contact_count].copy()),
        closed_children=AreaHistogram(keys >> 32, keys & 0xFFFFFFFF, counts),
        closed_nodes=recursion.nodes,
    )


@kernel
def _find_contacts(
    runs: np.ndarray,
    offsets: np.ndarray,
    bounds: TileBounds,
    origin: int,
    raster_width: int,
    first_pixels: np.ndarray,
    contact_pieces: np.ndarray,
    contact_pixels: np.ndarray,
) -> int:
    """Fill the last three arrays, and return the number of contacts, which is at most two for each run.

    Both tiles at a seam have the same intervals of figure along it, so the first pixel of each interval is enough.
    """
    count = 0
    for piece in range(len(first_pixels)):
        last_left_row = last_right_row = -2
        for index in range(offsets[piece], offsets[piece + 1]):
            run = runs[index]
            row = run.row + 0  # The addition widens it to 64 bits.
            row_origin = origin + row * raster_width
            if first_pixels[piece] == NO_PIXEL and row < bounds.height and run.start < bounds.width:
                first_pixels[piece] = row_origin + run.start
            starts_interval = row == bounds.height or (bounds.has_top_seam and row == 0)
            if bounds.has_left_seam and run.start == 0:
                starts_interval, last_left_row = starts_interval or row > last_left_row + 1, row
            if starts_interval:
                contact_pieces[count], contact_pixels[count] = piece, row_origin + run.start
                count += 1
            if run.stop > bounds.width:
                if row > last_right_row + 1:
                    contact_pieces[count], contact_pixels[count] = piece, row_origin + bounds.width
                    count += 1
                last_right_row = row
    return count
