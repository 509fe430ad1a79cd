"""The EXIF orientation of photographs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from livingness.errors import LivingnessError
from livingness.filesystem.discovery import create_access_error
from livingness.filesystem.ranges import ByteSourceFile
from livingness.sources.archives import InputFile
from livingness.sources.band import Band, FileHandles, PixelReader
from livingness.sources.nodata import ValidMask
from livingness.tiles.grid import Window

ORIENTATION_TAG = 0x0112
_STEPS_BY_ORIENTATION = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}
"""The steps through the stored rows and columns. From orientation 5 on, the result is then transposed."""


@dataclass(frozen=True)
class OrientedReader:
    """Reads the image of `reader`, whose shape is `stored_shape`, as a viewer displays it."""

    reader: PixelReader
    stored_shape: tuple[int, int]
    orientation: int

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        (row_step, col_step), is_transposed = _STEPS_BY_ORIENTATION[self.orientation], self.orientation >= 5
        if is_transposed:
            window = Window(window.left, window.top, window.width, window.height)
        top = window.top if row_step > 0 else self.stored_shape[0] - window.bottom
        left = window.left if col_step > 0 else self.stored_shape[1] - window.right

        def orient(image: np.ndarray) -> np.ndarray:
            return image[::row_step, ::col_step].T if is_transposed else image[::row_step, ::col_step]

        values = np.empty(window.shape, out.dtype)
        valid = self.reader.read(Window(top, left, *window.shape), values, handles)
        out[:] = orient(values)
        return None if valid is None else np.ascontiguousarray(orient(valid))

    def describe(self) -> list[Any]:
        return [*self.reader.describe(), self.orientation]


def apply_exif_orientation(band: Band) -> Band:
    """Return `band` upright if it is a photograph. A georeferenced image is unchanged: its transform orients it."""
    file = getattr(band.reader, "file", None)
    orientation = _read_orientation(file) if file and not band.georef.has_position else None
    if orientation not in _STEPS_BY_ORIENTATION:
        return band
    band = replace(band, reader=OrientedReader(band.reader, band.georef.shape, orientation))
    if orientation < 5:
        return band
    georef = replace(band.georef, height=band.georef.width, width=band.georef.height)
    return replace(band, georef=georef, block_shape=band.block_shape[::-1])


def _read_orientation(file: InputFile) -> Any:
    """Only the header is read. `Image.open` would refuse a large image, so the format's own class opens it."""
    from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

    with _translate_read_errors(file):
        file_source = file.open_bytes()
    # Otherwise a failed request would be taken for a layout that Pillow does not know.
    source = file_source._replace(read=_translate_read_errors(file)(file_source.read))
    image_types: dict[bytes, Any] = {
        b"\xff\xd8": JpegImagePlugin.JpegImageFile,
        b"\x89P": PngImagePlugin.PngImageFile,
        b"II": TiffImagePlugin.TiffImageFile,
        b"MM": TiffImagePlugin.TiffImageFile,
        b"RI": WebPImagePlugin.WebPImageFile,
    }
    if image_type := image_types.get(source.read(0, 2)):
        with suppress(SyntaxError, OSError, ValueError):  # Pillow does not know every layout that GDAL reads.
            stream: Any = ByteSourceFile(source)
            # A PNG's own `getexif` decodes the whole image.
            return Image.Image.getexif(image_type(stream)).get(ORIENTATION_TAG)
    return None


@contextmanager
def _translate_read_errors(file: InputFile) -> Iterator[None]:
    try:
        yield
    except LivingnessError:
        raise
    except Exception as error:  # File systems share no base class for their errors.
        raise create_access_error(str(file), error) from None
