"""Matplotlib plots of a result: the level map, or the LR trend of a series."""

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from livingness.query.filters import SubstructureFilter
from livingness.query.series import find_pixel_size_changes
from livingness.query.tables import query_series
from livingness.rendering.charts import insert_gaps, mark_pixel_size_changes
from livingness.rendering.formatting import UNSCORED_LABELS, format_count, format_percentage
from livingness.rendering.map_frame import MapFrame, configure_axes
from livingness.rendering.map_layers import create_level_handles, draw_levels
from livingness.store.reader import Store

MAX_SIDE_CELLS = 1024
_UNSCORED_COLORS = {"not_decomposable": "0.88", "empty": "mistyrose"}


def plot_result(store: Store, selection: SubstructureFilter, axes: Axes | None) -> Axes:
    """Draw the level map of a result, or LR by step for a series, on `axes` or a new figure. Return the axes.

    Raises InputError if `selection` filters a series.
    """
    if store.is_series:
        selection.validate_supported("A series")
    axes = axes or pyplot.subplots(figsize=(8, 4 if store.is_series else 7), layout="constrained")[1]
    if store.is_series:
        _plot_series(store, axes)
    else:
        _plot_level_map(store, selection, axes)
    return axes


def _plot_level_map(store: Store, selection: SubstructureFilter, axes: Axes) -> None:
    """Draw the depth raster, or the centroids if `store` has no pixels."""
    frame, level_count = MapFrame.from_selection(store.georef, selection), store.scores.I or 0
    draw_levels(axes, frame, store, selection, level_count, -(-max(frame.window.shape) // MAX_SIDE_CELLS), "auto")
    configure_axes(axes, frame)
    if handles := create_level_handles(level_count):
        axes.legend(handles=handles, title="Level", loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    axes.set_title(_format_title(store, selection))


def _format_title(store: Store, selection: SubstructureFilter) -> str:
    """Return the scores of `store` or, since they do not describe a part of it, the size of `selection`."""
    scores = store.scores
    if scores.status != "scored":
        return UNSCORED_LABELS[scores.status].capitalize()
    if selection.active_names:
        count = format_count(len(selection.select_ids(store)), "substructure")
        return f"{count} centred in this box" if selection.active_names == ["bbox"] else f"{count} selected"
    small_share = "" if scores.small_share is None else f" ({format_percentage(scores.small_share)} from ≤4 px)"
    return f"LR {scores.LR:,}{small_share}   S {scores.S:,}   I {scores.I}"


def _plot_series(store: Store, axes: Axes) -> None:
    """Draw LR by step. An unscored step is a shaded gap in the line, never a 0."""
    table = query_series(store, SubstructureFilter()).to_frame()
    labels = [label.replace("$", r"\$") for label in table["step"]]  # Matplotlib parses "$" as mathtext.
    x, change_indices = np.arange(len(table)), find_pixel_size_changes(store)
    scores = table["LR"].to_numpy(float, na_value=np.nan)
    axes.plot(*insert_gaps(x, scores, change_indices), marker="o", markersize=3, label="LR")
    mark_pixel_size_changes(axes, x, change_indices)
    for status, color in _UNSCORED_COLORS.items():
        if spans := [(index - 0.5, 1) for index in np.flatnonzero(table["status"] == status)]:
            transform = axes.get_xaxis_transform()
            axes.broken_barh(spans, (0, 1), transform=transform, facecolor=color, label=UNSCORED_LABELS[status])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: labels[int(tick)] if 0 <= tick < len(labels) else ""))
    axes.set(xlabel=", ".join(store.get_group_attrs("series")["keys"]), ylabel="LR", xlim=(-0.5, len(labels) - 0.5))
    axes.set_ylim(0, 1.05 * table["LR"].fillna(1).max())
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
