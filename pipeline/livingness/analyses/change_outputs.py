"""The terminal output, the exports and the report section of the analysis `change`."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import geopandas
import networkx
import numpy as np
import pandas
import shapely

from livingness.analyses.change_tables import GROWTH_COLUMNS, History, create_change_table, read_side
from livingness.analyses.outputs import MAX_TABLE_ROWS, CommandSummary, convert_to_records, refuse_geometry
from livingness.analyses.steps import label_steps
from livingness.errors import InputError
from livingness.query.change_map import CHANGE_CATEGORIES, CHANGE_GROUP, query_change_map, sample_change_map
from livingness.query.filters import SubstructureFilter
from livingness.query.polygons import PolygonTracer
from livingness.query.substructures import split_ids_by_chunk
from livingness.query.tables import MAX_EDGE_PIXELS, GeometryUnavailableError, TableStream, filter_frame
from livingness.rendering.formatting import format_status
from livingness.rendering.sections import Chart, RasterLayer, Section, Table
from livingness.store.reader import Store

MAX_GRAPH_NODES = 1_000_000
MAX_MAP_SIDE = 2560
_EVENTS = ("born", "died", "merged", "split")
_GROWTH_HEADERS = dict(zip(GROWTH_COLUMNS.values(), ("Area growth", "Light growth", "LR growth"), strict=True))


def _format_growth(table: pandas.DataFrame) -> dict[str, list[str | None]]:
    return {
        header: [None if np.isnan(growth) else f"{growth:+.1%}" for growth in table[name]]
        for name, header in _GROWTH_HEADERS.items()
    }


def _get_display_columns(table: pandas.DataFrame) -> dict[str, list]:
    headers = {"earlier": "From", "later": "To", "earlier_count": "Cities before", "later_count": "After"}
    headers |= {event: event.capitalize() for event in _EVENTS}
    columns = {header: table[name].tolist() for name, header in headers.items()}
    columns["Unobserved"] = (table["earlier_unobserved"] + table["later_unobserved"]).tolist()
    remarks = [
        "; ".join(
            f"{row[side]}: {format_status(row[f'{side}_status'])}"
            for side in ("earlier", "later")
            if row[f"{side}_status"] != "scored"
        )
        for row in table.to_dict("records")
    ]
    return columns | _format_growth(table) | ({"Remarks": remarks} if any(remarks) else {})


def summarize_change(store: Store, table: pandas.DataFrame) -> CommandSummary:
    """Return the output of `livingness change`."""
    columns = _get_display_columns(table)
    text = "A result that is not decomposable has no cities, so all die before it and are born after it."
    has_undecomposable = table[["earlier_status", "later_status"]].eq("not_decomposable").any(axis=None)
    rows = list(zip(*columns.values(), strict=True))
    json_fields = {"changes": convert_to_records(table)}
    return CommandSummary(json_fields, text * bool(has_undecomposable), list(columns), rows, table.attrs["location"])


def create_change_section(store: Store) -> Section:
    """Return the report's section: the map of the last comparison, the events of all, and the largest cities."""
    history = History.from_store(store)
    last, changes = history.comparisons[-1], create_change_table(history.comparisons)
    attrs = last.get_group_attrs(CHANGE_GROUP)
    cell_size = -(-max(last.georef.shape) // MAX_MAP_SIDE)
    categories = sample_change_map(query_change_map(last, SubstructureFilter()), cell_size)
    text = (
        f"Here a city is a substructure of level {attrs['level']} with {attrs['min_area']:,} or more pixels, and two "
        "are linked if they share a pixel. A later city with no link is born, and one with several is merged. "
        f"An earlier city with no link died, and one with several split. The map compares {attrs['earlier']} with "
        f"{attrs['later']}."
    )
    if cell_size > 1:
        text += f" It shows one pixel of every {cell_size} x {cell_size}: the GeoTIFF export has all."
    if last.attrs["job"]["method"].get("root_threshold") is None:
        text += " A change of the mean alone makes cities appear and vanish: method.root_threshold prevents that."
    cities = deque(history.iter_track_tables(), maxlen=1)[0].nlargest(MAX_TABLE_ROWS, "area")
    rows = convert_to_records(cities)
    columns = {"Track": [str(row["track"]) for row in rows]}
    headers = {"name": "Name", "origin": "Origin", "area": "Pixels", "ground_area": "km²", "LR": "LR"}
    columns |= {header: [row[name] for row in rows] for name, header in headers.items() if name in cities}
    points = shapely.points(cities[["x", "y"]].to_numpy())
    tables = [
        Table(_get_display_columns(changes), title="Events, and growth of all cities together"),
        Table(columns | _format_growth(cities), points, f"The largest cities of {attrs['later']}"),
    ]
    layer = RasterLayer(categories, cell_size, dict(CHANGE_CATEGORIES.values()))
    return Section("Change", text, [layer], tables, [_render_event_chart(changes)] if len(changes) > 1 else [])


def _render_event_chart(changes: pandas.DataFrame) -> Chart:
    from livingness.rendering.charts import create_chart, create_number_formatter, encode_svg_url

    is_scored = (changes["earlier_status"] == "scored") & (changes["later_status"] == "scored")
    colors = ("#009e73", "#d55e00", "#0072b2", "#cc79a7")
    with create_chart(5.4, 2.7) as figure:
        axes = figure.subplots()
        for event, color in zip(_EVENTS, colors, strict=True):
            axes.plot(changes[event].where(is_scored).to_numpy(float), "o-", color=color, markersize=3, label=event)
        label_steps(axes, changes["later"].tolist())
        axes.set(ylabel="cities", ylim=0)
        axes.yaxis.set_major_formatter(create_number_formatter())
        figure.legend(loc="outside right center", frameon=False)
        caption = "Since the previous step. A pair with a result that is not scored is omitted."
        return Chart("Events by step", encode_svg_url(figure), caption, is_wide=True)


def query_changes(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return the table that `livingness change` prints."""
    refuse_geometry("changes", geometry)
    return filter_frame("changes", create_change_table(History.from_store(store).comparisons), selection, False)


def _read_links(comparison: Store) -> pandas.DataFrame:
    attrs = comparison.get_group_attrs(CHANGE_GROUP)
    links = read_side(comparison, "link", "earlier_id", "later_id", "area")
    table = {"earlier": attrs["earlier"], "later": attrs["later"]}
    for side in ("earlier", "later"):
        ids, cities = links[f"{side}_id"], read_side(comparison, side, "id", "track")
        table |= {f"{side}_id": ids, f"{side}_track": cities["track"][np.searchsorted(cities["id"], ids)]}
    return pandas.DataFrame(table | {"shared_area": links["area"]}).astype({"earlier": "str", "later": "str"})


def query_links(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return one row for each pair of cities that share pixels."""
    refuse_geometry("links", geometry)
    selection.validate_supported("links")
    comparisons = History.from_store(store).comparisons
    row_count = sum(comparison.open_array(CHANGE_GROUP, "link_area").shape[0] for comparison in comparisons)
    return TableStream(row_count, map(_read_links, comparisons))


def query_tracks(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return one row for each city and step. As in the substructure table, `bbox` selects by centroid."""
    history = History.from_store(store)
    georef = history.comparisons[-1].georef

    def iter_tables() -> Iterator[pandas.DataFrame]:
        for table in history.iter_track_tables():
            if selection.bbox:
                points = geopandas.points_from_xy(table["x"], table["y"], crs=georef.known_crs)
                table = geopandas.GeoDataFrame(table, geometry=points)
            yield from filter_frame("tracks", table, selection, False).batches

    row_count = sum(map(len, iter_tables()))
    if not geometry:
        return TableStream(row_count, iter_tables())
    if history.first is None:
        path = history.comparisons[0].get_group_attrs(CHANGE_GROUP)["earlier_path"]
        raise GeometryUnavailableError(
            f"The earlier cities' outlines are in {path}, relative to {history.comparisons[0].directory}, which has "
            "been moved or replaced. Run `livingness change` again, or export the tracks as a table."
        )
    results = [history.first, *history.comparisons]

    def iter_polygon_batches() -> Iterator[pandas.DataFrame]:
        for result, table in zip(results, iter_tables(), strict=True):
            tracer, start = PolygonTracer(result), 0
            for ids in split_ids_by_chunk(table["id"].to_numpy()):
                yield geopandas.GeoDataFrame(table[start : start + len(ids)], geometry=tracer.trace_polygons(ids))
                start += len(ids)

    has_parts = any(result.attrs["job"]["method"]["connectivity"] == 8 for result in results)
    max_edge_length = MAX_EDGE_PIXELS * abs(georef.affine.determinant) ** 0.5
    return TableStream(row_count, iter_polygon_batches(), "MultiPolygon" if has_parts else "Polygon", max_edge_length)


def read_change_graph(store: Store) -> networkx.DiGraph:
    """Return the cities as nodes, named `STEP_INDEX:ID`, and the links as edges from the earlier to the later."""
    history, graph = History.from_store(store), networkx.DiGraph()
    if (node_count := sum(map(len, history.iter_track_tables()))) > MAX_GRAPH_NODES:
        raise InputError(
            f"The graph of change has {node_count:,} nodes, and the limit is {MAX_GRAPH_NODES:,}. "
            "Run `livingness change` with a larger --min-area, or export tracks and links as tables."
        )
    for index, table in enumerate(history.iter_track_tables()):
        rows = table.astype({"LR": float}).rename(columns={"id": "substructure"}).to_dict("records")
        graph.add_nodes_from((f"{index}:{row['substructure']}", row) for row in rows)
    for (earlier_index, later_index), comparison in zip(
        pairwise(range(len(history.results))), history.comparisons, strict=True
    ):
        links = read_side(comparison, "link", "earlier_id", "later_id", "area")
        for earlier_id, later_id, area in zip(*(column.tolist() for column in links.values()), strict=True):
            graph.add_edge(f"{earlier_index}:{earlier_id}", f"{later_index}:{later_id}", shared_area=area)
    return graph
