"""Measure runs on S3, on a cluster and on real downloads, each beside its reference. Print one table."""

import io
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from unittest import mock

import distributed
import fsspec

from benchmarks import downloads, inputs, replay
from benchmarks.inputs import BENCH_DIRECTORY, ROOT
from benchmarks.latency import run_cloud_storage
from benchmarks.measure import (
    STORE_PATH,
    Measurement,
    measure_cli,
    measure_run,
    measure_score,
    parse_benchmark_names,
    print_header,
    print_row,
    select_median,
    validate_equal_levels,
    write_job_file,
)
from livingness.engine.executors.cluster import LOCAL_CLUSTER_OPTIONS

RELEASE_VERSION, RELEASE_COMMIT = "0.3.1", "89437ea"
REPEAT_COUNT = 3
LOCAL_REPEAT_COUNT = 9
"""The local runs differ from the release by less than the noise of three."""
QUALITY_MASK = {"variable": "Mandatory_Quality_Flag", "keep": [0]}


@cache
def extract_release() -> dict[str, str]:
    """Return the environment in which the command runs the reference release, from this repository's history."""
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT, "pipeline"], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(BENCH_DIRECTORY / "release", filter="data")
    return {"PYTHONPATH": str(BENCH_DIRECTORY / "release/pipeline")}


def measure_release_run(raster: Any) -> Measurement:
    shutil.rmtree(STORE_PATH, ignore_errors=True)
    measure_cli("plan", job_path := write_job_file(raster), **extract_release())  # As `measure_run` does.
    return measure_cli("run", job_path, "--json", "--quiet", **extract_release())


def compare_processes(*measures: Callable[[], Measurement], repeat_count: int = REPEAT_COUNT) -> list[Measurement]:
    """Return the median of each of `measures`, which alternate. The median discards a run that compiles kernels."""
    rounds = [[measure() for measure in measures] for _ in range(repeat_count)]
    validate_equal_levels(*(measurement for measurements in rounds for measurement in measurements))
    return [select_median(measurements) for measurements in zip(*rounds, strict=True)]


def print_comparison(title: str, seconds: float, reference: str, reference_seconds: float, remark: str = "") -> None:
    ratio = seconds / reference_seconds
    relation = f"{ratio:.2f}x the time" if ratio >= 1 else f"{1 / ratio:.2f}x faster"
    print_row(title, f"{seconds:.1f}", reference, f"{reference_seconds:.1f}", relation, remark)


def compare_with_release(
    title: str,
    measure: Callable[[], Measurement],
    reference: Callable[[], Measurement],
    repeat_count: int = REPEAT_COUNT,
) -> None:
    current, released = compare_processes(measure, reference, repeat_count=repeat_count)
    print_comparison(title, current.seconds, RELEASE_VERSION, released.seconds, f"{current.peak_gib:.2f} GiB")


def compare_run_with_release(title: str, raster: Any, repeat_count: int = REPEAT_COUNT) -> None:
    compare_with_release(title, partial(measure_run, raster), partial(measure_release_run, raster), repeat_count)


def measure_storage() -> None:
    path = inputs.prepare_continent()
    with run_cloud_storage() as proxy:
        fsspec.filesystem("s3").put_file(path, url := "s3://tests/continent.tif")
        proxy.request_counter.value = 0
        remote, local = compare_processes(
            lambda: measure_run(url, output=f"s3://tests/{uuid.uuid4().hex}.zarr"), partial(measure_run, path)
        )
        remark = f"{remote.peak_gib:.2f} GiB, {proxy.request_counter.value // REPEAT_COUNT:,} requests"
    print_comparison("Continent on S3, 30 ms a request", remote.seconds, "Local disk", local.seconds, remark)


def measure_cluster() -> None:
    job = {"input": inputs.prepare_continent()}
    with (
        mock.patch.dict(os.environ),  # A nanny leaves its allocator settings there, which would slow later rows.
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL_CLUSTER_OPTIONS) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        rounds = [
            (replay.run_job(job, client), replay.run_job(job | {"cluster": {"workers": 2}}))
            for _ in range(REPEAT_COUNT)
        ]
    if len(scores := {score for runs in rounds for _, score in runs}) != 1:
        sys.exit(f"LR differs between the cluster and threads: {scores}")
    seconds, thread_seconds = (statistics.median(each for each, _ in runs) for runs in zip(*rounds, strict=True))
    print_comparison("Continent on two running workers", seconds, "Two threads", thread_seconds)


def measure_vnl() -> None:
    compare_run_with_release("VNL, 8,192 x 86,401, `.tif.gz`", downloads.prepare_vnl())


def measure_black_marble() -> None:
    section = {"path": downloads.prepare_black_marble(), "product": "black-marble"}
    compare_run_with_release("160 Black Marble tiles", section)
    compare_run_with_release("160 Black Marble tiles, masked", section | {"mask": QUALITY_MASK})


def measure_local() -> None:
    path = inputs.prepare_continent()
    compare_run_with_release("Continent, `run`", path, LOCAL_REPEAT_COUNT)
    score_with_release = partial(measure_cli, "score", path, "--json", **extract_release())
    compare_with_release("Continent, `score`", partial(measure_score, path), score_with_release, LOCAL_REPEAT_COUNT)


def measure_replays() -> None:
    for title, path, step_count in (
        ("Continent", inputs.prepare_continent(), 1),
        (f"{replay.YEAR_COUNT} years of the globe", inputs.prepare_globe(), replay.YEAR_COUNT),
    ):
        one_worker_seconds, seconds = replay.measure_replay(path, step_count)
        print_comparison(
            f"{title}, replayed on {replay.WORKER_COUNT} workers", seconds, "One worker", one_worker_seconds
        )


BENCHMARKS = {
    "storage": measure_storage,
    "cluster": measure_cluster,
    "vnl": measure_vnl,
    "black-marble": measure_black_marble,
    "local": measure_local,
    "replay": measure_replays,
}

if __name__ == "__main__":
    names = parse_benchmark_names(__doc__, BENCHMARKS)
    print_header("Work", "Time, s", "Reference", "Its time, s", "Ratio", "Peak memory and requests")
    for name in names:
        BENCHMARKS[name]()
