"""The `skeleton` analysis."""

import networkx
import numpy as np
import pyproj
import pytest
import shapely
from rasterio.transform import Affine

import livingness
from livingness import InputError
from livingness.analyses.skeleton import (
    compute_exclusive_light,
    learn_skeleton,
    read_skeleton_edges,
    read_skeleton_graph,
    read_skeleton_nodes,
)
from tests.analyses.stores import create_store
from tests.support.helpers import make_test_image

CITIES = {"Seoul": (126.98, 37.55), "Busan": (129.05, 35.16), "Daegu": (128.6, 35.87), "Fukuoka": (130.4, 33.59)}


def test_korean_nodes_partition_the_scores_and_concentrate_in_cities(analyzed_store):
    nodes, geod = read_skeleton_nodes(analyzed_store), pyproj.Geod(ellps="WGS84")
    assert (len(nodes), nodes["S"].sum(), nodes["LR"].sum()) == (300, 8863, 57059)

    def count_nodes_within(km, lon, lat):
        return (geod.inv(nodes["x"], nodes["y"], np.full(300, lon), np.full(300, lat))[2] < km * 1000).sum()

    assert all(count_nodes_within(10, *city) for city in CITIES.values())
    assert count_nodes_within(40, *CITIES["Seoul"]) >= 3 * count_nodes_within(40, 128.6, 37.0)  # Sobaek mountains.
    assert not count_nodes_within(80, 130, 39.5)  # Open sea.
    edges = read_skeleton_edges(analyzed_store)
    np.testing.assert_allclose(edges["length"], [geod.geometry_length(line) / 1000 for line in edges.geometry])
    assert set(read_skeleton_graph(analyzed_store).edges) == set(zip(edges["source"], edges["target"], strict=True))


def test_lit_shares_match_dense_sampling_and_select_the_edges(analyzed_store):
    columns, depth = analyzed_store.read_columns("skeleton"), analyzed_store.open_array("pixels", "depth")[:]
    geod, expected = pyproj.Geod(ellps="WGS84"), []
    for source, target in zip(columns["source"], columns["target"], strict=True):
        ends = (columns[axis][node] for node in (source, target) for axis in "xy")
        rows, cols = np.round(analyzed_store.georef.xy_to_rowcol(*np.array(geod.npts(*ends, 500)).T)).astype(int)
        expected.append((depth[rows, cols] > 0).mean())
    np.testing.assert_allclose(columns["lit_share"], expected, atol=0.06)
    edges = read_skeleton_edges(analyzed_store)
    assert 100 < len(edges) == (columns["lit_share"] >= 0.75).sum() < len(expected) - 100
    for sea in (shapely.box(124, 33, 125.8, 37.3), shapely.box(129.7, 36, 131.5, 40)):
        assert not edges.intersects(sea).any()


def test_store_without_pixels_keeps_every_edge(tmp_path):
    store = create_store(tmp_path, make_test_image(0), pixels=False)
    assert learn_skeleton(store, 8).number_of_edges() == len(store.read_columns("skeleton", "source")["source"]) > 0


def test_exclusive_light_counts_each_pixel_once(analyzed_store):
    light, depth = analyzed_store.open_array("overview", "light")[:], analyzed_store.open_array("pixels", "depth")[:]
    expected = light[(depth > 0) & (depth < 255)].sum(dtype=float)
    assert compute_exclusive_light(analyzed_store).sum() == pytest.approx(expected)


def test_distances_are_geodesic_across_the_antimeridian(tmp_path):
    """A band around the pole gives a cycle, although its ends are at opposite edges of the raster."""
    store = create_store(tmp_path, make_test_image(0, (40, 1440)), Affine(0.25, 0, -180, 0, -0.01, 80))
    graph = learn_skeleton(store, 20, weight="LR", min_lit=0)
    assert networkx.is_isomorphic(graph, networkx.cycle_graph(20))
    assert graph.size("length") == pytest.approx(2 * np.pi * 6400 * np.cos(np.radians(79.8)), rel=0.02)
    assert shapely.length(read_skeleton_edges(store).geometry.to_numpy()).max() < 40


def test_without_crs_lengths_are_in_pixels():
    result = livingness.score(make_test_image(0), detail=True)
    graph = learn_skeleton(result.store)
    assert (len(graph), graph.graph["unit"]) == (result.S // 10, "pixels")
    for source, target, length in graph.edges(data="length"):
        offsets = (graph.nodes[source][axis] - graph.nodes[target][axis] for axis in "xy")
        assert length == pytest.approx(np.hypot(*offsets))


def test_error_for_store_without_positive_light_suggests_weight_lr():
    store = livingness.score(-make_test_image(0) - 1, figure="dark", detail=True).store
    with pytest.raises(InputError, match="--weight LR"):
        learn_skeleton(store)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"nodes": 1}, "from 2 to 10,000"),
        ({"nodes": 10**9}, "from 2 to 10,000"),
        ({"nodes": 9000}, "more than the 8,863 points"),
        ({"weight": "area"}, "light or LR"),
        ({"min_lit": 1.5}, "from 0 to 1"),
        ({"seed": -1}, "0 or more"),
    ],
)
def test_invalid_options_raise_input_error(analyzed_store, keywords, message):
    with pytest.raises(InputError, match=message):
        learn_skeleton(analyzed_store, **keywords)
