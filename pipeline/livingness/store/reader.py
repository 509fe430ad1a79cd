"""Reading a finished store: its attributes, steps, arrays and tables."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from livingness import interrupts
from livingness.concurrency import PREFETCH_CHUNK_COUNT
from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import WORK_DIRECTORY
from livingness.geo.georeference import Georeference
from livingness.method.scores import Scores, create_level_table
from livingness.store.arrays import MAP_CHUNK_SIDE
from livingness.store.checksums import compute_result_digest
from livingness.store.chunk_reader import ChunkedMap, ChunkReader, StoreReplacedError
from livingness.store.metadata import Document, get_members, get_parent_path, read_document
from livingness.store.schema import (
    CHECKSUMS_KEY,
    FORMAT_KEY,
    FORMAT_VERSION,
    INTEGER_ZONE_COLUMNS,
    SERIES_GROUP,
    STEP_DIGESTS_KEY,
    STEPS_KEY,
    get_step_directory,
    get_step_path,
)
from livingness.store.zone_order import compute_zone_order

if TYPE_CHECKING:
    import xarray
    import zarr

REMOTE_BLOCK_SIDE = 4 * MAP_CHUNK_SIDE
"""The side of a Dask chunk of a remote map. Its task requests the stored chunks concurrently."""
_MISSING_GROUP_REMEDIES = {"pixels": " Run its job with output.pixels: true.", "zones": " Run its job with zones."}


def read_root_document(directory: Directory) -> Document | None:
    """Return the root metadata of `directory`, or None if it is not a finished livingness store."""
    try:
        document = read_document(directory)
        return document if FORMAT_KEY in document["attributes"] else None
    except FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError:
        return None


class Store:
    """One finished result, or a series of them.

    A `group` parameter is the group's path, such as `levels` or `sums/population`. A method raises `InputError` if the
    store lacks that group, and a read raises the errors of `ChunkReader.read_bytes`.

    Parameters
    ----------
    directory
        The store's location.
    expected_digest
        If given, the `digest` that the store must have.

    Raises
    ------
    InputError
        If `directory` is absent, unfinished, not a store, or in a newer format.
    StoreReplacedError
        If it holds a result other than `expected_digest`.
    """

    def __init__(self, directory: Directory, expected_digest: str | None = None) -> None:
        self.directory, self.digest = directory, expected_digest
        self.reload()

    def reload(self) -> None:
        """Read the root again, for the current analyses. Raise `StoreReplacedError` if it is another result's."""
        directory = self.directory
        root = read_root_document(directory)
        digest = compute_result_digest(root["attributes"]) if root else None
        if self.digest not in (None, digest):
            raise StoreReplacedError.from_directory(directory)
        if root is None:
            if not directory.exists():
                raise InputError(f"{directory.url}: there is no such store.")
            if directory.exists(WORK_DIRECTORY):
                raise InputError(f"{directory.url} is unfinished. Run its job again to resume it.")
            raise InputError(f"{directory.url} is not a livingness store.")
        attrs = root["attributes"]
        if attrs[FORMAT_KEY] > FORMAT_VERSION:
            raise InputError(f"{directory.url} has the newer format {attrs[FORMAT_KEY]}. Upgrade livingness.")
        self.digest = digest
        self.attrs: dict[str, Any] = {key: value for key, value in attrs.items() if key != CHECKSUMS_KEY}
        self.chunk_reader = ChunkReader.from_root(directory, root)
        self._members = self.chunk_reader.members
        self._step_digests = attrs.get(STEP_DIGESTS_KEY) or {
            label: compute_result_digest(get_members(root)[get_step_path(label)]["attributes"])  # Format 1
            for label in self.step_keys
        }

    def has_group(self, group: str) -> bool:
        return group in self._members

    @property
    def is_series(self) -> bool:
        return self.has_group(SERIES_GROUP)

    @property
    def step_keys(self) -> dict[str, dict[str, Any]]:
        """The series keys of each step by label, in the job's order. Empty for a single result."""
        return self.attrs.get(STEPS_KEY, {})

    @cached_property
    def steps(self) -> dict[str, Store]:
        """The store of each step by label, in the job's order. Empty for a single result."""
        return dict(zip(self._step_digests, self.directory.map(self.open_step, self._step_digests), strict=True))

    def open_step(self, label: str) -> Store:
        """Open the step `label`. Raise `StoreReplacedError` unless it holds the result that the series lists."""
        return Store(get_step_directory(self.directory, label), self._step_digests[label])

    @property
    def scores(self) -> Scores:
        self.require_single_result()
        return Scores.from_dict(self.attrs["scores"])

    @property
    def georef(self) -> Georeference:
        self.require_single_result()
        return Georeference.from_dict(self.attrs["georeference"])

    def require_single_result(self) -> None:
        """Raise `InputError` if the store is a series."""
        if self.is_series:
            step_url = f"{self.directory.url}/{get_step_path(next(iter(self.step_keys)))}"
            raise InputError(f"{self.directory.url} is a series. Name one of its steps, such as {step_url}.")

    def _require_group(self, group: str) -> None:
        if not self.has_group(group):
            self.require_single_result()
            raise InputError(f"{self.directory.url} has no {group}.{_MISSING_GROUP_REMEDIES.get(group, '')}")

    def get_group_attrs(self, group: str) -> dict[str, Any]:
        self._require_group(group)
        return self._members[group]["attributes"]

    @interrupts.defer_interrupts()  # The first call imports zarr and starts its event loop.
    def open_array(self, group: str, name: str) -> zarr.Array:
        """Return the array `name` of `group` as a lazy, read-only Zarr array."""
        import zarr

        from livingness.store.zarr_adapter import VerifiedZarrStore

        self._require_group(group)
        return zarr.open_array(VerifiedZarrStore(self.chunk_reader, group), path=name, mode="r", zarr_format=3)

    @property
    def prefetch_count(self) -> int:
        """The number of map chunks that a scan should read ahead."""
        return self.directory.adapt_thread_count(PREFETCH_CHUNK_COUNT)

    def open_map(self, name: str) -> ChunkedMap:
        """Return the array `name` of the group `pixels`, to be read chunk by chunk."""
        self._require_group("pixels")
        path = f"pixels/{name}"
        return ChunkedMap(self._members[path], partial(self.chunk_reader.read_chunk, path))

    def read_columns(self, group: str, *names: str, rows: slice = slice(None)) -> dict[str, np.ndarray]:
        """Return `rows` of the arrays `names` of `group`, by name. Substructure `id` is in row `id - 1`.

        Without `names`, return those in the group's attribute `columns`, or else all that livingness wrote in it.
        """
        names = names or self.get_group_attrs(group).get("columns") or self._list_array_names(group)
        self._require_group(group)
        arrays = self.chunk_reader.read_arrays([f"{group}/{name}" for name in names], rows)
        return dict(zip(names, arrays, strict=True))

    def _list_array_names(self, group: str) -> tuple[str, ...]:
        paths = sorted(path for path in self.chunk_reader.array_paths if get_parent_path(path) == group)
        return tuple(path.removeprefix(f"{group}/") for path in paths)

    def open_dataset(self, group: str) -> xarray.Dataset:
        """Return the arrays of `group`, without its subgroups, as a lazy dataset."""
        import rioxarray  # noqa: F401 (adds .rio)
        import xarray

        from livingness.store.zarr_adapter import VerifiedZarrStore

        self._require_group(group)
        is_batched = self.directory.is_remote and group == "pixels"
        chunks: Any = dict.fromkeys("yx", REMOTE_BLOCK_SIDE) if is_batched else {}
        store = VerifiedZarrStore(self.chunk_reader, group)
        return xarray.open_zarr(store, chunks=chunks, decode_coords="all", zarr_format=3)

    def read_zone_shapes(self) -> tuple[np.ndarray, str | None] | None:
        """Return each zone's shapely geometry and their CRS, or None unless the zones are cells or polygons."""
        import shapely

        if self.has_group("local"):
            cell_size, georef = self.get_group_attrs("local")["cell"], self.georef
            top, left = np.indices(georef.coarsen(cell_size).shape).reshape(2, -1) * cell_size
            bottom, right = np.minimum(top + cell_size, georef.height), np.minimum(left + cell_size, georef.width)
            rows, cols = np.stack([top, bottom, bottom, top], 1), np.stack([left, left, right, right], 1)
            return shapely.polygons(np.stack(georef.to_xy(rows - 0.5, cols - 0.5), -1)), georef.crs
        if not self.has_group("zone_shapes"):
            return None
        columns = self.read_columns("zone_shapes", "wkb", "stop")
        blobs = [blob.tobytes() for blob in np.split(columns["wkb"], columns["stop"][:-1])]
        return shapely.from_wkb(blobs), self.get_group_attrs("zone_shapes")["crs"]

    def read_zone_rows(self) -> list[dict[str, Any]]:
        """Return the zone table as JSON values, each row with its level table. A missing score is None."""
        columns = {name: values.tolist() for name, values in self.read_columns("zones").items()}
        level_names = [f"level_{name}" for name in ("D", "S", "LR", "small_LR")]
        level_columns = self.read_columns("zones", *(name for name in level_names if f"zones/{name}" in self._members))
        rows = []
        for index, level_table in enumerate(zip(*(values.tolist() for values in level_columns.values()), strict=True)):
            row = {name: _to_json_value(name, values[index]) for name, values in columns.items()}
            levels = create_level_table([level for level in zip(*level_table, strict=True) if level[0]])
            rows.append(row | {"levels": [vars(level) for level in levels]})
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        if self.is_series:
            keys = self.step_keys
            return {"steps": self.directory.map(lambda label: keys[label] | self.open_step(label).to_dict(), keys)}
        scores = self.scores.to_dict()
        if not self.has_group("zones"):
            return scores
        rows, order = (
            self.read_zone_rows(),
            compute_zone_order(self.read_columns("zones", "status", "rank", "coverage")),
        )
        return scores | {"zones": [rows[index] for index in order]}


def _to_json_value(column_name: str, value: Any) -> Any:
    if isinstance(value, float) and math.isnan(value):
        return None
    return int(value) if column_name in INTEGER_ZONE_COLUMNS else value
