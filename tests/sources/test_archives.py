"""Rasters as they are downloaded: gzipped, in archives, and beside their sidecars."""

import gzip
import io
import random
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import rasterio.shutil

import livingness
from livingness import InputError
from livingness.filesystem import gzip_reader
from livingness.filesystem.ranges import ByteSource
from tests.support.helpers import DEGREE_TRANSFORM, ROOT, get_scores, make_test_image, run_cli, write_job, write_raster
from tests.support.reference import Reference
from tests.support.services import web  # noqa: F401

# ruff: noqa: F811 (fixtures are imported)
IMAGE = make_test_image(44)
IS_CLEAR = np.indices(IMAGE.shape)[1] > 20
BBOX, BBOX_SLICES = [10.2, 49.3, 10.9, 49.9], np.s_[10:70, 20:90]
WORLD_FILE = b"0.01\n0\n0\n-0.01\n10.005\n49.995\n"
ARCHIVE_NAMES = ["a.zip", "a.tar", "a.tgz", "a.tar.gz"]


def encode_tiff(image, transform=DEGREE_TRANSFORM, **profile):
    return write_raster(io.BytesIO(), image, transform, **profile).getvalue()


def write_archive(path, members):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def assert_scores(source, image, valid=None, **keys):
    assert get_scores(livingness.score(source, tile_size=64, **keys)) == Reference(image, valid).scores


@pytest.mark.parametrize("access", ["local", "ranges", "download"])
@pytest.mark.parametrize("name", ARCHIVE_NAMES)
def test_members_are_chosen_by_key_or_by_product(tmp_path, web, name, access):
    members = {
        "README_dnb.txt": b"text",
        "month/x.avg_rade9h.tif": encode_tiff(IMAGE),
        "month/x.cf_cvg.tif": encode_tiff(IS_CLEAR.astype("u2")),
        "__MACOSX/month/._x.avg_rade9h.tif": b"resource fork",
    }
    path, web.ranges = write_archive(tmp_path / name, members), access == "ranges"
    source = path if access == "local" else web.url(name)
    with pytest.raises(
        InputError, match=r"several rasters.*input\.member.*: month/x.avg_rade9h.tif, month/x.cf_cvg.tif\."
    ):
        livingness.score(source)
    with pytest.raises(InputError, match=r"no member that matches \*\.nc"):
        livingness.score(source, member="*.nc")
    assert_scores(source, IMAGE, IS_CLEAR, member="x.avg*.tif", mask={"member": "*.cf_cvg.tif", "min": 1})
    assert_scores(source, IMAGE, IS_CLEAR, product="viirs-monthly", mask={"path": source, "min": 1})


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize(
    ("driver", "member"),
    [
        ("netCDF", "a.nc"),
        ("ENVI", "a.img"),
        ("VRT", "a.vrt"),
        ("EHdr", "a.bil"),
        ("AAIGrid", "a.asc"),
        ("HFA", "a.img"),
    ],
)
def test_an_archive_may_hold_any_format(tmp_path, name, driver, member):
    (directory := tmp_path / "files").mkdir()
    rasterio.shutil.copy(write_raster(directory / "a.tif", IMAGE), directory / member, driver=driver)
    path = write_archive(tmp_path / name, {each.name: each.read_bytes() for each in directory.iterdir()})
    shutil.rmtree(directory)
    assert_scores(path, IMAGE[BBOX_SLICES], member=member, bbox=BBOX)


def test_several_matching_members_are_a_mosaic(tmp_path):
    members = {
        f"{left}.tif": encode_tiff(IMAGE[:, left:][:, :55], DEGREE_TRANSFORM @ DEGREE_TRANSFORM.translation(left, 0))
        for left in (0, 55)
    }
    assert_scores(write_archive(tmp_path / "a.zip", members), IMAGE, member="*.tif")


def test_member_needs_an_archive(tmp_path):
    with pytest.raises(InputError, match=r"Remove input\.member"):
        livingness.score(write_raster(tmp_path / "a.tif", IMAGE), member="a.tif")


@pytest.mark.parametrize("access", ["local", "remote", "archive"])
def test_sidecars_beside_a_gzipped_tiff_apply(tmp_path, web, access):
    band = '<PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand>'
    files = {
        "a.tif.gz": gzip.compress(encode_tiff(IMAGE, None, crs=None)),
        "a.tfw": WORLD_FILE,
        "a.tif.aux.xml": f"<PAMDataset>{band}</PAMDataset>".encode(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    sources = {
        "local": tmp_path / "a.*",
        "remote": web.url("a.tif.gz"),
        "archive": write_archive(tmp_path / "b.tar", files),
    }
    image = IMAGE[BBOX_SLICES]
    assert_scores(sources[access], image, image != 0, crs="EPSG:4326", bbox=BBOX)


def test_a_glob_skips_sidecars_but_not_partial_downloads(tmp_path):
    write_raster(tmp_path / "a.tif", IMAGE)
    for name in ("a.prj", "a.TFW", "a.tif.xml", "a.tif.md5", "a.qml", "README.txt", "Thumbs.db", "a.tif.vat.dbf"):
        (tmp_path / name).write_bytes(WORLD_FILE)
    assert_scores(tmp_path / "*", IMAGE)
    (tmp_path / "b.tif.part").write_bytes(encode_tiff(IMAGE)[:50])
    with pytest.raises(InputError, match=r"b\.tif\.part"):
        livingness.score(tmp_path / "*")


def test_plan_reads_only_the_header_of_a_remote_gzip_file(tmp_path, web):
    data = gzip.compress(encode_tiff(np.random.default_rng(0).random((2000, 2000), "f4")), 1)
    (tmp_path / "a.tif.gz").write_bytes(data)
    assert run_cli("plan", write_job(tmp_path, input=web.url("a.tif.gz"))).returncode == 0
    assert web.sent < len(data) / 4


@pytest.mark.parametrize("seed", range(5))
def test_gzip_reader_returns_any_range_of_a_multi_member_stream(seed, monkeypatch):
    for name, value in {"SNAPSHOT_INTERVAL_BYTES": 5000, "INPUT_BYTES": 300, "MAX_OUTPUT_BYTES": 700}.items():
        monkeypatch.setattr(gzip_reader, name, value)
    rng = random.Random(seed)
    parts = [rng.randbytes(rng.randrange(9000)) + bytes(rng.randrange(9000)) for _ in range(4)]
    expected, compressed = b"".join(parts), b"".join(map(gzip.compress, parts)) + bytes(10)
    index = gzip_reader.GzipIndex()
    reader = gzip_reader.GzipReader(ByteSource(lambda start, stop: compressed[start:stop], len(compressed)), index)
    for _ in range(200):
        start, length = rng.randrange(len(expected) + 100), rng.randrange(3000)
        assert reader.read(start, start + length) == expected[start : start + length]
    assert (reader.read(len(expected), len(expected) + 1), index.size) == (b"", len(expected))


def write_downloads(directory):
    """Write look-alikes under the names that the producers use."""
    for name in (
        "VNL_v2_npp_201204-201212_global_vcmcfg_c202102150000.average_masked.tif.gz",
        "VNL_v21_npp_2020_global_vcmslcfg_c202205302300.average_masked.dat.tif.gz",
        "VNL_npp_2023_global_vcmslcfg_v2_c202402081600.average_masked.dat.tif.gz",
    ):
        (directory / name).write_bytes(gzip.compress(encode_tiff(IMAGE)))
    for satellite, month in (("npp", 202101), ("j01", 202102), ("npp", 202103)):
        stem = f"SVDNB_{satellite}_{month}01-{month}28_75N060W_vcmcfg_v10_c202102062300"
        members = {f"{stem}.avg_rade9h.tif": IMAGE, f"{stem}.cf_cvg.tif": IS_CLEAR.astype("u2")}
        write_archive(directory / f"{stem}.tgz", {name: encode_tiff(image) for name, image in members.items()})
    for image in ("F101992", "F142002", "F182013"):
        names = [f"{image}.v4b_web.{layer}.tif.gz" for layer in ("avg_vis", "cf_cvg", "stable_lights.avg_vis")]
        images = (np.zeros((90, 110), "u1"), np.ones((90, 110), "u1"), (IMAGE * 10).astype("u1"))
        members = {name: gzip.compress(encode_tiff(each)) for name, each in zip(names, images, strict=True)}
        write_archive(directory / f"{image}.v4.tar", members)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("vnl-annual", Reference(IMAGE)),
        ("viirs-monthly", Reference(np.where(IMAGE < 0.25, 0, IMAGE), IS_CLEAR)),
        ("dmsp", Reference((IMAGE * 10).astype("u1"))),
    ],
)
def test_templates_match_the_names_of_real_downloads(tmp_path, template, expected):
    (tmp_path / "downloads").mkdir()
    write_downloads(tmp_path / "downloads")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    assert livingness.run(tmp_path / f"configs/{template}.yaml").series["LR"].tolist() == [expected.scores["LR"]] * 3
