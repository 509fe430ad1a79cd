"""Saving a result that is in memory as a store."""

import os

from livingness.engine.context import create_task_error
from livingness.engine.output_directory import OutputDirectory
from livingness.engine.output_validation import validate_ownership
from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import WORK_DIRECTORY
from livingness.job.paths import make_paths_absolute
from livingness.store.metadata import METADATA_FILE
from livingness.store.ownership import OwnedFiles
from livingness.store.reader import Store


def save_store(store: Store, target: str | os.PathLike[str], overwrite: bool = False) -> Store:
    """Copy the in-memory `store`, with its analyses, to the path or URL `target`, and return the copy.

    Raises
    ------
    InputError
        If `store` is not in memory, or `target` is not a store's path, is in use, or has a result without `overwrite`.
    """
    source = store.directory
    if not source.is_in_memory:
        raise InputError(f"This result is stored already, in {source}. Copy that directory to duplicate it.")
    output = OutputDirectory(make_paths_absolute({"path": target})["path"])
    validate_ownership(output.directory, [source.url])
    output.validate_writable()
    store.reload()
    names = [name for name in source.list_file_sizes() if not name.startswith(WORK_DIRECTORY)]
    try:
        with output.hold_lease():
            if output.has_content() and not overwrite:
                raise InputError(f"{output.directory} holds a result. Choose another path, or pass overwrite=True.")
            output.remove_results([])
            for label, step in {"": store, **store.steps}.items():
                OwnedFiles(output.directory, label).record_arrays(step.chunk_reader.array_paths)
            documents = [name for name in names if name.endswith(METADATA_FILE)]
            output.directory.write_all((name, source.read(name)) for name in names if not name.endswith(METADATA_FILE))
            # No group opens before all its descendants do, so an interrupted copy is an unfinished store.
            for depth in sorted({name.count("/") for name in documents}, reverse=True):
                output.directory.write_all((name, source.read(name)) for name in documents if name.count("/") == depth)
            output.remove_temporary_files()
            return Store(Directory(output.directory.url))
    except OSError as error:
        raise create_task_error(f"Writing {output.directory.url}", error) from error
