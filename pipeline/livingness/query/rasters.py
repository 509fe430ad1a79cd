"""A store's rasters as filtered, cropped views that are read one chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from livingness.concurrency import PREFETCH_CHUNK_COUNT, map_with_prefetch
from livingness.errors import InputError
from livingness.geo.georeference import Georeference
from livingness.method.scores import SCORE_DESCRIPTIONS
from livingness.query.filters import SubstructureFilter
from livingness.query.hierarchy import find_selected_ancestor_ids
from livingness.query.reduction import reduce_depth_blocks
from livingness.query.substructures import read_label_lookup
from livingness.store.arrays import MAP_CHUNK_SIDE
from livingness.store.chunk_reader import ChunkedMap
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH, Shares
from livingness.tiles.grid import TileGrid, Window


@dataclass(frozen=True)
class RasterView:
    """A lazily read `window` of the raster whose georeference is `source_georef`."""

    source_georef: Georeference
    window: Window
    band_names: tuple[str, ...]
    dtype: str
    read_window: Callable[[Window], np.ndarray]
    """Returns a (band, row, column) array for a window of the source raster that lies within one chunk."""
    nodata: float | None = None
    level_count: int | None = None
    """The number of levels if the values are depths, and otherwise None."""
    progress: Callable[[int, int], None] = lambda done_count, total_count: None
    """Called with the number of rows read and the total."""
    prefetch_count: int = PREFETCH_CHUNK_COUNT

    @property
    def georef(self) -> Georeference:
        """The georeference of the view."""
        return self.source_georef.crop(*self.window)

    def read_blocks(self) -> AbstractContextManager[Iterator[tuple[Window, np.ndarray]]]:
        """Return a context that yields, for each stored chunk, its window within the view and its values there."""
        window, chunk_grid = self.window, TileGrid.from_tile_size(self.source_georef.shape, MAP_CHUNK_SIDE)

        def iter_block_windows() -> Iterator[Window]:
            for chunk_index in chunk_grid.find_tiles(window):
                block_window = window.intersect(chunk_grid.get_owned_window(chunk_index))
                assert block_window
                self.progress(block_window.top - window.top, window.height)
                yield block_window

        def read_block(block_window: Window) -> tuple[Window, np.ndarray]:
            return block_window.relative_to(window), self.read_window(block_window).astype(self.dtype, copy=False)

        return map_with_prefetch(read_block, iter_block_windows(), self.prefetch_count)


def query_label(store: Store, selection: SubstructureFilter) -> RasterView:
    """Return the id of the deepest substructure that matches `selection` at each pixel, or 0."""
    labels, label_filter = store.open_map("label"), _create_label_filter(store, selection)

    def read_window(window: Window) -> np.ndarray:
        block = _read_chunk_window(labels, window)
        return block if label_filter is None else label_filter[block]

    window = selection.compute_window(store.georef)
    return RasterView(store.georef, window, ("label",), "uint32", read_window, 0, prefetch_count=store.prefetch_count)


def query_depth(store: Store, selection: SubstructureFilter) -> RasterView:
    """Return the level of the deepest substructure that matches `selection` at each pixel, or 0."""
    depths, labels = store.open_map("depth"), store.open_map("label")
    depth_by_label = None
    if (label_filter := _create_label_filter(store, selection)) is not None:
        depth_by_label = read_label_lookup(store, "level").clip(max=INVALID_DEPTH - 1).astype(np.uint8)[label_filter]

    def read_window(window: Window) -> np.ndarray:
        block = _read_chunk_window(depths, window)
        if depth_by_label is None:
            return block
        return np.where(block == INVALID_DEPTH, block, depth_by_label[_read_chunk_window(labels, window)])

    window = selection.compute_window(store.georef)
    return RasterView(
        store.georef,
        window,
        ("depth",),
        "uint8",
        read_window,
        INVALID_DEPTH,
        store.scores.I or 0,
        prefetch_count=store.prefetch_count,
    )


def _read_chunk_window(chunks: ChunkedMap, window: Window) -> np.ndarray:
    """Return `window`, which must lie within one chunk, as a single band."""
    (chunk_index,) = chunks.grid.find_tiles(window)
    return chunks[chunk_index][None, *window.relative_to(chunks.grid.get_owned_window(chunk_index)).slices]


def _create_label_filter(store: Store, selection: SubstructureFilter) -> np.ndarray | None:
    """Return a lookup from each label to its nearest matching ancestor, or None if no column filter is set."""
    column_filter = selection.drop_bbox()
    return find_selected_ancestor_ids(store, column_filter.select_ids(store)) if column_filter.active_names else None


def query_grid(store: Store, selection: SubstructureFilter) -> RasterView:
    """Return each grid cell's shares of S, D and LR. Raises InputError for any filter other than `bbox`."""
    dtype = "int32" if (store.scores.LR or 0) <= np.iinfo(np.int32).max else "float64"
    return _create_cell_view(store, selection, "grid", store.read_columns("grid", *Shares._fields), dtype, None)


def query_local(store: Store, selection: SubstructureFilter) -> RasterView:
    """Return each cell zone's own scores and `partial` flag. Raises InputError for any filter other than `bbox`."""
    is_partial = read_partial_cells(store)
    bands = store.read_columns("local", *SCORE_DESCRIPTIONS) | {"partial": is_partial}
    if "stability" in store.attrs["job"]:
        bands |= store.read_columns("local", "small_share", "LR_mean", "LR_low", "LR_high", "scored_share")
    return _create_cell_view(store, selection, "local", bands, "float64", np.nan)


def read_partial_cells(store: Store) -> np.ndarray:
    """Return a mask of the cells of `local` that the raster covers only in part.

    Raises InputError if the zones of `store` are not cells.
    """
    if not store.has_group("local") and not store.is_series:
        raise InputError(f"{store.directory} has no local scores. Run its job with zones: {{cell: N}}.")
    shape = store.open_array("local", "LR").shape
    return store.read_columns("zones", "partial")["partial"].reshape(shape)


def _create_cell_view(
    store: Store,
    selection: SubstructureFilter,
    group: str,
    bands: dict[str, np.ndarray],
    dtype: str,
    nodata: float | None,
) -> RasterView:
    selection.validate_supported(group, "bbox")
    cell_size = store.get_group_attrs(group)["cell"]

    def read_window(window: Window) -> np.ndarray:
        return np.stack([band[window.slices] for band in bands.values()])

    window = selection.compute_window(store.georef, cell_size)
    return RasterView(store.georef.coarsen(cell_size), window, tuple(bands), dtype, read_window, nodata)


def reduce_depth(depths: RasterView, factor: int) -> np.ndarray:
    """Return the uint8 depths of cells of `factor` pixels a side, as `query.reduction` defines them."""
    with depths.read_blocks() as blocks:
        bands = ((window, block[0]) for window, block in blocks)
        return reduce_depth_blocks(bands, depths.window.shape, factor, depths.level_count or 0)


def downsample_depth(depths: RasterView, max_side: int) -> tuple[np.ndarray, Georeference]:
    """Return `reduce_depth` with at most `max_side` cells a side, and the georeference of the result."""
    factor = -(-max(depths.georef.shape) // max_side)
    return reduce_depth(depths, factor), depths.georef.coarsen(factor)
