"""Checkpoint stores: the records that a task saves for later tasks and for a resumed run."""

import json
import struct
from abc import ABC, abstractmethod
from ast import literal_eval
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as compute_checksum

from livingness.engine.records import Record, Tree, decode_record, encode_record
from livingness.errors import LivingnessError
from livingness.filesystem.directory import Directory
from livingness.filesystem.local_cache import LocalCache

CHECKPOINT_FORMAT = 4
"""Increment this when the layout or meaning of any checkpoint changes. Unfinished runs then restart."""
_PREAMBLE = struct.Struct("<QQQ")
"""The file's size, the header's size and the header's checksum."""
_ALIGNMENT_BYTES = 64
_MAX_FILE_BYTES = 1 << 40
_HEADER_CACHE_SIZE = 64
_FIRST_READ_BYTES = 1 << 16
"""Enough for a typical header, and for all of a small checkpoint."""

type _Files = Directory | LocalCache
type _Selector[T] = Callable[[Tree, Callable[[Any], Any]], T]
"""Builds a value from a checkpoint's tree, given the function that turns a leaf into its array."""


class CorruptCheckpointError(LivingnessError):
    """A checkpoint is missing, truncated or altered, or lacks a requested field. The message is its name."""


def get_checkpoint_name(stage_name: str, task_index: int) -> str:
    """Return the name of the checkpoint that task `task_index` of a stage saves."""
    return f"{stage_name}-{task_index}"


class CheckpointStore(ABC):
    """Named checkpoints. Each has a summary record for the driver and a payload record for later tasks.

    Every `load` method returns complete records or raises `CorruptCheckpointError`.
    """

    @abstractmethod
    def save(self, name: str, summary: Record | None, payload: Record | None) -> None:
        """Create or replace the checkpoint `name`."""

    def load[R](self, name: str, record_type: type[R]) -> R:
        """Load the payload fields that `record_type` declares, which may be a subset of the saved ones.

        The fields are read as one byte range, so a payload should declare them next to each other.
        """
        return self._read(name, lambda tree, decode: decode_record(record_type, tree["payload"], decode))

    def load_items[R](self, name: str, field: str, record_type: type[R], indices: range) -> list[R]:
        """Load the items at `indices` of the payload's list `field`, as one byte range."""

        def select_items(tree: Tree, decode: Callable[[Any], Any]) -> list[R]:
            return [decode_record(record_type, tree["payload"][field][str(index)], decode) for index in indices]

        return self._read(name, select_items)

    def map[T](self, load: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Call `load` on each of `items`, concurrently if the storage is remote. Return the results in input order."""
        return [load(item) for item in items]

    @abstractmethod
    def _read[T](self, name: str, select: _Selector[T]) -> T: ...


class MemoryCheckpointStore(CheckpointStore):
    """For a run that is never resumed, and whose checkpoints fit in memory. It does not copy arrays."""

    def __init__(self) -> None:
        self._trees: dict[str, Tree] = {}

    def save(self, name: str, summary: Record | None, payload: Record | None) -> None:
        self._trees[name] = {"payload": encode_record(payload, np.asarray)}

    def remove(self, name: str) -> None:
        self._trees.pop(name, None)

    def _read[T](self, name: str, select: _Selector[T]) -> T:
        try:
            return select(self._trees[name], np.asarray)
        except LookupError:
            raise CorruptCheckpointError(name) from None


class _Section(NamedTuple):
    """The header's entry for one array. `offset` and `size` are in bytes, counted from the end of the header."""

    dtype_index: int
    shape: tuple[int, ...]
    offset: int
    size: int
    checksum: int


class LocalCheckpointStore(CheckpointStore):
    """Checkpoints that only this process can load, and that may be dropped. They are in `directory`, or in TMPDIR."""

    def __init__(self, directory: str | None = None) -> None:
        self._cache = LocalCache(directory)

    def save(self, name: str, summary: Record | None, payload: Record | None) -> None:
        self._cache.write(name, *_encode_checkpoint(summary, payload))

    def remove(self, name: str) -> None:
        self._cache.remove(name)

    def _read[T](self, name: str, select: _Selector[T]) -> T:
        return _read_checkpoint(self._cache, name, select)


class FileCheckpointStore(CheckpointStore):
    """One file for each checkpoint. If `directory` is remote, a process reads its own checkpoints from local copies."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self._local_copies = LocalCache() if directory.is_remote else None

    def save(self, name: str, summary: Record | None, payload: Record | None) -> None:
        parts = _encode_checkpoint(summary, payload)
        self.directory.write(name, *parts)
        if self._local_copies:
            self._local_copies.write(name, *parts)

    def load_summary[R](self, name: str, record_type: type[R], file_size: int) -> R:
        """Load the summary. `file_size`, from a directory listing, reveals truncation without reading the payload."""
        return _read_checkpoint(
            self.directory, name, lambda tree, decode: decode_record(record_type, tree["summary"], decode), file_size
        )

    def map[T](self, load: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return self.directory.map(load, items)

    def _read[T](self, name: str, select: _Selector[T]) -> T:
        if self._local_copies:
            with suppress(CorruptCheckpointError):
                return _read_checkpoint(self._local_copies, name, select)
        return _read_checkpoint(self.directory, name, select)


def _encode_checkpoint(summary: Record | None, payload: Record | None) -> list[Any]:
    """Return the buffers of a file: a preamble, a JSON header, then the arrays, each with its own checksum."""
    buffers: list[Any] = []
    dtype_indices: dict[np.dtype, int] = {}
    data_size = 0

    def append_array(array: np.ndarray) -> _Section:
        nonlocal data_size
        data: Any = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        dtype_index = dtype_indices.setdefault(array.dtype, len(dtype_indices))
        section = _Section(dtype_index, array.shape, data_size, len(data), compute_checksum(data))
        padding = bytes(-len(data) % _ALIGNMENT_BYTES)
        buffers.extend((data, padding))
        data_size += len(data) + len(padding)
        return section

    tree = {"summary": encode_record(summary, append_array), "payload": encode_record(payload, append_array)}
    tree["dtypes"] = {index: _format_dtype(dtype) for dtype, index in dtype_indices.items()}
    header = json.dumps(tree).encode()
    preamble = _PREAMBLE.pack(_PREAMBLE.size + len(header) + data_size, len(header), compute_checksum(header))
    return [preamble + header, *buffers]


def _read_checkpoint[T](files: _Files, name: str, select: _Selector[T], file_size: int | None = None) -> T:
    try:
        head, data_offset = _read_head(files, name, file_size)
        tree = _parse_header(head[_PREAMBLE.size : data_offset])
        # The first pass only finds the byte range of the selected arrays.
        sections: list[_Section] = []
        select(tree, lambda leaf: sections.append(_Section(*leaf)))
        start = min((section.offset for section in sections), default=0)
        stop = max((section.offset + section.size for section in sections), default=0)
        buffer = _read_range(files, name, head, data_offset + start, data_offset + stop)

        def decode_array(leaf: Any) -> np.ndarray:
            section = _Section(*leaf)
            data: Any = buffer[section.offset - start :][: section.size]
            if compute_checksum(data) != section.checksum:
                raise CorruptCheckpointError(name)
            return data.view(_parse_dtype(tree["dtypes"][str(section.dtype_index)])).reshape(section.shape)

        return select(tree, decode_array)
    except FileNotFoundError, LookupError, struct.error:
        raise CorruptCheckpointError(name) from None


def _read_head(files: _Files, name: str, file_size: int | None) -> tuple[bytes, int]:
    """Return the file's first bytes, which include the verified header, and the offset of the first array."""
    head = _read_prefix(files, name, _FIRST_READ_BYTES) if file_size != 0 else b""
    saved_size, header_size, header_checksum = _PREAMBLE.unpack_from(head)
    data_offset = _PREAMBLE.size + header_size
    if not data_offset <= saved_size < _MAX_FILE_BYTES or file_size not in (None, saved_size):
        raise CorruptCheckpointError(name)
    if data_offset > len(head):
        head = _read_prefix(files, name, data_offset)
    if compute_checksum(head[_PREAMBLE.size : data_offset]) != header_checksum:
        raise CorruptCheckpointError(name)
    return head, data_offset


def _read_prefix(files: _Files, name: str, max_size: int) -> bytes:
    buffer = bytearray(max_size)
    return bytes(buffer[: files.read_into(name, 0, buffer)])


def _read_range(files: _Files, name: str, head: bytes, start: int, stop: int) -> np.ndarray:
    buffer = np.empty(stop - start, np.uint8)
    if stop <= len(head):
        buffer[:] = np.frombuffer(head, np.uint8, len(buffer), start)
    elif len(buffer) and files.read_into(name, start, buffer) != len(buffer):
        raise CorruptCheckpointError(name)
    return buffer


@lru_cache(_HEADER_CACHE_SIZE)
def _parse_header(header: bytes) -> Any:
    """Cached, because consecutive tasks each read a few arrays of the same checkpoints."""
    return json.loads(header)


@cache
def _format_dtype(dtype: np.dtype) -> str:
    return repr(np.lib.format.dtype_to_descr(dtype))


@cache
def _parse_dtype(text: str) -> np.dtype:
    return np.lib.format.descr_to_dtype(literal_eval(text))
