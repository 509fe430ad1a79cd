"""The lattice of a plan: the points that can be reached from a start without crossing a wall."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from livingness.analyses.visibility import MAX_POINTS, MAX_WALLS, MOVE_OFFSETS, compute_move_masks
from livingness.errors import InputError
from livingness.geo.geodesy import has_geodetic_crs, to_cartesian
from livingness.geo.georeference import Georeference
from livingness.jit.decorators import kernel

MIN_POINTS = 4
MAX_EXTENT_POINTS = 50_000_000
"""Lattice points in the bounding box of all walls, filled or not."""
MARGIN = 2
"""Lattice steps around the walls. A fill that reaches the outermost has leaked."""
LEAK_RAY_COUNT, MAX_LEAK_CANDIDATES = 32, 1000
MAX_FREE_END_DISTANCE = 12
"""In lattice steps, from the estimated position of a leak."""


class Lattice(NamedTuple):
    """The open space of a plan.

    Attributes
    ----------
    georef : Georeference
        The grid whose pixel centers are the lattice.
    walls : numpy.ndarray, shape (wall count, 4)
        The row and column of each wall's two endpoints.
    points : numpy.ndarray, shape (n, 2)
        The row and column of each filled point, in row-major order.
    """

    georef: Georeference
    walls: np.ndarray
    points: np.ndarray

    def create_map(self, values: np.ndarray, fill_value: float = np.nan) -> np.ndarray:
        """Return an image that has `values` at the points, and `fill_value` elsewhere."""
        image = np.full(self.georef.shape, fill_value, np.result_type(values, fill_value))
        image[*self.points.T] = values
        return image

    def find_visible_point(self, row: float, col: float) -> int | None:
        """Return the index of the nearest point in sight of (`row`, `col`) and within 2 steps of it, or None."""
        distances = np.hypot(*(self.points - (row, col)).T)
        nearby = np.flatnonzero(distances <= 2)
        nearby = nearby[np.argsort(distances[nearby], kind="stable")]
        walls = shapely.multilinestrings(self.walls.reshape(-1, 2, 2))
        for index in nearby.tolist():
            if not walls.intersects(shapely.multipoints([(row, col), self.points[index]]).convex_hull):
                return index
        return None

    def compute_positions(self) -> np.ndarray:
        """Return Cartesian coordinates of the points: in km with a CRS, and otherwise in the plan's units."""
        if has_geodetic_crs(self.georef):
            return to_cartesian(self.georef, *self.points.T)
        return np.column_stack(self.georef.to_xy(*self.points.T))

    def compute_clearance(self) -> np.ndarray:
        """Return each point's distance to the nearest wall, in lattice steps."""
        tree = shapely.STRtree(shapely.linestrings(self.walls.reshape(-1, 2, 2)))
        return tree.query_nearest(shapely.points(self.points), return_distance=True, all_matches=False)[1]


def fill_lattice(name: str, walls: np.ndarray, grid: Georeference, at: tuple[float, float]) -> Lattice:
    """Fill the pixel centers of `grid`, which is extended as needed, from `at` through their 8 neighbors.

    Parameters
    ----------
    name : str
        The plan's name, for messages.
    walls : numpy.ndarray, shape (wall count, 4)
        The x and y of each wall's two endpoints.
    grid : Georeference
        Only its transform and CRS are used.
    at : tuple of float
        The x and y of a position in the open space.

    Raises
    ------
    InputError
        If `at` is not in an enclosed space, or if the points or walls are out of their limits.
    """
    corners = np.column_stack(grid.xy_to_rowcol(*walls.reshape(-1, 2).T))
    origin = np.floor(corners.min(axis=0)) - MARGIN
    shape = np.ceil(corners.max(axis=0)) + MARGIN + 1 - origin
    (west, south), (east, north) = walls.reshape(-1, 2).min(axis=0), walls.reshape(-1, 2).max(axis=0)
    extent = f"The walls of {name} span x {west:.9g} to {east:.9g} and y {south:.9g} to {north:.9g}."
    if not (west < at[0] < east and south < at[1] < north):
        raise InputError(f"at: {at[0]:.9g} {at[1]:.9g} is outside the plan. {extent}")
    if not shape.prod() <= MAX_EXTENT_POINTS:
        raise InputError(
            f"spacing: it gives {shape.prod():,.0f} points in the plan's extent, and the limit is "
            f"{MAX_EXTENT_POINTS:,}, of which {MAX_POINTS:,} may be filled. {extent} Choose a larger spacing."
        )
    grid = replace(grid.crop(*origin.astype(int).tolist(), *shape.astype(int).tolist()), stored_coordinates=None)
    walls = (corners - origin).round(7).reshape(-1, 4)
    start = np.array(grid.xy_to_rowcol(*at))
    candidates = Lattice(grid, walls, np.argwhere(np.ones((4, 4))) + start.astype(int) - 1)
    if (start_index := candidates.find_visible_point(*start)) is None:
        raise InputError(
            f"at: {at[0]:.9g} {at[1]:.9g} is on a wall, or sees no lattice point near it. {extent} "
            "Choose a position in the open space, or a smaller spacing."
        )
    points = _fill_from_point(name, grid, walls, candidates.points[start_index])
    if len(points) > MAX_POINTS:
        factor = np.ceil(np.sqrt(len(points) / MAX_POINTS) * 10.2) / 10
        raise InputError(
            f"spacing: it gives {len(points):,} points, and the limit is {MAX_POINTS:,}. "
            f"Choose a spacing of {factor * abs(grid.affine.determinant) ** 0.5:.3g} or more."
        )
    if len(points) < MIN_POINTS:
        raise InputError(
            f"at: the space around {at[0]:.9g} {at[1]:.9g} holds only {len(points)} of the {MIN_POINTS} lattice points "
            f"that are needed. {extent} Choose a position in the open space, or a smaller spacing."
        )
    return _crop_to_points(name, Lattice(grid, walls, points))


def _fill_from_point(name: str, grid: Georeference, walls: np.ndarray, start: np.ndarray) -> np.ndarray:
    masks, offsets = compute_move_masks(grid.shape, walls), MOVE_OFFSETS @ (grid.width, 1)
    masks[[0, -1]] = masks[:, [0, -1]] = 0
    parents, queue = np.zeros(masks.size, np.int32), np.empty(masks.size, np.int32)
    queue[0] = parents[start @ (grid.width, 1)] = start @ (grid.width, 1)
    count = _fill_breadth_first(masks.ravel(), offsets, parents, queue)
    if masks.flat[queue[count - 1]] or count == 1:
        return np.column_stack(np.divmod(np.sort(queue[:count]).astype(int), grid.width))
    path = [queue[count - 1]]
    while path[-1] != queue[0] and len(path) < MAX_LEAK_CANDIDATES:
        path.append(parents[path[-1]])
    x, y = grid.to_xy(*_locate_gap(np.column_stack(np.divmod(path, grid.width)), walls, np.hypot(*grid.shape)))
    raise InputError(
        f"The fill leaks out of {name} near x {x:.9g}, y {y:.9g}. Close the gap in the walls there, and check that "
        "--at is inside the plan."
    )


@kernel
def _fill_breadth_first(masks: np.ndarray, offsets: np.ndarray, parents: np.ndarray, queue: np.ndarray) -> int:
    """Extend `queue` from its first entry, and return its length. Stop at the border, whose masks are 0."""
    head, count = 0, 1
    while head < count:
        for bit in range(len(offsets)):
            neighbor = queue[head] + offsets[bit]
            if masks[queue[head]] >> bit & 1 and not parents[neighbor]:
                parents[neighbor], queue[count] = queue[head], neighbor
                count += 1
                if not masks[neighbor]:
                    return count
        head += 1
    return count


def _locate_gap(path: np.ndarray, walls: np.ndarray, ray_length: float) -> np.ndarray:
    """Return the point of `path` that has the most rays to the outside for the width of the passage that it is in.

    If a wall has a free end near that point, return the nearest such end instead.
    """
    angles = np.linspace(0, 2 * np.pi, LEAK_RAY_COUNT, endpoint=False)
    starts = np.repeat(path, LEAK_RAY_COUNT, axis=0)
    ends = starts + np.tile(np.column_stack([np.sin(angles), np.cos(angles)]), (len(path), 1)) * ray_length
    rays, lines = shapely.linestrings(np.stack([starts, ends], 1)), shapely.linestrings(walls.reshape(-1, 2, 2))
    tree = shapely.STRtree(lines)
    ray_indices, wall_indices = tree.query(rays, "intersects")
    hits = shapely.intersection(rays[ray_indices], lines[wall_indices])
    reaches = np.full((len(path), LEAK_RAY_COUNT), np.inf)
    np.fmin.at(reaches.ravel(), ray_indices, shapely.distance(shapely.points(starts[ray_indices]), hits))
    # No lattice point need lie exactly between the two ends of a gap, so the rays across it are only roughly opposite.
    shifts = range(LEAK_RAY_COUNT // 2 - 1, LEAK_RAY_COUNT // 2 + 1)
    widths = np.min([reaches + np.roll(reaches, shift, axis=1) for shift in shifts], axis=(0, 2))
    estimate = path[np.argmax((np.isinf(reaches).sum(axis=1) + 0.1) / widths)]
    corners = walls.reshape(-1, 2)
    corners = corners[np.hypot(*(corners - estimate).T) <= MAX_FREE_END_DISTANCE]
    wall_counts = np.bincount(tree.query(shapely.points(corners), "dwithin", 1e-3)[0], minlength=len(corners))
    return min(corners[wall_counts == 1], key=lambda corner: np.hypot(*(corner - estimate)), default=estimate)


def _crop_to_points(name: str, lattice: Lattice) -> Lattice:
    """Keep a margin around the points, and the walls whose bounding boxes reach into it."""
    low, high = lattice.points.min(axis=0) - MARGIN, lattice.points.max(axis=0) + MARGIN
    ends = lattice.walls.reshape(-1, 2, 2)
    ends = ends[((ends.max(axis=1) >= low) & (ends.min(axis=1) <= high)).all(axis=1)]
    if len(ends) > MAX_WALLS:
        raise InputError(f"{name} has {len(ends):,} wall segments, and the limit is {MAX_WALLS:,}. Simplify the plan.")
    georef = replace(lattice.georef.crop(*low.tolist(), *(high - low + 1).tolist()), stored_coordinates=None)
    return Lattice(georef, (ends - low).reshape(-1, 4), lattice.points - low)
