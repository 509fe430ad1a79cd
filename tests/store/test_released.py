"""Stores that earlier releases wrote can be read, analyzed, extended, repaired and overwritten."""

import tarfile
from pathlib import Path

import pytest
import xarray

import livingness
from livingness.analyses import registry
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.transaction import write_group
from tests.support.helpers import KOREA, KOREA_ZONES, assert_stores_equal, read_store_arrays

ADDED_COLUMNS = ("/small_share", "zones/light_sum")
"""The ends of the paths of the arrays that format 1 lacks."""


def assert_equal_but_for_added_columns(*stores):
    arrays = [store if isinstance(store, dict) else read_store_arrays(store) for store in stores]
    assert_stores_equal(
        *({path: values for path, values in each.items() if not path.endswith(ADDED_COLUMNS)} for each in arrays)
    )


@pytest.mark.parametrize("name", ["format1"])
def test_released_store_equals_a_new_one(tmp_path, name):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    old = livingness.open(tmp_path / f"{name}.zarr")
    new = livingness.run(
        {
            "input": {"path": KOREA, "bbox": [126.5, 37.5, 127.5, 38.5]},
            "zones": {"path": KOREA_ZONES, "id": "name"},
            "output": {"path": tmp_path / "new.zarr", "cell": 60},
        }
    )
    assert (old.LR, old.levels) == (812, new.levels)
    assert_equal_but_for_added_columns(old.store, new.store)
    assert old.small_share is None and "small_share" not in old.substructures()
    assert old.zones["LR"].equals(new.zones["LR"]) and old.level_table["LR"].equals(new.level_table["LR"])
    assert [
        len(registry.get_layer_readers()[layer](old.store)) for layer in ("ellipses", "corridors", "skeleton-nodes")
    ] == [203, 5, 12]
    assert xarray.open_datatree(tmp_path / f"{name}.zarr", engine="zarr").load()["pixels"]["label"].max() == 203


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Inputs, a store with `upwrite`, a series and an unfinished store, all written by livingness 0.3.1."""
    with tarfile.open(Path(__file__).with_name("format1_project.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


SINGLE_JOB = {"input": "2020.tif", "output": "single.zarr"}
SERIES_JOB = {"input": "{year}.tif", "series": {"year": [2020, 2021]}, "output": "series.zarr"}


@pytest.mark.parametrize("job", [SINGLE_JOB, SERIES_JOB], ids=["single", "series"])
def test_format_1_accepts_an_analysis_and_stays_finished(project, job, caplog):
    result = livingness.open(job["output"])
    step = result.steps.get("2021", result)
    assert len(step.skeleton(4)) == 4
    verification = result.verify()
    assert verification.chunk_count > 40 and not verification.has_checksums
    with caplog.at_level("INFO", "livingness"):
        assert livingness.run(job).store.attrs["livingness_format"] == 1
    assert "is finished: nothing to compute" in caplog.text
    assert any(group.endswith("/skeleton") for group in xarray.open_datatree(job["output"], engine="zarr").groups)


def test_format_1_series_is_extended_by_one_step(project):
    job = SERIES_JOB | {"series": {"year": [2020, 2021, 2022]}}
    result = livingness.run(job)
    assert [step.store.attrs["livingness_format"] for step in result.steps.values()] == [1, 1, 2]
    assert result.series["small_share"].isna().tolist() == [True, True, False]
    assert_equal_but_for_added_columns(result.store, livingness.run(job | {"output": "fresh.zarr"}).store)
    assert result.verify().ok


@pytest.mark.parametrize("name", ["substructures/area/c/0", "pixels/depth/c/0/0", "pixels/label/c/0/1"])
def test_format_1_missing_chunk_is_found_and_repaired(project, name):
    expected = read_store_arrays("single.zarr")
    (project / "single.zarr" / name).unlink()
    with pytest.raises(livingness.InputError, match=name):
        livingness.open("single.zarr").verify()
    result = livingness.run(SINGLE_JOB)
    assert result.verify().has_checksums and result.store.has_group("upwrite")
    assert_equal_but_for_added_columns(result.store, expected)


def test_format_1_reader_fails_after_overwrite(project):
    store = livingness.open("single.zarr").store
    livingness.run(SINGLE_JOB | {"input": "2021.tif"}, overwrite=True)
    assert not (project / "single.zarr/upwrite").exists()
    for group in ("pixels", "substructures"):
        with pytest.raises(livingness.InputError, match="replaced"):
            store.read_columns(group)


def test_overwrite_removes_every_step_of_format_1(project):
    livingness.run(SINGLE_JOB | {"output": "series.zarr"}, overwrite=True)
    assert not (project / "series.zarr/steps").exists() and not (project / "series.zarr/series").exists()


def test_run_left_unfinished_by_0_3_1_restarts_with_a_warning(project, caplog):
    result = livingness.run(SINGLE_JOB | {"output": "unfinished.zarr"})
    assert "Restarting" in caplog.text
    assert_equal_but_for_added_columns(result.store, "single.zarr")
    assert not (project / "unfinished.zarr/.livingness").exists()


@pytest.mark.parametrize(("job", "step_path"), [(SINGLE_JOB, ""), (SERIES_JOB, "steps/2021")], ids=["single", "series"])
def test_format_1_verifies_and_removes_a_group_that_it_did_not_know(project, job, step_path):
    directory = project / job["output"] / step_path
    group = GroupSpec({"total": ArraySpec.from_values(("id",), [1.5, 2.5], "total")})
    write_group(livingness.open(directory).store, "sums/a", group)
    assert not livingness.open(job["output"]).verify().has_checksums
    tree = xarray.open_datatree(job["output"], engine="zarr")
    assert tree[f"{step_path}/sums/a/total"].values.tolist() == [1.5, 2.5]
    (directory / "sums/a/total/c/0").write_bytes(b"altered")
    with pytest.raises(livingness.InputError, match="sums/a/total/c/0"):
        livingness.open(job["output"]).verify()
    livingness.run(job, overwrite=True)
    assert not (directory / "sums").exists()
