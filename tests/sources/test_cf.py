"""A CF variable has the same pixels, validity and position in every container."""

import json
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray
import zarr
from rasterio.transform import Affine

import livingness
from livingness import InputError
from tests.support.helpers import DEGREE_TRANSFORM, KOREA, get_scores, get_test_data_path, make_test_image, write_raster
from tests.support.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:.*multiple fill values")
IMAGE = make_test_image(41)
COUNTS = (IMAGE * 40).clip(0, 200).astype("i2")
IS_GAP = np.indices(IMAGE.shape)[0] < 12
BBOX, BBOX_SLICES = [10.2, 49.3, 10.9, 49.9], np.s_[10:70, 20:90]
CONTAINERS = ["NETCDF4", "NETCDF3_64BIT", "zarr2", "zarr3", "undecoded", "decoded"]


def create_dataset(image, **attrs):
    coords = {
        "lat": ("lat", 50 - (np.arange(image.shape[0]) + 0.5) / 100, {"units": "degrees_north"}),
        "lon": ("lon", 10 + (np.arange(image.shape[1]) + 0.5) / 100, {"units": "degrees_east"}),
    }
    dataset = xarray.Dataset({"light": (("lat", "lon"), image, attrs)}, coords)
    if "_FillValue" not in attrs:
        dataset.light.encoding["_FillValue"] = None
    return dataset


def save_dataset(dataset, container, directory):
    """Return a path, or the Dataset that xarray reads back from NetCDF."""
    if container.startswith("zarr"):
        dataset.to_zarr(directory / "a.zarr", zarr_format=int(container[-1]))
        return directory / "a.zarr"
    path = directory / "a.nc"
    dataset.to_netcdf(path, format=container if container.startswith("NETCDF") else "NETCDF4")
    if container.startswith("NETCDF"):
        return path
    return xarray.load_dataset(path, mask_and_scale=container == "decoded", decode_times=False)


def assert_scores(source, image, valid=None, **keys):
    result = livingness.score(source, tile_size=64, **keys)
    assert get_scores(result) == Reference(image, valid).scores
    assert result.valid_pixels == (image.size if valid is None else valid.sum())
    return result


VALIDITY_CASES = {
    "valid_min": (IMAGE, -7, {"valid_min": np.float32(0)}),
    "valid_max": (COUNTS, 300, {"valid_max": np.int16(200)}),
    "valid_range": (IMAGE, -7, {"valid_range": [0.0, 1e6]}),
    "missing_value list": (COUNTS, -7, {"_FillValue": np.int16(-8), "missing_value": np.array([-6, -7], "i2")}),
    "default float fill": (IMAGE, 9.969209968386869e36, {}),
    "packed": (COUNTS, -7, {"scale_factor": 0.1, "add_offset": 3.0, "valid_range": np.array([0, 200], "i2")}),
    "packed with a physical range": (COUNTS, 300, {"scale_factor": 0.1, "valid_range": [0.0, 20.0]}),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("case", VALIDITY_CASES)
def test_attributes_decide_validity(tmp_path, case, container):
    image, fill, attrs = VALIDITY_CASES[case]
    dataset = create_dataset(np.where(IS_GAP, image.dtype.type(fill), image), **attrs)
    result = assert_scores(save_dataset(dataset, container, tmp_path), image, ~IS_GAP)
    expected_maximum = image[~IS_GAP].max() * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0)
    assert result.maximum == pytest.approx(expected_maximum)


@pytest.mark.parametrize("container", CONTAINERS)
def test_unsigned_applies_to_values_and_attributes(tmp_path, container):
    image = np.where(IS_GAP, 254, COUNTS).astype("u1")
    image[0] = 253
    attrs = {"_Unsigned": "true", "_FillValue": np.int8(-2), "valid_range": np.array([0, -6], "i1")}
    assert_scores(save_dataset(create_dataset(image.view("i1"), **attrs), container, tmp_path), image, ~IS_GAP)


def test_unwritten_netcdf_integers_are_invalid(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        dims = [file.createDimension(name, size).name for name, size in zip("yx", IMAGE.shape, strict=True)]
        file.createVariable("light", "i2", dims)[12:] = COUNTS[12:]
    for source in (tmp_path / "a.nc", xarray.load_dataset(tmp_path / "a.nc").light):
        assert_scores(source, COUNTS, ~IS_GAP)


def test_decoded_values_that_were_edited_are_scored_as_floats(tmp_path):
    data = save_dataset(create_dataset(COUNTS, scale_factor=0.1), "decoded", tmp_path).light
    data[:] = IMAGE
    assert_scores(data, data.values)


GRID_VARIANTS = {
    "transposed": lambda dataset: dataset.transpose("lon", "lat"),
    "south-up": lambda dataset: dataset.sortby("lat"),
    "no attributes": lambda dataset: dataset.rename(lat="y", lon="x").drop_attrs().transpose("x", "y"),
    "unknown names": lambda dataset: dataset.rename(lat="a", lon="b").transpose("b", "a"),
    "auxiliary": lambda dataset: dataset.rename_dims(lat="j", lon="i").drop_indexes(["lat", "lon"]),
    "float32": lambda dataset: dataset.assign_coords({name: dataset[name].astype("f4") for name in ("lat", "lon")}),
    "time last": lambda dataset: dataset.expand_dims(time=[np.datetime64("2020", "ns")], axis=2),
}


@pytest.mark.parametrize("container", ["NETCDF4", "zarr3", "decoded"])
@pytest.mark.parametrize("variant", GRID_VARIANTS)
def test_coordinates_decide_the_position(tmp_path, variant, container):
    source = save_dataset(GRID_VARIANTS[variant](create_dataset(IMAGE)), container, tmp_path)
    assert_scores(source, IMAGE[BBOX_SLICES], bbox=BBOX, crs="EPSG:4326")


@pytest.mark.parametrize("container", ["NETCDF4", "zarr2", "decoded"])
@pytest.mark.parametrize("indexers", [{"x": slice(7, None), "y": slice(3, None)}, {"y": slice(None, None, -1)}])
def test_a_stale_geotransform_is_ignored(tmp_path, container, indexers):
    data = rioxarray.open_rasterio(write_raster(tmp_path / "a.tif", IMAGE)).squeeze(drop=True)
    source = save_dataset(data.isel(indexers).to_dataset(name="light"), container, tmp_path)
    assert_scores(source, IMAGE[BBOX_SLICES], bbox=BBOX)


def test_a_cropped_rotated_dataarray_has_its_own_transform(tmp_path):
    transform = DEGREE_TRANSFORM @ Affine.rotation(20)
    data = rioxarray.open_rasterio(write_raster(tmp_path / "a.tif", IMAGE, transform))[0, 5:, 9:]
    expected = tuple(transform @ Affine.translation(9, 5))[:6]
    assert livingness.score(data, detail=True).store.georef.transform == pytest.approx(expected)


def test_coordinates_in_kilometers_are_converted(tmp_path):
    dataset = create_dataset(IMAGE, grid_mapping="utm").rename(lat="y", lon="x")
    dataset["x"], dataset["y"] = (
        ("x", 500.5 + np.arange(110), {"units": "km"}),
        ("y", 4000.5 - np.arange(90), {"units": "km"}),
    )
    dataset["utm"] = ((), 0, {key: value for key, value in pyproj.CRS(32633).to_cf().items() if key != "crs_wkt"})
    georef = livingness.score(save_dataset(dataset, "NETCDF4", tmp_path), detail=True).store.georef
    assert georef.transform == pytest.approx((1000, 0, 500_000, 0, -1000, 4_001_000))


@pytest.mark.parametrize("container", ["NETCDF4", "zarr3", "decoded"])
@pytest.mark.parametrize("rows", [np.delete(np.arange(90), 40), np.r_[45:90, 0:45]])
def test_uneven_coordinates_are_refused(tmp_path, container, rows):
    with pytest.raises(InputError, match="lat is not evenly spaced"):
        livingness.score(save_dataset(create_dataset(IMAGE).isel(lat=rows), container, tmp_path))


def test_pixel_numbers_are_not_degrees(tmp_path):
    dataset = xarray.Dataset({"light": (("y", "x"), IMAGE)}, {"y": np.arange(90), "x": np.arange(110)})
    for source in (dataset, dataset.drop_vars(["x", "y"]), IMAGE):
        assert_scores(source, IMAGE, crs="EPSG:4326")
        with pytest.raises(InputError, match=r"no position on the Earth.*no geotransform"):
            livingness.score(source, crs="EPSG:4326", bbox=[0, 0, 50, 50])


@pytest.mark.parametrize("container", ["NETCDF4", "zarr3", "undecoded"])
@pytest.mark.parametrize(
    ("offsets", "units", "calendar", "expected_dates"),
    [
        ([0, 59], "days since 2020-01-01", "noleap", "2020-01-01, 2020-03-01"),
        ([29, 60], "days since 2020-01-01", "360_day", "2020-01-30, 2020-03-01"),
        ([11, 14], "months since 2019-01-01", "standard", "2019-12-01, 2020-03-01"),
        ([0.5, 2.5], "months since 2020-01", "360", "2020-01-16, 2020-03-16"),
        ([-1, 0], "years since 2020-03-01", "standard", "2019-03-01, 2020-03-01"),
    ],
)
def test_any_calendar_is_decoded(tmp_path, container, offsets, units, calendar, expected_dates):
    dataset = xarray.concat([create_dataset(IMAGE[::-1]), create_dataset(IMAGE)], "t").transpose("lon", "t", "lat")
    dataset["t"] = ("t", offsets, {"units": units, "calendar": calendar})
    source = save_dataset(dataset, container, tmp_path)
    with pytest.raises(InputError, match=f"2 dates: {expected_dates}"):
        livingness.score(source)
    assert_scores(source, IMAGE[BBOX_SLICES], time="2020-03", bbox=BBOX, crs="EPSG:4326")


def test_a_mask_follows_the_date_of_the_input(tmp_path):
    def write_cube(name, images, months):
        times = xarray.DataArray(np.array(months, "M8[ns]"), dims="time")
        xarray.concat(map(create_dataset, images), times).to_netcdf(tmp_path / name)
        return tmp_path / name

    source = write_cube("a.nc", [IMAGE, IMAGE], ["2020-01", "2020-02"])
    counts = [(~IS_GAP).astype("u1"), np.ones(IMAGE.shape, "u1")]
    mask = {"path": write_cube("mask.nc", counts, ["2020-02", "2020-03"]), "min": 1}
    for keys in ({"time": "2020-02"}, {"band": 2}):
        assert_scores(source, IMAGE, ~IS_GAP, mask=mask, **keys)
    with pytest.raises(InputError, match=r"mask\.nc has no single date 2020-01-01"):
        livingness.score(source, time="2020-01", mask=mask)
    create_dataset(counts[0]).to_netcdf(tmp_path / "static.nc")
    assert_scores(source, IMAGE, ~IS_GAP, time="2020-01", mask=mask | {"path": tmp_path / "static.nc"})


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("nodata", [-5, 0, None])
def test_zarr_written_by_gdal_keeps_its_crs_and_nodata(tmp_path, version, nodata):
    image = np.where(IS_GAP, nodata or 0, IMAGE)
    path = write_raster(tmp_path / "a.tif", image, nodata=nodata)
    rasterio.shutil.copy(path, tmp_path / "a.zarr", driver="Zarr", format=f"ZARR_V{version}")
    for source in (tmp_path / "a.zarr", tmp_path / "a.zarr/a"):
        assert_scores(source, image[BBOX_SLICES], (image != nodata)[BBOX_SLICES], bbox=BBOX)


@pytest.mark.parametrize("version", [2, 3])
def test_bare_zarr_arrays_keep_their_zeros(tmp_path, version):
    zarr.create_array(tmp_path / "bare.zarr", data=COUNTS, chunks=(32, 32), zarr_format=version, fill_value=0)
    assert_scores(tmp_path / "bare.zarr", COUNTS)
    attrs = {"proj:code": "EPSG:4326", "spatial:transform": list(DEGREE_TRANSFORM)[:6]}
    group = zarr.create_group(tmp_path / "group.zarr", zarr_format=version, attributes=attrs)
    array = group.create_array("light", data=COUNTS, fill_value=0)
    assert_scores(tmp_path / "group.zarr", COUNTS[BBOX_SLICES], bbox=BBOX)
    if version == 2:
        array.attrs["_ARRAY_DIMENSIONS"] = ["y", "x"]
        assert json.loads((tmp_path / "group.zarr/light/.zarray").read_text())["fill_value"] == 0
        assert_scores(tmp_path / "group.zarr", COUNTS[BBOX_SLICES], bbox=BBOX)


@pytest.mark.parametrize("keys", [{}, {"bbox": [126.1, 35.3, 128.7, 37.9]}])
@pytest.mark.parametrize("form", ["GeoTIFF", "DataArray", "cropped", "south-up", "NetCDF"])
def test_result_coordinates_equal_the_inputs(tmp_path, form, keys):
    with rasterio.open(KOREA) as file:
        transform = file.transform @ Affine.scale(19.1)
    source = write_raster(tmp_path / "a.tif", IMAGE, transform)
    data = rioxarray.open_rasterio(source).squeeze(drop=True)
    data = {"cropped": data[3:, 7:], "south-up": data.sortby("y")}.get(form, data)
    source = {"GeoTIFF": source, "NetCDF": save_dataset(data.to_dataset(name="light"), "NETCDF4", tmp_path)}.get(
        form, data
    )
    mask = livingness.score(source, detail=True, **keys).mask(level=1)
    assert data.where(mask).shape == mask.shape
    for name in "xy" if not keys else "":
        np.testing.assert_array_equal(mask[name], data[name])


def test_netcdf_files_can_be_read_from_many_threads(tmp_path):
    path = save_dataset(create_dataset(IMAGE), "NETCDF4", tmp_path)
    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(lambda _: livingness.score(path, tile_size=32, workers=3).LR, range(12)))
    assert results == {Reference(IMAGE).scores["LR"]}


def test_real_packed_data_scores_equally_as_file_and_decoded_dataarray():
    path = get_test_data_path("formats/tmmx_20190121.nc")
    assert livingness.score(xarray.load_dataset(path).air_temperature) == livingness.score(path)


def test_float16_hdf5_datasets_are_read_beside_other_variables(tmp_path):
    h5py = pytest.importorskip("h5py")
    image, coordinates = np.where(IS_GAP, -7, IMAGE).astype("f2"), create_dataset(IMAGE).coords
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["grid/half"], file["grid/counts"], file["grid/weights"] = image, COUNTS, np.ones(3, "f2")
        file["grid/half"].attrs.update({"missing_value": np.float32(-7), "valid_min": np.float32(-9)})
        file["grid/lat"], file["grid/lon"] = coordinates["lat"].values, coordinates["lon"].values
        file.create_dataset("compressed", data=COUNTS, compression="lzf")
    keys = {"bbox": BBOX, "crs": "EPSG:4326"}
    assert_scores(tmp_path / "a.h5", image[BBOX_SLICES], ~IS_GAP[BBOX_SLICES], variable="half", **keys)
    assert_scores(tmp_path / "a.h5", COUNTS[BBOX_SLICES], variable="counts", **keys)
    with pytest.raises(InputError, match="filter plugin"):
        livingness.score(tmp_path / "a.h5", variable="compressed")
