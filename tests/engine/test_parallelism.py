"""Batches, the default tile size, concurrent steps, and the caches that stay on a worker."""

import threading
from collections import Counter
from unittest import mock

import dask
import distributed
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import livingness
from livingness.engine import parallelism
from livingness.engine.batching import TaskDuration, assign_tasks
from livingness.engine.executors.base import StepSlot
from livingness.engine.executors.cluster import LOCAL_CLUSTER_OPTIONS
from livingness.engine.executors.distributed import STEPS_PER_THREAD, DistributedExecutor
from livingness.engine.executors.threads import REMOTE_EXTRA_THREADS, get_thread_count
from livingness.engine.plan import create_plans
from livingness.engine.stages import split
from livingness.engine.stages.survey import STAGE_NAME as SURVEY_STAGE_NAME
from livingness.filesystem import local_cache
from livingness.filesystem.directory import Directory
from livingness.tiles.grid import TileGrid
from tests.support.helpers import KOREA, assert_stores_equal, make_test_image, write_raster

IMAGE = make_test_image(5, (128, 160))


class Interrupt(BaseException):
    pass


def interrupt_gathering(title, done_count, task_count):
    if title.endswith("Gathering"):
        raise Interrupt


@pytest.fixture
def job(tmp_path):
    return {"input": write_raster(tmp_path / "a.tif", IMAGE), "output": tmp_path / "out.zarr"}


@pytest.fixture
def series(job):
    return job | {"tiles": {"size": 64}, "series": {"floor": [0, 0.1, 0.2, 0.3, 0.4]}, "cluster": {"workers": 9}}


def run_serially(job, tmp_path):
    return livingness.run(job | {"cluster": {"workers": 1}, "output": tmp_path / "serial.zarr"}).store


@pytest.fixture
def decoded_tiles(monkeypatch):
    """The tiles that a split decodes because it has no cache."""
    tiles, decode_tile = [], split.decode_tile
    monkeypatch.setattr(split, "decode_tile", lambda context, tile: tiles.append(tile) or decode_tile(context, tile))
    return tiles


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.integers(0, 300), st.integers(1, 100), min_size=1),
    st.lists(st.sampled_from("abcd"), min_size=1, max_size=9),
    st.dictionaries(st.integers(0, 300), st.sampled_from("abz")),
    st.sampled_from([8, 512, 4096]),
    st.sampled_from(TaskDuration),
)
def test_each_task_is_assigned_once_and_to_its_preferred_worker(costs, threads, preferred_workers, tile_size, duration):
    groups = assign_tasks(costs, TileGrid(9999, 9999, tile_size, tile_size), threads, preferred_workers, duration)
    assert sorted(index for group in groups for index in group.indices) == sorted(costs)
    for indices, worker in groups:
        assert all(worker == preferred_workers[i] if i in preferred_workers else worker in threads for i in indices)


def test_workers_get_costs_in_proportion_to_their_threads():
    costs, loads = dict(enumerate(np.random.default_rng(0).integers(1, 100, 200).tolist())), Counter()
    for indices, worker in assign_tasks(costs, None, ["a", "b", "b", "b"], {}):
        loads[worker] += sum(costs[index] for index in indices)
    assert loads["b"] / loads["a"] == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    ("duration", "group_count", "worker_count"),
    [(TaskDuration.LONG, 48, 16), (TaskDuration.SHORT, 16, 16), (TaskDuration.MINIMAL, 17, 17)],
)
def test_shorter_tasks_form_fewer_groups(duration, group_count, worker_count):
    threads = [str(index) for index in range(64 if duration is TaskDuration.MINIMAL else 16)]
    groups = assign_tasks(dict.fromkeys(range(320), 1), None, threads, {}, duration)
    assert (len(groups), len({group.worker for group in groups})) == (group_count, worker_count)


@pytest.mark.parametrize(("thread_count", "step_count"), [(64, 1), (64, 2), (64, 12), (7, 3), (3, 6)])
def test_concurrent_steps_share_the_threads_evenly(thread_count, step_count):
    executor = DistributedExecutor(mock.Mock(nthreads=lambda: dict.fromkeys(map(str, range(thread_count)), 1)), 60)
    executor._poll_workers()
    shares = [executor.select_threads(StepSlot(position, step_count)) for position in range(step_count)]
    assert all(len(set(share)) == len(share) for share in shares)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    step_counts = Counter(thread for share in shares for thread in share)
    assert step_counts == dict.fromkeys(map(str, range(thread_count)), min(step_count, STEPS_PER_THREAD))


def test_remote_storage_adds_threads_unless_workers_is_set():
    local_count = get_thread_count(None, ["a.tif", "memory://a.zarr"])
    assert get_thread_count(None, ["a.tif", "s3://bucket/a.zarr"]) == local_count + REMOTE_EXTRA_THREADS
    assert get_thread_count(3, ["s3://bucket/a.zarr"]) == 3


@pytest.mark.parametrize(
    ("tiles", "worker_count", "expected_size"),
    [({}, 2, 4096), ({}, 64, 2048), ({}, 1000, 1024), ({"size": 4096}, 64, 4096)],
)
def test_default_tile_size_follows_the_worker_count(tmp_path, tiles, worker_count, expected_size):
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="59520" rasterYSize="17280"><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    (plan,) = create_plans({"input": tmp_path / "a.vrt", "tiles": tiles, "output": tmp_path / "out.zarr"})
    assert parallelism.adapt_tile_size(plan, worker_count).grid.tile_width == expected_size


def test_run_keeps_its_adapted_tile_size_when_it_resumes_on_fewer_workers(job, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(parallelism, "MIN_ADAPTED_PIXELS", 0)
    monkeypatch.setattr(parallelism, "MIN_ADAPTED_TILE_SIZE", 8)
    with pytest.raises(Interrupt):
        livingness.run(job | {"cluster": {"workers": 8}}, progress=interrupt_gathering)
    assert len([*job["output"].glob(f"*/*/{SURVEY_STAGE_NAME}-*")]) == 20
    with caplog.at_level("INFO", "livingness"):
        result = livingness.run(job | {"cluster": {"workers": 1}})
    assert [message.partition(":")[0] for message in caplog.messages] == ["Resumed"]
    assert_stores_equal(result.store, run_serially(job, tmp_path))


def test_steps_run_concurrently_and_match_serial_steps(series, tmp_path, monkeypatch):
    barrier, write = threading.Barrier(3, timeout=60), Directory.write
    first_steps = iter(range(barrier.parties))

    def wait_for_other_steps(directory, name, *parts):
        if name == "numbering" and next(first_steps, None) is not None:
            barrier.wait()
        write(directory, name, *parts)

    with monkeypatch.context() as patch:
        patch.setattr(Directory, "write", wait_for_other_steps)
        result = livingness.run(series)
    assert next(first_steps, None) is None
    assert not (series["output"] / ".livingness").exists()
    assert_stores_equal(result.store, run_serially(series, tmp_path))
    assert_stores_equal(livingness.run(series, overwrite=True).store, tmp_path / "serial.zarr")


def test_interrupted_concurrent_steps_leave_no_thread_and_resume(series, tmp_path, caplog):
    with pytest.raises(Interrupt):
        livingness.run(series, progress=interrupt_gathering)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("livingness_")]
    with caplog.at_level("INFO", "livingness"):
        result = livingness.run(series)
    assert "Resumed: reused" in caplog.text
    assert_stores_equal(result.store, run_serially(series, tmp_path))


def test_a_failing_step_is_reported_and_the_concurrent_ones_are_kept(series, tmp_path, caplog):
    for year in range(3):
        write_raster(tmp_path / f"{year}.tif", np.where(IMAGE > 0, IMAGE, -9999) if year == 1 else IMAGE)
    series |= {"input": tmp_path / "{year}.tif", "series": {"year": [0, 1, 2]}}
    with pytest.raises(livingness.InputError, match=r"1\.tif.*-9999"):
        livingness.run(series)
    write_raster(tmp_path / "1.tif", IMAGE)
    with caplog.at_level("INFO", "livingness"):
        livingness.run(series)
    assert "Reused" in caplog.text
    assert_stores_equal(series["output"], run_serially(series, tmp_path))


def test_run_without_space_for_the_pixel_cache_decodes_again(job, tmp_path, monkeypatch, decoded_tiles):
    job["tiles"] = {"size": 32}
    expected = run_serially(job, tmp_path)
    assert decoded_tiles == []
    monkeypatch.setattr(local_cache, "MAX_CACHE_BYTES", 20_000)
    assert_stores_equal(livingness.run(job).store, expected)
    assert decoded_tiles


def test_resumed_late_splits_read_their_values_from_checkpoints(job, tmp_path, decoded_tiles):
    def interrupt_level_3(title, done_count, task_count):
        if title == "Splitting level 3":
            raise Interrupt

    job |= {"input": KOREA, "tiles": {"size": 1024}}
    with pytest.raises(Interrupt):
        livingness.run(job, progress=interrupt_level_3)
    result = livingness.run(job)
    assert decoded_tiles == []
    assert_stores_equal(result.store, run_serially(job, tmp_path))


@pytest.mark.slow
def test_splits_run_on_the_worker_that_cached_their_tile(series, tmp_path, decoded_tiles, monkeypatch):
    workers, split_pieces = set(), split.split_pieces

    def record_worker(*arguments):
        workers.add(distributed.get_worker().address)
        return split_pieces(*arguments)

    options = LOCAL_CLUSTER_OPTIONS | {"preload": [], "processes": False, "protocol": "tcp"}
    with (
        monkeypatch.context() as patch,
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(n_workers=3, threads_per_worker=2, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        patch.setattr(split, "split_pieces", record_worker)
        result = livingness.run(series | {"cluster": {}}, client)
    assert decoded_tiles == []
    assert len(workers) == 3
    assert_stores_equal(result.store, run_serially(series, tmp_path))
