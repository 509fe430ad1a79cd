"""Reopening the input of a finished store, from the job that it records."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from livingness.engine.identity import find_differences
from livingness.errors import InputError, format_list
from livingness.filesystem.identity import identify_file, map_files
from livingness.job.model import Input
from livingness.job.paths import map_paths
from livingness.job.validation import validate_model
from livingness.sources.band import FileHandles
from livingness.sources.raster import Raster, open_files
from livingness.store.reader import Store
from livingness.tiles.grid import Window

MAX_SEQUENTIAL_PIXELS = 1 << 24
"""A larger input that can only be decoded from its first row is too slow to read by window."""


@dataclass(frozen=True)
class StoredInput:
    """The raster that a store was computed from. It can be read from several threads."""

    raster: Raster

    @property
    def block_width(self) -> int:
        """The greatest number of columns that are decoded together."""
        return max(band.block_shape[1] for band in self.raster.bands)

    def read_values(self, window: Window) -> np.ndarray:
        """Return the physical values that were scored in `window`, as floats with NaN at invalid pixels."""
        raster, stored = self.raster, np.zeros(window.shape, self.raster.dtype)
        with raster.configure_reader(), FileHandles() as handles:
            is_valid = raster.read(window, stored, handles)
        raster.value_limits.apply(stored)
        values = raster.to_physical_sums(stored.astype(np.result_type(stored, np.float32), copy=False))
        return values if is_valid is None else np.where(is_valid, values, np.nan)


def open_stored_input(store: Store, resolve_path: Callable[[str], str]) -> StoredInput:
    """Open the input of the single result `store`. `resolve_path` gives the current location of a recorded path.

    Raise `InputError` if the input is missing, has changed since the run, or cannot be read by window.
    """
    options = map_paths(store.attrs["job"]["input"], resolve_path)
    raster = open_files(validate_model(Input, options, str(store.directory)))
    files = map_files(identify_file, raster.files).values()
    current = {"files": [[file.name, *file.status] for file in files], "digests": [file.digest for file in files]}
    identity = store.attrs["identity"]
    recorded = {key: identity[key][: len(files)] for key in current.keys() & identity.keys()}  # Zone files follow.
    if differences := find_differences(recorded, current | {"resolved": {}}):
        raise InputError(f"The input differs from the one that was scored: {format_list(differences, 3)}.")
    if raster.georef.shape != store.georef.shape:
        raise InputError(f"{raster.name} has the shape {raster.georef.shape}, not {store.georef.shape}.")
    if any(band.is_sequential for band in raster.bands) and np.prod(raster.georef.shape) > MAX_SEQUENTIAL_PIXELS:
        raise InputError("The input is compressed as a whole, so it cannot be read by window.")
    return StoredInput(raster)
