"""A missing, altered or replaced chunk fails every read, is reported by `verify`, and is repaired by `run`."""

import json
import pickle
import shutil

import numpy as np
import pytest

import livingness
from livingness import InputError
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.transaction import write_group
from livingness.store.verification import verify_store
from tests.support.helpers import assert_stores_equal, make_test_image, read_store_arrays, run_cli, write_raster
from tests.support.services import (
    prefix,  # noqa: F401
    s3,  # noqa: F401
)

IMAGE = np.pad(make_test_image(7, (50, 70)), ((0, 0), (1024, 0)))
"""The first chunk of its `label` holds only the fill value."""
LABEL_CHUNK = "pixels/label/c/0/1"


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.fixture
def job(tmp_path):
    return {"input": write_raster(tmp_path / "a.tif", IMAGE), "output": tmp_path / "out.zarr"}


@pytest.fixture
def series_job(tmp_path):
    for year in (2020, 2021):
        write_raster(tmp_path / f"{year}.tif", make_test_image(year, (40, 50)))
    return {"input": tmp_path / "{year}.tif", "series": {"year": [2020, 2021]}, "output": tmp_path / "out.zarr"}


def list_label_reads(result):
    return [
        lambda: result.store.open_array("pixels", "label")[:],
        lambda: result.store.read_columns("pixels", "label"),
        lambda: result.store.open_map("label")[1],
        lambda: result.store.open_dataset("pixels")["label"].values,
        lambda: pickle.loads(pickle.dumps(result.label)).values,
    ]


@pytest.mark.parametrize(
    ("damage", "message"), [(lambda path: path.unlink(), "is missing"), (flip_last_bit, "checksum")]
)
def test_every_read_fails_on_an_invalid_chunk_but_not_on_an_omitted_one(job, damage, message):
    result = livingness.run(job)
    assert not (job["output"] / "pixels/label/c/0/0").exists()
    assert result.verify().ok
    damage(job["output"] / LABEL_CHUNK)
    for read in list_label_reads(result):
        with pytest.raises(InputError, match=f"{LABEL_CHUNK}.*{message}"):
            read()
    assert not result.store.open_map("label")[0].any()


def test_every_read_fails_after_the_store_is_replaced(job):
    result = livingness.run(job)
    livingness.run(job | {"method": {"figure": "dark"}}, overwrite=True)
    for read in [*list_label_reads(result), result.substructures, result.upwrite, result.verify]:
        with pytest.raises(InputError, match="replaced"):
            read()


def test_series_reader_does_not_open_the_steps_of_a_later_job(series_job):
    result = livingness.run(series_job)
    livingness.run(series_job | {"method": {"figure": "dark"}}, overwrite=True)
    for read in (result.to_dict, lambda: result.steps, lambda: result.series):
        with pytest.raises(InputError, match="replaced"):
            read()


def test_row_ranges_across_chunks_match_zarr(job):
    store = livingness.run(job).store
    arrays = {
        "long": ArraySpec.from_values(("a",), np.arange(300_000), "a"),
        "wide": ArraySpec.from_values(("b", "c"), np.eye(1100, 1030), "b"),
    }
    write_group(store, "skeleton", GroupSpec(arrays))
    for rows in (slice(1000, 131_080), slice(131_072, None, 7), slice(-3, None), slice(5, 5), slice(0, 10**7)):
        for name, values in store.read_columns("skeleton", rows=rows).items():
            np.testing.assert_array_equal(values, store.open_array("skeleton", name)[rows], strict=True)


@pytest.mark.slow
def test_verify_command_reports_each_invalid_file(job):
    expected_count = livingness.run(job).verify().chunk_count
    assert expected_count == sum(not name.endswith("zarr.json") for name in read_files(job["output"]))
    process = run_cli("verify", job["output"])
    assert process.returncode == 0 and f"all {expected_count} chunks" in process.stdout
    (job["output"] / "substructures/area/c/0").unlink()
    flip_last_bit(job["output"] / LABEL_CHUNK)
    process = run_cli("verify", job["output"], "--json")
    report = json.loads(process.stdout)
    assert (process.returncode, report["ok"]) == (2, False)
    assert (report["missing"], report["corrupt"]) == (["substructures/area/c/0"], [LABEL_CHUNK])
    assert LABEL_CHUNK in process.stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda store: shutil.rmtree(store / "substructures"),
        lambda store: flip_last_bit(store / LABEL_CHUNK),
        lambda store: (store / "pixels/depth/zarr.json").write_text("{"),
        lambda store: shutil.copy(store / LABEL_CHUNK, store / "pixels/label/c/0/0"),
    ],
    ids=["missing", "altered", "metadata", "unexpected"],
)
def test_run_repairs_a_finished_store_and_keeps_its_analyses(job, damage):
    result = livingness.run(job)
    result.upwrite()
    expected = read_files(job["output"])
    damage(job["output"])
    assert not verify_store(result.store).ok
    livingness.run(job)
    assert read_files(job["output"]) == expected


def test_run_removes_an_analysis_with_a_missing_chunk(job, caplog):
    result = livingness.run(job)
    expected = read_files(job["output"])
    result.upwrite()
    (job["output"] / "upwrite/id/c/0").unlink()
    with pytest.raises(InputError, match="upwrite/id/c/0 is missing"):
        result.similar(id=1)
    livingness.run(job)
    assert "Removing upwrite" in caplog.text
    assert read_files(job["output"]) == expected


@pytest.mark.parametrize("name", ["steps/2021/levels", "steps/2020", "series/LR", "series"])
def test_run_repairs_a_partly_copied_series(series_job, name):
    livingness.run(series_job)
    expected = read_files(series_job["output"])
    shutil.rmtree(series_job["output"] / name)
    with pytest.raises(InputError, match=name):
        livingness.open(series_job["output"]).verify()
    livingness.run(series_job)
    assert read_files(series_job["output"]) == expected


@pytest.mark.slow
def test_missing_chunk_on_s3_is_detected_and_repaired(job, s3, prefix):  # noqa: F811
    job |= {"output": f"{prefix}/out.zarr"}
    result = livingness.run(job)
    expected = read_store_arrays(result.store)
    s3.rm_file(f"{job['output']}/{LABEL_CHUNK}")
    for read in [*list_label_reads(result), result.verify]:
        with pytest.raises(InputError, match=LABEL_CHUNK):
            read()
    assert_stores_equal(livingness.run(job).store, expected)
