"""Turn a sample's scores into true log likelihood ratios: offset + slope × score.

The offset takes up a run's shift, and the slope the strength of the label. Where a control demands it, the
line also bends, as for a classifier that some old reads fool completely.

Sets of reads that differ in their new fraction reveal all this, whatever the distribution of old reads'
scores. Maximised over that distribution, the log likelihood is that of each set's own mixture, less that of
one mixture of them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import exprel

from models.stats.mixture import estimate_binned

# The priors of the offset, the slope's logarithm and the bend, around a classifier that is right.
_PRIOR_SD = np.array([1.5, 0.5, 1.5])
# With no control, genes that differ in their scores for other reasons mimic a fault, so one must be glaring.
_EVIDENCE_WITHOUT_CONTROL = 8.0
_EVIDENCE_WITH_CONTROL, _EVIDENCE_OF_BEND = 2.0, 4.0
_EVIDENCE_OF_DOUBT = (2.0, _EVIDENCE_WITHOUT_CONTROL)
_MAX_MISFIT = 1.5
_PROBED_FRACTIONS = (0.1, 0.9)

Source = Literal["as given", "control", "features", "doubtful"]


@dataclass(frozen=True)
class Calibration:
    """`old_sd` and `new_sd` are the errors that it leaves in the new fraction of wholly old and new RNA."""

    source: Source = "as given"
    offset: float = 0.0
    slope: float = 1.0
    bend: float = 0.0
    old_sd: float = 0.0
    new_sd: float = 0.0

    def ratios(self, scores: np.ndarray) -> np.ndarray:
        return _ratios(np.array([self.offset, np.log(self.slope), self.bend]), scores)


def calibrate(scores: np.ndarray, sets: np.ndarray, control: np.ndarray | None) -> Calibration:
    """`sets[set, bin]` and `control[bin]` count reads, and `scores` holds each bin's mean."""
    pooled = sets.sum(axis=0) + (0 if control is None else control)
    counts = np.vstack([sets, pooled])

    def loss(point: np.ndarray) -> float:
        gains = estimate_binned(counts, _ratios(point, scores), 1).log_likelihood_ratio
        return float(gains[-1] - gains[:-1].sum() + np.sum((point / _PRIOR_SD[: len(point)]) ** 2) / 2)

    starts = [np.array([offset, slope]) for offset in (0, -4, -2, -1, 1, 2, 4) for slope in (0, -0.7, 0.7)]
    best = _descend(loss, min(starts, key=loss))
    if control is not None:
        bent = _descend(loss, min((np.append(best.x, bend) for bend in (0, -1, 1)), key=loss))
        best = bent if bent.fun < best.fun - _EVIDENCE_OF_BEND else best
    evidence = loss(np.zeros(2)) - best.fun
    ratios = _ratios(best.x, scores)
    fractions = np.nan_to_num(estimate_binned(counts, ratios, 1).value)
    old = pooled / (1 + fractions[-1] * (ratios - 1))
    probes = old * (1 + np.outer(_PROBED_FRACTIONS, ratios - 1))

    def probed(point: np.ndarray) -> np.ndarray:
        return np.nan_to_num(estimate_binned(probes, _ratios(point, scores), 1).value) / _PROBED_FRACTIONS[1]

    moves = [(probed(best.x + step) - probed(best.x - step)) / 2 for step in _error_axes(loss, best.x)]
    errors = np.linalg.norm(moves, axis=0)
    source: Source = "features" if control is None else "control"
    if evidence < (_EVIDENCE_WITHOUT_CONTROL if control is None else _EVIDENCE_WITH_CONTROL):
        source = "as given"
    elif control is None and _misfit(sets, old * (1 + np.outer(fractions[:-1], ratios - 1))) > _MAX_MISFIT:
        source = "doubtful"
    else:
        offset, log_slope, *bend = best.x.tolist()
        return Calibration(source, offset, float(np.exp(log_slope)), sum(bend, 0.0), *errors.tolist())
    # The scores stand, but the correction that was not made may be the right one.
    chance = np.interp(evidence, _EVIDENCE_OF_DOUBT, [0, 1]) if control is None else 1
    old_sd, new_sd = (np.sqrt(chance) * np.hypot(errors, probed(best.x) - probed(np.zeros(2)))).tolist()
    return Calibration(source, old_sd=old_sd, new_sd=new_sd)


def _descend(loss: Callable[[np.ndarray], float], start: np.ndarray) -> OptimizeResult:
    simplex = start + np.vstack([0 * start, np.diag(_PRIOR_SD[: len(start)]) / 4])
    options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-2}
    return minimize(loss, start, method="Nelder-Mead", options=options)


def _ratios(point: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A bend of 1 makes the slope grow e-fold over four units of score."""
    bent = scores * exprel(point[2] * scores / 4) if len(point) > 2 else scores
    return np.exp(np.clip(point[0] + np.exp(point[1]) * bent, -20, 20))


def _misfit(counts: np.ndarray, shapes: np.ndarray) -> float:
    """Pearson's χ² per degree of freedom."""
    counts, shapes = counts[counts.any(axis=1)], shapes[counts.any(axis=1)]
    expected = shapes * (counts.sum(axis=1) / shapes.sum(axis=1))[:, None]
    filled = expected.min(axis=0) > 3
    freedom = (len(counts) - 1) * (filled.sum() - 2) - 3
    deviations = (counts - expected)[:, filled] ** 2 / expected[:, filled]
    return float(deviations.sum() / freedom) if freedom > 0 else np.inf


def _error_axes(loss: Callable[[np.ndarray], float], point: np.ndarray) -> np.ndarray:
    """A step of one standard error along each principal axis."""
    steps = 0.02 * np.eye(len(point))
    curvature = [
        [loss(point + a + b) - loss(point + a - b) - loss(point - a + b) + loss(point - a - b) for b in steps]
        for a in steps
    ]
    precisions, axes = np.linalg.eigh(np.array(curvature) / (4 * 0.02**2))
    return axes.T / np.sqrt(np.maximum(precisions, _PRIOR_SD.max() ** -2))[:, None]
