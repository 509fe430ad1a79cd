"""The `upwrite` analysis: every substructure as a point in R^6, and every decomposable one as a signature in R^28."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livingness.analyses.moments import compute_moments_by_set, downwrite
from livingness.analyses.outputs import MAX_TABLE_ROWS, CommandSummary, create_layer
from livingness.geo.georeference import Georeference
from livingness.query.substructures import read_rows
from livingness.query.truncation import read_truncated
from livingness.rendering.sections import Section, Table, VectorLayer
from livingness.store.arrays import TABLE_CHUNK_ROWS, ArraySpec, GroupSpec
from livingness.store.reader import Store
from livingness.store.transaction import prepare_for_update, write_group

if TYPE_CHECKING:
    import geopandas

GROUP = "upwrite"
MOMENT_COLUMNS = ("area", "row", "col", "var_row", "cov_row_col", "var_col")
"""The columns of the substructure table that form a moment vector, in its order."""
SIGNATURE_NAMES = (
    "children",
    *(f"mean_{name}" for name in MOMENT_COLUMNS),
    *(f"{first}_by_{second}" for index, first in enumerate(MOMENT_COLUMNS) for second in MOMENT_COLUMNS[index:]),
)
ELLIPSE_VERTEX_COUNT = 24
DRAWN_VERTEX_COUNT = 48
MAX_DRAWN_ELLIPSES = 1000


class SubstructureMoments(NamedTuple):
    """The moments of a store's substructures, in pixels.

    Attributes
    ----------
    points : numpy.ndarray, shape (S, 6)
        Row `id - 1` has the moments of the pixels of substructure `id`.
    ids : numpy.ndarray
        The ids of the decomposable substructures, in ascending order.
    signatures : numpy.ndarray, shape (len(ids), 28)
        For each of `ids`, the moments of its children's `points`.
    """

    points: np.ndarray
    ids: np.ndarray
    signatures: np.ndarray


def compute_signatures(store: Store) -> SubstructureMoments:
    """Compute the signatures from the substructure table, without writing them."""
    points, parents = _read_moment_vectors(store), store.read_columns("substructures", "parent")["parent"]
    child_rows = np.flatnonzero(parents)
    ids, set_indices = np.unique(parents[child_rows], return_inverse=True)
    return SubstructureMoments(points, ids, compute_moments_by_set(points[child_rows], set_indices, len(ids)))


def store_signatures(store: Store) -> SubstructureMoments:
    """Compute the signatures and write them to the group `upwrite`. See `Result.upwrite`."""
    prepare_for_update(store)
    moments = compute_signatures(store)
    arrays = {
        "id": ArraySpec.from_values(("id",), moments.ids, "id of a decomposable substructure"),
        "moment": ArraySpec.from_values(("moment",), SIGNATURE_NAMES, "name of the moment"),
        "signature": ArraySpec.from_values(
            ("id", "moment"), moments.signatures, "moments of the children's moments, in pixels"
        ),
    }
    write_group(store, GROUP, GroupSpec(arrays))
    return moments


def load_signatures(store: Store) -> tuple[np.ndarray, np.ndarray]:
    """Return the decomposable ids and their signatures: the stored ones if they exist, or else computed ones."""
    if store.has_group(GROUP):
        columns = store.read_columns(GROUP, "id", "signature")
        return columns["id"], columns["signature"]
    moments = compute_signatures(store)
    return moments.ids, moments.signatures


def _read_moment_vectors(store: Store) -> np.ndarray:
    columns = store.read_columns("substructures", *MOMENT_COLUMNS)
    return np.array([columns[name] for name in MOMENT_COLUMNS], np.float64).T


def summarize_signatures(store: Store, moments: SubstructureMoments) -> CommandSummary:
    """Return the output of `livingness upwrite`."""
    counts = {"substructures": len(moments.points), "signatures": len(moments.ids)}
    text = "{substructures:,} substructures are points in R^6. {signatures:,} decomposable ones are points in R^28."
    return CommandSummary(counts, text.format(**counts))


def _create_ellipses(georef: Georeference, points: np.ndarray, vertex_count: int = ELLIPSE_VERTEX_COUNT) -> np.ndarray:
    """Return a polygon, in the CRS of `georef`, for each of the moment vectors `points`."""
    import shapely

    polygons = np.empty(len(points), object)
    for start in range(0, len(points), TABLE_CHUNK_ROWS):
        batch = slice(start, start + TABLE_CHUNK_ROWS)
        outlines = downwrite(points[batch], vertex_count, pixels=True)
        polygons[batch] = shapely.polygons(np.stack(georef.to_xy(outlines[..., 0], outlines[..., 1]), -1))
    return polygons


def read_ellipses(store: Store, ids: np.ndarray | None = None) -> geopandas.GeoDataFrame:
    """Return each of the substructures `ids`, by default all, as the ellipse that has its moments."""
    names = ("id", "parent", "level", "decomposable", *MOMENT_COLUMNS)
    if ids is None:
        columns = store.read_columns("substructures", *names)
    else:  # One column at a time, because every chunk between the extreme ids is read.
        columns = {name: read_rows(store, ids, name)[name] for name in names}
    polygons = _create_ellipses(store.georef, np.array([columns[name] for name in MOMENT_COLUMNS], np.float64).T)
    return _create_named_layer(store, columns, polygons)


def read_signatures(store: Store) -> geopandas.GeoDataFrame:
    """Return each decomposable substructure's signature, as a point at its centroid."""
    import shapely

    ids, signatures = load_signatures(store)
    all_rows = store.read_columns("substructures", "level", "area", "x", "y")
    columns = {"id": ids} | {name: column[ids - 1] for name, column in all_rows.items()}
    columns |= dict(zip(SIGNATURE_NAMES, signatures.T, strict=True))
    return _create_named_layer(store, columns, shapely.points(columns["x"], columns["y"]))


def _create_named_layer(store: Store, columns: dict[str, np.ndarray], geometries: np.ndarray) -> geopandas.GeoDataFrame:
    from livingness.query.annotations import annotate_substructures

    return annotate_substructures(store, create_layer(store.georef, columns, geometries))


def create_signature_section(store: Store) -> Section:
    """Return the report's section: the largest ellipses, and the largest substructures that have a signature."""
    from livingness.rendering.colormaps import get_level_colors, to_css_colors

    points, levels = _read_moment_vectors(store), store.read_columns("substructures", "level")["level"]
    drawn_rows = np.argsort(-points[:, 0], kind="stable")[:MAX_DRAWN_ELLIPSES]
    ellipses = _create_ellipses(store.georef, points[drawn_rows], DRAWN_VERTEX_COUNT)
    layers = [
        VectorLayer(f"Ellipse of level {level}", ellipses[levels[drawn_rows] == level], color, 1)
        for level, color in enumerate(to_css_colors(get_level_colors(store.scores.I or 0)), 1)
    ]
    signatures = read_signatures(store)
    text = (
        "An ellipse stands for one substructure: it has the same centroid, orientation and spread of pixels, so a "
        f"sprawling substructure has an ellipse larger than itself. The map shows the {len(drawn_rows):,} largest of "
        f"{len(points):,}. Each of the {len(signatures):,} decomposable ones also has a signature: 28 moments that "
        "describe its children's ellipses. The table lists the largest of those."
    )
    largest = signatures.nlargest(MAX_TABLE_ROWS, "area")
    columns = {
        "Id": largest["id"],
        "Level": largest["level"],
        "Area, pixels": largest["area"],
        "Children": largest["children"].astype(int),
        "Their mean area": largest["mean_area"],
    }
    ids = largest["id"].to_numpy()
    if (is_truncated := read_truncated(store, ids)).any():
        columns["Remarks"] = np.where(is_truncated, "truncated", "")
    table = Table(columns, _create_ellipses(store.georef, points[ids - 1], DRAWN_VERTEX_COUNT), substructure_ids=ids)
    return Section("Shapes", text, layers, [table])
