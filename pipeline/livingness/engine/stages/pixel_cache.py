"""The pixel cache: packed values that a task leaves in its process, so that the tile's next split need not decode it.

A split that finds no cache, as on another worker or in a resumed run, or one that lacks pixels, decodes the tile again.
"""

from typing import NamedTuple

import numpy as np

from livingness.engine.checkpoints import CorruptCheckpointError
from livingness.engine.context import TaskContext
from livingness.method.buffers import BufferPool
from livingness.method.min_max import get_dtype_range
from livingness.method.regions import (
    Regions,
    copy_records,
    count_pixels,
    find_used_values,
    pack_runs,
    pack_used_values,
)
from livingness.method.threshold import extract_figures, find_nonzero_runs

MAX_CACHED_FRACTION = 1 / 2
"""Pixels are cached if they are at most this fraction of the tile, or at most `ALWAYS_CACHED_PIXELS`."""
ALWAYS_CACHED_PIXELS = 1 << 20
MIN_THINNED_PIECE_FRACTION, MAX_THINNED_FRACTION = 1 / 64, 1 / 3
"""Pieces over the first fraction of a tile are thinned, if that leaves at most the second fraction of all pixels."""


class NonzeroPixels(NamedTuple):
    """The survey's cache: the nonzero pixels of a tile, which are the only ones above a threshold of 0 or more.

    `runs` also cover all of the tile's overlap, for which `values` holds zeros as placeholders.
    """

    values: np.ndarray
    runs: np.ndarray


class Thinning(NamedTuple):
    """For each piece, the runs of its pixels above its floor. They suffice for a threshold at or above the floor."""

    floors: np.ndarray
    pieces: Regions


class PiecePixels(NamedTuple):
    """A split's cache: the values of its open pieces or, with `thinning`, of the thinned pieces."""

    values: np.ndarray
    thinning: Thinning | None


def pop_cached_pixels[R: (NonzeroPixels, PiecePixels)](
    context: TaskContext, checkpoint_name: str, record_type: type[R]
) -> R | None:
    """Remove and return the cache of the task `checkpoint_name`, or return None if this process does not have it."""
    try:
        return context.pixel_cache.load(checkpoint_name, record_type)
    except CorruptCheckpointError:
        return None
    finally:
        context.pixel_cache.remove(checkpoint_name)


def should_cache(pixel_count: int, tile_pixel_count: int) -> bool:
    return pixel_count <= max(tile_pixel_count * MAX_CACHED_FRACTION, ALWAYS_CACHED_PIXELS)


def pack_nonzero_pixels(padded: np.ndarray, owned_shape: tuple[int, int], buffers: BufferPool) -> NonzeroPixels:
    """Pack the nonzero pixels of `padded`, a tile with its overlap. The overlap is overwritten with zeros."""
    bottom, right = padded[owned_shape[0] :], padded[:, owned_shape[1] :]
    bottom[:] = right[:] = 1
    runs = find_nonzero_runs(padded, buffers)
    bottom[:] = right[:] = 0
    return NonzeroPixels(pack_runs(padded.reshape(-1), runs), runs)


def pack_pieces(values: np.ndarray, pieces: Regions, tile_pixel_count: int, may_overlap: bool) -> PiecePixels | None:
    """Pack the `values` of `pieces`, whose runs then index the packed values. Return None if they are too many.

    With `may_overlap`, as for zones, a value that several pieces hold is counted and packed once.
    """
    if may_overlap:
        is_used = find_used_values(len(values), pieces.runs)
        is_cached = should_cache(int(np.count_nonzero(is_used)), tile_pixel_count)
        return PiecePixels(pack_used_values(values, pieces.runs, is_used), None) if is_cached else None
    if not should_cache(count_pixels(pieces.runs), tile_pixel_count):
        return None
    return PiecePixels(pack_runs(values, pieces.runs), None)


def pack_thinned_pieces(
    values: np.ndarray,
    pieces: Regions,
    areas: np.ndarray,
    tile_pixel_count: int,
    may_overlap: bool,
    buffers: BufferPool,
) -> PiecePixels | None:
    """Pack `pieces` without the pixels at or below 0 of the large ones. Return None if that saves too little.

    Under a negative threshold a background of zeros is figure, and forms pieces that fill their tiles. If the next
    threshold of such a piece is 0 or more, only its positive pixels matter.
    """
    is_large = areas > tile_pixel_count * MIN_THINNED_PIECE_FRACTION
    if not is_large.any():
        return None
    floors = np.where(is_large, 0, get_dtype_range(values.dtype)[0]).astype(values.dtype)
    thinned = extract_figures(values, pieces, pieces.indices, floors, False, buffers)
    if count_pixels(thinned.runs) > count_pixels(pieces.runs) * MAX_THINNED_FRACTION:
        return None
    runs = copy_records(thinned.runs)  # The originals are in a reused buffer.
    packed = (
        pack_used_values(values, runs, find_used_values(len(values), runs)) if may_overlap else pack_runs(values, runs)
    )
    return PiecePixels(packed, Thinning(floors, Regions(runs, thinned.offsets)))
