"""The `upwrite` analysis."""

import numpy as np
import shapely
from scipy import ndimage

from livingness.analyses.moments import moments
from livingness.analyses.signatures import compute_signatures, read_ellipses, store_signatures
from tests.analyses.stores import add_small_squares, create_store


def test_points_are_moments_of_pixels_and_signatures_are_moments_of_children(analyzed_store):
    points, ids, signatures = compute_signatures(analyzed_store)
    table = analyzed_store.read_columns("substructures")
    assert ids.tolist() == table["id"][table["decomposable"]].tolist()
    np.testing.assert_array_equal(analyzed_store.read_columns("upwrite")["signature"], signatures)
    label = analyzed_store.open_array("pixels", "label")[:]
    parent = table["id"][table["decomposable"] & (table["I"] == 1)][0]
    children = [moments(np.argwhere(label == child)) for child in table["id"][table["parent"] == parent]]
    np.testing.assert_allclose(points[table["parent"] == parent], children, atol=1e-9)
    np.testing.assert_allclose(signatures[ids == parent][0], moments(children), atol=1e-6)


def test_ellipses_match_position_and_orientation_of_substructures(tmp_path):
    image = np.zeros((60, 200))
    image[np.arange(20, 50), np.arange(20, 50)] = 1
    store = create_store(tmp_path, add_small_squares(ndimage.binary_dilation(image)))
    store_signatures(store)
    ellipses = read_ellipses(store)
    diagonal_ellipse = ellipses.loc[ellipses["area"].idxmax()].geometry
    assert diagonal_ellipse.contains(shapely.Point(store.georef.to_xy(22, 22)))
    assert not diagonal_ellipse.contains(shapely.Point(store.georef.to_xy(22, 47)))
    single_pixel_areas = shapely.area(ellipses.geometry[ellipses["area"] == 1].to_numpy())
    np.testing.assert_allclose(single_pixel_areas, 0.01**2, rtol=0.05)
