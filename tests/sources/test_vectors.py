"""Zone files as users bring them."""

import json
import shutil
import zipfile

import geopandas
import pytest
import shapely

import livingness
from livingness import InputError
from tests.support.helpers import make_test_image, write_raster

IMAGE = make_test_image(49)
BOXES = [shapely.box(10, 49.1, 10.4, 50), shapely.box(10.4, 49.1, 11.1, 50)]
PIXEL_COUNTS = [3600, 6300]


def write_zones(path, names=("west", "east"), crs=4326, **options):
    path.parent.mkdir(exist_ok=True, parents=True)
    frame = geopandas.GeoDataFrame({"name": list(names)}, geometry=BOXES, crs=4326).to_crs(crs)
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_file(path, **options)
    return path


@pytest.fixture
def count_pixels(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE)
    return lambda **zones: livingness.score(path, detail=True, zones=zones).zones["valid_pixels"].to_dict()


def name_counts(*names):
    return dict(zip(names, PIXEL_COUNTS, strict=True))


def test_a_zip_may_hold_several_shapefiles_in_directories(tmp_path, count_pixels):
    for path, names in {"admin/level0": "ab", "admin/level1": "cd", "old/level1": "éf"}.items():
        write_zones(tmp_path / f"files/{path}.shp", names)
    path = shutil.make_archive(tmp_path / "zones", "zip", tmp_path / "files")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/admin/._level0.shp", "resource fork")
    assert count_pixels(path=path, layer="level0") == name_counts(*"ab")
    assert count_pixels(path=path, layer="old/level1") == name_counts(*"éf")
    with pytest.raises(InputError, match=r"layers (\S+/level\d(, )?){3}\. Choose one with zones\.layer"):
        count_pixels(path=path)


@pytest.mark.parametrize("feature_ids", [(9, 7), ("b", "a"), (0, 1)])
def test_geojson_feature_ids_name_zones(tmp_path, count_pixels, feature_ids):
    path = write_zones(tmp_path / "zones.geojson")
    document = json.loads(path.read_text())
    for feature, feature_id in zip(document["features"], feature_ids, strict=True):
        feature["id"] = feature_id
    path.write_text(json.dumps(document))
    assert count_pixels(path=path, id="id") == name_counts(*map(str, feature_ids))
    assert count_pixels(path=path) == name_counts("west", "east")


def test_zones_crs_serves_a_file_without_one(tmp_path, count_pixels):
    path = write_zones(tmp_path / "zones.shp", crs=3857)
    path.with_suffix(".prj").unlink()
    with pytest.raises(InputError, match=r"no CRS.*zones\.crs"):
        count_pixels(path=path)
    assert count_pixels(path=path, crs="EPSG:3857") == name_counts("west", "east")


@pytest.mark.parametrize("code_page", [None, "UTF-8", "System"])
@pytest.mark.parametrize(("encoding", "names"), [("gbk", ("北京", "上海")), ("cp1252", ("São", "Köln"))])
def test_a_name_is_never_garbled(tmp_path, count_pixels, encoding, names, code_page):
    path = write_zones(tmp_path / "zones.shp", names, encoding=encoding)
    assert count_pixels(path=path) == name_counts(*names)
    path.with_suffix(".cpg").write_text(code_page) if code_page else path.with_suffix(".cpg").unlink()
    with pytest.raises(InputError, match=r"zones\.encoding"):
        count_pixels(path=path)
    assert count_pixels(path=path, encoding=encoding) == name_counts(*names)
    assert livingness.score(tmp_path / "a.tif", clip=path).valid_pixels == IMAGE.size


def test_geojson_in_another_encoding_needs_the_key(tmp_path, count_pixels):
    path = write_zones(tmp_path / "zones.geojson", ("北京", "上海"))
    path.write_bytes(path.read_text().encode("gbk"))
    with pytest.raises(InputError, match=r"zones\.encoding"):
        count_pixels(path=path)
    assert count_pixels(path=path, encoding="gbk") == name_counts("北京", "上海")
    with pytest.raises(InputError, match="not a text encoding"):
        count_pixels(path=path, encoding="chinese-ish")


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "shp.zip", "parquet"])
def test_uri_characters_in_a_path_are_literal(tmp_path, count_pixels, suffix):
    write_zones(tmp_path / f"plain/zones.{suffix}")
    directory = (tmp_path / "plain").rename(tmp_path / "new!maps;2")
    for path in list(directory.iterdir()):
        path.rename(directory / f"a;b!{path.name}")
    assert count_pixels(path=directory / f"a;b!zones.{suffix}") == name_counts("west", "east")
