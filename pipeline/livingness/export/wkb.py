"""Encoding of geometries as an Arrow column of well-known binary (WKB)."""

from itertools import pairwise

import geoarrow.c
import geoarrow.types
import numpy as np
import pyarrow
import shapely

POINT_BATCH_SIZE = 1 << 18
"""Vertices per Arrow chunk. A binary array is limited to 2 GiB, and is copied as it grows."""
_MULTIPART_CONSTRUCTORS = {
    "MultiPoint": shapely.multipoints,
    "MultiLineString": shapely.multilinestrings,
    "MultiPolygon": shapely.multipolygons,
}
_encode_wkb = geoarrow.c.ScalarFunction("as_geoarrow", type=100001)  # GEOARROW_TYPE_WKB in geoarrow.h


def encode_geometries(geometry_type: str, geometries: np.ndarray) -> pyarrow.Array:
    """Encode Shapely `geometries`. A layer has one type, so single parts are promoted to a multi-part one."""
    if geometry_type in _MULTIPART_CONSTRUCTORS:
        part_type = shapely.GeometryType[geometry_type.removeprefix("Multi").upper()]
        is_single = shapely.get_type_id(geometries) == part_type
        geometries = geometries.copy()
        geometries[is_single] = _MULTIPART_CONSTRUCTORS[geometry_type](geometries[is_single, None])
    return pyarrow.array(shapely.to_wkb(geometries), pyarrow.binary())


def encode_ragged_array(geometry_type: str, vertices: np.ndarray, offsets: list[np.ndarray]) -> pyarrow.ChunkedArray:
    """Encode the `vertices` and `offsets` that `shapely.from_ragged_array` takes.

    Creating Shapely geometries first takes 15 times as long, and holds the GIL.
    """
    nested = pyarrow.FixedSizeListArray.from_arrays(vertices.reshape(-1), 2)
    for list_offsets in offsets:
        nested = pyarrow.ListArray.from_arrays(list_offsets, nested)
    vertex_offsets = offsets[0]
    for list_offsets in offsets[1:]:
        vertex_offsets = vertex_offsets[list_offsets]
    arrow_type = geoarrow.types.type_spec(
        encoding="geoarrow", geometry_type=geometry_type.lower(), coord_type="interleaved"
    ).to_pyarrow()
    geometries = arrow_type.wrap_array(nested.cast(arrow_type.storage_type))
    boundaries = np.unique(np.searchsorted(vertex_offsets, [*range(0, len(vertices), POINT_BATCH_SIZE), len(vertices)]))
    chunks = [
        pyarrow.array(_encode_wkb(geometries[start:stop])).view(pyarrow.binary())
        for start, stop in pairwise(boundaries)
    ]
    return pyarrow.chunked_array(chunks, pyarrow.binary())
