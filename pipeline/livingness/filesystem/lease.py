"""The exclusive right to modify a store: a file lock on a local directory, and a renewed lease on object storage."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from livingness import interrupts
from livingness.errors import InputError, LivingnessError
from livingness.filesystem.directory import Directory
from livingness.filesystem.lock import acquire_file_lock
from livingness.filesystem.retry import call_with_delays

WORK_DIRECTORY = ".livingness"
"""The directory in a store that holds the lease and all state of an unfinished run."""
LOCK_FILE = "lock"
"""The file in the work directory that is locked, or that holds the lease."""
OWNER_FILE_PREFIX = "owner."
LOCK_RETRY_DELAYS_SECONDS = (0.02, 0.1)
"""A task that probes a killed run's lock holds it for an instant."""


class StoreInUseError(InputError):
    """Another process holds the lease."""

    @classmethod
    def from_url(cls, url: str) -> StoreInUseError:
        return cls(f"{url} is in use by another run or analysis. Wait for it, or stop it.")


class LeaseLostError(LivingnessError):
    """The lease was taken over or removed while this run held it."""

    @classmethod
    def from_url(cls, url: str) -> LeaseLostError:
        return cls(
            f"This run lost its lease on {url}: another run took the store over, or it was removed. "
            "Nothing more was written. Rerun the job when no other run uses that output."
        )


def is_lease_file(name: str) -> bool:
    """Return whether the entry `name` of the work directory belongs to the lease."""
    return name == LOCK_FILE or name.startswith(OWNER_FILE_PREFIX)


@contextmanager
def acquire_lease(directory: Directory, wait: bool) -> Iterator[Directory]:
    """Yield the store `directory` with a lease that every write through it checks, in this process or a worker.

    Raise `StoreInUseError` if a live process holds the lease, unless `wait` is set. On exit, the work directory is
    removed if it holds nothing else.
    """
    if directory.is_local:
        with _acquire_file_lease(directory, wait) as file_lease:
            yield Directory(directory.url, file_lease)
        return
    from livingness.filesystem.object_lease import acquire_object_lease

    with acquire_object_lease(directory, wait) as object_lease:
        yield Directory(directory.url, object_lease)


@dataclass(frozen=True)
class FileLease:
    """Held while the owner file exists. The next holder of the lock removes that file before it changes anything."""

    url: str
    owner_path: str
    lock_path: str
    hostname: str
    pid: int

    def check(self, refresh: bool = False) -> None:
        """See `Lease.check`."""
        try:
            os.stat(self.owner_path)
            # Some cluster file systems do not show a lock to other hosts.
            is_held = os.getpid() == self.pid or socket.gethostname() != self.hostname or _is_locked(self.lock_path)
        except FileNotFoundError:
            is_held = False
        if not is_held:
            raise LeaseLostError.from_url(self.url)


def _is_locked(path: str) -> bool:
    """Return False only if it is certain that no process holds an exclusive `flock` on `path`."""
    try:
        import fcntl
    except ImportError:
        return True
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


@contextmanager
def _acquire_file_lease(directory: Directory, wait: bool) -> Iterator[FileLease]:
    work_directory = directory / WORK_DIRECTORY
    owner_path = work_directory.get_path(OWNER_FILE_PREFIX + uuid.uuid4().hex)
    lease = FileLease(directory.url, owner_path, work_directory.get_path(LOCK_FILE), socket.gethostname(), os.getpid())
    with ExitStack() as stack:
        stack.callback(_remove_empty_directory, work_directory.get_path())
        try:
            call_with_delays(
                lambda: stack.enter_context(acquire_file_lock(lease.lock_path, wait)),
                # The last two mean that the previous holder has just removed the work directory.
                (TimeoutError, FileNotFoundError, FileExistsError),
                LOCK_RETRY_DELAYS_SECONDS,
                repeat_last=wait,
            )
        except TimeoutError:
            raise StoreInUseError.from_url(directory.url) from None
        stack.callback(_remove_lease_files, lease)
        for name in os.listdir(work_directory.get_path()):
            if name.startswith(OWNER_FILE_PREFIX):
                os.remove(work_directory.get_path(name))
        with open(owner_path, "x"):
            pass
        yield lease


def _remove_lease_files(lease: FileLease) -> None:
    """Without the owner file, the lock file is another run's. Windows cannot remove a file that is open."""
    with interrupts.defer_interrupts(), suppress(OSError):
        os.remove(lease.owner_path)
        os.remove(lease.lock_path)


def _remove_empty_directory(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)
