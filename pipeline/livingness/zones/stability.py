"""Stability: the spread of each zone's LR, rank and status over its members."""

from typing import NamedTuple

import numpy as np


class ZoneStability(NamedTuple):
    """The stability columns of the zone table. A float is NaN for a zone whose members are all empty."""

    LR_mean: np.ndarray
    LR_low: np.ndarray
    LR_high: np.ndarray
    scored_share: np.ndarray
    rank_low: np.ndarray
    rank_high: np.ndarray
    """Both ranks are also NaN for a partial zone."""
    status_varies: np.ndarray


def compute_ranks(LR: np.ndarray) -> np.ndarray:
    """Return the rank of each of `LR`, from 1 for the highest. Equal values share the best rank, and NaN has none."""
    return np.where(np.isnan(LR), np.nan, np.searchsorted(np.sort(-LR), -LR) + 1)


def compute_stability(member_LR: np.ndarray, is_partial: np.ndarray) -> ZoneStability:
    """Summarize the members of each zone.

    Parameters
    ----------
    member_LR
        By (offset, zone), with the unmoved zones first: 0 for a member that is not decomposable, NaN for an empty one.
    is_partial
        By zone. A partial zone is left out of every ranking.
    """
    member_counts = np.count_nonzero(~np.isnan(member_LR), axis=0)
    divisors = np.where(member_counts > 0, member_counts, np.nan)
    scored_share = np.count_nonzero(member_LR > 0, axis=0) / divisors
    ranks = np.array([compute_ranks(np.where(is_partial, np.nan, LR)) for LR in member_LR])
    return ZoneStability(
        LR_mean=np.nansum(member_LR, axis=0) / divisors,
        LR_low=np.fmin.reduce(member_LR),
        LR_high=np.fmax.reduce(member_LR),
        scored_share=scored_share,
        rank_low=np.fmin.reduce(ranks),
        rank_high=np.fmax.reduce(ranks),
        status_varies=(scored_share > 0) & ((scored_share < 1) | np.isnan(member_LR[0])),
    )
