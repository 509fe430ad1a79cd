"""The overlay of two results' label maps, chunk by chunk, as runs of pixels that are in a selected substructure."""

import os
from collections.abc import Callable

import numpy as np

from livingness.concurrency import map_concurrently
from livingness.jit.decorators import kernel
from livingness.query.hierarchy import find_selected_ancestors
from livingness.query.substructures import read_label_lookup
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH

INVALID = -1
RUN_DTYPE = np.dtype([("start", "i4"), ("length", "i4"), ("earlier", "i4"), ("later", "i4")])
"""Consecutive pixels of a flattened chunk. `earlier` and `later` are 1-based indices into the selected ids, 0 for a
valid pixel in none of them, or `INVALID`. At least one of the two is positive."""
MAX_THREAD_COUNT = 8
PAINT_BATCH_SIZE = 32


class _SelectedMap:
    """Reads the chunks of one result. `lookup` maps a label to the 1-based index of its ancestor among `ids`."""

    def __init__(self, store: Store, ids: np.ndarray) -> None:
        self.labels, self._depths = store.open_map("label"), store.open_map("depth")
        self.lookup = find_selected_ancestors(read_label_lookup(store, "parent"), ids)
        self._has_invalid_pixels = store.scores.valid_pixels < store.georef.height * store.georef.width

    def read_chunk(self, chunk_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the flattened labels, `lookup`, and the flattened depths, which are empty if no pixel is invalid."""
        depths = self._depths[chunk_index].ravel() if self._has_invalid_pixels else np.frombuffer(b"", np.uint8)
        return self.labels[chunk_index].ravel(), self.lookup, depths


class Overlay:
    """The substructures `earlier_ids` and `later_ids`, with their descendants, of two stores on one grid."""

    def __init__(self, earlier: Store, earlier_ids: np.ndarray, later: Store, later_ids: np.ndarray) -> None:
        self._earlier, self._later = _SelectedMap(earlier, earlier_ids), _SelectedMap(later, later_ids)
        self.grid = self._earlier.labels.grid
        local_count = min(2 * (os.process_cpu_count() or 1), MAX_THREAD_COUNT)
        self.thread_count = max(store.directory.adapt_thread_count(local_count) for store in (earlier, later))

    def read_runs(self, chunk_index: int) -> np.ndarray:
        """Return the runs of one chunk of `grid`. It is thread-safe."""
        runs = np.empty(self.grid.get_owned_window(chunk_index).area, RUN_DTYPE)
        return runs[: _encode_runs(*self._earlier.read_chunk(chunk_index), *self._later.read_chunk(chunk_index), runs)]


@kernel
def _encode_runs(
    earlier_labels: np.ndarray,
    earlier_lookup: np.ndarray,
    earlier_depths: np.ndarray,
    later_labels: np.ndarray,
    later_lookup: np.ndarray,
    later_depths: np.ndarray,
    runs: np.ndarray,
) -> int:
    """Write the maximal runs to `runs`, and return their count. Invariant: the last run written ends at `stop`."""
    count, stop, run_earlier, run_later = 0, -1, 0, 0
    for pixel in range(len(earlier_labels)):
        if earlier_labels[pixel] | later_labels[pixel] == 0:
            continue
        earlier, later = np.int64(earlier_lookup[earlier_labels[pixel]]), np.int64(later_lookup[later_labels[pixel]])
        if earlier | later == 0:
            continue
        if len(earlier_depths) and earlier_depths[pixel] == INVALID_DEPTH:
            earlier = np.int64(INVALID)
        if len(later_depths) and later_depths[pixel] == INVALID_DEPTH:
            later = np.int64(INVALID)
        if pixel != stop or earlier != run_earlier or later != run_later:
            run = runs[count]
            run.start, run.length, run.earlier, run.later = pixel, 0, earlier, later
            count, run_earlier, run_later = count + 1, int(earlier), int(later)
        runs[count - 1].length += 1
        stop = pixel + 1
    return count


class PaintedOverlay:
    """A uint8 map whose whole chunks are computed as they are indexed, `PAINT_BATCH_SIZE` at a time.

    `classify` returns the value of each run. Every other pixel is 0. The labels are read a second time, because the
    runs of all chunks would take gigabytes.
    """

    def __init__(
        self, overlay: Overlay, classify: Callable[[np.ndarray], np.ndarray], progress: Callable[[int, int], None]
    ) -> None:
        self._overlay, self._classify, self._progress = overlay, classify, progress
        self._chunks: dict[int, np.ndarray] = {}
        self.shape = overlay.grid.height, overlay.grid.width

    def __getitem__(self, slices: tuple[slice, ...]) -> np.ndarray:
        grid = self._overlay.grid
        chunk_index = int(grid.locate_pixels(np.array(slices[0].start), np.array(slices[1].start)))
        if chunk_index not in self._chunks:
            self._progress(chunk_index, grid.tile_count)
            batch = range(grid.tile_count)[chunk_index : chunk_index + PAINT_BATCH_SIZE]
            chunks = map_concurrently(self._paint_chunk, batch, self._overlay.thread_count)
            self._chunks = dict(zip(batch, chunks, strict=True))
        return self._chunks.pop(chunk_index)

    def _paint_chunk(self, chunk_index: int) -> np.ndarray:
        runs = self._overlay.read_runs(chunk_index)
        chunk = np.zeros(self._overlay.grid.get_owned_window(chunk_index).shape, np.uint8)
        _paint_runs(runs, self._classify(runs).astype(np.uint8), chunk.ravel())
        return chunk


@kernel
def _paint_runs(runs: np.ndarray, values: np.ndarray, pixels: np.ndarray) -> None:
    """Set the `pixels` of run i to `values[i]`."""
    for index in range(len(runs)):
        for pixel in range(runs[index].start, runs[index].start + runs[index].length):
            pixels[pixel] = values[index]
