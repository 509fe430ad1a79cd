"""The tables of stored comparisons. Each comparison is the group `change` of its later result."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas

from livingness.errors import InputError
from livingness.filesystem.directory import Directory
from livingness.filesystem.stored_paths import resolve_stored_path
from livingness.query.change_map import CHANGE_GROUP, select_change_step
from livingness.query.names import has_names, read_names
from livingness.query.substructures import read_rows
from livingness.store.reader import Store

ORIGINS = ("born", "continued", "merged", "split_off", "unobserved")
FATES = ("died", "continued", "split", "absorbed", "unobserved")
MEASURE_COLUMNS = ("area", "ground_area", "light_sum", "LR", "x", "y")
GROWTH_COLUMNS = {"area": "area_growth", "light_sum": "light_growth", "LR": "LR_growth"}


class History(NamedTuple):
    """Consecutive comparisons that share their tracks."""

    first: Store | None
    """The earlier result of the first comparison, or None if it has been moved or replaced."""
    comparisons: list[Store]

    @classmethod
    def from_store(cls, store: Store) -> History:
        """Follow the comparison of `store`, or the last of a series, back to the start of its tracks."""
        comparisons = [select_change_step(store)]
        while True:
            attrs = comparisons[0].get_group_attrs(CHANGE_GROUP)
            earlier = _open_earlier(store, comparisons[0])
            if not (earlier and earlier.has_group(CHANGE_GROUP)):
                return cls(earlier, comparisons)
            if earlier.get_group_attrs(CHANGE_GROUP)["lineage"] != attrs["earlier_lineage"]:
                return cls(earlier, comparisons)
            comparisons.insert(0, earlier)

    @property
    def results(self) -> list[Store | None]:
        return [self.first, *self.comparisons]

    def iter_track_tables(self) -> Iterator[pandas.DataFrame]:
        """Yield the cities of each of `results`."""
        include_names = any(result and has_names(result) for result in self.results)
        for index, result in enumerate(self.results):
            table = (
                _read_later_cities(self.comparisons[index - 1]) if index else _read_first_cities(self.comparisons[0])
            )
            fates = np.full(len(table), -1)
            if index < len(self.comparisons):
                (fates,) = self.comparisons[index].read_columns(CHANGE_GROUP, "earlier_fate").values()
            table.insert(list(table).index("origin") + 1, "fate", _decode_events(fates, FATES))
            if include_names:
                names = read_names(result, table["id"].to_numpy()) if result else [""] * len(table)
                table.insert(2, "name", pandas.array([name or None for name in names], "str"))
            yield table


def _open_earlier(store: Store, comparison: Store) -> Store | None:
    """Return the result that `comparison` was compared with: a step of the series `store`, or at its recorded path."""
    attrs = comparison.get_group_attrs(CHANGE_GROUP)
    for step in store.steps.values():
        if step.digest == attrs["earlier_digest"]:
            return step
    with suppress(InputError):
        url = resolve_stored_path(attrs["earlier_path"], comparison.directory.url)
        return Store(Directory(url), attrs["earlier_digest"])
    return None


def read_side(comparison: Store, side: str, *names: str) -> dict[str, np.ndarray]:
    columns = comparison.read_columns(CHANGE_GROUP, *(f"{side}_{name}" for name in names))
    return dict(zip(names, columns.values(), strict=True))


def _decode_events(codes: np.ndarray, events: tuple[str, ...]) -> Any:
    """Return the name of each code, and a missing value for -1."""
    return pandas.array(events, "str").take(codes.astype(np.int64), allow_fill=True)


def _create_city_table(
    comparison: Store, side: str, columns: dict[str, np.ndarray], growth: dict[str, np.ndarray]
) -> pandas.DataFrame:
    attrs, is_decomposable = comparison.get_group_attrs(CHANGE_GROUP), columns["LR"] > 0
    table = {"step": attrs[side], "id": columns["id"], "track": columns["track"]}
    table |= {"origin": _decode_events(columns["origin"], ORIGINS), "level": attrs["level"]}
    table |= {"decomposable": is_decomposable} | {name: columns[name] for name in MEASURE_COLUMNS} | growth
    table["LR"] = pandas.arrays.IntegerArray(columns["LR"], ~is_decomposable)
    return pandas.DataFrame(table).astype({"step": "str"})


def _read_first_cities(comparison: Store) -> pandas.DataFrame:
    columns = read_side(comparison, "earlier", "id", "track", *MEASURE_COLUMNS)
    growth = {name: np.full(len(columns["id"]), np.nan) for name in GROWTH_COLUMNS.values()}
    return _create_city_table(comparison, "earlier", columns | {"origin": np.full(len(columns["id"]), -1)}, growth)


def _read_later_cities(comparison: Store) -> pandas.DataFrame:
    columns = read_side(comparison, "later", "id", "track", "origin")
    columns |= read_rows(comparison, columns["id"], *MEASURE_COLUMNS)
    earlier = read_side(comparison, "earlier", "track", *GROWTH_COLUMNS)
    rows = pandas.Index(earlier["track"]).get_indexer(columns["track"])
    growth = {
        growth_name: _compute_growth(name, np.append(earlier[name], np.nan)[rows], columns[name])
        for name, growth_name in GROWTH_COLUMNS.items()
    }
    return _create_city_table(comparison, "later", columns, growth)


def _compute_growth(name: str, earlier: Any, later: Any) -> np.ndarray:
    """Return `later / earlier - 1`, or NaN unless `earlier` is positive. An LR of 0 is no score, and also gives NaN."""
    is_defined = (earlier > 0) & ((later > 0) | (name != "LR"))
    return later / np.where(is_defined, earlier, np.nan) - 1


def create_change_table(comparisons: list[Store]) -> pandas.DataFrame:
    """Return one row for each of `comparisons`: the count of each event, and the growth of the cities' totals."""
    rows = []
    for comparison in comparisons:
        attrs = comparison.get_group_attrs(CHANGE_GROUP)
        earlier = read_side(comparison, "earlier", "fate", *GROWTH_COLUMNS)
        later = read_side(comparison, "later", "id", "origin")
        later |= read_rows(comparison, later["id"], *GROWTH_COLUMNS)
        fates = dict(zip(FATES, np.bincount(earlier["fate"], minlength=len(FATES)), strict=True))
        origins = dict(zip(ORIGINS, np.bincount(later["origin"], minlength=len(ORIGINS)), strict=True))
        row = {name: attrs[name] for name in ("earlier", "later")}
        row |= {"born": origins["born"], "died": fates["died"], "merged": origins["merged"], "split": fates["split"]}
        row |= {"earlier_count": len(earlier["fate"]), "later_count": len(later["id"])}
        row |= {"earlier_unobserved": fates["unobserved"], "later_unobserved": origins["unobserved"]}
        row |= {"earlier_status": attrs["earlier_status"], "later_status": comparison.scores.status}
        is_scored = row["earlier_status"] == row["later_status"] == "scored"
        for name, growth_name in GROWTH_COLUMNS.items():
            row[growth_name] = _compute_growth(name, earlier[name].sum(), later[name].sum()) if is_scored else np.nan
        rows.append(row)
    return pandas.DataFrame(rows)
