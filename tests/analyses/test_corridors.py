"""The `corridors` analysis."""

import numpy as np
import pyproj
import pytest
import shapely
from rasterio.transform import Affine
from scipy.ndimage import gaussian_filter

import livingness
from livingness import InputError
from livingness.analyses import corridors
from livingness.analyses.corridors import find_corridors, read_corridors
from tests.analyses.stores import add_small_squares, create_store

ROAD_START, ROAD_END = (250, 40), (60, 230)


def draw_road():
    """Return an image of a strip seven pixels wide from south-west to north-east, and a disk."""
    rows, cols = np.indices((300, 300))
    strip = shapely.contains_xy(shapely.LineString([ROAD_START, ROAD_END]).buffer(3.5), rows, cols)
    return add_small_squares(strip | (np.hypot(rows - 230, cols - 220) < 25))


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (Affine(0.01, 0, 10, 0, -0.01, 62), "EPSG:4326"),
        (Affine(0.01, 0, 179, 0, -0.01, -15), "EPSG:4326"),
        (Affine(1000, 0, -8e6, 0, -1000, 8e6) * Affine.rotation(20), "EPSG:3857"),
    ],
)
def test_road_is_one_line_with_geodesic_length_and_bearing(tmp_path, transform, crs):
    store = create_store(tmp_path, draw_road(), transform, crs)
    (corridor,) = find_corridors(store).itertuples()
    start, end = store.georef.to_lonlat(*ROAD_START), store.georef.to_lonlat(*ROAD_END)
    azimuth, back_azimuth, meters = pyproj.Geod(ellps="WGS84").inv(*start, *end)
    assert corridor.length_km == corridor.length == pytest.approx(meters / 1000, rel=0.06)
    assert corridor.bearing == pytest.approx((azimuth + back_azimuth + 180) / 2, abs=1)


def test_without_crs_lengths_are_in_pixels_and_north_is_up():
    store = livingness.score(draw_road(), detail=True).store
    (corridor,) = find_corridors(store).itertuples()
    assert (corridor.length, corridor.bearing) == (pytest.approx(190 * 2**0.5, rel=0.06), pytest.approx(45, abs=1))
    assert np.isnan(corridor.length_km)
    with pytest.raises(InputError, match="no CRS"):
        find_corridors(store, bbox=(0, 0, 1, 1))


def test_line_outside_the_projection_domain_is_dropped(tmp_path):
    store = create_store(tmp_path, draw_road(), Affine(30_000, 0, 1e7, 0, -30_000, 9e6), "ESRI:54009")
    assert find_corridors(store).empty


def test_korean_corridors_are_brighter_than_both_sides(analyzed_store, writable_store):
    light, lines = analyzed_store.open_array("overview", "light")[:], find_corridors(writable_store, min_strength=0)
    assert len(lines) > 150
    assert lines["length"].is_monotonic_decreasing
    is_ridge = []
    for line in lines.geometry:
        path = np.column_stack(analyzed_store.georef.xy_to_rowcol(*shapely.get_coordinates(line).T))
        normals = np.gradient(path, axis=0)[:, ::-1] * (1, -1)
        normals *= 6 / np.linalg.norm(normals, axis=1, keepdims=True)
        left, center, right = (
            light[tuple((path + side * normals).round().astype(int).clip(0, np.array(light.shape) - 1).T)].mean()
            for side in (-1, 0, 1)
        )
        is_ridge.append(center > max(left, right))
    assert np.mean(is_ridge) > 0.95


@pytest.mark.parametrize(
    "landmarks",
    [
        pytest.param([(127.2, 38.32), (127.6, 38.33), (128.0, 38.32), (128.33, 38.55)], id="border"),
        pytest.param(
            [(128.45, 38.45), (128.6, 38.19), (129.12, 37.5), (129.4, 37.0), (129.42, 36.55)], id="east coast"
        ),
    ],
)
def test_korean_border_and_east_coast_are_one_line_each(analyzed_store, landmarks):
    lines = read_corridors(analyzed_store).geometry.to_numpy()
    assert (shapely.distance(lines[:, None], shapely.points(landmarks)).max(axis=1) < 0.05).sum() == 1


@pytest.mark.parametrize("blur", [2, 4, 6])
def test_blurred_noise_gives_almost_no_corridor(blur):
    noise = gaussian_filter(np.random.default_rng(100).normal(size=(600, 600)), blur)
    store = livingness.score(noise, detail=True).store
    assert len(find_corridors(store)) <= 2
    assert store.get_group_attrs("corridors")["rejected_count"] > 50


@pytest.mark.parametrize(("is_town", "expected_count"), [(True, 1), (False, 2)])
def test_road_is_joined_through_a_town_but_not_across_a_dark_gap(is_town, expected_count):
    image, (rows, cols) = draw_road(), np.indices((300, 300))
    image[np.hypot(rows - 155, cols - 135) < 18] = is_town
    assert len(find_corridors(livingness.score(image, detail=True).store)) == expected_count


def test_ring_road_through_two_towns_is_one_closed_line():
    rows, cols = np.indices((300, 300)) - 160
    image = (np.abs(np.hypot(rows, cols) - 110) < 3.5) | (np.hypot(rows, np.abs(cols) - 110) < 16)
    (line,) = find_corridors(livingness.score(add_small_squares(image), detail=True).store).geometry
    assert line.is_ring
    assert line.length == pytest.approx(2 * np.pi * 110, rel=0.02)


def test_bbox_finds_the_lit_border_between_the_koreas(writable_store):
    bbox = (126.8, 38.15, 128.2, 38.5)
    lines = find_corridors(writable_store, bbox=bbox)
    assert lines.within(shapely.box(*bbox)).all()
    assert lines["length_km"][0] > 100
    assert lines["bearing"][0] == pytest.approx(85, abs=10)
    expected = {"level": 1, "radius": 6, "bbox": list(bbox), "min_strength": 13}
    assert writable_store.get_group_attrs("corridors").items() >= expected.items()


def test_corridors_of_a_deeper_level_lie_in_its_substructures(writable_store):
    vertices = shapely.get_coordinates(find_corridors(writable_store, level=3, min_strength=0).geometry)
    rows, cols = np.round(writable_store.georef.xy_to_rowcol(*vertices.T)).astype(int)
    assert (writable_store.open_array("pixels", "depth")[:][rows, cols] >= 3).mean() > 0.9


def test_unlit_bbox_has_no_corridors(writable_store):
    assert find_corridors(writable_store, bbox=(130, 39, 130.5, 39.5)).empty


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"level": 6}, "from 1 to 5"),
        ({"min_strength": -1}, "0 or more"),
        ({"radius": 1}, "from 3 to 32"),
        ({"bbox": (1, 2, 3)}, "west, south, east and north"),
        ({"bbox": (-75, 40, -70, 45)}, "off the raster"),
        ({}, "up to 1,000,000 pixels.*--bbox"),
    ],
)
def test_invalid_options_raise_input_error_and_write_nothing(writable_store, monkeypatch, keywords, message):
    monkeypatch.setattr(corridors, "MAX_WINDOW_PIXELS", 1_000_000)
    with pytest.raises(InputError, match=message):
        find_corridors(writable_store, **keywords)
    assert not writable_store.directory.exists("corridors")


def test_error_for_store_without_pixels_names_the_job_key(tmp_path):
    with pytest.raises(InputError, match=r"output\.pixels"):
        find_corridors(create_store(tmp_path, draw_road(), pixels=False))
