"""Vector features on the map: their selection for a view, their simplification and their labels."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import shapely

from livingness.viewer.frame import Bounds
from livingness.viewer.legends import Coloring, LayerLegend, color_by_column, is_colorable
from livingness.viewer.records import format_label
from livingness.viewer.rings import RingSet

MAX_DRAWN_FEATURES = 6000
"""For lines and polygons. A view with more shows the largest."""
MAX_DRAWN_POINTS = 20_000
VIEW_MARGIN = 0.25
"""Features are sent for this fraction of the view beyond each edge, so that a pan shows no cut."""
MAX_LABEL_COUNT = 60
MIN_LABELED_AREA = 100
"""Of a polygon, in screen pixels."""
MAX_LABELED_FRACTION = 0.55
"""The label of a polygon that fills more of the view would read as the name of a feature within it."""
NAME_COLUMNS = ("name", "zone")
_UNCOLORED_COLUMNS = {*NAME_COLUMNS, "id", "parent", "source", "target", "x", "y", "lon", "lat", "row", "col"}


class MapView(NamedTuple):
    """A rectangle of the map, and the number of its columns that one screen pixel spans."""

    top: float
    left: float
    bottom: float
    right: float
    resolution: float

    def get_box(self, margin_fraction: float = 0) -> tuple[float, float, float, float]:
        """Return the bounds in shapely's order, extended on each side by `margin_fraction` of the view."""
        dx, dy = (self.right - self.left) * margin_fraction, (self.bottom - self.top) * margin_fraction
        return self.left - dx, self.top - dy, self.right + dx, self.bottom + dy


class FeatureSet:
    """`shapes` in map coordinates, with a value for each in every array of `columns`. `total_count` may exceed them."""

    def __init__(self, shapes: np.ndarray, columns: Mapping[str, np.ndarray], total_count: int | None = None) -> None:
        self.shapes, self.columns, self.total_count = shapes, columns, total_count
        self.names = next((columns[name] for name in NAME_COLUMNS if name in columns), None)
        self.dimension = int(shapely.get_dimensions(shapes).max(initial=0))
        self._tree = shapely.STRtree(shapes)
        self._sizes = shapely.area(shapes) if self.dimension == 2 else shapely.length(shapes)

    def list_color_columns(self) -> list[str]:
        """Return the columns by which the features can be colored."""
        names = (name for name in self.columns if name not in _UNCOLORED_COLUMNS)
        return [name for name in names if is_colorable(self.columns[name])]

    def get_record(self, index: int) -> dict[str, Any]:
        return {name: values[index] for name, values in self.columns.items()}

    def get_bounds(self, index: int) -> Bounds:
        left, top, right, bottom = self.shapes[index].bounds
        return [[top, left], [bottom, right]]

    def find_feature(self, row: float, col: float, tolerance: float) -> int | None:
        """Return the smallest polygon that contains a position, or else the nearest feature within `tolerance`."""
        point = shapely.Point(col, row)
        if len(indices := self._tree.query(point, "intersects")):
            return int(indices[self._sizes[indices].argmin()])
        return next(iter(self._tree.query_nearest(point, max_distance=tolerance).tolist()), None)

    def describe_view(self, view: MapView, color: str, color_column: str | None, level_count: int) -> dict[str, Any]:
        """Return the features in `view` as GeoJSON `geometries` with their `colors`, `labels` and `legend`.

        They have the CSS `color`, unless `color_column` is one of `list_color_columns`. See `color_by_column`.
        """
        indices = np.sort(self._tree.query(shapely.box(*view.get_box(VIEW_MARGIN))))
        count = self.total_count or len(indices)
        if self.dimension:
            indices = indices[np.argsort(-self._sizes[indices], kind="stable")[:MAX_DRAWN_FEATURES]]
        elif len(indices) > MAX_DRAWN_POINTS:
            indices = np.sort(np.random.default_rng(0).choice(indices, MAX_DRAWN_POINTS, replace=False))
        coloring = Coloring(np.zeros(len(self.shapes), int), [color], LayerLegend("", [], []))
        if color_column:
            coloring = color_by_column(color_column, self.columns[color_column], level_count)
        legend = coloring.legend._replace(title=format_label(coloring.legend.title))
        if len(indices) < count:
            selection = f"the {len(indices):,} largest" if self.dimension else f"a sample of {len(indices):,}"
            legend = legend._replace(note=f"Showing {selection} of {count:,}. Zoom in for the others. {legend.note}")
        if self.dimension == 2:
            shapes = RingSet.from_polygons(self.shapes[indices]).simplify(view.get_box(VIEW_MARGIN), view.resolution)
        else:
            shapes = shapely.simplify(self.shapes[indices], view.resolution / 2, preserve_topology=False)
        indices, shapes = (values[~shapely.is_empty(shapes)] for values in (indices, shapes))
        return {
            "geometries": to_geojson(shapes),
            "colors": [coloring.colors[index] for index in coloring.indices[indices]],
            "labels": self._place_labels(indices, shapes, view),
            "legend": legend._asdict(),
        }

    def _place_labels(self, indices: np.ndarray, shapes: np.ndarray, view: MapView) -> list[dict[str, Any]]:
        """Return the first names among `indices`, each with a position in the visible part of its shape."""
        if self.names is None:
            return []
        box, labels = view.get_box(), []
        parts = shapely.transform(shapes, lambda points: points.clip(box[:2], box[2:]))
        is_labeled = shapely.intersects(shapely.envelope(shapes), shapely.box(*box)) & (self.names[indices] != "")
        if self.dimension == 2:
            areas, view_area = shapely.area(parts), shapely.box(*view.get_box()).area
            is_labeled &= (areas >= MIN_LABELED_AREA * view.resolution**2) & (areas <= MAX_LABELED_FRACTION * view_area)
        for index, part in zip(indices[is_labeled][:MAX_LABEL_COUNT], parts[is_labeled], strict=False):
            part = max(shapely.get_parts(part), key=lambda each: each.area)
            point = part.centroid
            if part.area and not shapely.contains_xy(part, point.x, point.y):
                point = part.point_on_surface()
            col, row = point.coords[0]
            labels.append({"text": str(self.names[index]), "position": [row, col]})
        return labels


def to_geojson(shapes: np.ndarray) -> list[dict[str, Any]]:
    """Return each of `shapes` as a GeoJSON geometry, with coordinates rounded to a thousandth of a pixel."""
    return json.loads(f"[{','.join(shapely.to_geojson(shapely.transform(shapes, lambda points: points.round(3))))}]")
