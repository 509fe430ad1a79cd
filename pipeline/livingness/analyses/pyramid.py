"""Building and storing the pyramid: `pixels/depth` at cell sizes that are powers of two."""

import os
from dataclasses import replace

import numpy as np

from livingness.analyses.outputs import CommandSummary
from livingness.concurrency import map_concurrently
from livingness.store.georeferencing import create_map_group
from livingness.store.multiscales import get_level_path
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH, create_pixel_arrays
from livingness.store.transaction import prepare_for_update, write_groups
from livingness.tiles.grid import TileGrid, Window

MAX_THREAD_COUNT = 10
MAX_LEVEL_CELLS = 1 << 26
"""Finer levels are omitted, which bounds the memory. A window of one is computed from `pixels` as it is needed."""
MAX_TOP_SIDE_CELLS = 256
"""The last level is the first whose sides are at most this long."""


def list_factors(shape: tuple[int, int]) -> list[int]:
    """Return the ascending cell sizes, in pixels, of the levels of a raster of `shape`. A small raster has none."""
    factors, factor = [], 1
    while max(shape) > MAX_TOP_SIDE_CELLS * factor:
        factor *= 2
        if TileGrid.from_tile_size(shape, factor).tile_count <= MAX_LEVEL_CELLS:
            factors.append(factor)
    return factors


def has_pyramid(store: Store) -> bool:
    """Return whether the single result `store` has every level."""
    return all(store.has_group(get_level_path(factor)) for factor in list_factors(store.georef.shape))


def compute_pyramid(store: Store) -> dict[int, np.ndarray]:
    """Return the depths of each level by factor. Each chunk of `pixels/depth` is read once."""
    from livingness.query.reduction import reduce_depth_array  # The viewer opens a stored pyramid without Numba.

    chunks, level_count = store.open_map("depth"), store.scores.I or 0
    if not (factors := list_factors(store.georef.shape)):
        return {}
    first_factor = factors[0]
    first_level = np.empty(store.georef.coarsen(first_factor).shape, np.uint8)

    def reduce_chunk(chunk_index: int) -> None:
        top, left, _, _ = chunks.grid.get_owned_window(chunk_index)
        cells = reduce_depth_array(chunks[chunk_index], first_factor, level_count)
        first_level[Window(top // first_factor, left // first_factor, *cells.shape).slices] = cells

    thread_count = store.directory.adapt_thread_count(min(os.process_cpu_count() or 1, MAX_THREAD_COUNT))
    map_concurrently(reduce_chunk, range(chunks.grid.tile_count), thread_count)
    levels = {first_factor: first_level}
    for factor in factors[1:]:
        source_factor = max(factor // 4, first_factor)  # 16 cells rank the coarser cells better than 4 do.
        levels[factor] = reduce_depth_array(levels[source_factor], factor // source_factor, level_count)
    return levels


def write_pyramid(store: Store, levels: dict[int, np.ndarray]) -> None:
    """Store the `levels` from `compute_pyramid`, in one commit. The errors are those of `write_groups`."""
    prepare_for_update(store)
    groups = {}
    for factor, depths in levels.items():
        array = create_pixel_arrays(depths.shape)["depth"]
        attrs = array.attrs | {"long_name": f"level, with each level's area preserved; {INVALID_DEPTH} is invalid"}
        arrays = {"depth": replace(array, values=depths, attrs=attrs)}
        groups[get_level_path(factor)] = create_map_group(store.georef.coarsen(factor), arrays, cell=factor)
    if groups:
        write_groups(store, groups)


def build_pyramid(store: Store) -> list[int]:
    """Store reduced copies of the depth raster, in the multiscales convention, unless the store has them.

    For a series, every step gets them.

    Returns
    -------
    list of int
        The side of a cell of each level, in pixels. A raster of at most 256 pixels a side has no level.

    Raises
    ------
    InputError
        If the store has no pixels or is read-only.
    """
    factors: set[int] = set()
    for step in store.steps.values() or [store]:
        prepare_for_update(step)
        if not has_pyramid(step):
            write_pyramid(step, compute_pyramid(step))
        factors.update(list_factors(step.georef.shape))
    return sorted(factors)


def summarize_pyramid(store: Store, factors: list[int]) -> CommandSummary:
    """Return the output of `livingness pyramid`."""
    if not factors:
        text = f"The raster has at most {MAX_TOP_SIDE_CELLS} pixels a side, so it needs no pyramid."
        return CommandSummary({"factors": factors}, text, location=str(store.directory))
    return CommandSummary({"factors": factors}, f"Pyramid with cells of {', '.join(map(str, factors))} pixels a side.")
