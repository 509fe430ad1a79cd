"""The terminal output of the analysis `sum`, and the export and the report section of all covariates."""

import numpy as np
import pandas

from livingness.analyses.covariates import MIN_SAMPLE_SIZE, Sample, collect_samples, compute_correlations
from livingness.analyses.outputs import MAX_TABLE_ROWS, CommandSummary, convert_to_records, refuse_geometry
from livingness.analyses.steps import read_step_tables, select_last_step
from livingness.query.annotations import SUM_GROUP, get_sum_column
from livingness.query.filters import SubstructureFilter
from livingness.query.tables import TableStream, filter_frame, query_zones
from livingness.rendering.sections import Chart, Section, Table
from livingness.store.reader import Store

MAX_CHARTS = 12
MIN_DECADE_RANGE = 100
"""An axis whose values differ by a smaller factor also has ticks between the powers of ten."""
MAX_PLOTTED_UNITS = 1000


def summarize_sums(store: Store, totals: pandas.DataFrame) -> CommandSummary:
    """Return the output of `livingness sum`. For a series, the top-level JSON keys describe one step."""
    rows = convert_to_records(totals)
    group, column = f"{SUM_GROUP}/{rows[0]['name']}", get_sum_column(rows[0]["name"])
    label, step = select_last_step(store, group)
    json_fields = next(row for row in rows if row.get("step", "") == label) | ({"steps": rows} if label else {})
    text = (
        f"{label and f'Step {label}: '}{json_fields['total']:,.10g} in all, {json_fields['valid_total']:,.10g} on "
        f"valid pixels, and {json_fields['substructure_total']:,.10g} in substructures. "
        f"The tables now have the column {column}."
    )
    zone_rows = []
    if step.has_group("zones"):
        zones = query_zones(step, SubstructureFilter(), False).to_frame()[["zone", "LR", column]]
        json_fields["zones"] = convert_to_records(zones)
        zone_rows = [list(row.values()) for row in convert_to_records(zones.nlargest(MAX_TABLE_ROWS, column))]
    location = str(store.directory / (f"steps/*/{group}" if label else group))
    return CommandSummary(json_fields, text, ("zone", "LR", column), zone_rows, location)


def _read_correlations(store: Store) -> pandas.DataFrame:
    return read_step_tables(store, "substructures", lambda step: compute_correlations(collect_samples(step)))


def query_covariates(store: Store, selection: SubstructureFilter, geometry: bool) -> TableStream:
    """Return the correlations of LR, light and area with each covariate, by step."""
    refuse_geometry("covariates", geometry)
    return filter_frame("covariates", _read_correlations(store), selection, False)


def create_covariate_section(store: Store) -> Section:
    """Return the report's section: LR, light and area against each covariate, for one step."""
    label, step = select_last_step(store, SUM_GROUP)
    samples = collect_samples(step)
    table = compute_correlations(samples)
    text = (
        f"{label and f'Step {label}. '}LR says something new about a covariate only if it does better than its rivals, "
        "the sum of light and the area. Each plot has logarithmic axes and its least-squares line, whose slope is the "
        "exponent. Units that are not decomposable, are partial or truncated, or have a value that is not positive are "
        f"omitted, and a plot needs {MIN_SAMPLE_SIZE}."
    )
    headers = ("Covariate", "Units", "Count", "Predictor", "Rank correlation", "R² of logarithms", "Exponent")
    columns = dict(zip(headers, (table[name].tolist() for name in table), strict=True))
    charts = [_render_chart(sample) for sample in samples if len(sample.table) >= MIN_SAMPLE_SIZE][:MAX_CHARTS]
    return Section("Covariates", text, tables=[Table(columns)], charts=charts)


def _render_chart(sample: Sample) -> Chart:
    from matplotlib.ticker import EngFormatter, LogLocator

    from livingness.rendering.charts import ACCENT_COLOR, MUTED_COLOR, TEXT_COLOR, create_chart, encode_svg_url

    fits, logs = compute_correlations([sample]).set_index("predictor"), np.log(sample.table)
    points = sample.table.sort_values("value")[:: -(-len(sample.table) // MAX_PLOTTED_UNITS)]
    ends = np.array([logs["value"].min(), logs["value"].max()])
    with create_chart(2.5 * len(fits), 2.6) as figure:
        for axes, (name, fit) in zip(figure.subplots(1, len(fits)), fits.iterrows(), strict=True):
            color = ACCENT_COLOR if name == "LR" else MUTED_COLOR
            axes.loglog(points["value"], points[name], "o", color=color, markersize=3, alpha=0.6, markeredgewidth=0)
            line = logs[name].mean() + fit["exponent"] * (ends - logs["value"].mean())
            axes.plot(np.exp(ends), np.exp(line), color=TEXT_COLOR, linewidth=1)
            axes.set(xlabel=sample.covariate, ylabel=name, title=f"R² {fit['r_squared']:.2f}")
            axes.minorticks_off()
            for axis, column in ((axes.xaxis, "value"), (axes.yaxis, name)):
                is_narrow = np.ptp(logs[column]) < np.log(MIN_DECADE_RANGE)
                axis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,), numticks=4))
                axis.set_major_formatter(EngFormatter(sep=""))  # The default uses mathtext, which charts disable.
        caption = f"{len(points):,} of {len(sample.table):,} are drawn." if len(points) < len(sample.table) else ""
        return Chart(
            f"{sample.covariate}: {len(sample.table):,} {sample.units}", encode_svg_url(figure), caption, is_wide=True
        )
