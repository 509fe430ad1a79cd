"""Loading a checkpoint returns a complete record or raises `CorruptCheckpointError`."""

from typing import NamedTuple

import numpy as np
import pytest

from livingness.engine.checkpoints import CorruptCheckpointError, FileCheckpointStore, MemoryCheckpointStore
from livingness.filesystem.directory import Directory


class Item(NamedTuple):
    values: np.ndarray
    mask: np.ndarray | None


class Payload(NamedTuple):
    size: int
    first: Item
    optional: Item | None
    items: list[Item]


class FirstItem(NamedTuple):
    first: Item


class RequiredItem(NamedTuple):
    optional: Item


class UnknownField(NamedTuple):
    unknown: np.ndarray | None


PAYLOAD = Payload(
    size=7,
    first=Item(np.array([(1, 2.5)], [("a", "u2"), ("b", "f8")]), np.array(True)),
    optional=None,
    items=[
        Item(np.arange(12.0).reshape(3, 4)[:, ::2], None),
        Item(np.empty((0, 3)), None),
        Item(np.ones(50_000), None),
    ],
)


@pytest.fixture
def file_store(tmp_path):
    store = FileCheckpointStore(Directory(str(tmp_path)))
    store.save("task", PAYLOAD.first, PAYLOAD)
    return store


@pytest.fixture(params=["file", "memory"])
def store(request, file_store):
    if request.param == "file":
        return file_store
    store = MemoryCheckpointStore()
    store.save("task", PAYLOAD.first, PAYLOAD)
    return store


def assert_items_equal(actual, expected):
    assert type(actual) is Item
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_field, expected_field, strict=True)


def test_nested_records_round_trip(store):
    payload = store.load("task", Payload)
    assert (payload.size, payload.optional) == (7, None)
    for actual, expected in zip([payload.first, *payload.items], [PAYLOAD.first, *PAYLOAD.items], strict=True):
        assert_items_equal(actual, expected)


def test_subsets_of_fields_and_of_list_items_can_be_loaded(store):
    assert_items_equal(store.load("task", FirstItem).first, PAYLOAD.first)
    for actual, expected in zip(store.load_items("task", "items", Item, range(1, 3)), PAYLOAD.items[1:], strict=True):
        assert_items_equal(actual, expected)


@pytest.mark.parametrize(("name", "record_type"), [("other", Payload), ("task", RequiredItem), ("task", UnknownField)])
def test_missing_checkpoint_or_field_raises(store, name, record_type):
    with pytest.raises(CorruptCheckpointError, match=f"^{name}$"):
        store.load(name, record_type)


def test_missing_list_item_raises(store):
    with pytest.raises(CorruptCheckpointError):
        store.load_items("task", "items", Item, range(2, 4))


def test_corrupt_array_raises_only_when_it_is_loaded(file_store, tmp_path):
    data = bytearray((tmp_path / "task").read_bytes())
    data[-1000] ^= 1
    (tmp_path / "task").write_bytes(data)
    assert_items_equal(file_store.load("task", FirstItem).first, PAYLOAD.first)
    with pytest.raises(CorruptCheckpointError):
        file_store.load("task", Payload)


def test_summary_of_a_truncated_file_raises(file_store, tmp_path):
    file_size = (tmp_path / "task").stat().st_size
    assert_items_equal(file_store.load_summary("task", Item, file_size), PAYLOAD.first)
    with pytest.raises(CorruptCheckpointError):
        file_store.load_summary("task", Item, file_size - 1)
