"""One Ctrl-C or SIGTERM ends a command with status 130, even if a server never answers again."""

import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest

import livingness
from livingness import interrupts
from tests.support.helpers import make_test_image, write_job, write_ranged_raster
from tests.support.services import (
    prefix,  # noqa: F401
    run_process,
    s3,  # noqa: F401
    wait_until,
    web,  # noqa: F401
)

# ruff: noqa: F811 (fixtures are imported)
pytestmark = pytest.mark.slow

HANG_TIMEOUT_SECONDS = 50
"""Below the 60 s socket timeout, which would also end a command."""
SHORT_DEADLINES = """
import signal
from livingness import cli, interrupts
interrupts.GRACE_SECONDS, interrupts.REPEAT_INTERVAL_SECONDS = 0.3, 0.2
cli.EXIT_HANDLER_GRACE_SECONDS, cli.FORCED_EXIT_SECONDS = 0.3, 600
"""
STOP_AT_CALL = """
import importlib, os
module = importlib.import_module("{}")
def stop_and_call(*arguments, function=getattr(module, "{name}"), **options):
    os.kill(os.getpid(), signal.SIGSTOP)
    return function(*arguments, **options)
setattr(module, "{name}", stop_and_call)
"""


def start_cli(directory, *arguments, setup=""):
    (directory / "tmp").mkdir()
    program = f"{SHORT_DEADLINES}{setup}\nimport os\nos.environ['TMPDIR'] = '{directory}/tmp'\ncli.main()"
    return run_process([sys.executable, "-c", program, *arguments], directory / "cli.log", cwd=directory)


def assert_ends_on_signal(process, directory, signal_number=signal.SIGINT):
    process.send_signal(signal_number)
    assert process.wait(HANG_TIMEOUT_SECONDS) == 130
    assert "Traceback" not in (directory / "cli.log").read_text()
    assert not [*directory.glob(".livingness-*"), *directory.glob("tmp/livingness-*")]


@pytest.fixture
def raster(tmp_path):
    return write_ranged_raster(tmp_path / "in.tif", make_test_image(5, (64, 96)))


@contextmanager
def silence_server(web, condition):
    """Stop answering once `condition()` holds. Yields an event that is set when a request is waiting."""
    is_blocked, is_released = threading.Event(), threading.Event()

    def block_request(method, name, start):
        if condition():
            is_blocked.set()
            is_released.wait()

    web.fault = block_request
    try:
        yield is_blocked
    finally:
        is_released.set()


@pytest.mark.parametrize(
    ("phase", "cluster", "signal_number"),
    [
        ("planning", {}, signal.SIGTERM),
        ("tasks", {}, signal.SIGINT),
        ("tasks", {"processes": True, "workers": 1}, signal.SIGTERM),
    ],
)
def test_run_ends_with_silent_http_server(tmp_path, raster, web, phase, cluster, signal_number):
    job = write_job(tmp_path, input=web.url(raster.name), tiles={"size": 32}, cluster=cluster)
    with (
        silence_server(web, lambda: phase == "planning" or any(tmp_path.glob("out.zarr/*/*/stage.json"))) as is_blocked,
        start_cli(tmp_path, "run", job) as process,
    ):
        wait_until(is_blocked.is_set, process)
        children = psutil.Process(process.pid).children(recursive=True)
        assert_ends_on_signal(process, tmp_path, signal_number)
        wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


def test_score_of_several_rasters_ends_with_silent_http_server(tmp_path, raster, web):
    with (
        silence_server(web, lambda: True) as is_blocked,
        start_cli(tmp_path, "score", web.url(raster.name), raster) as process,
    ):
        wait_until(is_blocked.is_set, process)
        assert_ends_on_signal(process, tmp_path)


def test_keyboard_interrupt_reaches_python_caller_with_silent_http_server(tmp_path, raster, web, monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE_SECONDS", 0.2)
    job = {"input": web.url(raster.name), "tiles": {"size": 32}, "output": tmp_path / "out.zarr"}
    with silence_server(web, lambda: any(tmp_path.glob("out.zarr/*/*/stage.json"))) as is_blocked:
        main_thread_id = threading.get_ident()
        threading.Thread(
            target=lambda: is_blocked.wait(60) and signal.pthread_kill(main_thread_id, signal.SIGINT)
        ).start()
        with pytest.raises(KeyboardInterrupt):
            livingness.run(job)
        # The task is still blocked, so the run did not wait for it.
        assert any(thread.name.startswith("livingness") for thread in threading.enumerate())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    threading.Event().wait(2 * interrupts.REPEAT_INTERVAL_SECONDS)  # A stray repeat would raise here.


@pytest.mark.parametrize(
    ("command", "module", "function"),
    [("run", "livingness.engine.stages.survey", "survey_tile"), ("export", "livingness.query.rasters", "query_depth")],
)
def test_command_ends_with_paused_s3_server(tmp_path, raster, prefix, command, module, function):
    job = write_job(tmp_path, input=raster, tiles={"size": 32}, output=f"{prefix}/out.zarr", cluster={"workers": 1})
    if command == "export":
        livingness.run(job)
    arguments = [job] if command == "run" else [f"{prefix}/out.zarr", "depth.tif"]
    (server,) = (child for child in psutil.Process().children() if child.name() == "weed")
    with start_cli(tmp_path, command, *arguments, setup=STOP_AT_CALL.format(module, name=function)) as process:
        client = psutil.Process(process.pid)
        wait_until(lambda: client.status() == psutil.STATUS_STOPPED, process)
        server.suspend()
        try:
            client.resume()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            assert_ends_on_signal(process, tmp_path)
        finally:
            server.resume()


def test_command_ends_while_native_code_blocks_signal_handlers(tmp_path):
    setup = """
import hashlib, livingness.cli.commands
cli.FORCED_EXIT_SECONDS = 0.1
def block_in_native_code(**options):
    print("started", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
livingness.cli.commands.app = block_in_native_code
"""
    with start_cli(tmp_path, setup=setup) as process:
        wait_until(lambda: "started" in (tmp_path / "cli.log").read_text(), process)
        assert_ends_on_signal(process, tmp_path)
