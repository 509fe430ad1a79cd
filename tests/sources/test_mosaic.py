"""Many files as one raster, and parts of one."""

import geopandas
import numpy as np
import pytest
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import Affine

import livingness
from livingness import InputError
from livingness.sources.gdal import GdalReader
from tests.support.helpers import (
    DEGREE_TRANSFORM,
    KOREA,
    KOREA_ZONES,
    assert_stores_equal,
    get_scores,
    make_test_image,
    write_raster,
)
from tests.support.reference import Reference

IMAGE = make_test_image(31)


def write_part(directory, name, top, left, height, width, image=IMAGE, **profile):
    part = image[top : top + height, left : left + width]
    return write_raster(
        directory / name, part, **{"transform": DEGREE_TRANSFORM * Affine.translation(left, top)} | profile
    )


def test_files_with_gaps_and_agreeing_overlaps_are_one_image(tmp_path):
    directory = tmp_path / "tiles [2020]"
    directory.mkdir()
    write_part(directory, "a.tif", 45, 50, 45, 60)
    write_part(directory, "b.tif", 0, 0, 50, 55)
    write_part(directory, "c.tif", 45, 0, 45, 50, transform=Affine(0.0100000001, 0, 10, 0, -0.0100000001, 49.55))
    (directory / "a.tif.aux.xml").write_text("<PAMDataset/>")
    whole = IMAGE.copy()
    whole[:45, 55:] = np.nan
    expected = livingness.score(write_raster(tmp_path / "whole.tif", whole), detail=True)
    assert_stores_equal(livingness.score(directory / "*", detail=True, tile_size=32).store, expected.store)


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"image": IMAGE + 1}, "overlap with different values"),
        ({"transform": DEGREE_TRANSFORM * Affine.translation(40.5, 0)}, "pixel size or alignment"),
        ({"transform": DEGREE_TRANSFORM * Affine.scale(1.01)}, "pixel size or alignment"),
        ({"crs": "EPSG:3857"}, "different CRSs"),
        ({"scale": 0.1}, "scale 0.1"),
        ({"image": IMAGE.astype("u1")}, "uint8"),
    ],
)
def test_incompatible_files_are_refused_by_name(tmp_path, profile, message):
    write_part(tmp_path, "first.tif", 0, 0, 90, 50)
    write_part(tmp_path, "second.tif", 0, 40, 90, 70, **profile)
    with pytest.raises(InputError, match=message) as caught:
        livingness.score(tmp_path / "*.tif")
    assert "first.tif" in str(caught.value)
    assert "second.tif" in str(caught.value)


def test_adjacent_bboxes_partition_the_pixel_centers_on_their_edge(tmp_path):
    step = 1 / 240
    path = write_raster(tmp_path / "a.tif", IMAGE, Affine(step, 0, 10 - 40.5 * step, 0, -step, 50 + 30.5 * step))
    boxes = ([9, 50, 10, 51], [10, 50, 11, 51], [9, 49, 10, 50], [10, 49, 11, 50])
    stores = [livingness.score(path, bbox=box, detail=True).store for box in boxes]
    assert [store.georef.shape for store in stores] == [(30, 40), (30, 70), (60, 40), (60, 70)]
    assert stores[3].georef.to_xy(0, 0) == pytest.approx((10, 50))
    assert get_scores(stores[3].scores) == Reference(IMAGE[30:, 40:]).scores


def test_a_bbox_on_a_projected_grid_selects_pixels_by_center(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE, Affine(100, 0, 3e5, 0, -100, 6e6), "EPSG:32633")
    lon, lat = livingness.score(path, detail=True).store.georef.to_lonlat(*np.indices(IMAGE.shape))
    inside = (lon > 11.96) & (lon < 12.08) & (lat > 54.05) & (lat < 54.1)
    result = livingness.score(path, bbox=[11.96, 54.05, 12.08, 54.1], tile_size=20)
    assert result.valid_pixels == pytest.approx(inside.sum(), abs=12)
    assert inside.sum() > 3000


def test_a_box_may_cross_the_antimeridian(tmp_path):
    image = make_test_image(32, (90, 360))
    path = write_raster(tmp_path / "a.tif", image, Affine(1, 0, -180, 0, -1, 45))
    inside = np.zeros(image.shape, bool)
    inside[5:85, :40] = inside[5:85, -30:] = True
    assert get_scores(livingness.score(path, bbox=[150, -40, -140, 40])) == Reference(image, inside).scores


def test_a_clip_crops_the_grid_and_scores_as_its_zone_does(tmp_path):
    geopandas.read_file(KOREA_ZONES).query("name == 'South Korea'").to_file(tmp_path / "south.gpkg")
    store = livingness.score(KOREA, clip=tmp_path / "south.gpkg", detail=True, tile_size=500).store
    assert store.scores.LR == 13824
    assert store.georef.height < 1400


def test_a_clip_reads_only_the_blocks_that_it_needs(tmp_path, monkeypatch):
    image = make_test_image(33, (640, 640))
    path = write_raster(tmp_path / "a.tif", image, tiled=True, blockxsize=128, blockysize=128)
    islands = [shapely.Point(10.6, 49.4).buffer(0.5), shapely.Point(15.8, 44.2).buffer(0.5)]
    geopandas.GeoSeries(islands, crs=4326).to_file(tmp_path / "clip.geojson")
    read, is_read = GdalReader.read, np.zeros(image.shape, bool)

    def record_read(self, window, *rest):
        is_read[window.slices] = True
        return read(self, window, *rest)

    monkeypatch.setattr(GdalReader, "read", record_read)
    result = livingness.score(path, clip=tmp_path / "clip.geojson")
    assert (
        get_scores(result)
        == Reference(image, geometry_mask(islands, image.shape, DEGREE_TRANSFORM, invert=True)).scores
    )
    np.testing.assert_array_equal(np.argwhere(is_read.reshape(5, 128, 5, 128).any(axis=(1, 3))), [[0, 0], [4, 4]])


def test_a_bbox_outside_the_raster_reports_the_raster_extent():
    with pytest.raises(InputError, match=r"No pixel is inside input.bbox.*123.50"):
        livingness.score(KOREA, bbox=[0, 0, 1, 1])
