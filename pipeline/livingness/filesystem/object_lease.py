"""A lease on object storage: one object that is created, renewed and taken over with conditional writes.

No two machines' clocks are compared. A lease's age comes from the server, or from how long it was seen unchanged.
"""

import json
import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from livingness import interrupts
from livingness.filesystem import s3
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import LOCK_FILE, WORK_DIRECTORY, LeaseLostError, StoreInUseError
from livingness.filesystem.retry import call_with_retry

log = logging.getLogger("livingness")

LEASE_SECONDS = 20.0
"""A lease that is not renewed for this long can be taken over."""
RENEWALS_PER_LEASE = 8
WRITABLE_FRACTION = 0.6
"""Writes start only in this part of a lease's duration. The rest lets requests in flight finish."""
WORKER_CHECK_SECONDS = 0.5
"""How long a worker trusts a check. It is short, because a lease that was released can be taken at once."""
POLL_SECONDS = 0.2
REQUEST_TIMEOUT_SECONDS = 5
_UNCONDITIONAL_WRITE_LOCK = threading.Lock()


class LeaseState(NamedTuple):
    """The lease object as it was read."""

    owner: str
    duration_seconds: float
    version: str
    age_seconds: float = 0
    """A lower bound on the time since the last renewal."""


class ObjectLease:
    """The holder's instance renews the lease. An unpickled copy only reads it."""

    def __init__(self, url: str, owner: str) -> None:
        self._url, self._owner, self._work_directory = url, owner, Directory(url) / WORK_DIRECTORY
        self._is_holder, self._confirmed_at = False, -math.inf
        self._renewal_lock = threading.Lock()

    def __reduce__(self) -> tuple[type[ObjectLease], tuple[str, str]]:
        return ObjectLease, (self._url, self._owner)

    def check(self, refresh: bool = False) -> None:
        """See `Lease.check`."""
        # The wall clock, as the monotonic one stops while the machine is suspended.
        max_age_seconds = WRITABLE_FRACTION * LEASE_SECONDS if self._is_holder else WORKER_CHECK_SECONDS
        if refresh or not 0 <= time.time() - self._confirmed_at < max_age_seconds:
            call_with_retry(self.renew if self._is_holder else self._check_renewed)

    def _check_renewed(self) -> None:
        started_at, state = time.time(), self._read_own_state()
        if state.age_seconds >= WRITABLE_FRACTION * state.duration_seconds:
            raise TimeoutError(f"The driver has not renewed its lease on {self._url} for {state.age_seconds:g} s")
        self._confirmed_at = started_at

    def _read_own_state(self) -> LeaseState:
        state = self._read_state()
        if state is None or state.owner != self._owner:
            self._confirmed_at = -math.inf
            raise LeaseLostError.from_url(self._url)
        return state

    def acquire(self, wait: bool) -> None:
        """Take the lease once it is free or expired. Unless `wait` is set, raise `StoreInUseError` if it is renewed."""
        first_state, first_seen_at = None, 0.0
        while True:
            state = call_with_retry(self._read_state)
            if state and state.owner == self._owner:
                self._is_holder = True
                return
            if state and (first_state is None or state.version != first_state.version):
                if first_state is None:
                    log.info("Waiting for the lease on %s to be released or to expire", Directory(self._url))
                elif not wait:
                    raise StoreInUseError.from_url(self._url)
                first_state, first_seen_at = state, time.monotonic()
            age_seconds = first_state.age_seconds + time.monotonic() - first_seen_at if first_state else 0
            is_free = state is None or age_seconds >= state.duration_seconds
            if not (is_free and call_with_retry(lambda: self._write_state(state))):  # noqa: B023
                time.sleep(POLL_SECONDS)

    def renew(self) -> None:
        """Extend the lease by `LEASE_SECONDS`. Raise `LeaseLostError` if it has another owner."""
        with self._renewal_lock:
            started_at = time.time()
            if not self._write_state(self._read_own_state()):
                self._read_own_state()
                raise TimeoutError(f"A renewal of the lease on {self._url} conflicted with an earlier attempt")
            if self._is_holder:
                self._confirmed_at = started_at

    def release(self) -> None:
        """Remove the lease if this owner still has it. If the server fails, it is left to expire."""
        self._is_holder, self._confirmed_at = False, -math.inf
        with suppress(Exception):
            self._read_own_state()
            with _UNCONDITIONAL_WRITE_LOCK:
                self._send_request(self._work_directory.fs.rm_file, self._work_directory.get_path(LOCK_FILE))
            if s3.is_s3_url(self._url):  # Some S3 servers keep a directory that has become empty.
                self._send_request(self._work_directory.fs.rm_file, self._work_directory.get_path())

    def _send_request(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return s3.call_with_timeout(self._url, REQUEST_TIMEOUT_SECONDS, method, *args, **kwargs)

    def _read_state(self) -> LeaseState | None:
        filesystem, url = self._work_directory.fs, (self._work_directory / LOCK_FILE).url
        try:
            if s3.is_s3_url(url):
                fields, version, age_seconds = s3.read_object_header(filesystem, url, REQUEST_TIMEOUT_SECONDS)
            else:
                fields = json.loads(filesystem.cat_file(self._work_directory.get_path(LOCK_FILE)) or "{}")
                version, age_seconds = fields.get("nonce", ""), 0
        except FileNotFoundError:
            return None
        # The marker file of a release without leases has no duration.
        return LeaseState(fields.get("owner", ""), float(fields.get("seconds", 0)), version, age_seconds)

    def _write_state(self, expected: LeaseState | None) -> bool:
        """Write the lease with this owner if the object is still `expected`, and return whether it was."""
        filesystem, url = self._work_directory.fs, (self._work_directory / LOCK_FILE).url
        fields = {"owner": self._owner, "seconds": str(LEASE_SECONDS)}
        body = json.dumps(fields | {"nonce": uuid.uuid4().hex}).encode()  # The nonce changes the ETag.
        expected_version = expected.version if expected else None
        options: dict[str, Any] = {}
        if s3.is_s3_url(url):
            options["Metadata"] = fields
            status = s3.write_object_conditionally(
                filesystem, url, body, fields, expected_version, REQUEST_TIMEOUT_SECONDS
            )
            if status != "unsupported":
                return status == "written"
        elif expected is None:
            options["mode"] = "create"  # Google Cloud Storage and Azure refuse it if the object exists.
        # Otherwise this is atomic only within a process. The loser of a race between processes finds the other owner
        # at its next renewal, which is before it commits.
        with _UNCONDITIONAL_WRITE_LOCK:
            current = self._read_state()
            if (current.version if current else None) != expected_version:
                return False
            try:
                self._send_request(filesystem.pipe_file, self._work_directory.get_path(LOCK_FILE), body, **options)
            except FileExistsError:
                return False
        return True


@contextmanager
def acquire_object_lease(directory: Directory, wait: bool) -> Iterator[ObjectLease]:
    """Yield the lease on the store `directory`, which a thread renews until the context exits."""
    lease, is_released = ObjectLease(directory.url, uuid.uuid4().hex), threading.Event()

    def renew_periodically() -> None:
        while not is_released.wait(LEASE_SECONDS / RENEWALS_PER_LEASE):
            with suppress(Exception):  # Once the last renewal is too old, `check` renews and reports the error.
                lease.renew()

    try:
        lease.acquire(wait)
        lease.check(refresh=True)
        with interrupts.defer_interrupts():
            threading.Thread(target=renew_periodically, name="livingness-lease", daemon=True).start()
        yield lease
    finally:
        with interrupts.defer_interrupts():
            is_released.set()
            lease.release()
