"""Writing a store in the order that keeps it consistent: chunks, array metadata, group metadata, and last the root."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from livingness.filesystem.directory import Directory, FileContent
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.checksums import ChunkRecord, ChunkRecords, encode_checksums
from livingness.store.metadata import (
    Document,
    Members,
    create_array_document,
    create_group_document,
    encode_document_file,
    extract_group,
    format_chunk_name,
    get_members,
    list_ancestor_groups,
    write_document,
)
from livingness.store.multiscales import update_multiscales
from livingness.store.schema import CHECKSUMS_KEY


def encode_chunk_file(path: str, array: ArraySpec, index: tuple[int, ...], values: np.ndarray) -> FileContent:
    """Return the name and content of the chunk `index` of `array`, which is at `path` in the store.

    `values` may be smaller than the chunk at an edge of the array. Each chunk must have a single writer.
    """
    return format_chunk_name(path, array.separator, index), array.encoding.encode(values)


def write_chunk_files(directory: Directory, files: Iterable[FileContent]) -> ChunkRecords:
    """Write `files` to `directory` in any order, and return their records."""

    def write_file(file: FileContent) -> tuple[str, ChunkRecord]:
        name, data = file
        directory.write(name, data)
        return name, ChunkRecord.from_bytes(data)

    return dict(directory.map(write_file, files))


def write_values(directory: Directory, groups: dict[str, GroupSpec]) -> ChunkRecords:
    """Write the chunks of each array in `groups` (by path) that has `values`, and return their records."""
    files = (
        encode_chunk_file(path, array, index, chunk)
        for path, array in _get_arrays_by_path(groups).items()
        if array.values is not None
        for index, chunk in _iter_chunks(array.values, array.chunk_shape)
    )
    return write_chunk_files(directory, files)


def _iter_chunks(values: np.ndarray, chunk_shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    for index in np.ndindex(*(-(-length // side) for length, side in zip(values.shape, chunk_shape, strict=True))):
        slices: Any = (slice(i * side, (i + 1) * side) for i, side in zip(index, chunk_shape, strict=True))
        yield index, values[(*slices, ...)]


def _get_arrays_by_path(groups: dict[str, GroupSpec]) -> dict[str, ArraySpec]:
    return {f"{path}/{name}": array for path, group in groups.items() for name, array in group.arrays.items()}


def list_array_paths(groups: dict[str, GroupSpec]) -> list[str]:
    """Return the path within the store of every array in `groups` (by path)."""
    return list(_get_arrays_by_path(groups))


def write_metadata(directory: Directory, groups: dict[str, GroupSpec], other_members: Members | None = None) -> Members:
    """Write the documents of `groups`, of their arrays and of their ancestors, but not the root's.

    No group opens before all its descendants do.

    Parameters
    ----------
    directory
        The store, which already holds the arrays' chunks.
    groups
        By path. An ancestor that is neither here nor in `other_members` is created without attributes.
    other_members
        The store's existing nodes that remain, which the documents of their ancestors must list.

    Returns
    -------
    Members
        The consolidated document of each top-level group that was written.
    """
    arrays = {path: create_array_document(array) for path, array in _get_arrays_by_path(groups).items()}
    group_paths = list_ancestor_groups(f"{path}/" for path in groups)
    members = {path: create_group_document({}, {}) for path in group_paths} | (other_members or {}) | arrays
    members |= {path: create_group_document(group.attrs, {}) for path, group in groups.items()}
    documents = {path: extract_group(members, path) for path in group_paths}
    directory.write_all(encode_document_file(path, document) for path, document in arrays.items())
    for _, paths in groupby(group_paths, lambda path: path.count("/")):
        directory.write_all(encode_document_file(path, documents[path]) for path in paths)
    return {path: document for path, document in documents.items() if "/" not in path}


def build_root(attrs: dict[str, Any], documents: Members, records: ChunkRecords) -> Document:
    """Return the root document with `attrs`, the top-level groups' `documents`, and the checksums in `records`."""
    root = create_group_document(attrs, documents)
    return root | {"attributes": attrs | {CHECKSUMS_KEY: encode_checksums(get_members(root), records)}}


def commit_root(directory: Directory, root: Document) -> None:
    """Write the document `root`, after which the store opens. All its chunks must have been written.

    Raise `LeaseLostError` if `directory` has a lease that is no longer held.
    """
    directory.check_lease(refresh=True)
    write_document(directory, "", update_multiscales(root))
