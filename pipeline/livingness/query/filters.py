"""Filters on substructures: by level, area, decomposability and bounding box."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import shapely

from livingness.errors import InputError, format_list
from livingness.geo.bbox import compute_pixel_window, project_bbox_to_grid
from livingness.geo.bbox_validation import validate_bbox
from livingness.geo.georeference import Georeference
from livingness.query.substructures import read_rows, split_ids_by_chunk
from livingness.store.reader import Store
from livingness.tiles.grid import Window

FILTER_COLUMNS = {"level": "level", "min_area": "area", "decomposable": "decomposable"}
"""The table column that each filter other than `bbox` reads."""


@dataclass(frozen=True)
class SubstructureFilter:
    """A conjunction of filters. The default value of each field matches every substructure."""

    level: tuple[int, ...] = ()
    min_area: int | None = None
    """In pixels."""
    decomposable: bool = False
    bbox: tuple[float, ...] = ()
    """West, south, east and north in degrees. A substructure matches if its centroid is inside."""

    @classmethod
    def from_keywords(cls, filters: Mapping[str, Any]) -> SubstructureFilter:
        """Validate `filters`. Raises InputError for an unknown keyword or an invalid value."""
        known_names = [field.name for field in fields(cls)]
        if unknown_names := sorted(set(filters) - set(known_names)):
            raise InputError(
                f"There is no filter {format_list(unknown_names)}. The filters are {format_list(known_names)}."
            )
        levels, areas = _parse_numbers(filters, "level"), _parse_numbers(filters, "min_area")
        if any(level < 1 or level % 1 for level in levels):
            raise InputError(f"level: expected integers from 1, not {filters['level']}.")
        if len(areas) > 1 or any(area < 1 for area in areas):
            raise InputError(f"min_area: expected one count of pixels from 1, not {filters['min_area']}.")
        if bbox := _parse_numbers(filters, "bbox"):
            validate_bbox(bbox)
        min_area = int(np.ceil(areas[0])) if areas else None
        return cls(tuple(map(int, levels)), min_area, bool(filters.get("decomposable")), bbox)

    @property
    def active_names(self) -> list[str]:
        """The names of the filters that are set."""
        return [field.name for field in fields(self) if getattr(self, field.name)]

    def drop_bbox(self) -> SubstructureFilter:
        """Return a copy without `bbox`, for rasters: `bbox` crops them, and masks no pixel inside the crop."""
        return replace(self, bbox=())

    def validate_supported(self, subject: str, *supported_names: str) -> None:
        """Raise InputError, naming `subject`, if a filter outside `supported_names` is set.

        Ignoring the filter would return more data than was requested.
        """
        if unsupported_names := [name for name in self.active_names if name not in supported_names]:
            remedy = f"Its filters are {format_list(supported_names)}" if supported_names else "It takes no filter"
            raise InputError(f"{subject} cannot be filtered by {format_list(unsupported_names)}. {remedy}.")

    def match_rows(self, table: Mapping[str, Any], row_count: int) -> np.ndarray:
        """Return a boolean mask of the rows of `table` that match every filter in `FILTER_COLUMNS`."""
        is_match = np.ones(row_count, bool)
        if self.level:
            is_match &= np.isin(table["level"], self.level)
        if self.min_area:
            is_match &= np.asarray(table["area"]) >= self.min_area
        if self.decomposable:
            is_match &= np.asarray(table["decomposable"], bool)
        return is_match

    def select_ids(self, store: Store) -> np.ndarray:
        """Return the ids of the matching substructures, ascending.

        Raises InputError if `store` has none of the requested levels, or if `bbox` is outside its raster.
        """
        scores = store.scores
        if self.level and min(self.level) > (scores.I or 0):
            raise InputError(
                f"level: there is no level {format_list(self.level)}. The result has {scores.I or 0} levels."
            )
        column_names = [FILTER_COLUMNS[name] for name in self.active_names if name in FILTER_COLUMNS]
        polygon = None
        if self.bbox:
            column_names += ["row", "col"]
            polygon = self._project_bbox(store.georef)
        matching_ids = []
        for ids in split_ids_by_chunk(np.arange(1, (scores.S or 0) + 1, dtype=np.uint32)):
            table = read_rows(store, ids, "id", *column_names)
            is_match = self.match_rows(table, len(ids))
            if polygon is not None:
                is_match &= shapely.intersects_xy(polygon, table["col"], table["row"])
            matching_ids.append(ids[is_match])
        return np.concatenate(matching_ids)

    def compute_window(self, georef: Georeference, cell_size: int = 1) -> Window:
        """Return the smallest window, in cells of `cell_size` pixels, that contains every pixel in `bbox`.

        Without `bbox` it covers the raster. Raises InputError if `bbox` contains no pixel center.
        """
        pixels = compute_pixel_window(self._project_bbox(georef), georef) if self.bbox else Window(0, 0, *georef.shape)
        if pixels is None:
            raise InputError("bbox: it contains the center of no pixel. Choose a larger one.")
        top, left = pixels.top // cell_size, pixels.left // cell_size
        return Window(top, left, -(-pixels.bottom // cell_size) - top, -(-pixels.right // cell_size) - left)

    def _project_bbox(self, georef: Georeference) -> shapely.Geometry:
        polygon = project_bbox_to_grid(self.bbox, georef)
        if polygon.is_empty:
            lon, lat = georef.to_lonlat(georef.height / 2, georef.width / 2)
            raise InputError(f"bbox: it is off the raster, whose middle is at longitude {lon:.2f}, latitude {lat:.2f}.")
        shapely.prepare(polygon)
        return polygon


def _parse_numbers(filters: Mapping[str, Any], name: str) -> tuple[float, ...]:
    value = filters.get(name)
    try:
        return () if value is None else tuple(np.asarray_chkfinite(value, float).ravel().tolist())
    except TypeError, ValueError:
        raise InputError(f"{name}: give numbers, not {value!r}.") from None
