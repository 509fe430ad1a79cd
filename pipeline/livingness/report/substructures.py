"""Selection of the top-ranked substructures that the report names, with one table chunk in memory at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from livingness.query.names import CITY_GROUP, has_names, read_names
from livingness.query.substructures import iter_table_chunks, read_rows
from livingness.query.truncation import read_truncated
from livingness.rendering.formatting import format_position
from livingness.store.reader import Store

MAX_LARGEST_COUNT = 1500
MIN_TOOLTIP_AREA = 4
"""In pixels. A smaller substructure is not selected for its area alone."""
MAX_TREE_NODES = 100
MAX_CITIES_PER_LEVEL = 5
MAX_NAMED_COUNT = 1000
"""Of the named substructures, those with the largest area get a tooltip."""
MAX_RANKED_CITIES = 10
_RANKING_COLUMNS = ("id", "level", "area", "LR")
_ROW_COLUMNS = (
    *("id", "parent", "level", "area", "ground_area", "light_mean", "row", "col"),
    *("row_min", "col_min", "row_max", "col_max", "children", "hierarchy", "decomposable", "S", "D", "I", "LR"),
)
SubstructureRow = dict[str, Any]
"""The values of `_ROW_COLUMNS`, the formatted `position` of the centroid, `truncated`, `name`, which may be empty, and
`small_share`, which is None in an older store."""


@dataclass(frozen=True)
class TopSubstructures:
    """The substructures with the largest area or LR, overall and within each level."""

    rows: list[SubstructureRow]
    """All of them, which get a tooltip. Sorted by level and then area, so that each follows its ancestors."""
    tree: list[SubstructureRow]
    """Those with the highest LR, descending. A parent's LR exceeds its children's, so their ancestors are included."""
    cities: dict[int, list[SubstructureRow]]
    """For each level, those with the highest LR, or the largest if none is decomposable."""
    named: list[SubstructureRow]
    """The natural cities with the highest LR, descending. A truncated one is not ranked."""
    linked: list[SubstructureRow]
    """Those to which the tables of analyses link."""

    @property
    def listed(self) -> list[SubstructureRow]:
        """Those that the page links to the maps. A row may occur twice."""
        return [*self.named, *(row for rows in self.cities.values() for row in rows), *self.linked, *self.tree]

    @classmethod
    def from_store(cls, store: Store, linked_ids: Sequence[int] = ()) -> TopSubstructures:
        """Scan the substructure table of `store`, keeping only the candidates between chunks."""
        if not store.scores.S:
            return cls([], [], {}, [], [])
        candidates = {name: np.empty(0, np.int64) for name in _RANKING_COLUMNS}
        for chunk in iter_table_chunks(store, *_RANKING_COLUMNS):
            merged = {name: np.concatenate([candidates[name], chunk[name]], dtype=np.int64) for name in candidates}
            indices = np.unique(np.concatenate(_select_top(merged["level"], merged["area"], merged["LR"])))
            candidates = {name: values[indices] for name, values in merged.items()}
        _, tree_indices, city_indices = _select_top(candidates["level"], candidates["area"], candidates["LR"])
        largest_named_ids, ranked_named_ids = _select_named_ids(store)
        ids = np.unique(np.concatenate([candidates["id"], largest_named_ids, ranked_named_ids, linked_ids]).astype(int))
        row_by_id = {row["id"]: row for row in _read_substructure_rows(store, ids)}
        rows = [row_by_id[candidate_id] for candidate_id in candidates["id"].tolist()]
        cities: dict[int, list[SubstructureRow]] = {}
        for row in (rows[index] for index in city_indices):
            level_rows = cities.setdefault(row["level"], [])
            if row["decomposable"] or not (level_rows and level_rows[0]["decomposable"]):
                level_rows.append(row)
        tree = [rows[index] for index in tree_indices]
        named, linked = ([row_by_id[each] for each in selected_ids] for selected_ids in (ranked_named_ids, linked_ids))
        return cls(sorted(row_by_id.values(), key=lambda row: (row["level"], row["area"])), tree, cities, named, linked)


def _select_named_ids(store: Store) -> tuple[list[int], list[int]]:
    """Return the ids of the largest named substructures, and of the untruncated ones with the highest LR above 0."""
    if not has_names(store):
        return [], []
    places = store.read_columns(CITY_GROUP, "id", "truncated")
    ids, is_truncated = (values[places["id"] > 0] for values in places.values())
    area, LR = (values.astype(np.int64) for values in read_rows(store, ids, "area", "LR").values())
    LR[is_truncated] = 0
    largest, highest = np.argsort(-area, kind="stable"), np.argsort(-LR, kind="stable")
    return ids[largest[:MAX_NAMED_COUNT]].tolist(), ids[highest[LR[highest] > 0][:MAX_RANKED_CITIES]].tolist()


def _read_substructure_rows(store: Store, ids: np.ndarray) -> list[SubstructureRow]:
    names = _ROW_COLUMNS if store.scores.small_share is None else (*_ROW_COLUMNS, "small_share")
    columns = [np.asarray(store.open_array("substructures", name).oindex[ids - 1]).tolist() for name in names]
    rows: list[SubstructureRow] = [
        {"small_share": None} | dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)
    ]
    georef = store.georef
    return [
        row | {"position": format_position(georef, row["row"], row["col"]), "name": name, "truncated": is_truncated}
        for row, name, is_truncated in zip(
            rows, read_names(store, ids), read_truncated(store, ids).tolist(), strict=True
        )
    ]


def _select_top(level: np.ndarray, area: np.ndarray, LR: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the largest areas, of the highest LR, and of the highest LR within each level."""
    area_order = np.argsort(-area, kind="stable")
    score_order = area_order[np.argsort(-LR[area_order], kind="stable")]
    level_order = score_order[np.argsort(level[score_order], kind="stable")]
    rank_in_level = np.arange(len(level)) - np.searchsorted(level[level_order], level[level_order])
    largest, highest = area_order[:MAX_LARGEST_COUNT], score_order[:MAX_TREE_NODES]
    return (
        largest[area[largest] >= MIN_TOOLTIP_AREA],
        highest[LR[highest] > 0],
        level_order[rank_in_level < MAX_CITIES_PER_LEVEL],
    )


def count_child_areas(store: Store, parent_ids: list[int]) -> list[Counter[int]]:
    """Return, for each of `parent_ids`, a histogram of its children's areas in pixels."""
    histograms: list[Counter[int]] = [Counter() for _ in parent_ids]
    for chunk in iter_table_chunks(store, "parent", "area"):
        for parent_id, histogram in zip(parent_ids, histograms, strict=True):
            areas, counts = np.unique(chunk["area"][chunk["parent"] == parent_id], return_counts=True)
            histogram.update(dict(zip(areas.tolist(), counts.tolist(), strict=True)))
    return histograms
