"""The paths that a store records, which reveal neither the writer's directories nor a credential."""

import os
from pathlib import PurePath

from livingness.errors import redact_url
from livingness.filesystem.urls import get_filesystem, is_url


def get_store_relative_path(path: str, store_url: str) -> str:
    """Return `path` relative to the store at `store_url`, with forward slashes.

    A URL is returned without credentials and query. Where there is no relative path, as from an S3 store to a local
    input, only the file name is returned.
    """
    if is_url(path):
        return redact_url(path)
    if not is_url(store_url):
        store_path = os.path.realpath(get_filesystem(store_url)[1])
        directory, name = os.path.split(os.path.abspath(path))
        if os.path.splitdrive(directory)[0] == os.path.splitdrive(store_path)[0]:
            return PurePath(os.path.relpath(os.path.join(os.path.realpath(directory), name), store_path)).as_posix()
    return os.path.basename(path)


def resolve_stored_path(stored_path: str, store_url: str) -> str:
    """Invert `get_store_relative_path`. An absolute `stored_path`, as format 1 records, is returned unchanged."""
    if is_url(stored_path) or is_url(store_url):
        return stored_path
    return os.path.normpath(os.path.join(os.path.realpath(get_filesystem(store_url)[1]), stored_path))
