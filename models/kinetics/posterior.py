"""Half-lives from the mixture likelihood on a grid, under a log-normal prior fitted across features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from models.kinetics.decay import Pulse
from models.kinetics.evidence import NODE_RATIOS, Evidence
from models.stats.mixture import log_likelihood_grid

_GRID_STEP = 0.025
_FEATURES_PER_PASS = 4096
_REPLICATE_SDS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.7)
# What is assumed of the prior where there are too few features to fit it: its median and its log-scale SD.
_USUAL_LOG_MEDIAN, _USUAL_LOG_SD = np.array([np.log(180), 2.0]), np.array([np.log(1.1), 0.5])
# The share of the prior that is flat, so that it does not drag in outliers such as spike-ins.
_OUTLIER_SHARE = 0.005
_INDEPENDENT = 0.99
_LOG_FLOOR = -30.0


@dataclass(frozen=True)
class HalfLives:
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    prior_median: float
    prior_sd: float
    replicate_sd: float


def half_life_grid(pulses: Sequence[Pulse]) -> np.ndarray:
    """Log half-lives, out to where no depth could tell them apart."""
    minutes = [pulse.minutes for pulse in pulses]
    return np.arange(np.log(min(minutes) / 30), np.log(max(*minutes, 60) * 500), _GRID_STEP)


def estimate_half_lives(
    samples: Sequence[Evidence], pulses: Sequence[Pulse], features: np.ndarray
) -> HalfLives:
    """Posterior medians and 95% intervals. Each replicate may stray from a feature's half-life."""
    grid = half_life_grid(pulses)

    def log_likelihood(rows: np.ndarray, replicate_sd: float, shared: bool = True) -> np.ndarray:
        total = np.zeros((len(rows), len(grid)), np.float32)
        blur = _blur(grid, replicate_sd) if replicate_sd else None
        for sample, pulse in zip(samples, pulses, strict=True):
            fractions = pulse.new_fraction(np.exp(grid))
            histogram = sample.histogram if shared else sample.unshared_histogram
            own = log_likelihood_grid(histogram[rows], NODE_RATIOS, fractions)
            if shared:
                own *= sample.independence[rows, None]
                own += np.outer(sample.tilt[rows], fractions.astype(np.float32))
            own -= own.max(axis=1, keepdims=True)
            total += own if blur is None else np.log(_exp(own) @ blur)
        return total

    replicate_sd = 0.0
    if len(samples) > 1:
        depth = np.sum([sample.reads[features] for sample in samples], axis=0)
        deepest = features[np.argsort(-depth, kind="stable")[:1000]]
        replicate_sd = max(_REPLICATE_SDS, key=lambda sd: _fit_prior(log_likelihood(deepest, sd), grid)[1])
    drawn = features[:: 1 + len(features) // 8000]
    point, _ = _fit_prior(log_likelihood(drawn, replicate_sd), grid)
    if any(sample.independence[drawn].min() < _INDEPENDENT for sample in samples):
        # Features that share reads are each fitted to what the others leave, which hides how they differ.
        point[1] = _fit_prior(log_likelihood(drawn, replicate_sd, shared=False), grid)[0][1]
    log_prior = np.log(_prior(point, grid))
    quantiles = [
        _quantiles(
            log_likelihood(features[start : start + _FEATURES_PER_PASS], replicate_sd) + log_prior, grid
        )
        for start in range(0, len(features), _FEATURES_PER_PASS)
    ]
    value, low, high = np.exp(np.hstack(quantiles))
    return HalfLives(value, low, high, float(np.exp(point[0])), float(np.exp(point[1])), replicate_sd)


def _exp(logs: np.ndarray) -> np.ndarray:
    """The floor spares the processor subnormal numbers."""
    return np.exp(np.maximum(logs, _LOG_FLOOR))


def _blur(grid: np.ndarray, sd: float) -> np.ndarray:
    weights = _exp(-0.5 * (np.subtract.outer(grid, grid) / sd) ** 2)
    return (weights / weights.sum(axis=0)).astype(np.float32)


def _prior(point: np.ndarray, grid: np.ndarray) -> np.ndarray:
    weights = _exp(-0.5 * ((grid - point[0]) / np.exp(point[1])) ** 2)
    return ((1 - _OUTLIER_SHARE) * weights / weights.sum() + _OUTLIER_SHARE / len(grid)).astype(np.float32)


def _fit_prior(log_likelihood: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, float]:
    """The logarithms of the median and of the SD, and the log marginal likelihood there."""
    peaks = log_likelihood.max(axis=1, keepdims=True)
    likelihood = _exp(log_likelihood - peaks)
    usual, usual_sd = np.column_stack([_USUAL_LOG_MEDIAN, _USUAL_LOG_SD])

    def loss(point: np.ndarray) -> float:
        fit = np.log(likelihood @ _prior(point, grid)).sum(dtype=float)
        return float(np.sum(((point - usual) / usual_sd) ** 2) / 2 - fit)

    simplex = usual + np.array([[0, 0], [-1, 0], [0, -0.3]])
    best = minimize(
        loss, usual, method="Nelder-Mead", options={"initial_simplex": simplex, "xatol": 5e-3, "fatol": 0.05}
    )
    return best.x, float(peaks.sum(dtype=float) - best.fun)


def _quantiles(log_posterior: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The median and the interval's ends. Each point's mass is spread over its step of the grid."""
    mass = _exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
    below = np.cumsum(mass, axis=1)
    rows, found = np.arange(len(mass)), []
    for level in (0.5, 0.025, 0.975):
        wanted = level * below[:, -1]
        step = np.argmax(below >= wanted[:, None], axis=1)
        found.append(grid[step] + _GRID_STEP * (0.5 - (below[rows, step] - wanted) / mass[rows, step]))
    return np.array(found)
