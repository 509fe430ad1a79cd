"""Defaults that depend on the number of workers: threads, the tile size, and the steps that run concurrently."""

from livingness.engine.estimates import count_moved_members, estimate_resources
from livingness.engine.executors.threads import get_thread_count
from livingness.engine.plan import Plan
from livingness.tiles.grid import TileGrid

MIN_TILES_PER_WORKER = 2
MIN_ADAPTED_TILE_SIZE, MIN_ADAPTED_PIXELS = 1024, 1 << 26
"""Smaller tiles cost more to schedule and stitch than they gain, and a smaller raster takes under a second."""
WORKERS_PER_STEP, MAX_CONCURRENT_STEPS = 3, 16
MAX_CONCURRENT_DRIVER_BYTES = 8 << 30
"""The limit on the sum of the concurrent steps' worst-case estimates, which night lights stay far below."""


def get_job_thread_count(plans: list[Plan]) -> int:
    """Return the number of threads on which the job of `plans` runs, unless it names a cluster."""
    job = plans[0].step.job
    return get_thread_count(job.cluster.workers, [job.output.path, *plans[0].raster.files])


def count_concurrent_steps(plans: list[Plan], worker_count: int) -> int:
    """Return how many of the steps `plans` to run at once. Workers idle while the driver stitches one step alone."""
    step_count = min(len(plans), worker_count // WORKERS_PER_STEP, MAX_CONCURRENT_STEPS)
    if step_count <= 1:
        return 1
    step_bytes = max(
        estimate_resources(plan.raster, plan.grid, plan.zone_count, moved_count=count_moved_members(plan)).step_memory
        for plan in plans
    )
    round_count = -(-len(plans) // max(1, min(step_count, MAX_CONCURRENT_DRIVER_BYTES // step_bytes)))
    return -(-len(plans) // round_count)  # The last round is about as large as the others.


def adapt_tile_size(plan: Plan, worker_count: int) -> Plan:
    """Return `plan` with its default tile size halved until `worker_count` workers all have tiles."""
    shape, size = plan.raster.georef.shape, plan.grid.tile_width
    if "size" in plan.step.job.tiles.model_fields_set or shape[0] * shape[1] < MIN_ADAPTED_PIXELS:
        return plan
    min_tile_count = MIN_TILES_PER_WORKER * worker_count
    while size > MIN_ADAPTED_TILE_SIZE and TileGrid.from_tile_size(shape, size).tile_count < min_tile_count:
        size //= 2
    return plan if size == plan.grid.tile_width else plan.with_tile_size(size)
