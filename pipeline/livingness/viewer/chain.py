"""The substructures that contain a pixel, with their figures and outlines."""

from typing import Any

import numpy as np

from livingness.errors import InputError
from livingness.query.hierarchy import read_ancestor_ids
from livingness.query.polygons import VERTEX_BATCH_SIZE, PolygonTracer
from livingness.query.substructures import split_ids_by_chunk
from livingness.query.tables import read_substructure_frame
from livingness.store.schema import INVALID_DEPTH, SUBSTRUCTURE_COLUMNS
from livingness.tiles.grid import Window
from livingness.viewer.frame import MapFrame
from livingness.viewer.records import format_record, format_value
from livingness.viewer.rings import RingSet
from livingness.viewer.step import StepReader

_SCORE_COLUMNS = ("LR", "small_share", "S", "D", "I")
_SHAPE_COLUMNS = ("area", "ground_area", "light_sum", "light_mean", "children", "hierarchy", "decomposable", "share_LR")
_SUMMARY_COLUMNS = ("LR", "small_share", "area")


def describe_pixel(frame: MapFrame, step: StepReader, row: float, col: float) -> dict[str, Any]:
    """Return the `chain` at a map position, a `note` if it is empty, and the `pixel`'s indices and value as text."""
    step_row, step_col = np.floor(np.add(frame.to_grid(step.georef, row, col), 0.5))
    if not (0 <= step_row < step.georef.height and 0 <= step_col < step.georef.width):
        return {"pixel": "", "chain": [], "note": "This position is outside the raster."}
    window = Window(int(step_row), int(step_col), 1, 1)
    pixel = f"Row {window.top}, column {window.left}"
    if not np.isnan(value := _read_pixel_value(step, window)):
        pixel += f", value {value:.5g}"
    if not step.store.has_group("pixels"):
        return {"pixel": pixel, "chain": [], "note": "The store has no pixels. Run its job with output.pixels: true."}
    if label := step.read_window("pixels/label", window).item():
        return {"pixel": pixel, "chain": describe_chain(frame, step, label), "note": ""}
    is_invalid = step.read_window("pixels/depth", window).item() == INVALID_DEPTH
    return {"pixel": pixel, "chain": [], "note": f"This pixel is {'invalid' if is_invalid else 'in no substructure'}."}


def _read_pixel_value(step: StepReader, window: Window) -> float:
    if step.overview_cell_size == 1:
        return step.read_window("overview/light", window).item()
    reader = step.load_input()
    return np.nan if isinstance(reader, str) else reader.read_values(window).item()


def _validate_id(step: StepReader, substructure_id: int) -> None:
    count = step.store.scores.S or 0
    if not 1 <= substructure_id <= count:
        raise InputError(f"There is no substructure {substructure_id}. The store has {count:,}.")


def describe_chain(frame: MapFrame, step: StepReader, substructure_id: int) -> list[dict[str, Any]]:
    """Return the substructures from level 1 down to `substructure_id`. Raise `InputError` if there is no such id."""
    _validate_id(step, substructure_id)
    batches = split_ids_by_chunk(read_ancestor_ids(step.store, substructure_id))
    records = [record for ids in batches for record in read_substructure_frame(step.store, ids).to_dict("records")]
    return [_describe_substructure(frame, step, record) for record in records]


def _describe_substructure(frame: MapFrame, step: StepReader, record: dict[str, Any]) -> dict[str, Any]:
    top, left = record["row_min"], record["col_min"]
    window = Window(top, left, record["row_max"] - top + 1, record["col_max"] - left + 1)
    if not record["decomposable"]:  # Its scores are 0 by definition, which is not a low score.
        record |= dict.fromkeys(_SCORE_COLUMNS)
    annotation_names = [name for name in record if name not in (*SUBSTRUCTURE_COLUMNS, "name", "lon", "lat")]
    figures = {name: record.get(name) for name in (*_SCORE_COLUMNS, *_SHAPE_COLUMNS, *annotation_names)}
    return {
        "id": record["id"],
        "level": record["level"],
        "name": name if isinstance(name := record.get("name"), str) else "",
        "summary": [format_value(name, record.get(name)) for name in _SUMMARY_COLUMNS],
        "figures": format_record(figures),
        "bounds": frame.compute_bounds(step.georef, window),
    }


def trace_outline(frame: MapFrame, step: StepReader, substructure_id: int) -> RingSet:
    """Return the rings on the map that follow the pixel edges of a substructure. The store must have pixels."""
    _validate_id(step, substructure_id)
    tracer = step.memo.get_value("tracer", lambda: PolygonTracer(step.store))
    vertices, (offsets, *_) = tracer.trace_ragged_array(np.array([substructure_id], np.uint32))
    for start in range(0, len(vertices), VERTEX_BATCH_SIZE):
        batch = vertices[start : start + VERTEX_BATCH_SIZE]
        batch[:, 1], batch[:, 0] = frame.from_grid(step.georef, *step.georef.xy_to_rowcol(*batch.T))
    return RingSet(vertices, offsets, np.zeros(len(offsets) - 1, int), 1)
