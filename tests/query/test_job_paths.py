"""Display of a job's paths."""

from livingness.query.job_paths import strip_directories


def test_strip_directories_reduces_paths_and_urls_to_file_names():
    paths = [
        "s3://bucket/team/*.tif",
        "https://host/team/a.tif?token=1",
        "../team/b.tif",
        "team/c.zarr/",
        "C:\\team\\d.tif",
    ]
    job = {"input": {"path": paths, "variable": "group/light"}, "zones": {"store": "/home/team/e.zarr"}}
    assert strip_directories(job) == {
        "input": {"path": ["*.tif", "a.tif", "b.tif", "c.zarr", "d.tif"], "variable": "group/light"},
        "zones": {"store": "e.zarr"},
    }
