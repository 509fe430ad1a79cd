"""Atomic writing of an export or a report, which replaces an existing file only on request."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from livingness.errors import InputError, LivingnessError
from livingness.filesystem.retry import DISK_FULL_ERRNOS

STAGED_STEM = "output"
MIN_PROBE_BYTES = 1 << 20
_UNSAFE_DIRECTORY = re.compile(r"[!?\x00-\x1f\ud800-\udfff]|^/vsi|^//")
"""pyogrio and GDAL parse these as URI syntax, drop them or cannot encode them."""


class WriteError(Exception):
    """A library failed to write a file, or wrote a part of it, and gave no errno."""


@contextmanager
def stage_target(
    target: Path,
    overwrite: bool,
    validate_replaceable: Callable[[Path, Sequence[Path]], None],
    companions: Sequence[Path] = (),
) -> Iterator[Path]:
    """Yield a temporary path, and on success rename it, and any file with its stem, to `target`.

    Parameters
    ----------
    target
        The final path. Missing parent directories are created.
    overwrite
        Whether an existing `target` or companion may be replaced.
    validate_replaceable
        Called first with `target` and `companions`. It raises if one of them is protected, even with `overwrite`.
    companions
        Sidecar paths of `target`. Those that are not written again are removed with the old target.

    Raises
    ------
    InputError
        If `target` or a companion is a directory or exists without `overwrite`, or the directory is not writable.
    LivingnessError
        If the disk is full, or the body raises WriteError.
    """
    validate_replaceable(target, companions)
    for path in (target, *companions):
        _validate_available(path, overwrite)
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            directory = stack.enter_context(_create_staging_directory(target.parent))
        except OSError as error:
            raise InputError(f"Cannot write {target} ({error.strerror}). Choose another path.") from None
        staged_path = directory / f"{STAGED_STEM}{target.suffix.lower()}"
        try:
            yield staged_path
        except LivingnessError:
            raise
        except Exception as error:
            if cause := _describe_write_error(error, directory):
                raise LivingnessError(f"Cannot write {target}: {cause}. Free space or choose another path.") from None
            raise
        sidecars = {path: target.with_suffix(path.suffix) for path in directory.iterdir() if path != staged_path}
        for path in (target, *sidecars.values()):
            _validate_available(path, overwrite)
        if sidecars:
            target.unlink(missing_ok=True)  # It is renamed last, so old and new parts never open as one dataset.
        for path in filter(os.path.lexists, companions if overwrite else ()):
            path.unlink()
        for source, destination in (*sidecars.items(), (staged_path, target)):
            source.replace(destination)


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, by an absolute path that no library parses as a URI."""
    with tempfile.TemporaryDirectory(prefix=".livingness-", dir=parent.resolve()) as directory:
        if not _UNSAFE_DIRECTORY.search(directory):
            yield Path(directory)
            return
        with tempfile.TemporaryDirectory(prefix="livingness-") as link_directory:
            if _UNSAFE_DIRECTORY.search(link_directory):
                raise InputError(f"GDAL can write neither to {parent} nor through {link_directory}. Change TMPDIR.")
            link = Path(link_directory, "staging")
            link.symlink_to(directory, target_is_directory=True)
            yield link


def _validate_available(path: Path, overwrite: bool) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a directory. Name a file.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or replace it with --overwrite.")


def _describe_write_error(error: Exception, directory: Path) -> str | None:
    """Return the cause of a failed write in `directory`, or None if `error` is not from writing."""
    cause: BaseException | None = error
    while cause and getattr(cause, "errno", None) not in DISK_FULL_ERRNOS:
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, WriteError):
        cause = cause or _probe_free_space(directory)
    if isinstance(cause, OSError) and cause.errno:
        return f"the disk is full ({os.strerror(cause.errno)})"
    if isinstance(error, WriteError):
        return f"{str(error).rstrip('. ')} (the disk has {shutil.disk_usage(directory).free:,} bytes free)"
    return None


def _probe_free_space(directory: Path) -> OSError | None:
    """Return the error, if any, of allocating a file in `directory`.

    GDAL drops the errno and may delete its partial output, so the probe is larger than the files that remain.
    """
    byte_count = MIN_PROBE_BYTES + 2 * sum(path.stat().st_size for path in directory.iterdir())
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, byte_count)
            else:
                file.writelines([bytes(MIN_PROBE_BYTES)] * 2)
    except OSError as error:
        return error if error.errno in DISK_FULL_ERRNOS else None
    return None
