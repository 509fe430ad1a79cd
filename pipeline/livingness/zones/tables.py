"""The store groups that describe zones: `zones`, `local` for cells, and `zone_shapes` for polygons."""

import re
from collections.abc import Iterable

import numpy as np
import shapely

from livingness.method.scores import SCORE_DESCRIPTIONS, SMALL_SHARE_DESCRIPTION
from livingness.sources.raster import Raster
from livingness.sources.vectors import PolygonFeatures
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.georeferencing import create_map_group
from livingness.store.schema import KEPT_FIELDS_KEY, Shares
from livingness.tiles.stitch import LevelTables
from livingness.zones.loader import ZoneSet
from livingness.zones.scores import RootScores
from livingness.zones.stability import ZoneStability, compute_ranks, compute_stability

MIN_FULL_COVERAGE = 0.999
"""A zone with a lower coverage, other than 0, is partial."""
ZONE_COLUMNS = {
    "zone": ("zone", ""),
    "status": ("scored, not_decomposable or empty", ""),
    "rank": ("rank by LR among zones that are scored and not partial", "1"),
    "rank_low": ("best rank over the offsets", "1"),
    "rank_high": ("worst rank over the offsets", "1"),
    **{name: (f"own {name}: {SCORE_DESCRIPTIONS[name]}", "1") for name in ("S", "D", "I", "LR")},
    "LR_low": ("least LR over the offsets", "1"),
    "LR_high": ("largest LR over the offsets", "1"),
    "LR_mean": ("mean LR over the offsets", "1"),
    "scored_share": ("share of the offsets at which the zone is decomposable", "1"),
    "status_varies": ("whether the zone is scored at some offsets only", ""),
    "small_share": (SMALL_SHARE_DESCRIPTION, "1"),
    **{name: (f"own {name}: {SCORE_DESCRIPTIONS[name]}", "1") for name in ("V", "L")},
    **{f"share_{name}": (f"share of the whole raster's {name}", "1") for name in Shares._fields},
    "mean": ("mean of the valid pixels", None),
    "light_sum": ("sum of the valid pixels", None),
    "children": ("the root's children", "1"),
    "hierarchy": ("the root's hierarchy", "1"),
    "head_share": ("share of the root's children in the first head", "1"),
    "figure_share": ("share of valid pixels in the root's figure", "1"),
    "valid_pixels": ("valid pixels", "1"),
    "valid_area": ("ground area of the valid pixels", "km2"),
    "LR_per_km2": ("own LR over valid area", "km-2"),
    "coverage": ("share of the zone that lies on the raster", "1"),
    "partial": ("whether the raster covers only a part of the zone", ""),
    "x": ("x of a point of the zone", ""),
    "y": ("y of a point of the zone", ""),
}
"""The long name and the units of each column. None stands for the units of the input."""
LOCAL_COLUMNS = (*SCORE_DESCRIPTIONS, "small_share", "LR_mean", "LR_low", "LR_high", "scored_share")
"""The columns that are also maps, if the zones are cells."""
RESERVED_NAMES = (
    *ZONE_COLUMNS,
    *("level", "levels", "level_S", "level_D", "level_LR", "level_small_LR", "step", "geometry", "geom", "fid"),
)
"""The names in the zone table and in its exports, which a kept field cannot have."""
MAX_FIELD_NAME_BYTES = 100


def create_zone_groups(zones: ZoneSet, raster: Raster, roots: RootScores, shares: Shares) -> dict[str, GroupSpec]:
    """Return the groups by name. `roots` has the whole raster and every member, and `shares` a row for each zone."""
    scores = roots.select_zones(len(zones.names))
    columns = _compute_columns(zones, raster, scores, shares)
    if zones.shift is not None:
        columns |= compute_stability(roots.LR[1:].reshape(-1, len(zones.names)), columns["partial"])._asdict()
    groups = {"zones": _create_table_group(zones, raster, columns, scores.levels)}
    if zones.cell:
        groups["local"] = _create_local_group(zones.cell, raster, columns)
    if zones.shapes:
        groups["zone_shapes"] = _create_shape_group(zones.shapes)
    return groups


def _compute_columns(zones: ZoneSet, raster: Raster, scores: RootScores, shares: Shares) -> dict[str, np.ndarray]:
    is_scored, is_partial = scores.status == "scored", (zones.coverage > 0) & (zones.coverage < MIN_FULL_COVERAGE)
    x, y = raster.georef.to_xy(zones.point_rows, zones.point_cols)
    return {
        **scores._asdict(),
        **{f"share_{name}": values for name, values in shares._asdict().items()},
        "zone": np.array(zones.names, object),
        "rank": compute_ranks(np.where(is_scored & ~is_partial, scores.LR, np.nan)),
        "LR_per_km2": scores.LR / np.where(is_scored, scores.valid_area, np.nan),
        "coverage": zones.coverage,
        "partial": is_partial,
        "x": x,
        "y": y,
    }


def _create_table_group(
    zones: ZoneSet, raster: Raster, columns: dict[str, np.ndarray], levels: LevelTables
) -> GroupSpec:
    input_units = raster.first_band.units
    arrays = {
        name: ArraySpec.from_values(("zone",), columns[name], long_name, input_units if units is None else units)
        for name, (long_name, units) in ZONE_COLUMNS.items()
        if name in columns
    }
    field_by_column = _create_column_names(zones.kept_fields)
    for name, field_name in field_by_column.items():
        arrays[name] = ArraySpec.from_values(("zone",), zones.kept_fields[field_name], field_name)
    attributes = {"columns": list(arrays)} | ({KEPT_FIELDS_KEY: list(field_by_column)} if field_by_column else {})
    arrays["level"] = ArraySpec.from_values(("level",), np.arange(levels.S.shape[1]) + 1, "level", "1")
    for name, table in levels._asdict().items():
        long_name = f"own {name.replace('_', ' ')} by level"
        arrays[f"level_{name}"] = ArraySpec.from_values(("zone", "level"), table, long_name, "1")
    return GroupSpec(arrays, attributes)


def _create_column_names(field_names: Iterable[str]) -> dict[str, str]:
    """Return each of `field_names` by its column's name, which is a safe file name and unique regardless of case."""
    used_names, field_by_column = {name.lower() for name in RESERVED_NAMES}, {}
    for field_name in field_names:
        name = field_name.encode()[:MAX_FIELD_NAME_BYTES].decode(errors="ignore").strip()
        name = re.sub(r"[^\w .()+-]|^\.|\.$|\.(?=json$)", "_", name)
        while not name or name.startswith("__") or name.lower() in used_names:  # Zarr reserves the prefix "__".
            name = f"field_{name}"
        used_names.add(name.lower())
        field_by_column[name] = field_name
    return field_by_column


def _create_local_group(cell_size: int, raster: Raster, columns: dict[str, np.ndarray]) -> GroupSpec:
    """A value is NaN unless the cell is scored or, for a stability column, one of its members is."""
    georef, arrays = raster.georef.coarsen(cell_size), {}
    for name in filter(columns.__contains__, LOCAL_COLUMNS):
        is_scored = columns["scored_share"] > 0 if name in ZoneStability._fields else columns["status"] == "scored"
        values = np.where(is_scored, columns[name], np.nan).reshape(georef.shape)
        arrays[name] = ArraySpec.from_values(("y", "x"), values, ZONE_COLUMNS[name][0], "1")
    return create_map_group(georef, arrays, cell=cell_size)


def _create_shape_group(features: PolygonFeatures) -> GroupSpec:
    blobs = shapely.to_wkb(features.shapes)
    wkb, stops = np.frombuffer(b"".join(blobs), np.uint8), np.cumsum([len(blob) for blob in blobs])
    arrays = {
        "wkb": ArraySpec.from_values(("byte",), wkb, "well-known binary of each zone"),
        "stop": ArraySpec.from_values(("zone",), stops, "where each zone's bytes end"),
    }
    return GroupSpec(arrays, {"crs": features.crs})
