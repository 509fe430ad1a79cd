"""The `route` analysis on a cost surface."""

import json
from itertools import pairwise, permutations

import geopandas
import networkx
import numpy as np
import pandas
import pyproj
import pytest
import shapely

import livingness
from livingness import InputError
from livingness.analyses import routing
from livingness.analyses.cost_surface import create_surface_search
from livingness.geo.georeference import Georeference
from tests.analyses.stores import create_store
from tests.analyses.test_commands import invoke_app
from tests.support.helpers import get_test_data_path, make_test_image


def create_reference_graph(depth):
    costs = {cell: 2 / (int(level) + 1) if level else 4 for cell, level in np.ndenumerate(depth) if level != 255}
    graph = networkx.Graph()
    for row, col in costs:
        for other in ((row, col + 1), (row + 1, col - 1), (row + 1, col), (row + 1, col + 1)):
            if {other, (row, other[1]), (other[0], col)} <= costs.keys():
                length = np.hypot(other[0] - row, other[1] - col)
                graph.add_edge((row, col), other, weight=length * (costs[row, col] + costs[other]) / 2)
    return graph


@pytest.fixture(scope="module")
def obstructed():
    """A result without a CRS that has an invalid wall with one opening, and an enclosed pixel at row 40, column 5."""
    image = make_test_image(1, (60, 70))
    image[:55, 35] = image[[39, 41], 5] = image[40, [4, 6]] = np.nan
    return livingness.score(image, detail=True)


def create_stops(cells, **columns):
    return pandas.DataFrame({"x": np.array(cells)[:, 1] + 0.5, "y": np.array(cells)[:, 0] + 0.5, **columns})


@pytest.mark.parametrize("open_path", [False, True])
def test_route_equals_brute_force_over_reference_shortest_paths(obstructed, open_path):
    cells = [(3, 30), (5, 40), (50, 2), (20, 66), (20, 66), (30, 20), (58, 60)]
    assert obstructed.I > 1
    graph = create_reference_graph(obstructed.depth.to_numpy())
    costs = {cell: networkx.single_source_dijkstra_path_length(graph, cell) for cell in cells}
    tours = ([cells[0], *order, *cells[: not open_path]] for order in permutations(cells[1:]))
    expected = min(sum(costs[start][end] for start, end in pairwise(tour)) for tour in tours)
    route = obstructed.route(create_stops(cells), open_path=open_path)
    assert (route.cost, len(route.legs)) == (pytest.approx(expected), len(cells) - open_path)
    assert route.order == [str(index + 1) for index in route.stops["input_index"]]
    assert route.length == pytest.approx(route.legs.length.sum())
    assert not route.legs.intersects(shapely.box(35, 0, 36, 55)).any()
    assert (shapely.get_point(route.legs.geometry, 0) == route.stops.geometry[: len(route.legs)]).all()


def test_legs_stay_exact_when_stops_are_ordered_on_coarse_cells(obstructed, monkeypatch):
    stops = create_stops([(row, col) for row in (2, 20, 33, 57) for col in (10, 34, 36, 60)])
    exact_cost = obstructed.route(stops).cost
    monkeypatch.setattr(routing, "MAX_MATRIX_CELLS", 10_000)
    route, graph = obstructed.route(stops), create_reference_graph(obstructed.depth.to_numpy())
    assert obstructed.store.get_group_attrs("route")["cell"] == 3
    cells = [(int(y), int(x)) for x, y in zip(route.stops["x"], route.stops["y"], strict=True)]
    expected = [networkx.dijkstra_path_length(graph, *pair) for pair in zip(cells, cells[1:] + cells[:1], strict=True)]
    np.testing.assert_allclose(route.legs["cost"], expected)
    assert route.cost >= exact_cost - 1e-9


@pytest.mark.parametrize(
    ("cell", "cause"), [((40, 5), "separated"), ((10, 35), "on an invalid pixel"), ((-1, 3), "outside the raster")]
)
def test_unreachable_stop_is_refused_by_name(obstructed, cell, cause):
    with pytest.raises(InputError, match=f"Cannot reach 'Clinic': {cause}"):
        obstructed.route(create_stops([cell, (1, 1), (2, 60)], Name=["Clinic", "A", "B"]))


def test_arena_scenarios_have_their_published_lengths():
    path = get_test_data_path("tours/arena.map")
    is_open = np.array([list(line) for line in path.read_text().splitlines()[4:]]) == "."
    search = create_surface_search(Georeference(*is_open.shape), np.where(is_open, 1, 255).astype(np.uint8))
    scenarios = np.loadtxt(f"{path}.scen", skiprows=1, usecols=(5, 4, 7, 6, 8))
    lengths = [search.compute_distances(row[:2], row[None, 2:])[0] for row in scenarios[:, :4].astype(int)]
    assert len(lengths) == 160
    np.testing.assert_allclose(lengths, scenarios[:, 4], atol=1e-4)


def test_default_stops_are_the_most_living_substructures_and_the_route_exports(writable_store, tmp_path):
    result, url = livingness.Result(writable_store), writable_store.directory.url
    output = json.loads(invoke_app("route", url, "--count", 3, "--json"))
    expected_ids = result.substructures(level=1)["LR"].nlargest(3).index
    assert sorted(output["order"]) == sorted(f"Substructure {each}" for each in expected_ids)
    for stop in output["stops"]:
        assert stop["name"] == f"Substructure {result.chain(stop['x'], stop['y']).index[0]}"
    legs = geopandas.read_file(result.export(tmp_path / "legs.gpkg", "route"))
    geod = pyproj.Geod(ellps="WGS84")
    assert output["length"] == pytest.approx(sum(map(geod.geometry_length, legs.geometry)) / 1000, rel=1e-4)
    assert pandas.read_csv(result.export(tmp_path / "stops.csv", "route-stops"))["name"].tolist() == output["order"]
    graph = networkx.read_gexf(result.export(tmp_path / "pheromone.gexf", "route-pheromone"))
    assert [(edge["on_route"], edge["pheromone"]) for *_, edge in graph.edges(data=True)] == [(True, 1)] * 3


def test_default_stops_are_named_cities_once_they_are_stored(writable_store):
    result = livingness.Result(writable_store)
    places = {"name": ["Seoul", "Busan", "Daegu"], "lon": [126.98, 129.05, 128.6], "lat": [37.55, 35.16, 35.87]}
    result.cities(pandas.DataFrame(places | {"population": [9e6, 3e6, 2e6]}))
    stops = result.route(bbox=(126, 34.5, 130, 38)).stops.set_index("name")
    assert (stops.index[0], sorted(stops.index)) == ("Seoul", sorted(places["name"]))
    np.testing.assert_allclose(stops.loc[places["name"], ["x", "y"]].T, [places["lon"], places["lat"]], atol=0.25)


def test_stops_are_reprojected_and_options_are_validated(tmp_path, monkeypatch):
    result = livingness.Result(create_store(tmp_path, make_test_image(0)))
    points = geopandas.GeoDataFrame(geometry=shapely.points([(10.105, 49.895), (10.905, 49.305)]), crs=4326)
    assert result.route(points.to_crs(3857)).stops.geom_equals_exact(points, 1e-9).all()
    monkeypatch.setattr(routing, "MAX_WINDOW_PIXELS", 5000)
    assert result.route(count=2, bbox=(10, 49.5, 10.8, 50)).legs.within(shapely.box(10, 49.5, 10.8, 50)).all()
    for keywords, message in (
        ({}, "up to 5,000 pixels.*--bbox"),
        ({"count": 1}, "from 2 to 1,000"),
        ({"stops": points, "count": 2}, "cannot be combined"),
        ({"seed": -1}, "0 or more"),
    ):
        with pytest.raises(InputError, match=message):
            result.route(**keywords)
