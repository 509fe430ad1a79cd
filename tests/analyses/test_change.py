"""Change between results, against sets of pixels from the whole-image reference."""

import shutil

import geopandas
import networkx
import numpy as np
import pandas
import pytest
import rasterio
from rasterio.transform import Affine

import livingness
from livingness import InputError
from livingness.query.change_map import query_change_map, sample_change_map
from livingness.query.filters import SubstructureFilter
from tests.analyses.commands import invoke_app, invoke_json
from tests.support.helpers import DEGREE_TRANSFORM, make_test_image, write_raster
from tests.support.reference import Reference

YEARS = (2001, 2002, 2003)


def make_images():
    """Return three correlated images that span two chunks. The first two have invalid pixels in different areas."""
    images = [np.zeros((90, 1080), np.float32) for _ in YEARS]
    for index, image in enumerate(images):
        image[:, 970:] = (make_test_image(0) + 0.5 * make_test_image(index + 1)) ** 3
    images[0][:30, 1030:] = images[1][50:, 990:1040] = np.nan
    return images


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("years")
    for year, image in zip(YEARS, make_images(), strict=True):
        write_raster(directory / f"{year}.tif", image)
    return directory


@pytest.fixture(scope="module")
def references():
    return [Reference(image) for image in make_images()]


def run_series(inputs, output, tile_size=4096, years=YEARS):
    sections = {"series": {"year": list(years)}, "tiles": {"size": tile_size}}
    return livingness.run({"input": inputs / "{year}.tif", "output": output, **sections})


@pytest.fixture(scope="module")
def series(inputs):
    result = run_series(inputs, inputs / "series.zarr")
    result.change()
    return result


def select_cities(reference, level, min_area):
    regions = (region for region in reference.regions if region.level == level and len(region.rows) >= min_area)
    return {region.id: set(zip(region.rows.tolist(), region.cols.tolist(), strict=True)) for region in regions}


def classify_cities(cities, other_cities, other_valid, unlinked_event, multiple_event):
    events = {}
    for city_id, pixels in cities.items():
        link_count = sum(not pixels.isdisjoint(other) for other in other_cities.values())
        is_observed = any(other_valid[pixel] for pixel in pixels)
        events[city_id] = (
            [unlinked_event, "single", multiple_event][min(link_count, 2)] if is_observed else "unobserved"
        )
    return events


@pytest.mark.parametrize(("tile_size", "level", "min_area"), [(100, 1, 1), (517, 2, 1), (4096, 1, 3)])
def test_links_events_tracks_and_map_match_the_definition(inputs, references, tmp_path, tile_size, level, min_area):
    result = run_series(inputs, tmp_path / "out.zarr", tile_size)
    changes = invoke_json("change", tmp_path / "out.zarr", "--level", level, "--min-area", min_area)["changes"]
    tracks, links = result.table("tracks"), result.table("links")
    steps = [tracks[tracks["step"] == str(year)].set_index("id") for year in YEARS]
    single_links = dict.fromkeys(["continued", "absorbed", "split_off"], "single")
    for index, counts in enumerate(changes):
        earlier, later = (select_cities(reference, level, min_area) for reference in references[index : index + 2])
        earlier_valid, later_valid = (reference.valid for reference in references[index : index + 2])
        shared = {(a, b): len(earlier[a] & later[b]) for a in earlier for b in later if earlier[a] & later[b]}
        step_links = links[links["earlier"] == str(YEARS[index])]
        assert step_links.set_index(["earlier_id", "later_id"])["shared_area"].to_dict() == shared

        fates = classify_cities(earlier, later, later_valid, "died", "split")
        origins = classify_cities(later, earlier, earlier_valid, "born", "merged")
        assert steps[index]["fate"].replace(single_links).to_dict() == fates
        assert steps[index + 1]["origin"].replace(single_links).to_dict() == origins
        for event in ("born", "died", "merged", "split"):
            assert counts[event] == [*fates.values(), *origins.values()].count(event)

        for b, city in steps[index + 1].iterrows():
            a = max(earlier, key=lambda a: shared.get((a, b), 0))
            if (a, b) in shared and b == max(later, key=lambda other: shared.get((a, other), 0)):
                assert city["track"] == steps[index].loc[a, "track"]
                assert city["area_growth"] == pytest.approx(len(later[b]) / len(earlier[a]) - 1)
                totals = [references[index + i].regions[each - 1].total for i, each in enumerate((a, b))]
                assert city["light_growth"] == pytest.approx(float(totals[1] / totals[0]) - 1)
            else:
                assert city["track"] > max(step["track"].max() for step in steps[: index + 1])
                assert np.isnan(city["area_growth"])
        assert steps[index + 1]["track"].is_unique

        expected = np.zeros(earlier_valid.shape, np.uint8)
        for cities, events, code in ((earlier, fates, 3), (later, origins, 4)):
            for city_id, pixels in cities.items():
                for pixel in pixels:
                    expected[pixel] = 2 if expected[pixel] else code + 2 * (events[city_id] in ("born", "died"))
        expected[(expected > 0) & ~(earlier_valid & later_valid)] = 1
        np.testing.assert_array_equal(result.steps[str(YEARS[index + 1])].change_map, expected)
    assert {"born", "merged", "unobserved", "died", "split"} <= {*tracks["origin"], *tracks["fate"]}
    assert livingness.open(tmp_path / "out.zarr").verify().ok


def test_exports_and_report(series, tmp_path):
    tracks, links = series.table("tracks"), series.table("links")
    polygons = geopandas.read_file(series.export(tmp_path / "tracks.gpkg", "tracks"))
    assert polygons["track"].tolist() == tracks["track"].tolist()
    np.testing.assert_allclose([polygon.area * 1e4 for polygon in polygons.geometry], tracks["area"])
    assert len(series.table("tracks", min_area=10, geometry=True)) == (tracks["area"] >= 10).sum()
    assert len(series.table("tracks", bbox=(20.2, 49, 21, 50))) == (tracks["x"] > 20.2).sum()
    graph = networkx.read_graphml(series.export(tmp_path / "change.graphml", "change"))
    assert (len(graph), graph.size("shared_area")) == (len(tracks), links["shared_area"].sum())
    assert len(pandas.read_parquet(series.export(tmp_path / "links.parquet", "links"))) == len(links)
    assert pandas.read_csv(series.export(tmp_path / "changes.csv", "changes"))["later"].tolist() == [2002, 2003]
    change_map = series.steps["2003"].change_map
    assert change_map.x.equals(series.steps["2003"].depth.x)
    with rasterio.open(series.export(tmp_path / "change.tif", "change")) as file:
        np.testing.assert_array_equal(file.read(1), change_map)
    view = query_change_map(series.store, SubstructureFilter())
    np.testing.assert_array_equal(sample_change_map(view, 3), change_map[::3, ::3])
    assert "The map compares 2002 with 2003" in series.report(tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="links has no geometry"):
        series.export(tmp_path / "links.gpkg", "links")


def test_separate_stores_give_the_tracks_of_the_series(inputs, series, tmp_path):
    paths = [tmp_path / f"{year}.zarr" for year in YEARS]
    results = [livingness.run({"input": inputs / f"{path.stem}.tif", "output": path}) for path in paths]
    assert f"Stored in {paths[1]}/change" in invoke_app("change", paths[0], paths[1])
    results[1].change(results[2])
    pandas.testing.assert_frame_equal(results[2].table("tracks"), series.table("tracks"))
    shutil.rmtree(paths[0])
    pandas.testing.assert_frame_equal(results[2].table("tracks"), series.table("tracks"))
    with pytest.raises(InputError, match=r"outlines are in \.\./2001\.zarr"):
        results[2].table("tracks", geometry=True)


def test_adding_a_step_keeps_the_comparisons_and_the_track_ids(inputs, series, tmp_path):
    run_series(inputs, tmp_path / "out.zarr", years=YEARS[:2]).change()
    result = run_series(inputs, tmp_path / "out.zarr")
    earlier_tracks = result.table("tracks")["track"].tolist()
    assert earlier_tracks == series.table("tracks").query("step != '2003'")["track"].tolist()
    assert "The map compares 2001 with 2002" in result.report(tmp_path / "report.html").read_text()


def test_result_that_is_not_decomposable_has_no_cities_and_no_growth():
    earlier = livingness.score(make_test_image(0), detail=True)
    later = livingness.score(np.ones((90, 110)), detail=True)
    (row,) = earlier.change(later).to_dict("records")
    assert (row["died"], row["born"], row["later_status"]) == (earlier.children, 0, "not_decomposable")
    assert np.isnan(row["LR_growth"])
    assert later.change(earlier)["born"].tolist() == [earlier.children]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transform": DEGREE_TRANSFORM @ Affine.translation(1, 0)}, "different grids"),
        ({"transform": DEGREE_TRANSFORM @ Affine.translation(0.5, 0)}, "pixel size or alignment"),
        ({"transform": DEGREE_TRANSFORM @ Affine.scale(2)}, "pixel size or alignment"),
        ({"crs": "EPSG:3857"}, "different CRSs"),
    ],
)
def test_different_grids_are_refused(tmp_path, keys, message):
    earlier = livingness.score(write_raster(tmp_path / "a.tif", make_test_image(0)), detail=True)
    later = livingness.score(write_raster(tmp_path / "b.tif", make_test_image(0), **keys), detail=True)
    with pytest.raises(InputError, match=message):
        earlier.change(later)
    assert not later.store.has_group("change")


def test_invalid_arguments_are_refused(series):
    step = series.steps["2001"]
    for call, message in (
        (step.change, "not a series"),
        (lambda: series.change(step), "is a series"),
        (lambda: series.change(level=0), "level: it should be an integer from 1"),
        (lambda: series.change(level=40), "there is no level 40"),
    ):
        with pytest.raises(InputError, match=message):
            call()
