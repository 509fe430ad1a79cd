"""The layout of a map figure for a paper, and its PDF, SVG and PNG writer."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from livingness.export.map_themes import MapTheme, Panel
from livingness.geo.countries import COUNTRY_CREDIT, Countries, project_countries
from livingness.rendering import map_layers
from livingness.rendering.charts import MUTED_COLOR, TEXT_COLOR, create_chart
from livingness.rendering.map_frame import configure_axes, draw_scale_bar, format_ticks, get_grid_transform
from livingness.rendering.map_labels import (
    Label,
    LabelLayout,
    LabelStyle,
    find_font_families,
    warn_about_missing_glyphs,
)

DPI = 300
# Lengths are in inches. With its ticks, a figure fits the 180 mm of two columns.
MAX_WIDTH, MAX_HEIGHT = 6.4, 7.5
PANEL_GAP = 0.62
LEGEND_OFFSET = 0.3
CITY_LABELS_PER_SQUARE_INCH = 0.6
AREA_LABELS_PER_SQUARE_INCH = 2
MIN_LARGE_COUNTRY_SHARE, MIN_LABELED_COUNTRY_SHARE = 0.05, 0.003
"""Of the map's area."""
_STYLE = {
    "font.size": 8,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "axes.spines.top": True,
    "axes.spines.right": True,
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.5,
    "axes.facecolor": "white",
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
}
_REPRODUCIBLE_METADATA = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


def write_figure(theme: MapTheme, place_sources: list[str], path: Path, progress: Callable[[int, int], None]) -> None:
    """Write `theme` to `path`, whose suffix selects the format.

    `place_sources` are credited if a panel names cities. `progress` takes the number of panels drawn and their total.
    """
    column_count, width, height = _compute_layout(theme.panels)
    row_count = math.ceil(len(theme.panels) / column_count)
    size = np.array([column_count * (width + PANEL_GAP), row_count * (height + PANEL_GAP)]) - PANEL_GAP
    texts = [label.text for panel in theme.panels for label in panel.city_labels + panel.zone_labels]
    texts += [panel.title for panel in theme.panels] + place_sources
    with create_chart(*size) as figure, style.context(_STYLE | {"font.family": find_font_families(texts)}):
        figure.set(layout_engine="none", dpi=DPI)
        FigureCanvasAgg(figure)  # Without a canvas, each measured label allocates a renderer of its own.
        has_borders = False
        for index, panel in enumerate(theme.panels):
            progress(index, len(theme.panels))
            row, column = divmod(index, column_count)
            origin = np.array([column * (width + PANEL_GAP), (row_count - 1 - row) * (height + PANEL_GAP)])
            axes = figure.add_axes((*origin / size, *(width, height) / size))
            has_borders |= _draw_panel(axes, panel, theme.is_dark)
        credits = [COUNTRY_CREDIT] * has_borders
        if any(panel.city_labels for panel in theme.panels):
            credits += [f"Places: {source}" for source in place_sources]
        _draw_legend(figure, theme, ". ".join(credits))
        suffix = path.suffix.lower()
        if suffix != ".svg":
            warn_about_missing_glyphs(figure)
        figure.savefig(
            path,
            format=suffix[1:],
            dpi=DPI,
            bbox_inches="tight",
            pad_inches=0.05,
            metadata=_REPRODUCIBLE_METADATA.get(suffix),
        )


def _compute_layout(panels: list[Panel]) -> tuple[int, float, float]:
    """Return the number of columns that makes `panels` largest, and the width and height of one."""
    aspect_ratio = max(panel.frame.aspect_ratio for panel in panels)

    def compute_width(column_count: int) -> float:
        row_count = math.ceil(len(panels) / column_count)
        max_height = (MAX_HEIGHT + PANEL_GAP) / row_count - PANEL_GAP
        return min((MAX_WIDTH + PANEL_GAP) / column_count - PANEL_GAP, max_height * aspect_ratio)

    # Empty slots count against a layout, so that three panels take one row.
    column_count = max(
        range(1, len(panels) + 1), key=lambda count: compute_width(count) * 0.6 ** (-len(panels) % count)
    )
    return column_count, compute_width(column_count), compute_width(column_count) / aspect_ratio


def _draw_panel(axes: Axes, panel: Panel, is_dark: bool) -> bool:
    """Draw `panel` with its borders, scale bar and names. Return whether it has a border."""
    frame, georef = panel.frame, panel.frame.georef
    configure_axes(axes, frame)
    axes.apply_aspect()
    transform = get_grid_transform(axes, georef)
    dots_per_pixel = np.hypot(*(transform.transform(np.eye(2)) - transform.transform((0, 0))).T).min()
    factor = math.ceil(1 / dots_per_pixel)  # No cell is smaller than a dot, so that none is dropped.
    panel.draw(axes, factor)
    configure_axes(axes, frame)
    format_ticks(axes, frame)
    axes.set_title(panel.title, loc="left", fontsize=9)

    countries = project_countries(georef)
    # Zones that are polygons have their own outlines, which must not be crossed by a differing version.
    border_style = {"edgecolor": "#dfe3ea" if is_dark else TEXT_COLOR, "zorder": 0.5 if panel.zone_labels else 2}
    outlines = shapely.simplify(countries.outlines, 0.5 / dots_per_pixel)
    map_layers.draw_geometries(axes, georef, outlines, facecolor="none", linewidth=0.4, **border_style)

    scale_bar = draw_scale_bar(axes, frame)
    _draw_labels(
        LabelLayout(axes, transform, [scale_bar.get_window_extent()] if scale_bar else []), panel, countries, is_dark
    )
    return not shapely.is_empty(outlines).all()


def _draw_labels(layout: LabelLayout, panel: Panel, countries: Countries, is_dark: bool) -> None:
    """Name the zones of `panel` or else, in order of precedence, large countries, cities and small countries."""
    text_color, backdrop_color = ("white", "#10121c") if is_dark else (TEXT_COLOR, "white")
    square_inches = layout.axes.bbox.width * layout.axes.bbox.height / DPI**2
    max_area_count = math.ceil(AREA_LABELS_PER_SQUARE_INCH * square_inches)
    if panel.zone_labels:
        layout.add_labels(panel.zone_labels, LabelStyle(text_color, backdrop_color, 7), max_area_count)
        return
    labels = [Label(name, *point) for name, point in zip(countries.names, countries.label_points, strict=True)]
    # The name of the only country would be read as that of a city.
    shares = countries.areas / panel.frame.window.area * (len(labels) > 1)
    large_count, labeled_count = (
        (shares >= share).sum() for share in (MIN_LARGE_COUNTRY_SHARE, MIN_LABELED_COUNTRY_SHARE)
    )
    country_style = LabelStyle(text_color, backdrop_color, 7.5, is_italic=True)
    city_style = LabelStyle(text_color, backdrop_color, 6.5)
    layout.add_labels(labels[:large_count], country_style, max_area_count)
    layout.add_labels(panel.city_labels, city_style, math.ceil(CITY_LABELS_PER_SQUARE_INCH * square_inches))
    layout.add_labels(labels[large_count:labeled_count], country_style, max_area_count)


def _draw_legend(figure: Figure, theme: MapTheme, credit: str) -> None:
    """Draw the color bar, the legend and the credit in rows below the panels."""
    width, height = figure.get_size_inches()
    top = -LEGEND_OFFSET - 0.2 * bool(figure.axes[0].get_xlabel())
    if theme.scale:
        legend = theme.scale.create_legend()
        figure.text(0, (top - 0.06) / height, theme.scale_title, va="center")
        bar = figure.add_axes((0.55 / width, (top - 0.12) / height, 2.2 / width, 0.12 / height))
        bar.imshow(theme.scale.colors[None], extent=(0, 1, 0, 1), aspect="auto")
        bar.set_xticks(np.linspace(0, 1, len(legend.labels)), legend.labels)
        bar.set_yticks([])
        top -= 0.4
    if theme.handles:
        entry_width = 0.42 + 0.065 * max(len(str(handle.get_label())) for handle in theme.handles)
        key = figure.legend(
            handles=theme.handles,
            title=theme.legend_title,
            alignment="left",
            loc="upper left",
            bbox_to_anchor=(0, top / height),
            ncols=max(1, int(max(width, 3) / entry_width)),
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.2,
            handlelength=1.4,
            handletextpad=0.5,
        )
        top -= key.get_window_extent().height / DPI + 0.08
    if credit:
        figure.text(0, top / height, credit, va="top", fontsize=6, color=MUTED_COLOR)
