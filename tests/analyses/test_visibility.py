"""The lattice fill, the visibility graph and its measures."""

import re

import numpy as np
import pytest
import shapely
from scipy.sparse.csgraph import shortest_path

from livingness import InputError
from livingness.analyses import visibility
from livingness.analyses.integration import compute_mean_depth
from livingness.analyses.shortest_paths import SightLineSearch
from livingness.analyses.visibility import compute_visibility_graph
from livingness.sources.plans import read_vector_walls
from tests.analyses.plans import WARD, compute_reference_visibility, create_lattice, create_random_lattice
from tests.support.helpers import get_test_data_path


@pytest.mark.parametrize("seed", range(8))
def test_graph_depths_and_shortest_paths_match_the_reference(seed):
    lattice = create_random_lattice(seed)
    points, expected = lattice.points, compute_reference_visibility(lattice)
    graph = compute_visibility_graph(points, lattice.walls)
    actual = np.array([graph.get_visible_mask(index) for index in range(len(points))])
    np.testing.assert_array_equal(actual, expected | np.eye(len(points), dtype=bool))
    np.testing.assert_array_equal(graph.connectivity, expected.sum(axis=1))
    depths = shortest_path(expected, unweighted=True)
    np.testing.assert_allclose(compute_mean_depth(graph), depths.sum(axis=1) / (len(points) - 1))

    search = SightLineSearch(graph, points.astype(float))
    lengths = shortest_path(expected * np.linalg.norm(points[:, None] - points, axis=2), indices=seed)
    np.testing.assert_allclose(search.compute_distances(points[seed], points), lengths)
    np.testing.assert_allclose(search.compute_distances(points[seed], points[[90, -1]]), lengths[[90, -1]])
    assert shapely.LineString(search.trace_path(points[-1])).length == pytest.approx(lengths[-1])


def test_mean_depth_matches_the_reference_across_source_batches_and_long_runs():
    outline = [(0, 0, 40, 0), (40, 0, 40, 25), (40, 25, 0, 25), (0, 25, 0, 0)]
    lattice = create_lattice([*outline, (0, 3.5, 35, 3.5), (5, 1.5, 40, 1.5)], 1, (20, 20))
    graph = compute_visibility_graph(lattice.points, lattice.walls)
    assert len(lattice.points) > 512 and np.ptp(graph.runs, axis=1).max() > 512
    is_visible = np.array([graph.get_visible_mask(index) for index in range(len(lattice.points))])
    expected = shortest_path(is_visible, "D", unweighted=True, indices=range(0, len(is_visible), 20)).sum(axis=1)
    np.testing.assert_allclose(compute_mean_depth(graph)[::20] * (len(is_visible) - 1), expected)


@pytest.mark.parametrize("offset", [0, 5_000_000])
def test_wall_on_a_decimal_multiple_of_the_spacing_is_closed(offset):
    walls = np.array([(0, 0, 0.7, 0), (0.7, 0, 0.7, 0.3), (0.7, 0.3, 0, 0.3), (0, 0.3, 0, 0)]) + offset
    assert len(create_lattice(walls, 0.1, (offset + 0.2, offset + 0.1)).points) == 6 * 2


def assert_leak_is_located(walls, spacing, at, gap):
    with pytest.raises(InputError, match="leaks") as error:
        create_lattice(walls, spacing, at)
    location = shapely.Point(*map(float, re.search(r"x (\S+), y (\S+)\. ", str(error.value)).groups()))
    assert location.distance(gap) <= 3 * spacing


def test_leak_is_located_at_the_gap_and_not_at_a_narrower_door():
    walls = read_vector_walls(str(WARD), WARD.name, []).segments
    lines = shapely.linestrings(walls.reshape(-1, 2, 2))
    for gap in shapely.points([(44, 11.5), (19.5, 22), (0, 5)]):
        parts = shapely.get_parts(shapely.difference(lines, gap.buffer(1)))
        assert_leak_is_located(shapely.get_coordinates(parts).reshape(-1, 4), 0.5, (13.5, 2), gap)


def test_leak_from_the_gallery_is_located_at_each_removed_wall():
    path = get_test_data_path("plans/gallery_lines.mif")
    walls = read_vector_walls(str(path), path.name, []).segments
    leak_count = 0
    for index in np.argsort(-np.hypot(*(walls[:, :2] - walls[:, 2:]).T))[:30]:
        remaining = np.delete(walls, index, axis=0)
        try:
            create_lattice(remaining, 0.04, (3.01, 6.7))
        except InputError:
            assert_leak_is_located(remaining, 0.04, (3.01, 6.7), shapely.LineString(walls[index].reshape(2, 2)))
            leak_count += 1
    assert leak_count > 5


def test_graph_with_too_many_runs_is_refused(monkeypatch):
    monkeypatch.setattr(visibility, "MAX_RUNS", 100)
    lattice = create_random_lattice(0)
    with pytest.raises(InputError, match="more than 100 runs"):
        compute_visibility_graph(lattice.points, lattice.walls)
