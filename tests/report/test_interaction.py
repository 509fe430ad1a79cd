"""Selection, printing, patches, sections, trends and accessibility of the report, in Chromium and Firefox."""

import json
import re

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from playwright.sync_api import expect
from scipy import ndimage

import livingness
from livingness.rendering.colormaps import UNRANKED_COLORS, create_depth_palette
from livingness.report import analyses, maps, zones
from livingness.report import page as report_page
from tests.report.pages import (
    MARKUP,
    decode_png,
    get_screen_color,
    get_screen_position,
    read_pdf_texts,
    read_table,
    render_pdf_page,
)
from tests.support.firefox import launch_firefox
from tests.support.helpers import DEGREE_TRANSFORM, make_test_image, write_raster

pytestmark = pytest.mark.slow

IMAGE = make_test_image(5, (200, 300))
TINY_ZONE_COUNT = 60


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A result with names, analyses and zones, of which the last is partial and fills the eastern tenth."""
    directory = tmp_path_factory.mktemp("interaction")
    boxes = {"west": (0, 0, 130, 200), "middle": (130, 0, 270, 200), "east": (270, 0, 400, 200)}
    boxes |= {f"tiny {index}": (2 * index, 0, 2 * index + 1, 1) for index in range(TINY_ZONE_COUNT)}
    geometries = [shapely.box(*DEGREE_TRANSFORM * box[:2], *DEGREE_TRANSFORM * box[2:]) for box in boxes.values()]
    geopandas.GeoDataFrame({"name": list(boxes)}, geometry=geometries, crs=4326).to_file(directory / "zones.gpkg")
    job = {"input": write_raster(directory / "in.tif", IMAGE), "zones": {"path": directory / "zones.gpkg"}}
    result = livingness.run(job | {"output": directory / "out.zarr"})
    table = result.substructures(level=1, decomposable=True)
    is_inside = (table[["row_min", "col_min"]] > 0).all(axis=1) & (table["row_max"] < 199) & (table["col_max"] < 299)
    rows, cols = np.nonzero(result.mask(level=1).values)
    city = table[is_inside].nlargest(1, "LR").iloc[0]
    index = next(
        index
        for index in np.argsort(np.hypot(rows - city["row"], cols - city["col"]))
        if result.chain_at_pixel(rows[index], cols[index]).index[0] == city.name
    )
    lon, lat = result.store.georef.to_lonlat(rows[index], cols[index])
    result.cities(pandas.DataFrame({"name": [MARKUP], "population": [1e6], "lon": [lon], "lat": [lat]}))
    result.upwrite()
    return result


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    """Its maps are reduced to cells of 4 pixels a side, so it has patches."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(maps, "MAX_CELLS", IMAGE.size // 16)
        return result.report(tmp_path_factory.mktemp("report") / "report.html")


def test_selected_city_stays_after_mouse_movement_and_shows_every_pixel(open_report, result, report):
    page = open_report(report)
    page.locator("#city-ranking button").click()
    card = page.locator("#map-levels .tooltip")
    expect(card.locator("div").first).to_have_text(MARKUP)
    text, box = card.inner_text(), page.locator("#map-levels .map").bounding_box()
    for x in (box["x"] + 100, box["x"] + 101, box["x"] + 300, box["x"] - 5, box["x"] - 200):
        page.mouse.move(x, box["y"] + box["height"] / 2)
        assert card.is_visible()
        assert card.inner_text() == text
    assert page.locator("img[src=x]").count() == 0

    page.keyboard.press("Escape")
    expect(card).to_be_hidden()
    page.wait_for_function("[...document.images].every(image => image.complete)")
    screenshot, extent = decode_png(page.screenshot()), page.locator("#map-levels .hatching").bounding_box()
    rows, cols = np.indices(IMAGE.shape)
    x, y = extent["x"] + (cols + 0.5) * extent["width"] / 300, extent["y"] + (rows + 0.5) * extent["height"] / 200
    is_visible = (abs(x - box["x"] - box["width"] / 2) < 200) & (abs(y - box["y"] - box["height"] / 2) < 150)
    expected = create_depth_palette(result.I)[result.depth.values[is_visible], :3]
    assert len(np.unique(expected, axis=0)) > 2
    np.testing.assert_array_equal(screenshot[y[is_visible].astype(int), x[is_visible].astype(int)], expected)


def test_selected_zone_stays_until_another_is_clicked(open_report, report):
    page = open_report(report)
    page.locator("#zone-ranking").get_by_role("button", name="middle").click()
    title = page.locator("#map-zones .tooltip div").first
    west_position = get_screen_position(page, "#map-zones", 0.7, 0.3)
    page.mouse.move(*west_position, steps=3)
    expect(title).to_have_text("middle")
    expect(page.locator("#zone-table .selected bdi")).to_have_text("middle")
    page.mouse.click(*west_position)
    expect(title).to_have_text("west")
    page.get_by_role("button", name="Clear the selection").click()
    expect(title).to_be_hidden()


def assert_zones_are_printed_whole(pdf):
    texts = read_pdf_texts(pdf)
    image = render_pdf_page(pdf, next(index for index, text in enumerate(texts) if "Not ranked" in text))
    labels, _ = ndimage.label((np.abs(image - np.array(UNRANKED_COLORS["partial"])) < 4).all(axis=2))
    rows, cols = max(ndimage.find_objects(labels), key=lambda slices: slices[0].stop - slices[0].start)
    expected_ratio = 30 * np.cos(np.radians(49)) / 200
    assert (cols.stop - cols.start) / (rows.stop - rows.start) == pytest.approx(expected_ratio, rel=0.08)
    table_texts = [text for text in texts if re.search(r"tiny \d", text)]
    assert len(table_texts) > 1
    assert all(re.search(r"Zone +Rank", text) for text in table_texts)


def test_print_keeps_map_bounds_and_repeats_table_header(open_report, report):
    page = open_report(report, width=1280)
    extent = page.locator("#map-zones .hatching").bounding_box()
    assert_zones_are_printed_whole(page.pdf(format="A4"))
    assert page.locator("#map-zones .hatching").bounding_box() == pytest.approx(extent, abs=1)


def test_firefox_keeps_selection_and_prints_whole_map(report, tmp_path):
    with launch_firefox(tmp_path) as page:
        page.open_url(report.as_uri())
        page.wait_until("document.querySelector('body.ready')")
        page.move_mouse(*page.get_center("#city-ranking button"), click=True)
        x, y = page.get_center("#map-levels .map")
        for offset in (0, 1, -150):
            page.move_mouse(x + offset, y + 100)
        assert page.evaluate("document.querySelector('#map-levels .tooltip:not([hidden]) div').textContent") == MARKUP
        pdf = page.print_pdf()
        assert page.errors == []
    assert_zones_are_printed_whole(pdf)


def test_phone_card_is_below_map_and_summary_is_on_first_screen(open_report, report):
    page = open_report(report, width=360, has_touch=True, is_mobile=True)
    expect(page.locator("#zone-ranking")).to_be_in_viewport(ratio=1)
    page.locator("#city-ranking button").tap()
    card, map_element = page.locator("#map-levels .tooltip"), page.locator("#map-levels .map")
    for element in (card, map_element):
        expect(element).to_be_in_viewport(ratio=0.99)
    assert card.bounding_box()["y"] >= map_element.bounding_box()["y"] + map_element.bounding_box()["height"] - 1


def test_keyboard_selects_tree_dots_zones_and_section_rows(open_report, result, report):
    page = open_report(report)
    largest_id = str(result.substructures(decomposable=True)["area"].idxmax())
    for preceding, map_selector, expected in [
        ("#levels .scroll-container", "#map-levels", "Substructure "),
        ("#zone-table thead th:last-child button", "#map-zones", read_table(page, "#zone-table")[0][0]),
        ("section:has(h2:text('Shapes')) thead th:last-child button", "section:has(h2:text('Shapes'))", largest_id),
    ]:
        page.focus(preceding)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator(f"{map_selector} .tooltip")).to_contain_text(expected)
        expect(page.locator(f"{map_selector} .selection-outline")).to_be_in_viewport()


def test_section_map_has_key_and_zooms_to_row(open_report, report):
    page = open_report(report)
    section = page.locator("section:has(h2:text('Shapes'))")
    expect(section.locator(".key")).to_contain_text("Ellipse of level 1")
    width = section.locator(".hatching").bounding_box()["width"]
    section.locator("tbody tr").last.click()
    extent, outline = section.locator(".hatching").bounding_box(), section.locator(".selection-outline").bounding_box()
    assert extent["width"] > 1.5 * width
    longitude = float(section.locator("tr.selected td").nth(-2).inner_text())
    center_fraction = (outline["x"] + outline["width"] / 2 - extent["x"]) / extent["width"]
    assert 10 + 3 * center_fraction == pytest.approx(longitude, abs=0.01)


def test_forced_dark_theme_leaves_charts_on_a_light_background(open_report, report):
    page = open_report(report, color_scheme="dark", forced_colors="active")
    assert get_screen_color(page, 2, 2) == (0, 0, 0)
    assert np.median(decode_png(page.locator("#rank-size img").first.screenshot())) > 240


def test_map_of_many_cells_has_no_seam(open_report, monkeypatch):
    monkeypatch.setattr(zones, "MAX_ROWS", 47)
    page = open_report(livingness.score(np.ones((77, 91)), detail=True, zones={"cell": 7}).store)
    image = decode_png(page.locator("#map-zones .hatching").screenshot())[100:-40, 60:-5]
    assert (image == UNRANKED_COLORS["not decomposable"]).all()


def test_names_and_truncation_are_marked_and_absent_names_give_substructures(report, korea, korea_report):
    assert "Natural cities with the highest" in report.read_text()
    html = korea_report.read_text()
    assert not re.search("natural cit", html, re.IGNORECASE)
    rows = re.findall(r'class="link" data-substructure="(\d+)">(.*?)</th>', html, re.DOTALL)
    table = livingness.open(korea).substructures().loc[[int(row_id) for row_id, _ in rows]]
    is_on_edge = table.eval("row_min == 0 or col_min == 0 or row_max == 2399 or col_max == 1919").tolist()
    assert ["truncated" in cell for _, cell in rows] == is_on_edge
    assert set(is_on_edge) == {False, True}


def test_patches_are_dropped_to_keep_page_size(result, report, tmp_path, monkeypatch):
    def count_patches(path):
        return len(json.loads(re.search(r'id="data">(.*?)</script>', path.read_text())[1])["patches"])

    monkeypatch.setattr(maps, "MAX_CELLS", IMAGE.size // 16)
    monkeypatch.setattr(report_page, "MAX_PAGE_BYTES", report.stat().st_size - 1000)
    smaller_report = result.report(tmp_path / "smaller.html")
    assert (count_patches(report), count_patches(smaller_report)) == (2, 1)
    assert smaller_report.stat().st_size <= report_page.MAX_PAGE_BYTES


def test_series_sorts_decimals_lists_zone_scores_and_shows_earlier_analyses(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(analyses, "MAX_STEPS_PER_ANALYSIS", 1)
    raster = write_raster(tmp_path / "in.tif", make_test_image(1)[:, :90])
    job = {"input": raster, "series": {"floor": [0.5, 0, 0.25]}, "zones": {"cell": 90}}
    series = livingness.run(job | {"output": tmp_path / "floors.zarr"})
    first, second, _ = series.steps.values()
    first.upwrite()
    second.upwrite()
    page = open_report(livingness.open(tmp_path / "floors.zarr").store)
    page.click("#step-table thead button:text-is('floor')")
    assert page.locator("#step-table bdi").all_inner_texts() == ["0", "0.25", "0.5"]
    assert read_table(page, "#zone-step-table") == [["0_0", *(f"{step.LR:,}" for step in series.steps.values())]]
    assert page.inner_text("#analysis-1 h2") == "Shapes · 0"
    assert "also stored for 1 other step: 0.5." in page.inner_text("#analysis-1 .notice")

    chart, readout = page.locator(".trend").first, page.locator(".trend-readout").first
    chart.hover(position={"x": 5, "y": 50})
    expect(readout).to_contain_text(f"0.5: LR {first.LR:,}")
    chart.focus()
    page.keyboard.press("ArrowRight")
    expect(readout).to_contain_text(f"0: LR {second.LR:,}")
    assert "<h1><bdi>floors · floor 0.5</bdi>" in first.report(tmp_path / "step.html").read_text()
