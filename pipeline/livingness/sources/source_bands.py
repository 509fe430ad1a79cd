"""The bands that a job's `input` or `input.mask` names: those of its files and of its arrays."""

import math
from dataclasses import replace

from livingness.concurrency import map_concurrently
from livingness.errors import InputError
from livingness.filesystem.discovery import expand_patterns
from livingness.filesystem.urls import is_url
from livingness.geo.georeference import parse_crs
from livingness.job.memory_objects import MemoryObject
from livingness.sources.arrays import create_array_band
from livingness.sources.band import Band
from livingness.sources.formats import open_bands
from livingness.sources.orientation import apply_exif_orientation
from livingness.sources.selector import BandSelector, TimeAxisError


def expand_sources(patterns: list[str], key: str) -> list[str]:
    """Return the files that `patterns` name, and then the arrays among them. `key` is for an `InputError`."""
    arrays = [pattern for pattern in patterns if isinstance(pattern, MemoryObject)]
    return [*expand_patterns([each for each in patterns if not isinstance(each, MemoryObject)], key), *arrays]


def open_source(source: str, selector: BandSelector, crs: str | None = None, north_up: bool = False) -> list[Band]:
    """Return the bands that `selector` chooses from `source`, a URL or a `MemoryObject`.

    For a composite there is one band for each date that `selector.time` matches. If it matches none, the band of
    another date is returned. `crs` replaces the source's CRS, and `north_up` reverses a DataArray whose y ascends.
    """
    try:
        bands = _open_images(source, selector, north_up)
    except TimeAxisError as error:
        if not selector.is_composite:
            raise
        dates = [date for date in error.dates if selector.includes_date(date)] or error.dates[:1]
        selectors = [replace(selector, is_composite=False, time=date) for date in dates]
        bands = [band for each in selectors for band in _open_images(source, each, north_up)]
    if crs is not None:
        wkt = parse_crs(crs, "input.crs")
        bands = [replace(band, georef=band.georef.with_crs(wkt)) for band in bands]
    return [
        dated_band
        for band in bands
        for dated_band in [replace(band, **each._asdict(), date_bands=()) for each in band.date_bands] or [band]
    ]


def open_sources(
    sources: list[str], selector: BandSelector, crs: str | None, north_up: bool = False
) -> list[list[Band]]:
    """Return the result of `open_source` for each of `sources`."""
    if len(sources) == 1 or isinstance(sources[0], MemoryObject):
        return [open_source(source, selector, crs, north_up) for source in sources]

    def open_without_coordinates(source: str) -> list[Band]:
        """A mosaic's coordinates come from its transform, and those of thousands of files would take gigabytes."""
        bands = open_source(source, selector, crs, north_up)
        return [replace(band, georef=replace(band.georef, stored_coordinates=None)) for band in bands]

    if any(map(is_url, sources)):  # Opening a remote file takes several requests in sequence.
        return map_concurrently(open_without_coordinates, sources)
    return [open_without_coordinates(source) for source in sources]


def _open_images(source: str, selector: BandSelector, north_up: bool) -> list[Band]:
    if not isinstance(source, MemoryObject):
        return [apply_exif_orientation(band) for band in open_bands(source, selector)]
    data = source.value
    if any(math.isnan(length) for length in getattr(data, "shape", ())):
        raise InputError(f"{selector.key}: the Dask array has the shape {data.shape}. Call its compute_chunk_sizes().")
    if selector.is_composite and not hasattr(data, "coords") and data.ndim == 3:
        import xarray

        data = xarray.DataArray(data, dims=("time", "y", "x"))
    if hasattr(data, "coords"):
        from livingness.sources.cf.image import create_dataarray_band

        band = create_dataarray_band(data, selector, north_up)
    else:
        band = create_array_band(data, selector)
    if not all(band.georef.shape):
        raise InputError(f"{band.name} is empty.")
    return [band]
