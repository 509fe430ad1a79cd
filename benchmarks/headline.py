"""Print the table of docs/performance.md: whole processes, with default settings and a warm compile cache."""

import argparse
import os
import platform
import re
import sys
import tempfile
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import rasterio

from benchmarks import inputs
from benchmarks.measure import (
    Measurement,
    format_header,
    format_row,
    measure_baseline,
    measure_cli,
    measure_implementation,
    measure_process,
    measure_run,
    measure_score,
    select_median,
    validate_equal_levels,
)

PAGE_PATH = inputs.ROOT / "docs/performance.md"
BEGIN_MARKER, END_MARKER = "<!-- begin generated table -->", "<!-- end generated table -->"
COLUMNS = ("Work", "Time, s", "Baseline time, s", "Ratio", "Peak memory, GiB", "Baseline peak memory, GiB")
SAMPLE_TILES = {"size": 512}
"""Splits the sample into several tiles, so that a run also compiles the kernels that stitch seams."""


@dataclass(eq=False)
class Workload:
    """A process to measure, and its measurements so far."""

    measure: Callable[[], Measurement]
    repeat_count: int = 3
    measurements: list[Measurement] = field(default_factory=list)

    def get_median(self, timing_key: str | None) -> tuple[float, float]:
        """Return the median run's seconds and peak GiB. `timing_key` selects a time that the process reports."""

        def get_seconds(measurement: Measurement) -> float:
            return measurement.json[timing_key] if timing_key else measurement.seconds

        median = select_median(self.measurements, get_seconds)
        return get_seconds(median), median.peak_gib


class Row(NamedTuple):
    title: str
    workload: Workload
    baseline: Workload | None = None
    timing_key: str | None = None
    """A key of the JSON output of both processes, which replaces their wall time."""
    validate_result: Callable[[Measurement], None] | None = None
    """For a row without a baseline: exits if the result is wrong."""


class RowFactory:
    """Creates the rows of each group, and generates only the rasters that those rows need."""

    def __init__(self, raster: Path | None) -> None:
        self.raster = raster
        self.input_paths: dict[str, Path] = {}
        # Rows on one raster share one baseline, so that the table has one timing of it.
        self.get_baseline = cache(lambda path, repeat_count: Workload(partial(measure_baseline, path), repeat_count))

    def prepare_input(self, name: str) -> Path:
        self.input_paths[name] = INPUTS[name](self.raster)
        return self.input_paths[name]

    def create_run_and_score_rows(self, name: str, repeat_count: int) -> list[Row]:
        path = self.prepare_input(name)
        baseline = self.get_baseline(path, repeat_count)
        return [
            Row(f"`run`, {name}", Workload(partial(measure_run, path), repeat_count), baseline),
            Row(f"`score`, {name}", Workload(partial(measure_score, path), repeat_count), baseline),
        ]

    def create_continent_rows(self) -> list[Row]:
        decode = Workload(partial(measure_implementation, "decode", self.prepare_input("continent")))
        return [*self.create_run_and_score_rows("continent", 3), Row("Decoding only, continent", decode)]

    def create_dark_rows(self) -> list[Row]:
        run = Workload(partial(measure_run, self.prepare_input("continent"), method={"figure": "dark"}))
        return [Row("`run`, continent, `figure: dark`", run)]

    def create_one_core_rows(self) -> list[Row]:
        """The speedup of decoding is the upper bound on what further cores give on this machine."""
        path = self.prepare_input("continent")
        run = Workload(partial(measure_run, path, {"core_count": 1}), 7)
        decode = Workload(partial(measure_implementation, "decode", path, core_count=1), 7)
        return [
            Row("`run`, continent, one core", run, validate_result=partial(validate_against_other_tiling, path)),
            Row("Decoding only, continent, one core", decode),
        ]

    def create_globe_rows(self) -> list[Row]:
        """The baseline would need over 30 GiB."""
        path = self.prepare_input("globe")
        run = Workload(partial(measure_run, path))
        return [Row("`run`, globe", run, validate_result=partial(validate_against_other_tiling, path))]

    def create_noisy_rows(self) -> list[Row]:
        return self.create_run_and_score_rows("noisy", 5)

    def create_country_rows(self) -> list[Row]:
        return self.create_run_and_score_rows("country", 5)

    def create_labeling_rows(self, library: str) -> list[Row]:
        path = self.prepare_input("country")
        label = Workload(partial(measure_implementation, library, path), 5)
        return [Row(f"{library}, country, level 1 only", label, validate_result=partial(validate_child_count, path))]

    def create_array_rows(self) -> list[Row]:
        rows = []
        for name in ("country", "picture"):
            path = self.prepare_input(name)
            workload = Workload(partial(measure_implementation, "array", path), 5)
            rows.append(Row(f"`score(array)`, {name}", workload, self.get_baseline(path, 5), "score_seconds"))
            rows.append(Row(f"Loading its kernels, {name}", workload, timing_key="load_seconds"))
        return rows

    def create_startup_rows(self) -> list[Row]:
        import_libraries = partial(measure_process, sys.executable, "-c", "import rasterio, numba")
        return [
            Row("`run`, sample, empty compile cache", Workload(measure_cold_run, 1)),
            Row("`run`, sample", Workload(partial(measure_run, inputs.SAMPLE, tiles=SAMPLE_TILES))),
            Row("`score`, sample", Workload(partial(measure_cli, "score", inputs.SAMPLE), 9)),
            Row("`--help`", Workload(partial(measure_cli, "--help"), 9)),
            Row("Importing rasterio and Numba", Workload(import_libraries, 9)),
        ]


INPUTS = {
    "country": inputs.prepare_country,
    "continent": inputs.prepare_continent,
    "globe": inputs.prepare_globe,
    "noisy": inputs.prepare_noisy,
    "picture": inputs.prepare_picture,
}
ROW_GROUPS = {
    "continent": RowFactory.create_continent_rows,
    "dark": RowFactory.create_dark_rows,
    "cores": RowFactory.create_one_core_rows,
    "globe": RowFactory.create_globe_rows,
    "noisy": RowFactory.create_noisy_rows,
    "country": RowFactory.create_country_rows,
    "cc3d": partial(RowFactory.create_labeling_rows, library="cc3d"),
    "dask-image": partial(RowFactory.create_labeling_rows, library="dask-image"),
    "arrays": RowFactory.create_array_rows,
    "startup": RowFactory.create_startup_rows,
}


def measure_cold_run() -> Measurement:
    with tempfile.TemporaryDirectory() as cache_directory:
        return measure_run(inputs.SAMPLE, {"NUMBA_CACHE_DIR": cache_directory}, tiles=SAMPLE_TILES)


def validate_against_other_tiling(path: Path, measurement: Measurement) -> None:
    validate_equal_levels(measurement, measure_score(path, "--tile-size", 3000))


def validate_child_count(path: Path, measurement: Measurement) -> None:
    if (actual := measurement.json["children"]) != (expected := measure_score(path).json["children"]):
        sys.exit(f"{path}: the other library found {actual} children, but livingness found {expected}")


def measure_rows(rows: list[Row], repeat_count: int | None) -> None:
    """Measure and validate `rows`. Workloads alternate, so that a drift in the machine's speed affects all alike."""
    workloads = dict.fromkeys(workload for row in rows for workload in (row.workload, row.baseline) if workload)
    repeat_counts = {workload: repeat_count or workload.repeat_count for workload in workloads}
    round_count = max(repeat_counts.values())
    for round_index in range(round_count):
        print(f"Round {round_index + 1} of {round_count}", file=sys.stderr)
        for workload in workloads:
            if round_index < repeat_counts[workload]:
                workload.measurements.append(workload.measure())
    for row in rows:
        if row.baseline:
            validate_equal_levels(*row.workload.measurements, *row.baseline.measurements)
        if row.validate_result:
            row.validate_result(row.workload.measurements[0])


def format_table(rows: list[Row]) -> str:
    lines = [format_header(*COLUMNS)]
    for row in rows:
        seconds, peak_gib = row.workload.get_median(row.timing_key)
        baseline_time = ratio = baseline_memory = ""
        if row.baseline:
            baseline_seconds, baseline_gib = row.baseline.get_median(row.timing_key)
            baseline_time, baseline_memory = f"{baseline_seconds:.2f}", f"{baseline_gib:.2f}"
            ratio = f"{baseline_seconds / seconds:.1f}"
        lines.append(format_row(row.title, f"{seconds:.2f}", baseline_time, ratio, f"{peak_gib:.2f}", baseline_memory))
    return "\n".join(lines)


def describe_conditions(rows: list[Row], input_paths: dict[str, Path]) -> str:
    """Return a Markdown list of the machine, the software, the repeat counts and the inputs."""
    model_match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model_match[1] if model_match else platform.machine()
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    repeat_counts = sorted({len(row.workload.measurements) for row in rows})
    repeat_range = f"{repeat_counts[0]} to {repeat_counts[-1]}" if len(repeat_counts) > 1 else repeat_counts[0]
    items = [
        f"Machine: {len(os.sched_getaffinity(0))} cores of {processor}, {memory_gib:.0f} GiB, {platform.system()}.",
        f"Software: Python {platform.python_version()}, livingness {version('livingness')}.",
        f"Runs of each row: {repeat_range}.",
    ]
    for name, path in input_paths.items():
        with rasterio.open(path) as file:
            items.append(f"{name.capitalize()}: `{path.name}`, {file.height:,} x {file.width:,} {file.dtypes[0]}.")
    return "\n".join(textwrap.fill(item, 120, initial_indent="- ", subsequent_indent="  ") for item in items)


def replace_generated_section(path: Path, text: str) -> None:
    page = path.read_text(encoding="utf-8")
    start, stop = page.index(BEGIN_MARKER) + len(BEGIN_MARKER), page.index(END_MARKER)
    path.write_text(f"{page[:start]}\n\n{text}\n\n{page[stop:]}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", choices=list(ROW_GROUPS), help="the groups of rows (default: all)")
    parser.add_argument("--raster", type=Path, help="the source of all inputs: one band, without nodata")
    parser.add_argument("--repeats", type=int, help="runs of each row (default: 3 to 9, and 1 with compilation)")
    parser.add_argument("--write", action="store_true", help="also replace the table in docs/performance.md")
    arguments = parser.parse_args()
    if arguments.repeats is not None and arguments.repeats < 1:
        parser.error(f"--repeats must be at least 1, not {arguments.repeats}")
    if arguments.raster and not arguments.raster.is_file():
        parser.error(f"--raster {arguments.raster} is not a file")

    factory = RowFactory(arguments.raster and arguments.raster.resolve())
    groups = [name for name in ROW_GROUPS if name in (arguments.groups or ROW_GROUPS)]
    rows = [row for name in groups for row in ROW_GROUPS[name](factory)]
    measure_run(inputs.SAMPLE, tiles=SAMPLE_TILES)  # Fill the compile cache. Kernels are compiled for each dtype.
    if "picture" in factory.input_paths:
        measure_implementation("array", factory.input_paths["picture"])
    measure_rows(rows, arguments.repeats)
    print(table := format_table(rows))
    if arguments.write:
        replace_generated_section(PAGE_PATH, f"{table}\n\n{describe_conditions(rows, factory.input_paths)}")


if __name__ == "__main__":
    main()
