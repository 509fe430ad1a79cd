"""Zarr metadata documents: their creation by zarr-python, their consolidation, and their files."""

import json
import math
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from livingness import interrupts
from livingness.filesystem.directory import Directory, FileContent
from livingness.store.arrays import ArraySpec
from livingness.store.codecs import ChunkEncoding, get_chunk_shape

METADATA_FILE = "zarr.json"
CONSOLIDATED_KEY = "consolidated_metadata"
_NODE_FILE = re.compile(r"(.+)/(?:zarr\.json|c((?:[./]\d+)*))")

Document = dict[str, Any]
"""The parsed `zarr.json` of a group or an array."""
Members = dict[str, Document]
"""The documents of groups and arrays, by their path within a group."""


def create_array_document(array: ArraySpec) -> Document:
    """Return the metadata that zarr-python generates for `array`."""
    document = _generate_array_document(array.dims, array.shape, array.encoding, array.separator)
    return json.loads(document) | {"attributes": array.attrs}


@lru_cache
def _generate_array_document(
    dims: tuple[str, ...], shape: tuple[int, ...], encoding: ChunkEncoding, separator: str
) -> bytes:
    """Cached, because a call takes 0.6 ms, and most columns of a table differ only in their attributes."""
    with interrupts.defer_interrupts():  # The first call imports zarr and starts its event loop.
        import zarr
        from zarr.codecs import BytesCodec, VLenUTF8Codec

        files: dict[str, Any] = {}
        zarr.create_array(
            files,
            zarr_format=3,
            shape=shape,
            dimension_names=dims,
            dtype=encoding.dtype,
            fill_value=encoding.fill_value,
            chunks=encoding.shape,
            chunk_key_encoding={"name": "default", "configuration": {"separator": separator}},
            filters=None,
            serializer=VLenUTF8Codec() if encoding.dtype.kind == "T" else BytesCodec(endian="little"),
            compressors=[encoding.compressor.to_dict()],
        )
    return files[METADATA_FILE].to_bytes()


def create_group_document(attrs: dict[str, Any], members: Members) -> Document:
    """Return the metadata that zarr-python generates for a group with `attrs`, consolidated with `members`.

    Without `members` it has no consolidated metadata, because readers take an empty list to be complete.
    """
    document = json.loads(_generate_group_document()) | {"attributes": attrs}
    return consolidate_members(document, members) if members else document


@cache
def _generate_group_document() -> bytes:
    with interrupts.defer_interrupts():
        import zarr

        files: dict[str, Any] = {}
        zarr.create_group(files, zarr_format=3)
    return files[METADATA_FILE].to_bytes()


def consolidate_members(document: Document, members: Members) -> Document:
    """Return the group `document` with `members` as its consolidated metadata, so that it opens in one read.

    The members of a member are included. `zarr.consolidate_metadata` is not used, as it serializes every document
    again: the copies would differ from the files that another version wrote, against which they are verified.
    """
    flattened = {}
    for path, member in members.items():
        flattened[path] = member if is_array(member) else consolidate_members(member, {})
        flattened |= {f"{path}/{subpath}": descendant for subpath, descendant in get_members(member).items()}
    # zarr-python nests the flat list by runs of equal parents, so siblings must be adjacent.
    ordered = dict(sorted(flattened.items(), key=lambda item: (item[0].count("/"), item[0].split("/"))))
    return document | {CONSOLIDATED_KEY: {"kind": "inline", "must_understand": False, "metadata": ordered}}


def get_members(document: Document) -> Members:
    """Return the consolidated documents of a group's descendants. The root of a series has none."""
    return (document.get(CONSOLIDATED_KEY) or {}).get("metadata", {})


def extract_group(members: Members, path: str) -> Document:
    """Return the document of the group at `path` among `members`, consolidated with its descendants."""
    prefix = f"{path}/"
    descendants = {key.removeprefix(prefix): member for key, member in members.items() if key.startswith(prefix)}
    return consolidate_members(members[path], descendants)


def is_array(document: Document) -> bool:
    return document["node_type"] == "array"


def get_parent_path(path: str) -> str:
    """Return the path of the group that holds the node at `path`. The root's path is empty."""
    return path.rpartition("/")[0]


def get_top_group(path: str) -> str:
    """Return the first component of `path`."""
    return path.partition("/")[0]


def list_ancestor_groups(paths: Iterable[str]) -> list[str]:
    """Return the paths of all groups above the nodes at `paths`, the deepest first and without the root."""
    ancestors = {path[:index] for path in paths for index, character in enumerate(path) if character == "/"}
    return sorted(ancestors, key=lambda path: (-path.count("/"), path))


def get_grid_shape(document: Document) -> tuple[int, ...]:
    """Return the number of chunks along each axis of the array that `document` describes."""
    chunk_shape = get_chunk_shape(document)
    return tuple(math.ceil(length / side) for length, side in zip(document["shape"], chunk_shape, strict=True))


def get_separator(document: Document) -> str:
    """Return the separator in the chunk names of the array that `document` describes."""
    return document["chunk_key_encoding"]["configuration"]["separator"]


def format_chunk_name(path: str, separator: str, index: tuple[int, ...]) -> str:
    """Return the file name of the chunk `index` of the array at `path`, in Zarr's default key encoding."""
    return separator.join([f"{path}/c", *map(str, index)])


def get_chunk_name(path: str, document: Document, index: tuple[int, ...]) -> str:
    """Return the file name of the chunk `index` of the array at `path`, whose metadata is `document`."""
    return format_chunk_name(path, get_separator(document), index)


class NodeFile(NamedTuple):
    """A file of the group or array at `path`."""

    path: str
    chunk_index: tuple[int, ...] | None
    """None for the node's document."""


def parse_file_name(name: str) -> NodeFile | None:
    """Return what the file `name` of a store is. Return None for the root's document and for a non-Zarr name."""
    match = _NODE_FILE.fullmatch(name)
    if match is None:
        return None
    return NodeFile(match[1], None if match[2] is None else tuple(map(int, re.findall(r"\d+", match[2]))))


def get_document_name(path: str) -> str:
    """Return the file name of the metadata of the node at `path`."""
    return f"{path}/{METADATA_FILE}" if path else METADATA_FILE


def encode_document_file(path: str, document: Document) -> FileContent:
    return get_document_name(path), json.dumps(document, allow_nan=False).encode()


def write_document(directory: Directory, path: str, document: Document) -> None:
    """Write `document` as the metadata of the node at `path` in the store `directory`."""
    directory.write(*encode_document_file(path, document))


def read_document(directory: Directory, path: str = "") -> Document:
    """Return the metadata of the node at `path`. Raise `FileNotFoundError`, or `ValueError` if it is not JSON."""
    return json.loads(directory.read(get_document_name(path)))
