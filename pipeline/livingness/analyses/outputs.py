"""What an analysis returns to the command line, the exports and the report, and helpers that build it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from livingness.geo.georeference import Georeference

if TYPE_CHECKING:
    import geopandas
    import pandas

MAX_TABLE_ROWS = 10
"""Rows of a result that a command or the report lists."""
CYAN, ORANGE = "#22d3ee", "#ff5a36"


class CommandSummary(NamedTuple):
    """A command's output: `json_fields` with `--json`; otherwise `text`, then a table if there are `rows`.

    `location` is where the result was stored, if that is not the analysis's group in the command's STORE.
    """

    json_fields: dict[str, Any]
    text: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    location: str | None = None


def convert_to_records(table: pandas.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table` as JSON values. A missing or infinite value is None."""
    is_present = table.notna() & ~table.isin([np.inf, -np.inf])
    return table.astype(object).where(is_present, None).to_dict("records")


def refuse_geometry(table_name: str, geometry: bool) -> None:
    """Raise `GeometryUnavailableError` if `geometry` is requested from the table `table_name`, which has none."""
    from livingness.query.tables import GeometryUnavailableError

    if geometry:
        raise GeometryUnavailableError(f"The table {table_name} has no geometry. Export it as CSV, Excel or Parquet.")


def create_layer(georef: Georeference, columns: dict[str, Any], geometries: Any) -> geopandas.GeoDataFrame:
    """Return a GeoDataFrame of `columns` and an array of shapely `geometries`, in the CRS of `georef`."""
    import geopandas

    return geopandas.GeoDataFrame(columns, geometry=geopandas.array.from_shapely(geometries), crs=georef.crs)
