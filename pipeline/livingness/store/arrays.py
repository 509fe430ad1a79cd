"""Specifications of the arrays and groups to write, from which both their chunks and their metadata derive."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from livingness.store.codecs import ChunkEncoding, Shuffle, select_compressor

MAP_CHUNK_SIDE = 1024
"""The chunk length along each axis of an array with two or more dimensions."""
TABLE_CHUNK_ROWS = 1 << 17
"""The chunk length of a one-dimensional array."""


@dataclass(frozen=True)
class ArraySpec:
    """The description of one Zarr array."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any] = field(default_factory=dict)
    fill_value: int = 0
    """Applies to integers. Floats use NaN, booleans False and strings the empty string."""
    values: np.ndarray | None = None
    """None for an array whose chunks are written by tasks."""
    shuffle: Shuffle | None = None
    """Set for a large array, to select Blosc with this shuffle in place of zstd."""
    separator: str = "/"
    """The separator in chunk names: `c/0` or `c.0`."""

    @classmethod
    def from_values(
        cls, dims: tuple[str, ...], values: Any, long_name: str, units: str = "", **attrs: Any
    ) -> ArraySpec:
        """Return the specification of the array-like `values`, with the CF attributes and any other `attrs`."""
        values = np.asarray(values)
        if values.dtype.kind in "UO":
            values = values.astype(np.dtypes.StringDType())
        return cls(dims, values.shape, values.dtype, create_cf_attributes(long_name, units) | attrs, values=values)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        max_length = TABLE_CHUNK_ROWS if len(self.shape) == 1 else MAP_CHUNK_SIDE
        return tuple(max(1, min(max_length, length)) for length in self.shape)

    @property
    def encoding(self) -> ChunkEncoding:
        fill_value = {"T": "", "b": False, "f": np.nan}.get(self.dtype.kind, self.fill_value)
        return ChunkEncoding(self.chunk_shape, self.dtype, fill_value, select_compressor(self.dtype, self.shuffle))


@dataclass(frozen=True)
class GroupSpec:
    """The arrays, by name, and the attributes of one Zarr group. A subgroup has a `GroupSpec` of its own."""

    arrays: dict[str, ArraySpec] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)


def create_cf_attributes(long_name: str, units: str = "") -> dict[str, Any]:
    """Return the CF attributes `long_name` and, unless it is empty, `units`."""
    return {"long_name": long_name} | ({"units": units} if units else {})
