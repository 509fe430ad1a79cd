"""Sums of a second raster against the whole-image reference, and the correlations with covariates."""

import gzip
import shutil

import geopandas
import numpy as np
import pandas
import pytest
import rioxarray
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from scipy import stats

import livingness
from livingness import InputError
from tests.analyses.commands import invoke_app, invoke_json
from tests.support.helpers import DEGREE_TRANSFORM, KOREA, make_test_image, write_raster
from tests.support.reference import Reference

ZONES = [shapely.Point(19.9 + 0.17 * index, 49.55).buffer(0.2 + 0.031 * index) for index in range(5)]
"""They overlap, and the last extends past the raster."""


@pytest.fixture(scope="module")
def image():
    """It spans two chunks."""
    image = np.zeros((90, 1080), np.float32)
    image[:, 970:] = make_test_image(0)
    image[:5, 1000:] = np.nan
    return image


@pytest.fixture
def job(image, tmp_path):
    fields = {"name": list("abcde"), "GDP": [3.0, 1, 4, 15, 9]}
    geopandas.GeoDataFrame(fields, geometry=ZONES, crs=4326).to_file(tmp_path / "zones.gpkg")
    zones = {"path": tmp_path / "zones.gpkg", "id": "name", "keep": ["GDP"]}
    return {"input": write_raster(tmp_path / "image.tif", image), "zones": zones, "output": tmp_path / "out.zarr"}


@pytest.mark.parametrize(("tile_size", "factor"), [(100, 1), (517, 3), (4096, 1 / 2)])
def test_sums_match_the_reference(image, job, tmp_path, tile_size, factor):
    """The source has `factor` pixels along the side of each pixel, a scale, an offset and nodata."""
    stored = np.random.default_rng(0).integers(0, 50, (int(90 * factor), int(1080 * factor)), np.int16)
    transform = DEGREE_TRANSFORM @ Affine.scale(1 / factor)
    raster = write_raster(tmp_path / "people.tif", stored, transform, scale=0.5, offset=2, nodata=7)
    physical = np.where(stored == 7, 0, stored * 0.5 + 2)
    if factor < 1:
        expected = np.kron(physical, np.full((2, 2), 0.25))
    else:
        expected = physical.reshape(90, factor, 1080, factor).sum(axis=(1, 3))
    result, reference = livingness.run(job | {"tiles": {"size": tile_size}}), Reference(image)
    output = invoke_json("sum", job["output"], raster, "--name", "people")
    totals = [expected.sum(), expected[reference.valid].sum(), expected[reference.label > 0].sum()]
    np.testing.assert_allclose([output[key] for key in ("total", "valid_total", "substructure_total")], totals)
    result = livingness.open(job["output"])
    expected_sums = [expected[region.rows, region.cols].sum() for region in reference.regions]
    np.testing.assert_allclose(result.substructures()["people_sum"], expected_sums, atol=1e-7)
    masks = [geometry_mask([zone], image.shape, DEGREE_TRANSFORM, invert=True) for zone in ZONES]
    np.testing.assert_allclose(result.zones["people_sum"].sort_index(), [expected[mask].sum() for mask in masks])
    assert result.verify().ok


@pytest.mark.parametrize("kind", ["cell", "store"])
def test_summing_the_input_gives_the_light_of_each_zone(job, tmp_path, kind):
    source = livingness.run({"input": job["input"], "output": tmp_path / "source.zarr"})
    zones = {"cell": 50} if kind == "cell" else {"store": source.store.directory.url, "min_area": 5}
    result = livingness.run(job | {"zones": zones})
    result.sum(rioxarray.open_rasterio(job["input"]), name="copy")
    for table in (result.zones, result.substructures()):
        np.testing.assert_allclose(table["copy_sum"], table["light_sum"].fillna(0), atol=1e-6)


def test_compressed_striped_raster_gives_the_same_sums(korea, tmp_path):
    data = rioxarray.open_rasterio(KOREA)[0, 300:700]
    write_raster(tmp_path / "strips.tif", data.values, data.rio.transform())
    (tmp_path / "strips.tif.gz").write_bytes(gzip.compress((tmp_path / "strips.tif").read_bytes(), 1))
    result = livingness.open(shutil.copytree(korea, tmp_path / "korea.zarr"))
    assert result.sum(tmp_path / "strips.tif.gz", name="a")["total"][0] == pytest.approx(data.values.sum(dtype=float))
    result.sum(data, name="b")
    table = result.substructures()
    assert table["a_sum"].equals(table["b_sum"])


def test_series_fills_the_placeholders_of_the_raster(image, tmp_path):
    for year in (1, 2):
        write_raster(tmp_path / f"{year}.tif", image * year)
    series = livingness.run(
        {"input": tmp_path / "{year}.tif", "series": {"year": [1, 2]}, "output": tmp_path / "s.zarr"}
    )
    totals = series.sum(tmp_path / "{year}.tif", name="copy")
    np.testing.assert_allclose(totals["total"], np.nansum(image, dtype=float) * totals["year"])
    assert "Step 2: " in invoke_app("sum", tmp_path / "s.zarr", tmp_path / "1.tif", "--name", "first")


def test_kept_fields_and_sums_are_compared_with_their_rivals(job, tmp_path):
    result = livingness.run(job)
    zones = result.zones.query("status == 'scored' and not partial")
    assert f"GDP: {len(zones)} zones" in result.report(tmp_path / "report.html").read_text()
    result.sum(job["input"], name="copy")
    table = pandas.read_csv(result.export(tmp_path / "covariates.csv", "covariates"))
    table = table.set_index(["covariate", "units", "predictor"]).sort_index()
    for predictor, column in (("LR", "LR"), ("light", "light_sum"), ("area", "valid_area")):
        x, y = zones["GDP"].to_numpy(), zones[column].to_numpy(float)
        line = stats.linregress(np.log(x), np.log(y))
        expected = [len(zones), stats.spearmanr(x, y).statistic, line.rvalue**2, line.slope]
        np.testing.assert_allclose(table.loc["GDP", "zones", predictor], expected)
    np.testing.assert_allclose(table.loc["copy", "zones", "light"].iloc[1:], 1)


def test_invalid_input_is_refused_and_stores_nothing(job, tmp_path):
    result, counts = livingness.run(job), np.ones((9, 9), np.float32)
    counts[0, 0] = -9999
    raster = write_raster(tmp_path / "fill.tif", counts)
    distant = write_raster(tmp_path / "distant.tif", counts, Affine(0.3, 0, -70, 0, -0.3, 0))
    for data, name, message in (
        (raster, "people", "--nodata=-9999"),
        (distant, "people", "does not overlap"),
        (write_raster(tmp_path / "no_crs.tif", counts, crs=None), "people", "no CRS.*--crs"),
        (raster, "../people", "name: use up to 40 letters"),
        (raster, "light", "already have a column light_sum"),
    ):
        with pytest.raises(InputError, match=message):
            result.sum(data, name=name)
    assert not result.store.has_group("sums")
    for nodata, total in (("-9999.0", 80), ("nan", 80 - 9999)):
        assert invoke_json("sum", job["output"], raster, "--name", "people", f"--nodata={nodata}")["total"] == total
