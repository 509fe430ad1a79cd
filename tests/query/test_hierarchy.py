"""Ancestor and descendant queries, compared with the reference tree."""

import numpy as np
import pytest

import livingness
from livingness.query.hierarchy import find_selected_ancestors, find_subtree_mask, read_ancestor_ids
from tests.support.helpers import make_test_image
from tests.support.reference import Reference

IMAGE = make_test_image(3)


@pytest.fixture(scope="module")
def store():
    return livingness.score(IMAGE, detail=True).store


def test_each_label_maps_to_index_of_nearest_selected_ancestor():
    parents = np.array([0, 0, 0, 1, 1, 3, 2], np.uint32)
    assert find_selected_ancestors(parents, np.array([3, 1])).tolist() == [0, 2, 0, 1, 2, 1, 0]


def test_ancestor_ids_run_from_level_one_to_the_substructure(store):
    region = max(Reference(IMAGE).regions, key=lambda region: region.level)
    expected = []
    while region.id:
        expected.insert(0, region.id)
        region = region.parent
    assert len(expected) > 1
    assert read_ancestor_ids(store, expected[-1]).tolist() == expected
    assert read_ancestor_ids(store, 0).tolist() == []


def test_subtree_mask_has_the_substructure_and_its_descendants(store):
    region = next(region for region in Reference(IMAGE).regions if region.decomposable)
    expected = {region.id, *(descendant.id for descendant in region.list_descendants())}
    assert len(expected) > 1
    assert set(np.flatnonzero(find_subtree_mask(store, region.id)).tolist()) == expected
