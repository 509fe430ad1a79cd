"""Every use of the private APIs and undocumented behavior of `distributed` and dask-jobqueue.

Check this module before raising the upper bound on either version.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

import distributed
from distributed.deploy import Cluster
from distributed.utils import silence_logging_cmgr
from tornado.ioloop import PeriodicCallback

LOST_JOB_SECONDS = 15
"""A batch job whose workers are absent for this long, which is longer than a restart takes, has ended."""
JOB_POLL_MILLISECONDS = 1000
TASK_POLL_SECONDS = 0.01


class WorkerStatus(NamedTuple):
    is_paused: bool
    is_executing: bool
    memory_bytes: int
    memory_limit_bytes: int


def silence_logging() -> AbstractContextManager[None]:
    """Suppress the log messages of `distributed` below CRITICAL."""
    return silence_logging_cmgr(logging.CRITICAL)


def close_quietly(resource: distributed.Client | Cluster) -> None:
    """Close `resource`. Suppress errors from `close()`, so that they do not replace the run's exception."""
    try:
        resource.close()
    except Exception:
        if isinstance(resource, Cluster):
            resource.status = distributed.Status.closed  # Otherwise Dask retries at exit, for ten seconds.


def connect_client(stack: ExitStack, target: Cluster | str | None, **options: Any) -> distributed.Client:
    """Return a client for `target` that `stack` closes, even if it fails to connect.

    A failed client that is left to the garbage collector can block the next one.
    """
    client = distributed.Client.__new__(distributed.Client)
    stack.callback(close_quietly, client)
    distributed.Client.__init__(client, target, set_as_default=False, **options)
    return client


def get_worker_statuses(client: distributed.Client) -> dict[str, WorkerStatus]:
    """Return the scheduler's latest record of each worker, by address."""
    return {
        address: WorkerStatus(
            is_paused=worker["status"] == "paused",
            is_executing=bool(worker["metrics"].get("task_counts", {}).get("executing")),
            memory_bytes=worker["metrics"].get("memory", 0),
            memory_limit_bytes=worker["memory_limit"] or 0,
        )
        for address, worker in client.scheduler_info(n_workers=-1).get("workers", {}).items()
    }


async def wait_for_removal(token: str, timeout_seconds: float, dask_worker: distributed.Worker) -> None:
    """For `Client.run`: wait until the worker has no task, even a canceled one, whose key contains `token`."""
    deadline = time.monotonic() + timeout_seconds
    while any(token in str(key) for key in dask_worker.state.tasks) and time.monotonic() < deadline:
        await asyncio.sleep(TASK_POLL_SECONDS)


def check_cancellation() -> None:
    """In a task on a worker, raise `CancelledError` if the task has been canceled. Dask would let it run to its end."""
    worker = distributed.get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise CancelledError


def watch_futures(
    client: distributed.Client, futures: list[distributed.Future], report: Callable[[tuple[int, Any]], None]
) -> None:
    """Call `report((index, result or exception))` on the client's event loop, as each of `futures` finishes.

    `distributed.as_completed` hangs if a lost result fails when it is recomputed.
    """

    async def await_future(index: int) -> None:
        try:
            report((index, await futures[index]))
        except asyncio.CancelledError:
            report((index, CancelledError()))
        except Exception as error:
            report((index, error))

    loop: Any = client.loop
    for index in range(len(futures)):
        loop.add_callback(await_future, index)


def maintain_queue_workers(cluster: Any, worker_count: int, stack: ExitStack) -> None:
    """Submit a dask-jobqueue cluster's jobs and, until `stack` closes, replace those that are preempted or time out.

    `Cluster.adapt` does not replace a job that has several worker processes.
    """
    last_seen_times: dict[str, float] = {}

    async def submit_jobs() -> None:
        cluster.scale(worker_count)
        await cluster  # Raises now if the queue rejects a job.

    async def replace_lost_jobs() -> None:
        worker_names = [str(worker.name) for worker in cluster.scheduler.workers.values()]
        for job in list(cluster.worker_spec):
            if any(f"{name}-".startswith(f"{job}-") for name in worker_names):
                last_seen_times[job] = time.monotonic()
            elif time.monotonic() - last_seen_times.get(job, math.inf) > LOST_JOB_SECONDS:
                del cluster.worker_spec[job], last_seen_times[job]
                await cluster  # Remove the old job first, because the new one may reuse its name.
                await submit_jobs()

    for name, key_file in vars(cluster).items():
        if name.startswith("_job_") and hasattr(key_file, "close"):
            stack.callback(key_file.close)  # dask-jobqueue leaves its temporary TLS keys in the working directory.
    cluster.sync(submit_jobs)
    poller = PeriodicCallback(replace_lost_jobs, JOB_POLL_MILLISECONDS)
    cluster.loop.add_callback(poller.start)
    stack.callback(cluster.loop.add_callback, poller.stop)
