"""The progress that a stage runner records in its scratch directory, and the writes of a batch."""

import threading
from unittest import mock

import pytest

import livingness
from livingness.engine.context import MAX_PENDING_WRITES, EmptySummary, TaskBatch, TaskCall, TaskResult
from livingness.engine.stage_runner import StageProgress, read_stage_progress
from livingness.filesystem.directory import Directory
from tests.support.helpers import make_test_image, write_raster


@pytest.mark.parametrize("content", [None, "", "{}"])
def test_there_is_no_progress_without_a_valid_stage_file(tmp_path, content):
    if content is not None:
        (tmp_path / "stage.json").write_text(content)
    assert read_stage_progress(Directory(str(tmp_path))) is None


def test_progress_counts_task_checkpoints_and_no_other_file(tmp_path):
    states = []

    def record_progress(title, done_count, task_count):
        if done_count == task_count and title in ("Surveying", "Splitting level 0"):
            (stage_file,) = tmp_path.glob("out.zarr/*/*/stage.json")
            for name in ("other-0", "survey-0.1234.writing"):
                stage_file.with_name(name).touch()
            states.append(read_stage_progress(Directory(str(stage_file.parent))))

    path = write_raster(tmp_path / "a.tif", make_test_image(1, (64, 96)))
    livingness.run({"input": path, "tiles": {"size": 32}, "output": tmp_path / "out.zarr"}, progress=record_progress)
    assert states == [StageProgress("Surveying", 6, 6, 6), StageProgress("Splitting level 0", 6, 6, 12)]


def run_batch_with_writes_behind(call_count, save):
    context = mock.Mock(version=livingness.__version__, checkpoints=mock.Mock(save=save))
    calls = [TaskCall(str(index), None, f"part {index}") for index in range(call_count)]
    return TaskBatch(lambda *arguments: TaskResult(EmptySummary()), calls, writes_behind=True)(context)


def test_a_batch_saves_checkpoints_concurrently_and_ends_after_all():
    barrier, names = threading.Barrier(MAX_PENDING_WRITES, timeout=60), []

    def save(name, summary, payload):
        barrier.wait()
        names.append(name)

    summaries = run_batch_with_writes_behind(2 * MAX_PENDING_WRITES, save)
    assert sorted(summaries) == sorted(names) == [str(index) for index in range(2 * MAX_PENDING_WRITES)]


@pytest.mark.parametrize("failing_index", range(6))
def test_a_failed_background_write_fails_its_batch(failing_index):
    def save(name, summary, payload):
        if name == str(failing_index):
            raise PermissionError("read-only")

    with pytest.raises(livingness.LivingnessError, match=f"part {failing_index} keeps failing"):
        run_batch_with_writes_behind(6, save)
