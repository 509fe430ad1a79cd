"""`input.mask`: a second raster, and the test that its values must pass."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from livingness.errors import InputError
from livingness.geo.georeference import Georeference
from livingness.job.model import Mask
from livingness.sources.arrays import ArrayReader
from livingness.sources.band import Band, FileHandles
from livingness.sources.mosaic import Mosaic
from livingness.sources.nodata import ValidMask, intersect_masks
from livingness.tiles.grid import Window


class RasterMask(NamedTuple):
    """A mask on the input's grid. If `rule` has no test, its values must be booleans."""

    mosaic: Mosaic
    rule: Mask

    @classmethod
    def from_bands(cls, bands: list[Band], rule: Mask, source: Georeference, name: str) -> RasterMask:
        """Return the mask of the raster `name`, on its grid `source`. Raises `InputError` if `bands` do not fit it."""
        first = bands[0]
        if rule.bits and first.dtype.kind != "f" and rule.bits[-1] >= 8 * first.dtype.itemsize:
            raise InputError(f"input.mask.bits: {first.name} holds {first.dtype}, which has no bit {rule.bits[-1]}.")
        mosaic = Mosaic.from_bands([_locate_array(band, source) for band in bands]).align_to(source, name)
        return cls(mosaic, rule.model_copy(update={"path": None}))  # The path may be an array, which no task needs.

    def align_to(self, georef: Georeference, name: str) -> RasterMask:
        """See `Mosaic.align_to`."""
        return self._replace(mosaic=self.mosaic.align_to(georef, name))

    def read(self, window: Window, handles: FileHandles) -> ValidMask:
        """Return the pixels of `window` that have data and pass the test."""
        rule, values = self.rule, np.empty(window.shape, self.mosaic.dtype)
        valid = self.mosaic.read(window, values, handles)
        if rule.bits:
            values = _extract_bits(self._convert_to_integers(values, valid), rule.bits)
        if rule.min is None and rule.max is None and rule.keep is None:
            if ((values != 0) & (values != 1)).any(where=True if valid is None else valid):
                raise InputError(
                    f"{self.mosaic.bands[0].name} holds values other than 0 and 1, so it is unclear which to keep. "
                    'Give a comparison, such as flags == 0, or a test, such as {"path": flags, "keep": [0]}.'
                )
            return intersect_masks(valid, values == 1)
        if rule.min is not None:
            valid = intersect_masks(valid, values >= rule.min)
        if rule.max is not None:
            valid = intersect_masks(valid, values <= rule.max)
        if rule.keep is not None:
            is_kept = np.zeros(window.shape, np.bool_)
            for value in rule.keep:
                is_kept |= values == value
            valid = intersect_masks(valid, is_kept)
        return valid

    def _convert_to_integers(self, values: np.ndarray, valid: ValidMask) -> np.ndarray:
        """xarray turns flags that have a fill value into floats."""
        if values.dtype.kind != "f":
            return values
        values = values if valid is None else np.where(valid, values, 0)
        if (values != np.trunc(values)).any():
            raise InputError(f"input.mask.bits: {self.mosaic.bands[0].name} holds fractions, which have no bits.")
        return values.astype(np.int64)


def _extract_bits(values: np.ndarray, bits: list[int]) -> np.ndarray:
    """Return the number whose binary digit i is bit `bits[i]` of each value. `bits` ascend."""
    values = values.view(f"u{values.itemsize}")
    digits_by_shift: dict[int, int] = {}
    for digit, bit in enumerate(bits):
        digits_by_shift[bit - digit] = digits_by_shift.get(bit - digit, 0) | 1 << digit
    field = np.zeros_like(values)
    for shift, digits in digits_by_shift.items():
        field |= values >> shift & digits
    return field


def _locate_array(band: Band, source: Georeference) -> Band:
    """Arithmetic in NumPy and xarray drops the position or the CRS, so an array takes those of the input."""
    if not isinstance(band.reader, ArrayReader):
        return band
    if not band.georef.has_position and band.georef.shape == source.shape:
        return replace(band, georef=source)
    return replace(band, georef=band.georef.with_crs(source.crs)) if source.crs and not band.georef.crs else band
