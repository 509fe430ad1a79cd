"""Compare the memory, scratch space and store size that `plan` estimates with those of a run, on worst-case inputs."""

import os
import shutil
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from benchmarks.inputs import BENCH_DIRECTORY, TILED_LAYOUT, VIIRS_TRANSFORM, Shape, write_if_missing
from benchmarks.measure import STORE_PATH, measure_cli, parse_benchmark_names, print_header, print_row, write_job_file

SMALL_SHAPE, LARGE_SHAPE = (1200, 1200), (4096, 4096)
POLL_SECONDS = 0.05


def write_noise(shape: Shape, distribution: str = "random", dtype: str = "float32") -> Path:
    """Write a raster of white noise. `distribution` names a method of NumPy's random generator."""
    path = BENCH_DIRECTORY / f"noise-{distribution}-{dtype}-{shape[0]}.tif"

    def write_file() -> None:
        values = (200 * getattr(np.random.default_rng(0), distribution)(size=shape)).astype(dtype)
        profile = {"height": shape[0], "width": shape[1], "count": 1, "dtype": dtype, "transform": VIIRS_TRANSFORM}
        with rasterio.open(path, "w", crs="EPSG:4326", **profile, **TILED_LAYOUT) as file:
            file.write(values, 1)

    return write_if_missing(path, write_file)


def write_buffers(zone_count: int, radius_pixels: int) -> dict[str, Path]:
    """Return a `zones` section of circles at random points of a raster of `SMALL_SHAPE`."""
    path = BENCH_DIRECTORY / f"buffers-{zone_count}-{radius_pixels}.gpkg"

    def write_file() -> None:
        import geopandas
        import shapely

        rows, cols = np.random.default_rng(0).uniform(0, SMALL_SHAPE, (zone_count, 2)).T
        points = shapely.points(*rasterio.transform.xy(VIIRS_TRANSFORM, rows, cols))
        geopandas.GeoSeries(shapely.buffer(points, radius_pixels * VIIRS_TRANSFORM.a), crs=4326).to_file(path)

    return {"path": write_if_missing(path, write_file)}


DARK_METHOD = {"figure": "dark", "size": "area"}
CASES: dict[str, Callable[[], dict[str, Any]]] = {
    "uint8": lambda: {"raster": write_noise(LARGE_SHAPE, dtype="uint8")},
    "float64": lambda: {"raster": write_noise(LARGE_SHAPE, "exponential", "float64")},
    "dark": lambda: {"raster": write_noise(LARGE_SHAPE, "exponential", "float64"), "method": DARK_METHOD},
    "small-tiles": lambda: {"raster": write_noise(SMALL_SHAPE, "exponential", "float64"), "tiles": {"size": 32}},
    "fine-grid": lambda: {"raster": write_noise(LARGE_SHAPE), "output": {"path": STORE_PATH, "cell": 1}},
    "cell-zones": lambda: {"raster": write_noise(SMALL_SHAPE, dtype="float64"), "zones": {"cell": 2}},
    "buffers": lambda: {"raster": write_noise(SMALL_SHAPE), "zones": write_buffers(3000, 100)},
    "buffers-dark": lambda: {
        "raster": write_noise(SMALL_SHAPE, "exponential", "float64"),
        "zones": write_buffers(3000, 100),
        "method": DARK_METHOD,
    },
    "buffers-tiled": lambda: {
        "raster": write_noise(SMALL_SHAPE),
        "zones": write_buffers(3000, 100),
        "tiles": {"size": 128},
    },
    "stability-cells": lambda: {
        "raster": write_noise(SMALL_SHAPE, dtype="float64"),
        "zones": {"cell": 10},
        "stability": {"shift": 2},
    },
    "stability-tiled": lambda: {
        "raster": write_noise(SMALL_SHAPE),
        "zones": {"cell": 1200},
        "stability": {"shift": 3},
        "method": {"connectivity": 8},
        "tiles": {"size": 600},
    },
    "many-threads": lambda: {"raster": write_noise(LARGE_SHAPE, "exponential", "float64"), "cluster": {"workers": 16}},
    "series-zones": lambda: {
        "raster": write_noise((300, 300)),
        "zones": {"cell": 4},
        "series": {"floor": list(range(60))},
    },
    "series": lambda: {"raster": write_noise((60, 60)), "series": {"floor": [step / 5 for step in range(500)]}},
}


def measure_disk_usage(directory: Path) -> int:
    """Return the allocated bytes below `directory`, in which a run may be removing files."""
    total_bytes = 0
    for parent, directories, files in os.walk(directory):
        for name in directories + files:
            with suppress(FileNotFoundError):
                total_bytes += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total_bytes


def compare_case(name: str) -> bool:
    """Print a row of estimated and measured sizes, and return whether all bounds hold."""
    shutil.rmtree(STORE_PATH, ignore_errors=True)
    job_path, is_finished = write_job_file(**CASES[name]()), threading.Event()
    plan = measure_cli("plan", job_path, "--json").json

    def poll_scratch_bytes() -> int:
        peak_bytes = 0
        while not is_finished.wait(POLL_SECONDS):
            peak_bytes = max(peak_bytes, measure_disk_usage(STORE_PATH / ".livingness"))
        return peak_bytes

    with ThreadPoolExecutor(1) as pool:
        scratch_bytes = pool.submit(poll_scratch_bytes)
        try:
            memory = measure_cli("run", job_path, "--quiet").peak_gib * 2**30
        finally:
            is_finished.set()
    measured_bytes = {
        "memory": memory,
        "scratch_bytes": scratch_bytes.result(),
        "store_bytes": measure_disk_usage(STORE_PATH),
    }
    print_row(name, *(f"{size / 2**20:,.0f} of {plan[key] / 2**20:,.0f}" for key, size in measured_bytes.items()))
    return all(size <= plan[key] for key, size in measured_bytes.items())


if __name__ == "__main__":
    names = parse_benchmark_names(__doc__, CASES)
    print_header("MiB measured, of estimated", "Memory", "Scratch", "Store")
    if failed_names := [name for name in names if not compare_case(name)]:
        sys.exit(f"These cases exceeded the estimates of plan: {', '.join(failed_names)}")
