"""`score --plot`: each image beside the pixels that were taken as its figure."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from livingness import api
from livingness.errors import InputError, redact_url
from livingness.job.model import InputOptions

MAX_IMAGE_COUNT, MAX_SIDE_PIXELS = 60, 1000
PANEL_INCHES, MAX_PANELS_PER_ROW = 4.0, 6
SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_FIGURE_COLORS = ListedColormap(["#1b2430", "#ffb000"]).with_extremes(bad="#c8d3dc")


def validate_plot(target: Path, image_count: int) -> None:
    """Raise `InputError` if `image_count` images cannot be drawn to `target`."""
    if target.suffix.lower() not in SUFFIXES:
        raise InputError(f"--plot: {target} must end in one of {', '.join(SUFFIXES)}.")
    if image_count > MAX_IMAGE_COUNT:
        raise InputError(f"--plot draws at most {MAX_IMAGE_COUNT} images, not {image_count:,}. Name fewer.")


def refuse_input_target(paths: list[str], target: Path, companions: Sequence[Path]) -> None:
    """Raise `InputError` if `target` is one of the images at `paths`."""
    if target.exists() and any(os.path.exists(path) and target.samefile(path) for path in paths):
        raise InputError(f"--plot: {target} is one of the images to score. Choose another path.")


def draw_figures(results: dict[str, dict[str, dict[str, Any]]], options: dict[str, Any], path: Path) -> None:
    """Write the plot to `path`. `results` has the `--json` object of each image by its path, then by its figure."""
    input_keys = {name: value for name, value in options.items() if name in InputOptions.model_fields}
    panel_count = 1 + len(next(iter(results.values())))
    images_per_row = min(math.isqrt(len(results) // panel_count) or 1, MAX_PANELS_PER_ROW // panel_count)
    row_count, column_count = -(-len(results) // images_per_row), images_per_row * panel_count
    plot = Figure(figsize=(PANEL_INCHES * column_count, PANEL_INCHES * row_count), layout="compressed")
    for index, (source, results_by_figure) in enumerate(results.items()):
        image = api.open_input(source, **input_keys)
        step = -(-max(image.shape) // MAX_SIDE_PIXELS)
        is_south_up = "y" in image.coords and image["y"][0] < image["y"][-1]
        values = image[::step, ::step].to_numpy()[:: -1 if is_south_up else 1]
        axes = [
            plot.add_subplot(row_count, column_count, index * panel_count + each + 1) for each in range(panel_count)
        ]
        _draw_image(axes[0], values)
        axes[0].set_title(os.path.basename(redact_url(source)), parse_math=False, fontsize=10)
        for panel, (figure, result) in zip(axes[1:], results_by_figure.items(), strict=True):
            _draw_figure(panel, values, figure, result, options.get("root_threshold"))
        for panel in axes:
            panel.set_axis_off()
    plot.savefig(path, dpi=150 if len(results) <= MAX_PANELS_PER_ROW else 75, bbox_inches="tight")


def _draw_image(axes: Any, values: np.ndarray) -> None:
    """A few bright pixels would turn night lights black, so the gray scale ends at a percentile."""
    valid_values = values[np.isfinite(values)]
    low, high = np.percentile(valid_values, [0.5, 99.5]) if valid_values.size else (0, 1)
    axes.imshow(values, cmap="gray", vmin=low, vmax=high)


def _draw_figure(axes: Any, values: np.ndarray, figure: str, result: dict[str, Any], threshold: float | None) -> None:
    if result["status"] == "empty":
        axes.set_title("No valid pixel")
        return
    # As in the method, a given threshold is a decimal, and the mean is not rounded to the pixels' type.
    is_light = values > (np.float64(result["mean"]) if threshold is None else values.dtype.type(threshold))
    is_figure = np.ma.masked_where(np.isnan(values), is_light == (figure == "light"))
    axes.imshow(is_figure, cmap=_FIGURE_COLORS, vmin=0, vmax=1, interpolation_stage="rgba")
    score = f"LR {result['LR']:,}" if result["status"] == "scored" else "not decomposable"
    axes.set_title(f"{figure.capitalize()} figure in yellow: {result['figure_share']:.0%}\n{score}", fontsize=10)
