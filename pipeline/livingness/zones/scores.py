"""The scores of several roots, as columns."""

from typing import Any, NamedTuple

import numpy as np

from livingness.tiles.stitch import LevelTables


class RootScores(NamedTuple):
    """The fields of `Scores`, with one row for each root: the whole raster, then each member of the zones.

    `S` to `light_sum` are floats, and NaN for an empty root.
    `valid_area` is NaN if it is unknown.
    """

    status: np.ndarray
    S: np.ndarray
    D: np.ndarray
    I: np.ndarray
    LR: np.ndarray
    V: np.ndarray
    L: np.ndarray
    small_share: np.ndarray
    mean: np.ndarray
    children: np.ndarray
    hierarchy: np.ndarray
    head_share: np.ndarray
    figure_share: np.ndarray
    light_sum: np.ndarray
    valid_pixels: np.ndarray
    valid_area: np.ndarray
    levels: LevelTables
    fixed_threshold: float | None
    """It is the same for all roots."""

    def select_zones(self, zone_count: int) -> RootScores:
        """Return the rows of the `zone_count` unmoved zones, without the levels that only moved members have."""
        rows, level_count = slice(1, zone_count + 1), np.count_nonzero(self.levels.D[: zone_count + 1].any(axis=0))
        columns: dict[str, Any] = {
            name: column[rows] for name, column in self._asdict().items() if isinstance(column, np.ndarray)
        }
        return self._replace(**columns, levels=LevelTables._make(table[rows, :level_count] for table in self.levels))
