"""The report's sections on the analyses of a store, or of a series and its steps."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import shapely

from livingness.analyses import registry
from livingness.analyses.steps import select_last_step
from livingness.geo.antimeridian import wrap_longitudes
from livingness.geo.geodesy import has_geodetic_crs
from livingness.geo.georeference import Georeference
from livingness.query.names import read_names
from livingness.query.series import get_step_titles
from livingness.rendering.sections import Chart, Section, Table, VectorLayer
from livingness.rendering.viewport import Viewport
from livingness.report.maps import render_backdrop
from livingness.report.section_maps import KeyEntry, encode_layers, encode_row_geometries, to_grid_geometries
from livingness.store.reader import Store

MAX_STEPS_PER_ANALYSIS = 3
MAX_TABLE_ROWS = 1000


class RenderedTable(NamedTuple):
    """A table of a section."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple]
    feature_indices: list[int | None]
    """For each row, its index into the `rows` of the section's map, or None."""
    linked_ids: list[int]
    """For each row, the substructure that it links to on the page's maps, or 0."""
    total_row_count: int


class AnalysisSection(NamedTuple):
    """A rendered section, as the page template takes it."""

    title: str
    text: str
    tables: list[RenderedTable]
    charts: Sequence[Chart]
    key: list[KeyEntry]
    map_data: dict[str, Any] | None
    """The JSON value for `sections.js`, or None without a map."""
    aspect_ratio: float
    step_title: str | None = None
    omitted_steps: Sequence[str] = ()
    """The titles of further steps that have this analysis."""


def create_analysis_sections(store: Store, shown_label: str | None = None) -> list[AnalysisSection]:
    """Render the section of each registered analysis whose group is in `store`, in the registry's order.

    For a series, `shown_label` is the step that the rest of the page describes. An analysis of steps gets a section
    for that step and for the latest others, `MAX_STEPS_PER_ANALYSIS` in all. The last of them names the remainder.
    """
    titles = get_step_titles(store) if store.is_series else {}
    sections = []
    for analysis in registry.ANALYSES:
        if not analysis.section:
            continue
        if analysis.takes_series or not store.is_series:
            if analysis.group and analysis.is_stored_in(store):
                label, step = select_last_step(store, analysis.group)
                section = analysis.load_function(analysis.section)(store)
                sections.append(_render_section(section, step, label == (shown_label or "")))
            continue
        labels = [label for label, step in store.steps.items() if analysis.is_stored_in(step)]
        included_labels = sorted(labels, key=lambda label: label == shown_label)[-MAX_STEPS_PER_ANALYSIS:]
        for label in sorted(included_labels, key=labels.index):
            step = store.steps[label]
            rendered = _render_section(analysis.load_function(analysis.section)(step), step, label == shown_label)
            sections.append(rendered._replace(step_title=titles[label]))
        if omitted_steps := [titles[label] for label in labels if label not in included_labels]:
            sections[-1] = sections[-1]._replace(omitted_steps=omitted_steps)
    return sections


def _render_section(section: Section, step: Store, is_shown_step: bool) -> AnalysisSection:
    """Render `section` on the grid of `step`. The page already has the source image of the shown step."""
    georef = step.georef
    viewport = Viewport.from_georef(georef)
    layers, key = encode_layers(georef, viewport, section.layers)
    row_geometries: list[shapely.Geometry] = []
    tables = [_render_table(table, step, is_shown_step, row_geometries if layers else None) for table in section.tables]
    map_data = None
    if layers:
        map_data = {
            "backdrop": None if is_shown_step else {"viewport": asdict(viewport), "image": render_backdrop(step)},
            "layers": layers,
            "rows": encode_row_geometries(np.array(row_geometries, object)),
            "bounds": _compute_bounds(section, georef) if section.zoom_to_layers else None,
        }
    return AnalysisSection(section.title, section.text, tables, section.charts, key, map_data, viewport.aspect_ratio)


def _compute_bounds(section: Section, georef: Georeference) -> list[list[float]] | None:
    """Return two opposite (row, column) corners of the vector layers of `section`, or None if they are empty."""
    geometries = [each for layer in section.layers if isinstance(layer, VectorLayer) for each in layer.geometries]
    if not geometries:
        return None
    return shapely.total_bounds(to_grid_geometries(georef, geometries)).reshape(2, 2).tolist()


def _render_table(
    table: Table, step: Store, is_shown_step: bool, row_geometries: list[shapely.Geometry] | None
) -> RenderedTable:
    """Render the first `MAX_TABLE_ROWS` of `table`. If the section has a map, append to its `row_geometries`."""
    columns = {header: np.asarray(column)[:MAX_TABLE_ROWS].tolist() for header, column in table.columns.items()}
    id_header = next(iter(columns))
    columns[id_header] = list(map(str, columns[id_header]))  # An identifier takes no thousands separator.
    feature_indices: list[int | None] = [None] * len(columns[id_header])
    georef, linked_ids = step.georef, [0] * len(feature_indices)
    if table.substructure_ids is not None:
        ids = np.asarray(table.substructure_ids)[:MAX_TABLE_ROWS]
        names = read_names(step, ids)
        if any(name and name != first_cell for name, first_cell in zip(names, columns[id_header], strict=True)):
            columns = {id_header: columns[id_header], "Name": names} | columns
        if is_shown_step and table.geometries is None:
            linked_ids = ids.tolist()
    if table.geometries is not None:
        geometries = to_grid_geometries(georef, table.geometries)[:MAX_TABLE_ROWS]
        columns |= _format_locations(georef, geometries)
        for index, geometry in enumerate(geometries):
            if row_geometries is not None and geometry:
                feature_indices[index] = len(row_geometries)
                row_geometries.append(geometry)
    rows = list(zip(*columns.values(), strict=True))
    return RenderedTable(table.title, tuple(columns), rows, feature_indices, linked_ids, len(table.columns[id_header]))


def _format_locations(georef: Georeference, geometries: np.ndarray) -> dict[str, list[str | None]]:
    """Return two table columns for grid `geometries`: longitude and latitude, or row and column without a CRS.

    The location of a line is its midpoint, and that of any other geometry its centroid.
    """
    points, is_line = shapely.centroid(geometries), shapely.get_dimensions(geometries) == 1
    points[is_line] = shapely.line_interpolate_point(geometries[is_line], 0.5, normalized=True)
    row, col = shapely.bounds(points)[:, :2].T - 0.5
    if has_geodetic_crs(georef):
        lon, lat = georef.to_lonlat(row, col)
        headers, columns, decimals = ("Longitude", "Latitude"), (wrap_longitudes(lon), lat), 3
    else:
        headers, columns, decimals = ("Row", "Column"), (row, col), 0
    return {
        header: [f"{value:.{decimals}f}" if np.isfinite(value) else None for value in column]
        for header, column in zip(headers, columns, strict=True)
    }
