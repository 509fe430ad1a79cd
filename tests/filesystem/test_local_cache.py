"""The cache of byte strings in anonymous files."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from livingness.filesystem import local_cache
from livingness.filesystem.local_cache import LocalCache


def read_entry(cache, name, start=0):
    buffer = bytearray(1 << 16)
    return bytes(buffer[: cache.read_into(name, start, buffer)])


def test_concurrent_writes_and_removals_match_a_dict_and_leave_no_file(tmp_path):
    cache = LocalCache(str(tmp_path))

    def modify_entries(seed):
        rng, expected = np.random.default_rng(seed), {}
        for _ in range(200):
            name, data = f"{seed}-{rng.integers(8)}", rng.bytes(rng.integers(1, 30_000))
            if rng.random() < 0.3:
                cache.remove(name)
                expected.pop(name, None)
            else:
                cache.write(name, data[:5], data[5:])
                expected[name] = data
            assert {name: read_entry(cache, name, 3) for name in expected} == {
                name: data[3:] for name, data in expected.items()
            }

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(modify_entries, range(4)))
    assert not [*tmp_path.iterdir()]


def test_full_cache_drops_an_entry_and_reuses_freed_space(monkeypatch):
    monkeypatch.setattr(local_cache, "MAX_CACHE_BYTES", 25_000)
    cache = LocalCache()
    cache.write("a", b"a" * 20_000)
    cache.write("b", b"b" * 10_000)
    with pytest.raises(FileNotFoundError):
        read_entry(cache, "b")
    cache.remove("a")
    for name in "bc":
        cache.write(name, name.encode() * 10_000)
    assert [read_entry(cache, name) for name in "bc"] == [b"b" * 10_000, b"c" * 10_000]


def test_unpickled_cache_is_empty_and_needs_no_directory_of_the_driver(tmp_path):
    cache = LocalCache(str(tmp_path))
    cache.write("a", b"driver")
    tmp_path.rmdir()
    copy = pickle.loads(pickle.dumps(cache))
    with pytest.raises(FileNotFoundError):
        read_entry(copy, "a")
    copy.write("a", b"worker")
    assert read_entry(copy, "a") == b"worker"
