"""Which substructures are cut by the edge of the raster, of its clip or of its mosaic's files."""

from collections.abc import Callable
from itertools import product

import numpy as np
import shapely

from livingness.geo.footprint import Footprint
from livingness.geo.polygons import create_window_polygon
from livingness.query.substructures import read_label_lookup, read_rows
from livingness.store.footprint import FOOTPRINT_GROUP
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH
from livingness.tiles.grid import Window


def read_footprint(store: Store) -> Footprint:
    """Return the pixels that the input of `store` covered. Without a stored footprint, that is the whole grid."""
    if not store.has_group(FOOTPRINT_GROUP):
        return Footprint((Window(0, 0, *store.georef.shape),))
    columns = store.read_columns(FOOTPRINT_GROUP)
    clip = shapely.from_wkb(columns["clip"].tobytes()) if "clip" in columns else None
    return Footprint(tuple(Window(*row) for row in columns["window"].tolist()), clip)


def read_truncated(store: Store, ids: np.ndarray) -> np.ndarray:
    """Return whether each of `ids` has a pixel on the raster's edge, or adjacent to one outside the footprint.

    Adjacency follows the job's connectivity. In a store without pixels, the bounding box stands for the substructure.
    """
    ids, (height, width) = np.asarray(ids, np.int64), store.georef.shape
    top, left, bottom, right = read_rows(store, ids, "row_min", "col_min", "row_max", "col_max").values()
    is_truncated = (top == 0) | (left == 0) | (bottom == height - 1) | (right == width - 1)
    if store.has_group(FOOTPRINT_GROUP):
        footprint = read_footprint(store)
        shapely.prepare(footprint.polygon)
        padded_boxes = shapely.box(left - 1.25, top - 1.25, right + 1.25, bottom + 1.25)
        is_candidate = ~is_truncated & ~shapely.contains(footprint.polygon, padded_boxes)
        if not store.has_group("pixels") or not is_candidate.any():
            return is_truncated | is_candidate
        return is_truncated | _find_border_labels(store, footprint.rasterize_window, footprint.polygon)[ids]
    if store.attrs["job"]["input"].get("clip") and store.has_group("pixels"):
        # Earlier releases did not store the footprint, so all invalid pixels count as outside the clip.
        return is_truncated | _find_border_labels(store, lambda window: _read_valid_mask(store, window), None)[ids]
    return is_truncated


def _read_valid_mask(store: Store, window: Window) -> np.ndarray:
    is_valid, overlap = np.zeros(window.shape, bool), window.intersect(Window(0, 0, *store.georef.shape))
    assert overlap
    is_valid[overlap.relative_to(window).slices] = store.open_array("pixels", "depth")[overlap.slices] != INVALID_DEPTH
    return is_valid


def _find_border_labels(
    store: Store, read_covered: Callable[[Window], np.ndarray], polygon: shapely.Geometry | None
) -> np.ndarray:
    """Return, by label, whether the substructure is adjacent to a pixel that `read_covered` gives as False.

    If `polygon` is given, only the chunks near its boundary are read.
    """
    labels, parents = store.open_map("label"), read_label_lookup(store, "parent")
    connects_diagonals = store.attrs["job"]["method"]["connectivity"] == 8
    offsets = list(product(range(3), repeat=2)) if connects_diagonals else [(0, 1), (2, 1), (1, 0), (1, 2)]
    is_border = np.zeros(len(parents), bool)

    def get_padded_window(chunk_index: int) -> Window:
        top, left, height, width = labels.grid.get_owned_window(chunk_index)
        return Window(top - 1, left - 1, height + 2, width + 2)

    def is_near_boundary(chunk_index: int) -> bool:
        box = create_window_polygon(*get_padded_window(chunk_index))
        return polygon is None or not (polygon.contains(box) or polygon.disjoint(box))

    def mark_labels(chunk_index: int) -> None:
        is_outside = ~read_covered(get_padded_window(chunk_index))
        height, width = labels.grid.get_owned_window(chunk_index).shape
        is_adjacent = np.logical_or.reduce([is_outside[row : row + height, col : col + width] for row, col in offsets])
        if (is_edge := is_adjacent & ~is_outside[1:-1, 1:-1]).any():
            is_border[labels[chunk_index][is_edge]] = True  # Threads only write True.

    store.directory.map(mark_labels, [*filter(is_near_boundary, range(labels.grid.tile_count))])
    ancestors = np.flatnonzero(is_border)
    while (ancestors := np.unique(parents[ancestors])).any():
        is_border[ancestors] = True
    return is_border
