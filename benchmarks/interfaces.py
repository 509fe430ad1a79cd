"""Time every command and Python call on a small input and one ten times larger, on disk and on S3 with latency."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
import numpy as np
import pandas
import rasterio
import rioxarray

import livingness
from benchmarks.inputs import BENCH_DIRECTORY, Shape
from benchmarks.latency import run_cloud_storage
from benchmarks.measure import measure_cli, parse_benchmark_names, print_header, print_row, write_job_file
from benchmarks.viewer import fetch, run_viewer
from benchmarks.workloads import LARGE_SHAPE, SMALL_SHAPE, prepare_raster
from livingness import Result

WARM_UP_SHAPE = (2500, 2500)
STORE_DIRECTORY = BENCH_DIRECTORY / "interfaces"
BBOX = (-180, 65, -170, 75)
PIXELS_PER_PLACE, PIXELS_PER_PLAN_POINT = 200_000, 20_000
STOP_COUNT = 5
ZONES = {"cell": 1000}


class Case(NamedTuple):
    """An input of `shape`, and the directory or URL for its stores."""

    shape: Shape
    raster: str
    directory: str

    @property
    def store(self) -> str:
        return f"{self.directory}/result.zarr"


@cache
def prepare_places(shape: Shape) -> Path:
    """Return a CSV file of places at random bright pixels, in proportion to the raster's area."""
    path = BENCH_DIRECTORY / f"places-{shape[0]}.csv"
    with rasterio.open(prepare_raster(shape)) as file:
        rows, cols = np.nonzero(file.read(1) > 20)
        indices = np.random.default_rng(0).choice(len(rows), shape[0] * shape[1] // PIXELS_PER_PLACE)
        lon, lat = file.xy(rows[indices], cols[indices])
    columns = {"name": [f"place {index}" for index in indices], "population": indices + 1, "lon": lon, "lat": lat}
    pandas.DataFrame(columns).to_csv(path, index=False)
    return path


def prepare_plan(shape: Shape) -> Path:
    """Return an image of a hall with pillars, whose number of open pixels is in proportion to the raster's area."""
    from PIL import Image

    path, side = BENCH_DIRECTORY / f"plan-{shape[0]}.png", int((shape[0] * shape[1] / PIXELS_PER_PLAN_POINT) ** 0.5)
    is_pillar = np.arange(side) % 10 >= 6
    Image.fromarray(np.pad(~(is_pillar[:, None] & is_pillar), 1)).save(path)
    return path


def get_location(case: Case) -> tuple[float, float]:
    return tuple(pandas.read_csv(prepare_places(case.shape)).loc[0, ["lon", "lat"]])


def create_series_job(case: Case) -> dict[str, Any]:
    return {"input": case.raster, "series": {"floor": [0, 1]}, "output": f"{case.directory}/series.zarr"}


def load_first_map(store: str) -> None:
    """Start the viewer, and request the levels of the whole raster."""
    with run_viewer(store, []) as url:
        height, width = json.loads(fetch(f"{url}api/step"))["bounds"][1]
        fetch(f"{url}tiles/levels/{-int(np.ceil(np.log2(max(height, width) / 256)))}/0/0.png")


def iter_commands(case: Case) -> Iterator[tuple[str, Callable[[], Any]]]:
    def bind(*arguments: Any) -> Callable[[], Any]:
        return lambda: measure_cli(*arguments)

    store, job_path = case.store, write_job_file(case.raster, output=case.store, zones=ZONES)
    yield "`score`", bind("score", case.raster, "--quiet")
    yield "`plan`", bind("plan", job_path)
    yield "`run`", bind("run", job_path, "--quiet")
    yield "`run`, finished", bind("run", job_path, "--quiet")
    series = create_series_job(case)
    yield "`run`, two steps", bind("run", write_job_file(case.raster, **series), "--quiet")
    yield "`change`", bind("change", series["output"], "--quiet")
    yield "`view`, first use", lambda: load_first_map(store)
    yield (
        "`pyramid`",
        bind("pyramid", str(next(iter(livingness.open(series["output"]).steps.values())).store.directory)),
    )
    for command in ("show", "verify", "fit", "upwrite", "skeleton"):
        yield f"`{command}`", bind(command, store)
    yield "`report`", bind("report", store, STORE_DIRECTORY / "report.html", "--overwrite")
    for suffix in ("parquet", "gpkg", "tif", "pdf"):
        yield f"`export`, `.{suffix}`", bind("export", store, STORE_DIRECTORY / f"export.{suffix}", "--overwrite")
    yield "`cities`", bind("cities", store, "--places", prepare_places(case.shape))
    yield "`sum`", bind("sum", store, case.raster, "--name", "light2", "--quiet")
    yield "`similar`", bind("similar", store, "--at", *get_location(case))
    bbox = ",".join(map(str, BBOX))
    yield "`corridors`, 10 x 10 degrees", bind("corridors", store, "--bbox", bbox)
    yield "`route`, 10 x 10 degrees", bind("route", store, "--bbox", bbox, "--count", STOP_COUNT, "--quiet")
    plan_stores = [f"{case.directory}/plan-{seed}.zarr" for seed in range(2)]
    for seed, plan_store in enumerate(plan_stores):
        yield "`wayfind`", bind("wayfind", prepare_plan(case.shape), plan_store, "--at", 2, 2, "--seed", seed, "-q")
    yield "`compare`", bind("compare", *plan_stores)


def iter_calls(case: Case) -> Iterator[tuple[str, Callable[[], Any]]]:
    def bind(call: Callable[[Result], Any]) -> Callable[[], Any]:
        result = livingness.open(case.store)  # A new one, so that no call uses another's cache.
        return lambda: call(result)

    raster, location, series = case.raster, get_location(case), create_series_job(case)
    yield "`score(path)`", lambda: livingness.score(raster)
    yield "`score(path, detail=True)`", lambda: livingness.score(raster, detail=True)
    detailed_result = livingness.score(prepare_raster(case.shape), detail=True)
    yield "`save`", lambda: detailed_result.save(f"{case.directory}/copy.zarr")
    yield "`open_input(path).max()`", lambda: livingness.open_input(raster).max().compute()
    yield "`score(open_input(path))`", lambda: livingness.score(livingness.open_input(raster))
    array = rioxarray.open_rasterio(prepare_raster(case.shape)).squeeze().load()
    yield "`run`, an array", lambda: livingness.run({"input": array, "output": f"{case.directory}/array.zarr"})
    yield "`run`", lambda: livingness.run({"input": raster, "output": case.store, "zones": ZONES})
    yield "`run`, two steps", lambda: livingness.run(series)
    yield "`change`", lambda: livingness.open(series["output"]).change()
    yield "`series`", lambda: livingness.open(series["output"]).series
    yield "`open`", lambda: livingness.open(case.store)
    calls: dict[str, Callable[[Result], Any]] = {
        "to_dict": Result.to_dict,
        "verify": Result.verify,
        "depth.values": lambda result: result.depth.values,
        "label.max()": lambda result: result.label.max().compute(),
        "grid": lambda result: result.grid.load(),
        "local": lambda result: result.local.load(),
        "mask(level=2)": lambda result: result.mask(level=2).values,
        "mask(id)": lambda result: result.mask(1).values,
        "zones": lambda result: result.zones,
        "substructures": Result.substructures,
        "polygons": Result.polygons,
        "centroids": Result.centroids,
        "chain": lambda result: result.chain(*location),
        "plot": lambda result: result.plot().figure.canvas.draw(),
        "export": lambda result: result.export(STORE_DIRECTORY / "export.gpkg", overwrite=True),
        "report": lambda result: result.report(STORE_DIRECTORY / "report.html", overwrite=True),
        "pyramid": Result.pyramid,
        "cities": lambda result: result.cities(prepare_places(case.shape)),
        "fit": Result.fit,
        "sum": lambda result: result.sum(raster, name="light2"),
        "upwrite": Result.upwrite,
        "similar": lambda result: result.similar(*location),
        "skeleton": Result.skeleton,
        "corridors": lambda result: result.corridors(bbox=BBOX),
        "route": lambda result: result.route(count=STOP_COUNT, bbox=BBOX),
    }
    for title, call in calls.items():
        yield f"`{title}`", bind(call)
    yield "`wayfind`", lambda: livingness.wayfind(prepare_plan(case.shape), f"{case.directory}/plan.zarr", at=(2, 2))


INTERFACES = {"commands": iter_commands, "python": iter_calls}


def measure_case(interface: str, shape: Shape, is_remote: bool) -> dict[str, float]:
    """Return the seconds of each action of `interface`, by title."""
    shutil.rmtree(STORE_DIRECTORY, ignore_errors=True)
    STORE_DIRECTORY.mkdir(parents=True)
    case = Case(shape, str(prepare_raster(shape)), str(STORE_DIRECTORY))
    if is_remote:
        directory = f"s3://tests/{interface}-{shape[0]}"
        fsspec.filesystem("s3").put_file(case.raster, url := f"{directory}/input.tif")
        case = Case(shape, url, directory)
    seconds = {}
    for title, action in INTERFACES[interface](case):
        start_time = time.perf_counter()
        action()
        seconds[title] = time.perf_counter() - start_time
    return seconds


def main() -> None:
    interfaces = parse_benchmark_names(__doc__, INTERFACES)
    with run_cloud_storage():
        for interface in interfaces:
            measure_case(interface, WARM_UP_SHAPE, False)  # Compile the kernels, and import the libraries.
            shapes = (SMALL_SHAPE, LARGE_SHAPE)
            columns = [measure_case(interface, shape, is_remote) for shape in shapes for is_remote in (False, True)]
            print_header("Seconds", "21 megapixels, disk", "S3", "208 megapixels, disk", "S3")
            for title in columns[0]:
                print_row(title, *(f"{column[title]:.1f}" for column in columns))
            print()


if __name__ == "__main__":
    main()
