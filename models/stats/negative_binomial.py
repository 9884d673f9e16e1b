"""The negative binomial model of counts with a log link, fitted to many genes at once.

Counts are libraries by genes. Every step is an array operation on a block of genes, so nothing is compiled.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

_BLOCK_CELLS = 1 << 18  # enough to hide the cost of each call, and still in the processor's cache
_MAX_STEPS = 100
_FOLD_CHANGE_PRIOR_COUNT = 0.125


class Cholesky(NamedTuple):
    """A lower triangle per gene. A coefficient that no library informs has an inverse pivot of 0."""

    lower: np.ndarray
    inverse_pivots: np.ndarray

    @property
    def rank(self) -> np.ndarray:
        return np.count_nonzero(self.inverse_pivots, axis=0)

    @property
    def log_determinant(self) -> np.ndarray:
        return -2 * np.log(np.where(self.inverse_pivots > 0, self.inverse_pivots, 1)).sum(0)

    def solve(self, values: np.ndarray) -> np.ndarray:
        solved = values.copy()
        for row, inverse in enumerate(self.inverse_pivots):
            solved[row] *= inverse
            solved[row + 1 :] -= self.lower[row + 1 :, row] * solved[row]
        for row in reversed(range(len(solved))):
            solved[row] *= self.inverse_pivots[row]
            solved[:row] -= self.lower[row, :row] * solved[row]
        return solved


class Design:
    """A matrix of libraries by coefficients."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = np.ascontiguousarray(matrix, float)
        products = np.einsum("li,lj->ijl", self.matrix, self.matrix)
        # Two conditions share no library, so many products are all zero.
        self._pairs = np.nonzero(np.tril(products.any(axis=2)))
        self._products = products[self._pairs]

    def information(self, weights: np.ndarray) -> Cholesky:
        """The factor of X'WX, for each gene's column of weights."""
        size = self.matrix.shape[1]
        lower = np.zeros((size, size, weights.shape[1]))
        lower[self._pairs] = self._products @ weights
        inverse_pivots = np.zeros((size, weights.shape[1]))
        for column in range(size):
            floor = 1e-12 * lower[column, column]
            lower[column:, column] -= np.einsum("ikg,kg->ig", lower[column:, :column], lower[column, :column])
            pivot = lower[column, column]
            inverse_pivots[column] = 1 / np.sqrt(np.where(pivot > floor, pivot, np.inf))
            lower[column:, column] *= inverse_pivots[column]
        return Cholesky(lower, inverse_pivots)

    def maximize(
        self,
        counts: np.ndarray,
        offsets: np.ndarray,
        dispersions: np.ndarray,
        start: np.ndarray,
        tolerance: float = 3e-3,
    ) -> np.ndarray:
        """Newton's method for one block, until a gene's last step moves no log mean by `tolerance`.

        The error that remains is about the square of that.
        """
        coefficients = start.copy()
        genes = np.arange(counts.shape[1])
        log_means = self.matrix @ start + offsets
        for _ in range(_MAX_STEPS if len(start) else 0):
            means = np.exp(log_means)
            spread = means * dispersions
            spread += 1
            residuals = counts - means
            residuals /= spread
            # The observed information, mean (1 + dispersion × count) / spread², in place.
            means /= spread
            weights = np.multiply(residuals, dispersions, out=spread)
            weights += 1
            weights *= means
            score = self.matrix.T @ residuals
            step = self.information(weights).solve(score)
            change = self.matrix @ step
            largest = np.maximum(change.max(0), -change.min(0))
            # The likelihood's third derivative is bounded by its second, so this share never overshoots.
            share = np.where(largest > 0.5, np.log1p(largest) / np.maximum(largest, 0.5), 1)
            coefficients[:, genes] += step * share
            # The mean of a condition with no counts falls for ever, but soon gains nothing.
            moving = (largest > tolerance) & ((score * step).sum(0) > 1e-9)
            if not moving.any():
                break
            if not moving.all():
                genes, dispersions = genes[moving], dispersions[moving]
                counts = counts.compress(moving, axis=1)
            log_means = self.matrix @ coefficients[:, genes]
            log_means += offsets if offsets.shape[1] == 1 else offsets[:, genes]
        return coefficients


def gene_blocks(counts: np.ndarray, cells: int = _BLOCK_CELLS) -> Iterator[slice]:
    size = max(cells // len(counts), 256)
    return (slice(first, first + size) for first in range(0, counts.shape[1], size))


@dataclass(frozen=True)
class CountModel:
    """`offsets` are the logs of the libraries' effective sizes. The variance is mean + dispersion × mean²."""

    counts: np.ndarray
    design: np.ndarray
    offsets: np.ndarray
    dispersions: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def fit(
        cls,
        counts: np.ndarray,
        design: np.ndarray,
        offsets: np.ndarray,
        dispersions: ArrayLike,
        start: np.ndarray | None = None,
    ) -> Self:
        by_gene = np.broadcast_to(np.asarray(dispersions, float), counts.shape[1])
        solver, shift = Design(design), offsets[:, None]
        if start is None:
            start = np.linalg.pinv(solver.matrix) @ (np.log(counts + 0.5) - shift)
        coefficients = np.empty_like(start)
        for genes in gene_blocks(counts):
            block = np.ascontiguousarray(counts[:, genes], float)
            coefficients[:, genes] = solver.maximize(block, shift, by_gene[genes], start[:, genes])
        return cls(counts, solver.matrix, offsets, by_gene, coefficients)

    @property
    def means(self) -> np.ndarray:
        return np.exp(self.design @ self.coefficients + self.offsets[:, None])

    @property
    def deviance(self) -> np.ndarray:
        size, best = 1 / self.dispersions, np.zeros(len(self.dispersions))
        for counts in self.counts:
            best += counts * np.log(counts + 1e-300) - (counts + size) * np.log1p(self.dispersions * counts)
        return np.maximum(2 * (best - self._log_likelihood), 0)

    def test(self, contrast: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The likelihood ratio and p-value of each gene, for the hypothesis that every contrast is 0."""
        contrasts = np.atleast_2d(np.asarray(contrast, float))
        free = np.linalg.svd(contrasts)[2][len(contrasts) :].T
        reduced = self.design @ free
        null = self.fit(self.counts, reduced, self.offsets, self.dispersions, self._start_for(reduced))
        ratio = np.maximum(2 * (self._log_likelihood - null._log_likelihood), 0)
        return ratio, chdtrc(len(contrasts), ratio)

    def log2_fold_change(self, contrast: ArrayLike) -> np.ndarray:
        """A small prior count keeps it finite where one side has no counts."""
        return np.asarray(contrast, float) @ self._shrunk_coefficients / np.log(2)

    @cached_property
    def _shrunk_coefficients(self) -> np.ndarray:
        counts, offsets = add_prior_count(self.counts, self.offsets, _FOLD_CHANGE_PRIOR_COUNT)
        return self.fit(
            counts, self.design, offsets, self.dispersions, self._start_for(self.design)
        ).coefficients

    def _start_for(self, design: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(design) @ self._floored_log_rates

    @cached_property
    def _floored_log_rates(self) -> np.ndarray:
        return np.maximum(self.design @ self.coefficients, np.log(0.1) - self.offsets[:, None])

    @cached_property
    def _log_likelihood(self) -> np.ndarray:
        """Without the terms that no mean enters."""
        total = np.empty(self.counts.shape[1])
        for genes in gene_blocks(self.counts):
            log_means = self.design @ self.coefficients[:, genes] + self.offsets[:, None]
            counts, dispersions = self.counts[:, genes], self.dispersions[genes]
            spread = np.log1p(dispersions * np.exp(log_means))
            total[genes] = (counts * log_means - (counts + 1 / dispersions) * spread).sum(0)
        return total


def add_prior_count(counts: np.ndarray, offsets: np.ndarray, prior: float) -> tuple[np.ndarray, np.ndarray]:
    """Each library gets the prior in proportion to its size, which leaves equal rates equal."""
    sizes = np.exp(offsets)
    added = prior * sizes / sizes.mean()
    return counts + added[:, None], np.log(sizes + 2 * added)
