"""The `corridors` analysis: the ridges of one level's substructures, chained into lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import gaussian_filter

from livingness.analyses.chunks import check_radius, find_chains
from livingness.analyses.line_joining import compute_path_length, compute_strengths, join_fragments, split_into_segments
from livingness.analyses.outputs import MAX_TABLE_ROWS, ORANGE, CommandSummary, create_layer
from livingness.analyses.polylines import create_polyline_arrays, read_polylines
from livingness.errors import InputError
from livingness.geo.geodesy import compute_lengths_and_bearings, get_length_unit, to_cartesian
from livingness.geo.georeference import Georeference
from livingness.jit.decorators import kernel
from livingness.query.filters import SubstructureFilter
from livingness.rendering.sections import Section, Table, VectorLayer
from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.store.reader import Store
from livingness.store.schema import INVALID_DEPTH
from livingness.store.transaction import prepare_for_update, write_group

if TYPE_CHECKING:
    import geopandas

GROUP = "corridors"
MAX_WINDOW_PIXELS = 150_000_000
BLUR_SIGMA = 2 / 3
"""In radii. A strip up to about five sigmas wide then has a single ridge."""
MIN_RIDGE_STRENGTH = 0.08
"""Curvature across a ridge times sigma squared. A strip one level high and a fifth of a sigma wide just reaches it."""
MAX_CURVATURE_RATIO = 0.6
"""Curvature along a ridge divided by curvature across it. A circular town has 1."""
MIN_CORRIDOR_LENGTH = 2.5
"""In radii. Two adjacent villages give a shorter line."""
NOISE_STRENGTH = 13.0
"""The noise baseline. Blurred noise gives at most about two lines this strong in a square of 100 radii a side.

`python -m benchmarks.corridor_noise` measures that for each blur and radius.
"""


def find_corridors(
    store: Store,
    *,
    level: int = 1,
    bbox: Sequence[float] | None = None,
    radius: float = 6,
    min_strength: float = NOISE_STRENGTH,
) -> geopandas.GeoDataFrame:
    """Find the lines in the substructures of `level`, and write the group `corridors`. See `Result.corridors`."""
    check_radius(radius)
    if not 0 <= min_strength < np.inf:
        raise InputError(f"min_strength: it should be 0 or more, but is {min_strength:g}.")
    prepare_for_update(store)
    georef, level_count = store.georef, store.scores.I
    if not level_count:
        raise InputError(f"{store.directory.url} has no substructures, so it has no corridors.")
    if not 1 <= level <= level_count:
        raise InputError(f"level: it should be from 1 to {level_count}, but is {level}.")
    depth = store.open_array("pixels", "depth")
    bbox_filter = SubstructureFilter.from_keywords({"bbox": None if bbox is None else list(bbox)})
    window = bbox_filter.compute_window(georef)
    if window.height * window.width > MAX_WINDOW_PIXELS:
        raise InputError(
            f"Corridors are found in up to {MAX_WINDOW_PIXELS:,} pixels at a time, not in {window.height:,} x "
            f"{window.width:,}. Choose a smaller window with --bbox."
        )
    relief = _compute_relief(np.asarray(depth[window.top : window.bottom, window.left : window.right]), level)
    origin = np.array([window.top, window.left])
    paths = [
        path
        for path in join_fragments(relief, find_chains(_detect_ridges(relief, BLUR_SIGMA * radius), radius), radius)
        if compute_path_length(path) >= MIN_CORRIDOR_LENGTH * radius
        and np.isfinite(to_cartesian(georef, *(path + origin).T)).all()  # A world map's corners are off the globe.
    ]
    strengths = compute_strengths(relief, paths, radius)
    is_retained = strengths >= min_strength
    attrs = {
        "level": int(level),
        "radius": float(radius),
        "bbox": list(bbox_filter.bbox) or None,
        "min_strength": float(min_strength),
        "rejected_count": int((~is_retained).sum()),
    }
    retained_paths = [paths[index] + origin for index in np.flatnonzero(is_retained)]
    write_group(store, GROUP, GroupSpec(_create_arrays(georef, retained_paths, strengths[is_retained]), attrs))
    return read_corridors(store)


def _compute_relief(depth: np.ndarray, level: int) -> np.ndarray:
    """Return 1 at `level`, more at deeper levels and 0 elsewhere, so that a ridge follows a strip's brightest part."""
    height_by_depth = (np.arange(INVALID_DEPTH + 1) - level + 1).clip(0).astype(np.uint8)
    height_by_depth[INVALID_DEPTH] = 0
    return height_by_depth[depth]


def _detect_ridges(relief: np.ndarray, sigma: float) -> np.ndarray:
    """Return a line image. A lit road is about ten pixels wide: too wide and irregular for a ball to fit as a line."""
    ridges = np.zeros(relief.shape, bool)
    height = gaussian_filter(relief, sigma, output=np.float32, mode="nearest")
    _mark_ridge_pixels(height, relief, MIN_RIDGE_STRENGTH / sigma**2, ridges)
    return ridges


@kernel
def _mark_ridge_pixels(height: np.ndarray, relief: np.ndarray, min_curvature: float, ridges: np.ndarray) -> None:
    """Set `ridges` where `relief` is non-zero and `height` has a maximum within the pixel along its main curvature.

    `hyy`, `hxx` and `hxy` are the negated Hessian, and `curvature` is its larger eigenvalue. The border stays unset.
    """
    for row in range(1, height.shape[0] - 1):
        above, center, below = height[row - 1], height[row], height[row + 1]
        for col in range(1, height.shape[1] - 1):
            if not relief[row, col]:
                continue
            hyy = 2 * center[col] - above[col] - below[col]
            hxx = 2 * center[col] - center[col - 1] - center[col + 1]
            hxy = (above[col + 1] + below[col - 1] - above[col - 1] - below[col + 1]) / 4
            curvature = (hyy + hxx) / 2 + np.hypot((hyy - hxx) / 2, hxy)
            if curvature > min_curvature and abs(hyy + hxx - curvature) < MAX_CURVATURE_RATIO * curvature:
                angle = np.arctan2(2 * hxy, hyy - hxx) / 2
                slope = (below[col] - above[col]) * np.cos(angle) + (center[col + 1] - center[col - 1]) * np.sin(angle)
                ridges[row, col] = abs(slope / 2 / curvature) <= 0.75  # A pixel's corner is 0.71 from its center.


def _create_arrays(georef: Georeference, paths: list[np.ndarray], strengths: np.ndarray) -> dict[str, ArraySpec]:
    """Return the group's arrays for `paths` of (row, column) vertices, in descending order of length."""
    starts, ends, path_by_segment = split_into_segments(paths)
    segment_lengths, segment_bearings = compute_lengths_and_bearings(georef, starts, ends)
    # Lines are undirected, so 1 and 179 degrees are close. The circular mean of the doubled angles respects that.
    doubled_angles = np.radians(2 * segment_bearings)
    length, sine_sum, cosine_sum = (
        np.bincount(path_by_segment, segment_lengths * factor)
        for factor in (1, np.sin(doubled_angles), np.cos(doubled_angles))
    )
    bearing = (np.degrees(np.arctan2(sine_sum, cosine_sum)) / 2 + 180) % 180
    order = np.argsort(-length, kind="stable")
    by_corridor, unit = ("corridor",), get_length_unit(georef)
    return {
        "corridor": ArraySpec.from_values(by_corridor, np.arange(1, len(paths) + 1), "number, from the longest"),
        "length": ArraySpec.from_values(by_corridor, length[order].astype(float), "length along it", unit),
        "bearing": ArraySpec.from_values(by_corridor, bearing[order], "mean direction, clockwise from north", "degree"),
        "strength": ArraySpec.from_values(by_corridor, strengths[order], "net length above both sides, in radii", "1"),
        **create_polyline_arrays(georef, [paths[index] for index in order], "corridor"),
    }


def read_corridors(store: Store) -> geopandas.GeoDataFrame:
    """Return the stored lines, with `corridor`, `length`, `length_km`, `bearing` and `strength`.

    `length_km` is NaN without a CRS, and `strength` is NaN in a group that has no `min_strength`.
    """
    numbers, lengths, bearings = store.read_columns(GROUP, "corridor", "length", "bearing").values()
    has_strength, missing = "min_strength" in store.get_group_attrs(GROUP), np.full(len(numbers), np.nan)
    columns = {
        "corridor": numbers,
        "length": lengths,
        "length_km": lengths if get_length_unit(store.georef) == "km" else missing,
        "bearing": bearings,
        "strength": store.read_columns(GROUP, "strength")["strength"] if has_strength else missing,
    }
    return create_layer(store.georef, columns, read_polylines(store, GROUP))


def _format_rejections(attrs: dict[str, Any]) -> str:
    if not attrs.get("rejected_count"):
        return ""
    reason = " Noise gives such lines too." if attrs["min_strength"] <= NOISE_STRENGTH else ""
    return f" Left out: {attrs['rejected_count']:,} with a strength below {attrs['min_strength']:g}.{reason}"


def summarize_corridors(store: Store, lines: geopandas.GeoDataFrame) -> CommandSummary:
    """Return the output of `livingness corridors`."""
    table, attrs = lines.drop(columns="geometry"), store.get_group_attrs(GROUP)
    total_length, unit = float(table["length"].sum()), get_length_unit(store.georef)
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return CommandSummary(
        attrs | {"unit": unit, "length": total_length, "corridors": rows},
        f"{len(table):,} corridors at level {attrs['level']}, {total_length:,.0f} {unit} in all."
        + _format_rejections(attrs),
        ("corridor", unit, "bearing", "strength"),
        list(table.drop(columns="length_km").head(MAX_TABLE_ROWS).itertuples(index=False)),
    )


def create_corridor_section(store: Store) -> Section:
    """Return the report's section: all lines, zoomed to their extent if a bbox was given, and the longest."""
    lines, attrs, unit = read_corridors(store), store.get_group_attrs(GROUP), get_length_unit(store.georef)
    text = (
        f"{len(lines):,} lit lines, {lines['length'].sum():,.0f} {unit} in all, run through the substructures of level "
        f"{attrs['level']}.{_format_rejections(attrs)} A bearing is in degrees clockwise from north."
    )
    longest = lines.head(MAX_TABLE_ROWS)
    columns = {
        "Corridor": longest["corridor"],
        f"Length, {unit}": longest["length"],
        "Bearing": longest["bearing"],
        "Strength": longest["strength"],
    }
    layer = VectorLayer("Corridor: a line of light, such as a road, a coast or a border", lines.geometry, ORANGE, 2)
    table = Table(columns, longest.geometry, "The longest corridors")
    return Section("Corridors", text, [layer], [table], zoom_to_layers=bool(attrs["bbox"]))
