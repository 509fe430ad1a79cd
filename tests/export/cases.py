"""Small results that cover the edge cases of exports."""

import geopandas
import numpy as np
import shapely

import livingness
from tests.support.helpers import DEGREE_TRANSFORM, make_test_image, write_raster

IMAGE = make_test_image(3)
ZONE_NAMES = ['=HYPERLINK("x")', "{=1+1}", "@city <b>&é", "-99"]


def score_image(directory, image=IMAGE, transform=DEGREE_TRANSFORM, crs="EPSG:4326", **options):
    return livingness.score(write_raster(directory / "image.tif", image, transform, crs), detail=True, **options)


def run_image_job(directory, name="out.zarr", pixels=True, **sections):
    output = {"path": directory / name, "pixels": pixels}
    return livingness.run({"input": write_raster(directory / "image.tif", IMAGE), "output": output} | sections)


def score_with_zones(directory):
    """Return a result whose zones are, in order: scored, not decomposable, partial, and outside the raster."""
    boxes = [(10, 49.1, 11.1, 50), (10, 49.98, 10.02, 50), (9, 49.1, 11.1, 50), (20, 40, 21, 41)]
    zones = geopandas.GeoDataFrame({"name": ZONE_NAMES}, geometry=[shapely.box(*box) for box in boxes], crs=4326)
    zones.to_file(directory / "zones.gpkg")
    return score_image(directory, zones={"path": directory / "zones.gpkg"})


def run_series_job(directory):
    """Return a series of three steps, of which the second is not decomposable."""
    for year, image in {2001: IMAGE, 2002: np.ones_like(IMAGE), 2003: make_test_image(4)}.items():
        write_raster(directory / f"{year}.tif", image)
    sections = {"series": {"year": [2001, 2002, 2003]}, "zones": {"cell": 60}, "output": directory / "series.zarr"}
    return livingness.run({"input": f"{directory}/{{year}}.tif"} | sections)


def run_constant_job(directory, value):
    """Return the result for a constant image. It is a step of a series, because only a step may have no valid pixel."""
    write_raster(directory / "flat.tif", np.full((9, 9), value, np.float32))
    job = {"input": f"{directory}/{{name}}.tif", "series": {"name": ["flat"]}, "output": directory / "flat.zarr"}
    return livingness.run(job).steps["flat"]


def paint_reference(reference, predicate):
    """Return the label and depth rasters of the regions that satisfy `predicate`."""
    label, depth = np.zeros_like(reference.label), np.where(reference.valid, 0, 255)
    for region in filter(predicate, reference.regions):
        label[region.rows, region.cols], depth[region.rows, region.cols] = region.id, region.level
    return label, depth
