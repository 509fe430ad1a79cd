"""LLVM building blocks for vector operations and prefetching."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from livingness.jit.decorators import helper, intrinsic
from livingness.jit.numba_internals import get_item_pointer

PREFETCH_DISTANCE = 32
"""In runs."""
LANE_COUNT = 16
"""Most runs are no longer than this, and are processed as one vector."""
_INT32 = ir.IntType(32)


def get_vector_pointer(context: Any, builder: Any, array_type: Any, arguments: Any, lane_count: int) -> Any:
    """In an intrinsic, return a pointer to `lane_count` items as one vector. `arguments` start with array and index."""
    pointer = get_item_pointer(context, builder, array_type, arguments[0], arguments[1])
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(array_type.dtype), lane_count).as_pointer())


def broadcast_scalar(builder: Any, scalar: Any, lane_count: int) -> Any:
    """In an intrinsic, return a vector of `lane_count` copies of `scalar`."""
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, lane_count)(None))


def create_lane_mask(builder: Any, active_count: Any) -> Any:
    """In an intrinsic, return a mask of the first `active_count` of `LANE_COUNT` lanes."""
    counts = broadcast_scalar(builder, active_count, LANE_COUNT)
    return builder.icmp_unsigned("<", counts.type([*range(LANE_COUNT)]), counts)


@intrinsic
def _prefetch_item(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.bitcast(get_item_pointer(context, builder, array, *arguments), ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(prefetch, [pointer, _INT32(0), _INT32(3), _INT32(1)])  # Read access, high locality, data cache.
        return context.get_dummy_value()

    return types.void(array, types.int64), generate_code


@helper
def prefetch_run(values: Any, runs: Any, index: int) -> None:
    """Prefetch the first `values` of the run `PREFETCH_DISTANCE` after `runs[index]`.

    Runs are short and scattered, and the processor cannot speculate past the mispredicted end of each.
    """
    run = runs[np.uint64(min(index + PREFETCH_DISTANCE, len(runs) - 1))]
    max_offset = np.int64(run.stop) - run.start + LANE_COUNT - 1
    for step in range(4):
        _prefetch_item(values, run.value_offset + min(step * LANE_COUNT, max_offset))
