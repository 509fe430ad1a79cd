"""The raster that a job scores: its files as one mosaic or composite, masked, clipped and read by window."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from livingness import limits
from livingness.errors import InputError, redact_url
from livingness.geo.georeference import Georeference
from livingness.geo.rasterize import PolygonRasterizer
from livingness.job.memory_objects import MemoryObject
from livingness.job.model import Input, Mask
from livingness.method.regions import fill_mask
from livingness.sources.archives import InputFile
from livingness.sources.arrays import ArrayReader
from livingness.sources.band import Band, FileHandles
from livingness.sources.composite import DTYPE, Composite
from livingness.sources.masks import RasterMask
from livingness.sources.mosaic import Mosaic
from livingness.sources.nodata import ValidMask, intersect_masks
from livingness.sources.observations import create_composite, select_dates
from livingness.sources.pixel_values import Truncation, ValueLimits
from livingness.sources.products import create_mask_selector, create_selector
from livingness.sources.selector import TimeAxisError
from livingness.sources.source_bands import expand_sources, open_source, open_sources
from livingness.sources.vector_files import list_vector_files
from livingness.tiles.grid import Window

if TYPE_CHECKING:
    import shapely

MIN_READ_SIDE = 128
"""A clip is read in cells of whole blocks, of at least this many pixels a side."""


@dataclass(frozen=True)
class Raster:
    """A mosaic with its mask, clip, floor and cap. `checks_fills` enables the search for undeclared fills."""

    name: str
    mosaic: Mosaic
    value_limits: ValueLimits
    checks_fills: bool
    files: tuple[str, ...]
    """The URL of every file that the pixels depend on."""
    mask: RasterMask | None = None
    clip: PolygonRasterizer | None = None
    clip_shape: shapely.Geometry | None = None
    exclusion: PolygonRasterizer | None = None
    composite: Composite | None = None
    """If set, it supplies the pixels and has the masks. `mosaic` then gives only the grid and the footprint."""

    @property
    def georef(self) -> Georeference:
        return self.mosaic.georef

    @property
    def dtype(self) -> np.dtype:
        return DTYPE if self.composite else self.mosaic.dtype

    @cached_property
    def first_band(self) -> Band:
        """The band that stands for the dtype, scale and offset of the values that are segmented."""
        band, truncation = self.mosaic.bands[0], self.value_limits.truncation
        if self.composite:
            band = replace(band, dtype=DTYPE, scale=Fraction(1), offset=Fraction(0))
        return truncation.describe_result(band) if truncation else band

    @cached_property
    def band_windows(self) -> list[tuple[Band, Window]]:
        """Each band of the input and of its masks, with its window on `georef`."""
        if self.composite:
            return [pair for observation in self.composite.observations for pair in observation.iter_bands()]
        mosaics = [self.mosaic, *([self.mask.mosaic] if self.mask else [])]
        return [pair for mosaic in mosaics for pair in zip(mosaic.bands, mosaic.windows, strict=True)]

    @property
    def bands(self) -> tuple[Band, ...]:
        """The bands of the input and of its masks."""
        return tuple(band for band, _ in self.band_windows)

    @cached_property
    def unverified_files(self) -> list[InputFile]:
        """The compressed files whose checksums have to be verified, as reading a part of a file checks none."""
        return list(dict.fromkeys(file for band in self.bands for file in band.unverified_files))

    @property
    def is_computed(self) -> bool:
        """Whether tasks of their own compute the pixels, which are a composite's or a Dask array's."""
        return bool(self.composite) or any(
            isinstance(band.reader, ArrayReader) and band.reader.is_dask for band in self.bands
        )

    def estimate_decoded_bytes(self) -> int:
        """Return the size of the decoded pixels, at 4 bytes or more each, with those of a composite's dates."""
        image_count = 1 + (self.composite.layer_count if self.composite else 0)
        return self.georef.height * self.georef.width * max(self.dtype.itemsize, 4) * image_count

    def configure_reader(self) -> AbstractContextManager[Any]:
        """Return a context to hold while threads read. GDAL's cache size is global, so no thread may restore it."""
        if not self.files:
            return nullcontext()
        from livingness.sources.gdal_dataset import configure_gdal

        return configure_gdal()

    def to_physical(self, stored: Fraction) -> float:
        return float(stored * self.first_band.scale + self.first_band.offset)

    def to_physical_sums(self, stored: np.ndarray, pixel_counts: Any = 1) -> np.ndarray:
        """Return the physical sums, given the `stored` sums of `pixel_counts` pixels each."""
        scale, offset = self.first_band.scale, self.first_band.offset
        return stored if (scale, offset) == (1, 0) else stored * float(scale) + pixel_counts * float(offset)

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        """Fill `out` with the stored values in `window`, before `value_limits`, and return the valid pixels."""
        is_inside = self.rasterize_scored_area(window)
        if is_inside is None or self.composite:
            return intersect_masks(is_inside, self._read_masked(window, out, handles))
        for part in self._find_clip_windows(window, is_inside):
            slices = part.relative_to(window).slices
            if (valid := self._read_masked(part, out[slices], handles)) is not None:
                is_inside[slices] &= valid
        return is_inside

    def rasterize_scored_area(self, window: Window) -> ValidMask:
        """Return the pixels of `window` that are inside the clip and not excluded."""
        is_inside = None if self.clip is None else _rasterize(self.clip, window)
        if self.exclusion is not None and (is_excluded := _rasterize(self.exclusion, window)).any():
            return intersect_masks(is_inside, ~is_excluded)
        return is_inside

    def _find_clip_windows(self, window: Window, is_inside: np.ndarray) -> list[Window]:
        """Return the horizontal runs of blocks in `window` that contain a pixel of the clip."""
        origin, edges = self.mosaic.windows[0], []
        for block, start, length in zip(
            self.first_band.block_shape, window.relative_to(origin)[:2], window.shape, strict=True
        ):
            step = block * -(-MIN_READ_SIDE // block)
            edges.append(np.append(np.arange(-(start % step), length, step).clip(0), length).tolist())
        parts = []
        for top, bottom in zip(edges[0], edges[0][1:], strict=False):
            is_needed = np.logical_or.reduceat(is_inside[top:bottom].any(axis=0), edges[1][:-1])
            changes = np.flatnonzero(np.diff(is_needed, prepend=False, append=False))
            for left, right in np.take(edges[1], changes).reshape(-1, 2).tolist():
                parts.append(Window(window.top + top, window.left + left, bottom - top, right - left))
        return parts

    def _read_masked(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        if self.composite:
            out[:] = self.composite.reduce(window, self.composite.create_reader(handles))[0]
            return np.isfinite(out)
        valid = self.mosaic.read(window, out, handles)
        return intersect_masks(valid, self.mask.read(window, handles) if self.mask else None)


def _rasterize(polygons: PolygonRasterizer, window: Window) -> np.ndarray:
    """Return the pixels of `window` that are in any of `polygons`."""
    is_inside = np.zeros(window.shape, np.bool_)
    for left in range(window.left, window.right, limits.MAX_TILE_SIZE):  # A run's columns have 16 bits.
        part = window._replace(left=left, width=min(limits.MAX_TILE_SIZE, window.right - left))
        fill_mask(polygons.rasterize_window(part)[1].runs, is_inside[part.relative_to(window).slices])
    return is_inside


def open_files(options: Input) -> Raster:
    """Open the files or arrays that `options` name, reading only metadata. Raises `InputError` for bad input."""
    sources = expand_sources(options.path, "input.path")
    source_bands = list(zip(sources, open_sources(sources, create_selector(options), options.crs), strict=True))
    if options.composite:
        source_bands = select_dates(source_bands, options)
    bands = [band for _, each in source_bands for band in each]
    name = ", ".join(map(redact_url, sources if len(sources) == 1 else options.path[:3]))
    name = bands[0].name if isinstance(sources[0], MemoryObject) else name
    mosaic = Mosaic.from_aligned_bands(bands) if options.composite else Mosaic.from_bands(bands)
    raster = _crop_raster(Raster(name, mosaic, ValueLimits(), options.nodata != [], ()), options)
    if options.composite:
        raster = replace(raster, composite=create_composite(source_bands, raster.mosaic, options))
    elif options.mask:
        mask = _open_mask(sources, mosaic, name, options, options.mask)
        raster = replace(raster, mask=mask.align_to(raster.georef, name))
    files = [path for band in raster.bands for path in band.files]
    polygon_paths = [*([options.clip.path] if options.clip else []), *(options.exclude.path if options.exclude else [])]
    files += [path for polygon_path in polygon_paths for path in list_vector_files(polygon_path)]
    truncation = Truncation.from_band(raster.first_band) if options.truncate else None
    band = truncation.describe_result(raster.first_band) if truncation else raster.first_band
    value_limits = ValueLimits.from_band(band, options.floor, options.cap)._replace(truncation=truncation)
    return replace(raster, value_limits=value_limits, files=tuple(dict.fromkeys(files)))


def list_input_dates(options: Input) -> list[str]:
    """Return the labels of the time axis of the first input file or array, or none unless it has several."""
    source = expand_sources(options.path, "input.path")[0]
    try:
        open_source(source, replace(create_selector(options), time=None, is_composite=False))
    except TimeAxisError as error:
        return error.dates
    return []


def _crop_raster(raster: Raster, options: Input) -> Raster:
    """Return `raster` with the `bbox`, `clip` and `exclude` of `options`. Raises `InputError` if it is too large."""
    georef = raster.georef
    window = Window(0, 0, *georef.shape)
    if options.bbox or options.clip:
        from livingness.sources.clip import compute_clip_extent

        window, clip_shape, clip = compute_clip_extent(georef, options)
        mosaic = raster.mosaic.align_to(georef.crop(*window), "the bbox or clip")
        raster = replace(raster, mosaic=mosaic, clip=clip, clip_shape=clip_shape)
    if window.area > limits.MAX_PIXELS or max(window.shape) > limits.MAX_SIDE_PIXELS:
        raise InputError(
            f"{raster.name} has {window.height:,} x {window.width:,} pixels. The limits are {limits.MAX_PIXELS:,} "
            f"pixels and {limits.MAX_SIDE_PIXELS:,} a side: score a part of it with input.bbox."
        )
    if options.exclude:
        from livingness.sources.clip import create_exclusion

        raster = replace(raster, exclusion=create_exclusion(georef, window, options.exclude))
    return raster


def _open_mask(sources: list[str], mosaic: Mosaic, name: str, options: Input, rule: Mask) -> RasterMask:
    """Return the mask of the uncropped `mosaic`, which is from `sources`."""
    mask_sources = expand_sources(rule.path, "input.mask.path") if rule.path else sources
    if (
        not rule.path
        and isinstance(sources[0], MemoryObject)
        and not (rule.band or hasattr(sources[0].value, "data_vars"))
    ):
        raise InputError("input.mask: the mask of an array needs a path, or an array.")
    selector = create_mask_selector(options, rule, mosaic.bands[0].date)
    bands = open_sources(mask_sources, selector, options.crs, north_up=mosaic.georef.transform[4] < 0)
    return RasterMask.from_bands([band for each in bands for band in each], rule, mosaic.georef, name)
