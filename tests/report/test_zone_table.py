"""The report's zone table and zone colors, in a browser."""

from playwright.sync_api import expect

import livingness
from livingness.rendering.colormaps import SHADE_COUNT, ColorScale, to_css_colors
from livingness.rendering.viewport import Viewport
from livingness.report.zones import render_zones
from tests.support.helpers import KOREA, KOREA_ZONES


def test_table_shows_ranges_and_is_operated_by_keyboard(open_report):
    zones = {"path": KOREA_ZONES, "id": "name"}
    page = open_report(livingness.score(KOREA, detail=True, zones=zones, stability={"shift": 2}).store)
    titles = page.locator("#zone-table thead th").all_inner_texts()
    north = dict(zip(titles, page.locator("#zone-table tbody tr:last-child > *").all_inner_texts(), strict=True))
    assert "status varies: scored at 92% of offsets" in north["Zone"]
    assert [north[title] for title in titles[1:6]] == ["2", "2", "9,298", "0\N{EN DASH}9,385", "31%"]
    assert north["Part of whole image"] == "9.08%"
    assert page.locator("#zone-table .unranked").count() == 0
    page.locator("#zone-table tbody button").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#map-zones .tooltip")).to_contain_text("North Korea")


def test_zone_colors_are_in_proportion_to_LR(korea_store):
    shapes = render_zones(korea_store, Viewport.from_georef(korea_store.georef))["shapes"]
    palette = to_css_colors(ColorScale.from_linear_range(0, 1).colors)
    south, north = (palette.index(shape["fill"]) / (SHADE_COUNT - 1) for shape in shapes)
    assert south == 1 and abs(north - 9298 / 13824) < 0.1
