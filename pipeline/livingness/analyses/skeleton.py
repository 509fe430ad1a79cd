"""The `skeleton` analysis: a growing neural gas trained on the centroids of a store's substructures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from livingness.analyses.gas import Gas, check_gas_options, grow
from livingness.analyses.outputs import CYAN, MAX_TABLE_ROWS, ORANGE, CommandSummary, create_layer
from livingness.analyses.polylines import interpolate_segments
from livingness.errors import InputError
from livingness.geo.antimeridian import unwrap_longitudes
from livingness.geo.geodesy import compute_lengths_and_bearings, from_cartesian, get_length_unit, to_cartesian
from livingness.rendering.sections import Section, Table, VectorLayer
from livingness.store.arrays import MAP_CHUNK_SIDE, ArraySpec, GroupSpec
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH
from livingness.store.transaction import prepare_for_update, write_group

if TYPE_CHECKING:
    import geopandas
    import networkx

GROUP = "skeleton"
NODE_COLUMNS, EDGE_COLUMNS = ("node", "x", "y", "S", "LR"), ("source", "target", "length")
DEFAULT_NODE_COUNT = 500
MIN_CENTROIDS_PER_NODE = 10
"""Limits the default node count only."""
DEFAULT_MIN_LIT = 0.75
SAMPLES_PER_PIXEL, MAX_EDGE_SAMPLES = 2, 2048


def learn_skeleton(
    store: Store, nodes: int | None = None, *, weight: str = "light", min_lit: float = DEFAULT_MIN_LIT, seed: int = 0
) -> networkx.Graph:
    """Train a gas on the centroids, and write the group `skeleton`. See `Result.skeleton`."""
    check_gas_options(DEFAULT_NODE_COUNT if nodes is None else nodes, seed)
    if weight not in ("light", "LR"):
        raise InputError(f"weight: it should be light or LR, but is {weight!r}.")
    if not 0 <= min_lit <= 1:
        raise InputError(f"min_lit: it should be from 0 to 1, but is {min_lit:g}.")
    prepare_for_update(store)
    if not store.scores.S:
        raise InputError(f"{store.directory.url} has no substructures, so it has no skeleton.")
    georef, table = store.georef, store.read_columns("substructures", "row", "col", "share_LR")
    points = to_cartesian(georef, table["row"], table["col"])
    is_on_globe = np.isfinite(points).all(axis=1)  # A world map's corners are off the globe.
    points, shares = points[is_on_globe], table["share_LR"][is_on_globe]
    weights = compute_exclusive_light(store)[is_on_globe] if weight == "light" else shares
    if (weighted_count := int(np.count_nonzero(weights))) < 2:
        raise InputError(f"Fewer than 2 substructures of {store.directory.url} have light above 0. Use --weight LR.")
    if nodes is None:
        nodes = max(2, min(DEFAULT_NODE_COUNT, weighted_count // MIN_CENTROIDS_PER_NODE))

    gas = grow(points, nodes, weights=weights, seed=seed)
    positions = np.column_stack(from_cartesian(georef, gas.nodes))
    # Training leaves nodes below the curved surface. Centroids are assigned to the nodes as they are stored: on it.
    distances, node_by_centroid = Gas(to_cartesian(georef, *positions.T), gas.edges).nearest(points)
    node_S = np.bincount(node_by_centroid, minlength=nodes)
    node_LR = np.bincount(node_by_centroid, shares, nodes).astype(np.int64)
    x, y = georef.to_xy(*positions.T)
    edge_lengths, _ = compute_lengths_and_bearings(georef, *positions[gas.edges.T])
    unit = get_length_unit(georef)
    arrays = {
        "node": ArraySpec.from_values(("node",), np.arange(nodes), "number of the node"),
        "x": ArraySpec.from_values(("node",), x, "x of the node"),
        "y": ArraySpec.from_values(("node",), y, "y of the node"),
        "S": ArraySpec.from_values(("node",), node_S, "the node's share of S", "1"),
        "LR": ArraySpec.from_values(("node",), node_LR, "the node's share of LR", "1"),
        "source": ArraySpec.from_values(("edge",), gas.edges[:, 0], "the lower node of the edge"),
        "target": ArraySpec.from_values(("edge",), gas.edges[:, 1], "the higher node of the edge"),
        "length": ArraySpec.from_values(("edge",), edge_lengths, "length of the edge", unit),
    }
    rms_error = float(np.sqrt(np.average(distances**2, weights=weights)))
    attrs = {"weight": weight, "seed": int(seed), "error": rms_error, "unit": unit}
    if store.has_group("pixels"):
        lit_shares = compute_lit_shares(store, *positions[gas.edges.T])
        arrays["lit_share"] = ArraySpec.from_values(("edge",), lit_shares, "share of the edge in substructures", "1")
        attrs |= {"min_lit": float(min_lit), "unlit_edges": int((lit_shares < min_lit).sum())}
    write_group(store, GROUP, GroupSpec(arrays, attrs))
    return read_skeleton_graph(store)


def compute_exclusive_light(store: Store) -> np.ndarray:
    """Return each substructure's light minus its children's, at least 0, so that each pixel counts once."""
    table = store.read_columns("substructures", "parent", "light_sum")
    light = table["light_sum"]
    return (light - np.bincount(table["parent"], light, len(light) + 1)[1:]).clip(0)


def compute_lit_shares(store: Store, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the share of each great-circle segment, between (row, column) positions, that lies in substructures."""
    georef, depth = store.georef, store.open_map("depth")
    counts = np.ceil(SAMPLES_PER_PIXEL * np.linalg.norm(ends - starts, axis=1)).astype(int).clip(1, MAX_EDGE_SAMPLES)
    samples, segments = interpolate_segments(to_cartesian(georef, *starts.T), to_cartesian(georef, *ends.T), counts)
    positions = np.floor(np.column_stack(from_cartesian(georef, samples)) + 0.5)
    is_inside = ((positions >= 0) & (positions < georef.shape)).all(axis=1)
    (chunks, pixels), segments = np.divmod(positions[is_inside].astype(int), MAP_CHUNK_SIDE), segments[is_inside]
    chunk_indices = chunks @ (-(-georef.width // MAP_CHUNK_SIDE), 1)
    order, is_lit = np.argsort(chunk_indices), np.zeros(len(pixels), bool)

    def sample_chunk(indices: np.ndarray) -> None:
        values = depth[int(chunk_indices[indices[0]])][*pixels[indices].T]
        is_lit[indices] = (values > 0) & (values < INVALID_DEPTH)

    store.directory.map(sample_chunk, filter(len, np.split(order, np.flatnonzero(np.diff(chunk_indices[order])) + 1)))
    return np.bincount(segments, is_lit, len(starts)) / counts


def _read_lit_edges(store: Store) -> dict[str, np.ndarray]:
    """Return the columns of the edges that reach the group's `min_lit`, or of all edges if it has no lit shares."""
    min_lit = store.get_group_attrs(GROUP).get("min_lit")
    if min_lit is None:
        return store.read_columns(GROUP, *EDGE_COLUMNS)
    edges = store.read_columns(GROUP, *EDGE_COLUMNS, "lit_share")
    return {name: values[edges["lit_share"] >= min_lit] for name, values in edges.items()}


def read_skeleton_nodes(store: Store) -> geopandas.GeoDataFrame:
    """Return the stored nodes as points."""
    import shapely

    nodes = store.read_columns(GROUP, *NODE_COLUMNS)
    return create_layer(store.georef, nodes, shapely.points(nodes["x"], nodes["y"]))


def read_skeleton_edges(store: Store) -> geopandas.GeoDataFrame:
    """Return the lit edges as lines. In a geographic CRS, an edge that crosses the antimeridian extends past it."""
    import shapely

    nodes, edges, georef = store.read_columns(GROUP, "x", "y"), _read_lit_edges(store), store.georef
    endpoints = np.column_stack([edges["source"], edges["target"]])
    x = nodes["x"][endpoints]
    if georef.crs and georef.projection.is_geographic:
        x = unwrap_longitudes(x)
    return create_layer(georef, edges, shapely.linestrings(x, nodes["y"][endpoints]))


def read_skeleton_graph(store: Store) -> networkx.Graph:
    """Return the graph of all nodes and the lit edges, with their columns and the group's attributes."""
    import networkx

    edges = _read_lit_edges(store)
    columns = store.read_columns(GROUP, *NODE_COLUMNS) | edges
    values = {name: column.tolist() for name, column in columns.items()}
    graph = networkx.Graph(**store.get_group_attrs(GROUP))
    for node in values["node"]:
        graph.add_node(node, **{name: values[name][node] for name in NODE_COLUMNS if name != "node"})
    for edge, endpoints in enumerate(zip(values["source"], values["target"], strict=True)):
        graph.add_edge(*endpoints, **{name: values[name][edge] for name in edges if name not in ("source", "target")})
    return graph


def _format_edge_rule(attrs: dict[str, Any]) -> str:
    if "min_lit" not in attrs:
        return "All edges count, lit or not: lit shares need a store with pixels and a new run of `skeleton`."
    return f"Only edges that are at least {attrs['min_lit']:.0%} lit count. Left out: {attrs['unlit_edges']:,}."


def summarize_skeleton(store: Store, graph: networkx.Graph) -> CommandSummary:
    """Return the output of `livingness skeleton`."""
    import networkx

    fields = {
        "nodes": len(graph),
        "edges": graph.number_of_edges(),
        "components": networkx.number_connected_components(graph),
        "length": graph.size("length"),
    } | graph.graph
    text = (
        "Nodes {nodes:,}  edges {edges:,} ({length:,.0f} {unit})  components {components:,}\n"
        "A centroid lies {error:.3g} {unit} from its nearest node (root mean square, weighted by {weight})."
    )
    return CommandSummary(fields, f"{text.format(**fields)}\n{_format_edge_rule(graph.graph)}")


def create_skeleton_section(store: Store) -> Section:
    """Return the report's section: the graph, and the nodes with the largest share of LR."""
    nodes, edges, attrs = read_skeleton_nodes(store), read_skeleton_edges(store), store.get_group_attrs(GROUP)
    scale = min(1, (DEFAULT_NODE_COUNT / len(nodes)) ** 0.3)
    edge_label = "Edge: neighbouring nodes" + (" with light between them" if attrs.get("min_lit") else "")
    layers = [
        VectorLayer(edge_label, edges.geometry, CYAN, scale),
        VectorLayer("Node: the centre of a group of substructures", nodes.geometry, ORANGE, 5 * scale),
    ]
    text = (
        f"A growing neural gas has learned {len(nodes):,} nodes and {len(edges):,} edges from the centroids, weighted "
        f"by {attrs['weight']}. {_format_edge_rule(attrs)} A centroid lies {attrs['error']:.3g} {attrs['unit']} from "
        "its nearest node (weighted root mean square)."
    )
    largest = nodes.nlargest(MAX_TABLE_ROWS, "LR")
    columns = {"Node": largest["node"], "Share of S": largest["S"], "Share of LR": largest["LR"]}
    return Section(
        "Skeleton", text, layers, [Table(columns, largest.geometry, "The nodes with the largest share of LR")]
    )
