"""Which stored values are invalid."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

ValidMask = np.ndarray | None
"""Which pixels are valid, or None where all are."""


@dataclass(frozen=True)
class Validity:
    """A value is invalid if it is in `nodata` or outside the closed range from `minimum` to `maximum`.

    Values in `range_exceptions` pass the range test. All fields are in stored units.
    """

    nodata: np.ndarray
    minimum: Any = None
    maximum: Any = None
    range_exceptions: tuple[float, ...] = ()

    def compute_mask(self, values: np.ndarray) -> ValidMask:
        valid = None
        if self.minimum is not None:
            valid = values >= self.minimum
        if self.maximum is not None:
            valid = intersect_masks(valid, values <= self.maximum)
        if valid is not None and self.range_exceptions:
            valid |= np.isin(values, self.range_exceptions)
        for value in self.nodata:
            valid = intersect_masks(valid, values != value)
        return None if valid is None or valid.all() else valid

    def describe(self) -> list[float | str]:
        """Return the invalid values and ranges as JSON values."""
        bounds = {"below": self.minimum, "above": self.maximum}
        return [*self.nodata.tolist(), *(f"{side} {bound}" for side, bound in bounds.items() if bound is not None)]


def intersect_masks(first: ValidMask, second: ValidMask) -> ValidMask:
    if first is None or second is None:
        return second if first is None else first
    return first & second


def cast_nodata(values: Iterable[float], dtype: np.dtype) -> np.ndarray:
    """Return the distinct values of `dtype` that `values` denote, sorted. Those that it cannot hold are dropped.

    In float64, a decimal such as -999.9 also denotes its float32 form, which a widened raster holds.
    """
    finite = [value for value in values if math.isfinite(value)]
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        integers = {int(value) for value in finite if value == int(value) and info.min <= value <= info.max}
        return np.array(sorted(integers), dtype)
    with np.errstate(over="ignore"):
        widened = [float(narrow) for value in finite if float(str(narrow := np.float32(value))) == value]
        cast = np.array(finite + widened, np.float64).astype(dtype)
    return np.array(sorted(set(cast[np.isfinite(cast)].tolist())), dtype)
