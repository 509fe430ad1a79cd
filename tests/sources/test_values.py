"""Nodata, fills, scale, floor, cap and quality masks."""

import numpy as np
import pytest

import livingness
from livingness import InputError
from tests.support.helpers import DEGREE_TRANSFORM, get_scores, make_test_image, write_raster
from tests.support.reference import Reference

IMAGE = make_test_image(21)
COUNTS = (IMAGE * 12).clip(0, 63).astype("u2")
GAP = np.zeros(IMAGE.shape, bool)
GAP[60:70, 5:30] = True


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("f4", -9999), ("f4", -999.9), ("i2", -32768), ("u2", 65535), ("u1", 255), ("f4", 3.4028235e38), ("f8", -1.7e308)],
)
def test_an_undeclared_fill_stops_the_run_until_it_is_declared_or_called_real(tmp_path, dtype, fill):
    image = np.where(GAP, np.array(fill, dtype), COUNTS.astype(dtype))
    path = write_raster(tmp_path / "a.tif", image)
    for keys in ({}, {"floor": 1}, {"cap": 20}, {"nodata": [7]}):
        with pytest.raises(InputError, match=r"undeclared fill.*input.nodata: \[.*\] or input.product") as caught:
            livingness.score(path, tile_size=8, **keys)
    advised = str(caught.value).split("input.nodata: [")[1].split("]")[0]
    assert get_scores(livingness.score(path, nodata=[advised])) == Reference(image, ~GAP).scores
    assert get_scores(livingness.score(path, nodata=[])) == Reference(image).scores


def test_two_fills_are_both_named(tmp_path):
    image = np.where(GAP, -9999, IMAGE)
    image[0, 0] = -999.9
    with pytest.raises(InputError, match=r"nodata: \[-9999.0, -999.9\]"):
        livingness.score(write_raster(tmp_path / "a.tif", image))


def test_a_saturated_value_near_the_others_is_not_a_fill(tmp_path):
    image = (IMAGE * 150).clip(0, 255).astype("u1")
    assert livingness.score(write_raster(tmp_path / "a.tif", image), tile_size=8).maximum == 255


@pytest.mark.parametrize(
    ("product", "dtype", "fill"), [("dmsp", "u1", 255), ("vnl", "f4", -1.5), ("black-marble", "u2", 65535)]
)
def test_a_product_preset_declares_its_fills(tmp_path, product, dtype, fill):
    path = write_raster(tmp_path / "a.tif", np.where(GAP, fill, COUNTS).astype(dtype))
    assert get_scores(livingness.score(path, product=product)) == Reference(COUNTS, ~GAP).scores


def test_nodata_is_in_stored_units_and_never_wraps(tmp_path):
    path = write_raster(tmp_path / "a.tif", COUNTS.astype("u1"))
    assert livingness.score(path, nodata=[256, -256]).valid_pixels == COUNTS.size
    with pytest.raises(InputError, match="stored units"):
        livingness.score(path, nodata=[0.5])


def test_results_are_physical_and_limits_are_decimal(tmp_path):
    path = write_raster(tmp_path / "a.tif", COUNTS, scale=float(np.float32(0.1)))
    expected = Reference(np.where(COUNTS < 11, 0, COUNTS).clip(0, 25))
    result = livingness.score(path, floor=1.1, cap=2.59, detail=True, tile_size=30)
    assert (get_scores(result), result.maximum) == (expected.scores, 2.5)
    np.testing.assert_allclose(
        result.store.read_columns("substructures")["light_sum"], expected.compute_table()["light_sum"] / 10
    )


def test_a_floor_under_an_offset_gives_physical_zero(tmp_path):
    path = write_raster(tmp_path / "a.tif", COUNTS + 10, scale=0.5, offset=-2)
    result = livingness.score(path, floor=8)
    assert (get_scores(result), result.minimum) == (Reference(np.where(COUNTS + 10 < 20, 4, COUNTS + 10)).scores, 0)


def test_a_float32_with_the_decimal_value_of_the_floor_is_not_below_it():
    assert livingness.score(np.array([[0.7, 0.6, 0.7]], "f4"), floor=0.7).children == 2


@pytest.mark.parametrize(
    ("profile", "message"), [({"scale": 1, "offset": 5}, "cannot hold 0"), ({"scale": -1}, "above 0")]
)
def test_unsupported_scaling_is_refused(tmp_path, profile, message):
    with pytest.raises(InputError, match=message):
        livingness.score(write_raster(tmp_path / "a.tif", COUNTS, **profile), floor=6)


def test_a_mask_is_aligned_by_position_and_not_by_index(tmp_path):
    coverage = np.pad(np.where(GAP, 0, 3).astype("u2"), ((4, 0), (6, 2)))
    mask = write_raster(tmp_path / "cf_cvg.tif", coverage, DEGREE_TRANSFORM * DEGREE_TRANSFORM.translation(-6, -4))
    result = livingness.score(write_raster(tmp_path / "a.tif", IMAGE), mask={"path": mask, "min": 1}, tile_size=32)
    assert (get_scores(result), result.valid_pixels) == (Reference(IMAGE, ~GAP).scores, (~GAP).sum())
