"""Ground areas of pixels and regions, in km², for any CRS."""

from typing import NamedTuple

import numpy as np

from livingness.geo.geodesy import has_geodetic_crs
from livingness.geo.georeference import Georeference
from livingness.jit.decorators import kernel
from livingness.method.regions import Regions
from livingness.method.tile_bounds import TileBounds

MAX_NODES = 512
NODE_SPACING_METERS = 5000


class PixelAreas(NamedTuple):
    """The area of every `step`-th pixel, interpolated bilinearly. With one column, area depends on the row only.

    The nodes belong to the raster and not to a tile, so sums do not depend on the tiling.
    """

    nodes: np.ndarray
    step: int

    def sum_regions(self, regions: Regions, bounds: TileBounds, top: int, left: int) -> np.ndarray:
        """Return the area, in km², of each region's owned pixels. The tile's first pixel is (`top`, `left`)."""
        areas = np.zeros(regions.region_count)
        _sum_region_areas(regions.runs, regions.offsets, bounds, top, left, self.nodes, self.step, areas)
        return areas


def compute_pixel_areas(georef: Georeference) -> PixelAreas:
    """Return the pixel areas of `georef`. Without a geodetic CRS, every area is NaN."""
    if not has_geodetic_crs(georef):
        return PixelAreas(np.full((georef.height, 1), np.nan), 1)
    crs = georef.projection
    affine = georef.affine
    unit = crs.axis_info[0].unit_conversion_factor  # To radians or meters.
    if crs.is_geographic and not georef.is_rotated:
        edges = georef.to_xy(np.arange(georef.height + 1) - 0.5, 0)[1] * unit
        return PixelAreas(np.abs(np.diff(_compute_band_area(georef, edges)) * affine.a * unit)[:, None], 1)
    pixel_meters = (
        max(np.hypot(affine.a, affine.d), np.hypot(affine.b, affine.e)) * unit * (6.4e6 if crs.is_geographic else 1)
    )
    step = max(
        1, int(min(NODE_SPACING_METERS / pixel_meters, max(georef.shape) / 8)), -(-max(georef.shape) // MAX_NODES)
    )
    rows, cols = np.meshgrid(*(np.arange(length // step + 2) * step for length in georef.shape), indexing="ij")
    nodes = _sample_pixel_areas(georef, rows, cols)
    is_finite = np.isfinite(nodes)
    if is_finite.any() and not is_finite.all():  # The corners of a world map are off the globe: use the nearest node.
        from scipy.ndimage import distance_transform_edt

        nodes = nodes[tuple(distance_transform_edt(~is_finite, return_distances=False, return_indices=True))]
    return PixelAreas(nodes, step)


def _get_ellipsoid(georef: Georeference) -> tuple[float, float]:
    """Return the equatorial radius in km, and the eccentricity."""
    ellipsoid = georef.projection.ellipsoid
    assert ellipsoid is not None
    axis_ratio = ellipsoid.semi_minor_metre / ellipsoid.semi_major_metre
    return ellipsoid.semi_major_metre / 1000, float(np.sqrt(1 - axis_ratio**2))


def _compute_band_area(georef: Georeference, latitude: np.ndarray) -> np.ndarray:
    """Return the area between the equator and `latitude` (in radians), per radian of longitude."""
    radius, e = _get_ellipsoid(georef)
    sine = np.sin(latitude.clip(-np.pi / 2, np.pi / 2))
    if e == 0:
        return radius**2 * sine
    return radius**2 * (1 - e**2) / 2 * (sine / (1 - (e * sine) ** 2) + np.arctanh(e * sine) / e)


def _sample_pixel_areas(georef: Georeference, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """Use central differences in geocentric coordinates, which are smooth at the poles and the antimeridian."""
    radius, e = _get_ellipsoid(georef)
    half_step = 0.05

    def to_geocentric(row_shift: float, col_shift: float) -> np.ndarray:
        lon, lat = np.radians(georef.to_lonlat(rows + row_shift, cols + col_shift))
        normal = radius / np.sqrt(1 - (e * np.sin(lat)) ** 2)
        parallel_radius = normal * np.cos(lat)
        return np.stack(
            [parallel_radius * np.cos(lon), parallel_radius * np.sin(lon), normal * (1 - e**2) * np.sin(lat)], -1
        )

    with np.errstate(invalid="ignore"):
        normal = np.cross(
            to_geocentric(half_step, 0) - to_geocentric(-half_step, 0),
            to_geocentric(0, half_step) - to_geocentric(0, -half_step),
        )
    return np.linalg.norm(normal, axis=-1) / (2 * half_step) ** 2


@kernel
def _sum_region_areas(
    runs: np.ndarray,
    offsets: np.ndarray,
    bounds: TileBounds,
    top: int,
    left: int,
    nodes: np.ndarray,
    step: int,
    areas: np.ndarray,
) -> None:
    """Fill `areas`. Invariant: `total` is the area of the region's owned pixels before (`row`, `col`)."""
    for region in range(len(areas)):
        total = 0.0
        for index in range(offsets[region], offsets[region + 1]):
            run = runs[index]
            if run.row == bounds.height:
                continue
            row, col, end = top + run.row, left + run.start, min(left + run.stop, left + bounds.width)
            if nodes.shape[1] == 1:
                total += nodes[row, 0] * (end - col)
                continue
            node_row, row_weight = row // step, row % step / step
            while col < end:  # Area is linear between two nodes, so its mean is its value at the midpoint.
                node_col = col // step
                stop = min(end, (node_col + 1) * step)
                col_weight = (col + stop - 1) / (2 * step) - node_col
                above = nodes[node_row, node_col] * (1 - col_weight) + nodes[node_row, node_col + 1] * col_weight
                below = (
                    nodes[node_row + 1, node_col] * (1 - col_weight) + nodes[node_row + 1, node_col + 1] * col_weight
                )
                total += (above * (1 - row_weight) + below * row_weight) * (stop - col)
                col = stop
        areas[region] = total
