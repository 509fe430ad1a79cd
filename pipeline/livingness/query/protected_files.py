"""The files that an export or a report must never replace: those that the job read, and those of its store."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from livingness.errors import InputError
from livingness.filesystem.urls import is_url
from livingness.query.job_paths import get_file_name, get_job_root, iter_job_paths, list_path_candidates
from livingness.store.reader import Store
from livingness.store.schema import STEPS_GROUP, get_step_directory

SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")
_VRT_HEADER_BYTES = 1024


def validate_replaceable(store: Store, target: Path, companions: Sequence[Path]) -> None:
    """Raise InputError if `target` or one of its `companions` is a file of the job of `store`, or a link to one."""
    existing_paths = [path for path in (target, *companions) if os.path.isfile(path)]
    if not existing_paths:
        return
    root = get_job_root(store)
    for path in existing_paths:
        real_path = path.resolve()
        # No file of a store has the suffix of an export, so only a link can name one.
        if (
            root.is_local
            and real_path.is_relative_to(Path(root.get_path()).resolve())
            and real_path.suffix != path.suffix
        ):
            raise InputError(f"{path} is a link to a file of the store {root}. Choose another name.")
    for step in _iter_steps(store):
        input_paths, unlocated_files = _locate_inputs(step)
        for path in existing_paths:
            size = path.stat().st_size
            # An unlocated input is matched by size. Sidecars often have equal sizes, so their names must match too.
            if any(map(path.samefile, input_paths)) or any(
                size == recorded_size
                and (name.lower().endswith(path.suffix.lower()) if path == target else name == path.name)
                for name, recorded_size in unlocated_files
            ):
                raise InputError(
                    f"{path} is an input of the job in {root}, and is never replaced. Choose another name."
                )


def _iter_steps(store: Store) -> Iterator[Store]:
    """Yield every finished step of the series that `store` is or belongs to, or else `store`."""
    root = get_job_root(store)
    if not store.is_series:
        yield store
    if store.is_series or root != store.directory:
        for label in (root / STEPS_GROUP).list_entries():
            with suppress(InputError):  # An unfinished step, or a file.
                yield Store(get_step_directory(root, label))


def _locate_inputs(step: Store) -> tuple[set[Path], list[tuple[str, int]]]:
    """Return the local files that `step` read, and the name and size of each recorded file that was not found."""
    recorded_files = [(get_file_name(name), size) for name, size, _ in step.attrs["identity"]["files"]]
    recorded_names = {name for name, _ in recorded_files}
    paths: set[Path] = set()
    remote_names = set()
    for stored_path in iter_job_paths(step.attrs["job"]):
        if is_url(stored_path):
            remote_names.add(get_file_name(stored_path))
            continue
        for candidate in list_path_candidates(step, stored_path):
            for path in _expand_pattern(candidate, recorded_names):
                _add_with_members(path, paths)

    sizes_by_stem: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, size in set(recorded_files) - _get_names_and_sizes(paths):
        sizes_by_stem[name.partition(".")[0]][name] = size
    for path in list(paths):
        for name, size in sizes_by_stem[path.name.partition(".")[0]].items():
            if (sidecar := path.with_name(name)).is_file() and sidecar.stat().st_size == size:
                paths.add(sidecar)
    unlocated_files = set(recorded_files) - _get_names_and_sizes(paths)
    return paths, [(name, size) for name, size in unlocated_files if name not in remote_names]


def _get_names_and_sizes(paths: set[Path]) -> set[tuple[str, int]]:
    return {(path.name, path.stat().st_size) for path in paths}


def _expand_pattern(pattern: str, recorded_names: set[str]) -> list[Path]:
    """Return the files that `pattern` names, except glob matches that the job did not record, such as exports."""
    if os.path.lexists(pattern):
        return [Path(pattern)]
    directory = next((parent for parent in Path(pattern).parents if os.path.isdir(parent)), Path())
    matches = glob.glob(os.path.relpath(pattern, directory), root_dir=directory, recursive=True)
    return [directory / match for match in matches if os.path.basename(match) in recorded_names]


def _add_with_members(path: Path, paths: set[Path]) -> None:
    """Add `path` to `paths` if it is a file, with the other parts of a Shapefile or the members of a VRT."""
    if path in paths or not os.path.isfile(path):
        return
    paths.add(path)
    if path.suffix.lower() == ".shp":
        members = [path.with_suffix(suffix) for part in SHAPEFILE_PARTS for suffix in (part, part.upper())]
    else:
        members = _read_vrt_members(path)
    for member in members:
        _add_with_members(member, paths)


def _read_vrt_members(path: Path) -> list[Path]:
    """Parse the XML directly: GDAL's file list would send a request for each remote member."""
    with suppress(OSError, ElementTree.ParseError), path.open("rb") as file:
        if b"<VRTDataset" in file.read(_VRT_HEADER_BYTES):
            directory = path.resolve().parent
            return [
                directory / element.text if element.get("relativeToVRT") == "1" else Path(element.text)
                for element in ElementTree.parse(path).iter()
                if element.tag in ("SourceFilename", "SourceDataset") and element.text
            ]
    return []
