"""WebP encoding of map images."""

import numpy as np

from livingness.rendering.colormaps import SHADE_COUNT, ColorScale, create_rgba_palette
from livingness.rendering.images import encode_map_image
from livingness.rendering.viewport import Viewport
from tests.rendering.images import decode_map_image


def test_image_is_lossless_unless_it_exceeds_max_bytes():
    noise = np.random.default_rng(0).integers(1, SHADE_COUNT + 1, (300, 300))
    palette = create_rgba_palette(ColorScale.from_pixel_values(noise).colors)
    assert np.array_equal(decode_map_image(encode_map_image(Viewport(300, 300), noise, palette, 1)), palette[noise])
    assert len(encode_map_image(Viewport(300, 300), noise, palette, 1, max_bytes=50_000)["url"]) < 50_000 * 4 / 3
