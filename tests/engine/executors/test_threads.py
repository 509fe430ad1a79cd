"""The thread executor, with stub batches."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from livingness.engine.executors.threads import ThreadExecutor

TIMEOUT_SECONDS = 30
CONTEXT = SimpleNamespace(grid=SimpleNamespace(tile_count=4), has_output=False)


def run_batches(functions, thread_count):
    """Run each of `functions` as a batch. Return each result with the thread that collected it."""
    collected = []
    batches = [lambda context, check_interrupt, function=function: function() for function in functions]
    with closing(ThreadExecutor(thread_count)) as executor:
        executor.run(CONTEXT, batches, lambda result: collected.append((result, threading.current_thread())))
    return collected


def test_batches_start_in_order_and_are_collected_on_the_calling_thread():
    started = []
    collected = run_batches([lambda index=index: started.append(index) or index for index in range(12)], 1)
    assert started == [*range(12)]
    assert set(collected) == {(index, threading.current_thread()) for index in range(12)}


def test_batches_run_concurrently_on_the_requested_thread_count():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    collected = run_batches([lambda: (barrier.wait(), threading.get_ident())] * 6, 3)
    assert len({thread_id for (_, thread_id), _ in collected}) == 3


def test_a_failure_cancels_later_batches_and_leaves_no_thread():
    threads_before, started = set(threading.enumerate()), []
    with pytest.raises(ZeroDivisionError):
        run_batches([lambda: 1 / 0, *[lambda: started.append(True)] * 20], 1)
    assert len(started) <= 2
    assert set(threading.enumerate()) <= threads_before
