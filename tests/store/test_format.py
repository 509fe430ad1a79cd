"""The store format, as xarray, GDAL and zarr-python read it."""

import json
import shutil

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray
import zarr
from rasterio.transform import Affine

import livingness
from tests.support.helpers import KOREA, assert_stores_equal, make_test_image, write_raster
from tests.support.reference import Reference


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_xarray_reads_the_crs_and_the_exact_transform(korea):
    tree = xarray.open_datatree(korea, engine="zarr")
    assert {"pixels", "substructures", "levels", "grid", "zones"} <= set(tree.children)
    assert (tree.attrs["livingness_format"], tree.attrs["scores"]["LR"]) == (2, 57059)
    assert (tree["pixels"]["depth"].dtype, tree["pixels"]["label"].dtype) == (np.uint8, np.uint32)
    with rasterio.open(KOREA) as source:
        for image in (tree["pixels"]["depth"], xarray.open_zarr(korea / "pixels")["label"]):
            assert (image.rio.crs, image.rio.transform(), image.shape) == (source.crs, source.transform, source.shape)
        assert tree["grid"]["LR"].rio.transform() == source.transform * Affine.scale(120)
    assert all("long_name" in array.attrs for node in tree.subtree for array in node.variables.values())
    table = tree["substructures"]
    assert (table["ground_area"].units, table["light_mean"].units) == ("km2", "nW/cm2/sr")
    assert tree["zones"]["LR"].sel(zone="South Korea") == 13824


def test_consolidated_metadata_matches_the_files(korea):
    consolidated = json.loads((korea / "zarr.json").read_text())["consolidated_metadata"]["metadata"]
    assert {str(path.parent.relative_to(korea)) for path in korea.glob("*/**/zarr.json")} == set(consolidated)
    assert xarray.open_datatree(korea, engine="zarr", consolidated=False).equals(
        xarray.open_datatree(korea, engine="zarr")
    )


@pytest.mark.skipif(rasterio.gdal_version() < "3.12", reason="GDAL reads Zarr v3 from 3.12")
def test_gdal_reads_pixels_with_their_georeference(korea):
    with rasterio.open(f'ZARR:"{korea}":/pixels/depth') as stored, rasterio.open(KOREA) as source:
        assert (stored.crs.to_epsg(), stored.nodata) == (4326, 255)
        assert stored.transform.almost_equals(source.transform, 1e-9)
        np.testing.assert_array_equal(stored.read(1), xarray.open_zarr(korea / "pixels")["depth"])


@pytest.mark.parametrize("transform", [Affine(30, 5, 4e5, 4, -30, 5e6), Affine(30, 0, 4e5, 0, 30, 5e6)])
def test_rotated_and_south_up_grids_keep_their_transform(tmp_path, transform):
    path = write_raster(tmp_path / "a.tif", make_test_image(0), transform, "EPSG:32633")
    livingness.run({"input": path, "output": tmp_path / "out.zarr"})
    tree = xarray.open_datatree(tmp_path / "out.zarr", engine="zarr")
    assert (tree["pixels"]["depth"].rio.transform(), tree["pixels"]["depth"].rio.crs.to_epsg()) == (transform, 32633)
    table = tree["substructures"]
    np.testing.assert_allclose((table["x"], table["y"]), transform * (table["col"] + 0.5, table["row"] + 0.5))


def test_grid_shares_follow_centroids_and_add_up_to_the_totals(tmp_path):
    image = make_test_image(2)
    job = {"input": write_raster(tmp_path / "a.tif", image), "tiles": {"size": 16}}
    result = livingness.run(job | {"output": {"path": tmp_path / "out.zarr", "cell": 25}})
    grid = result.store.read_columns("grid", "S", "D", "LR")
    expected = Reference(image).compute_shares(lambda row, col: row // 25 * 5 + col // 25, 20).reshape(3, 4, 5)
    np.testing.assert_array_equal(list(grid.values()), expected)
    assert [shares.sum() for shares in grid.values()] == [result.S, result.D - 1, result.LR]


def test_multi_chunk_table_and_maps_do_not_depend_on_tile_size(tmp_path):
    image = np.random.default_rng(0).exponential(size=(1100, 2700)).astype("f4") ** 2
    image[:1024, 1024:2048] = np.nan  # a chunk without a valid pixel
    untiled, tiled = (livingness.score(image, detail=True, tile_size=size).store for size in (4096, 300))
    assert_stores_equal(untiled, tiled)
    table, label = tiled.read_columns("substructures"), tiled.read_columns("pixels", "label")["label"]
    assert len(table["id"]) > 1 << 17
    np.testing.assert_array_equal(table["id"], np.arange(1, tiled.scores.S + 1))
    is_leaf = ~table["decomposable"]
    np.testing.assert_array_equal(
        np.bincount(label.ravel(), minlength=len(is_leaf) + 1)[1:][is_leaf], table["area"][is_leaf]
    )
    np.testing.assert_array_equal(label[table["row_min"], table["first_col"]][is_leaf], table["id"][is_leaf])
    expected_overview = np.nan_to_num(image, nan=-1).reshape(550, 2, 1350, 2).max(axis=(1, 3))
    np.testing.assert_array_equal(np.nan_to_num(tiled.read_columns("overview")["light"], nan=-1), expected_overview)


def test_chunk_reads_match_zarr_including_edge_and_omitted_chunks(tmp_path):
    image = np.tile(make_test_image(3), (13, 20))[:1100, :2100]
    image[:1024, :1024], image[1024:, 1024:2048] = np.nan, 0
    store = livingness.run({"input": write_raster(tmp_path / "a.tif", image), "output": tmp_path / "a.zarr"}).store
    for name, stored_count in (("depth", 5), ("label", 4)):
        chunks, array = store.open_map(name), store.open_array("pixels", name)
        zarr_array = zarr.open_array(tmp_path / "a.zarr/pixels" / name)
        assert (chunks.grid.tile_count, zarr_array.nchunks_initialized) == (6, stored_count)
        np.testing.assert_array_equal(array[:], zarr_array[:], strict=True)
        for number in range(6):
            np.testing.assert_array_equal(
                chunks[number], array[chunks.grid.get_owned_window(number).slices], strict=True
            )


def test_pixels_group_is_optional(tmp_path):
    result = livingness.run({"input": KOREA, "output": {"path": tmp_path / "out.zarr", "pixels": False}})
    assert result.LR == 57059
    assert not (tmp_path / "out.zarr/pixels").exists()


def test_store_without_substructures_opens(tmp_path):
    livingness.run({"input": write_raster(tmp_path / "a.tif", np.ones((9, 9))), "output": tmp_path / "out.zarr"})
    tree = xarray.open_datatree(tmp_path / "out.zarr", engine="zarr").load()
    assert (tree["substructures"].sizes["id"], tree["levels"].sizes["level"]) == (0, 0)
    assert (tree["pixels"]["depth"] == 0).all()


def test_newer_format_is_rejected(korea, tmp_path):
    root = shutil.copytree(korea, tmp_path / "a.zarr") / "zarr.json"
    root.write_text(root.read_text().replace('"livingness_format": 2', '"livingness_format": 3'))
    with pytest.raises(livingness.InputError, match="newer format 3"):
        livingness.open(root.parent)
