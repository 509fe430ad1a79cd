"""Repair of a finished result that fails verification, as far as that needs no computation."""

import logging

from livingness.errors import format_list
from livingness.filesystem.directory import Directory
from livingness.store.metadata import get_parent_path, get_top_group, parse_file_name
from livingness.store.ownership import OwnedFiles
from livingness.store.reader import Store
from livingness.store.schema import RESULT_GROUPS
from livingness.store.transaction import reconcile_groups, remove_groups
from livingness.store.verification import verify_store

log = logging.getLogger("livingness")


def repair_step(output: Directory, label: str) -> bool:
    """Repair the finished step `label`, and return whether it is then valid. If not, it must be computed again.

    Metadata is restored from the root, and an analysis with an invalid chunk is removed. The caller holds the lease
    on `output`.
    """
    files = OwnedFiles(output, label)
    store = Store(files.directory)
    if verify_store(store).ok:
        return True
    files.record_arrays(store.chunk_reader.array_paths)
    reconcile_groups(output, label)
    verification = verify_store(store)
    invalid_names = verification.missing + verification.corrupt
    # The documents of groups have been restored, so each of these files belongs to an array.
    invalid_groups = {get_parent_path(file.path) for file in map(parse_file_name, invalid_names) if file}
    if analyses := sorted(path for path in invalid_groups if get_top_group(path) not in RESULT_GROUPS):
        log.warning(
            "Removing %s from %s: chunks are missing or corrupt. Rerun it.", format_list(analyses), files.directory
        )
        remove_groups(output, label, analyses)
    result_names = [name for name in invalid_names if get_top_group(name) in RESULT_GROUPS]
    if result_names:
        log.warning(
            "Repairing %s, in which these are missing or corrupt: %s", files.directory, format_list(result_names, 5)
        )
    return not result_names
