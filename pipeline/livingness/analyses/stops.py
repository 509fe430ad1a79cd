"""The stops of a route: a user's points, or a store's most living cities."""

from typing import NamedTuple

import numpy as np

from livingness.errors import InputError
from livingness.geo.georeference import LONLAT, Georeference, get_transformer
from livingness.query import names
from livingness.store.reader import Store
from livingness.tiles.grid import Window


class Stops(NamedTuple):
    """Named points. If `crs` is None, `x` and `y` are in the coordinates of the store."""

    names: list[str]
    x: np.ndarray
    y: np.ndarray
    crs: str | None = None

    def locate_on_grid(self, georef: Georeference) -> np.ndarray:
        """Return the fractional (row, column) of each stop. A grid without a CRS takes `x` and `y` as they are."""
        if self.crs and georef.crs:
            return np.column_stack(
                georef.lonlat_to_rowcol(*get_transformer(self.crs, LONLAT).transform(self.x, self.y))
            )
        return np.column_stack(georef.xy_to_rowcol(self.x, self.y))


def select_city_stops(store: Store, count: int, window: Window) -> Stops:
    """Return the `count` cities in `window` with the highest LR: the named ones, or else those of level 1.

    Each stop is in its city's core, which is reached by descending to the child with the most light.
    """
    table = store.read_columns("substructures", "parent", "LR", "light_sum", "row_min", "first_col")
    parents, has_names = table["parent"], names.has_names(store)
    ids = store.read_columns(names.CITY_GROUP, "id")["id"] if has_names else np.flatnonzero(parents == 0) + 1
    ids = ids[ids > 0].astype(int)
    by_light = np.argsort(table["light_sum"], kind="stable")
    core_ids = np.arange(len(parents) + 1)
    np.maximum.at(ranks := np.full(len(core_ids), -1), parents[by_light], np.arange(len(parents)))
    core_ids[ranks >= 0] = by_light[ranks[ranks >= 0]] + 1
    cores = ids
    while (core_ids[cores] != cores).any():
        cores = core_ids[cores]
    rows, cols = table["row_min"][cores - 1], table["first_col"][cores - 1]
    is_inside = (window.top <= rows) & (rows < window.bottom) & (window.left <= cols) & (cols < window.right)
    selected = np.lexsort((-table["light_sum"][ids - 1], -table["LR"][ids - 1]))
    selected = selected[is_inside[selected]][:count]
    if len(selected) < 2:
        raise InputError(f"{store.directory.url} has fewer than 2 cities to visit. Give the stops with --stops.")
    labels = names.read_names(store, ids[selected]) if has_names else [f"Substructure {each}" for each in ids[selected]]
    return Stops(labels, *store.georef.to_xy(rows[selected], cols[selected]))
