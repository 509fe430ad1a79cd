"""Checks that GDAL wrote a whole file. It drops the errors of the writes that it makes on closing one.

Each check reads headers and indexes only, and raises WriteError.
"""

import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import pyproj
import rasterio

from livingness.filesystem.atomic_write import WriteError

_SHAPEFILE_HEADER_BYTES, _SHAPEFILE_INDEX_ENTRY_BYTES = 100, 8


def validate_geotiff(path: Path) -> None:
    """Every block of the image and of its overviews must lie within the file."""
    file_size = path.stat().st_size
    with rasterio.open(path) as dataset:
        overview_count = len(dataset.overviews(1))
    for options in ({}, *({"overview_level": level} for level in range(overview_count))):
        with rasterio.open(path, **options) as dataset:
            for (row, col), _ in dataset.block_windows(1):  # Bands are interleaved by pixel, so they share blocks.
                offset, size = (
                    int(dataset.get_tag_item(f"BLOCK_{item}_{col}_{row}", "TIFF", bidx=1) or 0)
                    for item in ("OFFSET", "SIZE")
                )
                if not (offset and size and offset + size <= file_size):
                    raise WriteError(f"block ({row}, {col}) was not written")


def validate_shapefile(path: Path, feature_count: int, has_crs: bool) -> None:
    """Each part must have the size that its header and `feature_count` imply."""
    index_path, table_path = path.with_suffix(".shx"), path.with_suffix(".dbf")
    try:
        record_count, header_bytes, record_bytes = _unpack_header(table_path, "<4xIHH")
        expected_sizes = {
            path: 2 * _unpack_header(path, ">24xI")[0],
            index_path: _SHAPEFILE_HEADER_BYTES + feature_count * _SHAPEFILE_INDEX_ENTRY_BYTES,
            table_path: header_bytes + feature_count * record_bytes + 1,  # It ends with an end-of-file byte.
            path.with_suffix(".cpg"): len("UTF-8"),
        }
        is_complete = record_count == feature_count and all(
            part.stat().st_size == size for part, size in expected_sizes.items()
        )
        if has_crs:
            pyproj.CRS(path.with_suffix(".prj").read_text("utf-8"))
    except FileNotFoundError, struct.error, pyproj.exceptions.CRSError:
        is_complete = False
    if not is_complete:
        raise WriteError("a part of the Shapefile is truncated")


def _unpack_header(path: Path, layout: str) -> tuple[int, ...]:
    with path.open("rb") as file:
        return struct.unpack(layout, file.read(struct.calcsize(layout)))


def validate_geopackage(path: Path, feature_count: int) -> None:
    """SQLite rolls a failed transaction back, so the features and the spatial index are each whole or absent."""
    try:
        with closing(sqlite3.connect(path)) as database:
            counts = database.execute("SELECT feature_count FROM gpkg_ogr_contents").fetchall()
            indexes = database.execute("SELECT 1 FROM gpkg_extensions WHERE extension_name = 'gpkg_rtree_index'")
            is_complete = counts == [(feature_count,)] and bool(indexes.fetchall())
    except sqlite3.Error:
        is_complete = False
    if not is_complete:
        raise WriteError("the GeoPackage lacks features or its spatial index")
