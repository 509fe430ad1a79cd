"""The maps of a series, stacked lazily as (step, y, x)."""

from collections.abc import Callable

import xarray

from livingness.errors import InputError
from livingness.geo.alignment import locate_on_grid
from livingness.store.reader import Store
from livingness.tiles.grid import Window


def stack_step_maps[T: (xarray.Dataset, xarray.DataArray)](store: Store, open_map: Callable[[Store], T]) -> T:
    """Return `open_map(store)` or, for a series, that of each step along a new first dimension, `step`.

    The steps' labels index that dimension, and each key of the series is a coordinate on it. Raises `InputError` if
    the steps are on different grids.
    """
    if not store.is_series:
        return open_map(store)
    (first_label, first), *others = store.steps.items()
    for label, step in others:
        if not _have_same_grid(step, first):
            raise InputError(
                f"Steps {first_label} and {label} of {store.directory} are on different grids, so their maps cannot "
                f"be stacked. Use the maps of one step, such as those of .steps[{label!r}]."
            )
    maps = [open_map(step) for step in store.steps.values()]
    stacked: T = xarray.concat(maps, "step", coords="minimal", compat="override", join="override")
    keys = list(store.step_keys.values())
    key_names = [name for name in keys[0] if name not in (*stacked.dims, *getattr(stacked, "data_vars", ()))]
    coordinates = {name: ("step", [step_keys[name] for step_keys in keys]) for name in key_names}
    return stacked.assign_coords({"step": list(store.steps), **coordinates})


def _have_same_grid(step: Store, other: Store) -> bool:
    try:
        return locate_on_grid("", step.georef, "", other.georef) == Window(0, 0, *other.georef.shape)
    except InputError:
        return False
