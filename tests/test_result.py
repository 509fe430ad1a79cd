"""`Result`, on small images whose scores the whole-image reference gives."""

import gc
import inspect
import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from rasterio import Affine

import livingness
from livingness import InputError, Scores
from tests.export.cases import (
    IMAGE,
    ZONE_NAMES,
    paint_reference,
    run_constant_job,
    run_image_job,
    run_series_job,
    score_image,
    score_with_zones,
)
from tests.support.helpers import ROOT, make_test_image
from tests.support.reference import Reference

REFERENCE = Reference(IMAGE)
DEEPEST = max(REFERENCE.regions, key=lambda region: region.level)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return score_image(tmp_path_factory.mktemp("result"))


def render_plot(result, **filters):
    axes = result.plot(Figure().subplots(), **filters)
    axes.figure.draw_without_rendering()
    return axes


def test_result_has_every_field_of_scores(result):
    expected = replace(livingness.score(IMAGE), valid_area=result.valid_area)
    assert Scores(**{field.name: getattr(result, field.name) for field in fields(Scores)}) == expected
    assert "LR" in dir(result)
    assert not hasattr(result, "lr")


def test_opening_a_result_imports_no_large_library(korea):
    code = (
        "import sys, livingness;"
        "print(livingness.open(sys.argv[1]), {'pandas', 'matplotlib', 'xarray', 'numba'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", code, korea], capture_output=True, text=True, check=True).stdout
    assert output == f"<Result {korea}: LR=57059 S=8863 D=54 I=5 V=270 L=39487> set()\n"


def test_html_repr_escapes_names_and_shows_zone_status(tmp_path):
    html = score_with_zones(tmp_path)._repr_html_()
    assert "@city &lt;b&gt;&amp;é" in html
    assert ZONE_NAMES[2] not in html
    assert all(text in html for text in ("not_decomposable", "partial", f"{REFERENCE.scores['LR']:,}"))


@pytest.mark.parametrize(("value", "message"), [(1, "not decomposable"), (np.nan, "no valid pixel")])
def test_unscored_result_shows_its_status(value, message, tmp_path):
    result = run_constant_job(tmp_path, value)
    for text in (repr(result), result._repr_html_(), render_plot(result).get_title().lower()):
        assert message in text
        assert "LR" not in text
    assert result.polygons().empty
    assert result.chain_at_pixel(3, 3).empty
    assert not result.mask().any()


def test_rasters_are_lazy_and_georeferenced(result):
    assert result.depth.chunks is not None
    assert result.label.rio.crs.to_epsg() == 4326
    np.testing.assert_array_equal(result.depth, REFERENCE.depth)
    np.testing.assert_array_equal(result.label, REFERENCE.label)
    assert result.grid["LR"].sum() == REFERENCE.scores["LR"]


def test_in_memory_store_is_freed_with_its_last_lazy_array():
    result = livingness.score(IMAGE, detail=True)
    directory, top_half, mask = result.store.directory, result.label[:45], result.mask(level=1)
    del result
    gc.collect()
    np.testing.assert_array_equal(top_half, REFERENCE.label[:45])
    del top_half
    gc.collect()
    np.testing.assert_array_equal(mask, REFERENCE.depth > 0)
    del mask
    gc.collect()
    assert not directory.exists("zarr.json")


def test_filter_mask_includes_descendants(result):
    np.testing.assert_array_equal(result.mask(level=2), REFERENCE.depth >= 2)
    label, _ = paint_reference(REFERENCE, lambda region: region.decomposable)
    np.testing.assert_array_equal(result.mask(decomposable=True, bbox=(10.2, 49.5, 12, 51)), label[:50, 20:] > 0)


def test_substructure_mask_is_cropped_to_its_bounding_box(result):
    for region in (DEEPEST, DEEPEST.parent, min(REFERENCE.regions, key=lambda region: len(region.rows))):
        mask, top, left = result.mask(region.id), region.rows.min(), region.cols.min()
        np.testing.assert_array_equal(np.nonzero(mask.values), (region.rows - top, region.cols - left))
        assert mask.rio.transform().almost_equals(Affine(0.01, 0, 10 + left / 100, 0, -0.01, 50 - top / 100))
        assert mask.rio.crs.to_epsg() == 4326
    with pytest.raises(InputError, match="Ids run from 1"):
        result.mask(0)


@pytest.mark.parametrize(
    ("transform", "crs"),
    [(Affine(0.01, 0, 200, 0, 0.01, 50), "EPSG:4326"), (Affine(400, 300, 3e5, 300, -400, 6e6), "EPSG:32633")],
)
def test_chain_lists_containing_substructures_from_level_1(transform, crs, tmp_path):
    result, row, col = score_image(tmp_path, IMAGE, transform, crs), DEEPEST.rows[0], DEEPEST.cols[0]
    lon, lat = result.store.georef.to_lonlat(row - 0.4, col + 0.4)
    expected_ids = [region.id for region in REFERENCE.regions if ((region.rows == row) & (region.cols == col)).any()]
    chain = result.chain((lon + 180) % 360 - 180, lat)
    assert chain.index.tolist() == expected_ids
    assert chain["level"].tolist() == list(range(1, DEEPEST.level + 1))
    assert result.mask(DEEPEST.id).sum() == len(DEEPEST.rows)
    with pytest.raises(InputError, match="off the raster"):
        result.chain(lon + 5, lat)


@pytest.mark.parametrize("name", ["mask", "substructures", "polygons", "centroids", "plot", "export"])
def test_filters_are_explicit_keywords_and_a_misspelled_one_raises_input_error(result, name):
    method = getattr(result, name)
    assert list(inspect.signature(method).parameters)[-4:] == ["level", "min_area", "decomposable", "bbox"]
    with pytest.raises(InputError, match=r"no filter levels\. The filters are level, min_area, decomposable, bbox"):
        method(levels=2)


def test_chain_by_longitude_requires_a_crs():
    with pytest.raises(InputError, match="no CRS"):
        livingness.score(IMAGE, detail=True).chain(10, 50)


def test_tables_are_indexed_by_their_keys(result, tmp_path):
    assert result.level_table.loc[2, ["D", "S", "LR"]].tolist() == REFERENCE.compute_levels()[1]
    assert result.substructures().loc[DEEPEST.id, "parent"] == DEEPEST.parent.id
    assert result.centroids(level=DEEPEST.level).geometry[DEEPEST.id].x == pytest.approx(
        10.005 + DEEPEST.cols.mean() / 100
    )
    assert score_with_zones(tmp_path).zones.loc[ZONE_NAMES[0], "LR"] == REFERENCE.scores["LR"]


def test_series_has_steps_and_plots_unscored_steps_as_gaps(tmp_path):
    result, first_LR, last_LR = (
        run_series_job(tmp_path),
        REFERENCE.scores["LR"],
        Reference(make_test_image(4)).scores["LR"],
    )
    assert [step.LR for step in result.steps.values()] == [first_LR, 0, last_LR]
    assert result.series["LR"].isna().tolist() == [False, True, False]
    assert result.zones.loc[("2002", "0_0"), "status"] == "not_decomposable"
    assert result.steps["2001"].local["partial"].values.tolist() == [[False, True], [True, True]]
    assert "a series of 3 steps" in result._repr_html_()
    axes = render_plot(result)
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), [first_LR, np.nan, last_LR])
    assert [text.get_text() for text in axes.get_legend().texts] == ["LR", "not decomposable"]
    with pytest.raises(InputError, match=r"steps\['2001'\]"):
        _ = result.LR


def test_plot_is_the_georeferenced_level_map(result):
    axes = render_plot(result)
    assert axes.images[0].get_array()[DEEPEST.rows[0], DEEPEST.cols[0]].tolist() == [226, 32, 40, 255]
    assert (*axes.get_xlim(), *axes.get_ylim()) == pytest.approx((10, 11.1, 49.1, 50))
    assert len(axes.get_legend().texts) == DEEPEST.level


def test_plot_without_pixels_shows_centroids(tmp_path):
    axes = render_plot(run_image_job(tmp_path, pixels=False), level=1)
    assert len(axes.collections[0].get_offsets()) == REFERENCE.root.children


def test_signatures_can_be_inspected_though_their_types_are_not_imported():
    """Without `from __future__ import annotations`, `inspect` evaluates names imported under TYPE_CHECKING."""
    assert "client" in inspect.signature(livingness.run).parameters
    assert "self" in inspect.signature(livingness.Result.polygons).parameters
    sources = {path: path.read_text("utf-8") for path in ROOT.glob("pipeline/livingness/**/[!_]*.py")}
    guarded_paths = [path for path, text in sources.items() if "if TYPE_CHECKING:" in text]
    assert guarded_paths
    assert [path for path in guarded_paths if "from __future__ import annotations" not in sources[path]] == []
