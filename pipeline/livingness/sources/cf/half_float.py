"""The float16 datasets of HDF5 files, which GDAL reads and the NetCDF library does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray
from rasterio.errors import RasterioError
from rasterio.windows import Window

from livingness.errors import InputError
from livingness.sources.archives import InputFile
from livingness.sources.band import FileHandles
from livingness.sources.cf.image import collect_group_context
from livingness.sources.cf.variable import CfVariable
from livingness.sources.gdal_dataset import describe_gdal_error, open_hdf5_variable

_DIMS = ("phony_dim_band", "phony_dim_row", "phony_dim_col")


@dataclass(frozen=True)
class HalfFloatLoader:
    """The `WindowLoader` of one dataset, whose dimensions are anonymous."""

    file: InputFile
    variable_path: str

    def __call__(self, indexers: dict[str, Any], handles: FileHandles) -> np.ndarray:
        band_index, rows, cols = (indexers[dim] for dim in _DIMS)
        with self._open_dataset() as dataset:
            return dataset.read(band_index + 1, window=Window.from_slices(rows, cols), out_dtype=np.float32)

    def describe_variable(self, groups: dict[str, xarray.Dataset]) -> CfVariable:
        """Return a placeholder with the dataset's shape and attributes, in the context of the file's `groups`."""
        with self._open_dataset() as dataset:
            attrs = {key: text.split() for key, text in (dataset.tags() | dataset.tags(1)).items() if key != "units"}
            values = np.broadcast_to(np.float32(0), (dataset.count, *dataset.shape))
        context = collect_group_context(groups, f"/{self.variable_path.rpartition('/')[0]}")
        return CfVariable(xarray.Variable(_DIMS, values, attrs), *context)

    @contextmanager
    def _open_dataset(self) -> Iterator[Any]:
        try:
            with open_hdf5_variable(self.file.get_local_path(), self.variable_path) as dataset:
                yield dataset
        except RasterioError as error:
            raise InputError(
                f"{self.file}: {self.variable_path} is not numeric, or is damaged ({describe_gdal_error(error)})."
            ) from None
