"""Loads a job's zones from cells, an earlier store or a vector file, and locates them on its raster."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import shapely

from livingness import limits
from livingness.errors import InputError, format_list
from livingness.filesystem.directory import Directory
from livingness.filesystem.discovery import expand_patterns
from livingness.geo.georeference import Georeference
from livingness.geo.polygons import compute_covered_fraction, create_window_polygon, project_to_grid, repair_polygons
from livingness.geo.rasterize import PolygonRasterizer
from livingness.geo.validity import make_polygons_valid
from livingness.job.memory_objects import MemoryObject
from livingness.job.model import Zones
from livingness.sources.mosaic import locate_on_grid
from livingness.sources.raster import Raster
from livingness.sources.vectors import PolygonFeatures, read_polygons
from livingness.store.reader import Store
from livingness.tiles.grid import TileGrid, Window
from livingness.zones.fields import find_field, read_kept_fields, validate_encoding
from livingness.zones.masks import CellMasks, SubstructureMasks, ZoneMasks
from livingness.zones.members import MemberMasks


@dataclass(frozen=True)
class ZoneSet:
    """A job's zones on one raster. Each array has one item for each of `names`."""

    names: list[str]
    masks: ZoneMasks
    coverage: np.ndarray
    """The fraction of each zone that lies on the raster."""
    point_rows: np.ndarray
    point_cols: np.ndarray
    """A representative point of each zone, in pixel coordinates."""
    shapes: PolygonFeatures | None = None
    """The polygons in their file's CRS, if the zones are from a file."""
    cell: int | None = None
    """The side in pixels, if the zones are cells."""
    kept_fields: dict[str, np.ndarray] = field(default_factory=dict)
    """The values of each field of `zones.keep`, by its name in the file."""
    extent: Window = Window(0, 0, 0, 0)  # noqa: RUF009 (immutable)
    """The window of the whole raster."""
    shift: int | None = None
    """The job's `stability.shift`, or None without that section."""

    @property
    def members(self) -> MemberMasks:
        """The roots that a run scores in addition to the whole raster: each zone, at each offset."""
        return MemberMasks(self.masks, len(self.names), self.extent, self.shift or 0)


def load_zones(spec: Zones, raster: Raster, digests: tuple[str, ...], shift: int | None = None) -> ZoneSet:
    """Return the zones of `spec` on `raster`. `digests` identify the content of their files, and key a cache.

    `shift` is the job's `stability.shift`.

    Raises
    ------
    InputError
        If the zones cannot be read or located, have missing or duplicate ids, or exceed `limits.MAX_ZONES` or
        `limits.MAX_MEMBERS`.
    """
    extent = Window(0, 0, *raster.georef.shape)
    windows = tuple(filter(None, (window.intersect(extent) for window in raster.mosaic.windows)))
    return _load_zones(spec, raster.georef, windows, raster.clip_shape, digests, shift)


@lru_cache(maxsize=1)
def _load_zones(
    spec: Zones,
    georef: Georeference,
    windows: tuple[Window, ...],
    clip_shape: shapely.Geometry | None,
    digests: tuple[str, ...],
    shift: int | None,
) -> ZoneSet:
    """Cached, because the steps of a series usually have the same grid."""
    footprint = shapely.union_all([create_window_polygon(*window) for window in windows])
    if clip_shape is not None and not clip_shape.equals(clip_shape.envelope):
        footprint = footprint.intersection(clip_shape)
    if spec.cell:
        zones = _create_cell_zones(spec.cell, georef, footprint)
    else:
        zones = (_load_store_zones if spec.store else _load_file_zones)(spec, georef, footprint)
    zones = replace(zones, extent=Window(0, 0, *georef.shape), shift=shift)
    if (members := zones.members).member_count > limits.MAX_MEMBERS:
        raise InputError(
            f"stability.shift: {members.zone_count:,} zones at {members.offset_count} offsets make "
            f"{members.member_count:,} members, and the limit is {limits.MAX_MEMBERS:,}. Use a smaller shift or "
            "fewer zones."
        )
    return zones


def _validate_zone_count(zone_count: int, remedy: str) -> None:
    if zone_count > limits.MAX_ZONES:
        raise InputError(f"zones: there are {zone_count:,}, and the limit is {limits.MAX_ZONES:,}. {remedy}.")


def _compute_box_coverage(
    edges: tuple[np.ndarray, ...], footprint: shapely.Geometry, georef: Georeference
) -> np.ndarray:
    """`edges` are the top, left, bottom and right pixel indices of boxes. The last two are exclusive."""
    top, left, bottom, right = (edge - 0.5 for edge in edges)
    return compute_covered_fraction(shapely.box(left, top, right, bottom), footprint, georef)


def _create_cell_zones(side: int, georef: Georeference, footprint: shapely.Geometry) -> ZoneSet:
    grid = TileGrid.from_tile_size(georef.shape, side)
    _validate_zone_count(grid.tile_count, "Choose a larger zones.cell")
    rows, cols = np.divmod(np.arange(grid.tile_count), grid.column_count)
    names = [f"{row}_{col}" for row, col in zip(rows.tolist(), cols.tolist(), strict=True)]
    top, left = rows * side, cols * side
    coverage = _compute_box_coverage((top, left, top + side, left + side), footprint, georef)
    center_rows = (top + np.minimum(top + side, georef.height) - 1) / 2
    center_cols = (left + np.minimum(left + side, georef.width) - 1) / 2
    return ZoneSet(names, CellMasks(grid), coverage, center_rows, center_cols, cell=side)


def _load_store_zones(spec: Zones, georef: Georeference, footprint: shapely.Geometry) -> ZoneSet:
    store = Store(Directory(str(spec.store)))
    store.get_group_attrs("pixels")  # Raises if the store was written without pixels.
    store_window = locate_on_grid(store.directory.url, store.georef, "the input", georef)
    table = store.read_columns(
        "substructures", "parent", "level", "area", "row", "col", "row_min", "col_min", "row_max", "col_max"
    )
    row_indices = np.flatnonzero((table["level"] == spec.level) & (table["area"] >= spec.min_area))
    if not len(row_indices):
        raise InputError(
            f"zones: {spec.store} has no substructure of {spec.min_area} pixels or more at level {spec.level}. "
            f"It has {store.scores.I or 0} levels."
        )
    _validate_zone_count(len(row_indices), "Raise zones.min_area")
    zone_by_label = np.full(len(table["level"]) + 1, -1, np.int32)
    zone_by_label[row_indices + 1] = np.arange(len(row_indices))
    for level in range(spec.level + 1, int(table["level"].max()) + 1):
        level_indices = np.flatnonzero(table["level"] == level)
        zone_by_label[level_indices + 1] = zone_by_label[table["parent"][level_indices]]
    zones = {name: column[row_indices] for name, column in table.items()}
    top, left = store_window.top, store_window.left
    edges = (zones["row_min"] + top, zones["col_min"] + left, zones["row_max"] + top + 1, zones["col_max"] + left + 1)
    return ZoneSet(
        names=[str(index + 1) for index in row_indices.tolist()],
        masks=SubstructureMasks(store.directory, store_window, zone_by_label),
        coverage=_compute_box_coverage(edges, footprint, georef),
        point_rows=zones["row"] + top,
        point_cols=zones["col"] + left,
    )


def _load_file_zones(spec: Zones, georef: Georeference, footprint: shapely.Geometry) -> ZoneSet:
    paths = [spec.path] if isinstance(spec.path, MemoryObject) else expand_patterns([str(spec.path)], "zones.path")
    if paths != [spec.path]:
        raise InputError(f"zones.path: name one file, not a pattern: {format_list(paths)}.")
    features = read_polygons(paths[0], spec.layer, "zones", spec.crs, spec.encoding)
    _validate_zone_count(len(features.shapes), "Split the file")
    names, shapes = _get_zone_names(spec, features), repair_polygons(features.shapes, features.crs)
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    if duplicates and not spec.dissolve:
        unique_fields = [name for name, values in features.fields.items() if len(set(map(str, values))) == len(names)]
        remedy = f"Use an id that is unique ({format_list(unique_fields, 8)}), or set" if unique_fields else "Set"
        raise InputError(
            f"zones.id: {spec.id} repeats {format_list(duplicates)} in {spec.path}. "
            f"{remedy} dissolve: true to join them."
        )
    kept_fields = read_kept_fields(spec, features, names)
    if duplicates:
        names, shapes = _dissolve_zones(names, shapes)
    projected, projected_fraction = project_to_grid(shapes, features.crs, georef)
    point_bounds = shapely.bounds(shapely.point_on_surface(projected))
    return ZoneSet(
        names=names,
        masks=PolygonRasterizer.from_polygons(projected),
        coverage=(projected_fraction * compute_covered_fraction(projected, footprint, georef)).clip(0, 1),
        point_rows=point_bounds[:, 1],
        point_cols=point_bounds[:, 0],
        shapes=PolygonFeatures(shapes, features.crs, {}),
        kept_fields=kept_fields,
    )


def _dissolve_zones(names: list[str], shapes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct `names`, in order of first occurrence, and the union of the `shapes` of each."""
    shapes_by_name = defaultdict(list)
    for name, shape in zip(names, shapes, strict=True):
        shapes_by_name[name].append(shape)
    unions = [shapely.union_all(parts) for parts in shapes_by_name.values()]
    return list(shapes_by_name), make_polygons_valid(np.array(unions))


def _get_zone_names(spec: Zones, features: PolygonFeatures) -> list[str]:
    """Return the name of each feature: its field `spec.id`, its only field, its feature id, or its number."""
    fields = features.fields
    has_id_field = any(name.strip().lower() == "id" for name in fields)
    if features.feature_ids is not None and not has_id_field and (spec.id is not None or len(fields) != 1):
        fields = {"id": features.feature_ids} | fields
    if spec.id is None and not fields:
        return [str(number) for number in range(1, len(features.shapes) + 1)]
    id_field = _find_id_field(spec, list(fields))
    names = _format_names(fields[id_field])
    validate_encoding(names, spec, features, "name")
    if "" in names:
        raise InputError(
            f"zones.id: feature {names.index('') + 1} of {spec.path} has no {id_field}. Set a value for that field."
        )
    return names


def _find_id_field(spec: Zones, field_names: list[str]) -> str:
    if spec.id is None and len(field_names) == 1:
        return field_names[0]
    if (id_field := find_field(spec.id or "", field_names)) is None:
        problem = f"has no field {spec.id}" if spec.id else "has several fields"
        raise InputError(f"{spec.path} {problem}. Set zones.id to one of: {format_list(field_names, 200)}.")
    return id_field


def _format_names(values: np.ndarray) -> list[str]:
    """Return `values` as text with normalized whitespace. An integral float has no decimals, and a null is empty."""
    import pandas

    texts = [
        "" if is_missing else str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value, is_missing in zip(values.tolist(), pandas.isna(values), strict=True)
    ]
    return [" ".join(text.split()) for text in texts]
