"""Outlying libraries: Rosner's test on the first principal component of variance-stabilized counts."""

import numpy as np
from scipy.special import stdtrit

from models.enrichment.clustering import centred_gram, components
from models.stats.dispersion import GRID, best_dispersion, profile_likelihood
from models.stats.scaling import median_ratios

_TREND_GENES = 1000
_MAX_OUTLIERS = 3
_ALPHA = 0.05


def first_component(counts: np.ndarray) -> np.ndarray:
    vectors, values = components(centred_gram(stabilize(counts)), 1)
    return vectors @ values


def stabilize(counts: np.ndarray) -> np.ndarray:
    """DESeq2's blind transformation (Anders and Huber 2010), for the dispersion trend a + b / mean."""
    sizes = median_ratios(counts)
    if not np.isfinite(sizes).all():
        sizes = counts.sum(1) / counts.sum(1).mean()
    scaled = counts / sizes[:, None]
    means = scaled.mean(0)
    order = np.argsort(means, kind="stable")[-max(np.sum(means > 5), 10) :]
    genes = order[np.linspace(0, len(order) - 1, min(len(order), _TREND_GENES)).round().astype(int)]
    profile = profile_likelihood(counts[:, genes], np.ones((len(counts), 1)), np.log(sizes))
    a, b = _fit_trend(means[genes], best_dispersion(profile.values))
    return np.array([2 * np.log2((np.sqrt(row) + np.sqrt(row + (1 + b) / a)) / 2) for row in scaled])


def _fit_trend(means: np.ndarray, dispersions: np.ndarray) -> tuple[float, float]:
    """A gamma regression that leaves out genes far from the trend, or at the Poisson limit."""
    design = np.column_stack([np.ones(len(means)), 1 / means])
    trend = np.array([0.1, 1])
    for _ in range(30):
        expected = design @ trend
        weights = ((dispersions > GRID[0]) & (dispersions < 15 * expected)) / expected
        trend = np.maximum(np.linalg.lstsq(design * weights[:, None], dispersions * weights)[0], [GRID[0], 0])
    return trend[0], trend[1]


def rosner_outliers(values: np.ndarray) -> np.ndarray:
    """Rosner 1983. Each value removed up to the last significant step is an outlier."""
    remaining, outliers = np.ones(len(values), bool), np.zeros(len(values), bool)
    for count in range(len(values), max(len(values) - _MAX_OUTLIERS, 2), -1):
        deviations = np.abs(values - values[remaining].mean()) * remaining
        t = stdtrit(count - 2, 1 - _ALPHA / 2 / count)
        critical = t * (count - 1) / np.sqrt((count - 2 + t**2) * count)
        significant = deviations.max() > critical * values[remaining].std(ddof=1)
        remaining[deviations.argmax()] = False
        if significant:
            outliers = ~remaining
    return outliers
