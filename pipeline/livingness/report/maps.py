"""The image layers of the report's four maps, and the lookup grid for their tooltips. Labels are read chunk-wise."""

import base64
from typing import Any, TypedDict

import numpy as np
from zlib_ng import zlib_ng

from livingness.concurrency import map_with_prefetch
from livingness.jit.decorators import kernel
from livingness.method.buffers import BufferPool
from livingness.method.threshold import find_nonzero_runs
from livingness.query.filters import SubstructureFilter
from livingness.query.hierarchy import find_selected_ancestors
from livingness.query.rasters import query_depth, reduce_depth
from livingness.query.substructures import iter_table_chunks, read_label_lookup
from livingness.rendering.colormaps import BACKGROUND_COLOR, ColorScale, create_rgba_palette, get_level_colors
from livingness.rendering.formatting import format_count, format_number, format_percentage
from livingness.rendering.images import MapImage, encode_map_image
from livingness.rendering.viewport import Viewport
from livingness.report.substructures import SubstructureRow
from livingness.store.arrays import MAP_CHUNK_SIDE
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH
from livingness.tiles.grid import Window

MAX_CELLS, MAX_SIDE_CELLS = 6_000_000, 8192
CENTROID_CELL_FACTORS = (8, 4, 2, 1)
"""The cell sizes of the centroid images, as multiples of the finest, so that a centroid is visible at every zoom."""
MIN_COARSE_SIDE_CELLS = 160
CENTROID_OPACITIES = np.array([0, 150, 200, 235, 255])
MAX_CENTROID_DENSITY = 0.4
"""A coarse image with a larger fraction of occupied cells is omitted, because its centroids would merge."""


class Tooltips(TypedDict):
    """The substructure tooltips, serialized as JSON for `maps.js`."""

    cell_size: int
    column_count: int
    index_grid: str
    """For each cell, the 1-based index into `substructures` or 0, as `encode_index_grid` returns it."""
    substructures: list[dict[str, Any]]


def render_maps(store: Store, viewport: Viewport, top_rows: list[SubstructureRow]) -> dict[str, Any]:
    """Return the context of `maps.html`, plus the `layers` and the `tooltips` of `top_rows` for `maps.js`."""
    overview = store.read_columns("overview", "light")["light"]
    overview_cell_size = store.get_group_attrs("overview")["cell"]
    source_scale = ColorScale.from_pixel_values(overview)
    is_source_dimmed = overview_cell_size > 1 and _has_light_depths(store)
    shades = source_scale.to_shades(
        _dim_unlit_cells(store, overview, overview_cell_size) if is_source_dimmed else overview
    )
    source_palette = create_rgba_palette(source_scale.colors)
    background_palette = create_rgba_palette(np.array([BACKGROUND_COLOR]))
    layers = {
        "source": [encode_map_image(viewport, shades, source_palette, overview_cell_size, 1_800_000)],
        "background": [encode_map_image(viewport, shades.clip(max=1), background_palette, overview_cell_size, 200_000)],
    }
    context = {
        "layers": layers,
        "source_legend": source_scale.create_legend(),
        "source_cell_size": overview_cell_size,
        "is_source_dimmed": is_source_dimmed,
        "source_units": store.open_array("overview", "light").attrs.get("units", ""),
        "has_invalid_cells": not shades.all(),
        "tooltips": None,
    }
    if not store.scores.S:
        return context

    cell_size = viewport.compute_cell_size(MAX_CELLS, MAX_SIDE_CELLS)
    level_palette = create_rgba_palette(get_level_colors(store.scores.I or 0))
    layers["centroids"] = _render_centroids(store, viewport, cell_size, level_palette)
    shares, grid_cell_size = _read_share_grid(store, viewport)
    grid_scale = ColorScale.from_scores(shares)
    grid_shades = grid_scale.to_shades(shares) * (shares > 0)
    layers["grid"] = [encode_map_image(viewport, grid_shades, create_rgba_palette(grid_scale.colors), grid_cell_size)]
    if store.has_group("pixels"):
        depths = reduce_depth(query_depth(store, SubstructureFilter()), cell_size)
        depths[depths == INVALID_DEPTH] = 0
        index_grid = _downsample_labels(store, viewport, cell_size, top_rows)
        layers["levels"] = [encode_map_image(viewport, depths, level_palette, cell_size, 1_200_000)]
    else:
        index_grid = _rasterize_bounding_boxes(viewport, cell_size, top_rows)
    tooltips = Tooltips(
        cell_size=cell_size,
        column_count=index_grid.shape[1],
        index_grid=encode_index_grid(index_grid),
        substructures=[_create_tooltip(row) for row in top_rows],
    )
    return context | {
        "tooltips": tooltips,
        "cell_size": cell_size,
        "grid_legend": grid_scale.create_legend(),
        "grid_cell_size": grid_cell_size,
    }


def _has_light_depths(store: Store) -> bool:
    """Return whether the depth raster of `store` shows which pixels are above the root's threshold."""
    return bool(store.scores.S) and store.has_group("pixels") and store.attrs["job"]["method"]["figure"] == "light"


def _dim_unlit_cells(store: Store, overview: np.ndarray, cell_size: int) -> np.ndarray:
    """Cap at the root's threshold the cells of `overview` that the reduced depths leave unlit.

    The overview holds maxima, so one lit pixel would otherwise light its whole cell.
    """
    scores = store.scores
    threshold = scores.mean if scores.fixed_threshold is None else scores.fixed_threshold
    is_unlit = np.isin(reduce_depth(query_depth(store, SubstructureFilter()), cell_size), (0, INVALID_DEPTH))
    return np.where(is_unlit, overview.clip(max=threshold or 0), overview)


def encode_index_grid(indices: np.ndarray) -> str:
    """Return `indices` in row-major order as little-endian uint16, deflated, in base64."""
    return base64.b64encode(zlib_ng.compress(indices.astype("<u2").tobytes())).decode()


def render_backdrop(store: Store) -> MapImage:
    """Return the source image of a step whose maps the page does not have, as the background of one section."""
    overview = store.read_columns("overview", "light")["light"]
    scale, cell_size = ColorScale.from_pixel_values(overview), store.get_group_attrs("overview")["cell"]
    viewport, palette = Viewport.from_georef(store.georef), create_rgba_palette(scale.colors)
    return encode_map_image(viewport, scale.to_shades(overview), palette, cell_size, 250_000)


def _create_tooltip(row: SubstructureRow) -> dict[str, Any]:
    ground_area = "" if np.isnan(row["ground_area"]) else f", {format_number(row['ground_area'])} km²"
    small_share = f"{format_percentage(row['small_share'])} of LR is from ≤4 px"
    scores = " · ".join(f"{name} {row[name]:,}" for name in ("LR", "S", "D", "I"))
    return {
        "id": row["id"],
        "bounds": [[row["row_min"], row["col_min"]], [row["row_max"] + 1, row["col_max"] + 1]],
        "lines": [
            *filter(None, [row["name"]]),
            f"Substructure {row['id']}, level {row['level']}",
            scores if row["decomposable"] else "Not decomposable",
            *[small_share] * (row["decomposable"] and row["small_share"] is not None),
            f"{format_count(row['area'], 'pixel')}{ground_area} · mean {format_number(row['light_mean'])}",
            f"Children {row['children']:,} · hierarchy {row['hierarchy']}",
            row["position"],
            *["Truncated by the edge of the data"] * row["truncated"],
        ],
    }


def _render_centroids(store: Store, viewport: Viewport, min_cell_size: int, palette: np.ndarray) -> list[MapImage]:
    """Return images from coarse to fine. A cell's color is its deepest level, and its opacity its centroid count."""
    cell_sizes = [
        min_cell_size * factor
        for factor in CENTROID_CELL_FACTORS
        if factor == 1 or max(viewport.height, viewport.width) > MIN_COARSE_SIDE_CELLS * factor
    ]
    grids = [
        (cell_size, viewport.create_cell_array(cell_size, "u2"), viewport.create_cell_array(cell_size, "u4"))
        for cell_size in cell_sizes
    ]
    for chunk in iter_table_chunks(store, "row", "col", "level"):
        rows, cols = (chunk["row"] + 0.5).astype(int), (chunk["col"] + 0.5).astype(int)
        for cell_size, levels, counts in grids:
            flat_indices = rows // cell_size * counts.shape[1] + cols // cell_size
            np.maximum.at(levels.reshape(-1), flat_indices, chunk["level"].astype("u2"))
            np.add.at(counts.reshape(-1), flat_indices, np.uint32(1))
    opacity_count = len(CENTROID_OPACITIES)
    expanded_palette = np.repeat(palette, opacity_count, axis=0)
    expanded_palette[:, 3] = np.tile(CENTROID_OPACITIES, len(palette))
    images = []
    for cell_size, indices, counts in grids:
        is_occupied = counts > 0
        if cell_size > min_cell_size and is_occupied.mean() > MAX_CENTROID_DENSITY:
            continue
        saturation = (counts[is_occupied] / np.quantile(counts[is_occupied], 0.9)).clip(max=1)
        # Each level becomes, in place, an index into `expanded_palette`.
        indices[is_occupied] = indices[is_occupied] * opacity_count + np.ceil(saturation * (opacity_count - 1))
        max_bytes = 900_000 * min_cell_size // cell_size
        images.append(encode_map_image(viewport, indices, expanded_palette, cell_size, max_bytes))
    return images


def _read_share_grid(store: Store, viewport: Viewport) -> tuple[np.ndarray, int]:
    """Return the grid of LR shares and its cell size in pixels. Cells are summed in blocks if there are too many."""
    array, cell_size = store.open_array("grid", "LR"), store.get_group_attrs("grid")["cell"]
    factor = -(-viewport.compute_cell_size(MAX_CELLS // 24, MAX_SIDE_CELLS) // cell_size)
    strip_height = factor * max(1, MAP_CHUNK_SIDE // factor)
    strips = []
    for top in range(0, array.shape[0], strip_height):
        strip = np.asarray(array[top : top + strip_height])
        for axis in (0, 1):
            strip = np.add.reduceat(strip, np.arange(0, strip.shape[axis], factor), axis)
        strips.append(strip)
    return np.vstack(strips), cell_size * factor


def _rasterize_bounding_boxes(viewport: Viewport, cell_size: int, top_rows: list[SubstructureRow]) -> np.ndarray:
    """Return, for each cell, the 1-based index of the smallest of `top_rows` whose bounding box overlaps it."""
    index_grid = viewport.create_cell_array(cell_size, "u2")
    for index, row in sorted(enumerate(top_rows, 1), key=lambda item: -item[1]["area"]):
        rows = slice(row["row_min"] // cell_size, row["row_max"] // cell_size + 1)
        cols = slice(row["col_min"] // cell_size, row["col_max"] // cell_size + 1)
        index_grid[rows, cols] = index
    return index_grid


def _downsample_labels(store: Store, viewport: Viewport, cell_size: int, top_rows: list[SubstructureRow]) -> np.ndarray:
    """Return, for each cell, the 1-based index of the last of `top_rows` with a pixel in it."""
    top_ids = np.array([row["id"] for row in top_rows])
    index_by_label = find_selected_ancestors(read_label_lookup(store, "parent"), top_ids)
    labels, buffers = store.open_map("label"), BufferPool()
    index_grid = viewport.create_cell_array(cell_size, "u2")

    def read_chunk(chunk_index: int) -> tuple[Window, np.ndarray, np.ndarray]:
        chunk = labels[chunk_index]
        return labels.grid.get_owned_window(chunk_index), chunk, find_nonzero_runs(chunk, buffers)

    with map_with_prefetch(read_chunk, range(labels.grid.tile_count), store.prefetch_count) as chunks:
        for window, chunk, runs in chunks:
            cell_rows, cell_cols = (np.arange(span.start, span.stop) // cell_size for span in window.slices)
            _accumulate_maxima(chunk, runs, cell_rows, cell_cols, index_by_label, index_grid)
    return index_grid


@kernel
def _accumulate_maxima(
    labels: np.ndarray,
    runs: np.ndarray,
    cell_rows: np.ndarray,
    cell_cols: np.ndarray,
    index_by_label: np.ndarray,
    index_grid: np.ndarray,
) -> None:
    """Invariant: each cell of `index_grid` is the maximum over its pixels in the runs visited so far."""
    for run in runs:
        cell_row = cell_rows[run.row]
        for col in range(np.uint64(run.start), np.uint64(run.stop)):
            label, cell_col = labels[run.row, col], np.uint64(cell_cols[col])
            index_grid[cell_row, cell_col] = max(index_grid[cell_row, cell_col], index_by_label[label])
