"""Encoding of arrays as images for embedding in HTML."""

import base64
import io
from typing import Any, TypedDict

import numpy as np
from PIL import Image

from livingness.rendering.viewport import Viewport

_WEBP_OPTIONS: tuple[dict[str, Any], ...] = (
    {"lossless": True, "quality": 0, "method": 1},
    *({"quality": quality, "method": 2} for quality in (80, 40, 5)),
)
"""In order of decreasing quality."""


class MapImage(TypedDict):
    """An image that covers a raster with square cells of `cell_size` pixels. It is serialized as JSON."""

    url: str
    cell_size: int
    row_count: int
    column_count: int


def encode_data_url(data: bytes, image_subtype: str) -> str:
    """Return a base64 data URL of the media type `image/{image_subtype}`."""
    return f"data:image/{image_subtype};base64,{base64.b64encode(data).decode()}"


def encode_map_image(
    viewport: Viewport, indices: np.ndarray, palette: np.ndarray, cell_size: int, max_bytes: int = 900_000
) -> MapImage:
    """Encode `palette[indices]` as WebP, in screen orientation.

    Parameters
    ----------
    viewport
        Gives the direction of each axis on the screen.
    indices
        A palette index for each cell, in the raster's row and column order.
    palette
        RGBA colors, as an (n, 4) array of 8-bit values.
    cell_size
        The side of a cell, in raster pixels.
    max_bytes
        The encoding is lossless if that fits. Otherwise its quality is lowered until it fits or is at its minimum.
    """
    packed_palette = np.ascontiguousarray(palette, np.uint8).view(np.uint32)[:, 0]
    pixels = packed_palette[indices[:: viewport.row_direction, :: viewport.column_direction]]
    row_count, column_count = indices.shape
    image = Image.frombytes("RGBA", (column_count, row_count), pixels.tobytes())
    for options in _WEBP_OPTIONS:
        image.save(file := io.BytesIO(), "webp", **options)
        if file.tell() <= max_bytes:
            break
    url = encode_data_url(file.getvalue(), "webp")
    return MapImage(url=url, cell_size=cell_size, row_count=row_count, column_count=column_count)
