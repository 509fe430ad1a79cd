"""The `change` analysis: the links between the natural cities of two results, their events, and their tracks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import pandas
from xxhash import xxh3_64_hexdigest

from livingness.analyses.change_tables import FATES, MEASURE_COLUMNS, ORIGINS, create_change_table
from livingness.analyses.overlay import INVALID, Overlay, PaintedOverlay
from livingness.analyses.steps import prepare_steps
from livingness.concurrency import map_with_prefetch
from livingness.errors import InputError
from livingness.filesystem.stored_paths import get_store_relative_path
from livingness.geo.alignment import locate_on_grid
from livingness.query.change_map import CHANGE_CATEGORIES, CHANGE_GROUP
from livingness.query.job_paths import get_file_name
from livingness.query.substructures import read_rows
from livingness.store.arrays import ArraySpec, GroupSpec, create_cf_attributes
from livingness.store.georeferencing import create_map_group
from livingness.store.reader import Store
from livingness.store.schema import STEP_KEY
from livingness.store.transaction import prepare_for_update, write_group
from livingness.tiles.grid import Window

UNLINKED, CONTINUED, MULTIPLE, ENDED, UNOBSERVED = range(5)
"""The events of a city, as indices into both `ORIGINS` and `FATES`."""


class _Cities(NamedTuple):
    """The selected substructures of one result, and their tracks."""

    store: Store
    title: str
    ids: np.ndarray
    tracks: np.ndarray
    next_track: int
    lineage: str
    """A hash of the options and of all results since the tracks began."""


class _Links(NamedTuple):
    """The pairs of cities that share pixels, as indices into their ids, sorted."""

    earlier: np.ndarray
    later: np.ndarray
    area: np.ndarray


def track_change(
    store: Store, later: Store | None, *, level: int, min_area: int, progress: Callable[[str, int, int], None]
) -> pandas.DataFrame:
    """Compare the consecutive steps of the series `store`, or `store` with `later`. See `Result.change`."""
    for name, value in (("level", level), ("min_area", min_area)):
        if not isinstance(value, Integral) or value < 1:
            raise InputError(f"{name}: it should be an integer from 1, but is {value}.")
    options = {"level": int(level), "min_area": int(min_area)}
    (first_title, first), *others = results = _list_results(store, later)
    for (_, earlier), (_, result) in pairwise(results):
        _validate_comparable(earlier, result)
    if level > (level_count := max(result.scores.I or 0 for _, result in results)) and level_count:
        raise InputError(f"level: there is no level {level}. The deepest result has {level_count} levels.")
    cities = _start_tracks(first, first_title, options)
    if later and _can_continue_tracks(first, later, options):
        attrs, tracks = first.get_group_attrs(CHANGE_GROUP), first.read_columns(CHANGE_GROUP, "later_track")
        cities = cities._replace(tracks=tracks["later_track"], next_track=attrs["next_track"], lineage=attrs["lineage"])
    for title, result in others:
        cities = _compare(cities, result, title, options, progress)
    table = create_change_table([result for _, result in others])
    table.attrs["location"] = later and str(later.directory / CHANGE_GROUP)
    return table


def _list_results(store: Store, later: Store | None) -> list[tuple[str, Store]]:
    """Return the title and the store of each result to compare, in order."""
    if later is None:
        if len(store.step_keys) < 2:
            raise InputError(
                f"{store.directory} is not a series of two or more steps. To compare two results, run "
                "`livingness change EARLIER LATER`, which stores the comparison in LATER."
            )
        return list(prepare_steps(store).items())
    for result in (store, later):
        result.require_single_result()
    store.reload()
    prepare_for_update(later)
    titles = [_get_title(store), _get_title(later)]
    if titles[0] == titles[1]:
        titles = [f"{titles[0]} (earlier)", f"{titles[1]} (later)"]
    return list(zip(titles, (store, later), strict=True))


def _get_title(store: Store) -> str:
    if store.directory.is_in_memory:
        return "result"
    return store.attrs.get(STEP_KEY) or get_file_name(store.directory.get_path()).removesuffix(".zarr")


def _validate_comparable(earlier: Store, later: Store) -> None:
    for store in (earlier, later):
        store.get_group_attrs("pixels")  # Raises if the store was written without pixels.
    window = locate_on_grid(later.directory.url, later.georef, earlier.directory.url, earlier.georef)
    if window != Window(0, 0, *earlier.georef.shape):
        raise InputError(
            f"{earlier.directory} and {later.directory} are on different grids: the second covers {window} of the "
            f"first, which has {earlier.georef.height} x {earlier.georef.width} pixels. "
            "Score both with an input.bbox that they share."
        )


def _select_ids(store: Store, options: dict[str, int]) -> np.ndarray:
    levels, areas = store.read_columns("substructures", "level", "area").values()
    return np.flatnonzero((levels == options["level"]) & (areas >= options["min_area"])).astype(np.uint32) + 1


def _start_tracks(store: Store, title: str, options: dict[str, int]) -> _Cities:
    ids = _select_ids(store, options)
    lineage = xxh3_64_hexdigest(f"{options} {store.digest}".encode())
    return _Cities(store, title, ids, np.arange(len(ids), dtype=np.int64) + 1, len(ids) + 1, lineage)


def _can_continue_tracks(earlier: Store, later: Store, options: dict[str, int]) -> bool:
    """Return whether `earlier` was the later result of a comparison with the same `options` and a third result."""
    attrs = earlier.get_group_attrs(CHANGE_GROUP) if earlier.has_group(CHANGE_GROUP) else {}
    return options.items() <= attrs.items() and later.digest not in (attrs["earlier_digest"], earlier.digest)


def _compare(
    earlier: _Cities, store: Store, title: str, options: dict[str, int], progress: Callable[[str, int, int], None]
) -> _Cities:
    """Write the comparison of `earlier` with `store` to `store`, and return the cities of `store`."""
    ids = _select_ids(store, options)
    overlay = Overlay(earlier.store, earlier.ids, store, ids)
    links, is_earlier_observed, is_later_observed = _scan_overlay(
        overlay, len(earlier.ids), len(ids), partial(progress, f"Comparing {earlier.title} with {title}")
    )
    is_tracked = _mark_largest(links.earlier, links.area) & _mark_largest(links.later, links.area)
    fates = _classify_cities(is_earlier_observed, links.earlier, is_tracked)
    origins = _classify_cities(is_later_observed, links.later, is_tracked)
    tracks = np.zeros(len(ids), np.int64)
    tracks[links.later[is_tracked]] = earlier.tracks[links.earlier[is_tracked]]
    next_track = earlier.next_track + len(ids) - int(is_tracked.sum())
    tracks[tracks == 0] = np.arange(earlier.next_track, next_track)
    lineage = xxh3_64_hexdigest(f"{earlier.lineage} {store.digest}".encode())
    later = _Cities(store, title, ids, tracks, next_track, lineage)

    group = _create_map_group(store, overlay, fates, origins, partial(progress, f"Writing the map of {title}"))
    arrays = _create_table_arrays(earlier, later, links, fates, origins)
    attrs = options | {
        "earlier": earlier.title,
        "later": title,
        "earlier_path": get_store_relative_path(earlier.store.directory.url, store.directory.url),
        "earlier_digest": earlier.store.digest,
        "earlier_status": earlier.store.scores.status,
        "earlier_lineage": earlier.lineage,
        "lineage": lineage,
        "next_track": next_track,
    }
    write_group(store, CHANGE_GROUP, GroupSpec(group.arrays | arrays, group.attrs | attrs))
    return later


def _scan_overlay(
    overlay: Overlay, earlier_count: int, later_count: int, progress: Callable[[int, int], None]
) -> tuple[_Links, np.ndarray, np.ndarray]:
    """Return the links, and whether each earlier and each later city has a pixel that is valid in the other result."""
    is_earlier_observed, is_later_observed = np.zeros(earlier_count + 1, bool), np.zeros(later_count + 1, bool)

    def sum_by_key(keys: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distinct_keys, indices = np.unique(keys, return_inverse=True)
        return distinct_keys, np.bincount(indices, areas).astype(np.int64)

    def scan_chunk(chunk_index: int) -> tuple[np.ndarray, np.ndarray]:
        runs = overlay.read_runs(chunk_index)
        earlier, later = runs["earlier"], runs["later"]
        is_valid, is_shared = (earlier != INVALID) & (later != INVALID), (earlier > 0) & (later > 0)
        is_earlier_observed[earlier[is_valid]] = is_later_observed[later[is_valid]] = True  # Threads only write True.
        return sum_by_key(earlier[is_shared].astype(np.int64) << 32 | later[is_shared], runs["length"][is_shared])

    parts = []
    with map_with_prefetch(scan_chunk, range(overlay.grid.tile_count), overlay.thread_count) as results:
        for part in results:
            parts.append(part)
            progress(len(parts), overlay.grid.tile_count)
    keys, areas = sum_by_key(*map(np.concatenate, zip(*parts, strict=True)))
    return _Links((keys >> 32) - 1, (keys & 0xFFFFFFFF) - 1, areas), is_earlier_observed[1:], is_later_observed[1:]


def _mark_largest(city_indices: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return a mask of each city's link with the largest shared area. Among equal ones, the first is marked."""
    order = np.lexsort((-areas, city_indices))
    is_largest = np.zeros(len(order), bool)
    is_largest[order] = np.diff(city_indices[order], prepend=-1) != 0
    return is_largest


def _classify_cities(is_observed: np.ndarray, linked_indices: np.ndarray, is_tracked: np.ndarray) -> np.ndarray:
    """Return the event of each city of one result. `linked_indices` is that result's side of the links."""
    events = np.where(is_observed, UNLINKED, UNOBSERVED).astype(np.uint8)
    events[linked_indices] = np.where(is_tracked, CONTINUED, ENDED)
    events[np.bincount(linked_indices, minlength=len(events)) > 1] = MULTIPLE
    return events


def _create_map_group(
    store: Store, overlay: Overlay, fates: np.ndarray, origins: np.ndarray, progress: Callable[[int, int], None]
) -> GroupSpec:
    codes = {name: code for code, name in enumerate(CHANGE_CATEGORIES, 1)}
    has_died, is_born = (np.insert(events == UNLINKED, 0, False) for events in (fates, origins))

    def classify_runs(runs: np.ndarray) -> np.ndarray:
        earlier, later = runs["earlier"], runs["later"]
        conditions = {
            "unobserved": (earlier == INVALID) | (later == INVALID),
            "retained": (earlier > 0) & (later > 0),
            "died": has_died[earlier.clip(0)],
            "born": is_born[later.clip(0)],
            "lost": earlier > 0,
        }
        return np.select(list(conditions.values()), [codes[name] for name in conditions], codes["gained"])

    georef, values = store.georef, cast(np.ndarray, PaintedOverlay(overlay, classify_runs, progress))
    if not georef.is_rotated:  # Equal coordinates let xarray align this map with the others.
        x, y = store.read_columns("pixels", "x", "y").values()
        georef = replace(georef, stored_coordinates=(x, y))
    attrs = create_cf_attributes("change since the earlier result; 0 is in no city") | _describe_codes(codes)
    array = ArraySpec(("y", "x"), georef.shape, np.dtype("u1"), attrs, values=values, shuffle="noshuffle")
    return create_map_group(georef, {"map": array})


def _describe_codes(codes: dict[str, int]) -> dict[str, Any]:
    return {"flag_values": list(codes.values()), "flag_meanings": " ".join(codes)}


def _create_table_arrays(
    earlier: _Cities, later: _Cities, links: _Links, fates: np.ndarray, origins: np.ndarray
) -> dict[str, ArraySpec]:
    """The earlier cities' measures are copied, so that the tables do not need the earlier store."""
    columns = {
        "earlier_id": (earlier.ids, "id in the earlier result"),
        "earlier_track": (earlier.tracks, "track"),
        "earlier_fate": (fates, "what became of the city"),
        **{
            f"earlier_{name}": (read_rows(earlier.store, earlier.ids, name)[name], f"{name} in the earlier result")
            for name in MEASURE_COLUMNS
        },
        "later_id": (later.ids, "id in this result"),
        "later_track": (later.tracks, "track"),
        "later_origin": (origins, "where the city came from"),
        "link_earlier_id": (earlier.ids[links.earlier], "id in the earlier result"),
        "link_later_id": (later.ids[links.later], "id in this result"),
        "link_area": (links.area, "shared pixels"),
    }
    flags = {"earlier_fate": FATES, "later_origin": ORIGINS}
    arrays = {}
    for name, (values, long_name) in columns.items():
        attrs = _describe_codes({event: code for code, event in enumerate(flags[name])}) if name in flags else {}
        array = ArraySpec.from_values((name.partition("_")[0],), values, long_name, **attrs)
        arrays[name] = replace(array, shuffle="shuffle")
    return arrays
