"""Images that tasks save in their checkpoints as packed parts, and that later tasks read by window."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from livingness.engine.checkpoints import CheckpointStore, get_checkpoint_name
from livingness.jit.decorators import kernel
from livingness.method.buffers import BufferPool
from livingness.method.regions import count_pixels, pack_runs
from livingness.method.threshold import find_nonzero_runs
from livingness.sources.band import FileHandles
from livingness.sources.nodata import ValidMask
from livingness.tiles.blocks import BlockGrid
from livingness.tiles.grid import Window

RUN_ROW_LENGTH = 1 << 13
"""A part may be too wide for runs, so they describe its pixels as if they were in rows of this length."""


class ImagePart(NamedTuple):
    values: np.ndarray
    """The valid nonzero values or, without `runs`, all values. Omitting zeros is faster than LZ4."""
    runs: np.ndarray | None
    valid_bits: np.ndarray | None
    """The valid mask, packed by row, or None if all pixels are valid."""


class ImageParts(NamedTuple):
    """A task's payload: the parts of its window in row-major order, for one image after another."""

    parts: list[ImagePart]


def pack_parts(values: np.ndarray, valid: ValidMask, window: Window, parts: BlockGrid) -> list[ImagePart]:
    """Return `values`, which fill `window`, cut at the edges of `parts` and packed. Valid values must be finite."""
    parts, buffers = parts.crop(window), BufferPool()
    slices = (parts.get_window(part).relative_to(window).slices for part in range(parts.block_count))
    return [_pack_part(values[each], None if valid is None else valid[each], buffers) for each in slices]


def _pack_part(values: np.ndarray, valid: ValidMask, buffers: BufferPool) -> ImagePart:
    rows = buffers.get_array("part", (-(-values.size // RUN_ROW_LENGTH), RUN_ROW_LENGTH), values.dtype)
    flat, valid_bits = rows.reshape(-1), None
    pixels = flat[: values.size].reshape(values.shape)
    pixels[:], flat[values.size :] = values, 0
    if valid is not None and not valid.all():
        np.copyto(pixels, 0, where=~valid)
        valid_bits = np.packbits(valid, axis=1)
    runs = find_nonzero_runs(rows, buffers)
    if runs.nbytes + count_pixels(runs) * values.itemsize >= values.nbytes:
        return ImagePart(pixels.copy(), None, valid_bits)
    return ImagePart(pack_runs(flat, runs), runs, valid_bits)


def _unpack_part(part: ImagePart, shape: tuple[int, int], buffers: BufferPool) -> np.ndarray:
    """Return the values of `part`, which may be a view of `buffers`."""
    if part.runs is None:
        return part.values
    values = buffers.get_array("part", shape, part.values.dtype)
    values.view(np.uint8).fill(0)
    _unpack_values(part.values, part.runs, values.reshape(-1))
    return values


@kernel
def _unpack_values(packed: np.ndarray, runs: np.ndarray, values: np.ndarray) -> None:
    """Copy the `packed` values of `runs` to their pixels in `values`, whose rows have `RUN_ROW_LENGTH` pixels."""
    for index in range(len(runs)):
        run = runs[index]
        source, target = np.uint64(run.value_offset), np.uint64(run.row * RUN_ROW_LENGTH + run.start)
        for step in range(np.uint64(run.stop - run.start)):
            values[target + step] = packed[source + step]


@dataclass(frozen=True)
class StagedImage:
    """The `PixelReader` of an image whose block i of `windows` is in task `first_task + i` of a stage."""

    checkpoints: CheckpointStore
    stage_name: str
    first_task: int
    windows: BlockGrid
    parts: BlockGrid
    """The grid that was given to `pack_parts`."""
    image_index: int = 0
    """The position of this image among those of a payload."""

    def read(self, window: Window, out: np.ndarray, handles: FileHandles | None = None) -> ValidMask:
        valid, buffers = None, BufferPool()
        for parts in self.checkpoints.map(
            lambda block: self._load_parts(block, window), self.windows.find_blocks(window)
        ):
            for part_window, part in parts:
                overlap = part_window.intersect(window)
                assert overlap is not None
                source, target = overlap.relative_to(part_window).slices, overlap.relative_to(window).slices
                out[target] = _unpack_part(part, part_window.shape, buffers)[source]
                if part.valid_bits is not None:
                    valid = np.ones(window.shape, np.bool_) if valid is None else valid
                    valid[target] = np.unpackbits(part.valid_bits, axis=1).view(np.bool_)[source]
        return valid

    def describe(self) -> list[Any]:
        return []

    def _load_parts(self, block: int, window: Window) -> list[tuple[Window, ImagePart]]:
        """Return the parts of `block` that intersect `window`, with their windows."""
        block_window = self.windows.get_window(block)
        parts, overlap = self.parts.crop(block_window), block_window.intersect(window)
        assert overlap is not None
        rows = parts.find_rows(overlap)
        if overlap.width == block_window.width:  # The rows are consecutive, so they take one read.
            rows = [range(rows[0].start, rows[-1].stop)]
        name, offset = (
            get_checkpoint_name(self.stage_name, self.first_task + block),
            self.image_index * parts.block_count,
        )
        return [
            (parts.get_window(index), part)
            for row in rows
            for index, part in zip(
                row,
                self.checkpoints.load_items(name, "parts", ImagePart, range(offset + row.start, offset + row.stop)),
                strict=True,
            )
        ]
