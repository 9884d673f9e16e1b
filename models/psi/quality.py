"""Do a sample's reads look like some mixture of the two standards?

A classifier sorts any read into one of its classes, even one from another run or with another modification.
So the features themselves are compared: as ranks, their mean in a true mixture lies on the line between the
standards' means. The distance from that line is Hotelling's, with a ridge, and is tested against the sampling
error of the sample and of both standards.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from models.psi.site_model import is_complete

WITNESSES = 1_000
"""The reads that are kept of a standard or sample. More would find only misfits too small to matter."""

# On the paper's data, other runs of the same RNA lie within 0.35, and misjudged reads beyond 0.85.
MAX_MISFIT = 0.6
MAX_P_VALUE = 1e-4

# Against a rank's variance of 0.083. It keeps rare flags and near-copies of a feature from dominating.
_RIDGE = 0.02
_MIN_CONTROL_READS = 30
_MAX_RUN_SHIFT = 1.5
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Misfit:
    """`distance` has what sampling alone would give taken off. `column` is the one that fits worst."""

    distance: float
    p_value: float
    column: int
    excused: float = 0.0
    """The control's own distance, where it was needed to explain the sample's."""
    is_filtered: bool = False
    """The sample has lost its incomplete reads, which the standards kept."""

    @property
    def run_shift(self) -> float:
        """How far the sample's run is known to lie from the standards', though it passes."""
        return max(self.excused, self.distance if self.p_value < MAX_P_VALUE else 0)

    @property
    def fails(self) -> bool:
        return self.is_filtered or (self.distance > MAX_MISFIT and self.p_value < MAX_P_VALUE)


@dataclass(frozen=True)
class _Cloud:
    mean: np.ndarray
    covariance: np.ndarray
    reads: float

    @property
    def error(self) -> np.ndarray:
        return self.covariance / self.reads


class QualityCheck:
    """Rows are features, with the classifier's score last."""

    def __init__(self, unmodified: np.ndarray, modified: np.ndarray, counts_incomplete: bool = True) -> None:
        pooled = _with_confidence(np.vstack([unmodified, modified]))
        self._ordered = [np.sort(column[~np.isnan(column)]) for column in pooled.T]
        self._unmodified, self._modified = self._cloud(unmodified), self._cloud(modified)
        shares = [is_complete(rows).mean() for rows in (unmodified, modified)]
        self._complete_share = max(shares) if counts_incomplete else 1.0
        self._most_missing = int(np.isnan(pooled[:, :-2]).sum(axis=0).argmax())
        within = (self._unmodified.covariance + self._modified.covariance) / 2
        self._metric = np.linalg.inv(within + _RIDGE * np.eye(len(within)))
        # The metric is fitted to these reads, so new ones lie further out, by this factor.
        reads = 4 / (1 / len(unmodified) + 1 / len(modified))
        self._optimism = 1 / max(1 - (np.sum(self._metric * within) + 2) / reads, 0.1)

    def misfit(self, rows: np.ndarray, control_rows: np.ndarray | None = None) -> Misfit:
        """A modest shift that the control shares belongs to the run, and is no reason to fail."""
        sample = self._cloud(rows)
        misfit = self._measure(sample)
        share = self._complete_share
        if share < _NEARLY_ALL and share**sample.reads < MAX_P_VALUE and is_complete(rows).all():
            return replace(misfit, column=self._most_missing, is_filtered=True)
        if misfit.fails and control_rows is not None and len(control_rows) >= _MIN_CONTROL_READS:
            control = self._cloud(control_rows)
            if (excused := self._measure(control).distance) <= _MAX_RUN_SHIFT:
                shifted = _Cloud(
                    sample.mean - self._nearest_mixture(control)[1], sample.covariance, sample.reads
                )
                return replace(self._measure(shifted, control.error), excused=excused)
        return misfit

    def _cloud(self, rows: np.ndarray) -> _Cloud:
        columns = _with_confidence(rows).T
        ranks = np.array(
            [
                (known.searchsorted(column) + known.searchsorted(column, "right")) / max(2 * len(known), 1)
                for known, column in zip(self._ordered, columns, strict=True)
            ]
        )
        missing = np.isnan(columns)
        points = np.vstack([np.where(missing, 0.5, ranks), missing / 2])
        # Copies of a read are no further evidence of a misfit.
        copies = np.unique(np.nan_to_num(rows[:, :-1]), axis=0, return_counts=True)[1]
        return _Cloud(points.mean(axis=1), np.cov(points, bias=True), len(rows) ** 2 / np.sum(copies**2))

    def _nearest_mixture(self, sample: _Cloud) -> tuple[float, np.ndarray]:
        line, offset = self._modified.mean - self._unmodified.mean, sample.mean - self._unmodified.mean
        fraction = float(np.clip(line @ self._metric @ offset / max(line @ self._metric @ line, 1e-12), 0, 1))
        return fraction, offset - fraction * line

    def _measure(self, sample: _Cloud, further_error: np.ndarray | float = 0.0) -> Misfit:
        fraction, residual = self._nearest_mixture(sample)
        statistic = residual @ self._metric @ residual
        standards = (1 - fraction) ** 2 * self._unmodified.error + fraction**2 * self._modified.error
        expected = (1 - fraction) * self._unmodified.covariance + fraction * self._modified.covariance
        # The standards may lack a rare kind of read, and a few reads understate their own scatter.
        nulls = [
            self._metric @ (self._optimism * standards + further_error + scatter / sample.reads)
            for scatter in (self._optimism * expected, sample.covariance)
        ]
        null = max(nulls, key=np.trace)
        mean, half_variance = max(np.trace(null), 1e-12), max(np.sum(null * null.T), 1e-24)
        p_value = chdtrc(mean**2 / half_variance, statistic * mean / half_variance)  # Satterthwaite's χ²
        worst = int(np.abs(residual).argmax()) % len(self._ordered)
        return Misfit(
            float(np.sqrt(max(statistic - mean, 0))), float(p_value), min(worst, len(self._ordered) - 2)
        )


def _with_confidence(rows: np.ndarray) -> np.ndarray:
    """Reads halfway between the standards have a mixture's mean, but the classifier is unsure of them."""
    return np.column_stack([rows, np.abs(rows[:, -1])])
