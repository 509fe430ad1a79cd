"""The `livingness` command, run as a subprocess."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

from tests.support.helpers import CLI_COMMAND, KOREA, KOREA_ZONES, make_test_image, run_cli, write_job, write_raster


@pytest.mark.slow
def test_run_rerun_and_show_print_the_same_result(tmp_path):
    job = write_job(tmp_path, input={"path": KOREA}, tiles={"size": 700}, zones={"path": KOREA_ZONES, "id": "name"})
    first_run = run_cli("run", job, "--json")
    result = json.loads(first_run.stdout)
    assert (result["LR"], result["levels"][0]["S"], result["levels"][1]["U"]) == (57059, 5641, 2393)
    assert {zone["zone"]: zone["LR"] for zone in result["zones"]} == {"South Korea": 13824, "North Korea": 9298}
    assert "Surveying" in first_run.stderr
    assert (
        run_cli("run", job, "--json").stdout
        == run_cli("show", tmp_path / "out.zarr", "--json").stdout
        == first_run.stdout
    )
    text = run_cli("show", tmp_path / "out.zarr").stdout
    assert text.startswith("LR 57059 ")
    assert "km?" in run_cli("show", tmp_path / "out.zarr", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert ["1", "5,641", "1", "5,616", "7", "39,487", "50%"] in [line.split() for line in text.splitlines()]
    assert "from 0 to 837.1. First mean 0.8048; 13.1% of pixels are figure" in text


def test_score_on_a_job_file_suggests_run(tmp_path):
    process = run_cli("score", write_job(tmp_path, input={"path": KOREA}))
    assert process.returncode == 2
    assert process.stderr.endswith("is a job file, not a raster. Use `livingness run`.\n")


def test_help_truncates_no_command_summary():
    commands = run_cli("--help", env=os.environ | {"COLUMNS": "80"}).stdout.partition("Score:")[2]
    assert "report" in commands and "..." not in commands


def test_score_takes_keys_as_flags_and_leaves_nothing_on_disk(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = run_cli(
        "score",
        KOREA,
        "--figure",
        "dark",
        "--tile-size",
        256,
        "--nodata",
        "-5,-6",
        "--json",
        cwd=tmp_path,
        env=environment,
    )
    assert (json.loads(process.stdout)["LR"], process.stderr, list(tmp_path.iterdir())) == (32140, "", [])


@pytest.mark.slow
def test_several_rasters_are_ranked_unless_not_decomposable(tmp_path):
    paths = [
        write_raster(tmp_path / "flat.tif", np.ones((9, 9))),
        write_raster(tmp_path / "a.tif", make_test_image(0)),
        KOREA,
    ]
    results = json.loads(run_cli("score", *paths, "--json").stdout)
    assert [(result["raster"], result["rank"]) for result in results] == list(
        zip(map(str, paths), [None, 2, 1], strict=True)
    )
    lines = run_cli("score", *paths).stdout.splitlines()
    assert ("57,059" in lines[1], lines[3].endswith("not decomposable")) == (True, True)


def test_plan_shows_resource_estimates_and_writes_nothing(tmp_path):
    process = run_cli("plan", write_job(tmp_path, input=KOREA, tiles={"size": 512}))
    for expected_text in ("2,400 rows x 1,920 columns, WGS 84", "20 of 512", "a worker", "files, removed at the end"):
        assert expected_text in process.stdout
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.slow
def test_progress_bar_is_shown_on_a_terminal(tmp_path):
    controller_fd, terminal_fd = pty.openpty()
    arguments = [*CLI_COMMAND, "run", write_job(tmp_path, input=KOREA, tiles={"size": 512})]
    with subprocess.Popen(arguments, stderr=terminal_fd, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal_fd)
        terminal_output = b""
        with pytest.raises(OSError, match="Input/output") if sys.platform == "linux" else open(os.devnull):
            while chunk := os.read(controller_fd, 4096):
                terminal_output += chunk
    assert "━" in terminal_output.decode()


def write_oversized_vrt(path):
    path.write_text(
        '<VRTDataset rasterXSize="2000000" rasterYSize="2000000"><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )


INVALID_INPUT_WRITERS = {
    "there is no file": lambda path: None,
    "truncated or damaged": lambda path: path.write_bytes(KOREA.read_bytes()[:1_500_000]),
    "not a raster": lambda path: path.write_text("Plain text"),
    "web page": lambda path: path.write_text("<html>Please log in</html>"),
    "no valid pixel": lambda path: write_raster(path, np.full((9, 9), np.nan)),
    "complex": lambda path: write_raster(path, np.ones((9, 9), "c8")),
    "The limits are": write_oversized_vrt,
}


def assert_input_error(process, expected_text):
    assert (process.returncode, process.stdout) == (2, ""), process.stderr
    assert len(process.stderr.splitlines()) == 1, process.stderr
    assert expected_text in process.stderr


@pytest.mark.parametrize("expected_text", INVALID_INPUT_WRITERS)
def test_invalid_input_prints_one_error_and_writes_nothing(tmp_path, expected_text):
    INVALID_INPUT_WRITERS[expected_text](tmp_path / "a.tif")
    assert_input_error(run_cli("run", write_job(tmp_path, input="a.tif"), "--quiet"), expected_text)
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize(
    ("sections", "expected_text"),
    [
        ({"tile": {}}, "Did you mean tiles?"),
        ({"output": "job.yaml/out.zarr"}, "cannot write"),
        ({"output": "/proc/out.zarr"}, "cannot write"),
        ({"zones": {"cell": 2}}, "the limit is 1,000,000"),
        ({"zones": {"path": "job.yaml"}}, "zones: cannot read"),
    ],
)
def test_invalid_job_prints_one_error(tmp_path, sections, expected_text):
    assert_input_error(run_cli("run", write_job(tmp_path, input=KOREA, **sections)), expected_text)


@pytest.mark.slow
def test_sizes_above_the_limits_are_rejected_before_computing(tmp_path):
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="900000" rasterYSize="900000"><VRTRasterBand band="1"/></VRTDataset>'
    )
    assert_input_error(run_cli("run", write_job(tmp_path, input="a.vrt")), "output.cell")
    assert_input_error(run_cli("score", tmp_path / "a.vrt", "--tile-size", 1000), "the limit is 250,000")
    assert_input_error(run_cli("score", tmp_path / "a.vrt", "--tile-size", 1801), "Choose a larger tile_size")


@pytest.mark.parametrize("name", ["thesis.txt", "thesis/chapter.txt", "thesis/zarr.json"])
def test_output_path_that_is_not_a_store_is_not_modified(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"zarr_format": 3, "node_type": "group", "attributes": {}}')
    job = write_job(tmp_path, input=KOREA, output=name.partition("/")[0])
    paths_before = sorted(tmp_path.rglob("*"))
    assert_input_error(run_cli("run", job, "--overwrite"), "is not a livingness store")
    assert_input_error(run_cli("show", tmp_path / name.partition("/")[0]), "is not a livingness store")
    assert sorted(tmp_path.rglob("*")) == paths_before


def test_help_and_score_import_no_unneeded_library():
    def list_imports(*arguments):
        lines = subprocess.run(
            [sys.executable, "-X", "importtime", *CLI_COMMAND[1:], *arguments],
            capture_output=True,
            text=True,
            check=True,
        ).stderr
        return {line.rpartition("|")[2].strip() for line in lines.splitlines()}

    assert not list_imports("--help") & {"numpy", "numba", "pandas", "pydantic", "rich"}
    for command in ("export", "skeleton"):  # Typer itself imports pydantic for a subcommand.
        assert not list_imports(command, "--help") & {"numpy", "numba", "pandas", "rich"}
    assert not list_imports("score", str(KOREA)) & {"dask", "distributed", "xarray", "zarr", "pandas", "shapely"}


@pytest.mark.parametrize("closed_descriptor", [1, 2])
def test_job_runs_with_stdout_or_stderr_closed(tmp_path, closed_descriptor):
    job = write_job(tmp_path, input={"path": KOREA})
    process = run_cli("run", job, "--json", preexec_fn=lambda: os.close(closed_descriptor))
    assert process.returncode == 0, process.stderr
    assert json.loads((tmp_path / "out.zarr/zarr.json").read_text())["attributes"]["scores"]["LR"] == 57059
    assert closed_descriptor == 1 or json.loads(process.stdout)["LR"] == 57059
