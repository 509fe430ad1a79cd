"""Replay a run on a real scheduler with 64 workers, whose tasks sleep for their recorded durations.

The driver, the scheduler and the workers' communication are real, and share this machine's cores. Storage, the network
and cache misses are not simulated. `python -m benchmarks.replay ADDRESS COUNT RECORDING` runs one process of workers.
"""

import asyncio
import pickle
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import distributed

import livingness
from benchmarks import inputs
from benchmarks.inputs import BENCH_DIRECTORY, ROOT
from benchmarks.measure import STORE_PATH
from livingness.engine.context import BatchSummaries, TaskBatch, TaskContext
from livingness.engine.parallelism import adapt_tile_size, count_concurrent_steps
from livingness.engine.plan import create_plans

WORKER_COUNT, WORKERS_PER_PROCESS, YEAR_COUNT = 64, 16, 12
REPEAT_COUNT = 3
HOST = "127.0.0.1"
IDLE_WORKER_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.tick.limit": "60s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
"""On a real cluster, each worker's periodic monitoring runs on its own core."""

type Recording = dict[tuple[int, str], tuple[float, Any]]
"""The seconds and the summary of each task, by tile size and checkpoint name."""


def run_job(job: dict[str, Any], client: distributed.Client | None = None) -> tuple[float, frozenset[int | None]]:
    """Run `job` into an empty store. Return its seconds, and the distinct LR of its steps."""
    shutil.rmtree(STORE_PATH, ignore_errors=True)
    start_time = time.perf_counter()
    result = livingness.run(job | {"output": STORE_PATH}, client)
    seconds = time.perf_counter() - start_time
    return seconds, frozenset(step.LR for step in (result.steps.values() if "series" in job else [result]))


def record_tasks(raster: Path, tile_sizes: set[int]) -> tuple[Recording, frozenset[int | None]]:
    """Run `raster` on one thread at each of `tile_sizes`. Return the recording, and LR.

    Each duration is the median of `REPEAT_COUNT` runs, because one delayed task would delay its whole stage.
    """
    samples: dict[tuple[int, str], list[tuple[float, Any]]] = defaultdict(list)
    run_batch = TaskBatch.__call__

    def run_timed_batch(batch: TaskBatch, context: TaskContext, *arguments: Any) -> BatchSummaries:
        summaries: BatchSummaries = {}
        for call in batch.calls:
            start_time = time.perf_counter()
            summaries |= run_batch(TaskBatch(batch.task, [call]), context, *arguments)
            seconds = time.perf_counter() - start_time
            samples[context.grid.tile_width, call.checkpoint_name].append((seconds, summaries[call.checkpoint_name]))
        return summaries

    run_job({"input": inputs.SAMPLE, "tiles": {"size": 512}})  # Load the kernels.
    with mock.patch.object(TaskBatch, "__call__", run_timed_batch):
        for size in [*tile_sizes] * REPEAT_COUNT:
            _, scores = run_job({"input": raster, "tiles": {"size": size}, "cluster": {"workers": 1}})
    return {key: sorted(runs, key=itemgetter(0))[REPEAT_COUNT // 2] for key, runs in samples.items()}, scores


async def serve_workers(address: str, worker_count: int, recording: Recording) -> None:
    def replay_batch(batch: TaskBatch, context: TaskContext, *arguments: Any) -> BatchSummaries:
        records = {
            call.checkpoint_name: recording[context.grid.tile_width, call.checkpoint_name] for call in batch.calls
        }
        time.sleep(sum(seconds for seconds, _ in records.values()))
        return {name: summary for name, (_, summary) in records.items()}

    options = {"nthreads": 1, "host": HOST, "dashboard_address": f"{HOST}:0", "memory_limit": 0}
    with mock.patch.object(TaskBatch, "__call__", replay_batch), dask.config.set(IDLE_WORKER_CONFIG):
        workers = [await distributed.Worker(address, **options) for _ in range(worker_count)]
        await asyncio.gather(*(worker.finished() for worker in workers))


@contextmanager
def start_cluster(worker_count: int, recording_path: Path) -> Iterator[distributed.Client]:
    """Yield a client of a scheduler process with `worker_count` replaying workers, all on loopback."""
    scheduler_file = BENCH_DIRECTORY / "scheduler.json"
    scheduler_file.unlink(missing_ok=True)
    with ExitStack() as stack:

        def start_module(*arguments: Any) -> None:
            command = [sys.executable, "-m", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)

        addresses = ("--host", HOST, "--port", 0, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
        start_module("distributed.cli.dask_scheduler", *addresses, "--scheduler-file", scheduler_file)
        client = distributed.Client(scheduler_file=scheduler_file, set_as_default=False)
        for start in range(0, worker_count, WORKERS_PER_PROCESS):
            count = min(WORKERS_PER_PROCESS, worker_count - start)
            start_module("benchmarks.replay", client.scheduler.address, count, recording_path)
        stack.enter_context(client).wait_for_workers(worker_count, timeout=300)
        yield client


def measure_replay(raster: Path, step_count: int) -> tuple[float, float]:
    """Return the seconds of `step_count` steps on `raster`, replayed on one worker and on `WORKER_COUNT`.

    One worker runs the steps in sequence, so only one of them is replayed there.
    """
    job: dict[str, Any] = {"input": raster}
    if step_count > 1:
        for year in range(step_count):
            (link := BENCH_DIRECTORY / f"year-{year}.tif").unlink(missing_ok=True)
            link.symlink_to(raster)
        job = {"input": BENCH_DIRECTORY / "year-{year}.tif", "series": {"year": list(range(step_count))}}
    plans = create_plans(job | {"output": STORE_PATH})
    adapted_plan = adapt_tile_size(plans[0], WORKER_COUNT // count_concurrent_steps(plans, WORKER_COUNT))
    recording, expected_scores = record_tasks(raster, {plans[0].grid.tile_width, adapted_plan.grid.tile_width})
    (recording_path := BENCH_DIRECTORY / "recording.pickle").write_bytes(pickle.dumps(recording))
    with start_cluster(1, recording_path) as client:
        one_worker_seconds = step_count * run_job({"input": raster}, client)[0]
    with start_cluster(WORKER_COUNT, recording_path) as client:
        timings = [run_job(job, client) for _ in range(REPEAT_COUNT)]
    if any(scores != expected_scores for _, scores in timings):
        sys.exit(f"The replay of {raster} does not give LR {expected_scores}")
    return one_worker_seconds, sorted(seconds for seconds, _ in timings)[REPEAT_COUNT // 2]


if __name__ == "__main__":
    asyncio.run(serve_workers(sys.argv[1], int(sys.argv[2]), pickle.loads(Path(sys.argv[3]).read_bytes())))
