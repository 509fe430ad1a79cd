"""The interface between the stage runner and an executor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from livingness.engine.context import BatchSummaries, TaskBatch, TaskContext

if TYPE_CHECKING:
    from distributed import Client

CollectCallback = Callable[[BatchSummaries], None]
"""Receives the summaries of one finished batch, on the thread that called `Executor.run`. It may raise."""


class StepSlot(NamedTuple):
    """The share of an executor that one of `step_count` concurrent steps has. No other running step has `position`."""

    position: int
    step_count: int


ONLY_SLOT = StepSlot(0, 1)


class Executor(Protocol):
    """Several threads may call `run` concurrently, each with its own context."""

    @property
    def client(self) -> Client | None:
        """The client of the cluster, or None for threads."""

    @property
    def worker_count(self) -> int:
        """The number of tasks that run concurrently."""

    def select_threads(self, slot: StepSlot) -> list[str]:
        """Return the worker address of each cluster thread that the step in `slot` should use, if any."""

    def run(self, context: TaskContext, batches: list[TaskBatch], collect: CollectCallback) -> None:
        """Start `batches` in order, and pass each one's summaries to `collect` as it finishes.

        Raise `LivingnessError` if a task fails.
        """
