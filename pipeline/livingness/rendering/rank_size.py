"""The rank-size plot of a histogram of areas, with its head/tail breaks and a fitted power law."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from livingness.rendering.charts import MUTED_COLOR, TEXT_COLOR, create_chart, create_number_formatter, encode_svg_url

MAX_MARKER_RANK = 30


class RankSizeDistribution(NamedTuple):
    """The sizes of a region's children, and their head/tail breaks."""

    sizes: np.ndarray
    """The distinct sizes, descending."""
    last_ranks: np.ndarray
    """The rank of the last child of each size."""
    break_means: list[float]
    head_counts: list[int]
    """The number of children above each of `break_means`."""

    @classmethod
    def from_histogram(cls, area_counts: Counter[int], hierarchy: int, uses_sqrt_area: bool) -> RankSizeDistribution:
        """Compute `hierarchy - 1` breaks. The stored `hierarchy` is trusted, so the stopping rule is not applied."""
        sizes, counts = np.array(sorted(area_counts.items(), reverse=True)).T
        sizes = np.sqrt(sizes) if uses_sqrt_area else sizes
        break_means, head_counts, is_head = [], [], np.ones(len(sizes), bool)
        for _ in range(hierarchy - 1):
            break_means.append(float(np.average(sizes[is_head], weights=counts[is_head])))
            is_head = sizes > break_means[-1] * (1 + 1e-12)
            head_counts.append(int(counts[is_head].sum()))
        return cls(sizes, counts.cumsum(), break_means, head_counts)


def render_rank_size_chart(
    distribution: RankSizeDistribution,
    uses_sqrt_area: bool,
    color: str,
    fit_curve: tuple[np.ndarray, np.ndarray] | None = None,
    alpha: float | None = None,
) -> str:
    """Return the plot as a data URL. `fit_curve` is the ranks and the areas of a power law with exponent `alpha`."""
    with create_chart(3.6, 2.7) as figure:
        axes = figure.subplots()
        first_ranks = np.append(1, distribution.last_ranks[:-1] + 1)
        ranks, sizes = np.column_stack([first_ranks, distribution.last_ranks]).ravel(), distribution.sizes.repeat(2)
        for mean in distribution.break_means:
            axes.axhline(mean, color=MUTED_COLOR, linewidth=0.7, dashes=(4, 3))
        axes.loglog(ranks, sizes, color=color, linewidth=2)
        has_marker = ranks <= MAX_MARKER_RANK
        axes.plot(ranks[has_marker], sizes[has_marker], "o", color=color, markersize=4)
        if fit_curve:
            axes.set_ylim(axes.get_ylim())  # A curve that fits badly must not compress the data.
            fit_sizes = np.sqrt(fit_curve[1]) if uses_sqrt_area else fit_curve[1]
            axes.plot(fit_curve[0], fit_sizes, color=TEXT_COLOR, linewidth=1, label=f"power law, alpha {alpha:.2f}")
            axes.legend(loc="upper right", frameon=False, handlelength=1)
        axes.set(xlabel="rank", ylabel="size (√pixels)" if uses_sqrt_area else "size (pixels)")
        axes.minorticks_off()
        for axis, maximum in ((axes.xaxis, ranks[-1]), (axes.yaxis, sizes[0])):
            exponent_step = 1 if maximum < 10**4 else 2 if maximum < 10**7 else 3  # Wider labels need fewer ticks.
            powers_of_ten = [10**exponent for exponent in range(0, 12, exponent_step)]
            ticks = (1, 2, 5, 10, 20, 50) if maximum < 100 else powers_of_ten
            axis.set_ticks([tick for tick in ticks if tick <= maximum])
            axis.set_major_formatter(create_number_formatter())
        return encode_svg_url(figure)
