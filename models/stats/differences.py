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


class _Condition(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    scatter: np.ndarray
    freedom: np.ndarray


def compare_fractions(values: ArrayLike, effective_reads: ArrayLike, in_second: ArrayLike) -> Differences:
    """`values` and `effective_reads` are [site, sample], as `mixture` gives them; NaN is not covered."""
    fractions, second_mask = np.asarray(values, float), np.asarray(in_second, bool)
    reads = np.where(np.isnan(fractions), 0, np.nan_to_num(np.asarray(effective_reads, float)))
    angles = np.arcsin(np.sqrt(np.nan_to_num(fractions)))

    def conditions(replicate_variance: float) -> list[_Condition]:
        weights = 4 * reads / (1 + 4 * reads * replicate_variance)
        return [_summarise(angles[:, mask], weights[:, mask]) for mask in (~second_mask, second_mask)]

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
    p_value = 2 * stdtr(total_freedom, -np.abs(second.mean - first.mean) / np.hypot(first_sd, second_sd))

    reach = stdtrit(total_freedom, 0.975) * np.array([[0], [-1], [1]])
    one, one_low, one_high = np.sin(np.clip(first.mean + reach * first_sd, 0, np.pi / 2)) ** 2
    two, two_low, two_high = np.sin(np.clip(second.mean + reach * second_sd, 0, np.pi / 2)) ** 2
    low = two - one - np.hypot(two - two_low, one_high - one)
    high = two - one + np.hypot(two_high - two, one - one_low)
    return Differences(one, two, two - one, low, high, p_value, np.sqrt(below) if freedom.any() else np.nan)


def _summarise(angles: np.ndarray, weights: np.ndarray) -> _Condition:
    total = np.where(weights.any(axis=1), weights.sum(axis=1), np.nan)
    mean = (weights * angles).sum(axis=1) / total
    scatter = np.nansum(weights * (angles - mean[:, None]) ** 2, axis=1)
    # Replicates that all read 0, or all 1, say nothing of how replicates vary.
    inside = (mean > 1e-9) & (mean < np.pi / 2 - 1e-9)
    return _Condition(mean, 1 / total, scatter, np.where(inside, (weights > 0).sum(axis=1) - 1, 0))
