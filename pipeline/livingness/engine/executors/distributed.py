"""The executor for a `distributed` client. It tolerates workers that join, leave or die."""

import copy
import logging
import pickle
import queue
import sys
import time
import uuid
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import dask
import distributed

from livingness import interrupts
from livingness.engine.checkpoints import FileCheckpointStore
from livingness.engine.context import TaskBatch, TaskContext, create_task_error
from livingness.engine.executors.allocator import set_page_reuse
from livingness.engine.executors.base import CollectCallback, StepSlot
from livingness.engine.executors.distributed_internals import check_cancellation, wait_for_removal, watch_futures
from livingness.engine.executors.paused_workers import PausedWorkerMonitor
from livingness.engine.executors.worker_checks import StorageAccessCheck, validate_versions
from livingness.errors import InputError, LivingnessError
from livingness.filesystem.directory import Directory
from livingness.filesystem.downloads import remove_local_copies

log = logging.getLogger("livingness")

MONITOR_INTERVAL_SECONDS, POLL_INTERVAL_SECONDS = 1, 0.05
STEPS_PER_THREAD = 2
"""A thread runs one step's tasks while the driver stitches another's."""
DRAIN_TIMEOUT_SECONDS = 20
"""Maximum wait for the running tasks of a run that has failed."""
INTERRUPTED_DRAIN_FRACTION = 0.5
"""The fraction of the grace period that an interrupted run waits for them. The rest is for closing the cluster."""


def _find_access_problem(access_check: StorageAccessCheck, dask_worker: distributed.Worker) -> str | None:
    return access_check.find_problem(dask_worker.address)


def _share_context(context: TaskContext, access_check: StorageAccessCheck) -> tuple[TaskContext, StorageAccessCheck]:
    return context, access_check


def _prepare_worker[T](shared_state: T) -> T:
    set_page_reuse(True)
    return shared_state


async def _clean_up_worker(token: str, timeout_seconds: float, dask_worker: distributed.Worker) -> None:
    await wait_for_removal(token, timeout_seconds, dask_worker)
    set_page_reuse(False)
    remove_local_copies()


def _run_batch(pickled_batch: bytes, shared_state: tuple[TaskContext, StorageAccessCheck]) -> bytes | LivingnessError:
    """Run a batch on a worker, and return that worker's address and the summaries.

    Both directions are pickled, or Dask would send each small array separately. An error is returned without its
    causes, which Dask would log and may fail to serialize.
    """
    batch, (context, access_check) = pickle.loads(pickled_batch), shared_state
    worker = distributed.get_worker().address
    # A worker that joined late was not validated. It could write to its local disk, or report an input error.
    if problem := access_check.find_problem_once(worker):
        return LivingnessError(problem)
    try:
        return pickle.dumps((worker, batch(context, check_cancellation)))
    except LivingnessError as error:
        problem = access_check.find_problem(worker)
        return LivingnessError(problem) if problem else copy.copy(error)
    except Exception as error:
        return create_task_error(batch.calls[0].description, error)


class DistributedExecutor:
    """Runs tasks on a cluster, and leaves no tasks, results or downloads there. Call `validate_workers` first."""

    def __init__(self, client: distributed.Client, worker_timeout: float) -> None:
        """`worker_timeout` is the number of seconds to wait while there is no worker, or while one is paused."""
        self.client, self._worker_timeout = client, worker_timeout
        self._token = uuid.uuid4().hex
        self._shared_contexts: weakref.WeakKeyDictionary[TaskContext, dict[str | None, distributed.Future]] = (
            weakref.WeakKeyDictionary()
        )
        """For each step: by worker, the future of that worker's copy of the context, and for None, the original."""
        self._last_worker_time = self._last_poll_time = time.monotonic()
        self._pause_monitor = PausedWorkerMonitor(client, worker_timeout)
        self._drain_deadline: float | None = None
        self._threads: list[str] = []
        """For each thread of the cluster, the address of its worker."""

    @property
    def worker_count(self) -> int:
        return max(1, len(self._threads))

    def validate_workers(self, directory: Directory, marker_name: str, input_paths: list[str]) -> None:
        """Wait for a worker, then raise `InputError` if any has another version or cannot access the job's files.

        `marker_name` is a file that the driver has just written to `directory`. `input_paths` is a sample of the input.
        """
        self._access_check = StorageAccessCheck(directory, marker_name, input_paths)
        with self._translate_connection_errors():
            if not self._poll_workers():
                log.info("Waiting for a worker")
                while not self._poll_workers():
                    time.sleep(POLL_INTERVAL_SECONDS)
            validate_versions(self.client)
            for problem in self.client.run(_find_access_problem, self._access_check, on_error="ignore").values():
                if problem:
                    raise InputError(problem)

    def _poll_workers(self) -> bool:
        """Update `worker_count`, and return whether there is a worker. Raise `LivingnessError` after the timeout."""
        thread_counts, self._last_poll_time = self.client.nthreads(), time.monotonic()
        threads = [(number, worker) for worker, count in thread_counts.items() for number in range(count)]
        if threads:
            self._last_worker_time, self._threads = time.monotonic(), [worker for _, worker in sorted(threads)]
        elif time.monotonic() - self._last_worker_time > self._worker_timeout:
            raise LivingnessError(
                f"The cluster has had no worker for {self._worker_timeout:g} s. Start some, or raise cluster.timeout, "
                "and run again to resume. If workers died for lack of memory, give them more."
            )
        return bool(threads)

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except LivingnessError:
            raise
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise LivingnessError("The scheduler has gone. Start it again, and run again to resume.") from None

    def select_threads(self, slot: StepSlot) -> list[str]:
        """See `Executor.select_threads`. A step keeps to its share, so that few workers need its context."""
        if time.monotonic() - self._last_poll_time > MONITOR_INTERVAL_SECONDS:
            self._last_worker_time = time.monotonic()
            with self._translate_connection_errors():
                self._poll_workers()
        threads, width = self._threads, len(self._threads) * min(STEPS_PER_THREAD, slot.step_count)
        start, stop = (position * width // slot.step_count for position in (slot.position, slot.position + 1))
        return [threads[index % len(threads)] for index in range(start, max(stop, start + 1))]

    def run(self, context: TaskContext, batches: list[TaskBatch], collect: CollectCallback) -> None:
        """See `Executor.run`. Also raise `LivingnessError` if the scheduler or all workers are lost."""
        pending = dict.fromkeys(batches)
        with self._translate_connection_errors():
            self._last_worker_time = time.monotonic()
            while worker_failure := self._run_batches(context, pending, collect):
                # Dask attributes a worker's death to every task that it held, even queued ones. Retry this one alone.
                suspect_batch = worker_failure[0]
                suspect_batch.writes_behind = False  # So that its checkpoints show which call kills the worker.
                if worker_failure := self._run_batches(context, {suspect_batch: None}, collect):
                    raise create_task_error(_describe_first_unsaved_task(context, suspect_batch), worker_failure[1])
                del pending[suspect_batch]

    def _run_batches(
        self, context: TaskContext, pending: dict[TaskBatch, None], collect: CollectCallback
    ) -> tuple[TaskBatch, Exception] | None:
        """Remove batches from `pending` as they finish. Return the first that fails with `KilledWorker`, if any."""
        self._drain_deadline, token, batches = None, f"{self._token}{uuid.uuid4().hex[:8]}", list(pending)
        futures = self._submit_batches(context, batches, token)
        try:
            for index, result in self._iter_results(futures, partial(collect, {})):
                batch = batches[index]
                if isinstance(result, distributed.KilledWorker):
                    return batch, result
                if isinstance(result, BaseException):
                    # Attribute to the tile only an error that its task raised. Fetching a result can fail too.
                    raise (
                        create_task_error(batch.calls[0].description, result)
                        if futures[index].status == "error"
                        else result
                    )
                batch.worker, summaries = pickle.loads(result)
                collect(summaries)
                del pending[batch]
                futures[index].release()
        finally:
            if pending:
                self._cancel_and_drain([*futures, *self._shared_contexts.pop(context).values()], token)
        return None

    def _submit_batches(self, context: TaskContext, batches: list[TaskBatch], token: str) -> list[distributed.Future]:
        """Submit `batches` as one graph, with `token` in their keys. Earlier batches have a higher priority."""
        if context not in self._shared_contexts:
            # A task, unlike scattered data, is recomputed if the workers that hold it die.
            share = partial(_share_context, context, self._access_check)
            self._shared_contexts[context] = {None: self.client.submit(share, key=f"livingness-{token}")}
        states = self._shared_contexts[context]
        # Dask drops a replica that no task needs, and the pixel cache with it. So each worker gets a key of its own.
        if new_workers := [*{batch.worker for batch in batches} - states.keys()]:
            keys = [f"livingness-{index}-{token}" for index in range(len(new_workers))]
            futures = self._map_on_workers(_prepare_worker, keys, new_workers, [states[None]] * len(keys))
            states.update(zip(new_workers, futures, strict=True))
        keys = [f"{batch.calls[0].checkpoint_name}-{token}" for batch in batches]
        workers, pickled_batches = [batch.worker for batch in batches], [pickle.dumps(batch) for batch in batches]
        return self._map_on_workers(_run_batch, keys, workers, pickled_batches, [states[each] for each in workers])

    def _map_on_workers(
        self, function: Callable[..., Any], keys: list[str], workers: list[str | None], *iterables: list[Any]
    ) -> list[distributed.Future]:
        """Like `Client.map`, with a preferred worker for each key."""
        restrictions = defaultdict(list, {key: [each] for key, each in zip(keys, workers, strict=True) if each})
        with dask.annotate(workers=restrictions.__getitem__, allow_other_workers=True):
            return self.client.map(function, *iterables, key=keys)

    def _iter_results(
        self, futures: list[distributed.Future], on_idle: Callable[[], None]
    ) -> Iterator[tuple[int, Any]]:
        """Yield (index, result or exception) in order of completion. Between, monitor workers and call `on_idle`."""
        results: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        watch_futures(self.client, futures, results.put)
        remaining_count, last_result_time = len(futures), time.monotonic()
        while remaining_count:
            try:
                result = results.get(timeout=MONITOR_INTERVAL_SECONDS)
            except queue.Empty:
                if self.client.status != "running":
                    raise CancelledError from None
                on_idle()
                self._poll_workers()
                self._pause_monitor.check_workers(time.monotonic() - last_result_time)
            else:
                remaining_count -= 1
                self._last_worker_time = last_result_time = time.monotonic()
                yield result

    def _cancel_and_drain(
        self, futures: list[distributed.Future], token: str, drain: Callable[..., Awaitable[None]] = wait_for_removal
    ) -> None:
        """Cancel `futures`, and wait for the running tasks with `token`, so that none writes after the run.

        Each worker calls `drain`, which has the parameters of `wait_for_removal`.
        """
        if self._drain_deadline is None:
            is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
            drain_seconds = (
                INTERRUPTED_DRAIN_FRACTION * interrupts.GRACE_SECONDS if is_interrupted else DRAIN_TIMEOUT_SECONDS
            )
            self._drain_deadline = time.monotonic() + drain_seconds
        with suppress(Exception):  # The scheduler may exit at any time, and the run's own error is more useful.
            self.client.cancel(futures)
            if self.client.status == "running":
                self.client.run(drain, token, self._drain_deadline - time.monotonic(), on_error="ignore")

    def close(self) -> None:
        """Cancel this run's tasks and remove the workers' downloads. The client stays open."""
        context_futures = [future for futures in self._shared_contexts.values() for future in futures.values()]
        self._cancel_and_drain(context_futures, self._token, _clean_up_worker)


def _describe_first_unsaved_task(context: TaskContext, batch: TaskBatch) -> str:
    """A batch saves its tasks in order, so the first without a checkpoint is the one that kills the worker."""
    assert isinstance(context.checkpoints, FileCheckpointStore)
    exists = context.checkpoints.directory.exists
    unsaved = (call.description for call in batch.calls if not exists(call.checkpoint_name))
    return next(unsaved, batch.calls[0].description)
