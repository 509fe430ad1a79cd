"""Measure `cities`, `change`, `fit` and `sum` as whole processes, against the time that `run` takes for the store."""

import shutil
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import Affine

from benchmarks import inputs
from benchmarks.measure import Measurement, measure_cli, parse_benchmark_names, print_header, print_row, write_job_file

MOLLWEIDE_SHAPE = (18_000, 36_000)
"""The world in cells of 1 km, as the Global Human Settlement Layer has it."""


def create_store(name: str, raster: Path) -> tuple[Path, Measurement]:
    path = inputs.BENCH_DIRECTORY / f"{name}.zarr"
    shutil.rmtree(path, ignore_errors=True)
    return path, measure_cli("run", write_job_file(raster, output=path), "--quiet")


def prepare_later_continent() -> Path:
    """Return the continent moved by one pixel along each axis, which changes the outline of every city."""
    country = inputs.prepare_country()
    return inputs.mirror_raster(country, inputs.CONTINENT_SHAPE, "later", lambda pixels: np.roll(pixels, 1, (0, 1)))


def prepare_mollweide_counts() -> Path:
    """Return a world raster that has no zero cell, since those would be skipped."""
    path = inputs.BENCH_DIRECTORY / "mollweide-counts.tif"

    def write_counts() -> None:
        height, width = MOLLWEIDE_SHAPE
        transform = Affine(1000, 0, -500 * width, 0, -1000, 500 * height)
        profile = {"height": height, "width": width, "count": 1, "dtype": "uint8", "crs": "ESRI:54009"}
        with rasterio.open(path, "w", transform=transform, **profile, **inputs.TILED_LAYOUT) as file:
            file.write(np.ones(MOLLWEIDE_SHAPE, np.uint8), 1)

    return inputs.write_if_missing(path, write_counts)


def print_measurement(title: str, measurement: Measurement, run: Measurement) -> None:
    print_row(title, measurement, f"{measurement.seconds / run.seconds:.2f}")


def measure_country() -> None:
    raster, counts = inputs.prepare_country(), prepare_mollweide_counts()
    store, run = create_store("country", raster)
    print_measurement("`cities`, country, GeoNames", measure_cli("cities", store), run)
    print_measurement("`fit`, country, all levels", measure_cli("fit", store), run)
    print_measurement("`sum`, country, same grid", measure_cli("sum", store, raster, "--name", "a"), run)
    print_measurement("`sum`, country, 1 km Mollweide", measure_cli("sum", store, counts, "--name", "b"), run)


def measure_continents() -> None:
    earlier, run = create_store("earlier", inputs.prepare_continent())
    later, _ = create_store("later", prepare_later_continent())
    print_measurement("`change`, two continents", measure_cli("change", earlier, later), run)


def main() -> None:
    benchmarks = {"country": measure_country, "continents": measure_continents}
    names = parse_benchmark_names(__doc__, benchmarks)
    sample, _ = create_store("sample", inputs.SAMPLE)
    for command, *arguments in (
        ["cities"],
        ["fit"],
        ["change", sample],
        ["sum", prepare_mollweide_counts(), "--name=a"],
    ):
        measure_cli(command, sample, *arguments)  # Fill the compile cache.
    print_header("Command", "Time and peak memory", "Relative to `run`")
    for name in names:
        benchmarks[name]()


if __name__ == "__main__":
    main()
