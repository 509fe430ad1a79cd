"""The names that the analysis `cities` gives to substructures. Each name is unique, and belongs to at most one."""

import difflib
import unicodedata

import numpy as np

from livingness.errors import InputError, format_list
from livingness.store.reader import Store

CITY_GROUP = "cities"
"""Its columns `name` and `id` give each place's natural city, or 0, in descending order of population."""


def has_names(store: Store) -> bool:
    """Return whether `livingness cities` has run on the single result `store`."""
    return store.has_group(CITY_GROUP)


def read_names(store: Store, ids: np.ndarray) -> list[str]:
    """Return the name of each of `ids`, or an empty string for a substructure that has none."""
    if not has_names(store):
        return [""] * len(ids)
    columns = store.read_columns(CITY_GROUP, "id", "name")
    names = dict(zip(columns["id"].tolist(), columns["name"].tolist(), strict=True)) | {0: ""}
    return [names.get(substructure_id, "") for substructure_id in np.asarray(ids).tolist()]


def normalize_name(name: str) -> str:
    """Return `name` for comparison: case-folded, and without accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def find_named_ids(store: Store, text: str) -> np.ndarray:
    """Return the substructures whose normalized name contains `text`: equal names first, then by population."""
    if not has_names(store):
        return np.empty(0, np.uint32)
    columns, query = store.read_columns(CITY_GROUP, "id", "name"), normalize_name(text)
    names = np.array([normalize_name(name) for name in columns["name"].tolist()], str)
    rows = np.flatnonzero((np.strings.find(names, query) >= 0) & (columns["id"] > 0))
    return columns["id"][rows[np.argsort(names[rows] != query, kind="stable")]]


def find_city_id(store: Store, name: str) -> int:
    """Return the natural city of the place `name`. An exact match takes precedence over a normalized one.

    Raises InputError if `store` has no names, no such place, or no natural city for it.
    """
    store.require_single_result()
    url = store.directory.url
    if not has_names(store):
        raise InputError(f"{url} has no names, so {name!r} cannot be located. Run `livingness cities {url}` first.")
    columns = store.read_columns(CITY_GROUP, "id", "name", "lon", "lat")
    names, query = columns["name"].tolist(), normalize_name(name)
    normalized_names = [normalize_name(each) for each in names]
    if query not in normalized_names:
        matches = difflib.get_close_matches(query, normalized_names)
        suggestions = dict.fromkeys(names[normalized_names.index(match)] for match in matches)
        advice = f" Similar names: {format_list(suggestions)}." if suggestions else ""
        raise InputError(f"{url} has no place named {name!r}.{advice}")
    row = names.index(name) if name in names else normalized_names.index(query)
    if not columns["id"][row]:
        raise InputError(
            f"{names[row]} has no natural city of its own. "
            f"Give its longitude and latitude instead: {columns['lon'][row]:g} {columns['lat'][row]:g}."
        )
    return int(columns["id"][row])
