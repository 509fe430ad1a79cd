"""`Result`, the Python interface to a finished store. Members import lazily, so opening one loads no large library."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial, wraps
from types import MethodType
from typing import TYPE_CHECKING, Any, Literal

from livingness.analyses import registry
from livingness.errors import InputError, format_list
from livingness.filesystem.directory import Directory
from livingness.method.scores import SCORE_DESCRIPTIONS, Scores
from livingness.store.reader import Store

if TYPE_CHECKING:
    from pathlib import Path

    import geopandas
    import networkx
    import pandas
    import xarray
    from matplotlib.axes import Axes

    from livingness.analyses.route_outputs import Route
    from livingness.analyses.signatures import SubstructureMoments
    from livingness.analyses.similarity import SimilarityResult
    from livingness.analyses.wayfinding import Wayfinding
    from livingness.engine.stored_input import StoredInput
    from livingness.query.filters import SubstructureFilter
    from livingness.store.verification import Verification
    from livingness.viewer import Viewer

_SCORE_FIELDS = tuple(field.name for field in fields(Scores))


def _ignore_progress(title: str, done_count: int, total_count: int) -> None:
    """The default `progress`. That of the engine is not used, because importing it loads Numba."""


def _create_filter(
    level: int | Sequence[int] | None = None,
    min_area: int | None = None,
    decomposable: bool = False,
    bbox: Sequence[float] | None = None,
) -> SubstructureFilter:
    from livingness.query.filters import SubstructureFilter

    return SubstructureFilter.from_keywords(
        {"level": level, "min_area": min_area, "decomposable": decomposable, "bbox": bbox}
    )


def _reject_unknown_filters[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Make `method` raise an `InputError` that lists the filters, instead of `TypeError`, for an unknown keyword."""
    parameter_names = inspect.signature(method).parameters.keys()

    @wraps(method)
    def call_method(*arguments: P.args, **keywords: P.kwargs) -> R:
        if unknown_names := keywords.keys() - parameter_names:
            from livingness.query.filters import SubstructureFilter

            SubstructureFilter.from_keywords(dict.fromkeys(unknown_names))  # Raises, as none of them is a filter.
        return method(*arguments, **keywords)

    return call_method


class Result:
    """The scores, maps and tables in a finished store.

    `livingness.open`, `livingness.run` and `livingness.score(..., detail=True)` return one. It has every field of
    `Scores` as an attribute, such as `LR`, `levels` and `status`, and a method for each registered analysis.
    """

    def __init__(self, store: Store) -> None:
        self.store = store

    def __getattr__(self, name: str) -> Any:
        """Return a field of `scores`, or the bound function of a registered analysis that has no method below."""
        if name in _SCORE_FIELDS:
            return getattr(self.scores, name)
        for analysis in registry.ANALYSES:
            if analysis.name == name:
                return MethodType(analysis.load_function(analysis.function), self.store)
        raise AttributeError(f"'Result' object has no attribute {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        analysis_names = (analysis.name for analysis in registry.ANALYSES)
        return [*{*super().__dir__(), *analysis_names, *(() if self.store.is_series else _SCORE_FIELDS)}]

    def __repr__(self) -> str:
        return f"<Result {self._format_headline()}>"

    def _repr_html_(self) -> str:
        from livingness.rendering.notebook import render_result_html

        return render_result_html(self.store, f"Result {self._format_headline()}")

    def _format_headline(self) -> str:
        location = "in memory" if self.store.directory.is_in_memory else str(self.store.directory)
        if self.store.is_series:
            return f"{location}: a series of {len(self.store.step_keys)} steps"
        if self.status == "empty":
            return f"{location}: no valid pixel, so no scores"
        if self.status == "not_decomposable":
            return f"{location}: not decomposable, as the root's hierarchy is {self.hierarchy}; L={self.L}"
        return f"{location}: " + " ".join(f"{name}={getattr(self, name)}" for name in SCORE_DESCRIPTIONS)

    @property
    def scores(self) -> Scores:
        """The scores, as `livingness.score` returns them. A series has none, and raises `InputError`."""
        if self.store.is_series:
            label = next(iter(self.store.step_keys))
            raise InputError(f"{self.store.directory} is a series. Use .series, or a step such as .steps[{label!r}].")
        return self.store.scores

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `livingness show --json` prints."""
        return self.store.to_dict()

    def verify(self) -> Verification:
        """Check every chunk, as `livingness verify` does. Raise `InputError` if one is missing or corrupt."""
        from livingness.store.verification import verify_store

        verification = verify_store(self.store)
        verification.raise_if_failed(self.store.directory)
        return verification

    def save(self, target: str | os.PathLike[str], *, overwrite: bool = False) -> Result:
        """Write a result that is in memory as a store, and return the stored result.

        Parameters
        ----------
        target : str or path-like
            The directory or URL of the store.
        overwrite : bool
            Replace the result that `target` holds.
        """
        from livingness.engine.save import save_store

        return Result(save_store(self.store, target, overwrite))

    @property
    def steps(self) -> dict[str, Result]:
        """The results of a series by label, in the job's order. Empty for a single result."""
        return {label: Result(step) for label, step in self.store.steps.items()}

    def _open_dataset(self, group: str) -> xarray.Dataset:
        from livingness.query.datasets import open_dataset
        from livingness.query.series_maps import stack_step_maps

        return stack_step_maps(self.store, lambda step: open_dataset(step, group))

    @property
    def depth(self) -> xarray.DataArray:
        """The level of the deepest substructure at each pixel: 0 for none, and 255 for an invalid pixel. Lazy."""
        return self._open_dataset("pixels")["depth"]

    @property
    def label(self) -> xarray.DataArray:
        """The id of the deepest substructure at each pixel, or 0. Lazy."""
        return self._open_dataset("pixels")["label"]

    @property
    def valid_count(self) -> xarray.DataArray:
        """For a composite: the number of valid observations of each pixel. Lazy."""
        pixels = self._open_dataset("pixels")
        if "valid_count" not in pixels:
            raise InputError("valid_count: this result is not of a composite, so it has no count of observations.")
        return pixels["valid_count"]

    @property
    def grid(self) -> xarray.Dataset:
        """Each grid cell's share of S, D and LR. Lazy."""
        return self._open_dataset("grid")

    @property
    def local(self) -> xarray.Dataset:
        """For zones that are cells: each cell's own scores, NaN unless it is scored, and whether it is `partial`."""
        from livingness.query.datasets import open_dataset
        from livingness.query.rasters import read_partial_cells
        from livingness.query.series_maps import stack_step_maps

        def open_cells(step: Store) -> xarray.Dataset:
            is_partial = read_partial_cells(step)
            return open_dataset(step, "local").assign(partial=(("y", "x"), is_partial))

        return stack_step_maps(self.store, open_cells)

    @_reject_unknown_filters
    def mask(
        self,
        id: int | None = None,
        *,
        level: int | Sequence[int] | None = None,
        min_area: int | None = None,
        decomposable: bool = False,
        bbox: Sequence[float] | None = None,
    ) -> xarray.DataArray:
        """Return a lazy boolean raster that is true in the selected substructures, including their descendants.

        Parameters
        ----------
        id : int, optional
            Select one substructure, and crop the raster to its bounding box. No filter may be given with it.
        level, min_area, decomposable
            Filters, as in `substructures`.
        bbox : sequence of float, optional
            Crop the raster to west, south, east and north, in degrees.
        """
        from livingness.query import datasets
        from livingness.query.series_maps import stack_step_maps

        substructure_filter = _create_filter(level, min_area, decomposable, bbox)
        if id is None:
            return stack_step_maps(self.store, lambda step: datasets.create_filter_mask(step, substructure_filter))
        substructure_filter.validate_supported("The mask of one substructure")
        return datasets.create_substructure_mask(self.store, id)

    @property
    def level_table(self) -> pandas.DataFrame:
        """`levels` as a table, indexed by level; for a series, by step and level."""
        from livingness.query import tables

        return self._set_index(tables.query_levels(self.store, _create_filter()).to_frame(), "level")

    @property
    def series(self) -> pandas.DataFrame:
        """The scores of a series, indexed by step. For a step that is not `scored`, all but L are missing."""
        from livingness.query import tables

        return tables.query_series(self.store, _create_filter()).to_frame().set_index("step")

    @property
    def zones(self) -> pandas.DataFrame:
        """Own scores and shares, indexed by zone; for a series, by step and zone. With geometry if it is available."""
        from livingness.query import tables

        table = tables.query_with_optional_geometry(tables.query_zones, self.store, _create_filter())
        return self._set_index(table.to_frame(), "zone")

    def _set_index(self, frame: pandas.DataFrame, column: str) -> pandas.DataFrame:
        return frame.set_index(["step", column] if self.store.is_series else column)

    @_reject_unknown_filters
    def substructures(
        self,
        *,
        level: int | Sequence[int] | None = None,
        min_area: int | None = None,
        decomposable: bool = False,
        bbox: Sequence[float] | None = None,
    ) -> pandas.DataFrame:
        """Read the rows of the substructure table that pass every filter, indexed by id.

        Parameters
        ----------
        level : int or sequence of int, optional
            Select these levels, counted from 1.
        min_area : int, optional
            Select substructures of at least this many pixels.
        decomposable : bool
            Select only decomposable substructures.
        bbox : sequence of float, optional
            Select substructures whose centroid is within west, south, east and north, in degrees.

        Raises
        ------
        InputError
            If a filter is unknown or out of range, or the result is a series.
        """
        from livingness.query import tables

        substructure_filter = _create_filter(level, min_area, decomposable, bbox)
        return tables.query_substructures(self.store, substructure_filter, False).to_frame().set_index("id")

    @_reject_unknown_filters
    def polygons(
        self,
        *,
        level: int | Sequence[int] | None = None,
        min_area: int | None = None,
        decomposable: bool = False,
        bbox: Sequence[float] | None = None,
    ) -> geopandas.GeoDataFrame:
        """Read the substructure table with each outline, which covers the descendants. The store must have pixels.

        Parameters
        ----------
        level, min_area, decomposable, bbox
            Filters, as in `substructures`.
        """
        from livingness.query import tables

        substructure_filter = _create_filter(level, min_area, decomposable, bbox)
        return tables.query_substructures(self.store, substructure_filter, True).to_frame().set_index("id")

    @_reject_unknown_filters
    def centroids(
        self,
        *,
        level: int | Sequence[int] | None = None,
        min_area: int | None = None,
        decomposable: bool = False,
        bbox: Sequence[float] | None = None,
    ) -> geopandas.GeoDataFrame:
        """Read the substructure table with each centroid as a point.

        Parameters
        ----------
        level, min_area, decomposable, bbox
            Filters, as in `substructures`.
        """
        from livingness.query import tables

        substructure_filter = _create_filter(level, min_area, decomposable, bbox)
        return tables.query_centroids(self.store, substructure_filter, True).to_frame().set_index("id")

    def chain(self, lon: float, lat: float) -> pandas.DataFrame:
        """Read the substructures that contain a location, from level 1 down, indexed by id. There may be none.

        Parameters
        ----------
        lon, lat : float
            In degrees.

        Raises
        ------
        InputError
            If the raster has no CRS, or the location is outside it.
        """
        row, col = self.store.georef.lonlat_to_rowcol(lon, lat)
        return self.chain_at_pixel(float(row), float(col))

    def chain_at_pixel(self, row: float, col: float) -> pandas.DataFrame:
        """Read the same table as `chain` for a pixel, which needs no CRS.

        Parameters
        ----------
        row, col : float
            Counted from 0, and rounded to the nearest pixel.
        """
        from livingness.query import hierarchy, tables

        ids = hierarchy.find_ids_at_pixel(self.store, row, col)
        return tables.read_substructure_frame(self.store, ids).set_index("id")

    @_reject_unknown_filters
    def plot(
        self,
        ax: Axes | None = None,
        *,
        level: int | Sequence[int] | None = None,
        min_area: int | None = None,
        decomposable: bool = False,
        bbox: Sequence[float] | None = None,
    ) -> Axes:
        """Draw the map of levels or, for a series, LR by step, and return the axes.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, the axes of a new figure.
        level, min_area, decomposable, bbox
            Filters, as in `mask`.
        """
        from livingness.rendering.plots import plot_result

        return plot_result(self.store, _create_filter(level, min_area, decomposable, bbox), ax)

    @_reject_unknown_filters
    def export(
        self,
        target: str | os.PathLike[str],
        what: str | None = None,
        *,
        overwrite: bool = False,
        level: int | Sequence[int] | None = None,
        min_area: int | None = None,
        decomposable: bool = False,
        bbox: Sequence[float] | None = None,
    ) -> Path:
        """Write a file as `livingness export` does, and return its path.

        Parameters
        ----------
        target : str or path-like
            A local path. Its suffix selects the format.
        what : str, optional
            The content, such as "depth" or "centroids". The default depends on the format.
        overwrite : bool
            Replace `target` if it exists.
        level, min_area, decomposable, bbox
            Filters, as in `substructures`. `bbox` crops a raster.

        Raises
        ------
        InputError
            If the format cannot hold `what`, a filter does not apply to it, or `target` may not be written.
        """
        from livingness.export.formats import export_content

        return export_content(self.store, target, what, _create_filter(level, min_area, decomposable, bbox), overwrite)

    def report(self, target: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the page that `livingness report` writes, and return its path.

        Parameters
        ----------
        target : str or path-like
            A local path that ends in .html.
        overwrite : bool
            Replace `target` if it exists.
        """
        from livingness.report import write_report

        return write_report(self.store, target, overwrite)

    def cities(
        self,
        places: str | os.PathLike[str] | pandas.DataFrame | None = None,
        *,
        name: str | None = None,
        population: str | None = None,
    ) -> pandas.DataFrame:
        """Find the natural city of each place, and store the names. A series is analyzed step by step.

        Parameters
        ----------
        places : str, path-like, DataFrame or GeoDataFrame, optional
            A point file, or a table with `lon` and `lat`. By default GeoNames' places, from the extra `geonames`.
        name, population : str, optional
            The fields of `places` that hold them. By default, the fields with these names, in any case.

        Returns
        -------
        pandas.DataFrame
            One row for each place, in order of `rank`: its city's `id`, `status`, `truncated`, scores and measures.

        Raises
        ------
        InputError
            If `places` is invalid or has no point on the raster, or the store lacks pixels or a CRS, or is read-only.
        """
        from livingness.analyses.cities import find_cities
        from livingness.sources.places import read_places

        return find_cities(self.store, read_places(places, name, population))

    def change(
        self,
        later: Result | str | os.PathLike[str] | None = None,
        *,
        level: int = 1,
        min_area: int = 1,
        progress: Callable[[str, int, int], None] = _ignore_progress,
    ) -> pandas.DataFrame:
        """Link the natural cities of consecutive steps, or of this result and `later`. The later result stores them.

        Parameters
        ----------
        later : Result, str or path-like, optional
            A single result on the same grid, or its store. Omit it for a series.
        level, min_area : int
            The cities are the substructures of this level that have at least this many pixels.
        progress : callable, optional
            Called with a title, the number of chunks compared and their total.

        Returns
        -------
        pandas.DataFrame
            One row for each pair: `born`, `died`, `merged`, `split` and growth. `table` reads "tracks" and "links".

        Raises
        ------
        InputError
            If the results are on different grids or lack pixels, or the later one is read-only.
        """
        from livingness.analyses.change import track_change

        later_store = None if later is None else (later if isinstance(later, Result) else open(later)).store
        return track_change(self.store, later_store, level=level, min_area=min_area, progress=progress)

    @property
    def change_map(self) -> xarray.DataArray:
        """The map that `change` stored, or the last of a series. Its `flag_meanings` name the values. Lazy."""
        from livingness.query.change_map import CHANGE_GROUP, select_change_step
        from livingness.query.datasets import open_dataset

        self.store.reload()
        return open_dataset(select_change_step(self.store), CHANGE_GROUP)["map"]

    def fit(
        self,
        *,
        level: int | None = None,
        samples: int = 1000,
        seed: int = 0,
        progress: Callable[[str, int, int], None] = _ignore_progress,
    ) -> pandas.DataFrame:
        """Fit discrete power laws to the substructures' areas in pixels, and store them.

        Parameters
        ----------
        level : int, optional
            Fit only this level. By default, each level is fitted.
        samples : int
            The number of bootstrap samples for each `p_value`. With 0 there is no test.
        seed : int
            Non-negative random seed. The same areas, `samples` and seed give the same `p_value`.
        progress : callable, optional
            Called with a title, the number of finished fits and their total.

        Returns
        -------
        pandas.DataFrame
            One row for each step, `zone` and `level`, with the fields of `PowerLawFit`. The whole raster has no `zone`.

        Raises
        ------
        InputError
            If an argument is out of range, or the store has no substructures or is read-only.
        """
        from livingness.analyses.fits import fit_areas

        return fit_areas(self.store, level=level, samples=samples, seed=seed, progress=progress)

    def sum(
        self,
        raster: Any,
        *,
        name: str,
        variable: str | None = None,
        band: int | None = None,
        time: str | None = None,
        member: str | None = None,
        nodata: float | Sequence[float] | None = None,
        crs: str | None = None,
        progress: Callable[[str, int, int], None] = _ignore_progress,
    ) -> pandas.DataFrame:
        """Sum a raster of counts over every substructure and zone. Their tables then have the column `NAME_sum`.

        Parameters
        ----------
        raster : str, path-like, list of them, or xarray.DataArray
            On any grid. Each pixel is divided by area. For a series, a path may contain a key, such as "{year}".
        name : str
            Such as "population". An earlier sum of this name is replaced.
        variable, band, time, member, nodata, crs
            As in `livingness.score`. Invalid pixels count as 0.
        progress : callable, optional
            Called with a title, the number of chunks summed and their total.

        Returns
        -------
        pandas.DataFrame
            One row for each step: the `total` on the result's grid, its `valid_total` and its `substructure_total`.

        Raises
        ------
        InputError
            If `raster` cannot be read or does not overlap the result, or the store has no pixels or is read-only.
        """
        from livingness.analyses.sums import sum_raster
        from livingness.sources.counts import open_count_raster

        keys = {"variable": variable, "band": band, "time": time, "member": member, "nodata": nodata, "crs": crs}
        return sum_raster(self.store, partial(open_count_raster, raster, keys), name=name, progress=progress)

    @_reject_unknown_filters
    def table(
        self,
        what: str,
        *,
        geometry: bool = False,
        level: int | Sequence[int] | None = None,
        min_area: int | None = None,
        decomposable: bool = False,
        bbox: Sequence[float] | None = None,
    ) -> pandas.DataFrame:
        """Read a table that an analysis has stored, without running it again.

        Parameters
        ----------
        what : str
            The name that `export` takes, such as "cities", "tracks", "links" or "fits".
        geometry : bool
            Return a GeoDataFrame.
        level, min_area, decomposable, bbox
            Filters, as in `substructures`.

        Raises
        ------
        InputError
            If `what` is unknown, its analysis has not run, or it lacks geometry or does not support a filter.
        """
        queries = registry.get_table_queries()
        if what not in queries:
            raise InputError(f"There is no table {what!r}. The tables are {format_list(queries, 20)}.")
        return queries[what](self.store, _create_filter(level, min_area, decomposable, bbox), geometry).to_frame()

    def pyramid(self) -> list[int]:
        """Store reduced copies of `depth` for the viewer and GDAL, in each step, unless the store has them.

        Returns
        -------
        list of int
            The side of a cell of each copy, in pixels.
        """
        from livingness.analyses.pyramid import build_pyramid

        return build_pyramid(self.store)

    def explore(self, *, port: int | None = None) -> Viewer:
        """Start the map of `livingness view` in the background. A notebook displays the return value as that map.

        Parameters
        ----------
        port : int, optional
            A port of 127.0.0.1. By default, a free one.

        Returns
        -------
        Viewer
            Its `url` is the address of the map, and `close()` stops it.

        Raises
        ------
        InputError
            If `port` is in use, or the store was replaced.
        """
        from livingness.viewer import Viewer

        def open_input(store: Store, resolve_path: Callable[[str], str]) -> StoredInput:
            from livingness.engine.stored_input import open_stored_input  # The first map does not need GDAL.

            return open_stored_input(store, resolve_path)

        return Viewer(self.store, open_input, port)

    def upwrite(self) -> SubstructureMoments:
        """Describe every substructure by its moments, and store the signatures of the decomposable ones.

        Returns
        -------
        SubstructureMoments
            The named tuple (`points`, `ids`, `signatures`).
        """
        from livingness.analyses.signatures import store_signatures

        return store_signatures(self.store)

    def similar(
        self,
        lon: float | str | None = None,
        lat: float | None = None,
        *,
        name: str | None = None,
        id: int | None = None,
        level: int | None = None,
        count: int = 10,
        any_size: bool = False,
    ) -> SimilarityResult:
        """Find the decomposable substructures whose signatures are nearest to that of one. Nothing is written.

        Parameters
        ----------
        lon, lat : float, optional
            In degrees. The query is the deepest decomposable substructure that contains this location.
            A string as `lon` is taken as `name`.
        name : str, optional
            Instead of a location: the natural city of this place, from `cities`. It then stands for `id`.
        id : int, optional
            Instead of a location: this substructure, or its parent if it is not decomposable.
        level : int, optional
            Use the query's ancestor at this level.
        count : int
            Maximum number of matches. The query's ancestors and descendants are excluded.
        any_size : bool
            Compare shapes regardless of size.

        Returns
        -------
        SimilarityResult
            The named tuple (`place`, `matches`).

        Raises
        ------
        InputError
            Unless exactly one of a location, `name` and `id` is given, or if it selects no decomposable substructure.
        """
        from livingness.analyses.similarity import find_similar

        if isinstance(lon, str):
            lon, name = None, lon
        return find_similar(self.store, lon, lat, name=name, id=id, level=level, count=count, any_size=any_size)

    def corridors(
        self, *, level: int = 1, bbox: Sequence[float] | None = None, radius: float = 6, min_strength: float = 13
    ) -> geopandas.GeoDataFrame:
        """Find lit roads, coasts and valleys, and store them as lines.

        Parameters
        ----------
        level : int
            Search the substructures of this level.
        bbox : sequence of float, optional
            West, south, east and north, in degrees. By default, the whole raster. Up to 150 million pixels.
        radius : float
            Ball radius in pixels, from 3 to 32. It suits strips up to about three radii wide.
        min_strength : float
            Drop weaker lines. Blurred noise seldom reaches the default, and 0 keeps every line.

        Returns
        -------
        geopandas.GeoDataFrame
            The lines, longest first, with `length_km`, `length` (pixels without a CRS), `bearing` and `strength`.

        Raises
        ------
        InputError
            If an argument is out of range, or the store has no pixels or is read-only.
        """
        from livingness.analyses.corridors import find_corridors

        return find_corridors(self.store, level=level, bbox=bbox, radius=radius, min_strength=min_strength)

    def skeleton(
        self,
        nodes: int | None = None,
        *,
        weight: Literal["light", "LR"] = "light",
        min_lit: float = 0.75,
        seed: int = 0,
    ) -> networkx.Graph:
        """Train a growing neural gas on the centroids, and store its graph.

        Parameters
        ----------
        nodes : int, optional
            From 2 to 10,000. By default 500, or a tenth of the centroids if that is fewer.
        weight : {"light", "LR"}
            Weight each centroid by its substructure's light minus its children's, or by its share of LR.
        min_lit : float
            The graph has only the edges of which this share lies in substructures. 0 keeps all.
        seed : int
            Non-negative random seed. The same store and arguments give the same graph.

        Returns
        -------
        networkx.Graph
            Nodes have `x`, `y`, `S` and `LR`. Edges have `lit_share`, and `length` in km (pixels without a CRS).

        Raises
        ------
        InputError
            If an argument is out of range, or the store has no substructures or is read-only.
        """
        from livingness.analyses.skeleton import learn_skeleton

        return learn_skeleton(self.store, nodes, weight=weight, min_lit=min_lit, seed=seed)

    def wayfind(self) -> Wayfinding:
        """Read the analysis that `livingness wayfind` stored. Raise `InputError` if there is none."""
        from livingness.analyses.wayfinding import read_wayfinding

        return read_wayfinding(self.store)

    def route(
        self,
        stops: str | os.PathLike[str] | pandas.DataFrame | None = None,
        *,
        name: str | None = None,
        count: int | None = None,
        open_path: bool = False,
        bbox: Sequence[float] | None = None,
        seed: int = 0,
        progress: Callable[[str, int, int], None] = _ignore_progress,
    ) -> Route:
        """Find a short route through stops, on a plan's visibility graph or on a cost surface, and store it.

        Parameters
        ----------
        stops : str, path-like or pandas.DataFrame, optional
            From 2 to 1,000 points, or a table with `lon` and `lat` or `x` and `y`. By default, the most living cities.
        name : str, optional
            The field that names the stops. By default `name`, `stop`, `label` or `id`, or else the row number.
        count : int, optional
            Without `stops`, the number of cities: 20 by default.
        open_path : bool
            Start at the first stop and end at any other, instead of returning.
        bbox : sequence of float, optional
            West, south, east and north, in degrees. The route stays inside. Up to 150 million pixels.
        seed : int
            Non-negative random seed. The same store and arguments give the same route.
        progress : callable, optional
            Called with a stage's title, the amount done and the total.

        Raises
        ------
        InputError
            If a stop cannot be reached, an argument is out of range, or the store has no pixels or is read-only.
        """
        from livingness.analyses.routing import find_route
        from livingness.analyses.stops import Stops
        from livingness.sources.stops import read_stops

        points = None if stops is None else Stops(*read_stops(stops, name))
        return find_route(self.store, points, count=count, open_path=open_path, bbox=bbox, seed=seed, progress=progress)


def open(store: str | os.PathLike[str]) -> Result:
    """Open the result in a finished store.

    Parameters
    ----------
    store : str or path-like
        The directory or URL of a store, or of one step of a series.

    Raises
    ------
    InputError
        If there is no such store, or it is unfinished.
    """
    return Result(Store(Directory(os.fspath(store))))
