"""The kernel cache reuses compiled code, and never loads the wrong code."""

import gc
import signal
import sys
import types
from collections import namedtuple

import numpy as np
import pytest
from llvmlite.binding import ffi

SOURCE = (
    "from livingness.jit.decorators import kernel\n@kernel\ndef first(values):\n    return values[0] + ONE\nONE = {}\n"
)


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that defines a kernel as a new process would, with its cache in `tmp_path`."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "kernels", types.ModuleType("kernels"))
    (tmp_path / "kernels.py").write_text(SOURCE.format(1))

    def load():
        exec(compile((path := tmp_path / "kernels.py").read_text(), path, "exec"), vars(sys.modules["kernels"]))
        return sys.modules["kernels"].first

    return load


def test_a_new_process_loads_the_cached_code(load_kernel):
    assert load_kernel()(np.ones(1)) == 2
    reloaded = load_kernel()
    assert reloaded(np.ones(1)) == 2
    assert reloaded.stats.cache_hits.total() == 1
    assert not reloaded.stats.cache_misses


def test_an_index_that_names_a_removed_class_is_ignored(load_kernel, monkeypatch):
    module = sys.modules["kernels"]
    monkeypatch.setattr(module, "Pair", namedtuple("Pair", "left right", module="kernels"), raising=False)
    assert load_kernel()(module.Pair(1, 2)) == 2
    monkeypatch.delattr(module, "Pair")
    assert load_kernel()(np.ones(1)) == 2


def test_concurrent_compilation_for_different_types_does_not_load_the_wrong_code(load_kernel, tmp_path):
    kernel = load_kernel()
    assert (kernel(np.full(1, 2, np.int32)), kernel(np.full(1, 2, np.float32))) == (3, 3)
    first_file, second_file = sorted(tmp_path.rglob("*.nbc"))
    second_file.replace(first_file)  # Both processes chose the same file number.
    assert load_kernel()(np.full(1, 2, np.int32)) == 3


def test_a_kill_while_compiling_after_an_upgrade_does_not_restore_the_old_code(load_kernel, tmp_path):
    assert load_kernel()(np.ones(1)) == 2
    [code_file] = tmp_path.rglob("*.nbc")
    old_code = code_file.read_bytes()
    (tmp_path / "kernels.py").write_text(SOURCE.format(10))
    assert load_kernel()(np.ones(1)) == 11
    code_file.write_bytes(old_code)  # The index was written, and the code was not.
    assert load_kernel()(np.ones(1)) == 11


def test_an_upgrade_recompiles_and_discards_the_old_code(load_kernel, monkeypatch):
    load_kernel()(np.ones(1, "f4"))
    monkeypatch.setattr("livingness.jit.numba_internals.__version__", "next")
    (kernel := load_kernel())(np.ones(1, "f8"))
    assert len(kernel._cache._cache_file._load_index()) == 1
    kernel(np.ones(1, "f4"))
    assert not kernel.stats.cache_hits


def test_interrupt_inside_llvm_is_raised_after_compilation_completes(load_kernel, monkeypatch):
    for _ in ("compiling", "loading"):
        kernel, signals = load_kernel(), [signal.SIGINT]

        def send_interrupt(signals=signals):
            while signals:
                signal.raise_signal(signals.pop())

        gc.collect()  # Collecting LLVM's objects takes its lock too.
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(ffi.lib._lock, "_cblist", [*ffi.lib._lock._cblist, (send_interrupt, lambda: None)])
            kernel(np.ones(1))
        assert kernel.signatures
        assert kernel(np.ones(1)) == 2
