"""The plan of a job step: its opened raster, tile grid, zones and input identity. Planning runs no task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from livingness import limits
from livingness.engine.checkpoints import CHECKPOINT_FORMAT
from livingness.engine.identity import Identity, compute_fingerprint, compute_identity
from livingness.errors import InputError
from livingness.filesystem.identity import FileIdentity, check_unchanged, identify_file, map_files
from livingness.job.model import Method
from livingness.job.series import JobLike, Step, expand_series
from livingness.method.recursion import MethodOptions
from livingness.sources.raster import Raster, list_input_dates, open_files
from livingness.sources.root_threshold import to_stored_threshold
from livingness.sources.selector import TimeAxisError
from livingness.sources.tokens import get_token
from livingness.tiles.grid import TileGrid
from livingness.zones.identity import identify_zone_files

if TYPE_CHECKING:
    from livingness.zones.loader import ZoneSet


def create_method_options(method: Method) -> MethodOptions:
    """Return the kernels' options for a job's `method` section."""
    return MethodOptions(
        is_dark=method.figure == "dark",
        connects_diagonals=method.connectivity == 8,
        uses_sqrt_area=method.size == "sqrt_area",
        checks_each_break=method.breaks == "each",
        root_threshold=method.root_threshold,
    )


def create_tile_grid(raster: Raster, size: int) -> TileGrid:
    """Return the tiles of `raster` with a side of `size` pixels. Raise `InputError` if there are too many."""
    grid = TileGrid.from_tile_size(raster.georef.shape, size)
    if grid.tile_count > limits.MAX_TILES:
        raise InputError(
            f"tiles.size: {size} makes {grid.tile_count:,} tiles, and the limit is {limits.MAX_TILES:,}. "
            "Choose a larger size."
        )
    return grid


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that a run of one step needs. The file dicts are keyed by URL."""

    step: Step
    raster: Raster
    grid: TileGrid
    raster_files: dict[str, FileIdentity]
    zone_files: dict[str, FileIdentity]

    @classmethod
    def from_step(cls, step: Step, raster: Raster | None = None) -> Plan:
        """Plan `step` on `raster`, or by default on its job's input. Raise `InputError` if that exceeds a limit."""
        job = step.job
        raster = raster or open_files(job.input)
        to_stored_threshold(raster.first_band, job.method.root_threshold)  # Raises if it is out of range.
        cell_count = TileGrid.from_tile_size(raster.georef.shape, job.output.cell).tile_count
        if cell_count > limits.MAX_GRID_CELLS:
            raise InputError(
                f"output.cell: {job.output.cell} makes a score grid of {cell_count:,} cells, and the limit is "
                f"{limits.MAX_GRID_CELLS:,}. Choose a larger cell."
            )
        grid, zone_files = create_tile_grid(raster, job.tiles.size), identify_zone_files(job.zones) if job.zones else {}
        return cls(step, raster, grid, map_files(identify_file, raster.files), zone_files)

    def with_tile_size(self, size: int) -> Plan:
        """Return a copy whose tiles have a side of `size` pixels."""
        job = self.step.job
        job = job.model_copy(update={"tiles": job.tiles.model_copy(update={"size": size})})
        return replace(self, step=replace(self.step, job=job), grid=create_tile_grid(self.raster, size))

    @cached_property
    def zones(self) -> ZoneSet | None:
        """The job's zones on this raster, loaded on first use."""
        if self.step.job.zones is None:
            return None
        from livingness.zones.loader import load_zones

        shift = self.step.job.stability.shift if self.step.job.stability else None
        digests = (*_get_digests(self.zone_files), *(get_token(each) for _, each in self.step.job.zones.iter_objects()))
        return load_zones(self.step.job.zones, self.raster, digests, shift)

    @property
    def zone_count(self) -> int:
        return len(self.zones.names) if self.zones else 0

    @property
    def files(self) -> dict[str, FileIdentity]:
        """By URL, every file that the result depends on, as it was when the job was planned."""
        return self.raster_files | self.zone_files

    @cached_property
    def identity(self) -> Identity:
        return compute_identity(self.step.job, self.raster, self.files)

    @cached_property
    def fingerprint(self) -> str:
        """The name of the scratch directory, so that no other job's checkpoints are reused."""
        return compute_fingerprint(self.identity, self.step.label, self.grid.tile_width, CHECKPOINT_FORMAT)

    def check_files(self) -> None:
        """Raise `InputChangedError` if a file has changed since the job was planned."""
        zones = self.step.job.zones
        files = self.files
        if zones and zones.store and _get_digests(identify_zone_files(zones)) == _get_digests(self.zone_files):
            files = self.raster_files  # An analysis rewrites the metadata of the store, but not its substructures.
        check_unchanged({url: file.status for url, file in files.items()})


def _get_digests(files: dict[str, FileIdentity]) -> tuple[str, ...]:
    return tuple(file.digest for file in files.values())


def create_plans(job: JobLike) -> list[Plan]:
    """Return a plan for each step of `job`, a YAML file's path or a dict. Raise `InputError` if it is invalid."""
    try:
        return [Plan.from_step(step) for step in expand_series(job, list_input_dates)]
    except TimeAxisError as error:  # Only a job has `series`, so the readers do not recommend it.
        raise InputError(f"{error} Or score each with series: {{time: all}}.") from None
