"""What an unedited site looks like: how many false U calls it has, and how they score."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from models.editing.mixture.bayes import TYPE_WEIGHTS, FalseU, log_factors_without_u, weigh_sites
from models.editing.mixture.context import (
    Design,
    Profile,
    Rate,
    fit_profile,
    fit_rate,
    flank_numbers,
)
from models.editing.mixture.scorer import Evidence, TrueU
from models.editing.survey import plainly_edited
from models.learn.classifier import logistic
from models.pileup.sites import find_keys

# A site's tilt from its context's, in standard deviations. The far side is the one that mimics editing.
_DEVIATIONS = {-1.4: 0.24, 0.0: 0.525, 1.4: 0.22, 2.8: 0.015}
# A few sites, such as those beside a modified base, err more often and more surely than their context.
_ODD_SHARE, _ODD_RATE_FACTOR, _ODD_LIKENESS, _ODD_SHAPE, _ODD_CONCENTRATION = 0.005, 4.0, 0.3, 2.0, 6.0
# Transcription errors and deamination put a real U into a few molecules at any site.
_STRAY_U_RATE = 2e-4
_MAX_MEAN_RATE = 0.25
_ROUNDS = 2
_MAX_Z = 3
_MAX_LOG_FACTOR = 100
# The share of edited sites starts as if these many of each had been seen.
_PRIOR_EDITED, _PRIOR_UNEDITED = 0.5, 50
# Faint sites are hard to count, so it takes this many edited sites to move the split between the types.
_PRIOR_SPLIT_SITES = 50


class Verdict(NamedTuple):
    """Per site: the log Bayes factor of each type of editing, then its U calls if it is edited."""

    log_factors: np.ndarray
    true_shares: np.ndarray
    false_shares: np.ndarray
    false_rate: np.ndarray
    false_rate_sd: np.ndarray


@dataclass(frozen=True)
class Background:
    """`own_logit` and `own_tilt` take back what each training site taught the model about itself."""

    covariate_scale: np.ndarray
    rate: Rate
    profile: Profile
    training_keys: np.ndarray
    own_logit: np.ndarray
    own_tilt: np.ndarray

    @classmethod
    def fit(cls, evidence: Evidence, covariates: np.ndarray, true_u: TrueU) -> Self:
        """Sites count by their probability of being unedited, which each round refines."""
        scale = np.sqrt(np.mean(covariates**2, axis=0)) + 1e-6
        flanks, standard = flank_numbers(evidence.sites.context), np.clip(covariates / scale, -_MAX_Z, _MAX_Z)
        design, (c_reads, u_bins) = Design(flanks, standard), evidence.thinned()
        u_reads = u_bins.sum(axis=1)
        weights = 1.0 - plainly_edited(u_reads, u_reads + c_reads)
        for _ in range(_ROUNDS):
            rate, logits = fit_rate(design, u_reads, u_reads + c_reads, weights)
            profile, tilts = fit_profile(design, u_bins, weights, _DEVIATIONS)
            own = (
                rate.logit.predict(flanks, standard) - logits,
                profile.tilt.predict(flanks, standard) - tilts,
            )
            background = cls(scale, rate, profile, evidence.sites.key, *own)
            weights = unedited_probability(background.judge(evidence, covariates, true_u).log_factors)
        return background

    def expect(self, evidence: Evidence, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each site's mean false rate and tilt."""
        flanks = flank_numbers(evidence.sites.context)
        standard = np.clip(covariates / self.covariate_scale, -_MAX_Z, _MAX_Z)
        logit, tilt = self.rate.logit.predict(flanks, standard), self.profile.tilt.predict(flanks, standard)
        index = find_keys(evidence.sites.key, self.training_keys)
        logit[index[index >= 0]] -= self.own_logit[index >= 0]
        tilt[index[index >= 0]] -= self.own_tilt[index >= 0]
        return np.minimum(logistic(logit), _MAX_MEAN_RATE) + _STRAY_U_RATE, tilt

    def judge(self, evidence: Evidence, covariates: np.ndarray, true_u: TrueU) -> Verdict:
        mean, tilt = self.expect(evidence, covariates)
        c_reads, u_bins = evidence.thinned()
        true_shares = true_u.profile.shares(
            true_u.profile.tilt.predict(flank_numbers(evidence.sites.context))
        )
        has_u = np.flatnonzero(evidence.u_reads)
        kinds = self._kinds(mean[has_u], tilt[has_u], true_shares[has_u])
        log_factors, false_shares = log_factors_without_u(c_reads), self.profile.shares(tilt)
        true_alphas = true_u.profile.concentration * true_shares[has_u]
        log_factors[has_u], kind_shares, false_calls = weigh_sites(
            c_reads[has_u], u_bins[has_u], kinds, true_alphas
        )

        alphas = np.einsum("sk,skb->sb", kind_shares, kinds.alphas)
        false_shares[has_u] = alphas / np.einsum("sb->s", alphas)[:, None]
        errors, trials = np.full(len(mean), self.rate.shape), self.rate.shape / mean + c_reads
        errors[has_u] = np.einsum("sk,sk->s", kind_shares, kinds.rate_a) + false_calls
        trials[has_u] = errors[has_u] + np.einsum("sk,sk->s", kind_shares, kinds.rate_b) + c_reads[has_u]
        return Verdict(log_factors, true_shares, false_shares, errors / trials, np.sqrt(errors) / trials)

    def _kinds(self, mean: np.ndarray, tilt: np.ndarray, true_shares: np.ndarray) -> FalseU:
        deviations = self.profile.tilt_sd * np.array([*_DEVIATIONS, 0])
        likeness = np.repeat(_STRAY_U_RATE / mean[:, None], len(deviations), axis=1)
        likeness[:, -1] = np.maximum(likeness[:, -1], _ODD_LIKENESS)
        shares = self.profile.shares(tilt[:, None] + deviations)
        shares += likeness[..., None] * (true_shares[:, None] - shares)

        def by_kind(usual: float, odd: float) -> np.ndarray:
            return np.array([usual] * len(_DEVIATIONS) + [odd])

        weights = np.array([*(share * (1 - _ODD_SHARE) for share in _DEVIATIONS.values()), _ODD_SHARE])
        means = np.minimum(mean[:, None] * by_kind(1, _ODD_RATE_FACTOR), _MAX_MEAN_RATE)
        shapes = np.tile(by_kind(self.rate.shape, _ODD_SHAPE), (len(mean), 1))
        alphas = shares * by_kind(self.profile.concentration, _ODD_CONCENTRATION)[:, None]
        return FalseU(weights, shapes, shapes * (1 - means) / means, alphas)


def fit_log_odds(log_factors: np.ndarray) -> np.ndarray:
    """The prior odds of each type of edited site against an unedited one, by expectation maximisation."""
    factors = np.exp(log_factors.clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))
    odds = _PRIOR_EDITED * TYPE_WEIGHTS / _PRIOR_UNEDITED
    for _ in range(200):
        unedited = 1 / (1 + factors @ odds)
        edited = odds * (unedited @ factors)
        split = (edited + _PRIOR_SPLIT_SITES * TYPE_WEIGHTS) / (edited.sum() + _PRIOR_SPLIT_SITES)
        last, odds = odds, split * (edited.sum() + _PRIOR_EDITED) / (unedited.sum() + _PRIOR_UNEDITED)
        if np.allclose(odds, last, rtol=0.002, atol=0):
            break
    return np.log(odds)


def edited_logit(log_factors: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    return np.logaddexp(*(log_factors + log_odds).T)


def unedited_probability(log_factors: np.ndarray) -> np.ndarray:
    return logistic(-edited_logit(log_factors, fit_log_odds(log_factors)))
