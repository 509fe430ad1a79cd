"""Zones at several offsets, compared with the whole-image reference."""

import geopandas
import numpy as np
import pandas
import pytest
import rasterio.windows
import shapely
from rasterio.features import geometry_mask
from scipy.stats import spearmanr

import livingness
from livingness import InputError, limits
from livingness.cli.summary import format_result
from livingness.engine.stages import survey
from livingness.tiles import pieces
from livingness.zones.stability import compute_stability
from tests.support import reference
from tests.support.helpers import (
    DEGREE_TRANSFORM,
    KOREA,
    KOREA_ZONES,
    assert_stores_equal,
    get_test_data_path,
    make_test_image,
    read_store_arrays,
    write_raster,
)

IMAGE = make_test_image(41, (60, 70))
IMAGE[20:26, 30:50] = np.nan
POLYGONS = {
    "box": shapely.box(10.02, 49.72, 10.3, 49.98),
    "disc": shapely.Point(10.353, 49.698).buffer(0.27),
    "corner": shapely.box(10.4, 49.4, 10.7, 49.7),
    "partial": shapely.box(10.2, 49.3, 10.9, 49.9),
    "in nodata": shapely.box(10.3, 49.78, 10.34, 49.8),
    "adjacent": shapely.box(9.9, 49.5, 10, 49.9),
}


def assert_matches_reference(stores, image, masks, shift, **method):
    rows = stores[0].read_zone_rows()
    expected = reference.compute_stability(image, masks, [row["partial"] for row in rows], shift, **method)
    for store in stores:
        assert [{name: row[name] for name in expected[0]} for row in store.read_zone_rows()] == expected
    assert [row["status_varies"] for row in rows] == [0 < (row["scored_share"] or 0) < 1 for row in expected]
    return rows


@pytest.fixture
def job(tmp_path):
    zones = geopandas.GeoDataFrame({"name": list(POLYGONS)}, geometry=list(POLYGONS.values()), crs=4326)
    zones.to_file(tmp_path / "zones.gpkg")
    return {
        "input": write_raster(tmp_path / "a.tif", IMAGE),
        "zones": {"path": tmp_path / "zones.gpkg"},
        "stability": {"shift": 1},
        "output": tmp_path / "out.zarr",
    }


@pytest.mark.parametrize(
    ("added_value", "method"),
    [
        (0, {}),
        (-1, {"connectivity": 8}),
        (0, {"figure": "dark", "root_threshold": 0.01, "size": "area"}),
        (0, {"root_threshold": 0.25}),
    ],
)
def test_polygon_members_match_the_reference(job, monkeypatch, added_value, method):
    monkeypatch.setattr(pieces, "MAX_ZONE_BATCH_PIXELS", 3000)
    image = IMAGE + added_value
    options = {"detail": True, "zones": job["zones"], "nodata": [], **method}
    path = write_raster(job["input"], image)
    stores = [livingness.score(path, stability={"shift": 1}, tile_size=size, **options).store for size in (17, 99)]
    masks = [geometry_mask([shape], image.shape, DEGREE_TRANSFORM, invert=True) for shape in POLYGONS.values()]
    rows = assert_matches_reference(stores, image, masks, 1, **method)
    assert any(row["LR_low"] != row["LR_high"] for row in rows)
    assert (rows[4]["status"], rows[4]["LR_high"]) == ("empty", 0)
    unmoved = read_store_arrays(livingness.score(path, **options).store)
    assert_stores_equal({path: read for path, read in read_store_arrays(stores[0]).items() if path in unmoved}, unmoved)


def test_cell_members_match_the_reference_and_fill_the_local_map():
    options = {"detail": True, "zones": {"cell": 30}, "stability": {"shift": 2}}
    results = [livingness.score(IMAGE, tile_size=size, **options) for size in (8, 30, 99)]
    cells = np.add.outer(np.arange(60) // 30 * 3, np.arange(70) // 30)
    rows = assert_matches_reference([each.store for each in results], IMAGE, [cells == cell for cell in range(6)], 2)
    assert any(row["status_varies"] for row in rows)
    np.testing.assert_array_equal(results[0].local["LR_mean"].values.flat, [row["LR_mean"] or np.nan for row in rows])


def test_substructure_members_match_the_reference(job, tmp_path):
    livingness.run({"input": job["input"], "output": tmp_path / "first.zarr"})
    job |= {"zones": {"store": tmp_path / "first.zarr", "min_area": 60}, "tiles": {"size": 25}}
    masks = []
    for region in reference.Reference(IMAGE).regions:
        if region.level == 1 and len(region.rows) >= 60:
            masks.append(np.zeros(IMAGE.shape, bool))
            masks[-1][region.rows, region.cols] = True
    assert_matches_reference([livingness.run(job).store], IMAGE, masks, 1)


def test_a_zone_that_is_scored_only_when_moved_is_marked():
    member_LR = np.array([[np.nan, 30, np.nan], [20, 30, np.nan], [40, 30, np.nan]])
    stability = compute_stability(member_LR, np.zeros(3, bool))
    assert stability.status_varies.tolist() == [True, False, False]
    np.testing.assert_array_equal([stability.rank_low, stability.rank_high], [[1, 1, np.nan], [2, 2, np.nan]])


def test_members_decode_no_tile_again(job, monkeypatch):
    windows, read_window = [], survey.read_window

    def record_window(context, window, out):
        windows.append(window)
        return read_window(context, window, out)

    monkeypatch.setattr(survey, "read_window", record_window)
    options = {"zones": {"path": KOREA_ZONES, "id": "name"}, "stability": {"shift": 2}, "tiles": {"size": 1000}}
    zones = livingness.run(job | options | {"input": KOREA}).zones
    assert len(windows) == len(set(windows)) == 6
    assert zones["LR"].to_dict() == {"South Korea": 13824, "North Korea": 9298}
    assert zones["status_varies"].to_dict() == {"South Korea": False, "North Korea": True}


def test_interrupted_series_resumes_and_has_the_columns_of_each_step(job, tmp_path, caplog):
    job |= {"series": {"floor": [0, 0.2]}, "tiles": {"size": 32}}

    def fail_at_level_1(title, done_count, task_count):
        if "level 1" in title and done_count:
            raise TimeoutError

    with pytest.raises(livingness.LivingnessError):
        livingness.run(job, progress=fail_at_level_1)
    with pytest.raises(InputError, match=r"stability.shift was 1 and is now 2"):
        livingness.run(job | {"stability": {"shift": 2}})
    with caplog.at_level("INFO", "livingness"):
        result = livingness.run(job)
    assert "Resumed: reused" in caplog.text
    assert_stores_equal(result.store, livingness.run(job | {"output": tmp_path / "fresh.zarr"}).store)
    by_step = [step.store.read_columns("zones")["LR_low"] for step in result.steps.values()]
    np.testing.assert_array_equal(result.store.read_columns("series", "zone_LR_low")["zone_LR_low"], by_step)
    assert "LR range" in format_result(result.to_dict())


def test_terminal_and_exports_show_the_ranges_and_the_mark(job, tmp_path):
    result = livingness.run(job | {"zones": {"cell": 30}, "stability": {"shift": 2}})
    zones, lines = result.to_dict()["zones"], format_result(result.to_dict()).splitlines()
    table = pandas.read_csv(result.export(tmp_path / "zones.csv", "zones")).set_index("zone")
    assert any(zone["status_varies"] for zone in zones)
    for zone in zones:
        (line,) = (line for line in lines if f"  {zone['zone']}  " in line)
        assert ("status varies" in line) == zone["status_varies"] == table.loc[zone["zone"], "status_varies"]
        if zone["scored_share"]:
            assert f" {zone['LR_low']}-{zone['LR_high']} " in line
            assert table.loc[zone["zone"], "LR_high"] == zone["LR_high"]
        else:
            assert table.loc[zone["zone"], ["LR_high", "LR_mean", "rank_low"]].isna().all()


def test_offsets_mark_most_california_cells_that_change_status():
    options = {"detail": True, "floor": 0.5, "zones": {"cell": 120}, "stability": {"shift": 2}}
    paths = [get_test_data_path(f"night/vnp46a4_california/vnp46a4_california_{year}.tif") for year in (2017, 2020)]
    earlier, later = (livingness.score(path, **options).store.read_columns("zones") for path in paths)
    has_changed, is_marked = earlier["status"] != later["status"], earlier["status_varies"]
    assert (has_changed.sum(), (has_changed & is_marked).sum(), is_marked.sum()) == (22, 15, 31)
    is_scored = (earlier["LR"] > 0) | (later["LR"] > 0)
    correlations = [spearmanr(earlier[name][is_scored], later[name][is_scored])[0] for name in ("LR", "LR_mean")]
    assert correlations == pytest.approx([0.735, 0.875], abs=0.005)


def test_hong_kong_matches_the_reference_at_every_offset(tmp_path):
    with rasterio.open(get_test_data_path("night/viirs_china_2025.tif")) as china:
        window = rasterio.windows.from_bounds(113.5, 22, 114.7, 22.8, china.transform).round_offsets().round_lengths()
        image, transform = china.read(1, window=window), china.window_transform(window)
    countries = geopandas.read_file(get_test_data_path("zones/ne_50m_admin_0_countries.geojson"), columns=["NAME"])
    (frame := countries.query("NAME == 'Hong Kong'")).to_file(tmp_path / "zones.gpkg")
    options = {"detail": True, "zones": {"path": tmp_path / "zones.gpkg"}, "stability": {"shift": 2}}
    path = write_raster(tmp_path / "a.tif", image, transform)
    stores = [livingness.score(path, tile_size=size, **options).store for size in (50, 999)]
    mask = geometry_mask(frame.geometry, image.shape, transform, invert=True)
    (row,) = assert_matches_reference(stores, image, [mask], 2)
    assert (row["LR"], row["LR_low"], row["LR_high"]) == (139, 51, 160)


def test_invalid_stability_is_refused(job, monkeypatch):
    with pytest.raises(InputError, match="stability moves zones, and there are none"):
        livingness.run(job | {"zones": None})
    with pytest.raises(InputError, match=r"stability.shift: it should be less than or equal to 10"):
        livingness.run(job | {"stability": {"shift": 11}})
    monkeypatch.setattr(limits, "MAX_MEMBERS", 100)
    with pytest.raises(InputError, match="6 zones at 25 offsets make 150 members"):
        livingness.run(job | {"stability": {"shift": 2}})
    assert not job["output"].exists()
