"""The extent of a Matplotlib map, in the coordinates of the raster's CRS, and its axes and scale bar."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.offsetbox import AnchoredOffsetbox
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Affine2D, Transform

from livingness.geo.antimeridian import wrap_longitudes
from livingness.geo.bbox import compute_pixel_window, project_bbox_to_grid
from livingness.geo.geodesy import compute_lengths_and_bearings, get_length_unit
from livingness.geo.georeference import Georeference
from livingness.query.filters import SubstructureFilter
from livingness.rendering.viewport import has_pixel_coordinates
from livingness.tiles.grid import Window

MAX_SCALE_BAR_FRACTION = 0.25
"""Of the map's width."""
MAX_SCALE_VARIATION = 0.05
"""If the scale varies by more than this fraction from the top to the bottom, the bar names its latitude."""


@dataclass(frozen=True)
class MapFrame:
    """The part of the grid `source` that a map shows."""

    source: Georeference
    window: Window
    """It extends past the right edge of a global grid if the map crosses that edge."""
    parts: tuple[tuple[Window, int], ...]
    """The windows of `source` that fill `window`, each with the number of columns by which it is shifted."""

    @classmethod
    def from_selection(cls, source: Georeference, selection: SubstructureFilter) -> MapFrame:
        """Return the frame of `selection.bbox`, or of the whole grid. Raises InputError if the box has no pixel."""
        window = selection.compute_window(source)
        if selection.bbox and source.projection.is_geographic and not source.is_rotated:
            polygons = sorted(shapely.get_parts(project_bbox_to_grid(selection.bbox, source)), key=lambda p: p.bounds)
            windows = [part for polygon in polygons if (part := compute_pixel_window(polygon, source))]
            if len(windows) == 2:
                (left, right), shift = windows, round(360 / abs(source.affine.a))
                joined_window = window._replace(left=right.left, width=left.right + shift - right.left)
                return cls(source, joined_window, ((right, 0), (left, shift)))
        return cls(source, window, ((window, 0),))

    @property
    def georef(self) -> Georeference:
        """The grid of `window`."""
        return self.source.crop(*self.window)

    @property
    def is_geographic(self) -> bool:
        return bool(self.source.crs) and self.source.projection.is_geographic

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The least x and y, and the greatest x and y."""
        rows, cols = np.array([0, 0, 1, 1]) * self.window.height, np.array([0, 1, 0, 1]) * self.window.width
        x, y = self.georef.to_xy(rows - 0.5, cols - 0.5)
        return x.min(), y.min(), x.max(), y.max()

    @property
    def unit_aspect(self) -> float:
        """The length of a unit of y on the map, divided by that of a unit of x."""
        _, min_y, _, max_y = self.bounds
        return 1 / max(math.cos(math.radians((min_y + max_y) / 2)), 0.2) if self.is_geographic else 1

    @property
    def aspect_ratio(self) -> float:
        """The width of the map divided by its height."""
        min_x, min_y, max_x, max_y = self.bounds
        return (max_x - min_x) / (max_y - min_y) / self.unit_aspect


def get_grid_transform(axes: Axes, georef: Georeference) -> Transform:
    """Return the transform for (column, row) coordinates of `georef`, in which (0, 0) is the first pixel's center."""
    return Affine2D().translate(0.5, 0.5) + Affine2D(np.reshape([*georef.transform, 0, 0, 1], (3, 3))) + axes.transData


def configure_axes(axes: Axes, frame: MapFrame) -> None:
    """Set the limits, the aspect and the axis labels of `axes`."""
    min_x, min_y, max_x, max_y = frame.bounds
    axes.set(xlim=(min_x, max_x), ylim=(min_y, max_y), aspect=frame.unit_aspect, xlabel="x", ylabel="y")
    if has_pixel_coordinates(frame.source):
        axes.set(ylim=(max_y, min_y), xlabel="Column", ylabel="Row")
    elif frame.is_geographic:
        axes.set(xlabel="Longitude", ylabel="Latitude")


def format_ticks(axes: Axes, frame: MapFrame) -> None:
    """Put ticks about an inch apart, in degrees with a hemisphere or else in the units of the CRS."""
    sizes = np.divide(axes.bbox.size, axes.figure.dpi)
    for axis, inches, hemispheres in zip((axes.xaxis, axes.yaxis), sizes, ("EW", "NS"), strict=True):
        axis.set_major_locator(MaxNLocator(max(2, round(inches * 1.2)), steps=[1, 2, 5, 10], min_n_ticks=2))
        if frame.is_geographic:
            axis.set_major_formatter(FuncFormatter(lambda value, _, pair=hemispheres: _format_degrees(value, pair)))
            axis.set_label_text("")
        elif frame.source.crs and frame.source.projection.axis_info[0].unit_name == "metre":
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / 1000:,.10g}"))
            axis.set_label_text(f"{axis.get_label_text()}, km")


def _format_degrees(value: float, hemispheres: str) -> str:
    value = round(float(wrap_longitudes(value)), 6)
    return f"{abs(value):.9g}°{hemispheres[value < 0] if value % 180 else ''}"


def draw_scale_bar(axes: Axes, frame: MapFrame) -> AnchoredOffsetbox | None:
    """Draw a bar of a round length, measured at the map's center. Return it, or None if that is off the globe."""
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    georef, (min_x, min_y, max_x, max_y) = frame.georef, frame.bounds
    x, y = np.full(3, (min_x + max_x) / 2), min_y + (max_y - min_y) * np.array([0.5, 0.05, 0.95])
    half_step = (max_x - min_x) / 1000
    starts, ends = (np.column_stack(georef.xy_to_rowcol(x + offset, y)) for offset in (-half_step, half_step))
    unit_lengths = compute_lengths_and_bearings(georef, starts, ends)[0] / (2 * half_step)
    if not 0 < unit_lengths[0] < math.inf:
        return None
    max_length = MAX_SCALE_BAR_FRACTION * (max_x - min_x) * unit_lengths[0]
    magnitude = 10 ** math.floor(math.log10(max_length))
    length = max(digit * magnitude for digit in (1, 2, 5) if digit * magnitude <= max_length)
    label = f"{length:,.10g} {get_length_unit(georef)}"
    if georef.crs and not np.allclose(unit_lengths, unit_lengths[0], rtol=MAX_SCALE_VARIATION, atol=0):
        label += f" at {_format_degrees(round(float(georef.to_lonlat(*starts[0])[1])), 'NS')}"
    bar = AnchoredSizeBar(
        axes.get_xaxis_transform(),
        length / unit_lengths[0],
        label,
        "lower left",
        pad=0.4,
        borderpad=0.5,
        sep=2,
        size_vertical=0.03 * axes.figure.dpi / axes.bbox.height,
        label_top=True,
        fontproperties={"size": 7},
        zorder=10,
    )
    bar.patch.set(alpha=0.9, linewidth=0)
    axes.add_artist(bar)
    return bar
