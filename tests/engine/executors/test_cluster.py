"""Runs on real Dask processes match a run on threads, even if the driver, the scheduler or workers die."""

import os
import re
import signal
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import distributed
import pytest

import livingness
from tests.support.helpers import (
    CLI_COMMAND,
    assert_stores_equal,
    make_test_image,
    read_store_arrays,
    run_cli,
    write_job,
    write_ranged_raster,
    write_raster,
)
from tests.support.services import (
    HOST,
    DaskProcesses,
    find_free_ports,
    kill_process_tree,
    list_listening_hosts,
    list_process_tree,
    run_process,
    wait_until,
    web,  # noqa: F401
)

# ruff: noqa: F811 (fixtures are imported)
pytestmark = pytest.mark.slow

IMAGE = make_test_image(5, (128, 160))
LONG_TIMEOUT = {"timeout": 180}


@pytest.fixture
def job(tmp_path):
    path = write_ranged_raster(tmp_path / "lights.tif", IMAGE)
    return {"input": path, "tiles": {"size": 32}, "output": tmp_path / "out.zarr"}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    directory = tmp_path_factory.mktemp("threads")
    livingness.run({"input": write_raster(directory / "lights.tif", IMAGE), "output": directory / "out.zarr"})
    return read_store_arrays(directory / "out.zarr")


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """An existing cluster that runs connect to. A test that adds workers must remove them."""
    with DaskProcesses(tmp_path_factory.mktemp("dask")) as dask:
        dask.resident_worker = dask.start_worker("--name", "resident", "--nthreads", 2)
        yield dask


@pytest.fixture
def client(dask):
    """A client of `dask`. Teardown asserts that the cluster still runs, and holds no tasks or downloads."""
    with distributed.Client(dask.address, set_as_default=False, timeout=180) as client:
        wait_until(lambda: len(client.nthreads()) == 1, dask.resident_worker)
        yield client
        wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        wait_until(
            lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks), on_error="ignore").values())
        )
        assert not list(dask.directory.glob("livingness-*"))
        assert client.submit(abs, -1).result() == 1


@contextmanager
def start_extra_worker(dask, client, *options, **environment):
    before = set(client.nthreads())
    process = dask.start_worker(*options, **environment)
    try:
        (process.address,) = wait_until(lambda: set(client.nthreads()) - before, process)
        yield process
    finally:
        kill_process_tree(process)


def _restore_default_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell starts background commands with it ignored.


class BlockedRun:
    """`livingness run` on input from a server that stops answering once the run has saved some tasks."""

    def __init__(self, web, job, cluster):
        self._is_blocked, self.release = threading.Event(), threading.Event()
        self._output, self._log, web.fault = job["output"], web.directory / "run.log", self._block_request
        self.job = write_job(web.directory, **job | {"input": web.url("lights.tif"), "cluster": cluster})

    def _block_request(self, method, name, start):
        if method == "GET" and len(list(self._output.glob("*/*/survey-*"))) >= 4:
            self._is_blocked.set()
            self.release.wait()

    @contextmanager
    def start(self):
        try:
            with run_process(
                [*CLI_COMMAND, "run", self.job], self._log, start_new_session=True, preexec_fn=_restore_default_sigint
            ) as driver:
                wait_until(self._is_blocked.is_set, driver)
                yield driver
        finally:
            self.release.set()

    def read_messages(self):
        """Return the log's lines, except progress lines."""
        lines = self._log.read_text().splitlines()
        return [line for line in lines if not re.fullmatch(r".*: \d+/\d+|Waiting for a worker", line)]


def assert_resumes(job, caplog, **options):
    with caplog.at_level("INFO", "livingness"):
        livingness.run(job, **options)
    assert int(re.search(r"reused (\d+) finished", caplog.text)[1]) >= 3


def test_a_client_runs_the_job_and_is_left_clean(job, client, expected):
    def get_worker_counts():
        return client.run(lambda dask_worker: (len(dask_worker.data), dask_worker.state.executed_count)).popitem()[1]

    before = get_worker_counts()[1]
    livingness.run(job, client=client)
    assert get_worker_counts()[0] == 0 and get_worker_counts()[1] > before + 20
    assert_stores_equal(job["output"], expected)


@pytest.mark.parametrize("zones", ["path", "cell", "store"])
def test_a_series_with_zones_from_a_remote_zarr_runs_on_workers(job, client, web, tmp_path, zones):
    first = livingness.run(job | {"output": tmp_path / "first.zarr"})
    first.polygons(level=1).head(5).geometry.reset_index(drop=True).to_file(tmp_path / "zones.gpkg")
    zone_sources = {"path": tmp_path / "zones.gpkg", "cell": 50, "store": tmp_path / "first.zarr"}
    first.label.to_dataset(name="light").drop_encoding().to_zarr(tmp_path / "input.zarr", zarr_format=2)
    web.query = "token=1"
    job |= {"input": web.url("input.zarr"), "tiles": {"size": 96}, "zones": {zones: zone_sources[zones]}}
    job["series"] = {"figure": ["light", "dark"]}
    livingness.run(job, client=client)
    livingness.run(job | {"output": tmp_path / "threads.zarr"})
    assert_stores_equal(job["output"], tmp_path / "threads.zarr")


def test_the_scheduler_flag_overrides_the_job(job, dask, client, expected, tmp_path):
    process = run_cli(
        "run", write_job(tmp_path, **job, cluster={"class": "no.Such"}), "--scheduler", dask.address, "-q"
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert_stores_equal(job["output"], expected)


def test_a_scheduler_file_connects_and_downloads_are_removed_from_workers(job, dask, client, expected, web):
    web.ranges = False
    livingness.run(job | {"input": web.url("lights.tif"), "cluster": {"scheduler_file": dask.file, **LONG_TIMEOUT}})
    assert_stores_equal(job["output"], expected)


def test_a_killed_driver_resumes(job, dask, client, expected, web, caplog):
    run = BlockedRun(web, job, {"address": dask.address, **LONG_TIMEOUT})
    with run.start() as driver:
        kill_process_tree(driver)
    assert_resumes(run.job, caplog)
    assert_stores_equal(job["output"], expected)


def test_a_terminated_driver_cancels_its_tasks(job, dask, client, web):
    run = BlockedRun(web, job, {"address": dask.address, **LONG_TIMEOUT})
    with run.start() as driver:
        driver.terminate()
        wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        run.release.set()
        assert driver.wait() == 130
    assert run.read_messages() == ["Interrupted. Run the job again to resume."]


def test_a_killed_scheduler_is_reported_and_the_run_resumes_elsewhere(job, client, expected, web, caplog, tmp_path):
    with DaskProcesses(tmp_path / "failing") as failing_cluster:
        failing_cluster.start_worker()
        run = BlockedRun(web, job, {"address": failing_cluster.address, **LONG_TIMEOUT})
        with run.start() as driver:
            kill_process_tree(failing_cluster.scheduler)
            assert driver.wait() == 1
    assert run.read_messages() == ["Error: The scheduler has gone. Start it again, and run again to resume."]
    assert_resumes(run.job, caplog, client=client)
    assert_stores_equal(job["output"], expected)


def test_a_scheduler_lost_during_a_fetch_is_not_reported_as_a_tile_error(job, client, monkeypatch):
    async def closed(*_, **__):
        raise distributed.comm.CommClosedError("Stream is closed")

    with monkeypatch.context() as patch, pytest.raises(livingness.LivingnessError, match=r"^The scheduler has gone"):
        patch.setattr(client, "_gather", closed)
        livingness.run(job, client=client)


def test_workers_may_die_join_and_leave(job, client, expected, web, tmp_path):
    with DaskProcesses(tmp_path / "changing") as dask:
        first = dask.start_worker()
        run = BlockedRun(web, job, {"address": dask.address, **LONG_TIMEOUT})
        with (
            run.start() as driver,
            distributed.Client(dask.address, set_as_default=False, timeout=180) as monitor_client,
        ):
            kill_process_tree(first)  # This loses the only copy of the cluster's data.
            wait_until(lambda: not monitor_client.nthreads())
            departing_worker, _ = dask.start_worker(), dask.start_worker()
            wait_until(
                lambda: len(monitor_client.nthreads()) == 2 and all(monitor_client.processing().values()), driver
            )
            departing_worker.terminate()
            wait_until(lambda: len(monitor_client.nthreads()) == 1)
            run.release.set()
            assert driver.wait() == 0
    assert_stores_equal(job["output"], expected)


def test_a_cluster_without_workers_times_out(job, tmp_path, monkeypatch):
    monkeypatch.setattr("livingness.engine.executors.cluster.WORKER_TIMEOUT_SECONDS", 0.1)
    with (
        DaskProcesses(tmp_path / "empty") as dask,
        distributed.Client(dask.address, set_as_default=False, timeout=180) as client,
        pytest.raises(livingness.LivingnessError, match=r"no worker for 0\.1 s.*run again to resume"),
    ):
        livingness.run(job, client=client)


def test_local_processes_listen_on_loopback_and_end_quietly_on_ctrl_c(job, expected, web, caplog):
    run = BlockedRun(web, job, {"processes": True, "workers": 2, **LONG_TIMEOUT})
    with run.start() as driver:
        assert list_listening_hosts(driver) == {HOST}
        processes = list_process_tree(driver)
        assert len(processes) >= 3
        os.killpg(driver.pid, signal.SIGINT)
        run.release.set()
        assert driver.wait() == 130
    wait_until(lambda: not any(item.is_running() and item.status() != "zombie" for item in processes))
    assert run.read_messages() == ["Interrupted. Run the job again to resume."]
    assert_resumes(run.job, caplog)
    assert_stores_equal(job["output"], expected)


PAUSE_AFTER_TASK = """
import time
from livingness.engine.stages import survey

def dask_setup(worker):
    def survey_and_pause(*arguments, run_survey=survey.survey_tile):
        worker.memory_manager.memory_pause_fraction = 1e-9
        while worker.status.name != "paused":
            time.sleep(0.01)
        return run_survey(*arguments)

    survey.survey_tile = survey_and_pause
"""


def test_worker_paused_for_memory_among_others_fails_the_run_after_timeout(job, dask, client, tmp_path):
    (tmp_path / "pause.py").write_text(PAUSE_AFTER_TASK)
    with (
        start_extra_worker(dask, client, "--preload", tmp_path / "pause.py") as worker,
        pytest.raises(livingness.LivingnessError, match=f"paused worker {worker.address} for lack of memory"),
    ):
        # With tiles of 8 pixels, the paused worker holds several batches.
        livingness.run(job | {"tiles": {"size": 8}, "cluster": {"timeout": 0.5}}, client)


def test_only_worker_over_its_memory_limit_fails_the_run_after_timeout(job, tmp_path):
    with DaskProcesses(tmp_path / "dask") as dask:
        dask.start_worker("--memory-limit", "32MiB")
        with distributed.Client(dask.address, set_as_default=False, timeout=180) as client:
            wait_until(
                lambda: [item for item in client.scheduler_info()["workers"].values() if item["status"] == "paused"]
            )
            with pytest.raises(livingness.LivingnessError, match=r"limit of 32\.00 MiB.*--memory-limit"):
                livingness.run(job | {"cluster": {"timeout": 0.5}}, client)


def test_without_a_cluster_key_no_socket_is_opened(job, tmp_path):
    """Unix sockets are allowed: asyncio uses a pair of them to wake its event loop."""
    program = (
        "import os, socket, sys\n"
        "sys.addaudithook(lambda event, a: event == 'socket.__new__' and a[1] != socket.AF_UNIX and os._exit(9))\n"
        "from livingness.cli import main; main()"
    )
    process = subprocess.run([CLI_COMMAND[0], "-c", program, "run", write_job(tmp_path, **job)], capture_output=True)
    assert process.returncode == 0, process.stderr


FATAL_TILE = """
import os
from livingness.engine.stages import survey

def exit_on_tile_7(context, tile, survey_tile=survey.survey_tile):
    return os._exit(1) if tile == 7 else survey_tile(context, tile)

survey.survey_tile = exit_on_tile_7
"""


def test_a_tile_that_kills_the_workers_of_a_cluster_class_is_named(job, tmp_path):
    options = {"preload": [FATAL_TILE], "scheduler_kwargs": {"allowed_failures": 0}}
    cluster = {"class": "dask.distributed.LocalCluster", "workers": 1, "options": options, **LONG_TIMEOUT}
    process = run_cli("run", write_job(tmp_path, **job, cluster=cluster), "-q")
    assert process.returncode == 1
    assert re.fullmatch(
        r"Error: Surveying, tile 7 \(.*\) keeps .* killing its worker\. Give workers .*\n", process.stderr
    )


def test_a_tile_that_keeps_failing_is_named_without_its_token(job, dask, client, web):
    web.query = "token=Secret"
    web.fault = lambda *request: 403 if list(job["output"].glob("*/*/survey-*")) and request[0] == "GET" else None
    with pytest.raises(
        livingness.LivingnessError, match=r"Surveying, tile \d+ .* keeps failing .*403.*resume"
    ) as error_info:
        livingness.run(job | {"input": web.url("lights.tif")}, client=client)
    assert "Secret" not in str(error_info.value) + dask.log.read_text()


@pytest.mark.parametrize("name", ["os.system", "subprocess.Popen", "distributed.Client", "dask.__main__.main", "dask"])
def test_only_cluster_classes_may_be_named(job, name):
    with pytest.raises(livingness.InputError, match="is not a Dask cluster class"):
        livingness.run(job | {"cluster": {"class": name}})
    assert not job["output"].exists()


def test_an_unreachable_scheduler_is_reported_before_any_output(job, tmp_path):
    address = f"tcp://{HOST}:{find_free_ports(1)[0]}"
    process = run_cli("run", write_job(tmp_path, **job, cluster={"address": address, "timeout": 0.2}))
    assert process.returncode == 2
    assert re.fullmatch(f"Error: Cannot reach the scheduler at {address} .*\n", process.stderr)
    assert not job["output"].exists()
    with pytest.raises(livingness.InputError, match="Start the scheduler first"):
        livingness.run(job | {"cluster": {"scheduler_file": tmp_path / "none.json", "timeout": 0.1}})


def test_a_worker_of_another_version_is_rejected_before_any_task(job, dask, client, tmp_path):
    (tmp_path / "old/livingness").mkdir(parents=True)
    (tmp_path / "old/livingness/__init__.py").touch()
    (tmp_path / "old/livingness/version.py").write_text('__version__ = "0.0.1"')
    with (
        start_extra_worker(dask, client, PYTHONPATH=str(tmp_path / "old")) as old_worker,
        pytest.raises(livingness.InputError, match=f"needs livingness .*, but {old_worker.address} has 0.0.1"),
    ):
        livingness.run(job, client=client)
    assert not job["output"].exists()


@pytest.fixture
def private_directory(job, monkeypatch, tmp_path):
    """A path that resolves to `tmp_path` in this process only, like a disk that workers do not share."""
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("needs /proc")
    monkeypatch.chdir(tmp_path)
    return Path("/proc/self/cwd")


@pytest.mark.parametrize("key", ["input", "output"])
def test_a_worker_without_file_access_is_rejected_before_any_task(job, client, private_directory, key):
    path = private_directory / job[key].name
    with pytest.raises(livingness.InputError, match=rf"Worker tcp://\S+ cannot see {path}\. Put input and output"):
        livingness.run(job | {key: path}, client=client)
    assert not job["output"].exists()


@pytest.mark.parametrize("key", ["input", "output"])
def test_a_worker_that_loses_file_access_keeps_the_checkpoints(job, dask, client, private_directory, key):
    def progress(title, done, total):
        if title == "Surveying" and done == total:
            client.run(os.chdir, str(dask.directory))

    private_job = job | {
        key: private_directory / job[key].name,
        "method": {"figure": "dark"},
    }  # Dark figures read the input again.
    client.run(os.chdir, str(job["output"].parent))
    with pytest.raises(livingness.LivingnessError, match="cannot see") as error_info:
        livingness.run(private_job, client=client, progress=progress)
    assert error_info.value.exit_status == 1
    assert not (dask.directory / "out.zarr").exists()
    assert list(job["output"].glob("*/*/survey-*"))


def test_tls_requires_a_client_certificate(job, expected, tmp_path):
    keys = distributed.Security.temporary()
    tls = {"ca_file": tmp_path / "cert.pem", "cert": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}
    tls["cert"].write_text(keys.tls_client_cert)
    tls["key"].write_text(keys.tls_client_key)
    flags = ("--protocol", "tls", "--tls-ca-file", tls["cert"], "--tls-cert", tls["cert"], "--tls-key", tls["key"])
    with DaskProcesses(tmp_path / "tls", *flags) as dask:
        dask.start_worker()
        assert dask.address.startswith("tls://")
        with pytest.raises(livingness.InputError, match=r"Cannot reach .* cluster\.tls"):
            livingness.run(job | {"cluster": {"address": dask.address}})
        livingness.run(job | {"cluster": {"address": dask.address, "tls": tls, **LONG_TIMEOUT}})
    assert_stores_equal(job["output"], expected)
