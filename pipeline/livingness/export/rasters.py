"""Cloud Optimized GeoTIFF (COG) and PNG writers."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
import rasterio.windows
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning

from livingness.concurrency import map_with_prefetch
from livingness.export.completeness import validate_geotiff
from livingness.filesystem.atomic_write import WriteError
from livingness.query.rasters import RasterView, downsample_depth
from livingness.rendering.colormaps import create_depth_palette
from livingness.rendering.viewport import has_pixel_coordinates

MAX_PNG_SIDE = 4096
GDAL_CACHE_BYTES = 256 << 20
DEFLATE_LEVEL = 5
"""GDAL's default of 6 takes up to twice as long for a file that is 6% smaller."""


def write_geotiff(raster: RasterView, path: Path) -> None:
    """Write `raster` to `path` as a COG, with a color table if it holds depths. Raises WriteError if GDAL fails.

    GDAL creates a COG only by copying, so the blocks and overviews first go to temporary files with fast compression.
    """
    georef, temporary_path = raster.georef, path.with_name(f"{path.name}.plain")
    profile = {
        "height": georef.height,
        "width": georef.width,
        "count": len(raster.band_names),
        "dtype": raster.dtype,
        "nodata": raster.nodata,
        "crs": georef.crs,
        "transform": georef.affine,
    }
    tiling = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "zstd", "zstd_level": 1}
    with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES), warnings.catch_warnings(), _translate_gdal_errors():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with (
            rasterio.open(temporary_path, "w", driver="GTiff", bigtiff="yes", **profile, **tiling) as dataset,
            raster.read_blocks() as blocks,
        ):
            dataset.descriptions = raster.band_names
            if raster.level_count is not None:
                colors = create_depth_palette(raster.level_count).tolist()
                dataset.write_colormap(1, dict(enumerate(map(tuple, colors))))
            for window, block in blocks:
                dataset.write(block, window=rasterio.windows.Window.from_slices(*window.slices))
        validate_geotiff(temporary_path)
        # On a worker thread, because the main thread cannot handle a signal during a GDAL call.
        with map_with_prefetch(lambda source: _copy_as_cog(source, path), [temporary_path], 1) as copies:
            next(copies)
        validate_geotiff(path)
    temporary_path.unlink()


def _copy_as_cog(source: Path, destination: Path) -> None:
    # Ids and levels are categorical, so overviews use nearest-neighbor resampling.
    options = {"resampling": "nearest", "bigtiff": "if_safer", "num_threads": "all_cpus"}
    with rasterio.Env(ZSTD_LEVEL_OVERVIEW=1):
        rasterio.shutil.copy(source, destination, driver="COG", compress="deflate", level=DEFLATE_LEVEL, **options)


@contextmanager
def _translate_gdal_errors() -> Iterator[None]:
    """Raise GDAL's errors as WriteError. rasterio keeps their base class private, so they are matched by module."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith("rasterio.") or isinstance(error, SystemError):
            raise WriteError(str(error.__cause__ or error)) from None
        raise


def write_png(depths: RasterView, path: Path) -> None:
    """Write `depths` to `path` as a paletted PNG of at most `MAX_PNG_SIDE` pixels a side, north up unless rotated."""
    cells, georef = downsample_depth(depths, MAX_PNG_SIDE)
    if not georef.is_rotated and not has_pixel_coordinates(depths.source_georef):
        x_resolution, _, _, _, y_resolution, _ = georef.transform
        cells = cells[:: -1 if y_resolution > 0 else 1, :: -1 if x_resolution < 0 else 1]
    image = Image.fromarray(np.ascontiguousarray(cells))
    image.putpalette(create_depth_palette(depths.level_count or 0).tobytes(), "RGBA")
    image.save(path, "PNG")
