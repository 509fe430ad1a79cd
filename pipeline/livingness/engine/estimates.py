"""Upper bounds on a job's memory and disk. They allow for pure noise, which costs far more than night lights.

`python -m benchmarks.bounds` compares them with measurements.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from livingness.engine.context import MAX_PENDING_WRITES
from livingness.engine.stages import compositing, staging, write_pixels
from livingness.errors import InputError
from livingness.geo.rasterize import PolygonRasterizer
from livingness.job.model import Output
from livingness.method.exact_sum import get_sum_format
from livingness.method.regions import count_pixels
from livingness.sources.composite import COUNT_DTYPE
from livingness.sources.raster import Raster
from livingness.store.arrays import MAP_CHUNK_SIDE, TABLE_CHUNK_ROWS
from livingness.store.schema import SUBSTRUCTURE_COLUMNS, Shares, get_overview_cell_size
from livingness.tiles.grid import TileGrid
from livingness.tiles.pieces import MAX_ZONE_BATCH_PIXELS

if TYPE_CHECKING:
    from livingness.engine.plan import Plan
    from livingness.zones.loader import ZoneSet

PROCESS_BYTES = 400 << 20
"""Python with its libraries, and the compiler on a first run."""
TILE_BYTES_PER_PIXEL = 48
"""For each root that holds the pixel: the whole raster, and each zone."""
MOVED_BYTES_PER_PIXEL, BYTES_PER_MOVED_MEMBER = 8, 600
"""A moved member is split in a bounded batch, so only the runs of its mask and of its open pieces add up."""
TABLE_TASK_BYTES = 96 << 20
PIECE_BYTES, BYTES_PER_DIGIT, PIECES_PER_SEAM_PIXEL = 300, 16, 0.5
DRIVER_BYTES_PER_TILE, BYTES_PER_ZONE, DRIVER_BYTES_PER_CELL = 16 << 10, 5 << 10, 48
DRIVER_BYTES_PER_STEP, DRIVER_BYTES_PER_STEP_ZONE = 512 << 10, 2 << 10
SUBSTRUCTURES_PER_PIXEL = 0.2
"""White noise has up to 0.13, and high-pass filtered noise 0.18."""
SCRATCH_BYTES_PER_PIXEL = 28
LEVEL_COUNT = 10
LIVE_STRIP_COUNT = 2 * MAX_PENDING_WRITES + 2
"""A strip that is being saved is in memory both decoded and packed."""

BLOCK_BYTES = 4096
"""The allocation unit of a file system. Each file and directory can waste one."""
TABLE_ROW_BYTES, MAP_BYTES_PER_PIXEL, CELL_BYTES = 80, 3, 8
STORE_BYTES_PER_ZONE, STORE_BYTES_PER_VERTEX = 1 << 10, 16
STEP_BYTES, STEP_ZONE_GROUP_BYTES = 1 << 20, 1 << 20
"""The metadata, directories and smallest chunks of one result's arrays, and of its zones' arrays."""
MIN_OVERLAP_WINDOW_SIDE, MAX_OVERLAP_WINDOW_COUNT = 256, 1024


class ZoneOverlap(NamedTuple):
    """Upper bounds on the number of zones that hold a pixel, averaged over the raster and over the worst tile."""

    mean: float = 1
    worst_tile: float = 1
    moved_offset_count: int = 0
    """With `stability`, the zones hold each pixel this many more times."""


class ResourceEstimate(NamedTuple):
    """Upper bounds for one step. Memory is in bytes."""

    worker_memory: int
    """For a process that runs one task at a time."""
    driver_memory: int
    scratch_bytes: int
    scratch_files: int

    @property
    def step_memory(self) -> int:
        """The part of `driver_memory` that each concurrent step adds."""
        return self.driver_memory - PROCESS_BYTES

    def scale_to_steps(self, step_count: int) -> ResourceEstimate:
        """Return the bounds for `step_count` such steps that run concurrently."""
        driver_memory = PROCESS_BYTES + step_count * self.step_memory
        return ResourceEstimate(
            self.worker_memory, driver_memory, step_count * self.scratch_bytes, step_count * self.scratch_files
        )

    def compute_total_memory(self, thread_count: int, tile_count: int, pixel_count: int) -> int:
        """Return the bound in bytes for a run on one machine. A thread without a tile can still write the table."""
        tile_bytes = min(thread_count, tile_count) * (self.worker_memory - PROCESS_BYTES - TABLE_TASK_BYTES)
        table_bytes = min(thread_count, max(tile_count, _count_table_chunks(pixel_count))) * TABLE_TASK_BYTES
        return self.driver_memory + tile_bytes + table_bytes


def count_moved_members(plan: Plan) -> int:
    """Return the number of roots that `stability` adds to the zones of `plan`."""
    return plan.zones.members.member_count - plan.zone_count if plan.zones else 0


def measure_zone_overlap(zones: ZoneSet | None, grid: TileGrid) -> ZoneOverlap | None:
    """Count the pixels of polygon zones, in windows of whole tiles. No other kind of zone overlaps."""
    if zones is None:
        return None
    moved_offset_count = zones.members.offset_count - 1
    if not isinstance(zones.masks, PolygonRasterizer):
        return ZoneOverlap(moved_offset_count=moved_offset_count)
    tiles_per_side = max(
        MIN_OVERLAP_WINDOW_SIDE / grid.tile_width, math.sqrt(grid.tile_count / MAX_OVERLAP_WINDOW_COUNT)
    )
    windows = TileGrid.from_tile_size((grid.height, grid.width), grid.tile_width * math.ceil(tiles_per_side))
    counts = [
        count_pixels(zones.masks.rasterize_window(windows.get_padded_window(index))[1].runs)
        for index in range(windows.tile_count)
    ]
    worst_tile = min(max(counts) / grid.get_padded_window(0).area, len(zones.names))
    return ZoneOverlap(max(1, sum(counts) / (grid.height * grid.width)), max(1, worst_tile), moved_offset_count)


def estimate_resources(
    raster: Raster,
    grid: TileGrid,
    zone_count: int = 0,
    cell_count: int = 0,
    overlap: ZoneOverlap | None = None,
    moved_count: int = 0,
) -> ResourceEstimate:
    """Return the bounds, in bytes, of one step. Without `overlap`, the zones are assumed to be disjoint.

    `moved_count` is the number of members that `stability` adds to the zones.
    """
    overlap = overlap or (ZoneOverlap() if zone_count else ZoneOverlap(0, 0))
    pixel_count, itemsize = grid.height * grid.width, raster.dtype.itemsize
    digit_bytes = BYTES_PER_DIGIT * get_sum_format(raster.dtype).digit_count
    zone_bytes = zone_count * BYTES_PER_ZONE + moved_count * (BYTES_PER_MOVED_MEMBER + 2 * digit_bytes)
    moved_bytes = overlap.moved_offset_count * MOVED_BYTES_PER_PIXEL
    task_bytes = grid.get_padded_window(0).area * (2 * itemsize + (1 + overlap.worst_tile) * TILE_BYTES_PER_PIXEL)
    task_bytes += grid.get_padded_window(0).area * overlap.worst_tile * moved_bytes
    task_bytes += bool(moved_bytes) * MAX_ZONE_BATCH_PIXELS * TILE_BYTES_PER_PIXEL
    roots_per_pixel = 1 + overlap.mean * (1 + overlap.moved_offset_count)
    seam_bytes = roots_per_pixel * grid.seam_length * PIECES_PER_SEAM_PIXEL * (PIECE_BYTES + digit_bytes)
    staging_grid = staging.create_staging_grid(raster, grid)
    strip_bytes = staging_grid.tile_height * grid.width * LIVE_STRIP_COUNT * (itemsize + 1) if staging_grid else 0
    part_count = write_pixels.create_block_grid(grid).tile_count + _count_table_chunks(pixel_count)
    file_count = grid.tile_count * (LEVEL_COUNT + 3) + part_count + (staging_grid.row_count if staging_grid else 0) + 4
    scratch_bytes = pixel_count * ((1 + overlap.mean) * SCRATCH_BYTES_PER_PIXEL + (itemsize if staging_grid else 0))
    scratch_bytes += pixel_count * overlap.mean * moved_bytes
    if raster.composite:
        composite_bytes, composite_file_count = compositing.estimate_composite_scratch(raster, grid)
        scratch_bytes, file_count = scratch_bytes + composite_bytes, file_count + composite_file_count
    driver_bytes = (
        seam_bytes + grid.tile_count * DRIVER_BYTES_PER_TILE + zone_bytes + cell_count * DRIVER_BYTES_PER_CELL
    )
    return ResourceEstimate(
        worker_memory=int(PROCESS_BYTES + TABLE_TASK_BYTES + max(task_bytes, strip_bytes)),
        driver_memory=int(PROCESS_BYTES + driver_bytes),
        scratch_bytes=int(scratch_bytes + seam_bytes + zone_bytes + file_count * BLOCK_BYTES),
        scratch_files=file_count,
    )


def estimate_series_memory(zone_counts: list[int]) -> int:
    """Return the bytes that the driver needs to hold every step's metadata and zone table, given each zone count."""
    return len(zone_counts) * (DRIVER_BYTES_PER_STEP + max(zone_counts) * DRIVER_BYTES_PER_STEP_ZONE)


def estimate_store_bytes(raster: Raster, output: Output, zones: ZoneSet | None) -> int:
    """Return the bound on the disk space of one finished step, in whole file system blocks."""
    georef = raster.georef
    pixel_count = georef.height * georef.width
    byte_count = STEP_BYTES + pixel_count * SUBSTRUCTURES_PER_PIXEL * TABLE_ROW_BYTES
    byte_count += _count_table_chunks(pixel_count) * len(SUBSTRUCTURE_COLUMNS) * BLOCK_BYTES
    byte_count += _estimate_map_bytes(georef.coarsen(get_overview_cell_size(georef)).shape, CELL_BYTES, 1)
    share_count = len(Shares._fields)
    byte_count += _estimate_map_bytes(georef.coarsen(output.cell).shape, share_count * CELL_BYTES, share_count)
    if output.pixels:
        byte_count += _estimate_map_bytes(georef.shape, MAP_BYTES_PER_PIXEL, 2)
        byte_count += _estimate_map_bytes(georef.shape, COUNT_DTYPE.itemsize, 1) if raster.composite else 0
    if zones:
        byte_count += (
            STEP_ZONE_GROUP_BYTES + len(zones.names) * STORE_BYTES_PER_ZONE + len("".join(zones.names).encode())
        )
    if zones and zones.shapes:
        import shapely

        byte_count += shapely.get_num_coordinates(zones.shapes.shapes).sum() * STORE_BYTES_PER_VERTEX
    return int(byte_count)


def _count_table_chunks(pixel_count: int) -> int:
    return math.ceil(pixel_count * SUBSTRUCTURES_PER_PIXEL / TABLE_CHUNK_ROWS)


def _estimate_map_bytes(shape: tuple[int, int], bytes_per_cell: int, array_count: int) -> int:
    """Return the bound for a group of maps with coordinates. A chunk is a file, and a chunk row a directory."""
    chunks = TileGrid.from_tile_size(shape, MAP_CHUNK_SIDE)
    block_count = array_count * (chunks.tile_count + chunks.row_count)
    return math.prod(shape) * bytes_per_cell + sum(shape) * CELL_BYTES + block_count * BLOCK_BYTES


def validate_driver_memory(raster: Raster, grid: TileGrid, zone_count: int = 0, moved_count: int = 0) -> None:
    """Raise `InputError` if stitching the tiles of `grid` may need more memory than this machine has."""
    required_bytes = estimate_resources(raster, grid, zone_count, moved_count=moved_count).driver_memory
    if required_bytes > 1 << 30:  # Below this, the slow import is skipped: every machine has enough.
        from distributed.system import MEMORY_LIMIT

        if required_bytes > MEMORY_LIMIT:
            stability_remedy = ", or a smaller stability.shift" if moved_count else ""
            raise InputError(
                f"Stitching {grid.tile_count:,} tiles may need {required_bytes / 2**30:.1f} GiB, and this machine "
                f"allows {MEMORY_LIMIT / 2**30:.1f} GiB. Choose a larger tiles.size, which makes fewer seams"
                f"{stability_remedy}."
            )
