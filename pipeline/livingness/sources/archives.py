"""Input files that are gzipped, or are members of a zip or tar archive."""

import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from zlib_ng import zlib_ng

from livingness import limits
from livingness.errors import InputError, format_list, redact_url
from livingness.filesystem import gzip_reader
from livingness.filesystem.discovery import FileStatus, exclude_sidecars, get_file_name
from livingness.filesystem.downloads import get_cached_directory, get_local_path
from livingness.filesystem.identity import get_file_status
from livingness.filesystem.ranges import UNKNOWN_SIZE, ByteSource, ByteSourceFile, open_url
from livingness.filesystem.urls import is_url

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz")
CACHED_INDEX_COUNT = 1024
HEADER_BYTES = 1024
_DAMAGE_ERRORS: tuple[Any, ...] = (zlib.error, zlib_ng.error, EOFError, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class InputFile:
    """The file at `url` or, if `member` is set, that path within the archive at `url`. Either may be gzipped."""

    url: str
    member: str = ""

    def __str__(self) -> str:
        return redact_url(self.url) + (f"/{self.member}" if self.member else "")

    @property
    def name(self) -> str:
        return posixpath.basename(self.member) or get_file_name(self.url)

    @property
    def is_gzip(self) -> bool:
        return self.name.lower().endswith(".gz")

    @property
    def is_packed(self) -> bool:
        return self.is_gzip or bool(self.member)

    @property
    def unpacked_name(self) -> str:
        return self.name[: -len(".gz")] if self.is_gzip else self.name

    def open_bytes(self) -> ByteSource:
        """Return the decompressed bytes, for one thread. Raises `FileNotFoundError` if there is no such file."""
        with report_damage(self):
            source = _open_member(self.url, self.member) if self.member else _open_sequential(self.url)
            source = _decompress_if_gzip(self, source) if self.is_gzip else source

        def read(start: int, stop: int) -> bytes:
            with report_damage(self):
                return source.read(start, stop)

        return ByteSource(read, source.size)

    def verify_checksums(self) -> int:
        """Decompress the file to its end, and return its size. Raises `InputError` if a CRC is wrong."""
        source = self.open_bytes()
        if self.member and _is_zip(self.url):  # zipfile checks the CRC only if it reads every byte in order.
            return sum(map(len, source.iter_blocks()))
        if source.size == UNKNOWN_SIZE:
            source.read(UNKNOWN_SIZE - 1, UNKNOWN_SIZE)
            return self.open_bytes().size
        return source.size

    def get_local_path(self, *sidecars: InputFile) -> str:
        """Return a local path of the decompressed file: if necessary, that of a temporary copy beside `sidecars`."""
        if not self.is_packed:
            return get_local_path(self.url, [sidecar.url for sidecar in sidecars])

        def extract_files(directory: str) -> None:
            for file in (self, *sidecars):
                with open(os.path.join(directory, file.unpacked_name.replace(".gz.", ".")), "wb") as copy:
                    copy.writelines(file.open_bytes().iter_blocks())

        key = tuple((file, get_file_status(file.url)) for file in (self, *sidecars))
        return os.path.join(get_cached_directory(key, extract_files), self.unpacked_name.replace(".gz.", "."))


def is_archive(url: str) -> bool:
    return get_file_name(url).lower().endswith(ARCHIVE_SUFFIXES)


def select_members(url: str, pattern: str | None, preset_patterns: tuple[str, ...], key: str) -> list[InputFile]:
    """Return the rasters to read from `url`, which need not be an archive.

    They are the members that match `pattern`, else those that match the first of `preset_patterns` that matches any,
    else the only raster. `key` is the job section to name in an `InputError`.
    """
    if not is_archive(url):
        if pattern:
            raise InputError(f"{url} is not a {format_list(ARCHIVE_SUFFIXES)} archive. Remove {key}.member.")
        return [InputFile(url)]
    with report_damage(InputFile(url)):
        all_names = list(_list_members(url, get_file_status(url)))
    if any(posixpath.basename(name) in ("zarr.json", ".zarray") for name in all_names):
        raise InputError(f"{url} holds a Zarr store, which cannot be read in an archive. Extract it.")
    names = exclude_sidecars(all_names, pattern or "")
    for candidate in [pattern] if pattern else preset_patterns:
        if matches := [name for name in names if _matches_member(name, candidate)]:
            return [InputFile(url, name) for name in matches]
    if not names:
        raise InputError(f"{url} holds no raster, only: {format_list(all_names) or 'nothing'}.")
    if len(names) > 1 or pattern:
        problem = f"has no member that matches {pattern}" if pattern else "has several rasters"
        raise InputError(f"{url} {problem}. Set {key}.member to one of, or to a glob over: {format_list(names, 40)}.")
    return [InputFile(url, names[0])]


def _matches_member(name: str, pattern: str) -> bool:
    """A pattern applies to the path or to its last component, with or without `.gz`."""
    spellings = {spelling for path in (name, name.removesuffix(".gz")) for spelling in (path, posixpath.basename(path))}
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings)


def refuse_web_page(file: InputFile, header: bytes) -> None:
    """Raise `InputError` if `header`, the first bytes of `file`, is HTML."""
    text = header.lower().removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(b"<") and (b"<html" in text or b"<!doctype html" in text):
        raise InputError(
            f"{file} is a web page, probably a login or error page that was saved under this name. "
            "Log in and download the file again."
        )


def create_damage_error(file: object, cause: object) -> InputError:
    return InputError(f"{file} is truncated or damaged ({cause}). Download or copy it again.")


@contextmanager
def report_damage(file: InputFile) -> Iterator[None]:
    """Translate the errors of the decompression libraries into an `InputError` that names `file`."""
    try:
        yield
    except _DAMAGE_ERRORS as error:
        refuse_web_page(replace(file, member=""), open_url(file.url).read(0, HEADER_BYTES))
        raise create_damage_error(file, str(error).replace("incorrect data check", "wrong CRC")) from None


def _is_zip(url: str) -> bool:
    return get_file_name(url).lower().endswith(".zip")


def _open_sequential(url: str) -> ByteSource:
    return open_url(url).with_readahead() if is_url(url) else open_url(url)


@lru_cache(CACHED_INDEX_COUNT)
def _get_gzip_index(file: InputFile, status: FileStatus) -> gzip_reader.GzipIndex:
    return gzip_reader.GzipIndex()


def _decompress_if_gzip(file: InputFile, source: ByteSource) -> ByteSource:
    """Browsers decompress some downloads and keep their names."""
    if source.read(0, len(gzip_reader.MAGIC)) != gzip_reader.MAGIC:
        return source
    index = _get_gzip_index(file, get_file_status(file.url))
    return ByteSource(gzip_reader.GzipReader(source, index).read, UNKNOWN_SIZE if index.size is None else index.size)


def _open_tar_stream(url: str) -> ByteSource:
    return _decompress_if_gzip(InputFile(url), _open_sequential(url))


@lru_cache(CACHED_INDEX_COUNT)
def _list_members(url: str, status: FileStatus) -> dict[str, Any]:
    """Return the `ZipInfo` or `TarInfo` of each regular file, by normalized path. This checks a tgz's CRC."""
    members: dict[str, Any]
    if _is_zip(url):
        with zipfile.ZipFile(ByteSourceFile(_open_sequential(url))) as archive:
            members = {info.filename: info for info in archive.infolist() if not info.is_dir()}
    else:
        stream = _open_tar_stream(url)
        with tarfile.TarFile(fileobj=ByteSourceFile(stream)) as tar:  # type: ignore[arg-type]
            members = {info.name: info for info in tar if info.isfile()}
            # tarfile takes a short or corrupt header for the end of the archive, which is really a block of zeros.
            if stream.read(tar.offset, tar.offset + tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("no end-of-archive marker")
        stream.read(stream.size - 1, stream.size)
    if len(members) > limits.MAX_ARCHIVE_MEMBERS:
        raise InputError(f"{url} has more than {limits.MAX_ARCHIVE_MEMBERS:,} members. Extract the rasters.")
    return {posixpath.normpath(name.replace("\\", "/")).lstrip("/"): info for name, info in members.items()}


def _open_member(url: str, member: str) -> ByteSource:
    info = _list_members(url, get_file_status(url)).get(member)
    if info is None:
        raise FileNotFoundError(f"{redact_url(url)}/{member}")
    if not _is_zip(url):
        return _open_tar_stream(url).slice(info.offset_data, info.size)
    try:
        file = zipfile.ZipFile(ByteSourceFile(_open_sequential(url))).open(info)  # noqa: SIM115 (it holds no handle)
    except RuntimeError as error:  # A password, or an unsupported method such as Deflate64.
        raise InputError(f"{redact_url(url)}/{member} cannot be decompressed ({error}). Extract it.") from None

    def read(start: int, stop: int) -> bytes:
        if start != file.tell():
            file.seek(start)
        return file.read(stop - start)

    return ByteSource(read, info.file_size)
