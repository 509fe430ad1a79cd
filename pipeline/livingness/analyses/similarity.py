"""The `similar` analysis: a nearest-neighbor search among the signatures of decomposable substructures."""

from typing import Any, NamedTuple

import numpy as np

from livingness.analyses.moments import PIXEL_VARIANCE, unpack_moments
from livingness.analyses.outputs import CommandSummary
from livingness.analyses.signatures import load_signatures
from livingness.errors import InputError, format_list
from livingness.geo.geodesy import compute_lengths_and_bearings, has_geodetic_crs
from livingness.geo.georeference import Georeference
from livingness.query.hierarchy import find_ids_at_pixel, find_subtree_mask, read_ancestor_ids
from livingness.query.names import find_city_id, has_names, read_names
from livingness.store.reader import Store

LENGTH_EXPONENTS = np.array([2, 1, 1, 2, 2, 2])
"""The power of length in each element of a moment vector in R^6."""
MIN_RELATIVE_DEVIATION = 0.05
"""Relative to the mean child's size. It is added to each standard deviation, to keep the logarithms finite."""
CORRELATION_WEIGHT = 0.5
"""The 15 correlations mostly encode the largest child's position, and would dominate the 13 other features."""
TABLE_COLUMNS = ("parent", "level", "area", "ground_area", "row", "col", "children", "LR")
_Columns = dict[str, np.ndarray]


class SimilarityResult(NamedTuple):
    """The result of a similarity search.

    Attributes
    ----------
    place : dict
        The query substructure: `id`, `parent`, `level`, `area`, `ground_area`, `row`, `col`, `children`, `LR`, `lon`
        and `lat`. A value that needs a CRS is None without one.
        There is also `small_share` if the store has it and, after `cities`, `name`, which may be None.
    matches : list of dict
        The same keys and `distance`, in ascending order of distance.
    """

    place: dict[str, Any]
    matches: list[dict[str, Any]]


def compute_features(signatures: np.ndarray, area: np.ndarray, centroids: np.ndarray, any_size: bool) -> np.ndarray:
    """Convert signatures to 28 features that are invariant to translation, and to scale if `any_size`.

    Moments have heavy tails and mixed units, so magnitudes become logarithms and the rest become ratios.
    """
    child_count, mean, covariance = unpack_moments(signatures)
    side = np.sqrt(area)[:, None]
    unit = side if any_size else 1.0
    mean_variances = mean[:, [3, 5]] + PIXEL_VARIANCE
    min_deviations = MIN_RELATIVE_DEVIATION * np.sqrt(mean[:, :1]) ** LENGTH_EXPONENTS
    deviations = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)) + min_deviations
    i, j = np.triu_indices(len(LENGTH_EXPONENTS), 1)
    return np.column_stack(
        [
            np.log(child_count),
            np.log(np.column_stack([mean[:, 0], mean_variances]) / unit**2) / 2,
            (mean[:, 1:3] - centroids) / side,
            mean[:, 4] / np.sqrt(mean_variances.prod(axis=1)),
            np.log(deviations / unit**LENGTH_EXPONENTS) / LENGTH_EXPONENTS,
            CORRELATION_WEIGHT * covariance[:, i, j] / (deviations[:, i] * deviations[:, j]),
        ]
    )


def find_similar(
    store: Store,
    lon: float | None = None,
    lat: float | None = None,
    *,
    name: str | None = None,
    id: int | None = None,
    level: int | None = None,
    count: int = 10,
    any_size: bool = False,
) -> SimilarityResult:
    """Find the `count` nearest signatures to that of one substructure, without writing. See `Result.similar`."""
    if (lon is None) != (lat is None) or [lon, name, id].count(None) != 2:
        raise InputError(
            "Name one place: by longitude and latitude (--at LON LAT), by name (--at NAME), "
            "or by a substructure's id (--id)."
        )
    if count < 1:
        raise InputError(f"count: it should be at least 1, but is {count}.")
    store.reload()
    if name is not None:
        id = find_city_id(store, name)
    ids, signatures = load_signatures(store)
    if not len(ids):
        raise InputError(f"{store.directory.url} has no decomposable substructure, so it has no signatures to compare.")
    # One column at a time, because the whole table is far larger than its decomposable rows.
    table = {"id": ids} | {name: store.read_columns("substructures", name)[name][ids - 1] for name in TABLE_COLUMNS}
    if "substructures/small_share" in store.chunk_reader.members:  # Earlier releases did not store it.
        table["small_share"] = store.read_columns("substructures", "small_share")["small_share"][ids - 1]
    centroids = np.column_stack([table["row"], table["col"]])
    if lon is not None and lat is not None:
        ancestor_rows = _find_rows_at_location(store, ids, centroids, lon, lat)
    else:
        ancestor_rows = _find_ancestor_rows(store, ids, id)
    query_row = _select_row_at_level(table, ancestor_rows, level)

    features = compute_features(signatures, table["area"], centroids, any_size)
    distances = np.linalg.norm(features - features[query_row], axis=1)
    overlaps_query = find_subtree_mask(store, int(ids[query_row]))[ids]
    overlaps_query[ancestor_rows] = True
    candidate_rows = np.flatnonzero(~overlaps_query)
    nearest_rows = candidate_rows[np.argsort(distances[candidate_rows], kind="stable")[:count]]
    georef = store.georef
    matches = [_describe_row(georef, table, row) | {"distance": float(distances[row])} for row in nearest_rows]
    query = _describe_row(georef, table, query_row)
    if has_names(store):
        for fields, city_name in zip(
            [query, *matches], read_names(store, ids[[query_row, *nearest_rows]]), strict=True
        ):
            fields["name"] = city_name or None
    return SimilarityResult(query, matches)


def _find_rows_at_location(store: Store, ids: np.ndarray, centroids: np.ndarray, lon: float, lat: float) -> np.ndarray:
    """Return the indices of those of `ids` that contain a location, from level 1 down."""
    georef = store.georef
    if not has_geodetic_crs(georef) or not store.has_group("pixels"):
        missing = "pixels" if has_geodetic_crs(georef) else "CRS"
        raise InputError(
            f"{store.directory.url} has no {missing}, so --at cannot be used. Name a substructure with --id."
        )
    if not (abs(lat) <= 90 and abs(lon) <= 360):
        raise InputError(f"{lon:g} {lat:g} is not a longitude and a latitude. Give the longitude first.")
    position = np.array(georef.lonlat_to_rowcol(lon, lat))
    rows = np.flatnonzero(np.isin(ids, find_ids_at_pixel(store, *position.tolist())))
    if len(rows):
        return rows
    distances, _ = compute_lengths_and_bearings(georef, np.broadcast_to(position, centroids.shape), centroids)
    nearest_row = int(np.nanargmin(distances))
    raise InputError(
        f"No decomposable substructure contains {lon:g} {lat:g}, and only those have a signature. "
        f"The nearest centroid is {distances[nearest_row]:,.0f} km away: select it with --id {ids[nearest_row]}."
    )


def _find_ancestor_rows(store: Store, ids: np.ndarray, substructure_id: int | None) -> np.ndarray:
    """Return the indices of those of `ids` that are `substructure_id` or its ancestors, from level 1 down."""
    if substructure_id is None or not 1 <= substructure_id <= (store.scores.S or 0):
        raise InputError(f"id: it should be from 1 to {store.scores.S}, but is {substructure_id}.")
    rows = np.flatnonzero(np.isin(ids, read_ancestor_ids(store, substructure_id)))
    if not len(rows):
        raise InputError(f"Substructure {substructure_id} is not decomposable and has no parent, so no signature.")
    return rows


def _select_row_at_level(table: _Columns, rows: np.ndarray, level: int | None) -> int:
    """Return the one of `rows` that is at `level`, or the last if `level` is None."""
    levels = table["level"][rows].tolist()
    if level is not None and level not in levels:
        raise InputError(f"level: this place has no signature at level {level}. Choose from {format_list(levels)}.")
    return int(rows[-1 if level is None else levels.index(level)])


def _describe_row(georef: Georeference, table: _Columns, row: int) -> dict[str, Any]:
    fields = {name: column[row].item() for name, column in table.items()}
    lon, lat = georef.to_lonlat(fields["row"], fields["col"]) if has_geodetic_crs(georef) else (np.nan, np.nan)
    fields |= {"lon": float(lon), "lat": float(lat)}
    return {name: value if np.isfinite(value) else None for name, value in fields.items()}


def summarize_matches(store: Store, result: SimilarityResult) -> CommandSummary:
    """Return the output of `livingness similar`."""

    def format_row(rank: str, fields: dict[str, Any]) -> list[Any]:
        location = [None if fields[name] is None else f"{fields[name]:.3f}" for name in ("lon", "lat")]
        measures = [fields[name] for name in ("level", "area", "ground_area", "children", "LR")]
        shares = [f"{fields['small_share']:.0%}"] if "small_share" in fields else []
        names = [fields["name"]] if "name" in fields else []
        return [rank, str(fields["id"]), *names, fields.get("distance"), *location, *measures, *shares]

    name_header = ["name"] if "name" in result.place else []
    header = ("", "id", *name_header, "distance", "lon", "lat", "level", "pixels", "km²", "children", "LR")
    header += ("≤4 px",) if "small_share" in result.place else ()
    match_rows = [format_row(str(rank), match) for rank, match in enumerate(result.matches, 1)]
    return CommandSummary(result._asdict(), "", header, [format_row("query", result.place), *match_rows])
