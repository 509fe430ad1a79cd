import shutil
import subprocess

import numpy as np
import pytest
import xarray

import livingness
from livingness.analyses import pyramid
from tests.support.helpers import write_raster
from tests.viewer.client import IMAGE, run_image


def test_levels_follow_the_convention_and_keep_the_lit_area(tmp_path):
    result = run_image(tmp_path)
    assert result.pyramid() == [2, 4]
    tree = xarray.open_datatree(tmp_path / "out.zarr", engine="zarr")
    layout = tree.attrs["multiscales"]["layout"]
    assert [level["asset"] for level in layout] == ["pixels", "pyramid/2", "pyramid/4"]
    assert tree.attrs["spatial:dimensions"] == ["y", "x"]  # GDAL ignores the levels without it.
    for level, factor in zip(layout, (1, 2, 4), strict=True):
        depth = tree[level["asset"]]["depth"]
        assert list(depth.shape) == level["spatial:shape"] == [300 // factor, 520 // factor]
        assert level["spatial:transform"] == pytest.approx([0.01 * factor, 0, 10, 0, -0.01 * factor, 50])
        assert (depth.values > 0).mean() == pytest.approx((result.depth.values > 0).mean(), abs=0.001)
        assert depth.values.max() == result.I
    assert result.verify().ok
    gdalinfo = shutil.which("gdalinfo")
    if gdalinfo and "GDAL 3.13" in subprocess.check_output([gdalinfo, "--version"], text=True):
        description = subprocess.check_output([gdalinfo, f'ZARR:"{tmp_path}/out.zarr":/pixels/depth'], text=True)
        assert "Overviews: 260x150, 130x75" in description


def test_a_series_stays_finished_and_a_repair_drops_a_corrupt_level(tmp_path):
    job = {"input": write_raster(tmp_path / "a.tif", IMAGE), "series": {"floor": [0, 1]}, "output": tmp_path / "s.zarr"}
    livingness.run(job).pyramid()
    next((tmp_path / "s.zarr/steps/0/pyramid/4/depth").glob("c/*/*")).write_bytes(b"corrupt")
    steps = livingness.run(job).steps
    layouts = [[level["asset"] for level in step.store.attrs["multiscales"]["layout"]] for step in steps.values()]
    assert layouts == [["pixels", "pyramid/2"], ["pixels", "pyramid/2", "pyramid/4"]]
    livingness.run(job | {"method": {"connectivity": 8}}, overwrite=True)
    assert not list(tmp_path.rglob("pyramid"))


def test_a_large_raster_omits_its_finest_levels():
    assert pyramid.list_factors((256, 100)) == []
    assert pyramid.list_factors((17280, 59520)) == (2 ** np.arange(2, 9)).tolist()
    assert pyramid.list_factors((33601, 86401))[0] == 8
