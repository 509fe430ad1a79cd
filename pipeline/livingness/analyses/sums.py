"""The `sum` analysis: a second raster, such as population, summed over every substructure and zone."""

import logging
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas

from livingness.analyses.steps import prepare_steps, read_step_tables
from livingness.concurrency import map_with_prefetch
from livingness.errors import InputError
from livingness.filesystem.urls import is_url
from livingness.geo.rasterize import PolygonRasterizer
from livingness.geo.resampling import ConservativeResampler, CountRaster
from livingness.query.annotations import SUM_GROUP, get_sum_column
from livingness.query.job_paths import get_file_name
from livingness.query.substructures import read_label_lookup
from livingness.query.tables import GeometryUnavailableError
from livingness.query.zone_pixels import find_zone_spans, load_zone_rasterizer
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH, SUBSTRUCTURE_COLUMNS
from livingness.store.transaction import write_group

TOTAL_NAMES = ("total", "valid_total", "substructure_total")
"""Over the whole grid, over its valid pixels, and over the substructures of level 1."""
MAX_THREAD_COUNT = 4
"""For resampling, in which a thread holds up to about 200 MB."""
REMOTE_THREAD_COUNT = 10
"""The threads that are not resampling wait for the store's chunks."""
MAX_NEGATIVE_FRACTION = 1e-3

log = logging.getLogger("livingness")


class _ChunkSums(NamedTuple):
    totals: tuple[float, float, float]
    """Of all pixels, of the valid ones, and of the negative values."""
    labels: np.ndarray
    label_values: np.ndarray
    zones: np.ndarray
    zone_values: np.ndarray


def sum_raster(
    store: Store,
    open_raster: Callable[[Mapping[str, Any]], AbstractContextManager[CountRaster]],
    *,
    name: str,
    progress: Callable[[str, int, int], None],
) -> pandas.DataFrame:
    """Store the sums in each step, whose series keys `open_raster` takes, and return the totals. See `Result.sum`."""
    if not re.fullmatch(r"[^\W_][\w-]{0,39}", name):
        raise InputError(f"name: use up to 40 letters, digits, _ and -, such as population, not {name!r}.")
    steps, group = prepare_steps(store), f"{SUM_GROUP}/{name}"
    for label, step in steps.items():
        step.get_group_attrs("pixels")  # Raises if the store was written without pixels.
        zone_columns = step.get_group_attrs("zones")["columns"] if step.has_group("zones") else []
        if get_sum_column(name).lower() in map(str.lower, [*SUBSTRUCTURE_COLUMNS, *zone_columns]):
            raise InputError(f"name: the tables already have a column {get_sum_column(name)}. Choose another name.")
        with open_raster(store.step_keys.get(label, {})) as raster:
            sums = _compute_sums(step, raster, name, partial(progress, f"Summing {name} {label}".strip()))
        write_group(step, group, sums)

    def read_totals(step: Store) -> pandas.DataFrame:
        return pandas.DataFrame([{"name": name} | {key: step.get_group_attrs(group)[key] for key in TOTAL_NAMES}])

    return read_step_tables(store, group, read_totals)


def _load_rasterizer(store: Store) -> PolygonRasterizer | None:
    try:
        return load_zone_rasterizer(store) if store.has_group("zones") else None
    except GeometryUnavailableError as error:
        log.warning("Zones get no sums. %s", error)
        return None


def _compute_sums(store: Store, raster: CountRaster, name: str, progress: Callable[[int, int], None]) -> GroupSpec:
    resampler, rasterizer = ConservativeResampler(raster, store.georef), _load_rasterizer(store)
    labels, depths = store.open_map("label"), store.open_map("depth")
    has_invalid_pixels = store.scores.valid_pixels < labels.grid.height * labels.grid.width
    resampling_slots = threading.Semaphore(MAX_THREAD_COUNT)

    def sum_chunk(chunk_index: int) -> _ChunkSums | None:
        window = labels.grid.get_owned_window(chunk_index)
        with resampling_slots:
            resampled = resampler.resample_window(window)
        if resampled is None:
            return None
        values, chunk_labels = resampled.ravel(), labels[chunk_index].ravel()
        total, pixels = values.sum(), np.flatnonzero(chunk_labels)
        valid_total = values[depths[chunk_index].ravel() != INVALID_DEPTH].sum() if has_invalid_pixels else total
        zones, zone_values = np.empty(0, np.int64), np.empty(0)
        if rasterizer is not None:
            zones, starts, stops = find_zone_spans(rasterizer, window)
            prefix_sums = np.cumulative_sum(values, include_initial=True)
            zone_values = prefix_sums[stops] - prefix_sums[starts]
        totals = total, valid_total, values[values < 0].sum()
        return _ChunkSums(totals, chunk_labels[pixels], values[pixels], zones, zone_values)

    parents, levels = read_label_lookup(store, "parent"), read_label_lookup(store, "level")
    zone_count = store.open_array("zones", "zone").shape[0] if store.has_group("zones") else 0
    label_sums, zone_sums = np.zeros(len(parents)), np.full(zone_count, np.nan if rasterizer is None else 0.0)
    chunk_totals, thread_count = [], min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)
    if store.directory.is_remote or is_url(raster.name):
        thread_count = REMOTE_THREAD_COUNT
    with map_with_prefetch(sum_chunk, range(labels.grid.tile_count), thread_count) as chunks:
        for done_count, chunk in enumerate(chunks, 1):
            if chunk:
                chunk_totals.append(chunk.totals)
                np.add.at(label_sums, chunk.labels, chunk.label_values)
                np.add.at(zone_sums, chunk.zones, chunk.zone_values)
            progress(done_count, labels.grid.tile_count)
    if not chunk_totals:
        raise InputError(f"{raster.name} does not overlap {store.directory}. Check its CRS and its extent.")
    total, valid_total, negative_total = np.sum(chunk_totals, axis=0).tolist()
    if -negative_total > MAX_NEGATIVE_FRACTION * (total - negative_total):
        log.warning(
            "%s has negative values that add up to %g. If they are a fill, give --nodata.", raster.name, negative_total
        )
    for level in range(store.scores.I or 0, 0, -1):
        ids = np.flatnonzero(levels == level)
        np.add.at(label_sums, parents[ids], label_sums[ids])
    arrays = {"substructure": ArraySpec.from_values(("id",), label_sums[1:], f"sum of {name} in the substructure")}
    if zone_count:
        arrays["zone"] = ArraySpec.from_values(("zone_index",), zone_sums, f"sum of {name} in the zone")
    totals = dict(zip(TOTAL_NAMES, (total, valid_total, float(label_sums[0])), strict=True))
    return GroupSpec(arrays, totals | {"source": get_file_name(raster.name)})
