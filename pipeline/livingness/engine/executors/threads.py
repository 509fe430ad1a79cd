"""The executor for one process, which uses Dask's local scheduler."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from livingness.engine.context import BatchSummaries, TaskBatch, TaskContext
from livingness.engine.executors.base import CollectCallback, StepSlot
from livingness.filesystem.urls import is_url
from livingness.interrupts import defer_interrupts

REMOTE_EXTRA_THREADS = 4
"""Threads beyond the cores, which compute while others wait for remote storage."""


def get_thread_count(workers: int | None, urls: Iterable[str]) -> int:
    """Return the job's `workers` or, for None, the default number of threads for reading and writing `urls`."""
    if workers:
        return workers
    from dask.system import CPU_COUNT  # It respects affinity and container quotas.

    is_remote = any(is_url(url) and not url.startswith("memory://") for url in urls)
    return CPU_COUNT + REMOTE_EXTRA_THREADS * is_remote


class ThreadExecutor:
    """Runs tasks on a thread pool and opens no port. It scales because kernels, GDAL and codecs release the GIL."""

    client = None

    def __init__(self, thread_count: int | None = None) -> None:
        """By default, use one thread for each available core."""
        self.worker_count = get_thread_count(thread_count, [])
        self._pool = ThreadPoolExecutor(self.worker_count, "livingness")
        self._running_futures: set[Future[Any]] = set()

    def select_threads(self, slot: StepSlot) -> list[str]:
        return []

    def run(self, context: TaskContext, batches: list[TaskBatch], collect: CollectCallback) -> None:
        """See `Executor.run`. After an interrupt or an error, wait for the running tasks and start no more."""
        if len(batches) == 1 and context.grid.tile_count == 1 and not context.has_output:
            collect(batches[0](context))  # Scoring an image of one tile takes less time than importing Dask.
            return
        with defer_interrupts() as check_interrupt:
            from dask.local import get_async

            def collect_result(key: Any, summaries: BatchSummaries, *_: Any) -> None:
                collect(summaries)

            # Among ready tasks, Dask starts the one with the highest key first.
            graph: Any = {
                f"{rank:09}": (partial(batch, context, check_interrupt),)
                for rank, batch in enumerate(reversed(batches))
            }
            futures: list[Future[Any]] = []

            def submit(*arguments: Any) -> Future[Any]:
                futures.append(self._pool.submit(*arguments))
                return futures[-1]

            max_submitted = 2 * self.worker_count  # Each thread has a task queued, and never waits for the scheduler.
            callbacks = [(None, None, None, collect_result, None)]  # Dask's fourth callback is `posttask`.
            try:
                get_async(submit, max_submitted, graph, [*graph], callbacks=callbacks)
            finally:
                running_futures = {future for future in futures if not future.cancel()}
                self._running_futures.update(running_futures)
                wait(running_futures)
                self._running_futures.difference_update(running_futures)

    @defer_interrupts()
    def close(self) -> None:
        """End the threads. Do not wait for a task that an interrupt's deadline has abandoned."""
        self._pool.shutdown(wait=not self._running_futures, cancel_futures=True)
