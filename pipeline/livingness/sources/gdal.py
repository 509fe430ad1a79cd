"""Bands of the files that GDAL reads."""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import rasterio
import xxhash
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError

from livingness import interrupts
from livingness.errors import InputError
from livingness.filesystem.retry import call_with_retry
from livingness.geo.georeference import IDENTITY, Georeference
from livingness.sources import gdal_dataset
from livingness.sources.archives import InputFile
from livingness.sources.band import Band, FileHandles
from livingness.sources.gdal_dataset import OpenDataset, configure_gdal, describe_gdal_error, open_dataset
from livingness.sources.gdal_opener import RemoteFileInfo
from livingness.sources.nodata import Validity, ValidMask, intersect_masks
from livingness.sources.pixel_values import (
    GRAY_SCALE,
    convert_to_gray,
    get_gray_dtype,
    get_working_dtype,
    parse_scaling,
)
from livingness.sources.selector import BandSelector
from livingness.tiles.grid import Window

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


@dataclass(frozen=True)
class GdalReader:
    file: InputFile
    opener_info: RemoteFileInfo | None
    bands: tuple[int, ...]
    """One band, or red, green and blue."""
    validity: Validity
    alpha_band: int | None
    has_mask: bool
    palette: np.ndarray | None
    """The gray of each index, or -1 where it is transparent."""
    white_value: int | None
    """For a MinIsWhite TIFF, the value from which each stored one is subtracted."""

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        def read_window() -> ValidMask:
            try:
                opened = self._get_dataset(handles)
                with opened.raise_read_errors():
                    return self._read(opened.dataset, ((window.top, window.bottom), (window.left, window.right)), out)
            except BaseException:
                handles.close()  # A dataset caches its failures.
                raise

        try:
            return call_with_retry(read_window)  # GDAL reports a network disk's outage as it does a damaged file.
        except RasterioError as error:
            raise InputError(
                f"{self.file}: cannot read {window} ({describe_gdal_error(error)}). The file is truncated or damaged, "
                "or its disk is failing. Restore it and run again."
            ) from None

    def describe(self) -> list[Any]:
        palette_digest = None if self.palette is None else xxhash.xxh3_64_hexdigest(self.palette.tobytes())
        return [self.bands, self.alpha_band, self.has_mask, palette_digest, self.white_value]

    def _get_dataset(self, handles: FileHandles) -> OpenDataset:
        key = f"{self.file.url}/{self.file.member}"
        if key not in handles.by_key:
            if "gdal" not in handles.by_key:
                handles.by_key["gdal"] = handles.enter_context(configure_gdal())
            handles.by_key[key] = handles.enter_context(open_dataset(self.file, self.opener_info))
        return handles.by_key[key]

    def _read(self, dataset: Any, window: Any, out: np.ndarray) -> ValidMask:
        valid: ValidMask
        if len(self.bands) == 3:
            valid = convert_to_gray(dataset.read(self.bands, window=window), self.validity.nodata, out)
        elif self.palette is not None:
            indices = dataset.read(self.bands[0], window=window)
            out[:] = self.palette[indices]
            valid = intersect_masks(self.validity.compute_mask(indices), out >= 0)
        else:
            dataset.read(self.bands[0], window=window, out=out)
            valid = self.validity.compute_mask(out)
            if self.white_value is not None:
                np.subtract(self.white_value, out, out=out)
        if self.alpha_band:
            valid = intersect_masks(valid, dataset.read(self.alpha_band, window=window) != 0)
        if self.has_mask:
            valid = intersect_masks(valid, dataset.read_masks(self.bands[0], window=window) != 0)
        return valid


def open_gdal_band(file: InputFile, selector: BandSelector, is_tiff: bool) -> Band:
    """Return the image that `selector` chooses from `file`."""
    try:
        with (
            interrupts.defer_interrupts(),
            configure_gdal(),
            gdal_dataset.refuse_unreadable_metadata(file),
            open_dataset(file, info := gdal_dataset.create_opener_info(file, is_tiff)) as opened,
            opened.raise_read_errors(),
        ):
            return _create_band(file, info, opened, selector)
    except RasterioError as error:
        file.verify_checksums()  # A wrong CRC is the better explanation.
        if "not recognized as" in str(error):
            raise InputError(f"{file} is not a raster in a format that GDAL reads, or is a damaged one.") from None
        raise InputError(
            f"{file}: cannot open it ({describe_gdal_error(error)}). It may be truncated or damaged."
        ) from None


def read_hdfeos_georeference(local_path: str, variable_path: str) -> Georeference | None:
    """Return the georeference that GDAL derives from the grid description of an HDF-EOS file, if any."""
    with suppress(RasterioError), gdal_dataset.open_hdf5_variable(local_path, variable_path) as dataset:
        georef = _create_georeference(local_path, dataset, dataset.transform)
        return georef if georef.has_position else None
    return None


def _choose_bands(name: str, dataset: Any, selector: BandSelector) -> tuple[int, ...]:
    colors = dataset.colorinterp
    if selector.band is None and selector.time is None:
        if all(color in colors for color in _RGB):
            return tuple(colors.index(color) + 1 for color in _RGB)
        if colors[1:] == (ColorInterp.alpha,):
            return (1,)
    labels = [f"{band} ({text})" if text else str(band) for band, text in enumerate(dataset.descriptions, 1)]
    dates = _read_dates(dataset) if selector.time or dataset.count > 1 else []
    return (selector.choose_band(name, dataset.count, dates, labels) + 1,)


def _read_dates(dataset: Any) -> list[str]:
    """A GeoTIFF or VRT that GDAL made from a NetCDF file keeps its time axis in tags."""
    tags = dataset.tags()
    dim = tags.get("NETCDF_DIM_EXTRA", "").strip("{}")
    if f"{dim}#units" not in tags or f"NETCDF_DIM_{dim}_VALUES" not in tags:
        return []
    import xarray

    from livingness.sources.cf.dates import get_date_labels

    offsets = np.array(tags[f"NETCDF_DIM_{dim}_VALUES"].strip("{}").split(","), float)
    attrs = {"units": tags[f"{dim}#units"], "calendar": tags.get(f"{dim}#calendar", "standard")}
    return get_date_labels(xarray.Variable(dim, offsets, attrs)) if len(offsets) == dataset.count else []


def _find_alpha_band(dataset: Any, bands: tuple[int, ...]) -> int | None:
    """GDAL tags any TIFF of four 8-bit bands as RGBA, so there the tag says nothing about one chosen band."""
    colors = dataset.colorinterp
    alpha_band = colors.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in colors else None
    is_default_tag = dataset.driver in ("GTiff", "VRT") and dataset.dtypes == ("uint8",) * 4
    return None if alpha_band in bands or (is_default_tag and len(bands) == 1) else alpha_band


def _read_palette(dataset: Any) -> np.ndarray:
    colors = np.zeros((1 << 8 * np.dtype(dataset.dtypes[0]).itemsize, 4), np.int32)
    for index, color in dataset.colormap(1).items():
        colors[index] = color
    gray = np.empty(len(colors), np.int32)
    convert_to_gray(colors.T[:3], (), gray)
    return np.where(colors[:, 3] == 0, -1, gray)


def _read_white_value(name: str, dataset: Any, dtype: np.dtype) -> int | None:
    if dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") != "YES":
        return None
    if dtype.kind != "u":
        raise InputError(f"{name} is a MinIsWhite TIFF of {dtype}, which has no black value. Save it as MinIsBlack.")
    return 2 ** int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8 * dtype.itemsize)) - 1


def _create_band(file: InputFile, info: RemoteFileInfo | None, opened: OpenDataset, selector: BandSelector) -> Band:
    name, dataset = str(file), opened.dataset
    if not dataset.count:
        raise InputError(f"{name} holds no image.")
    if selector.variable:
        raise InputError(f"{name} has no variables. Remove {selector.key}.variable.")
    bands = _choose_bands(name, dataset, selector)
    index = bands[0] - 1
    dtype = get_working_dtype(name, dataset.dtypes[index])
    white_value = _read_white_value(name, dataset, dtype)
    has_palette = selector.band is None and dataset.colorinterp[0] == ColorInterp.palette and white_value is None
    validity = Validity(selector.get_nodata_values(name, dtype, [dataset.nodatavals[index]]))
    pixels = GdalReader(
        file,
        info,
        bands,
        validity,
        _find_alpha_band(dataset, bands),
        dataset.mask_flag_enums[index] == [MaskFlags.per_dataset],
        _read_palette(dataset) if has_palette else None,
        white_value,
    )
    scale, offset = parse_scaling(name, dataset.scales[index], dataset.offsets[index])
    is_color = has_palette or len(bands) == 3
    transform, sidecars = gdal_dataset.read_transform(file, opened)
    dependencies = gdal_dataset.find_dependencies(file, opened) + sidecars
    return Band(
        name,
        pixels,
        _create_georeference(name, dataset, transform),
        get_gray_dtype(dtype) if is_color else dtype,
        validity,
        scale * (GRAY_SCALE if is_color else Fraction(1)),
        offset,
        (dataset.units[index] or dataset.tags(bands[0]).get("units", "")).strip(),
        dataset.block_shapes[index],
        is_sequential=dataset.driver in ("JPEG", "PNG") or file.is_packed,
        files=tuple(dependency.url for dependency in dependencies),
        unverified_files=tuple(dependency for dependency in dependencies if dependency.is_packed),
        selected_path=file.member,
        date=dates[index] if (dates := _read_dates(dataset)) else None,
        is_color=is_color,
    )


def _create_georeference(name: str, dataset: Any, transform: rasterio.Affine) -> Georeference:
    if tuple(transform)[:6] == IDENTITY:  # GDAL's value for a missing geotransform.
        has_control_points = dataset.gcps[0] or dataset.rpcs
        reason = "it has control points but no geotransform" if has_control_points else "it has no geotransform"
        return Georeference.without_position(dataset.height, dataset.width, reason)
    if transform.is_degenerate:
        raise InputError(f"{name} has pixels of no size. Correct its geotransform.")
    wkt = dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else None
    return Georeference(dataset.height, dataset.width, tuple(transform)[:6], wkt)
