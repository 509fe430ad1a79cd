"""Scratch arrays that are reused between tiles."""

import threading

import numpy as np
from numpy.typing import DTypeLike


class BufferPool(threading.local):
    """Thread-local scratch buffers, by name. Reuse avoids page faults, which cost more than filling a buffer."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        # Freeing this raises glibc's mmap threshold, so it reuses the pages of smaller arrays too.
        np.empty(31 << 20, np.uint8)

    def get_buffer(self, name: str, count: int, dtype: DTypeLike) -> np.ndarray:
        """Return at least `count` uninitialized items, valid until the next request for `name`."""
        itemsize = np.dtype(dtype).itemsize
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < count * itemsize:
            buffer = self._buffers[name] = np.empty(count * itemsize, np.uint8)
        return buffer[: len(buffer) // itemsize * itemsize].view(dtype)

    def get_array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Return an uninitialized array of `shape`, valid until the next request for `name`."""
        count = int(np.prod(shape))
        return self.get_buffer(name, count, dtype)[:count].reshape(shape)
