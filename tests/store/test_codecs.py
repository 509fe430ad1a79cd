"""Chunks encoded with numcodecs are interchangeable with those of zarr-python."""

import numpy as np
import pytest
import zarr

from livingness.filesystem.directory import Directory
from livingness.store.arrays import TABLE_CHUNK_ROWS, ArraySpec, GroupSpec
from livingness.store.codecs import ChunkEncoding
from livingness.store.metadata import read_document
from livingness.store.writer import write_metadata, write_values

NUMBERS = np.arange(TABLE_CHUNK_ROWS + 5) % 251
VALUES = {
    **{dtype: NUMBERS.astype(dtype) for dtype in ("?", "u1", "i2", "u4", "i8", "f4", "f8")},
    "strided": NUMBERS[:3300].reshape(3, 1100).T,
    "scalar": np.array(7, "i4"),
    "text": np.array([["", "a"], ["Côte d'Ivoire", "北京"]], "T").T,
}


@pytest.mark.parametrize(
    ("name", "shuffle"),
    [
        *((name, None) for name in VALUES),
        ("u1", "bitshuffle"),
        ("u4", "noshuffle"),
        ("f8", "shuffle"),
        ("?", "shuffle"),
    ],
)
def test_chunks_equal_those_that_zarr_writes(tmp_path, name, shuffle):
    values, directory = VALUES[name], Directory(str(tmp_path))
    array = ArraySpec(("y", "x")[: values.ndim], values.shape, values.dtype, values=values, shuffle=shuffle)
    groups = {"group": GroupSpec({"array": array})}
    chunk_names = list(write_values(directory, groups))
    write_metadata(directory, groups)
    encoded_chunks = [directory.read(chunk_name) for chunk_name in chunk_names]
    zarr_array = zarr.open_array(tmp_path / "group/array")
    np.testing.assert_array_equal(zarr_array[...], values, strict=True)

    directory.remove_files(chunk_names)
    zarr_array[...] = values
    assert [directory.read(chunk_name) for chunk_name in chunk_names] == encoded_chunks
    encoding = ChunkEncoding.from_document(read_document(directory, "group/array"))
    first_chunk = values[(*map(slice, array.chunk_shape), ...)]
    np.testing.assert_array_equal(encoding.decode(encoded_chunks[0]), first_chunk, strict=True)


@pytest.mark.parametrize("shuffle", [None, "shuffle"])
def test_truncated_chunk_does_not_decode(shuffle):
    encoding = ArraySpec(("x",), (1000,), np.dtype("i8"), shuffle=shuffle).encoding
    with pytest.raises((ValueError, RuntimeError)):
        encoding.decode(encoding.encode(np.arange(1000))[:-10])
