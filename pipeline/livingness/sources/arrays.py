"""Bands of arrays that a Python caller gives, and their reader."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from livingness.errors import InputError
from livingness.geo.georeference import Georeference
from livingness.sources.band import Band, FileHandles, PixelReader
from livingness.sources.nodata import Validity, ValidMask, intersect_masks
from livingness.sources.pixel_values import GRAY_SCALE, convert_to_gray, get_gray_dtype, get_working_dtype
from livingness.sources.selector import BandSelector
from livingness.tiles.grid import Window

type Decoder = Callable[[np.ndarray, np.ndarray], ValidMask]
"""Writes a window of an array to its second argument as stored values, and returns the valid pixels."""


@dataclass(eq=False)
class ArrayReader:
    """Reads a caller's array. A task never computes a Dask array: it gets `staged_copy` or a preloaded window."""

    pixels: Any
    """Of shape (rows, columns), or (3, rows, columns) for color. None in a worker that does not need it."""
    decode: Decoder
    description: list[Any] = field(default_factory=list)
    dates_per_chunk: int = 1
    """The number of a composite's dates that Dask computes together."""
    staged_copy: PixelReader | None = None
    """Set by a run that has copied the pixels to its checkpoints."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def is_dask(self) -> bool:
        return hasattr(self.pixels, "dask")

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        if self.staged_copy:
            return self.staged_copy.read(window, out, handles)
        if preloaded := handles.preloaded.get(self.key):
            return self.decode(preloaded[1][(..., *window.relative_to(preloaded[0]).slices)], out)
        return self.decode(self.pixels[(..., *window.slices)], out)

    def describe(self) -> list[Any]:
        return self.description

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"pixels": None} if self.staged_copy or self.is_dask else {})


def _decode_array(validity: Validity, values: np.ndarray, out: np.ndarray) -> ValidMask:
    is_masked = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    values = np.ma.getdata(values)
    if values.ndim == 2:
        out[:] = values
        return intersect_masks(validity.compute_mask(out), None if is_masked is None else ~is_masked)
    valid = convert_to_gray(values, validity.nodata, out)
    return intersect_masks(valid, None if is_masked is None else np.asarray(~is_masked.all(axis=0)))


def create_array_band(data: Any, selector: BandSelector) -> Band:
    """Return `data` as a band. Its shape is (rows, columns), with RGB or RGBA last, or with `selector.band` first."""
    name = "The array" if selector.key == "input" else f"The array of {selector.key}"
    array = data if hasattr(data, "dask") else np.asanyarray(data)
    dtype = get_working_dtype(name, array.dtype)
    if array.ndim == 3 and (selector.band or array.shape[0] == 1):
        array = array[selector.choose_band(name, len(array), [])]
    elif array.ndim == 3 and array.shape[2] in (3, 4):
        colors = np.moveaxis(array, 2, 0)
        array = (
            np.ma.masked_where(np.broadcast_to(colors[3] == 0, colors[:3].shape), colors[:3], False)
            if len(colors) == 4
            else colors
        )
    elif array.ndim != 2:
        raise InputError(f"{name} has shape {array.shape}. Give rows by columns, or rows by columns by RGB.")
    validity, reason = Validity(selector.get_nodata_values(name, dtype, [])), "a bare array has no geotransform"
    georef = Georeference.without_position(array.shape[-2], array.shape[-1], reason)
    band = Band(name, ArrayReader(array, partial(_decode_array, validity)), georef, dtype, validity)
    if array.ndim == 2:
        return band
    return replace(band, dtype=get_gray_dtype(dtype), scale=GRAY_SCALE, is_color=True)
