"""The table, the terminal output, the exports and the report section of the stored natural cities."""

import geopandas
import numpy as np
import pandas

from livingness.analyses.outputs import CommandSummary, convert_to_records
from livingness.analyses.steps import read_step_tables, select_last_step
from livingness.query.annotations import get_sum_column, list_sum_names
from livingness.query.filters import SubstructureFilter
from livingness.query.names import CITY_GROUP
from livingness.query.polygons import PolygonTracer
from livingness.query.substructures import split_ids_by_chunk
from livingness.query.tables import MAX_EDGE_PIXELS, TableStream, filter_frame, read_substructure_frame
from livingness.rendering.sections import Section, Table
from livingness.store.reader import Store

MAX_LISTED_CITIES = 30
MAX_REPORTED_CITIES = 60
_SCORE_COLUMNS = ("LR", "small_share", "S", "D", "I")
_MEASURE_COLUMNS = ("level", "area", "ground_area", "light_sum", "light_mean", "children", "hierarchy")


def read_city_table(store: Store) -> pandas.DataFrame:
    """Return one row for each place and step: the ranked cities first, and then the others by population."""
    return read_step_tables(store, CITY_GROUP, _read_step_table)


def _read_step_table(store: Store) -> pandas.DataFrame:
    columns = store.read_columns(CITY_GROUP)
    places, ids = pandas.DataFrame(columns | {"name": columns["name"].tolist()}), columns["id"]
    cities = pandas.concat(read_substructure_frame(store, batch) for batch in split_ids_by_chunk(np.sort(ids[ids > 0])))
    score_names = [name for name in _SCORE_COLUMNS if name in cities]
    names = [*score_names, *_MEASURE_COLUMNS, *map(get_sum_column, list_sum_names(store))]
    integer_dtypes = {name: "Int64" for name in ("id", *names) if cities[name].dtype.kind in "iu"}
    is_scored = np.isin(ids, cities["id"][cities["decomposable"]])
    table = cities.set_index("id", drop=False)[["id", *names]].astype(integer_dtypes).reindex(ids)
    table = table.reset_index(drop=True)
    table.loc[~is_scored, score_names] = None
    status = np.select([is_scored, ids > 0, columns["outside"]], ["scored", "not_decomposable", "outside"], "no_city")
    rank = table["LR"].mask(places["truncated"]).rank(method="min", ascending=False).astype("Int64")
    leading_columns = {"name": places["name"], "rank": rank, "status": status, "truncated": places["truncated"]}
    table = pandas.concat([pandas.DataFrame(leading_columns), table, places[["population", "lon", "lat"]]], axis=1)
    return table.sort_values("rank", kind="stable", ignore_index=True)


def _trace_cities(store: Store, ids: pandas.Series) -> geopandas.GeoSeries:
    """Return the outline of each of the distinct `ids`, with the index of `ids`."""
    ids = ids.astype(np.uint32).sort_values()
    return geopandas.GeoSeries(PolygonTracer(store).trace_polygons(ids.to_numpy()), ids.index)


def query_cities(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return the table of cities. With `geometry` or a filter, the places that have no city are omitted."""
    crs = select_last_step(store, CITY_GROUP)[1].georef.crs

    def read_table(step: Store) -> pandas.DataFrame:
        table = _read_step_table(step)
        if geometry or selection.active_names:
            table = table[table["id"].notna()]
        if geometry or selection.bbox:
            table = geopandas.GeoDataFrame(table, geometry=_trace_cities(step, table["id"])).to_crs(crs)
        return table

    table = read_step_tables(store, CITY_GROUP, read_table)
    if selection.decomposable:
        table["decomposable"] = table["status"] == "scored"
    stream = filter_frame("cities", table, selection, geometry)
    pixel_side = abs(select_last_step(store, CITY_GROUP)[1].georef.affine.determinant) ** 0.5
    return TableStream(stream.row_count, stream.batches, stream.geometry_type, MAX_EDGE_PIXELS * pixel_side)


def _describe_cities(label: str, store: Store, table: pandas.DataFrame) -> str:
    counts = table["status"].value_counts()
    outside_text = f" Outside the raster: {counts['outside']:,}." if "outside" in counts else ""
    return (
        f"{label and f'Step {label}: '}{table['id'].count():,} of {len(table):,} places have a natural city. "
        f"Ranked by LR: {table['rank'].count():,}. Not decomposable: {counts.get('not_decomposable', 0):,}. "
        f"Truncated by the edge of the data, and so not ranked: {table['truncated'].sum():,}.{outside_text} "
        f"Places: {store.get_group_attrs(CITY_GROUP)['source']}."
    )


def _get_display_columns(table: pandas.DataFrame) -> dict[str, list]:
    rows = convert_to_records(table)
    headers = {"name": "Name", "rank": "Rank", "LR": "LR", "small_share": "≤4 px", "level": "Level"}
    headers |= {"ground_area": "km²", "light_sum": "Light", "population": "Population"}
    columns = {header: [row[name] for row in rows] for name, header in headers.items() if name in table}
    if shares := columns.get(headers["small_share"]):
        shares[:] = [None if share is None else f"{share:.0%}" for share in shares]
    remarks = [(row["status"] != "scored" and row["status"], row["truncated"] and "truncated") for row in rows]
    return columns | {
        "Id": [row["id"] and str(row["id"]) for row in rows],
        "Remarks": [", ".join(filter(None, parts)).replace("_", " ") for parts in remarks],
    }


def summarize_cities(store: Store, table: pandas.DataFrame) -> CommandSummary:
    """Return the output of `livingness cities`. For a series, the text describes one step."""
    label, step = select_last_step(store, CITY_GROUP)
    step_table = table[table["step"] == label] if store.is_series else table
    columns, text = _get_display_columns(step_table[:MAX_LISTED_CITIES]), _describe_cities(label, step, step_table)
    if len(table) > MAX_LISTED_CITIES or store.is_series:
        text += f"\nFor every row, use --json or `livingness export {store.directory} cities.csv --what cities`."
    json_fields = {"cities": convert_to_records(table), "source": step.get_group_attrs(CITY_GROUP)["source"]}
    return CommandSummary(json_fields, text, list(columns), list(zip(*columns.values(), strict=True)))


def create_city_section(store: Store) -> Section:
    """Return the report's section: the table of the first cities."""
    label, step = select_last_step(store, CITY_GROUP)
    table = _read_step_table(step)
    cities = table[table["id"].notna()][:MAX_REPORTED_CITIES]
    text = (
        "A place's natural city is the shallowest substructure that contains it and no rival: no more populous place, "
        f"and none with a quarter of its population more than 30 km away. {_describe_cities(label, step, table)} "
        f"The table has the first {len(cities):,}."
    )
    ids = cities["id"].to_numpy(int)
    return Section("Named cities", text, tables=[Table(_get_display_columns(cities), substructure_ids=ids)])
