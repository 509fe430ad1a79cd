"""The same pixels give the same result, however they are stored."""

import gzip

import dask.array
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray
from rasterio.enums import ColorInterp

import livingness
from livingness import InputError
from livingness.sources.gdal import GdalReader
from tests.support.helpers import (
    DEGREE_TRANSFORM,
    assert_stores_equal,
    get_scores,
    get_test_data_path,
    make_test_image,
    write_raster,
)
from tests.support.reference import Reference

IMAGE = make_test_image(11, (70, 1300))
BYTES = (make_test_image(12) * 60).clip(0, 250).astype("u1")
COLORS = np.stack([BYTES, BYTES[::-1] // 3, BYTES[:, ::-1] // 2])


def to_gray(colors):
    return np.tensordot([2989, 5870, 1140], colors.astype(int), 1)


def assert_scores(path, image, valid=None, **keys):
    assert get_scores(livingness.score(path, tile_size=40, **keys)) == Reference(image, valid).scores


def write_gzip(path):
    target = path.with_name(path.name + ".gz")
    target.write_bytes(gzip.compress(path.read_bytes()))
    return target


def convert_raster(path, name, **options):
    rasterio.shutil.copy(path, path.with_name(name), **options)
    return path.with_name(name)


def write_zarr(path, version):
    data = rioxarray.open_rasterio(path).squeeze("band", drop=True).to_dataset(name="light")
    data.chunk(50).to_zarr(path.with_name(f"{version}.zarr"), zarr_format=version, consolidated=False)
    return path.with_name(f"{version}.zarr")


LAYOUTS = {
    "strips": lambda path: convert_raster(path, "b.tif", driver="GTiff", blockysize=1, compress="deflate"),
    "gzip": lambda path: write_gzip(convert_raster(path, "b.tif", driver="GTiff", blockysize=1)),
    "COG": lambda path: convert_raster(path, "b.tif", driver="COG"),
    "BigTIFF": lambda path: convert_raster(path, "b.tif", driver="GTiff", bigtiff="yes"),
    "VRT": lambda path: convert_raster(path, "b.vrt", driver="VRT"),
    "NetCDF": lambda path: convert_raster(path, "b.nc", driver="netCDF"),
    "Zarr 2": lambda path: write_zarr(path, 2),
    "Zarr 3": lambda path: write_zarr(path, 3),
    "DataArray": lambda path: rioxarray.open_rasterio(path),
    "Dask DataArray": lambda path: rioxarray.open_rasterio(path, chunks=64, masked=True),
    "transposed DataArray": lambda path: rioxarray.open_rasterio(path).transpose("x", "band", "y"),
}


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    image = IMAGE.copy()
    image[20:30, 500:700] = -5
    path = tmp_path_factory.mktemp("layouts") / "a.tif"
    write_raster(path, image, nodata=-5, tiled=True, blockxsize=64, blockysize=64)
    return path, livingness.score(path, detail=True).store


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(tiled, layout):
    path, expected = tiled
    store = livingness.score(LAYOUTS[layout](path), detail=True, tile_size=100).store
    assert_stores_equal(store, expected)
    assert store.scores.valid_pixels == IMAGE.size - 2000


@pytest.mark.parametrize("layout", ["strips", "gzip"])
def test_a_striped_or_sequential_file_is_decoded_once(tiled, layout, monkeypatch):
    read, windows = GdalReader.read, []
    monkeypatch.setattr(
        GdalReader, "read", lambda self, window, *rest: windows.append(window) or read(self, window, *rest)
    )
    monkeypatch.setattr("livingness.engine.stages.staging.STRIP_BYTES", 50_000)
    path = LAYOUTS[layout](tiled[0])
    files_before = set(path.parent.iterdir())
    assert livingness.score(path, tile_size=100, figure="dark") == livingness.score(
        rioxarray.open_rasterio(tiled[0]), figure="dark"
    )
    assert sorted(window[::2] for window in windows) == [(top, min(8, 70 - top)) for top in range(0, 70, 8)]
    assert set(path.parent.iterdir()) == files_before


def test_a_subsampled_dataarray_has_its_own_pixel_size(tiled):
    store = livingness.score(rioxarray.open_rasterio(tiled[0])[0, ::2, ::2], detail=True).store
    assert store.georef.transform[0] == pytest.approx(0.02)


def test_bare_arrays_of_every_kind():
    expected = Reference(BYTES).scores
    for data in (BYTES.tolist(), BYTES[None], np.asfortranarray(BYTES), dask.array.from_array(BYTES, 30)):
        assert get_scores(livingness.score(data, tile_size=50)) == expected
    assert_scores(np.dstack([*COLORS, BYTES < 100]), to_gray(COLORS), BYTES < 100)


@pytest.mark.parametrize(
    "data", [np.zeros((0, 3)), np.zeros(5), np.zeros((2, 5, 6)), np.zeros((3, 3), complex), [["a"]], None]
)
def test_an_array_that_is_not_an_image_is_refused(data):
    with pytest.raises(InputError, match="The array"):
        livingness.score(data)


def test_color_follows_the_tags_and_is_nodata_only_where_all_bands_are(tmp_path):
    path = write_raster(tmp_path / "a.tif", COLORS[::-1], nodata=0, photometric="minisblack")
    with rasterio.open(path, "r+") as file:
        file.colorinterp = ColorInterp.blue, ColorInterp.green, ColorInterp.red
    valid = COLORS.any(axis=0)
    assert_scores(path, to_gray(COLORS), valid)
    assert livingness.score(path).mean == pytest.approx(to_gray(COLORS)[valid].mean() / 10000)
    assert_scores(path, COLORS[0], COLORS[0] > 0, band=3)


@pytest.mark.parametrize("bands", [COLORS, BYTES[None]])
def test_png_alpha_is_a_mask(tmp_path, bands):
    alpha = np.where(BYTES[::-1] > 40, 0, 200).astype("u1")
    path = write_raster(tmp_path / "a.png", np.vstack([bands, alpha[None]]), None, None, driver="PNG")
    assert_scores(path, to_gray(bands) if len(bands) == 3 else bands[0], alpha > 0)


def test_a_palette_is_looked_up(tmp_path):
    path = write_raster(tmp_path / "a.tif", 255 - BYTES, photometric="palette")
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {index: (255 - index, 7, (255 - index) // 2, 255) for index in range(256)})
    assert_scores(path, to_gray(np.stack([BYTES, BYTES * 0 + 7, BYTES // 2])))


def test_a_mask_band_is_respected(tmp_path):
    path = write_raster(tmp_path / "a.tif", BYTES)
    with rasterio.open(path, "r+") as file:
        file.write_mask(BYTES[::-1] < 30)
    assert_scores(path, BYTES, BYTES[::-1] < 30)


def test_a_jpeg_is_scored_as_it_decodes_and_a_truncated_one_is_refused(tmp_path):
    path = write_raster(tmp_path / "a.jpg", COLORS, None, None, driver="JPEG")
    with rasterio.open(path) as file:
        assert_scores(path, to_gray(file.read()))
    path.write_bytes(path.read_bytes()[:-600])
    with pytest.raises(InputError, match="truncated"):
        livingness.score(path)


def test_black_marble_collection_2_is_placed_by_its_name_and_read_by_its_preset(tmp_path):
    h5py = pytest.importorskip("h5py")

    image = make_test_image(13, (120, 120))
    image[:9] = -999.9
    flags = (np.indices(image.shape).sum(axis=0) // 40).astype("u1")
    flags[50:60] = 255
    path = tmp_path / "VNP46A4.A2020001.h19v03.002.2025.h5"
    with h5py.File(path, "w") as file:
        fields = file.create_group("HDFEOS/GRIDS/VIIRS_Grid_DNB_2d/Data Fields")
        fields["NearNadir_Composite_Snow_Free"], fields["NearNadir_Composite_Snow_Free_Quality"] = image, flags
        fields["NearNadir_Composite_Snow_Free_Quality"].attrs["_FillValue"] = np.uint8(255)
    with pytest.raises(
        InputError, match="one of: NearNadir_Composite_Snow_Free, NearNadir_Composite_Snow_Free_Quality"
    ):
        livingness.score(path)
    assert_scores(path, image, image > -999, product="black-marble")
    mask = {"variable": "NearNadir_Composite_Snow_Free_Quality", "keep": [1, 2, 3, 255]}
    assert_scores(path, image, (image > -999) & np.isin(flags, mask["keep"]), product="black-marble", mask=mask)
    georef = livingness.score(path, product="black-marble", detail=True).store.georef
    assert (georef.transform, georef.projection.to_epsg()) == ((10 / 120, 0, 10, 0, -10 / 120, 60), 4326)


def test_an_ambiguous_file_lists_the_choices(tmp_path):
    with pytest.raises(InputError, match=r"2 bands that are not a colour image. Set input.band to one of: 1, 2"):
        livingness.score(write_raster(tmp_path / "a.tif", np.stack([IMAGE, IMAGE])))
    with pytest.raises(InputError, match=r"2 bands, so input.band cannot be 3"):
        livingness.score(tmp_path / "a.tif", band=3)
    with pytest.raises(InputError, match="has no variables"):
        livingness.score(tmp_path / "a.tif", variable="light")
    coords = {
        "time": np.array(["2020-01-01", "2020-02-01"], "M8[ns]"),
        "lat": np.arange(90.0)[::-1] / 9,
        "lon": np.arange(110.0),
    }
    cube = xarray.DataArray(np.stack([make_test_image(1), make_test_image(2)]), coords)
    dataset = xarray.Dataset({"light": cube, "cover": cube * 2})
    dataset.to_netcdf(tmp_path / "a.nc")
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    for source in (tmp_path / "a.nc", tmp_path / "a.zarr", dataset):
        with pytest.raises(InputError, match=r"one of: (light, cover|cover, light)"):
            livingness.score(source)
        with pytest.raises(InputError, match="time axis of 2 dates: 2020-01-01, 2020-02-01"):
            livingness.score(source, variable="light")
        assert_scores(source, make_test_image(2), variable="light", time="2020-02")


def test_a_crs_can_be_given(tmp_path):
    path = write_raster(tmp_path / "a.tif", BYTES, DEGREE_TRANSFORM, None)
    with pytest.raises(InputError, match=r"no CRS.*input.crs"):
        livingness.score(path, bbox=[10, 49.5, 10.5, 50])
    assert_scores(path, BYTES[:50, :50], bbox=[10, 49.5, 10.5, 50], crs="EPSG:4326")


@pytest.mark.parametrize(
    ("name", "message"),
    [("all-nodata.tif", "no valid pixel"), ("cint16.tif", "complex"), ("two-subs.h5", "one of: data, data2")],
)
def test_unscorable_real_files_are_refused_with_the_cause(name, message):
    with pytest.raises(InputError, match=message):
        livingness.score(get_test_data_path(f"formats/{name}"))


@pytest.mark.parametrize(
    "name",
    [
        "RGBA.uint16.tif",
        "float_nan.tif",
        "float_raster_with_nodata.tif",
        "image_colormap.tif",
        "shade.tif",
        "tmmx_20190121.nc",
    ],
)
def test_real_formats_match_the_reference(name):
    with rasterio.open(get_test_data_path(f"formats/{name}")) as file:
        bands, valid, colors = file.read(), file.dataset_mask() > 0, [color.name for color in file.colorinterp]
        if colors == ["palette"]:
            image = to_gray(np.array(list(file.colormap(1).values())).T[:3, bands[0]])
        else:
            image = to_gray(bands[[colors.index(c) for c in ("red", "green", "blue")]]) if "red" in colors else bands[0]
    actual = livingness.score(get_test_data_path(f"formats/{name}"), tile_size=200)
    assert (get_scores(actual), actual.valid_pixels) == (Reference(image, valid).scores, valid.sum())


def test_a_chosen_band_ignores_the_default_alpha_tag_but_not_a_true_alpha(tmp_path):
    bands = np.stack([*COLORS, BYTES[::-1, ::-1]])
    assert_scores(write_raster(tmp_path / "a.tif", bands), BYTES, band=1)
    assert_scores(write_raster(tmp_path / "a.png", bands, None, None, driver="PNG"), BYTES, bands[3] > 0, band=1)


@pytest.mark.parametrize(("dtype", "bit_count"), [("u1", 8), ("u2", 16), ("u1", 4), ("u1", 1)])
def test_min_is_white_is_inverted(tmp_path, dtype, bit_count):
    image = (BYTES >> max(8 - bit_count, 0)).astype(dtype)
    path = write_raster(tmp_path / "a.tif", 2**bit_count - 1 - image, photometric="miniswhite", nbits=bit_count)
    for keys in ({}, {"band": 1}):
        assert_scores(path, image, **keys)
        assert livingness.score(path, **keys).maximum == image.max()
