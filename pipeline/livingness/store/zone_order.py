"""The order in which zones are shown. A store keeps them in the order of their source."""

from collections.abc import Mapping

import numpy as np


def compute_zone_order(table: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the row indices of a zone `table`, which has the columns `rank`, `status` and `coverage`, sorted by rank.

    The unranked zones follow: those with a valid pixel, the empty ones, and last those off the raster.
    Ties keep their stored order.
    """
    status, rank, coverage = (table[name] for name in ("status", "rank", "coverage"))
    return np.lexsort((coverage == 0, status == "empty", rank))
