"""A run removes only the files that livingness wrote."""

import shutil

import pytest

import livingness
from livingness import InputError
from livingness.filesystem.directory import Directory
from tests.support.helpers import make_test_image, write_raster
from tests.support.services import (
    prefix,  # noqa: F401
    s3,  # noqa: F401
)

USER_FILES = [
    *("notes.txt", "draft.writing", "zones/mine.gpkg", "local/notes.txt", "steps/notes.txt", "steps/0/notes.txt"),
    *("steps/0/pixels/depth/c/0/notes.txt", "steps/0/pixels/mine/zarr.json", "steps/0/pixels/mine/c/0"),
    *("steps/0/skeleton/notes.txt", "series/LR/plot.png", "steps/mine/notes.txt"),
]


@pytest.fixture
def job(tmp_path):
    return {"input": write_raster(tmp_path / "a.tif", make_test_image(0, (50, 60))), "output": tmp_path / "out.zarr"}


@pytest.mark.parametrize("kind", ["local", pytest.param("s3", marks=pytest.mark.slow)])
def test_user_files_survive_analyses_extension_and_overwrite(job, tmp_path, request, kind):
    output = Directory(request.getfixturevalue("prefix") if kind == "s3" else str(job["output"]))
    job |= {"output": output.url}
    result = livingness.run(job | {"series": {"floor": [0]}})
    for name in USER_FILES:
        output.write(name, b"mine")
    for node_count in (3, 4):
        result.steps["0"].skeleton(node_count)
    livingness.run(job | {"series": {"floor": [1]}})
    livingness.run(job, overwrite=True)
    reference = livingness.run(job | {"output": tmp_path / "fresh.zarr"}).store.directory
    assert output.list_file_sizes().keys() == reference.list_file_sizes().keys() | {*USER_FILES}
    assert {output.read(name) for name in USER_FILES} == {b"mine"}
    assert (output / "steps").list_entries() == ["0", "mine", "notes.txt"]
    assert (output / "steps/0").list_entries() == ["notes.txt", "pixels", "skeleton"]


def test_overwrite_keeps_a_users_copy_of_a_step(job):
    job |= {"series": {"floor": [0]}}
    livingness.run(job)
    backup = shutil.copytree(job["output"] / "steps/0", job["output"] / "steps/0.bak")
    livingness.run(job, overwrite=True)
    assert livingness.open(backup).verify().ok


@pytest.mark.parametrize("linked", ["input", "output"])
def test_input_inside_the_output_is_rejected_through_a_symlink(job, tmp_path, linked):
    livingness.run(job)
    (job["output"] / "local").mkdir()
    inner_path = shutil.copy(job["input"], job["output"] / "local/a.tif")
    (link := tmp_path / "link.zarr").symlink_to(job["output"])
    paths = {"input": link / "local/a.tif"} if linked == "input" else {"input": inner_path, "output": link}
    with pytest.raises(InputError, match="its own output"):
        livingness.run(job | paths, overwrite=True)
    assert inner_path.exists()


def test_part_of_a_store_is_rejected_as_an_output(job, tmp_path):
    series = livingness.run(job | {"series": {"floor": [0]}})
    (tmp_path / "link").symlink_to(job["output"] / "steps/0")
    for path in (tmp_path / "link", *(job["output"] / name for name in ("steps/0", "steps/1", "steps/0/zones"))):
        with pytest.raises(InputError, match="is part of the store"):
            livingness.run(job | {"output": path}, overwrite=True)
    assert series.verify().ok
    assert livingness.run(job | {"output": tmp_path / "steps/0"}).status == "scored"


def test_directory_with_only_ds_store_is_empty(job):
    job["output"].mkdir()
    (job["output"] / ".DS_Store").write_bytes(b"finder")
    assert livingness.run(job).verify().ok
    assert (job["output"] / ".DS_Store").read_bytes() == b"finder"


@pytest.mark.slow
def test_prefix_with_only_an_s3_directory_marker_is_empty(job, s3, prefix):  # noqa: F811
    bucket, key, _ = s3.split_path(prefix)
    s3.call_s3("put_object", Bucket=bucket, Key=f"{key}/out.zarr/", Body=b"")
    assert livingness.run(job | {"output": f"{prefix}/out.zarr"}).verify().ok
