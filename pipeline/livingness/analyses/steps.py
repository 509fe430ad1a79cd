"""Helpers for the analyses that take either a single result or a whole series."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas

from livingness.query.tables import concat_steps, get_steps
from livingness.store.reader import Store
from livingness.store.transaction import prepare_for_update

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TICK_COUNT = 6


def prepare_steps(store: Store) -> dict[str, Store]:
    """Return the reloaded steps by label, or `store` under the empty label. Raise `InputError` if one is read-only."""
    steps = get_steps(store)
    for step in steps.values():
        prepare_for_update(step)
    return steps


def read_step_tables(store: Store, group: str, read_table: Callable[[Store], pandas.DataFrame]) -> pandas.DataFrame:
    """Concatenate `read_table` of each step that has `group`, after the columns that identify a step."""
    steps = get_steps(store)
    frames = {label: read_table(step) for label, step in steps.items() if step.has_group(group)}
    empty_frame = next(iter(frames.values()))[:0]
    return concat_steps(store, {label: frames.get(label, empty_frame) for label in steps})


def select_last_step(store: Store, group: str) -> tuple[str, Store]:
    """Return the label and the store of the last step, preferring one that has `group`, and then a scored one."""
    steps = reversed(get_steps(store).items())
    return max(steps, key=lambda item: (item[1].has_group(group), item[1].scores.status == "scored"))


def label_steps(axes: Axes, labels: list[str]) -> None:
    """Mark the x axis, on which step i is at i, with up to `MAX_TICK_COUNT` of the steps' `labels`."""
    stride = -(-len(labels) // MAX_TICK_COUNT)
    axes.set_xticks(range(0, len(labels), stride), labels[::stride], rotation=30, ha="right")
