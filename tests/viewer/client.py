"""Requests to a running viewer, and the stores that its tests share."""

import io
import json
import urllib.error
import urllib.request
from urllib.parse import urlencode

import numpy as np
from PIL import Image

import livingness
from tests.support.helpers import make_test_image, write_raster

IMAGE = make_test_image(3, (300, 520))


def run_image(directory, image=IMAGE, raster_options=None, **sections):
    raster = write_raster(directory / "image.tif", image, **raster_options or {})
    return livingness.run({"input": raster, "output": directory / "out.zarr"} | sections)


def send_request(url, **headers):
    """Return the status and the body of a GET request."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def fetch_json(viewer, endpoint, expected_status=200, **parameters):
    status, body = send_request(f"{viewer.url}api/{endpoint}?{urlencode(parameters)}")
    assert status == expected_status, body
    return json.loads(body)


def fetch_tile(viewer, layer, zoom, x, y, step=""):
    """Return the palette indices of a tile."""
    status, body = send_request(f"{viewer.url}tiles/{layer}/{zoom}/{x}/{y}.png?step={step}")
    assert status == 200, body
    return np.asarray(Image.open(io.BytesIO(body)))
