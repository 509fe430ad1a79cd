"""Random access to the bytes of a local or remote file."""

import io
import os
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from livingness.filesystem.discovery import get_file_info, get_input_filesystem, is_http
from livingness.filesystem.downloads import get_local_path
from livingness.filesystem.retry import call_with_retry
from livingness.filesystem.urls import is_url

BLOCK_BYTES, CACHED_BLOCK_COUNT = 1 << 20, 8
MIN_READAHEAD_BYTES, MAX_READAHEAD_BYTES = 1 << 14, 1 << 24
UNKNOWN_SIZE = 1 << 60
"""The `size` of a compressed stream that has not been decompressed to its end."""


class ByteSource(NamedTuple):
    """`read(start, stop)` returns that range of bytes, which is short only at the end of the data."""

    read: Callable[[int, int], bytes]
    size: int

    def slice(self, offset: int, size: int) -> ByteSource:
        return ByteSource(lambda start, stop: self.read(offset + min(start, size), offset + min(stop, size)), size)

    def iter_blocks(self) -> Iterator[bytes]:
        position = 0
        while block := self.read(position, position + BLOCK_BYTES):
            position += len(block)
            yield block

    def with_block_cache(self) -> ByteSource:
        """Return the same bytes, read in aligned blocks of which the last `CACHED_BLOCK_COUNT` are cached."""

        @lru_cache(CACHED_BLOCK_COUNT)
        def read_block(offset: int) -> memoryview:
            return memoryview(self.read(offset, offset + BLOCK_BYTES))

        def read(start: int, stop: int) -> bytes:
            offsets = range(start - start % BLOCK_BYTES, min(stop, self.size), BLOCK_BYTES)
            return b"".join(read_block(offset)[max(start - offset, 0) : stop - offset] for offset in offsets)

        return ByteSource(read, self.size)

    def with_readahead(self) -> ByteSource:
        """Return the same bytes, read in requests that double in length while the access is sequential."""
        offset, buffer = 0, b""

        def read(start: int, stop: int) -> bytes:
            nonlocal offset, buffer
            if not offset <= start <= min(stop, self.size) <= offset + len(buffer):
                length = 2 * len(buffer) if offset <= start <= offset + len(buffer) else 0
                length = max(stop - start, MIN_READAHEAD_BYTES, min(length, MAX_READAHEAD_BYTES))
                offset, buffer = start, self.read(start, start + length)
            return buffer[start - offset : stop - offset]

        return ByteSource(read, self.size)


class ByteSourceFile(io.RawIOBase):
    """A read-only file object over `source`. `on_overrun` is called with the position of each short read."""

    def __init__(self, source: ByteSource, on_overrun: Callable[[int], None] | None = None) -> None:
        self.source, self._on_overrun, self._position = source, on_overrun, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.source.size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self.source.size if size < 0 else min(self._position + size, self.source.size)
        data = self.source.read(self._position, stop) if self._position < stop else b""
        if self._on_overrun and len(data) < size:
            self._on_overrun(self._position)
        self._position += len(data)
        return data


def open_url(url: str) -> ByteSource:
    """Return the bytes of a path or URL. A file whose server ignores range requests is downloaded."""
    if is_url(url) and (size := get_ranged_size(url)) is not None:
        return open_remote_ranges(url, size)
    path = get_local_path(url)
    return ByteSource(partial(_read_local_range, path), os.path.getsize(path))


def get_ranged_size(url: str) -> int | None:
    """Return the size of the remote file `url`, or None if its server cannot send a range of it."""
    size = get_file_info(url)["size"]
    if size is None or (is_http(url) and _fetch_range(url, size, 1, 2) is None):
        return None
    return size


def open_remote_ranges(url: str, size: int) -> ByteSource:
    """Return the bytes of a remote file of known `size`, without sending a request."""

    def read(start: int, stop: int) -> bytes:
        data = _fetch_range(url, size, start, stop)
        if data is None:
            raise OSError("the server has stopped answering range requests")
        return data

    return ByteSource(read, size)


def _fetch_range(url: str, size: int, start: int, stop: int) -> bytes | None:
    fs: Any
    fs, path = get_input_filesystem(url)
    stop = min(stop, size)

    def request_range() -> bytes | None:
        data = fs.read_range(path, size, start, stop) if is_http(url) else fs.cat_file(path, start=start, end=stop)
        if data is not None and len(data) != stop - start:
            raise OSError(f"got {len(data):,} of {stop - start:,} bytes")
        return data

    return call_with_retry(request_range) if start < stop else b""


def _read_local_range(path: str, start: int, stop: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(stop - start)
