from itertools import product

import numpy as np
import pytest
from scipy.special import betaln, gammaln, logsumexp

from models.editing.mixture.bayes import LEVEL_PRIORS, FalseU, log_factors_without_u, weigh_sites


def log_dirichlet(counts, alphas):
    return (
        (gammaln(alphas + counts) - gammaln(alphas)).sum()
        + gammaln(alphas.sum())
        - gammaln((alphas + counts).sum())
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_bayes_factor_equals_the_sum_over_every_choice_of_true_calls(seed):
    rng = np.random.default_rng(seed)
    u_bins, c_reads = rng.integers(0, 3, 4), float(rng.integers(60, 3000))
    call_bins = np.repeat(np.arange(4), u_bins)
    weights, rate_a, rate_b = rng.dirichlet([1, 1]), rng.uniform(0.5, 3, 2), rng.uniform(10, 500, 2)
    false_alphas, true_alphas = rng.gamma(1, 3, (2, 4)), rng.gamma(1, 3, 4)

    def log_likelihood(is_true):
        true = np.bincount(call_bins[np.array(is_true, bool)], minlength=4)
        kinds = [log_dirichlet(u_bins - true, alphas) for alphas in false_alphas]
        rates = betaln(rate_a + (u_bins - true).sum(), rate_b + c_reads) - betaln(rate_a, rate_b)
        return logsumexp(kinds + rates, b=weights) + log_dirichlet(true, true_alphas)

    calls, choices = len(call_bins), list(product([0, 1], repeat=len(call_bins)))
    expected = [
        logsumexp([log_likelihood(c) + betaln(a + sum(c), b + c_reads + calls - sum(c)) for c in choices])
        - betaln(a, b)
        - log_likelihood(choices[0])
        for a, b in LEVEL_PRIORS
    ]
    false_u = FalseU(weights, rate_a[None], rate_b[None], false_alphas[None])
    found = weigh_sites(np.array([c_reads]), u_bins[None] * 1.0, false_u, true_alphas[None])[0]
    assert found[0] == pytest.approx(expected, abs=1e-3)
    without_u = weigh_sites(np.array([c_reads]), np.zeros((1, 4)), false_u, true_alphas[None])[0]
    assert log_factors_without_u(np.array([c_reads])) == pytest.approx(without_u, abs=1e-3)


def test_extreme_sites_stay_finite():
    rng, sites = np.random.default_rng(0), 3000
    u_bins = np.array([rng.multinomial(103, rng.dirichlet(np.full(7, 0.2))) for _ in range(sites)], float)
    shares = rng.dirichlet(np.full(7, 0.2), (2, sites)) + 1e-5
    alphas = shares * rng.choice([3, 60], (2, sites, 1))
    rate_a = rng.choice([0.3, 12], (sites, 1))
    false_u = FalseU(
        np.ones(1), rate_a, rate_a / rng.choice([2e-4, 0.3], (sites, 1)), alphas[0][:, None].copy()
    )
    for values in weigh_sites(rng.choice([0.0, 50, 1e7], sites), u_bins, false_u, alphas[1]):
        assert np.isfinite(values).all()
