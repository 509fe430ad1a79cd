"""The ht-index of the sizes of a region's children, by head/tail breaks."""

import math

import numpy as np

from livingness.jit.decorators import helper, kernel

MIN_DECOMPOSABLE_HIERARCHY = 3
"""A region is decomposable if its hierarchy is at least this."""
MIN_DECOMPOSABLE_AREA = 8
"""That hierarchy requires five children, two of them larger than one pixel, and one pixel of ground."""
MAX_BREAKS = 256
"""Head shares average at most 2/5, so 2**40 children give far fewer breaks than this."""
FRACTION_SCALE = float(1 << 26)
"""The 52-bit fraction of a size is summed as two 26-bit integers."""


def compute_ht_indices(
    areas: np.ndarray, counts: np.ndarray, offsets: np.ndarray, uses_sqrt_area: bool, checks_each_break: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's ht-index, and the number of its children in the first head.

    Parameters
    ----------
    areas, counts, offsets
        Region i has `counts[j]` children of `areas[j]` pixels for j in `offsets[i]:offsets[i + 1]`, in any order.
    uses_sqrt_area
        Whether a child's size is the square root of its area, instead of its area.
    checks_each_break
        Whether each head share must be at most 2/5, instead of their mean.
    """
    sizes = np.sqrt(areas) if uses_sqrt_area else areas.astype(np.float64)
    hierarchy, first_head_count = np.empty((2, len(offsets) - 1), np.int64)
    remaining_counts, remainders = np.empty((2, MAX_BREAKS), np.int64)
    _compute_ht_indices(
        sizes,
        counts.astype(np.int64),
        offsets,
        checks_each_break,
        remaining_counts,
        remainders,
        hierarchy,
        first_head_count,
    )
    return hierarchy, first_head_count


@helper
def _compute_mean(sizes: np.ndarray, counts: np.ndarray, start: int, stop: int, total_count: int) -> float:
    """Return the weighted mean size. A fixed-point sum makes it independent of order and grouping."""
    integer_sum, high_fraction_sum, low_fraction_sum = 0, 0, 0
    for index in range(start, stop):
        integer_part = math.floor(sizes[index])
        fraction = (sizes[index] - integer_part) * FRACTION_SCALE
        integer_sum += counts[index] * integer_part
        high_fraction_sum += counts[index] * math.floor(fraction)
        low_fraction_sum += counts[index] * math.floor((fraction - math.floor(fraction)) * FRACTION_SCALE)
    return (integer_sum + (high_fraction_sum + low_fraction_sum / FRACTION_SCALE) / FRACTION_SCALE) / total_count


@helper
def _is_mean_share_above_limit(remaining_counts: np.ndarray, share_count: int, remainders: np.ndarray) -> bool:
    """Return whether the shares `remaining_counts[i + 1] / remaining_counts[i]` average more than 2/5, exactly.

    The shares are expanded digit by digit. Invariant: their scaled excess over 2/5 each is `excess` plus the sum of
    `remainders[i] / remaining_counts[i]`. A nonzero excess is at least 1 / the product of `remaining_counts`, so three
    digits per share detect it.
    """
    excess, scale = -2 * share_count, 5
    for index in range(share_count):
        remainders[index] = remaining_counts[index + 1]
    for _ in range(3 * share_count + 2):
        for index in range(share_count):
            digit = remainders[index] * scale // remaining_counts[index]
            remainders[index] = remainders[index] * scale - digit * remaining_counts[index]
            excess += digit
        if excess > 0 or excess <= -share_count:
            break
        scale = 1 << 16
        excess *= scale
    return excess > 0


@kernel
def _compute_ht_indices(
    sizes: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    checks_each_break: bool,
    remaining_counts: np.ndarray,
    remainders: np.ndarray,
    hierarchy: np.ndarray,
    first_head_count: np.ndarray,
) -> None:
    """Invariant: before break i, the region's first sizes are the `remaining_counts[i]` children of the last head."""
    for region in range(len(hierarchy)):
        start, stop = offsets[region], offsets[region + 1]
        remaining_counts[0] = remaining_counts[1] = 0
        for index in range(start, stop):
            remaining_counts[0] += counts[index]
        break_count = 0
        while remaining_counts[break_count] > 1:
            threshold = _compute_mean(sizes, counts, start, stop, remaining_counts[break_count]) * (1 + 1e-12)
            head_count, end = 0, start
            for index in range(start, stop):
                is_in_head = sizes[index] > threshold
                sizes[end], counts[end] = sizes[index], counts[index]
                head_count, end = head_count + is_in_head * counts[end], end + is_in_head
            remaining_counts[break_count + 1], stop = head_count, end
            if checks_each_break:
                if head_count == 0 or 5 * head_count > 2 * remaining_counts[break_count]:
                    break
            elif _is_mean_share_above_limit(remaining_counts, break_count + 1, remainders):
                break
            break_count += 1
        hierarchy[region], first_head_count[region] = break_count + 1, remaining_counts[1]
