"""`method.root_threshold`, compared with the whole-image reference."""

import numpy as np
import pytest

import livingness
from livingness import InputError
from livingness.cli.summary import format_result
from tests.support.helpers import KOREA, get_scores, make_test_image, write_raster
from tests.support.reference import Reference
from tests.support.reference_checks import assert_matches_reference

IMAGE = make_test_image(41, (60, 70))


@pytest.mark.parametrize(
    ("image", "threshold", "figure"),
    [(IMAGE, 0.5, "light"), (IMAGE, 0, "light"), (IMAGE, 0.5, "dark"), (np.where(IMAGE, IMAGE - 1, 0), -0.25, "light")],
)
def test_root_threshold_replaces_only_the_first_mean(image, threshold, figure):
    scores = assert_matches_reference(image, (13, 99), root_threshold=threshold, figure=figure)
    assert scores != Reference(image, figure=figure).scores


@pytest.mark.parametrize(("threshold", "stored_threshold"), [(3.1, 11), (3.09, 10), (3.19, 11), (1e9, 65535)])
def test_root_threshold_is_a_physical_decimal(tmp_path, threshold, stored_threshold):
    stored = (IMAGE * 20).astype(np.uint16)
    scores = livingness.score(write_raster(tmp_path / "a.tif", stored, scale=0.1, offset=2), root_threshold=threshold)
    assert get_scores(scores) == Reference(stored, root_threshold=stored_threshold).scores
    assert (scores.fixed_threshold, scores.mean) == (threshold, pytest.approx(stored.mean() * 0.1 + 2))


@pytest.mark.parametrize(("threshold", "figure_share"), [(1.1, 0.25), (1.09999999, 0.5), (1e300, 0)])
def test_a_float32_pixel_is_compared_as_its_decimal(threshold, figure_share):
    assert livingness.score(np.float32([[0, 1.1, 1, 2]]), root_threshold=threshold).figure_share == figure_share


def test_root_threshold_below_the_type_is_refused_before_any_output(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE.astype(np.uint8))
    with pytest.raises(InputError, match="root_threshold: -1 is below every value"):
        livingness.run({"input": path, "method": {"root_threshold": -1}, "output": tmp_path / "out.zarr"})
    assert not (tmp_path / "out.zarr").exists()


def test_series_over_root_threshold(tmp_path):
    job = {"input": write_raster(tmp_path / "a.tif", IMAGE), "series": {"root_threshold": [0.25, 0.5]}}
    series = livingness.run(job | {"output": tmp_path / "out.zarr"}).series
    expected = [Reference(IMAGE, root_threshold=threshold) for threshold in (0.25, 0.5)]
    assert series["LR"].tolist() == [each.scores["LR"] for each in expected]
    assert series["small_share"].tolist() == [each.root.compute_small_share() for each in expected]


def test_the_reported_mean_as_threshold_gives_the_default_scores():
    default = livingness.score(KOREA)
    fixed = livingness.score(KOREA, root_threshold=default.mean)
    assert get_scores(fixed) == get_scores(default)
    assert "root threshold" in format_result(fixed.to_dict()) and "First mean" in format_result(default.to_dict())
