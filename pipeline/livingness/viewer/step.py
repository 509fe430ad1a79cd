"""Window reads of one result at any zoom: its depths through the pyramid, and its source values."""

import logging
import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

import numpy as np

from livingness.analyses.pyramid import compute_pyramid, has_pyramid, list_factors, write_pyramid
from livingness.errors import InputError, LivingnessError
from livingness.filesystem.urls import is_url
from livingness.query.job_paths import get_file_name, list_path_candidates
from livingness.store.arrays import MAP_CHUNK_SIDE
from livingness.store.chunk_reader import StoreReplacedError
from livingness.store.metadata import get_top_group
from livingness.store.multiscales import PYRAMID_GROUP, get_level_path
from livingness.store.reader import Store
from livingness.tiles.grid import TileGrid, Window
from livingness.viewer.memo import Memo

log = logging.getLogger("livingness")

CACHED_CHUNK_COUNT = 32
MAX_PROMPT_PYRAMID_PIXELS = 1 << 25
"""The pyramid of a raster up to this size takes too little time to need a preview."""


class InputReader(Protocol):
    """The input of a store, as `engine.stored_input.StoredInput` provides it."""

    @property
    def block_width(self) -> int: ...

    def read_values(self, window: Window) -> np.ndarray: ...


InputOpener = Callable[[Store, Callable[[str], str]], InputReader]
"""The signature of `engine.stored_input.open_stored_input`."""


class StepReader:
    """Reads the single result `store`, from any thread. It appends the thread that stores its pyramid to `writers`.

    `memo` holds what depends only on the result, and `layer_memo` what an analysis can change.
    """

    def __init__(self, store: Store, open_input: InputOpener, writers: list[threading.Thread]) -> None:
        self.store, self.georef, self.memo = store, store.georef, Memo()
        self._checksums, self.layer_memo = self._get_checksums(), Memo()
        self._open_input, self._writers = open_input, writers
        # The cache must not refer to `self`: a cycle would keep the chunks of a discarded step until a collection.
        self._read_chunk = lru_cache(CACHED_CHUNK_COUNT)(lambda path, index: store.chunk_reader.read_chunk(path, index))

    def reload(self) -> None:
        """Read the store's root again, and discard the cached layers if an analysis has run since."""
        self.store.reload()
        if (checksums := self._get_checksums()) != self._checksums:
            self._checksums, self.layer_memo = checksums, Memo()
            self._read_chunk.cache_clear()

    def _get_checksums(self) -> dict[str, str]:
        checksums = self.store.chunk_reader.checksums
        return {path: text for path, text in checksums.items() if get_top_group(path) != PYRAMID_GROUP}

    def read_window(self, path: str, window: Window) -> np.ndarray:
        """Return `window`, which must lie within the stored map at `path`."""
        document = self.store.chunk_reader.members[path]
        grid = TileGrid.from_tile_size(document["shape"], MAP_CHUNK_SIDE)
        values = np.empty(window.shape, document["data_type"])
        for chunk_index in grid.find_tiles(window):
            chunk_window = grid.get_owned_window(chunk_index)
            overlap = window.intersect(chunk_window)
            assert overlap
            chunk = self._read_chunk(path, grid.get_position(chunk_index))
            values[overlap.relative_to(window).slices] = chunk[overlap.relative_to(chunk_window).slices]
        return values

    def scale_window(self, window: Window, factor: int, source_factor: int = 1) -> Window:
        """Return the cells of `source_factor` pixels that make up `window`, which is in cells of `factor` pixels."""
        grid = TileGrid.from_tile_size(self.georef.shape, source_factor)
        scaled = Window(*(value * (factor // source_factor) for value in window))
        overlap = scaled.intersect(Window(0, 0, grid.row_count, grid.column_count))
        assert overlap
        return overlap

    @property
    def needs_preview(self) -> bool:
        """Whether `load_pyramid` will take seconds."""
        if "pyramid" in self.memo or not self.store.has_group("pixels") or has_pyramid(self.store):
            return False
        return self.georef.height * self.georef.width > MAX_PROMPT_PYRAMID_PIXELS

    def load_pyramid(self) -> dict[int, np.ndarray]:
        """Compute the pyramid unless it is stored, and return the levels that are in memory, by factor."""
        return self.memo.get_value("pyramid", self._build_pyramid)

    def _build_pyramid(self) -> dict[int, np.ndarray]:
        if not self.store.has_group("pixels") or has_pyramid(self.store):
            return {}
        levels = compute_pyramid(self.store)
        writer = threading.Thread(target=self._store_pyramid, args=(levels,), name="livingness-pyramid", daemon=True)
        writer.start()
        self._writers.append(writer)
        return levels

    def _store_pyramid(self, levels: dict[int, np.ndarray]) -> None:
        try:
            write_pyramid(self.store, levels)
        except (LivingnessError, OSError) as error:
            log.warning("The pyramid stays in memory, and will be computed again next time: %s", error)
        else:
            levels.clear()

    def read_depths(self, window: Window, factor: int) -> np.ndarray:
        """Return the reduced depths in `window`, which is in cells of `factor` pixels. `factor` is a power of two."""
        source_factor = max(each for each in (1, *list_factors(self.georef.shape)) if each <= factor)
        source_window = self.scale_window(window, factor, source_factor)
        if source_factor > 1 and (level := self.load_pyramid().get(source_factor)) is not None:
            depths = level[source_window.slices]
        else:
            depths = self.read_window(f"{get_level_path(source_factor)}/depth", source_window)
        if source_factor == factor:
            return depths
        from livingness.query.reduction import (
            reduce_depth_array,
        )  # It imports Numba, which the first map does not need.

        return reduce_depth_array(depths, factor // source_factor, self.store.scores.I or 0)

    @property
    def overview_cell_size(self) -> int:
        return self.store.get_group_attrs("overview")["cell"]

    def read_overview(self) -> np.ndarray:
        """Return the largest valid value in each cell of `overview_cell_size` pixels."""
        return self.store.read_columns("overview", "light")["light"]

    def load_input(self) -> InputReader | str:
        """Return the store's input, or the reason why it cannot be read."""

        def open_input() -> InputReader | str:
            try:
                return self._open_input(self.store, self._resolve_path)
            except StoreReplacedError:
                raise
            except (LivingnessError, OSError) as error:
                return str(error)

        return self.memo.get_value("input", open_input)

    def _resolve_path(self, stored_path: str) -> str:
        """Refuse a URL on another server than the store's, so that a store cannot direct requests elsewhere."""
        if is_url(stored_path) and _get_origin(stored_path) != _get_origin(self.store.directory.url):
            raise InputError(f"The input {get_file_name(stored_path)} is on another server than the store.")
        candidates = list_path_candidates(self.store, stored_path)
        return next(filter(os.path.exists, candidates), candidates[0])


def _get_origin(url: str) -> list[str]:
    """Return the scheme and, for HTTP, the host. All buckets of an object store share one endpoint."""
    return url.split("/")[: 3 if url.startswith(("http://", "https://")) else 1]
