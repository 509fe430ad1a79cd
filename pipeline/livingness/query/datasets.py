"""A store's maps and substructure masks as Dask-backed xarray objects."""

import uuid
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray

from livingness.errors import InputError
from livingness.query.filters import SubstructureFilter
from livingness.query.hierarchy import find_subtree_mask
from livingness.query.substructures import read_rows
from livingness.store.reader import Store


def open_dataset(store: Store, group: str) -> xarray.Dataset:
    """Open the map group `group` lazily. Raises InputError if `store` does not have it."""
    dataset = store.open_dataset(group)
    dataset["spatial_ref"].variable.load()
    if store.directory.is_in_memory:
        # An in-memory store is freed with its `Store`, so the task graph must hold a reference to that.
        for array in dataset.data_vars.values():
            array.data = _map_blocks(array, partial(_retain_store, store), array.dtype)
    return dataset


def _retain_store(store: Store, block: np.ndarray) -> np.ndarray:
    return block


def _map_blocks(array: xarray.DataArray, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype) -> object:
    """Apply `function` to each block. The explicit task name keeps Dask from hashing the data bound to `function`."""
    return array.data.map_blocks(function, name=f"livingness-{uuid.uuid4().hex}", meta=np.empty((0, 0), dtype))


def create_filter_mask(store: Store, selection: SubstructureFilter) -> xarray.DataArray:
    """Return a lazy mask of the pixels of all substructures that match `selection`, cropped to its `bbox`."""
    window = selection.compute_window(store.georef)
    return _create_mask(store, selection.drop_bbox().select_ids(store), *window.slices)


def create_substructure_mask(store: Store, substructure_id: int) -> xarray.DataArray:
    """Return a lazy mask of one substructure, cropped to its bounding box. Raises InputError for an unknown id."""
    max_id = store.scores.S or 0
    if substructure_id not in range(1, max_id + 1):
        raise InputError(f"There is no substructure {substructure_id!r}. Ids run from 1 to S, which is {max_id:,}.")
    ids = np.array([substructure_id], np.uint32)
    bounds = read_rows(store, ids, "row_min", "row_max", "col_min", "col_max")
    rows, cols = (slice(bounds[f"{axis}_min"].item(), bounds[f"{axis}_max"].item() + 1) for axis in ("row", "col"))
    return _create_mask(store, ids, rows, cols)


def _create_mask(store: Store, ids: np.ndarray, rows: slice, cols: slice) -> xarray.DataArray:
    labels = open_dataset(store, "pixels")["label"][rows, cols]
    is_inside = find_subtree_mask(store, ids)
    mask = xarray.DataArray(_map_blocks(labels, is_inside.take, is_inside.dtype), labels.coords, labels.dims, "mask")
    # The transform cannot be derived from the coordinates of a single row or of a rotated grid.
    return mask.rio.write_transform(store.georef.crop(rows.start, cols.start, *mask.shape).affine)
