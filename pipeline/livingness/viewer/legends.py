"""The legend of a layer, and the coloring of features by one of their columns."""

from typing import NamedTuple

import numpy as np

from livingness.rendering.colormaps import ColorScale, get_level_colors, to_css_colors

CATEGORY_COLORS = ("#56b4e9", "#e69f00", "#2fbf8f", "#f0e442", "#e0609f", "#ff6a3d", "#b39ddb", "#d9d9d9")
MISSING_COLOR = "#8b93a3"
MIN_HEAVY_TAIL_RATIO = 20
"""Counts whose maximum is this many times their median get a logarithmic color scale."""


class LayerLegend(NamedTuple):
    """Swatches with one label each, or a color bar along which both lists are evenly spaced."""

    title: str
    colors: list[str]
    labels: list[str]
    is_continuous: bool = False
    note: str = ""


class Coloring(NamedTuple):
    """Feature `i` has the CSS color `colors[indices[i]]`."""

    indices: np.ndarray
    colors: list[str]
    legend: LayerLegend


def is_colorable(values: np.ndarray) -> bool:
    """Return whether `values` are numbers, or have few enough distinct values for a color each."""
    return values.dtype.kind in "iuf" or len(set(values.tolist())) <= len(CATEGORY_COLORS)


def color_by_column(name: str, values: np.ndarray, level_count: int = 0) -> Coloring:
    """Return a color for each of the colorable `values` of the column `name`. NaN is gray.

    The column `level` gets the colors of a map of `level_count` levels.
    """
    if values.dtype.kind not in "iuf":
        categories, indices = np.unique(values.astype(str), return_inverse=True)
        colors = list(CATEGORY_COLORS[: len(categories)])
        return Coloring(indices, colors, LayerLegend(name, colors, [text.replace("_", " ") for text in categories]))
    finite_values = values[np.isfinite(values)]
    low, high = (float(finite_values.min()), float(finite_values.max())) if len(finite_values) else (0, 0)
    if name == "level" and values.dtype.kind in "iu" and low >= 0:
        colors = to_css_colors(get_level_colors(max(level_count, int(high)))[: int(high)])
        legend = LayerLegend(name, colors, [str(level) for level in range(1, int(high) + 1)])
        return Coloring(values, [MISSING_COLOR, *colors], legend)
    is_heavy_tailed = low > 0 and high > MIN_HEAVY_TAIL_RATIO * max(float(np.median(finite_values)), 1)
    if is_heavy_tailed:
        scale = ColorScale.from_scores(finite_values)
    else:
        scale = ColorScale.from_linear_range(low, high, is_integer=values.dtype.kind != "f")
    note = "Gray has no value." if len(finite_values) < len(values) else ""
    legend = LayerLegend(name, *scale.create_legend(), True, note)
    return Coloring(scale.to_shades(values.astype(float)), [MISSING_COLOR, *to_css_colors(scale.colors)], legend)
