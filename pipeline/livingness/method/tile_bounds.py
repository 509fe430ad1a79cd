"""The extent of a tile, as kernels take it. This module does not import Numba, so readers of a store can use it."""

from typing import NamedTuple


class TileBounds(NamedTuple):
    """A tile owns `height` x `width` pixels. A row or column past those is overlap, owned by a neighbor."""

    height: int
    width: int
    has_top_seam: bool = False
    has_left_seam: bool = False
