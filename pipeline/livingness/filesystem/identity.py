"""Identification of an input file by its content."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import xxhash

from livingness.concurrency import map_concurrently
from livingness.errors import InputChangedError, LivingnessError, format_list
from livingness.filesystem.discovery import (
    FileStatus,
    create_access_error,
    get_file_info,
    get_file_name,
    get_input_filesystem,
    is_http,
    is_zarr,
    replace_url_path,
)
from livingness.filesystem.ranges import ByteSource, open_url
from livingness.filesystem.retry import call_with_retry
from livingness.filesystem.urls import is_url

MAX_FULLY_HASHED_BYTES = 16 << 20
LOCAL_SAMPLE_COUNT, REMOTE_SAMPLE_COUNT, SAMPLE_BYTES = 64, 8, 16 << 10
MISSING = FileStatus(None, "missing")


class FileIdentity(NamedTuple):
    """Two files with equal `digest` are one input, whatever their paths."""

    name: str
    status: FileStatus
    digest: str


def get_file_status(url: str) -> FileStatus:
    """Return the size and version of `url`, or `MISSING`. A directory's status covers all files below it."""
    with _translate_errors(url):
        return _get_status_and_members(url)[0]


def identify_file(url: str) -> FileIdentity:
    """Return the identity of `url`.

    The digest of a local file of up to `MAX_FULLY_HASHED_BYTES` covers all its bytes and nothing else, so a copy has
    the same one. Any other digest covers evenly spaced samples and the status, which reveals an edit between samples.
    """
    with _translate_errors(url):
        status, member_urls = _get_status_and_members(url)
        return FileIdentity(get_file_name(url), status, _compute_digest(url, status, member_urls))


def map_files[T](function: Callable[[str], T], urls: Collection[str]) -> dict[str, T]:
    """Return `function(url)` by URL. Several remote files are queried concurrently."""
    is_concurrent = len(urls) > 1 and any(map(is_url, urls))
    return dict(zip(urls, map_concurrently(function, urls) if is_concurrent else map(function, urls), strict=True))


def check_unchanged(statuses: Mapping[str, FileStatus]) -> None:
    """Raise if a file's status differs from the one in `statuses`, which is keyed by URL."""
    changed = {url: status for url, status in map_files(get_file_status, statuses).items() if status != statuses[url]}
    if changed and all(status == MISSING for status in changed.values()):
        raise LivingnessError(f"{format_list(changed, 3)} has gone. Bring it back and run again to resume.")
    if changed:
        raise InputChangedError(
            f"{format_list(changed, 3)} changed during the run. Rerun when no process is writing it."
        )


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    try:
        yield
    except LivingnessError:
        raise
    except Exception as error:  # Not an InputError: the same job may succeed later.
        raise create_access_error(url, error, LivingnessError) from None


def _get_status_and_members(url: str) -> tuple[FileStatus, list[str] | None]:
    try:
        info = get_file_info(url)
    except FileNotFoundError:
        return MISSING, []
    if info["type"] != "directory":
        return FileStatus.from_info(info), None
    fs, path = get_input_filesystem(url)
    members: list[tuple[str, Any]] = sorted(call_with_retry(lambda: fs.find(path, detail=True)).items())
    listing = [(member.removeprefix(path), *FileStatus.from_info(info)) for member, info in members]
    status = FileStatus(sum(entry[1] or 0 for entry in listing), xxhash.xxh3_64_hexdigest(repr(listing).encode()))
    return status, [replace_url_path(url, member) for member, _ in members]


def _compute_digest(url: str, status: FileStatus, member_urls: list[str] | None) -> str:
    salt = repr(tuple(status)).encode()
    if is_url(url) and (is_zarr(url) or (status.version and not is_http(url))):
        return _hash_blocks([salt])  # An object store derives its ETags from the content.
    if member_urls is not None:
        sampled_urls = member_urls[:: max(1, len(member_urls) // LOCAL_SAMPLE_COUNT)]
        return _hash_blocks([salt, *(open_url(member).read(0, SAMPLE_BYTES) for member in sampled_urls)])
    source = open_url(url)
    # A web server's ETag may be no more than a size and a time, and some servers send none.
    if source.size <= MAX_FULLY_HASHED_BYTES and not (is_url(url) and status.version):
        return _hash_blocks(source.iter_blocks())
    return _hash_blocks([salt, *_read_samples(source, REMOTE_SAMPLE_COUNT if is_url(url) else LOCAL_SAMPLE_COUNT)])


def _read_samples(source: ByteSource, count: int) -> Iterator[bytes]:
    length = min(SAMPLE_BYTES, -(-source.size // (8 * count)))
    for index in range(count):
        start = index * (source.size - length) // (count - 1)
        yield source.read(start, start + length)


def _hash_blocks(blocks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()
