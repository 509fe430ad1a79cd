"""Text formats."""

from livingness.geo.georeference import Georeference
from livingness.rendering.formatting import format_position


def test_longitude_over_180_is_formatted_as_west():
    assert format_position(Georeference(10, 10, (1, 0, 200, 0, -1, -5), "EPSG:4326"), 0, 0) == "5.500°S, 159.500°W"
