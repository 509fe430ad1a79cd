"""A raster is never placed by guess."""

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

import livingness
from livingness import InputError
from tests.support.helpers import DEGREE_TRANSFORM, make_test_image, write_raster

IMAGE = make_test_image(42)
STRUCT_METADATA = "XDim={2}\nYDim={2}\nUpperLeftPointMtrs=({0[0]},{0[1]})\nLowerRightMtrs=({1[0]},{1[1]})\n"
CROP_TRANSFORM = (1 / 240, 0, 12.5, 0, -1 / 240, 58)


def test_control_points_give_scores_but_no_position(tmp_path):
    points = [
        GroundControlPoint(row, col, *(DEGREE_TRANSFORM @ (col, row))) for row, col in ((0, 0), (0, 110), (90, 0))
    ]
    path = write_raster(tmp_path / "a.tif", IMAGE, None, gcps=points)
    result = livingness.score(path, crs="EPSG:4326", detail=True)
    assert (result.LR, result.valid_area) == (livingness.score(IMAGE).LR, None)
    for action in (
        lambda: livingness.score(path, crs="EPSG:4326", bbox=[0, 0, 50, 50]),
        lambda: livingness.score([path, write_raster(tmp_path / "b.tif", IMAGE, None, gcps=points)]),
        lambda: livingness.score(write_raster(tmp_path / "c.tif", IMAGE), mask={"path": path, "min": 1}),
        lambda: result.chain(10.5, 49.5),
    ):
        with pytest.raises(InputError, match="control points but no geotransform"):
            action()
    with pytest.raises(InputError, match="no geotransform"):
        result.export(tmp_path / "out.geojson")


def write_black_marble(directory, attrs, struct_metadata, corner_offset):
    h5py = pytest.importorskip("h5py")

    path = directory / "VNP46A4.A2020001.h19v03.002.2025.h5"
    with h5py.File(path, "w") as file:
        fields = file.create_group("HDFEOS/GRIDS/VIIRS_Grid_DNB_2d/Data Fields")
        fields["NearNadir_Composite_Snow_Free"] = make_test_image(43, (120, 120))
        file.attrs.update({f"{side}BoundingCoord": value for side, value in attrs.items()})
        if struct_metadata:
            file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(STRUCT_METADATA.format(*struct_metadata))
        if corner_offset is not None:
            steps = (np.arange(120) + corner_offset) / 240
            fields["lat"], fields["lon"] = 58 - steps, 12.5 + steps
    return path


TILE_ATTRS = {"West": 10.0, "North": 60.0, "East": 20.0, "South": 50.0}
TILE_STRUCT = ((10e6, 60e6), (20e6, 50e6), 2400)


@pytest.mark.parametrize(
    ("attrs", "struct_metadata", "corner_offset"),
    [
        ({"West": "12.5", "North": "58", "East": "13", "South": "57.5"}, TILE_STRUCT, None),
        (TILE_ATTRS, ((12_030_000, 58e6), (13e6, 57_030_000), 120), None),
        (TILE_ATTRS, ((12.5e6, 58e6), (13e6, 57.5e6), 120), None),
        (TILE_ATTRS, TILE_STRUCT, 0),
        ({}, None, 0.5),
    ],
)
def test_a_cropped_black_marble_file_keeps_its_own_bounds(tmp_path, attrs, struct_metadata, corner_offset):
    georef = livingness.score(
        write_black_marble(tmp_path, attrs, struct_metadata, corner_offset), detail=True
    ).store.georef
    assert (georef.transform, georef.projection.to_epsg()) == (CROP_TRANSFORM, 4326)


def test_a_cropped_black_marble_file_with_only_stale_bounds_has_no_position(tmp_path):
    with pytest.raises(InputError, match="not a whole Black Marble tile"):
        livingness.score(write_black_marble(tmp_path, TILE_ATTRS, TILE_STRUCT, None), bbox=[10, 50, 20, 60])


@pytest.mark.parametrize(
    ("crs", "center_longitude", "pixel_meters", "repeats"),
    [
        ("+proj=sinu +R=6371007.181", 179, 6000, False),
        ("+proj=sinu +R=6371007.181", -179, 6000, False),
        ("+proj=moll +R=6371000", 0, 350_000, False),
        ("+proj=robin +lon_0=150 +R=6371000", 180, 6000, False),
        ("EPSG:8857", 179, 6000, False),
        ("EPSG:3857", 180, 6000, True),
        ("EPSG:3857", -179, 6000, True),
        ("EPSG:6933", 179, 6000, True),
        ("EPSG:3832", 180, 6000, False),
        ("EPSG:32760", 180, 6000, False),
        ("EPSG:3460", 180, 6000, False),
        ("+proj=laea +lat_0=-90 +R=6371000", 180, 6000, False),
    ],
)
def test_zones_cross_the_antimeridian_on_any_projection(tmp_path, crs, center_longitude, pixel_meters, repeats):
    forward = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    x, y = forward.transform(center_longitude, -17)
    transform = Affine(pixel_meters, 0, x - 55 * pixel_meters, 0, -pixel_meters, y + 45 * pixel_meters)
    rows, cols = np.indices(IMAGE.shape) + 0.5
    centers = transform @ (cols, rows)
    lon, lat = forward.transform(*centers, direction="INVERSE")
    is_on_map = repeats | np.isclose(forward.transform(lon, lat), centers, rtol=0, atol=100).all(axis=0)
    half_width = pixel_meters / 4000
    west, east, south, north = 180 - half_width, 180 + half_width, -17.1 - half_width / 2, -16.9 + half_width / 2
    split = shapely.MultiPolygon([shapely.box(west, south, 180, north), shapely.box(-180, south, east - 360, north)])
    zones = {"split": split, "past 180": shapely.box(west, south, east, north)}
    geopandas.GeoDataFrame({"name": list(zones)}, geometry=list(zones.values()), crs=4326).to_file(tmp_path / "z.gpkg")
    expected_count = (shapely.intersects_xy(split, lon, lat) & is_on_map).sum()
    path = write_raster(tmp_path / "a.tif", IMAGE, transform, crs)
    counts = livingness.score(path, detail=True, zones={"path": tmp_path / "z.gpkg"}).zones["valid_pixels"]
    assert expected_count > 300
    assert counts.tolist() == pytest.approx([expected_count] * 2, abs=2)
