"""The thematic layers of Matplotlib maps: levels, categories and zones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.patches import Patch
from matplotlib.path import Path

from livingness.geo.georeference import Georeference
from livingness.query.filters import SubstructureFilter
from livingness.query.rasters import RasterView, query_depth, reduce_depth
from livingness.query.substructures import read_rows
from livingness.rendering.colormaps import create_depth_palette
from livingness.rendering.map_frame import MapFrame, get_grid_transform
from livingness.store.reader import Store


def draw_cells(axes: Axes, colors: np.ndarray, georef: Georeference, interpolation: str) -> None:
    """Draw the (row, column, RGBA) array `colors`, whose grid is `georef`."""
    extent = (-0.5, georef.width - 0.5, georef.height - 0.5, -0.5)
    transform = get_grid_transform(axes, georef)
    axes.imshow(colors, extent=extent, transform=transform, interpolation=interpolation, interpolation_stage="rgba")


def draw_raster(
    axes: Axes,
    frame: MapFrame,
    raster: RasterView,
    reduce_raster: Callable[[RasterView, int], np.ndarray],
    factor: int,
    palette: np.ndarray,
    interpolation: str,
) -> None:
    """Draw the part of `raster` in `frame`. `reduce_raster(view, factor)` returns the cells' indices into `palette`."""
    for window, shift in frame.parts:
        cells = reduce_raster(replace(raster, window=window), factor)
        draw_cells(axes, palette[cells], frame.source.crop(*window.translate(0, shift)).coarsen(factor), interpolation)


def draw_levels(
    axes: Axes,
    frame: MapFrame,
    store: Store,
    selection: SubstructureFilter,
    level_count: int,
    factor: int,
    interpolation: str,
) -> None:
    """Draw the depths in cells of `factor` pixels a side, or the centroids if `store` has no pixels."""
    palette = create_depth_palette(level_count)
    if store.has_group("pixels"):
        draw_raster(axes, frame, query_depth(store, selection), reduce_depth, factor, palette, interpolation)
        return
    centroids = read_rows(store, selection.select_ids(store), "row", "col", "level")
    order = np.argsort(centroids["level"], kind="stable")
    rows, cols, levels = (values[order] for values in centroids.values())
    cols = np.where(cols < frame.window.left - 1, cols + frame.parts[-1][1], cols)
    colors = palette[levels.clip(max=len(palette) - 2)] / 255
    axes.scatter(*store.georef.to_xy(rows, cols), 2, colors, linewidths=0, rasterized=True)
    axes.set_facecolor(tuple(palette[0] / 255))


def create_level_handles(level_count: int) -> list[Patch]:
    """Return the legend entry of each level."""
    colors = create_depth_palette(level_count)[1:-1][:level_count]
    return [Patch(color=color / 255, label=str(level)) for level, color in enumerate(colors, 1)]


def create_paths(geometries: np.ndarray) -> list[Path]:
    """Return one compound path for each of the polygons or lines `geometries`."""
    paths = []
    for geometry in shapely.orient_polygons(geometries):
        parts = shapely.get_parts(geometry)
        lines = [*parts[shapely.get_dimensions(parts) == 1], *shapely.get_rings(parts)]
        subpaths = [Path(shapely.get_coordinates(line), closed=line.is_closed) for line in lines if not line.is_empty]
        paths.append(Path.make_compound_path(*subpaths))
    return paths


def draw_geometries(axes: Axes, georef: Georeference, geometries: np.ndarray, **style: object) -> None:
    """Draw polygons or lines in (column, row) coordinates of `georef`, with the `style` of a Matplotlib collection."""
    collection = PathCollection(create_paths(geometries), transform=get_grid_transform(axes, georef), joinstyle="round")
    collection.set(**style)
    axes.add_collection(collection, autolim=False)
