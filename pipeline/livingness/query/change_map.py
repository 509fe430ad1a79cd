"""The map of change, which the analysis `change` stores in the later of the two results that it compares."""

import numpy as np

from livingness.query.filters import SubstructureFilter
from livingness.query.rasters import RasterView
from livingness.store.reader import Store
from livingness.tiles.grid import Window

CHANGE_GROUP = "change"
"""Its attributes `earlier` and `later` are the titles of the two results."""
CHANGE_CATEGORIES = {
    "unobserved": ("Unobserved: invalid in the other result", "#b48ead"),
    "retained": ("In a city in both results", "#858b96"),
    "lost": ("Lost by a city that remains", "#f4a259"),
    "gained": ("Gained by a city that existed", "#56b4e9"),
    "died": ("In a city that died", "#e0352b"),
    "born": ("In a city that was born", "#2fd08a"),
}
"""The description and the color of each pixel value from 1. The value 0 is a pixel that is in no city."""


def select_change_step(store: Store) -> Store:
    """Return `store` itself or, for a series, its last step that has a comparison."""
    return next((step for step in reversed(store.steps.values()) if step.has_group(CHANGE_GROUP)), store)


def query_change_map(store: Store, selection: SubstructureFilter) -> RasterView:
    """Return the map of `store`, or the last of a series. Raises InputError for any filter other than `bbox`."""
    selection.validate_supported("The map of change", "bbox")
    step = select_change_step(store)
    categories = step.open_array(CHANGE_GROUP, "map")

    def read_window(window: Window) -> np.ndarray:
        return np.asarray(categories[window.slices])[None]

    window = selection.compute_window(step.georef)
    return RasterView(step.georef, window, ("change",), "uint8", read_window, 0, prefetch_count=step.prefetch_count)


def sample_change_map(categories: RasterView, cell_size: int) -> np.ndarray:
    """Return the first pixel of each cell of `cell_size` pixels a side, which preserves the categories' proportions."""
    cells = np.zeros(categories.georef.coarsen(cell_size).shape, np.uint8)
    with categories.read_blocks() as blocks:
        for window, block in blocks:
            samples = block[0, -window.top % cell_size :: cell_size, -window.left % cell_size :: cell_size]
            cells[Window(-(-window.top // cell_size), -(-window.left // cell_size), *samples.shape).slices] = samples
    return cells
