"""Decoding of map images, for assertions."""

import base64
import io

import numpy as np
from PIL import Image


def decode_map_image(image):
    """Return the RGBA pixels of a `MapImage`."""
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(image["url"].partition(",")[2]))).convert("RGBA"))
