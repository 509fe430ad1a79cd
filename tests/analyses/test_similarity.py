"""The `similar` analysis."""

import numpy as np
import pytest
import rasterio

import livingness
from livingness import InputError
from livingness.analyses.signatures import store_signatures
from livingness.analyses.similarity import find_similar
from tests.analyses.stores import create_store
from tests.support.helpers import KOREA, make_test_image

SEOUL, DAEGU = (126.98, 37.57), (128.6, 35.87)


@pytest.fixture(scope="module")
def store_with_copies(tmp_path_factory):
    """The south of Korea and, below it, three isolated copies of one city: two exact, and one scaled by 2."""
    with rasterio.open(KOREA) as dataset:
        south, transform = dataset.read(1)[1100:2100, 600:1500], dataset.transform
    city = south[130:370, 100:340]
    image = np.zeros((1500, 1000), np.float32)
    image[:1000, :900] = south
    image[1010:1250, 5:245] = image[1255:1495, 257:497] = city
    image[1010:1490, 510:990] = city.repeat(2, 0).repeat(2, 1)
    return create_store(tmp_path_factory.mktemp("copies"), image, transform)


@pytest.mark.parametrize("level", [None, 1, 2])
def test_translated_copy_is_the_nearest_match(store_with_copies, level):
    location = store_with_copies.georef.to_lonlat(1010 + 100, 5 + 135)
    query, matches = find_similar(store_with_copies, *location, level=level)
    translated = next(match for match in matches if match["row"] > 1250)
    assert translated["distance"] < 1e-6
    assert matches[0]["distance"] < 1e-6
    assert (translated["row"] - query["row"], translated["col"] - query["col"]) == pytest.approx((245, 252))
    assert [match["distance"] for match in matches] == sorted(match["distance"] for match in matches)


def test_scaled_copy_has_zero_distance_only_with_any_size(store_with_copies):
    location = store_with_copies.georef.to_lonlat(1010 + 100, 5 + 135)
    for any_size in (False, True):
        query, matches = find_similar(store_with_copies, *location, level=1, any_size=any_size, count=1000)
        (scaled,) = (match for match in matches if match["area"] == 4 * query["area"])
        assert scaled["distance"] < 1e-6 if any_size else scaled["distance"] > 1


def test_query_is_deepest_substructure_and_matches_exclude_its_ancestors_and_descendants(analyzed_store):
    query, matches = find_similar(analyzed_store, *SEOUL, count=1000)
    assert (query["id"], query["level"]) == (3292, 4)
    assert len(matches) == 53 - 4
    query, matches = find_similar(analyzed_store, *SEOUL, level=2, count=1000)
    assert query["id"] == 3034
    assert not {2757, 3034, 3217, 3292, 3415} & {match["id"] for match in matches}


def test_search_needs_no_stored_signatures_and_writes_nothing(analyzed_store, writable_store):
    sizes_before = writable_store.directory.list_file_sizes()
    expected = find_similar(analyzed_store, id=4950)
    assert find_similar(writable_store, *DAEGU) == find_similar(analyzed_store, *DAEGU) == expected
    assert writable_store.directory.list_file_sizes() == sizes_before


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "Name one place"),
        ({"lon": 127, "lat": 37, "id": 5}, "Name one place"),
        ({"lon": 37.57, "lat": 126.98}, "longitude first"),
        ({"lon": -70, "lat": 40}, "off the raster"),
        ({"lon": 125.75, "lat": 39.03}, "168 km away.*--id 2155"),
        ({"lon": 128.6, "lat": 35.87, "level": 4}, "Choose from 1, 2"),
        ({"id": 1}, "not decomposable"),
        ({"id": 9000}, "from 1 to 8863"),
        ({"id": 5, "count": 0}, "at least 1"),
    ],
)
def test_invalid_query_raises_input_error(analyzed_store, keywords, message):
    with pytest.raises(InputError, match=message):
        find_similar(analyzed_store, **keywords)


def test_store_without_crs_or_pixels_requires_query_by_id(tmp_path):
    image = make_test_image(1, (200, 200))
    stores = {"CRS": livingness.score(image, detail=True).store, "pixels": create_store(tmp_path, image, pixels=False)}
    match_ids = []
    for missing, store in stores.items():
        with pytest.raises(InputError, match=f"no {missing}.*--id"):
            find_similar(store, 10.5, 49.5)
        match_ids.append([match["id"] for match in find_similar(store, id=int(store_signatures(store).ids[0])).matches])
    assert match_ids[0] == match_ids[1] != []
