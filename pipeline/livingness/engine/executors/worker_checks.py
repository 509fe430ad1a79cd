"""Checks that a cluster's processes can run a job: software versions, and access to its files."""

from typing import Any

import distributed

from livingness.errors import InputError, LivingnessError, format_list
from livingness.filesystem.directory import Directory
from livingness.filesystem.identity import get_file_status
from livingness.version import __version__


class StorageAccessCheck:
    """Created on the driver and run on workers, which must see the same marker file and input file sizes."""

    def __init__(self, directory: Directory, marker_name: str, input_paths: list[str]) -> None:
        self._directory, self._marker_name = directory, marker_name
        self._input_sizes = {path: get_file_status(path).size for path in input_paths}
        self._checked_workers: set[str] = set()

    def find_problem_once(self, worker_address: str) -> str | None:
        """Like `find_problem` without the input, for a worker that has not passed this check yet."""
        if worker_address not in self._checked_workers:
            if problem := self.find_problem(worker_address, checks_input=False):
                return problem
            self._checked_workers.add(worker_address)
        return None

    def find_problem(self, worker_address: str, checks_input: bool = True) -> str | None:
        """Return an error message if this process cannot see the marker or, with `checks_input`, the input."""
        location = self._directory.url.rpartition("/")[0]
        try:
            is_visible = self._directory.exists(self._marker_name)
            for path, size in self._input_sizes.items():
                if checks_input and is_visible:
                    location = path
                    is_visible = get_file_status(path).size == size
        except Exception as error:  # Each file system has its own exception types.
            location, is_visible = f"{location} ({error})", False
        if is_visible:
            return None
        remedy = "Put input and output on a shared disk or on S3, and give workers the credentials."
        return str(LivingnessError(f"Worker {worker_address} cannot see {location}. {remedy}"))


def validate_versions(client: distributed.Client) -> None:
    """Raise `InputError` unless the scheduler and workers have this process's versions of Python and livingness."""

    def get_package_version() -> str:  # Nested, so that it is pickled by value for a process without the package.
        try:
            return __import__("livingness.version").version.__version__
        except ImportError:
            return "none"

    reports: Any = client.get_versions()
    remote_reports = {"the scheduler": reports["scheduler"]} | reports["workers"]
    python_versions = {process: _get_python_version(report) for process, report in remote_reports.items()}
    # Check Python first, because another version may crash on this one's bytecode.
    _require_version("Python", _get_python_version(reports["client"]), python_versions)
    scheduler_version = {"the scheduler": client.run_on_scheduler(get_package_version)}
    _require_version("livingness", __version__, scheduler_version | client.run(get_package_version, on_error="ignore"))


def _get_python_version(report: dict[str, Any]) -> str:
    return ".".join(report["packages"]["python"].split(".")[:2])


def _require_version(software: str, expected: str, versions: dict[str, str]) -> None:
    if mismatches := [f"{process} has {version}" for process, version in versions.items() if version != expected]:
        raise InputError(
            f"The cluster needs {software} {expected}, but {format_list(mismatches, 3)}. Install it there."
        )
