"""How profiles change with age. Profiles are donors by genes, in log2."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import rel_entr, stdtrit

from models.stats.fdr import benjamini_hochberg
from models.stats.ranks import correlation_p_value, spearman

MIN_RHO = {"level": 0.3, "expression": 0.5}
_MAX_P_VALUE = 0.05
_MAX_TRAJECTORY_POINTS = 121
_MAX_TREE_POINTS = 5000


def is_associated(rho: np.ndarray, donors: int, min_rho: float | np.ndarray) -> np.ndarray:
    t = stdtrit(donors - 2, 1 - _MAX_P_VALUE / 2)
    return (np.abs(rho) > t / np.sqrt(donors - 2 + t**2)) & (np.abs(rho) >= min_rho)


def age_associations(
    layer: str, genes: Sequence[str], profiles: np.ndarray, ages: np.ndarray
) -> pl.DataFrame:
    rho = spearman(profiles, ages)
    p_value = correlation_p_value(rho, len(ages) - 2)
    return pl.DataFrame(
        {
            "layer": layer,
            "gene": genes,
            "rho": rho,
            "p_value": p_value,
            "fdr": benjamini_hochberg(p_value),
            "associated": is_associated(rho, len(ages), MIN_RHO[layer]),
        }
    )


def jensen_shannon(profiles: np.ndarray) -> np.ndarray:
    """Each donor's distance, in bits, from the mean profile."""
    linear = 2**profiles
    own, centre = linear / linear.sum(1, keepdims=True), linear.sum(0) / linear.sum()
    middle = (own + centre) / 2
    return np.sqrt(np.maximum((rel_entr(own, middle) + rel_entr(centre, middle)).sum(1), 0) / np.log(4))


def z_scores(profiles: np.ndarray) -> np.ndarray:
    return (profiles - profiles.mean(0)) / np.maximum(profiles.std(0, ddof=1), 1e-9)


def cluster(points: np.ndarray, method: str, count: int) -> np.ndarray:
    """Labels from 1, in order of first appearance."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import cdist

    if len(points) < 2:
        return np.ones(len(points), int)
    # The tree's cost is quadratic, so beyond some size the other points join the nearest cluster's centre.
    step = 1 + (len(points) - 1) // _MAX_TREE_POINTS
    in_tree = fcluster(linkage(points[::step], method), count, "maxclust")
    centres = [points[::step][in_tree == label].mean(0) for label in range(1, in_tree.max() + 1)]
    labels = 1 + cdist(points, centres).argmin(1)
    labels[::step] = in_tree
    _, first, labels = np.unique(labels, return_index=True, return_inverse=True)
    return first.argsort().argsort()[labels] + 1


def trajectory(ages: np.ndarray, values: np.ndarray) -> pl.DataFrame:
    """Quadratic LOESS with span 1 (Cleveland and Devlin 1988), at each whole age."""
    grid = np.arange(np.ceil(ages.min()), np.floor(ages.max()) + 1)
    if not 5 <= len(grid) <= _MAX_TRAJECTORY_POINTS:
        grid = np.linspace(ages.min(), ages.max(), 21)
    residual = np.eye(len(ages)) - _smoother(ages, ages)
    square = residual @ residual.T
    sigma = np.sqrt(np.sum((residual @ values) ** 2) / np.trace(square))
    smoother = _smoother(ages, grid)
    fit, error = smoother @ values, sigma * np.linalg.norm(smoother, axis=1)
    margin = stdtrit(np.trace(square) ** 2 / np.sum(square**2), 0.975) * error
    return pl.DataFrame(
        {"age": grid, "fit": fit, "standard_error": error, "low": fit - margin, "high": fit + margin}
    )


def _smoother(ages: np.ndarray, at: np.ndarray) -> np.ndarray:
    offsets = ages - at[:, None]
    offsets /= np.abs(offsets).max(1, keepdims=True)
    roots = (1 - np.abs(offsets) ** 3) ** 1.5
    return np.linalg.pinv(roots[..., None] * offsets[..., None] ** np.arange(3))[:, 0] * roots
