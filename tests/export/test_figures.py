"""Figures for a paper, read back from their files."""

import logging
import re
from xml.etree import ElementTree

import numpy as np
import pandas
import pyproj
import pytest
from matplotlib.figure import Figure
from PIL import Image
from rasterio.transform import Affine

import livingness
from livingness import InputError
from livingness.export import figure_requests
from livingness.query.change_map import CHANGE_CATEGORIES
from livingness.query.filters import SubstructureFilter
from livingness.rendering.colormaps import BACKGROUND_COLOR, get_level_colors
from livingness.rendering.map_frame import MapFrame, configure_axes, draw_scale_bar
from livingness.rendering.map_labels import Label, LabelLayout, LabelStyle
from tests.export.cases import IMAGE, ZONE_NAMES, run_image_job, run_series_job, score_image, score_with_zones


def read_svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def count_pixels(path, colors):
    """Return the number of pixels of the PNG at `path`, above its legend, that have each of `colors`."""
    with Image.open(path) as image:
        map_image = image.convert("RGB").crop((0, 0, image.width, image.height - 220))
    counts = {color: count for count, color in map_image.getcolors(1 << 24)}
    return np.array([counts.get(tuple(color), 0) for color in colors])


def test_level_figure_has_borders_names_legend_and_scale_bar(result, tmp_path):
    texts = read_svg_texts(result.export(tmp_path / "a.svg"))
    expected = {"North Korea", "South Korea", "Level", "1", "5", "100 km at 38°N", "128°E", "Borders: Natural Earth"}
    assert expected <= set(texts)


def test_level_figure_has_true_lit_share_and_deepest_level(result, tmp_path):
    counts = count_pixels(result.export(tmp_path / "a.png", "levels"), [BACKGROUND_COLOR, *get_level_colors(5)])
    assert counts[1:].sum() / counts.sum() == pytest.approx((result.depth.values > 0).mean(), rel=0.08)
    assert counts[-1] > 100


def test_pdf_is_reproducible_and_has_no_type_3_font(result, tmp_path):
    first, second = (result.export(tmp_path / name, bbox=(126.5, 37, 127.5, 38)) for name in ("a.pdf", "b.pdf"))
    assert first.read_bytes() == second.read_bytes()
    assert b"/CIDFontType2" in first.read_bytes()
    assert b"/Type3" not in first.read_bytes()


def test_zone_figure_labels_scores_and_keeps_names_as_text(result, tmp_path):
    texts = read_svg_texts(result.export(tmp_path / "korea.svg", "zones", bbox=(125, 34, 130, 37.5)))
    assert {"South Korea", "LR 13,824", "Own LR"} <= set(texts)
    assert "North Korea" not in texts
    texts = read_svg_texts(score_with_zones(tmp_path).export(tmp_path / "a.svg", "zones"))
    assert {ZONE_NAMES[0], "partial", "not decomposable"} <= set(texts)
    assert ZONE_NAMES[3] not in texts


def test_city_names_are_text_and_missing_glyphs_give_one_warning(tmp_path, caplog):
    result, name = run_image_job(tmp_path), "$x^$ <b>\U000323af"
    lon, lat = result.store.georef.to_lonlat(*np.unravel_index(IMAGE.argmax(), IMAGE.shape))
    result.cities(pandas.DataFrame({"name": [name], "population": [1], "lon": [lon], "lat": [lat]}))
    with caplog.at_level(logging.WARNING):
        assert {name, "Places: a table"} <= set(read_svg_texts(result.export(tmp_path / "a.svg")))
        assert not caplog.records
        result.export(tmp_path / "a.pdf")
    assert [name[-1] in message for message in caplog.messages] == [True]


def test_series_has_panel_for_each_step_and_comparison(tmp_path, monkeypatch):
    series = run_series_job(tmp_path)
    assert {"2001", "2002: not decomposable", "2003"} <= set(read_svg_texts(series.export(tmp_path / "a.svg")))
    assert "Not ranked" in read_svg_texts(series.export(tmp_path / "zones.svg", "zones"))
    with pytest.raises(InputError, match="Run `livingness change "):
        series.export(tmp_path / "change.svg", "change")
    series.change()
    texts = read_svg_texts(series.export(tmp_path / "change.svg", "change"))
    assert {"2001 to 2002", "2002 to 2003", *(label for label, _ in CHANGE_CATEGORIES.values())} <= set(texts)
    monkeypatch.setattr(figure_requests, "MAX_STEPS", 2)
    with pytest.raises(InputError, match=r"at most 2 steps.*steps/2003"):
        series.export(tmp_path / "b.pdf")


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (Affine(0.01, 0, 10, 0, 0.01, 60), "EPSG:4326"),
        (Affine(500, 0, 1e6, 0, -500, 8e6), "EPSG:3857"),
        (Affine(500, 0, 4e5, 0, -500, 5e6) * Affine.rotation(20), "EPSG:32633"),
    ],
    ids=["south-up", "mercator", "rotated"],
)
def test_scale_bar_has_its_stated_ground_length(tmp_path, transform, crs):
    frame = MapFrame.from_selection(score_image(tmp_path, IMAGE, transform, crs).store.georef, SubstructureFilter())
    configure_axes(axes := Figure().subplots(), frame)
    bar = draw_scale_bar(axes, frame)
    x, y, width = np.mean(axes.get_xlim()), np.mean(axes.get_ylim()), bar.size_bar.get_children()[0].get_width()
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform([x, x + width], [y, y])
    kilometers = float(re.match(r"(\d+) km", bar.txt_label.get_text())[1])
    assert pyproj.Geod(ellps="WGS84").line_length(lon, lat) == pytest.approx(1000 * kilometers, rel=0.005)


def test_bbox_across_antimeridian_joins_both_ends_of_global_grid(tmp_path):
    result = score_image(tmp_path, IMAGE[:, :90], Affine(4, 0, -180, 0, -1, 45))
    axes = result.plot(Figure().subplots(), bbox=(140, -30, -160, 10))
    assert axes.get_xlim() == (140, 200)
    is_lit = np.hstack([(image.get_array()[..., :3] != BACKGROUND_COLOR).any(axis=2) for image in axes.images])
    np.testing.assert_array_equal(is_lit, np.roll(result.depth.values, 10, axis=1)[35:75, :15] > 0)
    texts = read_svg_texts(result.export(tmp_path / "a.svg", bbox=(140, -30, -160, 10)))
    assert {"Australia", "180°", "170°W"} <= set(texts)


def test_figure_without_crs_or_pixels(tmp_path):
    texts = read_svg_texts(livingness.score(IMAGE, detail=True).export(tmp_path / "array.svg"))
    assert {"20 pixels", "Column"} <= set(texts)
    path = run_image_job(tmp_path, pixels=False).export(tmp_path / "centroids.png", "levels")
    assert count_pixels(path, [BACKGROUND_COLOR])[0] > 1e6


def test_labels_neither_overlap_nor_leave_axes():
    axes = Figure((3, 2)).subplots()
    labels = [
        Label(f"Place {index}", *point, True) for index, point in enumerate(np.random.default_rng(0).random((40, 2)))
    ]
    LabelLayout(axes, axes.transAxes).add_labels(labels, LabelStyle("black", "white", 7), 40)
    boxes = [text.get_window_extent() for text in axes.texts]
    assert 5 < len(boxes) < 40
    assert all(box.count_overlaps(boxes) == 1 and axes.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_plot_of_bbox_is_not_titled_with_whole_raster_scores(result):
    bbox = (126, 36.5, 128, 38)
    assert result.plot(Figure().subplots()).get_title().startswith("LR 57,059 (")
    title = result.plot(Figure().subplots(), bbox=bbox).get_title()
    assert title == f"{len(result.substructures(bbox=bbox)):,} substructures centred in this box"
