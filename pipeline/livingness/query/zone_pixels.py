"""The pixels of a store's zones, which are rasterized again from their shapes."""

import numpy as np
import shapely

from livingness.geo.polygons import project_to_grid
from livingness.geo.rasterize import PolygonRasterizer
from livingness.query.filters import SubstructureFilter
from livingness.query.tables import query_zones
from livingness.store.reader import Store
from livingness.tiles.grid import Window


def load_zone_rasterizer(store: Store) -> PolygonRasterizer:
    """Return a rasterizer of the zones of the single result `store`, in their stored order.

    Raises GeometryUnavailableError if the zones are the substructures of a store that is missing or replaced.
    """
    georef = store.georef
    if store.has_group("zone_shapes"):
        stored_shapes = store.read_zone_shapes()
        assert stored_shapes and stored_shapes[1]
        return PolygonRasterizer.from_polygons(project_to_grid(stored_shapes[0], stored_shapes[1], georef)[0])
    zones = query_zones(store, SubstructureFilter(), True).to_frame().set_index("zone")
    shapes = zones.geometry[store.read_columns("zones", "zone")["zone"].tolist()].to_numpy()
    return PolygonRasterizer.from_polygons(
        shapely.transform(shapes, lambda x, y: georef.xy_to_rowcol(x, y)[::-1], interleaved=False)
    )


def find_zone_spans(rasterizer: PolygonRasterizer, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the zone index, the start and the stop of each run of a zone, as indices into the flattened `window`."""
    zone_indices, regions = rasterizer.rasterize_window(window)
    row_starts = regions.runs["row"].astype(np.int64) * window.width
    zones = np.repeat(zone_indices, np.diff(regions.offsets))
    return zones, row_starts + regions.runs["start"], row_starts + regions.runs["stop"]
