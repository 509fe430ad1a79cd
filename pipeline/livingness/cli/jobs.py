"""The commands for jobs and their stores: `run`, `plan`, `show`, `verify` and `schema`."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from livingness.cli.arguments import JsonFlag, QuietFlag, open_store
from livingness.cli.summary import format_result, print_json
from livingness.cli.terminal import show_progress

if TYPE_CHECKING:
    from livingness.engine.job_summary import JobSummary
    from livingness.engine.output_directory import RunProgress

JobPath = Annotated[str, typer.Argument(metavar="JOB.yaml", help="The job file.")]
OutputPath = Annotated[str, typer.Argument(help="A directory or URL.")]


def run_job_file(
    job: JobPath,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start again, once the input is checked.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler.")] = None,
    as_json: JsonFlag = False,
    quiet: QuietFlag = False,
) -> None:
    """Run a job into a Zarr store. Run it again to resume."""
    try:
        with show_progress(quiet) as progress:
            from livingness.engine.driver import run_job

            store = run_job(job, overwrite=overwrite, scheduler=scheduler, progress=progress)
    except KeyboardInterrupt:
        print("Interrupted. Run the job again to resume.", file=sys.stderr)
        raise
    if as_json:
        print_json(store.to_dict())
    else:
        print(f"{format_result(store.to_dict())}\n\nStored in {store.directory}")


def show_store(store: OutputPath, as_json: JsonFlag = False) -> None:
    """Show a store's scores, or the progress of an unfinished one."""
    from livingness.filesystem.directory import Directory
    from livingness.store.reader import read_root_document

    if not read_root_document(Directory(store)):
        from livingness.engine.output_directory import OutputDirectory

        if progress := OutputDirectory(store).read_progress():
            return print_json(progress.to_dict()) if as_json else print(_format_progress(progress))
    result = open_store(store).to_dict()
    return print_json(result) if as_json else print(format_result(result))


def _format_progress(progress: RunProgress) -> str:
    text = "Unfinished. "
    if progress.step_count:
        text += f"{progress.finished_step_count} of {progress.step_count} steps are finished. "
    if progress.task_count:
        text += f"{progress.stage_title}: {progress.done_count:,} of {progress.task_count:,} tasks are done. "
    return f"{text}{progress.checkpoint_count:,} tasks are saved. Run the job again to resume."


def verify_chunks(store: OutputPath, as_json: JsonFlag = False) -> None:
    """Check every chunk of a store. Exit status 2 if one is missing or corrupt."""
    from livingness.store.verification import verify_store

    opened_store = open_store(store)
    verification = verify_store(opened_store)
    if as_json:
        print_json(verification.to_dict())
    verification.raise_if_failed(opened_store.directory)
    if not as_json:
        outcome = "match their checksums" if verification.has_checksums else "decode (format 1 records no checksums)"
        print(f"{opened_store.directory} is complete: all {verification.chunk_count:,} chunks {outcome}.")


def print_plan(job: JobPath, as_json: JsonFlag = False) -> None:
    """Check a job, and show its grid, tiles, memory and disk. Computes nothing."""
    from livingness.engine.job_summary import summarize_job

    summary = summarize_job(job)
    return print_json(summary.to_dict()) if as_json else print(_format_job_summary(summary))


def _format_bytes(byte_count: int) -> str:
    return f"{byte_count / 2**30:,.1f} GiB" if byte_count >= 2**30 else f"{byte_count / 2**20:,.0f} MiB"


def _format_job_summary(summary: JobSummary) -> str:
    resources, file_count = summary.resources, summary.file_count
    staging_note = ", from a staged copy" if summary.is_staged else ""
    text_by_label = {
        "Input": f"{summary.input_name} ({file_count:,} file{'s' * (file_count > 1)}, {summary.dtype})",
        "Grid": f"{summary.height:,} rows x {summary.width:,} columns, {summary.crs_name or 'no CRS'}",
        "Tiles": f"{summary.tile_count:,} of {summary.tile_size} pixels a side{staging_note}",
        "Zones": summary.zone_count and f"{summary.zone_count:,}",
        "Steps": summary.step_count and f"{summary.step_count:,}; all figures but the store's are for the largest",
        "Memory": f"up to {_format_bytes(resources.worker_memory)} a worker "
        f"and {_format_bytes(resources.driver_memory)} for the driver; "
        f"{_format_bytes(summary.total_memory)} in all on {summary.thread_count} threads here",
        "Scratch": f"up to {_format_bytes(resources.scratch_bytes)} in {resources.scratch_files:,} files, "
        "removed at the end",
        "Store": f"up to {_format_bytes(summary.store_bytes)} in {summary.output_url} ({summary.state})",
    }
    lines = "\n".join(f"{label:8} {text}" for label, text in text_by_label.items() if text)
    return f"{lines}\n\nThe limits allow for pure noise. Masked night lights take about a tenth of the disk."


def print_schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    from livingness.job.model import Job

    print(json.dumps(Job.model_json_schema(), indent=1))
