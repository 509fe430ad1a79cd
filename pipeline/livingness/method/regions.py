"""Run-length encoded regions, so that cost scales with a region's pixels and not with its bounding box."""

from typing import NamedTuple

import numpy as np

from livingness.jit.decorators import helper, kernel
from livingness.jit.simd import prefetch_run
from livingness.method.tile_bounds import TileBounds

RUN_DTYPE = np.dtype([("row", "u2"), ("start", "u2"), ("stop", "u2"), ("value_offset", "u4")])
"""Columns [start, stop) of one tile row. Their values start at index `value_offset` of a flat array."""


class Regions(NamedTuple):
    """Region i is `runs[offsets[i]:offsets[i + 1]]`. Its runs are in row-major order, and none are adjacent."""

    runs: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_runs(cls, runs: np.ndarray) -> Regions:
        """Return a single region that consists of `runs`."""
        return cls(runs, np.array([0, len(runs)]))

    @classmethod
    def concatenate(cls, parts: list[Regions]) -> Regions:
        """Return the regions of all `parts`, in order. A single part is returned without a copy."""
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(concatenate_records([part.runs for part in parts]), compute_offsets(lengths))

    @property
    def region_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.region_count)

    def count_runs(self, region_indices: np.ndarray) -> np.ndarray:
        """Return the run count of each region in `region_indices`."""
        return self.offsets[1:].take(region_indices) - self.offsets.take(region_indices)

    def slice(self, start: int, stop: int) -> Regions:
        """Return the regions `start:stop`. Their runs are a view."""
        offsets = self.offsets[start : stop + 1]
        return Regions(self.runs[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, region_indices: np.ndarray) -> Regions:
        """Return a copy of the regions in `region_indices`, in that order."""
        offsets = compute_offsets(self.count_runs(region_indices))
        runs = np.empty(offsets[-1], RUN_DTYPE)
        _copy_runs(self.runs, self.offsets, region_indices, runs)
        return Regions(runs, offsets)


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the cumulative sum of `lengths` as int64, with a leading 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths
    return offsets.cumsum(out=offsets)  # A cumsum that also converts the dtype takes twice as long.


def concatenate_ranges(first_values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(first, first + length)` for each pair of the arguments."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(first_values - offsets[:-1], lengths)


def view_as_void(records: np.ndarray) -> np.ndarray:
    """Return a void view of `records`, which NumPy copies several times faster than separate fields."""
    return records.view(f"V{records.itemsize}")


def copy_records(records: np.ndarray) -> np.ndarray:
    """Return a copy of the structured array `records`."""
    return view_as_void(records).copy().view(records.dtype)


def concatenate_records(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate structured arrays of one dtype."""
    return np.concatenate([view_as_void(part) for part in parts]).view(parts[0].dtype)


def create_rectangle_runs(height: int, width: int) -> np.ndarray:
    """Return one run for each row of a C-contiguous `height` x `width` array."""
    runs = np.zeros(height, RUN_DTYPE)
    runs["row"], runs["stop"], runs["value_offset"] = np.arange(height), width, np.arange(height) * width
    return runs


def create_contiguous_runs(count: int, width: int) -> np.ndarray:
    """Return runs in row 0, each at most `width` long, that cover `count` consecutive values once."""
    runs = np.zeros(-(-count // width), RUN_DTYPE)
    runs["value_offset"] = np.arange(0, count, width)
    runs["stop"] = np.minimum(count - runs["value_offset"], width)
    return runs


def assign_value_offsets(runs: np.ndarray, width: int) -> None:
    """Set each run's `value_offset`, in place, for a C-contiguous array with `width` columns."""
    runs["value_offset"] = runs["row"].astype(np.uint32) * np.uint32(width) + runs["start"]


@kernel
def _copy_runs(runs: np.ndarray, offsets: np.ndarray, region_indices: np.ndarray, out: np.ndarray) -> None:
    """Invariant: `out[:count]` holds the runs of the regions visited so far."""
    count = 0
    for region in region_indices:
        for index in range(offsets[region], offsets[region + 1]):
            out[count] = runs[index]
            count += 1


def measure_regions(regions: Regions, bounds: TileBounds) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's count of owned pixels, and whether it is open: shares a pixel with another tile."""
    area, is_open = np.empty(regions.region_count, np.int64), np.empty(regions.region_count, np.bool_)
    _measure_regions(regions.runs, regions.offsets, bounds, area, is_open)
    return area, is_open


@kernel
def _measure_regions(
    runs: np.ndarray, offsets: np.ndarray, bounds: TileBounds, area: np.ndarray, is_open: np.ndarray
) -> None:
    """Fill `area` and `is_open`. The overlap is one pixel wide, so a run exceeds the width by at most 1."""
    for region in range(len(area)):
        owned_count, is_shared = 0, False
        for index in range(offsets[region], offsets[region + 1]):
            run = runs[index]
            is_past_right, is_past_bottom = run.stop > bounds.width, run.row == bounds.height
            owned_count += 0 if is_past_bottom else np.int64(run.stop) - run.start - is_past_right
            is_shared |= is_past_right | is_past_bottom
            is_shared |= (bounds.has_top_seam & (run.row == 0)) | (bounds.has_left_seam & (run.start == 0))
        area[region], is_open[region] = owned_count, is_shared


def count_pixels(runs: np.ndarray) -> int:
    """Return the total length of `runs`."""
    return int(runs["stop"].sum(dtype=np.int64) - runs["start"].sum(dtype=np.int64))


def pack_runs(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return the `values` of `runs` contiguously, and update the runs' offsets to index them."""
    packed = np.empty(count_pixels(runs), values.dtype)
    _pack_values(values, runs, packed)
    return packed


@kernel
def _pack_values(values: np.ndarray, runs: np.ndarray, packed: np.ndarray) -> None:
    """Copy the runs' `values` contiguously into `packed`, and update each run's `value_offset` to index `packed`."""
    count = np.uint64(0)
    for index in range(len(runs)):
        run = runs[index]
        prefetch_run(values, runs, index)
        value_offset, length = np.uint64(run.value_offset), np.uint64(run.stop - run.start)
        for step in range(length):
            packed[count + step] = values[value_offset + step]
        run.value_offset = count
        count += length


def find_used_values(value_count: int, runs: np.ndarray) -> np.ndarray:
    """Return, for each item of a flat array of `value_count` values, whether one of `runs` indexes it."""
    is_used = np.zeros(value_count, np.bool_)
    _mark_values(runs, is_used)
    return is_used


@kernel
def _mark_values(runs: np.ndarray, is_used: np.ndarray) -> None:
    """Set `is_used` at the value indices of `runs`."""
    for index in range(len(runs)):
        value_offset = np.uint64(runs[index].value_offset)
        for step in range(np.uint64(runs[index].stop - runs[index].start)):
            is_used[value_offset + step] = True


def pack_used_values(values: np.ndarray, runs: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Return `values[is_used]`, and update each run's `value_offset` to index it. Overlapping runs share values."""
    runs["value_offset"] = np.cumsum(is_used, dtype=np.uint32)[runs["value_offset"]] - 1
    return values[is_used]


def intersect_regions(regions: Regions, base_runs: np.ndarray) -> Regions:
    """Return each region's intersection with the row-major `base_runs`, with their value offsets."""
    last_row = int(regions.runs["row"].max(initial=0))
    row_offsets = np.searchsorted(base_runs["row"], np.arange(last_row + 2))
    offsets = np.zeros_like(regions.offsets)
    _intersect_runs(regions.runs, regions.offsets, base_runs, row_offsets, np.empty(0, RUN_DTYPE), offsets)
    runs = np.empty(offsets[-1], RUN_DTYPE)
    _intersect_runs(regions.runs, regions.offsets, base_runs, row_offsets, runs, offsets)
    return Regions(runs, offsets)


@helper
def _find_first_run_ending_after(runs: np.ndarray, low: int, high: int, col: int) -> int:
    """Binary search `runs[low:high]`, which are in one row, for the first with `stop > col`."""
    while low < high:
        middle = (low + high) >> 1
        if runs[middle].stop <= col:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _intersect_runs(
    runs: np.ndarray,
    offsets: np.ndarray,
    base_runs: np.ndarray,
    row_offsets: np.ndarray,
    out: np.ndarray,
    out_offsets: np.ndarray,
) -> None:
    """Fill `out` and `out_offsets`. If `out` is empty, only count the runs into `out_offsets`."""
    count = 0
    for region in range(len(offsets) - 1):
        for index in range(offsets[region], offsets[region + 1]):
            run = runs[index]
            end = row_offsets[run.row + 1]
            base_index = _find_first_run_ending_after(base_runs, row_offsets[run.row], end, run.start)
            while base_index < end and base_runs[base_index].start < run.stop:
                if len(out):
                    overlap, base_run = out[count], base_runs[base_index]
                    overlap.row = run.row
                    overlap.start = run.start if run.start > base_run.start else base_run.start
                    overlap.stop = run.stop if run.stop < base_run.stop else base_run.stop
                    overlap.value_offset = base_run.value_offset + (overlap.start - base_run.start)
                count += 1
                base_index += 1
        out_offsets[region + 1] = count


@kernel
def fill_mask(runs: np.ndarray, mask: np.ndarray) -> None:
    """Set the pixels of `runs` to True in the 2-D `mask`."""
    for index in range(len(runs)):
        run = runs[index]
        for col in range(np.uint64(run.start), np.uint64(run.stop)):
            mask[run.row, col] = True
