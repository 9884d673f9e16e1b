"""Seeded properties of the estimators, and the features against plain numpy."""

import numpy as np
import pysam
import pytest
from scipy.stats import betabinom

from models.psi.frames import frame_statistics
from models.psi.quality import QualityCheck
from models.psi.window import DELETED, NOT_COVERED, cigar_of, window_at
from models.simulate.reads import random_sequence, simulate_read, write_bam
from models.stats.background import subtract_background
from models.stats.miscalls import learn_miscall_rates, upper_tail
from models.stats.mixture import estimate_binned
from models.stats.standards import Standards

UNMARKED, MARKED = np.array([0.6, 0.33, 0.06, 0.01]), np.array([0.01, 0.05, 0.34, 0.6])


@pytest.mark.parametrize("standard_reads", [40, 1000])
@pytest.mark.parametrize("fraction", [0, 0.05, 0.5, 1])
def test_the_interval_covers_when_a_deep_sample_meets_small_standards(standard_reads, fraction):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        standards = Standards(*(rng.multinomial(standard_reads, shares) for shares in (UNMARKED, MARKED)))
        found = standards.estimate(rng.multinomial(20_000, (1 - fraction) * UNMARKED + fraction * MARKED))
        covered.append(found.low[0] <= fraction <= found.high[0])
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9])
def test_a_noisy_control_is_subtracted_without_bias_and_widens_the_interval(fraction):
    rng = np.random.default_rng(0)

    def observed(reads, share):
        return estimate_binned(rng.multinomial(reads, [1 - share, share], 2000), [0, 1], [1, 0])

    found = subtract_background(observed(1000, 0.15 + 0.85 * fraction), *observed(150, 0.15)[:3])
    assert found.value.mean() == pytest.approx(fraction, abs=0.005)
    assert 0.93 <= np.mean((found.low <= fraction) & (fraction <= found.high)) <= 0.97


def test_the_beta_binomial_tail_is_scipys():
    rng = np.random.default_rng(0)
    depth = rng.choice([1, 5, 60, 3000], 200)
    miscalls, wrong, right = rng.integers(0, depth + 1), rng.uniform(0.4, 30, 200), rng.uniform(0.4, 300, 200)
    expected = [
        betabinom.pmf(np.arange(k, n + 1), n, a, b).sum()
        for k, n, a, b in zip(miscalls, depth, wrong, right, strict=True)
    ]
    assert upper_tail(miscalls, depth, wrong, right) == pytest.approx(expected, rel=1e-6, abs=1e-250)


def test_modified_sites_do_not_raise_the_background_and_p_values_hold():
    rng = np.random.default_rng(0)
    means, contexts = rng.lognormal(-4.2, 0.6, 100), rng.integers(100, size=20_000)
    is_modified = rng.random(len(contexts)) < 0.02
    depth = rng.integers(50, 2000, len(contexts))
    miscalls = rng.binomial(depth, np.where(is_modified, 0.6, rng.gamma(2, means[contexts] / 2)))
    rates = learn_miscall_rates(contexts, miscalls, depth)
    wrong, right = rates.prior(np.arange(100))
    assert wrong / (wrong + right) == pytest.approx(means, rel=0.25)
    p_values = upper_tail(miscalls, depth, *rates.prior_from_others(contexts, miscalls, depth))
    assert 0.004 < np.mean(p_values[~is_modified] < 0.01) < 0.015


def test_the_quality_check_passes_true_mixtures_and_fails_reads_that_lie_between():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(60, 60)) / 8

    def reads(is_modified):
        rows = rng.normal(size=(len(is_modified), 60)) @ mixing
        rows[:, :3] += 4 * is_modified[:, None]
        rows[rng.random(len(rows)) < 0.02, 10:17] = np.nan
        return np.column_stack([rows, rows[:, :3].sum(axis=1) - 6])

    failures = []
    for _ in range(15):
        check = QualityCheck(reads(np.zeros(50)), reads(np.ones(50)))
        failures += [check.misfit(reads(rng.random(n) < f)).fails for n in (1, 10, 500) for f in (0, 0.3, 1)]
        assert check.misfit(reads(np.full(100, 0.5))).fails
    assert sum(failures) <= 1


def test_frame_statistics_are_the_papers():
    rng = np.random.default_rng(0)
    frames = [rng.normal(80, 5, size) for size in (4, 9, 200)]
    found = frame_statistics([*frames, np.ones(3), np.empty(0)], fourier=True)
    for number, frame in enumerate(frames):
        spectrum = np.abs(np.fft.fft(frame).real / len(frame)).round(2)
        expected = [frame.std(ddof=1), *np.percentile(frame, [10, 25, 50, 75, 90]), *spectrum[1:3]]
        assert [values[number] for values in found.values()] == pytest.approx(expected)
    assert np.isnan(found["fc2"][3:]).all() and np.isnan(found["q50"][4])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_window_follows_the_alignment_across_junctions(tmp_path, reverse):
    rng = np.random.default_rng(0)
    contigs, exons = {"c": random_sequence(rng, 200)}, [(20, 50), (80, 84), (120, 150)]
    spliced = [position for exon in exons for position in range(*exon)]
    path = [*range(15, 20), *spliced, *range(150, 155)]
    reads = [simulate_read(rng, str(n), "c", contigs["c"], exons, reverse, error_rate=0.3) for n in range(5)]
    for record in pysam.AlignmentFile(str(write_bam(tmp_path / "reads.bam", contigs, reads))):
        query_at = {position: query for query, position in record.get_aligned_pairs(matches_only=True)}
        assert window_at(record, cigar_of(record), 60, 5) is None
        for number, site in enumerate(spliced):
            window = window_at(record, cigar_of(record), site, 5)
            positions = path[number : number + 11][:: -1 if reverse else 1]
            assert window.positions.tolist() == positions
            assert window.query.tolist() == [
                query_at.get(at, DELETED if at in spliced else NOT_COVERED) for at in positions
            ]
            for column in np.flatnonzero((window.query[:-1] >= 0) & (window.query[1:] >= 0)):
                assert window.inserted[column] == abs(np.diff(window.query)[column]) - 1
