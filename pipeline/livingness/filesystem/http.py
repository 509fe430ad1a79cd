"""The fsspec file system for HTTP input."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

SOCKET_TIMEOUT_SECONDS = 30


class SignedHttpFileSystem(HTTPFileSystem):
    """Appends one percent-encoded `query` to every request, so that paths hold no token.

    Proxy variables and `.netrc` apply. Errors are `OSError`s whose class tells whether a retry can succeed.
    """

    def __init__(self, query: str = "", **options: Any) -> None:
        # The default is a total timeout, which would abort any download after five minutes.
        timeout = aiohttp.ClientTimeout(sock_connect=SOCKET_TIMEOUT_SECONDS, sock_read=SOCKET_TIMEOUT_SECONDS)
        super().__init__(timeout=timeout, client_kwargs={"trust_env": True}, **options)
        self._query = query

    def encode_url(self, url: str) -> yarl.URL:
        """A signature covers the query byte for byte, and yarl would normalize it."""
        return yarl.URL(f"{yarl.URL(url)}?{self._query}", encoded=True) if self._query else yarl.URL(url)

    def read_range(self, url: str, size: int, start: int, stop: int) -> bytes | None:
        """Return bytes `start` to `stop` of a file of `size` bytes, or None if the server ignores range requests."""
        with self.open(url, "rb", size=size, cache_type="none") as file:
            file.seek(start)
            try:
                return file.read(stop - start)
            except aiohttp.ClientResponseError as error:
                raise _create_status_error(error.status, error.message, error.headers) from None
            except ValueError as error:
                if "range requests" in str(error):
                    return None
                raise

    def _raise_not_found_for_status(self, response: aiohttp.ClientResponse, url: str) -> None:
        if response.status >= 400:
            raise _create_status_error(response.status, response.reason, response.headers)

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        """fsspec raises `FileNotFoundError` for every failure, a 503 included."""
        try:
            return await super()._info(url, **options)
        except FileNotFoundError as error:
            cause = error.__cause__
            if isinstance(cause, aiohttp.ClientResponseError):
                raise _create_status_error(cause.status, cause.message, cause.headers) from None
            raise OSError(str(cause) or type(cause).__name__) from None


def _create_status_error(status: int, reason: str | None, headers: Any) -> OSError:
    message = f"HTTP {status} {reason}"
    if status in (404, 410):
        return FileNotFoundError(message)
    if status < 500 and status not in (408, 429):
        return PermissionError(message)
    error = OSError(message)
    retry_after = (headers or {}).get("Retry-After", "").strip()
    with suppress(ValueError):
        delay = int(retry_after) if retry_after.isdecimal() else _get_seconds_until(retry_after)
        error.retry_after_seconds = delay  # type: ignore[attr-defined]
    return error


def _get_seconds_until(http_date: str) -> float:
    return parsedate_to_datetime(http_date).timestamp() - time.time()
