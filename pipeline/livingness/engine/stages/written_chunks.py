"""The summary record of the Zarr chunks that a task wrote."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from livingness.engine.context import TaskContext
from livingness.filesystem.directory import FileContent
from livingness.store.checksums import RECORD_DTYPE, ChunkRecord, ChunkRecords, read_chunk_records
from livingness.store.writer import write_chunk_files


class WrittenChunks(NamedTuple):
    """The file name, within the result, and the `RECORD_DTYPE` size and checksum of each chunk."""

    names: np.ndarray
    records: np.ndarray

    def to_chunk_records(self) -> ChunkRecords:
        pairs = zip(self.names.tolist(), self.records.tolist(), strict=True)
        return {name.decode(): ChunkRecord(*record) for name, record in pairs}


def write_chunks(context: TaskContext, files: Iterable[FileContent]) -> WrittenChunks:
    """Write the encoded chunks `files` to the context's output."""
    assert context.output
    records = write_chunk_files(context.output, files)
    return WrittenChunks(np.array(list(records), "S"), np.array([records[name] for name in records], RECORD_DTYPE))


def are_chunks_intact(context: TaskContext, chunks: WrittenChunks) -> bool:
    """Return whether the files in the context's output still match `chunks`. A crash can lose unflushed writes."""
    assert context.output
    expected = chunks.to_chunk_records()
    return read_chunk_records(context.output, list(expected)) == expected
