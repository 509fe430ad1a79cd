"""UpWrite chunking of a line image: cover it with balls, fit an ellipse in each, and chain the aligned ellipses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from livingness.analyses.links import NO_LINK, traverse_links
from livingness.analyses.moments import PIXEL_VARIANCE, compute_moments_by_set, compute_principal_axes, unpack_moments
from livingness.errors import InputError
from livingness.jit.decorators import helper, kernel

MIN_RADIUS, MAX_RADIUS = 3, 32
MAX_AXIS_RATIO = 0.45
"""Of an ellipse's minor axis to its major axis. Half a ball, as on the edge of a filled shape, has 0.53."""
MIN_MAJOR_DEVIATION = 0.4
"""In radii. A line through the center of a ball has a standard deviation of 0.58; much less is an isolated spot."""
MAX_LINK_ANGLE = np.radians(25)
"""Between two linked ellipses and the segment that joins them. At a triangle's corner the angle is 30 degrees."""
MIN_LINK_LENGTH, MAX_LINK_LENGTH = 0.6, 2.5
"""In radii, between the centers of two neighbors in a chain."""
MIN_LINK_COVERAGE = 0.75
"""Fraction of a link that must lie within one pixel of a non-zero pixel."""
MIN_CHAIN_BALLS = 3
CANDIDATE_BALL_COUNT = 8
"""Number of nearest balls that may label a pixel: enough to reach both sides of a corner."""


class Chunks(NamedTuple):
    """The chunks of a line image.

    Attributes
    ----------
    labels : numpy.ndarray
        Each pixel's chunk, counted from 1, or 0.
    points : numpy.ndarray, shape (n, 6)
        The moments of chunk `label` are `points[label - 1]`.
    chains : list of numpy.ndarray
        The (row, column) centers of each chunk's balls, in order.
    """

    labels: np.ndarray
    points: np.ndarray
    chains: list[np.ndarray]


class _Ellipses(NamedTuple):
    """One row for each ball. `major` and `minor` are standard deviations; `direction` is the unit major axis."""

    center: np.ndarray
    major: np.ndarray
    minor: np.ndarray
    direction: np.ndarray

    def select_rows(self, index: np.ndarray) -> _Ellipses:
        return _Ellipses(*(column[index] for column in self))


def check_radius(radius: float) -> None:
    """Raise `InputError` if `radius`, in pixels, is out of range."""
    if not MIN_RADIUS <= radius <= MAX_RADIUS:
        raise InputError(f"radius: it should be from {MIN_RADIUS} to {MAX_RADIUS} pixels, but is {radius:g}.")


def find_chains(image: ArrayLike, radius: float = 6) -> list[np.ndarray]:
    """Return `chunk`'s chains without labeling pixels. A closed chain repeats its first center at the end."""
    ellipses, chains = _chain_ellipses(_to_mask(image), radius)
    return [ellipses.center[ball_indices] for ball_indices in chains]


def chunk(image: ArrayLike, radius: float = 6) -> Chunks:
    """Label each non-zero pixel with the chain of ellipses that predicts it best, and compute each label's moments.

    Parameters
    ----------
    image : array_like, shape (rows, columns)
        Thin lines on a background of zeros. NaN counts as zero.
    radius : float
        Radius of the balls in pixels, from 3 to 32. A ball should be about three times as wide as a line, and
        contain only one line.

    Returns
    -------
    Chunks

    Raises
    ------
    InputError
        If `image` is not two-dimensional, or `radius` is out of range.
    """
    mask = _to_mask(image)
    ellipses, chains = _chain_ellipses(mask, radius)
    labels = np.zeros(mask.shape, np.int32)
    if not chains:
        return Chunks(labels, np.empty((0, 6)), [])
    balls = ellipses.select_rows(np.concatenate(chains))
    chain_by_ball = np.repeat(np.arange(len(chains)), [len(chain) for chain in chains])
    pixels = np.argwhere(mask)
    neighbor_ranks = range(1, min(CANDIDATE_BALL_COUNT, len(chain_by_ball)) + 1)
    distance, candidates = KDTree(balls.center).query(pixels, k=neighbor_ranks)
    axis_distance = np.abs(_compute_cross(pixels[:, None] - balls.center[candidates], balls.direction[candidates]))
    is_predicted = (axis_distance <= 2 * balls.minor[candidates] + 1) & (distance <= MAX_LINK_LENGTH * radius)
    is_labeled = is_predicted.any(axis=1)
    cost = np.where(is_predicted, axis_distance + distance / radius, np.inf)
    best_balls = candidates[np.arange(len(candidates)), cost.argmin(axis=1)]
    chain_indices, chunk_indices = np.unique(chain_by_ball[best_balls[is_labeled]], return_inverse=True)
    labels[tuple(pixels[is_labeled].T)] = chunk_indices + 1
    points = compute_moments_by_set(pixels[is_labeled], chunk_indices, len(chain_indices))
    return Chunks(labels, points, [ellipses.center[chains[index]] for index in chain_indices])


def _to_mask(image: ArrayLike) -> np.ndarray:
    array = np.asarray(image)
    if array.ndim != 2:
        raise InputError(f"image: give an array of rows and columns, not one of shape {array.shape}.")
    return np.ascontiguousarray(np.nan_to_num(array, copy=array.dtype.kind == "f"), bool)


def _compute_cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _chain_ellipses(mask: np.ndarray, radius: float) -> tuple[_Ellipses, list[list[int]]]:
    """Return the ellipses, and each chain as a list of indices into them."""
    check_radius(radius)
    ellipses = _fit_thin_ellipses(mask, radius)
    chains = traverse_links(_link_ellipses(mask, ellipses, radius))
    return ellipses, [chain for chain in chains if len(chain) >= MIN_CHAIN_BALLS]


def _fit_thin_ellipses(mask: np.ndarray, radius: float) -> _Ellipses:
    """Fit a dense cover of balls and keep those that contain a line. Of two that are too close, keep the thinner."""
    seeds = mask.copy()
    ball_moments = np.empty((_subsample_seeds(seeds, int(radius / 3)), 6))
    _fit_balls(mask, np.argwhere(seeds), float(radius), ball_moments)
    _, center, covariance = unpack_moments(ball_moments)
    ellipses = _Ellipses(center, *compute_principal_axes(covariance + np.eye(2) * PIXEL_VARIANCE))
    axis_ratio = ellipses.minor / ellipses.major
    thin_indices = np.flatnonzero((axis_ratio <= MAX_AXIS_RATIO) & (ellipses.major >= MIN_MAJOR_DEVIATION * radius))
    ellipses = ellipses.select_rows(thin_indices[np.argsort(axis_ratio[thin_indices], kind="stable")])
    is_retained = np.ones(len(thin_indices), bool)
    for thinner, thicker in sorted(KDTree(ellipses.center).query_pairs(MIN_LINK_LENGTH * radius)):
        if is_retained[thinner]:
            is_retained[thicker] = False
    return ellipses.select_rows(is_retained)


@kernel
def _subsample_seeds(seeds: np.ndarray, gap: int) -> int:
    """Clear pixels of `seeds` in place, and return how many remain.

    Invariant: the seeds before the current pixel are more than `gap` rows or columns from every other seed.
    """
    count = 0
    for row in range(seeds.shape[0]):
        for col in range(seeds.shape[1]):
            if seeds[row, col]:
                for near_row in range(row, min(row + gap + 1, seeds.shape[0])):
                    for near_col in range(max(col - gap, 0), min(col + gap + 1, seeds.shape[1])):
                        seeds[near_row, near_col] = False
                seeds[row, col] = True
                count += 1
    return count


@kernel
def _fit_balls(mask: np.ndarray, seeds: np.ndarray, radius: float, ball_moments: np.ndarray) -> None:
    """Fill `ball_moments`. Each ball moves once to its centroid, which centers a seed on the edge of a line."""
    for index in range(len(seeds)):
        ball = ball_moments[index]
        ball[1], ball[2] = seeds[index, 0], seeds[index, 1]
        for _ in range(2):
            _compute_ball_moments(mask, ball[1], ball[2], radius, ball)


@helper
def _compute_ball_moments(mask: np.ndarray, row: float, col: float, radius: float, ball: np.ndarray) -> None:
    """Write to `ball` the moments of the non-zero pixels within `radius` of (`row`, `col`). There is at least one."""
    count = sum_y = sum_x = sum_yy = sum_yx = sum_xx = 0.0
    for near_row in range(max(int(row - radius), 0), min(int(row + radius) + 1, mask.shape[0])):
        for near_col in range(max(int(col - radius), 0), min(int(col + radius) + 1, mask.shape[1])):
            dy, dx = near_row - row, near_col - col
            if mask[near_row, near_col] and dy * dy + dx * dx <= radius * radius:
                count, sum_y, sum_x = count + 1, sum_y + dy, sum_x + dx
                sum_yy, sum_xx = sum_yy + dy * dy, sum_xx + dx * dx
                sum_yx += dy * dx
    mean_y, mean_x = sum_y / count, sum_x / count
    ball[0], ball[1], ball[2] = count, row + mean_y, col + mean_x
    ball[3], ball[5] = sum_yy / count - mean_y * mean_y, sum_xx / count - mean_x * mean_x
    ball[4] = sum_yx / count - mean_y * mean_x


def _link_ellipses(mask: np.ndarray, ellipses: _Ellipses, radius: float) -> list[list[int]]:
    """Return each ellipse's neighbor at either end, or `NO_LINK`. Aligned pairs are linked from the shortest up."""
    pairs = KDTree(ellipses.center).query_pairs(MAX_LINK_LENGTH * radius, output_type="ndarray")
    start, end = ellipses.center[pairs.T]
    start_axis, end_axis = ellipses.direction[pairs.T]
    length = np.linalg.norm(end - start, axis=1)
    heading = (end - start) / length[:, None]
    direction_pairs = ((start_axis, end_axis), (start_axis, heading), (end_axis, heading))
    max_sine = np.abs([_compute_cross(*directions) for directions in direction_pairs]).max(axis=0)
    samples = np.moveaxis(np.linspace(start, end, 12), -1, 0)
    coverage = (map_coordinates(mask.view(np.uint8), samples, np.float32, order=1, mode="nearest") > 0).mean(axis=0)
    ends = np.column_stack([(start_axis * heading).sum(axis=1) > 0, (end_axis * heading).sum(axis=1) < 0])
    aligned = np.flatnonzero((max_sine <= np.sin(MAX_LINK_ANGLE)) & (coverage >= MIN_LINK_COVERAGE))
    aligned = aligned[np.lexsort((*pairs[aligned].T, length[aligned]))]
    links = [[NO_LINK, NO_LINK] for _ in ellipses.center]
    for (first, second), (first_end, second_end) in zip(pairs[aligned].tolist(), ends[aligned].tolist(), strict=True):
        if links[first][first_end] == links[second][second_end] == NO_LINK:
            links[first][first_end], links[second][second_end] = second, first
    return links
