"""Reading the walls of a plan from a vector file, an image or a mask."""

from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import shapely

from livingness.errors import InputError, format_list
from livingness.geo.georeference import Georeference
from livingness.job.model import Input
from livingness.sources.band import FileHandles
from livingness.sources.raster import open_files
from livingness.sources.vectors import read_layer
from livingness.tiles.grid import Window

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".jp2", ".vrt", ".asc"}
MAX_IMAGE_PIXELS = 150_000_000
CAD_LAYER_FIELD = "Layer"
"""GDAL reads a DXF file as one layer, with each entity's CAD layer in this field."""
MAX_GEOGRAPHIC_EXTENT = 2
"""In degrees. A GeoJSON file implies degrees, so a plan that is larger than this is in other units."""


class Walls(NamedTuple):
    """The walls of a plan.

    Attributes
    ----------
    segments : numpy.ndarray, shape (n, 4)
        The x and y of each segment's two ends.
    georef : Georeference
        The CRS and, for an image, the pixel grid.
    """

    segments: np.ndarray
    georef: Georeference


def is_image_path(path: str) -> bool:
    """Return whether the suffix of the path or URL `path` is that of an image."""
    return PurePath(path.partition("?")[0] if "://" in path else path).suffix.lower() in IMAGE_SUFFIXES


def read_vector_walls(path: str, name: str, layers: list[str]) -> Walls:
    """Return the lines and polygon outlines in `layers` of the vector file `path`, which messages call `name`.

    Without `layers`, return those of all CAD layers, or of the file's only layer. Points and text are ignored.
    """
    if name.lower().endswith(".dxf"):
        frames = [read_layer(path, None, "plan", read_fields=True).frame]
        cad_layers = frames[0][CAD_LAYER_FIELD]
        if unknown_layers := sorted({*layers} - {*cad_layers}):
            choices = format_list(sorted({*cad_layers}), 40)
            raise InputError(f"layer: {name} has no layer {format_list(unknown_layers)}. Its layers are {choices}.")
        frames = [frames[0][cad_layers.isin(layers)]] if layers else frames
    else:
        try:
            frames = [read_layer(path, layer or None, "plan").frame for layer in layers or [""]]
        except InputError as error:
            raise InputError(str(error).replace("plan.layer", "--layer")) from None
    frames = [frame for frame in frames if getattr(frame, "active_geometry_name", None)]
    if len({frame.crs for frame in frames}) > 1:
        raise InputError(f"layer: the layers {format_list(layers)} of {name} have different CRSs. Save them in one.")
    segments = _split_into_segments(np.concatenate([[], *(frame.geometry.to_numpy() for frame in frames)]))
    if not len(segments):
        raise InputError(f"{name} holds no lines or polygons, so it has no walls.")
    if not np.isfinite(segments).all():
        raise InputError(f"{name} has a vertex whose coordinates are not finite. Remove it.")
    crs, corners = frames[0].crs, segments.reshape(-1, 2)
    is_mislabeled = np.ptp(corners, axis=0).max() > MAX_GEOGRAPHIC_EXTENT or (np.abs(corners) > (360, 90)).any()
    has_crs = crs is not None and crs.geodetic_crs is not None and not (crs.is_geographic and is_mislabeled)
    return Walls(segments, Georeference(1, 1, (1, 0, 0, 0, -1, 0), crs.to_wkt() if has_crs else None))


def _split_into_segments(geometries: np.ndarray) -> np.ndarray:
    parts = geometries.astype(object)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    lines = np.concatenate([parts[shapely.get_dimensions(parts) == 1], shapely.get_rings(parts)])
    vertices, line_indices = shapely.get_coordinates(lines, return_index=True)
    is_segment = (np.diff(line_indices) == 0) & np.diff(vertices, axis=0).any(axis=1)
    return np.hstack([vertices[:-1], vertices[1:]])[is_segment]


def read_open_pixels(path: str) -> tuple[np.ndarray, Georeference]:
    """Return the pixels of the image `path` that are lighter than the middle of its range, and their grid.

    Without a georeference, transparent pixels are open, and x and y are the column and row of pixel centers.
    """
    raster = open_files(Input.model_validate({"path": path}))
    georef = raster.georef
    if georef.height * georef.width > MAX_IMAGE_PIXELS:
        raise InputError(f"{raster.name} has more than {MAX_IMAGE_PIXELS:,} pixels, the limit for a plan. Reduce it.")
    values = np.zeros(georef.shape, raster.dtype)
    with raster.configure_reader(), FileHandles() as handles:
        valid = raster.read(Window(0, 0, *georef.shape), values, handles)
    is_valid = np.ones(georef.shape, bool) if valid is None else valid
    low, high = (float(function(values[is_valid])) if is_valid.any() else 0 for function in (np.min, np.max))
    is_light = values > ((low + high) / 2 if low < high else 0)
    if georef.has_position:
        return is_light & is_valid, georef
    if low == high and not is_valid.all():  # Walls of one color on a transparent background.
        is_light[:] = False
    return is_light | ~is_valid, replace(georef, transform=(1, 0, -0.5, 0, 1, -0.5))


def trace_walls(name: str, is_open: np.ndarray, georef: Georeference, at: tuple[float, float]) -> Walls:
    """Return the outline of the 4-connected open pixels around the position `at`. The image's edge counts as a wall.

    Where those pixels cover the whole edge, they surround the plan. The walls are then returned without the edge, so
    that the fill reports the leak.
    """
    from rasterio.features import shapes
    from scipy.ndimage import label

    row, col = np.floor(np.add(georef.xy_to_rowcol(*at), 0.5))
    if not (0 <= row < georef.height and 0 <= col < georef.width):
        x, y = georef.to_xy([0, georef.height - 1], [0, georef.width - 1])
        raise InputError(
            f"at: {at[0]:.9g} {at[1]:.9g} is outside {name}, which spans x {min(x):.9g} to {max(x):.9g} and y "
            f"{min(y):.9g} to {max(y):.9g}."
        )
    if not is_open[int(row), int(col)]:
        raise InputError(f"at: {at[0]:.9g} {at[1]:.9g} is in a wall of {name}. Dark pixels are walls, light ones open.")
    labels = label(is_open)[0]
    is_filled = labels == labels[int(row), int(col)]
    ((polygon, _),) = shapes(is_filled.view(np.uint8), is_filled, transform=georef.affine)
    rings = polygon["coordinates"]
    is_surrounding = len(rings) > 1 and is_filled[[0, -1]].all() and is_filled[:, [0, -1]].all()
    lines = np.array([shapely.linestrings(ring) for ring in rings[bool(is_surrounding) :]])
    return Walls(_split_into_segments(lines), georef)
