"""Fit a model's calibration to held-out scores, and find its error by refitting it to reweighted genes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from models.labeling.calibration import REFITS, centre_and_spread
from models.labeling.model import Calibration, NullScores, Refit
from models.labeling.split import balancing_weights, even_classes, length_bins

# The prior on the labelled runs' purity is worth this many reads that are known to be new, and to be old.
_PURITY_PRIOR_READS = np.array([4, 0.5])
_FIRST_PURITY, _PURITY_BOUNDS = 0.9, (0.5, 0.9999)
# The slope's logarithm, the midpoint between the classes, half_sites in typical reads, and the intercept.
_FIRST_CURVE, _CURVE_BOUNDS = [0.5, 0.5, 1, 0], [(-4, 4), (0, 1), (0, 20), (-10, 10)]


@dataclass(frozen=True)
class Scored:
    """One model's held-out reads. Those of one of the `groups` share their errors."""

    scores: np.ndarray
    sites: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    @cached_property
    def _weights(self) -> np.ndarray:
        return balancing_weights(self.labels, length_bins(self.sites))

    @cached_property
    def _targets(self) -> np.ndarray:
        """With Platt's pseudo-reads: classes that separate give no certainty."""
        return np.where(self.labels, 1 - 1 / (self.labels.sum() + 2), 1 / ((~self.labels).sum() + 2))

    @cached_property
    def _units(self) -> tuple[float, float, float, float]:
        """The unlabelled mean, the labelled runs' lead over it, the scores' SD and the typical sites."""
        unlabeled, labeled = self.scores[~self.labels].mean(), self.scores[self.labels].mean()
        return unlabeled, labeled - unlabeled, max(self.scores.std(), 1e-9), float(np.median(self.sites))

    def calibration(self, curve: np.ndarray) -> Calibration:
        (log_slope, between, half, intercept), (unlabeled, lead, spread, typical) = curve, self._units
        return Calibration(
            slope=np.exp(log_slope) * (1 + half) / spread,
            midpoint=unlabeled + between * lead,
            half_sites=half * typical,
            intercept=intercept,
        )

    def read_weights(self, group_weights: np.ndarray) -> np.ndarray:
        """The classes are balanced by design, so a bootstrap must not unbalance them."""
        return even_classes(group_weights[self.groups] * self._weights, self.labels) * self._weights.mean()

    def misfit(self, curve: np.ndarray, purity: float, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient by the curve and the purity.

        The labelled runs are a mixture, so their reads are (1 − purity) + purity × ratio times as likely.
        """
        fitted, (_, lead, _, typical) = self.calibration(curve), self._units
        slopes = fitted.slope * self.sites / (self.sites + fitted.half_sites)
        evidence = slopes * (self.scores - fitted.midpoint)
        new = np.log(purity) + evidence + fitted.intercept
        # The odds of a labelled run are `odds / one`. Both are scaled so that neither overflows.
        log_scale = np.maximum(new, 0)
        one, new_odds = np.exp(-log_scale), np.exp(new - log_scale)
        odds = (1 - purity) * one + new_odds
        by_run = weights * (odds / (one + odds) - self._targets)
        by_new = by_run * new_odds / odds
        gradient = [
            by_new @ evidence,
            -lead * by_new @ slopes,
            by_new @ (evidence * (1 / (1 + curve[2]) - typical / (self.sites + fitted.half_sites))),
            by_new.sum() + fitted.intercept,
            (by_new.sum() / purity - by_run.sum()) / (1 - purity),
        ]
        losses = log_scale + np.log(one + odds) - self._targets * (log_scale + np.log(odds))
        return weights @ losses + fitted.intercept**2 / 2, np.array(gradient)

    def null_scores(self, weights: np.ndarray | None = None, exponent: float | None = None) -> NullScores:
        """Without an exponent, the likeliest is found."""
        scores, relative = self.scores[~self.labels], self.sites[~self.labels] / 250
        own = None if weights is None else weights[self.groups[~self.labels]]
        centre = centre_and_spread(scores, own)[0]

        def spread(exponent: float) -> float:
            return centre_and_spread((scores - centre) * relative**exponent, own)[1]

        if exponent is None:
            exponent = min(
                np.linspace(0, 0.5, 11).tolist(),
                key=lambda each: np.log(spread(each) / relative**each).mean(),
            )
        return NullScores(centre=centre, spread=spread(exponent), exponent=exponent)


def fit_calibration(sets: Sequence[Scored]) -> tuple[Calibration, float]:
    """Of the first set, and the share of new molecules in the labelled runs.

    That share scales every fraction and is hard to see, so other models' sets of the same runs help fit it.
    """
    best = _fit(sets, np.ones(_group_count(sets)), _PURITY_PRIOR_READS)
    return sets[0].calibration(best[:4]), float(best[-1])


def refit_calibration(sets: Sequence[Scored], seed: int) -> tuple[Refit, ...]:
    """The Bayesian bootstrap, which draws the prior's weight too."""
    rng, exponent, refits = np.random.default_rng(seed), sets[0].null_scores().exponent, []
    for weights in rng.exponential(size=(REFITS, _group_count(sets))):
        curve = _fit(sets, weights, rng.gamma(_PURITY_PRIOR_READS))[:4]
        refits.append(
            Refit(calibration=sets[0].calibration(curve), null_scores=sets[0].null_scores(weights, exponent))
        )
    return tuple(refits)


def _group_count(sets: Sequence[Scored]) -> int:
    return 1 + max(int(scored.groups.max()) for scored in sets)


def _fit(sets: Sequence[Scored], weights: np.ndarray, prior_reads: np.ndarray) -> np.ndarray:
    """Each set's curve, then the purity."""
    by_read = [scored.read_weights(weights) for scored in sets]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        purity, shares = point[-1], np.array([point[-1], 1 - point[-1]])
        misfits, gradients = zip(
            *(
                scored.misfit(curve, purity, own)
                for scored, curve, own in zip(sets, point[:-1].reshape(-1, 4), by_read, strict=True)
            ),
            strict=True,
        )
        by_purity = np.sum(gradients, 0)[-1] - prior_reads / shares @ [1, -1]
        return sum(misfits) - prior_reads @ np.log(shares), np.append(np.array(gradients)[:, :-1], by_purity)

    first, bounds = [*_FIRST_CURVE * len(sets), _FIRST_PURITY], [*_CURVE_BOUNDS * len(sets), _PURITY_BOUNDS]
    return minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds).x
