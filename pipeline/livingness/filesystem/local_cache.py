"""A cache of byte strings in anonymous temporary files, which a killed process cannot leave behind."""

import bisect
import shutil
import tempfile
import threading
import weakref
from contextlib import ExitStack
from typing import Any, NamedTuple

MAX_CACHE_BYTES = 8 << 30
MAX_FREE_SPACE_FRACTION = 1 / 4
"""The cache grows only while it is smaller than this fraction of the free space of its file system."""
MIN_EXTENT_BYTES = 1 << 12
"""A smaller remainder of a reused extent is abandoned."""


class _Extent(NamedTuple):
    size: int
    file_index: int
    offset: int


class _CacheFile:
    def __init__(self, file: Any) -> None:
        self.file, self.size, self.lock = file, 0, threading.Lock()


class LocalCache:
    """Named byte strings in `directory`, or by default in the system's temporary directory. It is thread-safe.

    An entry that does not fit is dropped. An unpickled copy is empty, and uses its own machine's temporary directory.
    """

    def __init__(self, directory: str | None = None) -> None:
        self._directory, self._lock = directory, threading.Lock()
        self._entries: dict[str, _Extent] = {}
        self._free_extents: list[_Extent] = []
        """Sorted by size. Overwriting a page that is still in memory is faster than allocating one."""
        self._files: list[_CacheFile] = []
        """One for each thread that writes concurrently."""
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)

    def __reduce__(self) -> tuple[type[LocalCache], tuple[()]]:
        return LocalCache, ()

    def write(self, name: str, *parts: Any) -> None:
        """Store the concatenation of the byte buffers `parts` as `name`, if there is space."""
        self.remove(name)
        try:
            extent = self._allocate_extent(sum(map(len, parts)))
            cache_file = self._files[extent.file_index]
            with cache_file.lock:
                cache_file.file.seek(extent.offset)
                cache_file.file.writelines(parts)
                cache_file.file.flush()
        except OSError:
            return
        self._entries[name] = extent

    def read_into(self, name: str, start: int, buffer: Any) -> int:
        """Like `Directory.read_into`. If `name` is removed meanwhile, the bytes may be another entry's."""
        if (extent := self._entries.get(name)) is None:
            raise FileNotFoundError(name)
        cache_file = self._files[extent.file_index]
        with cache_file.lock:
            cache_file.file.seek(extent.offset + start)
            return cache_file.file.readinto(memoryview(buffer)[: max(0, extent.size - start)])

    def remove(self, name: str) -> None:
        """Free the space of `name`, if it exists."""
        with self._lock:
            if extent := self._entries.pop(name, None):
                bisect.insort(self._free_extents, extent)

    def _allocate_extent(self, size: int) -> _Extent:
        """Return the smallest free extent that has `size` bytes, or a new one. Raise `OSError` if there is no space."""
        with self._lock:
            if (index := bisect.bisect_left(self._free_extents, (size,))) < len(self._free_extents):
                free_size, file_index, offset = self._free_extents.pop(index)
                if free_size - size >= MIN_EXTENT_BYTES:
                    bisect.insort(self._free_extents, _Extent(free_size - size, file_index, offset + size))
                return _Extent(size, file_index, offset)
            free_bytes = shutil.disk_usage(self._directory or tempfile.gettempdir()).free
            total_size = size + sum(cache_file.size for cache_file in self._files)
            if total_size > min(MAX_CACHE_BYTES, free_bytes * MAX_FREE_SPACE_FRACTION):
                raise OSError(f"no space for {size} more bytes")
            idle_indices = (index for index, cache_file in enumerate(self._files) if not cache_file.lock.locked())
            if (file_index := next(idle_indices, len(self._files))) == len(self._files):
                file = tempfile.TemporaryFile(prefix="livingness-", dir=self._directory)  # noqa: SIM115
                self._stack.callback(
                    file.raw.close
                )  # After a failed write, closing `file` would raise the error again.
                self._files.append(_CacheFile(file))
            self._files[file_index].size += size
            return _Extent(size, file_index, self._files[file_index].size - size)
