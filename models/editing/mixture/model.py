"""From a site's evidence to its probability of editing, its level and its reads' probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from models.editing.method import Estimates
from models.editing.mixture.background import Background, Verdict, edited_log_odds
from models.editing.mixture.context import Design, Rate, bin_ranks, flank_numbers, logistic
from models.editing.mixture.read_score import BINS
from models.editing.mixture.scorer import Evidence, MixtureScorer, TrueU, fit_undecided, telling_sites
from models.editing.survey import evenly
from models.errors import InputError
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


class _Molecules(NamedTuple):
    """[site, class]: how molecules with U and with C are read."""

    with_u: np.ndarray
    with_c: np.ndarray
    level: Fractions
    log_bayes_factor: np.ndarray


@dataclass(frozen=True)
class MixtureModel:
    """`controlled` is the background of sites that a control covers: it also knows the errors seen there."""

    true_u: TrueU
    c_undecided: Rate
    mean_c_quality: np.ndarray
    background: Background
    controlled: Background | None
    log_odds: float

    @classmethod
    def fit(cls, name: str, scorer: MixtureScorer, sites: SiteCounts, control: SiteCounts | None) -> Self:
        if len(sites) < _MIN_SITES:
            raise InputError(
                f"{name} has {len(sites)} reference Cs with enough reads, and telling editing from errors needs "
                f"{_MIN_SITES}; give more reads or a longer region, or lower min_depth."
            )
        chosen = telling_sites(sites, _MAX_TRAINING_SITES)
        evidence = Evidence(sites.select(chosen))
        reads = evidence.c_reads + _PRIOR_READS
        mean_quality = (evidence.c_quality_sums.T @ (1 / reads)) / max(evidence.c_reads @ (1 / reads), 1e-9)
        covariates = _quality_covariates(evidence, mean_quality)
        background = Background.fit(evidence, covariates, scorer.true_u)
        log_factors = background.judge(evidence, covariates, scorer.true_u).log_bayes_factor
        unedited = logistic(-log_factors - edited_log_odds(log_factors))
        undecided = fit_undecided(Design(flank_numbers(evidence.sites.context)), evidence, unedited)
        model = cls(scorer.true_u, undecided, mean_quality, background, None, 0.0)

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
        log_factors = np.concatenate([model._judge(*chunk).log_bayes_factor for chunk in chunks])
        return replace(model, log_odds=edited_log_odds(log_factors))

    def estimate(self, sites: SiteCounts, control: SiteCounts | None) -> Estimates:
        parts = [self._molecules(*chunk)[2:] for chunk in _chunks(sites, control)]
        level = Fractions(*np.concatenate([level for level, _ in parts], axis=1))
        log_factors = np.concatenate([log_factors for _, log_factors in parts])
        return Estimates(level, Evidence(sites).u_reads, logistic(log_factors + self.log_odds), log_factors)

    def read_probabilities(self, sites: SiteCounts, control: SiteCounts | None) -> np.ndarray:
        parts = (self._molecules(*chunk) for chunk in _chunks(sites, control))
        return np.concatenate(
            [
                marked_probability(np.log(part.with_u / part.with_c), part.level.value[:, None])
                for part in parts
            ]
        )

    def describe(self) -> dict[str, float]:
        return {
            "edited_share": float(logistic(np.array(self.log_odds))),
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

    def _molecules(self, sites: SiteCounts, control: SiteCounts | None) -> _Molecules:
        verdict, evidence, flanks = self._judge(sites, control), Evidence(sites), flank_numbers(sites.context)
        rates = (self.true_u.read_as_c, self.true_u.undecided, self.c_undecided)
        as_c, u_lost, c_lost = (logistic(rate.logit.predict(flanks)).clip(1e-4, 0.8) for rate in rates)
        false_rate = verdict.false_rate
        with_u = np.column_stack([as_c, (1 - as_c)[:, None] * verdict.true_shares])
        with_c = np.column_stack([1 - false_rate, false_rate[:, None] * verdict.false_shares])

        # Undecided reads say more about the site than about the molecule, so they are left out. That shifts
        # the odds of U by how much more often one allele is lost, which is undone below.
        decided = np.column_stack([evidence.c_reads, evidence.u_bins])
        c_share = evidence.c_reads / np.maximum(evidence.c_reads + evidence.u_reads, 1)
        loss_variance = sum(
            rate.variance(lost) / (1 - lost) ** 2
            for rate, lost in zip(rates[1:], (u_lost, c_lost), strict=True)
        )
        marked_sd = np.sqrt(self.true_u.read_as_c.variance(as_c) + c_share**2 * loss_variance)
        seen = estimate_binned(decided, with_u, with_c, verdict.false_rate_sd, marked_sd)
        shift = np.log((1 - c_lost) / (1 - u_lost))
        value, low, high = marked_probability(shift, seen[:3])
        return _Molecules(
            np.column_stack([with_u * (1 - u_lost)[:, None], u_lost]),
            np.column_stack([with_c * (1 - c_lost)[:, None], c_lost]),
            seen._replace(value=value, low=low, high=high),
            verdict.log_bayes_factor,
        )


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
