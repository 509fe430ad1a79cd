"""Test images, input files, store comparison and the CLI."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import yaml
from rasterio.transform import Affine
from scipy import ndimage

from livingness.filesystem.directory import Directory
from livingness.filesystem.ranges import BLOCK_BYTES
from livingness.store.reader import Store

ROOT = Path(__file__).parents[2]
KOREA = ROOT / "data/sample/korea_viirs.tif"
KOREA_ZONES = ROOT / "data/sample/korea_zones.geojson"
CLI_COMMAND = [sys.executable, "-m", "livingness"]
SCORE_NAMES = ("S", "D", "I", "LR", "V", "L")
DEGREE_TRANSFORM = Affine(0.01, 0, 10, 0, -0.01, 50)


def get_test_data_path(name):
    """Return the path of a file in the external test data. Skip the test if that is not available."""
    if not os.environ.get("LIVINGNESS_TEST_DATA"):
        pytest.skip("LIVINGNESS_TEST_DATA is not set")
    return Path(os.environ["LIVINGNESS_TEST_DATA"]) / name


def make_test_image(seed, shape=(90, 110)):
    """Return a float32 image of nested blobs on zeros, whose hierarchy has several levels."""
    rng = np.random.default_rng(seed)
    octaves = (ndimage.gaussian_filter(rng.normal(size=shape), sigma) * sigma**1.2 for sigma in (0.5, 1.5, 4, 10))
    field = sum(octaves)
    return np.where(field > np.median(field), field - np.median(field), 0).astype(np.float32)


def write_raster(path, image, transform=DEGREE_TRANSFORM, crs="EPSG:4326", scale=None, offset=0, **profile):
    bands = image[None] if image.ndim == 2 else image
    count, height, width = bands.shape
    profile = {"driver": "GTiff", "transform": transform, "crs": crs} | profile
    with rasterio.open(path, "w", count=count, height=height, width=width, dtype=bands.dtype, **profile) as file:
        file.write(bands)
        if scale is not None:
            file.scales, file.offsets = [scale] * count, [offset] * count
    return path


def write_job(directory, name="job.yaml", **sections):
    """Write a job file, in which paths may be Path objects. The default output is out.zarr."""
    path = Path(directory) / name
    job = {"output": {"path": "out.zarr"}} | sections
    yaml.SafeDumper.add_multi_representer(Path, lambda dumper, value: dumper.represent_str(str(value)))
    path.write_text(yaml.safe_dump(job))
    return path


def run_cli(*arguments, **options):
    return subprocess.run([*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)


def get_scores(result):
    return {name: result[name] if isinstance(result, dict) else getattr(result, name) for name in SCORE_NAMES}


def read_store_arrays(store):
    """Return every array of a store and of its steps, by path."""
    store = store if isinstance(store, Store) else Store(Directory(str(store)))
    groups = ("pixels", "substructures", "levels", "grid", "overview", "zones", "series")
    arrays = {
        f"{group}/{name}": values
        for group in groups
        if store.has_group(group)
        for name, values in store.read_columns(group).items()
    }
    for label, step in store.steps.items():
        arrays |= {f"{label}/{path}": values for path, values in read_store_arrays(step).items()}
    return arrays


def assert_stores_equal(actual, expected):
    """Compare two stores, or results of `read_store_arrays`: floats to 1e-9, and all else exactly."""
    actual, expected = (each if isinstance(each, dict) else read_store_arrays(each) for each in (actual, expected))
    assert actual.keys() == expected.keys()
    for path, values in actual.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, expected[path], rtol=1e-9, err_msg=path)
        else:
            np.testing.assert_array_equal(values, expected[path], err_msg=path)


def write_ranged_raster(path, image):
    """Write a TIFF of which every tile needs its own HTTP requests: a small file or a single block would be cached."""
    result = write_raster(path, image, tiled=True, blockxsize=16, blockysize=16)
    with open(path, "ab") as file:
        file.write(bytes(BLOCK_BYTES))
    return result
