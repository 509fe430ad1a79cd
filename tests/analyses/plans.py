"""Plans for the tests of `wayfind` and `route`, and a plain reference for their visibility graph."""

import json

import numpy as np
import shapely

from livingness.analyses.lattice import fill_lattice
from livingness.geo.georeference import Georeference
from tests.support.helpers import ROOT

WARD, MAZE, WARD_STOPS = (ROOT / "data/plans" / name for name in ("ward.dxf", "maze.dxf", "ward_round.csv"))
TWO_ROOMS = shapely.MultiLineString(
    [[(0, 0), (20, 0), (20, 10), (0, 10), (0, 0)], [(10.5, 0), (10.5, 6.5)], [(10.5, 8.5), (10.5, 10)]]
)


def write_geojson(path, geometry):
    feature = {"type": "Feature", "properties": {}, "geometry": shapely.geometry.mapping(geometry)}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    return path


def create_lattice(segments, spacing, at):
    grid = Georeference(1, 1, (spacing, 0, -spacing / 2, 0, -spacing, spacing / 2))
    return fill_lattice("plan", np.array(segments, float), grid, at)


def create_random_lattice(seed):
    """Return a room with random walls. For odd seeds they end on half steps, so that many sight lines touch them."""
    rng = np.random.default_rng(seed)
    starts = rng.uniform((2, 2), (28, 6), (14, 2))
    walls = np.hstack([starts, starts + rng.uniform(-2, 2, (14, 2))])
    outline = [(0, 0, 30, 0), (30, 0, 30, 8), (30, 8, 0, 8), (0, 8, 0, 0)]
    walls = (2 * walls).round() / 2 if seed % 2 else walls
    return create_lattice([*outline, *walls[(walls[:, :2] != walls[:, 2:]).any(axis=1)]], 1, (0.7, 0.8))


def compute_reference_visibility(lattice):
    """Return the adjacency matrix, from GEOS's exact intersection test."""
    walls = shapely.multilinestrings(lattice.walls.reshape(-1, 2, 2))
    shapely.prepare(walls)
    sources, targets = np.triu_indices(len(lattice.points), 1)
    lines = shapely.linestrings(np.stack([lattice.points[sources], lattice.points[targets]], axis=1))
    is_visible = np.zeros((len(lattice.points),) * 2, bool)
    is_visible[sources, targets] = ~shapely.intersects(walls, lines)
    return is_visible | is_visible.T
