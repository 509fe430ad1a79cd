"""GEXF and GraphML exports, read back with NetworkX."""

import networkx
import pytest

from livingness.analyses import registry
from livingness.query import substructures
from tests.export.cases import IMAGE, score_image
from tests.support.reference import Reference

READERS = {".gexf": networkx.read_gexf, ".graphml": networkx.read_graphml}


@pytest.mark.parametrize("suffix", READERS)
def test_tree_edges_and_node_attributes_match_reference(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(substructures, "TABLE_CHUNK_ROWS", 50)
    graph, reference = READERS[suffix](score_image(tmp_path).export(tmp_path / f"a{suffix}"), int), Reference(IMAGE)
    assert networkx.is_arborescence(graph)
    assert set(graph.edges) == {(region.parent.id, region.id) for region in reference.regions}
    for region in (reference.root, *reference.regions):
        node = graph.nodes[region.id]
        assert (node["level"], node["area"], node["LR"]) == (
            region.level,
            len(region.rows),
            region.compute_scores()["LR"],
        )
        assert node["decomposable"] is region.decomposable
        position = pytest.approx((10.005 + region.cols.mean() / 100, 49.995 - region.rows.mean() / 100))
        assert (node["x"], node["y"]) == position
        if suffix == ".gexf":
            assert (node["viz"]["position"]["x"], node["viz"]["position"]["y"]) == position


def test_filtered_tree_links_each_node_to_nearest_selected_ancestor(result, tmp_path):
    graph, table = networkx.read_gexf(result.export(tmp_path / "a.gexf", level=(3, 5)), int), result.substructures()
    expected = {(0, node_id) for node_id in table.query("level == 3").index}
    expected |= {(table["parent"][parent], node_id) for node_id, parent in table.query("level == 5")["parent"].items()}
    assert set(graph.edges) == expected


@pytest.mark.parametrize("suffix", READERS)
def test_analysis_graph_attributes_round_trip(suffix, result, tmp_path, monkeypatch):
    graph = networkx.Graph()
    graph.add_node("a&b", x=1.5, y=2.0, kind='<"end">')
    graph.add_node("c", x=3.0, y=4.0)
    graph.add_edge("a&b", "c", length=2.5)
    monkeypatch.setattr(registry, "get_graph_readers", lambda: {"roads": lambda store: graph})
    actual = READERS[suffix](result.export(tmp_path / f"a{suffix}", "roads"))
    assert not actual.is_directed()
    assert actual.nodes["a&b"].items() >= graph.nodes["a&b"].items()
    assert "kind" not in actual.nodes["c"]
    assert actual.edges["c", "a&b"]["length"] == 2.5
