"""Concurrent decoding of deflated HDF5 chunks. The HDF5 library decodes under one lock for the whole process."""

from itertools import product
from typing import Any

import numpy as np
import pyfive
from numcodecs import Shuffle
from zlib_ng import zlib_ng

from livingness.sources.band import FileHandles

_DEFLATE_FILTER, _SHUFFLE_FILTER = 1, 2
_CHUNK_ERRORS: tuple[Any, ...] = (OSError, zlib_ng.error)


def open_deflated_dataset(local_path: str, path: str, shape: tuple[int, ...], handles: FileHandles) -> Any | None:
    """Return the pyfive dataset at `path`, or None unless it has `shape` and no filter but shuffle and deflate."""
    try:
        dataset = handles.enter_context(pyfive.File(local_path))[path]
        filters = [entry["filter_id"] for entry in dataset.id.filter_pipeline]
    except Exception:  # pyfive reads a subset of HDF5, and raises many exception types for the remainder.
        return None
    is_deflated = filters in ([_DEFLATE_FILTER], [_SHUFFLE_FILTER, _DEFLATE_FILTER])
    return dataset if is_deflated and dataset.shape == shape and dataset.dtype.kind in "iuf" else None


def read_deflated_window(dataset: Any, indexers: list[int | slice]) -> np.ndarray | None:
    """Return `dataset[*indexers]`, for slices without a step, or None if a chunk is absent, unfiltered or corrupt."""
    ranges = [
        range(size)[each] if isinstance(each, slice) else range(each, each + 1)
        for each, size in zip(indexers, dataset.shape, strict=True)
    ]
    values, chunk_shape = np.empty([len(each) for each in ranges], dataset.dtype), dataset.chunks
    chunk_bytes = int(np.prod(chunk_shape)) * values.itemsize
    shuffle = Shuffle(values.itemsize) if dataset.shuffle else None
    axes = list(zip(ranges, chunk_shape, strict=True))
    for origin in product(*(range(each.start - each.start % side, each.stop, side) for each, side in axes)):
        try:
            skipped_filters, compressed = dataset.id.read_direct_chunk(origin)
            data = zlib_ng.decompress(compressed, zlib_ng.MAX_WBITS, chunk_bytes + 1)
        except _CHUNK_ERRORS:
            return None
        if skipped_filters or len(data) != chunk_bytes:
            return None
        chunk = np.frombuffer(shuffle.decode(data) if shuffle else data, values.dtype).reshape(chunk_shape)
        offsets = [(each.start - start, len(each), side) for (each, side), start in zip(axes, origin, strict=True)]
        source = tuple(slice(max(offset, 0), offset + length) for offset, length, _ in offsets)
        values[*(slice(max(-offset, 0), side - offset) for offset, _, side in offsets)] = chunk[source]
    return values[*(slice(None) if isinstance(each, slice) else 0 for each in indexers)]
