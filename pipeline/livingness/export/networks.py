"""GEXF and GraphML writers. They stream text one batch at a time, whereas NetworkX builds the whole XML tree."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TextIO
from xml.sax.saxutils import escape

import numpy as np
import pandas

from livingness.query.annotations import annotate_substructures
from livingness.query.filters import SubstructureFilter
from livingness.query.hierarchy import find_selected_ancestor_ids
from livingness.query.substructures import read_label_lookup, read_rows, split_ids_by_chunk
from livingness.rendering.colormaps import create_depth_palette
from livingness.store.reader import Store

if TYPE_CHECKING:
    import networkx

TREE_COLUMNS = (
    *("id", "level", "decomposable", "area", "ground_area", "light_mean"),
    *("children", "hierarchy", "S", "D", "I", "LR", "x", "y"),
)
ROW_BATCH_SIZE = 1 << 13
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
"""XML 1.0 cannot represent these."""
_XML_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}
"""By NumPy dtype kind. Every other kind is a string."""


@dataclass(frozen=True)
class Network:
    """A graph as streams of one or more data frames, whose columns are the attributes."""

    node_count: int
    nodes: Iterable[pandas.DataFrame]
    """Indexed by node id. The columns `x` and `y` are required."""
    edges: Iterable[pandas.DataFrame]
    """Indexed by (source, target)."""
    is_directed: bool
    palette: np.ndarray | None = None
    """RGBA colors, indexed by the node column `level`."""

    @classmethod
    def from_graph(cls, graph: networkx.Graph) -> Network:
        """Convert `graph` to one batch of nodes and one of edges."""
        node_index = pandas.Index(list(graph), tupleize_cols=False)
        nodes = _create_frame([attributes for _, attributes in graph.nodes(data=True)], node_index)
        sources, targets, attributes = zip(*graph.edges(data=True), strict=True) if graph.edges else ((), (), ())
        edges = _create_frame(list(attributes), pandas.MultiIndex.from_arrays([list(sources), list(targets)]))
        return cls(len(nodes), [nodes], [edges], graph.is_directed())


def _create_frame(rows: list[dict[str, object]], index: pandas.Index) -> pandas.DataFrame:
    return pandas.DataFrame(rows, index=index).infer_objects()


def query_tree(store: Store, selection: SubstructureFilter) -> Network:
    """Return the root (id 0) and the matching substructures, each linked from its nearest ancestor among them."""
    ids, scores, georef = selection.select_ids(store), store.scores, store.georef
    source_ids = find_selected_ancestor_ids(store, ids)[read_label_lookup(store, "parent")]
    x, y = georef.to_xy((georef.height - 1) / 2, (georef.width - 1) / 2)
    root = vars(scores) | {"id": 0, "level": 0, "decomposable": scores.status == "scored", "x": x, "y": y}
    root |= {"area": scores.valid_pixels, "ground_area": scores.valid_area, "light_mean": scores.mean}
    has_small_share = "substructures/small_share" in store.chunk_reader.members  # Earlier releases did not store it.
    column_names = [*TREE_COLUMNS, *["small_share"] * has_small_share]
    nullable_dtypes = {
        name: {"b": "boolean", "f": "Float64"}.get(values.dtype.kind, "Int64")
        for name, values in read_rows(store, ids[:0], *column_names).items()
    }
    root_frame = pandas.DataFrame({name: pandas.array([root[name]], nullable_dtypes[name]) for name in column_names})

    def read_nodes(batch: np.ndarray) -> pandas.DataFrame:
        return annotate_substructures(store, pandas.DataFrame(read_rows(store, batch, *column_names)))

    empty_frame = read_nodes(ids[:0])
    root_frame = root_frame.join(empty_frame.drop(columns=column_names))[empty_frame.columns]
    frames = map(read_nodes, split_ids_by_chunk(ids))
    nodes = (frame.set_index("id") for frame in chain([root_frame], frames))
    edges = (
        pandas.DataFrame(index=pandas.MultiIndex.from_arrays([source_ids[batch], batch]))
        for batch in split_ids_by_chunk(ids)
    )
    return Network(len(ids) + 1, nodes, edges, is_directed=True, palette=create_depth_palette(scores.I or 0))


def write_graphml(network: Network, path: Path) -> None:
    """Write `network` to `path` as GraphML."""
    (node_types, nodes), (edge_types, edges) = _infer_schema(network.nodes), _infer_schema(network.edges)
    tags = ('<data key="{}">', "</data>")
    with _open_xml(path) as file:
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for scope, types in (("node", node_types), ("edge", edge_types)):
            for index, (name, xml_type) in enumerate(types.items()):
                file.write(f'<key id="{scope[0]}{index}" for="{scope}" attr.name="{name}" attr.type="{xml_type}"/>\n')
        file.write(f'<graph edgedefault="{"directed" if network.is_directed else "undirected"}">\n')
        for frame in nodes:
            for node, values in zip(frame.index, _format_attributes(frame, "n", *tags), strict=True):
                file.write(f'<node id="{_escape_xml(node)}">{values}</node>\n')
        for frame in edges:
            for (source, target), values in zip(frame.index, _format_attributes(frame, "e", *tags), strict=True):
                file.write(f'<edge source="{_escape_xml(source)}" target="{_escape_xml(target)}">{values}</edge>\n')
        file.write("</graph>\n</graphml>\n")


def write_gexf(network: Network, path: Path) -> None:
    """Write `network` to `path` as GEXF 1.2, with node positions and any colors."""
    (node_types, nodes), (edge_types, edges) = _infer_schema(network.nodes), _infer_schema(network.edges)
    tags = ('<attvalue for="{}" value="', '"/>')
    with _open_xml(path) as file:
        namespace = "http://www.gexf.net/1.2draft"
        file.write(f'<gexf xmlns="{namespace}" xmlns:viz="{namespace}/viz" version="1.2">\n')
        file.write(f'<graph mode="static" defaultedgetype="{"directed" if network.is_directed else "undirected"}">\n')
        for scope, types in (("node", node_types), ("edge", edge_types)):
            file.write(f'<attributes class="{scope}" mode="static">\n')
            for index, (name, xml_type) in enumerate(types.items()):
                file.write(f'<attribute id="{scope[0]}{index}" title="{name}" type="{xml_type}"/>\n')
            file.write("</attributes>\n")
        file.write("<nodes>\n")
        for frame in nodes:
            attributes = _format_attributes(frame, "n", *tags)
            viz_elements = _format_viz_elements(frame, network.palette)
            node_ids = list(map(_escape_xml, frame.index))
            names = frame["name"].fillna("").map(_escape_xml) if "name" in frame else node_ids
            for node, name, values, viz in zip(node_ids, names, attributes, viz_elements, strict=True):
                file.write(f'<node id="{node}" label="{name or node}"><attvalues>{values}</attvalues>{viz}</node>\n')
        file.write("</nodes>\n<edges>\n")
        rows = (row for frame in edges for row in zip(frame.index, _format_attributes(frame, "e", *tags), strict=True))
        for index, ((source, target), values) in enumerate(rows):
            endpoints = f'source="{_escape_xml(source)}" target="{_escape_xml(target)}"'
            file.write(f'<edge id="{index}" {endpoints}>{values and f"<attvalues>{values}</attvalues>"}</edge>\n')
        file.write("</edges>\n</graph>\n</gexf>\n")


def _escape_xml(value: object) -> str:
    return escape(_CONTROL_CHARACTERS.sub("", str(value)), {'"': "&quot;"})


def _infer_schema(frames: Iterable[pandas.DataFrame]) -> tuple[dict[str, str], Iterator[pandas.DataFrame]]:
    """Return the XML type of each column by escaped name, and `frames` in batches of at most `ROW_BATCH_SIZE` rows."""
    frames = iter(frames)
    first_frame = next(frames)
    types = {_escape_xml(name): _XML_TYPES.get(dtype.kind, "string") for name, dtype in first_frame.dtypes.items()}
    batches = (
        frame.iloc[start : start + ROW_BATCH_SIZE]
        for frame in chain([first_frame], frames)
        for start in range(0, len(frame), ROW_BATCH_SIZE)
    )
    return types, batches


def _get_value_formatter(dtype_kind: str) -> Callable[[object], str]:
    if dtype_kind == "b":
        return lambda value: str(value).lower()
    return str if dtype_kind in _XML_TYPES else _escape_xml


def _format_attributes(frame: pandas.DataFrame, key_prefix: str, start_template: str, end: str) -> list[str]:
    """Return, for each row, one XML element per non-null value. `start_template` is formatted with the column's key."""
    columns = [[""] * len(frame)]
    for index, (_, column) in enumerate(frame.items()):
        start = start_template.format(f"{key_prefix}{index}")
        format_value = _get_value_formatter(column.dtype.kind)
        cells = zip(column.tolist(), column.notna().tolist(), strict=True)
        columns.append([f"{start}{format_value(value)}{end}" if is_present else "" for value, is_present in cells])
    return list(map("".join, zip(*columns, strict=True)))


def _format_viz_elements(nodes: pandas.DataFrame, palette: np.ndarray | None) -> list[str]:
    """Return the GEXF elements for the position of each node, and for its color if there is a `palette`."""
    positions = [f'<viz:position x="{x}" y="{y}" z="0"/>' for x, y in zip(nodes["x"], nodes["y"], strict=True)]
    if palette is None:
        return positions
    colors = palette[nodes["level"].to_numpy(int).clip(max=len(palette) - 2)].tolist()
    return [
        f'<viz:color r="{r}" g="{g}" b="{b}"/>{position}'
        for (r, g, b, _), position in zip(colors, positions, strict=True)
    ]


def _open_xml(path: Path) -> TextIO:
    file = path.open("w", encoding="utf-8")
    file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
    return file
