"""GeoTIFF and PNG exports."""

import numpy as np
import pytest
import rasterio
import rioxarray
from PIL import Image
from rasterio import Affine

import livingness
from livingness import InputError
from livingness.export import rasters
from livingness.rendering.colormaps import get_level_colors
from tests.export.cases import IMAGE, paint_reference, run_image_job, score_image
from tests.support.reference import Reference

IMAGE_WITH_NODATA = np.where(np.indices(IMAGE.shape)[0] == 7, np.nan, IMAGE)


def test_depth_is_cog_with_color_table_and_overviews(result, tmp_path):
    path = result.export(tmp_path / "a.tif")
    with Image.open(path) as image:
        np.testing.assert_array_equal(image, result.depth)
        assert np.reshape(image.getpalette(), (-1, 3))[1:6].tolist() == get_level_colors(5).tolist()
    with rasterio.open(path) as dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (dataset.overviews(1), dataset.nodata, dataset.crs.to_epsg()) == ([2, 4, 8], 255, 4326)
        assert dataset.transform[:6] == result.store.georef.transform
    assert [entry.name for entry in tmp_path.iterdir()] == ["a.tif"]


def test_bbox_crops_labels_across_chunks_and_overviews_contain_only_existing_ids(result, tmp_path):
    path = result.export(tmp_path / "a.tif", "label", bbox=(125.001, 35.001, 129.001, 40.001))
    with rioxarray.open_rasterio(path) as actual:
        expected = result.label.sel(x=slice(125.001, 129.001), y=slice(40.001, 35.001)).compute()
        np.testing.assert_array_equal(actual[0], expected)
        np.testing.assert_allclose(actual.x, expected.x, rtol=1e-12)
        np.testing.assert_allclose(actual.y, expected.y, rtol=1e-12)
    with rasterio.open(path, overview_level=0) as dataset:
        assert np.isin(dataset.read(), expected).all()


def test_filtered_raster_has_deepest_matching_substructure(tmp_path):
    result = score_image(tmp_path, IMAGE_WITH_NODATA)
    expected = paint_reference(
        Reference(IMAGE_WITH_NODATA), lambda region: region.level <= 2 and len(region.rows) >= 30
    )
    for content, values in zip(("label", "depth"), expected, strict=True):
        with rasterio.open(result.export(tmp_path / f"{content}.tif", content, level=(1, 2), min_area=30)) as dataset:
            np.testing.assert_array_equal(dataset.read(1), values)


def test_grid_shares_sum_to_scores(result, tmp_path):
    with rioxarray.open_rasterio(result.export(tmp_path / "a.tif", "grid")) as actual:
        assert actual.attrs["long_name"] == ("S", "D", "LR")
        assert actual.sum(("y", "x")).values.tolist() == [8863, 53, 57059]
        assert actual.rio.resolution() == pytest.approx((0.5, -0.5))


def test_local_scores_are_nan_unless_scored_and_flag_partial_cells(tmp_path):
    image = IMAGE.copy()
    image[:60, 60:] = 1
    with rasterio.open(score_image(tmp_path, image, zones={"cell": 60}).export(tmp_path / "a.tif", "local")) as dataset:
        bands = dict(zip(dataset.descriptions, dataset.read(), strict=True))
    np.testing.assert_array_equal(bands["LR"][0], [Reference(image[:60, :60]).scores["LR"], np.nan])
    assert bands["partial"].tolist() == [[0, 1], [1, 1]]


def test_rotated_transform_and_missing_crs_are_preserved(tmp_path):
    transform = Affine(400, 300, 300_000, 300, -400, 6_000_000)
    with rasterio.open(score_image(tmp_path, IMAGE, transform, None).export(tmp_path / "a.tif")) as dataset:
        assert (dataset.transform, dataset.crs) == (transform, None)


def test_default_content_is_grid_without_pixels(tmp_path):
    result = run_image_job(tmp_path, pixels=False)
    with rasterio.open(result.export(tmp_path / "a.tif")) as dataset:
        assert dataset.descriptions == ("S", "D", "LR")
    with pytest.raises(InputError, match="pixels: true"):
        result.export(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("is_south_up", [False, True])
def test_png_is_north_up_with_transparent_invalid_pixels(is_south_up, tmp_path):
    result = (
        score_image(tmp_path, IMAGE_WITH_NODATA, Affine(0.01, 0, 10, 0, 0.01, 50))
        if is_south_up
        else livingness.score(IMAGE_WITH_NODATA, detail=True)
    )
    with rasterio.open(result.export(tmp_path / "a.png")) as dataset:
        np.testing.assert_array_equal(dataset.read(1), Reference(IMAGE_WITH_NODATA).depth[:: -1 if is_south_up else 1])
        assert dataset.colormap(1)[1] == (49, 104, 230, 255)
        assert dataset.colormap(1)[255][3] == 0


def test_downsampled_png_has_the_true_lit_fraction_and_the_deepest_level(result, tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "MAX_PNG_SIDE", 800)
    with Image.open(result.export(tmp_path / "a.png")) as image:
        cells = np.asarray(image)
    assert cells.shape == (800, 640)
    assert (cells > 0).mean() == pytest.approx((result.depth.values > 0).mean(), rel=0.001)
    assert cells.max() == result.I
