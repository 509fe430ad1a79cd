import numpy as np
import pytest

import livingness
from livingness.query.filters import SubstructureFilter
from livingness.query.rasters import query_depth, reduce_depth
from livingness.query.reduction import reduce_depth_array


def compute_fraction(depths, level):
    return ((depths >= level) & (depths < 255)).mean()


@pytest.mark.parametrize("factor", [2, 3, 5, 12])
def test_each_level_keeps_its_area_and_no_cell_is_deeper_than_its_pixels(korea, factor):
    result = livingness.open(korea)
    pixels = result.depth.values
    cells = reduce_depth(query_depth(result.store, SubstructureFilter()), factor)
    for level in (1, 2, 3):
        assert compute_fraction(cells, level) == pytest.approx(compute_fraction(pixels, level), rel=0.01, abs=3e-4)
    maxima = pixels.reshape(2400 // factor, factor, 1920 // factor, factor).max((1, 3))
    assert (cells <= maxima).all()
    assert cells.max() == result.I
    np.testing.assert_array_equal(cells, reduce_depth_array(pixels, factor, result.I))


def test_an_isolated_core_of_one_pixel_stays_visible():
    pixels = np.zeros((2000, 3000), np.uint8)
    pixels[1234, 2345] = 3
    pixels[100, 100] = 1
    cells = reduce_depth_array(pixels, 50, 3)
    assert np.argwhere(cells).tolist() == [[24, 46]]
    assert cells[24, 46] == 3


def test_scattered_pixels_keep_their_total_area():
    pixels = (np.random.default_rng(0).random((1600, 1600)) < 0.002).astype(np.uint8)
    assert reduce_depth_array(pixels, 16, 1).sum() == round(pixels.sum() / 16**2)


@pytest.mark.parametrize("depth", [0, 1, 4, 255])
def test_a_uniform_raster_stays_uniform_in_partial_cells(depth):
    cells = reduce_depth_array(np.full((1031, 77), depth, np.uint8), 6, 4)
    np.testing.assert_array_equal(cells, np.full((172, 13), depth))
