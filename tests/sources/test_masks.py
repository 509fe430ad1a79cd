"""`exclude`, bit fields and `truncate`."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
import shapely

import livingness
from livingness import InputError
from tests.support.helpers import KOREA, get_scores, get_test_data_path, make_test_image, write_raster
from tests.support.reference import Reference


def test_excluded_pixels_are_invalid_and_leave_the_zone_whole(tmp_path):
    image, path = make_test_image(3), tmp_path / "flare.geojson"
    path.write_text(json.dumps(shapely.box(10.2, 49.6, 10.4, 49.8).__geo_interface__))
    source, is_valid = write_raster(tmp_path / "a.tif", image), np.ones(image.shape, bool)
    is_valid[20:40, 20:40] = is_valid[30:50, 30:70] = False
    keys = {"path": source, "exclude": [path, shapely.box(10.3, 49.5, 10.7, 49.7)], "bbox": [10.1, 49.2, 11, 49.9]}
    job = {"input": keys, "zones": shapely.box(10.1, 49.2, 11, 49.9), "tiles": {"size": 32}, "output": tmp_path / "o"}
    result = livingness.run(job)
    np.testing.assert_array_equal(result.depth != 255, is_valid[10:80, 10:100])
    (zone,) = result.to_dict()["zones"]
    assert get_scores(zone) == Reference(image[10:80, 10:100], is_valid[10:80, 10:100]).scores
    assert (zone["partial"], zone["rank"], zone["coverage"]) == (False, 1, pytest.approx(1))
    path.write_text(json.dumps(shapely.box(10.2, 49.6, 10.5, 49.8).__geo_interface__))
    with pytest.raises(InputError, match=r"flare\.geojson has been modified"):
        livingness.run(job)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
@pytest.mark.parametrize(
    ("rule", "is_kept"),
    [
        ({"bits": "6-7", "max": 1}, lambda flags: flags >> 6 & 3 <= 1),
        ({"bits": [7, 6, 15], "keep": [0, 5]}, lambda flags: np.isin(flags & 0x80C0, [0, 0x8040])),
        ({"bits": 0, "keep": 1}, lambda flags: flags & 1 == 1),
    ],
)
def test_mask_tests_bit_fields(dtype, rule, is_kept):
    flags = np.random.default_rng(0).integers(0, 1 << 16, (20, 30))
    image = livingness.open_input(np.ones(flags.shape), mask=rule | {"path": flags.astype(dtype)})
    np.testing.assert_array_equal(image.notnull(), is_kept(flags))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"path": np.ones((4, 4), "u1"), "bits": 8, "keep": 0}, "has no bit 8"),
        ({"path": np.ones((4, 4), "u1"), "bits": "6-7", "keep": 64}, "from 0 to 3, never 64"),
        ({"path": np.eye(4) / 2, "bits": 1, "keep": 0}, "fractions"),
        (np.eye(4) * 3, "other than 0 and 1"),
        (np.eye(5) > 0, "cannot be aligned"),
    ],
)
def test_invalid_mask_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        livingness.score(np.eye(4), mask=mask)


def test_black_marble_cloud_flags():
    path = next(get_test_data_path("night/vnp46a2_tiles").glob("*h31v05*"))
    keys = {"product": "black-marble", "bbox": [130, 33, 133, 36]}
    flags = livingness.open_input(path, variable="QF_Cloud_Mask", **keys).to_numpy()
    is_valid = livingness.open_input(path, **keys).notnull().to_numpy() & np.isfinite(flags)
    is_clear = is_valid & (np.nan_to_num(flags).astype(int) >> 6 & 3 == 0)
    scores = livingness.score(path, mask={"variable": "QF_Cloud_Mask", "bits": "6-7", "keep": 0}, **keys)
    assert 0 < scores.valid_pixels == is_clear.sum() < is_valid.sum()


def test_truncate_gives_the_published_codes_figure():
    assert livingness.score(KOREA, truncate=True).LR == 52537


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("u2", "0.1", "0"), ("u2", "0.01", "-9.5"), ("i2", "0.07", "3"), ("u1", "0.3", "1000"), ("f4", "0.1", "-2")],
)
def test_truncate_applies_to_physical_values_before_cap(tmp_path, dtype, scale, offset):
    stored = (make_test_image(2) / make_test_image(2).max() * (250 if dtype == "u1" else 2000)).round().astype(dtype)
    path = write_raster(tmp_path / "a.tif", stored, scale=float(scale), offset=float(offset))
    expected = np.vectorize(lambda value: math.trunc(int(value) * Fraction(scale) + Fraction(offset)))(stored)
    cap = int(expected.max()) - 3
    np.testing.assert_array_equal(livingness.open_input(path, truncate=True, cap=cap), expected.clip(max=cap))
    scores = livingness.score(path, truncate=True, cap=cap, tile_size=40)
    assert scores == livingness.score(expected.clip(max=cap), nodata=[])
