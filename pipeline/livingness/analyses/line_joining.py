"""Joining collinear fragments of a line, and measuring how far a line stands out from its sides.

Paths are arrays of (row, column) vertices on a relief: an image that is 0 where it is unlit, and higher where deeper.
"""

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from livingness.analyses.links import NO_LINK, traverse_links
from livingness.analyses.polylines import interpolate_segments

MAX_GAP = 16
"""In radii. It spans a town on a road."""
MAX_SHORT_GAP = 3
"""In radii. A gap need only be lit if it is shorter than this, or than half of its two fragments together.

A longer one must also stand out from its sides, and be shorter than the fragments.
"""
MIN_GAP_LIT_SHARE = 0.85
MIN_GAP_CONTRAST = 0.5
MAX_JOIN_ANGLE = np.radians(40)
"""Between the end of a fragment and the segment that bridges the gap."""
END_VERTEX_COUNT = 5
"""A fragment's direction at an end is measured over this many vertices."""
SIDE_OFFSETS = (1, 1.75, 2.5)
"""In radii: the distances from a line at which its sides are sampled, for strips of different widths."""


def compute_path_length(path: np.ndarray) -> float:
    """Return the length of `path` in pixels."""
    return float(np.hypot(*np.diff(path, axis=0).T).sum())


def split_into_segments(paths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the start and the end of every segment of `paths`, and the index of its path."""
    no_vertices = np.empty((0, 2))
    starts = np.concatenate([no_vertices, *(path[:-1] for path in paths)])
    ends = np.concatenate([no_vertices, *(path[1:] for path in paths)])
    return starts, ends, np.repeat(np.arange(len(paths)), [len(path) - 1 for path in paths])


def _sample_segments(relief: np.ndarray, starts: np.ndarray, ends: np.ndarray, radius: float) -> tuple[np.ndarray, ...]:
    """Return the lit share and the contrast of each segment.

    The contrast is the share that is higher than both sides, at the best of `SIDE_OFFSETS`.
    """
    lengths = np.linalg.norm(ends - starts, axis=1)
    counts = np.ceil(lengths).astype(int).clip(1)
    centers, segments = interpolate_segments(starts, ends, counts)
    normals = ((ends - starts)[:, ::-1] * (radius, -radius) / lengths.clip(1e-9)[:, None])[segments]

    def read_heights(offset: float) -> np.ndarray:
        return map_coordinates(relief, (centers + offset * normals).T, order=0, mode="nearest")

    def average_by_segment(values: np.ndarray) -> np.ndarray:
        return np.bincount(segments, values, len(starts)) / counts

    heights = read_heights(0)
    contrasts = [
        average_by_segment(heights > np.maximum(read_heights(offset), read_heights(-offset))) for offset in SIDE_OFFSETS
    ]
    return average_by_segment(heights > 0), np.max(contrasts, axis=0)


def compute_strengths(relief: np.ndarray, paths: list[np.ndarray], radius: float) -> np.ndarray:
    """Return each path's length, in radii, where it is higher than both its sides, minus the rest, and at least 0."""
    starts, ends, path_by_segment = split_into_segments(paths)
    contrasts = _sample_segments(relief, starts, ends, radius)[1]
    net_lengths = (2 * contrasts - 1) * np.linalg.norm(ends - starts, axis=1)
    return np.bincount(path_by_segment, net_lengths, len(paths)).clip(0) / radius


def join_fragments(relief: np.ndarray, paths: list[np.ndarray], radius: float) -> list[np.ndarray]:
    """Join ends of `paths` that face each other across a lit gap, from the shortest gap up. Each end joins once."""
    if len(paths) < 2:
        return paths
    ends = np.array([(path[0], path[-1]) for path in paths]).reshape(-1, 2)
    inner_vertices = [(path[:END_VERTEX_COUNT][-1], path[-END_VERTEX_COUNT:][0]) for path in paths]
    directions = ends - np.reshape(inner_vertices, (-1, 2))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-9)
    is_open = np.repeat([(path[0] != path[-1]).any() for path in paths], 2)
    pairs = KDTree(ends).query_pairs(MAX_GAP * radius, output_type="ndarray")
    pairs = pairs[(pairs[:, 0] // 2 != pairs[:, 1] // 2) & is_open[pairs].all(axis=1)]
    first, second = pairs.T
    gaps = np.linalg.norm(ends[second] - ends[first], axis=1)
    headings = (ends[second] - ends[first]) / gaps.clip(1e-9)[:, None]
    cosines = np.minimum((directions[first] * headings).sum(axis=1), -(directions[second] * headings).sum(axis=1))
    aligned = np.flatnonzero(cosines >= np.cos(MAX_JOIN_ANGLE))
    lit_shares, contrasts = _sample_segments(relief, ends[first[aligned]], ends[second[aligned]], radius)
    supports = np.array([compute_path_length(path) for path in paths])[pairs[aligned] // 2].sum(axis=1)
    max_gaps = np.maximum(MAX_SHORT_GAP * radius, np.where(contrasts >= MIN_GAP_CONTRAST, supports, supports / 2))
    bridged = aligned[(lit_shares >= MIN_GAP_LIT_SHARE) & (gaps[aligned] <= max_gaps)]
    links = [[end ^ 1, NO_LINK] for end in range(len(ends))]  # Each end is linked to its fragment's other end.
    for end, other_end in pairs[bridged[np.lexsort((*pairs[bridged].T, gaps[bridged]))]].tolist():
        if links[end][1] == links[other_end][1] == NO_LINK:
            links[end][1], links[other_end][1] = other_end, end
    joined_paths = []
    for chain in traverse_links(links):
        fragments = [paths[end // 2][:: -1 if end % 2 else 1] for end in chain[:-1:2]]
        joined_paths.append(np.concatenate([*fragments, ends[chain[-1:] if len(chain) % 2 else []]]))
    return joined_paths
