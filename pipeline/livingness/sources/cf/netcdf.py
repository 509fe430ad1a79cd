"""Bands of NetCDF and HDF5 files."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import xarray

from livingness import interrupts
from livingness.errors import InputError
from livingness.filesystem.discovery import FileStatus
from livingness.filesystem.identity import get_file_status
from livingness.filesystem.retry import call_with_retry
from livingness.geo.georeference import Georeference
from livingness.sources.archives import InputFile, create_damage_error
from livingness.sources.band import Band, FileHandles
from livingness.sources.cf.black_marble import is_black_marble, locate_black_marble
from livingness.sources.cf.hdf5_chunks import open_deflated_dataset, read_deflated_window
from livingness.sources.cf.image import WindowLoader, create_cf_band, find_images
from livingness.sources.selector import BandSelector

UNDECODED: dict[str, Any] = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
_OPEN_OPTIONS: dict[str, Any] = {"engine": "netcdf4", "cache": False, "create_default_indexes": False, **UNDECODED}
_MAX_HEADER_READ_BYTES = 1 << 16
CACHED_FILE_COUNT = 512
"""A mask, and each step of a series, opens the same files again. Black Marble has 460 tiles."""
_LIBRARY_LOCK = threading.RLock()
"""The NetCDF library is not thread-safe, and xarray's own lock does not cover its reads of metadata."""


@dataclass(frozen=True)
class NetcdfLoader:
    """The `WindowLoader` of one variable. It opens the file once per task."""

    file: InputFile
    variable_path: str
    text_names: tuple[str, ...]
    """The variables to drop: see `_list_text_variables`."""
    deflated_sizes: dict[Hashable, int] | None
    """If the variable is deflated, the size of each of its dimensions."""

    def __call__(self, indexers: dict[str, Any], handles: FileHandles) -> np.ndarray:
        values = self._load_deflated(self.deflated_sizes, indexers, handles) if self.deflated_sizes else None
        return self._load_with_xarray(indexers, handles) if values is None else values

    def _load_deflated(
        self, sizes: dict[Hashable, int], indexers: dict[str, Any], handles: FileHandles
    ) -> np.ndarray | None:
        key = f"{self.file.url}/{self.file.member}:{self.variable_path}:chunks"
        if key not in handles.by_key:
            local_path, shape = self.file.get_local_path(), tuple(sizes.values())
            handles.by_key[key] = open_deflated_dataset(local_path, self.variable_path, shape, handles)
        if (dataset := handles.by_key[key]) is None:
            return None
        return read_deflated_window(dataset, [indexers.get(str(dim), slice(None)) for dim in sizes])

    def _load_with_xarray(self, indexers: dict[str, Any], handles: FileHandles) -> np.ndarray:
        group, _, name = self.variable_path.rpartition("/")
        key = f"{self.file.url}/{self.file.member}:{group}"

        def load_window() -> np.ndarray:
            try:
                local_path = None if key in handles.by_key else self.file.get_local_path()
                with _LIBRARY_LOCK:
                    if local_path:
                        options: Any = _OPEN_OPTIONS | {"group": group or None, "drop_variables": self.text_names}
                        handles.by_key[key] = xarray.open_dataset(local_path, **options)
                        handles.callback(_close_dataset, handles.by_key[key])
                    return handles.by_key[key].variables[name].isel(indexers).values
            except BaseException:
                handles.close()
                raise

        with _translate_errors(self.file):
            return call_with_retry(load_window)


def _close_dataset(dataset: xarray.Dataset) -> None:
    with _LIBRARY_LOCK:
        dataset.close()


def open_netcdf_band(file: InputFile, selector: BandSelector) -> Band:
    """Return the image that `selector` chooses from a NetCDF or HDF5 file."""
    local_path = file.get_local_path()
    with interrupts.defer_interrupts(), _LIBRARY_LOCK, _translate_errors(file), ExitStack() as stack:
        groups, text_variables, struct_metadata = _read_metadata(local_path, get_file_status(local_path))
        for group in groups.values():
            stack.enter_context(group)
        _check_netcdf3_length(file, local_path, groups["/"])
        images = find_images(groups)
        paths = [*images, *(path for path, dim_count in text_variables.items() if dim_count >= 2)]
        path = paths[selector.choose_variable(str(file), paths)]
        loader: WindowLoader
        if path in images:
            variable = images[path]
            deflated_sizes = dict(variable.data.sizes) if variable.data.encoding.get("zlib") else None
            loader = NetcdfLoader(file, path, _get_names(text_variables), deflated_sizes)
        else:
            from livingness.sources.cf.half_float import HalfFloatLoader

            loader = HalfFloatLoader(file, path)
            variable = loader.describe_variable(groups)

        def adjust_georeference(georef: Georeference) -> Georeference:
            if is_black_marble(file.name, variable.group_attrs):
                return locate_black_marble(file.name, variable.group_attrs, struct_metadata, georef)
            if struct_metadata and not georef.crs:
                from livingness.sources.gdal import read_hdfeos_georeference

                return read_hdfeos_georeference(local_path, path) or georef
            return georef

        band = create_cf_band(str(file), variable, selector, loader, adjust_georeference=adjust_georeference)
    return replace(band, files=(file.url,), selected_path=f"{file.member}:{path}")


@lru_cache(CACHED_FILE_COUNT)
def _read_metadata(local_path: str, status: FileStatus) -> tuple[dict[str, xarray.Dataset], dict[str, int], str]:
    """Return the lazy groups by path, `_list_text_variables`, and the HDF-EOS grid description.

    The file is closed, and reading a value opens it again. Groups with no variable and no attribute are omitted.
    """
    with closing(xarray.backends.NetCDF4DataStore.open(local_path)) as store:
        with store.lock:
            nodes = [store.ds]
            for node in nodes:
                nodes.extend(node.groups.values())
            text_variables = _list_text_variables(nodes)
            paths = [node.path for node in nodes if node.path == "/" or node.variables or node.ncattrs()]
        options: dict[str, Any] = _OPEN_OPTIONS | {"engine": "store", "drop_variables": _get_names(text_variables)}
        groups = {path: xarray.open_dataset(store.get_child_store(path), **options) for path in paths}
        return groups, text_variables, _read_struct_metadata(groups)


def _get_names(variable_paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(path.rpartition("/")[2] for path in variable_paths)


def _list_text_variables(groups: list[Any]) -> dict[str, int]:
    """Return by path the number of dimensions of each variable of `groups` that the NetCDF library takes for text.

    It takes float16 for text too, and crashes on reading it, which xarray does as it opens a group.
    """
    return {
        f"{group.path}/{name}".strip("/"): variable.ndim
        for group in groups
        for name, variable in group.variables.items()
        if variable.dtype is str and name != "StructMetadata.0"
    }


@contextmanager
def _translate_errors(file: InputFile) -> Iterator[None]:
    """The NetCDF library raises several classes, all with a prefix. Its error numbers are negative."""
    try:
        yield
    except (OSError, RuntimeError, AttributeError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if "undefined filter" in cause:
            raise InputError(f"{file} needs an HDF5 filter plugin, such as LZF. Repack it with gzip.") from None
        if isinstance(error, UnicodeDecodeError) or cause.startswith(("NetCDF: ", "Invalid argument")):
            raise create_damage_error(file, cause) from None
        raise


def _read_struct_metadata(groups: dict[str, xarray.Dataset]) -> str:
    group = groups.get("/HDFEOS INFORMATION", xarray.Dataset())
    return str(group["StructMetadata.0"].values.astype(str)) if "StructMetadata.0" in group else ""


def _check_netcdf3_length(file: InputFile, local_path: str, dataset: xarray.Dataset) -> None:
    """On disk, the library reads past the end of a NetCDF-3 file as zeros. In memory it fails, so map the file."""
    contents = np.memmap(local_path, np.uint8, "r")
    if contents[:3].tobytes() != b"CDF":
        return
    error = InputError(f"{file} is truncated: its variables end after its {len(contents):,} bytes. Download it again.")
    if dataset.nbytes > len(contents):
        raise error
    # In memory, the library's buffered read of the header fails on a short file that is whole.
    padding = _MAX_HEADER_READ_BYTES if dataset.nbytes < _MAX_HEADER_READ_BYTES else 0
    if padding:
        last_values = [_read_last_values(contents.tobytes() + byte * padding) for byte in (b"\0", b"\1")]
        if last_values[0] != last_values[1]:
            raise error
        return
    try:
        _read_last_values(memoryview(contents))  # type: ignore[arg-type]
    except RuntimeError, PermissionError:
        raise error from None


def _read_last_values(contents: bytes | memoryview) -> list[bytes]:
    with xarray.open_dataset(contents, concat_characters=False, **_OPEN_OPTIONS) as dataset:
        return [each[(-1,) * each.ndim].values.tobytes() for each in dataset.variables.values() if each.size]
