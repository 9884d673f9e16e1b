"""Library sizes that allow for composition. Counts are libraries by genes."""

from typing import Literal

import numpy as np

Scaling = Literal["TC", "UQ", "TMM", "DESeq", "PoissonSeq"]


def library_sizes(counts: np.ndarray, method: Scaling) -> np.ndarray:
    """Effective sizes, with the geometric mean of the totals. NaN if the counts are too sparse."""
    totals = counts.sum(1)
    if method == "TC":
        return totals.astype(float)
    estimate = {"UQ": _upper_quartiles, "TMM": _trimmed_means, "DESeq": median_ratios, "PoissonSeq": _poisson}
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(estimate[method](counts))
        return np.exp(logs - logs.mean() + np.log(totals).mean())


def median_ratios(counts: np.ndarray, log_reference: np.ndarray | None = None) -> np.ndarray:
    """Anders and Huber 2010. Genes whose reference is not finite take no part."""
    if log_reference is None:
        log_reference = log_geometric_means(counts)
    usable = np.isfinite(log_reference)
    if not usable.any():
        return np.full(len(counts), np.nan)
    ratios = counts.compress(usable, axis=1) / np.exp(log_reference[usable])
    ratios.sort()  # quicker than np.median's selection of two values
    return ratios[:, [(ratios.shape[1] - 1) // 2, ratios.shape[1] // 2]].mean(1)


def log_geometric_means(counts: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(counts).mean(0)


def _upper_quartiles(counts: np.ndarray) -> np.ndarray:
    return np.quantile(np.sort(counts.compress(counts.any(0), axis=1)), 0.75, axis=1)


def _trimmed_means(counts: np.ndarray) -> np.ndarray:
    """Robinson and Oshlack 2010."""
    totals = counts.sum(1)
    quartiles = _upper_quartiles(counts) / totals
    if np.median(quartiles) > 0:
        reference = counts[np.abs(quartiles - quartiles.mean()).argmin()]
    else:
        reference = counts[np.sqrt(counts).sum(1).argmax()]
    return totals * [2 ** _trimmed_log_ratio(library, reference) for library in counts]


def _trimmed_log_ratio(library: np.ndarray, reference: np.ndarray) -> float:
    shared = (library > 0) & (reference > 0)
    total, reference_total = library.sum(), reference.sum()
    library, reference = library[shared], reference[shared]
    share, reference_share = library / total, reference / reference_total
    ratios = np.log2(share / reference_share)
    kept = _inside(ratios, 0.3) & _inside((np.log2(share) + np.log2(reference_share)) / 2, 0.05)
    weights = 1 / ((1 - share) / library + (1 - reference_share) / reference)[kept]
    return float(np.nan_to_num(ratios[kept] @ weights / weights.sum()))


def _inside(values: np.ndarray, trim: float) -> np.ndarray:
    """Tied values stay or go together, by their mean rank."""
    if not len(values):
        return np.zeros(0, bool)
    ordered, cut = np.sort(values), int(len(values) * trim)
    low, high = bounds = ordered[[cut, -cut - 1]]
    low_rank, high_rank = (ordered.searchsorted(bounds) + ordered.searchsorted(bounds, "right") + 1) / 2
    above = values >= low if low_rank >= cut + 1 else values > low
    return above & (values <= high if high_rank <= len(values) - cut else values < high)


def _poisson(counts: np.ndarray) -> np.ndarray:
    """Li et al. 2012: depths from the half of the genes whose fit to them is most ordinary."""
    counts = counts.compress((counts.mean(0) > 0.5) & (counts.sum(0) > 5), axis=1)
    if not counts.size:
        return np.full(len(counts), np.nan)
    depths, gene_totals = counts.sum(1), counts.sum(0)
    for _ in range(5):
        expected = np.outer(depths / depths.sum(), gene_totals)
        misfit = ((counts - expected) ** 2 / (expected + 1e-8)).sum(0)
        low, high = np.quantile(misfit, [0.25, 0.75])
        depths = counts @ ((misfit >= low) & (misfit <= high)).astype(float)
    return depths
