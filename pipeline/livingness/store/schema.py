"""The store's format: its version, root attributes, groups, columns and step paths. docs/store.md describes it."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from livingness.filesystem.directory import Directory
from livingness.geo.georeference import Georeference
from livingness.method.scores import INTEGER_SCORE_NAMES, SCORE_DESCRIPTIONS, SMALL_SHARE_DESCRIPTION, Level
from livingness.store.arrays import ArraySpec, GroupSpec, create_cf_attributes
from livingness.store.georeferencing import create_map_group

FORMAT_KEY = "livingness_format"
FORMAT_VERSION = 2
CHECKSUMS_KEY = "checksums"
"""The root attribute that maps an array's path to the base64 of its chunks' records, in row-major order."""
STEP_KEY = "step"
"""The attribute of a step's root that holds its label."""
STEPS_KEY = "steps"
"""The attribute of a series' root that maps each step's label to its keys."""
STEP_DIGESTS_KEY = "step_digests"
"""The attribute of a series' root that maps each step's label to the digest of its result."""
KEPT_FIELDS_KEY = "kept_fields"
"""The attribute of `zones` that lists the columns of `zones.keep`. It is absent if there are none."""

SERIES_GROUP = "series"
"""The table of a series, with one row for each step."""
STEPS_GROUP = "steps"
"""The group of a series whose members are its steps, each of them a complete store."""
RESULT_GROUPS = (
    *("pixels", "substructures", "levels", "grid", "overview", "zones", "zone_shapes", "local", "footprint"),
    *(SERIES_GROUP, STEPS_GROUP),
)
"""The top-level groups that a run writes. Every other group that the root lists is an analysis."""
FORMAT_1_GROUPS = frozenset(
    {"pixels", "substructures", "levels", "grid", "overview", "zones", "zone_shapes", "local", "series"}
    | {"upwrite", "corridors", "skeleton"}
)
"""The groups in which releases with format 1 wrote arrays. That format does not record them. This set is final."""

INVALID_DEPTH = 255
MAX_OVERVIEW_SIDE = 2560
"""The maximum number of cells along a side of the overview."""

# Placeholders for the units of the input's values and of its CRS.
_VALUE_UNITS, _CRS_UNITS = "<value>", "<crs>"
SUBSTRUCTURE_COLUMNS = {
    "id": ("u4", "substructure id", ""),
    "parent": ("u4", "id of the parent; the root is 0", ""),
    "level": ("i4", "level", "1"),
    "area": ("i8", "area in pixels", "1"),
    "ground_area": ("f8", "area on the ground", "km2"),
    "light_sum": ("f8", "sum of the pixel values", _VALUE_UNITS),
    "light_mean": ("f8", "mean of the pixel values", _VALUE_UNITS),
    "row": ("f8", "row of the centroid", "1"),
    "col": ("f8", "column of the centroid", "1"),
    "x": ("f8", "x of the centroid", _CRS_UNITS),
    "y": ("f8", "y of the centroid", _CRS_UNITS),
    "row_min": ("i4", "first row", "1"),
    "row_max": ("i4", "last row", "1"),
    "col_min": ("i4", "first column", "1"),
    "col_max": ("i4", "last column", "1"),
    "first_col": ("i4", "column of the first pixel, which is in the first row", "1"),
    "var_row": ("f8", "variance of the pixels' rows", "1"),
    "var_col": ("f8", "variance of the pixels' columns", "1"),
    "cov_row_col": ("f8", "covariance of the pixels' rows and columns", "1"),
    "children": ("i4", "children", "1"),
    "hierarchy": ("i2", "ht-index of the children's sizes", "1"),
    "decomposable": ("?", "whether the children are substructures", ""),
    "S": ("i8", "own S: substructures below it", "1"),
    "D": ("i4", "own D: decomposable regions, itself included", "1"),
    "I": ("i4", "own I: levels below it", "1"),
    "LR": ("i8", "own LR", "1"),
    "small_share": ("f8", f"{SMALL_SHARE_DESCRIPTION}, for its own LR", "1"),
    "share_LR": ("i2", "what it adds to LR: its parent's hierarchy", "1"),
}
"""The dtype, long name and units of each column of `substructures`. An older store lacks `small_share`."""
LEVEL_COLUMNS = {
    "level": "level",
    "D": "decomposable parents of this level's substructures",
    "S": "substructures at this level",
    "LR": "those parents' part of LR",
    "H": "mean hierarchy, LR / S",
    "U": "substructures at this level that are not decomposable",
    "small_share": SMALL_SHARE_DESCRIPTION,
}
"""The long name of each column of `levels`. An older store lacks `small_share`."""
INTEGER_ZONE_COLUMNS = (*INTEGER_SCORE_NAMES, "rank", "rank_low", "rank_high", "LR_low", "LR_high")
"""These are stored as floats, so that a missing value can be NaN."""


class Shares(NamedTuple):
    """The parts of the whole raster's scores that fall in each cell or zone."""

    S: np.ndarray
    D: np.ndarray
    LR: np.ndarray


SPARSE_ARRAYS = ("pixels/depth", "pixels/label")
"""The only arrays that omit chunks which hold nothing but the fill value."""
TASK_ARRAYS = (*SPARSE_ARRAYS, "pixels/valid_count", *(f"substructures/{name}" for name in SUBSTRUCTURE_COLUMNS))
"""The arrays that tasks write. Livingness owns them in every store, so they need no journal."""


def get_step_path(label: str) -> str:
    """Return the path of the step `label` within its series."""
    return f"{STEPS_GROUP}/{label}"


def get_step_directory(root: Directory, label: str) -> Directory:
    """Return the store of the step `label` in the series `root`, or `root` itself for the empty label."""
    return root / get_step_path(label) if label else root


def split_step_path(path: str) -> tuple[str, str] | None:
    """Return the series' path and the step's label if `path`, or a URL, has the form of a step's. Nothing is read."""
    match = re.fullmatch(rf"(.+)[/\\]{STEPS_GROUP}[/\\]([^/\\]+)", path)
    return (match[1], match[2]) if match else None


def create_pixel_arrays(shape: tuple[int, int], has_counts: bool = False) -> dict[str, ArraySpec]:
    """Return the arrays of the group `pixels`, without values, for a raster of `shape` (height, width).

    A composite `has_counts` of its valid observations.
    """
    count_attrs = create_cf_attributes("number of valid observations in the composite", "1")
    counts = ArraySpec(("y", "x"), shape, np.dtype("u2"), count_attrs, 0xFFFF, shuffle="bitshuffle")
    depth_attrs = create_cf_attributes(f"level of the deepest substructure; {INVALID_DEPTH} is an invalid pixel", "1")
    label_attrs = create_cf_attributes("id of the deepest substructure")
    return {
        "depth": ArraySpec(("y", "x"), shape, np.dtype("u1"), depth_attrs, INVALID_DEPTH, shuffle="bitshuffle"),
        "label": ArraySpec(("y", "x"), shape, np.dtype("u4"), label_attrs, shuffle="noshuffle"),
    } | ({"valid_count": counts} if has_counts else {})


@lru_cache
def create_substructure_arrays(row_count: int, value_units: str = "", crs_units: str = "") -> dict[str, ArraySpec]:
    """Return the columns of the group `substructures`, without values. The result is shared, so do not modify it."""
    resolved_units = {_VALUE_UNITS: value_units, _CRS_UNITS: crs_units}
    arrays = {}
    for name, (dtype, long_name, units) in SUBSTRUCTURE_COLUMNS.items():
        attrs = create_cf_attributes(long_name, resolved_units.get(units, units))
        arrays[name] = ArraySpec(("id",), (row_count,), np.dtype(dtype), attrs, shuffle="shuffle")
    return arrays


def create_substructure_group(row_count: int, georef: Georeference, value_units: str) -> GroupSpec:
    """Return the group `substructures`, without values, for an input whose pixels are in `value_units`."""
    crs_units = georef.projection.axis_info[0].unit_name if georef.crs else ""
    return GroupSpec(create_substructure_arrays(row_count, value_units, crs_units))


def create_level_group(levels: tuple[Level, ...]) -> GroupSpec:
    """Return the group `levels`, with one row for each of `levels`."""
    arrays = {}
    for name, long_name in LEVEL_COLUMNS.items():
        values = np.array([getattr(level, name) for level in levels], "f8" if name in ("H", "small_share") else "i8")
        arrays[name] = ArraySpec.from_values(("level",), values, long_name, "1")
    return GroupSpec(arrays)


def create_grid_group(georef: Georeference, cell_size: int, shares: Shares) -> GroupSpec:
    """Return the group `grid`. `shares` are maps whose cells span `cell_size` pixels of `georef` on each side."""
    arrays = {
        name: ArraySpec.from_values(("y", "x"), values, f"the cell's share of {name} ({SCORE_DESCRIPTIONS[name]})", "1")
        for name, values in zip(Shares._fields, shares, strict=True)
    }
    return create_map_group(georef.coarsen(cell_size), arrays, cell=cell_size)


def get_overview_cell_size(georef: Georeference) -> int:
    """Return the side, in pixels of `georef`, of a cell of the overview."""
    return -(-max(georef.shape) // MAX_OVERVIEW_SIDE)


def create_overview_group(georef: Georeference, maxima: np.ndarray, value_units: str) -> GroupSpec:
    """Return the group `overview`. `maxima` has the largest valid value in each of its cells, in `value_units`."""
    cell_size = get_overview_cell_size(georef)
    array = ArraySpec.from_values(("y", "x"), maxima, "largest valid pixel value in the cell", value_units)
    return create_map_group(georef.coarsen(cell_size), {"light": replace(array, shuffle="noshuffle")}, cell=cell_size)
