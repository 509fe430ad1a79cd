"""Atomically adding, replacing or removing an analysis group in a finished store.

The root's metadata describes every array, so writing that one file is the commit. Zarr can name a chunk `c/0` or
`c.0`. A new version of a group takes the separator that the old one does not use, so both are complete at the moment
of the commit, and no file has to be renamed, which object storage cannot do.

Groups nest. A group consists of its attributes and its own arrays: a change to it leaves its subgroups as they are.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.filesystem.discovery import is_http
from livingness.filesystem.lease import WORK_DIRECTORY, acquire_lease
from livingness.filesystem.urls import get_canonical_url
from livingness.store.arrays import GroupSpec
from livingness.store.checksums import compute_result_digest, encode_checksums
from livingness.store.metadata import (
    Document,
    consolidate_members,
    extract_group,
    get_members,
    get_parent_path,
    get_separator,
    get_top_group,
    is_array,
    list_ancestor_groups,
    read_document,
    write_document,
)
from livingness.store.ownership import OwnedFiles, list_reserved_names, list_root_arrays
from livingness.store.reader import Store, read_root_document
from livingness.store.schema import (
    CHECKSUMS_KEY,
    FORMAT_1_GROUPS,
    FORMAT_KEY,
    STEPS_GROUP,
    get_step_path,
    split_step_path,
)
from livingness.store.writer import commit_root, list_array_paths, write_metadata, write_values


def prepare_for_update(store: Store) -> None:
    """Reload `store` before an analysis computes. Raise `InputError` if it is known to be read-only."""
    store.reload()
    if is_http(store.directory.url):
        raise _create_unwritable_error(store.directory, "a web server is read-only")
    if store.directory.is_local:
        for directory in (store.directory, _locate_step(store.directory)[0]):
            if not os.access(directory.get_path(), os.W_OK):
                raise _create_unwritable_error(directory, "it is read-only")


def write_group(store: Store, path: str, group: GroupSpec) -> None:
    """Like `write_groups`, for one `group` at `path`."""
    write_groups(store, {path: group})


def write_groups(store: Store, groups: dict[str, GroupSpec]) -> None:
    """Add or replace analysis groups, and reload `store`. Readers see the old groups or the new ones, never a mix.

    This waits for the lease that a run on the store, or on its series, takes.

    Parameters
    ----------
    store
        A single result, which may be a step of a series.
    groups
        By path, such as `skeleton` or `sums/population`. Missing ancestors are created. A group has at least one
        array, and each array has `values`.

    Raises
    ------
    InputError
        If `store` is a series, is read-only or was replaced, or if a path is invalid or taken.
    """
    store.require_single_result()
    output, label = _locate_step(store.directory)
    try:
        with acquire_lease(output, wait=True) as output:
            files = OwnedFiles(output, label)
            root = read_root_document(files.directory)
            if root is None or compute_result_digest(root["attributes"]) != store.digest:
                raise InputError(f"{store.directory.url} was replaced during the analysis. Run the analysis again.")
            conflicts = files.directory.map(lambda item: _find_conflict(files.directory, root, *item), groups.items())
            for path, conflict in zip(groups, conflicts, strict=True):
                if conflict:
                    raise InputError(f"Cannot write the group {path} in {store.directory.url}: {conflict}.")
            try:
                _commit_groups(files, root, groups)
            finally:
                reconcile_groups(output, label)
    except PermissionError as error:
        raise _create_unwritable_error(store.directory, str(error)) from None
    store.reload()


def remove_groups(output: Directory, label: str, paths: Collection[str]) -> None:
    """Remove the groups at `paths` from the step `label`, and any ancestor that this leaves empty.

    A group that has subgroups only loses its arrays and attributes. The caller holds the lease on `output`.
    """
    files = OwnedFiles(output, label)
    root = read_document(files.directory)
    files.record_arrays(list_root_arrays(root))
    commit_root(files.directory, _drop_groups(root, paths))
    reconcile_groups(output, label)


def reconcile_groups(output: Directory, label: str) -> None:
    """Make the journaled groups of the step `label` agree with its root: first their documents, then other files."""
    files = OwnedFiles(output, label)
    root = read_document(files.directory)
    series = read_root_document(output) if label else None
    if series and get_step_path(label) in get_members(series):  # In format 1, a series has copies of its steps' roots.
        steps = _replace_subtree(read_document(output, STEPS_GROUP), label, root)
        _ensure_document(output, STEPS_GROUP, steps)
        _ensure_document(output, "", _replace_subtree(series, STEPS_GROUP, steps))
    members, journaled_paths = get_members(root), files.read_journal()
    array_paths = [path for path, member in members.items() if path in journaled_paths and is_array(member)]
    files.directory.map(lambda path: _ensure_document(files.directory, path, members[path]), array_paths)
    for path in list_ancestor_groups(journaled_paths):
        if path in members:
            _ensure_document(files.directory, path, extract_group(members, path))
    files.remove_unreferenced()


def _create_unwritable_error(directory: Directory, cause: str) -> InputError:
    return InputError(f"Cannot add an analysis to {directory.url} ({cause}). Analyse a copy in a writable directory.")


def _locate_step(directory: Directory) -> tuple[Directory, str]:
    """Return the series that has `directory` as a step, and its label; or else `directory` and the empty label."""
    if step := split_step_path(get_canonical_url(directory.url)):
        series = Directory(step[0])
        with suppress(PermissionError):
            if read_root_document(series) or series.exists(WORK_DIRECTORY):
                return series, step[1]
    return directory, ""


def _find_conflict(directory: Directory, root: Document, path: str, group: GroupSpec) -> str | None:
    """Return why `group` cannot be written at `path` in the store `directory`, or None if it can."""
    members, array_paths = get_members(root), list_array_paths({path: group})
    if not array_paths:
        return "it has no array"
    if {"", ".", ".."} & {*path.split("/")}:
        return "a component of its path is empty or relative"
    if get_top_group(path) in list_reserved_names(None):
        return f"the name {get_top_group(path)} is reserved"
    for group_path in list_ancestor_groups(array_paths):
        if group_path in members:
            if is_array(members[group_path]):
                return f"{group_path} is an array"
        elif read_root_document(directory / group_path) or (directory / group_path).exists(WORK_DIRECTORY):
            return f"{group_path} is another store. Move it, and run the analysis again"
    subgroups = (name for name in array_paths if name in members and not is_array(members[name]))
    return next((f"{name} is a group" for name in subgroups), None)


def _drop_groups(root: Document, paths: Collection[str]) -> Document:
    """Return `root` without the arrays and attributes of the groups at `paths`, and without groups left empty."""
    members = {
        path: member | {"attributes": {}} if path in paths else member
        for path, member in get_members(root).items()
        if not (is_array(member) and get_parent_path(path) in paths)
    }
    for path in list_ancestor_groups(f"{path}/" for path in paths):
        if path not in map(get_parent_path, members):
            members.pop(path, None)
    attrs = root["attributes"]
    if CHECKSUMS_KEY in attrs:
        checksums = {path: text for path, text in attrs[CHECKSUMS_KEY].items() if get_parent_path(path) not in paths}
        attrs = attrs | {CHECKSUMS_KEY: checksums}
    return consolidate_members(root | {"attributes": attrs}, members)


def _replace_subtree(document: Document, name: str, subtree: Document) -> Document:
    """Return the group `document` with the consolidated group `subtree` as its child `name`."""
    other_members = {path: member for path, member in get_members(document).items() if get_top_group(path) != name}
    return consolidate_members(document, other_members | {name: subtree})


def _commit_groups(files: OwnedFiles, root: Document, groups: dict[str, GroupSpec]) -> None:
    old_paths = [array_path for array_path in list_root_arrays(root) if get_parent_path(array_path) in groups]
    slashed_groups = {get_parent_path(path) for path in old_paths if get_separator(get_members(root)[path]) == "/"}
    groups = {path: _set_separator(group, "." if path in slashed_groups else "/") for path, group in groups.items()}
    new_paths = list_array_paths(groups)
    files.record_arrays(old_paths + new_paths)
    records = write_values(files.directory, groups)
    root = _drop_groups(root, groups)
    for top_group, subtree in write_metadata(files.directory, groups, get_members(root)).items():
        root = _replace_subtree(root, top_group, subtree)
    attrs = root["attributes"]
    # A release with format 1 can replace the groups that it knows, and would leave their checksums stale.
    if paths := [path for path in new_paths if attrs[FORMAT_KEY] > 1 or get_parent_path(path) not in FORMAT_1_GROUPS]:
        checksums = encode_checksums({path: get_members(root)[path] for path in paths}, records)
        root["attributes"] = attrs | {CHECKSUMS_KEY: attrs.get(CHECKSUMS_KEY, {}) | checksums}
    commit_root(files.directory, root)


def _set_separator(group: GroupSpec, separator: str) -> GroupSpec:
    return replace(group, arrays={name: replace(array, separator=separator) for name, array in group.arrays.items()})


def _ensure_document(directory: Directory, path: str, document: Document) -> None:
    with suppress(FileNotFoundError, ValueError):
        if read_document(directory, path) == document:
            return
    write_document(directory, path, document)
