"""Progress and log messages, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

MIN_TASKS_FOR_QUARTERS = 40
"""A stage with fewer tasks logs one line, and a larger stage logs a line for each quarter."""


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@contextmanager
def show_progress(quiet: bool, log_progress: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """Print the package's log messages, and yield a callback that takes a stage's title, done count and task count.

    On a terminal the callback updates a progress bar. Otherwise it logs lines, if `log_progress` is true.
    With `quiet`, only warnings are printed.
    """
    logger, handler = logging.getLogger("livingness"), _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    with ExitStack() as stack:
        stack.callback(logger.removeHandler, handler)
        if not quiet and sys.stderr.isatty():
            yield stack.enter_context(_show_progress_bar())
            return
        logged_quarters: set[tuple[str, int]] = set()

        def log_quarter(title: str, done_count: int, task_count: int) -> None:
            quarter = 4 * done_count // task_count if task_count >= MIN_TASKS_FOR_QUARTERS else 0
            if log_progress and (title, quarter) not in logged_quarters:
                logged_quarters.add((title, quarter))
                logger.info("%s: %d/%d", title, done_count, task_count)

        yield log_quarter


@contextmanager
def _show_progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task_id = bar.add_task("Starting", total=None)

        def update_bar(title: str, done_count: int, task_count: int) -> None:
            bar.update(task_id, description=title, completed=done_count, total=task_count)
            bar.tasks[0].finished_time = None  # The elapsed time continues across stages.

        yield update_bar
