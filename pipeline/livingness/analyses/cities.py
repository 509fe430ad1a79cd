"""The `cities` analysis: the natural city of each place, which is the shallowest substructure with no rival in it."""

from collections import Counter

import numpy as np
import pandas
import pyproj

from livingness.analyses.city_outputs import read_city_table
from livingness.analyses.steps import prepare_steps
from livingness.errors import InputError
from livingness.geo.places import Places
from livingness.query.names import CITY_GROUP
from livingness.query.substructures import read_label_lookup
from livingness.query.truncation import read_footprint, read_truncated
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.reader import Store
from livingness.store.transaction import write_group

RIVAL_POPULATION_RATIO = 0.25
RIVAL_DISTANCE_METERS = 30_000
"""A less populous place is a rival if it has at least that ratio of the population, and is farther than this."""


def find_cities(store: Store, places: Places) -> pandas.DataFrame:
    """Store the natural city of each of `places`, in each step, and return the table of `Result.cities`."""
    steps = prepare_steps(store)
    order = np.lexsort((places.lat, places.lon, np.array(places.names), -places.population))
    places = _select_places(places, order)
    locations = {label: _locate_places(step, places) for label, step in steps.items()}
    is_inside = np.logical_or.reduce([is_covered for _, is_covered in locations.values()])
    if not is_inside.any():
        georef = next(iter(steps.values())).georef
        lon, lat = georef.to_lonlat(georef.height / 2, georef.width / 2)
        raise InputError(
            f"No place in {places.source} is on the raster, centered at longitude {lon:.2f}, latitude {lat:.2f}. "
            f"{places.names[0]} is at longitude {places.lon[0]:g}, latitude {places.lat[0]:g}."
        )
    rows = np.flatnonzero(is_inside | (not places.is_gazetteer))
    places = _select_places(places, rows)
    places = places._replace(names=_make_names_unique(places.names))
    for label, step in steps.items():
        labels, is_covered = (values[rows] for values in locations[label])
        ids = assign_cities(places, labels, read_label_lookup(step, "parent"), read_label_lookup(step, "level"))
        write_group(step, CITY_GROUP, _create_group(step, places, ids, is_covered))
    return read_city_table(store)


def _select_places(places: Places, rows: np.ndarray) -> Places:
    names = [places.names[row] for row in rows.tolist()]
    return places._replace(names=names, population=places.population[rows], lon=places.lon[rows], lat=places.lat[rows])


def _make_names_unique(names: list[str]) -> list[str]:
    """Append " (2)", " (3)" and so on to the repetitions of a name, skipping any result that is one of `names`."""
    original_names, unique_names = set(names), []
    counts: Counter[str] = Counter()
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name} ({counts[name]})" in original_names:
            counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return unique_names


def _locate_places(store: Store, places: Places) -> tuple[np.ndarray, np.ndarray]:
    """Return the label at each place's pixel, and whether the input covered that pixel."""
    label_map, footprint, georef = store.open_map("label"), read_footprint(store), store.georef
    with np.errstate(invalid="ignore"):  # A projection gives infinity outside its domain.
        rows, cols = np.floor(np.array(georef.lonlat_to_rowcol(places.lon, places.lat)) + 0.5)
    indices = np.flatnonzero((rows >= 0) & (rows < georef.height) & (cols >= 0) & (cols < georef.width))
    rows, cols = rows[indices].astype(np.int64), cols[indices].astype(np.int64)
    chunk_indices = label_map.grid.locate_pixels(rows, cols)
    labels, is_covered = np.zeros(len(places.names), np.uint32), np.zeros(len(places.names), bool)

    def read_chunk(chunk_index: int) -> None:
        window, is_in_chunk = label_map.grid.get_owned_window(chunk_index), chunk_indices == chunk_index
        pixels = rows[is_in_chunk] - window.top, cols[is_in_chunk] - window.left
        labels[indices[is_in_chunk]] = label_map[chunk_index][pixels]
        is_covered[indices[is_in_chunk]] = footprint.rasterize_window(window)[pixels]

    store.directory.map(read_chunk, np.unique(chunk_indices).tolist())
    return labels, is_covered


def assign_cities(places: Places, labels: np.ndarray, parents: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the id of each place's natural city, or 0.

    `places` are in descending order of population, then by name. `labels` has the deepest substructure at each place,
    and `parents` and `levels` are indexed by label.
    """
    city_ids, ancestors, geod = np.zeros_like(labels), labels.copy(), pyproj.Geod(ellps="WGS84")
    for level in range(int(levels[labels].max()), 0, -1):  # A shallower city replaces a deeper one.
        members = np.flatnonzero(levels[ancestors] == level)
        ids, first_indices, id_indices = np.unique(ancestors[members], return_index=True, return_inverse=True)
        largest = members[first_indices]  # Every other place in a substructure has this one as a rival.
        candidates = largest[id_indices]
        _, _, distances = geod.inv(
            places.lon[members], places.lat[members], places.lon[candidates], places.lat[candidates]
        )
        is_large = places.population[members] >= RIVAL_POPULATION_RATIO * places.population[candidates]
        has_rival = np.bincount(id_indices, is_large & (distances > RIVAL_DISTANCE_METERS)) > 0
        city_ids[largest[~has_rival]] = ids[~has_rival]
        ancestors[members] = parents[ancestors[members]]
    return city_ids


def _create_group(store: Store, places: Places, ids: np.ndarray, is_covered: np.ndarray) -> GroupSpec:
    is_truncated = np.zeros(len(ids), bool)
    is_truncated[ids > 0] = read_truncated(store, ids[ids > 0])
    columns = {
        "name": (np.array(places.names, object), "unique name of the place"),
        "population": (places.population, "population of the place"),
        "lon": (places.lon, "longitude of the place"),
        "lat": (places.lat, "latitude of the place"),
        "id": (ids, "id of its natural city, or 0"),
        "truncated": (is_truncated, "whether the city touches the edge of the raster, the clip or the mosaic"),
        "outside": (~is_covered, "whether the place is outside the raster, the clip or the mosaic"),
    }
    arrays = {name: ArraySpec.from_values(("place",), *column) for name, column in columns.items()}
    return GroupSpec(arrays, {"columns": list(columns), "source": places.source})
