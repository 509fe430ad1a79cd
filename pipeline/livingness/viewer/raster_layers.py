"""The map's raster layers. Each converts a window of one step, at any zoom, to palette indices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livingness.analyses import registry
from livingness.analyses.pyramid import list_factors
from livingness.rendering.colormaps import (
    BACKGROUND_COLOR,
    ColorScale,
    create_depth_palette,
    create_rgba_palette,
    to_css_colors,
)
from livingness.rendering.formatting import format_number
from livingness.store.schema import INVALID_DEPTH
from livingness.tiles.grid import Window
from livingness.viewer.legends import LayerLegend, color_by_column
from livingness.viewer.records import format_label
from livingness.viewer.step import StepReader

if TYPE_CHECKING:
    from livingness.query.rasters import RasterView

MAX_INPUT_FACTOR = 4
"""At a coarser zoom, a tile would decode too much of the input, and the overview replaces it."""
MAX_NARROW_BLOCK_WIDTH = 4096
"""An input with wider blocks, such as one strip for each row, is read only at full resolution."""


@dataclass(frozen=True)
class RasterLayer:
    """A layer of one step."""

    palette: np.ndarray
    """An (n, 4) uint8 RGBA array."""
    transparent_index: int
    read_indices: Callable[[Window, int], np.ndarray]
    """Takes a window within the raster, in cells, and their side in pixels, which is a power of two."""
    create_legend: Callable[[], LayerLegend]


class ColorReference(NamedTuple):
    """What a step's colors are fitted to, so that one color has one meaning in all steps of a series."""

    step: StepReader
    level_count: int


class RasterLayerEntry(NamedTuple):
    title: str
    create_layer: Callable[[StepReader, ColorReference], RasterLayer]
    band_title: str = ""
    """Distinguishes the layers that share a `title`."""


def list_raster_layers(step: StepReader) -> dict[str, RasterLayerEntry]:
    """Return the layers of `step` by name, in display order. The one named `preview` needs no pyramid."""
    store, entries = step.store, {}
    if store.has_group("pixels"):
        entries["levels"] = RasterLayerEntry("Levels", _create_level_layer)
    entries["source"] = RasterLayerEntry("Source", _create_source_layer)
    entries["preview"] = RasterLayerEntry("Source", partial(_create_source_layer, is_preview=True))
    entries["grid"] = RasterLayerEntry("LR grid", partial(_create_score_layer, "grid", "Contribution to LR"))
    if store.has_group("local"):
        entries["local"] = RasterLayerEntry("Zones", partial(_create_score_layer, "local", "Own LR"))
    for analysis in registry.ANALYSES:
        for name, function_name in analysis.rasters.items() if analysis.is_stored_in(store) else ():
            if name == "change":
                entries[name] = RasterLayerEntry("Change", _create_change_layer)
                continue
            view = step.layer_memo.get_value(("raster", name), partial(_query_raster, step, analysis, function_name))
            for band_index, band_name in enumerate(view.band_names):
                create_layer = partial(_create_band_layer, view, band_index)
                entries[f"{name}.{band_name}"] = RasterLayerEntry(
                    name.capitalize(), create_layer, format_label(band_name)
                )
    return entries


def _create_level_layer(step: StepReader, reference: ColorReference) -> RasterLayer:
    palette, level_count = create_depth_palette(reference.level_count), min(step.store.scores.I or 0, INVALID_DEPTH - 1)
    labels = ["none", *map(str, range(1, level_count + 1))]
    legend = LayerLegend("Level of the deepest substructure", to_css_colors(palette[: level_count + 1, :3]), labels)
    return RasterLayer(palette, INVALID_DEPTH, step.read_depths, lambda: legend)


def _sample_cells(cells: np.ndarray, cell_size: int, window: Window, factor: int) -> np.ndarray:
    """Return `window`, in cells of `factor` pixels, of `cells`, whose side is `cell_size`, by first pixels."""
    return cells[np.ix_(*(np.arange(span.start, span.stop) * factor // cell_size for span in window.slices))]


def _find_cell_maxima(cells: np.ndarray, cell_size: int, window: Window, factor: int) -> np.ndarray:
    """Return `window`, in cells of `factor` pixels, of `cells`, whose side is `cell_size`, by maxima."""
    for axis, span in enumerate(window.slices):
        edges = np.minimum(np.arange(span.start, span.stop + 1) * factor // cell_size, cells.shape[axis])
        part = cells[(slice(None),) * axis + (slice(edges[0], max(edges[-1], edges[-2] + 1)),)]
        starts = edges[:-1] - edges[0]
        cells = np.fmax.reduceat(part, starts, axis) if factor > cell_size else part.take(starts, axis)
    return cells


def _fit_source_scale(step: StepReader) -> ColorScale:
    return step.memo.get_value("source scale", lambda: ColorScale.from_pixel_values(step.read_overview()))


def _create_source_layer(step: StepReader, reference: ColorReference, is_preview: bool = False) -> RasterLayer:
    """Show each cell's maximum, but no brighter than the root's threshold where the reduced depths are not lit.

    The maxima keep small bright cores visible, and the limit keeps the lit area in its true proportion.
    """
    store, scale, cell_size = step.store, _fit_source_scale(reference.step), step.overview_cell_size
    overview_shades = step.memo.get_value("overview shades", lambda: scale.to_shades(step.read_overview()))
    scores, method = store.scores, store.attrs["job"]["method"]
    has_lit_mask = store.has_group("pixels") and scores.status == "scored" and method["figure"] == "light"
    threshold = scores.mean if scores.fixed_threshold is None else scores.fixed_threshold

    def read_input_shades(window: Window, factor: int) -> np.ndarray | None:
        if is_preview or factor >= cell_size or factor > MAX_INPUT_FACTOR:
            return None
        reader = step.load_input()
        if isinstance(reader, str) or (factor > 1 and reader.block_width > MAX_NARROW_BLOCK_WIDTH):
            return None
        values = reader.read_values(step.scale_window(window, factor))
        maxima = values[::factor, ::factor].copy()
        for row_offset, col_offset in np.ndindex(factor, factor):
            part = values[row_offset::factor, col_offset::factor]
            target = maxima[: part.shape[0], : part.shape[1]]
            np.fmax(target, part, out=target)
        return scale.to_shades(maxima)

    def read_indices(window: Window, factor: int) -> np.ndarray:
        shades = read_input_shades(window, factor)
        if shades is None:
            shades = _find_cell_maxima(overview_shades, cell_size, window, factor)
        if is_preview or not has_lit_mask:
            return shades
        depths, max_unlit_shade = step.read_depths(window, factor), scale.to_shades(np.array([threshold]))[0]
        return np.where(depths == 0, np.minimum(shades, max_unlit_shade), shades * (depths != INVALID_DEPTH))

    def create_legend() -> LayerLegend:
        units = store.chunk_reader.members["overview/light"]["attributes"].get("units")
        note = ""
        if cell_size > 1 and not is_preview and isinstance(reason := step.load_input(), str):
            note = f"Showing the overview, in cells of {cell_size} pixels. {reason}"
        return LayerLegend(f"Pixel value ({units})" if units else "Pixel value", *scale.create_legend(), True, note)

    return RasterLayer(create_rgba_palette(scale.colors), 0, read_indices, create_legend)


def _create_score_layer(group: str, title: str, step: StepReader, reference: ColorReference) -> RasterLayer:
    cell_size = step.store.get_group_attrs(group)["cell"]
    scores = np.nan_to_num(step.store.read_columns(group, "LR")["LR"].astype(np.float32), copy=False)
    is_reference = reference.step.store is step.store
    scale = ColorScale.from_scores(scores if is_reference else reference.step.store.read_columns(group, "LR")["LR"])
    shades = np.where(scores > 0, scale.to_shades(scores), np.uint8(len(scale.colors) + 1))
    palette = create_rgba_palette(np.vstack([scale.colors, BACKGROUND_COLOR]))
    colors, labels = replace(scale, is_clipped=bool(scores.max() > scale.high)).create_legend()
    note = f"Cells of {format_number(cell_size)} x {format_number(cell_size)} pixels. A dark cell has none."
    legend = LayerLegend(title, colors, labels, True, note)
    return RasterLayer(palette, 0, partial(_sample_cells, shades, cell_size), lambda: legend)


def _query_raster(step: StepReader, analysis: registry.Analysis, function_name: str) -> RasterView:
    from livingness.query.filters import SubstructureFilter

    return analysis.load_function(function_name)(step.store, SubstructureFilter())


def _create_band_layer(view: RasterView, band_index: int, step: StepReader, reference: ColorReference) -> RasterLayer:
    """Show one band of an analysis's raster, which is on the grid of `step` and fits in memory."""
    values = np.empty(view.window.shape)
    with view.read_blocks() as blocks:
        for window, block in blocks:
            values[window.slices] = block[band_index]
    indices, colors, legend = color_by_column(format_label(view.band_names[band_index]), values)
    palette = create_rgba_palette(np.array([[*bytes.fromhex(color[1:])] for color in colors[1:]]))
    return RasterLayer(palette, 0, partial(_sample_cells, indices, 1), lambda: legend._replace(note=""))


def _create_change_layer(step: StepReader, reference: ColorReference) -> RasterLayer:
    """Show the map of change. It is reduced by sampling, which preserves each category's area."""
    from livingness.query.change_map import CHANGE_CATEGORIES, CHANGE_GROUP, query_change_map, sample_change_map
    from livingness.query.filters import SubstructureFilter

    labels, colors = map(list, zip(*CHANGE_CATEGORIES.values(), strict=True))
    palette, attrs = create_depth_palette(0), step.store.get_group_attrs(CHANGE_GROUP)
    palette[1 : len(colors) + 1, :3] = [[*bytes.fromhex(color[1:])] for color in colors]
    legend = LayerLegend(f"Change from {attrs['earlier']} to {attrs['later']}", colors, labels)
    cell_size = min(list_factors(step.georef.shape), default=1)
    samples = sample_change_map(query_change_map(step.store, SubstructureFilter()), cell_size)

    def read_indices(window: Window, factor: int) -> np.ndarray:
        if factor >= cell_size:
            return _sample_cells(samples, cell_size, window, factor)
        return step.read_window(f"{CHANGE_GROUP}/map", step.scale_window(window, factor))[::factor, ::factor]

    return RasterLayer(palette, INVALID_DEPTH, read_indices, lambda: legend)
