"""The lease admits one writer at a time, on a local directory and on a real S3 server."""

import pickle
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import livingness
from livingness.filesystem import object_lease, retry
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import LeaseLostError, StoreInUseError, acquire_lease
from livingness.filesystem.object_lease import ObjectLease
from tests.support.helpers import assert_stores_equal, make_test_image, write_job, write_raster
from tests.support.services import HOST, create_s3_environment, prefix, s3  # noqa: F401

# ruff: noqa: F811 (fixtures are imported)
KILLED_DRIVER = """
import os, pickle, signal, sys
import livingness
from livingness.engine.stage_runner import StageRunner
from livingness.filesystem import object_lease
object_lease.LEASE_SECONDS = 2
run_stage = StageRunner.run
def run_or_kill(runner, title, *arguments, **options):
    if title == "Gathering":
        sys.stdout.buffer.write(pickle.dumps(runner.context.output))
        sys.stdout.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    return run_stage(runner, title, *arguments, **options)
StageRunner.run = run_or_kill
livingness.run(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(object_lease, "LEASE_SECONDS", 4)


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def output(request, tmp_path):
    return Directory(f"{request.getfixturevalue('prefix') if request.param == 's3' else tmp_path}/out.zarr")


@pytest.fixture
def job(output, tmp_path):
    return {"input": write_raster(tmp_path / "a.tif", make_test_image(0, (50, 60))), "output": output.url}


@pytest.mark.slow
def test_server_enforces_both_conditions(prefix):
    first, second = ObjectLease(prefix, "first"), ObjectLease(prefix, "second")
    assert [lease._write_state(None) for lease in (first, second)] == [True, False]
    state = first._read_state()
    assert [lease._write_state(state) for lease in (first, second)] == [True, False]
    assert second._read_state().owner == "first"


def test_exactly_one_concurrent_writer_acquires_the_lease(output):
    barrier = threading.Barrier(4)

    def try_acquire(_):
        with ExitStack() as stack:
            barrier.wait()
            try:
                stack.enter_context(acquire_lease(output, wait=False))
            except StoreInUseError:
                return False
            finally:
                barrier.wait()
            return True

    with ThreadPoolExecutor(barrier.parties) as pool:
        assert sum(pool.map(try_acquire, range(barrier.parties))) == 1
    assert output.list_file_sizes() == {}


def test_second_job_is_rejected_while_a_run_holds_the_lease(job):
    errors = []

    def start_second_job(title, done_count, task_count):
        if title == "Gathering" and done_count == 0:
            with pytest.raises(StoreInUseError) as caught:
                livingness.run(job | {"method": {"figure": "dark"}}, overwrite=True)
            errors.append(caught.value)

    assert livingness.run(job, progress=start_second_job).LR == livingness.score(job["input"]).LR
    assert len(errors) == 1


def test_analysis_waits_for_the_lease(job, output):
    result = livingness.run(job)
    result.upwrite()
    with ThreadPoolExecutor(1) as pool:
        with acquire_lease(output, wait=False):
            before = output.read("zarr.json")
            future = pool.submit(result.upwrite)
            with pytest.raises(TimeoutError):
                future.result(0.5)
            assert output.read("zarr.json") == before
        future.result()
    assert output.read("zarr.json") != before and not output.exists(".livingness")


@pytest.mark.slow
def test_killed_run_is_resumed_and_its_tasks_write_nothing(job, output, tmp_path, caplog):
    driver = subprocess.run([sys.executable, "-c", KILLED_DRIVER, write_job(tmp_path, **job)], capture_output=True)
    assert driver.returncode == -signal.SIGKILL, driver.stderr
    task_output = pickle.loads(driver.stdout)

    def assert_task_cannot_write(*_):
        for change in (task_output.write, task_output.remove, task_output.remove_file):
            with pytest.raises(LeaseLostError):
                change("levels")

    if output.is_local:
        assert_task_cannot_write()
    with caplog.at_level("INFO", "livingness"):
        result = livingness.run(job, progress=assert_task_cannot_write)
    assert "Resumed: reused" in caplog.text
    assert_task_cannot_write()
    assert_stores_equal(result.store, livingness.run(job | {"output": tmp_path / "fresh.zarr"}).store)


def test_run_that_lost_its_lease_does_not_publish_or_release_the_new_lease(job, output):
    with ExitStack() as stack:
        successors = []

        def take_over(title, done_count, task_count):
            if title == "Gathering" and done_count == 0:
                output.remove(".livingness/lock")
                successors.append(stack.enter_context(acquire_lease(output, wait=False)))

        with pytest.raises(LeaseLostError):
            livingness.run(job, progress=take_over)
        assert not output.exists("zarr.json")
        successors[0].check_lease(refresh=True)


@pytest.mark.slow
def test_unresponsive_s3_server_raises_an_error(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS_SECONDS", (0,))
    monkeypatch.setattr(
        "livingness.filesystem.s3.READ_TIMEOUT_SECONDS", 0.1
    )  # No other test shares the client with this setting.
    monkeypatch.setattr("livingness.filesystem.s3.ATTEMPTS_PER_REQUEST", 1)
    monkeypatch.setattr("livingness.filesystem.s3.MIN_UPLOAD_BYTES_PER_SECOND", 1 << 30)
    with socket.create_server((HOST, 0)) as server:  # It accepts connections and never reads, like a paused server.
        for name, value in create_s3_environment(f"http://{HOST}:{server.getsockname()[1]}").items():
            monkeypatch.setenv(name, value)
        directory = Directory("s3://tests/paused")
        for request in (
            lambda: directory.read("a"),
            directory.list_entries,
            lambda: directory.write("a", bytes(20 << 20)),
        ):
            with pytest.raises(OSError):
                request()
