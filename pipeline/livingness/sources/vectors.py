"""Reading polygons from the vector files that users bring."""

from __future__ import annotations

import json
import os
import posixpath
import warnings
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely

from livingness.errors import InputError, format_list
from livingness.filesystem.downloads import get_local_path
from livingness.geo.georeference import LONLAT, parse_crs
from livingness.job.memory_objects import MemoryObject
from livingness.sources.archives import HEADER_BYTES, InputFile, refuse_web_page
from livingness.sources.vector_files import list_vector_files

if TYPE_CHECKING:
    import geopandas

_ARCHIVED_SUFFIXES = (".shp", ".gpkg", ".geojson", ".fgb", ".tab", ".mif", ".kml")


class PolygonFeatures(NamedTuple):
    shapes: np.ndarray
    crs: str
    fields: dict[str, np.ndarray]
    feature_ids: np.ndarray | None = None
    """The `id` members of GeoJSON features, if every feature has one."""
    is_encoding_known: bool = True
    """If not, only ASCII text in `fields` can be trusted."""


class VectorLayer(NamedTuple):
    frame: geopandas.GeoDataFrame
    feature_ids: np.ndarray | None = None
    is_encoding_known: bool = True


def read_polygons(
    path: str, layer: str | None, key: str, crs: str | None = None, encoding: str | None = None
) -> PolygonFeatures:
    """Return the features of `layer` in the vector file at `path`, or those of a `MemoryObject`.

    `key` is the job section that names the file. `crs` and `encoding` replace those that the file declares.
    """
    has_overrides = key == "zones"
    frame, feature_ids, is_encoding_known = read_layer(path, layer, key, encoding, read_fields=has_overrides)
    if frame.empty or "geometry" not in dir(frame):
        raise InputError(f"{key}: {path} holds no polygons.")
    shapes = frame.geometry.to_numpy()
    others = set(frame.geometry.geom_type.dropna()) - {"Polygon", "MultiPolygon", "GeometryCollection"}
    if others:
        raise InputError(f"{key}: {path} holds {format_list(sorted(others))} features. Only polygons hold pixels.")
    if crs:
        frame = frame.set_crs(parse_crs(crs, f"{key}.crs"), allow_override=True)
    crs_remedy = "Set zones.crs" if has_overrides else "Save it with its true CRS"
    if isinstance(path, MemoryObject):
        crs_remedy = "Give a GeoDataFrame or GeoSeries that has its true CRS"
    if frame.crs is None:
        cause = "" if isinstance(path, MemoryObject) else " (a Shapefile needs its .prj file)"
        raise InputError(f"{key}: {path} has no CRS{cause}. {crs_remedy}.")
    west, south, east, north = np.nan_to_num(frame.total_bounds)
    if frame.crs.is_geographic and (max(-south, north) > 90.1 or max(-west, east) > 361):
        raise InputError(
            f"{key}: {path} says that it is in degrees, but reaches x {east:g}, y {north:g}. "
            f"{crs_remedy}, or save it with longitude first."
        )
    fields = {str(name): frame[name].to_numpy() for name in frame.columns if name != frame.geometry.name}
    shapes = np.where(shapely.is_missing(shapes), shapely.Polygon(), shapes)
    return PolygonFeatures(shapes, frame.crs.to_wkt(), fields, feature_ids, is_encoding_known)


def create_geodataframe(geometries: Any) -> geopandas.GeoDataFrame:
    """Return a GeoPandas object, or shapely geometries in degrees, as a frame. An index of names becomes a field."""
    import geopandas
    import pandas

    if isinstance(geometries, shapely.Geometry):
        geometries = [geometries]
    if isinstance(geometries, geopandas.GeoDataFrame):
        frame = geometries
    elif isinstance(geometries, list | tuple) and isinstance(geometries[0], pandas.DataFrame | pandas.Series):
        parts = [create_geodataframe(part) for part in geometries]
        return pandas.concat([part.to_crs(parts[0].crs) for part in parts], ignore_index=True)
    else:
        frame = geopandas.GeoDataFrame(geometry=geometries, crs=getattr(geometries, "crs", LONLAT))
    has_names = any(frame.index.names) or not pandas.api.types.is_integer_dtype(frame.index.dtype)
    return frame.reset_index(drop=not has_names or not frame.columns.intersection(frame.index.names).empty)


def read_layer(
    path: str, layer: str | None, key: str, encoding: str | None = None, *, read_fields: bool = False
) -> VectorLayer:
    """Return `layer` of the vector file at `path`, with any geometry type. Raise an `InputError` that names `key`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL warns of open rings and repeated ids, which are handled later.
            return _read_layer(path, layer, key, encoding, read_fields)
    except InputError:
        raise
    except UnicodeError as error:
        remedy = "Set zones.encoding, such as gbk or cp1252" if key == "zones" else "Save it as UTF-8"
        raise InputError(f"{key}: the text in {path} does not fit its encoding ({error}). {remedy}.") from None
    except Exception as error:  # The readers of the formats share no base class for their errors.
        cause = str(error).partition("; It might help")[0].rstrip(".")
        raise InputError(
            f"{key}: cannot read {path} ({cause}). Use a GeoPackage, GeoJSON, Shapefile or GeoParquet file."
        ) from None


def _read_layer(url: str, layer: str | None, key: str, encoding: str | None, read_fields: bool) -> VectorLayer:
    if isinstance(url, MemoryObject):
        return VectorLayer(create_geodataframe(url.value))
    import geopandas
    import pyogrio

    path, *sidecar_paths = list_vector_files(get_local_path(url, list_vector_files(url)[1:]))
    if os.path.isfile(path):
        refuse_web_page(InputFile(url), InputFile(path).open_bytes().read(0, HEADER_BYTES))
    if path.lower().endswith(("parquet", ".pq")):
        with open(path, "rb") as file:
            return VectorLayer(geopandas.read_parquet(file))
    if path.lower().endswith((".geojson", ".json")):
        return _read_geojson(Path(path).read_bytes(), encoding)

    # pyogrio parses `!` and `;` as URI syntax in any path but that of a GDAL virtual file system.
    source = f"/vsisubfile/0,{path}" if {*"!;?#"} & {*path} else path
    sources = [source]
    file_paths = [str(each) for each in Path(path).iterdir()] if os.path.isdir(path) else sidecar_paths
    file_paths = list(filter(os.path.exists, file_paths))
    if path.lower().endswith(".zip"):
        with zipfile.ZipFile(path) as archive:
            file_paths = [name for name in archive.namelist() if not posixpath.basename(name).startswith(".")]
        members = [name for name in file_paths if name.lower().endswith(_ARCHIVED_SUFFIXES)]
        geodatabases = {name.partition(".gdb/")[0] + ".gdb" for name in file_paths if ".gdb/" in name}
        sources = [f"/vsizip/{{{path}}}/{name}" for name in [*members, *sorted(geodatabases)] or [""]]
    source, layer_name = _choose_layer(url, sources, layer, key)
    options = {"layer": layer_name, "encoding": encoding}
    frame = pyogrio.read_dataframe(source, columns=None if read_fields else [], **options)
    info = pyogrio.read_info(source, layer=layer_name)
    has_code_page = any(os.path.basename(each).lower() == f"{layer_name}.cpg".lower() for each in file_paths)
    # GDAL reports UTF-8 where it has recoded the text. A DBF header's own code page is too often a default.
    is_declared = info["driver"] != "ESRI Shapefile" or (has_code_page and info["encoding"] == "UTF-8")
    return VectorLayer(frame, None, is_declared or encoding is not None)


def _choose_layer(url: str, sources: list[str], layer: str | None, key: str) -> tuple[str, str | None]:
    """Return the source that has `layer`, and the layer's name. Equal names in a zip are told apart by directory."""
    import pyogrio

    layers = [(source, name) for source in sources for name, kind in pyogrio.list_layers(source) if kind]
    paths = [posixpath.join(posixpath.dirname(source.partition("}/")[2]), name) for source, name in layers]
    names = [name for _, name in layers]
    matches = [each for each, path in zip(layers, paths, strict=True) if layer in (None, each[1], path, f"{path}.shp")]
    if len(matches) > 1 or (layer is not None and not matches):
        choices = format_list(names if len(set(names)) == len(names) else paths, 40)
        raise InputError(f"{key}: {url} has the layers {choices}. Choose one with {key}.layer.")
    return matches[0] if matches else (sources[0], None)


def _read_geojson(contents: bytes, encoding: str | None) -> VectorLayer:
    """GDAL turns integer ids into row numbers, by which it may sort. So the ids are taken out, and returned apart."""
    import pyogrio

    document = json.loads(contents.decode(encoding).removeprefix("\ufeff") if encoding else contents)
    features = [document] if document.get("type") == "Feature" else document.get("features", [])
    feature_ids = [feature.pop("id", None) for feature in features]
    frame = pyogrio.read_dataframe(json.dumps(document).encode())
    _check_nothing_dropped(features, frame)
    return VectorLayer(frame, np.array(feature_ids, object) if features and None not in feature_ids else None)


def _check_nothing_dropped(features: list[dict[str, Any]], frame: geopandas.GeoDataFrame) -> None:
    """GDAL skips a malformed feature or ring of a GeoJSON file silently."""
    if features and len(features) != len(frame):
        raise ValueError(f'{len(features) - len(frame)} of its features lack "type": "Feature"')
    counts = shapely.get_num_coordinates(frame.geometry.to_numpy())
    for number, (feature, count) in enumerate(zip(features, counts, strict=False), 1):
        if count < _count_positions((feature.get("geometry") or {}).get("coordinates", [])):
            raise ValueError(f"feature {number} has an unknown geometry type, or coordinates that are not numbers")


def _count_positions(coordinates: list[Any]) -> int:
    if coordinates and isinstance(coordinates[0], list):
        return sum(map(_count_positions, coordinates))
    return int(bool(coordinates))
