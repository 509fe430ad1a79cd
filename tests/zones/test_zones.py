"""Zones from polygons, cells and an earlier store, compared with the whole-image reference."""

import zipfile

import geopandas
import numpy as np
import pytest
import rasterio.mask
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import Affine

import livingness
from livingness import InputError
from tests.support.helpers import (
    DEGREE_TRANSFORM,
    KOREA,
    KOREA_ZONES,
    assert_stores_equal,
    get_scores,
    get_test_data_path,
    make_test_image,
    write_raster,
)
from tests.support.reference import Reference

IMAGE = make_test_image(41)
IMAGE[40:46, 30:70] = np.nan


def write_zones(path, zones, crs=4326):
    geopandas.GeoDataFrame({"name": list(zones)}, geometry=list(zones.values()), crs=crs).to_file(path)
    return {"path": path}


def score_zones(raster, zones, **options):
    return {
        row["zone"]: row for row in livingness.score(raster, detail=True, zones=zones, **options).store.read_zone_rows()
    }


def assert_zone_matches_reference(row, mask, image=IMAGE, **method):
    expected = Reference(image, mask, **method)
    shares = Reference(image, **method).compute_shares(lambda *pixel: 0 if mask[pixel] else None, 1)[:, 0]
    assert (get_scores(row), row["valid_pixels"]) == (expected.scores, expected.valid.sum())
    assert [[level["D"], level["S"], level["LR"]] for level in row["levels"]] == expected.compute_levels()
    assert row["small_share"] == expected.root.compute_small_share()
    assert row["light_sum"] == pytest.approx(float(expected.root.total), rel=1e-12)
    assert [row["share_S"], row["share_D"], row["share_LR"]] == shares.tolist()


@pytest.mark.parametrize(("figure", "connectivity", "shift"), [("light", 4, 0), ("light", 8, -1), ("dark", 8, 0)])
def test_zones_of_any_shape_match_the_reference_under_any_tiling(tmp_path, figure, connectivity, shift):
    center = shapely.Point(10.553, 49.548)
    bowtie = shapely.Polygon([(10.01, 49.113), (11.07, 49.972), (11.08, 49.121), (10.02, 49.987)])
    zones = {
        "disc": center.buffer(0.41),
        "ring": center.buffer(0.44).difference(center.buffer(0.13)),
        "multipolygon": shapely.Point(10.2, 49.3).buffer(0.193).union(shapely.Point(10.8, 49.7).buffer(0.271)),
        "bowtie": bowtie,
        "over the edge": shapely.box(10.501, 48, 12, 49.901),
    }
    image, method = IMAGE + shift, {"figure": figure, "connectivity": connectivity}
    path, spec = write_raster(tmp_path / "a.tif", image), write_zones(tmp_path / "zones.gpkg", zones)
    tiled, untiled = (
        livingness.score(path, detail=True, zones=spec, tile_size=size, **method).store for size in (11, 500)
    )
    assert_stores_equal(tiled, untiled)
    for row, shape in zip(tiled.read_zone_rows(), zones.values(), strict=True):
        assert_zone_matches_reference(
            row, geometry_mask([shapely.make_valid(shape)], image.shape, DEGREE_TRANSFORM, invert=True), image, **method
        )


def test_partial_empty_and_undecomposable_zones_are_not_ranked(tmp_path):
    zones = {
        "whole": shapely.box(10, 49.1, 11.1, 50),
        "half": shapely.box(10.3, 49.1, 11.9, 50),
        "elsewhere": shapely.box(50, 10, 51, 11),
        "between centers": shapely.box(10.506, 49.806, 10.507, 49.807),
        "one pixel": shapely.box(10.504, 49.804, 10.506, 49.806),
        "no geometry": None,
    }
    rows = score_zones(write_raster(tmp_path / "a.tif", IMAGE), write_zones(tmp_path / "zones.geojson", zones))
    actual = {name: (row["status"], row["rank"], row["partial"], row["LR"] and "nonzero") for name, row in rows.items()}
    assert actual == {
        "whole": ("scored", 1, False, "nonzero"),
        "half": ("scored", None, True, "nonzero"),
        "elsewhere": ("empty", None, False, None),
        "between centers": ("empty", None, False, None),
        "one pixel": ("not_decomposable", None, False, 0),
        "no geometry": ("empty", None, False, None),
    }
    assert (rows["half"]["coverage"], rows["elsewhere"]["coverage"]) == (pytest.approx(0.5), 0)
    assert rows["whole"]["LR_per_km2"] == rows["whole"]["LR"] / rows["whole"]["valid_area"]


def test_a_gap_in_a_mosaic_makes_a_zone_partial(tmp_path):
    for name, left in (("a.tif", 0), ("b.tif", 80)):
        write_raster(tmp_path / name, IMAGE[:, left : left + 30], DEGREE_TRANSFORM * Affine.translation(left, 0))
    rows = score_zones(tmp_path / "*.tif", write_zones(tmp_path / "z.gpkg", {"all": shapely.box(10, 49.1, 11.1, 50)}))
    assert rows["all"]["coverage"] == pytest.approx(60 / 110)


def test_adjacent_zones_partition_the_pixels(tmp_path):
    rng = np.random.default_rng(0)
    centers = np.column_stack(DEGREE_TRANSFORM * (rng.integers(0, 110, 60) + 0.5, rng.integers(0, 90, 60) + 0.5))
    triangles = shapely.delaunay_triangles(shapely.MultiPoint([*centers, (9, 48), (9, 51), (12, 48), (12, 51)])).geoms
    spec = write_zones(tmp_path / "zones.gpkg", {f"t{index}": shape for index, shape in enumerate(triangles)})
    store = livingness.score(write_raster(tmp_path / "a.tif", IMAGE), detail=True, zones=spec, tile_size=17).store
    zones = store.read_columns("zones")
    assert (zones["valid_pixels"].sum(), zones["share_LR"].sum()) == (store.scores.valid_pixels, store.scores.LR)


@pytest.mark.parametrize("west", [-180, 0])
def test_antimeridian_zone_is_the_same_in_every_representation(tmp_path, west):
    image = make_test_image(42, (90, 360))
    path = write_raster(tmp_path / "a.tif", image, Affine(1, 0, west, 0, -1, 45))
    geometries = {
        "past 180": shapely.box(160, -40, 205, 40),
        "split": shapely.box(160, -40, 180, 40).union(shapely.box(-180, -40, -155, 40)),
        "wrapped": shapely.Polygon([(160, -40), (-155, -40), (-155, 40), (160, 40)]),
    }
    rows = score_zones(path, write_zones(tmp_path / "a.gpkg", geometries), tile_size=50)
    pacific = geopandas.GeoSeries([geometries["past 180"].segmentize(1)], crs=4326).to_crs(3832)[0]
    rows |= score_zones(path, write_zones(tmp_path / "b.gpkg", {"projected": pacific}, 3832))
    mask = np.zeros(image.shape, bool)
    mask[5:85, (np.arange(160, 205) - west) % 360] = True
    for row in rows.values():
        assert_zone_matches_reference(row, mask, image)
        assert row["coverage"] == pytest.approx(1)


def test_antipodal_zone_does_not_intersect_a_projected_raster(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE, Affine(100, 0, 5e5, 0, -100, 6e6), "EPSG:32633")
    zones = {"far": shapely.box(-170, -80, -20, 80), "around": shapely.box(-60, 0, 120, 80)}
    rows = score_zones(path, write_zones(tmp_path / "z.gpkg", zones))
    assert (rows["far"]["status"], rows["around"]["valid_pixels"]) == ("empty", np.isfinite(IMAGE).sum())
    assert 0 < rows["around"]["coverage"] < 1e-5


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.zip", "nested.zip", "a.parquet"])
def test_zone_scores_do_not_depend_on_the_vector_format_or_crs(tmp_path, name):
    geodataframe, path = geopandas.read_file(KOREA_ZONES).to_crs(5179), tmp_path / name
    if path.suffix == ".zip":
        geodataframe.to_file(tmp_path / "zones.shp")
        with zipfile.ZipFile(path, "w") as archive:
            for part in tmp_path.glob("zones.*"):
                archive.write(part, ("" if name == "a.zip" else "nested/") + part.name)
    else:
        (geodataframe.to_parquet if path.suffix == ".parquet" else geodataframe.to_file)(path)
    rows = score_zones(KOREA, {"path": path, "id": "name"})
    assert {name: row["LR"] for name, row in rows.items()} == {"South Korea": 13824, "North Korea": 9298}


def test_duplicate_ids_are_rejected_unless_dissolved(tmp_path):
    boxes = [shapely.box(10, 49.1, 10.6, 50), shapely.box(10.4, 49.1, 11.1, 50)]
    geopandas.GeoDataFrame({"iso": [-99, -99], "name": ["a", "b"]}, geometry=boxes, crs=4326).to_file(
        tmp_path / "z.gpkg"
    )
    path, spec = write_raster(tmp_path / "a.tif", IMAGE), {"path": tmp_path / "z.gpkg"}
    with pytest.raises(InputError, match=r"Set zones.id to one of: iso, name"):
        score_zones(path, spec)
    with pytest.raises(InputError, match=r"iso repeats -99.*unique \(name\).*dissolve: true"):
        score_zones(path, spec | {"id": "iso"})
    assert_zone_matches_reference(
        score_zones(path, spec | {"id": "iso", "dissolve": True})["-99"], np.ones(IMAGE.shape, bool)
    )


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("zones", "crs", "message"),
    [
        ({"a": shapely.Point(10, 50)}, 4326, "Point features"),
        ({"a": shapely.box(10, 49, 11, 50)}, None, "has no CRS"),
        ({"a": shapely.box(1e6, 6e6, 2e6, 7e6)}, 4326, "says that it is in degrees"),
        ({None: shapely.box(10, 49, 11, 50)}, 4326, "feature 1 .* has no name"),
    ],
)
def test_invalid_zones_raise_a_specific_error(tmp_path, zones, crs, message):
    with pytest.raises(InputError, match=message):
        score_zones(write_raster(tmp_path / "a.tif", IMAGE), write_zones(tmp_path / "z.shp", zones, crs))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"Feature"', '"feature"', 'lack "type": "Feature"'), ("10.25", '"10.25"', "feature 1 has .* not numbers")],
)
def test_malformed_geojson_feature_is_rejected_and_not_skipped(tmp_path, old, new, message):
    multipolygon = shapely.box(10.25, 49.2, 10.5, 49.5).union(shapely.box(10.6, 49.6, 11, 50))
    spec = write_zones(tmp_path / "z.geojson", {"a": multipolygon, "b": shapely.box(10, 49, 11, 50)})
    spec["path"].write_text(spec["path"].read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        score_zones(write_raster(tmp_path / "a.tif", IMAGE), spec)


def test_cell_zones_match_the_reference_and_fill_the_local_map():
    store = livingness.score(IMAGE, detail=True, zones={"cell": 45}, tile_size=32).store
    local = store.read_columns("local", "LR")["LR"]
    for row, (cell_row, cell_col) in zip(store.read_zone_rows(), np.ndindex(2, 3), strict=True):
        mask = np.zeros(IMAGE.shape, bool)
        mask[cell_row * 45 : cell_row * 45 + 45, cell_col * 45 : cell_col * 45 + 45] = True
        assert_zone_matches_reference(row, mask)
        assert (row["zone"], row["partial"]) == (f"{cell_row}_{cell_col}", cell_col == 2)
        np.testing.assert_equal(local[cell_row, cell_col], row["LR"] or np.nan)


@pytest.mark.parametrize("level", [1, 2])
def test_store_zones_match_the_reference_on_a_shifted_raster(tmp_path, level):
    later_image = (IMAGE + make_test_image(43) / 2)[:, 3:]
    livingness.run({"input": write_raster(tmp_path / "a.tif", IMAGE), "output": tmp_path / "a.zarr"})
    path = write_raster(tmp_path / "b.tif", later_image, DEGREE_TRANSFORM * Affine.translation(3, 0))
    rows = score_zones(path, {"store": tmp_path / "a.zarr", "level": level, "min_area": 40}, tile_size=25)
    substructures = [region for region in Reference(IMAGE).regions if region.level == level and len(region.rows) >= 40]
    assert list(rows) == [str(substructure.id) for substructure in substructures] != []
    for substructure in substructures:
        mask = np.zeros(IMAGE.shape, bool)
        mask[substructure.rows, substructure.cols] = True
        assert_zone_matches_reference(rows[str(substructure.id)], mask[:, 3:], later_image)


@pytest.mark.slow
def test_country_zones_on_the_china_raster():
    zones = {"path": get_test_data_path("zones/ne_50m_admin_0_countries.geojson"), "id": "ADM0_A3"}
    rows = score_zones(get_test_data_path("night/viirs_china_2025.tif"), zones)
    assert (rows["IND"]["partial"], rows["IND"]["rank"], rows["CHN"]["rank"]) == (True, None, 1)
    assert (rows["MNG"]["status"], rows["FRA"]["status"]) == ("not_decomposable", "empty")
    korea = geopandas.read_file(zones["path"]).query("ADM0_A3 == 'KOR'").geometry
    with rasterio.open(get_test_data_path("night/viirs_china_2025.tif")) as china:
        image = rasterio.mask.mask(china, korea, crop=True, nodata=np.nan)[0][0]
    assert get_scores(rows["KOR"]) == Reference(image).scores
    with pytest.raises(InputError, match="ISO_A3 repeats -99"):
        score_zones(KOREA, zones | {"id": "ISO_A3"})
