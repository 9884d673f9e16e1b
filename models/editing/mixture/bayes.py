"""The Bayes factor of editing at a site, exactly.

Of a site's U calls, some number m are true and the rest false. Given m, every unknown has a conjugate prior:
the level and the false rate a Beta, the two spreads over the score's bins a Dirichlet. So the sum over all
ways to choose the true calls is a convolution over the bins, and nothing needs a grid or grows with depth.
"""

import math
from typing import NamedTuple

import numpy as np

from models.jit import kernel

# The prior of an edited site's level, as (weight, a, b) of Beta distributions: mostly low, anything possible.
_LEVEL_PRIOR = np.array([[0.6, 2.0, 12.0], [0.4, 1.5, 1.0]])
# No basecaller is known to read a C as U more often than as C (Fonzino et al. found up to 42%).
_MAX_FALSE_RATE, _LIMIT_LOGIT_SD = 0.5, 0.15


class FalseU(NamedTuple):
    """Kinds of unedited site. Each has a prior weight, and per site a Beta rate and a Dirichlet spread."""

    weights: np.ndarray
    rate_a: np.ndarray
    rate_b: np.ndarray
    alphas: np.ndarray


@kernel()
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@kernel()
def _log_below_limit(a: float, b: float) -> float:
    """ln P(rate < `_MAX_FALSE_RATE`) under Beta(a, b), whose logit is close to normal."""
    z = (np.log(a / b) - np.log(_MAX_FALSE_RATE / (1 - _MAX_FALSE_RATE))) / np.sqrt(
        1 / a + 1 / b + _LIMIT_LOGIT_SD**2
    )
    return np.log(math.erfc(z / np.sqrt(2)) / 2 + 1e-30) if z > -4 else 0.0


@kernel()
def log_factor_without_u(c_reads: np.ndarray) -> np.ndarray:
    """The log Bayes factor of sites that have only C calls, which needs no model of errors."""
    factors = np.zeros(len(c_reads))
    for prior in range(len(_LEVEL_PRIOR)):
        weight, a, b = _LEVEL_PRIOR[prior]
        scale = _log_beta(a, b) - math.lgamma(a)
        for site in range(len(c_reads)):
            factors[site] += weight * np.exp(
                math.lgamma(b + c_reads[site]) - math.lgamma(a + b + c_reads[site]) - scale
            )
    return np.log(factors)


@kernel()
def weigh_sites(
    c_reads: np.ndarray, u_bins: np.ndarray, false_u: FalseU, true_alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log Bayes factor; and, supposing the site is edited, the probability of each kind of site and the
    expected number of false calls.
    """
    sites, bins = u_bins.shape
    kinds = len(false_u.weights)
    log_factors, kind_shares, false_calls = np.empty(sites), np.zeros((sites, kinds)), np.zeros(sites)
    most = int(u_bins.max() * bins) + 1 if sites else 1
    ways, term, log_level = np.empty(most), np.empty(most), np.empty(most)
    log_joint, log_null = np.empty((kinds, most)), np.empty(kinds)
    prior_scales = np.array([np.log(weight) - _log_beta(a, b) for weight, a, b in _LEVEL_PRIOR])
    for site in range(sites):
        calls, c = int(u_bins[site].sum()), c_reads[site]
        log_level[: calls + 1] = -np.inf
        for prior in range(len(_LEVEL_PRIOR)):
            _, a, b = _LEVEL_PRIOR[prior]
            value = prior_scales[prior] + _log_beta(a, b + c + calls)
            for m in range(calls + 1):
                log_level[m] = np.logaddexp(log_level[m], value)
                value += np.log((a + m) / (b + c + calls - m - 1)) if m < calls else 0.0

        true_total, log_rate = true_alphas[site].sum(), 0.0
        for kind in range(kinds):
            a, b, alphas = false_u.rate_a[site, kind], false_u.rate_b[site, kind], false_u.alphas[site, kind]
            if kind == 0 or b != false_u.rate_b[site, kind - 1]:
                log_rate = _log_beta(a + calls, b + c) - _log_beta(a, b)
            # ways[m] weighs all choices of m true calls against the choice of none.
            false_total, all_false, seen, ways[0] = alphas.sum(), 1.0, 0, 1.0
            for i in range(bins):
                count = int(u_bins[site, i])
                if count == 0:
                    continue
                term[0] = 1.0
                for m in range(count):
                    all_false *= (alphas[i] + m) / (false_total + seen + m)
                    odds = (true_alphas[site, i] + m) / (alphas[i] + count - m - 1)
                    term[m + 1] = term[m] * odds * (count - m) / (m + 1)
                for m in range(seen + count, -1, -1):
                    total = 0.0
                    for here in range(max(0, m - seen), min(count, m) + 1):
                        total += term[here] * ways[m - here]
                    ways[m] = total
                seen += count
            value = np.log(false_u.weights[kind] * all_false) + log_rate
            log_null[kind] = value + _log_below_limit(a + calls, b + c)
            ratio = 1.0
            for m in range(calls + 1):
                log_joint[kind, m] = value + np.log(ways[m] * ratio) + log_level[m]
                left = calls - m - 1
                ratio *= (false_total + left) / (true_total + m) * (a + b + c + left) / (a + left)
                if ratio > 1e50:
                    value, ratio = value + np.log(ratio), 1.0

        peak, null_peak = log_joint[:, : calls + 1].max(), log_null.max()
        edited = unedited = 0.0
        for kind in range(kinds):
            unedited += np.exp(log_null[kind] - null_peak)
            for m in range(calls + 1):
                share = np.exp(log_joint[kind, m] - peak)
                edited += share
                kind_shares[site, kind] += share
                false_calls[site] += share * (calls - m)
        log_factors[site] = peak - null_peak + np.log(edited / unedited)
        for kind in range(kinds):
            kind_shares[site, kind] /= edited
        false_calls[site] /= edited
    return log_factors, kind_shares, false_calls
