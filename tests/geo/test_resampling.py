"""Conservative resampling against polygon intersections, and its totals across projections and the antimeridian."""

import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine

from livingness.geo import resampling
from livingness.geo.georeference import Georeference
from livingness.geo.resampling import ConservativeResampler, CountRaster
from livingness.tiles.grid import TileGrid


def make_grid(shape, transform, crs="EPSG:4326"):
    return Georeference(*shape, transform[:6], pyproj.CRS(crs).to_wkt())


def resample(values, source, target, tile_size):
    resampler = ConservativeResampler(CountRaster("counts", source, lambda window: values[window.slices]), target)
    grid, sums = TileGrid.from_tile_size(target.shape, tile_size), np.zeros(target.shape)
    for window in map(grid.get_owned_window, range(grid.tile_count)):
        if (block := resampler.resample_window(window)) is not None:
            sums[window.slices] = block
    return sums


def create_pixel_polygons(georef):
    rows, cols = np.indices(georef.shape).reshape(2, -1, 1)
    corners = georef.affine @ (cols + np.array([0, 1, 1, 0]), rows + np.array([0, 0, 1, 1]))
    return shapely.polygons(np.stack(corners, -1))


SOURCE_GRIDS = {
    "aligned": make_grid((20, 9), Affine(0.01, 0, 10.03, 0, -0.01, 50.02)),
    "coarser": make_grid((5, 6), Affine(0.037, 0, 9.99, 0, -0.041, 50.013)),
    "finer and south up": make_grid((30, 40), Affine(0.0031, 0, 10.012, 0, 0.0043, 49.85)),
    "rotated": make_grid((15, 15), Affine(0.007, 0.004, 9.98, 0.004, -0.007, 49.96)),
    "projected": make_grid((12, 12), Affine(1000, 0, 570_000, 0, -1000, 5_540_000), "EPSG:32632"),
}


@pytest.mark.parametrize("name", SOURCE_GRIDS)
@pytest.mark.parametrize("tile_size", [5, 64])
def test_each_pixel_gets_the_fractions_that_it_covers(name, tile_size, monkeypatch):
    monkeypatch.setattr(resampling, "MAX_SOURCE_PIXELS", 100)
    source, target = SOURCE_GRIDS[name], make_grid((13, 14), Affine(0.01, 0, 10, 0, -0.01, 50))
    values = np.random.default_rng(0).pareto(1, source.shape)
    transformer = pyproj.Transformer.from_crs(target.crs, source.crs, always_xy=True)
    targets = shapely.transform(create_pixel_polygons(target), transformer.transform, interleaved=False)
    sources, expected = create_pixel_polygons(source), np.zeros(len(targets))
    i, j = shapely.STRtree(sources).query(targets)
    fractions = shapely.area(shapely.intersection(targets[i], sources[j])) / shapely.area(sources[j])
    np.add.at(expected, i, fractions * values.ravel()[j])
    assert expected.sum() > 10
    np.testing.assert_allclose(resample(values, source, target, tile_size).ravel(), expected, 1e-6, 1e-6)


def make_mollweide_counts():
    """Return ones in the cells that lie wholly on the map."""
    source = make_grid((90, 180), Affine(200_500, 0, -18_045_000, 0, -200_500, 9_022_500), "ESRI:54009")
    x, y = source.to_xy(*np.indices(source.shape))
    return 1.0 * (np.hypot((abs(x) + 100_250) / 18_040_000, (abs(y) + 100_250) / 9_020_000) < 1), source


@pytest.mark.parametrize("west", [-180, -180.7, 0.3])
def test_global_totals_are_conserved_across_the_antimeridian(west):
    target = make_grid((90, 180), Affine(2, 0, west, 0, -2, 90))
    values = np.random.default_rng(1).random((90, 180))
    for source in (make_grid((90, 180), Affine(2, 0, left, 0, -2, 90)) for left in (-180, 0)):
        assert resample(values, source, target, 128).sum() == pytest.approx(values.sum(), rel=3e-4)
    values, source = make_mollweide_counts()
    assert resample(values, source, target, 128).sum() == pytest.approx(values.sum(), rel=1e-3)


def test_interpolated_corners_conserve_the_total_and_the_position():
    source = make_grid((100, 100), Affine(1000, 0, 10_900_000, 0, -1000, 4_500_000), "ESRI:54009")
    target = make_grid((300, 700), Affine(1 / 240, 0, 124.5, 0, -1 / 240, 37.7))
    values = np.zeros(source.shape)
    values[50, 50] = 1000
    sums = resample(values, source, target, 512)
    assert sums.sum() == pytest.approx(1000)
    center = [np.average(axis, weights=sums) for axis in np.indices(sums.shape)]
    np.testing.assert_allclose(center, target.lonlat_to_rowcol(*source.to_lonlat(50, 50)), atol=0.15)
