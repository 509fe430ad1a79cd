"""The terminal output, the export and the report section of the analysis `fit`."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas

from livingness.analyses.outputs import CommandSummary, convert_to_records, refuse_geometry
from livingness.analyses.steps import label_steps, read_step_tables, select_last_step
from livingness.query.filters import SubstructureFilter
from livingness.query.fits import FIT_GROUP, compute_fit_curve, read_step_fits
from livingness.query.tables import GeometryUnavailableError, TableStream, filter_frame
from livingness.rendering.sections import Chart, Section, Table
from livingness.store.reader import Store

MAX_LISTED_FITS = 30
MAX_LEVEL_CHARTS = MAX_ZONE_CHARTS = 3
SIGNIFICANCE_LEVEL = 0.1
_HEADERS = {"step": "Step", "zone": "Zone", "level": "Level", "count": "Count", "xmin": "xmin", "tail_count": "Tail"}
_DECIMAL_HEADERS = {"alpha": "alpha", "alpha_error": "±", "zipf_exponent": "Zipf", "p_value": "p"}
_DECIMAL_HEADERS |= {"lognormal_ratio": "Lognormal R", "lognormal_p_value": "p of R"}
_EXPLANATION = (
    "The tail is the areas of xmin pixels or more. A power law is rejected if p is below 0.1. "
    "A negative R favors a lognormal, if the p of R is below 0.1."
)


def query_fits(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return one row for each step, zone and level."""
    refuse_geometry("fits", geometry)
    return filter_frame("fits", read_step_tables(store, FIT_GROUP, read_step_fits), selection, False)


def _describe_fit(fit: dict[str, Any]) -> str:
    if fit["alpha"] is None:
        return "too few areas"
    remarks = []
    if fit["p_value"] is not None:
        remarks.append("rejected" if fit["p_value"] < SIGNIFICANCE_LEVEL else "plausible")
    if fit["lognormal_p_value"] < SIGNIFICANCE_LEVEL and fit["lognormal_ratio"] < 0:
        remarks.append("lognormal fits better")
    return ", ".join(remarks)


def _get_display_columns(table: pandas.DataFrame) -> dict[str, list]:
    """List the whole raster's fits before the zones'."""
    fits = sorted(convert_to_records(table), key=lambda fit: fit["zone"] is not None)
    columns = {header: [fit[name] for fit in fits] for name, header in _HEADERS.items() if name in table}
    columns["Zone"] = [fit["zone"] or "(whole raster)" for fit in fits]
    for name, header in _DECIMAL_HEADERS.items():
        columns[header] = [None if fit[name] is None else f"{fit[name]:.3f}" for fit in fits]
    return columns | {"Power law": list(map(_describe_fit, fits))}


def summarize_fits(store: Store, table: pandas.DataFrame) -> CommandSummary:
    """Return the output of `livingness fit`. The top-level JSON keys are the whole raster's first fitted level."""
    label, step = select_last_step(store, FIT_GROUP)
    attrs, fits = step.get_group_attrs(FIT_GROUP), convert_to_records(table)
    first_fit = next(fit for fit in fits if fit.get("step", "") == label)
    json_fields = first_fit | {"samples": attrs["samples"], "seed": attrs["seed"], "fits": fits}
    columns, text = _get_display_columns(table), _EXPLANATION
    if len(table) > MAX_LISTED_FITS:
        text += (
            f"\nFor all {len(table):,} fits, use --json or `livingness export {store.directory} fits.csv --what fits`."
        )
    rows = list(zip(*columns.values(), strict=True))
    return CommandSummary(json_fields, text, list(columns), rows[:MAX_LISTED_FITS])


def create_fit_section(store: Store) -> Section:
    """Return the report's section: all fits, rank-size plots of some, and for a series the trend of alpha."""
    table, (label, step) = read_step_tables(store, FIT_GROUP, read_step_fits), select_last_step(store, FIT_GROUP)
    attrs = step.get_group_attrs(FIT_GROUP)
    text = (
        "Discrete power laws of the substructures' areas, by maximum likelihood (Clauset, Shalizi and Newman). "
        f"{_EXPLANATION} Each p is from {attrs['samples']:,} bootstrap samples with the seed {attrs['seed']}. "
        "A zone's areas are those of the whole raster's substructures whose centroids are in it."
    )
    charts = _render_rank_size_charts(label, step)
    if store.is_series:
        charts.append(_render_trend_chart(table[table["zone"].isna() & (table["level"] == table["level"].min())]))
    return Section("Power laws", text, tables=[Table(_get_display_columns(table))], charts=charts)


def _render_rank_size_charts(label: str, store: Store) -> list[Chart]:
    """Plot the whole raster's first levels, and the largest samples of zones."""
    from livingness.analyses.fits import locate_centroids
    from livingness.rendering.charts import ACCENT_COLOR
    from livingness.rendering.rank_size import RankSizeDistribution, render_rank_size_chart

    fits = read_step_fits(store).dropna(subset="alpha")
    zone_fits = fits[fits["zone"].notna()].nlargest(MAX_ZONE_CHARTS, "count")
    levels, areas = store.read_columns("substructures", "level", "area").values()
    rows_by_zone: dict[str | None, Any] = {None: slice(None)}
    if len(zone_fits):
        with suppress(GeometryUnavailableError):
            (zone_indices, rows), names = locate_centroids(store), store.read_columns("zones", "zone")["zone"].tolist()
            rows_by_zone |= {name: rows[zone_indices == names.index(name)] for name in zone_fits["zone"]}
    charts = []
    for fit in convert_to_records(pandas.concat([fits[fits["zone"].isna()][:MAX_LEVEL_CHARTS], zone_fits])):
        if (selected := rows_by_zone.get(fit["zone"])) is not None:
            histogram = Counter(areas[selected][levels[selected] == fit["level"]].tolist())
            distribution = RankSizeDistribution.from_histogram(histogram, 1, False)
            url = render_rank_size_chart(distribution, False, ACCENT_COLOR, compute_fit_curve(fit), fit["alpha"])
            title = ", ".join(filter(None, (fit["zone"] or "Whole raster", f"level {fit['level']}", label)))
            caption = f"{fit['tail_count']:,} of {fit['count']:,} areas are in the tail, from {fit['xmin']:,} pixels."
            charts.append(Chart(title, url, caption))
    return charts


def _render_trend_chart(fits: pandas.DataFrame) -> Chart:
    from livingness.rendering.charts import ACCENT_COLOR, create_chart, encode_svg_url

    with create_chart(3.6, 2.7) as figure:
        axes = figure.subplots()
        axes.errorbar(
            np.arange(len(fits)), fits["alpha"], fits["alpha_error"], fmt="o", color=ACCENT_COLOR, markersize=3
        )
        label_steps(axes, fits["step"].tolist())
        axes.set(ylabel="alpha")
        return Chart(f"Level {fits['level'].min()} by step", encode_svg_url(figure), "Bars are one standard error.")
