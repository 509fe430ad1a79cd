"""Runs the tasks of a stage, skipping those that have a valid checkpoint, and records the progress."""

import json
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple

from livingness.engine.batching import TaskDuration, assign_tasks, estimate_costs, group_sequences, group_tasks
from livingness.engine.checkpoints import CorruptCheckpointError, FileCheckpointStore, get_checkpoint_name
from livingness.engine.context import BatchSummaries, Task, TaskBatch, TaskCall, TaskContext
from livingness.engine.executors.base import ONLY_SLOT, Executor, StepSlot
from livingness.engine.records import Record
from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.tiles.grid import TileGrid

ProgressCallback = Callable[[str, int, int], None]
"""Receives a stage's title, its number of finished tasks and its total number of tasks."""
STAGE_FILE = "stage.json"


class TaskInputError(InputError):
    """A task could not read or use its part of the input. The cause may be temporary, so checkpoints stay valid."""


class StageProgress(NamedTuple):
    """The progress of an unfinished step: its current stage, and the number of task checkpoints of all stages."""

    title: str
    done_count: int
    task_count: int
    checkpoint_count: int


def ignore_progress(title: str, done_count: int, task_count: int) -> None:
    """The `ProgressCallback` that does nothing."""


def read_stage_progress(scratch: Directory) -> StageProgress | None:
    """Return the progress of the step whose checkpoints are in `scratch`, or None if no stage has begun."""
    try:
        state = json.loads(scratch.read(STAGE_FILE))
        title, task_count, current_stage, index_limits = (state[key] for key in ("title", "total", "stage", "limits"))
    except FileNotFoundError, KeyError, ValueError:
        return None
    file_names = set(scratch.list_entries())
    counts = {
        stage_name: sum(get_checkpoint_name(stage_name, index) in file_names for index in range(index_limit))
        for stage_name, index_limit in index_limits.items()
    }
    return StageProgress(title, counts[current_stage], task_count, sum(counts.values()))


class StageRunner:
    """Runs the stages of one step on `executor`, in the share of it that `slot` identifies.

    `executed_tasks` and `reused_tasks` hold the checkpoint names of the tasks that it ran and that it skipped.
    """

    def __init__(
        self, context: TaskContext, executor: Executor, progress: ProgressCallback, slot: StepSlot = ONLY_SLOT
    ) -> None:
        self._slot = slot
        self._tile_workers: dict[int, str] = {}
        """For each tile, the cluster worker that ran its latest task."""
        self.context, self.executor, self._progress = context, executor, progress
        self.executed_tasks: set[str] = set()
        self.reused_tasks: set[str] = set()
        self._checkpoint_sizes: dict[str, int] = {}
        self._index_limits: dict[str, int] = {}
        """For each stage so far, its highest task index plus 1."""

    def scan_checkpoints(self) -> None:
        """List the existing checkpoint files. `run` reuses only those that the latest scan found."""
        if isinstance(self.context.checkpoints, FileCheckpointStore):
            self._checkpoint_sizes = self.context.checkpoints.directory.list_file_sizes()

    def run[A, S: Record](
        self,
        title: str,
        stage_name: str,
        task: Task[A, S],
        summary_type: type[S],
        arguments: Mapping[int, A],
        *,
        grid: TileGrid | None = None,
        executor: Executor | None = None,
        get_sequence: Callable[[int], Hashable] | None = None,
        get_cost: Callable[[int], int] = lambda index: 0,
        is_reusable: Callable[[S], bool] = lambda summary: True,
        reads_pixel_cache: bool = False,
        duration: TaskDuration = TaskDuration.LONG,
    ) -> dict[int, S]:
        """Call `task(context, arguments[index])` for each task index, and return the summaries by index.

        Parameters
        ----------
        title
            The stage's name in progress reports and error messages.
        stage_name
            The stage's name in checkpoint names.
        summary_type
            The record type into which the summaries of existing checkpoints are loaded.
        grid
            The grid whose tiles the indices number, if there is one. Small tiles are batched.
        executor
            Runs this stage in place of the step's executor.
        get_sequence
            Tasks for which it returns the same value run in one batch, in index order.
        get_cost
            The part of a task's relative run time that depends on its pixels.
        is_reusable
            Whether the task that saved this summary in an earlier run can be skipped.
        reads_pixel_cache
            Prefer the worker that ran the tile's previous task. With remote checkpoints, every stage on tiles does.
        duration
            As for `assign_tasks`.

        Raises
        ------
        TaskInputError
            If a task raises `InputError`.
        """
        names = {index: get_checkpoint_name(stage_name, index) for index in sorted(arguments)}
        self._index_limits[stage_name] = max(names, default=-1) + 1
        saved_summaries = self._load_summaries(list(names.values()), summary_type)
        summaries = {name: summary for name, summary in saved_summaries.items() if is_reusable(summary)}
        self.reused_tasks |= summaries.keys() - self.executed_tasks

        def collect_summaries(batch_summaries: BatchSummaries) -> None:
            summaries.update(batch_summaries)
            self.executed_tasks.update(batch_summaries)
            self._progress(title, len(summaries), len(names))

        def create_call(index: int) -> TaskCall:
            part = f"tile {index} ({grid.get_owned_window(index)})" if grid else f"part {index}"
            return TaskCall(names[index], arguments[index], f"{title}, {part}")

        collect_summaries({})
        if pending := sorted(index for index, name in names.items() if name not in summaries):
            self._write_stage_file(title, stage_name, len(names))
            executor, is_tile_stage = executor or self.executor, grid == self.context.grid
            costs, threads = estimate_costs(pending, get_cost), executor.select_threads(self._slot)
            if get_sequence:
                groups = group_sequences(pending, get_sequence, threads)
            elif threads:
                has_local_input = is_tile_stage and (reads_pixel_cache or self._has_remote_checkpoints)
                groups = assign_tasks(costs, grid, threads, self._tile_workers if has_local_input else {}, duration)
            else:
                groups = group_tasks(costs, grid, executor.worker_count)
            batches = [
                TaskBatch(task, [*map(create_call, indices)], worker, self._has_remote_checkpoints)
                for indices, worker in groups
            ]
            try:
                executor.run(self.context, batches, collect_summaries)
            except InputError as error:
                raise TaskInputError(str(error)) from error
            for group, batch in zip(groups, batches, strict=True):
                if is_tile_stage and batch.worker:
                    self._tile_workers |= dict.fromkeys(group.indices, batch.worker)
        return {index: summaries[name] for index, name in names.items()}

    def _load_summaries[S](self, names: list[str], summary_type: type[S]) -> dict[str, S]:
        """Return the summaries of those checkpoints of `names` that exist and are intact."""
        checkpoints = self.context.checkpoints
        if not isinstance(checkpoints, FileCheckpointStore):
            return {}

        def load_summary(name: str) -> S | None:
            with suppress(CorruptCheckpointError):
                return checkpoints.load_summary(name, summary_type, self._checkpoint_sizes[name])
            return None

        existing_names = [name for name in names if name in self._checkpoint_sizes]
        summaries = zip(existing_names, checkpoints.map(load_summary, existing_names), strict=True)
        return {name: summary for name, summary in summaries if summary is not None}

    def _write_stage_file(self, title: str, stage_name: str, task_count: int) -> None:
        if self.context.has_output and isinstance(self.context.checkpoints, FileCheckpointStore):
            state = {"title": title, "total": task_count, "stage": stage_name, "limits": self._index_limits}
            self.context.checkpoints.directory.write(STAGE_FILE, json.dumps(state).encode())

    @property
    def _has_remote_checkpoints(self) -> bool:
        checkpoints = self.context.checkpoints
        return isinstance(checkpoints, FileCheckpointStore) and checkpoints.directory.is_remote
