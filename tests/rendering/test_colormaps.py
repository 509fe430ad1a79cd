"""Color scales."""

import numpy as np
import pytest

from livingness.rendering.colormaps import SHADE_COUNT, ColorScale


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0, 0, 5], [-9, -5, -1], [0, 1e-30, 3e38], [-3e38, 0, 3e38], [0, 1, np.inf]])
def test_pixel_scale_spans_all_shades_for_any_value_range(values):
    pixels = np.array([np.nan, *values], np.float32)
    shades = ColorScale.from_pixel_values(pixels).to_shades(pixels)
    assert (shades[0], shades[1], shades[-1]) == (0, 1, SHADE_COUNT)
