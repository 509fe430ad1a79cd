"""The figures in docs/findings.md."""

import numpy as np
import pytest
import xarray

import livingness
from tests.support.helpers import ROOT, get_test_data_path

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
FIGURES = ("light", "dark")
PLACES = {
    "Benelux, colour cut": ("night/picture_benelux_rgb.tif", None),
    "Stockholm, colour cut": ("night/picture_stockholm_rgb.tif", None),
    "Benelux, equal box": ("night/picture_europe_red.tif", (2.5, 49.4, 7.3, 53.6)),
    "Stockholm, equal box": ("night/picture_europe_red.tif", (15.1, 57.2, 21.0, 61.4)),
}
RASTERS = {
    "Korea, VIIRS": "sample/korea_viirs.tif",
    "China, VIIRS": "night/viirs_china_2025.tif",
    "California 2020, Black Marble": "night/vnp46a4_california/vnp46a4_california_2020.tif",
    "Burundi, VIIRS, unmasked": "night/viirs_burundi_2016_01.tif",
    "Greece 2013, DMSP": "night/dmsp_greece/F182013.v4c_web.stable_lights.tif",
    "Athens, DMSP": "night/dmsp_athens_uint8.tif",
    "Benelux, picture": "night/picture_benelux_rgb.tif",
    "Stockholm, picture": "night/picture_stockholm_rgb.tif",
    "Europe, picture": "night/picture_europe_red.tif",
    "Daytime satellite scene": "formats/RGB.byte.tif",
}


def get_row_cells(name):
    return next(line for line in PAGE.splitlines() if line.startswith(f"| {name} |")).strip("| ").split(" | ")[1:]


@pytest.mark.parametrize("name", PLACES)
def test_benelux_and_stockholm_score_as_the_page_says(name):
    path, bbox = PLACES[name]
    light, dark = (
        livingness.score(get_test_data_path(path), bbox=bbox, figure=figure, detail=True) for figure in FIGURES
    )
    figures = (light.valid_area, light.valid_pixels, light.LR, light.V, dark.LR, dark.V)
    assert get_row_cells(name) == [f"{figure:,.0f}" for figure in figures]


@pytest.mark.parametrize("name", RASTERS)
def test_counts_and_levels_are_as_the_page_says(name):
    results = [livingness.score(get_test_data_path(RASTERS[name]), figure=figure) for figure in FIGURES]
    figures = [(f"{each.S / each.valid_pixels:.2%}", f"{(each.D - 1) / each.S:.2%}", str(each.I)) for each in results]
    assert get_row_cells(name) == [f"{results[0].valid_pixels:,}", *figures[0], *figures[1]]


def test_the_conclusions_match_the_table():
    table = np.array([[float(cell.rstrip("%")) for cell in get_row_cells(name)[1:]] for name in RASTERS])
    assert f"Holds in {(table[:, [1, 4]] <= 2).sum()} of {2 * len(table)} cases" in PAGE
    light, dark = (table[:, [2, 5]] > 3).sum(axis=0)
    assert f"Holds for {light} of {len(table)} rasters with the light figure, and {dark} with the dark" in PAGE


def test_no_month_of_mumbai_has_more_than_three_levels():
    with xarray.open_dataset(get_test_data_path("night/viirs_mumbai_monthly.nc")) as months:
        levels = [livingness.score(month).I for month in months["unnamed"].values]
    assert (len(levels), max(levels), levels.count(0)) == (131, 3, 49)
