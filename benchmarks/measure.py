"""Measure the wall time, CPU time and peak memory of whole processes."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.inputs import BENCH_DIRECTORY, ROOT

CLI_PATH = Path(sys.executable).with_name("livingness")
STORE_PATH = BENCH_DIRECTORY / "result.zarr"


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gib: float
    """Peak resident memory. With default settings, a run is one process."""
    stdout: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    @property
    def levels(self) -> list[list[int]]:
        """[D, S, LR] of each level, from the output of livingness or of the baseline."""
        return [row if isinstance(row, list) else [row["D"], row["S"], row["LR"]] for row in self.json["levels"]]

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_gib:.2f} GiB"


def measure_process(*arguments: Any, core_count: int | None = None, **environment: str) -> Measurement:
    """Run a command on `core_count` cores (default: all) with extra `environment` variables. Exit if it fails."""
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    command = [str(argument) for argument in arguments]
    start_time = time.perf_counter()
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment,  # An installed package has cached bytecode.
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    ) as process:
        stdout = process.stdout.read()  # type: ignore[union-attr]
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        sys.exit(f"{command} failed with exit status {process.returncode}")
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20, stdout)


def measure_cli(*arguments: Any, **process_options: Any) -> Measurement:
    return measure_process(CLI_PATH, *arguments, **process_options)


def measure_baseline(path: Path) -> Measurement:
    return measure_process(sys.executable, "-m", "benchmarks.baseline", path)


def measure_implementation(name: str, path: Path, core_count: int | None = None) -> Measurement:
    return measure_process(sys.executable, "-m", "benchmarks.implementations", name, path, core_count=core_count)


def measure_score(*arguments: Any) -> Measurement:
    return measure_cli("score", *arguments, "--json")


def measure_run(raster: Any, process_options: dict[str, Any] | None = None, **sections: Any) -> Measurement:
    """Measure `livingness run` into an empty store. Exit if its peak memory exceeds the estimate of `plan`."""
    shutil.rmtree(STORE_PATH, ignore_errors=True)
    job_path, process_options = write_job_file(raster, **sections), process_options or {}
    estimate_gib = measure_cli("plan", job_path, "--json", **process_options).json["memory"] / 2**30
    measurement = measure_cli("run", job_path, "--json", "--quiet", **process_options)
    if measurement.peak_gib > estimate_gib:
        sys.exit(f"{raster}: plan estimated {estimate_gib:.2f} GiB, but the run used {measurement.peak_gib:.2f} GiB")
    return measurement


def select_median(
    measurements: Collection[Measurement], get_seconds: Callable[[Measurement], float] = lambda item: item.seconds
) -> Measurement:
    """Return the measurement with the median time: of an even count, the slower of the middle two."""
    return sorted(measurements, key=get_seconds)[len(measurements) // 2]


def measure_median(measure: Callable[..., Measurement], *arguments: Any, **keywords: Any) -> Measurement:
    """Return the median of three calls of `measure(*arguments, **keywords)`."""
    return select_median([measure(*arguments, **keywords) for _ in range(3)])


def write_job_file(raster: Any, **sections: Any) -> Path:
    """Write a job with the input `raster`. Its output is `STORE_PATH` unless `sections` has one."""
    BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    job = json.loads(json.dumps({"input": raster, "output": STORE_PATH} | sections, default=str))
    path = BENCH_DIRECTORY / "job.yaml"
    path.write_text(yaml.safe_dump(job))
    return path


def validate_equal_levels(*measurements: Measurement) -> None:
    if any(measurement.levels != measurements[0].levels for measurement in measurements):
        sys.exit(f"The level tables differ: {[measurement.levels for measurement in measurements]}")


def parse_benchmark_names(description: str | None, choices: Iterable[str]) -> list[str]:
    """Return the `choices` that the command line names, or all of them if it names none."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", choices=list(choices), help="the benchmarks to run (default: all)")
    return parser.parse_args().names or list(choices)


def format_row(*cells: Any) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_header(*titles: str) -> str:
    return f"{format_row(*titles)}\n{'|---' * len(titles)}|"


def print_row(*cells: Any) -> None:
    print(format_row(*cells), flush=True)


def print_header(*titles: str) -> None:
    print(format_header(*titles), flush=True)
