from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from models.labeling.borders import rise_and_fall
from models.labeling.calibration import ControlProfile, log_ratios
from models.labeling.fit_calibration import Scored, fit_calibration, refit_calibration
from models.labeling.kmers import KMER_COUNT
from models.labeling.sites.shifts import BIN_COUNT, fit_shifts
from models.labeling.split import balancing_weights, find_loci, sketch, split_reads
from models.learn.classifier import logistic
from models.signal.reads import ReadSignal, ScaledSignal, Status
from models.stats.mixture import estimate_fractions


@pytest.mark.parametrize("seed", range(12))
def test_no_fold_trains_on_a_gene_or_run_that_it_tests(seed):
    rng = np.random.default_rng(seed)
    labels, loci = rng.random(3000) < rng.uniform(0.3, 0.7), rng.integers(rng.integers(3, 200), size=3000)
    runs = 10 * labels + rng.integers(rng.integers(2, 8), size=3000)
    split = split_reads(labels, loci, runs, int(rng.integers(2, 6)), rng)
    assert split.by_gene and split.classes_by_run == 2
    for fold in split.folds:
        assert set(loci[fold.train]).isdisjoint(loci[fold.test]) and set(runs[fold.train]).isdisjoint(
            runs[fold.test]
        )
    tested = np.concatenate([fold.test for fold in split.folds])
    assert len(set(tested)) == len(tested)


def test_overlapping_reads_and_isoforms_on_separate_contigs_are_one_locus():
    sequences = np.random.default_rng(0).integers(4, size=(5, 400))
    sketches = [sketch(sequence) for sequence in sequences]
    reads = [
        ("chr1", "+", 0, 900, sketches[0]),
        ("chr1", "+", 950, 1200, sketches[1]),
        ("chr1", "+", 100, 200, sketches[2]),
        ("chr1", "-", 100, 200, sketches[3]),
        ("tx1", "+", 0, 400, sketches[4]),
        ("tx2", "+", 0, 405, sketch(np.append([1, 2, 3, 0, 1], sequences[4]))),
    ]
    loci = find_loci(pl.DataFrame(reads, ["chrom", "strand", "start", "end", "sketch"], orient="row"))
    assert loci[0] == loci[2] and loci[4] == loci[5] and len(set(loci)) == 4


def test_weights_pull_the_classes_together_in_each_gene():
    genes = np.repeat([0, 1, 0, 1], [800, 200, 200, 800])
    labels = np.arange(2000) < 1000
    weights = balancing_weights(labels, genes)
    assert weights[labels].sum() == pytest.approx(weights[~labels].sum())
    assert np.average(labels[genes == 0], weights=weights[genes == 0]) < 0.6


def simulated_scores(rng, count, new_share):
    """Each site of a new molecule adds 0.15 SD. Also gives the true log ratios."""
    sites = rng.integers(30, 600, count)
    scores = rng.normal(0.15 * (rng.random(count) < new_share), sites**-0.5)
    return scores, sites, 0.15 * sites * (scores - 0.075)


@pytest.mark.parametrize("seed", range(3))
def test_calibration_sees_through_old_molecules_and_a_control_undoes_a_run_effect(seed):
    rng = np.random.default_rng(seed)
    scores, sites, _ = np.hstack([simulated_scores(rng, 5000, share) for share in (0.75, 0)])
    labels = np.arange(10_000) < 5000
    scored = Scored(scores, sites, labels, np.arange(10_000))
    (calibration, purity), null = fit_calibration([scored]), scored.null_scores()
    assert purity == pytest.approx(0.75, abs=0.04) and null.exponent == pytest.approx(0.5, abs=0.06)

    scores, sites, truth = simulated_scores(rng, 5000, 0.3)
    assert np.abs(logistic(log_ratios(calibration, scores, sites)) - logistic(truth)).mean() < 0.03
    control_scores, control_sites, _ = simulated_scores(rng, 5000, 0)
    profile = ControlProfile.fit(null, 1.3 * control_scores + 0.05, control_sites)
    corrected = profile.correct(null, 1.3 * scores + 0.05, sites)
    assert estimate_fractions(log_ratios(calibration, corrected, sites)).value[0] == pytest.approx(
        0.3, abs=0.04
    )


def test_refits_scatter_as_the_calibrations_of_separate_trainings_do():
    rng = np.random.default_rng(0)
    *pulse, truth = simulated_scores(rng, 2000, 0.5)

    def training():
        scores, sites, _ = np.hstack([simulated_scores(rng, 400, share) for share in (0.8, 0)])
        return [Scored(scores, sites, np.arange(800) < 400, np.arange(800))]

    def fractions(calibrations):
        return [estimate_fractions(log_ratios(each, *pulse)).value[0] for each in calibrations]

    separate = fractions(fit_calibration(training())[0] for _ in range(40))
    refitted = [
        np.std(fractions(refit.calibration for refit in refit_calibration(training(), 0))) for _ in range(4)
    ]
    assert np.mean(separate) == pytest.approx(estimate_fractions(truth).value[0], abs=0.02)
    assert np.mean(refitted) == pytest.approx(np.std(separate), rel=0.35)


def test_a_shift_shows_although_a_neighbour_was_given_its_samples():
    rng = np.random.default_rng(0)
    expected = np.tile(np.float32([80, 100, 120, 90, 110]), 20)
    expected[51] = 87
    levels = expected + rng.normal(0, 2, 100)
    levels[50:52] = 85, 89
    raw = np.rint(10 * rng.normal(np.repeat(levels, 40), 2))[::-1].astype(np.int16)
    ends = 4000 - 40 * np.arange(101)
    moves = ends[1:].copy()
    ends[51] = ends[50]
    length = -np.diff(ends)
    mean = np.float32(
        [raw[start:end].mean() / 10 if end > start else np.nan for end, start in pairwise(ends)]
    )
    read = ReadSignal(
        None, None, Status.ALIGNED, start=ends[1:], length=length, mean=mean, expected=expected,
        move_start=moves, used_moves=True, signal=ScaledSignal(raw, 0.0, 0.1, 0),
    )  # fmt: skip
    rise, fall = rise_and_fall(read)
    assert rise[50] == pytest.approx(5, abs=1.2)
    assert np.median(np.abs(rise - (mean - expected))[:45]) < 0.3 and np.median(np.abs(rise + fall)) < 0.5


def test_rare_signed_shifts_are_found_at_their_own_place_only():
    rng = np.random.default_rng(0)
    carries = np.arange(KMER_COUNT) // 64 % 4 == 3
    shifts = 2.5 * rng.choice([-1, 1], KMER_COUNT) * carries
    residuals = rng.normal(size=(2, KMER_COUNT, 2000))
    residuals[1] += shifts[:, None] * (rng.random((KMER_COUNT, 2000)) < 0.03)
    counts = np.apply_along_axis(lambda row: np.histogram(row, BIN_COUNT, (-6, 6))[0], 2, residuals)
    counts = np.stack([counts, counts[..., ::-1]], 1)
    fits = {share: fit_shifts(counts, 3, share) for share in (0.01, 0.03, 0.3)}
    assert max(fits, key=lambda share: fits[share].log_likelihood) == 0.03
    _, up_bias, up, down_bias, down = fits[0.03].terms
    means = np.exp(up_bias + up**2 / 2) * up - np.exp(down_bias + down**2 / 2) * down
    assert np.abs(means[3] - shifts)[carries].mean() < 0.3
    assert np.abs(means[[0, 1, 2, 4]]).mean() < 0.1
