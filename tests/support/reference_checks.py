"""Comparison of tiled results with the whole-image reference."""

import numpy as np

import livingness
from tests.support.helpers import get_scores
from tests.support.reference import Reference


def assert_matches_reference(image, tile_sizes, valid=None, **method):
    """Assert that each of `tile_sizes` gives the reference's scores, maps and table. Return the scores."""
    expected = Reference(image, valid, **method)
    expected_table = expected.compute_table()
    small_shares = [expected.root.compute_small_share(level) for level in (None, *range(1, expected.scores["I"] + 1))]
    data = image if valid is None else np.ma.masked_array(image, ~valid)
    for index, tile_size in enumerate(tile_sizes):
        # An empty `nodata` keeps plateaus from being detected as fill values.
        options = {"tile_size": tile_size, "workers": 1 + index % 3, "nodata": [], **method}
        scores = livingness.score(data, **options)
        assert get_scores(scores) == expected.scores
        assert [[level.D, level.S, level.LR] for level in scores.levels] == expected.compute_levels()
        assert [each.small_share for each in (scores, *scores.levels)] == small_shares
        store = livingness.score(data, detail=True, **options).store
        assert store.scores == scores
        pixels, table = store.read_columns("pixels", "depth", "label"), store.read_columns("substructures")
        np.testing.assert_array_equal(pixels["depth"], expected.depth)
        np.testing.assert_array_equal(pixels["label"], expected.label)
        assert len(table["id"]) == scores.S
        for name, column in expected_table.items():
            if column.dtype.kind == "f":
                tolerance = 0 if name.startswith("light") else 1e-10  # The reference's moments have rounding error.
                np.testing.assert_allclose(table[name], column, rtol=1e-9, atol=tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(table[name], column, err_msg=name)
    return expected.scores
