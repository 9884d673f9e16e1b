"""From a model's score to a likelihood ratio, with and without an experiment's own control."""

from dataclasses import dataclass

import numpy as np

from models.labeling.model import Calibration, NullScores

MAX_LOG_RATIO = 14.0
MIN_CONTROL_READS = 20
REFITS = 50

_READS_PER_KNOT = 150
_MAX_KNOTS = 10
_OUTLIER_SHARE = 0.01


def log_ratios(calibration: Calibration, scores: np.ndarray, sites: np.ndarray) -> np.ndarray:
    evidence = (scores - calibration.midpoint) * sites / (sites + calibration.half_sites)
    return (calibration.slope * evidence + calibration.intercept).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)


def null_spread(null: NullScores, sites: np.ndarray) -> np.ndarray:
    return null.spread * (sites / 250) ** -null.exponent


def centre_and_spread(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The mean and SD, with the wildest values drawn in."""
    tamed = values.clip(*np.quantile(values, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]))
    centre = np.average(tamed, weights=weights)
    variance = np.average((tamed - centre) ** 2, weights=weights) * len(values) / (len(values) - 1)
    return float(centre), max(float(np.sqrt(variance)), 1e-9)


@dataclass(frozen=True)
class ControlProfile:
    """Where a control's scores lie, by number of sites, in units of the training's unlabelled reads."""

    log_sites: list[float]
    centres: list[float]
    spreads: list[float]

    @classmethod
    def fit(cls, null: NullScores, scores: np.ndarray, sites: np.ndarray) -> "ControlProfile":
        deviations = (scores - null.centre) / null_spread(null, sites)
        knots = int(np.clip(len(scores) // _READS_PER_KNOT, 1, _MAX_KNOTS))
        parts = np.array_split(np.argsort(sites, kind="stable"), knots)
        centres, spreads = zip(*(centre_and_spread(deviations[part]) for part in parts), strict=True)
        return cls([float(np.log(sites[part]).mean()) for part in parts], list(centres), list(spreads))

    def correct(self, null: NullScores, scores: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Shift and scale scores so that the control's would lie where the training's unlabelled ones did."""
        centre, spread = (
            np.interp(np.log(sites), self.log_sites, values) for values in (self.centres, self.spreads)
        )
        return null.centre + (scores - null.centre - centre * null_spread(null, sites)) / spread


def gaussian_calibration(separation: float) -> Calibration:
    """For scores that are N(0, 1) in unlabelled reads and N(`separation`, 1) in labelled ones."""
    return Calibration(slope=separation, midpoint=separation / 2, half_sites=0, intercept=0)
