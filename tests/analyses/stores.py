"""Builders of small stores for the analyses' tests."""

import numpy as np

import livingness
from tests.support.helpers import DEGREE_TRANSFORM, write_raster


def create_store(directory, image, transform=DEGREE_TRANSFORM, crs="EPSG:4326", **output_keys):
    raster = write_raster(directory / "image.tif", image, transform, crs)
    return livingness.run({"input": raster, "output": {"path": directory / "out.zarr", **output_keys}}).store


def add_small_squares(image):
    """Add squares with heavy-tailed sizes along the top edge, which make any root decomposable."""
    image = image.astype(np.float32)
    for index, side in enumerate([1] * 24 + [2] * 6 + [4] * 2):
        image[2 : 2 + side, 2 + 6 * index : 2 + 6 * index + side] = image.max()
    return image
