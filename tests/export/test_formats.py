"""The export command, request validation, and behavior that all formats share."""

import geopandas
import networkx
import numpy as np
import pandas
import pytest
import shapely
from PIL import Image

import livingness
from livingness import InputError
from livingness.analyses import registry
from livingness.query import substructures, tables
from tests.export.cases import IMAGE, run_constant_job, run_series_job, score_image
from tests.support.helpers import run_cli

READERS = {
    **dict.fromkeys((".gpkg", ".geojson", ".shp"), geopandas.read_file),
    ".geoparquet": geopandas.read_parquet,
    ".parquet": pandas.read_parquet,
    ".csv": pandas.read_csv,
    ".xlsx": pandas.read_excel,
}


def test_cli_applies_filters_and_requires_overwrite(korea, result, tmp_path):
    target = tmp_path / "a.csv"
    target.write_text("old")
    arguments = ("export", korea, target, "--level", "2,3", "--level", 4, "--min-area", 9, "--decomposable")
    rejected = run_cli(*arguments)
    assert (rejected.returncode, target.read_text()) == (2, "old")
    assert "--overwrite" in rejected.stderr
    completed = run_cli(*arguments, "--bbox", "-10,35,128,38", "--overwrite")
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, f"Wrote {target}\n", "")
    expected = result.substructures().query(
        "2 <= level <= 4 and area >= 9 and decomposable and x < 128 and 35 < y < 38"
    )
    assert pandas.read_csv(target)["id"].tolist() == expected.index.tolist() != []


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.kml", {}, r"one of \.tif, .*\.graphml"),
        ("a.tif", {"what": "zones"}, r"depth, label, grid, local, .*\. For zones, use \.gpkg"),
        ("a.csv", {"what": "polygon"}, "substructures, centroids, zones"),
        ("a.csv", {"what": "series"}, "not a series"),
        ("a.tif", {"what": "local"}, "cell: N"),
        ("a.tif", {"what": "grid", "level": 2}, "cannot be filtered by level"),
        ("a.gpkg", {"what": "zones", "min_area": 2}, "cannot be filtered by min_area"),
        ("a.gpkg", {"level": 6}, "has 5 levels"),
        ("a.gpkg", {"level": 0}, "from 1"),
        ("a.gpkg", {"min_area": "big"}, "give numbers"),
        ("a.gpkg", {"levels": 2}, "no filter levels"),
        ("a.gpkg", {"bbox": (1, 2, 3)}, "west, south, east and north"),
        ("a.gpkg", {"bbox": (1, 2, 3, 4)}, "off the raster"),
    ],
)
def test_invalid_request_raises_with_remedy_and_writes_no_file(name, options, message, result, tmp_path):
    with pytest.raises(InputError, match=message):
        result.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_raster_export_of_series_error_names_a_step(tmp_path):
    with pytest.raises(InputError, match="steps/2001"):
        run_series_job(tmp_path).export(tmp_path / "a.tif")


@pytest.mark.parametrize("value", [1, np.nan])
def test_result_without_substructures_exports_valid_empty_files(value, tmp_path):
    result = run_constant_job(tmp_path, value)
    for suffix, read in READERS.items():
        assert len(read(result.export(tmp_path / f"a{suffix}"))) == 0
    assert pandas.read_csv(result.export(tmp_path / "levels.csv", "levels")).empty
    assert list(networkx.read_gexf(result.export(tmp_path / "a.gexf"))) == ["0"]
    for suffix in (".tif", ".png"):
        with Image.open(result.export(tmp_path / f"a{suffix}")) as image:
            assert (np.asarray(image) == (0 if value == 1 else 255)).all()


@pytest.mark.parametrize("suffix", READERS)
def test_interrupted_export_preserves_old_target(suffix, tmp_path, monkeypatch):
    result, read_frame, target = (
        score_image(tmp_path),
        tables.read_substructure_frame,
        tmp_path / "exports" / f"a{suffix}",
    )
    target.parent.mkdir()
    target.write_text("old")

    def interrupt_after_first_batch(store, ids):
        if ids[0] > 1:
            raise KeyboardInterrupt
        return read_frame(store, ids)

    monkeypatch.setattr(substructures, "TABLE_CHUNK_ROWS", 50)
    monkeypatch.setattr(tables, "read_substructure_frame", interrupt_after_first_batch)
    with pytest.raises(KeyboardInterrupt):
        result.export(target, overwrite=True)
    assert [(path, path.read_text()) for path in target.parent.iterdir()] == [(target, "old")]


def test_shapefile_sidecars_require_overwrite_and_are_removed_with_it(tmp_path):
    result = livingness.score(IMAGE, detail=True)
    (tmp_path / "a.prj").write_text("of an earlier file")
    with pytest.raises(InputError, match=r"a\.prj exists"):
        result.export(tmp_path / "a.shp")
    result.export(tmp_path / "a.shp", overwrite=True)
    assert {path.suffix for path in tmp_path.iterdir()} == {".shp", ".shx", ".dbf", ".cpg"}


@pytest.mark.parametrize("suffix", READERS)
def test_analysis_layer_exports_to_each_vector_and_table_format(suffix, result, tmp_path, monkeypatch):
    lines = [shapely.LineString([(127, row), (128, row)]) for row in (35, 36, 40)]
    frame = geopandas.GeoDataFrame({"level": [1, 2, 2], "km": [1.5, 2.5, 3.5]}, geometry=lines, crs=4326)
    monkeypatch.setattr(registry, "get_layer_readers", lambda: {"roads": lambda store: frame})
    actual = READERS[suffix](result.export(tmp_path / f"a{suffix}", "roads", level=2, bbox=(120, 30, 130, 38)))
    assert actual["km"].tolist() == [2.5]
    if isinstance(actual, geopandas.GeoDataFrame):
        assert actual.geometry[0].equals(lines[1])
