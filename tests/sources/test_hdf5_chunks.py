"""Deflated HDF5 chunks give the same pixels with and without the HDF5 library."""

import netCDF4
import numpy as np
import pytest

import livingness
from livingness.concurrency import map_concurrently
from livingness.sources.band import FileHandles
from livingness.sources.cf.hdf5_chunks import open_deflated_dataset, read_deflated_window
from livingness.sources.cf.netcdf import NetcdfLoader
from tests.support.helpers import get_scores, make_test_image

IMAGE = (make_test_image(41) * 40).clip(0, 200)
CUBE = np.stack([IMAGE, IMAGE[::-1], IMAGE[:, ::-1]])


def write_cube(path, dtype="f4", written_rows=slice(None), **options):
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in zip(("band", "y", "x"), CUBE.shape, strict=True):
            file.createDimension(dim, size)
        options = {"zlib": True, "chunksizes": (2, 16, 25), "fill_value": 9999} | options
        file.createVariable("lights", dtype, ("band", "y", "x"), **options)[:, written_rows] = CUBE[:, written_rows]
    return str(path)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("dtype", "endian"), [("<u2", "little"), (">f4", "big"), ("<f8", "little")])
def test_random_windows_match_numpy(tmp_path, dtype, endian, shuffle):
    path, rng = write_cube(tmp_path / "a.nc", dtype, endian=endian, shuffle=shuffle), np.random.default_rng(0)
    with FileHandles() as handles:
        dataset = open_deflated_dataset(path, "lights", CUBE.shape, handles)
        for _ in range(30):
            indexers = [slice(*sorted(rng.choice(size + 1, 2, replace=False).tolist())) for size in CUBE.shape]
            indexers[0] = indexers[0] if rng.random() < 0.5 else int(rng.integers(3))
            np.testing.assert_array_equal(read_deflated_window(dataset, indexers), CUBE.astype(dtype)[*indexers])


def test_deflated_variable_is_scored_without_the_library(tmp_path, monkeypatch):
    path = write_cube(tmp_path / "a.nc")
    monkeypatch.delattr(NetcdfLoader, "_load_with_xarray")
    assert get_scores(livingness.score(path, band=2, tile_size=40)) == get_scores(livingness.score(CUBE[1]))


@pytest.mark.parametrize("options", [{"fletcher32": True}, {"written_rows": slice(32, None)}])
def test_other_filters_and_unwritten_chunks_are_left_to_the_library(tmp_path, options):
    path, expected = write_cube(tmp_path / "a.nc", **options), np.full_like(IMAGE, np.nan)
    rows = options.get("written_rows", slice(None))
    expected[rows] = IMAGE[rows]
    assert get_scores(livingness.score(path, band=1, tile_size=40)) == get_scores(livingness.score(expected))


def test_files_open_concurrently(tmp_path):
    """Without a lock around the NetCDF library, this crashes the process."""
    paths = [write_cube(tmp_path / f"{index}.nc", zlib=False) for index in range(40)]
    scores = map_concurrently(lambda path: get_scores(livingness.score(path, band=1)), paths)
    assert scores == [get_scores(livingness.score(IMAGE))] * len(paths)
