"""The scores of every root, computed on the driver from the survey and the finished stitcher."""

from fractions import Fraction
from typing import Any

import numpy as np

from livingness.engine.stages.survey import SurveyResult
from livingness.method.exact_sum import compute_exact_mean
from livingness.method.scores import INTEGER_SCORE_NAMES, Scores, create_level_table
from livingness.sources.raster import Raster
from livingness.tiles.stitch import Stitcher
from livingness.zones.scores import RootScores


def compute_root_scores(raster: Raster, survey: SurveyResult, stitcher: Stitcher) -> RootScores:
    """Return the scores of the whole raster, at index 0, and of each member of the zones."""
    levels, root_result = stitcher.compute_level_tables(), stitcher.results[0]
    D, I = levels.D.sum(axis=1), np.count_nonzero(levels.D, axis=1)
    LR, light_sums = levels.LR.sum(axis=1), stitcher.levels[0].light_sums
    is_empty, divisor_areas = survey.areas == 0, np.maximum(survey.areas, 1)

    def mask_empty(column: np.ndarray) -> np.ndarray:
        return np.where(is_empty, np.nan, column)

    return RootScores(
        status=np.where(is_empty, "empty", np.where(D > 0, "scored", "not_decomposable")),
        S=mask_empty(levels.S.sum(axis=1)),
        D=mask_empty(D),
        I=mask_empty(I),
        LR=mask_empty(LR),
        V=mask_empty(D * I),
        L=mask_empty(root_result.child_counts * root_result.hierarchies),
        small_share=levels.small_LR.sum(axis=1) / np.where(LR > 0, LR, np.nan),
        mean=mask_empty(raster.to_physical_sums(light_sums / divisor_areas)),
        children=mask_empty(root_result.child_counts),
        hierarchy=mask_empty(root_result.hierarchies),
        head_share=mask_empty(root_result.first_head_counts / np.maximum(root_result.child_counts, 1)),
        figure_share=mask_empty(root_result.figure_areas / divisor_areas),
        light_sum=mask_empty(raster.to_physical_sums(light_sums, survey.areas)),
        valid_pixels=survey.areas,
        valid_area=survey.ground_areas,
        levels=levels,
        fixed_threshold=stitcher.options.root_threshold,
    )


def compute_raster_scores(raster: Raster, survey: SurveyResult, stitcher: Stitcher) -> Scores:
    """Return the scores of the whole raster."""
    return extract_raster_scores(raster, survey, compute_root_scores(raster, survey, stitcher))


def extract_raster_scores(raster: Raster, survey: SurveyResult, roots: RootScores) -> Scores:
    """Return root 0 of `roots`, with its exact mean and its value range."""
    valid_area = None if np.isnan(roots.valid_area[0]) else roots.valid_area[0].item()
    if not (valid_pixels := int(roots.valid_pixels[0])):
        return Scores("empty", valid_area=valid_area)
    counts: dict[str, Any] = {name: int(getattr(roots, name)[0]) for name in INTEGER_SCORE_NAMES}
    levels = roots.levels
    level_rows = zip(
        levels.D[0].tolist(), levels.S[0].tolist(), levels.LR[0].tolist(), levels.small_LR[0].tolist(), strict=True
    )
    ranges = np.array([summary.value_range for summary in survey.summaries.values()])
    return Scores(
        status=roots.status[0].item(),
        **counts,
        levels=create_level_table([row for row in level_rows if row[0]]),
        mean=raster.to_physical(compute_exact_mean(survey.digits[0], valid_pixels, raster.dtype)),
        head_share=roots.head_share[0].item(),
        figure_share=roots.figure_share[0].item(),
        valid_pixels=valid_pixels,
        valid_area=valid_area,
        minimum=raster.to_physical(Fraction(ranges[:, 0].min().item())),
        maximum=raster.to_physical(Fraction(ranges[:, 1].max().item())),
        small_share=roots.small_share[0].item() if counts["LR"] else None,
        fixed_threshold=roots.fixed_threshold,
    )
