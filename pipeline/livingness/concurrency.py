"""Ordered maps over thread pools, which an interrupt stops cleanly."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from livingness.interrupts import InterruptCheck, defer_interrupts

MAX_CONCURRENT_REQUESTS = 10
PREFETCH_CHUNK_COUNT = 4
"""Prefetch depth for map chunks, which are small and may have high latency."""
PREFETCH_BATCH_COUNT = 2
"""Prefetch depth for table batches, which take hundreds of megabytes each."""


def map_concurrently[T](
    function: Callable[[Any], T], items: Iterable[Any], thread_count: int = MAX_CONCURRENT_REQUESTS
) -> list[T]:
    """Call `function` on each of `items`, on up to `thread_count` threads. Return the results in input order.

    The first exception in input order is raised. After an interrupt, no further call starts.
    """

    def call_unless_interrupted(item: Any) -> T:
        check_interrupt()
        return function(item)

    with _open_thread_pool(thread_count) as (pool, check_interrupt):
        return [*pool.map(call_unless_interrupted, items)]


def run_until_error[T](function: Callable[[T, InterruptCheck], None], items: Iterable[T], thread_count: int) -> None:
    """Call `function(item, check_interrupt)` for each of `items`, on `thread_count` threads or, for 1, on this one.

    After an exception no further call starts, the running ones finish, and the first in input order is raised. They
    should call `check_interrupt`, which raises after an interrupt, or after an exception that is not an `Exception`.
    """
    if thread_count == 1:
        for item in items:
            function(item, lambda: None)
        return
    errors: list[BaseException] = []

    def check_errors() -> None:
        check_interrupt()
        for error in errors:
            if not isinstance(error, Exception):
                raise error

    def call_unless_failed(item: T) -> None:
        try:
            if not errors:
                check_interrupt()
                function(item, check_errors)
        except BaseException as error:
            errors.append(error)
            raise

    with _open_thread_pool(thread_count) as (pool, check_interrupt):
        for _ in pool.map(call_unless_failed, items):
            pass


@contextmanager
def map_with_prefetch[T](
    function: Callable[[Any], T], items: Iterable[Any], thread_count: int
) -> Iterator[Iterator[T]]:
    """Yield an iterator over `function(item)`, in input order, that computes up to `thread_count` results ahead.

    `items` is consumed lazily, on the calling thread. Leaving the block waits for the calls that are running.
    """

    def iter_results() -> Iterator[T]:
        for result in pool.map(function, items, buffersize=thread_count):
            check_interrupt()
            yield result

    with _open_thread_pool(thread_count) as (pool, check_interrupt):
        yield iter_results()


@contextmanager
def _open_thread_pool(thread_count: int) -> Iterator[tuple[ThreadPoolExecutor, InterruptCheck]]:
    with defer_interrupts() as check_interrupt, ThreadPoolExecutor(thread_count) as pool:
        yield pool, check_interrupt
