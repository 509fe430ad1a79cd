"""The HTML representation of a result in a notebook."""

from html import escape

import pandas

from livingness.method.scores import SCORE_DESCRIPTIONS, SMALL_SHARE_DESCRIPTION
from livingness.query import tables
from livingness.query.filters import SubstructureFilter
from livingness.store.reader import Store

MAX_ROWS = 12
_SCORE_COLUMNS = tuple(dict.fromkeys(("LR", "LR_low", "LR_high", "small_share", *SCORE_DESCRIPTIONS)))
"""A table shows those that it has."""


def render_result_html(store: Store, headline: str) -> str:
    """Return an HTML fragment with the plain text `headline` and the first `MAX_ROWS` rows of each summary table."""
    fragments = [f"<p><b>{escape(headline)}</b></p>"]
    if store.is_series:
        series = tables.query_series(store, SubstructureFilter()).to_frame()
        fragments.append(_render_table("Steps", series.filter(["step", "status", *_SCORE_COLUMNS])))
    elif store.scores.status == "scored":
        scores = [(name, getattr(store.scores, name), description) for name, description in SCORE_DESCRIPTIONS.items()]
        if store.scores.small_share is not None:
            scores.append(("small_share", f"{store.scores.small_share:.0%}", SMALL_SHARE_DESCRIPTION))
        fragments.append(_render_table("Scores", pandas.DataFrame(scores, columns=["score", "value", "meaning"])))
        fragments.append(_render_table("Levels", tables.query_levels(store, SubstructureFilter()).to_frame()))
    if store.has_group("zones"):
        zones = tables.query_zones(store, SubstructureFilter(), geometry=False).to_frame()
        column_names = ["rank", "rank_low", "rank_high", "zone", "status", "status_varies", "partial", *_SCORE_COLUMNS]
        fragments.append(_render_table("Zones", zones.filter([*column_names, "share_LR"])))
    return f"<div>{''.join(fragments)}</div>"


def _render_table(title: str, frame: pandas.DataFrame) -> str:
    cells = frame.head(MAX_ROWS).astype(object).map(_format_cell)
    if "small_share" in frame:
        cells["small_share"] = frame["small_share"].map("{:.0%}".format, na_action="ignore").fillna("")
    truncation_note = f" (the first {MAX_ROWS} of {len(frame):,})" if len(frame) > MAX_ROWS else ""
    # The classes keep MathJax from parsing dollar signs in a name as a formula.
    table = cells.to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")
    return f"<p>{title}{truncation_note}</p>{table}"


def _format_cell(value: object) -> str:
    if isinstance(value, bool | str):
        return str(value)
    if pandas.isna(value):
        return ""
    return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
