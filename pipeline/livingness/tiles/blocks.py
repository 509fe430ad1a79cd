"""Grids of unequal blocks, whose edges follow those of an input's units of decoding."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from livingness.tiles.grid import Window


class BlockedWindow(NamedTuple):
    """The `window` of an image that is decoded in blocks of `block_shape`, one of which begins at its row `top`."""

    window: Window
    block_shape: tuple[int, int]
    top: int = 0


@dataclass(frozen=True)
class BlockGrid:
    """A partition of a window at ascending edges, which include its bounds. Blocks are numbered in row-major order."""

    row_edges: Sequence[int]
    col_edges: Sequence[int]

    @classmethod
    def from_block_shape(cls, shape: tuple[int, int], block_shape: tuple[int, int]) -> BlockGrid:
        """Return equal blocks, but for the last ones, on a raster of `shape`."""
        return cls(*([*range(0, length, side), length] for length, side in zip(shape, block_shape, strict=True)))

    @classmethod
    def from_images(cls, extent: Window, images: Iterable[BlockedWindow]) -> BlockGrid:
        """Return the finest grid on `extent` that cuts no block of any of `images`."""
        is_edge = [np.ones(length + 1, np.bool_) for length in extent.shape]
        for window, block_shape, top in set(images):
            window = window.relative_to(extent)
            for axis, start, length, side, phase in zip(is_edge, window, window.shape, block_shape, (top, 0)):  # noqa: B905
                positions = np.arange(max(start + 1, 1), min(start + length, len(axis) - 1))
                axis[positions[(positions - start - phase) % side != 0]] = False
        return cls(*((np.flatnonzero(axis) + start).tolist() for axis, start in zip(is_edge, extent[:2], strict=True)))

    @property
    def block_count(self) -> int:
        return (len(self.row_edges) - 1) * (len(self.col_edges) - 1)

    @property
    def max_shape(self) -> tuple[int, int]:
        """The largest height and the largest width of a block."""
        return int(np.diff(self.row_edges).max()), int(np.diff(self.col_edges).max())

    def merge_blocks(self, area: int) -> BlockGrid:
        """Return a grid of unions of these blocks, which are near square and have at most `area` pixels if they can."""
        (min_height, min_width), height = self.max_shape, self.row_edges[-1] - self.row_edges[0]
        col_edges = _merge_edges(self.col_edges, min(max(math.isqrt(area), area // height), area // min_height))
        return BlockGrid(_merge_edges(self.row_edges, area // max(min_width, int(np.diff(col_edges).max()))), col_edges)

    def split_blocks(self, max_side: int) -> BlockGrid:
        """Return a grid in which each side that is longer than `max_side` is divided."""
        rows, cols = (
            [*(edge for start, stop in pairwise(edges) for edge in range(start, stop, max_side)), edges[-1]]
            for edges in (self.row_edges, self.col_edges)
        )
        return BlockGrid(rows, cols)

    def get_window(self, block: int) -> Window:
        row, col = divmod(block, len(self.col_edges) - 1)
        top, left = self.row_edges[row], self.col_edges[col]
        return Window(top, left, self.row_edges[row + 1] - top, self.col_edges[col + 1] - left)

    def find_rows(self, window: Window) -> list[range]:
        """Return the blocks that intersect `window`, which must lie within the grid, as one range for each row."""
        rows = range(bisect_right(self.row_edges, window.top) - 1, bisect_left(self.row_edges, window.bottom))
        start, stop = bisect_right(self.col_edges, window.left) - 1, bisect_left(self.col_edges, window.right)
        column_count = len(self.col_edges) - 1
        return [range(row * column_count + start, row * column_count + stop) for row in rows]

    def find_blocks(self, window: Window) -> list[int]:
        """Return, in ascending order, the blocks that intersect `window`, which must lie within the grid."""
        return [block for row in self.find_rows(window) for block in row]

    def crop(self, window: Window) -> BlockGrid:
        """Return the intersections of the blocks with `window`, which must lie within the grid."""
        rows, cols = (
            [start, *edges[bisect_right(edges, start) : bisect_left(edges, stop)], stop]
            for edges, start, stop in (
                (self.row_edges, window.top, window.bottom),
                (self.col_edges, window.left, window.right),
            )
        )
        return BlockGrid(rows, cols)


def _merge_edges(edges: Sequence[int], length: int) -> list[int]:
    """Return a subset of `edges` whose intervals are as long as `length` allows, and hold at least one of theirs."""
    merged, index = [edges[0]], 0
    while index < len(edges) - 1:
        index = max(index + 1, bisect_right(edges, edges[index] + length) - 1)
        merged.append(edges[index])
    return merged
