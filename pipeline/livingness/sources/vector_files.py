"""The files that make up one vector dataset."""

import os

from livingness.filesystem.discovery import get_input_filesystem, replace_url_path
from livingness.filesystem.urls import is_url
from livingness.job.memory_objects import MemoryObject

_SIDECAR_SUFFIXES = {
    ".shp": (".dbf", ".prj", ".shx", ".cpg"),
    ".tab": (".dat", ".map", ".id"),
    ".mif": (".mid",),
}


def list_vector_files(url: str) -> list[str]:
    """Return `url`, and the URLs of the files beside it that can hold a part of its data. They need not exist."""
    if isinstance(url, MemoryObject):
        return []
    path = get_input_filesystem(url)[1]
    if not is_url(url) and os.path.isfile(log_path := f"{path}-wal") and os.path.getsize(log_path):
        return [url, log_path]  # The edits to a GeoPackage that is still open in a GIS.
    stem, suffix = os.path.splitext(path)
    sidecar_suffixes = (
        each.upper() if suffix.isupper() else each for each in _SIDECAR_SUFFIXES.get(suffix.lower(), ())
    )
    return [url, *(replace_url_path(url, stem + each) for each in sidecar_suffixes)]
