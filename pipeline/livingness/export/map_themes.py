"""What a figure shows: the panels, layers, names and legend of a map of levels, of zones or of change."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from PIL import ImageColor

from livingness.errors import InputError
from livingness.geo.countries import find_label_point
from livingness.geo.polygons import create_window_polygon, project_to_grid
from livingness.query.change_map import CHANGE_CATEGORIES, CHANGE_GROUP, query_change_map, sample_change_map
from livingness.query.filters import SubstructureFilter
from livingness.query.names import CITY_GROUP, has_names
from livingness.query.series import get_step_titles
from livingness.query.tables import query_zones
from livingness.rendering import map_layers
from livingness.rendering.colormaps import (
    BACKGROUND_COLOR,
    SHADE_COUNT,
    UNRANKED_COLORS,
    ColorScale,
    create_rgba_palette,
)
from livingness.rendering.formatting import UNSCORED_LABELS, format_number
from livingness.rendering.map_frame import MapFrame
from livingness.rendering.map_labels import Label
from livingness.store.reader import Store

MAX_LABEL_CANDIDATES = 300
MIN_LABELED_ZONE_SHARE = 0.006
"""Of the map's area. A label would hide a smaller zone, so it is set beside it, or omitted if the zone has no rank."""
NO_DATA_COLOR = (96, 102, 114)


class Panel(NamedTuple):
    """One map of a figure."""

    title: str
    frame: MapFrame
    draw: Callable[[Axes, int], object]
    """Draws the layer on axes, with raster cells of the given number of pixels a side."""
    city_labels: list[Label]
    zone_labels: list[Label]
    """Labels are in order of priority, on the grid of `frame`. Zone labels replace the names of countries."""


class MapTheme(NamedTuple):
    """The panels of a figure, and the legend that they share."""

    panels: list[Panel]
    legend_title: str
    handles: list[Patch]
    is_dark: bool = True
    scale: ColorScale | None = None
    scale_title: str = ""


def _get_steps(store: Store) -> dict[str, Store]:
    """Return the steps of a series by title. A single result is one step without a title."""
    if not store.is_series:
        return {"": store}
    keys = ", ".join(store.get_group_attrs("series")["keys"])
    prefix = "" if keys in ("year", "time") else f"{keys} "
    return {prefix + title: store.steps[label] for label, title in get_step_titles(store).items()}


def _create_patch(label: str, color: Any) -> Patch:
    return Patch(facecolor=np.divide(color, 255), edgecolor="0.5", linewidth=0.3, label=label)


def _read_city_labels(store: Store, frame: MapFrame) -> list[Label]:
    """Return the most populous places in `frame` that have a natural city in `store`."""
    if not has_names(store):
        return []
    places, georef = store.read_columns(CITY_GROUP, "id", "name", "lon", "lat"), frame.georef
    rows, cols = georef.lonlat_to_rowcol(places["lon"], places["lat"])
    is_shown = (places["id"] > 0) & shapely.intersects_xy(create_window_polygon(0, 0, *georef.shape), cols, rows)
    indices = np.flatnonzero(is_shown)[:MAX_LABEL_CANDIDATES]
    return [Label(str(places["name"][index]), cols[index], rows[index], has_marker=True) for index in indices]


def create_level_theme(store: Store, selection: SubstructureFilter) -> MapTheme:
    """Return a map of levels for each step. A level has the same color in all."""
    steps = _get_steps(store)
    level_count = max(step.scores.I or 0 for step in steps.values())

    def create_panel(title: str, step: Store) -> Panel:
        frame = MapFrame.from_selection(step.georef, selection)

        def draw_levels(axes: Axes, factor: int) -> None:
            axes.set_facecolor(tuple(np.divide(NO_DATA_COLOR, 255)))
            map_layers.draw_levels(axes, frame, step, selection, level_count, factor, "nearest")

        if step.scores.status != "scored":
            title = ": ".join(filter(None, (title, UNSCORED_LABELS[step.scores.status])))
        return Panel(title, frame, draw_levels, _read_city_labels(step, frame), [])

    handles = [_create_patch("none", BACKGROUND_COLOR), *map_layers.create_level_handles(level_count)]
    if any(
        step.has_group("pixels") and step.scores.valid_pixels < math.prod(step.georef.shape) for step in steps.values()
    ):
        handles.append(_create_patch("no data", NO_DATA_COLOR))
    return MapTheme([create_panel(*item) for item in steps.items()], "Level", handles)


def create_zone_theme(store: Store, selection: SubstructureFilter) -> MapTheme:
    """Return a map of the zones' own LR for each step. The color scale depends on neither the step nor the bbox."""
    selection.validate_supported("zones", "bbox")
    steps = _get_steps(store)
    tables = [
        step.read_columns("zones", "zone", "status", "rank", "LR", "partial", "coverage") for step in steps.values()
    ]
    ranked_scores = np.concatenate([table["LR"][~np.isnan(table["rank"])] for table in tables])
    scale = ColorScale.from_zone_scores(ranked_scores)
    palette = create_rgba_palette(np.vstack([scale.colors, list(UNRANKED_COLORS.values())]))
    panels, used_shades = [], set()
    for (title, step), table in zip(steps.items(), tables, strict=True):
        unranked_shades = SHADE_COUNT + np.select([table["partial"], table["status"] != "empty"], [1, 2], 3)
        shades = np.where(np.isnan(table["rank"]), unranked_shades, scale.to_shades(table["LR"]))
        shades *= table["coverage"] > 0
        frame = MapFrame.from_selection(step.georef, selection)
        if step.has_group("local"):
            panel, shown_shades = _create_cell_panel(title, step, frame, shades, palette)
        else:
            panel, shown_shades = _create_polygon_panel(title, step, frame, table, shades, palette)
        panels.append(panel)
        used_shades.update(np.unique(shown_shades).tolist())
    unranked_items = enumerate(UNRANKED_COLORS.items(), SHADE_COUNT + 1)
    handles = [_create_patch(*item) for shade, item in unranked_items if shade in used_shades]
    return MapTheme(panels, "Not ranked", handles, False, scale if len(ranked_scores) else None, "Own LR")


def _create_cell_panel(
    title: str, step: Store, frame: MapFrame, shades: np.ndarray, palette: np.ndarray
) -> tuple[Panel, np.ndarray]:
    """Return the panel for zones that are cells, and the `shades` that it shows."""
    cell_size = step.get_group_attrs("local")["cell"]
    grid = shades.reshape(step.georef.coarsen(cell_size).shape)
    parts = []
    for window, shift in frame.parts:
        top, left = window.top // cell_size, window.left // cell_size
        cells = grid[top : -(-window.bottom // cell_size), left : -(-window.right // cell_size)]
        georef = step.georef.crop(top * cell_size, left * cell_size + shift, *np.multiply(cells.shape, cell_size))
        parts.append((cells, georef.coarsen(cell_size)))

    def draw_zones(axes: Axes, factor: int) -> None:
        for cells, georef in parts:
            map_layers.draw_cells(axes, palette[cells], georef, "nearest")

    panel = Panel(title, frame, draw_zones, _read_city_labels(step, frame), [])
    return panel, np.concatenate([cells.ravel() for cells, _ in parts])


def _create_polygon_panel(
    title: str, step: Store, frame: MapFrame, table: dict[str, np.ndarray], shades: np.ndarray, palette: np.ndarray
) -> tuple[Panel, np.ndarray]:
    """Return the panel for zones that are polygons or substructures, and the `shades` that it shows."""
    georef = frame.georef
    geometries = (
        query_zones(step, SubstructureFilter(), True).to_frame().set_index("zone").geometry[table["zone"].tolist()]
    )
    if georef.crs:
        shapes = project_to_grid(geometries.to_numpy(), geometries.crs.to_wkt(), georef)[0]
    else:
        shapes = shapely.transform(
            geometries.to_numpy(), lambda x, y: georef.xy_to_rowcol(x, y)[::-1], interleaved=False
        )
    shapes = shapely.clip_by_rect(shapes, -0.5, -0.5, georef.width - 0.5, georef.height - 0.5)
    areas = shapely.area(shapes) * (shades > 0)
    order = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]  # A zone is drawn above any that contains it.

    def draw_zones(axes: Axes, factor: int) -> None:
        outlines = shapely.simplify(shapes[order], factor / 2.5)
        style = {"facecolor": palette[shades[order]] / 255, "edgecolor": "white", "linewidth": 0.3 * (len(order) < 500)}
        map_layers.draw_geometries(axes, georef, outlines, **style)

    labels = []
    for index in order[np.argsort(table["rank"][order], kind="stable")][:MAX_LABEL_CANDIDATES]:
        score = "" if np.isnan(table["rank"][index]) else f"\nLR {format_number(table['LR'][index])}"
        name = " ".join(str(table["zone"][index]).split())
        is_small = areas[index] < MIN_LABELED_ZONE_SHARE * frame.window.area
        if is_small and not score:
            continue
        largest_part = max(shapely.get_parts(shapes[index]), key=lambda part: part.area)
        col, row = find_label_point(largest_part)
        labels.append(Label(name + score, col, row, is_small))
    return Panel(title, frame, draw_zones, [], labels), shades[order]


def create_change_theme(store: Store, selection: SubstructureFilter) -> MapTheme:
    """Return a map of change for each stored comparison. Raises InputError if there is none."""
    steps = [step for step in store.steps.values() or [store] if step.has_group(CHANGE_GROUP)]
    if not steps:
        url = store.directory.url
        arguments = url if store.is_series else f"EARLIER {url}"
        raise InputError(f"{url} has no change. Run `livingness change {arguments}` first.")
    colors = {label: ImageColor.getrgb(color) for label, color in CHANGE_CATEGORIES.values()}
    palette = np.array([(*color, 255) for color in (BACKGROUND_COLOR, *colors.values())], np.uint8)

    def create_panel(step: Store) -> Panel:
        categories, frame = query_change_map(step, selection), MapFrame.from_selection(step.georef, selection)

        def draw_change(axes: Axes, factor: int) -> None:
            map_layers.draw_raster(axes, frame, categories, sample_change_map, factor, palette, "nearest")

        title = "{earlier} to {later}".format(**step.get_group_attrs(CHANGE_GROUP))
        return Panel(title, frame, draw_change, _read_city_labels(step, frame), [])

    legend_title = "Change in the substructures of level {level}".format(**steps[-1].get_group_attrs(CHANGE_GROUP))
    return MapTheme(list(map(create_panel, steps)), legend_title, [_create_patch(*item) for item in colors.items()])


THEME_FACTORIES = {"levels": create_level_theme, "zones": create_zone_theme, "change": create_change_theme}
