"""The summary of a job that the `plan` command prints: its input, tiles and resource bounds."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from livingness.engine.driver import validate_plans
from livingness.engine.estimates import (
    STEP_BYTES,
    ResourceEstimate,
    count_moved_members,
    estimate_resources,
    estimate_series_memory,
    estimate_store_bytes,
    measure_zone_overlap,
)
from livingness.engine.output_directory import OutputDirectory
from livingness.engine.parallelism import adapt_tile_size, count_concurrent_steps, get_job_thread_count
from livingness.engine.plan import Plan, create_plans
from livingness.engine.stages.compositing import create_staging_layouts
from livingness.engine.stages.staging import create_staging_grid
from livingness.job.series import JobLike
from livingness.tiles.grid import TileGrid

OutputState = Literal["new", "unfinished", "finished"]


@dataclass(frozen=True)
class JobSummary:
    """Memory and disk are upper bounds in bytes. For a series, all but `store_bytes` describe the largest step."""

    input_name: str
    file_count: int
    dtype: str
    height: int
    width: int
    crs_name: str | None
    tile_count: int
    tile_size: int
    is_staged: bool
    """Whether tiles are read from a staged copy of the input."""
    zone_count: int
    step_count: int
    """0 unless the job is a series."""
    thread_count: int
    total_memory: int
    """For a run on `thread_count` threads of this machine."""
    resources: ResourceEstimate
    store_bytes: int
    output_url: str
    """Without credentials."""
    state: OutputState

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `plan --json` prints."""
        return {
            "input": self.input_name,
            "files": self.file_count,
            "dtype": self.dtype,
            "height": self.height,
            "width": self.width,
            "crs": self.crs_name,
            "tiles": self.tile_count,
            "tile_size": self.tile_size,
            "staged": self.is_staged,
            "zones": self.zone_count,
            "steps": self.step_count,
            "threads": self.thread_count,
            "memory": self.total_memory,
            **self.resources._asdict(),
            "store_bytes": self.store_bytes,
            "output": self.output_url,
            "state": self.state,
        }


def _estimate_steps(plans: list[Plan]) -> list[ResourceEstimate]:
    """Consecutive steps on one grid share a `ZoneSet`, whose overlap is measured once."""
    estimates = []
    for _, group in groupby(plans, lambda plan: id(plan.zones)):
        steps = list(group)
        overlap = measure_zone_overlap(steps[0].zones, steps[0].grid)
        for plan in steps:
            cell_count = TileGrid.from_tile_size(plan.raster.georef.shape, plan.step.job.output.cell).tile_count
            estimates.append(
                estimate_resources(
                    plan.raster, plan.grid, plan.zone_count, cell_count, overlap, count_moved_members(plan)
                )
            )
    return estimates


def summarize_job(job: JobLike) -> JobSummary:
    """Validate `job`, a YAML file's path or a dict, and return its summary. Nothing is computed or written.

    Raise `InputError` if the job, its input or its output path is invalid.
    """
    plans = create_plans(job)
    validate_plans(plans)
    output = OutputDirectory(plans[0].step.job.output.path)
    output.validate_ownership(plans)
    state: OutputState = "unfinished" if output.read_progress() else "finished" if output.has_content() else "new"
    if state != "finished":
        output.validate_writable()
    thread_count = get_job_thread_count(plans)
    concurrent_step_count = count_concurrent_steps(plans, thread_count)
    plans = [adapt_tile_size(plan, thread_count // concurrent_step_count) for plan in plans]
    estimates = _estimate_steps(plans)
    largest = plans[estimates.index(max(estimates))]
    raster, grid, is_series = largest.raster, largest.grid, bool(largest.step.label)
    resources = ResourceEstimate(*map(max, zip(*estimates, strict=True)))
    store_bytes = sum(estimate_store_bytes(plan.raster, plan.step.job.output, plan.zones) for plan in plans)
    if is_series:
        store_bytes += STEP_BYTES  # The series table has about as many arrays as a step.
        series_memory = estimate_series_memory([plan.zone_count for plan in plans])
        resources = resources.scale_to_steps(concurrent_step_count)
        resources = resources._replace(driver_memory=resources.driver_memory + series_memory)
    max_tile_count = concurrent_step_count * max(plan.grid.tile_count for plan in plans)
    return JobSummary(
        input_name=raster.name,
        file_count=len({band.name for band in raster.mosaic.bands}),
        dtype=raster.dtype.name,
        height=raster.georef.height,
        width=raster.georef.width,
        crs_name=raster.georef.projection.name if raster.georef.crs else None,
        tile_count=grid.tile_count,
        tile_size=grid.tile_width,
        is_staged=bool(create_staging_layouts(raster, grid) if raster.composite else create_staging_grid(raster, grid)),
        zone_count=largest.zone_count,
        step_count=len(plans) if is_series else 0,
        thread_count=thread_count,
        total_memory=resources.compute_total_memory(thread_count, max_tile_count, grid.height * grid.width),
        resources=resources,
        store_bytes=store_bytes,
        output_url=str(output.directory),
        state=state,
    )
