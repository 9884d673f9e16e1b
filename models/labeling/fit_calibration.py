"""Fit a model's calibration to held-out scores."""

import numpy as np
from scipy.optimize import minimize

from models.labeling.calibration import centre_and_spread
from models.labeling.model import Calibration, NullScores
from models.labeling.split import balancing_weights, length_bins

# The prior on the labelled runs' purity is worth this many reads that are known to be new.
_PURITY_PRIOR_READS = 10


def fit_calibration(scores: np.ndarray, sites: np.ndarray, labels: np.ndarray) -> tuple[Calibration, float]:
    """Also returns the share of new molecules in the labelled runs.

    Those runs are a mixture, so their reads are (1 − purity) + purity × ratio times as likely as the others.
    """
    weights = balancing_weights(labels, length_bins(sites))
    # Platt's pseudo-reads: classes that separate give no certainty.
    targets = np.where(labels, 1 - 1 / (labels.sum() + 2), 1 / ((~labels).sum() + 2))
    unlabeled, labeled = scores[~labels].mean(), scores[labels].mean()
    spread, typical = max(scores.std(), 1e-9), np.median(sites)

    def calibration(values: np.ndarray) -> Calibration:
        log_slope, between, half_sites, intercept, _ = values
        return Calibration(
            slope=np.exp(log_slope) * (1 + half_sites) / spread,
            midpoint=unlabeled + between * (labeled - unlabeled),
            half_sites=half_sites * typical,
            intercept=intercept,
        )

    def loss(values: np.ndarray) -> float:
        fitted, purity = calibration(values), values[-1]
        new = fitted.slope * (scores - fitted.midpoint) * sites / (sites + fitted.half_sites)
        run = np.logaddexp(np.log1p(-purity), np.log(purity) + new + fitted.intercept)
        misfit = weights @ (np.logaddexp(0, run) - targets * run)
        return float(misfit - _PURITY_PRIOR_READS * np.log(purity) + fitted.intercept**2 / 2)

    bounds = [(-4, 4), (0, 1), (0, 20), (-10, 10), (0.5, 0.9999)]
    best = minimize(loss, [0.5, 0.5, 1, 0, 0.95], method="L-BFGS-B", bounds=bounds).x
    return calibration(best), float(best[-1])


def fit_null_scores(scores: np.ndarray, sites: np.ndarray) -> NullScores:
    """From unlabelled reads."""
    relative = sites / 250

    def misfit(exponent: float) -> float:
        return np.log(fitted(exponent).spread) - exponent * np.log(relative).mean()

    def fitted(exponent: float) -> NullScores:
        centre = centre_and_spread(scores)[0]
        spread = centre_and_spread((scores - centre) * relative**exponent)[1]
        return NullScores(centre=centre, spread=spread, exponent=exponent)

    return fitted(min(np.linspace(0, 0.5, 11).tolist(), key=misfit))
