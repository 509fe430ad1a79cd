"""Every use of Numba's private APIs, chiefly a code cache that loads quickly and that processes can share safely.

Check this module before raising the upper bound on Numba's version.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from livingness.interrupts import defer_interrupts
from livingness.version import __version__

_COMMON_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
"""Without Numba's runtime (`_nrt`), code cannot allocate, but compiles and loads faster and counts no references."""
KERNEL_OPTIONS: dict[str, Any] = _COMMON_OPTIONS | {"nogil": True}
HELPER_OPTIONS: dict[str, Any] = _COMMON_OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
OVERLOAD_OPTIONS: Any = {"forceinline": True, "_nrt": False}
_JIT_MODIFICATION_TIMES = tuple(path.stat().st_mtime for path in sorted(Path(__file__).parent.glob("*.py")))


def configure_dispatcher(dispatcher: Any) -> None:
    """Give a kernel's `dispatcher` the disk cache, and defer interrupts while it compiles or loads code."""
    dispatcher.compile = defer_interrupts()(dispatcher.compile)
    with suppress(RuntimeError):  # No directory is writable, as in a read-only container: each process compiles.
        dispatcher._cache = _KernelCache(dispatcher.py_func)


def get_item_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """In an intrinsic, return the LLVM pointer to `array[index]`. `array_type` is the Numba type of `array`."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


class _TaggedCacheFile(IndexDataCacheFile):
    """Cache files in which the code is tagged with its source, signature and processor.

    Numba numbers a function's data files, and writes the index before the data, without a lock. After two processes
    compile concurrently, or one is killed between the two writes, the index may name a file with different code.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._create_tag(key), data))

    def load(self, key: Any) -> Any:
        tagged_data = super().load(key)
        return tagged_data[1] if tagged_data and tagged_data[0] == self._create_tag(key) else None

    def _create_tag(self, key: Any) -> Any:
        return key, self._source_stamp, self._version

    def _load_index(self) -> Any:
        """Numba unpickles signatures before it compares stamps, and a stale one may name a class that is gone."""
        try:
            return super()._load_index()
        except AttributeError, ImportError, EOFError, pickle.UnpicklingError:
            return {}


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba's stamp covers the kernel's own file, but an upgrade can change options and constants in others.
        stamp = self._impl.locator.get_source_stamp(), __version__, _JIT_MODIFICATION_TIMES
        self._cache_file = _TaggedCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip Numba's import of all its implementations, which takes longer than scoring a small raster."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
        return None
