"""Composites equal NumPy's, for every layout of their inputs, and read each input once."""

import tarfile
import warnings
from collections import Counter

import numpy as np
import pytest
import shapely
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.transform import Affine

import livingness
from livingness import InputError
from livingness.sources import composite
from livingness.sources.cf.zarr_store import ZarrLoader
from livingness.sources.gdal import GdalReader
from livingness.sources.mask_pairing import pair_mask_names
from livingness.sources.reduction import compute_medians
from tests.support.helpers import (
    DEGREE_TRANSFORM,
    assert_stores_equal,
    get_scores,
    get_test_data_path,
    make_test_image,
    write_raster,
)
from tests.support.reference import Reference

SHAPE, DATE_COUNT = (90, 110), 7
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}
ONE_STRIP = {"blockysize": 90, "compress": "deflate"}


def reduce_dates(stack, statistic="median"):
    with warnings.catch_warnings(action="ignore"):
        return {"median": np.nanmedian, "mean": np.nanmean}[statistic](stack.astype("f8"), axis=0).astype("f4")


def assert_is_composite_of(result, stack, statistic="median"):
    expected = reduce_dates(stack, statistic)
    np.testing.assert_array_equal(result.store.read_columns("overview", "light")["light"], expected)
    np.testing.assert_array_equal(result.valid_count, np.isfinite(stack).sum(axis=0))


@pytest.fixture(scope="module")
def dates():
    """The radiance and the cloud-free count of each date, and the radiance with NaN where that count is 0."""
    rng = np.random.default_rng(0)
    radiance = make_test_image(1) * rng.uniform(0.5, 1.5, (DATE_COUNT, *SHAPE)).astype("f4")
    coverage = rng.integers(0, 3, radiance.shape, np.uint8)
    return radiance, coverage, np.where(coverage > 0, radiance, np.nan)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(composite, "MIN_TASK_BYTES", 100_000)


def write_dates(directory, dates, **profile):
    for month, (radiance, coverage) in enumerate(zip(*dates[:2], strict=True), 1):
        write_raster(directory / f"light_2016{month:02}.tif", radiance, **profile)
        write_raster(directory / f"cf_2016{month:02}.tif", coverage, **profile)
    return {"path": directory / "light_*.tif", "mask": {"path": directory / "cf_*.tif", "min": 1}}


def create_cube(values):
    y, x = 50 - 0.01 * (np.arange(SHAPE[0]) + 0.5), 10 + 0.01 * (np.arange(SHAPE[1]) + 0.5)
    time = xarray.date_range("2015-10-01", periods=len(values), freq="MS")
    return xarray.DataArray(values, {"time": time, "y": y, "x": x})


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 70) | st.just(365), st.integers(0, 99))
def test_sorting_network_gives_the_median_of_any_count(layer_count, seed):
    rng = np.random.default_rng(seed)
    layers = rng.integers(-9, 50, (layer_count, 150)).astype("f4")
    layers[1:][rng.random((layer_count - 1, 150)) < rng.random(150)] = np.inf
    compute_medians(layers, np.isfinite(layers).sum(axis=0, dtype="u2"), medians := np.empty(150, "f4"))
    np.testing.assert_array_equal(medians, reduce_dates(np.where(np.isinf(layers), np.nan, layers)))


@pytest.mark.parametrize("statistic", ["median", "mean"])
@pytest.mark.parametrize("profile", [TILED, ONE_STRIP], ids=["direct", "staged"])
def test_masked_files_equal_numpy_and_each_block_is_decoded_once(
    tmp_path, dates, small_blocks, monkeypatch, statistic, profile
):
    keys, reads, read = write_dates(tmp_path, dates, **profile), Counter(), GdalReader.read

    def count_blocks(reader, window, *arguments):
        height, width = profile["blockysize"], profile.get("blockxsize", SHAPE[1])
        rows, cols = np.mgrid[window.slices]
        reads.update({(reader.file, *block) for block in zip((rows // height).flat, (cols // width).flat, strict=True)})
        return read(reader, window, *arguments)

    monkeypatch.setattr(GdalReader, "read", count_blocks)
    titles = set()
    job = {"input": keys | {"composite": statistic}, "tiles": {"size": 48}, "output": tmp_path / "out.zarr"}
    result = livingness.run(job, progress=lambda title, *_: titles.add(title))
    assert_is_composite_of(result, dates[2], statistic)
    expected = reduce_dates(dates[2], statistic)
    assert get_scores(result) == Reference(expected, np.isfinite(expected)).scores
    assert set(reads.values()) == {1} and ("Staging dates" in titles) == (profile is not TILED)
    assert result.verify().ok
    np.testing.assert_array_equal(livingness.open_input(**job["input"]), expected)


def test_archives_of_overlapping_tiles_with_different_encodings(tmp_path, dates, small_blocks):
    stack = np.full((2 * DATE_COUNT, *SHAPE), np.nan)
    for month, (radiance, coverage) in enumerate(zip(*dates[:2], strict=True)):
        for tile, cols in enumerate((slice(0, 60 + month), slice(60, 110))):
            name, transform = (
                f"SVDNB_2016{month + 1:02}01_T{tile}",
                DEGREE_TRANSFORM * Affine.translation(cols.start, 0),
            )
            stored, scale = ((radiance * 100).astype("u2"), 0.01) if month % 2 else (radiance, 1)
            stack[2 * month + tile, :, cols] = np.where(coverage > 0, stored.astype("f8") * scale, np.nan)[:, cols]
            with tarfile.open(tmp_path / f"{name}.tgz", "w:gz") as archive:
                for suffix, image, factor in (("avg_rade9h", stored, scale), ("cf_cvg", coverage, 1)):
                    path = write_raster(tmp_path / f"{name}.{suffix}.tif", image[:, cols], transform, scale=factor)
                    archive.add(path, path.name)
    keys = {"product": "viirs-monthly", "mask": {"member": "*.cf_cvg.tif", "min": 1}, "composite": "median"}
    assert_is_composite_of(livingness.score(tmp_path / "*.tgz", detail=True, tile_size=64, **keys), stack)


@pytest.mark.parametrize("statistic", ["median", "mean"])
def test_packed_integers_are_reduced_as_physical_values(dates, statistic):
    stored = np.where(dates[1] > 0, dates[0] * 100 - 30, -999).astype("i2")
    cube = create_cube(stored).assign_attrs(scale_factor=0.1, add_offset=-2.5, _FillValue=-999)
    expected = reduce_dates(np.where(stored == -999, np.nan, stored * 0.1 - 2.5), statistic)
    for data in (cube, xarray.decode_cf(cube.to_dataset(name="light")).chunk(time=3)):
        np.testing.assert_array_equal(livingness.open_input(data, composite=statistic), expected)


def test_min_count_floor_clip_and_exclude_apply_to_the_composite(tmp_path, dates, small_blocks):
    keys = write_dates(tmp_path, dates, **ONE_STRIP)
    limits = {"floor": 0.2, "clip": shapely.Point(10.6, 49.6).buffer(0.3), "exclude": shapely.box(10.5, 49, 10.55, 50)}
    expected = np.where(np.isfinite(dates[2]).sum(axis=0) >= 5, reduce_dates(dates[2]), np.nan)
    expected = livingness.score(write_raster(tmp_path / "expected.tif", expected), detail=True, **limits)
    actual = livingness.score(keys.pop("path"), composite={"min_count": 5}, detail=True, tile_size=32, **keys | limits)
    np.testing.assert_array_equal(actual.label, expected.label)
    assert actual.valid_pixels == expected.valid_pixels and not actual.valid_count.sel(x=10.525, method="nearest").any()


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_series_of_years_from_a_time_axis_with_a_mask_variable(tmp_path, dates, small_blocks, monkeypatch, suffix):
    dataset, path = (
        xarray.Dataset({"light": create_cube(dates[0]), "cf": create_cube(dates[1])}),
        tmp_path / f"a.{suffix}",
    )
    loads, load = Counter(), ZarrLoader.__call__

    def count_loads(loader, indexers, handles):
        loads[loader.variable.dtype.name] += np.prod(loader.variable.isel(indexers).shape) > 0
        return load(loader, indexers, handles)

    monkeypatch.setattr(ZarrLoader, "__call__", count_loads)
    if suffix == "nc":
        dataset.sortby("y").to_netcdf(path, encoding={name: {"chunksizes": (2, 32, 32)} for name in dataset})
    else:
        dataset.chunk(time=DATE_COUNT, y=45).to_zarr(path, consolidated=False)
    keys = {"path": path, "variable": "light", "mask": {"variable": "cf", "min": 1}, "composite": "median"}
    job = {"input": keys, "series": {"time": [2015, 2016]}, "tiles": {"size": 64}, "output": tmp_path / "out.zarr"}
    steps = livingness.run(job).steps
    assert_is_composite_of(steps["2015"], dates[2][:3])
    assert_is_composite_of(steps["2016"], dates[2][3:])
    assert loads == ({"float32": 4, "uint8": 4} if suffix == "zarr" else {})  # Two chunks for each of two years.
    for time in ("2014", "2016-0"):
        with pytest.raises(InputError, match=f"no date is in {time}"):
            livingness.open_input(**keys, time=time)


def test_interrupted_composite_resumes_and_a_changed_mask_is_another_job(tmp_path, dates, small_blocks):
    keys = write_dates(tmp_path, dates, **TILED) | {"composite": "median"}
    job, first_counts = {"input": keys, "tiles": {"size": 48}, "output": tmp_path / "out.zarr"}, {}

    def interrupt(title, done_count, task_count):
        if title == "Compositing" and done_count >= 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        livingness.run(job, progress=interrupt)
    result = livingness.run(job, progress=lambda title, done_count, _: first_counts.setdefault(title, done_count))
    assert first_counts["Compositing"] >= 3
    assert_stores_equal(result.store, livingness.run(job | {"output": tmp_path / "whole.zarr"}).store)
    write_raster(tmp_path / "cf_201603.tif", np.ones(SHAPE, "u1"))
    with pytest.raises(InputError, match=r"cf_201603\.tif has been modified"):
        livingness.run(job)


def test_memory_of_a_block_does_not_grow_with_the_dates(monkeypatch):
    stack_sizes = []
    monkeypatch.setattr(composite, "compute_medians", lambda *a: (stack_sizes.append(a[0].nbytes), compute_medians(*a)))
    cube = np.broadcast_to(make_test_image(0), (365, *SHAPE))
    assert livingness.score(cube, composite="median", tile_size=768) == livingness.score(cube[0])
    assert max(stack_sizes) <= 768**2 * composite.BYTES_PER_TILE_PIXEL < cube.nbytes / 3


@pytest.mark.parametrize("fill", [-9999, -7.5])
def test_undeclared_fill_in_one_date_is_refused(dates, fill):
    cube = dates[0].copy()
    cube[2, :20] = fill
    with pytest.raises(InputError, match=f"holds {fill}"):
        livingness.score(cube, composite="median")
    assert livingness.score(cube, composite="median", nodata=fill).status == "scored"


def test_date_without_a_mask_is_refused_and_one_named_mask_is_shared(tmp_path, dates):
    keys = write_dates(tmp_path, dates) | {"composite": "median"}
    land = write_raster(tmp_path / "land.tif", dates[1][0])
    actual = livingness.open_input(**keys | {"mask": {"path": land, "min": 1}})
    np.testing.assert_array_equal(actual, np.where(dates[1][0], reduce_dates(dates[0]), np.nan))
    (tmp_path / "cf_201602.tif").unlink()
    for mask in ("cf_*.tif", "cf_201601.tif", "l?nd.tif"):
        with pytest.raises(InputError, match=r"light_20160[12]\.tif has no mask"):
            livingness.open_input(**keys | {"mask": {"path": tmp_path / mask, "min": 1}})
    with pytest.raises(InputError, match="min_count is 8"):
        livingness.open_input(keys["path"], composite={"min_count": 8})


@pytest.mark.parametrize(
    ("inputs", "masks"),
    [
        ("a_2016_01_02 a_2016_02_01 a_2016_02_02", "q_2016_01_02 q_2016_02_01 q_2016_02_02"),
        ("x_9.rade9h x_10.rade9h", "x_9.cvg x_10.cvg x_11.cvg"),
        ("a20160101 a20160102", "q_2016-01-01 q_2016-01-02"),
        ("jan/light feb/light", "jan/cloud feb/cloud"),
        ("l/2016_01 l/2016_02", "m/2016_01 m/2016_02 m/2015_01 m/2015_02"),
        ("SVDNB_npp_201801.rad SVDNB_j01_201802.rad", "SVDNB_npp_201801.cf SVDNB_j01_201802.cf"),
        ("VNP46A2.A2022290.h30v05.001.2022298115842 VNP46A2.A2022291.h30v05.001.2022299101010",
         "VNP46A1.A2022290.h30v05.001.2022291080808 VNP46A1.A2022291.h30v05.001.2022292090909"),
    ],
)  # fmt: skip
def test_masks_pair_by_name(inputs, masks):
    inputs, masks = inputs.split(), masks.split()
    assert pair_mask_names(inputs, masks[::-1], False) == dict(zip(inputs, masks, strict=False))


@pytest.mark.parametrize(
    ("inputs", "masks"),
    [
        ("a_2016_01 a_2016_02", "q_2015_01 q_2015_02"),
        ("a_2016_01_02 a_2016_03_03", "q_2016_02_01 q_2016_03_03"),
        ("a_01_02_2016 a_02_02_2016", "q_02_01_2016 q_02_02_2016"),
        ("a_1 a_2", "q_a q_b"),
        ("a_201601", "q_201602"),
    ],
)
def test_masks_that_do_not_pair_are_refused(inputs, masks):
    with pytest.raises(InputError, match="each file needs one mask"):
        pair_mask_names(inputs.split(), masks.split(), False)


def test_mumbai_year_equals_nanmedian():
    path = get_test_data_path("night/viirs_mumbai_monthly.nc")
    with xarray.open_dataset(path) as dataset:
        (cube,) = (each for each in dataset.data_vars.values() if each.ndim == 3)
        months = cube[cube.time.dt.year == 2016].sortby(cube.dims[1], ascending=False).to_numpy()
    result = livingness.score(path, time="2016", composite="median", detail=True)
    assert_is_composite_of(result, months)
    np.testing.assert_array_equal(livingness.open_input(path, time="2016", composite="median"), np.nanmedian(months, 0))
