"""How the analog shifts each 5-mer's current, learned from runs in which nobody knows which sites carry it.

Where a share of sites is marked, a 5-mer's residuals in the labelled runs are those of the unlabelled runs
with that share of them shifted. Each 5-mer gets a posterior over its shift, under a prior that all 5-mers
with the target in the same place estimate together. Gradient descent finds such a rare, signed shift poorly.
"""

from dataclasses import dataclass

import numpy as np

from models.labeling.bases import Bases
from models.labeling.kmers import KMER_COUNT, places_of
from models.labeling.sites.baseline import MAX_SCORE

BIN_COUNT = 48
MARKED_SHARES = (0.01, 0.02, 0.03, 0.05, 0.1, 0.3, 1.0)
TERM_COUNT = 5

_BIN_WIDTH = 2 * MAX_SCORE / BIN_COUNT
_BIN_CENTRES = (np.arange(BIN_COUNT) + 0.5) * _BIN_WIDTH - MAX_SCORE
_STEPS = np.arange(-16, 17) / 16
_SHIFTS = 5 * _STEPS * np.abs(_STEPS)  # in SDs; finest near zero
_PRIOR_COUNTS = 0.01 + 3.0 * (_SHIFTS == 0)
_EM_ROUNDS = 50
_LEAST_UNSHIFTED = 1e-3


@dataclass(frozen=True)
class Shifts:
    """`terms[:, place, 5-mer]` describes the 5-mer centred `place` − 2 bases 3' of a marked site.

    A residual z there is `flat + exp(up_bias + up × z) + exp(down_bias − down × z)` times as likely as
    beside an unmarked site, with the terms in that order. The site's own base is ignored in the look-up.
    """

    terms: np.ndarray
    log_likelihood: float


def count_residuals(
    bases: Bases, residuals: np.ndarray, groups: np.ndarray, weights: np.ndarray, group_count: int
) -> np.ndarray:
    """Weighted counts by the reads' group, 5-mer and bin."""
    known = (bases.kmers >= 0) & (residuals != 0)
    bins = ((residuals + MAX_SCORE) / _BIN_WIDTH).astype(np.intp).clip(0, BIN_COUNT - 1)
    cells = (np.repeat(groups, bases.lengths) * KMER_COUNT + bases.kmers) * BIN_COUNT + bins
    counts = np.bincount(
        cells[known], np.repeat(weights, bases.lengths)[known], group_count * KMER_COUNT * BIN_COUNT
    )
    return counts.reshape(group_count, KMER_COUNT, BIN_COUNT)


def fit_shifts(counts: np.ndarray, target: int, marked_share: float) -> Shifts:
    """`counts[class, side]`: the unlabelled runs and then the labelled, and of each the rises and falls."""
    rises, falls = (_log_likelihoods(counts[:, side], marked_share) for side in range(2))
    log_likelihoods = np.hstack([falls[:, :0:-1], rises])
    peaks = log_likelihoods.max(1)
    likelihoods = np.exp(log_likelihoods - peaks[:, None])
    holds_target = places_of(target).T[::-1]
    alone = holds_target & (holds_target.sum(0) == 1)
    strengths = (
        np.array([_fit_prior(likelihoods[kmers]) @ _SHIFTS**2 for kmers in alone])[:, None] * holds_target
    )

    # A 5-mer with several targets owes its shift to the strongest place, or one mark would count many times.
    posteriors, log_likelihood = np.zeros_like(likelihoods), 0.0
    for place, kmers in enumerate(holds_target):
        owned = kmers & (strengths.argmax(0) == place)
        joint = likelihoods[owned] * _fit_prior(likelihoods[owned])
        posteriors[owned] = joint / joint.sum(1, keepdims=True)
        log_likelihood += (np.log(joint.sum(1)) + peaks[owned]).sum()
    # Squared, as noise gives every place some strength.
    by_place = posteriors * (strengths / strengths.max(0).clip(1e-9))[:, :, None] ** 2

    digits = 4 ** np.arange(5)[:, None]
    kmers = np.arange(KMER_COUNT)
    with_target = kmers + (target - kmers // digits % 4) * digits
    return Shifts(_two_point_terms(by_place[np.arange(5)[:, None], with_target]), log_likelihood)


def _log_likelihoods(counts: np.ndarray, marked_share: float) -> np.ndarray:
    """Of each size, given which class each residual came from. An oddity that both share is no evidence."""
    totals = counts.sum(2, keepdims=True)
    unlabeled, labeled = counts * totals.min(0) / totals.clip(1e-9)
    density = counts[0].sum(0) / max(counts[0].sum(), 1e-9) + 1e-5
    shifted = np.interp(_BIN_CENTRES[:, None] - _SHIFTS[_SHIFTS >= 0], _BIN_CENTRES, density)
    ratios = 1 - marked_share + marked_share * shifted / density[:, None]
    return labeled @ np.log(ratios) + (labeled + unlabeled) @ np.log(2 / (1 + ratios))


def _fit_prior(likelihoods: np.ndarray) -> np.ndarray:
    prior = np.full(len(_SHIFTS), 1 / len(_SHIFTS))
    for _ in range(_EM_ROUNDS):
        prior = prior * (1 / (likelihoods @ prior) @ likelihoods) + _PRIOR_COUNTS
        prior /= prior.sum()
    return prior


def _two_point_terms(posteriors: np.ndarray) -> np.ndarray:
    """One shift up and one down, each with the first two moments of its side of the posterior."""
    flat, terms = 1.0, []
    for sizes in (_SHIFTS.clip(0), -_SHIFTS.clip(None, 0)):
        first, second = posteriors @ sizes + 1e-9, posteriors @ sizes**2 + 1e-9
        share, size = first**2 / second, second / first
        flat -= share
        terms += [np.log(share) - size**2 / 2, size]
    return np.stack([np.clip(flat, _LEAST_UNSHIFTED, None), *terms]).astype(np.float32)
