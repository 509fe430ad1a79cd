"""The `export` command."""

from typing import Annotated

import typer

from livingness.analyses import registry
from livingness.cli.arguments import QuietFlag, StorePath, open_store, parse_numbers
from livingness.cli.terminal import show_progress

_HELP_TEMPLATE = """Write figures, rasters, polygons, tables or graphs from a store.

\b
Suffix                           --what (the default is first)
.tif                             depth, label, grid, local
.pdf .svg                        levels, zones, change: a map with a legend
.png                             depth: the bare image, or those maps
.gpkg .geojson .shp .geoparquet  substructures, centroids, zones
.parquet .csv .xlsx              the same, and levels, series
.gexf .graphml                   tree

Once their analysis has run, vector and table formats also take {layers}.
Graph formats also take {graphs}. GeoTIFF also takes {rasters}.
"""


def format_export_help() -> str:
    """Return the command's help text, which lists the layers and graphs of the registered analyses."""
    return _HELP_TEMPLATE.format(
        layers=", ".join([*registry.get_table_queries(), *registry.get_layer_readers()]),
        graphs=", ".join(registry.get_graph_readers()),
        rasters=", ".join(registry.get_raster_queries()),
    )


def write_export(
    store: StorePath,
    target: Annotated[str, typer.Argument(help="The file to write. Its suffix selects the format.")],
    what: Annotated[str | None, typer.Option(metavar="NAME", help="The content, from the list above.")] = None,
    level: Annotated[
        list[str] | None, typer.Option(metavar="N[,N...]", help="Only substructures at these levels.")
    ] = None,
    min_area: Annotated[int | None, typer.Option(metavar="PIXELS", help="Only those at least this large.")] = None,
    decomposable: Annotated[bool, typer.Option("--decomposable", help="Only those that are decomposable.")] = False,
    bbox: Annotated[
        str | None,
        typer.Option(metavar="W,S,E,N", help="In degrees. Crops a raster; selects substructures by their centroids."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the target if it exists.")] = False,
    quiet: QuietFlag = False,
) -> None:
    """Run `livingness export`, whose help text comes from `format_export_help`."""
    with show_progress(quiet, log_progress=False) as progress:
        from livingness.export.formats import export_content
        from livingness.query.filters import SubstructureFilter

        substructure_filter = SubstructureFilter.from_keywords(
            {
                "level": parse_numbers("--level", ",".join(level) if level else None, int),
                "min_area": min_area,
                "decomposable": decomposable,
                "bbox": parse_numbers("--bbox", bbox),
            }
        )
        path = export_content(open_store(store), target, what, substructure_filter, overwrite, progress)
    print(f"Wrote {path}")
