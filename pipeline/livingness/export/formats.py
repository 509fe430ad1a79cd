"""The table of export formats by suffix, with the contents that each can hold, and the export itself."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas

from livingness import interrupts
from livingness.analyses import registry
from livingness.errors import InputError, format_list
from livingness.export import networks, rasters, sheets, vectors
from livingness.export.figure_requests import FIGURE_NAMES, FigureRequest
from livingness.filesystem.atomic_write import stage_target
from livingness.query import tables
from livingness.query.filters import SubstructureFilter
from livingness.query.protected_files import SHAPEFILE_PARTS, validate_replaceable
from livingness.query.rasters import RasterView, query_depth, query_grid, query_label, query_local
from livingness.query.tables import TableStream
from livingness.store.reader import Store

_Content = TableStream | networks.Network | RasterView | FigureRequest
_Queries = dict[str, Callable[[Store, SubstructureFilter], _Content]]


class _ExportFormat(NamedTuple):
    """A format's writer, and the query for each content that it can hold. The first content is the default."""

    write: Callable[[Any, Path], None]
    queries: _Queries


@interrupts.limit_shutdown_time()
def export_content(
    store: Store,
    target: str | os.PathLike[str],
    what: str | None,
    substructure_filter: SubstructureFilter,
    overwrite: bool,
    progress: Callable[[str, int, int], None] = lambda title, done_count, total_count: None,
) -> Path:
    """Write one content of `store` to a local file, atomically, and return its path.

    Parameters
    ----------
    store : Store
    target : str or path-like
        Its suffix selects the format.
    what : str or None
        The name of the content, or None for the format's default.
    substructure_filter : SubstructureFilter
    overwrite : bool
        Replace `target` and its sidecar files if they exist.
    progress : callable
        Called with a title, the amount written and the total.

    Raises
    ------
    InputError
        If the suffix is unknown, the format cannot hold `what`, a filter does not apply to it, or `target` may not be
        written.
    """
    if "://" in os.fspath(target):
        raise InputError(f"Cannot write {target}: exports are local files. Write one, and then copy it.")
    path = Path(target).expanduser()
    suffix, formats = path.suffix.lower(), _create_formats(layer_name=path.stem)
    if suffix not in formats:
        raise InputError(f"{path}: the suffix names the format. End it in one of {format_list(formats, 20)}.")
    write, queries = formats[suffix]
    what = what or _get_default_content(store, list(queries))
    if what not in queries:
        other_suffixes = [other for other, export_format in formats.items() if what in export_format.queries]
        advice = f" For {what}, use {format_list(other_suffixes, 20)}." if other_suffixes else ""
        raise InputError(f"A {suffix} file cannot hold {what}. Choose from {format_list(queries, 20)}.{advice}")
    with stage_target(path, overwrite, partial(validate_replaceable, store), _list_sidecars(path)) as staged_path:
        content = queries[what](store, substructure_filter)
        write(_track_progress(content, partial(progress, f"Writing {what}")), staged_path)
    return path


def _track_progress(content: _Content, report_progress: Callable[[int, int], None]) -> _Content:
    """Return a copy of `content` that calls `report_progress` as the writer consumes it."""

    def count_rows(frames: Iterable[pandas.DataFrame], row_count: int) -> Iterator[pandas.DataFrame]:
        done_count = 0
        for frame in frames:
            report_progress(done_count, row_count)
            yield frame
            done_count += len(frame)

    if isinstance(content, TableStream):
        return replace(content, batches=count_rows(content.batches, content.row_count))
    if isinstance(content, networks.Network):
        return replace(content, nodes=count_rows(content.nodes, content.node_count))
    return replace(content, progress=report_progress)


def _get_default_content(store: Store, names: list[str]) -> str:
    """Return the first of `names`, or a substitute if `store` is a series or has no pixels."""
    substitutes: list[str] = []
    if store.is_series and not set(FIGURE_NAMES) <= set(names):  # A figure has a panel for each step.
        substitutes = [name for name in ("series", "zones") if name in names and _has_series_group(store, name)]
    elif not store.has_group("pixels") and "levels" not in names:  # A format that holds `levels` needs no pixels.
        substitutes = [name for name in ("grid", "centroids") if name in names]
    return (substitutes or names)[0]


def _has_series_group(series: Store, group: str) -> bool:
    return series.has_group(group) or all(step.has_group(group) for step in series.steps.values())


def _list_sidecars(path: Path) -> list[Path]:
    """Return the files that readers treat as part of `path`. Those of an earlier export must be removed with it."""
    suffix = path.suffix.lower()
    if suffix == ".shp":
        return [path.with_suffix(part) for part in SHAPEFILE_PARTS]
    endings = ("-wal", "-shm") if suffix == ".gpkg" else (".aux.xml", ".ovr")
    return [path.with_name(path.name + ending) for ending in endings]


def _create_formats(layer_name: str) -> dict[str, _ExportFormat]:
    """Return the formats by suffix. `layer_name` is the name of a GeoPackage's layer."""
    layer_queries: dict[str, Callable[[Store, SubstructureFilter, bool], TableStream]] = {
        "substructures": tables.query_substructures,
        "centroids": tables.query_centroids,
        "zones": tables.query_zones,
        **{name: partial(_query_analysis_layer, name) for name in registry.get_layer_readers()},
        **registry.get_table_queries(),
    }

    def bind_geometry(query: Callable[..., TableStream], geometry: bool) -> Callable[..., TableStream]:
        return lambda store, substructure_filter: query(store, substructure_filter, geometry)

    with_geometry: _Queries = {name: bind_geometry(query, True) for name, query in layer_queries.items()}
    without_geometry: _Queries = {name: bind_geometry(query, False) for name, query in layer_queries.items()}
    with_optional_geometry: _Queries = {
        name: partial(tables.query_with_optional_geometry, query) for name, query in layer_queries.items()
    }
    score_tables: _Queries = {"levels": tables.query_levels, "series": tables.query_series}
    graphs: _Queries = {
        "tree": networks.query_tree,
        **{name: partial(_query_analysis_graph, name) for name in registry.get_graph_readers()},
    }
    figures: _Queries = {name: partial(FigureRequest, name) for name in FIGURE_NAMES}
    geotiff = _ExportFormat(
        rasters.write_geotiff,
        {
            "depth": query_depth,
            "label": query_label,
            "grid": query_grid,
            "local": query_local,
            **registry.get_raster_queries(),
        },
    )
    return {
        ".tif": geotiff,
        ".tiff": geotiff,
        ".gpkg": _ExportFormat(partial(vectors.write_geopackage, layer_name=layer_name), with_geometry),
        ".geojson": _ExportFormat(vectors.write_geojson, with_geometry),
        ".shp": _ExportFormat(vectors.write_shapefile, with_geometry),
        ".geoparquet": _ExportFormat(vectors.write_parquet, with_geometry),
        ".parquet": _ExportFormat(vectors.write_parquet, with_optional_geometry | score_tables),
        ".csv": _ExportFormat(sheets.write_csv, without_geometry | score_tables),
        ".xlsx": _ExportFormat(sheets.write_excel, without_geometry | score_tables),
        ".gexf": _ExportFormat(networks.write_gexf, graphs),
        ".graphml": _ExportFormat(networks.write_graphml, graphs),
        ".png": _ExportFormat(_write_png, {"depth": query_depth} | figures),
        ".pdf": _ExportFormat(FigureRequest.write, figures),
        ".svg": _ExportFormat(FigureRequest.write, figures),
    }


def _write_png(content: RasterView | FigureRequest, path: Path) -> None:
    if isinstance(content, FigureRequest):
        content.write(path)
    else:
        rasters.write_png(content, path)


def _query_analysis_layer(
    name: str, store: Store, substructure_filter: SubstructureFilter, geometry: bool
) -> TableStream:
    layer = registry.get_layer_readers()[name](store)
    layer = layer.reset_index(drop=layer.index.name in (None, *layer))  # A named index becomes a column.
    return tables.filter_frame(name, layer, substructure_filter, geometry)


def _query_analysis_graph(name: str, store: Store, substructure_filter: SubstructureFilter) -> networks.Network:
    substructure_filter.validate_supported(f"The graph of {name}")
    return networks.Network.from_graph(registry.get_graph_readers()[name](store))
