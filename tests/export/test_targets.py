"""An export writes exactly its target, in full or not at all, and never replaces a file of the job."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import geopandas
import pytest
import rasterio.shutil
import shapely

import livingness
from livingness import InputError
from tests.export.cases import IMAGE, run_series_job
from tests.support.helpers import ROOT, make_test_image, write_raster

SUFFIXES = (".tif", ".png", ".gpkg", ".geojson", ".shp", ".parquet", ".csv", ".xlsx", ".gexf", ".graphml")


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def assert_protected(result, path, message="is an input of the job"):
    original = read_directory(path.parent)
    with pytest.raises(InputError, match=message):
        (result.report if path.suffix == ".html" else result.export)(path, overwrite=True)
    assert read_directory(path.parent) == original


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project that was moved after its run. Its input is a nested VRT whose member is a symbolic link."""
    directory = tmp_path_factory.mktemp("projects") / "original"
    (directory / "data").mkdir(parents=True)
    write_raster(directory / "data/real.tif", IMAGE)
    (directory / "member.tif").symlink_to("data/real.tif")
    rasterio.shutil.copy(directory / "member.tif", directory / "inner.vrt", driver="VRT")
    (directory / "outer.vrt").write_text((directory / "inner.vrt").read_text().replace("member.tif", "inner.vrt"))
    write_raster(directory / "mask-1.tif", IMAGE * 0 + 1, compress="deflate")
    frame = geopandas.GeoDataFrame({"name": ["a"]}, geometry=[shapely.box(10, 49.1, 11.1, 50)], crs=4326)
    frame.to_file(directory / "zones.shp")
    frame.to_file(directory / "clip.gpkg")
    mask = {"path": directory / "mask-*.tif", "min": 1}
    source = {"path": directory / "outer.vrt", "mask": mask, "clip": directory / "clip.gpkg"}
    livingness.run({"input": source, "zones": {"path": directory / "zones.shp"}, "output": directory / "out.zarr"})
    return directory.rename(directory.with_name("moved"))


@pytest.mark.parametrize("name", ["data/real.tif", "member.tif", "mask-1.tif", "zones.shp", "zones.SHP", "clip.gpkg"])
def test_overwrite_refuses_each_input(project, name):
    assert_protected(livingness.open(project / "out.zarr"), project / name)


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize(("source", "name"), [("data/real.tif", "a.html"), ("zones.shx", "a.csv")])
def test_overwrite_refuses_link_to_input(project, tmp_path, create_link, source, name):
    create_link(project / source, tmp_path / name)
    assert_protected(livingness.open(project / "out.zarr"), tmp_path / name)


def test_overwrite_refuses_link_to_store_file(project, tmp_path):
    (tmp_path / "a.csv").symlink_to(project / "out.zarr/zarr.json")
    assert_protected(livingness.open(project / "out.zarr"), tmp_path / "a.csv", "file of the store")


def test_overwrite_refuses_input_after_store_moved_alone(project, tmp_path):
    result = livingness.open(shutil.copytree(project / "out.zarr", tmp_path / "out.zarr"))
    assert_protected(result, project / "mask-1.tif")


@pytest.mark.parametrize(
    ("name", "content"), [("mask-2.tif", None), ("maps/zones.shp", "zones"), ("out.zarr/a.csv", None)]
)
def test_overwrite_replaces_earlier_export_that_resembles_an_input(project, name, content):
    result = livingness.open(project / "out.zarr")
    os.utime(result.export(project / name, content), (0, 0))
    assert result.export(project / name, content, overwrite=True).stat().st_mtime > 0


def test_overwrite_refuses_input_of_any_step(tmp_path):
    result = run_series_job(tmp_path)
    write_raster(tmp_path / "2003.tif", make_test_image(5, (20, 20)))
    assert_protected(result.steps["2001"], tmp_path / "2003.tif")
    (tmp_path / "a.csv").symlink_to("2002.tif")
    assert_protected(result, tmp_path / "a.csv")


def test_overwrite_refuses_input_of_in_memory_result(tmp_path):
    path = write_raster(tmp_path / "in.tif", IMAGE)
    assert_protected(livingness.score(path, detail=True), path)


def test_overwrite_refuses_input_of_moved_format_1_store(tmp_path):
    with tarfile.open(ROOT / "tests/store/format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    metadata_path = tmp_path / "format1.zarr/zarr.json"
    document = json.loads(metadata_path.read_text())
    job = document["attributes"]["job"]
    job["input"]["path"], job["output"]["path"] = ["/former/project/in.tif"], "/former/project/format1.zarr"
    metadata_path.write_text(json.dumps(document))
    assert_protected(livingness.open(metadata_path.parent), write_raster(tmp_path / "in.tif", IMAGE))


def test_zone_shapes_are_found_after_project_moved(tmp_path):
    (directory := tmp_path / "original").mkdir()
    job = {"input": write_raster(directory / "in.tif", IMAGE)}
    livingness.run(job | {"output": directory / "cities.zarr"})
    zones = {"store": directory / "cities.zarr", "min_area": 20}
    expected = livingness.run(job | {"zones": zones, "series": {"floor": [0]}, "output": directory / "out.zarr"}).zones
    moved = livingness.open(directory.rename(tmp_path / "moved") / "out.zarr")
    assert moved.zones.geometry.tolist() == expected.geometry.tolist() != []


@pytest.mark.parametrize(
    ("directory_name", "stem"),
    [("maps", "new!a;b?c#d%20"), ("a.zip!b;c?\t", "a"), ("s3:x", "é\\ '\""), ("\udcff", "\udcfe")],
)
def test_special_characters_name_exactly_the_target(project, tmp_path, monkeypatch, directory_name, stem):
    monkeypatch.chdir(tmp_path)
    result = livingness.open(project / "out.zarr")
    for suffix in SUFFIXES:
        result.export(Path(directory_name, stem + suffix))
    expected = {Path(directory_name, stem + suffix) for suffix in (*SUFFIXES, ".shx", ".dbf", ".prj", ".cpg")}
    assert set(Path().rglob("*")) == {Path(directory_name), *expected}
    assert len(geopandas.read_file(shutil.copy(Path(directory_name, f"{stem}.gpkg"), "copy.gpkg"))) == result.S


def test_upper_case_shapefile_suffix_is_kept(project, tmp_path):
    result = livingness.open(project / "out.zarr")
    assert len(geopandas.read_file(result.export(tmp_path / "A.SHP"))) == result.S
    assert {path.name for path in tmp_path.iterdir()} == {"A.SHP", "A.shx", "A.dbf", "A.prj", "A.cpg"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["rlimit", "tmpfs"])
def test_full_disk_is_reported_and_keeps_the_old_target(tmp_path, mode):
    store = tmp_path / "out.zarr"
    livingness.run({"input": write_raster(tmp_path / "in.tif", make_test_image(3, (40, 600))), "output": store})
    (directory := tmp_path / "disk").mkdir()
    prefix = []
    if mode == "tmpfs":
        prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', directory]
        if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
            pytest.skip("cannot mount a tmpfs in a private namespace")
    arguments = [sys.executable, Path(__file__).with_name("disk_sweep.py"), store, directory, mode, "3", *SUFFIXES]
    output = subprocess.run([*prefix, *arguments], stdout=subprocess.PIPE, check=True).stdout
    trials = [json.loads(line) for line in output.splitlines()]
    assert [trial for trial in trials if not trial["is_correct"]] == []
    assert [trial for trial in trials if trial["error"] and "the disk is full" not in trial["error"]] == []
    assert len({(trial["suffix"], trial["error"] is None) for trial in trials}) == 2 * len(SUFFIXES)
