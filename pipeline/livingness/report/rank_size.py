"""Rank-size plots of a region's children, with the head/tail breaks that determine its hierarchy."""

from typing import Any

from livingness.query.fits import compute_fit_curve, find_level_fit
from livingness.rendering.rank_size import RankSizeDistribution, render_rank_size_chart
from livingness.report.substructures import TopSubstructures, count_child_areas
from livingness.store.reader import Store

MAX_PLOTS = 6


def render_rank_size_plots(store: Store, top: TopSubstructures, level_colors: list[str]) -> list[dict[str, Any]]:
    """Return the template context of a plot for the root, and for the highest-scoring substructure of each level."""
    scores, uses_sqrt_area = store.scores, store.attrs["job"]["method"]["size"] == "sqrt_area"
    if not scores.S:
        return []
    root = {"id": 0, "level": 0, "children": scores.children, "hierarchy": scores.hierarchy}
    regions: list[dict[str, Any]] = [root, *(rows[0] for rows in top.cities.values() if rows[0]["decomposable"])]
    regions = regions[:MAX_PLOTS]
    histograms = count_child_areas(store, [region["id"] for region in regions])
    plots = []
    for region, histogram in zip(regions, histograms, strict=True):
        distribution = RankSizeDistribution.from_histogram(histogram, region["hierarchy"], uses_sqrt_area)
        fit = None if region["id"] else find_level_fit(store, 1)
        fit_arguments = (compute_fit_curve(fit), fit["alpha"]) if fit else ()
        url = render_rank_size_chart(distribution, uses_sqrt_area, level_colors[region["level"]], *fit_arguments)
        plots.append(region | {"head_counts": distribution.head_counts, "url": url})
    return plots
