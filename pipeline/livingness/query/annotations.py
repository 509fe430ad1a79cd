"""The columns that analyses add to the tables of substructures and zones: `name`, and one for each stored sum."""

import numpy as np
import pandas

from livingness.query.names import has_names, read_names
from livingness.store.reader import Store

SUM_GROUP = "sums"
"""Each subgroup is one summed raster. It has the array `substructure` by id, and `zone` in the zones' stored order."""


def list_sum_names(store: Store) -> list[str]:
    """Return the names under which `livingness sum` has stored a raster in the single result `store`, sorted."""
    paths = (path.split("/") for path in store.chunk_reader.array_paths)
    return sorted({parts[1] for parts in paths if parts[0] == SUM_GROUP and len(parts) == 3})


def get_sum_column(name: str) -> str:
    """Return the table column of the sum `name`."""
    return f"{name}_sum"


def annotate_substructures(store: Store, frame: pandas.DataFrame) -> pandas.DataFrame:
    """Return `frame`, which has the column `id`, with any stored names after that column and any sums at the end."""
    ids, sum_names = frame["id"].to_numpy(), list_sum_names(store)
    start, stop = (int(ids.min()) - 1, int(ids.max())) if len(ids) else (0, 0)
    frame = frame.copy(deep=False)
    for name in sum_names:
        sums = store.read_columns(f"{SUM_GROUP}/{name}", "substructure", rows=slice(start, stop))["substructure"]
        frame[get_sum_column(name)] = sums[ids - 1 - start]
    if has_names(store):
        names = pandas.array([name or None for name in read_names(store, ids)], "str")
        frame.insert(list(frame).index("id") + 1, "name", names)
    return frame


def annotate_zones(store: Store, frame: pandas.DataFrame) -> pandas.DataFrame:
    """Return `frame`, which has the column `zone`, with a column for each stored sum."""
    if not (sum_names := list_sum_names(store)):
        return frame
    rows = pandas.Index(store.read_columns("zones", "zone")["zone"].tolist()).get_indexer(frame["zone"])
    columns: dict[str, np.ndarray] = {
        get_sum_column(name): store.read_columns(f"{SUM_GROUP}/{name}", "zone")["zone"][rows] for name in sum_names
    }
    return frame.assign(**columns)
