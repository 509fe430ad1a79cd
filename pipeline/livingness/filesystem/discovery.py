"""Expansion of a job's paths, globs and URLs into files."""

import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from livingness import limits
from livingness.errors import InputError, LivingnessError, redact_url
from livingness.filesystem.retry import call_with_retry
from livingness.filesystem.urls import get_filesystem, is_url

_VERSION_KEYS = (
    *("ETag", "etag", "md5Hash", "Content-MD5", "Digest"),
    *("mtime", "LastModified", "Last-Modified", "created"),
)
_SIDECAR_SUFFIXES = (
    *(".xml", ".aux", ".ovr", ".rrd", ".msk", ".hdr", ".prj", ".stx", ".sta", ".clr", ".dbf", ".cpg", ".enp"),
    *(".tfw", ".tifw", ".tiffw", ".wld", ".jgw", ".jpgw", ".pgw", ".pngw", ".j2w", ".blw", ".bpw", ".gfw"),
    *(".qml", ".qmd", ".sld", ".lyr", ".lyrx", ".properties", ".json", ".yaml", ".yml", ".txt", ".md", ".pdf"),
    *(".md5", ".sha1", ".sha256", ".met", ".dmrpp", ".log", "thumbs.db", "desktop.ini", "readme", "license"),
)


class FileStatus(NamedTuple):
    """What a file system reports without reading the file. `version` is an ETag, a modification time or empty."""

    size: int | None
    version: str

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> FileStatus:
        return cls(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def get_input_filesystem(url: str) -> tuple[Any, str]:
    """Return the file system of the input `url`, and the path within it, without any query."""
    if not is_http(url):
        return get_filesystem(url)
    from livingness.filesystem.http import SignedHttpFileSystem

    path, _, query = url.partition("?")
    return SignedHttpFileSystem(query), path


def replace_url_path(url: str, path: str) -> str:
    """Return the URL of `path` on the file system of `url`, with the query of `url`."""
    if is_http(url):
        return path + "".join(url.partition("?")[1:])
    return get_filesystem(url)[0].unstrip_protocol(path) if is_url(url) else path


def get_file_name(url: str) -> str:
    return os.path.basename(redact_url(url).rstrip("/"))


def is_zarr(url: str) -> bool:
    """Return whether `url` is a Zarr store or a node within one."""
    if not is_url(url):
        return os.path.isdir(url)
    return ".zarr/" in f"{redact_url(url)}/" and not get_file_name(url).lower().endswith((".tif", ".tiff", ".json"))


def get_file_info(url: str) -> dict[str, Any]:
    """Return fsspec's description of `url`. Over HTTP, a Zarr node is described by its metadata file."""
    fs, path = get_input_filesystem(url)
    if is_http(url) and is_zarr(url):
        for name in ("zarr.json", ".zmetadata"):
            with suppress(FileNotFoundError, PermissionError):
                return call_with_retry(lambda: fs.info(f"{path.rstrip('/')}/{name}"))  # noqa: B023
        path = f"{path.rstrip('/')}/.zarray"
    return call_with_retry(lambda: fs.info(path if is_url(url) else os.path.realpath(path)))


def expand_patterns(patterns: list[str], key: str) -> list[str]:
    """Return the distinct files that `patterns` name. `key` is the job key to name in an `InputError`."""
    urls: dict[str, None] = {}
    for pattern in patterns:
        matches = _find_matches(pattern, key)
        if not matches:
            problem = "no file matches" if glob.has_magic(redact_url(pattern)) else "there is no file"
            advice = " Write paths with /, not \\." if "\\" in pattern else ""
            raise InputError(f"{key}: {problem} {pattern}.{advice}")
        urls |= dict.fromkeys(matches)
        if len(urls) > limits.MAX_FILES:
            raise InputError(f"{key}: more than {limits.MAX_FILES:,} files. Narrow the pattern.")
    return list(urls)


def _find_matches(pattern: str, key: str) -> list[str]:
    fs, path = get_input_filesystem(pattern)
    if not is_url(pattern):
        if os.path.lexists(path):
            return [path]
        directory, remainder = os.path.split(path)
        while not os.path.isdir(directory):  # An existing directory is literal, even with [brackets] in its name.
            directory, name = os.path.split(directory)
            remainder = os.path.join(name, remainder)
        names = glob.glob(remainder, root_dir=directory, recursive=True)
        return exclude_sidecars((os.path.join(directory, name) for name in names), path)
    try:
        if is_http(pattern) or not glob.has_magic(path):
            return [pattern] if get_file_info(pattern) else []
        matches = exclude_sidecars(call_with_retry(lambda: fs.glob(path)), path)
        return [replace_url_path(pattern, match) for match in matches]
    except FileNotFoundError:
        return []
    except Exception as error:  # File systems share no base class for their errors.
        raise create_access_error(f"{key}: {pattern}", error) from None


def exclude_sidecars(paths: Iterable[str], pattern: str = "") -> list[str]:
    """Return `paths` sorted, without hidden files and without the sidecar suffixes that `pattern` does not end in."""
    suffixes = tuple(suffix for suffix in _SIDECAR_SUFFIXES if not pattern.lower().endswith(suffix))
    return sorted(
        path for path in paths if not (path.lower().endswith(suffixes) or os.path.basename(path).startswith("."))
    )


def create_access_error(name: str, error: Exception, error_type: type[LivingnessError] = InputError) -> LivingnessError:
    return error_type(f"{name} cannot be reached ({error}). Check the address and credentials.")
