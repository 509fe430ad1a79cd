"""Lines: their storage as concatenated vertices and the index at which each line ends, and their sampling."""

import numpy as np
import shapely

from livingness.geo.georeference import Georeference
from livingness.store.arrays import ArraySpec
from livingness.store.reader import Store


def create_polyline_arrays(
    georef: Georeference, paths: list[np.ndarray], dimension: str, prefix: str = ""
) -> dict[str, ArraySpec]:
    """Return the arrays `stop`, `x` and `y`, with `prefix`, for `paths` of two or more (row, column) vertices."""
    x, y = georef.to_xy(*np.concatenate([np.empty((0, 2)), *paths]).T)
    stop = np.cumsum([len(path) for path in paths], dtype=np.int64)
    return {
        f"{prefix}stop": ArraySpec.from_values((dimension,), stop, "where its vertices end"),
        f"{prefix}x": ArraySpec.from_values(("vertex",), x, "x of the vertex"),
        f"{prefix}y": ArraySpec.from_values(("vertex",), y, "y of the vertex"),
    }


def read_polylines(store: Store, group: str, prefix: str = "") -> np.ndarray:
    """Return the lines that `create_polyline_arrays` describes, as shapely objects in the raster's CRS."""
    stop, x, y = store.read_columns(group, *(prefix + name for name in ("stop", "x", "y"))).values()
    line_by_vertex = np.repeat(np.arange(len(stop)), np.diff(stop, prepend=0))
    return shapely.linestrings(x, y, indices=line_by_vertex) if len(x) else np.empty(0, object)


def interpolate_segments(starts: np.ndarray, ends: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the midpoints of `counts` equal parts of each segment, and the index of each midpoint's segment."""
    segments = np.repeat(np.arange(len(starts)), counts)
    fractions = (np.arange(len(segments)) - (np.cumsum(counts) - counts)[segments] + 0.5) / counts[segments]
    return starts[segments] + fractions[:, None] * (ends - starts)[segments], segments
