"""Growing neural gas on arrays of points."""

import networkx
import numpy as np
import pytest
from sklearn.cluster import KMeans

from livingness.analyses.gas import grow
from livingness.analyses.skeleton import compute_exclusive_light
from livingness.geo.geodesy import to_cartesian


def compute_error_ratio(points, node_count, weights=None):
    """Return the gas's mean squared error divided by that of k-means."""
    distances, _ = grow(points, node_count, weights=weights).nearest(points)
    k_means = KMeans(node_count, n_init=1, random_state=0).fit(points, sample_weight=weights)
    return (distances**2 * (1 if weights is None else weights)).sum() / k_means.inertia_


@pytest.mark.parametrize("seed", range(5))
def test_ring_gives_one_cycle(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, 3000)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.01, (3000, 2))
    graph = grow(ring, 30, seed=seed).graph()
    assert networkx.is_isomorphic(graph, networkx.cycle_graph(30))


@pytest.mark.parametrize("dimension", [1, 2, 3, 10])
def test_separate_clusters_give_separate_components(dimension):
    points = np.random.default_rng(0).normal(size=(4, 500, dimension)) + 20 * np.arange(4)[:, None, None]
    gas = grow(points.reshape(-1, dimension), 40)
    clusters = [set((gas.nodes[[*nodes], 0] / 20).round()) for nodes in networkx.connected_components(gas.graph())]
    assert sorted(clusters, key=min) == [{0}, {1}, {2}, {3}]


def test_node_density_follows_point_density_and_weight():
    """In the plane, the optimal node density is the square root of the point density: 3 to 1 for 9 to 1."""
    points = np.random.default_rng(0).random((20_000, 2)) * (2, 1)
    is_left = points[:, 0] < 1
    subsampled_gas = grow(points[is_left | (np.arange(len(points)) % 9 == 0)], 100)
    weighted_gas = grow(points, 100, weights=np.where(is_left, 9, 1))
    for gas in (subsampled_gas, weighted_gas):
        assert (gas.nodes[:, 0] < 1).sum() == pytest.approx(75, abs=6)


@pytest.mark.parametrize("dimension", [2, 5])
def test_error_is_near_that_of_k_means(dimension):
    assert compute_error_ratio(np.random.default_rng(0).normal(size=(5000, dimension)), 100) < 1.15


@pytest.mark.parametrize("node_count", [50, pytest.param(500, marks=pytest.mark.slow)])
def test_error_on_korean_centroids_is_near_that_of_k_means(analyzed_store, node_count):
    table = analyzed_store.read_columns("substructures", "row", "col", "share_LR")
    points = to_cartesian(analyzed_store.georef, table["row"], table["col"])
    for weights in (compute_exclusive_light(analyzed_store), table["share_LR"]):
        assert compute_error_ratio(points, node_count, weights) < 1.15


def test_seed_determines_the_graph():
    points = np.random.default_rng(0).random((500, 2))
    first, same_seed, other_seed = (grow(points, 20, seed=seed) for seed in (1, 1, 2))
    assert all(map(np.array_equal, first, same_seed, strict=True))
    assert not np.array_equal(first.nodes, other_seed.nodes)


@pytest.mark.parametrize("points", [np.zeros((9, 2)), np.eye(9), np.arange(9.0)[:, None] // 4])
def test_one_node_per_point_gives_finite_nodes_and_no_isolated_node(points):
    gas = grow(points, 9)
    assert np.isfinite(gas.nodes).all()
    assert set(gas.edges.ravel()) == set(range(9))
