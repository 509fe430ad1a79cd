"""Bands on one grid, read as one raster. A single file is a mosaic of one."""

from dataclasses import dataclass, replace

import numpy as np

from livingness.errors import InputError
from livingness.geo.alignment import locate_on_grid
from livingness.geo.georeference import Georeference
from livingness.jit.decorators import kernel
from livingness.sources.band import Band, FileHandles
from livingness.sources.nodata import ValidMask, intersect_masks
from livingness.sources.selector import COMPOSITE_ADVICE
from livingness.tiles.grid import Window


@dataclass(frozen=True)
class Mosaic:
    """`bands[i]` occupies `windows[i]` of `georef`. A pixel in no band is invalid."""

    bands: tuple[Band, ...]
    windows: tuple[Window, ...]
    georef: Georeference

    @classmethod
    def from_bands(cls, bands: list[Band]) -> Mosaic:
        """Return the mosaic over the bounding box of `bands`. Raises `InputError` if they are incompatible."""
        first = bands[0]
        for band in bands[1:]:
            if not first.georef.has_position:
                raise InputError(
                    f"{first.name} and {band.name} cannot be mosaicked. The first has no position on the Earth: "
                    f"{first.georef.no_position_reason}. Name one file."
                )
            if (band.dtype, band.scale, band.offset) != (first.dtype, first.scale, first.offset):
                raise InputError(
                    f"{band.name} holds {_describe_encoding(band)} but {first.name} holds "
                    f"{_describe_encoding(first)}. Use files of one product and version."
                )
        return cls.from_aligned_bands(bands)

    @classmethod
    def from_aligned_bands(cls, bands: list[Band]) -> Mosaic:
        """Like `from_bands`, but check only that `bands` are on one grid. Only a composite can read such a mosaic."""
        first = bands[0]
        windows = [locate_on_grid(band.name, band.georef, first.name, first.georef) for band in bands]
        top, left = min(window.top for window in windows), min(window.left for window in windows)
        bottom, right = max(window.bottom for window in windows), max(window.right for window in windows)
        georef = first.georef.crop(top, left, bottom - top, right - left)
        return cls(tuple(bands), tuple(window.translate(-top, -left) for window in windows), georef)

    @property
    def dtype(self) -> np.dtype:
        return self.bands[0].dtype

    def align_to(self, georef: Georeference, name: str) -> Mosaic:
        """Return these pixels on `georef`, the grid of the raster `name`, without the bands outside it."""
        band_window = locate_on_grid(self.bands[0].name, self.georef, name, georef)
        extent = Window(0, 0, *georef.shape)
        windows = [window.translate(band_window.top, band_window.left) for window in self.windows]
        retained_indices = [index for index, window in enumerate(windows) if window.intersect(extent)]
        if not retained_indices:
            raise InputError(f"{self.bands[0].name} does not overlap {name}.")
        return replace(
            self,
            bands=tuple(self.bands[index] for index in retained_indices),
            windows=tuple(windows[index] for index in retained_indices),
            georef=georef,
        )

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        """Fill `out` with the stored values in `window`, and return the valid pixels. Overlapping bands must agree."""
        parts = [
            (band, band_window, overlap)
            for band, band_window in zip(self.bands, self.windows, strict=True)
            if (overlap := band_window.intersect(window))
        ]
        if len(parts) == 1 and parts[0][2] == window:
            return read_band(parts[0][0], window.relative_to(parts[0][1]), out, handles)
        valid = np.zeros(window.shape, np.bool_)
        for index, (band, band_window, overlap) in enumerate(parts):
            target, is_filled = out[overlap.relative_to(window).slices], valid[overlap.relative_to(window).slices]
            overlapping_bands = [other for other, _, other_overlap in parts[:index] if other_overlap.intersect(overlap)]
            values = np.empty(overlap.shape, out.dtype) if overlapping_bands else target
            band_valid = read_band(band, overlap.relative_to(band_window), values, handles)
            is_valid = True if band_valid is None else band_valid
            if overlapping_bands:
                if ((values != target) & is_filled & is_valid).any():
                    raise InputError(
                        f"{overlapping_bands[0].name} and {band.name} overlap with different values. "
                        f"Name the files of one date.{COMPOSITE_ADVICE}"
                    )
                np.copyto(target, values, where=is_valid)
            is_filled |= is_valid
        return None if valid.all() else valid


def _describe_encoding(band: Band) -> str:
    return f"{band.dtype} with scale {float(band.scale):g} and offset {float(band.offset):g}"


def read_band(band: Band, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
    """Fill `out` with the stored values in `window` of `band`, and return the valid pixels, which are finite."""
    return exclude_nonfinite(out, band.reader.read(window, out, handles))


def exclude_nonfinite(values: np.ndarray, valid: ValidMask) -> ValidMask:
    """Return `valid` without the pixels of the 2-D `values` that are NaN or infinite."""
    if values.dtype.kind == "f" and not is_all_finite(values):
        return intersect_masks(valid, np.isfinite(values))
    return valid


def is_all_finite(values: np.ndarray) -> bool:
    """Return whether a 2-D array is finite, without allocating the mask that `np.isfinite` would."""
    (height, width), stride = values.shape, values.strides[0] // values.itemsize
    span = np.lib.stride_tricks.as_strided(values, ((height - 1) * stride + width,), (values.itemsize,))
    return _is_span_finite(span, height, width, stride)


@kernel
def _is_span_finite(span: np.ndarray, height: int, width: int, stride: int) -> bool:
    """`x - x` is 0 only for a finite x. Indexing the flat `span` lets each row vectorize."""
    for row in range(height):
        offset, nonfinite_count = np.uint64(row * stride), np.int32(0)
        for col in range(np.uint64(width)):
            nonfinite_count = np.int32(nonfinite_count + (span[offset + col] - span[offset + col] != 0))
        if nonfinite_count:
            return False
    return True
