"""`plan` bounds the disk space of a run. benchmarks/bounds.py compares memory."""

import geopandas
import numpy as np
import pytest
import shapely

import livingness
from livingness.engine.estimates import measure_zone_overlap
from livingness.engine.job_summary import summarize_job
from livingness.engine.plan import create_plans
from tests.support.helpers import write_raster


def measure_disk_usage(directory):
    return sum(path.lstat().st_blocks * 512 for path in directory.rglob("*"))


def write_noise(directory, side, dtype="float32"):
    return write_raster(
        directory / "noise.tif", (20 * np.random.default_rng(0).exponential(size=(side, side))).astype(dtype)
    )


def write_stacked_zones(directory, count):
    """Write `count` equal zones over the western half of a raster of 200 x 200 pixels."""
    geopandas.GeoSeries([shapely.box(10, 48, 11, 50)] * count, crs=4326).to_file(directory / "zones.gpkg")
    return {"path": directory / "zones.gpkg"}


@pytest.mark.parametrize(
    ("side", "dtype", "sections", "zone_count"),
    [
        (1000, "uint8", {"method": {"size": "area"}}, 0),
        (1000, "float64", {"method": {"figure": "dark", "size": "area"}}, 0),
        (100, "float64", {"tiles": {"size": 8}}, 0),
        (200, "float32", {}, 60),
        (200, "float32", {"zones": {"cell": 2}}, 0),
        (30, "float32", {"series": {"floor": list(range(8))}}, 0),
        (30, "float32", {"series": {"floor": list(range(8))}, "zones": {"cell": 10}}, 0),
    ],
)
def test_plan_bounds_store_and_scratch_size(tmp_path, side, dtype, sections, zone_count):
    output = tmp_path / "out.zarr"
    job = {"input": write_noise(tmp_path, side, dtype), "output": output} | sections
    if zone_count:
        job["zones"] = write_stacked_zones(tmp_path, zone_count)
    summary, scratch_sizes = summarize_job(job), []

    def record_scratch_size(title, done_count, total_count):
        if done_count == total_count:
            scratch_sizes.append(measure_disk_usage(output / ".livingness"))

    livingness.run(job, progress=record_scratch_size)
    assert 0 < max(scratch_sizes) <= summary.resources.scratch_bytes
    assert measure_disk_usage(output) <= summary.store_bytes


def test_zone_overlap_counts_each_zone_that_holds_a_pixel(tmp_path):
    job = {
        "input": write_noise(tmp_path, 200),
        "zones": write_stacked_zones(tmp_path, 60),
        "output": tmp_path / "a.zarr",
    }
    (plan,) = create_plans(job)
    assert measure_zone_overlap(plan.zones, plan.grid) == (30, 30, 0)
