"""Measure how noise, pixel size, reprojection, JPEG compression and the sensor change the scores of one place.

It prints the table of docs/comparing.md, and `--write` puts it there. The rows for Burundi, Benelux and Greece need
`LIVINGNESS_TEST_DATA`.
"""

import argparse
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import rioxarray
from PIL import Image
from rasterio.enums import Resampling

import livingness
from benchmarks.inputs import ROOT, SAMPLE, find_test_data
from benchmarks.measure import format_header, format_row
from livingness import Scores
from livingness.sources.pixel_values import GRAY_WEIGHTS

PAGE_PATH = ROOT / "docs/comparing.md"
KOREA_CRS, KOREA_PIXEL_METERS = "EPSG:5179", 411
"""Korea's national grid, and the side of a square with the mean ground area of the sample's pixels."""
DMSP_FILES = {
    "1992, F10": "F101992.v4b_web.stable_lights.tif",
    "2002, F14": "F142002.v4b_web.stable_lights.tif",
    "2013, F18": "F182013.v4c_web.stable_lights.tif",
}


class Case(NamedTuple):
    """One row. The first case of each `raster` is the reference of the others."""

    raster: str
    treatment: str
    scores: Scores


def get_input_path(name: str) -> Path:
    """Return the path of `name` in the test data. Exit if it is missing."""
    return find_test_data(name) or sys.exit(f"{name} is not in LIVINGNESS_TEST_DATA. Set that variable.")


def iter_korea_cases() -> Iterator[Case]:
    """Yield the sample as it is, then shuffled, with noise, coarsened and reprojected."""
    image = rioxarray.open_rasterio(SAMPLE).squeeze("band").load()  # type: ignore[union-attr]
    values, rng = image.to_numpy(), np.random.default_rng(0)
    noisy = (values + rng.normal(0, 0.25, values.shape)).astype(np.float32)
    yield Case("Korea", "As published", livingness.score(values))
    yield Case("Korea", "Pixels shuffled", livingness.score(rng.permutation(values.ravel()).reshape(values.shape)))
    yield Case("Korea", "Gaussian noise of 0.25 added", livingness.score(noisy))
    yield Case("Korea", "That noise, `floor: 1.5`", livingness.score(noisy, floor=1.5))
    yield Case("Korea", "No noise, `floor: 1.5`", livingness.score(values, floor=1.5))
    for factor in (2, 4):
        coarse = image.coarsen(x=factor, y=factor).mean()
        yield Case("Korea", f"Means of {factor} x {factor} pixels", livingness.score(coarse.to_numpy()))
    for resampling in (Resampling.nearest, Resampling.bilinear, Resampling.cubic):
        projected = image.rio.reproject(KOREA_CRS, resolution=KOREA_PIXEL_METERS, resampling=resampling, nodata=np.nan)
        yield Case("Korea", f"Reprojected, {resampling.name}", livingness.score(projected.to_numpy()))
    yield Case("Korea", "Brightness x 1.5", livingness.score(values * 1.5))


def iter_burundi_cases() -> Iterator[Case]:
    path = get_input_path("night/viirs_burundi_2016_01.tif")
    yield Case("Burundi", "One unmasked month", livingness.score(path))
    for floor in (0.25, 0.5):
        yield Case("Burundi", f"`floor: {floor}`", livingness.score(path, floor=floor))


def iter_jpeg_cases() -> Iterator[Case]:
    """Yield a color picture, then its JPEG copies. All are converted to gray with the same weights."""
    with rasterio.open(get_input_path("night/picture_benelux_rgb.tif")) as file:
        picture = Image.fromarray(np.moveaxis(file.read((1, 2, 3)), 0, -1))

    def score_picture(colors: Image.Image) -> Scores:
        return livingness.score(np.asarray(colors) @ np.array(GRAY_WEIGHTS, np.int32), nodata=[])

    yield Case("Benelux", "A picture, as published", score_picture(picture))
    for quality in (95, 75, 50, 25):
        picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        yield Case("Benelux", f"JPEG quality {quality}", score_picture(Image.open(buffer)))


def iter_dmsp_cases() -> Iterator[Case]:
    """Yield three years at their own means and at one threshold, and the first as a more sensitive sensor sees it."""
    paths = {title: get_input_path(f"night/dmsp_greece/{name}") for title, name in DMSP_FILES.items()}
    for title, path in paths.items():
        yield Case("Greece", f"DMSP {title}", livingness.score(path))
    for title, path in paths.items():
        yield Case("Greece", f"DMSP {title}, `root_threshold: 10`", livingness.score(path, root_threshold=10))
    title, path = next(iter(paths.items()))
    with rasterio.open(path) as file:
        amplified = np.minimum((file.read(1, masked=True).filled(np.nan) * 1.5).round(), 63)
    scores = livingness.score(amplified, root_threshold=10)
    yield Case("Greece", f"DMSP {title}, `root_threshold: 10`, gain x 1.5", scores)


def format_table(cases: list[Case]) -> str:
    """Return `cases` as a Markdown table."""
    reference_LR: dict[str, int] = {}
    lines = [format_header("Raster", "Treatment", "LR", "Ratio", "≤4 px", "V")]
    for raster, treatment, scores in cases:
        cells = ["not decomposable", "", "", ""]
        if scores.LR:
            ratio = scores.LR / reference_LR.setdefault(raster, scores.LR)
            cells = [f"{scores.LR:,}", f"{ratio:.2f}", f"{scores.small_share:.0%}", f"{scores.V:,}"]
        lines.append(format_row(raster, treatment, *cells))
    return "\n".join(lines) + "\n"


def measure_table() -> str:
    return format_table([*iter_korea_cases(), *iter_burundi_cases(), *iter_jpeg_cases(), *iter_dmsp_cases()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help=f"replace the table in {PAGE_PATH.name}")
    writes_page, table = parser.parse_args().write, measure_table()
    print(table, end="")
    if writes_page:
        page = re.sub(r"(?m)^\| Raster \|.*\n(\|.*\n)+", lambda _: table, PAGE_PATH.read_text(encoding="utf-8"))
        PAGE_PATH.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
