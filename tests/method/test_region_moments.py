"""Region moments, merged across tiles."""

import numpy as np
import pytest

from livingness.method.region_moments import SHAPE_FIELDS, ShapeColumns, compute_totals, describe_merged_regions
from livingness.method.regions import Regions, concatenate_records, create_rectangle_runs
from livingness.method.tile_bounds import TileBounds
from livingness.tiles.grid import TileGrid


@pytest.mark.parametrize("tile_size", [4096, 16384])
def test_moments_that_overflow_int64_are_correct(tile_size):
    height, width = 200_001, 300_003
    grid = TileGrid.from_tile_size((height, width), tile_size)
    windows = [grid.get_owned_window(tile) for tile in range(grid.tile_count)]
    totals = concatenate_records(
        [
            compute_totals(
                Regions.from_runs(create_rectangle_runs(*window.shape)),
                TileBounds(*window.shape),
                window.top,
                window.left,
            )
            for window in windows
        ]
    )
    shapes = np.empty(1, SHAPE_FIELDS)
    describe_merged_regions(
        totals, np.arange(grid.tile_count), np.array([0, grid.tile_count]), ShapeColumns.from_columns(shapes)
    )
    shape = shapes[0]
    assert (shape["area"], shape["center_row"], shape["col_max"]) == (height * width, 100_000, width - 1)
    assert shape["var_row"] == pytest.approx((height**2 - 1) / 12, rel=1e-12)
    assert shape["var_col"] == pytest.approx((width**2 - 1) / 12, rel=1e-12)
    assert shape["cov_row_col"] == 0
