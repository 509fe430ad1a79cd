"""Polygonization of substructures along the pixel edges of the label raster.

Each chunk of labels is run-length encoded, and the runs of a substructure are merged across chunks, so that no chunk
boundary appears in a polygon. Run `i` has two vertical edges: `2 * i` on its left, directed down, and `2 * i + 1` on
its right, directed up. A ring is a cycle of these edges.
"""

from typing import NamedTuple

import geopandas
import numpy as np
import shapely

from livingness.concurrency import map_with_prefetch
from livingness.jit.decorators import helper, kernel
from livingness.method.buffers import BufferPool
from livingness.method.components import label_graph_components
from livingness.method.regions import compute_offsets
from livingness.method.threshold import find_nonzero_runs
from livingness.query.hierarchy import find_selected_ancestors
from livingness.query.substructures import read_label_lookup, read_rows
from livingness.store.reader import Store

VERTEX_BATCH_SIZE = 1 << 13
"""Vertices transformed per call. Larger batches cause page faults for each temporary array."""


class ShapeRuns(NamedTuple):
    """Parallel arrays of runs: the columns [`start`, `stop`) of `row` belong to the shape `shape_index`."""

    shape_index: np.ndarray
    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def take(self, indices: np.ndarray) -> ShapeRuns:
        """Return the runs at an index array or a boolean mask."""
        return ShapeRuns(*(column[indices] for column in self))


class PolygonTracer:
    """Traces the substructures of a store that has pixels. It is thread-safe.

    Each call reads only the chunks that its substructures' bounding boxes overlap, and keeps only their runs in memory.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._labels = store.open_map("label")
        self._parents = read_label_lookup(store, "parent")
        self._connects_diagonals = store.attrs["job"]["method"]["connectivity"] == 8
        self._buffers = BufferPool()
        self.geometry_type = "MultiPolygon" if self._connects_diagonals else "Polygon"
        """Parts that touch only at corners are valid only as a MultiPolygon."""

    def trace_polygons(self, ids: np.ndarray) -> geopandas.array.GeometryArray:
        """Return a valid geometry in the raster's CRS for each of the ascending `ids`, descendants included."""
        geometry_type = shapely.GeometryType[self.geometry_type.upper()]
        geometries = shapely.from_ragged_array(geometry_type, *self.trace_ragged_array(ids))
        return geopandas.array.from_shapely(geometries, self._store.georef.crs)

    def trace_ragged_array(self, ids: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the geometries of `trace_polygons` in GeoArrow layout.

        The result is the (x, y) vertices, and the offsets of the rings, the polygons and any multipolygons.
        """
        if not len(ids):
            return np.empty((0, 2)), [np.zeros(1, np.int64)] * (2 + self._connects_diagonals)
        runs, multipolygon_offsets = self._read_runs(ids), []
        if self._connects_diagonals:
            runs, part_shape_indices = _split_into_parts(runs)
            multipolygon_offsets = [compute_offsets(np.bincount(part_shape_indices))]
        corners, ring_offsets, ring_shape_indices = _trace_rings(runs, _find_next_edges(runs, join_corners=True))
        georef, vertices = self._store.georef, np.empty(corners.shape)
        for start in range(0, len(corners), VERTEX_BATCH_SIZE):
            batch = slice(start, start + VERTEX_BATCH_SIZE)
            vertices[batch, 0], vertices[batch, 1] = georef.to_xy(*corners[batch].T - 0.5)
        return vertices, [ring_offsets, compute_offsets(np.bincount(ring_shape_indices)), *multipolygon_offsets]

    def _read_runs(self, ids: np.ndarray) -> ShapeRuns:
        """Return the maximal runs of `ids`, sorted by index in `ids` and then in row-major order."""
        shape_by_label = find_selected_ancestors(self._parents, ids)
        parent_shapes = np.insert(shape_by_label[self._parents[ids]], 0, 0)
        open_starts = np.empty(len(parent_shapes), np.int32)
        chunk_runs, buffer = [], np.empty((0, 4), np.int32)
        chunk_indices = self._find_chunks(ids).tolist()
        with map_with_prefetch(self._labels.__getitem__, chunk_indices, self._store.prefetch_count) as chunks:
            for chunk_index, labels in zip(chunk_indices, chunks, strict=True):
                top, left, _, _ = self._labels.grid.get_owned_window(chunk_index)
                nonzero_runs = find_nonzero_runs(labels, self._buffers)
                arguments = (labels, nonzero_runs, top, left, shape_by_label, parent_shapes, open_starts)
                while (run_count := _encode_runs(*arguments, buffer)) > len(buffer):
                    buffer = np.empty((2 * run_count, 4), np.int32)
                chunk_runs.append(buffer[:run_count].copy())
        runs = ShapeRuns(*np.concatenate(chunk_runs).T)
        runs = runs.take(np.argsort(runs.shape_index.astype(np.int64) << 32 | runs.row, kind="stable"))
        is_first = np.ones(len(runs.row), bool)  # False for a run that continues the previous one in another chunk.
        is_first[1:] = (np.diff(runs.shape_index) != 0) | (np.diff(runs.row) != 0) | (runs.start[1:] != runs.stop[:-1])
        return runs.take(is_first)._replace(stop=runs.stop[np.roll(is_first, -1)])

    def _find_chunks(self, ids: np.ndarray) -> np.ndarray:
        """Return the ascending indices of the chunks that overlap the bounding box of any of `ids`."""
        grid, bounds = self._labels.grid, read_rows(self._store, ids, "row_min", "col_min", "row_max", "col_max")
        first_chunks = grid.locate_pixels(bounds["row_min"], bounds["col_min"])
        last_chunks = grid.locate_pixels(bounds["row_max"], bounds["col_max"])
        is_needed = np.zeros((grid.row_count, grid.column_count), bool)
        is_needed.flat[first_chunks] = True
        for corner_chunks in np.stack([first_chunks, last_chunks], axis=1)[first_chunks != last_chunks].tolist():
            (top, left), (bottom, right) = map(grid.get_position, corner_chunks)
            is_needed[top : bottom + 1, left : right + 1] = True
        return np.flatnonzero(is_needed)


def _split_into_parts(runs: ShapeRuns) -> tuple[ShapeRuns, np.ndarray]:
    """Return `runs` with each 4-connected part as a shape, and the original shape index of each part."""
    next_edges = _find_next_edges(runs, join_corners=False)
    part_indices = label_graph_components(len(runs.row), np.arange(len(next_edges)) // 2, next_edges // 2)
    shape_indices = np.empty(part_indices.max() + 1, np.int64)
    shape_indices[part_indices] = runs.shape_index
    return runs._replace(shape_index=part_indices).take(np.argsort(part_indices, kind="stable")), shape_indices


@kernel
def _encode_runs(
    labels: np.ndarray,
    nonzero_runs: np.ndarray,
    top: int,
    left: int,
    shape_by_label: np.ndarray,
    parent_shapes: np.ndarray,
    open_starts: np.ndarray,
    out: np.ndarray,
) -> int:
    """Write the runs of the chunk at (`top`, `left`) to `out`, as far as they fit, and return their total count.

    Shapes are numbered from 1 here, and `parent_shapes` maps each to its enclosing shape, which has a smaller number.
    Invariant: `current_shape` and its ancestors each have one open run, which began at the column in `open_starts`.
    """
    run_count = 0
    for run in nonzero_runs:
        row, previous_label, current_shape = run.row, np.uint32(0), np.uint32(0)
        for col in range(run.start, run.stop + 1):
            label = labels[row, np.uint64(col)] if col < run.stop else np.uint32(0)
            if label == previous_label:
                continue
            closing, opening = current_shape, shape_by_label[label]
            previous_label, current_shape = label, opening
            while closing != opening:  # Ascend to the lowest common ancestor, whose run stays open.
                if closing < opening:
                    open_starts[opening] = col
                    opening = parent_shapes[opening]
                    continue
                if run_count < len(out):
                    out[run_count, 0], out[run_count, 1] = closing - 1, top + row
                    out[run_count, 2], out[run_count, 3] = left + open_starts[closing], left + col
                run_count += 1
                closing = parent_shapes[closing]
    return run_count


@helper
def _get_edge_column(runs: ShapeRuns, edge: int) -> int:
    return runs.stop[edge >> 1] if edge & 1 else runs.start[edge >> 1]


def _find_next_edges(runs: ShapeRuns, join_corners: bool) -> np.ndarray:
    """Return, for each edge, the next edge of its ring."""
    next_edges = np.empty(2 * len(runs.row), np.int64)
    _pair_edges(runs, join_corners, next_edges)
    return next_edges


@kernel
def _pair_edges(runs: ShapeRuns, join_corners: bool, next_edges: np.ndarray) -> None:
    """Fill `next_edges` by pairing, from left to right, the edges that end on each boundary between two rows.

    Where two pixels touch at a corner, `join_corners` routes the rings around the two gaps instead of the two pixels.
    In a 4-connected shape those gaps are on different rings, so no ring touches itself.
    Invariant: the bottom ends of the edges before `upper` and the top ends of those before `lower` are paired, except
    for one end of `pending_edge`.
    """
    edge_count = 2 * len(runs.row)
    first_side = 1 - np.int64(join_corners)  # The side (0 left, 1 right) that sorts first within one column.
    upper = lower = 0
    pending_edge, is_pending_incoming = -1, False
    while upper < edge_count:
        is_from_above = lower == edge_count
        if not is_from_above:
            upper_order = 2 * _get_edge_column(runs, upper) + (upper & 1 ^ first_side)
            lower_order = 2 * _get_edge_column(runs, lower) + (lower & 1 ^ first_side)
            # Adding 0 widens the row to int64, so that both tuples have one type.
            upper_key = (runs.shape_index[upper >> 1], runs.row[upper >> 1] + 1, upper_order)
            lower_key = (runs.shape_index[lower >> 1], runs.row[lower >> 1] + 0, lower_order)
            is_from_above = upper_key <= lower_key
        edge = upper if is_from_above else lower
        upper, lower = upper + is_from_above, lower + (not is_from_above)
        if pending_edge < 0:
            pending_edge, is_pending_incoming = edge, is_from_above != bool(edge & 1)
            continue
        if is_pending_incoming:
            next_edges[pending_edge] = edge
        else:
            next_edges[edge] = pending_edge
        pending_edge = -1


def _trace_rings(runs: ShapeRuns, next_edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (row, column) corners of the closed rings, their offsets and their shape indices.

    The first ring of each shape is its exterior.
    """
    edge_count = len(next_edges)
    max_ring_count = edge_count // 2  # A ring has at least two edges.
    corners = np.empty((2 * edge_count + max_ring_count, 2), np.int32)
    offsets, shape_indices = np.zeros(max_ring_count + 1, np.int64), np.empty(max_ring_count, np.int32)
    ring_count = _traverse_cycles(runs, next_edges, np.zeros(edge_count, np.bool_), corners, offsets, shape_indices)
    return corners[: offsets[ring_count]], offsets[: ring_count + 1], shape_indices[:ring_count]


@kernel
def _traverse_cycles(
    runs: ShapeRuns,
    next_edges: np.ndarray,
    is_visited: np.ndarray,
    corners: np.ndarray,
    offsets: np.ndarray,
    shape_indices: np.ndarray,
) -> int:
    """Write each cycle of `next_edges` as a closed ring without collinear corners, and return the ring count.

    Invariant: every edge before `first_edge` is visited, so rings are written in the order of their first edges.
    """
    corner_count = ring_count = 0
    for first_edge in range(len(next_edges)):
        if is_visited[first_edge]:
            continue
        edge = first_edge
        while not is_visited[edge]:
            is_visited[edge] = True
            col, next_col = _get_edge_column(runs, edge), _get_edge_column(runs, next_edges[edge])
            if col != next_col:
                row = runs.row[edge >> 1] + 1 - (edge & 1)
                corners[corner_count, 0], corners[corner_count, 1] = row, col
                corners[corner_count + 1, 0], corners[corner_count + 1, 1] = row, next_col
                corner_count += 2
            edge = next_edges[edge]
        first_corner = offsets[ring_count]
        corners[corner_count, 0], corners[corner_count, 1] = corners[first_corner, 0], corners[first_corner, 1]
        corner_count += 1
        shape_indices[ring_count] = runs.shape_index[first_edge >> 1]
        ring_count += 1
        offsets[ring_count] = corner_count
    return ring_count
