"""Pixel windows and tile grids. All tile arithmetic is here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from livingness.method.tile_bounds import TileBounds


class Window(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are exclusive."""

    top: int
    left: int
    height: int
    width: int

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def translate(self, row_offset: int, col_offset: int) -> Window:
        """Return this window, moved down by `row_offset` and right by `col_offset` pixels."""
        return Window(self.top + row_offset, self.left + col_offset, self.height, self.width)

    def relative_to(self, other: Window) -> Window:
        """Return the same pixels, with the top left corner of `other` as the origin."""
        return self.translate(-other.top, -other.left)

    def intersect(self, other: Window) -> Window | None:
        """Return the pixels that are in both windows, or None if there are none."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, bottom - top, right - left) if top < bottom and left < right else None

    def __str__(self) -> str:
        return f"rows {self.top}-{self.bottom - 1}, columns {self.left}-{self.right - 1}"


@dataclass(frozen=True)
class TileGrid:
    """A partition of a `height` x `width` raster into tiles, which are numbered in row-major order.

    Each pixel is owned by one tile. A tile's overlap is the row below and the column right of the pixels that it owns.
    """

    height: int
    width: int
    tile_height: int
    tile_width: int

    @classmethod
    def from_tile_size(cls, shape: tuple[int, int], size: int) -> TileGrid:
        """Return the grid of square tiles, `size` pixels on a side, for a raster of `shape`."""
        return cls(*shape, size, size)

    @property
    def row_count(self) -> int:
        return -(-self.height // self.tile_height)

    @property
    def column_count(self) -> int:
        return -(-self.width // self.tile_width)

    @property
    def tile_count(self) -> int:
        return self.row_count * self.column_count

    @property
    def seam_length(self) -> int:
        """The total length, in pixels, of the boundaries between tiles."""
        return (self.row_count - 1) * self.width + (self.column_count - 1) * self.height

    def get_position(self, tile: int) -> tuple[int, int]:
        """Return the row and the column of `tile` in the grid."""
        return divmod(tile, self.column_count)

    def get_row_tiles(self, row: int) -> range:
        """Return the tiles in `row` of the grid."""
        return range(row * self.column_count, (row + 1) * self.column_count)

    def get_owned_window(self, tile: int) -> Window:
        """Return the pixels that `tile` owns."""
        row, col = self.get_position(tile)
        top, left = row * self.tile_height, col * self.tile_width
        return Window(top, left, min(self.tile_height, self.height - top), min(self.tile_width, self.width - left))

    def get_padded_window(self, tile: int) -> Window:
        """Return the pixels that `tile` owns, and its overlap. There is no overlap at the raster's edge."""
        owned = self.get_owned_window(tile)
        has_bottom_overlap, has_right_overlap = owned.bottom < self.height, owned.right < self.width
        return owned._replace(height=owned.height + has_bottom_overlap, width=owned.width + has_right_overlap)

    def get_bounds(self, tile: int) -> TileBounds:
        """Return the size and the seams of `tile`, in the form that kernels take."""
        owned = self.get_owned_window(tile)
        return TileBounds(owned.height, owned.width, owned.top > 0, owned.left > 0)

    def find_tiles(self, window: Window) -> list[int]:
        """Return, in ascending order, the tiles that own a pixel of `window`, which must lie within the raster."""
        rows = range(window.top // self.tile_height, (window.bottom - 1) // self.tile_height + 1)
        cols = range(window.left // self.tile_width, (window.right - 1) // self.tile_width + 1)
        return [row * self.column_count + col for row in rows for col in cols]

    def locate_pixels(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the tile that owns each pixel `(rows[i], cols[i])`."""
        return (rows // self.tile_height).astype(np.int64) * self.column_count + cols // self.tile_width
