"""Resolution of a path or URL to an fsspec file system."""

import os
from typing import Any

import fsspec

from livingness.errors import InputError, redact_text
from livingness.filesystem import s3


def is_url(path: str) -> bool:
    """Return whether `path` names anything but the local file system."""
    return "://" in path and not path.startswith("file://")


def get_canonical_url(url: str) -> str:
    """Return the spelling of `url` by which locations are compared: no symlink, backslash or trailing slash."""
    if is_url(url):
        return url.rstrip("/")
    return os.path.realpath(get_filesystem(url)[1]).replace(os.sep, "/")


def get_filesystem(url: str) -> tuple[Any, str]:
    """Return the file system of `url`, which may be a local path, and the path within that file system.

    The path has forward slashes on every platform, like those that fsspec lists. Raise `InputError` if `url` has S3
    credentials, or a protocol that no installed package provides.
    """
    if not is_url(url):
        path = os.path.abspath(os.path.expanduser(url.removeprefix("file://")))
        return fsspec.filesystem("file"), path.replace(os.sep, "/")
    if url.startswith("s3") and redact_text(url) != url:
        raise InputError(f"{url}: keys do not go in an S3 URL. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    try:
        # Other processes write to the listed directories, so a cached listing would be stale.
        return s3.open_filesystem(url) if s3.is_s3_url(url) else fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{url}: {error}. For s3://, gs:// or az://, install livingness with its s3, gcs or azure extra."
        ) from None
