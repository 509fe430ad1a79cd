"""One registry entry adds an analysis to the command line, `Result`, the exports, the report and clean-up."""

import inspect
import json

import geopandas
import networkx
import pytest
from typer.testing import CliRunner

import livingness
from livingness import InputError
from livingness.analyses import registry
from livingness.cli.commands import create_app
from tests.analyses import toy_analysis
from tests.support.helpers import make_test_image, write_raster

each_built_in_analysis = pytest.mark.parametrize("analysis", registry.ANALYSES, ids=lambda analysis: analysis.name)


@pytest.fixture
def job(tmp_path):
    return {"input": write_raster(tmp_path / "image.tif", make_test_image(0)), "output": tmp_path / "out.zarr"}


@pytest.fixture
def result(job, monkeypatch):
    """A stored result, with the toy analysis registered but not yet run."""
    monkeypatch.setattr(registry, "ANALYSES", [*registry.ANALYSES, toy_analysis.ENTRY])
    return livingness.run(job)


def invoke_app(*arguments):
    return CliRunner().invoke(create_app(), list(map(str, arguments)), catch_exceptions=False).stdout


def assert_are_largest(ids, result, count):
    areas = result.substructures()["area"]
    assert areas[ids].tolist() == areas.nlargest(count).tolist()


def test_entry_adds_a_command(result, job):
    assert toy_analysis.ENTRY.help in invoke_app("--help")
    assert_are_largest(json.loads(invoke_app("largest", job["output"], "--max-count", 2, "--json"))["ids"], result, 2)
    text, table, location = invoke_app("largest", job["output"]).strip().split("\n\n")
    assert (text, location) == ("The 3 largest substructures.", f"Stored in {job['output']}/largest")
    assert_are_largest(list(map(int, table.split()[1:])), result, 3)


def test_entry_adds_a_result_method(result):
    assert "largest" in dir(result)
    assert list(inspect.signature(result.largest).parameters) == ["max_count"]
    assert_are_largest(result.largest(max_count=4), result, 4)


def test_entry_adds_layers_and_graphs_to_exports(result, tmp_path):
    help_text = "".join(invoke_app("export", "--help").split())  # Lines may wrap at a hyphen.
    assert ",largest-points." in help_text
    assert ",largest-path." in help_text
    with pytest.raises(InputError, match="Run `livingness largest "):
        result.export(tmp_path / "points.gpkg", "largest-points")
    ids = result.largest()
    assert geopandas.read_file(result.export(tmp_path / "points.gpkg", "largest-points"))["id"].tolist() == ids
    graph = networkx.read_gexf(result.export(tmp_path / "path.gexf", "largest-path"), int)
    assert list(graph.edges) == [(ids[0], ids[1]), (ids[1], ids[2])]


def test_entry_adds_a_report_section_once_the_analysis_has_run(result, tmp_path):
    assert "Largest substructures" not in result.report(tmp_path / "before.html").read_text()
    result.largest()
    assert "<h2>Largest substructures" in result.report(tmp_path / "after.html").read_text()


def test_overwrite_removes_the_group_of_an_entry(result, job):
    result.largest()
    assert (job["output"] / "largest").is_dir()
    assert not livingness.run(job, overwrite=True).store.has_group("largest")
    assert not (job["output"] / "largest").exists()


def get_defaults(function):
    """Return the default of each parameter after the first, which is the store or `self`."""
    return {parameter.name: parameter.default for parameter in [*inspect.signature(function).parameters.values()][1:]}


@each_built_in_analysis
def test_method_and_command_have_the_same_parameters_and_defaults(analysis):
    command_defaults = {
        name: option.default for option in analysis.options for name in option.keywords or [option.name]
    }
    method = vars(livingness.Result)[analysis.name]
    method_defaults = get_defaults(method)
    assert (method_defaults.pop("progress", None) is not None) == analysis.reports_progress
    assert method_defaults == command_defaults


@each_built_in_analysis
def test_each_function_that_an_entry_names_exists(analysis):
    names = [analysis.summary, analysis.section, *analysis.layers.values(), *analysis.graphs.values()]
    names += [analysis.function, *analysis.queries.values(), *analysis.rasters.values()]
    assert all(callable(analysis.load_function(name)) for name in filter(None, names))
