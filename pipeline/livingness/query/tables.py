"""A store's tables, with or without geometry, as streams of data frames.

Every `query_*` function takes a store, a filter and a `geometry` flag, and raises InputError if the store lacks the
table or the table does not support one of the filters.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import geopandas
import numpy as np
import pandas
import shapely

from livingness.concurrency import PREFETCH_BATCH_COUNT, map_with_prefetch
from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.geo.antimeridian import repeat_across_antimeridian, to_lonlat_geometries
from livingness.geo.bbox import create_bbox_polygon
from livingness.method.scores import SCORE_NAMES
from livingness.query.annotations import annotate_substructures, annotate_zones
from livingness.query.filters import FILTER_COLUMNS, SubstructureFilter
from livingness.query.job_paths import list_path_candidates
from livingness.query.polygons import PolygonTracer
from livingness.query.substructures import read_rows, split_ids_by_chunk
from livingness.store.reader import Store
from livingness.store.schema import INTEGER_ZONE_COLUMNS, LEVEL_COLUMNS, SUBSTRUCTURE_COLUMNS
from livingness.store.zone_order import compute_zone_order

MAX_EDGE_PIXELS = 16
"""Reprojection bends an edge of this length by far less than a pixel."""


class GeometryUnavailableError(InputError):
    """The rows of a table can be read, but their geometry cannot."""


@dataclass(frozen=True)
class TableStream:
    """A table as one or more `batches`, which can be iterated once."""

    row_count: int
    batches: Iterable[pandas.DataFrame]
    geometry_type: str | None = None
    """An OGC type name, "Unknown" for mixed types, or None for a table without geometry."""
    max_edge_length: float | None = None
    """In CRS units. Longer edges must be subdivided before reprojection."""
    tracer: PolygonTracer | None = None
    """If set, `batches` lack their geometry. Tracing is slow, so consumers run it on worker threads."""

    @classmethod
    def from_frame(cls, frame: pandas.DataFrame) -> TableStream:
        """Wrap `frame` as a single batch. A mix of a geometry type and its multi-part type counts as the latter."""
        if not isinstance(frame, geopandas.GeoDataFrame):
            return cls(len(frame), [frame])
        types = set(frame.geom_type.dropna())
        if len(types) == 2 and f"Multi{min(types, key=len)}" in types:
            types = {max(types, key=len)}
        return cls(len(frame), [frame], types.pop() if len(types) == 1 else "Unknown")

    def attach_geometry(self, batch: pandas.DataFrame) -> pandas.DataFrame:
        """Return `batch` with any geometry traced: a GeoDataFrame if `geometry_type` is set."""
        if self.tracer is None:
            return batch
        return geopandas.GeoDataFrame(batch, geometry=self.tracer.trace_polygons(batch["id"].to_numpy()))

    def to_frame(self) -> pandas.DataFrame:
        """Consume the batches and concatenate them, with any geometry."""
        with map_with_prefetch(self.attach_geometry, self.batches, PREFETCH_BATCH_COUNT) as frames:
            return pandas.concat(frames, ignore_index=True)


def read_substructure_frame(store: Store, ids: np.ndarray) -> pandas.DataFrame:
    """Return all columns of the substructures `ids`, with `lon` and `lat` added if the CRS is projected."""
    frame = pandas.DataFrame(read_rows(store, ids, *_list_stored_columns(store, "substructures", SUBSTRUCTURE_COLUMNS)))
    georef = store.georef
    if georef.crs and georef.projection.is_projected:
        frame["lon"], frame["lat"] = georef.to_lonlat(frame["row"].to_numpy(), frame["col"].to_numpy())
    return annotate_substructures(store, frame)


def _list_stored_columns(store: Store, group: str, names: Iterable[str]) -> list[str]:
    """Return `names` without the columns that `store` lacks because it is older. Raise `InputError` without `group`."""
    store.get_group_attrs(group)
    return [name for name in names if f"{group}/{name}" in store.chunk_reader.members]


def query_substructures(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return the matching substructures, with polygons if `geometry` is true.

    Raises GeometryUnavailableError if polygons are requested from a store without pixels.
    """
    ids = selection.select_ids(store)
    frames = (read_substructure_frame(store, batch) for batch in split_ids_by_chunk(ids))
    if not geometry:
        return TableStream(len(ids), frames)
    if not store.has_group("pixels"):
        raise GeometryUnavailableError(
            f"{store.directory} has no pixels to trace. Take centroids, or run with output.pixels: true."
        )
    tracer = PolygonTracer(store)
    pixel_side = abs(store.georef.affine.determinant) ** 0.5
    return TableStream(len(ids), frames, tracer.geometry_type, MAX_EDGE_PIXELS * pixel_side, tracer)


def query_centroids(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return the matching substructures, with their centroids as points if `geometry` is true."""
    table = query_substructures(store, selection, geometry=False)
    if not geometry:
        return table
    frames = (
        geopandas.GeoDataFrame(frame, geometry=geopandas.points_from_xy(frame["x"], frame["y"]), crs=store.georef.crs)
        for frame in table.batches
    )
    return TableStream(table.row_count, frames, "Point")


def query_levels(store: Store, selection: SubstructureFilter, geometry: bool = False) -> TableStream:
    """Return the level table of a result, or those of all steps of a series."""
    frames = {
        label: pandas.DataFrame(step.read_columns("levels", *_list_stored_columns(step, "levels", LEVEL_COLUMNS)))
        for label, step in get_steps(store).items()
    }
    return filter_frame("levels", concat_steps(store, frames), selection, geometry)


def query_series(store: Store, selection: SubstructureFilter, geometry: bool = False) -> TableStream:
    """Return the scores of each step of a series."""
    if not store.is_series:
        raise InputError(f"{store.directory} is not a series. Run a job that has series.")
    return filter_frame("series", _read_score_frame(store, "series"), selection, geometry)


def query_zones(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return the zone table of a result, or those of all steps of a series in the CRS of the first.

    The zones of each step are sorted by rank, as in `compute_zone_order`.

    Raises GeometryUnavailableError if `geometry` or `bbox` needs polygons from a store that is missing or replaced.
    """
    steps = get_steps(store)
    frames = {label: annotate_zones(step, _read_score_frame(step, "zones")) for label, step in steps.items()}
    if geometry or selection.bbox:
        geometries = {label: _read_zone_geometries(step, frames[label]) for label, step in steps.items()}
        crs = next(iter(geometries.values())).crs
        frames = {
            label: geopandas.GeoDataFrame(frame, geometry=geometries[label].to_crs(crs) if crs else geometries[label])
            for label, frame in frames.items()
        }
    for label, step in steps.items():
        order = compute_zone_order(step.read_columns("zones", "status", "rank", "coverage"))
        frames[label] = frames[label].take(order).reset_index(drop=True)
    return filter_frame("zones", concat_steps(store, frames), selection, geometry)


def filter_frame(
    table_name: str, frame: pandas.DataFrame, selection: SubstructureFilter, geometry: bool
) -> TableStream:
    """Return the rows of `frame` that match `selection`, without their geometry unless `geometry` is true.

    A row matches `bbox` if its geometry intersects it. Raises InputError, naming `table_name`, for a filter whose
    column `frame` lacks.
    """
    has_geometry = isinstance(frame, geopandas.GeoDataFrame)
    supported_names = [name for name, column in FILTER_COLUMNS.items() if column in frame] + ["bbox"] * has_geometry
    selection.validate_supported(table_name, *supported_names)
    is_match = selection.match_rows(frame, len(frame))
    if selection.bbox:
        polygons = repeat_across_antimeridian(create_bbox_polygon(selection.bbox))
        is_match &= shapely.intersects(polygons, to_lonlat_geometries(frame.geometry))
    frame = frame[is_match]
    return TableStream.from_frame(drop_geometry(frame) if has_geometry and not geometry else frame)


def query_with_optional_geometry(
    query: Callable[[Store, SubstructureFilter, bool], TableStream], store: Store, selection: SubstructureFilter
) -> TableStream:
    """Call `query` with geometry, and again without if it raises GeometryUnavailableError."""
    try:
        return query(store, selection, True)
    except GeometryUnavailableError:
        return query(store, selection, False)


def drop_geometry(frame: geopandas.GeoDataFrame) -> pandas.DataFrame:
    """Return `frame` as a plain DataFrame, without its geometry column."""
    return pandas.DataFrame(frame.drop(columns=frame.geometry.name))


def get_steps(store: Store) -> dict[str, Store]:
    """Return the steps of a series by label. A single result is one step with the empty label."""
    return store.steps or {"": store}


def concat_steps(store: Store, frames: dict[str, pandas.DataFrame]) -> pandas.DataFrame:
    """Concatenate the steps' `frames`, prepending `step` and each series key that is not already a column name."""
    if not store.is_series:
        return frames[""]
    combined = pandas.concat(frames.values(), ignore_index=True)
    names = ["step", *(name for name in store.get_group_attrs("series")["keys"] if name not in combined)]
    series = _read_score_frame(store, "series")
    row_counts = [len(frame) for frame in frames.values()]
    for index, name in enumerate(names):
        combined.insert(index, name, series[name].repeat(row_counts).array)
    return combined


def _read_score_frame(store: Store, group: str) -> pandas.DataFrame:
    """Read `group` with NA for every score but L of an unscored root, whose 0 would be plotted as a low score.

    Likewise, a zone that is scored at no offset has no range of LR or rank.
    """
    columns = store.read_columns(group)
    frame = pandas.DataFrame(
        {name: values.tolist() if values.dtype.kind == "T" else values for name, values in columns.items()}
    )
    series_keys = store.get_group_attrs(group).get("keys", ())
    frame = frame.astype({name: "Int64" for name in INTEGER_ZONE_COLUMNS if name in frame and name not in series_keys})
    if group == "zones" and "scored_share" in frame:
        frame.loc[frame["scored_share"] == 0, ["LR_mean", "LR_low", "LR_high", "rank_low", "rank_high"]] = pandas.NA
    frame.loc[frame["status"] != "scored", [name for name in SCORE_NAMES if name != "L"]] = pandas.NA
    return frame


def _read_zone_geometries(store: Store, zones: pandas.DataFrame) -> geopandas.GeoSeries:
    if stored_shapes := store.read_zone_shapes():
        geometries, crs = stored_shapes
        return geopandas.GeoSeries(geometries, crs=crs)
    # The zones are the substructures of another store, which alone has their pixels.
    zone_options = store.attrs["job"]["zones"]
    zone_filter = SubstructureFilter(level=(zone_options["level"],), min_area=zone_options["min_area"])
    ids = zones["zone"].to_numpy().astype(np.uint32)
    errors = []
    for path in list_path_candidates(store, zone_options["store"]):
        try:
            source = Store(Directory(path))
            has_equal_ids = np.array_equal(zone_filter.select_ids(source), ids)
            if not (has_equal_ids and _have_equal_centroids(source, ids, store, zones)):
                raise InputError("it now holds another result")
            tracer = PolygonTracer(source)
            break
        except InputError as error:
            errors.append(f"The zones' shapes are in {path}, but {str(error).rstrip('.')}.")
    else:
        raise GeometryUnavailableError(f"{errors[0]} Restore that store, or export the zones as a table.")
    polygons = np.concatenate([tracer.trace_polygons(batch) for batch in split_ids_by_chunk(ids)])
    return geopandas.GeoSeries(polygons, crs=source.georef.crs)


def _have_equal_centroids(source: Store, ids: np.ndarray, store: Store, zones: pandas.DataFrame) -> bool:
    """Compare to half a pixel, because two aligned grids may differ by rounding."""
    centroids = read_rows(source, ids, "x", "y")
    source_positions = store.georef.xy_to_rowcol(centroids["x"], centroids["y"])
    zone_positions = store.georef.xy_to_rowcol(zones["x"].to_numpy(), zones["y"].to_numpy())
    return np.allclose(source_positions, zone_positions, rtol=0, atol=0.5)
