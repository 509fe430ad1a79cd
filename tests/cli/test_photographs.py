"""`score` on photographs: directories, tables, both figures, plots and EXIF orientation."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from typer.testing import CliRunner

import livingness
from livingness import InputError
from livingness.cli.commands import app
from tests.support.helpers import make_test_image


def invoke_score(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)


def save_photograph(path, seed=0, orientation=1):
    pixels = make_test_image(seed)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray((pixels / pixels.max() * 255).astype("u1")).save(path, exif=exif)
    return path


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "=photos").mkdir()
    save_photograph(directory / "a.png", 1)
    save_photograph(directory / "b $x$.JPG", 2, orientation=6)
    (directory / "notes.txt").write_text("Taken in May.")
    (directory / "letter.docx").write_bytes(b"PK\3\4")
    (directory / "cut.jpg").write_bytes((directory / "b $x$.JPG").read_bytes()[:900])
    (directory / "raw").mkdir()
    return directory


def test_directory_is_scored_for_both_figures_and_other_files_are_reported(directory):
    result = invoke_score("=photos", "--csv", "--figure", "both")
    rows = {(row["raster"], row["figure"]): row for row in csv.DictReader(io.StringIO(result.stdout))}
    assert len(rows) == 4
    for name in ("a.png", "b $x$.JPG"):
        for figure in ("light", "dark"):
            scores, row = livingness.score(directory / name, figure=figure), rows[f"'=photos/{name}", figure]
            assert (row["LR"], row["L"]) == (str(scores.LR or ""), str(scores.L))
    assert [result.stderr.count(name) for name in ("notes.txt", "letter.docx", "cut.jpg", "raw")] == [1] * 4
    assert len(json.loads(invoke_score(directory, "--json").stdout)) == 2


def test_csv_file_is_written_and_never_replaced(directory, tmp_path):
    assert "a.png" in invoke_score(directory, "--csv", "scores.csv").stdout
    assert (tmp_path / "scores.csv").read_text() == invoke_score(directory, "--csv").stdout
    with pytest.raises(InputError, match="exists"):
        invoke_score(directory, "--csv", "scores.csv", "--overwrite")


def test_invalid_option_or_empty_directory_is_an_error(directory):
    for arguments, message in (
        ([directory, "--figure", "grey"], "'light' or 'dark'"),
        ([directory / "raw"], "holds no image"),
        ([directory, "--band", 4], "could be scored"),
        ([directory, "--composite", "median"], "glob in quotes"),
        ([directory / "a.png", "--plot", directory / "a.png", "--overwrite"], "one of the images"),
    ):
        with pytest.raises(InputError, match=message):
            invoke_score(*arguments)


@pytest.mark.parametrize("figure", ["light", "dark"])
def test_plot_shows_the_figure(directory, figure):
    output = invoke_score(directory / "b $x$.JPG", "--figure", figure, "--plot", "plot.png", "--json").stdout
    pixels = np.asarray(Image.open("plot.png").convert("RGB"))
    figure_count, ground_count = ((pixels == color).all(axis=2).sum() for color in ((255, 176, 0), (27, 36, 48)))
    assert figure_count / (figure_count + ground_count) == pytest.approx(json.loads(output)["figure_share"], abs=0.01)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    for orientation in range(1, 9):
        path = save_photograph(tmp_path / f"{orientation}.{suffix}", orientation=orientation)
        with path.open("rb") as file:
            expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
        np.testing.assert_array_equal(livingness.open_input(path), expected)
    np.testing.assert_array_equal(
        *(livingness.score(each, detail=True, tile_size=64).label for each in (path, expected))
    )
