"""Series stage, on the driver: write the table of all finished steps, and the root document of the series."""

import math
from typing import Any, NamedTuple

import numpy as np

from livingness.engine.plan import Plan
from livingness.engine.stages.write_summary import get_root_attributes
from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.geo.georeference import Georeference
from livingness.method.scores import SCORE_DESCRIPTIONS, SCORE_NAMES, SMALL_SHARE_DESCRIPTION
from livingness.sources.mosaic import locate_on_grid
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.metadata import Document, create_group_document, write_document
from livingness.store.ownership import OwnedFiles
from livingness.store.reader import Store
from livingness.store.schema import SERIES_GROUP, STEP_DIGESTS_KEY, STEPS_GROUP, STEPS_KEY, get_step_directory
from livingness.store.writer import build_root, commit_root, list_array_paths, write_metadata, write_values
from livingness.tiles.grid import Window

SCORE_COLUMNS: dict[str, tuple[type, str, str]] = {
    "status": (str, "scored, not_decomposable or empty", ""),
    **{name: (float, SCORE_DESCRIPTIONS[name], "1") for name in SCORE_NAMES},
    "small_share": (float, SMALL_SHARE_DESCRIPTION, "1"),
    "mean": (float, "mean of the valid pixels", ""),
    "valid_pixels": (int, "valid pixels", "1"),
    "valid_area": (float, "ground area of the valid pixels", "km2"),
}
"""The type, the long name and the units of each column that is copied from the steps' scores."""


class _StepSummary(NamedTuple):
    """The data that the series needs from a finished step. It is much smaller than the step's metadata."""

    digest: str | None
    scores: dict[str, Any]
    pixel_size: float
    zone_table: dict[str, np.ndarray]

    @classmethod
    def from_store(cls, store: Store) -> _StepSummary:
        zone_table = store.read_columns("zones") if store.has_group("zones") else {}
        return cls(store.digest, store.attrs["scores"], _compute_pixel_size(store.georef), zone_table)


def get_step_keys(plans: list[Plan]) -> dict[str, dict[str, Any]]:
    """Return the values of the series keys for each step label."""
    return {plan.step.label: dict(plan.step.keys) for plan in plans}


def validate_cell_zones(plans: list[Plan]) -> None:
    """Raise `InputError` if the zones are cells and the steps' grids differ, as a cell id would have two meanings."""
    first_plan, zones = plans[0], plans[0].step.job.zones
    if not (zones and zones.cell):
        return
    first_label, first_georef = first_plan.step.label, first_plan.raster.georef
    for plan in plans[1:]:
        label, georef = plan.step.label, plan.raster.georef
        try:
            is_same_grid = locate_on_grid(label, georef, first_label, first_georef) == Window(0, 0, *first_georef.shape)
        except InputError:
            is_same_grid = False
        if not is_same_grid:
            raise InputError(
                f"zones.cell: steps {first_label} ({_describe_grid(first_georef)}) and {label} "
                f"({_describe_grid(georef)}) are on different grids, so their cells cover different ground. "
                "Resample the inputs to one grid, or take zones from a file."
            )


def _compute_pixel_size(georef: Georeference) -> float:
    """Return the square root of a pixel's area, in the units of the CRS."""
    return math.sqrt(abs(georef.affine.determinant))


def _describe_grid(georef: Georeference) -> str:
    crs = georef.projection.name if georef.crs else "no CRS"
    return (
        f"{georef.height} x {georef.width} pixels, pixel size {_compute_pixel_size(georef):g}, "
        f"origin {georef.affine.xoff:g}, {georef.affine.yoff:g}, {crs}"
    )


def publish_series(directory: Directory, plans: list[Plan]) -> None:
    """Replace the table and the root document of the series in `directory`. All steps of `plans` must be finished."""
    labels = [plan.step.label for plan in plans]
    steps = directory.map(lambda label: _StepSummary.from_store(Store(get_step_directory(directory, label))), labels)
    groups = {SERIES_GROUP: _create_series_group(directory, plans, steps)}
    files = OwnedFiles(directory)
    files.remove_result()
    files.record_arrays(list_array_paths(groups))
    records = write_values(directory, groups)
    documents = write_metadata(directory, groups)
    write_document(directory, STEPS_GROUP, _remove_consolidated_metadata(create_group_document({}, {})))
    attributes = get_root_attributes(plans[0], directory) | {
        STEPS_KEY: get_step_keys(plans),
        STEP_DIGESTS_KEY: {label: step.digest for label, step in zip(labels, steps, strict=True)},
    }
    commit_root(directory, _remove_consolidated_metadata(build_root(attributes, documents, records)))


def _remove_consolidated_metadata(document: Document) -> Document:
    """Zarr assumes that consolidated metadata is complete, and including the steps would add 70 KB for each."""
    return {key: value for key, value in document.items() if key != "consolidated_metadata"}


def _create_series_group(directory: Directory, plans: list[Plan], steps: list[_StepSummary]) -> GroupSpec:
    labels, key_names = [plan.step.label for plan in plans], list(dict(plans[0].step.keys))
    arrays = {"step": ArraySpec.from_values(("step",), labels, "label of the step")}
    for name in key_names:
        arrays[name] = ArraySpec.from_values(("step",), [dict(plan.step.keys)[name] for plan in plans], name)
    for name, (dtype, long_name, units) in SCORE_COLUMNS.items():
        values: np.ndarray = np.array([step.scores.get(name) for step in steps], dtype)
        arrays[name] = ArraySpec.from_values(("step",), values, long_name, units)
    pixel_sizes = [step.pixel_size for step in steps]
    arrays["pixel_size"] = ArraySpec.from_values(("step",), pixel_sizes, "square root of a pixel's area, in CRS units")
    attributes = {"keys": key_names, "columns": list(arrays)}
    if steps[0].zone_table:
        tables = [step.zone_table for step in steps]
        index = max(range(len(tables)), key=lambda index: len(tables[index]))  # An older step may lack columns.
        arrays |= _stack_zone_tables(tables, tables[index], Store(get_step_directory(directory, labels[index])))
    return GroupSpec(arrays, attributes)


def _stack_zone_tables(
    tables: list[dict[str, np.ndarray]], template: dict[str, np.ndarray], template_step: Store
) -> dict[str, ArraySpec]:
    """Return a (step, zone) array for each column of `template`, which is one of `tables`.

    A zone is empty in a step that lacks it, and a column is NaN.
    """
    zone_names = list(dict.fromkeys(name for table in tables for name in table["zone"].tolist()))
    index_by_name = {name: index for index, name in enumerate(zone_names)}
    zone_indices = [[index_by_name[name] for name in table["zone"].tolist()] for table in tables]
    arrays = {"zone": ArraySpec.from_values(("zone",), np.array(zone_names, object), "zone")}
    for name, column in template.items():
        if name in ("zone", "x", "y"):
            continue
        fill_value = "empty" if name == "status" else {"f": np.nan, "T": ""}.get(column.dtype.kind, 0)
        values = np.full((len(tables), len(zone_names)), fill_value, column.dtype)
        for step, table in enumerate(tables):
            values[step, zone_indices[step]] = table.get(name, fill_value)
        attributes: Any = template_step.open_array("zones", name).attrs
        arrays[f"zone_{name}"] = ArraySpec.from_values(("step", "zone"), values, **attributes)
    return arrays
