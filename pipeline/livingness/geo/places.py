"""The record in which named points pass from their readers to the analyses."""

from typing import NamedTuple

import numpy as np


class Places(NamedTuple):
    """Points with a name and a population. Each array has one item for each of `names`."""

    names: list[str]
    population: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    source: str
    """The file name or the credit, for display."""
    is_gazetteer: bool = False
    """Whether the points cover the world, so that those outside a raster are to be omitted."""
