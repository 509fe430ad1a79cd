"""A cache for values that several request threads need at once."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any


class Memo:
    """Values by key, each computed once. A computation that raises is repeated by the next caller."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._key_locks: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def get_value[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value of `key`. The first caller runs `compute`, and concurrent callers wait for it."""
        with self._lock:
            key_lock = self._key_locks[key]
        with key_lock:
            if key not in self._values:
                self._values[key] = compute()
            return self._values[key]
