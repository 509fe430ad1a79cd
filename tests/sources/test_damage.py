"""A truncated or corrupt file is refused by name. It is never scored as other pixels."""

import gzip
import tarfile
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray

import livingness
from livingness import InputError
from tests.support.helpers import make_test_image, write_raster

IMAGE = np.maximum(make_test_image(45) * 50, 1).clip(0, 250).astype("u1")
IMAGE[:10] = 7


def copy_raster(path, name, **options):
    rasterio.shutil.copy(path, path.with_name(name), **options)
    return path.with_name(name)


def write_gzip(path):
    path.with_name("b.tif.gz").write_bytes(gzip.compress(path.read_bytes()))
    return path.with_name("b.tif.gz")


def write_zip(path, method):
    with zipfile.ZipFile(path.with_name("b.zip"), "w", method) as archive:
        archive.write(path, path.name)
    return path.with_name("b.zip")


def write_tar(path, name, mode):
    with tarfile.open(path.with_name(name), mode) as archive:
        archive.add(path, path.name)
    return path.with_name(name)


def write_netcdf(path, name, records=False, repeats=1, **options):
    data = rioxarray.open_rasterio(path).astype("f4").pad(y=(0, 90 * (repeats - 1)), mode="wrap").drop_vars("y")
    data.to_dataset(name="light").to_netcdf(path.with_name(name), unlimited_dims=["band"] * records, **options)
    return path.with_name(name)


def write_trailing_metadata(path):
    """An edit moves the TIFF directory, with the nodata tag and the georeferencing, to the end of the file."""
    with rasterio.open(path, "r+") as file:
        file.nodata = 100
        file.write_mask(IMAGE != 7)
    return path


def write_zarr(path, version):
    store = path.with_name("b.zarr")
    rioxarray.open_rasterio(path)[0].to_dataset(name="light").to_zarr(store, zarr_format=version, consolidated=False)
    return max((each for each in (store / "light").rglob("*0") if each.is_file()), key=lambda each: each.stat().st_size)


CHECKSUMMED_FORMATS = {
    "gzip": write_gzip,
    "stored zip": lambda path: write_zip(path, zipfile.ZIP_STORED),
    "deflated zip": lambda path: write_zip(path, zipfile.ZIP_DEFLATED),
    "tgz": lambda path: write_tar(path, "b.tgz", "w:gz"),
    "PNG": lambda path: copy_raster(path, "b.png", driver="PNG"),
}
COMPRESSED_FORMATS = {
    "NetCDF-4": lambda path: write_netcdf(path, "b.nc", encoding={"light": {"zlib": True}}),
}
OTHER_FORMATS = {
    "striped TIFF": lambda path: path,
    "COG": lambda path: copy_raster(path, "b.tif", driver="COG", compress="deflate"),
    "edited TIFF": write_trailing_metadata,
    "BigTIFF": lambda path: copy_raster(path, "b.tif", driver="GTiff", bigtiff="yes", tiled=True, compress="lzw"),
    "tar": lambda path: write_tar(path, "b.tar", "w"),
    "JPEG": lambda path: write_raster(path.with_name("b.jpg"), IMAGE, driver="JPEG"),
    "VRT": lambda path: copy_raster(path, "b.vrt", driver="VRT"),
    "ENVI": lambda path: copy_raster(path, "b.img", driver="ENVI"),
    "EHdr": lambda path: copy_raster(path, "b.bil", driver="EHdr"),
    "HFA": lambda path: copy_raster(path, "b.img", driver="HFA"),
    "small NetCDF-3": lambda path: write_netcdf(path, "b.nc", format="NETCDF3_CLASSIC"),
    "NetCDF-3 records": lambda path: write_netcdf(path, "b.nc", True, 3, format="NETCDF3_64BIT"),
    "CDF-5": lambda path: write_netcdf(path, "b.nc", False, 3, format="NETCDF3_64BIT_DATA", engine="netcdf4"),
    "HDF5": lambda path: write_netcdf(path, "b.h5", engine="netcdf4"),
    "Zarr 2": lambda path: write_zarr(path, 2),
    "Zarr 3": lambda path: write_zarr(path, 3),
}
FORMATS = CHECKSUMMED_FORMATS | COMPRESSED_FORMATS | OTHER_FORMATS


def count_refusals(path, variants):
    """Assert that each variant of the file's bytes is refused by name or scores as the original does."""
    source = next((parent for parent in path.parents if parent.suffix == ".zarr"), path)
    expected, refusal_count = livingness.score(source), 0
    for data in variants(path.read_bytes()):
        path.unlink()
        path.write_bytes(data)
        try:
            assert livingness.score(source) == expected, len(data)
        except InputError as error:
            assert source.name in str(error)
            refusal_count += 1
    return refusal_count


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_refused(tmp_path, name):
    def truncate(data):
        lengths = [*(len(data) * tenths // 10 for tenths in range(10)), *(len(data) - cut for cut in (2, 9, 50, 200))]
        return [data[:length] for length in lengths]

    assert count_refusals(FORMATS[name](write_raster(tmp_path / "a.tif", IMAGE, nodata=7)), truncate) >= 5


@pytest.mark.parametrize("name", CHECKSUMMED_FORMATS | COMPRESSED_FORMATS)
def test_a_flipped_bit_is_refused(tmp_path, name):
    def flip_bits(data):
        first_offset = 0 if name in CHECKSUMMED_FORMATS else len(data) - 3000  # Only the pixels have a checksum.
        for offset in np.linspace(first_offset, len(data) - 1, 25, dtype=int):
            yield data[:offset] + bytes([data[offset] ^ 4]) + data[offset + 1 :]

    assert count_refusals(FORMATS[name](write_raster(tmp_path / "a.tif", IMAGE)), flip_bits) >= 10


def test_a_wrong_crc_is_found_although_a_bbox_reads_only_the_start(tmp_path):
    path = write_gzip(write_raster(tmp_path / "a.tif", np.tile(IMAGE, (400, 1))))
    data = path.read_bytes()
    path.write_bytes(data[:-8] + bytes(4) + data[-4:])
    with pytest.raises(InputError, match=r"b\.tif\.gz is truncated or damaged.*CRC"):
        livingness.score(path, bbox=[10, 49.5, 11, 50])


@pytest.mark.parametrize("name", ["a.h5", "a.nc", "a.tif", "a.tif.gz", "a.tgz", "a.zip"])
def test_a_login_page_is_called_a_web_page(tmp_path, name):
    (tmp_path / name).write_text("\n<!DOCTYPE html>\n<html><title>Earthdata Login</title></html>")
    with pytest.raises(InputError, match=f"{name} is a web page"):
        livingness.score(tmp_path / name)


@pytest.mark.parametrize("name", ["inner.vrt", "outer.vrt"])
def test_a_missing_vrt_member_is_named(tmp_path, name):
    inner = copy_raster(write_raster(tmp_path / "member.tif", IMAGE), "inner.vrt", driver="VRT")
    (tmp_path / "outer.vrt").write_text(inner.read_text().replace("member.tif", "inner.vrt"))
    (tmp_path / "member.tif").unlink()
    with pytest.raises(InputError, match=r"inner\.vrt reads \S*member\.tif, which is missing"):
        livingness.score(tmp_path / name)
