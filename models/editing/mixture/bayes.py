"""The Bayes factor of editing at a site, in closed form.

Of a site's U calls, some number m are true and the rest false. Given m, every unknown has a conjugate prior:
the level and the false rate a Beta, the two spreads over the score's bins a Dirichlet. So the sum over all
ways to choose the true calls is a convolution over the bins, and nothing needs a grid.
"""

import math
from typing import NamedTuple

import numpy as np

from models.jit import kernel

# Two types of edited site, each with a Beta(a, b) prior of its level: a low level, and any level. They have a
# Bayes factor each, so that a sample's many SNPs do not vouch for its faint sites.
LEVEL_PRIORS = np.array([[2.0, 12.0], [1.5, 1.0]])
TYPE_WEIGHTS = np.array([0.6, 0.4])
# No basecaller is known to read a C as U more often than as C (Fonzino et al. found up to 42%).
_MAX_FALSE_RATE, _LIMIT_LOGIT_SD = 0.5, 0.15


class FalseU(NamedTuple):
    """Kinds of unedited site. Each has a prior weight, and per site a Beta rate and a Dirichlet spread."""

    weights: np.ndarray
    rate_a: np.ndarray
    rate_b: np.ndarray
    alphas: np.ndarray


@kernel()
def log_factors_without_u(c_reads: np.ndarray) -> np.ndarray:
    """[site, type], for sites that have only C calls. Those need no model of errors."""
    factors = np.empty((len(c_reads), len(LEVEL_PRIORS)))
    for prior in range(len(LEVEL_PRIORS)):
        a, b = LEVEL_PRIORS[prior, 0], LEVEL_PRIORS[prior, 1]
        scale = math.lgamma(a + b) - math.lgamma(b)
        for site in range(len(c_reads)):
            factors[site, prior] = math.lgamma(b + c_reads[site]) - math.lgamma(a + b + c_reads[site]) + scale
    return factors


@kernel()
def weigh_sites(
    c_reads: np.ndarray, u_bins: np.ndarray, false_u: FalseU, true_alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log Bayes factors [site, type]. Then, supposing that the site is edited, the probability of each
    kind of error and the expected number of false calls.
    """
    sites, kinds, types = len(c_reads), len(false_u.weights), len(LEVEL_PRIORS)
    log_factors, kind_shares, false_calls = (
        np.empty((sites, types)),
        np.zeros((sites, kinds)),
        np.zeros(sites),
    )
    size = 1
    for site in range(sites):
        size = max(size, int(u_bins[site].sum()) + 1)
    ways, scratch, kind_steps, level_steps = (
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty((types, size)),
    )
    log_null, log_level = np.empty(kinds), np.empty(types)
    log_edited, mean_true = np.empty((types, kinds)), np.empty((types, kinds))
    for site in range(sites):
        calls, c = int(u_bins[site].sum()), c_reads[site]
        for prior in range(types):
            a, b = LEVEL_PRIORS[prior, 0], LEVEL_PRIORS[prior, 1]
            log_level[prior] = _log_beta(a, b + c + calls) - _log_beta(a, b)
            for m in range(calls):
                level_steps[prior, m] = (a + m) / (b + c + calls - m - 1)

        true_total, log_rate, log_limit = true_alphas[site].sum(), 0.0, 0.0
        for kind in range(kinds):
            a, b, alphas = false_u.rate_a[site, kind], false_u.rate_b[site, kind], false_u.alphas[site, kind]
            if kind == 0 or b != false_u.rate_b[site, kind - 1]:
                log_rate = _log_beta(a + calls, b + c) - _log_beta(a, b)
                log_limit = _log_below_limit(a + calls, b + c)
            all_false = _convolve_bins(u_bins[site], true_alphas[site], alphas, ways, scratch)
            log_none_true, false_total = np.log(false_u.weights[kind] * all_false) + log_rate, alphas.sum()
            log_null[kind] = log_none_true + log_limit
            for m in range(calls):
                left = calls - m - 1
                kind_steps[m] = (false_total + left) * (a + b + c + left) / ((true_total + m) * (a + left))
            for prior in range(types):
                log_sum, mean_true[prior, kind] = _sum_over_true(ways, kind_steps, level_steps[prior], calls)
                log_edited[prior, kind] = log_none_true + log_level[prior] + log_sum

        log_unedited, peak, total = _log_sum(log_null), -np.inf, 0.0
        for prior in range(types):
            log_factors[site, prior] = _log_sum(log_edited[prior]) - log_unedited
            peak = max(peak, log_factors[site, prior] + log_unedited)
        for prior in range(types):
            for kind in range(kinds):
                share = TYPE_WEIGHTS[prior] * np.exp(log_edited[prior, kind] - peak)
                total += share
                kind_shares[site, kind] += share
                false_calls[site] += share * max(calls - mean_true[prior, kind], 0)
        for kind in range(kinds):
            kind_shares[site, kind] /= total
        false_calls[site] /= total
    return log_factors, kind_shares, false_calls


@kernel()
def _sum_over_true(
    ways: np.ndarray, steps: np.ndarray, more_steps: np.ndarray, calls: int
) -> tuple[float, float]:
    """The log sum over m of `ways[m]` times the first m of both steps, and the mean of m under it."""
    product, total, moment, log_scale = 1.0, ways[0], 0.0, 0.0
    for m in range(calls):
        product *= steps[m] * more_steps[m]
        if product > 1e50:
            product, total, moment, log_scale = (
                1.0,
                total / product,
                moment / product,
                log_scale + np.log(product),
            )
        total += product * ways[m + 1]
        moment += product * ways[m + 1] * (m + 1)
    return log_scale + np.log(total), moment / total


@kernel()
def _log_sum(logs: np.ndarray) -> float:
    total = -np.inf
    for each in logs:
        total = np.logaddexp(total, each)
    return total


@kernel()
def _convolve_bins(
    counts: np.ndarray,
    true_alphas: np.ndarray,
    false_alphas: np.ndarray,
    ways: np.ndarray,
    earlier: np.ndarray,
) -> float:
    """The probability of these bins if all calls are false.

    `ways[m]` becomes the weight of all choices of m true calls against the choice of none, but for the
    Dirichlets' denominators, which depend on m alone.
    """
    false_total, all_false, seen = false_alphas.sum(), 1.0, 0
    ways[0] = 1.0
    for i in range(len(counts)):
        count = int(counts[i])
        if count == 0:
            continue
        for m in range(seen + 1):
            earlier[m] = ways[m]
        ways[seen + 1 : seen + count + 1] = 0
        term = 1.0
        for m in range(count):
            all_false *= (false_alphas[i] + m) / (false_total + seen + m)
            term *= (true_alphas[i] + m) * (count - m) / ((false_alphas[i] + count - m - 1) * (m + 1))
            for before in range(np.uint64(seen + 1)):
                ways[before + np.uint64(m + 1)] += earlier[before] * term
        seen += count
    return all_false


@kernel()
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@kernel()
def _log_below_limit(a: float, b: float) -> float:
    """ln P(rate < `_MAX_FALSE_RATE`) under Beta(a, b), whose logit is close to normal."""
    distance = np.log(a / b * (1 - _MAX_FALSE_RATE) / _MAX_FALSE_RATE)
    z = distance / np.sqrt(1 / a + 1 / b + _LIMIT_LOGIT_SD**2)
    return np.log(math.erfc(z / np.sqrt(2)) / 2 + 1e-30) if z > -4 else 0.0
