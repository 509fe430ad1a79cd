"""GeoPackage, Shapefile, GeoJSON and GeoParquet exports."""

import json
import shutil

import geopandas
import numpy as np
import pandas
import pyogrio
import pytest
import shapely
from rasterio import Affine
from rasterio.features import rasterize

import livingness
from livingness import InputError
from livingness.export import vectors
from livingness.query import substructures
from livingness.query.filters import SubstructureFilter
from livingness.query.tables import TableStream, filter_frame
from tests.export.cases import IMAGE, ZONE_NAMES, run_image_job, run_series_job, score_image, score_with_zones
from tests.support.helpers import KOREA_ZONES, get_test_data_path
from tests.support.reference import Reference

SUFFIXES = (".gpkg", ".geojson", ".shp", ".parquet", ".geoparquet")
GRIDS = {
    "south-up": (Affine(0.01, 0, 10, 0, 0.01, 50), "EPSG:4326"),
    "projected": (Affine(500, 0, 300_000, 0, -500, 6_000_000), "EPSG:32633"),
    "rotated": (Affine(400, 300, 300_000, 300, -400, 6_000_000), "EPSG:32633"),
}


def read_features(path):
    return geopandas.read_parquet(path) if path.suffix.endswith("parquet") else geopandas.read_file(path)


def assert_polygons_match_labels(frame, result):
    """Assert that the polygons, rasterized in id order, equal the labels, and that each has its substructure's area."""
    georef = result.store.georef
    transform = georef.affine
    assert frame.is_valid.all()
    geometries = (frame.to_crs(georef.crs) if georef.crs else frame).geometry.to_numpy()
    np.testing.assert_allclose(shapely.area(geometries) / abs(transform.determinant), frame["area"], rtol=1e-4)
    rasterized = rasterize(zip(geometries, frame["id"], strict=True), georef.shape, transform=transform, dtype="uint32")
    np.testing.assert_array_equal(rasterized, result.label)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_polygons_and_attributes_round_trip(suffix, tmp_path):
    result = score_image(tmp_path)
    frame = read_features(result.export(tmp_path / f"a{suffix}"))
    assert frame.crs.to_epsg() == 4326
    assert_polygons_match_labels(frame, result)
    short_names = {"decomposable": "decomp", "cov_row_col": "cov_rowcol", "small_share": "small_shar"}
    short_names = short_names if suffix == ".shp" else {}
    for name, values in Reference(IMAGE).compute_table().items():
        np.testing.assert_allclose(frame[short_names.get(name, name)], values, atol=1e-9, err_msg=name)


def test_polygons_are_merged_across_seams_chunks_and_batches(result, tmp_path, monkeypatch):
    monkeypatch.setattr(substructures, "TABLE_CHUNK_ROWS", 3000)
    frame = read_features(result.export(tmp_path / "a.gpkg"))
    assert frame["id"].tolist() == list(range(1, 8864))
    assert (frame["row_min"] // 1024 != frame["row_max"] // 1024).any()
    assert set(frame.geom_type) == {"Polygon"}
    assert_polygons_match_labels(frame, result)


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
@pytest.mark.parametrize("grid", GRIDS)
def test_polygons_rasterize_to_labels_on_any_grid(grid, suffix, tmp_path):
    result = score_image(tmp_path, IMAGE, *GRIDS[grid], connectivity=8)
    assert_polygons_match_labels(read_features(result.export(tmp_path / f"a{suffix}")), result)


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (Affine(0.01, 0, 179.5, 0, 0.01, 50), "EPSG:4326"),
        (Affine(0.01, 0, 179.5, 0, -0.01, 50), "+proj=longlat +ellps=intl +towgs84=1,2,3"),
        (Affine(900, 0, 660_000, 0, -900, 5.6e6), "EPSG:32660"),
    ],
)
def test_geojson_is_lonlat_split_at_antimeridian_and_counterclockwise(transform, crs, tmp_path):
    result = score_image(tmp_path, IMAGE, transform, crs)
    document = json.loads(result.export(tmp_path / "a.geojson").read_text())
    frame = geopandas.GeoDataFrame.from_features(document, crs=4326)
    parts = frame.explode()
    assert "crs" not in document
    assert frame.total_bounds[[0, 2]].tolist() == pytest.approx([-180, 180], abs=1e-4)
    assert (parts.bounds.maxx - parts.bounds.minx).max() < 2
    assert frame.is_valid.all()
    assert parts.exterior.is_ccw.all()
    np.testing.assert_allclose(frame.to_crs("+proj=laea +lon_0=180 +lat_0=50").area / 1e6, frame.ground_area, rtol=0.01)


@pytest.mark.parametrize("crs", ["EPSG:32660", "EPSG:3857", "+proj=longlat +ellps=intl +towgs84=1,2,3"])
def test_lines_are_split_at_antimeridian_and_match_only_intersecting_bboxes(crs, tmp_path):
    lines = [[(179.5, 50), (-179.5, 50.1), (-179, 50)], [(-179.5, 51), (179.5, 51)], [(178, 52), (179, 52)]]
    frame = geopandas.GeoDataFrame({"n": [1, 2, 3]}, geometry=[*map(shapely.LineString, lines)], crs=4326).to_crs(crs)
    vectors.write_geojson(TableStream.from_frame(frame), tmp_path / "a.geojson")
    geometries = read_features(tmp_path / "a.geojson").geometry.to_numpy()
    assert shapely.get_num_geometries(geometries).tolist() == [2, 2, 1]
    np.testing.assert_allclose(shapely.length(geometries), [1.01**0.5 + 0.26**0.5, 1, 1], atol=1e-4)
    for bbox, expected_count in (((0, 40, 10, 60), 0), ((179.9, 40, -179.9, 60), 2)):
        assert filter_frame("lines", frame, SubstructureFilter(bbox=bbox), True).row_count == expected_count


def test_geojson_preserves_floats_and_text_and_writes_null_for_non_finite(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "FEATURE_BATCH_SIZE", 3)
    names, values = ['"a"\\', "서울\n", None, "</b>"], [0.1 + 0.2, np.inf, np.nan, 5e-324]
    frame = geopandas.GeoDataFrame({"name": names, "light": values}, geometry=[shapely.Point(1, 2)] * 4, crs=4326)
    vectors.write_geojson(TableStream.from_frame(frame), tmp_path / "a.geojson")
    features = json.loads((tmp_path / "a.geojson").read_bytes())["features"]
    assert [feature["properties"]["name"] for feature in features] == names
    assert [feature["properties"]["light"] for feature in features] == [0.1 + 0.2, None, None, 5e-324]


def test_without_crs_geometry_is_in_pixels_and_geojson_raises(tmp_path):
    result = livingness.score(IMAGE, detail=True)
    for suffix in (".shp", ".parquet"):
        frame = read_features(result.export(tmp_path / f"a{suffix}"))
        assert frame.crs is None
        assert_polygons_match_labels(frame, result)
    with pytest.raises(InputError, match="no CRS"):
        result.export(tmp_path / "a.geojson")


def test_centroids_export_without_pixels(tmp_path):
    result, table = run_image_job(tmp_path, pixels=False), Reference(IMAGE).compute_table()
    frame = read_features(result.export(tmp_path / "a.gpkg"))
    np.testing.assert_allclose(frame.geometry.x, 10.005 + table["col"] / 100)
    np.testing.assert_allclose(frame.geometry.y, 49.995 - table["row"] / 100)
    assert "geometry" not in pandas.read_parquet(result.export(tmp_path / "a.parquet"))
    with pytest.raises(InputError, match="Take centroids"):
        result.export(tmp_path / "b.gpkg", "substructures")


def test_filters_combine_and_do_not_clip_polygons(result, tmp_path):
    table = result.substructures()
    path = result.export(tmp_path / "a.gpkg", level=[1, 3], min_area=400, decomposable=True, bbox=(126, 35, 129, 38))
    frame = read_features(path)
    expected = table.query("level in (1, 3) and area >= 400 and decomposable and 126 < x < 129 and 35 < y < 38")
    assert frame["id"].tolist() == expected.index.tolist()
    assert set(frame["level"]) == {1, 3}
    np.testing.assert_allclose(shapely.area(frame.geometry.to_numpy()) * 240**2, expected["area"], rtol=1e-6)


def test_bbox_can_cross_antimeridian(tmp_path):
    result = score_image(tmp_path, IMAGE, Affine(0.01, 0, 179.5, 0, -0.01, 50))
    expected = result.substructures().query("179.8 < x < 180.3")
    assert result.substructures(bbox=(179.8, 40, -179.7, 60)).index.tolist() == expected.index.tolist() != []


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_zones_have_names_statuses_and_null_for_missing_scores(suffix, tmp_path):
    frame = read_features(score_with_zones(tmp_path).export(tmp_path / f"a{suffix}", "zones"))
    score = Reference(IMAGE).scores["LR"]
    assert frame["zone"].tolist() == ZONE_NAMES
    assert frame["status"].tolist() == ["scored", "not_decomposable", "scored", "empty"]
    assert frame["partial"].tolist() == [False, False, True, False]
    assert frame["LR"].fillna(-1).tolist() == [score, -1, score, -1]
    assert frame["rank"].fillna(-1).tolist() == [1, -1, -1, -1]
    assert frame.geometry[3].equals(shapely.box(20, 40, 21, 41))


def test_zones_keep_their_geometry_and_are_filtered_by_bbox(result, tmp_path):
    frame = read_features(result.export(tmp_path / "a.gpkg", "zones", bbox=(126, 34, 128, 36)))
    assert frame[["zone", "LR"]].to_numpy().tolist() == [["South Korea", 13824]]
    assert frame.geometry[0].equals(geopandas.read_file(KOREA_ZONES).set_index("name").geometry["South Korea"])


def test_series_has_zone_rows_for_each_step(tmp_path):
    frame = read_features(run_series_job(tmp_path).export(tmp_path / "a.gpkg"))
    assert frame["step"].tolist() == ["2001"] * 4 + ["2002"] * 4 + ["2003"] * 4
    assert frame["year"].tolist() == [2001] * 4 + [2002] * 4 + [2003] * 4
    assert frame["LR"][0] == Reference(IMAGE[:60, :60]).scores["LR"]
    np.testing.assert_allclose(frame.geometry[11].bounds, (10.6, 49.1, 11.1, 49.4))


def test_zones_from_store_have_its_polygons_until_it_is_replaced(tmp_path):
    source = run_image_job(tmp_path, "source.zarr")
    result = run_image_job(tmp_path, zones={"store": tmp_path / "source.zarr", "min_area": 20})
    frame, cities = read_features(result.export(tmp_path / "a.gpkg", "zones")), source.polygons(level=1, min_area=20)
    assert sorted(frame["zone"].astype(int)) == cities.index.tolist()
    assert frame.geom_equals(cities.geometry[frame["zone"].astype(int)], align=False).all()
    shutil.rmtree(tmp_path / "source.zarr")
    run_image_job(tmp_path, "source.zarr", method={"figure": "dark"})
    with pytest.raises(InputError, match="another result"):
        result.export(tmp_path / "b.gpkg", "zones")
    assert result.zones["status"].tolist() == frame["status"].tolist()


def test_shortened_shapefile_field_names_are_unique():
    names = vectors.shorten_field_names(["orientation_a", "orientation_b", "S", "s"])
    assert list(names.values()) == ["orientatio", "orienta_2", "S", "s_2"]


def test_shapefile_over_size_limit_raises(result, tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "MAX_SHAPEFILE_BYTES", 100_000)
    with pytest.raises(InputError, match="GeoPackage"):
        result.export(tmp_path / "a.shp", "centroids")
    assert not list(tmp_path.iterdir())


def test_real_polygons_touching_at_corners_are_valid_and_exact(tmp_path):
    result = livingness.score(
        get_test_data_path("night/viirs_burundi_2016_01.tif"), detail=True, connectivity=8, figure="dark"
    )
    path = result.export(tmp_path / "a.gpkg")
    assert pyogrio.read_info(path)["geometry_type"] == "MultiPolygon"
    assert_polygons_match_labels(read_features(path), result)
