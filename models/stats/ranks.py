"""Ranks and correlations along the first axis, without the slow import of scipy.stats."""

import numpy as np
from scipy.special import stdtr


def average_ranks(values: np.ndarray) -> np.ndarray:
    """From 1. Ties share their mean rank."""
    rows = np.ascontiguousarray(values.T)
    order = rows.argsort(-1)
    order += np.arange(0, rows.size, max(len(values), 1)).reshape(*rows.shape[:-1], 1)
    ordered, ranks = rows.take(order), np.empty(rows.shape)
    ranks.reshape(-1)[order] = np.arange(1, len(values) + 1)
    # Each run of ties, by its first and its last place in the order.
    is_tied = np.zeros(rows.shape, bool)
    is_tied[..., 1:] = ordered[..., 1:] == ordered[..., :-1]
    first, last = np.flatnonzero(np.diff(is_tied.ravel(), append=False)).reshape(-1, 2).T
    is_tied.reshape(-1)[first] = True
    ranks.reshape(-1)[order[is_tied]] = np.repeat(
        first % max(len(values), 1) + (last - first) / 2 + 1, last - first + 1
    )
    return ranks.T


def pearson(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of a vector, or of each column, with the vector `other`. NaN where either is constant."""
    centred, other_centred = values - values.mean(0), other - other.mean()
    spread = np.sqrt(np.einsum("i...,i...->...", centred, centred) * (other_centred**2).sum())
    varies = (np.ptp(values, axis=0) > 0) & (np.ptp(other) > 0)
    return np.clip(other_centred @ centred / np.where(varies, spread, np.nan), -1, 1)


def spearman(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    return pearson(average_ranks(values), average_ranks(other))


def correlation_p_value(correlation: np.ndarray, df: int) -> np.ndarray:
    """Two-sided, by the t distribution. `df` is the number of points, less 2 and any covariates."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 2 * stdtr(df, -np.abs(correlation) * np.sqrt(df / (1 - correlation**2)))
