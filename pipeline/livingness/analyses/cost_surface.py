"""The cost surface of a store: deeper substructures are cheaper, dark pixels are dear, and invalid ones impassable."""

import numpy as np

from livingness.analyses.shortest_paths import GridSearch
from livingness.analyses.visibility import MOVE_OFFSETS
from livingness.geo.geodesy import compute_lengths_and_bearings
from livingness.geo.georeference import Georeference
from livingness.store.schema import INVALID_DEPTH

DARK_COST = 4.0
COST_BY_DEPTH = np.array([DARK_COST, *(2 / (np.arange(1, INVALID_DEPTH) + 1)), np.inf])
"""For each unit of length: 1 at level 1, 2/3 at level 2, 1/2 at level 3, and so on."""
_COARSE_COSTS = np.append(np.linspace(0, DARK_COST, 256)[1:], np.inf)


def create_surface_search(georef: Georeference, depth: np.ndarray, cell_size: int = 1) -> GridSearch:
    """Return a search on `depth`, whose grid is `georef`, or on cells of `cell_size` pixels a side.

    A cell has the harmonic mean of its valid pixels' costs, so it is impassable only if all its pixels are.
    """
    if cell_size == 1:
        return GridSearch(depth, COST_BY_DEPTH, _compute_move_lengths(georef))
    georef, lefts = georef.coarsen(cell_size), np.arange(0, depth.shape[1], cell_size)
    codes = np.empty(georef.shape, np.uint8)
    for row in range(georef.height):
        strip = depth[row * cell_size : (row + 1) * cell_size]
        speed_sums = np.add.reduceat((1 / COST_BY_DEPTH)[strip].sum(axis=0), lefts)
        valid_counts = np.add.reduceat((strip != INVALID_DEPTH).sum(axis=0), lefts)
        costs = np.divide(valid_counts, speed_sums, out=np.full(len(lefts), np.inf), where=valid_counts > 0)
        codes[row] = np.searchsorted(_COARSE_COSTS, costs)
    return GridSearch(codes, _COARSE_COSTS, _compute_move_lengths(georef))


def _compute_move_lengths(georef: Georeference) -> np.ndarray:
    """Measure each move in the middle column, centered on it so that a move and its reverse have one length."""
    rows = np.repeat(np.arange(georef.height), len(MOVE_OFFSETS))
    row_offsets, col_offsets = np.tile(MOVE_OFFSETS, (georef.height, 1)).T
    start = np.column_stack([rows, (georef.width - 1 - col_offsets) / 2])
    lengths = compute_lengths_and_bearings(georef, start, start + np.column_stack([row_offsets, col_offsets]))[0]
    is_measured = np.isfinite(lengths) & (lengths > 0)  # A move may leave the globe.
    return np.where(is_measured, lengths, np.median(lengths[is_measured])).reshape(georef.height, -1)
