"""The discrete power law of Clauset, Shalizi and Newman (2009), fitted to an array of positive integers.

All functions work on the histogram of the sample, so their cost depends on its number of distinct values.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from livingness.errors import InputError
from livingness.jit.decorators import helper, kernel

MIN_SAMPLE_SIZE = 50
"""Below this size, the estimate of `alpha` is biased and the test has little power."""
MIN_TAIL_COUNT = 10
MIN_ALPHA, MAX_ALPHA = 1.01, 20.0
MIN_TABULATED_VALUE = 64
"""Larger values are drawn from a rounded Pareto distribution, whose relative error is of order 1 / value²."""
MAX_BATCH_ELEMENTS = 1 << 19
MAX_LOGNORMAL_SIGMA = 30.0
"""As sigma grows, a lognormal's tail tends to a power law."""


class PowerLawFit(NamedTuple):
    """The model `P(x) ∝ x ** -alpha` for `x >= xmin`.

    Attributes
    ----------
    alpha, alpha_error : float
        The maximum likelihood estimate, and its standard error for a known `xmin`.
    xmin : int
        The lower bound that minimizes `ks_distance`.
    tail_count : int
        The number of values from `xmin`.
    zipf_exponent : float
        `1 / (alpha - 1)`, the slope of the rank-size plot.
    ks_distance : float
        The Kolmogorov-Smirnov distance between the tail and the model.
    p_value : float
        The fraction of bootstrap samples that fit at least as badly, or NaN without any. Below 0.1, reject the model.
    lognormal_ratio, lognormal_p_value : float
        Vuong's normalized log-likelihood ratio, which is negative if a lognormal fits the tail better, and the
        two-sided probability of so large a ratio if both fit equally well.
    """

    alpha: float
    alpha_error: float
    xmin: int
    tail_count: int
    zipf_exponent: float
    ks_distance: float
    p_value: float
    lognormal_ratio: float
    lognormal_p_value: float


def fit_power_law(values: ArrayLike, *, samples: int = 1000, seed: int = 0) -> PowerLawFit | None:
    """Fit a discrete power law to the tail of `values`.

    Parameters
    ----------
    values : array_like
        Positive integers.
    samples : int
        The number of bootstrap samples, for each of which `xmin` and `alpha` are fitted again.
    seed : int
        The same values, `samples` and seed give the same `p_value`.

    Returns
    -------
    PowerLawFit or None
        None for fewer than 50 values, or if all are equal.

    Raises
    ------
    InputError
        If a value is not a positive integer, or `samples` or `seed` is negative.
    """
    validate_bootstrap(samples, seed)
    distinct, counts = np.unique(np.asarray(values, float), return_counts=True)
    if not (is_valid := np.isfinite(distinct) & (distinct >= 1) & (distinct == np.floor(distinct))).all():
        raise InputError(f"values: a discrete power law takes positive integers, not {distinct[~is_valid][0]:g}.")
    if counts.sum() < MIN_SAMPLE_SIZE or len(distinct) < 2:
        return None
    start, alpha, distance = _select_xmin(distinct, counts)
    tail, tail_counts = distinct[start:], counts[start:]
    step = 1e-3 * (alpha - 1)
    variance = np.diff(np.log(special.zeta(alpha + np.array([-step, 0, step]), tail[0])), 2)[0] / step**2
    ratio = _compare_with_lognormal(tail, tail_counts, alpha)
    return PowerLawFit(
        alpha=alpha,
        alpha_error=float((tail_counts.sum() * variance) ** -0.5),
        xmin=int(tail[0]),
        tail_count=int(tail_counts.sum()),
        zipf_exponent=1 / (alpha - 1),
        ks_distance=distance,
        p_value=_compute_p_value(distinct, counts, start, alpha, distance, samples, seed) if samples else math.nan,
        lognormal_ratio=ratio,
        lognormal_p_value=float(special.erfc(abs(ratio) / math.sqrt(2))),
    )


def validate_bootstrap(samples: int, seed: int) -> None:
    """Raise `InputError` unless `samples` and `seed` are in range."""
    if not 0 <= samples <= 1_000_000:
        raise InputError(f"samples: it should be from 0 to 1,000,000, but is {samples}.")
    if seed < 0:
        raise InputError(f"seed: it should be at least 0, but is {seed}.")


def _compute_p_value(
    values: np.ndarray, counts: np.ndarray, start: int, alpha: float, distance: float, samples: int, seed: int
) -> float:
    """Run the semiparametric bootstrap: the values below `values[start]` are resampled, and the tail is the model's.

    The counts of the frequent values are one multinomial draw. Only the values from `limit` are drawn individually.
    """
    rng, xmin, size, tail_count = np.random.default_rng(seed), values[start], counts.sum(), counts[start:].sum()
    # Near this value, one occurrence of each integer is expected.
    limit = max(xmin, MIN_TABULATED_VALUE, math.ceil(xmin * (tail_count / xmin) ** (1 / alpha)))
    tabulated = np.arange(xmin, limit)
    tail_probabilities = np.append(tabulated**-alpha, special.zeta(alpha, limit)) / special.zeta(alpha, xmin)
    probabilities = np.append(counts[:start], tail_count * tail_probabilities)
    batch_size = max(1, int(MAX_BATCH_ELEMENTS / (len(probabilities) + probabilities[-1])))
    frequent_values, worse_count = np.append(values[:start], tabulated), 0
    for first in range(0, samples, batch_size):
        histograms = rng.multinomial(size, probabilities / probabilities.sum(), min(batch_size, samples - first))
        rare_counts = histograms[:, -1]
        exponents = rng.exponential(1 / (alpha - 1), (len(histograms), rare_counts.max())).clip(max=600)
        is_drawn = np.arange(rare_counts.max()) < rare_counts[:, None]
        rare_values = np.sort(np.where(is_drawn, np.floor((limit - 0.5) * np.exp(exponents) + 0.5), np.inf))
        capacity = len(frequent_values) + rare_values.shape[1]
        scratch = np.empty(capacity), np.empty(capacity, np.int64)
        worse_count += _count_worse_fits(frequent_values, histograms, rare_values, distance, *scratch)
    return worse_count / samples


def _compare_with_lognormal(values: np.ndarray, counts: np.ndarray, alpha: float) -> float:
    """Return Vuong's statistic against the best lognormal that is rounded to integers and truncated at `values[0]`."""
    size, logs = counts.sum(), np.log((values + np.array([[-0.5], [0.5]])) / (values[0] - 0.5))

    def compute_log_probabilities(parameters: np.ndarray) -> np.ndarray:
        """The parameters are log(sigma), and the log density's slope at the bound, which is finite for any sigma."""
        sigma = math.exp(parameters[0])
        lower, upper = special.log_ndtr(-logs / sigma - parameters[1] * sigma)
        return lower + np.log(np.maximum(-np.expm1(upper - lower), 1e-300)) - lower[0]

    solution = optimize.minimize(
        lambda parameters: -(counts @ compute_log_probabilities(parameters)),
        [0.0, alpha - 1],
        method="Nelder-Mead",
        bounds=[(-5, math.log(MAX_LOGNORMAL_SIGMA)), (None, None)],
        options={"initial_simplex": np.array([[0, 0], [1, 0], [0, -0.5]]) + np.array([0, alpha - 1]), "xatol": 1e-3},
    )
    differences = (
        -alpha * np.log(values) - np.log(special.zeta(alpha, values[0])) - compute_log_probabilities(solution.x)
    )
    mean = counts @ differences / size
    deviation = math.sqrt(counts @ (differences - mean) ** 2 / size)
    return float(math.sqrt(size) * mean / deviation) if deviation else 0.0


@helper
def _compute_scaled_zeta(alpha: float, start: float) -> float:
    """Return the sum of `(x / start) ** -alpha` over x = start, start + 1, ..., by the Euler-Maclaurin formula."""
    total, x, term = 0.0, start, 1.0
    while x < 2 * alpha + 10:
        total += term
        x += 1
        term = (x / start) ** -alpha
    series = 1 - (alpha + 3) * (alpha + 4) / (42 * x * x)
    series = alpha / (12 * x) * (1 - (alpha + 1) * (alpha + 2) / (60 * x * x) * series)
    return total + term * (x / (alpha - 1) + 0.5 + series)


@helper
def _estimate_alpha(xmin: float, mean_log: float) -> float:
    """Maximize the likelihood, which is concave, by Newton's method. `mean_log` is the mean of `log(x / xmin)`."""
    alpha = min(max(1 + 1 / (mean_log - math.log1p(-0.5 / xmin)), MIN_ALPHA), MAX_ALPHA)
    for _ in range(50):
        step = 1e-3 * (alpha - 1)
        below = math.log(_compute_scaled_zeta(alpha - step, xmin))
        center = math.log(_compute_scaled_zeta(alpha, xmin))
        above = math.log(_compute_scaled_zeta(alpha + step, xmin))
        slope, curvature = (above - below) / (2 * step), (above - 2 * center + below) / step**2
        previous = alpha
        alpha = min(max(alpha - (slope + mean_log) / max(curvature, 1e-12), MIN_ALPHA), MAX_ALPHA)
        if abs(alpha - previous) < 1e-4 * (alpha - 1):
            break
    return alpha


@helper
def _scan_candidates(
    values: np.ndarray, counts: np.ndarray, length: int, max_distance: float, accept_first: bool
) -> tuple[int, float, float]:
    """Return the index of xmin, alpha and the distance of the best fit below `max_distance`, or the index -1.

    Invariant: `tail_count` and `log_sum` describe `values[start:length]`, and no larger xmin is closer than
    `best_distance`, so a candidate is abandoned as soon as it exceeds that.
    """
    best_start, best_alpha, best_distance = -1, 0.0, max_distance
    tail_count, log_sum = counts[length - 1], counts[length - 1] * math.log(values[length - 1])
    for start in range(length - 2, -1, -1):
        xmin = values[start]
        tail_count += counts[start]
        log_sum += counts[start] * math.log(xmin)
        if tail_count < MIN_TAIL_COUNT:
            continue
        alpha = _estimate_alpha(xmin, log_sum / tail_count - math.log(xmin))
        normalization, remaining_count, distance = _compute_scaled_zeta(alpha, xmin), tail_count, 0.0
        for index in range(start, length):
            # The two distribution functions differ most at a value, or just after it.
            probability = (values[index] / xmin) ** -alpha / normalization
            survival = probability * _compute_scaled_zeta(alpha, values[index])
            distance = max(distance, abs(survival - remaining_count / tail_count))
            remaining_count -= counts[index]
            distance = max(distance, abs(survival - probability - remaining_count / tail_count))
            if distance >= best_distance:
                break
        if distance < best_distance:
            best_start, best_alpha, best_distance = start, alpha, distance
            if accept_first:
                break
    return best_start, best_alpha, best_distance


@kernel
def _select_xmin(values: np.ndarray, counts: np.ndarray) -> tuple[int, float, float]:
    """Return `_scan_candidates` of the histogram of the ascending `values`."""
    return _scan_candidates(values, counts, len(values), math.inf, False)


@kernel
def _count_worse_fits(
    frequent_values: np.ndarray,
    histograms: np.ndarray,
    rare_values: np.ndarray,
    distance: float,
    values: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Count the samples that have no fit closer than `distance`.

    A row of `histograms` has the count of each of `frequent_values`, and then the length of that row of `rare_values`.
    Invariant: `values[:length]` are the sample's distinct values so far, ascending, and `counts` their counts.
    """
    worse_count = 0
    for sample in range(len(histograms)):
        length = 0
        for index in range(len(frequent_values)):
            if histograms[sample, index]:
                values[length], counts[length] = frequent_values[index], histograms[sample, index]
                length += 1
        for index in range(histograms[sample, len(frequent_values)]):
            if length == 0 or values[length - 1] != rare_values[sample, index]:
                values[length], counts[length] = rare_values[sample, index], 0
                length += 1
            counts[length - 1] += 1
        worse_count += _scan_candidates(values, counts, length, distance, True)[0] < 0
    return worse_count
