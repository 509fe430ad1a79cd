"""The country outlines that come with the package, for orientation on maps."""

import gzip
import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import shapely

from livingness.geo.antimeridian import unwrap_longitudes
from livingness.geo.georeference import LONLAT, Georeference
from livingness.geo.polygons import create_window_polygon, project_to_grid
from livingness.geo.validity import make_polygons_valid

COUNTRY_CREDIT = "Borders: Natural Earth"
"""The credit line for a map that shows the outlines."""


class Countries(NamedTuple):
    """Parallel arrays, by descending `areas`. Coordinates are (column, row), from the center of the first pixel."""

    names: np.ndarray
    outlines: np.ndarray
    """The shapely lines of each country's borders and coasts on the grid. Empty if the country covers the grid."""
    label_points: np.ndarray
    """An (n, 2) array: a position well inside each country's largest part on the grid."""
    areas: np.ndarray
    """The area of that part, in pixels."""


def project_countries(georef: Georeference) -> Countries:
    """Return the countries on the grid `georef`, which may be cropped or extended. Without a CRS there are none."""
    names, shapes = read_countries()
    if not georef.crs:
        return Countries(names[:0], shapes[:0], np.empty((0, 2)), np.empty(0))
    # Projection cuts the shapes at the edge of the grid. The margin keeps those cuts out of the outlines.
    padded = georef.crop(-1, -1, georef.height + 2, georef.width + 2)
    shapes = shapely.transform(project_to_grid(shapes, LONLAT, padded)[0], lambda points: points - 1)
    frame = create_window_polygon(0, 0, *georef.shape)
    is_on_grid = shapely.intersects(frame, shapes)
    names, shapes = names[is_on_grid], shapes[is_on_grid]
    outlines = shapely.clip_by_rect(shapely.boundary(shapes), *frame.bounds)
    parts = [max(shapely.get_parts(shape & frame), key=lambda part: part.area) for shape in shapely.make_valid(shapes)]
    areas = shapely.area(parts)
    order = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
    points = [find_label_point(parts[index]) for index in order]
    return Countries(names[order], outlines[order], np.reshape(points, (-1, 2)), areas[order])


def find_label_point(part: shapely.Geometry) -> tuple[float, ...]:
    """Return a position well inside the polygon `part`."""
    tolerance = part.area**0.5 / 20
    return shapely.maximum_inscribed_circle(shapely.simplify(part, tolerance), tolerance).coords[0]


@cache
def read_countries() -> tuple[np.ndarray, np.ndarray]:
    """Return the names, and the polygons in longitude and latitude. The arrays are shared, so do not modify them."""
    # The file is TopoJSON: a ring is a list of arcs, each of which holds quantized coordinate differences.
    topology = json.loads(gzip.decompress(files(__package__).joinpath("data/countries-50m.json.gz").read_bytes()))
    scale, offset = topology["transform"]["scale"], topology["transform"]["translate"]
    arcs = [np.cumsum(arc, axis=0) * scale + offset for arc in topology["arcs"]]

    def join_arcs(indices: list[int]) -> np.ndarray:
        points = np.vstack([arcs[index] if index >= 0 else arcs[~index][::-1] for index in indices])
        return np.column_stack([unwrap_longitudes(points[:, 0]), points[:, 1]])

    def create_polygon(rings: list[list[int]]) -> shapely.Polygon:
        shell, *holes = map(join_arcs, rings)
        if abs(shell[0, 0] - shell[-1, 0]) < 180:
            return shapely.Polygon(shell, holes)
        coast = max([shell, *holes], key=lambda ring: ring[:, 1].max())  # Antarctica's rings encircle the pole.
        return shapely.Polygon([*coast, (coast[-1, 0], -90), (coast[0, 0], -90)])

    names, shapes = [], []
    for country in topology["objects"]["countries"]["geometries"]:
        names.append(country["properties"]["name"])
        polygons = [country["arcs"]] if country["type"] == "Polygon" else country["arcs"]
        shapes.append(shapely.MultiPolygon([create_polygon(rings) for rings in polygons]))
    return np.array(names, object), make_polygons_valid(np.array(shapes, object))
