"""Reads that fit several features, shared among them by expectation-maximisation."""

from dataclasses import dataclass

import numpy as np

_MAX_STEPS = 300
_TOLERANCE_READS = 0.005


@dataclass(frozen=True)
class Membership:
    """A group is a set of features. Entry i says that `groups[i]` holds `features[i]`."""

    groups: np.ndarray
    features: np.ndarray
    group_count: int
    feature_count: int

    def per_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, values, self.group_count).astype(float, copy=False)

    def per_feature(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.features, values, self.feature_count).astype(float, copy=False)

    def shares(self, group_reads: np.ndarray) -> np.ndarray:
        """For each entry, the part of its group's reads that comes from its feature."""
        reads, entry_reads = np.ones(self.feature_count), group_reads[self.groups]
        for _ in range(_MAX_STEPS):
            # The floor keeps a feature that loses all its reads from slow, subnormal numbers.
            weights = reads[self.features] + 1e-12
            shares = weights / self.per_group(weights)[self.groups]
            reads, before = self.per_feature(shares * entry_reads), reads
            if np.all(np.abs(reads - before) < _TOLERANCE_READS * np.sqrt(1 + reads) / 10):
                break
        return shares

    def information(self, shares: np.ndarray, group_information: np.ndarray, prior: float) -> np.ndarray:
        """What is known of each feature's value, when a group shows only the share-weighted mean of its own.

        Information is a reciprocal variance, and `prior` is that of a feature with no read. Passing it
        between groups and features (Gaussian belief propagation) avoids a matrix inverse per gene.
        """
        noise, gained = 1 / np.maximum(group_information[self.groups], 1e-12), np.zeros(len(shares))
        for _ in range(10):
            doubt = shares**2 / (prior + np.maximum(self.per_feature(gained)[self.features] - gained, 0))
            gained = shares**2 / (noise + np.maximum(self.per_group(doubt)[self.groups] - doubt, 0))
        return self.per_feature(gained)
