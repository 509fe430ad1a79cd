"""CSV, Excel and Parquet tables."""

import csv

import numpy as np
import openpyxl
import pandas
import pytest

from livingness import InputError
from livingness.export import sheets
from livingness.query import substructures
from livingness.query.tables import TableStream
from tests.export.cases import IMAGE, ZONE_NAMES, run_series_job, score_image, score_with_zones
from tests.support.helpers import make_test_image
from tests.support.reference import Reference

READERS = {".csv": pandas.read_csv, ".xlsx": pandas.read_excel, ".parquet": pandas.read_parquet}


@pytest.mark.parametrize("suffix", READERS)
def test_substructures_and_levels_round_trip(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(substructures, "TABLE_CHUNK_ROWS", 50)
    result, reference = score_image(tmp_path), Reference(IMAGE)
    frame = READERS[suffix](result.export(tmp_path / f"a{suffix}"))
    for name, values in reference.compute_table().items():
        np.testing.assert_allclose(frame[name], values, atol=1e-9, err_msg=name)
    levels = READERS[suffix](result.export(tmp_path / f"b{suffix}", "levels"))
    assert levels[["D", "S", "LR"]].to_numpy().tolist() == reference.compute_levels()


@pytest.mark.parametrize("suffix", READERS)
def test_series_step_that_is_not_decomposable_has_status_and_no_score(suffix, tmp_path):
    result, last_reference = run_series_job(tmp_path), Reference(make_test_image(4))
    frame = READERS[suffix](result.export(tmp_path / f"a{suffix}"))
    assert frame["year"].tolist() == [2001, 2002, 2003]
    assert frame["status"].tolist() == ["scored", "not_decomposable", "scored"]
    assert frame["LR"].fillna(-1).tolist() == [Reference(IMAGE).scores["LR"], -1, last_reference.scores["LR"]]
    levels = READERS[suffix](result.export(tmp_path / f"b{suffix}", "levels")).astype({"step": str})
    assert levels.query("step == '2003'")[["D", "S", "LR"]].to_numpy().tolist() == last_reference.compute_levels()


def test_csv_escapes_formulas_in_zone_names(tmp_path):
    with score_with_zones(tmp_path).export(tmp_path / "a.csv", "zones").open(encoding="utf-8") as file:
        assert [row["zone"] for row in csv.DictReader(file)] == [
            f"'{ZONE_NAMES[0]}",
            ZONE_NAMES[1],
            f"'{ZONE_NAMES[2]}",
            "-99",
        ]


@pytest.mark.parametrize("text", ["+A1", "-1+A1", " =A1", "\tA", "-1\n=A1"])
def test_csv_escapes_each_formula_prefix(text, tmp_path):
    sheets.write_csv(TableStream.from_frame(pandas.DataFrame({text: [text]})), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [[f"'{text}"]] * 2


def test_excel_stores_text_as_strings(tmp_path):
    sheet = openpyxl.load_workbook(score_with_zones(tmp_path).export(tmp_path / "a.xlsx", "zones")).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(name, "s") for name in ZONE_NAMES]


def test_table_over_excel_row_limit_raises_unless_filtered(result, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_EXCEL_ROWS", 8863)
    with pytest.raises(InputError, match="8,863 rows"):
        result.export(tmp_path / "a.xlsx")
    assert len(pandas.read_excel(result.export(tmp_path / "a.xlsx", decomposable=True))) == 53
