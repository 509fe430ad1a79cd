"""The context that every task receives, and the batch in which tasks are sent to a worker."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

from livingness.engine.checkpoints import CheckpointStore, LocalCheckpointStore, MemoryCheckpointStore
from livingness.engine.records import Record
from livingness.errors import LivingnessError
from livingness.filesystem.directory import Directory
from livingness.filesystem.retry import DISK_FULL_ERRNOS, call_with_retry
from livingness.geo.pixel_area import PixelAreas, compute_pixel_areas
from livingness.interrupts import InterruptCheck
from livingness.method.buffers import BufferPool
from livingness.method.recursion import MethodOptions
from livingness.sources.band import FileHandles
from livingness.sources.raster import Raster
from livingness.tiles.grid import TileGrid
from livingness.version import __version__
from livingness.zones.members import MemberMasks

MAX_PENDING_WRITES = 4
"""A batch that writes behind saves up to this many checkpoints concurrently."""

type BatchSummaries = dict[str, Any]
"""The summary record of each task of a batch, by checkpoint name."""


class EmptySummary(NamedTuple):
    """The summary of a task that reports only that it finished."""


@dataclass(frozen=True)
class TaskResult[S: Record]:
    """What a task returns. `summary` and `payload` are its checkpoint, and only `summary` is sent to the driver."""

    summary: S
    payload: Record | None = None
    cache: Record | None = None
    """Saved under the checkpoint's name in the process's `TaskContext.pixel_cache`."""


class ThreadState(threading.local):
    """The resources of one worker thread."""

    handles: FileHandles
    """The input files that the current batch has opened."""

    def __init__(self, buffers: BufferPool) -> None:
        self.buffers = buffers


_SHARED_BUFFERS = weakref.WeakValueDictionary[str, BufferPool]()
"""A thread that serves several steps has one set of buffers, which is freed with the last of their contexts."""


def _create_thread_state() -> ThreadState:
    return ThreadState(_SHARED_BUFFERS.setdefault("buffers", BufferPool()))


@dataclass(eq=False)
class TaskContext:
    """The data that all tasks of one step share. It is pickled once for each cluster worker."""

    raster: Raster
    grid: TileGrid
    options: MethodOptions
    checkpoints: CheckpointStore
    staging_grid: TileGrid | None = None
    """The parts of the staged copy of the raster, or None if tiles read the raster directly."""
    zones: MemberMasks | None = None
    output: Directory | None = None
    """The directory of the result, or None if only the scores are computed."""
    pixel_cache: LocalCheckpointStore | MemoryCheckpointStore = field(default_factory=LocalCheckpointStore)
    version: str = field(default_factory=lambda: __version__)
    """The driver's version of livingness."""

    @property
    def has_output(self) -> bool:
        return self.output is not None

    @cached_property
    def pixel_areas(self) -> PixelAreas:
        """Computed on first use, because scores alone do not need it. Workers receive the driver's copy."""
        return compute_pixel_areas(self.raster.georef)

    def __post_init__(self) -> None:
        self.thread_state = _create_thread_state() if self.has_output else ThreadState(BufferPool())

    def __getstate__(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)} | {"pixel_areas": self.pixel_areas}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, thread_state=_create_thread_state())


type Continuation[S: Record] = Callable[[], TaskResult[S]]
"""The second half of a task. It runs on another thread during the next task, so it shares no buffer or file."""
type Task[A, S: Record] = Callable[[TaskContext, A], TaskResult[S] | Continuation[S]]
"""A task must be idempotent: it is called again after a transient error, or if its checkpoint is lost."""


class TaskCall(NamedTuple):
    """One call of a stage's task."""

    checkpoint_name: str
    arguments: Any
    description: str
    """The stage and the tile or part, for error messages."""


class TaskBatch:
    """Calls that run in sequence on one worker. It is not a tuple or a dataclass, which Dask would search for keys."""

    def __init__(
        self, task: Task[Any, Any], calls: list[TaskCall], worker: str | None = None, writes_behind: bool = False
    ) -> None:
        self.task, self.calls = task, calls
        self.worker = worker
        """The address of the preferred cluster worker. The executor replaces it with that of the one that ran it."""
        self.writes_behind = writes_behind
        """Whether each checkpoint is saved during the next calls. The batch still ends only when all are saved."""

    def __call__(self, context: TaskContext, check_interrupt: InterruptCheck = lambda: None) -> BatchSummaries:
        """Run each call and save its checkpoint. `check_interrupt` is called before each, and may raise.

        Raises
        ------
        LivingnessError
            If a call fails, after retries of transient errors, or if this worker's version is not the driver's.
        """
        if context.version != __version__:
            raise LivingnessError(
                f"A worker has livingness {__version__}, not {context.version}. "
                "Install the same version on the driver and on all workers."
            )
        summaries: BatchSummaries = {}
        background_calls: deque[Future[None]] = deque()
        max_count = MAX_PENDING_WRITES if self.writes_behind else 1
        with FileHandles() as context.thread_state.handles, ThreadPoolExecutor(max_count) as background:
            for call in self.calls:
                check_interrupt()
                with _translate_errors(call):
                    result = call_with_retry(partial(self._start_call, context, call))
                if len(background_calls) == max_count:
                    background_calls.popleft().result()
                if call is not self.calls[-1] and (self.writes_behind or callable(result)):
                    background_calls.append(background.submit(_finish_call, context, call, result, summaries))
                else:
                    _finish_call(context, call, result, summaries)
            for background_call in background_calls:
                background_call.result()
        return summaries

    def _start_call(self, context: TaskContext, call: TaskCall) -> TaskResult[Any] | Continuation[Any]:
        try:
            return self.task(context, call.arguments)
        except Exception:
            context.thread_state.handles.close()  # An open dataset may cache the failure.
            raise


def _finish_call(
    context: TaskContext, call: TaskCall, result: TaskResult[Any] | Continuation[Any], summaries: BatchSummaries
) -> None:
    """Save the checkpoint and the cache of `call`, and add its summary to `summaries`."""
    with _translate_errors(call):
        result = result() if callable(result) else result
        context.checkpoints.save(call.checkpoint_name, result.summary, result.payload)
        if result.cache is not None:
            context.pixel_cache.save(call.checkpoint_name, None, result.cache)
    summaries[call.checkpoint_name] = result.summary


@contextmanager
def _translate_errors(call: TaskCall) -> Iterator[None]:
    try:
        yield
    except LivingnessError:
        raise
    except Exception as error:
        raise create_task_error(call.description, error) from error


def create_task_error(task_description: str, error: BaseException) -> LivingnessError:
    """Return an error whose message has `task_description`, the cause `error` and the remedy."""
    if getattr(error, "errno", None) in DISK_FULL_ERRNOS:
        return LivingnessError(
            f"{task_description}: the disk is full ({error}). Free some disk space and run again to resume."
        )
    if isinstance(error, MemoryError) or type(error).__name__ == "KilledWorker":
        return LivingnessError(
            f"{task_description} keeps running out of memory or killing its worker. Give workers more memory and "
            "run again to resume, or start again with a smaller tiles.size."
        )
    return LivingnessError(
        f"{task_description} keeps failing ({type(error).__name__}: {error}). Fix the cause and run again to resume."
    )
