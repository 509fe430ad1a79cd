"""Conversion of `method.root_threshold` from physical to stored units."""

import math
from fractions import Fraction

import numpy as np

from livingness.errors import InputError
from livingness.method.min_max import get_dtype_range
from livingness.sources.band import Band


def to_stored_threshold(band: Band, threshold: float | None) -> np.generic | None:
    """Return the largest value of `band.dtype` that is not above the physical `threshold`, or None for None.

    Numbers are read as their shortest decimals, as for `floor` and `cap`: a float32 pixel of 1.1 is not above 1.1.

    Raises
    ------
    InputError
        If `threshold` is below every value of the type.
    """
    if threshold is None:
        return None
    minimum, maximum = (Fraction(value.item()) for value in get_dtype_range(band.dtype))
    stored = min((Fraction(repr(threshold)) - band.offset) / band.scale, maximum)
    if stored < minimum:
        raise InputError(
            f"method.root_threshold: {threshold:g} is below every value that {band.name} can hold, so it divides "
            "nothing. Raise it."
        )
    if band.dtype.kind != "f":
        return band.dtype.type(math.floor(stored))
    nearest = band.dtype.type(float(stored))
    return np.nextafter(nearest, band.dtype.type(minimum)) if Fraction(str(nearest)) > stored else nearest
