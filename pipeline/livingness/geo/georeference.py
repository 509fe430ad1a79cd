"""A pixel grid and its position on the Earth."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike

from livingness import limits
from livingness.errors import InputError

if TYPE_CHECKING:
    import pyproj

LONLAT = "EPSG:4326"
IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
ArrayPair = tuple[np.ndarray, np.ndarray]


@lru_cache(maxsize=32)
def get_transformer(source: str, target: str, force_over: bool = False) -> pyproj.Transformer:
    """Return a transformer between two CRSs, x or longitude first. `force_over` disables longitude wrapping."""
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True, force_over=force_over)


@lru_cache(maxsize=32)
def _load_crs(wkt: str) -> pyproj.CRS:
    import pyproj

    return pyproj.CRS(wkt)


def parse_crs(definition: str, key: str) -> str:
    """Return the CRS `definition` as WKT. `key` is the job key to name in an `InputError`."""
    import pyproj

    try:
        return pyproj.CRS(definition).to_wkt()
    except pyproj.exceptions.CRSError:
        raise InputError(f"{key}: {definition} is not a known CRS. Write it like EPSG:4326.") from None


@dataclass(frozen=True)
class Georeference:
    """Rows and columns count from the center of the first pixel, so (0, 0) is that center.

    `transform` is in rasterio's order, and maps the corners of pixels. `crs` is WKT.
    """

    height: int
    width: int
    transform: tuple[float, ...] = IDENTITY
    crs: str | None = None
    no_position_reason: str | None = None
    """Set where `transform` only counts pixels: why the raster has no position on the Earth. `crs` is then None."""
    stored_coordinates: ArrayPair | None = field(default=None, compare=False, repr=False)
    """The input's own x and y of the pixel centers, which `transform` reproduces only to within rounding."""

    @classmethod
    def without_position(cls, height: int, width: int, reason: str) -> Georeference:
        return cls(height, width, no_position_reason=reason)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Georeference:
        return cls(**{**fields, "transform": tuple(fields["transform"])})

    def to_dict(self) -> dict[str, Any]:
        fields = {"height": self.height, "width": self.width, "transform": self.transform, "crs": self.crs}
        return fields if self.has_position else fields | {"no_position_reason": self.no_position_reason}

    @property
    def has_position(self) -> bool:
        return self.no_position_reason is None

    def with_crs(self, crs: str) -> Georeference:
        """Return this grid in `crs`, which is WKT. A grid without a position stays without a CRS."""
        return replace(self, crs=crs) if self.has_position else self

    def has_same_crs(self, crs: str | None) -> bool:
        """Return whether the WKT `crs` is equivalent to this grid's, ignoring axis order."""
        if self.crs == crs or not (self.crs and crs):
            return self.crs == crs
        return self.projection.equals(_load_crs(crs), ignore_axis_order=True)

    @cached_property
    def affine(self) -> Affine:
        """`transform`, which maps (column, row) of pixel corners to (x, y)."""
        return Affine(*self.transform)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def is_rotated(self) -> bool:
        return bool(self.affine.b or self.affine.d)

    @property
    def projection(self) -> pyproj.CRS:
        """`known_crs`, parsed."""
        return _load_crs(self.known_crs)

    @property
    def known_crs(self) -> str:
        """`crs`. Raises `InputError` if there is none."""
        if not self.has_position:
            raise InputError(
                f"The raster has no position on the Earth, and so no CRS: {self.no_position_reason}. "
                "Georeference it first, with gdalwarp or a world file."
            )
        if self.crs is None:
            raise InputError(
                "The raster has no CRS, so geographic coordinates cannot be located in it. "
                "Give it one with input.crs, such as EPSG:4326."
            )
        return self.crs

    def to_xy(self, row: ArrayLike, col: ArrayLike) -> ArrayPair:
        """Return the x and y, in the grid's CRS, of fractional pixel positions."""
        corner_position: Any = np.add(col, 0.5), np.add(row, 0.5)
        return self.affine @ corner_position

    def xy_to_rowcol(self, x: ArrayLike, y: ArrayLike) -> ArrayPair:
        """Invert `to_xy`. Unlike `~affine`, this subtracts the origin first, which keeps precision far from (0, 0)."""
        affine = self.affine
        dx, dy = np.subtract(x, affine.c), np.subtract(y, affine.f)
        row, col = affine.a * dy - affine.d * dx, affine.e * dx - affine.b * dy
        return row / affine.determinant - 0.5, col / affine.determinant - 0.5

    def to_lonlat(self, row: ArrayLike, col: ArrayLike) -> ArrayPair:
        """Return the longitude and latitude of fractional pixel positions. Raise `InputError` without a CRS."""
        return get_transformer(self.known_crs, LONLAT).transform(*self.to_xy(row, col))

    def lonlat_to_rowcol(self, lon: ArrayLike, lat: ArrayLike) -> ArrayPair:
        """Invert `to_lonlat`. On a geographic grid, longitudes are shifted by 360 degrees to be nearest its center."""
        x, y = get_transformer(LONLAT, self.known_crs).transform(lon, lat)
        if self.projection.is_geographic:
            center_x, _ = self.to_xy((self.height - 1) / 2, (self.width - 1) / 2)
            x = x - 360 * np.round((x - center_x) / 360)
        return self.xy_to_rowcol(x, y)

    def get_coordinates(self, cols: range | None = None, rows: range | None = None) -> ArrayPair:
        """Return x of the centers of `cols` and y of those of `rows`, by default all, on a grid that is not rotated.

        They are bit for bit those that rioxarray gives for the input, so that xarray aligns a result with it.
        """
        col_indices = np.arange(self.width) if cols is None else np.arange(cols.start, cols.stop)
        row_indices = np.arange(self.height) if rows is None else np.arange(rows.start, rows.stop)
        if self.stored_coordinates:
            return self.stored_coordinates[0][col_indices], self.stored_coordinates[1][row_indices]
        centered = self.affine @ Affine.translation(0.5, 0.5)
        return col_indices * centered.a + centered.c, row_indices * centered.e + centered.f

    def crop(self, top: int, left: int, height: int, width: int) -> Georeference:
        """Return the grid of a window, which may extend past this grid."""
        if (top, left, height, width) == (0, 0, *self.shape):
            return self
        a, b, _, d, e, _ = self.transform
        # Stored job identities include this origin, so its rounding must not change: columns first, then rows.
        x, y = self.affine @ Affine.translation(left, 0) @ (0, top)
        transform = (a, b, x, d, e, y)
        coordinates = None
        is_inside = 0 <= top <= self.height - height and 0 <= left <= self.width - width
        if is_inside and not self.is_rotated and max(height, width) <= limits.MAX_SIDE_PIXELS:
            coordinates = self.get_coordinates(range(left, left + width), range(top, top + height))
        return replace(self, height=height, width=width, transform=transform, stored_coordinates=coordinates)

    def flip_rows(self) -> Georeference:
        """Return the same pixels with the last row first."""
        x, y = self.get_coordinates()
        flipped = self.affine @ Affine.translation(0, self.height) @ Affine.scale(1, -1)
        transform = tuple(coefficient + 0.0 for coefficient in flipped[:6])  # Adding 0.0 turns -0.0 into 0.0.
        return replace(self, transform=transform, stored_coordinates=(x, y[::-1]))

    def coarsen(self, factor: int) -> Georeference:
        """Return the grid of cells `factor` pixels wide. Cells start at the first pixel, and partial cells are kept."""
        transform = (self.affine @ Affine.scale(factor))[:6]
        height, width = -(-self.height // factor), -(-self.width // factor)
        coordinates = self.stored_coordinates if factor == 1 else None
        return replace(self, height=height, width=width, transform=transform, stored_coordinates=coordinates)
