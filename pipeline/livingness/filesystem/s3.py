"""All that depends on the behavior of s3fs and botocore: timeouts, retry counts and conditional requests."""

from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple

import fsspec

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 10
ATTEMPTS_PER_REQUEST = 2
"""Attempts inside botocore. They multiply with those of `call_with_retry`."""
MAX_CONNECTIONS = 64
"""For all tasks of a process. With botocore's default of 10, their requests wait for each other."""
MIN_UPLOAD_BYTES_PER_SECOND = 50_000
_CONFLICT_CODES = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


class ObjectHeader(NamedTuple):
    """The response to a HEAD request."""

    metadata: dict[str, str]
    """The user metadata, with lowercase keys."""
    etag: str
    age_seconds: float
    """A lower bound on the time since the last write, by the server's clock."""


def is_s3_url(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def open_filesystem(url: str) -> tuple[Any, str]:
    """Return the file system of the S3 `url`, with bounded timeouts and retries, and the path within it."""
    filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False, config_kwargs=_get_client_config())
    filesystem.retries = 1  # s3fs would nest two more loops of five attempts around botocore's.
    return filesystem, path


def _get_client_config() -> dict[str, Any]:
    """Return botocore's `Config` arguments. Those in the user's fsspec configuration take precedence."""
    return {
        "connect_timeout": CONNECT_TIMEOUT_SECONDS,
        "read_timeout": READ_TIMEOUT_SECONDS,
        "max_pool_connections": MAX_CONNECTIONS,
        "retries": {"mode": "standard", "total_max_attempts": ATTEMPTS_PER_REQUEST},
    } | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})


def get_read_options(url: str) -> dict[str, Any]:
    """Return the `cat_file` options that read a whole file in one request. By default s3fs first requests its size."""
    return {"max_concurrency": 1} if is_s3_url(url) else {}


def get_upload_timeout(byte_count: int) -> float:
    """Return a total timeout in seconds for an upload. The read timeout starts only once the body is sent."""
    return ATTEMPTS_PER_REQUEST * _get_client_config()["read_timeout"] + byte_count / MIN_UPLOAD_BYTES_PER_SECOND


def call_with_timeout[T](url: str, timeout_seconds: float, method: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `method` of the file system of `url`. On S3, raise `TimeoutError` after `timeout_seconds` in total."""
    if not is_s3_url(url):
        return method(*args, **kwargs)
    try:
        return method(*args, timeout=timeout_seconds, **kwargs)
    except fsspec.FSTimeoutError:
        raise TimeoutError(f"the server of {url} did not answer within {timeout_seconds:.0f} s") from None


def read_object_header(filesystem: Any, url: str, timeout_seconds: float) -> ObjectHeader:
    """Return the header of the object at `url`. Raise `FileNotFoundError` or `TimeoutError`."""
    bucket, key, _ = filesystem.split_path(url)
    response = call_with_timeout(url, timeout_seconds, filesystem.call_s3, "head_object", Bucket=bucket, Key=key)
    date = response["ResponseMetadata"]["HTTPHeaders"].get("date")
    age_seconds = (parsedate_to_datetime(date) - response["LastModified"]).total_seconds() if date else 0
    metadata = {name.lower(): value for name, value in response["Metadata"].items()}
    return ObjectHeader(metadata, response["ETag"], max(age_seconds - 1, 0))  # Both times are truncated to seconds.


def write_object_conditionally(
    filesystem: Any, url: str, body: bytes, metadata: dict[str, str], expected_etag: str | None, timeout_seconds: float
) -> Literal["written", "conflict", "unsupported"]:
    """Write `body` and `metadata` to `url` if the object has `expected_etag` or, for None, does not exist."""
    condition = {"IfMatch": expected_etag} if expected_etag else {"IfNoneMatch": "*"}
    try:
        call_with_timeout(url, timeout_seconds, filesystem.pipe_file, url, body, Metadata=metadata, **condition)
    except OSError as error:
        code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")  # s3fs chains botocore's error.
        if code in _CONFLICT_CODES:
            return "conflict"
        if code == "NotImplemented":
            return "unsupported"
        raise
    return "written"
