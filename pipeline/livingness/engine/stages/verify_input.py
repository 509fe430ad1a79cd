"""Verification stage: check the CRC of each compressed input file."""

from livingness.engine.context import EmptySummary, TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner

STAGE_NAME = "checksum"


def run_verification(runner: StageRunner) -> None:
    """Verify each file of `Raster.unverified_files`. Raise `TaskInputError` if one is corrupt."""
    if arguments := {index: index for index in range(len(runner.context.raster.unverified_files))}:
        runner.run("Verifying", STAGE_NAME, verify_file, EmptySummary, arguments)


def verify_file(context: TaskContext, file_index: int) -> TaskResult[EmptySummary]:
    context.raster.unverified_files[file_index].verify_checksums()
    return TaskResult(EmptySummary())
