"""Detection of fill values that neither the file nor the job declares."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from livingness.errors import InputError
from livingness.jit.decorators import kernel
from livingness.method.min_max import compute_value_range, get_dtype_range
from livingness.sources.nodata import cast_nodata

_LARGEST_FLOATS = [float(np.finfo(kind).max) for kind in ("f4", "f8")] + [3.4e38, 1.7e308]
WELL_KNOWN_FILLS = [-9999, -999.9, -32768, 65535, 255, *_LARGEST_FLOATS, *(-value for value in _LARGEST_FLOATS)]
DMSP_FILL, DMSP_MAX = 255, 63
SATURATION_VALUES = (255, 65535)
PRODUCT_CAPS = (DMSP_MAX, 3000, 30000)
"""The values at which DMSP and Black Marble, in physical or stored units, cap a gas flare."""
MIN_MEAN_SHIFT = Fraction(1, 1000)
"""An unlisted value is a fill only if it moves the mean by more than this fraction."""


class FillEvidence(NamedTuple):
    """What one tile shows. Each pair is for the low and the high end."""

    listed_fills: np.ndarray
    """The `WELL_KNOWN_FILLS` at the ends of the tile's range."""
    extremes: np.ndarray
    """The range of the other values. With none, the first is above the second."""
    extreme_counts: np.ndarray
    """How often each extreme occurs, or 0 if it is not isolated: if another value comes half way to it from 0."""
    has_interior: np.ndarray
    """A scalar: whether any value lies strictly between the extremes."""


def collect_fill_evidence(
    values: np.ndarray, runs: np.ndarray, width: int, run_range: np.ndarray, has_other_zeros: bool
) -> FillEvidence:
    """Examine the `runs` of `values`, whose range is `run_range`. `has_other_zeros`: the tile also has valid zeros."""
    listed_fills, extremes = _remove_listed_fills(values, runs, width, run_range)
    if has_other_zeros:
        extremes = np.array([min(extremes[0], 0), max(extremes[1], 0)], values.dtype)
    low, high = extremes
    # The values from each extreme to its half, or none where the extreme is on the other side of 0.
    low_half, high_half = (low / 2, high / 2) if values.dtype.kind == "f" else (low // 2, high - high // 2)
    bounds = np.array([low, low_half if low < 0 else low, high_half if high > 0 else high, high], values.dtype)
    counts = np.zeros(5, np.int64)
    _count_extremes(values, runs, bounds, counts)
    is_isolated = np.array([low < 0, high > 0]) & (counts[2:4] == 0)
    has_interior = counts[4] > 0 or (has_other_zeros and low < 0 < high)
    return FillEvidence(listed_fills, extremes, counts[:2] * is_isolated, np.array(has_interior))


def merge_fill_evidence(parts: Sequence[FillEvidence]) -> FillEvidence:
    """Return the evidence of the union of the pixels of `parts`, which have one dtype."""
    listed_fills = np.unique(np.concatenate([part.listed_fills for part in parts]))
    nonempty_parts = [part for part in parts if part.extremes[0] <= part.extremes[1]]
    if not nonempty_parts:
        return parts[0]._replace(listed_fills=listed_fills)
    extremes = np.array([part.extremes for part in nonempty_parts])
    counts = np.array([part.extreme_counts for part in nonempty_parts])
    low, high = extremes[:, 0].min(), extremes[:, 1].max()
    is_near = [(extremes > low) & (extremes <= low / 2), (extremes < high) & (extremes >= high / 2)]
    end_counts = [counts[extremes[:, end] == value, end] for end, value in enumerate((low, high))]
    merged_counts = [each.sum() * (each.all() and not is_near[end].any()) for end, each in enumerate(end_counts)]
    has_interior = any(part.has_interior for part in nonempty_parts) or ((extremes > low) & (extremes < high)).any()
    return FillEvidence(listed_fills, np.array([low, high]), np.array(merged_counts), np.array(has_interior))


def _remove_listed_fills(
    values: np.ndarray, runs: np.ndarray, width: int, extremes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    known_fills, fills = cast_nodata(WELL_KNOWN_FILLS, values.dtype), []
    while extremes[0] <= extremes[1] and (is_fill := np.isin(extremes, known_fills)).any():
        fills += list(extremes[is_fill])
        if extremes[0] == extremes[1]:
            return np.array(fills, values.dtype), get_dtype_range(values.dtype)[::-1].copy()
        inner_range = extremes.copy()
        for end in np.flatnonzero(is_fill).tolist():
            is_float = values.dtype.kind == "f"
            inner_range[end] = np.nextafter(*extremes[:: 1 - 2 * end]) if is_float else int(extremes[end]) + 1 - 2 * end
        extremes = compute_value_range(values, runs, width, inner_range)
    return np.array(fills, values.dtype), extremes


@kernel
def _count_extremes(values: np.ndarray, runs: np.ndarray, bounds: np.ndarray, counts: np.ndarray) -> None:
    """Count the values equal to each extreme, those near each, and those between the two.

    Stops once neither extreme can be isolated. The counts are then incomplete, but nonzero where it matters.
    """
    low, low_half, high_half, high = bounds[0], bounds[1], bounds[2], bounds[3]
    for index in range(len(runs)):
        run = runs[index]
        offset = np.uint64(run.value_offset)
        at_low = at_high = near_low = near_high = between = np.int32(0)
        for step in range(np.uint64(run.stop - run.start)):
            value = values[offset + step]
            at_low, at_high = np.int32(at_low + (value == low)), np.int32(at_high + (value == high))
            near_low = np.int32(near_low + ((value > low) & (value <= low_half)))
            near_high = np.int32(near_high + ((value < high) & (value >= high_half)))
            between = np.int32(between + ((value > low) & (value < high)))
        counts[0] += at_low
        counts[1] += at_high
        counts[2] += near_low
        counts[3] += near_high
        counts[4] += between
        if counts[4] and (counts[2] or low >= 0) and (counts[3] or high <= 0):
            return


def refuse_undeclared_fills(
    name: str,
    tiles: Sequence[FillEvidence],
    pixel_count: int,
    mean: Fraction,
    apply_limits: Callable[[Any], Any],
    listed_only: bool,
) -> None:
    """Raise `InputError` if the raster `name` holds an undeclared fill. The outcome does not depend on the tiling.

    `mean` is that of the `pixel_count` valid stored values after `apply_limits`, which applies floor and cap to one
    value. With `listed_only`, only `WELL_KNOWN_FILLS` are considered.
    """
    listed_fills = np.unique(np.concatenate([tile.listed_fills for tile in tiles]))
    nonempty_tiles = [tile for tile in tiles if tile.extremes[0] <= tile.extremes[1]]
    if not nonempty_tiles:
        return
    extremes = np.array([tile.extremes for tile in nonempty_tiles])
    low, high = extremes[:, 0].min(), extremes[:, 1].max()
    known_values = np.union1d(extremes, listed_fills)
    is_two_valued = len(known_values) <= 2 and not any(tile.has_interior for tile in nonempty_tiles)

    def is_listed_fill(fill: Any) -> bool:
        if is_two_valued and fill in SATURATION_VALUES:
            return False
        if fill == DMSP_FILL:
            return 0 <= low <= high <= DMSP_MAX
        return low > fill / 2 if fill < 0 else high < fill / 2

    def is_unlisted_fill(end: int, value: Any) -> bool:
        counts = [int(tile.extreme_counts[end]) for tile in nonempty_tiles if tile.extremes[end] == value]
        inner_values = known_values[known_values < value] if end else known_values[known_values > value]
        is_near = inner_values >= value / 2 if end else inner_values <= value / 2
        if value in PRODUCT_CAPS or not all(counts) or is_near.any() or not 2 <= sum(counts) < pixel_count:
            return False
        count = sum(counts)
        other_mean = (mean * pixel_count - count * Fraction(apply_limits(value).item())) / (pixel_count - count)
        return abs(Fraction(value.item()) - other_mean) * count / pixel_count > MIN_MEAN_SHIFT * abs(other_mean)

    fills = [fill for fill in listed_fills if is_listed_fill(fill)]
    # Beside a listed value at the same end, an unlisted one is not extreme. It is found once that is declared.
    if not (fills or listed_only or is_two_valued):
        ends = [(0, low, known_values[0]), (1, high, known_values[-1])]
        fills = [value for end, value, outermost in ends if value == outermost and is_unlisted_fill(end, value)]
    if fills:
        values = ", ".join(str(fill) for fill in fills)
        raise InputError(
            f"{name} holds {values}, which looks like an undeclared fill: no other value comes close to it. "
            f"Set input.nodata: [{values}] or input.product, or say that it is real with nodata: []."
        )
