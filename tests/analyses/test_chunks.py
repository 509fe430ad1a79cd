"""Chunking of line drawings like those in the UpWrite paper."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.cluster.hierarchy import fcluster, linkage

from livingness.analyses.chunks import chunk, find_chains
from livingness.analyses.moments import moments

SCALES = np.linspace(0.5, 1.5, 11)


def draw_polygon(side_count, degrees=0, scale=1, line_width=1):
    """Return the image of a regular polygon's outline, and the (row, column) midpoints of its sides."""
    angles = np.radians(degrees) + np.arange(side_count + 1) * 2 * np.pi / side_count
    corners = 130 + 80 * scale * np.column_stack([np.cos(angles), np.sin(angles)])
    image = Image.new("1", (260, 260))
    ImageDraw.Draw(image).line(corners.round().ravel().tolist(), 1, line_width)
    return np.array(image), (corners[1:] + corners[:-1])[:, ::-1] / 2


def compute_polygon_signature(side_count, scale, degrees=10):
    return moments(chunk(draw_polygon(side_count, degrees, scale)[0]).points)


@pytest.mark.parametrize("line_width", [1, 3])
@pytest.mark.parametrize("side_count", [3, 4])
def test_polygon_has_one_chunk_per_side_at_any_rotation(side_count, line_width):
    for degrees in range(0, 360 // side_count, 2):
        image, midpoints = draw_polygon(side_count, degrees, line_width=line_width)
        labels, points, _ = chunk(image)
        assert len(points) == side_count, degrees
        assert np.linalg.norm(points[:, None, 1:3] - midpoints, axis=2).min(axis=0).max() < 3
        assert (labels[image] > 0).mean() > 0.97
        assert not labels[~image].any()


def test_triangles_and_squares_form_separate_clusters():
    """The clustering is unsupervised, on moments divided by the matching power of the figure's size."""
    signatures = np.array([compute_polygon_signature(side_count, scale) for side_count in (3, 4) for scale in SCALES])
    assert signatures.shape == (22, 28)
    assert signatures[:, 0].tolist() == [3] * 11 + [4] * 11
    mean_exponents = np.array([1, 1, 1, 2, 2, 2])
    exponents = np.concatenate([mean_exponents, np.add.outer(mean_exponents, mean_exponents)[np.triu_indices(6)]])
    features = signatures[:, 1:] / signatures[:, 1:2] ** exponents
    features = np.delete(features, [1, 2], axis=1)  # The chunk count and the position are not features.
    clusters = fcluster(linkage(features, "single"), 2, "maxclust")
    assert len(set(clusters[:11])) == len(set(clusters[11:])) == 1
    assert clusters[0] != clusters[11]


@pytest.mark.parametrize("side_count", [3, 4])
def test_signatures_of_scaled_copies_form_a_smooth_curve(side_count):
    curve = np.array([compute_polygon_signature(side_count, scale) for scale in SCALES])
    tangents = np.diff(curve, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    assert (tangents[1:] * tangents[:-1]).sum(axis=1).min() > 0.9
    np.testing.assert_allclose(curve[:, 2:4], 130, atol=1)
    midpoint_variance = (curve[:, 13] + curve[:, 18]) / SCALES**2
    np.testing.assert_allclose(midpoint_variance, (80 * np.cos(np.pi / side_count)) ** 2, rtol=0.06)


def test_circle_is_one_closed_chain():
    (chain,) = find_chains(draw_polygon(90)[0])
    assert (chain[0] == chain[-1]).all()
    np.testing.assert_allclose(np.hypot(*(chain - 130).T), 80, atol=1)


def test_filled_disk_sparse_noise_and_empty_image_have_no_chunks():
    disk = np.hypot(*(np.indices((100, 100)) - 50)) < 40
    for image in (disk, np.random.default_rng(0).random((100, 100)) < 0.02, np.zeros((5, 5))):
        assert chunk(image).points.shape == (0, 6)
