"""The size and checksum of every chunk, as the root attribute `CHECKSUMS_KEY` records them."""

import base64
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from livingness.filesystem.directory import Directory
from livingness.store.metadata import Document, Members, get_chunk_name, get_grid_shape, is_array
from livingness.store.multiscales import MULTISCALES_KEYS
from livingness.store.schema import CHECKSUMS_KEY

RECORD_DTYPE = np.dtype([("size", "<u4"), ("checksum", "<u8")])


class ChunkRecord(NamedTuple):
    """The size in bytes and the XXH3-64 hash of a chunk's file."""

    size: int
    checksum: int

    @classmethod
    def from_bytes(cls, data: Any) -> ChunkRecord:
        return cls(len(data), xxh3_64_intdigest(data))


OMITTED = ChunkRecord(0, 0)
"""The record of a chunk that holds only the fill value, and has no file."""
ChunkRecords = dict[str, ChunkRecord]
"""Records by the name of the chunk's file within the store."""


def read_chunk_records(directory: Directory, names: list[str]) -> ChunkRecords:
    """Read the files `names` in `directory`, and return their records. A missing file has the record `OMITTED`."""

    def read_record(name: str) -> ChunkRecord:
        try:
            return ChunkRecord.from_bytes(directory.read(name))
        except FileNotFoundError:
            return OMITTED

    return dict(zip(names, directory.map(read_record, names), strict=True))


def iter_chunk_names(path: str, document: Document) -> Iterator[str]:
    """Yield the file name of every chunk of the array at `path`, in the row-major order of its records."""
    return (get_chunk_name(path, document, index) for index in np.ndindex(get_grid_shape(document)))


def encode_checksums(members: Members, records: ChunkRecords) -> dict[str, str]:
    """Return the value of `CHECKSUMS_KEY` for the arrays among `members`. Chunks not in `records` are omitted."""
    checksums = {}
    for path, document in members.items():
        if is_array(document):
            table = np.array([records.get(name, OMITTED) for name in iter_chunk_names(path, document)], RECORD_DTYPE)
            checksums[path] = base64.b64encode(table.tobytes()).decode()
    return checksums


def decode_checksums(text: str, document: Document) -> np.ndarray:
    """Return one array's records in the shape of its chunk grid. Raise `ValueError` if their count differs."""
    return np.frombuffer(base64.b64decode(text), RECORD_DTYPE).reshape(get_grid_shape(document))


def compute_result_digest(attrs: dict[str, Any]) -> str:
    """Return the digest that identifies the result with the root attributes `attrs`. Analyses do not change it."""
    result_attrs = {key: value for key, value in attrs.items() if key not in (CHECKSUMS_KEY, *MULTISCALES_KEYS)}
    return xxh3_64_hexdigest(json.dumps(result_attrs, sort_keys=True).encode())
