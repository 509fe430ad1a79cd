"""Real rasters, against the scores of a whole-image implementation."""

import json
import os
from pathlib import Path

import pytest

import livingness
from tests.support.helpers import KOREA, get_scores, get_test_data_path

_DATA = os.environ.get("LIVINGNESS_TEST_DATA")
CASES = json.loads((Path(_DATA) / "expected.json").read_text()) if _DATA else []


def select_compared_fields(result):
    return get_scores(result) | {"levels": [[level["D"], level["S"], level["LR"]] for level in result["levels"]]}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["input"]["path"])
def test_expected_scores_hold_at_several_tile_sizes(case):
    keys = case["input"] | case.get("method", {})
    path = get_test_data_path(keys.pop("path"))
    is_small = path.exists() and path.stat().st_size < 1_000_000
    for tile_size in (61 if is_small else 333, 1024, 4096):
        if zone := case.get("zone"):
            zones = {"path": get_test_data_path(zone["path"]), "id": "name"}
            rows = livingness.score(path, tile_size=tile_size, detail=True, zones=zones).store.read_zone_rows()
            result = next(row for row in rows if row["zone"] == zone["name"])
        else:
            result = livingness.score(path, tile_size=tile_size, **keys).to_dict()
        assert select_compared_fields(result) == case["scores"]


def test_the_sample_has_its_known_scores():
    expected = {"S": 8863, "D": 54, "I": 5, "LR": 57059, "V": 270, "L": 39487}
    assert get_scores(livingness.score(KOREA)) == expected
