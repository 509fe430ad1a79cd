"""Benchmark rasters of any size. They are real rasters extended by mirroring, so structures cross the joins."""

import multiprocessing
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.transform import Affine

type Shape = tuple[int, int]
type PixelTransform = Callable[[np.ndarray], np.ndarray]

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "data/sample/korea_viirs.tif"
BENCH_DIRECTORY = Path(os.environ.get("LIVINGNESS_BENCH", ROOT / "out/bench"))
"""Holds the generated inputs, which are reused between runs, and the outputs."""
COUNTRY_SHAPE, CONTINENT_SHAPE, GLOBE_SHAPE = (8640, 14880), (17280, 59520), (33601, 86401)
NOISY_SHAPE, PICTURE_SHAPE = (14000, 17860), (9342, 7828)
VIIRS_TRANSFORM = Affine(1 / 240, 0, -180 - 1 / 480, 0, -1 / 240, 75 + 1 / 480)
TILED_LAYOUT = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}
STRIPED_LAYOUT = {"blockysize": 1, "compress": "deflate", "zlevel": 1}


def find_test_data(name: str) -> Path | None:
    """Return the path of `name` under `LIVINGNESS_TEST_DATA`, or None if there is no such file."""
    path = Path(os.environ.get("LIVINGNESS_TEST_DATA", "")) / name
    return path if path.exists() else None


def write_if_missing(path: Path, write_input: Callable[[], None]) -> Path:
    """Call `write_input` unless `path` exists, and return `path`.

    The call runs in a child process, because every measured process inherits this one's peak resident memory.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        writer = multiprocessing.get_context("fork").Process(target=write_input)
        writer.start()
        writer.join()
        if writer.exitcode:
            raise SystemExit(f"Writing the input {path} failed with exit status {writer.exitcode}")
    return path


def mirror_raster(
    source: Path,
    shape: Shape,
    variant: str = "",
    transform_pixels: PixelTransform = lambda pixels: pixels,
    layout: dict[str, Any] = TILED_LAYOUT,
) -> Path:
    """Return a GeoTIFF of `source` mirrored to `shape`. `variant` names its `transform_pixels` and `layout`."""
    target = BENCH_DIRECTORY / f"{source.stem}-{shape[0]}x{shape[1]}{variant and '-' + variant}.tif"
    return write_if_missing(target, lambda: _write_mirrored(source, target, shape, transform_pixels, layout))


def _write_mirrored(
    source: Path, target: Path, shape: Shape, transform_pixels: PixelTransform, layout: dict[str, Any]
) -> None:
    with rasterio.open(source) as file:
        pixels = transform_pixels(file.read(1))
    rows, cols = (
        np.pad(np.arange(source_size), (0, max(0, target_size - source_size)), "symmetric")[:target_size]
        for source_size, target_size in zip(pixels.shape, shape, strict=True)
    )
    profile = {"height": shape[0], "width": shape[1], "count": 1, "dtype": pixels.dtype, "crs": "EPSG:4326"}
    temporary_path = target.with_suffix(".part")
    options = {"transform": VIIRS_TRANSFORM, "bigtiff": "if_safer", "num_threads": "all_cpus", **layout}
    with rasterio.open(temporary_path, "w", driver="GTiff", **profile, **options) as file:
        for top in range(0, shape[0], 512):
            block = pixels[rows[top : top + 512]].take(cols, axis=1)
            file.write(block, 1, window=((top, top + len(block)), (0, shape[1])))
    temporary_path.rename(target)


def prepare_country(raster: Path | None = None) -> Path:
    """Return the user's `raster`, or else China from the test data, or else the mirrored sample."""
    return raster or find_test_data("night/viirs_china_2025.tif") or mirror_raster(SAMPLE, COUNTRY_SHAPE)


def prepare_continent(raster: Path | None = None) -> Path:
    return mirror_raster(prepare_country(raster), CONTINENT_SHAPE)


def prepare_globe(raster: Path | None = None) -> Path:
    return mirror_raster(prepare_country(raster), GLOBE_SHAPE)


def prepare_picture(raster: Path | None = None) -> Path:
    """Return a rendered uint8 image of night lights."""
    if not raster and (picture := find_test_data("night/picture_europe_red.tif")):
        return picture

    def convert_to_uint8(radiance: np.ndarray) -> np.ndarray:
        return (5 + 250 * np.tanh(radiance.clip(0) / 20)).astype(np.uint8)

    return mirror_raster(raster or SAMPLE, PICTURE_SHAPE, "uint8-picture", convert_to_uint8)


def prepare_noisy(raster: Path | None = None) -> Path:
    """Return a raster with unmasked background noise, which has millions of substructures."""
    if not raster and (monthly := find_test_data("night/viirs_burundi_2016_01.tif")):
        return mirror_raster(monthly, NOISY_SHAPE)

    def add_noise(radiance: np.ndarray) -> np.ndarray:
        noise = np.random.default_rng(0).normal(0, radiance.mean() * 0.55, radiance.shape)
        return (radiance + noise.round(2)).astype("f4")

    return mirror_raster(raster or SAMPLE, NOISY_SHAPE, "noisy", add_noise)
