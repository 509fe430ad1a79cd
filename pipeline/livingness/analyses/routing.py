"""The `route` analysis: shortest legs between stops, on a plan or a cost surface, ordered by an ant colony."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livingness.analyses import route_outputs, wayfinding
from livingness.analyses.ant_colony import MAX_STOPS, ColonyResult, run_colony
from livingness.analyses.cost_surface import create_surface_search
from livingness.analyses.polylines import create_polyline_arrays
from livingness.analyses.progress import ProgressCallback, ignore_progress
from livingness.analyses.shortest_paths import GridSearch, SightLineSearch
from livingness.analyses.stops import Stops, select_city_stops
from livingness.analyses.visibility import compute_visibility_graph
from livingness.errors import InputError, format_list
from livingness.geo.geodesy import compute_lengths_and_bearings, get_length_unit
from livingness.geo.georeference import Georeference
from livingness.query.filters import SubstructureFilter
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH
from livingness.store.transaction import prepare_for_update, write_group

if TYPE_CHECKING:
    from livingness.analyses.route_outputs import Route

DEFAULT_STOP_COUNT = 20
MAX_WINDOW_PIXELS = 150_000_000
MAX_EXACT_STOPS = 10
"""Up to this many stops are always ordered by costs at full resolution."""
MAX_MATRIX_CELLS = 150_000_000
"""Stops times cells. Beyond it, the costs by which stops are ordered come from coarser cells."""


class _Network(NamedTuple):
    """`cells` holds the stops' (row, column) on `georef`. `matrix_search` has cells of `cell_size` pixels a side."""

    georef: Georeference
    cells: np.ndarray
    leg_search: GridSearch | SightLineSearch
    matrix_search: GridSearch | SightLineSearch
    cell_size: int


def find_route(
    store: Store,
    stops: Stops | None = None,
    *,
    count: int | None = None,
    open_path: bool = False,
    bbox: Sequence[float] | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Route:
    """Find a route through `stops`, and write the group `route`. See `Result.route`."""
    if stops is not None and count is not None:
        raise InputError("count: it selects the default stops, so it cannot be combined with stops.")
    stop_count = len(stops.names) if stops else DEFAULT_STOP_COUNT if count is None else count
    if not 2 <= stop_count <= MAX_STOPS:
        raise InputError(f"A route takes from 2 to {MAX_STOPS:,} stops, not {stop_count:,}.")
    if seed < 0:
        raise InputError(f"seed: it should be 0 or more, but is {seed}.")
    prepare_for_update(store)
    is_plan = store.has_group(wayfinding.GROUP)
    if not is_plan:
        stops, network = _create_surface_network(store, stops, stop_count, bbox)
    elif stops is None or bbox is not None:
        raise InputError(f"{store.directory.url} is a plan. Give the stops with --stops, and no --bbox.")
    else:
        network = _create_plan_network(store, stops, progress)

    costs = _compute_cost_matrix(network.matrix_search, network.cells // network.cell_size, progress)
    colony = run_colony(costs, seed, open_path=open_path, progress=progress)
    paths, leg_costs = _trace_legs(network, colony.order if open_path else np.append(colony.order, 0), progress)
    lengths = leg_costs if is_plan else [_measure_path(network.georef, path) for path in paths]
    unit = store.get_group_attrs(wayfinding.GROUP)["unit"] if is_plan else get_length_unit(store.georef)
    attrs = {
        "topology": "visibility graph" if is_plan else "cost surface",
        "unit": unit,
        "open_path": bool(open_path),
        "seed": int(seed),
        "cell": network.cell_size,
    }
    arrays = _create_stop_arrays(network, stops.names, costs, colony) | {
        "length": ArraySpec.from_values(("leg",), lengths, "length of the leg", unit),
        "cost": ArraySpec.from_values(("leg",), leg_costs, "cost of the leg"),
        **create_polyline_arrays(network.georef, list(map(_drop_collinear_vertices, paths)), "leg", "path_"),
    }
    write_group(store, route_outputs.GROUP, GroupSpec(arrays, attrs))
    return route_outputs.read_route(store)


def _refuse_stops(stops: Stops, is_refused: np.ndarray, cause: str) -> None:
    if is_refused.any():
        refused_names = (repr(stops.names[index]) for index in np.flatnonzero(is_refused))
        raise InputError(f"Cannot reach {format_list(refused_names)}: {cause}. Move or remove each such stop.")


def _create_plan_network(store: Store, stops: Stops, progress: ProgressCallback) -> _Network:
    lattice = wayfinding.read_lattice(store)
    indices = [lattice.find_visible_point(*position) for position in stops.locate_on_grid(lattice.georef)]
    _refuse_stops(stops, np.array([index is None for index in indices]), "on a wall, or outside the filled space")
    graph = compute_visibility_graph(lattice.points, lattice.walls, progress)
    search = SightLineSearch(graph, lattice.compute_positions())
    return _Network(lattice.georef, lattice.points[np.array(indices)], search, search, 1)


def _create_surface_network(
    store: Store, stops: Stops | None, count: int, bbox: Sequence[float] | None
) -> tuple[Stops, _Network]:
    depth_array = store.open_array("pixels", "depth")
    window = SubstructureFilter.from_keywords({"bbox": None if bbox is None else list(bbox)}).compute_window(
        store.georef
    )
    if window.height * window.width > MAX_WINDOW_PIXELS:
        raise InputError(
            f"A route is found in up to {MAX_WINDOW_PIXELS:,} pixels, not in {window.height:,} x {window.width:,}. "
            "Choose a smaller window with --bbox."
        )
    stops, georef = stops or select_city_stops(store, count, window), store.georef.crop(*window)
    positions = np.floor(stops.locate_on_grid(georef) + 0.5)
    is_inside = ((positions >= 0) & (positions < georef.shape)).all(axis=1)
    _refuse_stops(stops, ~is_inside, f"outside the {'bbox' if bbox else 'raster'}")
    cells, depth = positions.astype(int), np.asarray(depth_array[window.slices])
    _refuse_stops(stops, depth[*cells.T] == INVALID_DEPTH, "on an invalid pixel")
    if depth.max() == INVALID_DEPTH:
        from scipy.ndimage import label

        components = label(depth != INVALID_DEPTH)[0][*cells.T]
        main_component = components[np.bincount(components)[components].argmax()]
        _refuse_stops(stops, components != main_component, "separated from the other stops by invalid pixels")
    cell_size = 1 if len(cells) <= MAX_EXACT_STOPS else math.ceil(math.sqrt(len(cells) * depth.size / MAX_MATRIX_CELLS))
    search = create_surface_search(georef, depth)
    matrix_search = search if cell_size == 1 else create_surface_search(georef, depth, cell_size)
    return stops, _Network(georef, cells, search, matrix_search, cell_size)


def _compute_cost_matrix(
    search: GridSearch | SightLineSearch, cells: np.ndarray, progress: ProgressCallback
) -> np.ndarray:
    """Search from the outermost stops first, so that the later searches, which have fewer targets, end sooner."""
    costs = np.zeros((len(cells), len(cells)))
    order = np.argsort(-np.linalg.norm(cells - cells.mean(axis=0), axis=1), kind="stable")
    for position, source in enumerate(order[:-1], 1):
        costs[source, order[position:]] = search.compute_distances(cells[source], cells[order[position:]])
        progress("Measuring between stops", position, len(cells) - 1)
    return costs + costs.T


def _trace_legs(
    network: _Network, visits: np.ndarray, progress: ProgressCallback
) -> tuple[list[np.ndarray], list[float]]:
    """Return the path and the cost of each leg. One search from every second stop gives both of its legs."""
    paths, costs, cells = [], [], network.cells[visits]
    for position in range(1, len(cells), 2):
        targets = cells[position - 1 : position + 2 : 2]
        costs += network.leg_search.compute_distances(cells[position], targets).tolist()
        arrival, *departure = map(network.leg_search.trace_path, targets)
        paths += [arrival[::-1], *departure]
        progress("Tracing legs", len(paths), len(cells) - 1)
    return paths, costs


def _measure_path(georef: Georeference, path: np.ndarray) -> float:
    return float(compute_lengths_and_bearings(georef, path[:-1], path[1:])[0].sum())


def _drop_collinear_vertices(path: np.ndarray) -> np.ndarray:
    """Return at least two vertices, even for two stops on one cell."""
    return np.vstack([path[0], path[1:-1][np.diff(path, 2, axis=0).any(axis=1)], path[-1]])


def _create_stop_arrays(
    network: _Network, names: list[str], costs: np.ndarray, colony: ColonyResult
) -> dict[str, ArraySpec]:
    """Return the arrays of the stops, in visiting order, and those of the edges between them."""
    order = colony.order
    x, y = network.georef.to_xy(*network.cells[order].T)
    sources, targets = np.triu_indices(len(order), 1)
    edges = order[sources], order[targets]
    return {
        "stop": ArraySpec.from_values(("stop",), np.arange(1, len(order) + 1), "position in the route"),
        "name": ArraySpec.from_values(("stop",), [names[index] for index in order], "name of the stop"),
        "input_index": ArraySpec.from_values(("stop",), order, "index among the given stops, from 0"),
        "x": ArraySpec.from_values(("stop",), x, "x of the stop's pixel or lattice point"),
        "y": ArraySpec.from_values(("stop",), y, "y of the stop's pixel or lattice point"),
        "source": ArraySpec.from_values(("edge",), sources + 1, "the earlier stop of the edge"),
        "target": ArraySpec.from_values(("edge",), targets + 1, "the later stop of the edge"),
        "edge_cost": ArraySpec.from_values(("edge",), costs[edges], "the cost that the ants used"),
        "pheromone": ArraySpec.from_values(("edge",), colony.pheromone[edges], "pheromone, at most 1", "1"),
        "best_cost": ArraySpec.from_values(("iteration",), colony.best_lengths, "cost of the best route so far"),
    }
