"""Input over HTTP and from S3 reads as it does from a disk, or fails with a clear error."""

import gzip
import itertools
import shutil

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import shapely
from rasterio.transform import Affine

import livingness
from livingness.errors import redact_text
from livingness.filesystem import ranges
from tests.support.helpers import (
    DEGREE_TRANSFORM,
    assert_stores_equal,
    get_scores,
    make_test_image,
    run_cli,
    write_job,
    write_raster,
)
from tests.support.services import (
    prefix,  # noqa: F401
    s3,  # noqa: F401
    web,  # noqa: F401
)

# ruff: noqa: F811 (fixtures are imported)
pytestmark = pytest.mark.slow
TOKEN = "sig=Top%2FSecret%3d&expires=1"
IMAGE = make_test_image(3, (128, 160))
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 32}
FORMATS = ["tiled.tif", "masked.tif", "packed.tif.gz", "mosaic/all.vrt", "lights.nc", "lights.h5", "v3.zarr", "v2.zarr"]


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 8192)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    tiled = write_raster(root / "tiled.tif", IMAGE, **TILED)
    (root / "packed.tif.gz").write_bytes(gzip.compress(tiled.read_bytes()))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(shutil.copy(tiled, root / "masked.tif"), "r+") as f:
        f.write_mask(np.indices(IMAGE.shape)[1] > 40)
    for name, source in (("cloud.tif", tiled), ("masked-cloud.tif", root / "masked.tif")):
        rasterio.shutil.copy(source, root / name, driver="COG", blocksize=64, overviews="none")
    (root / "parts").mkdir()
    (root / "mosaic").mkdir()
    sources = ""
    for left in (0, 80):
        write_raster(
            root / f"parts/{left}.tif", IMAGE[:, left : left + 80], DEGREE_TRANSFORM * Affine.translation(left, 0)
        )
        sources += (
            f'<SimpleSource><SourceFilename relativeToVRT="1">../parts/{left}.tif</SourceFilename>'
            f'<SrcRect xOff="0" yOff="0" xSize="80" ySize="128"/><DstRect xOff="{left}" yOff="0" xSize="80" '
            'ySize="128"/></SimpleSource>'
        )
    (root / "mosaic/all.vrt").write_text(
        '<VRTDataset rasterXSize="160" rasterYSize="128">'
        f'<VRTRasterBand dataType="Float32" band="1">{sources}</VRTRasterBand></VRTDataset>'
    )
    rasterio.shutil.copy(tiled, root / "lights.nc", driver="netCDF")
    with rioxarray.open_rasterio(tiled) as data:
        dataset = data.squeeze(drop=True).load().to_dataset(name="light")
    dataset.assign(other=-dataset.light).to_netcdf(root / "lights.h5", engine="netcdf4")
    for version in (2, 3):
        dataset.to_zarr(root / f"v{version}.zarr", zarr_format=version, encoding={"light": {"chunks": (64, 64)}})
    boxes = [shapely.box(10, 48.7, 10.9, 50), shapely.box(10.9, 48.7, 11.6, 50)]
    zones = geopandas.GeoDataFrame({"name": ["west", "east"]}, geometry=boxes, crs="EPSG:4326")
    for suffix in ("gpkg", "geojson", "shp", "shp.zip"):
        zones.to_file(root / f"zones.{suffix}")
    zones.to_parquet(root / "zones.parquet")
    return root


@pytest.fixture
def web_server(web, files):
    web.directory, web.query = files, TOKEN
    return web


@pytest.fixture(scope="module")
def bucket(s3, files):
    s3.put(f"{files}/", "tests/files", recursive=True)
    return "s3://tests/files"


@pytest.fixture(params=["http", "s3"])
def url(request):
    if request.param == "http":
        return request.getfixturevalue("web_server").url
    return f"{request.getfixturevalue('bucket')}/{{}}".format


def score_url(path, **keys):
    keys |= {"variable": "light"} if ".h5" in str(path) else {}
    return get_scores(livingness.score(path, tile_size=64, workers=2, **keys))


def get_expected_scores(name):
    masked = np.ma.masked_where((np.indices(IMAGE.shape)[1] <= 40) & name.startswith("masked"), IMAGE)
    return get_scores(livingness.score(masked))


@pytest.mark.parametrize("name", [*FORMATS, "cloud.tif", "masked-cloud.tif"])
def test_each_format_scores_as_its_pixels(url, name):
    assert score_url(url(name)) == get_expected_scores(name)


def test_a_glob_on_s3_is_one_mosaic(bucket):
    assert score_url(f"{bucket}/parts/*.tif") == get_expected_scores("")
    with pytest.raises(livingness.InputError, match="no file matches"):
        score_url(f"{bucket}/parts/*.h5")


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "shp.zip", "parquet"])
def test_zones_files_read_as_from_a_disk(url, files, suffix):
    def read_zones(path):
        return livingness.score(
            files / "tiled.tif", detail=True, zones={"path": path, "id": "name"}
        ).store.read_zone_rows()

    actual = read_zones(url(f"zones.{suffix}"))
    assert [zone["zone"] for zone in actual] == ["west", "east"]
    assert actual[0]["LR"] == livingness.score(IMAGE[:, :90]).LR
    assert actual == read_zones(files / f"zones.{suffix}")


def test_a_server_without_range_requests_is_supported(web_server):
    web_server.ranges = False
    assert score_url(web_server.url("tiled.tif")) == get_expected_scores("")


def test_a_bbox_fetches_only_its_blocks(web_server, files):
    assert (
        livingness.score(web_server.url("tiled.tif"), bbox=[10, 49.68, 10.32, 50]).LR
        == livingness.score(IMAGE[:32, :32]).LR
    )
    assert web_server.sent < (files / "tiled.tif").stat().st_size / 2


def record_request_offsets(server):
    offsets = []
    server.fault = lambda method, name, start: offsets.append(start) if method == "GET" else None
    return offsets


def test_a_header_is_fetched_once_for_all_tiles_but_again_for_another_job(web, tmp_path):
    offsets, header_counts = record_request_offsets(web), []
    for image, tile_size in ((IMAGE, 160), (IMAGE[::-1, :100], 32)):
        write_raster(tmp_path / "a.tif", image, **TILED)
        offsets.clear()
        assert livingness.score(web.url("a.tif"), tile_size=tile_size).LR == livingness.score(image).LR
        header_counts.append(offsets.count(0))
    assert header_counts[0] == header_counts[1] > 0


def test_a_dense_tile_is_fetched_in_few_requests(web, tmp_path):
    image, offsets = np.tile(IMAGE, (16, 12)), record_request_offsets(web)
    path = write_raster(tmp_path / "a.tif", image, tiled=True, blockxsize=128, blockysize=128, compress="none")
    assert path.stat().st_size > 14 << 20
    assert livingness.score(web.url("a.tif")).LR == livingness.score(image).LR
    assert len(offsets) < 20


@pytest.mark.parametrize("name", ["tiled.tif", "masked.tif", "packed.tif.gz", "mosaic/all.vrt"])
def test_transient_faults_do_not_change_the_scores(web_server, name, capfd):
    """Each request fails three times before it is answered."""
    faults = {}
    web_server.fault = lambda *request: next(faults.setdefault(request, itertools.cycle([503, "cut", 429, None])))
    assert get_scores(livingness.score(web_server.url(name), tile_size=64, workers=1)) == get_expected_scores(name)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["tiled.tif", "masked.tif", "mosaic/all.vrt"])
def test_an_outage_from_any_request_on_is_an_error_and_never_other_pixels(web_server, name, capfd):
    def score_until(outage):
        count = itertools.count()
        web_server.fault = lambda method, path, start: (
            503 if (web_server.directory / path).exists() and next(count) >= outage else None
        )
        return get_scores(livingness.score(web_server.url(name), tile_size=128, workers=1))

    for outage in itertools.count():
        try:
            assert score_until(outage) == get_expected_scores(name)
            break
        except livingness.LivingnessError as error:
            assert "503" in str(error) and "Secret" not in str(error) and "damaged" not in str(error)
    assert outage > 8
    assert capfd.readouterr().err == ""


def test_a_tile_that_cannot_be_fetched_is_named_and_the_run_resumes(web_server, files, tmp_path):
    job = {"input": web_server.url("tiled.tif"), "tiles": {"size": 32}, "output": tmp_path / "out.zarr"}
    with rasterio.open(files / "tiled.tif") as file:
        block = int(file.get_tag_item("BLOCK_OFFSET_0_2", "TIFF", bidx=1))
    web_server.fault = lambda method, name, start: 500 if start == block else None
    with pytest.raises(livingness.LivingnessError, match=r"Surveying, tile \d+ .*500.*run again to resume") as caught:
        livingness.run(job)
    assert caught.value.exit_status == 1
    web_server.fault, web_server.query = lambda *request: None, "sig=renewed"
    livingness.run(job | {"input": web_server.url("tiled.tif")})
    livingness.run(job | {"input": files / "tiled.tif", "output": tmp_path / "local.zarr"})
    assert_stores_equal(tmp_path / "out.zarr", tmp_path / "local.zarr")


def test_a_changed_member_of_a_remote_vrt_is_noticed(web, files, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    job = {"input": web.url("mosaic/all.vrt"), "output": tmp_path / "out.zarr"}
    livingness.run(job)
    write_raster(tmp_path / "parts/80.tif", IMAGE[:, :80])
    with pytest.raises(livingness.InputError, match=r"80\.tif has been modified"):
        livingness.run(job)


@pytest.mark.parametrize(("name", "length"), [("tiled.tif", 40_000), ("tiled.tif", -1), ("cloud.tif", -100)])
def test_a_truncated_remote_file_is_reported_as_damaged(web, files, tmp_path, name, length):
    (tmp_path / "short.tif").write_bytes((files / name).read_bytes()[:length])
    with pytest.raises(livingness.InputError, match=r"short\.tif: cannot read .* truncated or damaged"):
        score_url(web.url("short.tif"))


def test_missing_and_forbidden_files_have_distinct_errors(web_server):
    with pytest.raises(livingness.InputError, match=r"there is no file http://\S+/none\.tif\.$"):
        score_url(web_server.url("none.tif"))
    with pytest.raises(livingness.InputError, match=r"tiled\.tif cannot be reached \(HTTP 403 Forbidden\)"):
        score_url(web_server.url("tiled.tif") + "0")


def test_no_token_or_password_reaches_the_store_or_the_terminal(web_server, tmp_path):
    raster, zones = (web_server.url(name).replace("://", "://me:Secret@") for name in ("tiled.tif", "zones.shp"))
    process = run_cli("run", write_job(tmp_path, input=raster, zones={"path": zones}), "--json")
    assert process.returncode == 0, process.stderr
    assert "Secret" not in process.stdout + process.stderr
    stored = [path.read_bytes() for path in (tmp_path / "out.zarr").rglob("zarr.json")]
    assert stored and not any(b"Secret" in data for data in stored)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:pw@example.org/a.tif?sig=x%2F&y=1: no", "https://example.org/a.tif: no"),
        ("https://example.org/night lights.tif?sig=x", "https://example.org/night lights.tif"),
        ("s3://KEY:se/cr+et@bucket/a.tif", "s3://bucket/a.tif"),
        ("http://example.org:80/@me/a.tif", "http://example.org:80/@me/a.tif"),
        ("s3://bucket/h0?v05.tif", "s3://bucket/h0?v05.tif"),
    ],
)
def test_redaction_removes_only_secrets(text, expected):
    assert redact_text(text) == expected


def test_a_last_strip_with_an_overlong_byte_count_reads_as_from_disk(web, tmp_path):
    path = write_raster(tmp_path / "sloppy.tif", IMAGE, blockysize=48)
    true, claimed = (np.array([48, 48, rows], "<u2") * (160 * 4) for rows in (32, 48))
    assert path.read_bytes().count(true.tobytes()) == 1
    path.write_bytes(path.read_bytes().replace(true.tobytes(), claimed.tobytes()))
    assert score_url(web.url("sloppy.tif")) == score_url(path) == get_expected_scores("")


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize(("driver", "name"), [("AAIGrid", "a.asc"), ("ENVI", "a.img"), ("GTiff", "a.tif")])
def test_remote_sidecars_and_text_formats_read_as_from_a_disk(web, files, tmp_path, driver, name, has_ranges):
    options = {"profile": "baseline", "tfw": True} if driver == "GTiff" else {}
    with rasterio.Env(GDAL_PAM_ENABLED=False):
        rasterio.shutil.copy(files / "tiled.tif", tmp_path / name, driver=driver, **options)
    web.ranges = has_ranges
    keys = {"crs": "EPSG:4326", "bbox": [10, 49.68, 10.32, 50]}
    assert score_url(web.url(name), **keys) == get_scores(livingness.score(IMAGE[:32, :32]))
