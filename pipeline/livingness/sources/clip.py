"""`bbox`, `clip` and `exclude`: the part of a raster that is scored."""

from typing import NamedTuple

import numpy as np
import shapely

from livingness.errors import InputError
from livingness.geo import polygons
from livingness.geo.bbox import compute_pixel_window, project_bbox_to_grid
from livingness.geo.georeference import Georeference
from livingness.geo.rasterize import PolygonRasterizer
from livingness.geo.validity import make_polygons_valid
from livingness.job.model import Exclude, InputOptions
from livingness.sources.vectors import read_polygons
from livingness.tiles.grid import Window


class ClipExtent(NamedTuple):
    window: Window
    shape: shapely.Geometry
    """The scored area, in columns and rows relative to `window`."""
    rasterizer: PolygonRasterizer | None
    """A rasterizer of `shape`, or None if that fills `window`."""


def compute_clip_extent(georef: Georeference, options: InputOptions) -> ClipExtent:
    """Return the part of `georef` inside `options.bbox` and `options.clip`. Raises `InputError` if it is empty."""
    shape = polygons.create_window_polygon(0, 0, *georef.shape)
    if options.bbox:
        shape = shape.intersection(project_bbox_to_grid(options.bbox, georef))
    if options.clip:
        shape = shape.intersection(_read_union(options.clip.path, options.clip.layer, "input.clip", georef))
    shape = make_polygons_valid(np.array([shape]))[0]
    window = compute_pixel_window(shape, georef)
    if window is None:
        keys = " and ".join(f"input.{key}" for key in ("bbox", "clip") if getattr(options, key))
        lon, lat = georef.to_lonlat(np.array([0, georef.height - 1]), np.array([0, georef.width - 1]))
        raise InputError(
            f"No pixel is inside {keys}: the raster runs from longitude {lon[0]:.2f}, latitude {lat[0]:.2f} "
            f"to {lon[1]:.2f}, {lat[1]:.2f}."
        )
    shape = shapely.transform(shape, lambda points: points - [window.left, window.top])
    rasterizer = None if shape.equals(shape.envelope) else PolygonRasterizer.from_polygons(np.array([shape]))
    return ClipExtent(window, shape, rasterizer)


def create_exclusion(georef: Georeference, window: Window, exclude: Exclude) -> PolygonRasterizer:
    """Return the polygons of `exclude` on `window` of `georef`. Raises `InputError` if they cannot be read."""
    shapes = np.array([_read_union(path, exclude.layer, "input.exclude", georef) for path in exclude.path])
    shapes = shapely.transform(make_polygons_valid(shapes), lambda points: points - [window.left, window.top])
    return PolygonRasterizer.from_polygons(shapes)


def _read_union(path: str, layer: str | None, key: str, georef: Georeference) -> shapely.Geometry:
    features = read_polygons(path, layer, key)
    return polygons.project_union_to_grid(polygons.repair_polygons(features.shapes, features.crs), features.crs, georef)
