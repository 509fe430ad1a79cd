"""Thresholding: from regions to the runs of their figures."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from livingness.jit.decorators import helper, intrinsic, kernel
from livingness.jit.simd import LANE_COUNT, broadcast_scalar, get_vector_pointer, prefetch_run
from livingness.method.buffers import BufferPool
from livingness.method.regions import RUN_DTYPE, Regions, copy_records, create_rectangle_runs

BLOCK_LENGTH, UNROLL_COUNT = 64, 4
ABOVE, NOT_ABOVE, NOT_EQUAL = range(3)


def extract_figures(
    values: np.ndarray,
    regions: Regions,
    region_indices: np.ndarray,
    thresholds: np.ndarray,
    is_dark: bool,
    buffers: BufferPool,
) -> Regions:
    """Return the figure of each region in `region_indices`, given one of `thresholds` for each.

    A figure is the pixels above the threshold or, if `is_dark`, the others. Its runs are a view of `buffers`, valid
    until the thread's next call to this module.
    """
    return _select_runs(values, regions, region_indices, thresholds, NOT_ABOVE if is_dark else ABOVE, buffers)


def find_nonzero_runs(image: np.ndarray, buffers: BufferPool) -> np.ndarray:
    """Return the runs of the nonzero pixels of the 2-D `image`, with value offsets into an array of its shape."""
    values = image.reshape(-1).view(np.uint8 if image.dtype == np.bool_ else image.dtype)
    image_region = Regions.from_runs(create_rectangle_runs(*image.shape))
    nonzero = _select_runs(values, image_region, image_region.indices, np.zeros(1, values.dtype), NOT_EQUAL, buffers)
    return copy_records(nonzero.runs)


def _select_runs(
    values: np.ndarray,
    regions: Regions,
    region_indices: np.ndarray,
    thresholds: np.ndarray,
    comparison: int,
    buffers: BufferPool,
) -> Regions:
    offsets = np.zeros(len(region_indices) + 1, np.int64)
    edges = buffers.get_buffer("edges", 1 << 16, np.uint16)
    out = buffers.get_buffer("figure", len(values) // 8 + (1 << 14), RUN_DTYPE)
    while not _threshold_runs(
        values, regions.runs, regions.offsets, region_indices, thresholds, comparison, edges, out, offsets
    ):
        out = buffers.get_buffer("figure", 2 * len(out), RUN_DTYPE)
    return Regions(out[: offsets[-1]], offsets)


def _create_comparison(lane_count: int) -> Any:
    @intrinsic
    def compare_lanes(typing_context: Any, values: Any, value_offset: Any, threshold: Any) -> Any:
        """Return bit masks of the values above and below `threshold`. No loop compiles to equally fast code."""

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            block = builder.load(get_vector_pointer(context, builder, values, arguments, lane_count), align=1)
            thresholds_vector = broadcast_scalar(builder, arguments[2], lane_count)
            if isinstance(values.dtype, types.Float):
                compare = builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if values.dtype.signed else builder.icmp_unsigned
            masks = [
                builder.bitcast(compare(operator, block, thresholds_vector), ir.IntType(lane_count))
                for operator in "><"
            ]
            return context.make_tuple(builder, signature.return_type, [builder.zext(m, ir.IntType(64)) for m in masks])

        return types.UniTuple(types.int64, 2)(values, types.int64, values.dtype), generate_code

    return compare_lanes


_compare_block, _compare_vector = _create_comparison(BLOCK_LENGTH), _create_comparison(LANE_COUNT)


@intrinsic
def _scan_bits(typing_context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, and the number of set bits."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counts = [builder.cttz(arguments[0], ir.IntType(1)(0)), builder.ctpop(arguments[0])]
        return context.make_tuple(builder, signature.return_type, counts)

    return types.UniTuple(types.int64, 2)(types.int64), generate_code


@helper
def _find_edges(
    values: np.ndarray, value_offset: Any, length: Any, threshold: Any, comparison: int, edges: np.ndarray
) -> int:
    """Write to `edges` the columns where a run alternately enters and leaves the figure, and return their count.

    Columns are relative to the run. Entries of `edges` past the count are undefined.
    """
    edge_count, is_inside = 0, 0
    for block_start in range(0, length, BLOCK_LENGTH):
        above_mask = below_mask = 0
        if value_offset + block_start + BLOCK_LENGTH > len(values):
            for step in range(len(values) - value_offset - block_start):
                above_mask |= (values[value_offset + block_start + step] > threshold) << step
                below_mask |= (values[value_offset + block_start + step] < threshold) << step
        elif length <= LANE_COUNT:
            above_mask, below_mask = _compare_vector(values, value_offset, threshold)
        else:
            above_mask, below_mask = _compare_block(values, value_offset + block_start, threshold)
        figure_mask = (
            above_mask if comparison == ABOVE else ~above_mask if comparison == NOT_ABOVE else above_mask | below_mask
        )
        figure_mask &= -1 if length - block_start >= BLOCK_LENGTH else (1 << (length - block_start)) - 1
        transitions: Any = figure_mask ^ (figure_mask << 1 | is_inside)
        is_inside = figure_mask >> (BLOCK_LENGTH - 1) & 1
        position, edge_count = np.uint64(edge_count), edge_count + _scan_bits(transitions)[1]
        while True:  # Unrolled past the last edge, so that the iteration count is predictable for the processor.
            for _ in range(UNROLL_COUNT):
                edges[position] = block_start + _scan_bits(transitions)[0]
                position += np.uint64(1)
                transitions = np.int64(np.uint64(transitions) & (np.uint64(transitions) - np.uint64(1)))
            if not transitions:
                break
    edges[np.uint64(edge_count)] = length
    return edge_count + is_inside


@kernel
def _threshold_runs(
    values: np.ndarray,
    runs: np.ndarray,
    offsets: np.ndarray,
    region_indices: np.ndarray,
    thresholds: np.ndarray,
    comparison: int,
    edges: np.ndarray,
    out: np.ndarray,
    out_offsets: np.ndarray,
) -> bool:
    """Write the figures' runs to `out`, or return False if it is too short.

    Invariant: `out[:count]` is final. The unrolled loop writes undefined runs after it.
    """
    count = 0
    for position in range(len(region_indices)):
        threshold = thresholds[position]
        for index in range(offsets[region_indices[position]], offsets[region_indices[position] + 1]):
            run = runs[np.uint64(index)]
            prefetch_run(values, runs, index)
            part_count = (
                _find_edges(
                    values, np.int64(run.value_offset), np.int64(run.stop) - run.start, threshold, comparison, edges
                )
                >> 1
            )
            if count + part_count + UNROLL_COUNT > len(out):
                return False
            part_index = 0
            while True:
                for _ in range(UNROLL_COUNT // 2):
                    part, start = out[np.uint64(count + part_index)], edges[np.uint64(2 * part_index)]
                    part.row, part.value_offset = run.row, run.value_offset + start
                    part.start, part.stop = run.start + start, run.start + edges[np.uint64(2 * part_index + 1)]
                    part_index += 1
                if part_index >= part_count:
                    break
            count += part_count
        out_offsets[position + 1] = count
    return True
