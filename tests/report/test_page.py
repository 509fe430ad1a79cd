"""End-to-end tests of the report in Chromium."""

import json

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect
from rasterio.transform import Affine

import livingness
from livingness.rendering.colormaps import get_level_colors
from livingness.report import write_report, zones
from tests.report.pages import MARKUP, get_screen_color, get_screen_position, read_table
from tests.support.helpers import DEGREE_TRANSFORM, KOREA, SCORE_NAMES, make_test_image, write_raster

pytestmark = pytest.mark.slow

DASH = "\N{EN DASH}"


def run_job(directory, **job):
    return livingness.run({"output": directory / "out.zarr"} | job).store


def write_zones(path, boxes):
    """Boxes are (left, top, right, bottom) in pixels of `DEGREE_TRANSFORM`."""
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.box(*DEGREE_TRANSFORM * box[:2], *DEGREE_TRANSFORM * box[2:]).__geo_interface__,
        }
        for name, box in boxes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return {"path": path}


def test_korea_report_has_scores_levels_cities_tree_and_zones(open_report, korea_report):
    page = open_report(korea_report)
    assert [page.inner_text(f"#score-{name}") for name in SCORE_NAMES] == [
        "8,863",
        "54",
        "5",
        "57,059",
        "270",
        "39,487",
    ]
    assert read_table(page, "#level-table")[1] == ["2", "2,412", "25", "2,393", "5.93", "14,308", "53%"]
    assert read_table(page, "#cities")[1][:4] == ["36.314°N, 127.694°E", "10,693", "48%", "1,684"]
    assert page.locator("#tree [data-substructure]").count() == 53
    assert "Heads: 1,686 → 345 → 69 → 11 → 4 → 1." in page.inner_text("#rank-size")
    assert [row[:3] for row in read_table(page, "#zone-table")] == [
        ["South Korea", "1", "13,824"],
        ["North Korea", "2", "9,298"],
    ]
    assert "korea_viirs.tif" in page.inner_text("#job")
    assert str(KOREA.parent) not in page.content()


def test_maps_synchronize_zoom_and_pan(open_report, korea_report):
    page = open_report(korea_report)

    def get_view(selector):
        image, container = page.locator(f"{selector} .hatching").bounding_box(), page.locator(selector).bounding_box()
        return np.array([image["height"], image["y"] - container["y"]])

    height = get_view("#map-levels")[0]
    page.click("#map-source .leaflet-control-zoom-in")
    zoomed = get_view("#map-levels")
    assert zoomed[0] == pytest.approx(2 * height, abs=2)
    x, y = get_screen_position(page, "#map-source", 0.5, 0.5)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y + 60, steps=3)
    page.wait_for_function("document.querySelector('#map-source .leaflet-map-pane').style.transform.includes('60px')")
    for selector in ("#map-source", "#map-levels", "#map-centroids", "#map-grid"):
        assert get_view(selector) - zoomed == pytest.approx([0, 60], abs=2)
    page.mouse.up()
    page.click("#map-grid .reset-zoom")
    assert get_view("#map-source")[0] == pytest.approx(height, abs=2)


def test_tapping_city_on_mobile_shows_it_on_map(open_report, korea_report):
    page = open_report(korea_report, width=360, has_touch=True, is_mobile=True)
    page.get_by_role("button", name="37.450°N, 126.929°E").tap()
    tooltip = page.locator("#map-levels .tooltip")
    expect(tooltip).to_be_in_viewport(ratio=1)
    expect(tooltip).to_contain_text("Substructure 3217, level 3LR 347 · S 110 · D 3 · I 2")


@pytest.mark.parametrize(
    ("transform", "crs", "flips"),
    [
        (DEGREE_TRANSFORM, "EPSG:4326", ()),
        (Affine(0.01, 0, 10, 0, 0.01, 50), "EPSG:4326", (0,)),
        (Affine(-500, 0, 1e6, 0, -500, 6e6), "EPSG:3857", (1,)),
        (Affine(500, 0, 4e5, 0, -500, 5e6) * Affine.rotation(20), "EPSG:32633", ()),
    ],
    ids=["north-up", "south-up", "mercator-east-to-west", "rotated"],
)
def test_pixel_color_and_tooltip_are_at_pixel_position(open_report, tmp_path, transform, crs, flips):
    store = run_job(tmp_path, input=write_raster(tmp_path / "in.tif", make_test_image(1), transform, crs))
    pixels, area = store.read_columns("pixels", "depth", "label"), store.read_columns("substructures", "area")["area"]
    depth, label = (np.flip(values, flips) for values in pixels.values())
    is_large = np.append(False, area >= 4)[label]
    is_large[:20, :20] = is_large[-10:, :] = False  # The map controls cover these pixels.
    row, col = np.unravel_index(np.argmax(depth * is_large), depth.shape)
    assert depth[row, col] > 1

    page = open_report(store)
    x, y = get_screen_position(page, "#map-levels", (row + 0.5) / 90, (col + 0.5) / 110)
    assert get_screen_color(page, x, y) == tuple(get_level_colors(store.scores.I)[depth[row, col] - 1])
    page.mouse.click(x, y)
    expect(page.locator("#map-levels .tooltip")).to_contain_text(
        f"Substructure {label[row, col]}, level {depth[row, col]}"
    )


def test_without_pixels_level_map_is_omitted_and_tooltips_use_bounding_boxes(open_report, tmp_path):
    image = np.zeros((40, 40), np.float32)
    image[20:30, 20:30] = image[2, 10:30:2] = image[5:7, 20:22] = 1
    page = open_report(
        run_job(
            tmp_path,
            input=write_raster(tmp_path / "in.tif", image),
            output={"path": tmp_path / "out.zarr", "pixels": False},
        )
    )
    assert page.locator("#maps h3").all_inner_texts() == ["Source image", "Centroids", "Where LR lies"]
    page.mouse.move(*get_screen_position(page, "#map-centroids", 0.6, 0.6))
    expect(page.locator("#map-centroids .tooltip")).to_contain_text(
        "Substructure 12, level 1Not decomposable100 pixels"
    )


def test_array_without_crs_has_row_and_column_positions(open_report):
    page = open_report(livingness.score(make_test_image(1), detail=True).store)
    assert "90 rows by 110 columns, with no CRS." in page.inner_text("header")
    assert read_table(page, "#cities")[1][0].startswith("row ")
    assert "km" not in page.inner_text("main")


def test_root_that_is_not_decomposable_shows_missing_scores(open_report):
    page = open_report(livingness.score(np.eye(9), detail=True).store)
    assert [page.inner_text(f"#score-{name}") for name in SCORE_NAMES] == [DASH] * 5 + ["18"]
    assert "its children (9) have hierarchy 2" in page.inner_text("#scores .notice")


@pytest.fixture(scope="module")
def zone_series(tmp_path_factory):
    """A series of a scored, a constant and an empty image, with zones of every status."""
    directory = tmp_path_factory.mktemp("zoned")
    image = np.hstack([make_test_image(1), make_test_image(2), np.ones((90, 30), np.float32)])
    for step, values in {"a$^$": image, "b": np.ones_like(image), "c": image * np.nan}.items():
        write_raster(directory / f"{step}.tif", values)
    boxes = {
        "flat": (220, 0, 250, 90),
        "cut": (0, -90, 220, 90),
        MARKUP: (0, 0, 110, 90),
        "east": (110, 0, 220, 90),
        "away": (400, 0, 500, 90),
    }
    return run_job(
        directory,
        input=directory / "{name}.tif",
        series={"name": ["a$^$", "b", "c"]},
        zones=write_zones(directory / "zones.geojson", boxes),
    )


@pytest.fixture(scope="module")
def zone_series_report(zone_series, tmp_path_factory):
    return write_report(zone_series, tmp_path_factory.mktemp("report") / "zoned.html")


def test_unranked_zones_are_labeled_and_sort_last(open_report, zone_series_report):
    page = open_report(zone_series_report)
    zone_scores = {MARKUP: livingness.score(make_test_image(1)).LR, "east": livingness.score(make_test_image(2)).LR}
    best_first = sorted(zone_scores, key=zone_scores.get, reverse=True)
    rows = read_table(page, "#zone-table")
    assert [row[:3] for row in rows[:2]] == [
        [name, str(rank), f"{zone_scores[name]:,}"] for rank, name in enumerate(best_first, 1)
    ]
    assert rows[2][0].startswith("cut\npartial: 50")
    assert rows[2][1] == DASH
    assert rows[3][:3] == ["flat\nnot decomposable", DASH, DASH]
    assert "Left out: 1 zone off the raster." in page.inner_text("#zones")
    for order in (best_first, best_first[::-1]):
        page.click("#zone-table thead button:text-is('LR')")
        assert page.locator("#zone-table bdi").all_inner_texts() == [*order, "cut", "flat"]
    assert (
        get_screen_color(page, *get_screen_position(page, "#map-zones", 0.5, 0.95))
        == zones.UNRANKED_COLORS["not decomposable"]
    )
    page.locator("#zone-table tr", has_text="cut").click()
    expect(page.locator("#map-zones .tooltip")).to_contain_text("cutpartial: 50")


def test_zone_name_is_escaped_in_table_map_and_trends(open_report, zone_series_report):
    page = open_report(zone_series_report, width=360)
    page.mouse.move(*get_screen_position(page, "#map-zones", 0.5, 0.3))
    expect(page.locator("#map-zones .tooltip div").first).to_have_text(MARKUP)
    assert MARKUP in page.locator("#zone-trends h3").all_inner_texts()
    assert page.locator("img[src=x]").count() == 0


def test_series_lists_all_steps_and_shows_last_scored_step(open_report, zone_series, zone_series_report):
    page = open_report(zone_series_report)
    LR = f"{next(iter(zone_series.steps.values())).scores.LR:,}"
    assert [(row[0], row[1], row[8]) for row in read_table(page, "#step-table")] == [
        ("a$^$", LR, "22,500"),
        ("b\nnot decomposable", DASH, "22,500"),
        ("c\nno valid pixel", DASH, "0"),
    ]
    assert page.inner_text("#score-LR") == LR
    assert page.locator("#zone-trends h3").all_inner_texts()[2:] == ["cut partial", "flat"]


def test_empty_step_report_has_notice_and_no_maps(open_report, zone_series):
    page = open_report(zone_series.steps["c"])
    assert "no valid pixel" in page.inner_text("#scores")
    assert page.locator("#maps").count() == 0


def test_zones_over_row_limit_are_drawn_on_map(open_report, monkeypatch):
    monkeypatch.setattr(zones, "MAX_ROWS", 1)
    image = np.hstack([make_test_image(1)[:, :90], np.ones((90, 130), np.float32)])
    page = open_report(livingness.score(image, detail=True, zones={"cell": 90}).store)
    assert [row[0] for row in read_table(page, "#zone-table")] == ["0_0"]
    assert "the first 1 of 3 zones" in page.inner_text("#zones")
    assert (
        get_screen_color(page, *get_screen_position(page, "#map-zones", 0.5, 0.6))
        == zones.UNRANKED_COLORS["not decomposable"]
    )
    assert (
        get_screen_color(page, *get_screen_position(page, "#map-zones", 0.5, 0.9)) == zones.UNRANKED_COLORS["partial"]
    )


def test_zones_from_store_are_drawn_at_their_centroids(open_report, tmp_path):
    raster = write_raster(tmp_path / "in.tif", make_test_image(1))
    source = run_job(tmp_path, input=raster, output=tmp_path / "source.zarr")
    cities = source.read_columns("substructures", "id", "row", "col", "LR")
    best = {name: values[cities["LR"].argmax()] for name, values in cities.items()}
    page = open_report(run_job(tmp_path, input=raster, zones={"store": tmp_path / "source.zarr", "min_area": 30}))
    page.mouse.move(*get_screen_position(page, "#map-zones", (best["row"] + 0.5) / 90, (best["col"] + 0.5) / 110))
    expect(page.locator("#map-zones .tooltip")).to_contain_text(f"{best['id']}Rank 1 · LR {best['LR']:,}")
