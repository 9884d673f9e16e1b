"""A fraction from classifier scores, calibrated on a marked and an unmarked standard of limited size."""

from dataclasses import dataclass

import numpy as np

from models.stats.mixture import Z_95, Fractions, estimate_binned

_PSEUDOCOUNT = 0.25
# A sample is never the standards' own run, so no depth of theirs makes the calibration exact.
_RUN_SD = 0.005


def score_edges(scores: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Borders of bins that hold equal shares of an even mixture. Small standards get few bins."""
    smaller = min(is_marked.sum(), (~is_marked).sum())
    bins = 2 * int(np.clip(np.cbrt(smaller) / 1.2, 2, 8))
    weights = np.where(is_marked, 1 / is_marked.sum(), 1 / (~is_marked).sum())
    ordered = np.unique(scores)
    lower = np.quantile(scores, np.arange(1, bins) / bins, weights=weights, method="inverted_cdf")
    # A border lies halfway to the next score, which matters where the classes leave a gap.
    upper = ordered[np.minimum(ordered.searchsorted(lower, "right"), len(ordered) - 1)]
    return np.unique((lower + upper) / 2)


def score_bins(scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The last bin holds the reads without a score, which are evidence too."""
    return np.where(np.isnan(scores), len(edges) + 1, edges.searchsorted(scores))


def bin_counts(scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.bincount(score_bins(scores, edges), minlength=len(edges) + 2).astype(float)


@dataclass(frozen=True)
class Standards:
    """The standards' reads in each bin, scored by classifiers that did not see them."""

    unmarked: np.ndarray
    marked: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """[unmarked or marked, bin]. A bin that neither standard fills carries no evidence."""
        counts = np.array([self.unmarked, self.marked])
        counts = counts + _PSEUDOCOUNT * counts.any(axis=0)
        return counts / counts.sum(axis=1, keepdims=True)

    def estimate(self, counts: np.ndarray) -> Fractions:
        """From `counts[group, bin]`. The interval includes the standards' sampling error."""
        unmarked, marked = self.shares
        return estimate_binned(counts, marked, unmarked, *self._errors(self.estimate_as_exact(counts).value))

    def estimate_as_exact(self, counts: np.ndarray) -> Fractions:
        """Without the standards' error, which samples share and which therefore cancels between them."""
        unmarked, marked = self.shares
        return estimate_binned(counts, marked, unmarked)

    def _errors(self, fractions: np.ndarray) -> list[np.ndarray]:
        """How far each standard's chance composition moves the estimate, by the delta method.

        A standard that shows no misread read may still hide some. So its variance is taken with z² reads of
        the other kind added, which for a standard without errors gives Wilson's bound.
        """
        used = (self.unmarked + self.marked) > 0
        unmarked, marked = self.shares[:, used]
        fraction = np.nan_to_num(fractions, nan=0.5).clip(0.05, 0.95)[:, None]
        slopes = (marked - unmarked) / (fraction * marked + (1 - fraction) * unmarked)
        influence = slopes / np.maximum(slopes @ (marked - unmarked), 1e-12)[:, None]
        errors = []
        for reads, own, other in (
            (self.unmarked.sum(), unmarked, marked),
            (self.marked.sum(), marked, unmarked),
        ):
            padded = (reads * own + Z_95**2 * other) / (reads + Z_95**2)
            variance = influence**2 @ padded - (influence @ padded) ** 2
            errors.append(np.sqrt(np.maximum(variance, 0) / (reads + Z_95**2) + _RUN_SD**2))
        return errors
