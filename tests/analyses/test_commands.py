"""The built-in analyses through the command line: their commands, exports and report sections."""

import json

import geopandas
import networkx
import numpy as np
import pytest
from rasterio.transform import Affine
from typer.testing import CliRunner

import livingness
from livingness import InputError
from livingness.analyses.registry import get_graph_readers, get_layer_readers
from livingness.cli.commands import app
from livingness.report.analyses import create_analysis_sections
from tests.analyses.stores import create_store
from tests.support.helpers import make_test_image, run_cli, write_raster

STORED_ANALYSES = ("upwrite", "corridors", "skeleton")
LAYER_READERS, GRAPH_READERS = get_layer_readers(), get_graph_readers()


def invoke_app(*arguments):
    """Run a command in this process, and return its standard output."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.slow
def test_each_command_prints_what_it_stored(tmp_path):
    store = create_store(tmp_path, make_test_image(1, (200, 200)), Affine(0.01, 0, -75, 0, -0.01, -30))
    path, scores = store.directory.url, store.scores
    assert json.loads(invoke_app("upwrite", path, "--json")) == {"substructures": scores.S, "signatures": scores.D - 1}
    lines = json.loads(
        invoke_app("corridors", path, "--bbox", "-75,-32,-73.5,-30", "--radius", 3, "--min-strength", 0, "--json")
    )
    assert [line["length"] for line in lines["corridors"]] == LAYER_READERS["corridors"](store)["length"].tolist() != []
    graph = json.loads(invoke_app("skeleton", path, "--nodes", 12, "--weight", "LR", "--json"))
    assert (graph["nodes"], graph["edges"]) == (12, len(GRAPH_READERS["skeleton"](store).edges))
    for name in STORED_ANALYSES:
        assert f"Stored in {path}/{name}" in invoke_app(name, path)

    table = store.read_columns("substructures")
    row = table["LR"].argmax()
    location = store.georef.to_lonlat(table["row_min"][row], table["first_col"][row])
    process = run_cli("similar", path, "--at", *location, "--level", table["level"][row], "--count", 1, "--json")
    search = json.loads(process.stdout)
    assert (search["place"]["id"], len(search["matches"])) == (row + 1, 1)
    first_match = invoke_app("similar", path, "--id", row + 1).splitlines()[2]
    assert first_match.split()[:2] == ["1", str(search["matches"][0]["id"])]


@pytest.mark.parametrize(
    ("what", "geometry_type", "row_count"),
    [("ellipses", "Polygon", 8863), ("signatures", "Point", 53), ("skeleton-nodes", "Point", 300)]
    + [(what, "LineString", None) for what in ("corridors", "skeleton")],
)
def test_each_layer_exports_as_geopackage(analyzed_store, tmp_path, what, geometry_type, row_count):
    invoke_app("export", analyzed_store.directory.url, tmp_path / "layer.gpkg", "--what", what)
    exported, expected = geopandas.read_file(tmp_path / "layer.gpkg"), LAYER_READERS[what](analyzed_store)
    assert (set(exported.geom_type), exported.crs.to_epsg()) == ({geometry_type}, 4326)
    assert len(exported) == (row_count or len(expected))
    assert set(exported) >= set(expected)


def test_skeleton_exports_as_gexf(analyzed_store, tmp_path):
    invoke_app("export", analyzed_store.directory.url, tmp_path / "skeleton.gexf", "--what", "skeleton")
    graph = networkx.read_gexf(tmp_path / "skeleton.gexf", int)
    assert set(map(frozenset, graph.edges)) == set(map(frozenset, GRAPH_READERS["skeleton"](analyzed_store).edges))
    assert sum(dict(graph.nodes(data="LR")).values()) == 57059


@pytest.mark.slow
def test_report_shows_each_analysis(analyzed_store, tmp_path):
    invoke_app("report", analyzed_store.directory.url, tmp_path / "report.html")
    page, sections = (tmp_path / "report.html").read_text(), create_analysis_sections(analyzed_store)
    assert [section.title for section in sections] == ["Shapes", "Corridors", "Skeleton"]
    for section, row_count in zip(sections, (10, 8, 10), strict=True):
        assert f"<h2>{section.title}" in page
        assert [len(row) for row in section.tables[0].rows] == [len(section.tables[0].header)] * row_count


def test_error_for_missing_analysis_names_its_command(writable_store):
    assert create_analysis_sections(writable_store) == []
    for what, read in [*LAYER_READERS.items(), *GRAPH_READERS.items()]:
        name = "upwrite" if what in ("ellipses", "signatures") else what.partition("-")[0]
        with pytest.raises(InputError, match=f"Run `livingness {name} "):
            read(writable_store)


def test_store_without_substructures_gives_empty_upwrite_and_errors_for_other_analyses(tmp_path):
    store = create_store(tmp_path, np.ones((20, 20)))
    assert json.loads(invoke_app("upwrite", store.directory.url, "--json")) == {"substructures": 0, "signatures": 0}
    assert LAYER_READERS["ellipses"](store).empty
    assert [section.tables[0].rows for section in create_analysis_sections(store)] == [[]]
    for name, *options in (["corridors"], ["skeleton"], ["similar", "--id", 1]):
        with pytest.raises(InputError, match=r"has no .*substructure"):
            invoke_app(name, store.directory.url, *options)


def test_series_is_analyzed_one_step_at_a_time(tmp_path):
    write_raster(tmp_path / "2020.tif", make_test_image(0))
    livingness.run({"input": tmp_path / "{year}.tif", "series": {"year": [2020]}, "output": tmp_path / "out.zarr"})
    for name, *options in (*zip(STORED_ANALYSES), ["similar", "--id", 1]):
        with pytest.raises(InputError, match="Name one of its steps"):
            invoke_app(name, tmp_path / "out.zarr", *options)
    assert json.loads(invoke_app("skeleton", tmp_path / "out.zarr/steps/2020", "--nodes", 5, "--json"))["nodes"] == 5
