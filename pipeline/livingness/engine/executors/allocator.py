"""glibc's allocator on a Dask worker.

A nanny sets `MALLOC_TRIM_THRESHOLD_`, which also stops glibc from adapting its other thresholds. Every array over
128 KiB is then mapped anew, and its page faults cost a tenth of a run.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
DEFAULT_MMAP_THRESHOLD_BYTES, MAX_MMAP_THRESHOLD_BYTES = 128 << 10, 32 << 20


def set_page_reuse(is_enabled: bool) -> None:
    """Set the thresholds that glibc would reach by itself or, unless `is_enabled`, those of the environment."""
    trim_setting = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim_setting.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD_BYTES if is_enabled else DEFAULT_MMAP_THRESHOLD_BYTES)
    mallopt(_M_TRIM_THRESHOLD, 2 * MAX_MMAP_THRESHOLD_BYTES if is_enabled else int(trim_setting))
