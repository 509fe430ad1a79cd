"""Arrays and geometries in place of a job's paths, and the results that return to xarray."""

import gc
import subprocess
import sys
import threading

import dask.array
import distributed
import geopandas
import numpy as np
import pytest
import rioxarray
import shapely
import xarray

import livingness
from livingness import InputError, LivingnessError
from livingness.engine.stages import array_staging
from tests.support.helpers import assert_stores_equal, get_scores, make_test_image, write_raster
from tests.support.reference import Reference


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("arrays") / "a.tif", make_test_image(4))


@pytest.fixture(scope="module")
def image(path):
    with rioxarray.open_rasterio(path) as opened:
        return opened.squeeze(drop=True).load()


@pytest.fixture(scope="module")
def cube(image):
    dates = [image.copy(data=make_test_image(seed)) for seed in range(3)]
    return xarray.concat(dates, "time").assign_coords(time=xarray.date_range("2015", periods=3, freq="YS"))


@pytest.fixture(scope="module")
def expected(path):
    return livingness.score(path, detail=True)


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(array_staging, "WINDOW_PIXELS", 2000)
    monkeypatch.setattr(array_staging, "MAX_WINDOW_SIDE", 70)
    monkeypatch.setattr(array_staging, "PART_SHAPE", (32, 24))


def run_array(data, directory, **sections):
    return livingness.run({"input": data, "tiles": {"size": 50}, "output": directory / "out.zarr"} | sections)


@pytest.mark.parametrize("chunks", [None, {}, {"y": (1, 80, 9), "x": 13}])
def test_dataarray_gives_the_store_of_its_file_and_resumes_by_token(tmp_path, image, expected, chunks, caplog):
    def create_input(data):
        return data.copy() if chunks is None else data.transpose().chunk(chunks)

    result = run_array(create_input(image), tmp_path)
    assert_stores_equal(result.store, expected.store)
    assert result.store.attrs["job"]["input"]["path"] == ["<DataArray>"]
    with caplog.at_level("INFO", "livingness"):
        run_array(create_input(image), tmp_path)
    assert "nothing to compute" in caplog.text
    edited = image.copy()
    edited[40, 40] += 1
    with pytest.raises(InputError, match=r"another job: input\.token"):
        run_array(create_input(edited), tmp_path)


def test_each_chunk_is_computed_once_across_a_failure(tmp_path, image, expected, monkeypatch):
    calls = []
    monkeypatch.setattr(sys.modules[__name__], "CALLS", calls, raising=False)
    lazy = image.copy(data=image.chunk(y=45, x=40).data.map_blocks(fail_on_fourth_call, meta=image.data))
    with pytest.raises(LivingnessError, match="unreachable"):
        run_array(lazy, tmp_path, cluster={"workers": 1})
    assert_stores_equal(run_array(lazy, tmp_path).store, expected.store)
    assert 6 + 1 <= len(calls) < 6 + 4


def fail_on_fourth_call(block):
    calls = sys.modules[__name__].CALLS
    calls.append(None)
    if len(calls) == 4:
        raise ValueError("unreachable")
    return block


@pytest.mark.parametrize("name", ["radiance", False])
def test_unidentifiable_array_is_never_taken_for_finished(tmp_path, image, name):
    def create_input(values):
        return image.copy(data=dask.array.from_array(values, name=name, lock=threading.Lock()))

    run_array(create_input(image.data), tmp_path)
    with pytest.raises(InputError, match="another job"):
        run_array(create_input(image.data[::-1]), tmp_path)


@pytest.mark.parametrize("chunks", [None, {}])
def test_lazy_array_of_a_rewritten_store_is_another_job(tmp_path, image, chunks):
    source = tmp_path / "source.zarr"
    image.to_dataset(name="light").to_zarr(source, consolidated=False)

    def open_source():
        return xarray.open_zarr(source, chunks=chunks, consolidated=False, decode_coords="all")["light"][5:]

    assert run_array(open_source(), tmp_path).LR == run_array(open_source(), tmp_path).LR
    (image * 2).drop_attrs().to_dataset(name="light").to_zarr(source, mode="r+", consolidated=False)
    with pytest.raises(InputError, match="another job"):
        run_array(open_source(), tmp_path)


@pytest.mark.slow
def test_arrays_compute_on_the_active_client(tmp_path, image, cube, expected, monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.Client(n_workers=1, threads_per_worker=2, **options) as client:

        def count_tasks():
            return client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1]

        persisted = image.chunk(x=37).persist()
        distributed.wait(persisted)
        for index, data in enumerate([image, image.chunk(y=20), persisted]):
            task_count = count_tasks()
            assert_stores_equal(run_array(data, tmp_path / str(index)).store, expected.store)
            assert count_tasks() > task_count
        task_count = count_tasks()
        assert get_scores(livingness.score(persisted)) == get_scores(expected) and count_tasks() > task_count
        with (
            distributed.Client(client.scheduler.address, set_as_default=False) as other,
            monkeypatch.context() as patch,
        ):
            patch.setattr(array_staging, "get_active_client", lambda: None)
            assert get_scores(livingness.score(other.persist(image.chunk(x=50)))) == get_scores(expected)
        cube = cube.chunk(time=2, x=50).persist()
        keys = {"path": cube, "mask": cube < 3, "composite": "median"}
        median = cube.where(cube < 3).median("time").compute()
        assert get_scores(run_array(keys, tmp_path)) == get_scores(livingness.score(median))
        np.testing.assert_array_equal(livingness.open_input(keys), median)


def test_cube_is_a_series_with_lazy_maps(tmp_path, cube):
    result = run_array({"path": cube.chunk(time=2), "mask": cube < 3}, tmp_path, zones={"cell": 50})
    references = [Reference(each, each < 3) for each in cube.data]
    assert [get_scores(step) for step in result.steps.values()] == [each.scores for each in references]
    for maps in (result.depth, result.label, result.grid["LR"], result.local["LR"], result.mask(level=1)):
        assert maps.dims == ("step", "y", "x") and maps.chunks and maps.rio.crs == cube.rio.crs
    np.testing.assert_array_equal(result.label.sel(step="2016-01-01"), result.steps["2016-01-01"].label)
    assert result.depth.x.equals(result.steps["2015-01-01"].depth.x)
    years = run_array(cube.assign_coords(time=[1992, 2002, 2013]), tmp_path / "years")
    assert years.depth["time"].values.tolist() == [1992, 2002, 2013]


def test_steps_on_different_grids_are_not_stacked(tmp_path, path):
    job = {"input": {"path": path, "bbox": [10, 49, "{east}", 50]}, "series": {"east": [10.5, 11]}}
    with pytest.raises(InputError, match="different grids"):
        _ = livingness.run(job | {"output": tmp_path / "out.zarr"}).depth


def test_geometries_and_a_mask_array_equal_their_files(tmp_path, image, path):
    shapes = [shapely.box(10, 49.1, 10.5, 50), shapely.Point(10.8, 49.5).buffer(0.25)]
    frame = geopandas.GeoDataFrame({"name": ["west", "east"]}, geometry=shapes, crs=4326).to_crs(3857)
    frame.to_file(tmp_path / "zones.gpkg")
    mask = {"path": write_raster(tmp_path / "mask.tif", (image.data < 3).astype("u1")), "min": 1}
    file = {"path": tmp_path / "zones.gpkg"}
    expected = livingness.score(path, detail=True, zones=file, clip=file, mask=mask)
    keys = {"path": path, "clip": frame.geometry, "mask": (image < 3).sortby("y").drop_vars("spatial_ref")}
    assert_stores_equal(run_array(keys, tmp_path, zones=frame.set_index("name")).store, expected.store)
    run_array(keys, tmp_path, zones=frame)
    with pytest.raises(InputError, match=r"another job: zones\.token"):
        run_array(keys, tmp_path, zones=frame.assign(name=["a", "b"]))
    job = livingness.Job(input=image, zones=shapes, output=tmp_path / "model.zarr")
    assert livingness.run(job).zones.index.tolist() == ["1", "2"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mask": dask.array.ones((9, 9))[dask.array.ones(9) > 0]}, "compute_chunk_sizes"),
        ({"mask": {"path": [np.eye(3)] * 2}, "composite": "mean"}, "no names"),
        ({"clip": np.eye(3)}, "give a path or a GeoDataFrame"),
        ({"mask": shapely.box(0, 0, 1, 1)}, "give a path or an array"),
        ({"exclude": shapely.box(0, 0, 5e5, 4e6)}, "in degrees"),
        ({"clip": geopandas.GeoSeries([shapely.box(0, 0, 1, 1)])}, "no CRS"),
        ({"exclude": shapely.Point(10, 50)}, "Only polygons"),
    ],
)
def test_invalid_object_is_refused(image, keys, message):
    with pytest.raises(InputError, match=message):
        livingness.score(image, **keys)


def test_open_input_is_lazy_placed_and_scores_as_its_file(tmp_path, image):
    stored = (image.data * 10).astype("u2")
    path = write_raster(tmp_path / "a.tif", stored, scale=0.1, nodata=3)
    keys = {"bbox": [10.2, 49.3, 11, 49.9], "floor": 0.2}
    opened = livingness.open_input(path, **keys)
    assert opened.chunks and opened.rio.crs == image.rio.crs
    expected = image.copy(data=np.where(stored == 3, np.nan, stored * (stored >= 2) * 0.1))[10:70, 20:100]
    xarray.testing.assert_equal(opened.drop_vars("spatial_ref"), expected.drop_vars("spatial_ref"))
    assert opened.livingness.score() == livingness.score(path, **keys)
    assert opened.data.name == livingness.open_input({"path": path, **keys}).data.name
    assert opened.data.name != livingness.open_input(path, **keys, cap=2).data.name


def test_accessor_is_registered_if_xarray_is_imported_later():
    program = "import sys, livingness; assert 'xarray' not in sys.modules; import xarray; xarray.DataArray().livingness"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_result_in_memory_is_saved_as_a_store(tmp_path, cube, expected):
    target = tmp_path / "out.zarr"
    saved = expected.save(target)
    assert saved.verify().ok and not (target / ".livingness").exists()
    assert_stores_equal(target, expected.store)
    series = livingness.score(cube, detail=True)
    with pytest.raises(InputError, match="overwrite=True"):
        series.save(target)
    assert series.save(target, overwrite=True).verify().ok
    assert_stores_equal(target, series.store)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not a livingness store"):
        series.save(tmp_path, overwrite=True)
    step = series.steps["2016-01-01"]
    del series
    gc.collect()
    assert step.verify().ok


def test_score_recommends_only_its_own_keywords(tmp_path, cube):
    cube.to_netcdf(tmp_path / "cube.nc")
    paths = [write_raster(tmp_path / f"{seed}.tif", make_test_image(seed)) for seed in (0, 1)]
    for data in (cube, tmp_path / "cube.nc", paths):
        with pytest.raises(InputError, match="composite") as error:
            livingness.score(data)
        assert "series" not in str(error.value).replace(str(tmp_path), "")
        assert livingness.score(data, composite="median").valid_pixels == cube[0].size
    with pytest.raises(InputError, match=r"^tile_size: 8 makes"):
        livingness.score(np.broadcast_to(0, (5000, 5000)), tile_size=8)
    with pytest.raises(InputError, match="series"):
        run_array(tmp_path / "cube.nc", tmp_path)
