"""A minimal analysis that uses every field of a registry entry. It stores the largest substructures."""

import networkx
import numpy as np
import shapely

from livingness.analyses.outputs import ORANGE, CommandSummary, create_layer
from livingness.analyses.registry import Analysis, CommandOption
from livingness.rendering.sections import Section, Table, VectorLayer
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.transaction import prepare_for_update, write_group

ENTRY = Analysis(
    name="largest",
    help="Store the largest substructures.",
    module=__name__,
    function="store_largest",
    summary="summarize_largest",
    options=(CommandOption("max_count", int, 3, "N", "Number of substructures to store."),),
    group="largest",
    layers={"largest-points": "read_points"},
    graphs={"largest-path": "read_path"},
    section="create_section",
)


def store_largest(store, *, max_count=3):
    prepare_for_update(store)
    table = store.read_columns("substructures", "id", "area", "x", "y")
    rows = np.argsort(table["area"], kind="stable")[::-1][:max_count]
    arrays = {name: ArraySpec.from_values(("id",), column[rows], name) for name, column in table.items()}
    write_group(store, ENTRY.group, GroupSpec(arrays))
    return table["id"][rows].tolist()


def summarize_largest(store, ids):
    return CommandSummary({"ids": ids}, f"The {len(ids)} largest substructures.", ["id"], list(zip(ids)))


def read_points(store):
    columns = store.read_columns(ENTRY.group, "id", "area", "x", "y")
    return create_layer(store.georef, columns, shapely.points(columns["x"], columns["y"]))


def read_path(store):
    graph = networkx.Graph()
    graph.add_nodes_from((point.id, {"x": point.x, "y": point.y}) for point in read_points(store).itertuples())
    networkx.add_path(graph, list(graph))
    return graph


def create_section(store):
    points = read_points(store)
    return Section(
        title="Largest substructures",
        text="Their centroids.",
        layers=[VectorLayer("The centroid of one of them", points.geometry, ORANGE, size=6)],
        tables=[Table({"Id": points["id"], "Area, pixels": points["area"]}, points.geometry)],
    )
