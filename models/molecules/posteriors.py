"""From probabilities at even prior odds to each molecule's probability within its group."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from models.stats.mixture import estimate_fractions

_LARGEST_LOG_RATIO = 14.0


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        ratios = np.log(probabilities) - np.log1p(-probabilities)
    return np.clip(ratios, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)


def group_fractions(
    probabilities: np.ndarray, groups: np.ndarray, count: int, usual: ArrayLike, prior_reads: float
) -> np.ndarray:
    """Each group's fraction, as if it also had `prior_reads` certain reads at the `usual` one.

    Without those, a few reads could give a fraction of 0, and so a probability of 0 whatever a read shows.
    """
    share, each = np.broadcast_to(np.asarray(usual, float), count), np.arange(count)
    return estimate_fractions(
        np.concatenate([log_odds(probabilities), np.repeat([np.inf, -np.inf], count)]),
        np.concatenate([groups, each, each]),
        count,
        np.concatenate([np.ones(len(groups)), prior_reads * share, prior_reads * (1 - share)]),
    ).value


def posterior(probability: str, fraction: str) -> pl.Expr:
    """A probability that is a posterior already stays so at a fraction of one half."""
    marked = pl.col(probability) * pl.col(fraction)
    return marked / (marked + (1 - pl.col(probability)) * (1 - pl.col(fraction)))
