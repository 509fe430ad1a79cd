import io

import geopandas
import numpy as np
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

import livingness
from livingness.rendering.colormaps import create_depth_palette
from tests.report.conftest import browser  # noqa: F401
from tests.support.firefox import launch_firefox
from tests.support.helpers import write_raster
from tests.viewer.client import IMAGE

# ruff: noqa: F811 (fixtures are imported)

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

ZONE_NAME = "<img src=x onerror=alert(1)>"
ROW, COL = 150, 260
CENTERED_VIEW = f"#view=3,{ROW},{COL}&overlays=none"


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """Two steps, which have different depths above 0 at (`ROW`, `COL`)."""
    directory = tmp_path_factory.mktemp("page")
    depth = livingness.score(IMAGE, detail=True).depth.values
    for year, level in ((2000, 1), (2010, 2)):
        offset = np.array([ROW, COL]) - np.argwhere(depth == level)[(depth == level).sum() // 2]
        write_raster(directory / f"{year}.tif", np.roll(IMAGE, offset, (0, 1)))
    zones = geopandas.GeoDataFrame({"name": [ZONE_NAME]}, geometry=[shapely.box(11.5, 48, 13.5, 49)], crs=4326)
    zones.to_file(directory / "zones.geojson")
    job = {"input": directory / "{year}.tif", "series": {"year": [2000, 2010]}, "output": directory / "s.zarr"}
    return livingness.run(job | {"zones": {"path": directory / "zones.geojson", "id": "name"}})


@pytest.fixture(scope="module")
def viewer(series):
    with series.explore() as viewer:
        yield viewer


@pytest.fixture
def open_page(browser, viewer):
    """Open the viewer at a URL fragment. Fail on console output, a request elsewhere, or horizontal overflow."""
    pages, violations = [], []

    def open_fragment(fragment="", width=1000, height=700):
        pages.append(page := browser.new_page(viewport={"width": width, "height": height}))
        page.set_default_timeout(120_000)
        page.on("console", lambda message: violations.append(message.text))
        page.on("pageerror", lambda error: violations.append(str(error)))
        page.on(
            "request", lambda request: request.url.startswith((viewer.url, "data:")) or violations.append(request.url)
        )
        page.goto(viewer.url + fragment)
        page.wait_for_selector("body.ready")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        return page

    yield open_fragment
    for page in pages:
        page.close()
    assert violations == []


def get_map_center(page):
    box = page.locator("#map").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def read_color(png, x, y):
    return Image.open(io.BytesIO(png)).convert("RGB").getpixel((round(x), round(y)))


def get_expected(series, label):
    """Return the color and the chain's ids at (`ROW`, `COL`) in the step `label`."""
    ids = series.steps[label].chain_at_pixel(ROW, COL).index
    return tuple(create_depth_palette(series.series["I"].max())[len(ids), :3]), [str(each) for each in ids]


def test_a_selection_survives_mouse_movement_and_a_reload(series, open_page):
    page = open_page(CENTERED_VIEW)
    (x, y), (color, ids) = get_map_center(page), get_expected(series, "2010")
    assert read_color(page.screenshot(), x, y) == color
    expect(page.locator("#coordinates")).to_have_text("48.495°N, 12.605°E")
    expect(page.locator("#scale")).to_have_text("10 km")
    assert page.locator("#scale").bounding_box()["width"] == pytest.approx(10 / 0.739 * 8, abs=1)
    page.mouse.click(x, y)
    expect(page.locator("tbody button")).to_have_text(ids)
    page.locator("tbody button").first.press("Enter")
    page.mouse.move(x + 90, y + 1)
    for _ in range(2):
        expect(page.locator("tr.selected button")).to_have_text(ids[0])
        expect(page.locator("path.outline")).to_have_count(2)
        page.reload()


def test_the_slider_and_the_swipe_choose_the_step(series, open_page):
    page = open_page(f"{CENTERED_VIEW}&compare=2000&swipe=0.7")
    x, y = get_map_center(page)
    assert read_color(page.screenshot(), x, y) == get_expected(series, "2010")[0]
    page.locator("#swipe-handle").drag_to(page.locator("#map"), target_position={"x": 100, "y": 300})
    color, ids = get_expected(series, "2000")
    assert read_color(page.screenshot(), x, y) == color
    page.mouse.click(x, y)
    expect(page.locator("tbody button")).to_have_text(ids)
    page.select_option("#compare", "")
    expect(page.locator("tbody button")).to_have_text(get_expected(series, "2010")[1])
    page.locator("#step").press("ArrowLeft")
    expect(page.locator("tbody button")).to_have_text(ids)
    assert "step=2000" in page.url


def test_on_a_phone_names_stay_text_and_the_panel_leaves_the_selection_visible(open_page):
    page = open_page("", 360, 700)
    expect(page.locator(".map-label span", has_text=ZONE_NAME)).to_be_visible()
    page.fill("#query", "12.605 48.495")
    page.press("#query", "Enter")
    expect(page.locator("#selection summary")).to_have_text(f"Zones: {ZONE_NAME}")
    expect(page.locator("path.marker").first).to_be_in_viewport(ratio=1)
    assert page.locator("#map").bounding_box()["height"] > 250


def test_firefox_draws_the_map_and_keeps_a_selection(series, viewer, tmp_path):
    with launch_firefox(tmp_path) as page:
        page.open_url(f"{viewer.url}{CENTERED_VIEW}&compare=2000&swipe=0.2")
        page.wait_until("document.body.classList.contains('ready')")
        (x, y), (color, ids) = page.get_center("#map"), get_expected(series, "2000")
        assert read_color(page.capture_png(), x, y) == color
        page.move_mouse(x, y, click=True)
        page.wait_until("document.querySelector('path.outline')")
        page.move_mouse(x + 90, y + 1)
        assert page.evaluate("[...document.querySelectorAll('tbody button')].map(each => each.textContent)") == ids
        assert page.errors == []
