"""Ground areas in geographic and projected CRSs."""

import numpy as np
import pyproj
import pytest
from rasterio.transform import Affine

import livingness
from tests.support.helpers import make_test_image, write_raster

GRIDS = {
    "degrees": ("EPSG:4326", Affine(0.1, 0, 10, 0, -0.1, 70)),
    "south-up": ("EPSG:4326", Affine(0.1, 0, 175, 0, 0.1, -40)),
    "rotated degrees": ("EPSG:4326", Affine(0.02, 0.01, 10, 0.01, -0.02, 60)),
    "Web Mercator": ("EPSG:3857", Affine(2000, 0, 1e6, 0, -2000, 9e6)),
    "UTM": ("EPSG:32633", Affine(30, 0, 2e5, 0, -30, 6e6)),
    "feet": ("EPSG:2263", Affine(100, 0, 1e6, 0, -100, 2e5)),
    "over the pole": ("EPSG:3413", Affine(3000, 0, -150_000, 0, -3000, 150_000)),
}


@pytest.mark.parametrize("grid", GRIDS)
def test_areas_match_geodesic_polygons(tmp_path, grid):
    crs, transform = GRIDS[grid]
    path = write_raster(tmp_path / "a.tif", make_test_image(0), transform, crs)
    store = livingness.score(path, detail=True, tile_size=37).store
    table, label = store.read_columns("substructures"), store.read_columns("pixels", "label")["label"]
    to_degrees, geod = pyproj.Transformer.from_crs(crs, 4326, always_xy=True), pyproj.Geod(ellps="WGS84")

    def compute_geodesic_area(row, col):
        corners = transform * (col + np.array([0, 1, 1, 0]), row + np.array([0, 0, 1, 1]))
        return abs(geod.polygon_area_perimeter(*to_degrees.transform(*corners))[0]) / 1e6

    areas = np.array([compute_geodesic_area(*pixel) for pixel in np.ndindex(label.shape)])
    is_leaf = ~table["decomposable"]
    np.testing.assert_allclose(table["ground_area"][is_leaf], np.bincount(label.ravel(), areas)[1:][is_leaf], rtol=1e-5)
    assert store.scores.valid_area == pytest.approx(areas.sum(), rel=1e-5)


def test_the_globe_has_the_area_of_the_earth(tmp_path):
    path = write_raster(tmp_path / "a.tif", make_test_image(0, (90, 180)), Affine(2, 0, -180, 0, -2, 90))
    assert livingness.score(path, detail=True).valid_area == pytest.approx(510_065_621.7, rel=1e-9)


def test_a_world_map_with_corners_off_the_globe_has_finite_areas(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", make_test_image(0, (90, 180)), Affine(2e5, 0, -18e6, 0, -2e5, 9e6), "ESRI:54009"
    )
    store = livingness.score(path, detail=True).store
    table = store.read_columns("substructures")
    assert np.isfinite(table["ground_area"]).all()
    _, lat = store.georef.to_lonlat(table["row"], table["col"])
    is_on_globe, e2 = np.isfinite(lat) & (table["area"] == 1) & (np.abs(lat) < 80), pyproj.Geod(ellps="WGS84").es
    assert 20 < is_on_globe.sum() < (table["area"] == 1).sum()
    # Mollweide preserves areas on a sphere. On the ellipsoid, their scale depends on latitude.
    area_scale = (1 - e2) / (1 - e2 * np.sin(np.radians(lat[is_on_globe])) ** 2) ** 2
    np.testing.assert_allclose(table["ground_area"][is_on_globe], 200**2 * area_scale, rtol=1e-3)


def test_without_a_crs_there_is_no_area():
    result = livingness.score(make_test_image(0), detail=True)
    assert result.valid_area is None
    assert np.isnan(result.store.read_columns("substructures")["ground_area"]).all()
