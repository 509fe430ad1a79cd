"""Search for a position by its coordinates, a substructure by its id, and either or a zone by name."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from livingness.errors import InputError
from livingness.query.names import find_named_ids, normalize_name, read_names
from livingness.rendering.formatting import format_position
from livingness.viewer.frame import MapFrame
from livingness.viewer.step import StepReader
from livingness.viewer.vector_layers import VectorLayerEntry

MAX_MATCH_COUNT = 12
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_ANGLE = (
    rf"([-+]?)({_NUMBER})\s*(?:°\s*(?:({_NUMBER})\s*['\u2032]\s*(?:({_NUMBER})\s*[\"\u2033])?)?)?\s*(?:([NSEW])\b)?"
)
_ANGLE_PAIR = re.compile(rf"[(\[]?{_ANGLE}(?:\s*[,;]\s*|\s+){_ANGLE}[)\]]?", re.IGNORECASE)
_PIXEL = re.compile(r"row\s*(\d+)[\s,;]*col(?:umn)?\s*(\d+)", re.IGNORECASE)
_ID = re.compile(r"(?:#|id\s*)?(\d{1,3}(?:,\d{3})+|\d+)", re.IGNORECASE)

Match = dict[str, Any]
"""A `title` and a `detail`, with one of: a substructure's `id`, a `position` on the map, or `bounds` on the map."""


def find_matches(frame: MapFrame, step: StepReader, layers: dict[str, VectorLayerEntry], text: str) -> list[Match]:
    """Return the first `MAX_MATCH_COUNT` matches of `text`, the most likely first."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    matches = [*_match_id(step, text), *_match_position(frame, step, text)]
    if normalize_name(text):
        matches += sorted(_match_names(step, layers, text), key=lambda match: _rank_name(match["title"], text))
    return matches[:MAX_MATCH_COUNT]


def _rank_name(name: str, text: str) -> tuple[bool, bool]:
    """Return a sort key that puts names equal to `text` first, and then those that start with it."""
    name, text = normalize_name(name), normalize_name(text)
    return name != text, not name.startswith(text)


def _match_id(step: StepReader, text: str) -> Iterator[Match]:
    if (match := _ID.fullmatch(text)) and 1 <= (number := int(match[1].replace(",", ""))) <= (step.store.scores.S or 0):
        yield {"title": f"Substructure {number}", "detail": "id", "id": number}


def _parse_angle(sign: str, degrees: str, minutes: str | None, seconds: str | None, hemisphere: str | None) -> float:
    angle = float(degrees) + float(minutes or 0) / 60 + float(seconds or 0) / 3600
    return -angle if sign == "-" or hemisphere in ("S", "W") else angle


def _list_pixel_positions(step: StepReader, text: str) -> Iterator[tuple[Any, Any, str]]:
    """Yield the row and column of each reading of `text`, and a description of that reading."""
    if match := _PIXEL.fullmatch(text):
        yield float(match[1]), float(match[2]), "pixel"
    if not (match := _ANGLE_PAIR.fullmatch(text.upper())):
        return
    first, second = _parse_angle(*match.groups()[:5]), _parse_angle(*match.groups()[5:])
    if not step.georef.crs:
        yield *step.georef.xy_to_rowcol(first, second), "x, y"
        return
    if match[5] not in ("N", "S") and match[10] not in ("E", "W") and abs(second) <= 90:
        yield *step.georef.lonlat_to_rowcol(first, second), "longitude, latitude"
    if match[5] not in ("E", "W") and match[10] not in ("N", "S") and abs(first) <= 90:
        yield *step.georef.lonlat_to_rowcol(second, first), "latitude, longitude"
    if step.georef.projection.is_projected and not (match[5] or match[10]):
        yield *step.georef.xy_to_rowcol(first, second), "x, y"


def _match_position(frame: MapFrame, step: StepReader, text: str) -> Iterator[Match]:
    georef = step.georef
    with np.errstate(invalid="ignore"):  # A position outside the domain of a CRS is infinite.
        positions = list(_list_pixel_positions(step, text))
    for row, col, reading in positions:
        if -0.5 <= row < georef.height - 0.5 and -0.5 <= col < georef.width - 0.5:
            position = [float(value) for value in frame.from_grid(georef, row, col)]
            yield {"title": format_position(georef, row, col), "detail": reading, "position": position}


def _match_names(step: StepReader, layers: dict[str, VectorLayerEntry], text: str) -> Iterable[Match]:
    ids = find_named_ids(step.store, text)[:MAX_MATCH_COUNT]
    for substructure_id, name in zip(ids.tolist(), read_names(step.store, ids), strict=True):
        yield {"title": name, "detail": "natural city", "id": substructure_id}
    query = normalize_name(text)
    for layer_name, detail in (("zones", "zone"), ("countries", "country")):
        with suppress(KeyError, InputError):  # The store lacks the layer, or the shapes of its zones.
            features = layers[layer_name].load_features(None)
            assert features is not None and features.names is not None
            for index in np.flatnonzero(~shapely.is_empty(features.shapes)).tolist():
                if query in normalize_name(name := str(features.names[index])):
                    yield {"title": name, "detail": detail, "bounds": features.get_bounds(index)}
