"""Progress reporting of the analyses that take more than a few seconds."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int], None]
"""Called with a stage's title, the amount done and the total."""


def ignore_progress(title: str, done_count: int, total_count: int) -> None:
    """The default `ProgressCallback`."""
