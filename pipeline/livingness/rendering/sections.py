"""The description of an analysis's section of the report: a zoomable map with a key, a table and charts.

Geometries are shapely objects in the raster's CRS. Every string is displayed as text, never as markup.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class VectorLayer(NamedTuple):
    """Points, lines or polygon outlines, with one entry in the map's key.

    Attributes
    ----------
    label : str
        The key's text, which says what one feature means.
    geometries : array_like of shapely.Geometry
        All of one dimension.
    color : str
        As "#rrggbb". The map's background is dark.
    size : float
        The diameter of a point or the width of a line, in screen pixels.
    values : array_like of float, optional
        One for each geometry. They replace `color` by a linear color scale, whose title is `label`.
    """

    label: str
    geometries: Any
    color: str = "#ffffff"
    size: float = 1.5
    values: Any = None


class RasterLayer(NamedTuple):
    """A map of categories, with one entry in the key for each.

    Attributes
    ----------
    indices : numpy.ndarray
        For each cell from the raster's first pixel, a 1-based index into `colors`, or 0 for a transparent cell.
        Reduce it to a few million cells.
    cell_size : int
        The side of a cell, in pixels.
    colors : mapping of str to str
        The "#rrggbb" color of each category, by its label.
    """

    indices: np.ndarray
    cell_size: int
    colors: Mapping[str, str]


class Table(NamedTuple):
    """A table below the map.

    Attributes
    ----------
    columns : mapping of str to array_like
        The values by column header. The first column identifies the row.
    geometries : array_like of shapely.Geometry, optional
        One for each row. A click on the row zooms to it and highlights it, and the table gains its coordinates.
    title : str
    substructure_ids : array_like of int, optional
        The substructure of each row, or 0, in the step that the section describes. The table gains any names that
        its first column lacks. Without `geometries`, a click on a row shows it on the report's map of levels.
    """

    columns: Mapping[str, Any]
    geometries: Any = None
    title: str = ""
    substructure_ids: Any = None


class Chart(NamedTuple):
    """A chart, whose `url` comes from `rendering.charts.encode_svg_url`. One that `is_wide` gets a row of its own."""

    title: str
    url: str
    caption: str = ""
    is_wide: bool = False


class Section(NamedTuple):
    """An analysis's section of the report.

    Attributes
    ----------
    title, text : str
        A part of `text` between backticks is set as code.
    layers : sequence of VectorLayer or RasterLayer
        Drawn in this order over the dimmed source image. Without any, the section has no map.
    tables : sequence of Table
    charts : sequence of Chart
    zoom_to_layers : bool
        Start with the extent of the vector layers, instead of the whole raster.
    """

    title: str
    text: str
    layers: Sequence[VectorLayer | RasterLayer] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    zoom_to_layers: bool = False
