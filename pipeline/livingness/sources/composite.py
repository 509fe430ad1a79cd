"""`input.composite`: the median or mean of each pixel over the files and dates that cover it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from livingness.sources.band import Band, FileHandles
from livingness.sources.masks import RasterMask
from livingness.sources.mosaic import read_band
from livingness.sources.nodata import ValidMask, intersect_masks
from livingness.sources.reduction import compute_medians, insert_image
from livingness.tiles.blocks import BlockedWindow, BlockGrid
from livingness.tiles.grid import Window

DTYPE, COUNT_DTYPE = np.dtype("f4"), np.dtype("u2")
BYTES_PER_TILE_PIXEL, MIN_TASK_BYTES = 8, 4 << 20
"""A task may use this much memory. It is less than segmenting a tile may use."""
WORK_BYTES_PER_PIXEL = 24
"""For one decoded image with its mask, the counts and the result."""
MAX_BLOCK_PIXELS = 1 << 22


class Observation(NamedTuple):
    """One date of one file, with its own mask. `window` and `mask` are on the composite's grid."""

    band: Band
    window: Window
    mask: RasterMask | None

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        """Fill `out` with the stored values in `window`, which lies within `self.window`. Return the valid pixels."""
        valid = read_band(self.band, window.relative_to(self.window), out, handles)
        return intersect_masks(valid, self.mask.read(window, handles) if self.mask else None)

    def iter_bands(self) -> Iterator[tuple[Band, Window]]:
        """Yield the band and its mask's, each with its window."""
        yield self.band, self.window
        if self.mask:
            yield from zip(self.mask.mosaic.bands, self.mask.mosaic.windows, strict=True)


class CompositeLayout(NamedTuple):
    blocks: BlockGrid
    """The windows that are reduced one at a time."""
    is_staged: bool
    """Whether `blocks` cut the inputs' units of decoding, because whole units of all dates would not fit in memory."""
    task_bytes: int


type ObservationReader = Callable[[int, Window, np.ndarray], ValidMask]
"""Does what `Observation.read` does, for the observation of the given index."""


@dataclass(frozen=True)
class Composite:
    """`observations` are in date order, and each intersects `extent`."""

    observations: tuple[Observation, ...]
    extent: Window
    is_median: bool
    min_count: int
    _layouts: dict[int, CompositeLayout] = field(default_factory=dict, compare=False)

    @cached_property
    def layer_indices(self) -> list[int]:
        """For each observation, a layer of the stack. Those in one layer do not overlap, as the tiles of one date."""
        window_indices = {window: index for index, window in enumerate({each.window for each in self.observations})}
        top, left, height, width = np.array(list(window_indices)).T
        layer_counts, layers = np.zeros(len(window_indices), int), []
        for window in (observation.window for observation in self.observations):
            overlaps = (top < window.bottom) & (top + height > window.top)
            overlaps &= (left < window.right) & (left + width > window.left)
            layers.append(int(layer_counts[overlaps].max()))
            layer_counts[window_indices[window]] = layers[-1] + 1
        return layers

    @property
    def layer_count(self) -> int:
        """An upper bound on the number of observations of a pixel."""
        return max(self.layer_indices) + 1

    @cached_property
    def date_groups(self) -> list[range]:
        """The observations, by index, in runs that are decoded together because their chunks span several dates."""

        def get_key(index: int) -> Hashable:
            band = self.observations[index].band
            return index if band.date_block is None else (band.name, band.selected_path, band.date_block)

        groups = [list(indices) for _, indices in groupby(range(len(self.observations)), get_key)]
        return [range(group[0], group[-1] + 1) for group in groups]

    @cached_property
    def _sorts_stored_values(self) -> bool:
        """Whether the layers hold stored values as float32, instead of physical ones as float64, which sort slower."""
        bands = [observation.band for observation in self.observations]
        has_one_scale = len({(band.scale, band.offset) for band in bands}) == 1
        return self.is_median and has_one_scale and all(np.can_cast(band.dtype, DTYPE) for band in bands)

    @property
    def _layer_dtype(self) -> np.dtype:
        return DTYPE if self._sorts_stored_values else np.dtype("f8")

    def get_layout(self, tile_pixel_count: int) -> CompositeLayout:
        """Return blocks whose memory is bounded by that of a tile of `tile_pixel_count` pixels."""
        if tile_pixel_count not in self._layouts:
            self._layouts[tile_pixel_count] = self._create_layout(tile_pixel_count)
        return self._layouts[tile_pixel_count]

    def _create_layout(self, tile_pixel_count: int) -> CompositeLayout:
        task_bytes = max(tile_pixel_count * BYTES_PER_TILE_PIXEL, MIN_TASK_BYTES)
        stack_bytes = (self.layer_count if self.is_median else 1) * self._layer_dtype.itemsize
        group_bytes = max(len(group) * self.observations[group[0]].band.dtype.itemsize for group in self.date_groups)
        max_area = max(1, task_bytes // (stack_bytes + group_bytes + WORK_BYTES_PER_PIXEL))
        images = (
            BlockedWindow(window, window.shape)
            if band.is_sequential
            else BlockedWindow(window, band.block_shape, band.block_top)
            for observation in self.observations
            for band, window in observation.iter_bands()
        )
        finest = BlockGrid.from_images(self.extent, images)
        is_staged = finest.max_shape[0] * finest.max_shape[1] > max_area
        if is_staged:
            finest = BlockGrid.from_images(self.extent, [])
        return CompositeLayout(finest.merge_blocks(min(max_area, MAX_BLOCK_PIXELS)), is_staged, task_bytes)

    def create_reader(self, handles: FileHandles) -> ObservationReader:
        """Return a reader that keeps only one observation's files open in `handles`, however many there are."""
        open_names: list[str] = []

        def read_observation(index: int, window: Window, out: np.ndarray) -> ValidMask:
            observation = self.observations[index]
            if observation.band.files and open_names != [observation.band.name]:
                handles.close()
                open_names[:] = [observation.band.name]
            return observation.read(window, out, handles)

        return read_observation

    def reduce(self, window: Window, read: ObservationReader) -> tuple[np.ndarray, np.ndarray]:
        """Return the composite in `window`, with NaN for an invalid pixel, and the count of valid observations."""
        parts = {index: part for index, each in enumerate(self.observations) if (part := each.window.intersect(window))}
        used_layers = sorted({self.layer_indices[index] for index in parts})
        positions = {layer: position * self.is_median for position, layer in enumerate(used_layers)}
        layers = np.empty((max(positions.values(), default=0) + 1, window.area), self._layer_dtype)
        if not self.is_median or any(part != window for part in parts.values()) or not parts:
            layers[:] = np.inf if self.is_median else 0
        counts, buffer = np.zeros(window.area, COUNT_DTYPE), np.empty(window.area * 8, np.uint8)
        for index, part in parts.items():
            band, position = self.observations[index].band, part.relative_to(window)
            values = buffer.view(band.dtype)[: part.area].reshape(part.shape)
            valid = read(index, part, values)
            insert_image(
                values,
                None if valid is None else np.ascontiguousarray(valid),
                1.0 if self._sorts_stored_values else float(band.scale),
                0.0 if self._sorts_stored_values else float(band.offset),
                not self.is_median,
                layers[positions[self.layer_indices[index]]],
                counts,
                position.top * window.width + position.left,
                window.width,
            )
        result = np.empty(window.area, DTYPE)
        if self._sorts_stored_values:
            band = self.observations[0].band
            compute_medians(layers, counts, result, float(band.scale), float(band.offset))
        elif self.is_median:
            compute_medians(layers, counts, result)
        else:
            with np.errstate(all="ignore"):
                np.divide(layers[0], counts, out=result, casting="same_kind")
        np.putmask(result, counts < self.min_count, np.nan)
        return result.reshape(window.shape), counts.reshape(window.shape)
