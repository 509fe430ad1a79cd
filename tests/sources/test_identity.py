"""An input is identified by what decides its pixels, and no secret or absolute path reaches a store."""

import base64
import os
import shutil
import time
from email.utils import formatdate

import numpy as np
import pytest
import rasterio.shutil

import livingness
from livingness import InputError
from livingness.errors import encode_query
from livingness.filesystem import identity, retry
from livingness.sources.gdal import GdalReader
from tests.support.helpers import make_test_image, run_cli, write_job, write_raster
from tests.support.services import (
    FileServer,
    web,  # noqa: F401
)

# ruff: noqa: F811 (fixtures are imported)
IMAGE, OTHER_IMAGE = make_test_image(47), make_test_image(48)


def run_job(directory, source, **sections):
    return livingness.run({"input": source, "output": directory / "out.zarr"} | sections)


def read_store_bytes(path):
    return b"".join(
        str(each.relative_to(path)).encode() + each.read_bytes() for each in path.rglob("*") if each.is_file()
    )


@pytest.mark.parametrize("max_hashed_bytes", [0, 1 << 20])
def test_another_file_with_the_same_name_size_and_time_is_refused(tmp_path, monkeypatch, max_hashed_bytes):
    monkeypatch.setattr(identity, "MAX_FULLY_HASHED_BYTES", max_hashed_bytes)
    os.utime(write_raster(tmp_path / "a.tif", IMAGE), (1e9, 1e9))
    run_job(tmp_path, tmp_path / "a.tif")
    os.utime(write_raster(tmp_path / "a.tif", OTHER_IMAGE), (1e9, 1e9))
    with pytest.raises(InputError, match=r"a\.tif has been modified"):
        run_job(tmp_path, tmp_path / "a.tif")


def test_a_copied_project_is_finished_and_statistics_change_nothing(tmp_path, caplog):
    (tmp_path / "a").mkdir()
    write_raster(tmp_path / "a/in.tif", IMAGE)
    livingness.run(write_job(tmp_path / "a", input="in.tif"))
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    with rasterio.open(tmp_path / "b/in.tif") as file:
        file.stats()
    assert (tmp_path / "b/in.tif.aux.xml").exists()
    with caplog.at_level("INFO", "livingness"):
        livingness.run(tmp_path / "b/job.yaml")
    assert "nothing to compute" in caplog.text


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ('<PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand>', "nodata has changed"),
        ('<PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand>', "scale has changed"),
        ("<GeoTransform>0, 2, 0, 9, 0, -2</GeoTransform>", "geotransform has changed"),
        ("<SRS>EPSG:3857</SRS>", "CRS has changed"),
    ],
)
def test_a_change_through_aux_xml_is_refused(tmp_path, element, message):
    run_job(tmp_path, write_raster(tmp_path / "a.tif", IMAGE))
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{element}</PAMDataset>")
    with pytest.raises(InputError, match=message):
        run_job(tmp_path, tmp_path / "a.tif")


@pytest.mark.parametrize("access", ["local", "remote"])
def test_a_replaced_member_of_a_nested_vrt_is_refused(tmp_path, web, access):
    rasterio.shutil.copy(write_raster(tmp_path / "member.tif", IMAGE), tmp_path / "inner.vrt", driver="VRT")
    (tmp_path / "outer.vrt").write_text((tmp_path / "inner.vrt").read_text().replace("member.tif", "inner.vrt"))
    source = tmp_path / "outer.vrt" if access == "local" else web.url("outer.vrt")
    run_job(tmp_path, source)
    write_raster(tmp_path / "member.tif", OTHER_IMAGE)
    with pytest.raises(InputError, match=r"member\.tif has been modified"):
        run_job(tmp_path, source)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_query_that_picks_another_file_is_refused_without_an_etag(tmp_path, web, has_ranges):
    web.has_etag, web.ranges = False, has_ranges
    write_raster(tmp_path / "a.tif", IMAGE)
    for web.query in ("token=1", "token=2"):
        assert run_job(tmp_path, web.url("a.tif")).LR == livingness.score(IMAGE).LR
    web.query = "year=2020"
    write_raster(tmp_path / "a.tif", OTHER_IMAGE)
    with pytest.raises(InputError, match=r"a\.tif has been modified"):
        run_job(tmp_path, web.url("a.tif"))


def test_score_notices_a_file_that_changes_while_it_is_read(tmp_path, monkeypatch):
    path, read = write_raster(tmp_path / "a.tif", IMAGE), GdalReader.read

    def read_and_modify(self, *arguments):
        valid = read(self, *arguments)
        write_raster(path, OTHER_IMAGE)
        return valid

    monkeypatch.setattr(GdalReader, "read", read_and_modify)
    with pytest.raises(InputError, match=r"a\.tif changed during the run"):
        livingness.score(path)


def test_a_zone_store_is_identified_by_its_substructures(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE)
    cities_job, zones = {"input": path, "output": tmp_path / "cities.zarr"}, {"store": tmp_path / "cities.zarr"}
    cities = livingness.run(cities_job)
    expected = run_job(tmp_path, path, zones=zones).to_dict()
    cities.upwrite()
    assert run_job(tmp_path, path, zones=zones).to_dict() == expected
    livingness.run(cities_job | {"tiles": {"size": 32}}, overwrite=True)
    assert run_job(tmp_path, path, zones=zones).to_dict() == expected
    livingness.run(cities_job | {"input": write_raster(tmp_path / "b.tif", np.fliplr(IMAGE))}, overwrite=True)
    with pytest.raises(InputError, match="has been modified"):
        run_job(tmp_path, path, zones=zones)


@pytest.mark.parametrize("query", ["sig=Secret" + "x" * 200, "name=it's&sig=Secret", 'a=b "c"&sig=Secret'])
def test_no_signature_reaches_the_store_or_the_terminal(tmp_path, web, query):
    write_raster(tmp_path / "a.tif", IMAGE)
    base_url = web.url("a.tif")
    web.query = encode_query(f"{base_url}?{query}").partition("?")[2]
    job_path = write_job(tmp_path, input="{url}", series={"url": [f"{base_url}?{query}"]})
    processes = [run_cli("run", job_path), run_cli("score", f"{base_url}?{query}", f"{base_url}x?{query}")]
    assert [process.returncode for process in processes] == [0, 2]
    assert not any("Secret" in process.stdout + process.stderr for process in processes)
    assert b"Secret" not in read_store_bytes(tmp_path / "out.zarr")


def test_a_store_holds_no_absolute_path(tmp_path):
    paths = [str(write_raster(tmp_path / f"{year}.tif", IMAGE)) for year in (2012, 2020)]
    result = run_job(tmp_path, {"path": "{file}", "mask": {"path": paths[0], "min": 0}}, series={"file": paths})
    assert list(result.steps) == ["2012.tif", "2020.tif"]
    assert result.steps["2020.tif"].store.attrs["job"]["input"]["path"] == ["../../../2020.tif"]
    assert tmp_path.name.encode() not in read_store_bytes(tmp_path / "out.zarr")


def test_http_uses_proxy_variables_and_netrc(tmp_path, web, monkeypatch):
    write_raster(tmp_path / "a.tif", IMAGE)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user password secret\n")
    web.authorization = f"Basic {base64.b64encode(b'user:secret').decode()}"
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", web.url(""))
    monkeypatch.setenv("no_proxy", "")
    with FileServer(tmp_path / "empty") as origin:  # It accepts no connection, so only the proxy can answer.
        assert livingness.score(origin.url("a.tif")).LR == livingness.score(IMAGE).LR


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_sets_the_delay(tmp_path, web, monkeypatch, is_date):
    write_raster(tmp_path / "a.tif", IMAGE)
    web.retry_after = formatdate(time.time() + 90, usegmt=True) if is_date else "90"
    delays, get_delay = [], retry._get_delay
    monkeypatch.setattr(retry, "_get_delay", lambda state: delays.append(get_delay(state)) or 0)
    web.fault = lambda *request: None if delays else 429
    assert livingness.score(web.url("a.tif")).LR == livingness.score(IMAGE).LR
    assert len(delays) == 1 and 30 < delays[0] <= 90
