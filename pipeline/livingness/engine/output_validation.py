"""Validation of a job's output path, before anything is written to it."""

import os
from collections.abc import Iterable

from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import WORK_DIRECTORY
from livingness.filesystem.urls import get_canonical_url
from livingness.store.metadata import get_top_group
from livingness.store.ownership import find_enclosing_store, list_reserved_names
from livingness.store.reader import read_root_document

FILE_MANAGER_FILES = {".DS_Store", "._.DS_Store", "Thumbs.db", "desktop.ini"}
"""A directory that holds only these counts as empty."""


def list_content(directory: Directory) -> set[str]:
    """Return the entries of `directory`, without the files that a file manager creates."""
    return {*directory.list_entries()} - FILE_MANAGER_FILES


def validate_ownership(directory: Directory, input_paths: Iterable[str]) -> None:
    """Raise `InputError` unless a run may replace the content of `directory`.

    It must be absent, empty or a livingness store, must not be part of another store, and must hold none of
    `input_paths` under a name that the run reserves.
    """
    prefix = get_canonical_url(directory.url) + "/"
    try:
        content, is_file = list_content(directory), directory.fs.isfile(directory.get_path())
        root = read_root_document(directory) if content else None
        enclosing = find_enclosing_store(directory.url)
    except Exception as error:  # Each file system has its own error types.
        raise create_unwritable_error(directory, error) from None
    reserved_names = {"", *list_reserved_names(root)}
    for path in input_paths:
        canonical_path = get_canonical_url(path) + "/"
        if canonical_path.startswith(prefix) and get_top_group(canonical_path.removeprefix(prefix)) in reserved_names:
            raise InputError(f"output.path: the job reads {path}, which is its own output. Choose another path.")
    if enclosing:
        store, inner_path = enclosing
        raise InputError(
            f"output.path: {directory.url} is part of the store {store.url} ({inner_path}). Choose another path."
        )
    if is_file or (content and WORK_DIRECTORY not in content and not root):
        raise InputError(f"output.path: {directory.url} exists and is not a livingness store. Choose another path.")


def validate_writable(directory: Directory) -> None:
    """Raise `InputError` if `directory` is local, and it or its nearest existing ancestor is not writable."""
    if directory.is_local:
        path = directory.get_path()
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        if not os.path.isdir(path) or not os.access(path, os.W_OK):
            raise create_unwritable_error(directory, f"{path} is not a writable directory")


def create_unwritable_error(directory: Directory, cause: object) -> InputError:
    """Return the error for an output `directory` that cannot be written because of `cause`."""
    remedy = "Choose another path" if directory.is_local else "Check the address and credentials"
    return InputError(f"output.path: cannot write {directory.url} ({cause}). {remedy}.")
