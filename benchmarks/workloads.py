"""Measure every command on a small input and on one ten times larger, and the cost of file layouts and zones."""

import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from benchmarks import inputs
from benchmarks.downloads import GLOBE_WIDTH_SHAPE, UNCOMPRESSED_LAYOUT, gzip_file
from benchmarks.inputs import BENCH_DIRECTORY, STRIPED_LAYOUT, Shape, mirror_raster, write_if_missing
from benchmarks.measure import (
    CLI_PATH,
    STORE_PATH,
    Measurement,
    measure_cli,
    measure_median,
    measure_process,
    measure_run,
    measure_score,
    parse_benchmark_names,
    print_header,
    print_row,
    validate_equal_levels,
    write_job_file,
)

SMALL_SHAPE, LARGE_SHAPE = (3100, 6700), (7750, 26800)


def prepare_raster(shape: Shape, variant: str = "", **options: Any) -> Path:
    """Mirror a raster other than the headline table's, so that an optimization specific to that one is exposed."""
    source = inputs.find_test_data("night/vnp46a4_california/vnp46a4_california_2020.tif") or inputs.SAMPLE
    return mirror_raster(source, shape, variant, **options)


def prepare_with_dtype(shape: Shape, dtype: str) -> Path:
    def convert_pixels(radiance: np.ndarray) -> np.ndarray:
        return (np.nan_to_num(radiance) * 10).clip(0, 30000).astype(dtype)

    return prepare_raster(shape, dtype, transform_pixels=convert_pixels)


def prepare_sparse(shape: Shape) -> Path:
    def pad_with_nan(radiance: np.ndarray) -> np.ndarray:
        return np.pad(radiance, (0, 9000), constant_values=np.nan)

    return prepare_raster(shape, "sparse", transform_pixels=pad_with_nan)


def prepare_mosaic(shape: Shape, side: int = 1200) -> Path:
    """Split a raster into files of `side` x `side` pixels, and return their glob."""
    directory = BENCH_DIRECTORY / f"mosaic-{shape[0]}"

    def write_files() -> None:
        directory.mkdir()
        with rasterio.open(prepare_raster(shape)) as source:
            for top in range(0, shape[0], side):
                for left in range(0, shape[1], side):
                    window = rasterio.windows.Window(left, top, side, side).crop(*shape)
                    profile = source.profile | {"height": window.height, "width": window.width}
                    profile["transform"] = source.window_transform(window)
                    with rasterio.open(directory / f"{top}-{left}.tif", "w", **profile) as file:
                        file.write(source.read(window=window))

    return write_if_missing(directory, write_files) / "*.tif"


def prepare_voronoi_zones(raster: Path, zone_count: int) -> dict[str, Any]:
    """Return a `zones` section whose polygons cover `raster`, with a vertex every 5 pixels, as real borders have."""
    target = BENCH_DIRECTORY / f"{raster.stem}-{zone_count}-zones.gpkg"

    def write_file() -> None:
        import geopandas
        import shapely

        with rasterio.open(raster) as file:
            extent = shapely.box(*file.bounds)
            points = np.random.default_rng(0).uniform(file.bounds[:2], file.bounds[2:], (zone_count, 2))
            cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(points), extend_to=extent))
            polygons = shapely.segmentize(shapely.intersection(cells, extent), 5 * file.res[0])
            geopandas.GeoSeries(polygons, crs=file.crs).to_file(target)

    return {"path": write_if_missing(target, write_file)}


def prepare_photographs(count: int) -> list[Path]:
    from PIL import Image

    paths = [BENCH_DIRECTORY / f"photographs/{index}.jpg" for index in range(count)]

    def write_files() -> None:
        with rasterio.open(inputs.prepare_picture()) as file:
            for index, path in enumerate(paths):
                top, left = np.random.default_rng(index).integers(3000, 6000, 2)
                red = file.read(1, window=((top, top + 480), (left, left + 640)))
                Image.fromarray(np.dstack([red, red // 2, red[::-1] // 3])).save(path)

    write_if_missing(paths[-1], write_files)
    return paths


def measure_resumed_run(shape: Shape) -> Measurement:
    """Kill a run when its gather stage begins, and measure the run that resumes it."""
    shutil.rmtree(STORE_PATH, ignore_errors=True)
    command = [CLI_PATH, "run", write_job_file(prepare_raster(shape))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        next(line for line in process.stderr or () if line.startswith("Gathering"))
        process.send_signal(signal.SIGKILL)
    return measure_process(*command, "--quiet")


def measure_store_command(shape: Shape, command: str, target_name: str | None = None) -> Measurement:
    measure_run(prepare_raster(shape))
    arguments = (BENCH_DIRECTORY / target_name, "--overwrite") if target_name else ()
    return measure_cli(command, STORE_PATH, *arguments)


def scale_count(shape: Shape, small_count: int) -> int:
    return small_count if shape == SMALL_SHAPE else 10 * small_count


GROWTH_WORKLOADS: dict[str, Callable[[Shape], Measurement]] = {
    "`run`": lambda shape: measure_run(prepare_raster(shape)),
    "`score`": lambda shape: measure_score(prepare_raster(shape)),
    "`run`, uint16": lambda shape: measure_run(prepare_with_dtype(shape, "uint16")),
    "`run`, float64": lambda shape: measure_run(prepare_with_dtype(shape, "float64")),
    "`run`, mostly NaN": lambda shape: measure_run(prepare_sparse(shape)),
    "`run`, tiles of 700": lambda shape: measure_run(prepare_raster(shape), tiles={"size": 700}),
    "`run`, tiles of 8192": lambda shape: measure_run(prepare_raster(shape), tiles={"size": 8192}),
    "`run`, floor and cap": lambda shape: measure_run({"path": prepare_raster(shape), "floor": 1, "cap": 100}),
    "`run`, 300 or 3,000 zones": lambda shape: measure_run(
        prepare_raster(shape), zones=prepare_voronoi_zones(prepare_raster(shape), scale_count(shape, 300))
    ),
    "`run`, cells of 100": lambda shape: measure_run(prepare_raster(shape), zones={"cell": 100}),
    "`run`, mosaic": lambda shape: measure_run(prepare_mosaic(shape)),
    "`run`, strips": lambda shape: measure_run(prepare_raster(shape, "strips", layout=STRIPED_LAYOUT)),
    "`run`, gzip": lambda shape: measure_run(gzip_file(prepare_raster(shape, "raw", layout=UNCOMPRESSED_LAYOUT))),
    "`run`, 3 or 30 steps": lambda shape: measure_run(
        inputs.SAMPLE, series={"floor": list(range(scale_count(shape, 3)))}
    ),
    "`run`, resumed": measure_resumed_run,
    "`score`, 100 or 1,000 photographs": lambda shape: measure_score(*prepare_photographs(scale_count(shape, 100))),
    "`plan`, mosaic": lambda shape: measure_cli("plan", write_job_file(prepare_mosaic(shape))),
    "`show`": lambda shape: measure_store_command(shape, "show"),
    "`report`": lambda shape: measure_store_command(shape, "report", "report.html"),
    "`export`, polygons": lambda shape: measure_store_command(shape, "export", "export.gpkg"),
    "`export`, GeoTIFF": lambda shape: measure_store_command(shape, "export", "export.tif"),
}


def print_growth_row(title: str, small: Measurement, large: Measurement) -> None:
    print_row(title, small, large, f"{large.seconds / small.seconds:.1f}x")


def measure_growth() -> None:
    print_header("Work", "21 megapixels", "208 megapixels", "Time ratio")
    for title, measure in GROWTH_WORKLOADS.items():
        measure(SMALL_SHAPE)  # The first use of a dtype compiles kernels.
        print_growth_row(title, measure(SMALL_SHAPE), measure(LARGE_SHAPE))


def measure_layouts() -> None:
    country, shape = inputs.prepare_country(), GLOBE_WIDTH_SHAPE
    tiled = measure_median(measure_run, mirror_raster(country, shape))
    striped = measure_median(measure_run, mirror_raster(country, shape, "strips", layout=STRIPED_LAYOUT))
    gzip_path = gzip_file(mirror_raster(country, shape, "raw", layout=UNCOMPRESSED_LAYOUT))
    gzipped, gunzip = measure_median(measure_run, gzip_path), measure_process("gzip", "--test", gzip_path)
    validate_equal_levels(tiled, striped, gzipped)
    print_header(f"{shape[0]:,} x {shape[1]:,} pixels", "`run`", "Time relative to the tiled file")
    print_row("Tiled", tiled, "")
    print_row("One-row strips", striped, f"{striped.seconds / tiled.seconds:.2f}x")
    ratio_without_gunzip = (gzipped.seconds - gunzip.seconds) / tiled.seconds
    print_row("`.tif.gz`", gzipped, f"{ratio_without_gunzip:.2f}x plus one gunzip of {gunzip.seconds:.1f} s")


def measure_zones() -> None:
    country = inputs.prepare_country()
    sections = {"3,000 zones that cover it": prepare_voronoi_zones(country, 3000), "Cells of 240": {"cell": 240}}
    if countries_path := inputs.find_test_data("zones/ne_50m_admin_0_countries.geojson"):
        sections["242 countries"] = {"path": countries_path, "id": "NAME"}
    without_zones = measure_median(measure_run, country)
    print_header("Zones on the country", "`run`", f"Time relative to {without_zones.seconds:.2f} s without zones")
    for title, section in sections.items():
        with_zones = measure_median(measure_run, country, zones=section)
        validate_equal_levels(without_zones, with_zones)
        print_row(title, with_zones, f"{with_zones.seconds / without_zones.seconds:.2f}x")


BENCHMARKS = {
    "growth": measure_growth,
    "layouts": measure_layouts,
    "zones": measure_zones,
}

if __name__ == "__main__":
    for name in parse_benchmark_names(__doc__, BENCHMARKS):
        BENCHMARKS[name]()
        print()
