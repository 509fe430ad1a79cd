"""Detection of workers that Dask has paused for memory, which keep their tasks and start none."""

import logging
import time

import distributed
from dask.utils import format_bytes

from livingness.engine.executors.distributed_internals import WorkerStatus, get_worker_statuses
from livingness.errors import LivingnessError

log = logging.getLogger("livingness")

WARNING_SECONDS = 10


class PausedWorkerMonitor:
    """Warns of a pause that stalls the run for `WARNING_SECONDS`, and fails the run after `timeout_seconds`."""

    def __init__(self, client: distributed.Client, timeout_seconds: float) -> None:
        self._client, self._timeout_seconds = client, timeout_seconds
        self._pause_start_times: dict[str, float] = {}
        self._reported_addresses: set[str] = set()

    def check_workers(self, seconds_since_result: float) -> None:
        """Poll the scheduler. Raise LivingnessError if a paused worker has blocked the run for the timeout."""
        workers = get_worker_statuses(self._client)
        now = time.monotonic()
        self._pause_start_times = {
            address: self._pause_start_times.get(address, now) for address in self._find_blocking_workers(workers)
        }
        for address, start_time in self._pause_start_times.items():
            stalled_seconds = min(now - start_time, seconds_since_result)
            if stalled_seconds > self._timeout_seconds:
                raise LivingnessError(
                    f"{_describe_pause(address, workers[address])}, and no task has finished for "
                    f"{self._timeout_seconds:g} s (cluster.timeout). Start workers with a --memory-limit above the "
                    "figure that `livingness plan` gives, and rerun the job to resume."
                )
            if stalled_seconds > WARNING_SECONDS and address not in self._reported_addresses:
                self._reported_addresses.add(address)
                log.warning("%s", _describe_pause(address, workers[address]))

    def _find_blocking_workers(self, workers: dict[str, WorkerStatus]) -> list[str]:
        """Return the paused workers that execute nothing, and that hold tasks or leave no other worker to run them."""
        idle = [address for address, worker in workers.items() if worker.is_paused and not worker.is_executing]
        if not idle or len(idle) == len(workers):
            return idle
        assigned_tasks = self._client.processing()
        return [address for address in idle if assigned_tasks.get(address)]


def _describe_pause(address: str, worker: WorkerStatus) -> str:
    used, limit = format_bytes(worker.memory_bytes), format_bytes(worker.memory_limit_bytes)
    return f"Dask has paused worker {address} for lack of memory (it uses {used} of a limit of {limit})"
