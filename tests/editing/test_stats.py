import numpy as np
import pytest
from scipy import optimize, stats

from models.stats.differences import compare_fractions
from models.stats.fdr import benjamini_hochberg
from models.stats.mixture import estimate_binned, estimate_fractions, marked_probability


def noisy_reads(rng, fraction, groups, reads):
    """Evidence is N(1, 1) in marked reads and N(-1, 1) in others, so the log ratio is twice the evidence."""
    marked = rng.random((groups, reads)) < fraction
    return 2 * rng.normal(2 * marked - 1).ravel(), np.repeat(np.arange(groups), reads)


@pytest.mark.parametrize("fraction", [0, 0.05, 0.5, 0.95, 1])
def test_noisy_reads_give_an_unbiased_fraction_and_an_interval_that_covers(fraction):
    found = estimate_fractions(*noisy_reads(np.random.default_rng(1), fraction, 1000, 300))
    assert found.value.mean() == pytest.approx(fraction, abs=0.01)
    assert np.mean((found.low <= fraction) & (fraction <= found.high)) >= 0.93


@pytest.mark.parametrize("seed", range(30))
def test_estimate_and_interval_agree_with_a_general_optimiser(seed):
    rng = np.random.default_rng(seed)
    marked, unmarked = rng.dirichlet(np.full(5, 0.5), 2)
    share = rng.choice([0, 1e-4, 0.02, 0.5, 0.999])
    counts = rng.multinomial(rng.choice([3, 100, 10**6]), share * marked + (1 - share) * unmarked)

    def log_likelihood(f):
        return counts @ np.log(f * marked + (1 - f) * unmarked)

    value, low, high, _, ratio = (field[0] for field in estimate_binned(counts, marked, unmarked))
    best = optimize.minimize_scalar(lambda f: -log_likelihood(f), bounds=(0, 1), options={"xatol": 1e-10})
    assert log_likelihood(value) >= -best.fun - 1e-4
    assert ratio == pytest.approx(log_likelihood(value) - log_likelihood(0))
    assert low <= value <= high
    for end in (low, high):
        drop = log_likelihood(value) - log_likelihood(end)
        assert drop <= 1.93 if end in (0, 1) else drop == pytest.approx(1.92, abs=0.01)


def test_certain_reads_count_as_themselves():
    found = estimate_fractions([np.inf] * 30 + [-np.inf] * 70 + [np.nan] * 9)
    assert found.value[0] == pytest.approx(0.3)
    assert found.effective_reads[0] == pytest.approx(100, rel=0.02)
    assert estimate_binned([0, 50], [np.inf, 0], 1).effective_reads[0] == pytest.approx(50, rel=0.02)
    assert marked_probability([np.inf, 0, -np.inf], 0.3) == pytest.approx([1, 0.3, 0], abs=1e-9)


def test_a_group_without_evidence_has_no_value():
    found = estimate_fractions([3.0, 0.0], groups=[0, 2], group_count=4)
    assert np.isnan(found.value[1:]).all()
    assert (found.low[1:] == 0).all() and (found.high[1:] == 1).all()
    assert len(estimate_binned(np.empty((0, 2)), [1, 0], [0, 1]).value) == 0


def test_calibration_error_keeps_a_deep_interval_open():
    found = estimate_binned([10**8, 10**8], [1, 0], [0, 1], unmarked_sd=0.06, marked_sd=0.08)
    assert found.high[0] - found.value[0] == pytest.approx(1.96 * 0.05, rel=0.01)


def test_false_discovery_rates_equal_scipys():
    p_values = np.random.default_rng(0).random(200) ** 3
    rates = benjamini_hochberg([np.nan, *p_values])
    assert np.isnan(rates[0])
    assert rates[1:] == pytest.approx(stats.false_discovery_control(p_values))


@pytest.mark.parametrize("depth", [30, 300, 100_000])
@pytest.mark.parametrize("replicates", [2, 4])
def test_replicates_that_vary_give_no_false_differences_at_any_depth(depth, replicates):
    rng = np.random.default_rng(depth)
    logits = rng.normal(-1, 1, (3000, 1)) + rng.normal(0, 0.3, (3000, 2 * replicates))
    in_second = np.arange(2 * replicates) >= replicates
    logits[:300, in_second] += 2
    values = rng.binomial(depth, 1 / (1 + np.exp(-logits))) / depth
    found = compare_fractions(values, np.full(values.shape, depth), in_second)
    assert np.mean(found.p_value[300:] < 0.05) <= 0.06
    assert np.mean((found.low[300:] <= 0) & (found.high[300:] >= 0)) >= 0.93
    assert np.mean(found.p_value[:300] < 0.05) >= 0.75
    assert (found.difference[:300] > 0).mean() > 0.99


def test_without_replicates_the_test_is_of_the_reads_alone():
    found = compare_fractions([[0.1, 0.25], [np.nan, 0.5]], [[100, 100], [0, 100]], [False, True])
    expected = stats.chi2_contingency([[10, 90], [25, 75]], correction=False).pvalue
    assert found.p_value[0] == pytest.approx(expected, rel=0.25)
    assert np.isnan(found.p_value[1]) and np.isnan(found.replicate_sd)
