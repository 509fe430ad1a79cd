"""The single code path that reads a finished store's chunks, and checks each against the root that was opened."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.filesystem.retry import call_with_retry
from livingness.store.checksums import OMITTED, ChunkRecord, compute_result_digest, decode_checksums
from livingness.store.codecs import ChunkEncoding, get_chunk_shape
from livingness.store.metadata import (
    METADATA_FILE,
    Document,
    Members,
    consolidate_members,
    get_chunk_name,
    get_document_name,
    get_grid_shape,
    get_members,
    get_parent_path,
    get_top_group,
    is_array,
    read_document,
)
from livingness.store.schema import (
    CHECKSUMS_KEY,
    FORMAT_1_GROUPS,
    FORMAT_KEY,
    SERIES_GROUP,
    SPARSE_ARRAYS,
    STEPS_GROUP,
    STEPS_KEY,
)
from livingness.tiles.grid import TileGrid


class CorruptStoreError(InputError):
    """A file of a finished store is missing, or differs from what the root records."""

    @classmethod
    def from_problem(cls, directory: Directory, problem: str) -> CorruptStoreError:
        return cls(
            f"{directory.url} is incomplete or corrupt: {problem}. Rerun its job to repair it, or copy it again."
        )


class StoreReplacedError(InputError):
    """A store no longer holds the result that a reader opened, or that its series lists."""

    @classmethod
    def from_directory(cls, directory: Directory) -> StoreReplacedError:
        return cls(
            f"{directory.url} is missing, or was replaced after it was opened. "
            "Open it again when its run has finished, or rerun its job to repair it."
        )


@dataclass
class ChunkReader:
    """A snapshot of a store's metadata. It can be pickled, and shared between threads."""

    directory: Directory
    digest: str
    members: Members
    """The store's groups and arrays, without those of a series' steps."""
    checksums: dict[str, str]
    """By array path. In format 1, the arrays of `FORMAT_1_GROUPS` have none."""
    format_version: int
    _record_tables: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    _checked_versions: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_root(cls, directory: Directory, root: Document) -> ChunkReader:
        """Return a reader of the store `directory`, whose root document is `root`."""
        attrs = root["attributes"]
        members = {path: member for path, member in get_members(root).items() if get_top_group(path) != STEPS_GROUP}
        if STEPS_KEY in attrs and not members:
            try:
                members = get_members(consolidate_members({}, {SERIES_GROUP: read_document(directory, SERIES_GROUP)}))
            except FileNotFoundError, ValueError, KeyError:
                problem = f"{get_document_name(SERIES_GROUP)} is missing or invalid"
                raise CorruptStoreError.from_problem(directory, problem) from None
        return cls(directory, compute_result_digest(attrs), members, attrs.get(CHECKSUMS_KEY, {}), attrs[FORMAT_KEY])

    @property
    def has_checksums(self) -> bool:
        """Whether every array in `array_paths` has checksums."""
        return self.format_version > 1

    @cached_property
    def array_paths(self) -> list[str]:
        """The arrays that livingness wrote. Other software can add its own to `members`."""
        return list_owned_arrays(self.format_version, self.members, self.checksums)

    def get_record(self, path: str, index: tuple[int, ...]) -> ChunkRecord | None:
        """Return the record of the chunk `index`, or None if the array at `path` has no checksums."""
        if path not in self.checksums:
            return None
        if path not in self._record_tables:
            try:
                self._record_tables[path] = decode_checksums(self.checksums[path], self.members[path])
            except ValueError:
                raise CorruptStoreError.from_problem(self.directory, f"the checksums of {path} are invalid") from None
        return ChunkRecord(*self._record_tables[path][index].item())

    def read_bytes(self, path: str, index: tuple[int, ...]) -> bytes | None:
        """Return the encoded chunk `index` of the array at `path`, or None if it was omitted.

        Raise `CorruptStoreError` if it is missing or altered, and `StoreReplacedError` if a run is the cause.
        """
        record = self.get_record(path, index)
        if record == OMITTED:
            return None
        name = get_chunk_name(path, self.members[path], index)
        try:
            data = self.directory.read(name)
        except FileNotFoundError:
            data = None
        if record is None:
            self.check_not_replaced(path)  # After the read: a run removes the root before it changes any chunk.
            if data is not None or path in SPARSE_ARRAYS or path not in self.array_paths:
                return data
        elif data is not None and ChunkRecord.from_bytes(data) == record:
            return data
        self.check_not_replaced(path)
        problem = "is missing" if data is None else "does not match its checksum"
        raise CorruptStoreError.from_problem(self.directory, f"the chunk {name} {problem}")

    def check_not_replaced(self, path: str) -> None:
        """Raise `StoreReplacedError` if the root now describes another result, or another version of array `path`."""
        try:
            version = self._get_root_version()
            if version is not None and self._checked_versions.get(path) == version:
                return
            current = ChunkReader.from_root(self.directory, read_document(self.directory))
        except FileNotFoundError, ValueError, KeyError:
            raise StoreReplacedError.from_directory(self.directory) from None
        if current._describe_array(path) != self._describe_array(path):
            raise StoreReplacedError.from_directory(self.directory)
        self._checked_versions[path] = version

    def _describe_array(self, path: str) -> tuple[Any, ...]:
        return self.digest, self.members.get(get_parent_path(path)), self.members.get(path), self.checksums.get(path)

    def _get_root_version(self) -> Any:
        """Return a value that changes whenever the root is rewritten, or None if the file system has none."""
        path = self.directory.get_path(METADATA_FILE)
        if self.directory.is_local:
            status = os.stat(path)
            return status.st_ino, status.st_size, status.st_mtime_ns
        return call_with_retry(lambda: self.directory.fs.info(path)).get("ETag")

    def read_chunk(self, path: str, index: tuple[int, ...]) -> np.ndarray:
        """Return the decoded chunk at full size, also at an edge. The errors are those of `read_bytes`."""
        return self.decode_bytes(path, index, self.read_bytes(path, index))

    def decode_bytes(self, path: str, index: tuple[int, ...], data: bytes | None) -> np.ndarray:
        """Decode `data`, the chunk `index` of the array at `path`. Raise `CorruptStoreError` if it is invalid."""
        try:
            return ChunkEncoding.from_document(self.members[path]).decode(data)
        except (ValueError, RuntimeError) as error:
            problem = f"the chunk {get_chunk_name(path, self.members[path], index)} does not decode ({error})"
            raise CorruptStoreError.from_problem(self.directory, problem) from None

    def read_arrays(self, paths: list[str], rows: slice) -> list[np.ndarray]:
        """Return `rows` of each of the arrays at `paths`. A scalar array is returned whole."""
        arrays, copies = [], []
        for path in paths:
            document = self.members[path]
            shape, encoding = document["shape"], ChunkEncoding.from_document(document)
            if not shape:
                arrays.append(np.array(self.read_chunk(path, ())))
                continue
            start, stop, step = rows.indices(shape[0])
            values = np.empty((max(stop - start, 0), *shape[1:]), encoding.dtype)
            arrays.append(values[::step])
            copies += [
                (path, (chunk_row, *other_indices), values, start)
                for chunk_row in range(start // encoding.shape[0], -(-stop // encoding.shape[0]) if len(values) else 0)
                for other_indices in np.ndindex(get_grid_shape(document)[1:])
            ]
        self.directory.map(lambda arguments: self._copy_chunk(*arguments), copies)
        return arrays

    def _copy_chunk(self, path: str, index: tuple[int, ...], values: np.ndarray, first_row: int) -> None:
        """Copy a chunk's overlap with `values`, which holds the array's rows from `first_row` on."""
        chunk = self.read_chunk(path, index)
        offsets = [position * side for position, side in zip(index, chunk.shape, strict=True)]
        offsets[0] -= first_row
        chunk = chunk[max(-offsets[0], 0) :]
        offsets[0] = max(offsets[0], 0)
        target = values[tuple(slice(offset, offset + side) for offset, side in zip(offsets, chunk.shape, strict=True))]
        target[...] = chunk[tuple(map(slice, target.shape))]


class ChunkedMap:
    """A stored two-dimensional array, indexed by the row-major number of a chunk in `grid`."""

    def __init__(self, document: Document, read_chunk: Callable[[tuple[int, ...]], np.ndarray]) -> None:
        self._read_chunk = read_chunk
        self.grid = TileGrid(*document["shape"], *get_chunk_shape(document))

    def __getitem__(self, chunk_number: int) -> np.ndarray:
        """Return a chunk without its padding. It is always contiguous and read-only, so a kernel compiles once."""
        window = self.grid.get_owned_window(chunk_number)
        chunk = self._read_chunk(self.grid.get_position(chunk_number))
        chunk = np.ascontiguousarray(chunk[: window.height, : window.width])
        chunk.flags.writeable = False
        return chunk


def list_owned_arrays(format_version: int, members: Members, checksums: dict[str, str]) -> list[str]:
    """Return the paths of the arrays that livingness wrote, given what a store's root records."""
    if format_version > 1:
        return list(checksums)
    return [
        path
        for path, member in members.items()
        if path in checksums or (is_array(member) and get_parent_path(path) in FORMAT_1_GROUPS)
    ]
