"""Conversion of a section's layers and row geometries to the data of `sections.js`, and to the map's key."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from PIL import ImageColor

from livingness.geo.georeference import Georeference
from livingness.rendering.colormaps import ColorScale, Legend, create_rgba_palette, to_css_colors
from livingness.rendering.images import encode_map_image
from livingness.rendering.sections import RasterLayer, VectorLayer
from livingness.rendering.viewport import Viewport

MAX_LAYER_FEATURES = 30_000
MAX_LAYER_VERTICES = 2 * MAX_LAYER_FEATURES
MAX_ROW_VERTICES = 20_000
"""For all rows of a section."""
MAX_RASTER_BYTES = 500_000
_SYMBOLS = ("point", "line", "outline")
"""By the dimension of a geometry."""


class KeyEntry(NamedTuple):
    """One line of a map's key: a CSS class and a color for its symbol, or else a color bar."""

    label: str
    symbol: str = "area"
    color: str = ""
    legend: Legend | None = None


def to_grid_geometries(georef: Georeference, geometries: Any) -> np.ndarray:
    """Return `geometries`, which are in the raster's CRS, with (row, column) coordinates from the raster's corner."""
    return shapely.transform(
        np.asarray(geometries, object), lambda xy: np.column_stack(georef.xy_to_rowcol(*xy.T)) + 0.5
    )


def encode_layers(
    georef: Georeference, viewport: Viewport, layers: Sequence[VectorLayer | RasterLayer]
) -> tuple[list[Any], list[KeyEntry]]:
    """Return the JSON values of `layers`, and their key. A layer without features is omitted."""
    values: list[Any] = []
    key = []
    for layer in layers:
        if isinstance(layer, RasterLayer):
            palette = create_rgba_palette(np.array([ImageColor.getrgb(color) for color in layer.colors.values()]))
            values.append(encode_map_image(viewport, layer.indices, palette, layer.cell_size, MAX_RASTER_BYTES))
            key += [KeyEntry(label, color=color) for label, color in layer.colors.items()]
        elif len(layer.geometries):
            groups, entry = _encode_vector_layer(georef, layer)
            values += groups
            key.append(entry)
    return values, key


def _encode_vector_layer(georef: Georeference, layer: VectorLayer) -> tuple[list[dict[str, Any]], KeyEntry]:
    """Return one group of paths for each color. Of more than `MAX_LAYER_FEATURES`, evenly spaced ones are kept."""
    stride = -(-len(layer.geometries) // MAX_LAYER_FEATURES)
    geometries = to_grid_geometries(georef, np.asarray(layer.geometries, object)[::stride])
    geometries = _simplify_geometries(geometries, MAX_LAYER_VERTICES)
    label = layer.label if stride == 1 else f"{layer.label} (1 in {stride} is drawn)"
    entry = KeyEntry(label, _SYMBOLS[shapely.get_dimensions(geometries).max()], layer.color)
    if entry.symbol == "outline":
        geometries = shapely.clip_by_rect(shapely.boundary(geometries), 0, 0, *georef.shape)
    colors = np.full(len(geometries), layer.color)
    if layer.values is not None:
        values = np.asarray(layer.values, float)[::stride]
        finite_values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        scale = ColorScale.from_linear_range(finite_values.min(), finite_values.max())
        colors = np.array(["#808080", *to_css_colors(scale.colors)])[scale.to_shades(values)]
        entry = entry._replace(legend=scale.create_legend())
    groups = [
        {"color": str(color), "size": layer.size, "paths": list(_iter_paths(geometries[colors == color]))}
        for color in np.unique(colors)
    ]
    return groups, entry


def encode_row_geometries(geometries: np.ndarray) -> list[dict[str, Any]]:
    """Return the JSON value of each of `geometries`, which are the result of `to_grid_geometries`."""
    return [
        {"dimension": int(shapely.get_dimensions(geometry)), "paths": list(_iter_paths(np.array([geometry])))}
        for geometry in _simplify_geometries(geometries, MAX_ROW_VERTICES)
    ]


def _simplify_geometries(geometries: np.ndarray, max_vertex_count: int) -> np.ndarray:
    """Simplify `geometries` until they have `max_vertex_count` vertices, or the tolerance exceeds their extent."""
    tolerance = 0.25
    while (
        shapely.get_num_coordinates(geometries).sum() > max_vertex_count
        and tolerance < np.ptp(shapely.get_coordinates(geometries), axis=0).max()
    ):
        simplified = shapely.simplify(geometries, tolerance, preserve_topology=False)
        geometries = np.where(shapely.is_empty(simplified), shapely.envelope(geometries), simplified)
        tolerance *= 2
    return geometries


def _iter_paths(geometries: np.ndarray) -> Iterator[list[float]]:
    """Yield the interleaved coordinates of each point, line and ring of `geometries`."""
    parts = shapely.get_parts(geometries)
    parts = np.concatenate([parts[shapely.get_dimensions(parts) < 2], shapely.get_rings(parts)])
    coordinates = shapely.get_coordinates(parts).round(1).ravel().tolist()
    start = 0
    for vertex_count in shapely.get_num_coordinates(parts).tolist():
        if vertex_count:
            yield coordinates[start : (start := start + 2 * vertex_count)]
