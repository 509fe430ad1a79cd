"""An exclusive lock on a local file, which the operating system releases if the process is killed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from livingness import interrupts

_POLL_SECONDS = 0.1


@contextmanager
def acquire_file_lock(path: str, wait: bool) -> Iterator[None]:
    """Hold the lock on `path`. If another holder has it, block if `wait` is set, and otherwise raise `TimeoutError`.

    Interrupts are deferred inside filelock: one would corrupt its process-wide state, and block every later subprocess.
    """
    lock = None
    try:
        with interrupts.defer_interrupts() as check_interrupt:
            from filelock import FileLock

            lock = FileLock(path)
            while wait and not lock.is_locked:
                check_interrupt()
                with suppress(TimeoutError):
                    lock.acquire(_POLL_SECONDS)
            lock.acquire(blocking=False)
        yield
    finally:
        with interrupts.defer_interrupts():
            if lock:
                lock.release(force=True)
            del lock  # It has a finalizer, in which Ctrl-C would be lost.
