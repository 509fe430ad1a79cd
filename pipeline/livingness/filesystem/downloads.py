"""Temporary local copies, for the readers that need a file on disk."""

import os
import tempfile
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from livingness.filesystem.discovery import FileStatus, get_file_info, get_file_name, get_input_filesystem
from livingness.filesystem.retry import call_with_retry
from livingness.filesystem.urls import get_filesystem, is_url

MAX_CACHED_BYTES = 4 << 30
"""Before a copy is made, the least recently used ones are removed until the others fit in this size."""

_copies: OrderedDict[Hashable, tuple[tempfile.TemporaryDirectory[str], int]] = OrderedDict()
_users: list[None] = []
_copies_lock = threading.Lock()
_creation_locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)


def get_cached_directory(key: Hashable, populate: Callable[[str], None]) -> str:
    """Return the temporary directory cached under `key`. On a miss, create it and pass its path to `populate`."""
    with _creation_locks[key]:
        with _copies_lock:
            if key in _copies:
                _copies.move_to_end(key)
                return _copies[key][0].name
            total_bytes = sum(size for _, size in _copies.values())
            while total_bytes > MAX_CACHED_BYTES:
                total_bytes -= _remove_oldest_copy()
        directory = tempfile.TemporaryDirectory(prefix="livingness-", ignore_cleanup_errors=True)
        try:
            populate(directory.name)
        except BaseException:
            directory.cleanup()
            raise
        with _copies_lock:
            _copies[key] = directory, sum(path.stat().st_size for path in Path(directory.name).iterdir())
        return directory.name


def get_local_path(url: str, sidecar_urls: Sequence[str] = ()) -> str:
    """Return a local path of `url`. A remote file is downloaded once, with those of `sidecar_urls` that exist."""
    if not is_url(url):
        return get_filesystem(url)[1]

    def download_files(directory: str) -> None:
        _download_file(url, directory)
        for sidecar_url in sidecar_urls:
            with suppress(FileNotFoundError, PermissionError):  # The reader reports a missing required one.
                _download_file(sidecar_url, directory)

    key = (url, FileStatus.from_info(get_file_info(url)), *sidecar_urls)
    return os.path.join(get_cached_directory(key, download_files), get_file_name(url))


def _download_file(url: str, directory: str) -> None:
    fs, path = get_input_filesystem(url)
    call_with_retry(lambda: fs.get_file(path, os.path.join(directory, get_file_name(url))))


def _remove_oldest_copy() -> int:
    directory, size = _copies.popitem(last=False)[1]
    directory.cleanup()
    return size


def remove_local_copies() -> None:
    """Remove every cached copy of this process."""
    with _copies_lock:
        while _copies:
            _remove_oldest_copy()


@contextmanager
def use_local_copies() -> Iterator[None]:
    """Remove the cached copies when the last of any concurrent users exits."""
    _users.append(None)
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            remove_local_copies()
