"""Random access to a gzip stream, with its CRC checked."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zlib_ng import zlib_ng

from livingness.filesystem.ranges import ByteSource

MAGIC = b"\x1f\x8b"
SNAPSHOT_INTERVAL_BYTES = 32 << 20
INPUT_BYTES, MAX_OUTPUT_BYTES = 1 << 18, 1 << 20
RECENT_SNAPSHOT_COUNT = 4
_GZIP_WINDOW_BITS = 31


class _Snapshot(NamedTuple):
    output_offset: int
    input_offset: int
    decompressor: Any
    """Its state includes the running CRC. None at the boundary between two gzip members."""


@dataclass
class GzipIndex:
    """Resume points in one stream, which readers on any thread may share."""

    snapshots: dict[int, _Snapshot] = field(default_factory=lambda: {0: _Snapshot(0, 0, None)})
    size: int | None = None
    """The decompressed size. It is set once a reader has reached the end, and so has checked every CRC."""


class GzipReader:
    """Decompresses `source` forward from the nearest snapshot. Raises `zlib_ng.error` or `EOFError` on damage."""

    def __init__(self, source: ByteSource, index: GzipIndex) -> None:
        self._source, self._index = source, index
        self._recent_snapshots: deque[_Snapshot] = deque(maxlen=RECENT_SNAPSHOT_COUNT)
        self._restore_snapshot(index.snapshots[0])

    def read(self, start: int, stop: int) -> bytes:
        """Return the decompressed bytes from `start` to `stop`."""
        candidates = [*self._index.snapshots.copy().values(), *self._recent_snapshots]
        nearest = max((each for each in candidates if each.output_offset <= start), key=lambda each: each.output_offset)
        if not nearest.output_offset <= self._output_offset <= start:
            self._recent_snapshots.append(self._take_snapshot())  # Interleaved sequential reads return here.
            self._restore_snapshot(nearest)
        while self._output_offset < start and self._decompress_until(start):
            pass
        parts = []
        while self._output_offset < stop and (part := self._decompress_until(stop)):
            parts.append(part)
        return b"".join(parts)

    def _take_snapshot(self) -> _Snapshot:
        return _Snapshot(self._output_offset, self._input_offset, self._decompressor and self._decompressor.copy())

    def _restore_snapshot(self, snapshot: _Snapshot) -> None:
        self._output_offset, self._input_offset = snapshot.output_offset, snapshot.input_offset
        self._decompressor = snapshot.decompressor and snapshot.decompressor.copy()

    def _decompress_until(self, stop: int) -> bytes:
        """Return the next bytes before the offset `stop`, or none at the end of the stream."""
        output = b""
        while not output:
            data = self._source.read(self._input_offset, self._input_offset + INPUT_BYTES)
            if self._decompressor is None:
                if not data.strip(b"\0"):  # Tape archivers pad the last member with zeros.
                    self._index.size = self._output_offset
                    return b""
                self._decompressor = zlib_ng.decompressobj(_GZIP_WINDOW_BITS)
            if not data:
                raise EOFError("the gzip stream ends before its checksum")
            decompressor = self._decompressor
            output = decompressor.decompress(data, min(stop - self._output_offset, MAX_OUTPUT_BYTES))
            unread = decompressor.unused_data if decompressor.eof else decompressor.unconsumed_tail
            self._input_offset += len(data) - len(unread)
            self._output_offset += len(output)
            if decompressor.eof:
                self._decompressor = None
        if (interval := self._output_offset // SNAPSHOT_INTERVAL_BYTES) not in self._index.snapshots:
            self._index.snapshots[interval] = self._take_snapshot()
        return output
