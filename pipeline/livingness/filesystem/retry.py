"""Retries: one policy for the transient errors of reads, writes and tasks, and fixed delays for known errors."""

import errno
from collections.abc import Callable, Sequence

import tenacity

from livingness.errors import LivingnessError

RETRY_DELAYS_SECONDS = (0.2, 1.0, 4.0)
MAX_RETRY_AFTER_SECONDS = 120
"""Upper bound on the delay that a server can request."""
DISK_FULL_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_PERMANENT_ERRNOS = {*DISK_FULL_ERRNOS, errno.EROFS, errno.ENAMETOOLONG}
_PERMANENT_ERRORS = (
    LivingnessError,
    FileNotFoundError,
    FileExistsError,
    PermissionError,
    NotADirectoryError,
    IsADirectoryError,
    MemoryError,
    ImportError,
)


def call_with_retry[T](action: Callable[[], T]) -> T:
    """Return `action()`, and call it again after each of `RETRY_DELAYS_SECONDS` while it raises a transient error.

    An error with a `retry_after_seconds` attribute extends the next delay. An error that has exhausted its attempts
    is not retried by an enclosing call.
    """
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(len(RETRY_DELAYS_SECONDS) + 1),
        wait=_get_delay,
        retry_error_callback=_raise_exhausted,
    )(action)


def call_with_delays[T](
    action: Callable[[], T],
    error_types: tuple[type[Exception], ...],
    delays_seconds: Sequence[float],
    *,
    repeat_last: bool = False,
) -> T:
    """Return `action()`, and call it again after each of `delays_seconds` while it raises one of `error_types`.

    The last error is raised when the delays are exhausted. With `repeat_last`, the last delay repeats without limit.
    """
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(error_types),
        stop=tenacity.stop_never if repeat_last else tenacity.stop_after_attempt(len(delays_seconds) + 1),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, delays_seconds)),
        reraise=True,
    )(action)


def _is_transient(error: BaseException) -> bool:
    """Storage libraries share no base class for transient errors, so the permanent ones are listed."""
    return (
        isinstance(error, Exception)
        and not isinstance(error, _PERMANENT_ERRORS)
        and getattr(error, "errno", None) not in _PERMANENT_ERRNOS
        and not type(error).__name__.endswith("CredentialsError")
        and not hasattr(error, "retries_exhausted")
    )


def _get_error(state: tenacity.RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return error


def _get_delay(state: tenacity.RetryCallState) -> float:
    requested_delay = min(getattr(_get_error(state), "retry_after_seconds", 0), MAX_RETRY_AFTER_SECONDS)
    return max(RETRY_DELAYS_SECONDS[min(state.attempt_number, len(RETRY_DELAYS_SECONDS)) - 1], requested_delay)


def _raise_exhausted(state: tenacity.RetryCallState) -> None:
    error = _get_error(state)
    error.retries_exhausted = True  # type: ignore[attr-defined]
    raise error
