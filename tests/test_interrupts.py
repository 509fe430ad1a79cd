"""An interrupt is never lost, never becomes another error, and does not wait for tasks that have not started."""

import gc
import inspect
import shutil
import signal
import subprocess
import sys
import threading

import pytest

import livingness
from livingness import api, interrupts
from livingness.engine.batching import MAX_BATCH_TASKS
from livingness.engine.checkpoints import FileCheckpointStore, MemoryCheckpointStore
from livingness.engine.executors.cluster import _import_cluster_class
from livingness.filesystem.lock import acquire_file_lock
from tests.support.helpers import assert_stores_equal, make_test_image, write_raster

INTERRUPT_UNSAFE_PATHS = (
    "threading.py",
    "queue.py",
    "concurrent/futures/",
    "dask/local.py",
    "fsspec/",
    "filelock/",
    "rasterio/env.py",
)


def run_with_profiler(action, profiler):
    gc.disable()  # The finalizers of an earlier run's garbage would be taken for calls of this one.
    sys.setprofile(profiler)
    try:
        action()
    finally:
        sys.setprofile(None)
        gc.enable()


def interrupt_at_each_call_site(action, path_fragments, reset):
    """Run `action` with SIGINT once for each call site of a function in `path_fragments`. Yield after each."""
    call_sites, interrupted_sites = {}, []

    def get_call_site(frame, event):
        code = frame.f_code
        # Python drops what is raised in a weak reference's callback, or as a generator is collected.
        drops_exceptions = code.co_name == "weakref_cb" or code.co_flags & inspect.CO_GENERATOR
        is_selected = any(part in code.co_filename for part in path_fragments)
        return (code, frame.f_back.f_code) if event == "call" and is_selected and not drops_exceptions else None

    reset()
    run_with_profiler(action, lambda frame, event, _: call_sites.setdefault(get_call_site(frame, event)))
    for target in filter(None, call_sites):

        def send_interrupt(frame, event, _, target=target):
            if get_call_site(frame, event) == target:
                sys.setprofile(None)
                interrupted_sites.append(target)
                signal.raise_signal(signal.SIGINT)

        reset()
        try:
            run_with_profiler(action, send_interrupt)
        except KeyboardInterrupt:
            yield
        else:
            assert target not in interrupted_sites
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_interrupt_in_any_threading_or_file_system_function_leaves_a_resumable_run(tmp_path):
    job = {"input": write_raster(tmp_path / "a.tif", make_test_image(8, (40, 60))), "tiles": {"size": 32}}
    livingness.run(job | {"output": tmp_path / "expected.zarr"})
    store, count = tmp_path / "interrupted.zarr", 0

    def run():
        livingness.run(job | {"output": store})

    for _ in interrupt_at_each_call_site(run, INTERRUPT_UNSAFE_PATHS, lambda: shutil.rmtree(store, ignore_errors=True)):
        if (count := count + 1) % 20 == 0:
            run()
            assert_stores_equal(store, tmp_path / "expected.zarr")
    assert count > 50
    assert subprocess.run([sys.executable, "-c", ""]).returncode == 0  # filelock blocks this if its state is corrupt.


@pytest.mark.parametrize("name", ["a.gpkg", "a.tif"])
@pytest.mark.slow
def test_interrupt_in_any_threading_function_ends_an_export_and_leaves_no_file(tmp_path, name):
    result, target = livingness.score(make_test_image(8, (40, 60)), detail=True), tmp_path / name
    result.export(target)
    steps = interrupt_at_each_call_site(
        lambda: result.export(target), INTERRUPT_UNSAFE_PATHS[:3], lambda: target.unlink(missing_ok=True)
    )
    remaining_files = [[*tmp_path.iterdir()] for _ in steps]
    assert len(remaining_files) > 10
    assert not any(remaining_files)


def test_interrupt_ends_the_wait_for_a_lock(tmp_path):
    path = str(tmp_path / "lock")
    with acquire_file_lock(path, wait=False):
        threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt), acquire_file_lock(path, wait=True):
            pass
        with pytest.raises(TimeoutError), acquire_file_lock(path, wait=False):
            pass
    with acquire_file_lock(path, wait=False):
        pass


@pytest.fixture
def saved_names(monkeypatch):
    """The names of saved checkpoints. SIGINT is sent during the first save, and handled before it completes."""
    names, is_handled = [], threading.Event()

    def handler(*_):
        is_handled.set()
        raise KeyboardInterrupt

    for store_class in (FileCheckpointStore, MemoryCheckpointStore):

        def save(self, name, *records, save=store_class.save):
            if records[0] is None:  # The pixel cache has no summary.
                return save(self, name, *records)
            names.append(name)
            if name is names[0]:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert is_handled.wait(30)
            return save(self, name, *records)

        monkeypatch.setattr(store_class, "save", save)
    previous_handler = signal.signal(signal.SIGINT, handler)
    yield names
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("has_several_rasters", [False, True])
def test_interrupt_waits_only_for_running_tasks(tmp_path, saved_names, has_several_rasters):
    path = write_raster(tmp_path / "a.tif", make_test_image(8, (200, 300)))
    job = {"input": path, "tiles": {"size": 8}, "cluster": {"workers": 2}, "output": tmp_path / "a.zarr"}
    with pytest.raises(KeyboardInterrupt):
        api.score_rasters([str(path)] * 3, workers=2, tile_size=8) if has_several_rasters else livingness.run(job)
    assert len(saved_names) <= (4 * MAX_BATCH_TASKS if has_several_rasters else 2)  # of 950 tiles


def test_importing_dask_jobqueue_keeps_the_interrupt_handler(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("dask_jobqueue")]:
        monkeypatch.delitem(sys.modules, name)
    assert _import_cluster_class("dask_jobqueue.SLURMCluster").__name__ == "SLURMCluster"
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_exit_status_is_130_when_a_library_converts_the_interrupt_to_another_error(name):
    program = f"""
import signal, livingness.cli.commands
def load(**_):
    try:
        signal.raise_signal(signal.{name})
    except KeyboardInterrupt:
        raise ImportError("cannot initialize") from None
livingness.cli.commands.app = load
livingness.cli.main()
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (process.returncode, process.stderr) == (130, b"")


IMPORT_CONDITIONS = (
    "frame.f_globals['__name__'] == 'typer'",
    "frame.f_code.co_name == 'cb' and 'typer' in sys.modules",  # A weak reference's callback, after an import.
)
CODEC_IMPORT_CONDITION = "frame.f_globals.get('__name__') == 'numcodecs'"  # The first read of a chunk imports it.


@pytest.mark.parametrize("condition", [*IMPORT_CONDITIONS, CODEC_IMPORT_CONDITION])
@pytest.mark.parametrize("command", ["show {store}", "export {store} depth.tif --level 2", "export {store} depth.tif"])
@pytest.mark.slow
def test_interrupt_during_an_import_ends_the_command_without_output(korea, tmp_path, command, condition):
    program = f"""
import signal, sys, threading
def send_interrupt(frame, event, _):
    if {condition}:
        threading.setprofile_all_threads(None)
        signal.raise_signal(signal.SIGINT)
threading.setprofile_all_threads(send_interrupt)
from livingness.cli import main
main()
"""
    arguments = [word.format(store=korea) for word in command.split()]
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, cwd=tmp_path)
    assert (process.returncode, process.stderr.strip()) == (130, b"")
    assert not [*tmp_path.iterdir()]


def test_scoring_works_after_an_interrupt_during_the_import_of_numba():
    program = """
import signal, sys, livingness, numpy
def send_interrupt(frame, event, _):
    if frame.f_globals.get("__name__") == "numba.core.cpu":
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
sys.setprofile(send_interrupt)
try:
    livingness.score(numpy.eye(9))
except KeyboardInterrupt:
    print(livingness.score(numpy.eye(9)).children)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("9\n", "")


def test_interrupt_after_the_command_returns_prints_no_traceback():
    program = """
import signal, threading, livingness.cli
threading.Thread(target=lambda: (threading.main_thread().join(), signal.raise_signal(signal.SIGINT))).start()
livingness.cli.main()
"""
    process = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True)
    assert (process.returncode, process.stderr) == (-signal.SIGINT, b"")


def test_a_second_interrupt_is_not_deferred():
    steps = []
    with pytest.raises(KeyboardInterrupt), interrupts.defer_interrupts(), interrupts.defer_interrupts():
        for step in range(2):
            signal.raise_signal(signal.SIGINT)
            steps.append(step)
    assert steps == [0]


def test_a_handler_that_does_not_raise_does_not_end_the_block():
    received_signals = []
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    try:
        with interrupts.defer_interrupts() as check:
            signal.raise_signal(signal.SIGTERM)
            assert received_signals == [signal.SIGTERM]
            check()
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
