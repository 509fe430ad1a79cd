"""Streaming GeoPackage, Shapefile, GeoJSON and (Geo)Parquet writers."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

import pandas
import pyarrow
import pyarrow.parquet
import pydantic
import pyogrio
import pyproj
import shapely

from livingness.concurrency import PREFETCH_BATCH_COUNT, map_with_prefetch
from livingness.errors import InputError
from livingness.export import wkb
from livingness.export.completeness import validate_geopackage, validate_shapefile
from livingness.filesystem.atomic_write import WriteError
from livingness.geo.antimeridian import to_lonlat_geometries
from livingness.query.tables import TableStream, drop_geometry

FEATURE_BATCH_SIZE = 1 << 13
GDAL_BATCH_SIZE = 1 << 15
MAX_SHAPEFILE_BYTES = 2**31 - 1
SHAPEFILE_FIELD_NAMES = {
    "ground_area": "ground_km2",
    "cov_row_col": "cov_rowcol",
    "decomposable": "decomp",
    "figure_share": "fig_share",
    "valid_pixels": "valid_px",
}


@contextmanager
def _stream_arrow(table: TableStream) -> Iterator[tuple[pyarrow.Schema, pyproj.CRS | None, Iterator[pyarrow.Table]]]:
    """Yield the schema, the CRS and the batches of `table`, with any geometry as WKB in the last column."""
    frames = iter(table.batches)
    first_frame = next(frames)
    crs = table.attach_geometry(first_frame[:0]).crs if table.geometry_type else None
    convert = partial(_convert_to_arrow, table)
    with map_with_prefetch(convert, chain([first_frame], frames), PREFETCH_BATCH_COUNT) as batches:
        first_batch = next(batches)
        yield first_batch.schema, crs, chain([first_batch], batches)


def _convert_to_arrow(table: TableStream, frame: pandas.DataFrame) -> pyarrow.Table:
    if table.geometry_type is None:
        return pyarrow.Table.from_pandas(frame, preserve_index=False)
    if table.tracer:
        vertices, offsets = table.tracer.trace_ragged_array(frame["id"].to_numpy())
        geometry_column = wkb.encode_ragged_array(table.geometry_type, vertices, offsets)
    else:
        geometry_column = wkb.encode_geometries(table.geometry_type, frame.geometry.to_numpy())
        frame = drop_geometry(frame)
    return pyarrow.Table.from_pandas(frame, preserve_index=False).append_column("geometry", geometry_column)


def write_parquet(table: TableStream, path: Path) -> None:
    """Write `table` to `path` as Parquet, with GeoParquet 1.1 metadata if it has geometry."""
    with _stream_arrow(table) as (schema, crs, batches):
        if table.geometry_type:
            geometry_types = [] if table.geometry_type == "Unknown" else [table.geometry_type]
            # An absent "crs" means longitude and latitude, whereas null means that the CRS is unknown.
            column = {"encoding": "WKB", "geometry_types": geometry_types, "crs": crs.to_json_dict() if crs else None}
            metadata = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
            schema = schema.with_metadata(schema.metadata | {b"geo": json.dumps(metadata)})
        # Few values repeat, so dictionary encoding would make the file larger and slower to write.
        with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd", use_dictionary=False) as writer:
            for batch in batches:
                writer.write_table(batch)


def write_geopackage(table: TableStream, path: Path, layer_name: str) -> None:
    """Write `table` to `path` as a GeoPackage. Raises WriteError if GDAL fails.

    A `layer_name` that GeoPackage reserves or that is not valid Unicode is replaced by "layer". A column whose name
    is taken, ignoring case, gets a numeric suffix.
    """
    is_reserved = not layer_name[0].isalpha() or layer_name.lower().startswith(("gpkg", "sqlite_"))
    layer = "layer" if is_reserved or not layer_name.isprintable() else layer_name
    frames = (frame.rename(columns=_deduplicate_field_names(frame.columns)) for frame in table.batches)
    _write_with_gdal(replace(table, batches=frames), path, lambda: None, driver="GPKG", layer=layer)
    validate_geopackage(path, table.row_count)


def _deduplicate_field_names(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to one that differs, ignoring case, from the earlier ones and from GeoPackage's own."""
    used_names, unique_names = {"fid", "geom"}, {}
    for name in names:
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        unique_names[name] = next(candidate for candidate in candidates if candidate.lower() not in used_names)
        used_names.add(unique_names[name].lower())
    return unique_names


def write_shapefile(table: TableStream, path: Path) -> None:
    """Write `table` as a Shapefile at `path`, whose directory must hold no other file.

    Raises InputError if a part exceeds `MAX_SHAPEFILE_BYTES`, and WriteError if GDAL fails.
    """

    def validate_size() -> None:
        if any(part.stat().st_size > MAX_SHAPEFILE_BYTES for part in path.parent.iterdir()):
            raise InputError("A Shapefile holds at most 2 GiB. Export a GeoPackage or GeoParquet file, or filter.")

    frames = (frame.rename(columns=shorten_field_names(frame.columns)) for frame in table.batches)
    renamed_table = replace(table, batches=frames)
    crs = _write_with_gdal(renamed_table, path, validate_size, driver="ESRI Shapefile", encoding="UTF-8")
    validate_size()
    validate_shapefile(path, table.row_count, has_crs=crs is not None)


def shorten_field_names(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to a Shapefile field name: at most 10 characters, and unique regardless of case."""
    short_names: dict[str, str] = {}
    for name in names:
        used_names = {short_name.lower() for short_name in short_names.values()}
        candidates = [SHAPEFILE_FIELD_NAMES.get(name, name[:10]), *(f"{name[:7]}_{number}" for number in range(2, 100))]
        short_names[name] = next(candidate for candidate in candidates if candidate.lower() not in used_names)
    return short_names


def _write_with_gdal(
    table: TableStream, path: Path, after_batch: Callable[[], None], **options: Any
) -> pyproj.CRS | None:
    """Write `table`, calling `after_batch` after each batch, and return its CRS."""
    errors: list[BaseException] = []

    def iter_record_batches(batches: Iterator[pyarrow.Table]) -> Iterator[pyarrow.RecordBatch]:
        """Save any exception in `errors`: one raised through GDAL would lose its type, even KeyboardInterrupt."""
        try:
            for batch in batches:
                for record_batch in batch.to_batches(max_chunksize=GDAL_BATCH_SIZE):
                    yield record_batch
                    after_batch()
        except BaseException as error:
            errors.append(error)

    with _stream_arrow(table) as (schema, crs, batches), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        reader = pyarrow.RecordBatchReader.from_batches(schema, iter_record_batches(batches))
        options |= {"geometry_type": table.geometry_type, "crs": crs.to_wkt() if crs else None}
        try:
            pyogrio.write_arrow(reader, path, geometry_name="geometry", **options)
        except Exception as error:  # pyogrio's errors share no base class, and some are private.
            errors.append(WriteError(str(error)))
    if errors:
        raise errors[0]
    return crs


def write_geojson(table: TableStream, path: Path) -> None:
    """Write `table` to `path` as RFC 7946 GeoJSON. Raises InputError if a geometry has no longitude and latitude.

    GDAL's driver is not used because it rounds coordinates and is several times slower.
    """
    serializer = pydantic.TypeAdapter(dict[str, Any])  # Faster than json, and writes non-finite numbers as null.
    frames = (
        batch.iloc[start : start + FEATURE_BATCH_SIZE]
        for batch in map(table.attach_geometry, table.batches)
        for start in range(0, len(batch) or 1, FEATURE_BATCH_SIZE)
    )
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        separator = "\n"
        for frame in frames:
            geometries = shapely.orient_polygons(to_lonlat_geometries(frame.geometry, table.max_edge_length))
            rows = pyarrow.Table.from_pandas(drop_geometry(frame), preserve_index=False).to_pylist()
            for geometry, row in zip(shapely.to_geojson(geometries), rows, strict=True):
                properties = serializer.dump_json(row).decode()
                file.write(f'{separator}{{"type":"Feature","properties":{properties},"geometry":{geometry or "null"}}}')
                separator = ",\n"
        file.write("\n]}\n")
