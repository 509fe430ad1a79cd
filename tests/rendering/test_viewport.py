"""The scale of a raster on the screen."""

import pytest

from livingness.geo.georeference import Georeference
from livingness.rendering.viewport import Viewport


def test_geographic_grid_has_ground_aspect_ratio():
    viewport = Viewport.from_georef(Georeference(100, 100, (0.01, 0, 10, 0, -0.01, 60.5), "EPSG:4326"))
    assert viewport.pixel_aspect == pytest.approx(0.5, abs=0.002)
    assert viewport.pixel_widths_meters[len(viewport.pixel_widths_meters) // 2] == pytest.approx(558, abs=1)
