"""Ordered thread maps."""

import threading

import pytest

from livingness.concurrency import map_concurrently, map_with_prefetch


def test_results_are_in_input_order_when_a_later_call_finishes_first():
    second_started = threading.Event()

    def negate(item):
        assert item or second_started.wait(30)
        second_started.set()
        return -item

    with map_with_prefetch(negate, range(5), 2) as results:
        assert list(results) == [0, -1, -2, -3, -4]


def test_prefetch_consumes_a_bounded_number_of_items():
    items = iter(range(100))
    with map_with_prefetch(str, items, 2) as results:
        assert next(results) == "0"
    assert next(items) == 3


def test_an_exception_reaches_the_consumer_and_leaves_no_thread():
    threads_before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), map_with_prefetch(lambda item: 1 / (item - 3), range(100), 4) as results:
        list(results)
    assert set(threading.enumerate()) <= threads_before


def test_map_concurrently_uses_the_thread_count_and_keeps_input_order():
    barrier = threading.Barrier(3, timeout=30)
    results = map_concurrently(lambda item: (item, barrier.wait(), threading.get_ident()), range(6), 3)
    assert [item for item, _, _ in results] == [*range(6)]
    assert len({thread_id for _, _, thread_id in results}) == 3
