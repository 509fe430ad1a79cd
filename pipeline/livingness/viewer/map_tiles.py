"""Rendering of a raster layer as square PNG tiles of the map."""

import io
import math

import numpy as np
from PIL import Image

from livingness.errors import InputError
from livingness.geo.georeference import Georeference
from livingness.tiles.grid import TileGrid, Window
from livingness.viewer.frame import MapFrame
from livingness.viewer.raster_layers import RasterLayer

TILE_SIZE = 256
MIN_ZOOM, MAX_ZOOM = -24, 12
"""At zoom z, a cell of a tile spans 2 ** -z pixels of the reference grid."""
MAX_RESAMPLED_CELLS = 16 * TILE_SIZE**2


def render_tile(frame: MapFrame, georef: Georeference, layer: RasterLayer, zoom: int, x: int, y: int) -> bytes:
    """Return the tile (`x`, `y`) of `layer`, whose grid is `georef`. Both indices increase as on the screen.

    Raise `InputError` if `zoom` is out of range.
    """
    if not MIN_ZOOM <= zoom <= MAX_ZOOM:
        raise InputError(f"zoom: expected {MIN_ZOOM} to {MAX_ZOOM}, not {zoom}.")
    row_direction, column_direction = frame.viewport.row_direction, frame.viewport.column_direction
    top, left = TILE_SIZE * (y if row_direction > 0 else ~y), TILE_SIZE * (x if column_direction > 0 else ~x)
    tile, indices = (
        Window(top, left, TILE_SIZE, TILE_SIZE),
        np.full((TILE_SIZE,) * 2, layer.transparent_index, np.uint8),
    )
    if zoom > 0 or not frame.has_grid(georef):
        _resample_tile(frame, georef, layer, tile, 2.0**-zoom, indices)
    elif overlap := tile.intersect(_get_cell_extent(georef, 1 << -zoom)):
        indices[overlap.relative_to(tile).slices] = layer.read_indices(overlap, 1 << -zoom)
    image = Image.fromarray(np.ascontiguousarray(indices[::row_direction, ::column_direction]))
    image.putpalette(layer.palette.tobytes(), "RGBA")
    image.save(file := io.BytesIO(), "png", compress_level=1)
    return file.getvalue()


def _get_cell_extent(georef: Georeference, factor: int) -> Window:
    grid = TileGrid.from_tile_size(georef.shape, factor)
    return Window(0, 0, grid.row_count, grid.column_count)


def _resample_tile(
    frame: MapFrame, georef: Georeference, layer: RasterLayer, tile: Window, cell_size: float, out: np.ndarray
) -> None:
    """Fill `out` with the nearest cells of the level of `layer` whose cell size is closest to the tile's."""
    rows, cols = ((np.arange(span.start, span.stop) + 0.5) * cell_size - 0.5 for span in tile.slices)
    positions = np.array(frame.to_grid(georef, *np.meshgrid(rows, cols, indexing="ij"))) + 0.5
    is_inside = ((positions >= 0) & (positions < np.reshape(georef.shape, (2, 1, 1)))).all(axis=0)
    if not is_inside.any():
        return
    positions = positions[:, is_inside].astype(np.int64)
    factor = 1 << max(0, round(math.log2(cell_size / frame.compute_pixel_size(georef))))
    while np.prod(np.ptp(positions, axis=1) // factor + 1) > MAX_RESAMPLED_CELLS:  # The projections differ greatly.
        factor *= 2
    cells = positions // factor
    origin = cells.min(axis=1)
    window = Window(*origin.tolist(), *(np.ptp(cells, axis=1) + 1).tolist())
    out[is_inside] = layer.read_indices(window, factor)[*(cells - origin[:, None])]
