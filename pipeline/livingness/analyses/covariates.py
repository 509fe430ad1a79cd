"""How well LR, light and area each predict a covariate: a stored sum, or a numeric field of `zones.keep`."""

from typing import NamedTuple

import numpy as np
import pandas

from livingness.query.annotations import annotate_substructures, get_sum_column, list_sum_names
from livingness.query.filters import SubstructureFilter
from livingness.query.names import CITY_GROUP, has_names
from livingness.query.substructures import read_rows
from livingness.query.tables import query_zones
from livingness.query.truncation import read_truncated
from livingness.store.reader import Store

PREDICTORS = ("LR", "light", "area")
MIN_SAMPLE_SIZE = 3
CORRELATION_DTYPES = {"covariate": "str", "units": "str", "count": int, "predictor": "str"}
CORRELATION_DTYPES |= dict.fromkeys(("spearman", "r_squared", "exponent"), float)


class Sample(NamedTuple):
    """The `units` (zones or cities) for which `covariate` and all predictors are positive."""

    covariate: str
    units: str
    table: pandas.DataFrame
    """The column `value`, and those of `PREDICTORS` that the store has."""


def collect_samples(store: Store) -> list[Sample]:
    """Return a sample of the zones and one of the cities for each covariate of the single result `store`.

    Only units that are scored, and neither partial nor truncated, are included.
    """
    sum_columns = {name: get_sum_column(name) for name in list_sum_names(store)}
    samples = []
    if store.has_group("zones"):
        zones = query_zones(store, SubstructureFilter(), False).to_frame()
        zones = zones[(zones["status"] == "scored") & ~zones["partial"]]
        fields = store.get_group_attrs("zones").get("kept_fields", [])
        columns = [(field, field) for field in fields if zones[field].dtype.kind in "iuf"] + [*sum_columns.items()]
        area_column = "valid_area" if zones["valid_area"].notna().any() else "valid_pixels"
        samples += [_create_sample(name, "zones", zones, column, area_column) for name, column in columns]
    if sum_columns:
        if has_names(store):
            units, ids = "named cities", np.setdiff1d(store.read_columns(CITY_GROUP, "id")["id"], [0])
        else:
            levels, is_decomposable = store.read_columns("substructures", "level", "decomposable").values()
            units, ids = "substructures of level 1", np.flatnonzero((levels == 1) & is_decomposable) + 1
        ids = ids[~read_truncated(store, ids)]
        cities = pandas.DataFrame(read_rows(store, ids, "id", "LR", "light_sum", "ground_area", "area"))
        cities = annotate_substructures(store, cities)
        area_column = "ground_area" if cities["ground_area"].notna().any() else "area"
        samples += [_create_sample(name, units, cities, column, area_column) for name, column in sum_columns.items()]
    return samples


def _create_sample(name: str, units: str, rows: pandas.DataFrame, column: str, area_column: str) -> Sample:
    sources = {"value": column, "LR": "LR", "light": "light_sum", "area": area_column}
    table = pandas.DataFrame({key: rows[source] for key, source in sources.items() if source in rows}).astype(float)
    return Sample(name, units, table[((table > 0) & np.isfinite(table)).all(axis=1)])


def compute_correlations(samples: list[Sample]) -> pandas.DataFrame:
    """Return one row for each sample and predictor, with NaN for fewer than three units or a constant column.

    `r_squared` and `exponent` are those of the least-squares line of log(predictor) on log(covariate).
    """
    rows = []
    for covariate, units, table in samples:
        logs = np.log(table)
        spearman = table.corr("spearman", MIN_SAMPLE_SIZE)["value"]
        pearson, deviations = logs.corr(min_periods=MIN_SAMPLE_SIZE)["value"], logs.std()
        exponents = pearson * deviations / deviations["value"]
        rows += [
            (covariate, units, len(table), name, spearman[name], pearson[name] ** 2, exponents[name])
            for name in table.columns[1:]
        ]
    return pandas.DataFrame(rows, columns=list(CORRELATION_DTYPES)).astype(CORRELATION_DTYPES)
