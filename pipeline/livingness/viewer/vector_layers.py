"""The map's vector layers: countries, zones, and the layers and tables that the registry lists for each analysis."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely

from livingness.analyses import registry
from livingness.errors import InputError
from livingness.geo.countries import COUNTRY_CREDIT, read_countries
from livingness.geo.georeference import LONLAT
from livingness.geo.polygons import repair_polygons
from livingness.viewer.features import MAX_DRAWN_FEATURES, FeatureSet, MapView
from livingness.viewer.frame import MapFrame
from livingness.viewer.step import StepReader

if TYPE_CHECKING:
    import geopandas

COUNTRY_COLOR, ZONE_COLOR = "#9aa5b8", "#f4f6fa"
ANALYSIS_COLORS = ("#ff6ad5", "#ffd23f", "#ff8a4c", "#7dffb3", "#c7a4ff")
"""Distinct from the blues of the first levels, over which they are drawn."""


class VectorLayerEntry(NamedTuple):
    title: str
    color: str
    load_features: Callable[[MapView | None], FeatureSet | None]
    """Returns at least the features in a view. Without a view it returns all, or None if they are too many."""
    credit: str = ""


def list_vector_layers(frame: MapFrame, step: StepReader) -> dict[str, VectorLayerEntry]:
    """Return the layers of `step` by name, in drawing order. Nothing is read."""
    store, entries, colors = step.store, {}, cycle(ANALYSIS_COLORS)

    def cache_features(name: str, load: Callable[[], FeatureSet]) -> Callable[[MapView | None], FeatureSet]:
        return lambda view: step.layer_memo.get_value(("features", name), load)

    if frame.georef.crs:
        load_countries = cache_features("countries", partial(_load_countries, frame))
        entries["countries"] = VectorLayerEntry("Countries", COUNTRY_COLOR, load_countries, COUNTRY_CREDIT)
    if store.has_group("zones") and not store.has_group("local"):
        load_zones = cache_features("zones", partial(_load_zones, frame, step))
        entries["zones"] = VectorLayerEntry("Zones", ZONE_COLOR, load_zones)
    for analysis in registry.ANALYSES:
        for name in [*analysis.layers, *analysis.queries] if analysis.is_stored_in(store) else ():
            if name in analysis.unmapped:
                continue
            load = partial(_load_analysis_layer, frame, step, analysis, name)
            entries[name] = VectorLayerEntry(name.replace("-", " ").capitalize(), next(colors), load)
    return entries


def _load_countries(frame: MapFrame) -> FeatureSet:
    names, polygons = read_countries()
    return FeatureSet(frame.project_polygons(polygons, LONLAT), {"name": names})


def _load_zones(frame: MapFrame, step: StepReader) -> FeatureSet:
    from livingness.query.filters import SubstructureFilter
    from livingness.query.tables import query_zones

    zones = query_zones(step.store, SubstructureFilter(), True).to_frame()
    if not (zones.crs and frame.georef.crs):
        return _convert_table(frame, step, zones)
    crs = zones.crs.to_wkt()
    return FeatureSet(frame.project_polygons(repair_polygons(zones.geometry.to_numpy(), crs), crs), _get_columns(zones))


def _load_analysis_layer(
    frame: MapFrame, step: StepReader, analysis: registry.Analysis, name: str, view: MapView | None
) -> FeatureSet | None:
    """A reader with the parameter `ids` has a feature for each substructure, so it is called for each view."""
    from livingness.query.filters import SubstructureFilter

    store, read = step.store, analysis.load_function({**analysis.layers, **analysis.queries}[name])
    if name in analysis.queries:
        return step.layer_memo.get_value(
            ("features", name), lambda: _convert_table(frame, step, read(store, SubstructureFilter(), True).to_frame())
        )
    if "ids" not in inspect.signature(read).parameters:
        return step.layer_memo.get_value(("features", name), lambda: _convert_table(frame, step, read(store)))
    if view is None:
        return None
    ids, count = _select_substructures(frame, step, view)
    return _convert_table(frame, step, read(store, ids), count)


def _select_substructures(frame: MapFrame, step: StepReader, view: MapView) -> tuple[np.ndarray, int]:
    """Return the ids of the largest substructures whose bounding boxes intersect `view`, and the count of all."""
    names = ("row_min", "col_min", "row_max", "col_max", "area")
    columns = step.memo.get_value("bounding boxes", lambda: step.store.read_columns("substructures", *names))
    top, left, bottom, right, areas = columns.values()
    rows, cols = frame.to_grid(step.georef, *np.meshgrid([view.top, view.bottom], [view.left, view.right]))
    is_visible = (bottom >= rows.min() - 1) & (top <= rows.max() + 1) & (right >= cols.min() - 1)
    indices = np.flatnonzero(is_visible & (left <= cols.max() + 1))
    largest = indices[np.argsort(-areas[indices], kind="stable")[:MAX_DRAWN_FEATURES]]
    return np.sort(largest) + 1, len(indices)


def _convert_table(
    frame: MapFrame, step: StepReader, table: geopandas.GeoDataFrame, total_count: int | None = None
) -> FeatureSet:
    """`table` is in the CRS of `step`. Raise `InputError` if it has no geometry."""
    if "geometry" not in table:
        raise InputError("This table has no geometry. Use `livingness export` to read it.")
    table = table[~shapely.is_missing(table.geometry.to_numpy())]
    return FeatureSet(frame.project_shapes(step.georef, table.geometry.to_numpy()), _get_columns(table), total_count)


def _get_columns(table: geopandas.GeoDataFrame) -> dict[str, np.ndarray]:
    def to_array(column: Any) -> np.ndarray:
        if column.dtype.kind in "iuf":
            return column.to_numpy(float, na_value=np.nan) if column.hasnans else np.asarray(column.tolist())
        return column.to_numpy(object, na_value="")

    return {name: to_array(column) for name, column in table.items() if name != "geometry"}
