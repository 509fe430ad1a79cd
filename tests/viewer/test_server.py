import json
import os
import shutil
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import shapely
from rasterio.transform import Affine

import livingness
from livingness.analyses import pyramid
from livingness.rendering.colormaps import ColorScale
from livingness.store import schema
from tests.support.helpers import CLI_COMMAND, write_raster
from tests.support.reference import Reference
from tests.support.services import list_listening_hosts, prefix, s3, web  # noqa: F401
from tests.viewer.client import IMAGE, fetch_json, fetch_tile, run_image, send_request

# ruff: noqa: F811 (fixtures are imported)

WHOLE_VIEW = "-1,-1,301,521,0.1"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run_image(tmp_path_factory.mktemp("viewer"))


@pytest.fixture(scope="module")
def viewer(result):
    with result.explore() as viewer:
        yield viewer


def test_level_tiles_are_the_pixels_at_full_resolution_and_keep_the_lit_area_below(viewer):
    depth = Reference(IMAGE).depth
    mosaic = np.block([[fetch_tile(viewer, "levels", 0, x, y) for x in range(-1, 3)] for y in range(2)])
    np.testing.assert_array_equal(mosaic, np.pad(depth, ((0, 212), (256, 248)), constant_values=255))
    for zoom in (-2, -3):
        cells = fetch_tile(viewer, "levels", zoom, 0, 0)
        assert (cells[cells < 255] > 0).mean() == pytest.approx((depth > 0).mean(), abs=0.01)


def test_a_click_gives_the_chain_and_the_outline_covers_exactly_its_pixels(result, viewer):
    row, col = np.argwhere(result.depth.values == result.I)[0]
    chain = fetch_json(viewer, "pixel", row=row + 0.4, col=col - 0.4, resolution=1, overlays="")["chain"]
    expected = result.chain_at_pixel(row, col)
    assert [entry["id"] for entry in chain] == expected.index.tolist()
    assert dict(chain[0]["figures"])["LR"] == f"{expected['LR'].iloc[0]:,}"
    rings = shapely.from_geojson(
        json.dumps(fetch_json(viewer, "outline", id=chain[0]["id"], view=WHOLE_VIEW)["geometry"])
    )
    rows, cols = np.indices(IMAGE.shape)
    is_inside = np.logical_xor.reduce([shapely.contains_xy(ring, cols, rows) for ring in rings.geoms])
    np.testing.assert_array_equal(
        np.argwhere(is_inside) - np.argwhere(is_inside).min(0), np.argwhere(result.mask(chain[0]["id"]).values)
    )


@pytest.mark.parametrize(
    "text",
    [
        "12.005 48.995",
        "48.995, 12.005",
        "48.995°N, 12.005°E",
        "12.005E 48.995N",
        "48°59'42\"N 12°0'18\"E",
        "row 100, column 200",
    ],
)
def test_search_finds_coordinates_as_users_type_them(viewer, text):
    (match,) = fetch_json(viewer, "search", text=text)["matches"]
    assert match["position"] == pytest.approx([100, 200])


def test_search_finds_ids_and_names(viewer):
    assert fetch_json(viewer, "search", text="#7")["matches"][0]["id"] == 7
    assert fetch_json(viewer, "search", text="GERMANY")["matches"][0]["title"] == "Germany"
    assert fetch_json(viewer, "search", text="99999999")["matches"] == []


def test_requests_need_the_token_and_a_loopback_host(viewer):
    parts = urlsplit(viewer.url)
    origin = f"http://{parts.netloc}"
    assert send_request(viewer.url, Host="localhost:1234")[0] == 200
    for host in ("maps.example", "127.0.0.1.example:80", "localhost@maps.example"):
        assert send_request(viewer.url, Host=host)[0] == 403
    for path in ("/", "/api/store", f"{parts.path[:-2]}/api/store", "/%C3%A9"):
        status, body = send_request(origin + path)
        assert status == 403
        assert parts.path[1:-1].encode() not in body
    for path in ("../out.zarr/zarr.json", "%2e%2e/server.py", "session.py", "zarr.json"):
        assert send_request(viewer.url + path)[0] in (403, 404)


def test_invalid_parameters_get_a_message(viewer):
    assert "no step" in fetch_json(viewer, "step", 400, step="../..")["error"]
    assert "no layer" in fetch_json(viewer, "legend", 400, layer="x")["error"]
    assert "no substructure 0" in fetch_json(viewer, "substructure", 400, id=0)["error"]
    assert "row" in fetch_json(viewer, "position", 400, row="nan", col=1)["error"]
    assert send_request(f"{viewer.url}tiles/levels/-99/0/0.png")[0] == 400


def test_a_port_in_use_is_named(result):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(livingness.InputError, match=f"Port {port} is in use"):
            result.explore(port=port)


def test_a_replaced_store_is_reported_even_for_cached_chunks(tmp_path):
    with run_image(tmp_path, IMAGE[:90, :90]).explore() as viewer:
        fetch_tile(viewer, "levels", 0, 0, 0)
        livingness.run(
            {"input": {"path": tmp_path / "image.tif", "cap": 1}, "output": tmp_path / "out.zarr"}, overwrite=True
        )
        assert "replaced" in fetch_json(viewer, "status", 410)["error"]
        assert send_request(f"{viewer.url}tiles/levels/0/0/0.png")[0] == 410


def test_source_has_full_resolution_only_while_the_input_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "MAX_OVERVIEW_SIDE", 100)
    result = run_image(tmp_path)
    scale = ColorScale.from_pixel_values(result.store.read_columns("overview", "light")["light"])
    with result.explore() as viewer:
        np.testing.assert_array_equal(fetch_tile(viewer, "source", 0, 1, 0), scale.to_shades(IMAGE[:256, 256:512]))
        assert fetch_json(viewer, "legend", layer="source")["note"] == ""
        is_bright = fetch_tile(viewer, "source", -2, 0, 0)[:75, :130] > scale.to_shades(np.array([result.mean]))
        assert is_bright.mean() == pytest.approx((result.mean < IMAGE).mean(), abs=0.01)
    write_raster(tmp_path / "image.tif", IMAGE[::-1])
    with result.explore() as viewer:
        note = fetch_json(viewer, "legend", layer="source")["note"]
        assert "cells of 6 pixels" in note
        assert "image.tif has been modified" in note
        assert fetch_tile(viewer, "source", 0, 1, 0).all()


def test_an_input_on_another_server_is_not_requested(tmp_path, web, monkeypatch):
    monkeypatch.setattr(schema, "MAX_OVERVIEW_SIDE", 30)
    write_raster(tmp_path / "a.tif", IMAGE[:90, :90])
    with livingness.run({"input": web.url("a.tif"), "output": tmp_path / "out.zarr"}).explore() as viewer:
        assert "another server" in fetch_json(viewer, "legend", layer="source")["note"]


def test_a_read_only_store_gets_its_pyramid_in_memory(tmp_path, web, monkeypatch, caplog):
    monkeypatch.setattr(pyramid, "MAX_LEVEL_CELLS", 10_000)  # The level of factor 2 is then computed for each tile.
    run_image(tmp_path)
    with livingness.open(web.url("out.zarr")).explore() as viewer:
        assert [(fetch_tile(viewer, "levels", zoom, 0, 0) < 255).sum() for zoom in (-1, -2)] == [150 * 256, 75 * 130]
    assert "stays in memory" in caplog.text


def test_a_south_up_grid_is_flipped_and_a_step_on_another_grid_is_resampled(tmp_path):
    write_raster(tmp_path / "fine.tif", IMAGE[:200, :200], Affine(0.01, 0, 10, 0, 0.01, 48))
    write_raster(tmp_path / "coarse.tif", IMAGE[:100, :100], Affine(0.02, 0, 10, 0, -0.02, 50))
    job = {"input": tmp_path / "{name}.tif", "series": {"name": ["fine", "coarse"]}, "output": tmp_path / "s.zarr"}
    result = livingness.run(job)
    fine, coarse = (step.depth.values for step in result.steps.values())
    with result.explore() as viewer:
        np.testing.assert_array_equal(fetch_tile(viewer, "levels", 0, 0, -1, "fine")[56:, :200], fine[::-1])
        np.testing.assert_array_equal(
            fetch_tile(viewer, "levels", 0, 0, -1, "coarse")[56:, :200], coarse.repeat(2, 0).repeat(2, 1)
        )


def test_analyses_that_run_while_the_viewer_is_open_are_listed_and_drawn(tmp_path):
    result = run_image(tmp_path, IMAGE[:150, :150], zones={"cell": 75})
    with result.explore() as viewer:
        assert [layer["name"] for layer in fetch_json(viewer, "step")["layers"]] == [
            "levels",
            "source",
            "grid",
            "local",
        ]
        assert fetch_tile(viewer, "local", 0, 0, 0)[:150, :150].all()
        livingness.open(tmp_path / "out.zarr").upwrite()
        assert [layer["name"] for layer in fetch_json(viewer, "step")["overlays"]] == [
            "countries",
            "ellipses",
            "signatures",
        ]
        for name, count in (("ellipses", result.S), ("signatures", result.D - 1)):
            assert len(fetch_json(viewer, "features", layer=name, view=WHOLE_VIEW)["geometries"]) == count


@pytest.mark.parametrize(
    "image",
    [np.array([[np.nan] * 3, [1, 2, np.nan]]), np.ones((300, 3)), IMAGE[:60, :60]],
    ids=["nodata", "flat", "scored"],
)
def test_every_layer_of_an_array_without_a_crs_is_served(image):
    with livingness.score(image, detail=True).explore() as viewer:
        assert viewer.url in viewer._repr_html_()
        for layer in fetch_json(viewer, "step")["layers"]:
            assert fetch_tile(viewer, layer["name"], -1, 0, 0).shape == (256, 256)
            assert fetch_json(viewer, "legend", layer=layer["name"])["labels"]
        assert fetch_json(viewer, "position", row=1, col=2) == {"text": "row 1, column 2", "meters": None}
        assert fetch_json(viewer, "pixel", row=1, col=2, resolution=1, overlays="")["pixel"].startswith(
            "Row 1, column 2"
        )


@pytest.mark.slow
def test_an_s3_store_is_viewed_and_gains_its_pyramid(result, prefix, s3):
    result.pyramid()
    source = result.store.directory.get_path()
    expected = result.store.read_columns("pyramid/4", "depth")["depth"]
    remote = livingness.run({"input": os.path.join(os.path.dirname(source), "image.tif"), "output": f"{prefix}/a.zarr"})
    with remote.explore() as viewer:
        np.testing.assert_array_equal(fetch_tile(viewer, "levels", -2, 0, 0)[:75, :130], expected)
        assert fetch_json(viewer, "status") == {}
    assert "multiscales" in livingness.open(f"{prefix}/a.zarr").store.attrs


@pytest.mark.slow
def test_the_command_prints_its_url_and_keeps_the_token_off_the_browser_command_line(result, tmp_path):
    result.pyramid()
    environment = os.environ | {"BROWSER": f"{shutil.which('echo')} %s"}
    command = [*CLI_COMMAND, "view", result.store.directory.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url, browser_url = (process.stdout.readline().strip() for _ in range(2))
            assert b"<title>" in send_request(url)[1]
            assert list_listening_hosts(psutil.Process(process.pid)) == {"127.0.0.1"}
            assert urlsplit(url).path[1:-1] not in browser_url
            assert url.encode() in send_request(browser_url)[1]
            assert os.stat(os.path.dirname(urlsplit(browser_url).path)).st_mode & 0o077 == 0
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
