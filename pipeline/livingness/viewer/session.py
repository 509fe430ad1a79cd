"""The answers to the page's requests about one store. This module knows nothing of HTTP."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from livingness.errors import InputError, LivingnessError, format_list
from livingness.query.job_paths import get_file_name
from livingness.rendering.colormaps import get_level_colors, to_css_colors
from livingness.rendering.formatting import UNSCORED_LABELS
from livingness.store.reader import Store
from livingness.store.schema import SERIES_GROUP
from livingness.tiles.grid import Window
from livingness.viewer import map_tiles
from livingness.viewer.features import VIEW_MARGIN, MapView, to_geojson
from livingness.viewer.frame import MapFrame
from livingness.viewer.raster_layers import ColorReference, RasterLayer, list_raster_layers
from livingness.viewer.records import format_label, format_record, format_value
from livingness.viewer.rings import RingSet
from livingness.viewer.step import InputOpener, StepReader
from livingness.viewer.vector_layers import list_vector_layers

CACHED_STEP_COUNT = 3
CLICK_TOLERANCE = 6
"""In screen pixels."""
WRITER_TIMEOUT_SECONDS = 10
_DEFAULT_COLOR_COLUMNS = ("integration", "pheromone", "level")
"""A layer is first colored by the first of these that it has, unless its features are named."""

Json = dict[str, Any]


class Session:
    """The viewer's state for `store`. Its methods are thread-safe.

    A `step` parameter is a label of the series, or "" for a single result. Positions are in the coordinates of `frame`.
    A method raises `InputError` for an unknown step, layer or id, and `StoreReplacedError` if a run replaced the store.
    """

    def __init__(self, store: Store, open_input: InputOpener) -> None:
        self._store, self._open_input = store, open_input
        self._writers: list[threading.Thread] = []
        self._lock = threading.Lock()
        # A large outline needs hundreds of megabytes, which the allocator would retain for each thread that traced one.
        self._outline_executor = ThreadPoolExecutor(1, "livingness-outline")
        self._open_cached_step = lru_cache(CACHED_STEP_COUNT)(self._open_step)
        self._trace_cached_outline = lru_cache(1)(self._trace_outline)
        self._labels = list(store.step_keys) or [""]
        if store.is_series:
            LR, level_counts = (np.nan_to_num(each) for each in store.read_columns(SERIES_GROUP, "LR", "I").values())
            self._reference_label, self._level_count = self._labels[int(LR.argmax())], int(level_counts.max())
        else:
            self._reference_label, self._level_count = "", store.scores.I or 0
        self._reference = self._open_step(self._reference_label)
        self.frame = MapFrame(self._reference.georef)

    def _open_step(self, label: str) -> StepReader:
        return StepReader(self._store.open_step(label) if label else self._store, self._open_input, self._writers)

    def _get_step(self, label: str) -> StepReader:
        if label not in self._labels:
            raise InputError(f"There is no step {label!r}. The steps are: {format_list(self._labels) or 'none'}.")
        with self._lock:
            step = self._reference if label == self._reference_label else self._open_cached_step(label)
        if step.store.directory.is_local:  # A remote store is checked by `check_store`, and by each chunk's checksum.
            step.store.chunk_reader.check_not_replaced("levels/level")
        return step

    def prepare_first_map(self) -> None:
        """Load what the first map needs, while the browser starts. A request repeats any error, and reports it."""
        with suppress(LivingnessError):
            reader = self._get_step(self._labels[-1])
            if reader.needs_preview:
                self._get_raster_layer(reader, "preview")
            else:
                reader.load_pyramid()

    def close(self) -> None:
        """Wait for the pyramids that are being stored. An interrupted write leaves the store valid."""
        self._outline_executor.shutdown()
        for writer in self._writers:
            writer.join(WRITER_TIMEOUT_SECONDS)

    def check_store(self) -> Json:
        """Raise `StoreReplacedError` unless the store still holds the result that was opened."""
        self._store.chunk_reader.check_not_replaced(f"{SERIES_GROUP}/step" if self._store.is_series else "levels/level")
        return {}

    def describe_store(self) -> Json:
        """Return the store's name and steps, and the geometry of the map."""
        self.check_store()
        directory, viewport = self._store.directory, self.frame.viewport
        return {
            "name": "Result" if directory.is_in_memory else get_file_name(directory.url),
            "steps": self._labels,
            "tile_size": map_tiles.TILE_SIZE,
            "row_direction": viewport.row_direction,
            "column_direction": viewport.column_direction,
            "pixel_aspect": viewport.pixel_aspect,
            "world_bounds": self.frame.compute_bounds(self.frame.georef, self.frame.world_window),
            "level_colors": to_css_colors(get_level_colors(self._level_count)),
        }

    def describe_step(self, step: str) -> Json:
        """Return the scores, the extent and the layers of `step`, including those of analyses added since the start."""
        reader = self._get_step(step)
        reader.reload()
        georef, scores = reader.georef, reader.store.scores
        headline = UNSCORED_LABELS.get(scores.status, "").capitalize() or f"LR {scores.LR:,}"
        if scores.small_share is not None:
            headline += f" ({format_value('small_share', scores.small_share)} from ≤ 4 pixels)"
        if scores.status == "scored":
            headline += f" · S {scores.S:,} · D {scores.D:,} · I {scores.I}"
        rasters, vectors = list_raster_layers(reader), list_vector_layers(self.frame, reader)
        pixel_zoom = round(-math.log2(self.frame.compute_pixel_size(georef)))
        return {
            "headline": headline,
            "bounds": self.frame.compute_bounds(georef, Window(0, 0, *georef.shape)),
            "pixel_zoom": pixel_zoom,
            "tile_zoom": 0 if self.frame.has_grid(georef) else min(pixel_zoom + 3, map_tiles.MAX_ZOOM),
            "needs_preview": reader.needs_preview,
            "layers": [
                {"name": name, "title": entry.title, "band": entry.band_title}
                for name, entry in rasters.items()
                if name != "preview"
            ],
            "overlays": [
                {"name": name, "title": entry.title, "color": entry.color, "credit": entry.credit}
                for name, entry in vectors.items()
            ],
        }

    def wait_for_pyramid(self, step: str) -> Json:
        """Return when every zoom of `step` can be drawn."""
        self._get_step(step).load_pyramid()
        return {}

    def _get_raster_layer(self, reader: StepReader, name: str) -> RasterLayer:
        entry = _get_entry(list_raster_layers(reader), name)
        # Another grid is another product, whose values are on another scale.
        reference = ColorReference(self._reference if self.frame.has_grid(reader.georef) else reader, self._level_count)
        return reader.layer_memo.get_value(("layer", name), lambda: entry.create_layer(reader, reference))

    def render_tile(self, step: str, layer: str, zoom: int, x: int, y: int) -> bytes:
        """Return a PNG tile of the raster layer `layer`."""
        reader = self._get_step(step)
        return map_tiles.render_tile(self.frame, reader.georef, self._get_raster_layer(reader, layer), zoom, x, y)

    def describe_legend(self, step: str, layer: str) -> Json:
        """Return the legend of the raster layer `layer`."""
        return self._get_raster_layer(self._get_step(step), layer).create_legend()._asdict()

    def describe_features(self, step: str, layer: str, view: MapView, color: str | None = None) -> Json:
        """Return the features of the vector layer `layer` in `view`, colored by the column `color` or by default."""
        entry = _get_entry(list_vector_layers(self.frame, self._get_step(step)), layer)
        features = entry.load_features(view)
        assert features is not None
        columns = features.list_color_columns()
        if color is None and features.names is None:
            color = next((name for name in _DEFAULT_COLOR_COLUMNS if name in columns), None)
        color = color if color in columns else ""
        choices = [{"name": name, "title": format_label(name)} for name in columns]
        description = features.describe_view(view, entry.color, color, self._level_count)
        return description | {"color_columns": choices, "color_column": color}

    def describe_position(self, row: float, col: float) -> Json:
        """Return the coordinates and the scale at a position."""
        return self.frame.describe_position(row, col)

    def describe_pixel(self, step: str, row: float, col: float, resolution: float, overlays: Sequence[str]) -> Json:
        """Return the substructures at a position, and the feature there of each of the vector layers `overlays`."""
        from livingness.viewer.chain import describe_pixel  # It imports GeoPandas, which the first map does not need.

        reader, features_at_pixel, tolerance = self._get_step(step), [], CLICK_TOLERANCE * resolution
        view = MapView(row - tolerance, col - tolerance, row + tolerance, col + tolerance, resolution)
        for name, entry in list_vector_layers(self.frame, reader).items():
            with suppress(InputError):  # The layer's legend reports it.
                features = entry.load_features(view) if name in overlays and name != "countries" else None
                if features and (index := features.find_feature(row, col, tolerance)) is not None:
                    title = entry.title if features.names is None else f"{entry.title}: {features.names[index]}"
                    features_at_pixel.append({"title": title, "figures": format_record(features.get_record(index))})
        position = self.frame.describe_position(row, col)["text"] if self.frame.georef.crs else ""
        return describe_pixel(self.frame, reader, row, col) | {"title": position, "features": features_at_pixel}

    def describe_substructure(self, step: str, id: int) -> Json:
        """Return the same keys as `describe_pixel`, for the substructure `id` and its ancestors."""
        from livingness.viewer.chain import describe_chain

        chain = describe_chain(self.frame, self._get_step(step), id)
        return {"title": chain[-1]["name"] or f"Substructure {id}", "pixel": "", "chain": chain, "features": []}

    def _trace_outline(self, step: str, substructure_id: int) -> RingSet:
        from livingness.viewer.chain import trace_outline

        return trace_outline(self.frame, self._get_step(step), substructure_id)

    def describe_outline(self, step: str, id: int, view: MapView) -> Json:
        """Return the part in `view` of the outline of the substructure `id`, as the GeoJSON `geometry`."""

        def simplify_outline() -> np.ndarray:
            return self._trace_cached_outline(step, id).simplify(view.get_box(VIEW_MARGIN), view.resolution)

        return {"geometry": to_geojson(self._outline_executor.submit(simplify_outline).result())[0]}

    def find_matches(self, step: str, text: str) -> Json:
        """Return the `matches` of coordinates, an id or a name."""
        from livingness.viewer.search import find_matches

        reader = self._get_step(step)
        return {"matches": find_matches(self.frame, reader, list_vector_layers(self.frame, reader), text)}


def _get_entry[T](entries: dict[str, T], name: str) -> T:
    if name not in entries:
        raise InputError(f"There is no layer {name!r}. The layers are: {format_list(entries)}.")
    return entries[name]
