"""The text, the report section and the side-by-side comparison of analyzed plans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import shapely

from livingness.analyses import wayfinding
from livingness.analyses.outputs import CYAN, ORANGE, CommandSummary
from livingness.analyses.wayfinding import GROUP, Wayfinding
from livingness.rendering.sections import Chart, Section, Table, VectorLayer
from livingness.store.reader import Store

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAP_TITLES = {
    "connectivity": "Connectivity: points in sight",
    "mean_depth": "Mean depth: sight lines to other points",
    "integration": "Integration",
    "lost": "Where agents get lost: time spent, 1 is even",
}
COMPARISON_LABELS = {
    "point_count": "Points",
    "mean_connectivity": "Mean connectivity",
    "mean_depth": "Mean depth",
    "intelligibility": "Intelligibility (R²)",
    "LR": "Livingness LR",
    "L": "Livingness L",
    "arrival_rate": "Arrival rate",
    "random_walk_rate": "Random walk's rate",
    "detour": "Detour",
}


def _format_livingness(result: Wayfinding) -> str:
    return f"LR {result.LR:,}, L {result.L:,}" if result.LR else f"L {result.L:,}, not decomposable"


def _format_sentences(result: Wayfinding) -> list[str]:
    if result.intelligibility is not None:
        intelligibility = f"Intelligibility {result.intelligibility:.3f} (R² between connectivity and integration)."
    elif result.mean_depth == 1:
        intelligibility = "No intelligibility: the space is convex, so every point sees every other."
    else:
        intelligibility = "No intelligibility: connectivity or integration is the same at every point that has both."
    detour = f", with a mean detour of {result.detour:.2f}" if result.detour else ""
    return [
        f"{result.point_count:,} points, mean connectivity {result.mean_connectivity:,.1f}, "
        f"mean depth {result.mean_depth:.3f}.",
        intelligibility,
        f"Livingness of the distances to the walls: {_format_livingness(result)}.",
        f"{result.arrival_rate:.0%} of the last generations' agents arrive{detour}. "
        f"{result.random_walk_rate:.0%} of random walks do.",
    ]


def summarize_wayfinding(store: Store, result: Wayfinding) -> CommandSummary:
    """Return the output of `livingness wayfind`."""
    columns = store.read_columns(GROUP, *wayfinding.JOURNEY_DESCRIPTIONS)
    values = [np.ma.masked_invalid(column).tolist() for column in columns.values()]
    json_fields = result.to_dict() | {
        "unit": store.get_group_attrs(GROUP)["unit"],
        "learning_curve": store.read_columns(GROUP, "learning_curve")["learning_curve"].tolist(),
        "journeys": [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)],
    }
    return CommandSummary(json_fields, "\n".join(_format_sentences(result)))


def create_wayfinding_section(store: Store) -> Section:
    """Return the report's section: the journeys on the plan, the four maps, the scatter plot and the learning curve."""
    from livingness.rendering.charts import create_chart, encode_svg_url

    result, journeys = wayfinding.read_wayfinding(store), wayfinding.read_journeys(store)
    hardest = journeys.sort_values("arrival_rate", kind="stable")
    layers = [
        VectorLayer("Wall", wayfinding.read_walls(store).geometry),
        VectorLayer("Walk of a journey's best agent", journeys.geometry, CYAN, 1),
        VectorLayer("Target", shapely.points(journeys["target_x"], journeys["target_y"]), ORANGE, 7),
    ]
    columns = {
        "Journey": hardest["journey"],
        f"Shortest, {store.get_group_attrs(GROUP)['unit']}": hardest["shortest"],
        "Arrivals, %": 100 * hardest["arrival_rate"],
        "Random walks, %": 100 * hardest["random_walk_rate"],
        "Detour": hardest["detour"],
    }
    charts = []
    for name, title in (MAP_TITLES | {"scatter": "Intelligibility", "learning": "Learning curve"}).items():
        with create_chart(4, 3) as figure:
            _draw_panel(figure.subplots(), result, name)
            charts.append(Chart(title, encode_svg_url(figure)))
    table = Table(columns, hardest.geometry, "Journeys, the hardest first")
    text = " ".join([*_format_sentences(result), "The source image is each point's distance to the nearest wall."])
    return Section("Wayfinding", text, layers, [table], charts)


def draw_comparison(figure: Figure, names: Sequence[str], results: Sequence[Wayfinding]) -> None:
    """Draw a column for each plan: its scores, integration, lost agents, scatter plot and learning curve."""
    titles = {name: MAP_TITLES[name] for name in ("integration", "lost")} | {"scatter": "", "learning": ""}
    for name, result, column in zip(names, results, figure.subplots(4, len(results), squeeze=False).T, strict=True):
        for axes, (panel, title) in zip(column, titles.items(), strict=True):
            _draw_panel(axes, result, panel)
            axes.set_xlabel(title or axes.get_xlabel())
        intelligibility = "none" if result.intelligibility is None else f"{result.intelligibility:.3f}"
        column[0].set_title(f"{name}\nIntelligibility {intelligibility}\nLivingness {_format_livingness(result)}")


def _draw_panel(axes: Axes, result: Wayfinding, name: str) -> None:
    """Draw one of the maps, `scatter` or `learning`."""
    from livingness.rendering.charts import ACCENT_COLOR, MUTED_COLOR

    if name in MAP_TITLES:
        _draw_map(axes, result.store, name)
    elif name == "scatter":
        x, y = result.store.read_columns(GROUP, "connectivity", "integration").values()
        axes.scatter(x, y, 3, ACCENT_COLOR, alpha=0.3, linewidths=0, rasterized=True)
        axes.set(xlabel="Connectivity", ylabel="Integration")
    else:
        curve = result.learning_curve
        axes.plot(curve.index, 100 * curve, color=ACCENT_COLOR, marker=".", label="Agents")
        axes.axhline(100 * result.random_walk_rate, color=MUTED_COLOR, linestyle="dashed", label="Random walk")
        axes.set(xlabel="Generation", ylabel="Arrivals, %", ylim=(0, 102))
        axes.legend(frameon=False)


def _draw_map(axes: Axes, store: Store, name: str) -> None:
    from matplotlib.collections import LineCollection

    from livingness.rendering.viewport import Viewport

    values, walls = store.read_columns(GROUP, name, "walls").values()
    style: dict = {"cmap": "viridis"}
    if name == "lost":
        values = values / (np.nanmean(values) or 1)
        style = {"cmap": "YlOrRd", "vmin": 0, "vmax": max(1, np.nanpercentile(values, 99))}
    viewport = Viewport.from_georef(store.georef)
    image = axes.imshow(values, aspect=1 / viewport.pixel_aspect, interpolation="none", **style)
    lines = LineCollection(list(walls.reshape(-1, 2, 2)[..., ::-1]), colors="black", linewidths=0.7)
    axes.add_collection(lines, autolim=False).set_rasterized(len(walls) > 2000)
    axes.set(xlim=axes.get_xlim()[:: viewport.column_direction], ylim=axes.get_ylim()[:: viewport.row_direction])
    axes.set(xticks=[], yticks=[], frame_on=False)
    axes.figure.colorbar(image, ax=axes, shrink=0.8)
