"""From a site's evidence to its probability of editing, its level and its reads' probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from models.editing.method import Estimates
from models.editing.mixture.background import (
    Background,
    Verdict,
    edited_logit,
    fit_log_odds,
    unedited_probability,
)
from models.editing.mixture.bayes import TYPE_WEIGHTS
from models.editing.mixture.context import Design, Rate, bin_ranks, flank_numbers
from models.editing.mixture.read_score import BINS
from models.editing.mixture.scorer import Evidence, MixtureScorer, TrueU, fit_undecided, telling_sites
from models.editing.survey import evenly
from models.errors import InputError
from models.learn.classifier import logistic
from models.pileup.sites import SiteCounts
from models.stats.mixture import Fractions, estimate_binned, marked_probability

_MIN_SITES = 20
_MAX_TRAINING_SITES = 8_000
_MAX_SHARE_SITES = 100_000
_CHUNK_SITES = 10_000
_MIN_CONTROL_READS = 20
_MIN_CONTROLLED_SITES = 100
# A site's mean quality is drawn toward the sample's, as if it had this many more reads.
_PRIOR_READS = 5
# Error rates are skewed: the upper 2.5% of sites lie √2 times as far out as a normal's would.
_SKEW_ALLOWANCE = 2


@dataclass(frozen=True)
class MixtureModel:
    """`controlled` is the background of sites that a control covers: it also knows the errors seen there."""

    true_u: TrueU
    c_undecided: Rate
    mean_c_quality: np.ndarray
    background: Background
    controlled: Background | None
    log_odds: np.ndarray
    min_probability: float

    @classmethod
    def fit(
        cls, name: str, scorer: MixtureScorer, sites: SiteCounts, control: SiteCounts | None, max_fdr: float
    ) -> Self:
        if len(sites) < _MIN_SITES:
            raise InputError(
                f"{name} has {len(sites)} reference Cs with enough reads, and finding edits among errors "
                f"needs {_MIN_SITES}; give more reads or a longer region, or lower min_depth."
            )
        chosen = telling_sites(sites, _MAX_TRAINING_SITES)
        evidence = Evidence(sites.select(chosen))
        reads = evidence.c_reads + _PRIOR_READS
        mean_quality = (evidence.c_quality_sums.T @ (1 / reads)) / max(evidence.c_reads @ (1 / reads), 1e-9)
        covariates = _quality_covariates(evidence, mean_quality)
        background = Background.fit(evidence, covariates, scorer.true_u)
        unedited = unedited_probability(background.judge(evidence, covariates, scorer.true_u).log_factors)
        undecided = fit_undecided(Design(flank_numbers(evidence.sites.context)), evidence, unedited)
        model = cls(scorer.true_u, undecided, mean_quality, background, None, np.log(TYPE_WEIGHTS), 1.0)

        if (
            control is not None
            and (covered := np.flatnonzero(_covers(control))).size >= _MIN_CONTROLLED_SITES
        ):
            covered = covered[telling_sites(sites.select(covered), _MAX_TRAINING_SITES)]
            evidence = Evidence(sites.select(covered))
            covariates = model._control_covariates(evidence, Evidence(control.select(covered)))
            model = replace(model, controlled=Background.fit(evidence, covariates, scorer.true_u))

        spread = evenly(len(sites), _MAX_SHARE_SITES)
        chunks = _chunks(sites.select(spread), None if control is None else control.select(spread))
        log_factors = np.concatenate([model._judge(*chunk).log_factors for chunk in chunks])
        log_odds = fit_log_odds(log_factors)
        threshold = _calling_threshold(logistic(edited_logit(log_factors, log_odds)), max_fdr)
        return replace(model, log_odds=log_odds, min_probability=threshold)

    def estimate(self, sites: SiteCounts, control: SiteCounts | None) -> Estimates:
        levels, log_factors = [], []
        for chunk, control_chunk in _chunks(sites, control):
            verdict = self._judge(chunk, control_chunk)
            levels.append(self._level(chunk, verdict))
            log_factors.append(verdict.log_factors)
        level, by_type = Fractions(*np.concatenate(levels, axis=1)), np.concatenate(log_factors)
        probability = logistic(edited_logit(by_type, self.log_odds))
        log_factor = edited_logit(by_type, np.log(TYPE_WEIGHTS))
        return Estimates(
            level, Evidence(sites).u_reads, probability >= self.min_probability, probability, log_factor
        )

    def read_probabilities(self, sites: SiteCounts, control: SiteCounts | None) -> np.ndarray:
        parts = []
        for chunk, control_chunk in _chunks(sites, control):
            verdict, (as_c, u_lost, c_lost) = self._judge(chunk, control_chunk), self._read_outcomes(chunk)
            with_u = _class_shares(1 - as_c, verdict.true_shares, u_lost)
            with_c = _class_shares(verdict.false_rate, verdict.false_shares, c_lost)
            parts.append(
                marked_probability(np.log(with_u / with_c), self._level(chunk, verdict).value[:, None])
            )
        return np.concatenate(parts)

    def describe(self) -> dict[str, float]:
        return {
            "min_probability": self.min_probability,
            "edited_share": float(logistic(np.logaddexp(*self.log_odds))),
            "false_u_rate": float(np.median(logistic(self.background.rate.logit.by_flank))),
            "true_u_read_as_c": float(np.median(logistic(self.true_u.read_as_c.logit.by_flank))),
        }

    def _control_covariates(self, evidence: Evidence, control: Evidence) -> np.ndarray:
        """How the control's U calls at a site depart, in number and in score, from what its context predicts.

        The regression finds how far to trust them, so a control from another kind of run does no harm.
        """
        covariates = _quality_covariates(evidence, self.mean_c_quality)
        mean, tilt = self.background.expect(evidence, covariates)
        shape, ranks, u_reads = self.background.rate.shape, bin_ranks(BINS), control.u_reads
        excess = np.log((u_reads + shape) / ((u_reads + control.c_reads) * mean + shape))
        lean = control.u_bins @ ranks - u_reads * (self.background.profile.shares(tilt) @ ranks)
        return np.column_stack([covariates, excess, lean / (u_reads + _PRIOR_READS)])

    def _judge(self, sites: SiteCounts, control: SiteCounts | None) -> Verdict:
        evidence = Evidence(sites)
        verdict = self.background.judge(
            evidence, _quality_covariates(evidence, self.mean_c_quality), self.true_u
        )
        if self.controlled and control is not None:
            covered = _covers(control)
            evidence = Evidence(sites.select(covered))
            covariates = self._control_covariates(evidence, Evidence(control.select(covered)))
            for field, better in zip(
                verdict, self.controlled.judge(evidence, covariates, self.true_u), strict=True
            ):
                field[covered] = better
        return verdict

    def _read_outcomes(self, sites: SiteCounts) -> list[np.ndarray]:
        """How often a true U is read as C, and how often a U and a C are left undecided."""
        rates, flanks = (
            (self.true_u.read_as_c, self.true_u.undecided, self.c_undecided),
            flank_numbers(sites.context),
        )
        return [logistic(rate.logit.predict(flanks)).clip(1e-4, 0.8) for rate in rates]

    def _level(self, sites: SiteCounts, verdict: Verdict) -> Fractions:
        """The scores have set the site's false rate, so the level needs only its counts of C and U.

        Undecided reads say more about the site than about the molecule, and are left out. That shifts the
        odds of U by how much more often one allele is lost, which is then undone.
        """
        evidence, (as_c, u_lost, c_lost) = Evidence(sites), self._read_outcomes(sites)
        c_reads, u_reads = evidence.c_reads, evidence.u_reads
        shift = np.log((1 - c_lost) / (1 - u_lost))
        shift_variance = self.true_u.undecided.variance(u_lost) / (1 - u_lost) ** 2
        shift_variance += self.c_undecided.variance(c_lost) / (1 - c_lost) ** 2
        marked_variance = _SKEW_ALLOWANCE * self.true_u.read_as_c.variance(as_c)
        marked_variance += (c_reads / np.maximum(c_reads + u_reads, 1)) ** 2 * shift_variance
        seen = estimate_binned(
            np.column_stack([c_reads, u_reads]),
            marked=np.column_stack([as_c, 1 - as_c]),
            unmarked=np.column_stack([1 - verdict.false_rate, verdict.false_rate]),
            unmarked_sd=verdict.false_rate_sd,
            marked_sd=np.sqrt(marked_variance),
        )
        value, low, high = marked_probability(shift, seen[:3])
        return seen._replace(value=value, low=low, high=high)


def _class_shares(read_as_u: np.ndarray, bin_shares: np.ndarray, undecided: np.ndarray) -> np.ndarray:
    decided = np.column_stack([1 - read_as_u, read_as_u[:, None] * bin_shares])
    return np.column_stack([decided * (1 - undecided)[:, None], undecided])


def _calling_threshold(probabilities: np.ndarray, max_fdr: float) -> float:
    """The probability down to which calls are expected to hold at most that share of false ones."""
    ranked = np.sort(probabilities[probabilities > 0.5])[::-1]
    accepted = np.count_nonzero(np.cumsum(1 - ranked) <= max_fdr * np.arange(1, len(ranked) + 1))
    # The sites at hand may be a part of all, so the threshold is the lowest that one more call could have.
    slack = max_fdr * (accepted + 1) - np.sum(1 - ranked[:accepted])
    return float(max(0.5, min([1 - slack, *ranked[:accepted][-1:]])))


def _covers(control: SiteCounts) -> np.ndarray:
    return control.depth >= _MIN_CONTROL_READS


def _quality_covariates(evidence: Evidence, mean_quality: np.ndarray) -> np.ndarray:
    """Where the basecaller doubts its C calls, it also calls more false U."""
    c_reads = evidence.c_reads[:, None]
    return (evidence.c_quality_sums - c_reads * mean_quality) / (c_reads + _PRIOR_READS)


def _chunks(sites: SiteCounts, control: SiteCounts | None) -> Iterator[tuple[SiteCounts, SiteCounts | None]]:
    for start in range(0, max(len(sites), 1), _CHUNK_SITES):
        chunk = slice(start, start + _CHUNK_SITES)
        yield sites.select(chunk), None if control is None else control.select(chunk)
