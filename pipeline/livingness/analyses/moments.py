"""UpWrite and DownWrite: a set of points as its moments of order 0 to 2, and those moments as an ellipse.

The moments of points in R^d form a vector: their count, their mean, and the upper triangle of their covariance in
row-major order. That vector is in R^6 for points in the plane, and in R^28 for points in R^6.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from livingness.errors import InputError

PIXEL_VARIANCE = 1 / 12
"""Variance of a unit square along one axis. Adding it turns moments of pixel centers into moments of their area."""


class UnpackedMoments(NamedTuple):
    """Moment vectors as arrays of shapes (...), (..., d) and (..., d, d)."""

    size: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


def validate_points(points: ArrayLike) -> np.ndarray:
    """Return `points` as a float64 array of shape (n, d). Raise `InputError` if it is empty or not finite."""
    array = np.asarray(points, np.float64)
    if array.ndim != 2 or not array.size or not np.isfinite(array).all():
        raise InputError(
            f"points: give finite numbers with a row for each point, not this array of shape {array.shape}."
        )
    return array


def moments(points: ArrayLike) -> np.ndarray:
    """Compute the moments of one set of points (UpWrite).

    Parameters
    ----------
    points : array_like, shape (n, d)
        One row for each point.

    Returns
    -------
    numpy.ndarray, shape ((d + 1) * (d + 2) / 2,)
        The count, the mean, and the upper triangle of the population covariance in row-major order.

    Raises
    ------
    InputError
        If `points` is empty, is not two-dimensional, or has a value that is not finite.
    """
    array = validate_points(points)
    return compute_moments_by_set(array, np.zeros(len(array), np.intp), 1)[0]


def compute_moments_by_set(points: np.ndarray, set_indices: np.ndarray, set_count: int) -> np.ndarray:
    """Return one moment vector for each set. `set_indices` gives each point's set, from 0; no set may be empty."""
    sizes = np.bincount(set_indices, minlength=set_count)
    means = [np.bincount(set_indices, axis, set_count) / sizes for axis in points.T]
    # Subtracting the mean first avoids cancellation for a small set that is far from the origin.
    centered = [axis - mean[set_indices] for axis, mean in zip(points.T, means, strict=True)]
    axis_pairs = zip(*np.triu_indices(len(centered)), strict=True)
    covariances = (np.bincount(set_indices, centered[i] * centered[j], set_count) / sizes for i, j in axis_pairs)
    return np.column_stack([sizes, *means, *covariances])


def unpack_moments(moment_vectors: ArrayLike) -> UnpackedMoments:
    """Split `moment_vectors` along the last axis. Raise `InputError` if its length fits no dimension."""
    array = np.atleast_1d(np.asarray(moment_vectors, np.float64))
    length = array.shape[-1]
    dimension = (math.isqrt(8 * length + 1) - 3) // 2
    if dimension < 1 or (dimension + 1) * (dimension + 2) != 2 * length:
        raise InputError(f"{length} numbers are not the moments of a set. Give 6 for a set in the plane, or 28.")
    covariance = np.empty((*array.shape[:-1], dimension, dimension))
    i, j = np.triu_indices(dimension)
    covariance[..., i, j] = covariance[..., j, i] = array[..., 1 + dimension :]
    return UnpackedMoments(array[..., 0], array[..., 1 : 1 + dimension], covariance)


def compute_principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the major and minor standard deviations of 2 x 2 covariances, and the unit vector of the major axis."""
    first, mixed, second = covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    mean_eigenvalue, half_difference = (first + second) / 2, np.hypot((first - second) / 2, mixed)
    angle = np.arctan2(2 * mixed, first - second) / 2
    major, minor = np.sqrt(np.maximum([mean_eigenvalue + half_difference, mean_eigenvalue - half_difference], 0))
    return major, minor, np.stack([np.cos(angle), np.sin(angle)], -1)


def downwrite(described: ArrayLike, vertices: int = 32, *, pixels: bool = False) -> np.ndarray:
    """Compute the outlines of the filled ellipses that have the given means and covariances (DownWrite).

    Parameters
    ----------
    described : array_like, shape (..., 6)
        Moments of sets in the plane, as `moments` returns them.
    vertices : int
        Number of vertices in each outline.
    pixels : bool
        Treat the points of each set as unit squares, so that a single point also has an ellipse.

    Returns
    -------
    numpy.ndarray, shape (..., vertices, 2)

    Raises
    ------
    InputError
        If the last axis of `described` does not have length 6.
    """
    _, mean, covariance = unpack_moments(described)
    if mean.shape[-1] != 2:
        raise InputError("Only a point in R^6 is an ellipse. For a point in R^28, pass its mean: elements 1 to 6.")
    major, minor, direction = compute_principal_axes(covariance + np.eye(2) * PIXEL_VARIANCE * pixels)
    axes = np.stack([major[..., None] * direction, minor[..., None] * direction[..., ::-1] * (-1, 1)], -2)
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    return mean[..., None, :] + 2 * np.column_stack([np.cos(angles), np.sin(angles)]) @ axes
