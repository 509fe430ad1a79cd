"""Undeclared fills are found by their statistics, at any tile size."""

import numpy as np
import pytest

import livingness
from livingness import InputError
from tests.support.helpers import get_test_data_path, make_test_image, write_raster

IMAGE = make_test_image(46)
IS_GAP = np.indices(IMAGE.shape)[0] < 5


def is_refused(source, **keys):
    try:
        livingness.score(source, **keys)
    except InputError as error:
        assert "undeclared fill" in str(error)
        return True
    return False


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        *(("f4", fill) for fill in (-99.99, 6553.5, -3.4028231e38, 1e20, -1)),
        ("f8", float(np.float32(-999.9))),
        ("i2", -32767),
        ("i2", 32767),
        ("u2", 9999),
    ],
)
def test_a_fill_is_refused_until_the_advised_value_is_declared(tmp_path, dtype, fill):
    image = np.where(IS_GAP, np.array(fill, dtype), (IMAGE * 10).astype(dtype))
    for source in (image, write_raster(tmp_path / "a.tif", image)):
        assert all(is_refused(source, tile_size=32, **keys) for keys in ({"floor": 1}, {"cap": 20}))
        with pytest.raises(InputError, match="undeclared fill") as caught:
            livingness.score(source)
        advised = str(caught.value).split("input.nodata: [")[1].split("]")[0]
        assert livingness.score(source, nodata=[advised]).valid_pixels == (~IS_GAP).sum()


def test_a_decimal_nodata_matches_float32_widened_to_float64():
    image = np.where(IS_GAP, np.float32(-999.9), IMAGE).astype("f8")
    assert livingness.score(image, nodata=[-999.9]).valid_pixels == (~IS_GAP).sum()


def replace_pixels(image, count, value):
    image = image.copy()
    image.flat[:count] = value
    return image


@pytest.mark.parametrize(
    "image",
    [
        np.minimum(IMAGE, 2),
        np.where(IS_GAP, 255, IMAGE * 100 / IMAGE.max()).astype("u1"),
        *((IMAGE > 1).astype(dtype) * value for dtype, value in (("u1", 255), ("u2", 65535), ("f4", 7), ("i2", -3))),
        np.where(IMAGE > 1, 90, 3),
        replace_pixels(IMAGE, 1, 1e4),
        replace_pixels(np.tile(IMAGE, (2, 2)), 2, -1.5),
        np.dstack([np.where(IS_GAP, 255, IMAGE * 5).astype("u1")] * 3),
    ],
)
def test_saturated_capped_two_valued_and_negligible_extremes_are_real(image):
    assert not is_refused(image) and not is_refused(image, tile_size=16)


@pytest.mark.parametrize("seed", range(40))
def test_detection_matches_its_definition_at_any_tile_size(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([-40, -9, -5, -4, 0, 0, 1, 2, 5, 9, 10, 11, 21], 4)
    image = rng.choice(values, (24, 24), p=rng.dirichlet([0.3] * 4)).astype(rng.choice(["i2", "f4"]))
    distinct, pixels = np.unique(image), image.astype(float)

    def is_fill(value):
        others = pixels[pixels != value]
        is_isolated = (others / value < 0.5).all() and others.size < pixels.size - 1
        return is_isolated and abs(pixels.mean() - others.mean()) > 0.001 * abs(others.mean())

    expected = len(distinct) > 2 and any(is_fill(value) for value in distinct[[0, -1]] if value)
    assert [is_refused(image, tile_size=size) for size in (8, 13, 24)] == [expected] * 3


def test_no_real_raster_is_refused():
    names = [*get_test_data_path("night").glob("**/*.tif"), *get_test_data_path("formats").glob("*.tif")]
    unscorable = ("all-nodata", "cint16", "china")  # Other tests score China.
    assert [path.name for path in names if not any(word in path.name for word in unscorable) and is_refused(path)] == []


def test_the_cap_of_a_real_black_marble_tile_is_no_fill():
    (path,) = get_test_data_path("night/vnp46a2_tiles").glob("*h31v04*")
    assert livingness.score(path, variable="DNB_BRDF-Corrected_NTL").maximum == 3000
