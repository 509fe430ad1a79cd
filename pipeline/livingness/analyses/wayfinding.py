"""The `wayfind` analysis: visibility measures and agents' journeys on a plan, in the group `wayfind`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from livingness.analyses.agents import FINAL_GENERATIONS, AgentOptions, JourneyResult, simulate_journeys
from livingness.analyses.integration import compute_integration, compute_intelligibility, compute_mean_depth
from livingness.analyses.lattice import Lattice
from livingness.analyses.outputs import create_layer, refuse_geometry
from livingness.analyses.polylines import create_polyline_arrays, read_polylines
from livingness.analyses.progress import ProgressCallback
from livingness.analyses.visibility import compute_visibility_graph
from livingness.geo.geodesy import has_geodetic_crs
from livingness.query.filters import SubstructureFilter
from livingness.query.rasters import RasterView
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.georeferencing import create_map_group
from livingness.store.reader import Store
from livingness.store.transaction import write_group

if TYPE_CHECKING:
    import geopandas
    import pandas
    import xarray

    from livingness.query.tables import TableStream

GROUP = "wayfind"
MAP_DESCRIPTIONS = {
    "connectivity": "other points in sight",
    "mean_depth": "mean number of sight lines to the other points",
    "integration": "Hillier and Hanson's integration",
    "lost": "steps by agents that failed, as a share of the steps of all agents",
}
JOURNEY_DESCRIPTIONS = {
    "journey": "number of the journey",
    "start_x": "x of the start",
    "start_y": "y of the start",
    "target_x": "x of the target",
    "target_y": "y of the target",
    "shortest": "length of the shortest path",
    "arrival_rate": "share of agents that arrived in the last generations",
    "random_walk_rate": "share of random walks that arrived",
    "detour": "mean length of those arrivals over the shortest",
}


@dataclass(frozen=True)
class Wayfinding:
    """The stored analysis of a plan.

    Attributes
    ----------
    point_count : int
    mean_connectivity, mean_depth : float
        Means over the lattice points.
    intelligibility : float or None
        R² between connectivity and integration. None where either is constant, as in a convex room.
    arrival_rate, random_walk_rate : float
        The share of the agents of the last generations, and of random walks, that arrived.
    detour : float or None
        The mean, over journeys with an arrival, of the length walked over the shortest length.
    status, LR, L
        The livingness of the plan's map of distances to the nearest wall. `LR` is None unless `status` is `scored`.
    """

    point_count: int
    mean_connectivity: float
    mean_depth: float
    intelligibility: float | None
    arrival_rate: float
    random_walk_rate: float
    detour: float | None
    status: str
    LR: int | None
    L: int | None
    store: Store = field(repr=False, compare=False)

    @property
    def maps(self) -> xarray.Dataset:
        """`connectivity`, `mean_depth`, `integration` and `lost`, which are NaN outside the open space. Lazy."""
        return self.store.open_dataset(GROUP)[list(MAP_DESCRIPTIONS)]

    @property
    def journeys(self) -> geopandas.GeoDataFrame:
        """One row for each journey, with the walk of its best agent."""
        return read_journeys(self.store).set_index("journey")

    @property
    def learning_curve(self) -> pandas.Series:
        """The arrival rate by generation."""
        return read_learning_curve(self.store).set_index("generation")["arrival_rate"]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes other than `store`."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "store"}


def analyze_plan(store: Store, lattice: Lattice, options: AgentOptions, progress: ProgressCallback) -> Wayfinding:
    """Measure visibility, simulate the agents, and write the group `wayfind` in `store`, whose grid is `lattice`."""
    graph = compute_visibility_graph(lattice.points, lattice.walls, progress)
    mean_depth = compute_mean_depth(graph, progress)
    integration = compute_integration(mean_depth)
    journeys, lost_shares = simulate_journeys(lattice, graph, options, progress)
    measures = (graph.connectivity, mean_depth, integration, lost_shares)
    maps = {
        name: ArraySpec.from_values(("y", "x"), lattice.create_map(values), description, "1")
        for (name, description), values in zip(MAP_DESCRIPTIONS.items(), measures, strict=True)
    }
    group = create_map_group(
        lattice.georef,
        maps,
        **options._asdict(),
        unit="km" if has_geodetic_crs(lattice.georef) else "plan units",
        intelligibility=compute_intelligibility(graph.connectivity, integration),
    )
    walls = ArraySpec.from_values(("wall", "coordinate"), lattice.walls, "row and column of each wall's two ends")
    write_group(
        store, GROUP, GroupSpec(group.arrays | {"walls": walls} | _create_arrays(lattice, journeys), group.attrs)
    )
    return read_wayfinding(store)


def _create_arrays(lattice: Lattice, journeys: list[JourneyResult]) -> dict[str, ArraySpec]:
    starts, targets, shortest_lengths, rates, random_walk_rates, detours, paths = zip(*journeys, strict=True)
    columns = (
        np.arange(1, len(journeys) + 1),
        *lattice.georef.to_xy(*lattice.points[list(starts)].T),
        *lattice.georef.to_xy(*lattice.points[list(targets)].T),
        shortest_lengths,
        np.array(rates)[:, -FINAL_GENERATIONS:].mean(axis=1),
        random_walk_rates,
        detours,
    )
    arrays = {
        name: ArraySpec.from_values(("journey",), values, description)
        for (name, description), values in zip(JOURNEY_DESCRIPTIONS.items(), columns, strict=True)
    }
    arrays["learning_curve"] = ArraySpec.from_values(("generation",), np.mean(rates, axis=0), "arrival rate", "1")
    return arrays | create_polyline_arrays(lattice.georef, [lattice.points[path] for path in paths], "journey", "walk_")


def read_wayfinding(store: Store) -> Wayfinding:
    """Return the analysis that `livingness wayfind` stored. Raise `InputError` if there is none."""
    columns = store.read_columns(GROUP, "connectivity", "mean_depth", "arrival_rate", "random_walk_rate", "detour")
    means = {name: float(np.nanmean(values)) if np.isfinite(values).any() else None for name, values in columns.items()}
    means["mean_connectivity"], scores = means.pop("connectivity"), store.scores
    return Wayfinding(
        point_count=int(np.isfinite(columns["connectivity"]).sum()),
        intelligibility=store.get_group_attrs(GROUP)["intelligibility"],
        status=scores.status,
        LR=scores.LR if scores.status == "scored" else None,
        L=scores.L,
        store=store,
        **means,  # type: ignore[arg-type]
    )


def read_lattice(store: Store) -> Lattice:
    """Return the lattice of the plan in `store`."""
    columns = store.read_columns(GROUP, "walls", "connectivity")
    return Lattice(store.georef, np.array(columns["walls"]), np.argwhere(np.isfinite(columns["connectivity"])))


def read_visibility(store: Store) -> geopandas.GeoDataFrame:
    """Return the lattice as points, with the value of each map."""
    maps = store.read_columns(GROUP, *MAP_DESCRIPTIONS)
    rows, cols = np.nonzero(np.isfinite(maps["connectivity"]))
    x, y = store.georef.to_xy(rows, cols)
    columns = {"x": x, "y": y} | {name: values[rows, cols] for name, values in maps.items()}
    return create_layer(store.georef, columns, shapely.points(x, y)).astype({"connectivity": int})


def query_visibility(store: Store, selection: SubstructureFilter) -> RasterView:
    """Return the maps as the bands of one raster. Raises InputError for any filter other than `bbox`."""
    selection.validate_supported("visibility", "bbox")
    bands = np.stack(list(store.read_columns(GROUP, *MAP_DESCRIPTIONS).values()))
    georef, band_names = store.georef, tuple(MAP_DESCRIPTIONS)
    window = selection.compute_window(georef)
    return RasterView(georef, window, band_names, "float64", lambda part: bands[:, *part.slices], np.nan)


def read_walls(store: Store) -> geopandas.GeoDataFrame:
    """Return the wall segments around the open space."""
    ends = store.read_columns(GROUP, "walls")["walls"].reshape(-1, 2, 2)
    lines = shapely.linestrings(*store.georef.to_xy(ends[..., 0], ends[..., 1]))
    return create_layer(store.georef, {"wall": np.arange(1, len(lines) + 1)}, lines)


def read_journeys(store: Store) -> geopandas.GeoDataFrame:
    """Return each journey's results, with the walk of its best agent in the last generation."""
    columns = store.read_columns(GROUP, *JOURNEY_DESCRIPTIONS)
    return create_layer(store.georef, columns, read_polylines(store, GROUP, "walk_"))


def query_learning_curve(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return `read_learning_curve` for export. Raises InputError for a filter, or if `geometry` is requested."""
    from livingness.query import tables

    refuse_geometry("wayfind-learning", geometry)
    return tables.filter_frame("wayfind-learning", read_learning_curve(store), selection, False)


def read_learning_curve(store: Store) -> pandas.DataFrame:
    """Return the columns `generation` and `arrival_rate`."""
    import pandas

    rates = store.read_columns(GROUP, "learning_curve")["learning_curve"]
    return pandas.DataFrame({"generation": np.arange(1, len(rates) + 1), "arrival_rate": rates})
