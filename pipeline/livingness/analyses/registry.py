"""The list of analyses, from which the command line, `Result`, the exports and the report are built.

To add an analysis, write its module and append one `Analysis` to `ANALYSES`. An entry names functions instead of
importing them, so that `livingness --help` imports no numerical library. Clean-up needs no entry: it follows the
store's metadata, which lists the analysis's group.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from livingness.errors import InputError

if TYPE_CHECKING:
    import geopandas
    import networkx

    from livingness.query.filters import SubstructureFilter
    from livingness.query.rasters import RasterView
    from livingness.query.tables import TableStream
    from livingness.store.reader import Store

REQUIRED = Parameter.empty
"""The `default` of a `CommandOption` that must be given."""


@dataclass(frozen=True)
class CommandOption:
    """A command-line option or argument, whose value is passed to the `Result` method as the keyword argument `name`.

    Attributes
    ----------
    name : str
        `any_size` gives the flag `--any-size`.
    value_type : type
        A type that Typer supports, or `list[float]` for comma-separated numbers.
    default, metavar, help
        As in Typer. `default` may be `REQUIRED`.
    keywords : tuple of str
        For a tuple, the keyword arguments that receive its items instead of `name`.
    is_positional : bool
        Make it an argument that follows STORE.
    text_option : str or None
        The name of another option, which receives the value that follows this flag if that is not a number.
    """

    name: str
    value_type: Any
    default: Any
    metavar: str | None
    help: str
    keywords: tuple[str, ...] = ()
    is_positional: bool = False
    text_option: str | None = None


@dataclass(frozen=True)
class Analysis:
    """One analysis. Each function is given by its name in `module`, and takes a `Store` as its first argument.

    Attributes
    ----------
    name : str
        Name of the command and of the `Result` method.
    help : str
        One line for `livingness --help`.
    module : str
        Import path of the analysis's module.
    function : str
        Runs the analysis, with its options as further arguments. The command calls it through the `Result` method
        `name`, which can open the files that the options name and pass their contents instead.
    summary : str
        Converts the return value of `function`, its second argument, to a `CommandSummary`.
    options : tuple of CommandOption
    group : str or None
        The store group that `function` writes, or None if it only reads.
    layers, graphs : mapping of str to str
        For each name that `export --what` takes, the function that returns a GeoDataFrame or a networkx graph.
    section : str or None
        Returns the `Section` that the report shows when the store has `group`.
    queries : mapping of str to str
        Like `layers`, for tables that are large or have no geometry. Each function has the signature of
        `livingness.query.tables.query_substructures`, and returns a `TableStream`.
    rasters : mapping of str to str
        Like `layers`, for maps. Each function has the signature of `livingness.query.rasters.query_depth`.
    unmapped : tuple of str
        The `layers` and `queries` that the viewer does not offer, because they have no geometry or are too large.
    reports_progress : bool
        Whether the `Result` method takes a `progress` callback. The command then has `--quiet`.
    takes_series : bool
        Whether every function also takes a whole series, whose steps hold `group`.
    has_other_input : callable
        Returns whether a single result has something for the outputs and the section, even without `group`.
    """

    name: str
    help: str
    module: str
    function: str
    summary: str
    options: tuple[CommandOption, ...] = ()
    group: str | None = None
    layers: Mapping[str, str] = field(default_factory=dict)
    graphs: Mapping[str, str] = field(default_factory=dict)
    section: str | None = None
    queries: Mapping[str, str] = field(default_factory=dict)
    rasters: Mapping[str, str] = field(default_factory=dict)
    unmapped: tuple[str, ...] = ()
    reports_progress: bool = False
    takes_series: bool = False
    has_other_input: Callable[[Store], bool] = lambda store: False

    def load_function(self, function_name: str) -> Callable[..., Any]:
        """Import and return the function `function_name` of `module`, or `sibling.name` of a module beside it."""
        sibling, _, name = function_name.rpartition(".")
        return getattr(import_module(f"..{sibling}" if sibling else self.module, self.module), name)

    def is_stored_in(self, store: Store) -> bool:
        """Return whether `store` has `group` or, for an analysis that takes a series, whether one of its steps does."""
        stores = store.steps.values() if self.takes_series and store.is_series else [store]
        return self.group is not None and any(
            each.has_group(self.group) or self.has_other_input(each) for each in stores
        )


def _has_numeric_zone_fields(store: Store) -> bool:
    fields = store.get_group_attrs("zones").get("kept_fields", []) if store.has_group("zones") else []
    return any(store.open_array("zones", name).dtype.kind in "iuf" for name in fields)


ANALYSES = [
    Analysis(
        name="cities",
        help="Find and rank the natural city of each named place.",
        module="livingness.analyses.city_outputs",
        function="cities.find_cities",
        summary="summarize_cities",
        options=(
            CommandOption("places", str, None, "FILE", "Points, or a CSV file with lon and lat. Default: GeoNames."),
            CommandOption("name", str, None, "FIELD", "The field that holds the name. Default: name."),
            CommandOption(
                "population", str, None, "FIELD", "The field that holds the population. Default: population."
            ),
        ),
        group="cities",
        queries={"cities": "query_cities"},
        section="create_city_section",
        takes_series=True,
    ),
    Analysis(
        name="change",
        help="Track natural cities through a series, or between two stores.",
        module="livingness.analyses.change_outputs",
        function="change.track_change",
        summary="summarize_change",
        options=(
            CommandOption(
                "later",
                str,
                None,
                "LATER",
                "A later result, which stores the comparison with STORE.",
                is_positional=True,
            ),
            CommandOption("level", int, 1, "K", "The level whose substructures are the cities."),
            CommandOption("min_area", int, 1, "PIXELS", "Ignore smaller substructures."),
        ),
        group="change",
        queries={"changes": "query_changes", "tracks": "query_tracks", "links": "query_links"},
        unmapped=("changes", "tracks", "links"),
        graphs={"change": "read_change_graph"},
        rasters={"change": "query_change_map"},
        section="create_change_section",
        reports_progress=True,
        takes_series=True,
    ),
    Analysis(
        name="fit",
        help="Fit and test power laws of the substructures' areas.",
        module="livingness.analyses.fit_outputs",
        function="fits.fit_areas",
        summary="summarize_fits",
        options=(
            CommandOption("level", int, None, "K", "Fit only this level. Default: each level."),
            CommandOption("samples", int, 1000, "N", "Bootstrap samples for each p-value. 0 skips the test."),
            CommandOption("seed", int, 0, "N", "The same seed gives the same p-values."),
        ),
        group="fit",
        queries={"fits": "query_fits"},
        unmapped=("fits",),
        section="create_fit_section",
        reports_progress=True,
        takes_series=True,
    ),
    Analysis(
        name="sum",
        help="Sum another raster over substructures and zones.",
        module="livingness.analyses.sum_outputs",
        function="sums.sum_raster",
        summary="summarize_sums",
        options=(
            CommandOption(
                "raster",
                str,
                REQUIRED,
                "RASTER",
                "Counts by pixel, on any grid: a file, glob or URL.",
                is_positional=True,
            ),
            CommandOption("name", str, REQUIRED, "NAME", "Such as population, for the column population_sum."),
            CommandOption("variable", str, None, "NAME", "Of an HDF5, NetCDF or Zarr file."),
            CommandOption("band", int, None, "N", "Counted from 1."),
            CommandOption("time", str, None, "DATE", "A date on the file's time axis."),
            CommandOption("member", str, None, "NAME", "A name or glob within an archive."),
            CommandOption(
                "nodata", list[float], None, "V[,V...]", "Stored values that count as 0, besides the file's."
            ),
            CommandOption("crs", str, None, "CRS", "For a file that has no CRS or a wrong one."),
        ),
        group="sums",
        queries={"covariates": "query_covariates"},
        unmapped=("covariates",),
        section="create_covariate_section",
        reports_progress=True,
        takes_series=True,
        has_other_input=_has_numeric_zone_fields,
    ),
    Analysis(
        name="upwrite",
        help="Store signatures that describe substructures by moments.",
        module="livingness.analyses.signatures",
        function="store_signatures",
        summary="summarize_signatures",
        group="upwrite",
        layers={"ellipses": "read_ellipses", "signatures": "read_signatures"},
        section="create_signature_section",
    ),
    Analysis(
        name="similar",
        help="List the substructures most similar to a given one.",
        module="livingness.analyses.similarity",
        function="find_similar",
        summary="summarize_matches",
        options=(
            CommandOption(
                "at",
                tuple[float, float],
                None,
                "LON LAT",
                "The location, in degrees. Or one name, as for --name.",
                ("lon", "lat"),
                text_option="name",
            ),
            CommandOption("name", str, None, "NAME", "A place that `livingness cities` has named, instead of --at."),
            CommandOption("id", int, None, "ID", "A substructure, instead of --at."),
            CommandOption("level", int, None, "N", "Use the substructure at this level, not the deepest."),
            CommandOption("count", int, 10, "N", "Number of matches to list."),
            CommandOption("any_size", bool, False, None, "Compare shapes regardless of size."),
        ),
    ),
    Analysis(
        name="corridors",
        help="Find lit roads, coasts and valleys, and store them as lines.",
        module="livingness.analyses.corridors",
        function="find_corridors",
        summary="summarize_corridors",
        options=(
            CommandOption("level", int, 1, "N", "Search the substructures of this level."),
            CommandOption("bbox", list[float], None, "W,S,E,N", "In degrees. Up to 150 million pixels."),
            CommandOption("radius", float, 6, "PIXELS", "Ball radius, 3 to 32. A larger one finds wider lines."),
            CommandOption("min_strength", float, 13, "RADII", "Noise seldom reaches the default. 0 keeps every line."),
        ),
        group="corridors",
        layers={"corridors": "read_corridors"},
        section="create_corridor_section",
    ),
    Analysis(
        name="skeleton",
        help="Learn the graph that the centroids trace, and store it.",
        module="livingness.analyses.skeleton",
        function="learn_skeleton",
        summary="summarize_skeleton",
        options=(
            CommandOption("nodes", int, None, "N", "2 to 10,000. Default: 500, or a tenth of the centroids if fewer."),
            CommandOption("weight", str, "light", "light|LR", "The weight of each centroid."),
            CommandOption("min_lit", float, 0.75, "SHARE", "An edge counts if this share of it is lit. 0 keeps all."),
            CommandOption("seed", int, 0, "N", "The same seed gives the same graph."),
        ),
        group="skeleton",
        layers={"skeleton": "read_skeleton_edges", "skeleton-nodes": "read_skeleton_nodes"},
        graphs={"skeleton": "read_skeleton_graph"},
        section="create_skeleton_section",
    ),
    Analysis(
        name="pyramid",
        help="Store overviews of the levels, for the viewer and GDAL.",
        module="livingness.analyses.pyramid",
        function="build_pyramid",
        summary="summarize_pyramid",
        group="pyramid",
        takes_series=True,
    ),
    Analysis(  # Its command creates a store, so it is written out in `cli.navigation`. The method reads the result.
        name="wayfind",
        help="Rate how intelligible a plan is, by visibility and by agents.",
        module="livingness.analyses.wayfinding",
        function="read_wayfinding",
        summary="wayfinding_outputs.summarize_wayfinding",
        group="wayfind",
        layers={
            "wayfind": "read_visibility",
            "wayfind-journeys": "read_journeys",
            "wayfind-walls": "read_walls",
        },
        unmapped=("wayfind-learning",),
        queries={"wayfind-learning": "query_learning_curve"},
        rasters={"wayfind": "query_visibility"},
        section="wayfinding_outputs.create_wayfinding_section",
    ),
    Analysis(
        name="route",
        help="Find a short route through many stops, with an ant colony.",
        module="livingness.analyses.route_outputs",
        function="routing.find_route",
        summary="summarize_route",
        options=(
            CommandOption("stops", str, None, "FILE", "Points, or a CSV file. Default: the most living cities."),
            CommandOption("name", str, None, "FIELD", "The field that names the stops."),
            CommandOption("count", int, None, "N", "Without --stops, the number of cities. Default: 20."),
            CommandOption("open_path", bool, False, None, "Start at the first stop, and do not return to it."),
            CommandOption("bbox", list[float], None, "W,S,E,N", "In degrees. Up to 150 million pixels."),
            CommandOption("seed", int, 0, "N", "The same seed gives the same route."),
        ),
        group="route",
        layers={"route": "read_legs", "route-stops": "read_stops", "route-pheromone": "read_pheromone"},
        graphs={"route-pheromone": "read_pheromone_graph"},
        section="create_route_section",
        reports_progress=True,
    ),
]


def get_layer_readers() -> dict[str, Callable[[Store], geopandas.GeoDataFrame]]:
    """Return the reader of each analysis layer by name. A reader raises `InputError` if its analysis has not run."""
    return _bind_outputs(lambda analysis: analysis.layers)


def get_graph_readers() -> dict[str, Callable[[Store], networkx.Graph]]:
    """Return the reader of each analysis graph by name. A reader raises `InputError` if its analysis has not run."""
    return _bind_outputs(lambda analysis: analysis.graphs)


def get_table_queries() -> dict[str, Callable[[Store, SubstructureFilter, bool], TableStream]]:
    """Return each function in the analyses' `queries` by name. It raises `InputError` if its analysis has not run."""
    return _bind_outputs(lambda analysis: analysis.queries)


def get_raster_queries() -> dict[str, Callable[[Store, SubstructureFilter], RasterView]]:
    """Return each function in the analyses' `rasters` by name. It raises `InputError` if its analysis has not run."""
    return _bind_outputs(lambda analysis: analysis.rasters)


def _bind_outputs(get_outputs: Callable[[Analysis], Mapping[str, str]]) -> dict[str, Callable[..., Any]]:
    return {
        name: partial(_read_output, analysis, function_name)
        for analysis in ANALYSES
        for name, function_name in get_outputs(analysis).items()
    }


def _read_output(analysis: Analysis, function_name: str, store: Store, *arguments: Any) -> Any:
    store.reload()  # Another process may have run the analysis since the store was opened.
    if analysis.takes_series:
        for step in store.steps.values():
            step.reload()
    else:
        store.require_single_result()
    if analysis.group and not analysis.is_stored_in(store):
        url = store.directory.url
        raise InputError(f"{url} has no {analysis.group}. Run `livingness {analysis.name} {url}` first.")
    return analysis.load_function(function_name)(store, *arguments)
