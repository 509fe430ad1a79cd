"""One image in one file or array: the unit from which a mosaic is built."""

from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np

from livingness.geo.georeference import Georeference
from livingness.sources.archives import InputFile
from livingness.sources.nodata import Validity, ValidMask
from livingness.tiles.grid import Window


class FileHandles(ExitStack):
    """The open files of one task. `by_key` caches them for the readers."""

    def __init__(self) -> None:
        super().__init__()
        self.by_key: dict[str, Any] = {}
        self.preloaded: dict[str, tuple[Window, np.ndarray]] = {}
        """By `ArrayReader.key`, a window of a Dask array and its computed pixels."""

    def close(self) -> None:
        super().close()
        self.by_key.clear()


class PixelReader(Protocol):
    """Reads the stored values of a band. It is pickled to workers, so it holds no open file."""

    def read(self, window: Window, out: np.ndarray, handles: FileHandles) -> ValidMask:
        """Fill `out` with the stored values in `window`, and return the valid pixels, which may include NaNs."""

    def describe(self) -> list[Any]:
        """Return, as JSON values, what decides the pixels besides the files' content and the band's fields."""


class DateBand(NamedTuple):
    """The fields in which the bands of one time axis differ."""

    date: str
    reader: PixelReader
    date_block: int | None


@dataclass(frozen=True)
class Band:
    """A reader with the description of its pixels. A physical value is `stored * scale + offset`."""

    name: str
    reader: PixelReader
    georef: Georeference
    dtype: np.dtype
    validity: Validity
    scale: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)
    units: str = ""
    block_shape: tuple[int, int] = (1, 1)
    """The rows and columns of the unit of decoding."""
    is_sequential: bool = False
    """Whether it can only be decoded in order, from the first row."""
    files: tuple[str, ...] = ()
    """The URL of every file that it reads."""
    unverified_files: tuple[InputFile, ...] = ()
    """The compressed files whose checksums reading does not check."""
    selected_path: str = ""
    """The archive member and the variable, if any."""
    date: str | None = None
    is_color: bool = False
    block_top: int = 0
    """A row at which a block begins."""
    date_block: int | None = None
    """Set if the unit of decoding spans several dates: its index along the time axis."""
    date_bands: tuple[DateBand, ...] = ()
    """If a composite selects dates of a time axis: each of those, which otherwise share this band's fields."""
