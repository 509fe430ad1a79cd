"""The report command, and the data behind the report's maps and charts."""

import base64
import zlib
from collections import Counter

import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure

import livingness
from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.rendering.colormaps import get_level_colors
from livingness.rendering.viewport import Viewport
from livingness.report import maps, substructures, write_report
from livingness.report.analyses import create_analysis_sections
from livingness.report.rank_size import RankSizeDistribution
from livingness.report.substructures import TopSubstructures
from livingness.report.trends import draw_scores
from livingness.store.reader import Store
from tests.rendering.images import decode_map_image
from tests.support.helpers import make_test_image, run_cli, write_raster


def max_pool(values, cell_size):
    values = np.pad(values, [(0, -length % cell_size) for length in values.shape])
    return values.reshape(len(values) // cell_size, cell_size, -1, cell_size).max(axis=(1, 3))


def test_cli_reads_only_the_store_and_prints_the_path(tmp_path):
    raster = write_raster(tmp_path / "in.tif", make_test_image(1))
    result = livingness.run({"input": raster, "output": tmp_path / "out.zarr"})
    raster.unlink()
    (target := tmp_path / "report.html").write_text("old")
    rejected = run_cli("report", tmp_path / "out.zarr", target)
    assert (rejected.returncode, target.read_text()) == (2, "old")
    assert "--overwrite" in rejected.stderr
    completed = run_cli("report", tmp_path / "out.zarr", target, "--overwrite")
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, f"{target}\n", "")
    assert f'id="score-LR">{result.LR:,}<' in target.read_text("utf-8")


def test_non_html_target_raises(korea_store, tmp_path):
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report(korea_store, tmp_path / "report.pdf")


def test_failed_report_leaves_no_file(tmp_path):
    livingness.run({"input": write_raster(tmp_path / "in.tif", make_test_image(1)), "output": tmp_path / "out.zarr"})
    (tmp_path / "out.zarr/pixels/label/c/0/0").write_bytes(b"damaged")
    with pytest.raises(livingness.InputError, match="pixels/label/c/0/0 does not match its checksum"):
        write_report(Store(Directory(str(tmp_path / "out.zarr"))), tmp_path / "reports/report.html")
    assert list((tmp_path / "reports").iterdir()) == []


def test_reduced_maps_keep_lit_share_deepest_level_and_all_centroids_across_chunks(korea_store, monkeypatch):
    monkeypatch.setattr(maps, "MAX_CELLS", 100_000)
    monkeypatch.setattr("livingness.query.substructures.TABLE_CHUNK_ROWS", 3000)
    top = TopSubstructures.from_store(korea_store).rows
    context = maps.render_maps(korea_store, Viewport.from_georef(korea_store.georef), top)
    assert context["cell_size"] == 7
    depth, label = korea_store.read_columns("pixels", "depth", "label").values()
    levels, deepest = decode_map_image(context["layers"]["levels"][0]), max_pool(depth, 7)
    is_lit = levels[..., 3] > 0
    assert is_lit.mean() == pytest.approx((depth > 0).mean(), rel=0.02)
    assert deepest[is_lit].all()
    assert set(map(tuple, levels[is_lit, :3])) == set(map(tuple, get_level_colors(5)))

    table = korea_store.read_columns("substructures", "row", "col", "parent")
    centroids = np.zeros(depth.shape, bool)
    centroids[(table["row"] + 0.5).astype(int), (table["col"] + 0.5).astype(int)] = True
    np.testing.assert_array_equal(
        decode_map_image(context["layers"]["centroids"][-1])[..., 3] > 0, max_pool(centroids, 7)
    )

    index_by_id, index_by_label = {row["id"]: index for index, row in enumerate(top, 1)}, [0]
    for child, parent in enumerate(table["parent"], 1):
        index_by_label.append(index_by_id.get(child, index_by_label[parent]))
    index_grid = np.frombuffer(zlib.decompress(base64.b64decode(context["tooltips"]["index_grid"])), "<u2")
    np.testing.assert_array_equal(index_grid, max_pool(np.array(index_by_label)[label], 7).ravel())


def test_reduced_source_image_has_true_lit_share_and_brightest_cell():
    image = np.tile(make_test_image(1), (1, 60)) ** 4
    store = livingness.score(image, detail=True).store
    overview, cell_size = store.read_columns("overview", "light")["light"], store.get_group_attrs("overview")["cell"]
    dimmed, mean = maps._dim_unlit_cells(store, overview, cell_size), np.float32(store.scores.mean)
    assert (overview > mean).mean() > 1.3 * store.scores.figure_share
    assert (dimmed > mean).mean() == pytest.approx(store.scores.figure_share, rel=0.02)
    assert dimmed.max() == image.max()


def test_top_substructures_are_selected_across_table_chunks(korea_store, monkeypatch):
    monkeypatch.setattr("livingness.query.substructures.TABLE_CHUNK_ROWS", 2000)
    monkeypatch.setattr(substructures, "MAX_TREE_NODES", 20)
    top = TopSubstructures.from_store(korea_store)
    table = korea_store.read_columns("substructures", "level", "LR", "area")
    assert [row["LR"] for row in top.tree] == sorted(table["LR"])[::-1][:20]
    assert {row["parent"] for row in top.tree} <= {0, *(row["id"] for row in top.tree)}
    assert [row["LR"] for row in top.cities[2]] == sorted(table["LR"][table["level"] == 2])[::-1][:5]
    assert [row["LR"] for row in top.cities[4]] == [68, 45, 24, 24]
    assert [row["area"] for row in top.cities[5]] == sorted(table["area"][table["level"] == 5])[::-1][:5]


def test_cities_of_an_earlier_step_do_not_link_to_the_shown_step(tmp_path):
    for year in (1, 2):
        write_raster(tmp_path / f"{year}.tif", make_test_image(year))
    series = livingness.run({"input": f"{tmp_path}/{{year}}.tif", "series": {"year": [1, 2]}, "output": tmp_path / "a"})
    lon, lat = series.steps["1"].store.georef.to_lonlat(*np.unravel_index(make_test_image(1).argmax(), (90, 110)))
    series.steps["1"].cities(pandas.DataFrame({"name": ["A"], "population": [1], "lon": [lon], "lat": [lat]}))
    store = livingness.open(tmp_path / "a").store
    assert create_analysis_sections(store.steps["1"])[0].tables[0].linked_ids[0] > 0
    assert create_analysis_sections(store, "2")[0].tables[0].linked_ids == [0]


def test_breaks_are_means_of_successive_heads():
    distribution = RankSizeDistribution.from_histogram(
        Counter({1: 75, 1000: 30, 1900: 12, 2100: 8}), 5, uses_sqrt_area=False
    )
    assert distribution.break_means == pytest.approx([557.4, 1392, 1980, 2100])
    assert distribution.head_counts == [50, 20, 8, 0]
    assert distribution.last_ranks.tolist() == [8, 20, 50, 125]
    assert RankSizeDistribution.from_histogram(Counter({1: 3, 25: 1}), 2, uses_sqrt_area=True).break_means == [2]


def test_trend_omits_unscored_steps_and_separates_partial_steps():
    axes = Figure().subplots()
    table = {
        "status": np.array(["scored", "not_decomposable", "scored", "empty"]),
        "LR": np.array([70, 0, 30, np.nan]),
        "partial": np.array([False, False, True, False]),
    }
    draw_scores(axes, np.arange(4), table, "LR", np.array([], int))
    complete_line, partial_line, unscored_markers = axes.lines
    np.testing.assert_array_equal(complete_line.get_ydata(), [70, np.nan, np.nan, np.nan])
    np.testing.assert_array_equal(partial_line.get_ydata(), [np.nan, np.nan, 30, np.nan])
    assert unscored_markers.get_xdata().tolist() == [1, 3]


def test_trend_line_breaks_at_pixel_size_change():
    axes = Figure().subplots()
    draw_scores(axes, np.arange(3), {"status": np.full(3, "scored"), "LR": np.array([7, 8, 9])}, "LR", np.array([2]))
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), [7, 8, np.nan, 9])
