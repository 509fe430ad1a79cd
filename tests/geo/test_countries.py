import pytest
import shapely

from livingness.geo.countries import project_countries, read_countries
from livingness.geo.georeference import Georeference, parse_crs


@pytest.mark.parametrize(
    ("crs", "transform"),
    [("EPSG:4326", (0.01, 0, 124, 0, -0.01, 43)), ("EPSG:32652", (1000, 0, 0, 0, -1000, 4_800_000))],
)
def test_outlines_and_labels_are_in_pixel_coordinates(crs, transform):
    georef = Georeference(1000, 700, transform, parse_crs(crs, "crs"))
    countries = project_countries(georef)
    names = countries.names.tolist()
    assert {"China", "North Korea", "South Korea"} <= set(names)
    assert "India" not in names
    index = names.index("South Korea")
    lon, lat = georef.to_lonlat(*countries.label_points[index][::-1])
    assert (lon, lat) == pytest.approx((128, 36.3), abs=0.8)
    panmunjom = shapely.Point(georef.lonlat_to_rowcol(126.677, 37.956)[::-1])
    assert countries.outlines[index].distance(panmunjom) < 5


def test_countries_that_cross_the_antimeridian_or_a_pole_are_whole():
    shapes = dict(zip(*read_countries(), strict=True))
    assert shapes["Fiji"].area < 3
    assert shapes["Russia"].area == pytest.approx(2930, rel=0.02)
    assert shapes["Antarctica"].area == pytest.approx(6030, rel=0.02)


def test_a_grid_without_a_crs_or_in_the_ocean_has_no_country():
    ocean = Georeference(10, 10, (0.1, 0, -140, 0, -0.1, 30), parse_crs("EPSG:4326", "crs"))
    for georef in (Georeference(10, 10), ocean):
        assert project_countries(georef).label_points.shape == (0, 2)
