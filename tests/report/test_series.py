"""What the report and `plot()` show of a series: file names only, and no line across a change of pixel size."""

import base64
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import livingness
from livingness.rendering.charts import PIXEL_SIZE_CHANGE_LABEL
from tests.support.helpers import DEGREE_TRANSFORM, make_test_image, write_raster


def read_page(result, path):
    """Return the report's HTML, followed by its decoded SVG charts."""
    html = result.report(path).read_text()
    return html + "".join(base64.b64decode(chart).decode() for chart in re.findall(r'svg\+xml;base64,([^"]+)', html))


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """The pixel size doubles at the third of four steps, whose key values are absolute paths."""
    (directory := tmp_path_factory.mktemp("s") / "private").mkdir()
    paths = [
        str(
            write_raster(
                directory / f"{index}.tif", make_test_image(3), DEGREE_TRANSFORM * DEGREE_TRANSFORM.scale(scale)
            )
        )
        for index, scale in enumerate((1, 1 + 1e-7, 2, 2))
    ]
    return livingness.run({"input": "{file}", "series": {"file": paths}, "output": directory / "deep/out.zarr"})


def test_plot_breaks_line_at_pixel_size_change(series):
    axes = series.plot(Figure().subplots())
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), [0, 1, np.nan, 2, 3])
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["LR", PIXEL_SIZE_CHANGE_LABEL]


def test_report_explains_pixel_size_change_and_shows_no_directory(series, tmp_path):
    page = read_page(series, tmp_path / "series.html")
    assert "The pixel size changes at 2.tif." in page
    assert page.count(f">{PIXEL_SIZE_CHANGE_LABEL}<") == 3
    assert "- 3.tif" in page
    assert "private" not in page
    assert "private" not in read_page(next(iter(series.steps.values())), tmp_path / "step.html")
