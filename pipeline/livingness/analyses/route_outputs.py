"""A stored route: its layers, its graph, its command output and its report section."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely

from livingness.analyses.outputs import CYAN, ORANGE, CommandSummary, create_layer
from livingness.analyses.polylines import read_polylines
from livingness.rendering.sections import Chart, Section, Table, VectorLayer
from livingness.store.reader import Store

if TYPE_CHECKING:
    import geopandas
    import networkx

GROUP = "route"
STOP_COLUMNS = ("stop", "name", "input_index", "x", "y")
MAX_LISTED_STOPS = 30


class Route(NamedTuple):
    """A route through stops.

    Attributes
    ----------
    order : list of str
        The stops' names in visiting order. A round trip then returns to the first.
    length : float
        In km or, without a CRS, in pixels or the plan's units.
    cost : float
        The sum that the route minimizes. On a plan it equals `length`.
    stops, legs : geopandas.GeoDataFrame
        Points and lines, in visiting order.
    """

    order: list[str]
    length: float
    cost: float
    stops: geopandas.GeoDataFrame
    legs: geopandas.GeoDataFrame


def read_route(store: Store) -> Route:
    """Return the stored route."""
    stops, legs = read_stops(store), read_legs(store)
    return Route(stops["name"].tolist(), float(legs["leg_length"].sum()), float(legs["cost"].sum()), stops, legs)


def read_stops(store: Store) -> geopandas.GeoDataFrame:
    """Return the stops in visiting order. `input_index` is a stop's row in the input, from 0."""
    columns = store.read_columns(GROUP, *STOP_COLUMNS)
    points = shapely.points(columns["x"], columns["y"])
    return create_layer(store.georef, columns | {"name": columns["name"].tolist()}, points)


def read_legs(store: Store) -> geopandas.GeoDataFrame:
    """Return the legs as lines. Their length is in `leg_length`, as GeoPandas' `length` would shadow a column."""
    names, lengths, costs = store.read_columns(GROUP, "name", "length", "cost").values()
    columns = {
        "leg": np.arange(1, len(lengths) + 1),
        "from": names[: len(lengths)].tolist(),
        "to": np.roll(names, -1)[: len(lengths)].tolist(),
        "leg_length": lengths,
        "cost": costs,
    }
    return create_layer(store.georef, columns, read_polylines(store, GROUP, "path_"))


def read_pheromone(store: Store) -> geopandas.GeoDataFrame:
    """Return a straight line for each pair of stops, with its cost and pheromone, and whether the route takes it."""
    x, y, sources, targets, costs, pheromone = store.read_columns(
        GROUP, "x", "y", "source", "target", "edge_cost", "pheromone"
    ).values()
    closing_gap = 1 if store.get_group_attrs(GROUP)["open_path"] else len(x) - 1
    columns = {"source": sources, "target": targets, "cost": costs, "pheromone": pheromone}
    columns["on_route"] = np.isin(targets - sources, (1, closing_gap))
    ends = np.column_stack([sources, targets]) - 1
    return create_layer(store.georef, columns, shapely.linestrings(x[ends], y[ends]))


def read_pheromone_graph(store: Store) -> networkx.Graph:
    """Return the complete graph of the stops, with the columns of `read_stops` and `read_pheromone` as attributes."""
    import networkx

    graph = networkx.Graph()
    graph.add_nodes_from(read_stops(store).drop(columns="geometry").set_index("stop").to_dict("index").items())
    edges = read_pheromone(store).drop(columns="geometry").to_dict("records")
    graph.add_edges_from((edge.pop("source"), edge.pop("target"), edge) for edge in edges)
    return graph


def _format_headline(store: Store, route: Route) -> str:
    attrs = store.get_group_attrs(GROUP)
    text = (
        f"{'An open path' if attrs['open_path'] else 'A round trip'} through {len(route.order):,} stops, on the "
        f"{attrs['topology']}: {route.length:,.{0 if route.length >= 1000 else 2}f} {attrs['unit']}."
    )
    if attrs["cell"] > 1:
        text += f" Each leg is exact; the stops were ordered on cells of {attrs['cell']} x {attrs['cell']} pixels."
    return text


def summarize_route(store: Store, route: Route) -> CommandSummary:
    """Return the output of `livingness route`."""
    attrs, legs = store.get_group_attrs(GROUP), route.legs.drop(columns="geometry")
    json_fields = {"order": route.order, "length": route.length, "cost": route.cost} | attrs
    json_fields |= {"stops": route.stops.drop(columns="geometry").to_dict("records"), "legs": legs.to_dict("records")}
    text = _format_headline(store, route)
    if len(legs) > MAX_LISTED_STOPS:
        text += f"\nThe first {MAX_LISTED_STOPS} legs follow. See all with --json or export."
    rows = list(legs.head(MAX_LISTED_STOPS).itertuples(index=False))
    return CommandSummary(json_fields, text, ("leg", "from", "to", attrs["unit"], "cost"), rows)


def create_route_section(store: Store) -> Section:
    """Return the report's section: the route, its legs, and the colony's convergence."""
    from livingness.analyses import wayfinding
    from livingness.rendering.charts import ACCENT_COLOR, create_chart, encode_svg_url

    route, unit = read_route(store), store.get_group_attrs(GROUP)["unit"]
    legs, is_plan = route.legs, store.has_group(wayfinding.GROUP)
    layers = [
        *([VectorLayer("Wall", wayfinding.read_walls(store).geometry)] if is_plan else []),
        VectorLayer("Leg: the cheapest path between two stops", legs.geometry, CYAN, 2),
        VectorLayer("Stop", route.stops.geometry, ORANGE, 8),
    ]
    columns = {"Leg": legs["leg"], "From": legs["from"], "To": legs["to"], f"Length, {unit}": legs["leg_length"]}
    with create_chart(5, 3) as figure:
        costs, axes = store.read_columns(GROUP, "best_cost")["best_cost"], figure.subplots()
        axes.plot(np.arange(1, len(costs) + 1), costs, color=ACCENT_COLOR)
        axes.set(xlabel="Iteration", ylabel="Cost of the best route")
        charts = [Chart("The colony's progress", encode_svg_url(figure))] if np.ptp(costs) else []
    text = _format_headline(store, route)
    if not is_plan:
        text += " Deeper substructures are cheaper, dark pixels are dear, and invalid pixels cannot be crossed."
    return Section("Route", text, layers, [Table(columns, legs.geometry)], charts)
