"""The eight metrics of a normalization, and their mean rank (after scone, Cole et al. 2019)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.enrichment.clustering import components, distances, medoid_clusters, silhouette
from models.enrichment.experiment import Experiment
from models.enrichment.gene_sets import GeneSets
from models.enrichment.kind import METRICS, NormalizationParameters
from models.enrichment.normalize import Scaled, Unwanted
from models.stats.negative_binomial import gene_blocks

METRIC_NAMES = [column.name for column in METRICS]
_BLOCK_CELLS = 1 << 16
_HIGH_IS_GOOD = np.array([1, 1, -1, 1, -1, -1, 1, -1])


@dataclass(frozen=True)
class Judge:
    experiment: Experiment
    sets: GeneSets
    params: NormalizationParameters

    @cached_property
    def _scratch(self) -> np.ndarray:
        return np.empty(self.experiment.sample.counts.shape)

    def metrics(self, scaled: Scaled, unwanted: Unwanted) -> np.ndarray:
        """In the order of `METRIC_NAMES`."""
        libraries, count = self.experiment.libraries, len(scaled.counts)
        grams, relative = self._grams_and_relative_logs(scaled, unwanted)
        pcs = min(self.params.pcs, count - 1)
        (vectors, values), (positive, _), (negative, _) = (components(gram, pcs) for gram in grams)
        even, weighted = distances(vectors), distances(vectors * values)
        clusterings = medoid_clusters(weighted, min(self.params.max_clusters, count - 1))
        low, median, high = _quartiles(relative)
        return np.array(
            [
                *(silhouette(even, by) for by in (libraries.conditions, libraries.assays, libraries.batches)),
                max(silhouette(weighted, labels) for labels in clusterings),
                np.mean(median**2),
                np.var(high - low, ddof=1),
                np.sum((positive.T @ vectors) ** 2) / pcs,
                np.sum((negative.T @ vectors) ** 2) / pcs,
            ]
        )

    def _grams_and_relative_logs(self, scaled: Scaled, unwanted: Unwanted) -> tuple[np.ndarray, np.ndarray]:
        """ZZ' of the standardized logs for all genes and each evaluation set, and logs less gene medians."""
        count = len(scaled.counts)
        grams, relative, filled = np.zeros((3, count, count)), self._scratch, 0
        chosen = np.zeros((2, scaled.counts.shape[1]), bool)
        chosen[0, self.sets.positive] = chosen[1, self.sets.negative] = True
        evaluated: tuple[list[np.ndarray], ...] = ([], [])
        for genes in gene_blocks(scaled.counts, _BLOCK_CELLS):
            logs = scaled.normalized(unwanted, genes)
            np.log2(np.add(logs, 1, out=logs), out=logs)
            ordered = logs.T.copy()
            ordered.sort()
            median, members = (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2, chosen[:, genes]
            if not (varies := ordered[:, -1] - ordered[:, 0] > 1e-12).all():
                logs, median, members = logs[:, varies], median[varies], members[:, varies]
            logs -= median
            relative[:, filled : filled + len(median)] = logs
            filled += len(median)
            # Each gene's mean is taken out of the products afterwards, which saves a pass.
            squares = np.einsum("lg,lg->g", logs, logs) - (np.ones(count) @ logs) ** 2 / count
            logs *= np.sqrt((count - 1) / squares)
            grams[0] += logs @ logs.T
            for parts, in_set in zip(evaluated, members, strict=True):
                parts.append(logs[:, in_set])
        grams[1:] = [(joined := np.hstack(parts)) @ joined.T for parts in evaluated]
        grams -= grams.mean(1, keepdims=True)
        grams -= grams.mean(2, keepdims=True)
        return grams, relative[:, :filled] if filled else np.zeros((count, 1))


def _quartiles(rows: np.ndarray) -> list[np.ndarray]:
    """It reorders the rows. Three selections of one value each take half the time of a sort."""
    last = rows.shape[1] - 1
    if last < 8:
        return list(np.quantile(rows, [0.25, 0.5, 0.75], axis=1))
    low, middle, high = last // 4, last // 2, 3 * last // 4
    rows.partition(middle)
    rows[:, :middle].partition(low)
    rows[:, middle + 1 :].partition(high - middle - 1)
    return [
        rows[:, at] + share * last % 1 * (rows[:, at + 1 : end + 1].min(1) - rows[:, at])
        for share, at, end in ((0.25, low, middle), (0.5, middle, high), (0.75, high, last))
    ]


def scores(metrics: np.ndarray) -> np.ndarray:
    """Each row's mean rank. Ties take the lowest rank, and a metric on which all rows tie does not count."""
    oriented = np.round(metrics * _HIGH_IS_GOOD, 13)
    ranks = 1 + (oriented[:, None] > oriented).sum(1)
    telling = (ranks > 1).any(0)
    return ranks[:, telling].mean(1) if telling.any() else np.ones(len(metrics))
