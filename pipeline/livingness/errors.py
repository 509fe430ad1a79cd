"""The errors that users see. Each names the file or key, the cause and the remedy."""

import re
from collections.abc import Iterable
from urllib.parse import quote

# An S3 secret can contain a slash, and a path can contain a space.
_USER_INFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:\[]+:(?!\d+/)\S*?)@")
_QUERY = re.compile(r"(https?://[^\n?]*)\?\S*[^\s'\":,.)]")


def redact_text(text: str) -> str:
    """Return `text` without the user information and the query of its URLs, which must be percent-encoded."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def redact_url(url: str) -> str:
    """Return one path or URL without credentials. A `?` starts a query over HTTP, or if `=` follows; else it globs."""
    if "://" not in url:
        return url
    path, _, query = _USER_INFO.sub("", url).partition("?")
    return path if url.startswith(("http://", "https://")) or "=" in query else _USER_INFO.sub("", url)


def encode_query(url: str) -> str:
    """Return an HTTP URL with its query as it is sent, so that `redact_text` finds its end in a message."""
    path, separator, query = url.partition("?")
    is_http = url.startswith(("http://", "https://"))
    return path + separator + quote(query, safe="%!$&'()*+,/:;=?@[]") if is_http else url


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    """Join `names` for a message, truncated after `max_count` of them."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


class LivingnessError(Exception):
    """A failure that may not recur, such as a storage error. The message holds no credentials."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact_text(message))


class InputError(LivingnessError, ValueError):
    """The job, or a file that it names, is invalid."""

    exit_status = 2


class InputChangedError(InputError):
    """An input file was modified while it was being read, so the work done on it is invalid."""
