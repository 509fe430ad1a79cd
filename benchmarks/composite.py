"""Composites: the time against xarray with Dask, and the memory for 12 and 365 dates."""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.inputs import BENCH_DIRECTORY, COUNTRY_SHAPE, SAMPLE, mirror_raster, prepare_country
from benchmarks.measure import (
    measure_process,
    measure_run,
    parse_benchmark_names,
    print_header,
    print_row,
    validate_equal_levels,
)

CLOUD_SIDE, CLOUD_FRACTION = 48, 0.2
XARRAY_PROGRAM = """
import sys, rioxarray, xarray
target, *paths = sys.argv[1:]
dates = [rioxarray.open_rasterio(path, chunks=2048, lock=False).squeeze("band", drop=True) for path in paths]
median = xarray.concat(dates, "time").median("time")
median.drop_attrs(deep=False).to_dataset(name="light").to_zarr(target, consolidated=False)
"""


def simulate_date(seed: int, radiance: np.ndarray) -> np.ndarray:
    """Return `radiance` with a brightness and with clouds, as NaN, that vary by cell and by `seed`."""
    rng, cell_shape = np.random.default_rng(seed), [-(-side // CLOUD_SIDE) for side in radiance.shape]
    gains = np.where(rng.random(cell_shape) < CLOUD_FRACTION, np.nan, rng.uniform(0.7, 1.3, cell_shape)).astype("f4")
    return radiance * gains.repeat(CLOUD_SIDE, 0).repeat(CLOUD_SIDE, 1)[: radiance.shape[0], : radiance.shape[1]]


def prepare_dates(source: Path, shape: tuple[int, int], date_count: int) -> list[Path]:
    return [mirror_raster(source, shape, f"date{seed:03}", partial(simulate_date, seed)) for seed in range(date_count)]


def compare_with_xarray() -> None:
    paths, median_path = prepare_dates(prepare_country(), COUNTRY_SHAPE, 12), BENCH_DIRECTORY / "median.zarr"
    shutil.rmtree(median_path, ignore_errors=True)
    job = measure_run({"path": paths, "composite": "median"})
    median = measure_process(sys.executable, "-c", XARRAY_PROGRAM, median_path, *paths)
    scoring = measure_run(median_path)
    validate_equal_levels(job, scoring)
    print_header("One job", "xarray median to Zarr", "Scoring that", "Speedup")
    print_row(job, median, scoring, f"{(median.seconds + scoring.seconds) / job.seconds:.1f}x")


def compare_date_counts() -> None:
    paths = prepare_dates(SAMPLE, (2400, 1920), 365)
    print_header("Dates", "Median")
    for date_count in (12, 365):
        print_row(date_count, measure_run({"path": paths[:date_count], "composite": "median"}))


if __name__ == "__main__":
    benchmarks = {"xarray": compare_with_xarray, "dates": compare_date_counts}
    for name in parse_benchmark_names(__doc__, benchmarks):
        benchmarks[name]()
