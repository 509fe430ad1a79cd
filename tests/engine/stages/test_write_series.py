"""The table and the root document of a series."""

import pytest
import rasterio
import xarray
from rasterio.transform import Affine

import livingness
from tests.support.helpers import DEGREE_TRANSFORM, KOREA, get_scores, get_test_data_path, make_test_image, write_raster
from tests.support.reference import Reference


def test_dmsp_year_series_has_the_expected_scores(tmp_path):
    job = {"input": get_test_data_path("night/dmsp_greece/F??{year}.*.tif"), "series": {"year": [1992, 2002, 2013]}}
    steps = livingness.run(job | {"output": tmp_path / "out.zarr"}).store.to_dict()["steps"]
    assert [(step["year"], step["LR"]) for step in steps] == [(1992, 13728), (2002, 11946), (2013, 11732)]


@pytest.mark.slow
def test_time_series_includes_every_month_and_labels_duplicates(tmp_path):
    path = get_test_data_path("night/viirs_mumbai_monthly.nc")
    job = {"input": {"path": path, "crs": "EPSG:4326"}, "series": {"time": "all"}, "output": tmp_path / "out.zarr"}
    steps = livingness.run(job).store.to_dict()["steps"]
    assert [step["time"] for step in steps[6:10]] == ["2012-10-01", "2012-11-01", "2012-11-01_2", "2012-12-01"]
    with rasterio.open(path) as file:
        months = file.read(masked=True)
    assert [get_scores(step) for step in steps] == [Reference(month.data, ~month.mask).scores for month in months]
    assert {step["status"] for step in steps} == {"scored", "not_decomposable"}


def test_series_can_vary_a_method_key(tmp_path):
    job = {
        "input": KOREA,
        "series": {"connectivity": [4, 8]},
        "output": {"path": tmp_path / "out.zarr", "pixels": False},
    }
    table = livingness.run(job).store.read_columns("series")
    assert (table["connectivity"].tolist(), table["LR"].tolist()) == ([4, 8], [57059, 43857])


def make_series_job(directory, transforms):
    for index, transform in enumerate(transforms):
        write_raster(directory / f"{index}.tif", make_test_image(index, (40, 50)), transform)
    indices = list(range(len(transforms)))
    return {"input": directory / "{index}.tif", "series": {"index": indices}, "output": directory / "out.zarr"}


@pytest.mark.parametrize("change", [Affine.scale(2), Affine.translation(5, 0)], ids=["pixel size", "origin"])
def test_cell_zones_on_different_grids_are_rejected(tmp_path, change):
    job = make_series_job(tmp_path, [DEGREE_TRANSFORM, DEGREE_TRANSFORM * change])
    with pytest.raises(livingness.InputError, match=r"steps 0 .*pixel size 0\.01.* and 1 .*different grids"):
        livingness.run(job | {"zones": {"cell": 20}})
    assert not job["output"].exists()


def test_pixel_size_is_the_square_root_of_a_pixels_area(tmp_path):
    job = make_series_job(
        tmp_path, [DEGREE_TRANSFORM, DEGREE_TRANSFORM * Affine.scale(1, 4), DEGREE_TRANSFORM * Affine.rotation(30)]
    )
    assert livingness.run(job).series["pixel_size"].tolist() == pytest.approx([0.01, 0.02, 0.01])


def test_root_metadata_is_small_and_xarray_finds_every_step(tmp_path):
    job, sizes = make_series_job(tmp_path, [DEGREE_TRANSFORM] * 3), []
    for indices in ([0, 1], [0, 1, 2]):
        livingness.run(job | {"series": {"index": indices}})
        sizes.append(sum((job["output"] / name / "zarr.json").stat().st_size for name in ("", "steps")))
    assert 0 < sizes[1] - sizes[0] < 100
    with pytest.warns(RuntimeWarning, match="consolidated"):
        tree = xarray.open_datatree(job["output"], engine="zarr")
    assert [step["pixels/depth"].shape for step in tree["steps"].children.values()] == [(40, 50)] * 3
