"""The manifest of an unfinished output: the job's steps, and which of them are in progress."""

import json
from dataclasses import asdict, dataclass

from livingness.engine.identity import Identity
from livingness.errors import InputError
from livingness.filesystem.directory import Directory

MANIFEST_FILE = "run.json"


@dataclass(frozen=True)
class StepEntry:
    """A step that is in progress."""

    identity: Identity
    tile_size: int
    fingerprint: str
    """The name of the step's scratch directory."""
    has_input_error: bool = False
    """Set if a task could not read the input. A corrected job may then replace this step without `--overwrite`."""


Manifest = dict[str, StepEntry | None]
"""By step label. The value is None for a step that is finished or not started."""


def read_manifest(work_directory: Directory) -> Manifest:
    """Return the manifest in `work_directory`, which is empty if it has none. Raise `InputError` if it is invalid."""
    try:
        entries = json.loads(work_directory.read(MANIFEST_FILE))
        return {label: StepEntry(**entry) if entry else None for label, entry in entries.items()}
    except FileNotFoundError:
        return {}
    except ValueError, TypeError, AttributeError:
        raise InputError(f"{work_directory.url}/{MANIFEST_FILE} is corrupt. Start again with --overwrite.") from None


def write_manifest(work_directory: Directory, manifest: Manifest) -> None:
    entries = {label: asdict(entry) if entry else None for label, entry in manifest.items()}
    work_directory.write(MANIFEST_FILE, json.dumps(entries).encode())
