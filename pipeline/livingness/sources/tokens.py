"""The identity of an array or of geometries that a Python caller gives."""

import io
import os
import pickle
import re
import uuid
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash

from livingness.filesystem.discovery import FileStatus
from livingness.filesystem.identity import get_file_status
from livingness.job.memory_objects import MemoryObject

HASHED_BATCH_BYTES = 32 << 20
_OPAQUE_TYPES = (np.ndarray, bytes, FunctionType, ModuleType)
_DASK_TOKEN = re.compile(r"[0-9a-f]{32}")


def get_token(source: MemoryObject) -> str:
    """Return a text that differs for different values of `source`. If they cannot be identified, it is unique."""
    if source.token is None:
        digest = xxhash.xxh3_128()
        is_identified = (
            _hash_geometries(source.value, digest) if source.is_geometry else _hash_data(source.value, digest)
        )
        source.token = digest.hexdigest() if is_identified else f"unidentifiable ({uuid.uuid4().hex})"
    return source.token


def _hash_geometries(geometries: Any, digest: xxhash.xxh3_128) -> bool:
    from livingness.sources.vectors import create_geodataframe

    frame = create_geodataframe(geometries)
    digest.update(repr([frame.crs and frame.crs.to_wkt(), frame.to_wkb().to_dict("split")]).encode())
    return True


def _hash_data(data: Any, digest: xxhash.xxh3_128) -> bool:
    """Add the values of a Dataset, DataArray or array to `digest`. Return whether they are identified."""
    if hasattr(data, "data_vars"):
        digest.update(repr(list(data.data_vars)).encode())
        return all([_hash_data(each, digest) for each in data.data_vars.values()])  # noqa: C419 (hash every one)
    digest.update(repr([data.shape, data.dtype, getattr(data, "dims", None)]).encode())
    if getattr(data, "chunks", None) and hasattr(lazy := getattr(data, "data", data), "dask"):
        digest.update(repr([lazy.name, _get_source_statuses(lazy)]).encode())
        return bool(_DASK_TOKEN.search(lazy.name))  # Any other name is the caller's, and says nothing of the values.
    _hash_values(data, digest)
    return True


class _FileFinder(pickle.Pickler):
    """Walks a task graph as pickling it would, and collects the local files and Zarr arrays that it refers to."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.paths: set[str] = set()

    def persistent_id(self, value: Any) -> int | None:
        """Return None to descend into `value`."""
        package = type(value).__module__.partition(".")[0]
        if isinstance(value, str | os.PathLike):
            path = os.fspath(value)
            if isinstance(path, str) and "." in path and path not in self.paths and os.path.isfile(path):
                self.paths.add(path)
        elif package == "zarr" and (root := getattr(getattr(value, "store", None), "root", None)):
            self.paths.add(os.path.join(root, value.path))
        elif not (isinstance(value, _OPAQUE_TYPES) or package in ("distributed", "_thread")):
            return None
        return 0


def _get_source_statuses(array: Any) -> list[FileStatus]:
    """Dask's name for an array does not change when the chunks of its Zarr store, or most other files, do."""
    finder = _FileFinder()
    for layer in array.dask.layers.values():
        with suppress(Exception):  # A graph may hold any object, and what cannot be walked names no file.
            finder.dump(layer)
    return [get_file_status(path) for path in sorted(finder.paths)]


def _hash_values(data: Any, digest: xxhash.xxh3_128) -> None:
    """Hash in batches, because xarray may not have loaded `data`, and it need not fit in memory."""
    batch_count = -(-data.size * data.dtype.itemsize // HASHED_BATCH_BYTES)
    if batch_count <= 1 or data.ndim == 1:
        values = np.asanyarray(data)
        if values.dtype.hasobject:
            values = values.astype("U")
        digest.update(np.ascontiguousarray(np.ma.getdata(values)).reshape(-1).view(np.uint8).data)
        digest.update(np.packbits(np.ma.getmask(values)).tobytes())
    elif len(data) < batch_count:
        for index in range(len(data)):
            _hash_values(data[index], digest)
    else:
        step = len(data) // batch_count
        for start in range(0, len(data), step):
            _hash_values(data[start : start + step], digest)
