"""One image of a CF variable, as a band."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from livingness.errors import InputError
from livingness.geo.georeference import Georeference
from livingness.sources.arrays import ArrayReader
from livingness.sources.band import Band, DateBand, FileHandles
from livingness.sources.cf.dates import get_date_labels
from livingness.sources.cf.encoding import Encoding, read_encoding
from livingness.sources.cf.placement import read_georeference
from livingness.sources.cf.variable import Axes, Axis, CfVariable, find_axes, get_role
from livingness.sources.nodata import ValidMask, intersect_masks
from livingness.sources.selector import BandSelector
from livingness.tiles.grid import Window

if TYPE_CHECKING:
    import xarray

WindowLoader = Callable[[dict[str, Any], FileHandles], np.ndarray]
"""Returns the values of a variable at the given indexers by dimension, in stored dimension order."""


class ImageSlice(NamedTuple):
    """Where an image lies in a variable."""

    indices: dict[str, int]
    row_dim: str
    col_dim: str
    is_transposed: bool
    flipped_height: int | None
    """The number of rows if they are read in reverse order, else None."""

    def orient(self, values: Any) -> Any:
        """Return a view of the 2-D `values`, which are in stored order, as rows by columns."""
        return (values.T if self.is_transposed else values)[:: -1 if self.flipped_height else 1]


@dataclass(frozen=True)
class CfReader:
    load_window: WindowLoader
    image: ImageSlice
    encoding: Encoding

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        image = self.image
        if image.flipped_height:
            window = window._replace(top=image.flipped_height - window.bottom)
        rows, cols = window.slices
        # Transposing or reversing the lazy variable would make xarray read it pixel by pixel.
        values = self.load_window({**image.indices, image.row_dim: rows, image.col_dim: cols}, handles)
        return _decode_values(self.encoding, image.orient(values), out)

    def describe(self) -> list[Any]:
        return [*self.image]


def _decode_values(encoding: Encoding, values: np.ndarray, out: np.ndarray) -> ValidMask:
    finite = None
    if encoding.is_repacked:
        finite = np.isfinite(values)
        values = np.where(finite, (values.astype("f8") - float(encoding.offset)) / float(encoding.scale), 0).round()
    np.copyto(out, values, casting="unsafe")  # Wrapping around implements `_Unsigned`.
    return intersect_masks(finite, encoding.validity.compute_mask(out))


@dataclass(frozen=True)
class DateBlockLoader:
    """Loads the indices `dates` of `dim`, which share their chunks, together. `handles` caches the last load."""

    load_window: WindowLoader
    dim: str
    dates: range
    axis: int
    """The position of `dim` among the loaded dimensions."""

    def __call__(self, indexers: dict[str, Any], handles: FileHandles) -> np.ndarray:
        key = f"dates of {id(self.load_window)}"
        block_indexers = indexers | {self.dim: slice(self.dates.start, self.dates.stop)}
        if handles.by_key.get(key, [None])[0] != block_indexers:
            handles.by_key.pop(key, None)
            handles.by_key[key] = block_indexers, self.load_window(block_indexers, handles)
        return np.moveaxis(handles.by_key[key][1], self.axis, 0)[indexers[self.dim] - self.dates.start]


@dataclass(frozen=True)
class VariableLoader:
    """The `WindowLoader` of a variable that is in memory or can be pickled."""

    variable: xarray.Variable

    def __call__(self, indexers: dict[str, Any], handles: FileHandles) -> np.ndarray:
        return self.variable.isel(indexers).compute(scheduler="synchronous").values  # The caller is a task already.


def create_cf_band(
    name: str,
    variable: CfVariable,
    selector: BandSelector,
    load_window: WindowLoader,
    *,
    north_up: bool = True,
    numbers_dates: bool = False,
    adjust_georeference: Callable[[Georeference], Georeference] = lambda georef: georef,
) -> Band:
    """Return the image of `variable` that `selector` chooses.

    With `north_up`, rows whose y ascends are reversed, as GDAL reverses a NetCDF file's. `adjust_georeference` is
    given the georeference that CF defines, and returns the one to use. With `numbers_dates`, a time axis that holds
    no dates is labeled by its integers, or else from 1.
    """
    data = variable.data
    if data.ndim < 2:
        raise InputError(f"{name} has the dimensions {data.dims}, but an image has two.")
    if not data.size:
        raise InputError(f"{name} is empty.")
    axes = find_axes(variable)
    time_axis, dates = _read_dates(variable, axes, numbers_dates)
    date_indices = []
    if selector.is_composite and selector.band is None and len(dates) == math.prod(axis.size for axis in axes.others):
        # If no date matches, the caller drops the band.
        date_indices = [index for index, date in enumerate(dates) if selector.includes_date(date)] or [0]
        selector = replace(selector, time=None, band=date_indices[0] + 1)
    indices = _choose_indices(name, variable, axes, dates, selector)
    georef = adjust_georeference(read_georeference(name, variable, axes))
    is_flipped = north_up and georef.has_position and not georef.is_rotated and georef.transform[4] > 0
    is_transposed = data.dims.index(axes.y.dim) > data.dims.index(axes.x.dim)
    image = ImageSlice(indices, axes.y.dim, axes.x.dim, is_transposed, georef.height if is_flipped else None)
    has_several_dates = time_axis is not None and len(date_indices) > 1
    selection = indices | ({time_axis.dim: date_indices} if time_axis and has_several_dates else {})
    encoding = read_encoding(name, CfVariable(data.isel(selection), variable.siblings, variable.group_attrs), selector)
    reader = CfReader(load_window, image, encoding)
    chunks = data.chunksizes or data.encoding.get("preferred_chunks", {})
    block_height, block_width = (int(np.ravel(chunks.get(dim, 1))[0]) for dim in (axes.y.dim, axes.x.dim))
    return Band(
        name,
        reader,
        georef.flip_rows() if is_flipped else georef,
        encoding.dtype,
        encoding.validity,
        encoding.scale,
        encoding.offset,
        str(data.attrs.get("units", "")).strip(),
        (block_height, block_width),
        date=dates[indices[time_axis.dim] if time_axis else 0] if dates else None,
        block_top=georef.height % block_height if is_flipped else 0,
        date_bands=_select_dates(data, reader, time_axis.dim, {index: dates[index] for index in date_indices})
        if time_axis and has_several_dates
        else (),
    )


def _select_dates(data: xarray.Variable, reader: CfReader, dim: str, dates: dict[int, str]) -> tuple[DateBand, ...]:
    """Return the bands of `dates`, which are labels by index along `dim`. `reader` is that of any one."""
    block_length = int(np.ravel((data.chunksizes or data.encoding.get("preferred_chunks", {})).get(dim, 1))[0])
    axis = [each for each in data.dims if each == dim or each not in reader.image.indices].index(dim)
    bands = []
    for block, block_indices in groupby(dates, lambda index: index // block_length):
        indices, loader = list(block_indices), reader.load_window
        if len(indices) > 1:
            loader = DateBlockLoader(loader, dim, range(indices[0], indices[-1] + 1), axis)
        for index in indices:
            image = reader.image._replace(indices=reader.image.indices | {dim: index})
            date_reader = CfReader(loader, image, reader.encoding)
            bands.append(DateBand(dates[index], date_reader, block if len(indices) > 1 else None))
    return tuple(bands)


@dataclass(frozen=True)
class _LazyImage:
    """An image of a variable that is not a Dask array. xarray may have yet to load it, so it is indexed by window."""

    variable: xarray.Variable
    image: ImageSlice

    def __getitem__(self, index: tuple[Any, slice, slice]) -> np.ndarray:
        (_, rows, cols), image = index, self.image
        if image.flipped_height:
            rows = slice(image.flipped_height - rows.stop, image.flipped_height - rows.start)
        return image.orient(self.variable.isel({image.row_dim: rows, image.col_dim: cols}).values)


def create_dataarray_band(
    data: xarray.DataArray | xarray.Dataset, selector: BandSelector, north_up: bool = False
) -> Band:
    """Return an image of a DataArray or Dataset. By default it keeps its row order, so that a result lines up."""
    if hasattr(data, "data_vars"):
        images = find_images({"/": data})  # type: ignore[dict-item]
        variable = list(images.values())[selector.choose_variable("The Dataset", list(images))]
    else:
        variable = CfVariable(data.variable, {str(name): each for name, each in data.coords.variables.items()})
    name = "The DataArray" if selector.key == "input" else f"The DataArray of {selector.key}"
    loader = VariableLoader(variable.data)
    band = create_cf_band(name, variable, selector, loader, north_up=north_up, numbers_dates=True)

    dates_per_chunk = max(
        Counter(each.date_block for each in band.date_bands if each.date_block is not None).values(), default=1
    )

    def create_array_reader(reader: Any) -> ArrayReader:
        image = variable.data.isel(reader.image.indices)
        pixels = reader.image.orient(image.data) if image.chunks else _LazyImage(image, reader.image)
        return ArrayReader(pixels, partial(_decode_values, reader.encoding), reader.describe(), dates_per_chunk)

    date_bands = tuple(DateBand(each.date, create_array_reader(each.reader), None) for each in band.date_bands)
    reader = create_array_reader(band.reader)
    return replace(band, reader=reader, date_bands=date_bands, block_shape=(1, 1), block_top=0)


def collect_group_context(
    groups: dict[str, xarray.Dataset], path: str
) -> tuple[dict[str, xarray.Variable], dict[str, Any]]:
    """Return the variables and attributes of the group `path` and of its ancestors. The nearest take precedence."""
    siblings: dict[str, xarray.Variable] = {}
    attrs: dict[str, Any] = {}
    for ancestor_path in sorted(groups, key=len):
        if f"{path}/".startswith(f"{ancestor_path.rstrip('/')}/"):
            siblings |= {str(name): each for name, each in groups[ancestor_path].variables.items()}
            attrs |= groups[ancestor_path].attrs
    return siblings, attrs


def find_images(groups: dict[str, xarray.Dataset]) -> dict[str, CfVariable]:
    """Return by path the data variables of two or more dimensions in `groups`, which is keyed by group path."""
    images = {}
    for path, group in groups.items():
        siblings, attrs = collect_group_context(groups, path)
        bounds_names = {each.attrs.get("bounds") for each in siblings.values()}
        for name in map(str, group.data_vars):
            is_bounds = name in bounds_names or name.endswith(("_bnds", "_bounds"))
            if siblings[name].ndim >= 2 and not is_bounds:
                images[f"{path}/{name}".strip("/")] = CfVariable(siblings[name], siblings, attrs)
    return images


def _read_dates(variable: CfVariable, axes: Axes, numbers_dates: bool) -> tuple[Axis | None, list[str]]:
    """Return the time axis, if any, and its labels. Without one, a scalar time coordinate gives one label."""
    time_axis = next((axis for axis in axes.others if axis.role == "time"), None)
    scalar_times = (each for key, each in variable.siblings.items() if not each.ndim and get_role(key, each) == "time")
    dates = get_date_labels(time_axis.coordinate if time_axis else next(scalar_times, None))
    if time_axis and numbers_dates and not dates:
        coordinate = time_axis.coordinate
        has_labels = coordinate is not None and coordinate.dtype.kind in "iuUOT"
        dates = [str(value) for value in coordinate.values.tolist()] if coordinate is not None and has_labels else []
        if len(set(dates)) < time_axis.size:
            dates = [str(number) for number in range(1, time_axis.size + 1)]
    return time_axis, dates


def _choose_indices(
    name: str, variable: CfVariable, axes: Axes, dates: list[str], selector: BandSelector
) -> dict[str, int]:
    """Return the index on each non-spatial dimension. `band` counts images in stored order."""
    sizes = [axis.size for axis in axes.others]
    image_count = math.prod(sizes)
    if selector.time and dates and len(dates) != image_count:
        raise InputError(
            f"{name} has the dimensions {variable.data.dims}, so a date selects several images. "
            f"Replace {selector.key}.time with {selector.key}.band, from 1 to {image_count}."
        )
    index = selector.choose_band(name, image_count, dates if len(dates) == image_count else [])
    return {axis.dim: int(each) for axis, each in zip(axes.others, np.unravel_index(index, sizes), strict=True)}
