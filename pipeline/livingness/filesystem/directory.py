"""A directory on any fsspec file system, with atomic writes and retried requests."""

import glob
import os
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Protocol

from livingness.concurrency import map_concurrently
from livingness.errors import redact_text
from livingness.filesystem.retry import call_with_retry
from livingness.filesystem.s3 import call_with_timeout, get_read_options, get_upload_timeout
from livingness.filesystem.urls import get_filesystem, is_url

FileContent = tuple[str, Any]
"""The name of a file, and a buffer of its bytes."""

TEMPORARY_SUFFIX = ".writing"
"""Ends the name of a local file until it is complete and renamed."""
MAX_CONCURRENT_REQUESTS = 32
"""For each call of `Directory.map`. A tile of 4,096 pixels has 32 chunks."""
MIN_REMOTE_THREADS = 16
_BUFFER_BYTES = 1 << 16
_PROCESS_TOKEN = uuid.uuid4().hex[:8]
"""Together with a thread's id, it makes a temporary name unique across machines."""


class Lease(Protocol):
    """The exclusive right to modify a store. It is pickled with a `Directory`, so workers check it too."""

    def check(self, refresh: bool = False) -> None:
        """Raise `LeaseLostError` unless the lease is still held. `refresh` bypasses any cached answer."""


@dataclass(frozen=True)
class Directory:
    """The directory at `url`, a local path or a URL. It need not exist.

    A `name` parameter is a path relative to it, with forward slashes. The empty name is the directory itself.
    """

    url: str
    lease: Lease | None = field(default=None, compare=False, repr=False)
    """If set, it is checked before every write and removal."""

    def __truediv__(self, name: str) -> Directory:
        return Directory(f"{self.url.rstrip('/')}/{name}", self.lease)

    def __str__(self) -> str:
        return redact_text(self.url)

    def __reduce__(self) -> tuple[type[Directory], tuple[str, Lease | None]]:
        """Pickle without the file system, so that each worker uses its own credentials."""
        return Directory, (self.url, self.lease)

    def check_lease(self, refresh: bool = False) -> None:
        """Call `Lease.check`, if there is a lease."""
        if self.lease:
            self.lease.check(refresh)

    @cached_property
    def _location(self) -> tuple[Any, str]:
        return get_filesystem(self.url)

    @property
    def fs(self) -> Any:
        """The fsspec file system."""
        return self._location[0]

    @property
    def is_local(self) -> bool:
        return not is_url(self.url)

    @property
    def is_in_memory(self) -> bool:
        return self.url.startswith("memory://")

    @property
    def is_remote(self) -> bool:
        return not (self.is_local or self.is_in_memory)

    def get_path(self, name: str = "") -> str:
        """Return the path of `name` within `fs`."""
        return f"{self._location[1].rstrip('/')}/{name}" if name else self._location[1]

    def exists(self, name: str = "") -> bool:
        if self.is_local:  # fsspec catches KeyboardInterrupt here, and returns False.
            return os.path.exists(self.get_path(name))
        return call_with_retry(lambda: self.fs.exists(self.get_path(name)))

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`. Raise `FileNotFoundError` if it does not exist."""
        path, options = self.get_path(name), get_read_options(self.url)
        return call_with_retry(lambda: Path(path).read_bytes() if self.is_local else self.fs.cat_file(path, **options))

    def read_into(self, name: str, start: int, buffer: Any) -> int:
        """Read the file `name` from byte `start` into `buffer`, until either ends. Return the number of bytes read."""
        if not self.is_local:
            data = call_with_retry(lambda: self.fs.cat_file(self.get_path(name), start=start, end=start + len(buffer)))
            memoryview(buffer)[: len(data)] = data
            return len(data)
        return call_with_retry(lambda: _read_into(self.get_path(name), start, buffer))

    def write(self, name: str, *parts: Any) -> None:
        """Atomically write the concatenation of the byte buffers `parts` as the file `name`, creating its parents."""
        path = self.get_path(name)

        def write_once() -> None:
            self.check_lease()
            if self.is_local:
                _write_and_rename(path, parts, self.check_lease)
                return
            data = b"".join(parts)
            call_with_timeout(self.url, get_upload_timeout(len(data)), self.fs.pipe_file, path, data)

        call_with_retry(write_once)

    def write_all(self, files: Iterable[FileContent]) -> None:
        """Write `files` in any order."""
        self.map(lambda file: self.write(*file), files)

    def map[T](self, request: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Return `request(item)` for each of `items` in order. The calls are concurrent if this directory is remote."""
        return map_concurrently(request, items, MAX_CONCURRENT_REQUESTS) if self.is_remote else [*map(request, items)]

    def adapt_thread_count(self, local_count: int) -> int:
        """Return the number of threads for a scan that needs `local_count` on a disk. Remote reads mostly wait."""
        return max(local_count, MIN_REMOTE_THREADS) if self.is_remote else local_count

    def list_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of every file below this directory, by name."""
        details = call_with_retry(lambda: self.fs.find(self.get_path(), detail=True))
        prefix = self.get_path().rstrip("/") + "/"
        # For an empty directory on S3, s3fs returns the directory itself.
        return {path.removeprefix(prefix): info["size"] for path, info in details.items() if path.startswith(prefix)}

    def list_entries(self) -> list[str]:
        """Return the sorted names of the files and subdirectories directly in this directory, if it exists."""
        try:
            paths = call_with_retry(lambda: self.fs.ls(self.get_path(), detail=False))
        except FileNotFoundError, NotADirectoryError:
            return []
        # A listing includes the path itself if that is a file or an S3 directory marker.
        children = {path.rstrip("/") for path in paths} - {self.get_path().rstrip("/")}
        return sorted(path.rpartition("/")[2] for path in children)

    def remove(self, *names: str) -> None:
        """Remove the files or directory trees `names`, where they exist. A name is never a glob pattern."""
        for name in names:
            with suppress(FileNotFoundError):
                call_with_retry(lambda: self._remove(name))  # noqa: B023

    def remove_file(self, name: str) -> None:
        """Remove the file `name`, if it exists. This takes one request, and `remove` takes six."""

        def remove_once() -> None:
            self.check_lease()
            self.fs.rm_file(self.get_path(name))

        with suppress(FileNotFoundError):
            call_with_retry(remove_once)

    def remove_files(self, names: list[str]) -> None:
        """Remove the files `names` in any order, and the subdirectories that this leaves empty."""
        directories = {str(parent) for name in names for parent in PurePosixPath(name).parents[:-1]}
        if self.is_local:
            for name in names:
                self.remove_file(name)
            for directory in sorted(directories, reverse=True):
                self.remove_if_empty(directory)
            return
        self.check_lease()
        with suppress(FileNotFoundError):
            call_with_retry(lambda: self._remove_in_bulk([self.get_path(name) for name in names]))
        top_directories = sorted(directory for directory in directories if "/" not in directory)
        remaining = {f"{top}/{name}" for top in top_directories for name in (self / top).list_file_sizes()}
        self.map(self.remove_file, [name for name in names if name in remaining or "/" not in name])
        occupied = {str(parent) for name in remaining - {*names} for parent in PurePosixPath(name).parents}
        self.remove(*(name for name in directories - occupied if str(PurePosixPath(name).parent) in occupied | {"."}))

    def remove_if_empty(self, name: str) -> None:
        """Remove the subdirectory `name` if it has no entries."""
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.get_path(name))
        elif not (self / name).list_entries():
            self.remove_file(name)

    def _remove_in_bulk(self, paths: list[str]) -> bool:
        """Return whether a bulk request was sent. It takes 1,000 files, but does not report those that it skips."""
        if len(paths) < 2 or any(map(glob.has_magic, paths)):
            return False
        self.fs.rm(paths)
        return True

    def _remove(self, name: str) -> None:
        self.check_lease()
        if self.is_local:
            self.fs.rm(self.get_path(name), recursive=True)
            return
        paths = self.fs.find(self.get_path(name))
        if self._remove_in_bulk(paths):
            paths = self.fs.find(self.get_path(name))
        for path in paths:
            self.fs.rm_file(path)
        for path, _, _ in self.fs.walk(self.get_path(name), topdown=False):
            self.fs.rm_file(path)  # Some S3 servers keep directories that have become empty.


def _read_into(path: str, start: int, buffer: Any) -> int:
    with open(path, "rb") as file:
        file.seek(start)
        return file.readinto(buffer)


def _open_for_writing(path: str) -> BinaryIO:
    with suppress(FileNotFoundError):
        return open(path, "wb", buffering=_BUFFER_BYTES)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "wb", buffering=_BUFFER_BYTES)


def _write_and_rename(path: str, parts: Iterable[Any], check_lease: Callable[[], None]) -> None:
    """Uses few system calls, because after each one the thread may have to wait for the GIL."""
    temporary_path = f"{path}.{_PROCESS_TOKEN}{threading.get_native_id()}{TEMPORARY_SUFFIX}"
    try:
        with _open_for_writing(temporary_path) as file:
            file.writelines(parts)
        check_lease()
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.remove(temporary_path)
        raise
