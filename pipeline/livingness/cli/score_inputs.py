"""The arguments of `score`: rasters, and directories of images."""

import os
from typing import NamedTuple

from livingness.errors import InputError

_ZARR_FILES = ("zarr.json", ".zgroup", ".zarray")
_TABLE_SUFFIXES = (".csv", ".tsv")
"""GDAL would read a table of numbers as a grid of points."""


class ScoreInputs(NamedTuple):
    paths: list[str]
    listed_paths: set[str]
    """Those of `paths` that were found in a directory. They are skipped if they cannot be scored."""
    skipped_paths: list[str]


def expand_directories(arguments: list[str]) -> ScoreInputs:
    """Replace each local directory that is not a Zarr store by its files. Raises `InputError` if it has none."""
    from livingness.filesystem.discovery import exclude_sidecars

    inputs = ScoreInputs([], set(), [])
    for argument in arguments:
        if not os.path.isdir(argument) or _is_zarr(argument):
            inputs.paths.append(argument)
            continue
        try:
            entries = sorted(os.path.join(argument, name) for name in os.listdir(argument) if not name.startswith("."))
        except OSError as error:
            raise InputError(f"{argument} cannot be listed ({error.strerror}).") from None
        candidates = [
            path
            for path in exclude_sidecars(entries)
            if (os.path.isfile(path) or _is_zarr(path)) and not path.lower().endswith(_TABLE_SUFFIXES)
        ]
        if not candidates:
            raise InputError(f"{argument} holds no image. Subdirectories are not searched: name each one.")
        inputs.paths.extend(candidates)
        inputs.listed_paths.update(candidates)
        inputs.skipped_paths.extend(sorted({*entries} - {*candidates}))
    return inputs


def _is_zarr(path: str) -> bool:
    return any(os.path.exists(os.path.join(path, name)) for name in _ZARR_FILES)
