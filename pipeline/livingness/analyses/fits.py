"""The `fit` analysis: power laws of the substructures' areas, by step, zone and level."""

import logging
import os
from collections.abc import Callable
from numbers import Integral

import numpy as np
import pandas

from livingness.analyses.power_law import MIN_SAMPLE_SIZE, PowerLawFit, fit_power_law, validate_bootstrap
from livingness.analyses.steps import prepare_steps, read_step_tables
from livingness.concurrency import map_with_prefetch
from livingness.errors import InputError
from livingness.query.fits import FIT_GROUP, read_step_fits
from livingness.query.tables import GeometryUnavailableError
from livingness.query.zone_pixels import find_zone_spans, load_zone_rasterizer
from livingness.store.arrays import MAP_CHUNK_SIDE, ArraySpec, GroupSpec
from livingness.store.reader import Store
from livingness.store.transaction import write_group
from livingness.tiles.grid import TileGrid

FIT_COLUMNS = {
    "zone": "zone, or empty for the whole raster",
    "level": "level",
    "count": "substructures",
    "alpha": "exponent of the power law of their areas",
    "alpha_error": "standard error of alpha",
    "xmin": "smallest area in the tail, in pixels",
    "tail_count": "substructures in the tail",
    "zipf_exponent": "1 / (alpha - 1)",
    "ks_distance": "Kolmogorov-Smirnov distance",
    "p_value": "bootstrap p-value of the power law",
    "lognormal_ratio": "normalized log-likelihood ratio against a lognormal",
    "lognormal_p_value": "p-value of that ratio",
}
"""The long name of each stored column."""

log = logging.getLogger("livingness")


def fit_areas(
    store: Store, *, level: int | None, samples: int, seed: int, progress: Callable[[str, int, int], None]
) -> pandas.DataFrame:
    """Store the fits of each step, and return them. See `Result.fit`."""
    validate_bootstrap(samples, seed)
    steps = prepare_steps(store)
    level_count = max(step.scores.I or 0 for step in steps.values())
    if not level_count:
        raise InputError(f"{store.directory} has no substructures, so there are no areas to fit.")
    if level is not None and not (isinstance(level, Integral) and 1 <= level <= level_count):
        raise InputError(f"level: it should be from 1 to {level_count}, but is {level}.")

    def fit_sample(areas: np.ndarray) -> tuple[float, ...]:
        return fit_power_law(areas, samples=samples, seed=seed) or (np.nan,) * len(PowerLawFit._fields)

    for label, step in steps.items():
        areas_by_key = _group_areas(step, level)
        rows: list[tuple] = []
        with map_with_prefetch(fit_sample, areas_by_key.values(), os.process_cpu_count() or 1) as fits:
            for (key, areas), fit in zip(areas_by_key.items(), fits, strict=True):
                rows.append((*key, len(areas), *fit))
                progress(f"Fitting {label}".strip(), len(rows), len(areas_by_key))
        dtypes = dict.fromkeys(FIT_COLUMNS, float) | {"zone": object, "level": np.int64, "count": np.int64}
        arrays = {
            name: ArraySpec.from_values(("fit",), np.array(values, dtypes[name]), FIT_COLUMNS[name])
            for name, values in zip(FIT_COLUMNS, zip(*rows, strict=True), strict=True)
        }
        attrs = {"columns": list(FIT_COLUMNS), "samples": int(samples), "seed": int(seed)}
        write_group(step, FIT_GROUP, GroupSpec(arrays, attrs))
    return read_step_tables(store, FIT_GROUP, read_step_fits)


def _group_areas(store: Store, level: int | None) -> dict[tuple[str, int], np.ndarray]:
    """Return the areas by zone and level: first the whole raster's, then each zone's that are enough for a fit."""
    levels, areas = store.read_columns("substructures", "level", "area").values()
    selected_levels = [level] if level else range(1, max(store.scores.I or 0, 1) + 1)
    areas_by_key = {("", each): areas[levels == each] for each in selected_levels}
    if not (store.has_group("zones") and len(areas)):
        return areas_by_key
    try:
        zone_indices, rows = locate_centroids(store)
    except GeometryUnavailableError as error:
        log.warning("Zones are not fitted. %s", error)
        return areas_by_key
    names = store.read_columns("zones", "zone")["zone"].tolist()
    zone_areas = pandas.Series(areas[rows]).groupby([zone_indices, levels[rows]])
    return areas_by_key | {
        (names[zone_index], int(each)): group.to_numpy()
        for (zone_index, each), group in zone_areas
        if each in selected_levels and len(group) >= MIN_SAMPLE_SIZE
    }


def locate_centroids(store: Store) -> tuple[np.ndarray, np.ndarray]:
    """Return a zone index and a table row for each pair of a zone and a substructure whose centroid pixel is in it."""
    rasterizer, grid = load_zone_rasterizer(store), TileGrid.from_tile_size(store.georef.shape, MAP_CHUNK_SIDE)
    rows, cols = (
        (values + 0.5).astype(np.int64) for values in store.read_columns("substructures", "row", "col").values()
    )
    chunk_indices = grid.locate_pixels(rows, cols)
    order = np.lexsort((cols, rows, chunk_indices))
    zone_parts, row_parts = [], []
    for members in np.split(order, np.flatnonzero(np.diff(chunk_indices[order])) + 1):
        window = grid.get_owned_window(int(chunk_indices[members[0]]))
        pixels = (rows[members] - window.top) * window.width + cols[members] - window.left
        zones, starts, stops = find_zone_spans(rasterizer, window)
        starts, stops = np.searchsorted(pixels, starts), np.searchsorted(pixels, stops)
        lengths = stops - starts
        zone_parts.append(np.repeat(zones, lengths))
        row_parts.append(members[np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())])
    return np.concatenate(zone_parts), np.concatenate(row_parts)
