"""Opening a raster of counts, such as population, for the analysis `sum`."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from livingness.errors import InputError
from livingness.filesystem.downloads import use_local_copies
from livingness.geo.resampling import CountRaster
from livingness.job.model import Input
from livingness.job.paths import make_paths_absolute, map_strings
from livingness.job.validation import validate_model
from livingness.sources.band import FileHandles
from livingness.sources.nodata import cast_nodata
from livingness.sources.raster import Raster, open_files
from livingness.sources.selector import omit_composite_advice
from livingness.sources.undeclared_fills import WELL_KNOWN_FILLS
from livingness.tiles.grid import Window

FILL_VALUES = [-99999, *(fill for fill in WELL_KNOWN_FILLS if fill < 0 or fill > 1e30)]
"""These cannot be counts. WorldPop uses the first."""
MIN_STRIPED_WIDTH = 2048
"""A file whose blocks are wider than this is decoded by whole rows, which are cached."""
STRIP_HEIGHT = 64
STRIP_CACHE_BYTES = 512 << 20


@contextmanager
def open_count_raster(data: Any, keys: Mapping[str, Any], step_keys: Mapping[str, Any]) -> Iterator[CountRaster]:
    """Open `data`, a path, glob, URL, list of them or DataArray, with the input `keys` that are not None.

    Each "{name}" in a path or key is replaced by its value in `step_keys`. Raises `InputError` for bad input.
    """

    def fill_placeholders(text: str) -> str:
        for name, value in step_keys.items():
            text = text.replace(f"{{{name}}}", str(value))
        return text

    keys = map_strings({name: value for name, value in keys.items() if value is not None}, fill_placeholders)
    with use_local_copies(), omit_composite_advice():
        paths = make_paths_absolute({"path": map_strings(data, fill_placeholders)})
        raster = open_files(validate_model(Input, keys | paths))
        fills = cast_nodata([] if "nodata" in keys else FILL_VALUES, raster.dtype)

        def read_window(window: Window) -> np.ndarray:
            with FileHandles() as handles:
                return _read_counts(raster, window, handles, fills)

        with raster.configure_reader():
            for file in raster.unverified_files:
                file.verify_checksums()
            band = raster.first_band
            is_striped = band.is_sequential or band.block_shape[1] > MIN_STRIPED_WIDTH
            with _open_strip_reader(raster, fills) if is_striped else nullcontext(read_window) as reader:
                yield CountRaster(raster.name, raster.georef, reader)


def _get_count_dtype(raster: Raster) -> np.dtype:
    """Return the smallest float type that holds the physical values."""
    is_scaled = (raster.first_band.scale, raster.first_band.offset) != (1, 0)
    return np.result_type(raster.dtype, np.float64 if is_scaled else np.float32)


def _read_counts(raster: Raster, window: Window, handles: FileHandles, fills: Any) -> np.ndarray:
    stored = np.empty(window.shape, raster.dtype)
    if (is_valid := raster.read(window, stored, handles)) is not None:
        stored[~is_valid] = 0
    if (is_fill := np.isin(extremes := np.array([stored.min(), stored.max()]), fills)).any():
        raise InputError(
            f"{raster.name} holds {extremes[is_fill][0]!s}, which looks like an undeclared fill. "
            f"Give --nodata={extremes[is_fill][0]!s}, or --nodata=nan if the value is real."
        )
    return raster.to_physical_sums(
        stored.astype(_get_count_dtype(raster), copy=False), 1 if is_valid is None else is_valid
    )


@contextmanager
def _open_strip_reader(raster: Raster, fills: Any) -> Iterator[Callable[[Window], np.ndarray]]:
    """Yield a reader of windows that decodes whole rows through one open file, which one thread opens and closes."""
    (height, width), handles = raster.georef.shape, FileHandles()

    @lru_cache(max(1, STRIP_CACHE_BYTES // (STRIP_HEIGHT * width * _get_count_dtype(raster).itemsize)))
    def read_strip(top: int) -> np.ndarray:
        return _read_counts(raster, Window(top, 0, min(STRIP_HEIGHT, height - top), width), handles, fills)

    def read_window(window: Window) -> np.ndarray:
        tops = range(window.top - window.top % STRIP_HEIGHT, window.bottom, STRIP_HEIGHT)
        values = np.concatenate([read_strip(top)[:, window.left : window.right].copy() for top in tops])
        return values[window.top - tops[0] :][: window.height]

    with ThreadPoolExecutor(1) as reader_thread:
        try:
            yield lambda window: reader_thread.submit(read_window, window).result()
        finally:
            reader_thread.submit(handles.close).result()
