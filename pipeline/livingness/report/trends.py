"""Charts of a series' scores by step, for the whole raster and for zones, each above a chart of the valid area."""

import re
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from livingness.query.series import find_pixel_size_changes, get_step_titles
from livingness.rendering.charts import (
    ACCENT_COLOR,
    MUTED_COLOR,
    WARNING_COLOR,
    create_chart,
    create_number_formatter,
    encode_svg_url,
    insert_gaps,
    mark_pixel_size_changes,
)
from livingness.rendering.formatting import format_number, format_percentage, format_status
from livingness.store.reader import Store

MAX_ZONE_CHARTS = 12
MAX_TICK_CHARACTERS = 14
CHARACTERS_PER_INCH = 11
MAX_SHORT_STEPS = 24
"""A longer series has charts as wide as the page."""
MAX_SPARSE_STEPS = 200
"""A longer series is drawn with smaller markers."""
MAX_ZONE_TABLE_CELLS = 20_000
_ZONE_COLUMNS = ("status", "LR", "valid_area", "valid_pixels", "partial", "small_share", "LR_low", "LR_high")
"""The last two need `stability`, and an older store lacks `small_share`."""


class _StepAxis(NamedTuple):
    x: np.ndarray
    labels: list[str]
    title: str
    change_indices: np.ndarray
    """The steps at which the pixel size changes."""

    @property
    def is_long(self) -> bool:
        return len(self.labels) > MAX_SHORT_STEPS


class TrendChart(NamedTuple):
    """An SVG chart, and what `trends.js` displays for each step."""

    url: str
    positions: list[float]
    """As fractions of the chart's width."""
    values: list[str]


def render_trends(series: Store, zone_names: list[str]) -> dict[str, Any]:
    """Return the context of `trends.html`, with the zones in the order of `zone_names`."""
    table, keys = series.read_columns("series"), series.get_group_attrs("series")["keys"]
    labels = list(get_step_titles(series).values())
    key_values = table[keys[0]]
    # A single increasing numeric key, such as a year, is drawn to scale. Other steps are evenly spaced.
    is_numeric = len(keys) == 1 and key_values.dtype.kind in "if" and (np.diff(key_values) > 0).all()
    x = key_values if is_numeric else np.arange(len(labels))
    axis = _StepAxis(x, labels, ", ".join(keys), find_pixel_size_changes(series))
    rows = [
        {name: column[index] for name, column in table.items()} | {"label": label, "status_text": format_status(status)}
        for index, (label, status) in enumerate(zip(labels, table["status"].tolist(), strict=True))
    ]
    stored_names = series.read_columns("series", "zone")["zone"].tolist() if zone_names else []
    index_by_name = {name: index for index, name in enumerate(stored_names)}
    # A zone that only other steps cover has no row in the table of zones, but it has a trend.
    zone_names = list(dict.fromkeys(zone_names + _list_covered_zones(series, stored_names)))
    listed_names = zone_names[: max(MAX_ZONE_CHARTS, MAX_ZONE_TABLE_CELLS // len(labels))]
    zone_indices = np.array([index_by_name[name] for name in listed_names], int)
    zone_columns = {
        column: np.asarray(series.open_array("series", f"zone_{column}").oindex[:, zone_indices])
        for column in _ZONE_COLUMNS
        if listed_names and f"series/zone_{column}" in series.chunk_reader.members
    }
    zones = []
    for index, name in enumerate(listed_names):
        zone_table = {column: values[:, index] for column, values in zone_columns.items()}
        zones.append(
            {
                "zone": name,
                "partial_step_count": int(zone_table["partial"].sum()),
                "scores": np.where(zone_table["status"] == "scored", zone_table["LR"], np.nan).tolist(),
                "is_partial": zone_table["partial"].tolist(),
                "chart": _render_chart(zone_table, "LR", axis) if index < MAX_ZONE_CHARTS else None,
            }
        )
    return {
        "key_names": keys,
        "rows": rows,
        "charts": {score_name: _render_chart(table, score_name, axis) for score_name in ("LR", "S", "V")},
        "zones": zones,
        "zone_count": len(zone_names),
        "has_ranges": "LR_high" in zone_columns,
        "is_long": axis.is_long,
        "pixel_size_changes": [labels[index] for index in axis.change_indices],
    }


def _list_covered_zones(series: Store, names: list[str]) -> list[str]:
    """Return those of `names`, the zones of `series`, that have a valid pixel in some step."""
    if not names:
        return []
    is_covered = np.asarray(series.open_array("series", "zone_valid_pixels")).any(axis=0)
    return [names[index] for index in np.flatnonzero(is_covered)]


def _render_chart(table: dict[str, np.ndarray], score_name: str, axis: _StepAxis) -> TrendChart:
    width = 11 if axis.is_long else 3.6
    with create_chart(width, 3.1) as figure:
        score_axes, area_axes = figure.subplots(2, sharex=True, height_ratios=(5, 2))
        draw_scores(score_axes, axis.x, table, score_name, axis.change_indices)
        has_ground_area = np.isfinite(table["valid_area"]).any()
        areas = np.nan_to_num(table["valid_area" if has_ground_area else "valid_pixels"])
        area_axes.plot(
            *insert_gaps(axis.x, areas, axis.change_indices),
            color=MUTED_COLOR,
            linewidth=1.2,
            marker="o" if len(axis.x) <= MAX_SPARSE_STEPS else "",
            markersize=2.5,
        )
        area_label = "valid km²" if has_ground_area else "valid pixels"
        area_axes.set(ylabel=area_label, xlabel=axis.title, ylim=(0, 1.15 * areas.max() or 1))
        _set_step_ticks(area_axes, axis, int((width - 1.2) * CHARACTERS_PER_INCH))
        for axes, bin_count in ((score_axes, 4), (area_axes, 2)):
            axes.yaxis.set_major_locator(MaxNLocator(bin_count, integer=axes is score_axes))
            axes.yaxis.set_major_formatter(create_number_formatter())
            axes.grid(axis="both" if axis.is_long else "y")
        figure.align_ylabels()
        url = encode_svg_url(figure)
    to_fractions = area_axes.transData + figure.transFigure.inverted()
    positions = to_fractions.transform(np.column_stack([axis.x, areas]))[:, 0].round(4).tolist()
    rows = ({name: column[index] for name, column in table.items()} for index in range(len(axis.x)))
    return TrendChart(url, positions, [_format_readout(row, score_name) for row in rows])


def _format_readout(row: dict[str, Any], score_name: str) -> str:
    """Return the score `score_name` of one step, or why it has none."""
    parts = [format_status(str(row["status"])) or f"{score_name} {format_number(row[score_name])}"]
    if row.get("LR_high", 0) > 0:
        parts.append(f"range {format_number(row['LR_low'])} to {format_number(row['LR_high'])}")
    if score_name == "LR" and np.isfinite(row.get("small_share", np.nan)):
        parts.append(f"{format_percentage(row['small_share'])} from ≤4 px")
    return ", ".join(parts + ["partial"] * bool(row.get("partial")))


def _set_step_ticks(axes: Axes, axis: _StepAxis, width_characters: int) -> None:
    """Label the steps that fit in `width_characters`. A long series of dates is labeled where a year starts."""
    indices, labels = np.arange(len(axis.x)), axis.labels
    if axis.is_long and all(re.match(r"\d{4}[-,]", label) for label in labels):
        years = np.array([label[:4] for label in labels])
        year_starts = np.flatnonzero(years[1:] != years[:-1]) + 1
        if len(year_starts) > 2:
            indices, labels = year_starts, years[year_starts].tolist()
    labels = [
        label if len(label) <= MAX_TICK_CHARACTERS else f"{label[: MAX_TICK_CHARACTERS - 1]}…" for label in labels
    ]
    tick_indices = _select_ticks(axis.x[indices], width_characters // (max(map(len, labels)) + 1))
    axes.set_xticks(axis.x[indices[tick_indices]], [labels[index] for index in tick_indices])
    if len(axis.x) <= MAX_SPARSE_STEPS:
        axes.set_xticks(axis.x, minor=True)
    if axis.is_long:
        axes.set_xlim(axis.x[0] - (margin := np.ptp(axis.x) / 100), axis.x[-1] + margin)


def draw_scores(
    axes: Axes, x: np.ndarray, table: dict[str, np.ndarray], score_name: str, change_indices: np.ndarray
) -> None:
    """Plot the column `score_name` of `table` against `x`, with a gap before each of `change_indices`.

    Partially covered steps form a separate line. An unscored step is a gap, with a marker above the axes, where it
    cannot be read as a value.
    """
    is_scored = table["status"] == "scored"
    is_partial = table.get("partial", np.zeros(len(x), bool))
    values = np.where(is_scored, table[score_name], np.nan)
    marker_size = 4.5 if len(x) <= MAX_SHORT_STEPS else 3.2 if len(x) <= MAX_SPARSE_STEPS else 1.5
    complete_line = insert_gaps(x, np.where(is_partial, np.nan, values), change_indices)
    partial_line = insert_gaps(x, np.where(is_partial, values, np.nan), change_indices)
    axes.plot(*complete_line, "o-", color=ACCENT_COLOR, linewidth=1.2, markersize=marker_size)
    axes.plot(*partial_line, "o:", color=WARNING_COLOR, markersize=marker_size, markerfacecolor="white")
    axes.plot(
        x[~is_scored],
        np.full((~is_scored).sum(), 1.05),
        "x",
        color=MUTED_COLOR,
        markersize=marker_size + 1,
        markeredgewidth=0.8,
        transform=axes.get_xaxis_transform(),
        clip_on=False,
        in_layout=False,
    )
    if "LR_high" in table:
        axes.vlines(x, table["LR_low"], table["LR_high"], MUTED_COLOR, linewidth=2.5, alpha=0.4, zorder=1)
    axes.set_title(" ", size=4)  # Reserves space for the markers of unscored steps.
    mark_pixel_size_changes(axes, x, change_indices)
    if len(change_indices):
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1.06), frameon=False, borderpad=0, borderaxespad=0)
    maximum = np.nanmax([*values, *table.get("LR_high", ()), 1])
    axes.set(ylabel=score_name, ylim=(0, 1.08 * maximum))
    if not is_scored.any():
        axes.text(0.5, 0.5, "no step has a score", color=MUTED_COLOR, ha="center", transform=axes.transAxes)
        axes.tick_params(left=False, labelleft=False)


def _select_ticks(x: np.ndarray, max_label_count: int) -> list[int]:
    """Return indices into `x` whose labels do not overlap, on an axis that fits `max_label_count` adjacent labels."""
    min_spacing = (x[-1] - x[0]) / (max_label_count + 0.5)
    indices = [0]
    for index in range(1, len(x)):
        if x[index] - x[indices[-1]] >= min_spacing:
            indices.append(index)
    return indices
