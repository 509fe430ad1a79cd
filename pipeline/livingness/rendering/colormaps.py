"""Palettes for levels, and continuous color scales for pixel values and scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from livingness.rendering.formatting import format_number
from livingness.store.schema import INVALID_DEPTH

BACKGROUND_COLOR = (16, 18, 28)
"""The RGB color of a valid pixel that is in no substructure."""
UNRANKED_COLORS = {"partial": (214, 132, 96), "not decomposable": (128, 134, 146), "no valid pixel": (58, 63, 74)}
"""The RGB colors of zones without a rank. They are not on the score scale, so that none is mistaken for a low score."""
SHADE_COUNT = 64
"""The number of discrete colors in a `ColorScale`."""
MAX_SAMPLE_SIZE = 500_000
_LEVEL_COLOR_STOPS = np.array(
    [(49, 104, 230), (38, 186, 224), (84, 200, 98), (248, 222, 60), (250, 140, 36), (226, 32, 40)]
)
_PIXEL_COLOR_STOPS = ("#" + bytes(BACKGROUND_COLOR).hex(), "#6b5636", "#e0b563", "#fffbea")


def get_level_colors(level_count: int) -> np.ndarray:
    """Return a (`level_count`, 3) uint8 RGB array, from blue for level 1 to red for the last, as in the paper."""
    positions = np.linspace(0, len(_LEVEL_COLOR_STOPS) - 1, level_count)
    channels = [np.interp(positions, np.arange(len(channel)), channel) for channel in _LEVEL_COLOR_STOPS.T]
    return np.stack(channels, axis=1).round().astype(np.uint8)


def create_depth_palette(level_count: int) -> np.ndarray:
    """Return a (256, 4) uint8 RGBA palette indexed by depth. `INVALID_DEPTH` is transparent."""
    level_count = min(level_count, INVALID_DEPTH - 1)
    palette = np.full((256, 4), (*BACKGROUND_COLOR, 255), np.uint8)
    palette[1 : level_count + 1, :3] = get_level_colors(level_count)
    palette[INVALID_DEPTH] = (255, 255, 255, 0)
    return palette


def create_rgba_palette(colors: np.ndarray) -> np.ndarray:
    """Return a uint8 RGBA palette in which index 0 is transparent and index `i + 1` is the RGB color `colors[i]`."""
    return np.vstack([np.zeros(4), np.column_stack([colors, np.full(len(colors), 255)])]).astype(np.uint8)


def to_css_colors(colors: np.ndarray) -> list[str]:
    """Return each row of 8-bit RGB values as "#rrggbb"."""
    return ["#" + color.tobytes().hex() for color in colors.astype(np.uint8)]


class Legend(NamedTuple):
    """The CSS colors and the labels of a color bar. Each list is evenly spaced along the bar."""

    colors: list[str]
    labels: list[str]


@dataclass(frozen=True)
class ColorScale:
    """An asinh scale for heavy-tailed values: linear to about `linear_width` above `low`, and then logarithmic."""

    low: float
    high: float
    linear_width: float
    colors: np.ndarray
    """A (`SHADE_COUNT`, 3) uint8 RGB array."""
    is_integer: bool = False
    is_clipped: bool = False
    """Whether some values exceed `high`."""

    @classmethod
    def from_pixel_values(cls, values: np.ndarray) -> ColorScale:
        """Fit a scale from dark to bright to quantiles of the finite `values`."""
        sample = values[np.isfinite(values)]
        sample = sample[:: len(sample) // MAX_SAMPLE_SIZE + 1].astype(float)
        low, median, high = np.quantile(sample, [0.01, 0.5, 0.9995]) if len(sample) else (0, 0, 0)
        low = max(low, 0) if median >= 0 else low  # A few negative fill values must not brighten the value 0.
        high = high if high > low else sample.max(initial=low)
        linear_width = float(np.sum(sample.clip(low, high) - low) / max(len(sample), 1))
        return cls(low, high, linear_width, _interpolate_colors(list(_PIXEL_COLOR_STOPS)), is_clipped=True)

    @classmethod
    def from_scores(cls, scores: np.ndarray) -> ColorScale:
        """Fit a viridis scale to the range of the positive `scores`."""
        scores = scores[scores > 0]
        low, high = (float(scores.min()), float(scores.max())) if len(scores) else (0, 0)
        return cls(low, high, max(low, high / 200), _get_viridis_colors(), is_integer=True)

    @classmethod
    def from_zone_scores(cls, scores: np.ndarray) -> ColorScale:
        """Return a viridis scale from 0, linear up to the median of `scores`, so that similar scores look similar."""
        high, median = (float(scores.max()), float(np.median(scores))) if len(scores) else (0, 0)
        return cls(0, high, median, _get_viridis_colors(), is_integer=True)

    @classmethod
    def from_linear_range(cls, low: float, high: float, is_integer: bool = False) -> ColorScale:
        """Return a viridis scale that is linear from `low` to `high`."""
        return cls(low, high, 1e3 * (high - low), _get_viridis_colors(), is_integer)

    @property
    def _is_degenerate(self) -> bool:
        return self.high <= self.low or not self.linear_width

    @property
    def _asinh_range(self) -> float:
        return float(np.arcsinh((self.high - self.low) / self.linear_width))

    def to_shades(self, values: np.ndarray) -> np.ndarray:
        """Return uint8 palette indices from 1 to `SHADE_COUNT` for `values`, and 0 for NaN."""
        if self._is_degenerate:
            return np.where(np.isnan(values), 0, SHADE_COUNT // 2).astype(np.uint8)
        offsets = np.clip(values, self.low, self.high) - self.low
        fractions = np.arcsinh(offsets / self.linear_width) / self._asinh_range
        return np.nan_to_num(fractions * (SHADE_COUNT - 1) + 1.5, copy=False).astype(np.uint8)

    def create_legend(self) -> Legend:
        """Return a color bar labeled at both ends and the midpoint."""
        if self._is_degenerate:
            return Legend(to_css_colors(self.colors[[SHADE_COUNT // 2 - 1] * 2]), [format_number(self.low)])
        values = self.low + self.linear_width * np.sinh(np.linspace(0, self._asinh_range, 3))
        labels = [format_number(value) for value in (values.round() if self.is_integer else values)]
        if self.is_clipped:
            labels[-1] = f"≥ {labels[-1]}"
        return Legend(to_css_colors(self.colors[::7]), labels)


def _get_viridis_colors() -> np.ndarray:
    """Return viridis without its darkest part, which would be invisible on `BACKGROUND_COLOR`."""
    from matplotlib import colormaps

    return _interpolate_colors(colormaps["viridis"](np.linspace(0.12, 1, 8)))


def _interpolate_colors(color_stops: list[str] | np.ndarray) -> np.ndarray:
    # Imported here because exports use this module's palettes and do not need Matplotlib.
    from matplotlib.colors import LinearSegmentedColormap

    colormap = LinearSegmentedColormap.from_list("scale", color_stops)
    return colormap(np.linspace(0, 1, SHADE_COUNT), bytes=True)[:, :3]
