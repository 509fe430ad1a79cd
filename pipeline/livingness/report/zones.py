"""The report's zone table and zone map."""

from typing import Any

import numpy as np
import shapely

from livingness.geo.polygons import project_to_grid
from livingness.rendering.colormaps import SHADE_COUNT, UNRANKED_COLORS, ColorScale, create_rgba_palette, to_css_colors
from livingness.rendering.formatting import format_percentage, format_status
from livingness.rendering.images import MapImage, encode_map_image
from livingness.rendering.viewport import Viewport
from livingness.store.reader import Store
from livingness.store.schema import KEPT_FIELDS_KEY
from livingness.store.zone_order import compute_zone_order

MAX_ROWS = 1000
MAX_VERTICES = 50_000


def render_zones(store: Store, viewport: Viewport) -> dict[str, Any]:
    """Return the context of `zones.html`, plus `shapes` and `unlisted_layer` for `zones.js`.

    Zones outside the raster are omitted. Ranked zones come first, by rank, and the others follow by status and then in
    stored order. The first `MAX_ROWS` get a table row and a shape, and the remainder are rasterized.
    """
    table = store.read_columns("zones", "status", "rank", "LR", "partial", "coverage", "x", "y")
    is_empty, is_ranked = table["status"] == "empty", ~np.isnan(table["rank"])
    order = compute_zone_order(table)
    order = order[np.argsort(table["status"][order] != "scored", kind="stable")]
    order = order[table["coverage"][order] > 0]
    listed_indices, unlisted_indices = order[:MAX_ROWS], order[MAX_ROWS:]

    scale = ColorScale.from_zone_scores(table["LR"][is_ranked])
    colors = np.vstack([scale.colors, list(UNRANKED_COLORS.values())])
    unranked_shades = SHADE_COUNT + np.select([table["partial"], ~is_empty], [1, 2], 3)
    shades = np.where(is_ranked, scale.to_shades(table["LR"]), unranked_shades)
    points = np.column_stack(store.georef.xy_to_rowcol(table["x"], table["y"])) + 0.5

    # Cells are then all drawn as one image, because a seam would show between that image and the filled shapes.
    is_one_image = bool(len(unlisted_indices)) and store.has_group("local")
    fill_colors = to_css_colors(colors[shades[listed_indices] - 1])
    rings = _compute_rings(store, viewport, listed_indices, points)
    shapes = [
        {"fill": None if is_one_image else fill, "point": point, "rings": zone_rings}
        for fill, point, zone_rings in zip(
            fill_colors, np.nan_to_num(points[listed_indices]).round(1).tolist(), rings, strict=True
        )
    ]
    unlisted_layer = []
    if len(unlisted_indices):
        drawn_indices = order if is_one_image else unlisted_indices
        unlisted_layer = [_render_points(store, viewport, points[drawn_indices], shades[drawn_indices], colors)]
    used_shades = set(np.unique(shades[order]).tolist())
    return {
        "rows": _read_rows(store, listed_indices),
        "shift": store.attrs["job"].get("stability", {}).get("shift"),
        "shapes": shapes,
        "unlisted_layer": unlisted_layer,
        "inside_count": len(order),
        "outside_count": len(is_ranked) - len(order),
        "legend": scale.create_legend() if is_ranked.any() else None,
        "unranked_colors": {
            label: to_css_colors(colors[[shade - 1]])[0]
            for shade, label in enumerate(UNRANKED_COLORS, SHADE_COUNT + 1)
            if shade in used_shades
        },
    }


def _read_rows(store: Store, zone_indices: np.ndarray) -> list[dict[str, Any]]:
    """Return the rows `zone_indices` of the zone table, each with its `status_text` and without the kept fields."""
    attributes = store.get_group_attrs("zones")
    names = [name for name in attributes["columns"] if name not in attributes.get(KEPT_FIELDS_KEY, [])]
    columns = {name: store.read_columns("zones", name)[name][zone_indices].tolist() for name in names}
    rows = []
    for index in range(len(zone_indices)):
        row = {name: columns[name][index] for name in names}
        remarks = [format_status(row["status"], row["partial"], row["coverage"])]
        if row.get("status_varies"):
            remarks.append(f"status varies: scored at {format_percentage(row['scored_share'])} of offsets")
        row["status_text"] = ", ".join(filter(None, remarks))
        rows.append(row)
    return rows


def _compute_rings(store: Store, viewport: Viewport, zone_indices: np.ndarray, points: np.ndarray) -> list[list[Any]]:
    """Return the rings of each zone as (row, column) from the raster's corner, simplified to `MAX_VERTICES` in total.

    Zones that are another store's substructures have no rings.
    """
    zone_rings: list[list[Any]] = [[] for _ in zone_indices]
    if store.has_group("local"):
        cell_size = store.get_group_attrs("local")["cell"]
        top, left = (points[zone_indices] // cell_size * cell_size - 0.5).T
        polygons = shapely.box(left, top, left + cell_size, top + cell_size)
    elif len(zone_indices) and (stored_shapes := store.read_zone_shapes()):
        geometries, crs = stored_shapes
        polygons = project_to_grid(geometries[zone_indices], str(crs), store.georef)[0]
    else:
        return zone_rings
    polygons = shapely.clip_by_rect(polygons, -0.5, -0.5, viewport.width - 0.5, viewport.height - 0.5)
    tolerance = 0.1
    while shapely.get_num_coordinates(polygons).sum() > MAX_VERTICES:
        polygons = shapely.simplify(polygons, tolerance, preserve_topology=False)
        tolerance *= 2
    parts, polygon_indices = shapely.get_parts(polygons, return_index=True)
    rings, part_indices = shapely.get_rings(parts, return_index=True)
    for ring, index in zip(rings, polygon_indices[part_indices], strict=True):
        zone_rings[index].append((shapely.get_coordinates(ring)[:-1, ::-1] + 0.5).round(1).tolist())
    return zone_rings


def _render_points(
    store: Store, viewport: Viewport, points: np.ndarray, shades: np.ndarray, colors: np.ndarray
) -> MapImage:
    """Fill the cell that contains each of `points`. For cell zones that is the zone, unless there are too many."""
    cell_size = viewport.compute_cell_size(60_000, 2048)
    if store.has_group("local"):
        cell_size = max(store.get_group_attrs("local")["cell"], viewport.compute_cell_size(1_100_000, 8192))
    indices = viewport.create_cell_array(cell_size, "u1")
    rows, cols = (np.nan_to_num(points) // cell_size).clip(0, np.subtract(indices.shape, 1)).astype(int).T
    indices[rows, cols] = shades
    return encode_map_image(viewport, indices, create_rgba_palette(colors), cell_size, 400_000)
