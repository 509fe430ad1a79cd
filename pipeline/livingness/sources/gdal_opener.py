"""Serving remote, gzipped and archived files to GDAL through rasterio's opener interface."""

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from rasterio.abc import FileContainer, MultiByteRangeResourceContainer
from rasterio.errors import RasterioIOError

from livingness.concurrency import map_concurrently
from livingness.filesystem import ranges
from livingness.filesystem.discovery import get_file_info, get_input_filesystem, replace_url_path
from livingness.filesystem.ranges import ByteSource, ByteSourceFile
from livingness.filesystem.urls import is_url
from livingness.sources.archives import InputFile

_TIFF_SIDECAR_SUFFIXES = (".aux.xml", ".msk", ".tfw", ".tifw", ".wld")
"""For a TIFF, GDAL would otherwise request dozens of vendors' sidecars."""
SHARED_BLOCK_COUNT = 16
"""Each task opens its files again, so a process caches the last blocks that it has read, which hold their headers."""


@dataclass
class RemoteFileInfo:
    """What the first opening of a file found, so that no task repeats its requests."""

    sizes: dict[str, int | None] = field(default_factory=dict)
    """By URL, the size of each remote file that GDAL asked for, or None if it does not exist."""
    is_tiff: bool = False
    has_ranges: bool = False
    """Whether the file is remote, is not packed, and has a server that answers range requests."""
    copied_files: tuple[InputFile, ...] = ()
    """If set, the file and its sidecars, which GDAL reads from a local copy instead of through the opener."""
    has_overrun: bool = False
    """Whether a TIFF block has claimed bytes past the end of its file."""
    cache_key: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    """Unique to this opening, so that a later job reads a modified file afresh."""


@lru_cache(SHARED_BLOCK_COUNT)
def _read_shared_block(cache_key: str, url: str, size: int, start: int, stop: int) -> bytes:
    return ranges.open_remote_ranges(url, size).read(start, stop)


class GdalOpener(FileContainer):
    """Presents `file`, decompressed, and the files around it under a prefix that is unique to this opening.

    GDAL cannot receive a Python exception, and may take a failed read for a missing sidecar or an empty block. So it
    is given an end of file, and `raise_read_errors` raises the exception afterwards.
    """

    def __init__(self, file: InputFile, info: RemoteFileInfo) -> None:
        self._file, self._info = file, info
        self._prefix = f"{uuid.uuid4().hex}/"
        self._root, path = "", file.member
        if not file.member:
            scheme, separator, remainder = get_input_filesystem(file.url)[1].rpartition("://")
            host, _, path = remainder.partition("/")
            self._root = f"{scheme}{separator}{host}/"
        self._main_path = posixpath.join(posixpath.dirname(path), file.unpacked_name)
        self.alias = self._prefix + self._main_path
        self._sources: dict[InputFile, ByteSource | None] = {}
        self._error: BaseException | None = None
        self.has_read_past_end = False
        """Whether GDAL has asked for bytes after the end of the main file, other than with its first read."""

    def resolve_alias(self, alias: str) -> InputFile | None:
        """Return the file that GDAL calls `alias`, or None if that is not one of this opener's names."""
        _, prefix, path = alias.partition(self._prefix)
        if not prefix:
            return None
        if path == self._main_path:
            return self._file
        if self._file.member:
            return InputFile(self._file.url, posixpath.normpath(path))
        return InputFile(replace_url_path(self._file.url, self._root + posixpath.normpath(path)))

    def list_requested_files(self) -> tuple[InputFile, ...]:
        """Return the main file, then the other existing files that GDAL has asked for."""
        return tuple(dict.fromkeys([self._file, *(file for file, source in self._sources.items() if source)]))

    def read_sidecar(self, suffix: str) -> tuple[InputFile, str] | None:
        """Return the file that has `suffix`, in either case, in place of the main file's, and its text."""
        for alias in (posixpath.splitext(self.alias)[0] + each for each in (suffix, suffix.upper())):
            if (source := self._get_source(alias)) and (file := self.resolve_alias(alias)):
                return file, source.read(0, min(source.size, ranges.BLOCK_BYTES)).decode("utf-8-sig", "replace")
        return None

    @contextmanager
    def raise_read_errors(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._error:
                raise self._error from None

    @contextmanager
    def _record_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # Includes KeyboardInterrupt.
            self._error = self._error or error

    def _get_source(self, alias: str) -> ByteSource | None:
        file = self.resolve_alias(alias)
        if file is None or self._error:
            return None
        if file not in self._sources:
            with self._record_errors():
                self._sources[file] = self._open_main_file() if file == self._file else self._open_sidecar(file)
        source = self._sources.get(file)
        if source is None and self._file.is_gzip and alias == f"{self.alias}.aux.xml":
            return self._get_source(f"{self.alias}.gz.aux.xml")
        return source

    def _open_main_file(self) -> ByteSource | None:
        if self._info.has_ranges:
            return self._open_remote_file(self._file.url)
        source = self._file.open_bytes()
        if source.size == ranges.UNKNOWN_SIZE and not self._info.is_tiff:  # Other drivers depend on the true size.
            return source._replace(size=self._file.verify_checksums())
        return source

    def _open_sidecar(self, file: InputFile) -> ByteSource | None:
        is_remote = is_url(file.url) and not file.member
        if is_remote and self._info.is_tiff and not file.name.endswith(_TIFF_SIDECAR_SUFFIXES):
            return None
        try:
            return self._open_remote_file(file.url) if self._info.has_ranges else file.open_bytes()
        except FileNotFoundError, PermissionError, IsADirectoryError:  # S3 denies a missing key that it may not list.
            return None

    def _open_remote_file(self, url: str) -> ByteSource | None:
        sizes = self._info.sizes
        if url not in sizes:
            try:
                info = get_file_info(url)
                sizes[url] = info["size"] if info["type"] == "file" else None
            except FileNotFoundError, PermissionError:
                sizes[url] = None
        size = sizes[url]
        return None if size is None else ranges.open_remote_ranges(url, size)

    def _require_source(self, alias: str) -> ByteSource:
        if (source := self._get_source(alias)) is None:
            raise FileNotFoundError(alias)
        return source

    def _suppress_errors(self, source: ByteSource) -> ByteSource:
        def read(start: int, stop: int) -> bytes:
            if not self._error:
                with self._record_errors():
                    return source.read(start, stop)
            return b""

        return ByteSource(read, source.size)

    def open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        source = self._require_source(path)
        if self._info.has_ranges and (file := self.resolve_alias(path)):
            source = source._replace(read=partial(_read_shared_block, self._info.cache_key, file.url, source.size))
        source = self._suppress_errors(source.with_block_cache())
        return ByteSourceFile(source, self._record_overrun if path == self.alias else None)

    def _record_overrun(self, position: int) -> None:
        self.has_read_past_end |= position > 0

    def isfile(self, path: str) -> bool:
        return self._get_source(path) is not None

    def size(self, path: str) -> int:
        return self._require_source(path).size

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError("The input is read-only.")


class MultiRangeGdalOpener(GdalOpener, MultiByteRangeResourceContainer):
    """Fetches all the TIFF blocks of a window concurrently."""

    def open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        file, source = super().open(path), self._require_source(path)
        # A file of one block is already cached, as its header has been read.
        range_source = file.source if source.size <= ranges.BLOCK_BYTES else source
        file.get_byte_ranges = lambda offsets, sizes: self._read_ranges(range_source, offsets, sizes)
        return file

    def _read_ranges(self, source: ByteSource, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """GDAL assumes that each returned range has the requested size."""
        byte_ranges = [(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True)]
        if not self._error:
            with self._record_errors():
                if any(stop > source.size for _, stop in byte_ranges):
                    self._info.has_overrun = True  # Only libtiff can tell if it needs those bytes: the retry asks it.
                    raise RasterioIOError("a block lies past the end of the file")
                parts = map_concurrently(lambda byte_range: source.read(*byte_range), byte_ranges)
                if not self._error:
                    return parts
        return [bytes(size) for size in sizes]
