"""Verification of every file of a finished store against its root."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from livingness.errors import format_list
from livingness.filesystem.directory import Directory
from livingness.store.checksums import OMITTED, ChunkRecord
from livingness.store.chunk_reader import ChunkReader, CorruptStoreError, StoreReplacedError
from livingness.store.metadata import (
    CONSOLIDATED_KEY,
    METADATA_FILE,
    Document,
    get_chunk_name,
    get_document_name,
    get_grid_shape,
    list_ancestor_groups,
    read_document,
)
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH, SPARSE_ARRAYS, STEPS_GROUP, get_step_path

FileStatus = Literal["valid", "omitted", "missing", "corrupt"]
FileStatuses = dict[str, FileStatus]
"""By the file's name within the store."""


@dataclass(frozen=True)
class Verification:
    """The result of `verify_store`. File names are relative to the store."""

    chunk_count: int
    """The number of chunk files that are valid."""
    missing: tuple[str, ...]
    corrupt: tuple[str, ...]
    has_checksums: bool
    """False if the store, or one of its steps, has format 1. Chunks without a checksum are only decoded."""

    @property
    def ok(self) -> bool:
        """Whether no file is missing or corrupt."""
        return not (self.missing or self.corrupt)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `verify --json` prints."""
        return {"ok": self.ok} | asdict(self)

    def raise_if_failed(self, directory: Directory) -> None:
        """Unless `ok`, raise a `CorruptStoreError` that names the store `directory` and its first invalid files."""
        problems = [
            f"{len(names):,} {kind} chunk or metadata file{'s' * (len(names) > 1)} ({format_list(names, 5)})"
            for kind, names in (("missing", self.missing), ("corrupt", self.corrupt))
            if names
        ]
        if problems:
            raise CorruptStoreError.from_problem(directory, " and ".join(problems))


def verify_store(store: Store) -> Verification:
    """Read every chunk and metadata document of `store` and of its steps. Nothing is written.

    Raise `StoreReplacedError` if a run has replaced the store since it was opened.
    """
    store.reload()
    statuses = _check_documents(store.chunk_reader) | _check_chunks(store)
    has_checksums = store.chunk_reader.has_checksums
    if store.is_series:
        statuses[get_document_name(STEPS_GROUP)] = _check_document(store.directory, STEPS_GROUP, {"node_type": "group"})
    for label in store.step_keys:
        try:
            step = store.open_step(label)
        except StoreReplacedError:
            name = get_document_name(get_step_path(label))
            statuses[name] = "corrupt" if store.directory.exists(name) else "missing"
            continue
        step_statuses = _check_documents(step.chunk_reader) | _check_chunks(step)
        statuses |= {f"{get_step_path(label)}/{name}": status for name, status in step_statuses.items()}
        has_checksums &= step.chunk_reader.has_checksums
    store.reload()

    def select_names(expected: FileStatus) -> tuple[str, ...]:
        return tuple(name for name, status in statuses.items() if status == expected)

    chunk_count = sum(not name.endswith(METADATA_FILE) for name in select_names("valid"))
    return Verification(chunk_count, select_names("missing"), select_names("corrupt"), has_checksums)


def _check_documents(reader: ChunkReader) -> FileStatuses:
    """Check the documents that other software reads. Livingness itself reads the root's copies."""
    paths = [path for path in list_ancestor_groups(reader.array_paths) if path in reader.members] + reader.array_paths
    statuses = reader.directory.map(
        lambda path: _check_document(reader.directory, path, reader.members.get(path)), paths
    )
    return dict(zip(map(get_document_name, paths), statuses, strict=True))


def _check_document(directory: Directory, path: str, expected: Document | None) -> FileStatus:
    try:
        document = read_document(directory, path)
    except FileNotFoundError, NotADirectoryError:
        return "missing"
    except ValueError:
        return "corrupt"
    if not expected or not isinstance(document, dict) or "node_type" not in document:
        return "corrupt"
    keys = (document.keys() & expected.keys()) - {CONSOLIDATED_KEY}
    return "valid" if all(document[key] == expected[key] for key in keys) else "corrupt"


def _check_chunks(store: Store) -> FileStatuses:
    reader = store.chunk_reader
    chunks = {
        get_chunk_name(path, reader.members[path], index): (path, index)
        for path in reader.array_paths
        if path in reader.members
        for index in np.ndindex(get_grid_shape(reader.members[path]))
    }
    results = reader.directory.map(lambda name: _check_chunk(reader, name, *chunks[name]), chunks)
    statuses: FileStatuses = dict(zip(chunks, results, strict=True))
    if not reader.has_checksums and store.has_group("pixels") and "corrupt" not in results:
        statuses |= dict.fromkeys(_find_missing_map_chunks(store, statuses), "missing")
    return statuses


def _check_chunk(reader: ChunkReader, name: str, path: str, index: tuple[int, ...]) -> FileStatus:
    record = reader.get_record(path, index)
    try:
        data = reader.directory.read(name)
    except FileNotFoundError, NotADirectoryError:
        return "omitted" if record == OMITTED or (record is None and path in SPARSE_ARRAYS) else "missing"
    if record is not None:
        return "valid" if ChunkRecord.from_bytes(data) == record else "corrupt"
    try:
        reader.decode_bytes(path, index, data)
    except CorruptStoreError:
        return "corrupt"
    return "valid"


def _find_missing_map_chunks(store: Store, statuses: FileStatuses) -> Iterator[str]:
    """Distinguish missing from omitted chunks in format 1, by the pixels that the other map and the scores imply."""
    depth_map, members = store.open_map("depth"), store.chunk_reader.members
    valid_pixel_count, absent_depth_names = 0, []
    for chunk_number in range(depth_map.grid.tile_count):
        index, depth = depth_map.grid.get_position(chunk_number), depth_map[chunk_number]
        depth_name, label_name = (get_chunk_name(path, members[path], index) for path in SPARSE_ARRAYS)
        valid_depths = depth[depth != INVALID_DEPTH]
        valid_pixel_count += len(valid_depths)
        if statuses[label_name] == "omitted" and valid_depths.any():
            yield label_name
        if statuses[depth_name] == "omitted":
            absent_depth_names.append(depth_name)
    if valid_pixel_count != store.scores.valid_pixels:
        yield from absent_depth_names
