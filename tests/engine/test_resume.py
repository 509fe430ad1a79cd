"""A run that is interrupted at any point resumes to the same result, and repeats no finished task."""

import errno
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from types import SimpleNamespace

import geopandas
import numpy as np
import pytest
import shapely
import xarray

import livingness
from livingness import InputError, LivingnessError
from livingness.engine.checkpoints import FileCheckpointStore
from livingness.engine.job_summary import summarize_job
from livingness.engine.output_directory import OutputDirectory
from livingness.filesystem.directory import Directory
from livingness.sources.raster import Raster
from tests.support.helpers import (
    CLI_COMMAND,
    KOREA,
    KOREA_ZONES,
    assert_stores_equal,
    make_test_image,
    read_store_arrays,
    run_cli,
    write_job,
    write_raster,
)

IMAGE = make_test_image(51, (64, 96))


class Killed(BaseException):
    """Simulates SIGKILL: nothing handles it, and nothing is written after it."""


class FaultInjector:
    """Records file changes and saved tasks. Every change from `fail_at`, an index or a name, fails."""

    def __init__(self, monkeypatch):
        self.reset()
        for name in ("write", "_remove", "remove_file"):
            monkeypatch.setattr(Directory, name, self._wrap(getattr(Directory, name)))

    def reset(self, fail_at=None, error=Killed):
        self.changes, self.tasks, self.fail_at, self.error = [], Counter(), fail_at, error

    def _wrap(self, original):
        def change(directory, name, *parts):
            if self.fail_at is not None and (len(self.changes) == self.fail_at or name == self.fail_at):
                self.fail_at = len(self.changes)
                raise self.error
            original(directory, name, *parts)
            self.changes.append(name)
            if parts and name.rpartition("-")[2].isdigit():
                self.tasks[name] += 1

        return change

    def run(self, job, fail_at=None, **options):
        """Run `job` until the change `fail_at`, and return the tasks that it finished."""
        self.reset(fail_at)
        if fail_at is None:
            livingness.run(job, **options)
        else:
            with pytest.raises(Killed):
                livingness.run(job, **options)
        self.fail_at = None
        return self.tasks


@pytest.fixture
def faults(monkeypatch):
    return FaultInjector(monkeypatch)


@pytest.fixture
def job(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE)
    return {
        "input": {"path": path},
        "tiles": {"size": 32},
        "output": {"path": tmp_path / "out.zarr"},
        "cluster": {"workers": 1},
    }


@pytest.fixture
def output(job):
    return job["output"]["path"]


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_nothing_partial_opens(output, expected):
    """Metadata single_step_tasks makes a group or an array open, so no document may exist while a chunk is missing."""
    files = read_files(output)
    if any(name.endswith("zarr.json") for name in files):
        assert all(files.get(name) == data for name, data in expected.items() if not name.endswith("zarr.json"))
    for name in (name for name in files if name.endswith("zarr.json")):
        assert name != "zarr.json" or files.keys() >= expected.keys()


@pytest.mark.parametrize("shard", range(3))
@pytest.mark.slow
def test_kill_before_any_change_loses_no_finished_task(job, output, faults, shard):
    all_tasks, expected, changes = faults.run(job), read_files(output), list(faults.changes)
    # Sample the table's many columns.
    failure_points = [
        fail_at for fail_at, name in enumerate(changes) if "substructures/" not in name or fail_at % 9 == 0
    ]
    assert len(failure_points) > 80
    for fail_at in failure_points[shard::3]:
        shutil.rmtree(output)
        before = faults.run(job, fail_at)
        assert_nothing_partial_opens(output, expected)
        assert before + faults.run(job) == all_tasks, changes[fail_at]
        assert read_files(output) == expected, changes[fail_at]


@pytest.mark.slow
def test_kill_during_overwrite_never_leaves_metadata_without_chunks(job, output, faults, tmp_path):
    livingness.run(job)
    old, saved = read_files(output), shutil.copytree(output, tmp_path / "saved")
    dark_job = job | {"method": {"figure": "dark"}}
    faults.run(dark_job, overwrite=True)
    new, changes = read_files(output), list(faults.changes)
    for fail_at in range(0, changes.index("run.json") + 2, 3):
        shutil.rmtree(output)
        shutil.copytree(saved, output)
        faults.run(dark_job, fail_at, overwrite=True)
        assert_nothing_partial_opens(output, old)
        faults.run(dark_job, overwrite=fail_at <= changes.index("clearing"))
        assert read_files(output) == new


@pytest.mark.slow
def test_unfinished_store_does_not_open_and_reports_its_progress(job, output, faults):
    faults.run(job, "table-0")
    assert (output / "pixels/label/c/0/0").exists()
    with pytest.raises(InputError, match="unfinished"):
        livingness.open(output)
    for path in (output, output / "pixels", output / "substructures"):
        with pytest.raises((FileNotFoundError, ValueError)):
            xarray.open_datatree(path, engine="zarr")
    shutil.rmtree(output)
    done_count = len(faults.run(job, 6))
    assert OutputDirectory(str(output)).read_progress().to_dict() == {
        "status": "unfinished",
        "stage": "Surveying",
        "done": done_count,
        "total": 6,
        "checkpoints": done_count,
    }
    assert f"Surveying: {done_count} of 6" in run_cli("show", output).stdout


def test_resume_with_another_tile_size_keeps_the_original_and_warns(job, output, faults, caplog):
    all_tasks, expected = faults.run(job), read_store_arrays(output)
    shutil.rmtree(output)
    before = faults.run(job, 14)
    with caplog.at_level("INFO", "livingness"):
        after = faults.run(job | {"tiles": {"size": 20}, "cluster": {"workers": 3}})
    assert before + after == all_tasks
    assert "tile size that this run began with, 32" in caplog.text
    assert f"reused {len(before)} finished tasks and ran {len(after)}" in caplog.text
    assert_stores_equal(output, expected)


@pytest.mark.parametrize("fail_at", [14, None], ids=["unfinished", "finished"])
def test_another_job_is_rejected_with_its_differences(job, output, faults, fail_at):
    faults.run(job, fail_at)
    before = read_files(output)
    for change, message in [
        ({"method": {"connectivity": 8}}, "method.connectivity was 4 and is now 8"),
        ({"input": job["input"] | {"floor": 1}}, "input.floor was not set and is now 1"),
        ({"output": job["output"] | {"cell": 9}}, "output.cell was 120 and is now 9"),
        ({"zones": {"cell": 9}}, "zones.cell was not set"),
        ({"series": {"floor": [1]}}, "it was not a series"),
    ]:
        with pytest.raises(InputError, match=message):
            livingness.run(job | change)
    write_raster(job["input"]["path"], IMAGE[::-1])
    with pytest.raises(InputError, match=r"a\.tif has been modified.*--overwrite"):
        livingness.run(job)
    assert read_files(output) == before
    assert livingness.run(job, overwrite=True).store.scores.levels == livingness.score(IMAGE[::-1]).levels


def test_finished_job_computes_nothing_after_its_directory_is_moved(tmp_path, faults):
    (tmp_path / "here").mkdir()
    write_raster(tmp_path / "here/a.tif", IMAGE)
    livingness.run(write_job(tmp_path / "here", input="a.tif"))
    faults.run((tmp_path / "here").rename(tmp_path / "there") / "job.yaml")
    assert faults.changes == []


def test_overwrite_reads_the_whole_input_first_and_keeps_user_files(job, output, tmp_path):
    livingness.run(job)
    (output / "notes.txt").write_text("mine")
    before = read_files(output)
    truncated_path = tmp_path / "cut.tif"
    truncated_path.write_bytes(KOREA.read_bytes()[:2_000_000])
    for path in (truncated_path, tmp_path / "missing.tif", write_raster(tmp_path / "void.tif", IMAGE * np.nan)):
        with pytest.raises(InputError):
            livingness.run(job | {"input": path, "tiles": {"size": 512}}, overwrite=True)
        assert read_files(output) == before
    with pytest.raises(InputError, match="its own output"):
        livingness.run(job | {"zones": {"store": output}}, overwrite=True)
    livingness.run(job, overwrite=True)
    assert read_files(output) == before


def test_input_modified_during_a_run_is_detected_and_the_output_removed(job, output):
    def modify_input(title, done_count, task_count):
        if title == "Gathering" and done_count == 0:
            write_raster(job["input"]["path"], IMAGE[::-1])

    with pytest.raises(InputError, match="changed during the run"):
        livingness.run(job, progress=modify_input)
    assert not output.exists()


def test_temporarily_missing_input_loses_no_finished_task(job, faults, tmp_path):
    def move_input(title, done_count, task_count):
        if title == "Gathering" and done_count == 0:
            job["input"]["path"].rename(tmp_path / "away")

    with pytest.raises(LivingnessError, match="has gone"):
        livingness.run(job, progress=move_input)
    (tmp_path / "away").rename(job["input"]["path"])
    assert not faults.run(job)


@pytest.fixture
def run_with_read_error(faults, monkeypatch):
    """Run a job whose input cannot be read below its first row of tiles, and return the tasks that finished."""
    read = Raster.read

    def read_or_fail(raster, window, *arguments):
        if window.top > 16:
            raise InputError("a.tif: read failed")
        return read(raster, window, *arguments)

    def run_job(job, **options):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="read failed"):
            patch.setattr(Raster, "read", read_or_fail)
            faults.run(job, **options)
        return faults.tasks

    return run_job


def test_read_error_keeps_the_checkpoints(job, output, faults, run_with_read_error):
    all_tasks = faults.run(job)
    shutil.rmtree(output)
    before = run_with_read_error(job)
    assert before and before + faults.run(job) == all_tasks


def test_read_error_during_overwrite_keeps_the_unfinished_run(job, output, faults, run_with_read_error):
    faults.run(job, "gather-0")
    expected = read_files(output)
    run_with_read_error(job, overwrite=True)
    assert read_files(output) == expected


@pytest.mark.parametrize("change", [{}, {"method": {"connectivity": 8}}, {"series": {"floor": [0]}}], ids=str)
def test_corrected_job_needs_no_overwrite_after_a_read_error(job, output, tmp_path, run_with_read_error, change):
    run_with_read_error(job)
    if not change:
        write_raster(job["input"]["path"], IMAGE[::-1])
    livingness.run(job | change)
    livingness.run(job | change | {"output": tmp_path / "fresh.zarr"})
    assert_stores_equal(output, tmp_path / "fresh.zarr")
    assert read_files(output).keys() == read_files(tmp_path / "fresh.zarr").keys()


def test_backslash_paths_reuse_every_checkpoint(job, output, faults, monkeypatch):
    """Emulates Windows, where `os.path` returns backslashes and fsspec lists forward slashes."""
    all_tasks, expected = faults.run(job), read_files(output)
    shutil.rmtree(output)

    def wrap_with_backslashes(function):
        return lambda path: function(path).replace("/", "\\")

    functions = {name: wrap_with_backslashes(getattr(os.path, name)) for name in ("abspath", "realpath")}
    windows_path = SimpleNamespace(**vars(os.path) | functions)
    monkeypatch.setattr("livingness.filesystem.urls.os", SimpleNamespace(path=windows_path, sep="\\"))
    assert faults.run(job, "table-0") + faults.run(job) == all_tasks
    livingness.run(job, overwrite=True)
    assert read_files(output) == expected
    with pytest.raises(InputError, match="is part of the store"):
        livingness.run(job | {"output": output / "zones"})


def flip_late_bytes(path):
    data = bytearray(path.read_bytes())
    data[-200::7] = bytes(byte ^ 1 for byte in data[-200::7])
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        os.remove,
        flip_late_bytes,
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, path.stat().st_size - 70),
    ],
    ids=["missing", "altered", "empty", "truncated"],
)
@pytest.mark.parametrize(
    ("name", "fail_at"), [("survey-1", "paint-0"), ("split0-2", "gather-0"), ("gather-4", "table-0")]
)
def test_corrupt_checkpoint_is_recomputed(job, output, faults, damage, name, fail_at):
    all_tasks, expected = faults.run(job), read_files(output)
    shutil.rmtree(output)
    before = faults.run(job, fail_at)
    damage(*output.glob(f".livingness/*/{name}"))
    assert before + faults.run(job) == all_tasks + Counter([name])
    assert read_files(output) == expected


def test_run_with_another_checkpoint_format_restarts_and_warns(job, output, faults, monkeypatch, caplog):
    all_tasks, expected = faults.run(job), read_files(output)
    shutil.rmtree(output)
    with monkeypatch.context() as patch:
        patch.setattr("livingness.engine.plan.CHECKPOINT_FORMAT", 0)
        faults.run(job, "table-0")
    (output / "pixels/label/c/0/1").write_bytes(b"in another encoding")
    assert faults.run(job) == all_tasks
    assert caplog.text.count("Restarting") == 1
    assert read_files(output) == expected


def test_chunk_lost_in_a_crash_is_rewritten(job, output, faults):
    livingness.run(job)
    expected = read_files(output)
    shutil.rmtree(output)
    faults.run(job, "levels/S/c/0")
    (output / "pixels/label/c/0/0").unlink()
    flip_late_bytes(output / "substructures/area/c/0")
    (output / "pixels/label/c/0/0.1234.writing").write_bytes(b"half")
    assert set(faults.run(job)) == {"paint-0", "table-0"}
    assert read_files(output) == expected


def test_checkpoint_that_never_reads_back_raises_an_error(job, monkeypatch):
    save = FileCheckpointStore.save
    monkeypatch.setattr(
        FileCheckpointStore, "save", lambda self, name, *arrays: name == "survey-3" or save(self, name, *arrays)
    )
    with pytest.raises(LivingnessError, match="survey-3 does not read back"):
        livingness.run(job)


@pytest.mark.parametrize("fail_at", ["run.json", "split0-3", "numbering", "pixels/depth/c/0/0", "grid/zarr.json"])
def test_full_disk_is_reported_and_the_run_resumes(job, output, faults, fail_at):
    all_tasks, expected = faults.run(job), read_files(output)
    shutil.rmtree(output)
    faults.reset(fail_at, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(LivingnessError, match=r"disk is full.*run again to resume"):
        livingness.run(job)
    before = faults.tasks
    assert before + faults.run(job) == all_tasks
    assert read_files(output) == expected


@pytest.mark.slow
def test_second_run_on_an_output_in_use_is_rejected(job, tmp_path):
    processes = []

    def start_second_run(title, done_count, task_count):
        if title == "Gathering" and done_count == 0:
            processes.append(run_cli("run", write_job(tmp_path, **job), "--overwrite"))

    assert livingness.run(job, progress=start_second_run).status == "scored"
    assert [(process.returncode, "in use by another run" in process.stderr) for process in processes] == [(2, True)]


def test_plan_bounds_the_scratch_file_count(job, output, faults, tmp_path):
    summary = summarize_job(job)
    assert not output.exists()
    faults.run(job, "zarr.json")
    assert 20 < len(read_files(output / ".livingness")) <= summary.resources.scratch_files


@pytest.mark.parametrize(
    ("signal_number", "exit_status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)]
)
@pytest.mark.slow
def test_run_resumes_after_a_signal(korea, tmp_path, signal_number, exit_status):
    job = write_job(tmp_path, input=KOREA, tiles={"size": 96}, zones={"path": KOREA_ZONES})
    with subprocess.Popen(
        [*CLI_COMMAND, "run", job], stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        while not list(tmp_path.glob("out.zarr/.livingness/*/split0-*")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal_number)
        _, stderr = process.communicate()
    assert (process.returncode, "Traceback" in stderr) == (exit_status, False)
    resumed = run_cli("run", job)
    assert (resumed.returncode, "reused" in resumed.stderr) == (0, True)
    assert_stores_equal(tmp_path / "out.zarr", korea)
    assert not (tmp_path / "out.zarr/.livingness").exists()


class TestSeries:
    @pytest.fixture
    def job(self, tmp_path):
        for year, image in {2012: IMAGE, 2013: IMAGE[::-1], 2014: IMAGE * np.nan, 2015: IMAGE**2}.items():
            write_raster(tmp_path / f"{year}.tif", image)
        boxes = [shapely.box(10, 49.4, 10.9, 50), shapely.box(0, 0, 1, 1)]
        geopandas.GeoDataFrame({"name": ["in", "out"]}, geometry=boxes, crs=4326).to_file(tmp_path / "z.gpkg")
        return {
            "input": tmp_path / "{year}.tif",
            "series": {"year": [2012, 2013, 2014]},
            "zones": {"path": tmp_path / "z.gpkg"},
            "output": {"path": tmp_path / "out.zarr"},
            "cluster": {"workers": 1},
        }

    def test_series_has_a_result_for_each_step_and_one_table(self, job, output):
        steps = livingness.run(job).store.to_dict()["steps"]
        expected = livingness.score(IMAGE).LR
        assert [(step["year"], step["status"], step["LR"]) for step in steps] == [
            (2012, "scored", expected),
            (2013, "scored", expected),
            (2014, "empty", None),
        ]
        tree = xarray.open_datatree(output, engine="zarr", consolidated=False)
        table = tree["series"]
        np.testing.assert_array_equal(table["LR"], [expected, expected, np.nan])
        assert (table["valid_area"] > 0).values.tolist() == [True, True, False]
        assert table["zone_LR"].sel(step="2013", zone="in") == livingness.score(IMAGE[::-1][:60, :90]).LR
        assert table["zone_status"].sel(step="2012").values.tolist() == ["scored", "empty"]
        assert tree["steps/2013/pixels/depth"].shape == IMAGE.shape

    def test_adding_a_year_computes_only_that_year(self, job, output, faults, tmp_path):
        livingness.run(job)
        extended_job = job | {"series": {"year": [2012, 2013, 2014, 2015]}}
        single_step_tasks = faults.run(job | {"series": {"year": [2015]}, "output": tmp_path / "alone.zarr"})
        assert faults.run(extended_job) == single_step_tasks
        assert_stores_equal(output, livingness.run(extended_job | {"output": tmp_path / "fresh.zarr"}).store)

    def test_adding_an_invalid_year_leaves_the_series_unchanged(self, job, output, tmp_path):
        livingness.run(job)
        before = read_files(output)
        write_raster(tmp_path / "2016.tif", np.where(IMAGE > 0, IMAGE, -9999))
        with pytest.raises(InputError, match="undeclared fill"):
            livingness.run(job | {"series": {"year": [2012, 2013, 2014, 2016]}})
        assert read_files(output) == before
        assert list(livingness.open(output).store.steps) == ["2012", "2013", "2014"]

    @pytest.mark.slow
    def test_series_resumes_after_a_kill(self, job, output, faults):
        all_tasks, expected, count = faults.run(job), read_files(output), len(faults.changes)
        for fail_at in (count // 4, count // 2, count - 70, count - 20, count - 3):
            shutil.rmtree(output)
            assert faults.run(job, fail_at) + faults.run(job) == all_tasks
            assert read_files(output) == expected
