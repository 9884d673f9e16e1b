"""Do two conditions differ in a fraction? Replicates are the unit, so depth alone makes nothing significant.

On the arcsine scale a sample's variance is that of its reads, 1 / 4n, plus that between replicates. The
second is estimated from all sites together, and each site's own scatter scales it, as in a moderated t test.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

# The weight of the other sites against a site's own replicates, in degrees of freedom.
_PRIOR_FREEDOM = 6
# Beyond a standard deviation of 1, the scale (0 to π/2) has no room.
_MAX_REPLICATE_VARIANCE = 1.0


class Differences(NamedTuple):
    """One entry per site; NaN where a condition has no sample. `low` and `high` bound second − first.

    Where no site has replicates, `replicate_sd` is NaN and the test knows only the sampling of reads.
    """

    first: np.ndarray
    second: np.ndarray
    difference: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray
    replicate_sd: float


class Means(NamedTuple):
    """Each condition's mean per site, its standard error, and the degrees of freedom of their t test."""

    first: np.ndarray
    second: np.ndarray
    first_sd: np.ndarray
    second_sd: np.ndarray
    freedom: np.ndarray
    replicate_sd: float


class _Condition(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    scatter: np.ndarray
    freedom: np.ndarray


def compare_fractions(values: ArrayLike, effective_reads: ArrayLike, in_second: ArrayLike) -> Differences:
    """`values` and `effective_reads` are [site, sample], as `mixture` gives them; NaN is not covered."""
    fractions = np.asarray(values, float)
    reads = np.where(np.isnan(fractions), 0, np.nan_to_num(np.asarray(effective_reads, float)))
    with np.errstate(divide="ignore"):
        angles, variances = np.arcsin(np.sqrt(np.nan_to_num(fractions))), 0.25 / reads
    means = compare_means(angles, variances, in_second, limits=(0, np.pi / 2))
    spread = np.hypot(means.first_sd, means.second_sd)
    p_value = 2 * stdtr(means.freedom, -np.abs(means.second - means.first) / spread)

    reach = stdtrit(means.freedom, 0.975) * np.array([[0], [-1], [1]])
    one, one_low, one_high = np.sin(np.clip(means.first + reach * means.first_sd, 0, np.pi / 2)) ** 2
    two, two_low, two_high = np.sin(np.clip(means.second + reach * means.second_sd, 0, np.pi / 2)) ** 2
    low = two - one - np.hypot(two - two_low, one_high - one)
    high = two - one + np.hypot(two_high - two, one - one_low)
    return Differences(one, two, two - one, low, high, p_value, means.replicate_sd)


def compare_means(
    values: np.ndarray,
    variances: np.ndarray,
    in_second: ArrayLike,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Means:
    """On any scale where replicates vary alike at all sites. An infinite sampling variance is not covered."""
    second_mask = np.asarray(in_second, bool)

    def conditions(replicate_variance: float) -> list[_Condition]:
        weights = 1 / (variances + replicate_variance)
        return [_summarise(values[:, mask], weights[:, mask], limits) for mask in (~second_mask, second_mask)]

    freedom = np.sum([condition.freedom for condition in conditions(0)], axis=0)
    below, above = 0.0, _MAX_REPLICATE_VARIANCE
    for _ in range(24):  # the variance at which the scatter is what its degrees of freedom predict
        middle = ((np.sqrt(below) + np.sqrt(above)) / 2) ** 2
        too_small = sum(condition.scatter.sum() for condition in conditions(middle)) > freedom.sum()
        below, above = (middle, above) if too_small else (below, middle)
    first, second = conditions(below)

    prior_freedom = np.minimum(_PRIOR_FREEDOM, freedom.sum() - freedom)
    total_freedom = prior_freedom + freedom
    scale = (prior_freedom + first.scatter + second.scatter) / np.maximum(total_freedom, 1)
    # Replicates that agree by luck cannot beat the sampling of their reads.
    first_sd, second_sd = (
        np.sqrt(np.maximum(scale * condition.variance, sampling.variance))
        for condition, sampling in zip((first, second), conditions(0), strict=True)
    )
    total_freedom = np.where(total_freedom > 0, total_freedom, np.inf)
    replicate_sd = np.sqrt(below) if freedom.any() else np.nan
    return Means(first.mean, second.mean, first_sd, second_sd, total_freedom, replicate_sd)


def _summarise(values: np.ndarray, weights: np.ndarray, limits: tuple[float, float]) -> _Condition:
    total = np.where(weights.any(axis=1), weights.sum(axis=1), np.nan)
    mean = (weights * values).sum(axis=1) / total
    scatter = np.nansum(weights * (values - mean[:, None]) ** 2, axis=1)
    # Replicates that all lie at a limit of the scale say nothing of how replicates vary.
    inside = (mean > limits[0] + 1e-9) & (mean < limits[1] - 1e-9)
    return _Condition(mean, 1 / total, scatter, np.where(inside, (weights > 0).sum(axis=1) - 1, 0))
