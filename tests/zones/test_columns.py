"""The zone table's kept fields, light sums and row order."""

import datetime
import json

import geopandas
import numpy as np
import pandas
import pytest
import shapely

import livingness
from livingness import InputError
from tests.support.helpers import make_test_image, write_raster

IMAGE = make_test_image(41)
BOXES = [shapely.box(50, 10, 51, 11), shapely.box(10, 49.1, 10.5, 50), shapely.box(10, 49.1, 11.1, 50)]


@pytest.fixture
def create_job(tmp_path):
    def create(fields, file_name="zones.gpkg", **zone_keys):
        frame = geopandas.GeoDataFrame({"name": ["far", "half", "whole"]} | fields, geometry=BOXES, crs=4326)
        (frame.to_parquet if file_name.endswith("parquet") else frame.to_file)(tmp_path / file_name)
        zones = {"path": tmp_path / file_name, "id": "name", "keep": list(fields)} | zone_keys
        return {"input": write_raster(tmp_path / "a.tif", IMAGE), "zones": zones, "output": tmp_path / "out.zarr"}

    return create


@pytest.mark.parametrize("file_name", ["zones.gpkg", "zones.geojson", "zones.parquet"])
def test_kept_fields_reach_json_in_rank_order(create_job, file_name):
    fields = {
        "POP": [1, 2, 2**53 + 1],
        "GDP": np.array([0.1, np.nan, 2.5], np.float32),
        "count": pandas.array([None, 1, 2], "Int64"),
        "capital": ["Köln", None, "=1+1"],
        "coastal": [True, False, True],
        "founded": [datetime.date(1949, 5, 23), None, datetime.date(2000, 1, 2)],
    }
    result = livingness.run(create_job(fields, file_name))
    rows = json.loads(json.dumps(result.to_dict(), allow_nan=False))["zones"]
    assert [[row[name] for name in ("zone", "rank", *fields)] for row in rows] == [
        ["whole", 1, 2**53 + 1, 2.5, 2, "=1+1", True, "2000-01-02"],
        ["half", 2, 2, None, 1, "", False, ""],
        ["far", None, 1, 0.1, None, "Köln", True, "1949-05-23"],
    ]
    assert result.store.get_group_attrs("zones")["kept_fields"] == list(fields)


def test_tables_and_exports_are_sorted_by_rank_with_their_geometry(create_job, tmp_path):
    result = livingness.run(create_job({"POP": [1, 2, 3], "note": ["a", "b", "=c"]}, keep=[" pop", "note"]))
    assert result.zones["POP"].to_dict() == {"whole": 3, "half": 2, "far": 1}
    layer = geopandas.read_file(result.export(tmp_path / "out.gpkg", "zones"))
    assert layer["POP"].tolist() == [3, 2, 1] and shapely.equals(layer.geometry.to_numpy(), BOXES[::-1]).all()
    assert pandas.read_csv(result.export(tmp_path / "out.csv", "zones"))["note"].tolist() == ["'=c", "b", "a"]


def test_a_field_cannot_replace_a_column_or_leave_its_group(create_job, tmp_path):
    names = ["Rank", "field_rank", "../GDP/capita", "zarr.json", "__x", "level", "人口"]
    job = create_job({name: [index] * 3 for index, name in enumerate(names)}, "zones.parquet")
    result = livingness.run(job | {"series": {"floor": [0, 0.1]}})
    columns = ["field_Rank", "field_field_rank", "_._GDP_capita", "zarr_json", "field___x", "field_level", "人口"]
    assert result.zones.loc[("0.1", "half"), ["rank", *columns]].tolist() == [2, *range(7)]
    assert result.store.open_array("series", "zone__._GDP_capita").attrs["long_name"] == "../GDP/capita"
    assert result.verify().ok


def test_dissolve_keeps_a_field_only_if_its_polygons_agree(create_job):
    fields = {"iso": ["A", "B", "B"], "POP": [1, 2, 3], "GDP": [5, np.nan, np.nan]}
    with pytest.raises(InputError, match=r"polygons of B have different values of POP \(2 and 3\)"):
        livingness.run(create_job(fields, id="iso", dissolve=True))
    rows = livingness.run(create_job(fields, id="iso", dissolve=True, keep="GDP")).to_dict()["zones"]
    assert [(row["zone"], row["GDP"]) for row in rows] == [("B", None), ("A", 5)]


def test_missing_or_garbled_field_is_refused(create_job, tmp_path):
    job = create_job({"capital": ["Köln", "a", "b"]}, "zones.shp")
    with pytest.raises(InputError, match=r"has no field POP. Its fields are name, capital"):
        livingness.run(job | {"zones": job["zones"] | {"keep": "POP"}})
    with pytest.raises(InputError, match="keep goes with path, not with cell"):
        livingness.run(job | {"zones": {"cell": 10, "keep": "POP"}})
    (tmp_path / "zones.cpg").unlink()
    with pytest.raises(InputError, match=r"the capital value .* may be garbled. Set zones.encoding"):
        livingness.run(job)


def test_light_sum_is_physical_and_missing_for_an_empty_zone(create_job):
    job, stored = create_job({}), (IMAGE * 100).astype(np.uint16)
    write_raster(job["input"], stored, scale=0.1, offset=2)
    expected = [(stored * 0.1 + 2).sum(), (stored[:, :50] * 0.1 + 2).sum(), np.nan]
    np.testing.assert_allclose(livingness.run(job).zones["light_sum"], expected, rtol=1e-12)
