"""Summary stage, on the driver: write a result's small arrays, then its metadata, and its root document last."""

from typing import Any

import numpy as np

from livingness.engine.plan import Plan
from livingness.engine.stages.survey import SurveyResult
from livingness.engine.stages.write_table import TableResult
from livingness.filesystem.directory import Directory
from livingness.job.paths import describe_job
from livingness.method.scores import Scores
from livingness.store import schema
from livingness.store.arrays import GroupSpec
from livingness.store.checksums import ChunkRecords, iter_chunk_names, read_chunk_records
from livingness.store.footprint import create_footprint_groups
from livingness.store.georeferencing import create_map_group
from livingness.store.metadata import extract_group, get_members
from livingness.store.ownership import OwnedFiles, list_root_arrays
from livingness.store.reader import read_root_document
from livingness.store.writer import build_root, commit_root, list_array_paths, write_metadata, write_values
from livingness.version import __version__
from livingness.zones.scores import RootScores
from livingness.zones.shares import sum_shares


def get_root_attributes(plan: Plan, directory: Directory) -> dict[str, Any]:
    """Return the attributes that the root of every store has: a single result, a step or a series."""
    job = describe_job(plan.step.job, directory.url)
    return {schema.FORMAT_KEY: schema.FORMAT_VERSION, "software": __version__, "job": job}


def create_result_groups(
    plan: Plan, survey: SurveyResult, scores: Scores, root_scores: RootScores, table: TableResult
) -> dict[str, GroupSpec]:
    """Return the groups of a result by name. The arrays that tasks write have no values in them."""
    output, georef, units = plan.step.job.output, plan.raster.georef, plan.raster.first_band.units
    cell_shares = sum_shares(table.cell_shares, georef.coarsen(output.cell).shape)
    groups = {
        "substructures": schema.create_substructure_group(scores.S or 0, georef, units),
        "levels": schema.create_level_group(scores.levels),
        "grid": schema.create_grid_group(georef, output.cell, cell_shares),
        "overview": schema.create_overview_group(georef, _merge_overviews(plan, survey), units),
    }
    groups |= create_footprint_groups(georef.shape, plan.raster.mosaic.windows, plan.raster.clip_shape)
    if output.pixels:
        groups["pixels"] = create_map_group(
            georef, schema.create_pixel_arrays(georef.shape, bool(plan.raster.composite))
        )
    if plan.zones:
        from livingness.zones.tables import create_zone_groups  # It imports Shapely, which only zones need.

        zone_shares = sum_shares(table.zone_shares, (plan.zone_count,))
        groups |= create_zone_groups(plan.zones, plan.raster, root_scores, zone_shares)
    return groups


def publish_result(
    plan: Plan, files: OwnedFiles, scores: Scores, groups: dict[str, GroupSpec], task_records: ChunkRecords
) -> None:
    """Write `groups` and commit the root. `task_records` are the records of the chunks that tasks wrote.

    If the result is being repaired, its analyses are retained. Raise `InputError` if an input file has changed.
    """
    directory = files.directory
    files.record_arrays(list_array_paths(groups))
    records = task_records | write_values(directory, groups)
    plan.check_files()
    attributes = get_root_attributes(plan, directory)
    attributes |= {"scores": scores.to_dict(), "identity": plan.identity, "georeference": plan.raster.georef.to_dict()}
    if plan.step.label:
        attributes[schema.STEP_KEY] = plan.step.label
    analysis_documents, analysis_records = _read_analyses(directory)
    documents = write_metadata(directory, groups) | analysis_documents
    commit_root(directory, build_root(attributes, documents, records | analysis_records))


def _read_analyses(directory: Directory) -> tuple[dict[str, dict[str, Any]], ChunkRecords]:
    """Return the group documents and chunk records of the analyses in `directory`, which have been verified."""
    root = read_root_document(directory)
    members = get_members(root or {})
    paths = [path for path in list_root_arrays(root) if path.partition("/")[0] not in schema.RESULT_GROUPS]
    documents = {name: extract_group(members, name) for name in {path.partition("/")[0] for path in paths}}
    names = [name for path in paths for name in iter_chunk_names(path, members[path])]
    return documents, read_chunk_records(directory, names)


def _merge_overviews(plan: Plan, survey: SurveyResult) -> np.ndarray:
    """Return the maximum physical value of each overview cell, or NaN for a cell with no valid pixel."""
    cell_size = schema.get_overview_cell_size(plan.raster.georef)
    maxima = np.full(plan.raster.georef.coarsen(cell_size).shape, -np.inf, np.float32)
    for tile, summary in survey.summaries.items():
        assert summary.overview is not None
        window, (height, width) = plan.grid.get_owned_window(tile), summary.overview.shape
        target = maxima[window.top // cell_size :, window.left // cell_size :][:height, :width]
        np.maximum(target, summary.overview, out=target)
    maxima[maxima == -np.inf] = np.nan
    return plan.raster.to_physical_sums(maxima)
