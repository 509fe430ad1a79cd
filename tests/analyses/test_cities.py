"""Named cities and truncation against their definitions on the whole image, and the places where names appear."""

import shutil

import geopandas
import networkx
import numpy as np
import pandas
import pyproj
import pytest
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from scipy import ndimage

import livingness
from livingness import InputError
from livingness.query.truncation import read_truncated
from tests.analyses.commands import invoke_app, invoke_json
from tests.support.helpers import DEGREE_TRANSFORM, KOREA, get_test_data_path, make_test_image, write_raster
from tests.support.reference import Reference

GEOD = pyproj.Geod(ellps="WGS84")
KOREA_PLACES = """name,lon,lat,population
Seoul,126.978,37.566,10349312
Incheon,126.705,37.456,3015482
Daegu,128.591,35.870,2365523
Kitakyushu,130.850,33.852,940978
<b>Fushun</b>,123.944,41.887,1400646
Paris,2.349,48.853,2138551
"""


def find_expected_city(place, places, reference):
    def is_rival(other):
        distance = GEOD.inv(place.lon, place.lat, other.lon, other.lat)[2]
        is_larger = (-other.population, other.name) < (-place.population, place.name)
        return is_larger or (4 * other.population >= place.population and distance > 30_000)

    def contains(region, point):
        return ((region.rows == point.row) & (region.cols == point.col)).any()

    rivals = [other for other in places if is_rival(other)]
    regions = sorted((region for region in reference.regions if contains(region, place)), key=lambda r: r.level)
    return next((region for region in regions if not any(contains(region, rival) for rival in rivals)), None)


@pytest.mark.parametrize(("seed", "tile_size"), [(3, 16), (1, 37), (2, 4096)])
def test_cities_match_the_definition(tmp_path, seed, tile_size):
    image, rng, transform = make_test_image(seed), np.random.default_rng(seed), Affine(0.02, 0, 10, 0, -0.02, 50)
    rows, cols = np.unravel_index(rng.choice(image.size, 60, p=image.ravel() / image.sum()), image.shape)
    lon, lat = transform @ (cols + rng.uniform(0.01, 0.99, 60), rows + rng.uniform(0.01, 0.99, 60))
    populations = 4 ** rng.integers(1, 8, 60)  # Ties, and ratios of exactly a quarter.
    places = pandas.DataFrame({"name": rng.permutation(60).astype(str), "population": populations})
    places = places.assign(lon=lon, lat=lat, row=rows, col=cols)
    result = livingness.score(write_raster(tmp_path / "in.tif", image, transform), detail=True, tile_size=tile_size)
    table, reference, points = result.cities(places).set_index("name"), Reference(image), list(places.itertuples())
    assert {"scored", "not_decomposable", "no_city"} == set(table["status"])
    for place in points:
        row, region = table.loc[place.name], find_expected_city(place, points, reference)
        if region is None:
            assert (row["status"], pandas.isna(row["id"])) == ("no_city", True)
            continue
        assert (row["id"], row["level"], row["area"]) == (region.id, region.level, len(region.rows))
        assert row["light_sum"] == pytest.approx(float(region.total))
        if region.decomposable:
            assert (row["status"], row["LR"]) == ("scored", region.compute_scores()["LR"])
        else:
            assert row[["rank", "LR", "S", "D", "I"]].isna().all()
    ranked = table[table["rank"].notna()]
    assert set(ranked.index) == set(table.index[(table["status"] == "scored") & ~table["truncated"]])
    assert ranked["rank"].tolist() == [1 + (ranked["LR"] > LR).sum() for LR in sorted(ranked["LR"], reverse=True)]


@pytest.mark.parametrize(("kind", "connectivity"), [("whole", 4), ("clip", 4), ("clip", 8), ("mosaic", 4)])
def test_truncation_distinguishes_the_footprint_from_nodata(tmp_path, kind, connectivity):
    image, keys = np.zeros((90, 1080), np.float32), {}
    image[:, 970:] = make_test_image(3)  # It spans two chunks.
    image[40:44, 1000:1060] = np.nan
    is_covered, paths = np.ones(image.shape, bool), [write_raster(tmp_path / "whole.tif", image)]
    if kind == "clip":
        hole = shapely.Point(20.24, 49.7).buffer(0.103)
        clip = shapely.box(10, 49.1, 20.8, 50) - hole
        geopandas.GeoSeries([clip], crs=4326).to_file(keys.setdefault("clip", tmp_path / "clip.gpkg"))
        is_covered = geometry_mask([clip], image.shape, DEGREE_TRANSFORM, invert=True)
    elif kind == "mosaic":
        is_covered[60:, 1024:] = False
        right = write_raster(tmp_path / "right.tif", image[:60, 1024:], DEGREE_TRANSFORM @ Affine.translation(1024, 0))
        paths = [write_raster(tmp_path / "left.tif", image[:, :1024]), right]
    result = livingness.score(paths, detail=True, connectivity=connectivity, tile_size=500, **keys)
    regions = Reference(image, is_covered, connectivity=connectivity).regions
    structure = ndimage.generate_binary_structure(2, connectivity // 4)
    is_border = ~ndimage.binary_erosion(is_covered, structure, border_value=False)
    expected = [bool(is_border[region.rows, region.cols].any()) for region in regions]
    assert read_truncated(result.store, np.arange(len(regions)) + 1).tolist() == expected
    assert 0 < sum(expected) < len(expected)


@pytest.fixture(scope="module")
def named_store(korea, tmp_path_factory):
    directory = tmp_path_factory.mktemp("named")
    (directory / "places.csv").write_text(KOREA_PLACES)
    path = shutil.copytree(korea, directory / "korea.zarr")
    return path, invoke_json("cities", path, "--places", directory / "places.csv")["cities"]


def test_command_gives_one_row_for_each_place(named_store):
    names = ("name", "rank", "status", "LR", "truncated", "level")
    assert [tuple(row[name] for name in names) for row in named_store[1]] == [
        ("Seoul", 1, "scored", 10693, False, 1),
        ("Daegu", 2, "scored", 36, False, 2),
        ("Incheon", None, "not_decomposable", None, False, 4),
        ("Paris", None, "outside", None, False, None),
        ("<b>Fushun</b>", None, "scored", 472, True, 1),
        ("Kitakyushu", None, "scored", 974, True, 1),
    ]


def test_names_appear_wherever_a_substructure_does(named_store, tmp_path):
    path, (seoul, *_) = named_store
    result = livingness.open(path)
    assert result.chain(126.978, 37.566).loc[seoul["id"], "name"] == "Seoul"
    expected_names = {row["id"]: row["name"] for row in named_store[1] if row["id"]}
    assert result.substructures()["name"].dropna().to_dict() == expected_names
    for arguments in (["--at", "seoul"], ["--at=Séoul"], ["--name", "Seoul"]):
        assert invoke_json("similar", path, *arguments)["place"].items() >= {"id": seoul["id"], "name": "Seoul"}.items()
    assert result.similar("Seoul") == result.similar(id=seoul["id"])
    assert "Seoul" in geopandas.read_file(result.export(tmp_path / "s.gpkg", decomposable=True))["name"].tolist()
    graph = networkx.read_gexf(result.export(tmp_path / "tree.gexf", decomposable=True), int)
    assert graph.nodes[seoul["id"]]["label"] == "Seoul"
    html = result.report(tmp_path / "report.html").read_text()
    assert ("Named cities" in html, "&lt;b&gt;Fushun" in html, "<b>Fushun" in html) == (True, True, False)
    with pytest.raises(InputError, match="Similar names: Seoul"):
        result.similar("Seol")
    with pytest.raises(InputError, match="Paris has no natural city"):
        result.similar("Paris")


def test_exported_cities_are_zones_with_the_same_scores(named_store, tmp_path):
    path, rows = named_store
    invoke_app("export", path, tmp_path / "cities.gpkg", "--what", "cities")
    keys = {"zones": {"path": tmp_path / "cities.gpkg", "id": "name"}, "detail": True}
    zones = livingness.score(KOREA, **keys).zones
    assert zones["LR"].to_dict() == {row["name"]: row["LR"] for row in rows if row["id"]}
    assert len(pandas.read_csv(livingness.open(path).export(tmp_path / "cities.csv", "cities"))) == len(rows)


def test_series_names_every_step_and_numbers_repeated_names(tmp_path):
    images = [write_raster(tmp_path / f"{seed}.tif", make_test_image(seed)) for seed in (0, 1)]
    series = livingness.run(
        {"input": tmp_path / "{seed}.tif", "series": {"seed": [0, 1]}, "output": tmp_path / "s.zarr"}
    )
    places = pandas.DataFrame({"name": ["A", "A", "A (2)"], "pop": [1, 3, 2], "lon": [10.2, 10.5, 10.8], "lat": 49.5})
    table = series.cities(places)
    for label, image in zip("01", images, strict=True):
        expected = livingness.score(image, detail=True).cities(places)
        pandas.testing.assert_frame_equal(
            table[table["step"] == label][expected.columns].reset_index(drop=True), expected
        )
    assert dict(zip(table["name"], table["population"], strict=True)) == {"A": 3, "A (2)": 2, "A (3)": 1}
    with pytest.raises(InputError, match="No place in a table is on the raster"):
        series.cities(places.rename(columns={"lon": "lat", "lat": "lon"}))


@pytest.mark.slow
def test_geonames_gives_the_cities_of_china():
    result = livingness.score(get_test_data_path("night/viirs_china_2025.tif"), detail=True)
    largest = result.cities().nlargest(60, "population").set_index("name")
    assert (largest["id"].count(), largest["ground_area"].max() < 20_000) == (56, True)
    selected = largest.loc[["Beijing", "Seoul", "Shanghai"]]
    assert selected["ground_area"].astype(int).tolist() == [3763, 5551, 1867]
    assert selected["LR"].tolist() == [984, 864, 885]


def test_geopackage_numbers_the_series_keys_whose_names_are_taken(tmp_path):
    raster, keys = write_raster(tmp_path / "0-a.tif", make_test_image(0)), {"i": [0], "fid": ["a"]}
    series = livingness.run({"input": raster.with_name("{i}-{fid}.tif"), "series": keys, "output": tmp_path / "s.zarr"})
    row = next(iter(series.steps.values())).substructures().query("decomposable").iloc[0]
    lon, lat = DEGREE_TRANSFORM @ (row["first_col"] + 0.5, row["row_min"] + 0.5)
    series.cities(pandas.DataFrame({"name": ["A"], "population": 1, "lon": lon, "lat": lat}))
    exported = geopandas.read_file(series.export(tmp_path / "cities.gpkg", "cities"))
    assert exported[["i", "fid_2", "I_2"]].to_numpy().tolist() == [[0, "a", row["I"]]]


def test_truncation_is_conservative_without_a_footprint_or_without_pixels(tmp_path, monkeypatch):
    geopandas.GeoSeries([shapely.Point(10.5, 49.55).buffer(0.4)], crs=4326).to_file(tmp_path / "clip.gpkg")
    keys = {"path": write_raster(tmp_path / "in.tif", make_test_image(0)), "clip": tmp_path / "clip.gpkg"}

    def read_flags(name, pixels=True):
        result = livingness.run({"input": keys, "output": {"path": tmp_path / name, "pixels": pixels}})
        return read_truncated(result.store, np.arange(result.S) + 1)

    expected, by_bounding_box = read_flags("exact.zarr"), read_flags("table.zarr", pixels=False)
    assert (by_bounding_box >= expected).all() and expected.any() and not by_bounding_box.all()
    monkeypatch.setattr("livingness.engine.stages.write_summary.create_footprint_groups", lambda *arguments: {})
    np.testing.assert_array_equal(read_flags("earlier-release.zarr"), expected)
