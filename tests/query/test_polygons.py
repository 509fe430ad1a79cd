"""Polygon tracing, compared with the union of each region's pixels."""

import numpy as np
import pytest
import shapely

import livingness
from tests.support.helpers import make_test_image
from tests.support.reference import Reference


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("figure", ["light", "dark"])
def test_each_polygon_equals_union_of_its_pixels_in_noisy_image(connectivity, figure):
    rng = np.random.default_rng(1)
    image = (make_test_image(5, (70, 80)) + 0.5) * rng.exponential(size=(70, 80)) ** 0.3
    image[rng.random(image.shape) < 0.03] = np.nan
    method = {"connectivity": connectivity, "figure": figure}
    regions, geometries = Reference(image, **method).regions, livingness.score(image, detail=True, **method).polygons()
    assert len(regions) > 20
    assert geometries.is_valid.all()
    for region, polygon in zip(regions, geometries.geometry, strict=True):
        assert polygon.equals(
            shapely.union_all(shapely.box(region.cols, region.rows, region.cols + 1, region.rows + 1))
        )


def test_island_touching_its_hole_at_corners_is_separate_part():
    image = np.zeros((12, 40))
    image[1:8, 1:8] = 1
    image[[3, 4, 4, 5], [4, 3, 5, 4]] = 0
    image[10, ::2] = image[1:3, 10:13] = image[1:3, 15:18] = 1
    ring = livingness.score(image, detail=True, connectivity=8).polygons().geometry[1]
    assert ring.is_valid
    assert [(part.area, len(part.interiors)) for part in ring.geoms] == [(44, 1), (1, 0)]
