"""Grouping of a stage's tasks into batches, so that scheduling takes less time than the tasks."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from enum import Enum, auto
from heapq import heapreplace
from itertools import batched, cycle
from typing import NamedTuple

from livingness.tiles.grid import TileGrid

MAX_BATCH_PIXELS, MAX_BATCH_TASKS = 1 << 22, 64
MIN_BATCHES_PER_WORKER = 8
MAX_CLUSTER_BATCH_TASKS = 8
"""A round trip to a worker costs milliseconds, so a cluster's batches may hold this many tasks of any size."""
FIXED_COST_FRACTION = 0.5
"""A tile without light still costs about this fraction of the mean."""


class TaskDuration(Enum):
    """The run time of a stage's tasks, compared with a round trip to a cluster's worker."""

    LONG = auto()
    SHORT = auto()
    """Most are no longer than a few round trips."""
    MINIMAL = auto()
    """All are about as long as one."""


class TaskGroup(NamedTuple):
    indices: list[int]
    worker: str | None = None
    """The address of the cluster worker that should run them."""


def estimate_costs(indices: list[int], get_cost: Callable[[int], int]) -> dict[int, float]:
    """Return the relative run time of each task of `indices`. `get_cost` returns the part that depends on pixels."""
    pixel_costs = {index: get_cost(index) for index in indices}
    fixed_cost = FIXED_COST_FRACTION * sum(pixel_costs.values()) / len(indices) + 1
    return {index: cost + fixed_cost for index, cost in pixel_costs.items()}


def group_sequences(indices: list[int], get_sequence: Callable[[int], Hashable], threads: list[str]) -> list[TaskGroup]:
    """Return one group for each value of `get_sequence`, in the order of `indices`, on each of `threads` in turn."""
    sequences: dict[Hashable, list[int]] = defaultdict(list)
    for index in indices:
        sequences[get_sequence(index)].append(index)
    return list(map(TaskGroup, sequences.values(), cycle(threads or [None])))


def group_tasks(costs: Mapping[int, float], grid: TileGrid | None, worker_count: int) -> list[TaskGroup]:
    """Return groups of consecutive tasks, the most costly first, so that no worker ends on a long task alone.

    `costs` has each task's relative run time by index. Only the small tiles of a `grid` share a group.
    """
    size = _compute_batch_size(len(costs), grid, worker_count)
    groups = sorted(batched(sorted(costs), size, strict=False), key=lambda group: -sum(map(costs.__getitem__, group)))
    return [TaskGroup([*group]) for group in groups]


def assign_tasks(
    costs: Mapping[int, float],
    grid: TileGrid | None,
    threads: list[str],
    preferred_workers: Mapping[int, str],
    duration: TaskDuration = TaskDuration.LONG,
) -> list[TaskGroup]:
    """Divide tasks among a cluster's workers, in few groups. Dask moves a waiting group to a worker that is idle.

    Dask's own placement would send most tasks to the few workers that hold the step's context.

    Parameters
    ----------
    costs, grid
        As for `group_tasks`.
    threads
        For each thread to use, the address of its worker.
    preferred_workers
        By index, the worker of each task that has one. The other tasks go to the thread with the least cost.
    duration
        Shorter tasks form larger groups. `MINIMAL` ones also use fewer threads.
    """
    if duration is TaskDuration.MINIMAL:  # With n threads, the time is n round trips plus 1/n of the tasks.
        threads = threads[: math.isqrt(len(costs))]
    indices_by_worker: dict[str, list[int]] = defaultdict(list)
    for index in sorted(costs.keys() & preferred_workers.keys(), key=lambda index: -costs[index]):
        indices_by_worker[preferred_workers[index]].append(index)
    unassigned_costs = {index: cost for index, cost in costs.items() if index not in preferred_workers}
    loads = [(0.0, position) for position in range(len(threads))]
    for indices, _ in group_tasks(unassigned_costs, grid, len(threads)):
        load, position = loads[0]
        heapreplace(loads, (load + sum(costs[index] for index in indices), position))
        indices_by_worker[threads[position]] += indices
    groups = []
    for worker, indices in indices_by_worker.items():
        thread_count = max(1, threads.count(worker))
        size = _compute_batch_size(len(indices), grid, thread_count)
        # A worker's threads take its groups as they become free, which needs two for each.
        max_size = len(indices) if thread_count == 1 else len(indices) // (2 * thread_count)
        size = max(size, min(max_size, MAX_CLUSTER_BATCH_TASKS if duration is TaskDuration.LONG else MAX_BATCH_TASKS))
        groups += [TaskGroup([*group], worker) for group in batched(indices, size, strict=False)]
    return groups


def _compute_batch_size(task_count: int, grid: TileGrid | None, thread_count: int) -> int:
    max_size = min(MAX_BATCH_PIXELS // (grid.tile_height * grid.tile_width), MAX_BATCH_TASKS) if grid else 1
    return max(1, min(max_size, task_count // (MIN_BATCHES_PER_WORKER * thread_count)))
