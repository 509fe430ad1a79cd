"""Which files in a store livingness wrote. No other file is ever removed.

Livingness owns an array if the root lists it, or if a journal in the work directory does. A writer adds arrays to the
journal before it creates their first file, and before it removes the root that lists them. It owns a group's document
if it owns an array below that group.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from livingness.filesystem.directory import TEMPORARY_SUFFIX, Directory
from livingness.filesystem.lease import WORK_DIRECTORY
from livingness.filesystem.urls import get_canonical_url
from livingness.store.checksums import OMITTED
from livingness.store.chunk_reader import ChunkReader, list_owned_arrays
from livingness.store.metadata import (
    METADATA_FILE,
    Document,
    get_chunk_name,
    get_document_name,
    get_grid_shape,
    get_members,
    get_top_group,
    is_array,
    list_ancestor_groups,
    parse_file_name,
)
from livingness.store.reader import read_root_document
from livingness.store.schema import (
    CHECKSUMS_KEY,
    FORMAT_KEY,
    RESULT_GROUPS,
    SERIES_GROUP,
    STEPS_GROUP,
    STEPS_KEY,
    TASK_ARRAYS,
    get_step_directory,
    get_step_path,
)

JOURNAL_PREFIX = "arrays."
_TEMPORARY_SUFFIX_PATTERN = re.compile(rf"\.[0-9a-f]+{re.escape(TEMPORARY_SUFFIX)}$")


def list_root_arrays(root: Document | None) -> list[str]:
    """Return the paths of the owned arrays in the document `root`, without those of its steps."""
    if root is None:
        return []
    attrs = root["attributes"]
    return list_owned_arrays(attrs[FORMAT_KEY], get_members(root), attrs.get(CHECKSUMS_KEY, {}))


def list_reserved_names(root: Document | None) -> set[str]:
    """Return the top-level entries that a run may replace in the store with the document `root`, or without one."""
    return {METADATA_FILE, WORK_DIRECTORY, *RESULT_GROUPS, *map(get_top_group, list_root_arrays(root))}


def find_enclosing_store(url: str) -> tuple[Directory, str] | None:
    """Return the store, finished or not, in whose reserved entries `url` lies, and the path of `url` within it."""
    parts = get_canonical_url(url).split("/")
    for index in range(len(parts) - 1, 0, -1):
        if parts[index] and parts[index - 1]:  # The others are next to the scheme or the file system's root.
            parent = Directory("/".join(parts[:index]))
            with suppress(PermissionError):
                root = read_root_document(parent)
                if parts[index] in list_reserved_names(root) and (root or parent.exists(WORK_DIRECTORY)):
                    return parent, "/".join(parts[index:])
    return None


def list_journaled_labels(root: Directory) -> list[str]:
    """Return the labels of the steps that have a journal in the store `root`. The empty label is `root` itself."""
    names = [name for name in (root / WORK_DIRECTORY).list_entries() if not name.endswith(TEMPORARY_SUFFIX)]
    return [name.removeprefix(JOURNAL_PREFIX) for name in names if name.startswith(JOURNAL_PREFIX)]


class OwnedFiles:
    """The owned files of the step `label` in the store `root`, whose lease the caller holds.

    The empty label selects a single result, or a series' own groups.
    """

    def __init__(self, root: Directory, label: str = "") -> None:
        self.directory = get_step_directory(root, label)
        self._root, self._label = root, label
        self._work_directory, self._journal_name = root / WORK_DIRECTORY, JOURNAL_PREFIX + label

    def read_journal(self) -> set[str]:
        """Return the paths of the journaled arrays."""
        try:
            return set(json.loads(self._work_directory.read(self._journal_name)))
        except FileNotFoundError, ValueError:
            return set()

    def record_arrays(self, paths: Iterable[str]) -> None:
        """Add the arrays at `paths` to the journal."""
        self._work_directory.write(self._journal_name, json.dumps(sorted(self.read_journal() | {*paths})).encode())

    def discard_journal(self) -> None:
        self._work_directory.remove_file(self._journal_name)

    def remove_result(self) -> None:
        """Remove all owned files. Metadata goes first, from the root down, so nothing opens with chunks missing."""
        if not self.directory.list_entries():
            return
        if root := read_root_document(self.directory):
            self.record_arrays(list_root_arrays(root))
            self.directory.remove_file(METADATA_FILE)
        self._remove_files(self._list_files(self.read_journal() | {*TASK_ARRAYS}))
        if self._label:
            self._root.remove_if_empty(get_step_path(self._label))
            self._root.remove_if_empty(STEPS_GROUP)

    def remove_unreferenced(self) -> None:
        """Remove the files of journaled arrays to which the root does not refer, such as temporary files."""
        root = read_root_document(self.directory)
        if root is None:
            self.remove_result()
            return
        reader, paths = ChunkReader.from_root(self.directory, root), self.read_journal()
        referenced = {METADATA_FILE, *map(get_document_name, reader.members)}
        if STEPS_KEY in root["attributes"]:
            referenced.add(get_document_name(STEPS_GROUP))
        for path in paths & reader.members.keys():
            document = reader.members[path]
            if is_array(document):
                indices = np.ndindex(get_grid_shape(document))
                stored_indices = (index for index in indices if reader.get_record(path, index) != OMITTED)
                referenced |= {get_chunk_name(path, document, index) for index in stored_indices}
        self._remove_files([name for name in self._list_files(paths) if name not in referenced])

    def _list_files(self, array_paths: set[str]) -> list[str]:
        """List the documents, chunks and temporary files of `array_paths`, of their ancestors and of the root."""
        entries, groups = self.directory.list_entries(), {*list_ancestor_groups(array_paths)}
        names = [
            f"{group}/{name}" for group in groups & {*entries} for name in (self.directory / group).list_file_sizes()
        ]
        if SERIES_GROUP in groups:
            groups.add(STEPS_GROUP)
            names += [get_step_path(name) for name in (self.directory / STEPS_GROUP).list_entries()]
        group_documents = {METADATA_FILE, *map(get_document_name, groups)}

        def is_owned(name: str) -> bool:
            final_name = _TEMPORARY_SUFFIX_PATTERN.sub("", name)
            node_file = parse_file_name(final_name)
            return final_name in group_documents or (node_file is not None and node_file.path in array_paths)

        return sorted(filter(is_owned, entries + names))

    def _remove_files(self, names: list[str]) -> None:
        documents = {name for name in names if name.endswith(METADATA_FILE)}
        for depth in sorted({name.count("/") for name in documents}):
            self.directory.remove_files(sorted(name for name in documents if name.count("/") == depth))
        self.directory.remove_files([name for name in names if name not in documents])
        self.discard_journal()
