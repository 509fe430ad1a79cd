"""Runs the stages that turn a finished stitcher into a published result."""

from livingness import limits
from livingness.engine.plan import Plan
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.gather import run_gather
from livingness.engine.stages.numbering import run_numbering
from livingness.engine.stages.root_scores import compute_root_scores, extract_raster_scores
from livingness.engine.stages.survey import SurveyResult
from livingness.engine.stages.write_pixels import run_write_pixels
from livingness.engine.stages.write_summary import create_result_groups, publish_result
from livingness.engine.stages.write_table import run_write_table
from livingness.errors import InputError
from livingness.store.ownership import OwnedFiles
from livingness.tiles.grid import TileGrid
from livingness.tiles.stitch import Stitcher


def write_result(plan: Plan, runner: StageRunner, survey: SurveyResult, stitcher: Stitcher, files: OwnedFiles) -> None:
    """Write the step of `plan` to the directory of `files`, and publish it.

    Raises
    ------
    InputError
        If there are more substructures than ids, or if an input file has changed since it was planned.
    """
    output = plan.step.job.output
    root_scores = compute_root_scores(plan.raster, survey, stitcher)
    scores = extract_raster_scores(plan.raster, survey, root_scores)
    substructure_count = scores.S or 0
    if substructure_count > limits.MAX_SUBSTRUCTURES:
        raise InputError(
            f"{substructure_count:,} substructures are more than a store can number: the limit is "
            f"{limits.MAX_SUBSTRUCTURES:,}. Set input.floor, or use score."
        )
    gather_summaries = run_gather(runner, survey, stitcher)
    chunk_tiles = run_numbering(runner.context, stitcher, gather_summaries)
    pixel_records = run_write_pixels(runner, survey, gather_summaries) if output.pixels else {}
    cells = TileGrid.from_tile_size(plan.raster.georef.shape, output.cell)
    table = run_write_table(runner, chunk_tiles, substructure_count, cells)
    groups = create_result_groups(plan, survey, scores, root_scores, table)
    publish_result(plan, files, scores, groups, pixel_records | table.records)
