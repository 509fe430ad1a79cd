"""Affine arithmetic of grids, whose rounding is part of stored results."""

import numpy as np
import pytest

from livingness.geo.georeference import Georeference

TRANSFORMS = [
    (1 / 240, 0.0, -180 - 1 / 480, 0.0, -1 / 240, 75 + 1 / 480),
    (28.7, 3.1, 512_345.6, 2.9, -30.3, 6_123_456.7),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_derived_transforms_are_bit_identical_to_those_of_released_stores(transform):
    a, b, c, d, e, f = transform
    georef = Georeference(1001, 2003, transform)
    for top, left in np.random.default_rng(0).integers(1, 900, (50, 2)).tolist():
        assert georef.crop(top, left, 5, 7).transform == (a, b, c + a * left + b * top, d, e, f + d * left + e * top)
    assert georef.coarsen(7).transform == (a * 7, b * 7, c, d * 7, e * 7, f)
    assert repr(georef.flip_rows().transform) == repr((a, -b + 0.0, c + b * 1001, d, -e, f + e * 1001))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_xy_to_rowcol_inverts_to_xy(transform):
    georef, positions = Georeference(1001, 2003, transform), np.random.default_rng(0).uniform(0, 1000, (2, 50))
    np.testing.assert_allclose(georef.xy_to_rowcol(*georef.to_xy(*positions)), positions, rtol=0, atol=1e-9)
