"""A raster as a Dask-backed DataArray of physical values."""

from functools import partial
from typing import Any

import dask.array
import numpy as np
import rioxarray  # noqa: F401 (adds .rio)
import xarray
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from livingness.filesystem.urls import is_url
from livingness.job.model import DEFAULT_TILE_SIZE
from livingness.sources.arrays import ArrayReader
from livingness.sources.band import FileHandles
from livingness.sources.raster import Raster
from livingness.tiles.blocks import BlockedWindow, BlockGrid
from livingness.tiles.grid import Window

CHUNK_PIXELS, REMOTE_CHUNK_PIXELS = 1 << 22, 1 << 24
"""The blocks of one chunk are requested concurrently, and Dask runs only one task on each core."""


def create_dataarray(raster: Raster, token: str) -> xarray.DataArray:
    """Return the physical values of `raster`, with NaN for an invalid pixel. `token` identifies them to Dask."""
    georef, band = raster.georef, raster.first_band
    is_scaled = (band.scale, band.offset) != (1, 0)
    dtype = np.dtype("f8") if is_scaled else np.promote_types(band.dtype, "f4")
    data = _create_dask_array(raster, dtype, f"livingness-input-{token}")
    array = xarray.DataArray(data, dims=("y", "x"), name="light", attrs={"units": band.units} if band.units else {})
    if georef.has_position:
        if not georef.is_rotated:
            array = array.assign_coords(dict(zip("xy", georef.get_coordinates(), strict=True)))
        array = array.rio.write_transform(georef.affine)
        array = array.rio.write_crs(georef.crs) if georef.crs else array
    if is_scaled and band.dtype.kind != "f" and band.dtype.itemsize <= 4:
        # With this encoding the array is scored as its stored integers, whose ties rounding cannot break.
        packed = np.dtype(f"i{max(4, 2 * band.dtype.itemsize)}")
        array.encoding |= {"dtype": packed, "_FillValue": np.iinfo(packed).min}
        array.encoding |= {"scale_factor": float(band.scale), "add_offset": float(band.offset)}
    return array


def _choose_chunk_shape(raster: Raster) -> tuple[int, int]:
    """Chunks are equal, as Zarr requires. Unless the raster is cropped, they hold whole blocks of its input."""
    if raster.composite:
        return raster.composite.get_layout(DEFAULT_TILE_SIZE**2).blocks.max_shape
    extent, band = Window(0, 0, *raster.georef.shape), raster.first_band
    image = BlockedWindow(extent, (1, extent.width) if band.is_sequential else band.block_shape)
    pixel_count = REMOTE_CHUNK_PIXELS if any(map(is_url, raster.files)) else CHUNK_PIXELS
    return BlockGrid.from_images(extent, [image]).merge_blocks(pixel_count).max_shape


def _create_dask_array(raster: Raster, dtype: np.dtype, name: str) -> dask.array.Array:
    blocks = BlockGrid.from_block_shape(raster.georef.shape, _choose_chunk_shape(raster))
    chunks = tuple(tuple(np.diff(edges).tolist()) for edges in (blocks.row_edges, blocks.col_edges))
    raster_key = f"{name}-raster"
    graph: dict[Any, Any] = {raster_key: DataNode(raster_key, partial(_read_chunk, raster, dtype))}
    dask_sources = [
        (band.reader, window)
        for band, window in raster.band_windows
        if isinstance(band.reader, ArrayReader) and band.reader.is_dask
    ]
    dependencies = []
    for block, index in enumerate(np.ndindex(*map(len, chunks))):
        window, preloaded_windows, references = blocks.get_window(block), [], []
        for reader, band_window in dask_sources:
            if overlap := band_window.intersect(window):
                part = overlap.relative_to(band_window)
                dependencies.append(pixels := reader.pixels[(..., *part.slices)].rechunk(-1))
                preloaded_windows.append((reader.key, part))
                references.append(TaskRef((pixels.name, *[0] * pixels.ndim)))
        call = partial(_call_reader, window, preloaded_windows)
        graph[name, *index] = Task((name, *index), call, TaskRef(raster_key), *references)
    return dask.array.Array(HighLevelGraph.from_collections(name, graph, dependencies), name, chunks, dtype)


def _call_reader(window: Window, parts: list[tuple[str, Window]], read_chunk: Any, *arrays: np.ndarray) -> np.ndarray:
    return read_chunk(window, {key: (part, array) for (key, part), array in zip(parts, arrays, strict=True)})


def _read_chunk(raster: Raster, dtype: np.dtype, window: Window, preloaded: dict[str, Any]) -> np.ndarray:
    stored = np.zeros(window.shape, raster.dtype)
    with FileHandles() as handles:
        handles.preloaded = preloaded
        valid = raster.read(window, stored, handles)
    raster.value_limits.apply(stored)
    values = raster.to_physical_sums(stored.astype(dtype, copy=False))
    if valid is not None:
        values[~valid] = np.nan
    return values
