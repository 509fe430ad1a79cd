"""Matplotlib helpers for small SVG charts and trend lines.

SVG text is not converted to paths, so the browser's fonts render every script.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from livingness.rendering.formatting import format_number
from livingness.rendering.images import encode_data_url

TEXT_COLOR, MUTED_COLOR, ACCENT_COLOR, WARNING_COLOR = "#1d2330", "#5b6472", "#2456c4", "#a85410"
PAGE_COLOR = "#fdfdfb"
PIXEL_SIZE_CHANGE_LABEL = "pixel size changes"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "livingness",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "axes.labelcolor": MUTED_COLOR,
    "axes.edgecolor": "#b9bec7",
    "axes.facecolor": PAGE_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "grid.color": "#e8e8e4",
    "axes.axisbelow": True,
}


@contextmanager
def create_chart(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches. The chart style overrides rcParams within the context."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure((width, height), layout="constrained")


def create_number_formatter() -> FuncFormatter:
    """Return a tick formatter that applies `format_number`."""
    return FuncFormatter(lambda value, _: format_number(value))


def encode_svg_url(figure: Figure) -> str:
    """Return `figure` as an SVG data URL, without a timestamp. It is opaque, so it is legible under a dark theme."""
    figure.savefig(file := io.BytesIO(), format="svg", facecolor=PAGE_COLOR, metadata={"Date": None})
    return encode_data_url(file.getvalue(), "svg+xml")


def insert_gaps(x: np.ndarray, y: np.ndarray, change_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `x` and `y` with a NaN before each of `change_indices`, where Matplotlib then breaks the line."""
    return np.insert(x.astype(float), change_indices, np.nan), np.insert(y.astype(float), change_indices, np.nan)


def mark_pixel_size_changes(axes: Axes, x: np.ndarray, change_indices: np.ndarray) -> None:
    """Draw a dashed vertical line, with a legend label, between `x[i - 1]` and `x[i]` for `i` in `change_indices`."""
    if len(change_indices):
        positions = (x[change_indices - 1] + x[change_indices]) / 2
        transform = axes.get_xaxis_transform()
        axes.vlines(
            positions, 0, 1, "0.45", "dashed", label=PIXEL_SIZE_CHANGE_LABEL, transform=transform, linewidth=0.8
        )
