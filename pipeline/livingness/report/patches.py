"""Full-resolution patches of the reduced maps, around the substructures that the report lists."""

from collections import defaultdict
from typing import TypedDict

import numpy as np

from livingness.concurrency import map_with_prefetch
from livingness.query.hierarchy import find_selected_ancestors
from livingness.query.substructures import iter_table_chunks, read_label_lookup
from livingness.rendering.colormaps import create_depth_palette
from livingness.rendering.images import encode_map_image
from livingness.rendering.viewport import Viewport
from livingness.report.maps import encode_index_grid
from livingness.report.substructures import SubstructureRow, TopSubstructures
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH
from livingness.tiles.grid import TileGrid, Window

PATCH_SIDE = 256
"""In pixels. It divides the side of a chunk."""
MAX_PATCH_COUNT = 760
MIN_MARGIN = 96
"""In pixels: half of what a wide map shows of a small selected substructure's surroundings."""
MARGIN_FRACTION = 0.7


class Patch(TypedDict):
    """A window of the raster, serialized as JSON for `substructures.js`."""

    top: int
    left: int
    height: int
    width: int
    levels: str
    centroids: str
    """These two are image URLs."""
    index_grid: str
    """For each pixel, as `Tooltips.index_grid`."""


def render_patches(store: Store, viewport: Viewport, top: TopSubstructures, max_bytes: int) -> list[Patch]:
    """Return patches for `top.listed`, in order of priority, until their images and indices total `max_bytes`."""
    grid = TileGrid.from_tile_size(store.georef.shape, PATCH_SIDE)
    patch_indices = _rank_patches(grid, top.listed)[:MAX_PATCH_COUNT]
    depths, labels = store.open_map("depth"), store.open_map("label")
    windows_by_chunk = defaultdict(list)
    for window in map(grid.get_owned_window, patch_indices):
        (chunk_index,) = labels.grid.find_tiles(window)
        windows_by_chunk[chunk_index].append(window)
    top_ids = np.array([row["id"] for row in top.rows])
    index_by_label = find_selected_ancestors(read_label_lookup(store, "parent"), top_ids)
    centroids = _read_centroids(store, grid, patch_indices)
    centroid_chunks = labels.grid.locate_pixels(centroids[:, 0], centroids[:, 1])
    order = np.lexsort((centroids[:, 2], centroid_chunks))  # The deepest centroid at a pixel is painted last.
    centroids, centroid_chunks = centroids[order], centroid_chunks[order]
    palette = create_depth_palette(store.scores.I or 0)

    def render_chunk(chunk_index: int) -> dict[Window, Patch]:
        chunk_window, patches = labels.grid.get_owned_window(chunk_index), {}
        chunk_depths, chunk_labels = depths[chunk_index], labels[chunk_index]
        chunk_centroids = np.where(chunk_depths == INVALID_DEPTH, chunk_depths, np.uint8(0))
        rows, cols, levels = centroids[slice(*np.searchsorted(centroid_chunks, [chunk_index, chunk_index + 1]))].T
        chunk_centroids[rows - chunk_window.top, cols - chunk_window.left] = levels
        for window in windows_by_chunk[chunk_index]:
            slices = window.relative_to(chunk_window).slices
            patches[window] = Patch(
                top=window.top,
                left=window.left,
                height=window.height,
                width=window.width,
                levels=encode_map_image(viewport, chunk_depths[slices], palette, 1)["url"],
                centroids=encode_map_image(viewport, chunk_centroids[slices], palette, 1)["url"],
                index_grid=encode_index_grid(index_by_label[chunk_labels[slices]]),
            )
        return patches

    with map_with_prefetch(render_chunk, list(windows_by_chunk), store.prefetch_count) as results:
        patch_by_window = {window: patch for patches in results for window, patch in patches.items()}
    patches = [patch_by_window[grid.get_owned_window(index)] for index in patch_indices]
    total_bytes = np.cumsum([len(str(patch)) for patch in patches])
    return patches[: np.searchsorted(total_bytes, max_bytes, "right")]


def _rank_patches(grid: TileGrid, rows: list[SubstructureRow]) -> list[int]:
    """Return the indices of the patches of `grid` that cover `rows`, with a margin, without duplicates.

    Substructures that need few patches come first. One that needs very many is legible on the reduced map.
    """

    def find_patches(row: SubstructureRow, has_margin: bool) -> list[int]:
        height, width = row["row_max"] + 1 - row["row_min"], row["col_max"] + 1 - row["col_min"]
        margin = max(MIN_MARGIN, min(round(MARGIN_FRACTION * max(height, width)), PATCH_SIDE)) * has_margin
        window = Window(row["row_min"] - margin, row["col_min"] - margin, height + 2 * margin, width + 2 * margin)
        clipped_window = window.intersect(Window(0, 0, grid.height, grid.width))
        assert clipped_window
        return grid.find_tiles(clipped_window)

    # A margin counts double, so that it follows the patches of a somewhat larger substructure itself.
    groups = [
        (len(indices) * (1 + has_margin), indices)
        for has_margin in (False, True)
        for indices in (find_patches(row, has_margin) for row in rows)
    ]
    return list(dict.fromkeys(index for _, indices in sorted(groups, key=lambda group: group[0]) for index in indices))


def _read_centroids(store: Store, grid: TileGrid, patch_indices: list[int]) -> np.ndarray:
    """Return the (row, column, level) of the centroids in the patches `patch_indices`."""
    is_patched = np.zeros(grid.tile_count, bool)
    is_patched[patch_indices] = True
    batches = []
    for chunk in iter_table_chunks(store, "row", "col", "level"):
        rows, cols = (chunk["row"] + 0.5).astype(int), (chunk["col"] + 0.5).astype(int)
        centroids = np.column_stack([rows, cols, chunk["level"].clip(max=INVALID_DEPTH - 1)])
        batches.append(centroids[is_patched[grid.locate_pixels(rows, cols)]])
    return np.concatenate(batches)
