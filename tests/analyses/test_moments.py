"""UpWrite and DownWrite on arrays of points."""

import numpy as np
import pytest
import shapely

from livingness import InputError
from livingness.analyses.moments import downwrite, moments, unpack_moments


def test_moments_are_count_mean_and_covariance():
    assert moments([(0, 0), (2, 0), (2, 4), (0, 4)]).tolist() == [4, 1, 2, 1, 0, 4]
    points = np.random.default_rng(0).normal(size=(40, 6)) + 1e8
    size, mean, covariance = unpack_moments(moment_vector := moments(points))
    assert (moment_vector.shape, size) == ((28,), 40)
    np.testing.assert_allclose(mean, points.mean(axis=0))
    np.testing.assert_allclose(covariance, np.cov(points.T, bias=True), atol=1e-9)


@pytest.mark.parametrize("points", [[], [1, 2], [(1, np.nan)]])
def test_invalid_points_raise_input_error(points):
    with pytest.raises(InputError, match="a row for each point"):
        moments(points)


def test_downwrite_reconstructs_a_filled_ellipse():
    ellipse = shapely.affinity.rotate(shapely.affinity.scale(shapely.Point(60, 70).buffer(1), 50, 15), 30)
    pixels = np.argwhere(shapely.contains_xy(ellipse, *np.indices((130, 130))))
    reconstruction = shapely.Polygon(downwrite(moments(pixels), 64))
    assert reconstruction.hausdorff_distance(ellipse) < 0.5
