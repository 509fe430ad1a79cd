"""Encoding and decoding of single chunks with numcodecs, in the calling thread.

Indexing a `zarr.Array` passes each chunk to one event loop and from there to a codec thread. That costs as much as
the codec itself, and leaves cores idle.
"""

from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from livingness import interrupts

Shuffle = Literal["noshuffle", "shuffle", "bitshuffle"]


class Compressor(NamedTuple):
    """A Zarr v3 compression codec, in hashable form."""

    name: str
    configuration: tuple[tuple[str, Any], ...]

    @classmethod
    def from_dict(cls, codec: dict[str, Any]) -> Compressor:
        return cls(codec["name"], tuple(codec.get("configuration", {}).items()))

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "configuration": dict(self.configuration)}


class ChunkEncoding(NamedTuple):
    """How an array's chunks are stored: as little-endian bytes or UTF-8 strings, then compressed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fill_value: Any
    compressor: Compressor

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> ChunkEncoding:
        """Return the encoding in the metadata `document` of an array that livingness wrote."""
        dtype = np.dtype("T" if document["data_type"] == "string" else document["data_type"])
        fill_value = float(document["fill_value"]) if dtype.kind == "f" else document["fill_value"]
        return cls(get_chunk_shape(document), dtype, fill_value, Compressor.from_dict(document["codecs"][-1]))

    def encode(self, values: np.ndarray) -> bytes:
        """Return the stored form of the chunk `values`. One that is short, at an edge, is padded with `fill_value`."""
        if values.shape != self.shape:
            padded = np.full(self.shape, self.fill_value, self.dtype)
            padded[tuple(map(slice, values.shape))] = values
            values = padded
        if self.dtype.kind == "T":
            data = _import_numcodecs().VLenUTF8().encode(values.astype(object).ravel())
        else:
            data = np.ascontiguousarray(values, self.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        return _create_codec(self.compressor).encode(data)

    def decode(self, data: bytes | None) -> np.ndarray:
        """Return the full-size chunk that `data` encodes, which may be read-only. None is an omitted chunk.

        Raise `ValueError` or `RuntimeError` if `data` is invalid.
        """
        if data is None:
            return np.full(self.shape, self.fill_value, self.dtype)
        decompressed = _create_codec(self.compressor).decode(data)
        if self.dtype.kind == "T":
            values = _import_numcodecs().VLenUTF8().decode(decompressed)
        else:
            values = np.frombuffer(decompressed, self.dtype.newbyteorder("<"))
        return values.astype(self.dtype, copy=False).reshape(self.shape)


def get_chunk_shape(document: dict[str, Any]) -> tuple[int, ...]:
    """Return the chunk shape in an array's metadata `document`."""
    return tuple(document["chunk_grid"]["configuration"]["chunk_shape"])


def select_compressor(dtype: np.dtype, shuffle: Shuffle | None) -> Compressor:
    """Return zstd if `shuffle` is None, and otherwise Blosc's LZ4, which is at least twice as fast."""
    if shuffle is None:
        return Compressor("zstd", (("level", 1), ("checksum", False)))
    configuration = {"typesize": dtype.itemsize, "cname": "lz4", "clevel": 5, "shuffle": shuffle, "blocksize": 0}
    return Compressor("blosc", tuple(configuration.items()))


@cache
def _create_codec(compressor: Compressor) -> Any:
    numcodecs, configuration = _import_numcodecs(), dict(compressor.configuration)
    if compressor.name == "zstd":
        return numcodecs.Zstd(**configuration)
    if compressor.name == "blosc":
        return numcodecs.Blosc(
            **configuration | {"shuffle": getattr(numcodecs.Blosc, configuration["shuffle"].upper())}
        )
    raise ValueError(f"the codec {compressor.name} is not supported")


@cache
def _import_numcodecs() -> Any:
    """Import on first use, which `score` never reaches."""
    with interrupts.defer_interrupts():
        import numcodecs

    # As zarr-python does. Blosc's own threads would order the blocks of a chunk, and so its checksum, at random.
    numcodecs.blosc.use_threads = False
    return numcodecs
