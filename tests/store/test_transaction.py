"""Analysis groups are added, replaced and removed atomically, also when they nest."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray

import livingness
from livingness import InputError
from livingness.filesystem.directory import Directory
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.metadata import read_document
from livingness.store.reader import Store
from livingness.store.transaction import prepare_for_update, write_group, write_groups
from livingness.store.verification import verify_store
from tests.support.helpers import ROOT, assert_stores_equal, make_test_image, read_store_arrays, write_raster
from tests.support.services import (
    prefix,  # noqa: F401
    s3,  # noqa: F401
)

VERSIONS = {1: {"a": [1.0, 1.0], "b": [1.0, 1.0]}, 2: {"a": [2.0] * 3, "c": [2.0] * 3}, 3: {"a": [3.0]}}
KILLED_WRITER = """
import os, signal, sys
from tests.store.test_transaction import Directory, Store, create_group, write_group
write = Directory.write
def write_or_kill(directory, name, *parts):
    if name == "zarr.json":
        os.kill(os.getpid(), signal.SIGKILL)
    write(directory, name, *parts)
Directory.write = write_or_kill
write_group(Store(Directory(sys.argv[1])), "skeleton", create_group(2))
"""


def create_group(version):
    """Each version has its own dimension, because xarray aligns a group with its ancestors."""
    return GroupSpec(
        {name: ArraySpec.from_values((f"node{version}",), values, name) for name, values in VERSIONS[version].items()}
    )


def read_with_xarray(url, name="skeleton"):
    """Return the values that plain xarray reads from the group `name`, or None if it is absent."""
    is_consolidated = "consolidated_metadata" in read_document(Directory(str(url)))
    tree = xarray.open_datatree(url, engine="zarr", consolidated=is_consolidated)
    if f"/{name}" not in tree.groups:
        return None
    return {key: array.values.tolist() for key, array in tree[name].data_vars.items()}


def read_files(store):
    return {name: store.directory.read(name) for name in store.directory.list_file_sizes()}


def create_job(directory, **sections):
    return {
        "input": write_raster(directory / "2020.tif", make_test_image(0)),
        "output": directory / "out.zarr",
    } | sections


@pytest.fixture
def store(tmp_path):
    return livingness.run(create_job(tmp_path)).store


@pytest.mark.parametrize("kind", ["local", "memory", pytest.param("s3", marks=pytest.mark.slow)])
def test_group_is_added_and_replaced_without_leftover_files(tmp_path, request, kind):
    url = request.getfixturevalue("prefix") if kind == "s3" else f"memory://{tmp_path.name}/out.zarr"
    store = livingness.run(create_job(tmp_path) if kind == "local" else create_job(tmp_path, output=url)).store
    before, states = read_store_arrays(store), []
    for version in (1, 2, 1):
        write_group(store, "skeleton", create_group(version))
        assert {name: values.tolist() for name, values in store.read_columns("skeleton").items()} == VERSIONS[version]
        assert read_with_xarray(store.directory.url) == VERSIONS[version]
        assert store.open_dataset("skeleton")["a"].values.tolist() == VERSIONS[version]["a"]
        states.append(read_files(store))
    assert states[0] == states[2]
    assert_stores_equal(store, before)


def test_new_and_replaced_groups_share_one_commit(store, monkeypatch):
    write_group(store, "sums/a", create_group(1))
    names, write, versions = [], Directory.write, {"sums/a": 2, "sums/b": 1, "skeleton": 3}
    monkeypatch.setattr(Directory, "write", lambda *arguments: names.append(arguments[1]) or write(*arguments))
    write_groups(store, {path: create_group(version) for path, version in versions.items()})
    assert names.count("zarr.json") == 1
    for path, version in versions.items():
        assert read_with_xarray(store.directory.url, path) == VERSIONS[version]
    assert not store.directory.exists("sums/a/b")
    assert verify_store(store).ok


def test_updated_store_opens_without_consolidated_metadata_and_is_finished(store, tmp_path):
    rerun = {"input": tmp_path / "2020.tif", "output": store.directory.url}
    for version in (1, 2):
        write_group(store, "skeleton", create_group(version))
    with warnings.catch_warnings(action="error"):
        tree = xarray.open_datatree(store.directory.url, engine="zarr", consolidated=False)
    assert tree["skeleton"]["a"].values.tolist() == VERSIONS[2]["a"]
    assert livingness.run(rerun).store.has_group("skeleton")
    assert not livingness.run(rerun, overwrite=True).store.directory.exists("skeleton")


def test_group_of_a_step_is_visible_from_the_series_root(tmp_path, monkeypatch):
    write_raster(tmp_path / "2021.tif", make_test_image(1))
    series = livingness.run(create_job(tmp_path, input=tmp_path / "{year}.tif", series={"year": [2020, 2021]})).store
    write_group(series.steps["2020"], "skeleton", create_group(1))
    monkeypatch.chdir(series.directory.get_path("steps"))
    for version in (1, 2):
        write_group(Store(Directory("2021/")), "skeleton", create_group(version))
    assert read_with_xarray(series.directory.url, "steps/2020/skeleton") == VERSIONS[1]
    assert read_with_xarray(series.directory.url, "steps/2021/skeleton") == VERSIONS[2]
    assert read_with_xarray(series.directory.get_path("steps"), "2021/skeleton") == VERSIONS[2]
    assert Store(series.directory).to_dict() == series.to_dict()


def assert_interrupts_change_nothing(store, path, write_count, monkeypatch):
    before, write = read_files(store), Directory.write
    for failing_index in range(write_count):
        count = itertools.count()

        def write_or_interrupt(*arguments, count=count, failing_index=failing_index):
            if next(count) == failing_index:
                raise KeyboardInterrupt
            write(*arguments)

        monkeypatch.setattr(Directory, "write", write_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_group(store, path, create_group(2))
        assert read_files(store) == before


@pytest.mark.parametrize("old_version", [None, 1])
def test_interrupt_at_any_write_leaves_the_store_unchanged(store, monkeypatch, old_version):
    if old_version:
        write_group(store, "skeleton", create_group(old_version))
    # The journal, two chunks, two arrays, the group and the root.
    assert_interrupts_change_nothing(store, "skeleton", 7, monkeypatch)


@pytest.mark.parametrize("old_version", [None, 1])
def test_store_holds_the_old_or_the_new_group_after_every_change(store, tmp_path, monkeypatch, old_version):
    """A copy made after each change is the state that a kill would leave. The next write must repair it."""
    if old_version:
        write_group(store, "skeleton", create_group(old_version))
    snapshots = []

    def record_snapshots(change):
        def change_and_copy(directory, *arguments):
            change(directory, *arguments)
            if arguments:
                snapshots.append(shutil.copytree(store.directory.url, tmp_path / f"snapshot-{len(snapshots)}"))

        return change_and_copy

    with monkeypatch.context() as patch:
        for name in ("write", "remove_file"):
            patch.setattr(Directory, name, record_snapshots(getattr(Directory, name)))
        write_group(store, "skeleton", create_group(2))
    states = [read_with_xarray(snapshot) for snapshot in snapshots]
    assert [state for state, _ in itertools.groupby(states)] == [VERSIONS.get(old_version), VERSIONS[2]]
    for snapshot in snapshots:
        write_group(repaired := Store(Directory(str(snapshot))), "skeleton", create_group(3))
        assert repaired.read_columns("skeleton")["a"].tolist() == [3]
        assert len((repaired.directory / "skeleton").list_file_sizes()) == 3


@pytest.mark.slow
def test_killed_writer_leaves_the_old_group_and_releases_the_lock(store):
    write_group(store, "skeleton", create_group(1))
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WRITER, store.directory.url], cwd=ROOT).returncode
        == -signal.SIGKILL
    )
    assert read_with_xarray(store.directory.url) == VERSIONS[1]
    write_group(store, "skeleton", create_group(3))
    assert read_with_xarray(store.directory.url) == VERSIONS[3]


@pytest.mark.slow
def test_next_analysis_restores_a_partly_written_group(store):
    write_group(store, "skeleton", create_group(1))
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WRITER, store.directory.url], cwd=ROOT).returncode
        == -signal.SIGKILL
    )
    write_group(store, "corridors", create_group(3))
    assert xarray.open_zarr(store.directory.get_path("skeleton"))["a"].values.tolist() == VERSIONS[1]["a"]
    assert verify_store(store).ok


@pytest.mark.parametrize("kind", ["local", "memory"])
def test_concurrent_writers_lose_no_group(store, kind):
    store = store if kind == "local" else livingness.score(make_test_image(0), detail=True).store
    names = [f"group{index}" for index in range(6)]
    stores = [Store(store.directory) for _ in names]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(write_group, stores, names, itertools.repeat(create_group(1))))
    assert all(np.array_equal(Store(store.directory).read_columns(name)["a"], [1, 1]) for name in names)


def test_analysis_of_an_overwritten_store_is_rejected(store, tmp_path):
    livingness.run(create_job(tmp_path, method={"connectivity": 8}), overwrite=True)
    with pytest.raises(InputError, match="replaced during the analysis"):
        write_group(store, "skeleton", create_group(1))


def test_read_only_store_is_rejected_before_the_analysis(store, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere, whatever the mode.
    with pytest.raises(InputError, match=r"read-only.*Analyse a copy"):
        prepare_for_update(store)


@pytest.mark.parametrize("kind", ["local", "memory", pytest.param("s3", marks=pytest.mark.slow)])
def test_nested_groups_are_written_replaced_read_and_removed(tmp_path, request, kind):
    url = request.getfixturevalue("prefix") if kind == "s3" else f"memory://{tmp_path.name}/out.zarr"
    job = create_job(tmp_path) if kind == "local" else create_job(tmp_path, output=url)
    store = livingness.run(job).store
    original_files, expected = read_files(store), {}
    for path, version in [("sums/x/y", 1), ("sums/z", 1), ("sums", 1), ("sums/x/y", 2), ("sums", 3)]:
        write_group(store, path, create_group(version))
        expected[path] = VERSIONS[version]
        assert verify_store(store).ok
        for name, arrays in expected.items():
            assert {key: values.tolist() for key, values in store.read_columns(name).items()} == arrays
            assert store.open_dataset(name)["a"].values.tolist() == arrays["a"]
            assert read_with_xarray(store.directory.url, name) == arrays
    assert read_with_xarray((store.directory / "sums").url, "x/y") == VERSIONS[2]
    assert (store.directory / "sums").list_file_sizes().keys() == {
        *("zarr.json", "a/zarr.json", "a/c.0", "x/zarr.json"),
        *("x/y/zarr.json", "x/y/a/zarr.json", "x/y/a/c.0", "x/y/c/zarr.json", "x/y/c/c.0"),
        *("z/zarr.json", "z/a/zarr.json", "z/a/c/0", "z/b/zarr.json", "z/b/c/0"),
    }
    assert read_files(livingness.run(job, overwrite=True).store) == original_files
    assert not store.directory.exists("sums")


def test_interrupt_at_any_write_of_a_nested_group_leaves_the_store_unchanged(store, monkeypatch):
    write_group(store, "sums/x", create_group(1))
    # The journal, two chunks, two arrays, three groups and the root.
    assert_interrupts_change_nothing(store, "sums/y/z", 9, monkeypatch)


def test_repair_removes_only_the_nested_group_with_a_missing_chunk(tmp_path):
    job = create_job(tmp_path)
    store = livingness.run(job).store
    write_group(store, "sums/x", create_group(1))
    expected = read_files(store)
    write_group(store, "sums/y/z", create_group(1))
    for name in ("sums/y/z/a/c/0", "sums/x/zarr.json", "levels/S/c/0"):
        store.directory.remove_file(name)
    assert set(verify_store(store).missing) == {"sums/y/z/a/c/0", "sums/x/zarr.json", "levels/S/c/0"}
    assert read_files(livingness.run(job).store) == expected


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("levels/mine", "levels is reserved"),
        ("steps", "steps is reserved"),
        ("sums/../levels", "empty or relative"),
        ("sums/a/a", "sums/a/a is an array"),
        ("sums", "sums/a is a group"),
        ("other", "other is another store"),
    ],
)
def test_group_with_a_conflicting_path_is_rejected(store, tmp_path, path, message):
    write_group(store, "sums/a", create_group(1))
    livingness.run(create_job(tmp_path, output=tmp_path / "out.zarr/other"))
    expected = read_files(store)
    with pytest.raises(InputError, match=message):
        write_group(store, path, create_group(1))
    assert read_files(store) == expected


def test_directory_of_any_analysis_is_rejected_as_an_output(store, tmp_path):
    write_group(store, "sums/x", create_group(1))
    with pytest.raises(InputError, match="is part of the store"):
        livingness.run(create_job(tmp_path, output=tmp_path / "out.zarr/sums/y"))
