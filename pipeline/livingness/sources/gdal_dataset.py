"""Opening a GDAL dataset, and finding and checking the files that it reads."""

import logging
import math
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import affine
import numpy as np
import rasterio
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from livingness.errors import InputError
from livingness.filesystem.ranges import get_ranged_size
from livingness.filesystem.urls import is_url
from livingness.sources.archives import InputFile, create_damage_error
from livingness.sources.gdal_opener import GdalOpener, MultiRangeGdalOpener, RemoteFileInfo

MAX_CONCURRENT_RANGE_BYTES = 40 << 20
"""GDAL requests the TIFF blocks of a window together up to this size, by default 10 MiB, and the others one by one."""
_OPENER_DRIVERS = ("GTiff", "VRT", "PNG", "JPEG", "JP2OpenJPEG", "HFA")
"""rasterio 1.5's opener inverts the EOF flag, and the drivers that test it, such as AAIGrid, then misread pixels."""
_DERIVED_SUFFIXES = (".aux.xml", ".ovr")
_RAW_DRIVERS = ("ENVI", "EHdr")
_DAMAGE_WARNING = re.compile(r"IO error during reading|Can ?not read TIFF directory|Failed to read directory")
_EMBEDDED_PATH = re.compile(
    r'/vsicurl/(http.*)|/vsigzip/(.*)|/vsi(?:zip|tar)/\{?(.*?\.(?:zip|tar\.gz|tar|tgz))\}?/(.*)|\w+:"(.*)":.*'
)


def configure_gdal() -> AbstractContextManager[Any]:
    """Return the GDAL environment in which to open and read input."""
    # An image without georeferencing is valid input. The filter stays, as one cannot be scoped to a thread.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    return rasterio.Env(
        GDAL_CACHEMAX=16 << 20,  # Blocks are read once, so a small cache is reused while it is still warm.
        CPL_VSIL_GZIP_WRITE_PROPERTIES="NO",  # Write nothing beside the input.
        GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE",  # Otherwise the rest of a truncated JPEG reads as grey.
        GDAL_PNG_WHOLE_IMAGE_OPTIM="NO",  # That decoder checks neither the length nor the CRCs.
    )


class OpenDataset(NamedTuple):
    dataset: Any
    opener: GdalOpener | None = None
    copied_files: tuple[InputFile, ...] = ()

    def raise_read_errors(self) -> AbstractContextManager[None]:
        return self.opener.raise_read_errors() if self.opener else nullcontext()


def create_opener_info(file: InputFile, is_tiff: bool) -> RemoteFileInfo | None:
    """Return the `info` for `open_dataset`, which is None for a plain local file."""
    if not (file.is_packed or is_url(file.url)):
        return None
    size = None if file.is_packed else get_ranged_size(file.url)
    info = RemoteFileInfo({} if size is None else {file.url: size}, is_tiff, has_ranges=size is not None)
    if not is_tiff:
        opener, driver = GdalOpener(file, info), None
        with suppress(RasterioError), _open_through(opener, file) as opened:
            driver = opened.dataset.driver
            if driver not in _OPENER_DRIVERS:
                _ = opened.dataset.files, opened.dataset.profile  # These make the driver look for its sidecars.
        if driver not in _OPENER_DRIVERS:
            info.copied_files = opener.list_requested_files()
    return info


@contextmanager
def open_dataset(file: InputFile, info: RemoteFileInfo | None) -> Iterator[OpenDataset]:
    """Open `file` with GDAL, on the calling thread only. `info` is from `create_opener_info`."""
    if info is None or info.copied_files:
        with rasterio.open(file.get_local_path(*info.copied_files[1:]) if info else file.url) as dataset:
            yield OpenDataset(dataset, None, info.copied_files if info else ())
        return
    opener_type = MultiRangeGdalOpener if info.has_ranges and not info.has_overrun else GdalOpener
    with _open_through(opener_type(file, info), file) as opened:
        yield opened


@contextmanager
def _open_through(opener: GdalOpener, file: InputFile) -> Iterator[OpenDataset]:
    # rasterio finds an opener only from the thread that registered it, so GDAL must start no thread.
    options = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE", "GDAL_NUM_THREADS": "1", "VRT_NUM_THREADS": "1"}
    options["GDAL_MAX_RAW_BLOCK_CACHE_SIZE"] = str(MAX_CONCURRENT_RANGE_BYTES)
    if file.is_packed:  # Each return to the table of strip offsets would decompress a part of the file again.
        options["GTIFF_USE_DEFER_STRILE_LOADING"] = "NO"
    with rasterio.Env(**options), ExitStack() as stack:
        with opener.raise_read_errors():
            dataset = stack.enter_context(rasterio.open(opener.alias, opener=opener))
        yield OpenDataset(dataset, opener)


@contextmanager
def open_hdf5_variable(local_path: str, variable_path: str) -> Iterator[Any]:
    """Open one dataset of an HDF5 file with GDAL, which spells spaces in its path as underscores."""
    with configure_gdal(), rasterio.open(f'HDF5:"{local_path}"://{variable_path.replace(" ", "_")}') as dataset:
        yield dataset


def describe_gdal_error(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return re.sub(r"/vsiriopener_\w+/\w+/", "", str(error)).rstrip(". \n")


@contextmanager
def refuse_unreadable_metadata(file: InputFile) -> Iterator[None]:
    """GDAL only logs a TIFF tag or directory that is cut off, which may hold the nodata value, the CRS or the mask."""
    messages, thread_id = [], threading.get_ident()

    class DamageHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread_id and (match := _DAMAGE_WARNING.search(record.getMessage())):
                messages.append(match.string[match.start() :])

    logger, handler = logging.getLogger("rasterio._env"), DamageHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    if messages:
        raise create_damage_error(file, messages[0])


def find_dependencies(file: InputFile, opened: OpenDataset) -> list[InputFile]:
    """Return `file` and every file that it reads, through nested VRTs. Raises `InputError` for a missing or short one.

    Statistics and overviews are omitted: a GIS writes them beside any raster that it displays.
    """
    files: dict[InputFile, None] = {}
    _collect_dependencies(file, opened, files)
    return list(files)


def _collect_dependencies(file: InputFile, opened: OpenDataset, files: dict[InputFile, None]) -> None:
    files[file] = None
    dataset = opened.dataset
    _check_raw_length(file, dataset)
    _check_erdas_length(file, dataset)
    if opened.copied_files:
        files |= dict.fromkeys(each for each in opened.copied_files if not each.name.endswith(_DERIVED_SUFFIXES))
        return
    for name in dataset.files[1:]:
        dependency = _resolve_name(name, opened)
        if dependency is None or dependency in files or name.endswith(_DERIVED_SUFFIXES):
            continue
        is_remote = is_url(dependency.url)
        if not (opened.opener.isfile(name) if opened.opener else is_remote or os.path.exists(dependency.url)):
            raise InputError(f"{file} reads {dependency}, which is missing. Restore it, or correct the VRT.")
        files[dependency] = None
        # Opening each remote TIFF would take several requests.
        if dataset.driver == "VRT" and not (is_remote and name.lower().endswith((".tif", ".tiff"))):
            # Reading reports a member that does not open.
            with suppress(RasterioError), open_dataset(dependency, create_opener_info(dependency, False)) as member:
                if opened.opener and member.dataset.driver not in (*_OPENER_DRIVERS, *_RAW_DRIVERS):
                    raise InputError(f"{file} reads {dependency}, whose format needs a disk. Copy or extract both.")
                _collect_dependencies(dependency, member, files)


def _resolve_name(name: str, opened: OpenDataset) -> InputFile | None:
    """Return the file behind one of GDAL's names, or None for a virtual file system that only GDAL can reach."""
    if opened.opener and (file := opened.opener.resolve_alias(name)):
        return file
    if match := _EMBEDDED_PATH.fullmatch(name):
        url, gzip_path, archive_path, member, subdataset_path = match.groups()
        name = url or gzip_path or archive_path or subdataset_path
        if member and not name.startswith("/vsi"):
            return InputFile(os.path.abspath(name), member)
    if name.startswith("/vsi") or opened.opener:
        return None
    return InputFile(name if is_url(name) else os.path.abspath(name))


def _check_raw_length(file: InputFile, dataset: Any) -> None:
    """GDAL reads past the end of a raw binary file as zeros."""
    header = dataset.tags(ns="ENVI")
    if dataset.driver not in _RAW_DRIVERS or header.get("file_compression", "0") != "0":
        return
    bit_count = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8 * np.dtype(dataset.dtypes[0]).itemsize))
    expected_size = int(header.get("header_offset", 0)) + math.prod(dataset.shape) * dataset.count * bit_count // 8
    if (size := file.verify_checksums()) < expected_size:
        raise create_damage_error(file, f"it has {size:,} bytes, and its header describes {expected_size:,}")


def _check_erdas_length(file: InputFile, dataset: Any) -> None:
    """GDAL ignores the metadata nodes that are cut off an Erdas Imagine file. It reads each node exactly."""
    if dataset.driver == "HFA" and not is_url(file.url):
        with open_dataset(file, RemoteFileInfo()) as opened:
            if opened.dataset.profile and opened.opener and opened.opener.has_read_past_end:
                raise create_damage_error(file, "its metadata lies past its end")


def read_transform(file: InputFile, opened: OpenDataset) -> tuple[Affine, list[InputFile]]:
    """Return the dataset's transform, and the world file that it is from if GDAL has not read that.

    GDAL reads a world file itself on a disk. Through rasterio's opener, it finds the file empty.
    """
    transform = opened.dataset.transform
    if opened.opener and transform.is_identity:
        extension = file.unpacked_name.rpartition(".")[2].lower()
        for suffix in (f".{extension[:1]}{extension[-1:]}w", f".{extension}w", ".wld"):
            if sidecar := opened.opener.read_sidecar(suffix):
                world_file, text = sidecar
                try:
                    return affine.loadsw(text.replace(",", ".")), [world_file]
                except ValueError as error:
                    raise create_damage_error(world_file, error) from None
    return transform, []
