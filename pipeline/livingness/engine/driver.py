"""The engine's entry points: `run_job` writes a resumable store, and `score_raster` returns only the scores."""

from __future__ import annotations

import logging
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from livingness.concurrency import run_until_error
from livingness.engine.checkpoints import (
    CorruptCheckpointError,
    FileCheckpointStore,
    LocalCheckpointStore,
    MemoryCheckpointStore,
)
from livingness.engine.context import TaskContext, create_task_error
from livingness.engine.estimates import count_moved_members, validate_driver_memory
from livingness.engine.executors.base import Executor, StepSlot
from livingness.engine.executors.threads import ThreadExecutor, get_thread_count
from livingness.engine.output_directory import OutputDirectory
from livingness.engine.parallelism import (
    adapt_tile_size,
    count_concurrent_steps,
    get_job_thread_count,
)
from livingness.engine.plan import Plan, create_method_options, create_plans, create_tile_grid
from livingness.engine.repair import repair_step
from livingness.engine.stage_runner import ProgressCallback, StageRunner, TaskInputError, ignore_progress
from livingness.engine.stages.root_scores import compute_raster_scores
from livingness.engine.stages.split import run_splits
from livingness.engine.stages.staging import create_staging_grid
from livingness.engine.stages.survey import SurveyResult, run_survey
from livingness.engine.stages.write_result import write_result
from livingness.engine.stages.write_series import publish_series, validate_cell_zones
from livingness.errors import InputError, LivingnessError
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import LOCK_FILE
from livingness.interrupts import InterruptCheck
from livingness.job.model import Cluster, Method
from livingness.job.series import JobLike
from livingness.method.scores import Scores
from livingness.sources.raster import Raster
from livingness.store.ownership import OwnedFiles
from livingness.store.reader import Store

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("livingness")

MAX_IN_MEMORY_BYTES = 1 << 30
"""For a larger raster, `score_raster` keeps its checkpoints in a temporary directory."""
MAX_CHECKPOINT_REPAIRS = 3
OVERWRITE_SURVEY_SUFFIX = ".survey"
"""Ends the name of the scratch directory for a survey that precedes the removal of an unfinished run."""


def run_job(
    job: JobLike,
    *,
    overwrite: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Store:
    """Run, resume or repair a job, and return its finished store.

    Parameters
    ----------
    job
        The path of a YAML file, or the equivalent dict.
    overwrite
        Remove the output's existing result, after a survey has read the whole input.
    client
        A Dask client to use in place of the job's `cluster`. It is left running.
    scheduler
        The address of a Dask scheduler to use in place of the job's.
    progress
        Called with the stage's title, the number of finished tasks, and the number of tasks.

    Raises
    ------
    InputError
        If the job or its input is invalid, or the output holds another job or is in use.
    LivingnessError
        If a task or a write fails. Running the job again resumes it.
    """
    return run_plans(create_plans(job), overwrite=overwrite, client=client, scheduler=scheduler, progress=progress)


def score_raster(
    raster: Raster, method: Method, tile_size: int, workers: int | None, progress: ProgressCallback = ignore_progress
) -> Scores:
    """Return the scores of `raster` on local threads, without writing a store.

    Parameters
    ----------
    raster, method
        The input, and the job's `method` section.
    tile_size
        The side of a tile in pixels. It does not affect the scores.
    workers
        The number of threads, or None for one on each core.
    progress
        As for `run_job`, whose errors this raises too.
    """
    grid = create_tile_grid(raster, tile_size)
    validate_driver_memory(raster, grid)
    with ExitStack() as stack:
        options, staging_grid = create_method_options(method), create_staging_grid(raster, grid)
        context = TaskContext(raster, grid, options, MemoryCheckpointStore(), staging_grid)
        if raster.estimate_decoded_bytes() > MAX_IN_MEMORY_BYTES:
            scratch_path = stack.enter_context(tempfile.TemporaryDirectory(prefix="livingness-"))
            context.checkpoints = FileCheckpointStore(Directory(scratch_path))
        else:
            context.pixel_cache = MemoryCheckpointStore()
        stack.enter_context(raster.configure_reader())
        # One tile is scored on this thread, in less time than counting the cores takes.
        is_one_task = grid.tile_count == 1 and not raster.is_computed
        executor = ThreadExecutor(1 if is_one_task else get_thread_count(workers, raster.files))
        runner = StageRunner(context, stack.enter_context(closing(executor)), progress)
        survey_result = run_survey(runner)
        return compute_raster_scores(raster, survey_result, run_splits(runner, survey_result))


def validate_plans(plans: list[Plan]) -> None:
    """Raise `InputError` for every problem of `plans` that can be detected without running a task."""
    validate_cell_zones(plans)
    for plan in plans:
        validate_driver_memory(plan.raster, plan.grid, plan.zone_count, count_moved_members(plan))


def run_plans(
    plans: list[Plan],
    *,
    overwrite: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Store:
    """Like `run_job`, for a caller that has the `plans` of a job's steps, such as one whose raster is in memory."""
    job = plans[0].step.job
    output = OutputDirectory(job.output.path)
    output.validate_ownership(plans)
    if not overwrite and (store := output.open_if_complete(plans)):
        log.info("%s is finished: nothing to compute", output.directory)
        return store
    validate_plans(plans)
    output.validate_writable()
    cluster = job.cluster
    if scheduler:
        cluster = Cluster.model_validate({"address": scheduler, "tls": cluster.tls, "timeout": cluster.timeout})
    try:
        with output.hold_lease(), plans[0].raster.configure_reader():
            try:
                if not overwrite:
                    plans = output.reconcile_plans(plans)
                    # A plan with another tile size reads its zones again. That must fail here, and not in a step.
                    validate_plans(plans)
                with _open_executor(cluster, client, output, plans) as executor:
                    # A cluster that this run started may not have all its workers yet.
                    worker_count = max(executor.worker_count, cluster.workers or 0)
                    _JobAttempt(plans, output, executor, worker_count, progress).run_steps(overwrite)
            except InputError:
                output.roll_back_attempt()
                raise
            output.remove_temporary_files()
            return Store(Directory(output.directory.url))  # Under the lease, so that it is this job's result.
    except OSError as error:
        raise create_task_error(f"Writing {output.directory.url}", error) from error


@contextmanager
def _open_executor(
    cluster: Cluster, client: Client | None, output: OutputDirectory, plans: list[Plan]
) -> Iterator[Executor]:
    if not (client or cluster.address or cluster.scheduler_file or cluster.class_ or cluster.processes):
        with closing(ThreadExecutor(get_job_thread_count(plans))) as thread_executor:
            yield thread_executor
        return
    from livingness.engine.executors.cluster import open_cluster_executor

    with open_cluster_executor(cluster, client) as executor, closing(executor):
        sample_urls = [*plans[0].files][:3] + [*plans[-1].files][-3:]
        executor.validate_workers(output.work_directory, LOCK_FILE, sample_urls)
        yield executor


class _JobAttempt:
    """One attempt to finish the steps `plans`, while the caller holds the lease on `output`."""

    def __init__(
        self,
        plans: list[Plan],
        output: OutputDirectory,
        executor: Executor,
        worker_count: int,
        progress: ProgressCallback,
    ) -> None:
        self._output, self._executor, self._progress = output, executor, progress
        self._concurrent_step_count = count_concurrent_steps(plans, worker_count)
        self._plans = [adapt_tile_size(plan, worker_count // self._concurrent_step_count) for plan in plans]
        self._running_slots: dict[Plan, StepSlot] = {}
        """The steps in progress, the oldest first."""
        self._lock = threading.Lock()
        self._contexts: dict[Plan, TaskContext] = {}
        """The contexts, with their pixel caches, of the surveys that precede an overwrite."""
        # A task is identified by its step's label and its checkpoint's name.
        self._executed_tasks: set[tuple[str, str]] = set()
        self._reused_tasks: set[tuple[str, str]] = set()

    def run_steps(self, overwrite: bool) -> None:
        """Run each step that is unfinished or fails verification, and publish the series if the job is one."""
        plans, output = self._plans, self._output
        if overwrite and output.has_content():
            self._remove_results_after_survey()
        pending_plans = [
            plan for plan in plans if not (output.is_finished(plan) and repair_step(output.directory, plan.step.label))
        ]
        self._concurrent_step_count = max(1, min(self._concurrent_step_count, len(pending_plans)))
        run_until_error(self._run_step, pending_plans, self._concurrent_step_count)
        if plans[0].step.label:
            publish_series(output.directory, plans)
            if len(pending_plans) < len(plans):
                log.info("Reused %d of %d steps", len(plans) - len(pending_plans), len(plans))
        if reused_tasks := self._reused_tasks - self._executed_tasks:
            log.info("Resumed: reused %d finished tasks and ran %d", len(reused_tasks), len(self._executed_tasks))

    def _remove_results_after_survey(self) -> None:
        """Remove the output's content once a survey has shown that the whole input is readable."""
        output = self._output
        surveyed_plans: list[Plan] = []
        scratch_names: list[str] = []

        def survey_step(plan: Plan, check_interrupt: InterruptCheck) -> None:
            # The run reuses the survey's checkpoints, unless they would replace those of an unfinished run.
            is_resumable = output.get_scratch_directory(plan).exists()
            scratch_name = plan.fingerprint + OVERWRITE_SURVEY_SUFFIX * is_resumable
            scratch_names.append(scratch_name)
            output.work_directory.remove(scratch_name)
            context = self._create_context(plan, output.work_directory / scratch_name)
            self._run_stages(plan, partial(_survey_step, plan), context, check_interrupt)
            if not is_resumable:
                surveyed_plans.append(plan)
                if len(surveyed_plans) <= self._concurrent_step_count:  # The later steps decode their tiles again.
                    self._contexts[plan] = context

        try:
            run_until_error(survey_step, self._plans, self._concurrent_step_count)
        except InputError:
            output.work_directory.remove(*scratch_names)
            raise
        output.remove_results(surveyed_plans)

    def _run_step(self, plan: Plan, check_interrupt: InterruptCheck) -> None:
        output = self._output

        def compute_result(runner: StageRunner) -> None:
            survey_result = _survey_step(plan, runner)
            stitcher = run_splits(runner, survey_result)
            write_result(plan, runner, survey_result, stitcher, OwnedFiles(output.directory, plan.step.label))

        output.begin_step(plan, [other.step.label for other in self._plans])
        context = self._contexts.pop(plan, None) or self._create_context(plan, output.get_scratch_directory(plan))
        try:
            self._run_stages(plan, compute_result, context, check_interrupt)
        except TaskInputError:
            output.suspend_step(plan)
            raise
        except InputError:  # The input changed, or the survey rejected the job, so no checkpoint is reusable.
            output.end_step(plan, is_published=False)
            raise
        output.end_step(plan, is_published=True)

    def _create_context(self, plan: Plan, scratch: Directory) -> TaskContext:
        raster, work_directory = plan.raster, self._output.work_directory
        return TaskContext(
            raster,
            plan.grid,
            create_method_options(plan.step.job.method),
            FileCheckpointStore(scratch),
            create_staging_grid(raster, plan.grid),
            plan.zones.members if plan.zones else None,
            self._output.get_result_directory(plan),
            # Beside a local output, because TMPDIR is often small or in memory.
            LocalCheckpointStore(work_directory.get_path() if work_directory.is_local else None),
        )

    def _run_stages(
        self, plan: Plan, action: Callable[[StageRunner], Any], context: TaskContext, check_interrupt: InterruptCheck
    ) -> None:
        label, step_count = plan.step.label, self._concurrent_step_count
        prefix = f"{label} ({self._plans.index(plan) + 1}/{len(self._plans)}): " if label else ""

        def report_progress(title: str, done_count: int, task_count: int) -> None:
            check_interrupt()
            with self._lock:
                if next(iter(self._running_slots)) is plan:  # Of concurrent steps, the callback follows the oldest.
                    self._progress(prefix + title, done_count, task_count)

        with self._lock:
            position = min({*range(step_count)} - {slot.position for slot in self._running_slots.values()})
            self._running_slots[plan] = slot = StepSlot(position, step_count)
        runner = StageRunner(context, self._executor, report_progress, slot)
        try:
            _run_with_repairs(plan, action, runner)
        finally:
            with self._lock:
                del self._running_slots[plan]
        self._executed_tasks |= {(label, name) for name in runner.executed_tasks}
        self._reused_tasks |= {(label, name) for name in runner.reused_tasks}


def _run_with_repairs(plan: Plan, action: Callable[[StageRunner], Any], runner: StageRunner) -> None:
    """Call `action`. On a corrupt checkpoint, remove it and replay `action`, which skips the finished tasks."""
    assert isinstance(runner.context.checkpoints, FileCheckpointStore)
    scratch = runner.context.checkpoints.directory
    repair_counts: Counter[str] = Counter()
    while True:
        runner.scan_checkpoints()
        try:
            action(runner)
            break
        except CorruptCheckpointError as error:
            repair_counts[name := str(error)] += 1
            if repair_counts[name] > MAX_CHECKPOINT_REPAIRS:
                raise LivingnessError(
                    f"The checkpoint {scratch.url}/{name} does not read back as it was written. "
                    "Check the storage, and that every worker can access it."
                ) from None
            log.warning("The checkpoint %s is corrupt: computing it again", name)
            scratch.remove(name)
        except LivingnessError:
            plan.check_files()  # If an input file was modified, that is the more likely cause.
            raise


def _survey_step(plan: Plan, runner: StageRunner) -> SurveyResult:
    return run_survey(runner, plan.zones.members.member_count if plan.zones else 0, bool(plan.step.label))
