"""The decorators with which this package compiles functions."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba import extending

from livingness.jit.numba_internals import HELPER_OPTIONS, KERNEL_OPTIONS, OVERLOAD_OPTIONS, configure_dispatcher


def kernel[F: Callable[..., object]](function: F) -> F:
    """Compile `function` on first call, for the argument types used, to run without the GIL. Cache the code on disk.

    A kernel cannot allocate arrays. It may call helpers of its own file and of `livingness.jit` only, because edits
    to other files do not invalidate its cache.
    """
    dispatcher = numba.njit(**KERNEL_OPTIONS)(function)
    configure_dispatcher(dispatcher)
    return cast(F, dispatcher)


def helper[F: Callable[..., object]](function: F) -> F:
    """Compile a function that is inlined into kernels, and cannot be called from Python."""
    return cast(F, numba.njit(**HELPER_OPTIONS)(function))


def reassociating_helper[F: Callable[..., object]](function: F) -> F:
    """Compile a helper whose floating-point sums may be reassociated, and therefore vectorized."""
    return cast(F, numba.njit(fastmath={"reassoc"}, **HELPER_OPTIONS)(function))


def overloaded_helper(select_implementation: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Define a helper whose body is the function that `select_implementation` returns for Numba's argument types."""
    return extending.overload(select_implementation, strict=False, jit_options=OVERLOAD_OPTIONS)(select_implementation)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a helper in LLVM IR. This is `numba.extending.intrinsic` with a signature that mypy accepts at calls."""
    return extending.intrinsic(definition)
