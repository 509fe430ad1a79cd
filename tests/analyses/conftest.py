"""Stores of the Korea sample for the analyses' tests."""

import shutil

import pytest

import livingness


@pytest.fixture(scope="session")
def analyzed_store(korea, tmp_path_factory):
    """The sample with all three stored analyses. It is shared, so tests must not modify it."""
    result = livingness.open(shutil.copytree(korea, tmp_path_factory.mktemp("analyzed") / "korea.zarr"))
    result.upwrite()
    result.corridors()
    result.skeleton(300)
    return result.store


@pytest.fixture
def writable_store(korea, tmp_path):
    """A private copy of the sample, without analyses."""
    return livingness.open(shutil.copytree(korea, tmp_path / "korea.zarr")).store
