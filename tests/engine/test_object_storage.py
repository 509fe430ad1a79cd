"""Input, checkpoints and output on a real S3 server."""

import asyncio
import json

import numpy as np
import pytest
import xarray

import livingness
from livingness.filesystem import retry
from livingness.filesystem.directory import Directory
from tests.support.helpers import (
    assert_stores_equal,
    make_test_image,
    read_store_arrays,
    run_cli,
    write_job,
    write_raster,
)
from tests.support.services import KEY, SECRET, DaskProcesses, prefix, s3  # noqa: F401

# ruff: noqa: F811 (fixtures are imported)
pytestmark = pytest.mark.slow
IMAGE = make_test_image(5, (128, 160))


class Interrupt(BaseException):
    pass


@pytest.fixture
def job(s3, prefix, tmp_path):
    s3.put_file(write_raster(tmp_path / "lights.tif", IMAGE), f"{prefix}/lights.tif")
    return {"input": f"{prefix}/lights.tif", "tiles": {"size": 64}, "output": f"{prefix}/out.zarr"}


def run_locally(directory, image=IMAGE, **sections):
    livingness.run(
        {"input": write_raster(directory / "local.tif", image), "output": directory / "local.zarr", **sections}
    )
    return directory / "local.zarr"


def run_until_stage(job, stage):
    def interrupt_stage(title, done_count, task_count):
        if title.startswith(stage) and done_count:
            raise Interrupt

    with pytest.raises(Interrupt):
        livingness.run(job, progress=interrupt_stage)


def list_file_names(store):
    return set(Directory(str(store)).list_file_sizes())


def test_workers_need_no_shared_disk_and_credentials_do_not_leak(job, s3, tmp_path):
    with DaskProcesses(tmp_path / "dask") as dask:
        dask.start_worker()
        dask.start_worker()
        process = run_cli("run", write_job(tmp_path, **job, cluster={"address": dask.address, "timeout": 180}))
    assert process.returncode == 0, process.stderr
    local = run_locally(tmp_path)
    assert_stores_equal(job["output"], local)
    assert list_file_names(job["output"]) == list_file_names(local)
    with xarray.open_datatree(job["output"], engine="zarr") as tree:
        assert (tree["pixels"]["depth"] == read_store_arrays(local)["pixels/depth"]).all()
    stored = b"".join(s3.cat(job["output"], recursive=True, on_error="omit").values())
    observable_bytes = stored + (process.stdout + process.stderr + dask.log.read_text()).encode()
    assert KEY.encode() not in observable_bytes and SECRET.encode() not in observable_bytes


@pytest.mark.parametrize("stage", ["Splitting level 1", "Writing the table"])
def test_interrupted_run_resumes_despite_a_truncated_checkpoint(job, s3, tmp_path, caplog, stage):
    run_until_stage(job, stage)
    with pytest.raises(livingness.InputError, match="is unfinished"):
        livingness.open(job["output"])
    (checkpoint_path,) = s3.glob(f"{job['output']}/*/*/survey-0")
    s3.pipe_file(checkpoint_path, s3.cat_file(checkpoint_path)[:-10])
    with caplog.at_level("INFO", "livingness"):
        livingness.run(job)
        assert "Resumed: reused" in caplog.text
        livingness.run(job)
        assert "is finished: nothing to compute" in caplog.text
    local = run_locally(tmp_path)
    assert_stores_equal(job["output"], local)
    assert list_file_names(job["output"]) == list_file_names(local)


def test_show_reports_the_progress_of_a_store_on_s3(job):
    run_until_stage(job, "Gathering")
    state = json.loads(run_cli("show", job["output"], "--json").stdout)
    assert (state["status"], state["stage"]) == ("unfinished", "Gathering")


def test_modified_input_requires_overwrite_which_removes_all_old_files(job, s3, tmp_path):
    livingness.run(job | {"zones": {"cell": 64}})
    s3.put_file(write_raster(tmp_path / "other.tif", IMAGE[::-1]), job["input"])
    with pytest.raises(livingness.InputError, match=r"lights\.tif has been modified"):
        livingness.run(job)
    livingness.run(job, overwrite=True)
    local = run_locally(tmp_path, IMAGE[::-1])
    assert_stores_equal(job["output"], local)
    assert list_file_names(job["output"]) == list_file_names(local)


def test_prefix_with_foreign_objects_is_not_modified(job, s3, prefix):
    with pytest.raises(livingness.InputError, match="exists and is not a livingness store"):
        livingness.run(job | {"output": prefix}, overwrite=True)
    assert list_file_names(prefix) == {"lights.tif"}


def test_names_are_not_glob_patterns(s3, prefix):
    for name in ("a[1]/x", "a[1]/y", "a1/x", "a1/y", "a10/x"):
        Directory(prefix).write(name, b"-")
    Directory(prefix).remove("a[1]")
    assert list_file_names(prefix) == {"a1/x", "a1/y", "a10/x"}
    Directory(prefix).remove("a1")
    assert list_file_names(prefix) == {"a10/x"}
    assert Directory(prefix).list_entries() == ["a10"] and not Directory(prefix).exists("a1")


def test_transient_storage_errors_do_not_change_the_result(job, s3, tmp_path, monkeypatch):
    """Every kind of request for every key fails once, and a write fails after it has taken effect."""
    call, failed_requests = type(s3)._call_s3, set()

    async def call_and_fail_once(self, method, *arguments, **options):
        result = await call(self, method, *arguments, **options)
        if (request := (method, options.get("Key") or options.get("Prefix"))) not in failed_requests:
            failed_requests.add(request)
            raise OSError(16, "Please reduce your request rate.")
        return result

    with monkeypatch.context() as patch:
        patch.setattr(retry, "RETRY_DELAYS_SECONDS", (0,) * 5)
        patch.setattr(type(s3), "_call_s3", call_and_fail_once)
        livingness.run(job)
    assert {"get_object", "put_object", "delete_objects"} <= {method for method, _ in failed_requests}
    assert_stores_equal(job["output"], run_locally(tmp_path))


@pytest.mark.parametrize("key", ["input", "output"])
def test_wrong_secret_is_reported_but_not_printed(job, tmp_path, monkeypatch, key):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "Wrong-secret")
    local = {"input": tmp_path / "lights.tif", "output": tmp_path / "out.zarr"}
    process = run_cli("run", write_job(tmp_path, **local | {key: job[key]}))
    assert process.returncode == 2
    assert process.stderr.startswith(f"Error: {key}.path: ") and process.stderr.count("\n") == 1
    assert job[key] in process.stderr and "Wrong-secret" not in process.stderr


def test_credentials_in_a_url_are_rejected_but_not_printed(job):
    with pytest.raises(livingness.InputError, match=r"^s3://tests/\S+ keys do not go in an S3 URL") as caught:
        livingness.run(job | {"input": job["input"].replace("://", f"://{KEY}:{SECRET}@")})
    assert "dummy" not in str(caught.value)


def test_one_worker_sends_concurrent_requests_and_writes_metadata_last(job, s3, monkeypatch):
    call, active_keys, requests = type(s3)._call_s3, [], []

    async def record_request(self, method, *arguments, **options):
        key = options.get("Key", "").partition("out.zarr/")[2]
        requests.append((method, key, list(active_keys)))
        active_keys.append(key)
        try:
            await asyncio.sleep(0.005)
            return await call(self, method, *arguments, **options)
        finally:
            active_keys.remove(key)

    monkeypatch.setattr(type(s3), "_call_s3", record_request)
    livingness.run(job | {"cluster": {"workers": 1}})
    writes = {key: concurrent_keys for method, key, concurrent_keys in requests if method == "put_object"}
    assert any(
        concurrent_keys for key, concurrent_keys in writes.items() if key.startswith("substructures/") and "/c/" in key
    )
    # Chunks, arrays, groups and the root: each phase starts after the previous one has ended.
    phases = {key: -key.count("/") if key.endswith("zarr.json") else -3 for key in writes if not key.startswith(".")}
    assert list(phases.values()) == sorted(phases.values()) and set(phases.values()) == {-3, -2, -1, 0}
    assert all(phases[other] == phases[key] for key in phases for other in writes[key] if other != ".livingness/lock")


def test_exports_from_s3_match_local_exports_with_an_omitted_chunk(s3, prefix, tmp_path):
    local = run_locally(tmp_path, np.pad(IMAGE, ((0, 0), (1024, 0))))
    assert not (local / "pixels/label/c/0/0").exists()
    s3.put(str(local), f"{prefix}/out.zarr", recursive=True)
    for name, what in (("a.tif", "label"), ("a.parquet", "substructures")):
        local_export = livingness.open(local).export(tmp_path / name, what)
        remote_export = livingness.open(f"{prefix}/out.zarr").export(tmp_path / "remote" / name, what)
        assert remote_export.read_bytes() == local_export.read_bytes()


def test_maps_and_analyses_on_s3_match_local_ones(s3, prefix, tmp_path):
    image = make_test_image(3, (200, 4500))
    s3.put_file(write_raster(tmp_path / "wide.tif", image), url := f"{prefix}/wide.tif")
    remote = livingness.run({"input": url, "output": f"{prefix}/wide.zarr"})
    local = livingness.open(run_locally(tmp_path, image))
    assert remote.label.chunks == ((200,), (4096, 404))
    xarray.testing.assert_identical(remote.label, local.label)
    xarray.testing.assert_identical(remote.mask(level=2), local.mask(level=2))
    np.testing.assert_array_equal(livingness.open_input(url), image)
    assert remote.pyramid() == local.pyramid()
    assert remote.sum(url, name="copy").equals(local.sum(tmp_path / "wide.tif", name="copy"))
    assert_stores_equal(remote.store, local.store)
