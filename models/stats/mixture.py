"""What fraction of molecules carries a mark, given noisy evidence from each, and how sure is that?

A read is marked with probability f, so its likelihood is f · P(evidence | marked) + (1 − f) · P(evidence |
unmarked). The estimate maximises the product over reads, and the 95% interval holds every f that a likelihood
ratio test accepts. No read is ever called, which is what keeps the estimate unbiased.

`unmarked_sd` and `marked_sd` state the error of the calibration itself: the standard deviation of the
fraction that a wholly unmarked, or wholly marked, sample of endless depth would show.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from models.jit import kernel

Z_95 = 1.959964

_LOG_LIKELIHOOD_DROP = Z_95**2 / 2
_LARGEST_LOG_RATIO = 30.0
_SMALLEST_LIKELIHOOD = 1e-30
_MAX_STEPS = 60
_RELATIVE_TOLERANCE = 1e-4


class Fractions(NamedTuple):
    """One entry per group. A group without evidence has no value (NaN) and the interval 0 to 1.

    `effective_reads` is the number of error-free reads that would give as narrow an interval.
    `log_likelihood_ratio` compares the estimate with a fraction of 0.
    """

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    effective_reads: np.ndarray
    log_likelihood_ratio: np.ndarray


def estimate_fractions(
    log_ratios: ArrayLike,
    groups: ArrayLike | None = None,
    group_count: int | None = None,
    weights: ArrayLike | None = None,
    unmarked_sd: ArrayLike = 0.0,
    marked_sd: ArrayLike = 0.0,
) -> Fractions:
    """From each read's ln(P(evidence | marked) / P(evidence | unmarked)). NaN is a read without evidence."""
    ratios = np.clip(np.nan_to_num(np.asarray(log_ratios, float)), -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
    group = np.zeros(len(ratios), np.int64) if groups is None else np.asarray(groups, np.int64)
    weight = np.ones(len(ratios)) if weights is None else np.asarray(weights, float)
    sizes = np.bincount(group, minlength=int(groups is None) if group_count is None else group_count)
    order = np.argsort(group, kind="stable")
    marked, unmarked = 1 / (1 + np.exp(-ratios[order])), 1 / (1 + np.exp(ratios[order]))
    borders = np.concatenate([[0], np.cumsum(sizes)])
    return _widen(_fit_groups(weight[order], marked, unmarked, borders), unmarked_sd, marked_sd)


def estimate_binned(
    counts: ArrayLike,
    marked: ArrayLike,
    unmarked: ArrayLike,
    unmarked_sd: ArrayLike = 0.0,
    marked_sd: ArrayLike = 0.0,
) -> Fractions:
    """From `counts[group, bin]` and each bin's probability in marked and in unmarked molecules.

    The probabilities may differ by group. Only their ratio matters, so `unmarked=1` takes likelihood ratios.
    """
    weight = np.atleast_2d(np.asarray(counts, float))
    groups, bins = weight.shape
    profiles = [np.clip(np.asarray(each, float), _SMALLEST_LIKELIHOOD, 1e30) for each in (marked, unmarked)]
    shape = weight.shape if max(profile.ndim for profile in profiles) > 1 else bins
    of_marked, of_unmarked = (np.broadcast_to(profile, shape).flatten() for profile in profiles)
    fits = _fit_groups(
        np.require(weight, requirements=["C", "W"]).ravel(),
        of_marked,
        of_unmarked,
        np.arange(groups + 1) * bins,
    )
    return _widen(fits, unmarked_sd, marked_sd)


def marked_probability(log_ratios: ArrayLike, fraction: ArrayLike) -> np.ndarray:
    """Each read's probability of being marked, in a group with that fraction."""
    ratios = np.exp(np.clip(np.asarray(log_ratios, float), -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))
    share = np.asarray(fraction, float)
    return share * ratios / (share * ratios + (1 - share))


def log_likelihood_grid(
    counts: np.ndarray, likelihood_ratios: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """[group, fraction], against a fraction of 0. `counts[group, bin]` may be a sparse matrix."""
    return counts @ np.log1p(np.outer(likelihood_ratios - 1, fractions)).astype(counts.dtype)


def widen_interval(
    value: np.ndarray, low: np.ndarray, high: np.ndarray, unmarked_sd: ArrayLike, marked_sd: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Add the calibration's error to an interval. Without a value it is 0 to 1."""

    def reach(end: np.ndarray) -> np.ndarray:
        calibration = ((1 - end) * np.asarray(unmarked_sd)) ** 2 + (end * np.asarray(marked_sd)) ** 2
        return np.sqrt((end - value) ** 2 + Z_95**2 * calibration)

    return np.fmax(value - reach(low), 0), np.fmin(value + reach(high), 1)


def from_interval(
    value: np.ndarray, low: np.ndarray, high: np.ndarray, log_likelihood_ratio: np.ndarray
) -> Fractions:
    # On the arcsine scale, n error-free reads have the variance 1 / 4n at every fraction.
    angle, low_angle, high_angle = np.arcsin(np.sqrt([value, low, high]))
    variance = ((angle - low_angle) ** 2 + (high_angle - angle) ** 2) / (2 * Z_95**2)
    return Fractions(value, low, high, np.where(np.isnan(value), 0, 0.25 / variance), log_likelihood_ratio)


def _widen(fits: np.ndarray, unmarked_sd: ArrayLike, marked_sd: ArrayLike) -> Fractions:
    value, low, high, log_likelihood_ratio = fits
    return from_interval(
        value, *widen_interval(value, low, high, unmarked_sd, marked_sd), log_likelihood_ratio
    )


@kernel()
def _fit_groups(
    weight: np.ndarray, marked: np.ndarray, unmarked: np.ndarray, borders: np.ndarray
) -> np.ndarray:
    """Groups of one size may share a single run of `marked` and `unmarked`."""
    fits = np.empty((4, len(borders) - 1))
    largest = 0
    for group in range(len(borders) - 1):
        largest = max(largest, borders[group + 1] - borders[group])
    terms = np.empty((largest, 3))
    for group in range(len(borders) - 1):
        # From a plain 0, numba would compile the kernels below twice.
        count, shift = int(np.int64(0)), borders[group] if len(marked) < len(weight) else 0
        for i in range(borders[group], borders[group + 1]):
            terms[count, 0], terms[count, 1], terms[count, 2] = (
                weight[i],
                marked[i - shift],
                unmarked[i - shift],
            )
            count += (weight[i] > 0) & (terms[count, 1] != terms[count, 2])
        if count == 0:
            fits[0, group], fits[1, group], fits[2, group], fits[3, group] = np.nan, 0.0, 1.0, 0.0
            continue
        value = _maximum(terms, count)
        peak = _log_likelihood(terms, count, value)
        fits[0, group] = value
        fits[1, group] = _interval_end(terms, count, value, 0.0, peak - _LOG_LIKELIHOOD_DROP)
        fits[2, group] = _interval_end(terms, count, value, 1.0, peak - _LOG_LIKELIHOOD_DROP)
        fits[3, group] = peak - _log_likelihood(terms, count, 0.0) if value > 0 else 0.0
    return fits


@kernel()
def _log_likelihood(terms: np.ndarray, count: int, fraction: float) -> float:
    total = 0.0
    for i in range(count):
        total += terms[i, 0] * np.log(fraction * terms[i, 1] + (1 - fraction) * terms[i, 2])
    return total


@kernel()
def _slope_and_information(terms: np.ndarray, count: int, fraction: float) -> tuple[float, float]:
    slope = information = 0.0
    for i in range(count):
        score = (terms[i, 1] - terms[i, 2]) / (fraction * terms[i, 1] + (1 - fraction) * terms[i, 2])
        slope += terms[i, 0] * score
        information += terms[i, 0] * score * score
    return slope, information


@kernel()
def _maximum(terms: np.ndarray, count: int) -> float:
    """Newton's steps inside a bracket. The log likelihood is concave, so it has one maximum."""
    if _slope_and_information(terms, count, 0.0)[0] <= 0:
        return 0.0
    if _slope_and_information(terms, count, 1.0)[0] >= 0:
        return 1.0
    below, above, fraction = 0.0, 1.0, 0.25
    for _ in range(_MAX_STEPS):
        slope, information = _slope_and_information(terms, count, fraction)
        below, above = (fraction, above) if slope > 0 else (below, fraction)
        step = slope / information
        if abs(step) <= _RELATIVE_TOLERANCE * min(fraction, 1 - fraction):
            return fraction + step
        fraction = fraction + step if below < fraction + step < above else (below + above) / 2
    return fraction


@kernel()
def _interval_end(terms: np.ndarray, count: int, value: float, limit: float, floor: float) -> float:
    """Where the log likelihood falls to `floor` between `value` and `limit`."""
    if value == limit or _log_likelihood(terms, count, limit) >= floor:
        return limit
    slope, information = _slope_and_information(terms, count, value)
    reach = min(Z_95 / np.sqrt(information), _LOG_LIKELIHOOD_DROP / abs(slope), abs(limit - value) / 2)
    inside, outside, fraction = value, limit, value + (reach if limit > value else -reach)
    for _ in range(_MAX_STEPS):
        excess = _log_likelihood(terms, count, fraction) - floor
        inside, outside = (fraction, outside) if excess > 0 else (inside, fraction)
        moved = fraction - excess / _slope_and_information(terms, count, fraction)[0]
        if not min(inside, outside) <= moved <= max(inside, outside) or moved == limit:
            moved = (inside + outside) / 2
        elif abs(excess) < 0.01:
            return moved
        fraction = moved
    return fraction
