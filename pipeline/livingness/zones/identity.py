"""The identity of the files or the store that supply a job's zones."""

import json
from functools import lru_cache

import xxhash

from livingness.filesystem.directory import Directory
from livingness.filesystem.discovery import FileStatus
from livingness.filesystem.identity import MISSING, FileIdentity, get_file_status, identify_file
from livingness.job.model import Zones
from livingness.sources.vector_files import list_vector_files
from livingness.store.metadata import METADATA_FILE
from livingness.store.reader import Store

_SHAPE_COLUMNS = ("parent", "area", "row_min", "row_max", "col_min", "col_max", "first_col")
"""Integer columns, which do not depend on the tiling."""


def identify_zone_files(spec: Zones) -> dict[str, FileIdentity]:
    """Return, by URL, the identity of each file that the zones of `spec` depend on.

    A store's digest covers its grid and its substructures, so adding an analysis to it does not change the digest.
    """
    if not spec.store:
        return {url: identify_file(url) for url in (list_vector_files(spec.path) if spec.path else [])}
    url = f"{spec.store.rstrip('/')}/{METADATA_FILE}"
    status = get_file_status(url)
    digest = MISSING.version if status == MISSING else _hash_substructures(spec.store, status)
    return {url: FileIdentity(METADATA_FILE, status, digest)}


@lru_cache(maxsize=1)
def _hash_substructures(store_url: str, metadata_status: FileStatus) -> str:
    """`metadata_status` is only a cache key."""
    store = Store(Directory(store_url))
    digest = xxhash.xxh3_128(json.dumps([store.georef.shape, store.georef.transform]).encode())
    columns = store.read_columns("substructures", *_SHAPE_COLUMNS)
    for name in _SHAPE_COLUMNS:
        digest.update(columns[name].tobytes())
    return digest.hexdigest()
