"""`wayfind`, `compare` and `route` on plans, from files to stores and exports."""

import json
import shutil

import geopandas
import numpy as np
import pandas
import pytest
import rasterio
import shapely
from PIL import Image

import livingness
from livingness import InputError
from tests.analyses.plans import MAZE, TWO_ROOMS, WARD, WARD_STOPS, write_geojson
from tests.analyses.stores import create_store
from tests.analyses.test_commands import invoke_app
from tests.support.helpers import get_test_data_path, make_test_image

FEW_AGENTS = {"journeys": 2, "generations": 2}


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    return livingness.wayfind(WARD, tmp_path_factory.mktemp("ward") / "ward.zarr", spacing=0.5, at=(20, 12), journeys=4)


def test_gallery_matches_depthmapx(tmp_path):
    plan, output = get_test_data_path("plans/gallery_lines.mif"), tmp_path / "out.zarr"
    arguments = ("--spacing", 0.04, "--at", 3.01, 6.7, "--journeys", 1, "--json")
    summary = json.loads(invoke_app("wayfind", plan, output, *arguments))
    assert summary["point_count"] == 4332
    assert (summary["mean_depth"], summary["intelligibility"]) == pytest.approx((3.1713, 0.7297), abs=5e-5)
    actual = pandas.read_csv(livingness.open(output).export(tmp_path / "points.csv", "wayfind")).round({"x": 6, "y": 6})
    matches = actual.merge(pandas.read_csv(get_test_data_path("plans/gallery_connectivity.csv")))
    assert (matches["connectivity"] == matches["Connectivity"]).sum() == 4332


def test_convex_room_has_no_intelligibility(tmp_path):
    plan = write_geojson(tmp_path / "room.geojson", shapely.Polygon([(0, 0), (12, 1), (10, 9), (1, 7)]))
    arguments = ("wayfind", plan, tmp_path / "out.zarr", "--spacing", 1, "--at", 5, 5, "--journeys", 2)
    assert "No intelligibility: the space is convex" in invoke_app(*arguments)
    summary = json.loads(invoke_app(*arguments, "--json"))
    assert (summary["intelligibility"], summary["arrival_rate"], summary["unit"]) == (None, 1, "plan units")
    assert summary["mean_connectivity"] == summary["point_count"] - 1
    assert "space is convex" in livingness.open(tmp_path / "out.zarr").report(tmp_path / "page.html").read_text()


def test_vector_formats_and_layers_give_one_result(tmp_path):
    walls, furniture = geopandas.GeoSeries(TWO_ROOMS.geoms), geopandas.GeoSeries([shapely.box(3, 3, 6, 6)])
    frame = geopandas.GeoDataFrame({"Layer": ["WALLS"] * 3 + ["DESKS"]}, geometry=[*walls, furniture[0].boundary])
    with pytest.warns(UserWarning, match="crs"):
        frame.to_file(tmp_path / "plan.dxf")
        walls.to_file(tmp_path / "plan.gpkg", layer="WALLS")
        furniture.to_file(tmp_path / "plan.gpkg", layer="DESKS")

    def analyze_file(name, layer=None):
        options = {"spacing": 1, "at": (1, 1), "layer": layer, "overwrite": True, **FEW_AGENTS}
        return livingness.wayfind(tmp_path / name, tmp_path / "out.zarr", **options)

    expected = analyze_file(write_geojson(tmp_path / "plan.geojson", TWO_ROOMS).name)
    assert expected.point_count == 19 * 9
    assert analyze_file("plan.dxf", "WALLS") == analyze_file("plan.gpkg", "WALLS") == expected
    assert analyze_file("plan.dxf") == analyze_file("plan.gpkg", ["WALLS", "DESKS"]) != expected
    for name, layer, message in (("plan.gpkg", None, "--layer"), ("plan.dxf", "DOORS", "layers are DESKS, WALLS")):
        with pytest.raises(InputError, match=message):
            analyze_file(name, layer)


def draw_rooms():
    """Return open pixels with a margin, and a diagonal wall whose pixels touch only at their corners."""
    is_open = np.ones((24, 40), bool)
    is_open[[2, 21], 2:38] = is_open[2:22, [2, 37]] = is_open[np.arange(2, 16), np.arange(10, 24)] = False
    return is_open


@pytest.mark.parametrize("mode", ["1", "RGB", "transparent"])
def test_image_walls_are_its_dark_pixels(tmp_path, mode):
    is_open = draw_rooms()
    black = np.zeros(is_open.shape, np.uint8)
    image = np.dstack([black, black, black, 255 * ~is_open]).astype(np.uint8) if mode == "transparent" else is_open
    Image.fromarray(image).convert("RGBA" if mode == "transparent" else mode).save(tmp_path / "plan.png")
    result = livingness.wayfind(tmp_path / "plan.png", tmp_path / "out.zarr", at=(5, 18), **FEW_AGENTS)
    cells = np.argwhere(is_open[3:21, 3:37]) + 3
    walls = shapely.union_all([shapely.box(x - 0.5, y - 0.5, x + 0.5, y + 0.5) for y, x in np.argwhere(~is_open)])
    expected = (~shapely.intersects(walls, shapely.linestrings([[(5, 18), (x, y)] for y, x in cells]))).sum() - 1
    assert (result.point_count, result.maps["connectivity"].sel(x=5, y=18)) == (len(cells), expected)


def test_image_with_a_gap_is_refused_but_a_map_may_reach_its_edge(tmp_path):
    is_open = draw_rooms()
    is_open[21, 29:31] = True
    Image.fromarray(is_open).save(tmp_path / "plan.png")
    with pytest.raises(InputError, match=r"leaks .* near x (29|30), y 2[12]"):
        livingness.wayfind(tmp_path / "plan.png", tmp_path / "out.zarr", at=(5, 18))
    with pytest.raises(InputError, match="is in a wall"):
        livingness.wayfind(tmp_path / "plan.png", tmp_path / "out.zarr", at=(2, 5))
    Image.fromarray(is_open[4:20, 4:30]).save(tmp_path / "map.png")
    result = livingness.wayfind(tmp_path / "map.png", tmp_path / "out.zarr", at=(1, 1), spacing=2, **FEW_AGENTS)
    assert result.point_count == is_open[4:20:2, 4:30:2].sum()


def test_substructure_mask_has_a_point_in_each_pixel_and_its_store_is_protected(tmp_path):
    source = livingness.Result(create_store(tmp_path, make_test_image(0)))
    areas, url = source.substructures()["area"], source.store.directory.url
    result = livingness.wayfind(url, tmp_path / "plan.zarr", id=int(areas.idxmax()), **FEW_AGENTS)
    assert result.point_count == areas.max()
    assert result.journeys.within(source.polygons().geometry[areas.idxmax()]).all()
    with pytest.raises(InputError, match="is the plan"):
        livingness.wayfind(url, url, id=1, overwrite=True)
    with pytest.raises(InputError, match="--id"):
        livingness.wayfind(url, tmp_path / "plan.zarr")
    with pytest.raises(InputError, match="--overwrite"):
        livingness.wayfind(WARD, url, spacing=1, at=(20, 12))


def test_rerun_is_repeatable_and_another_plan_needs_overwrite(ward, tmp_path):
    output = shutil.copytree(ward.store.directory.url, tmp_path / "ward.zarr")
    options = {"spacing": 0.5, "at": (20, 12), "journeys": 4}
    assert livingness.wayfind(WARD, output, seed=1, **options) != ward
    assert livingness.wayfind(WARD, output, **options) == ward == livingness.open(output).wayfind()
    with pytest.raises(InputError, match="--overwrite"):
        livingness.wayfind(MAZE, output, **options)
    assert livingness.open(output).verify().ok


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"spacing": 0}, "positive number"),
        ({"spacing": None}, "--spacing"),
        ({"spacing": 0.1}, "limit is 65,000. Choose a spacing of 0.13"),
        ({"spacing": 1e-9}, "limit is 50,000,000"),
        ({"spacing": 15}, "smaller spacing"),
        ({"at": None}, "--at"),
        ({"at": (50, 3)}, "outside the plan.*x 0 to 44"),
        ({"at": (12, 20)}, "on a wall"),
        ({"journeys": 0}, "from 1 to 1,000"),
    ],
)
def test_invalid_options_raise_input_error_and_write_nothing(tmp_path, keywords, message):
    with pytest.raises(InputError, match=message):
        livingness.wayfind(WARD, tmp_path / "out.zarr", **{"spacing": 1, "at": (20, 12)} | keywords)
    assert not list(tmp_path.iterdir())


def test_exports_hold_the_stored_values(ward, tmp_path):
    result = livingness.Result(ward.store)
    with rasterio.open(result.export(tmp_path / "maps.tif", "wayfind")) as file:
        assert file.descriptions == ("connectivity", "mean_depth", "integration", "lost")
        assert next(file.sample([(20, 12)]))[2] == ward.maps["integration"].sel(x=20, y=12)
    journeys = geopandas.read_file(result.export(tmp_path / "journeys.gpkg", "wayfind-journeys"))
    curve = pandas.read_csv(result.export(tmp_path / "curve.csv", "wayfind-learning"))["arrival_rate"]
    assert journeys["arrival_rate"].mean() == pytest.approx(curve[-5:].mean()) == ward.arrival_rate
    assert (journeys["detour"] > 1).all()


def test_compare_gives_livingness_beside_intelligibility(ward, tmp_path):
    maze = livingness.wayfind(MAZE, tmp_path / "maze.zarr", spacing=0.5, at=(20, 12), **FEW_AGENTS)
    arguments = ("compare", ward.store.directory.url, maze.store.directory.url)
    plans = json.loads(invoke_app(*arguments, "--figure", tmp_path / "plans.png", "--json"))["plans"]
    assert plans == [{"plan": "ward"} | ward.to_dict(), {"plan": "maze"} | maze.to_dict()]
    assert (ward.intelligibility > maze.intelligibility, ward.LR, maze.LR) == (True, 93, None)
    assert Image.open(tmp_path / "plans.png").width > 1000
    assert "maze is not decomposable" in invoke_app(*arguments)


def test_route_on_a_plan_visits_every_stop_without_touching_a_wall(ward, tmp_path):
    result = livingness.open(shutil.copytree(ward.store.directory.url, tmp_path / "ward.zarr"))
    route, stops = result.route(WARD_STOPS), pandas.read_csv(WARD_STOPS)
    assert route.order[0] == "Nurses' station" and sorted(route.order) == sorted(stops["name"])
    assert not route.legs.intersects(geopandas.read_file(WARD).union_all()).any()
    assert route.length == pytest.approx(route.legs.length.sum())
    page = result.report(tmp_path / "page.html").read_text()
    assert "Intelligibility 0.721" in page and "A round trip through 12 stops" in page
    stops.loc[len(stops)] = "Garden", 44.3, 5
    with pytest.raises(InputError, match="Cannot reach 'Garden'"):
        result.route(stops)
    with pytest.raises(InputError, match="--stops"):
        result.route()
