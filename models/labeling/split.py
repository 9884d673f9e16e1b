"""Which reads are held out together, and how reads are weighted so that gene and length tell nothing."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_SKETCH_BASES = 48
_SKETCH_WEIGHTS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _SKETCH_BASES + 1, dtype=np.uint64)
_LENGTH_BINS = 10
_MIN_READS_TO_LEARN = 10
# Reads of a gene that the other class lacks still count, at about a fifth of the weight.
_UNMATCHED_WEIGHT = 0.125


@dataclass(frozen=True)
class Fold:
    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Split:
    folds: list[Fold]
    by_gene: bool
    classes_by_run: int  # of the two, how many are tested on runs that the fold never saw


def sketch(codes: np.ndarray) -> int:
    """The least hash of a read's 48-mers. Reads that share much sequence often share it."""
    return int(np.convolve(codes.astype(np.uint64) + np.uint64(1), _SKETCH_WEIGHTS, "valid").min()) >> 1


def find_loci(reads: pl.DataFrame) -> np.ndarray:
    """Number the groups of reads that overlap on a strand, or share a sketch as isoforms' contigs do."""
    place = ["chrom", "strand"]
    apart = pl.col("start") >= pl.col("end").cum_max().shift(fill_value=0).over(place)
    ordered = reads.with_row_index("row").sort(*place, "start")
    stretches = ordered.with_columns(stretch=apart.cum_sum()).sort("row")["stretch"].to_numpy()
    sketches = np.unique(reads["sketch"].to_numpy(), return_inverse=True)[1] + stretches.max() + 1
    nodes = sketches.max() + 1
    links = coo_array((np.ones(len(reads), bool), (stretches, sketches)), (nodes, nodes))
    return np.unique(connected_components(links, directed=False)[1][stretches], return_inverse=True)[1]


def split_reads(
    labels: np.ndarray, loci: np.ndarray, runs: np.ndarray, fold_count: int, rng: np.random.Generator
) -> Split:
    """Holds out genes and runs as far as the reads allow. Single reads are the last resort."""
    for by_gene in (True, False):
        groups = _deal(loci if by_gene else np.arange(len(labels)), labels, fold_count, rng)
        for by_run in (True, False):
            folds, classes_by_run = _folds(labels, groups, runs if by_run else np.zeros_like(runs))
            tested = labels[np.concatenate([fold.test for fold in folds])]
            learnable = all(_rarer(labels[fold.train]) >= _MIN_READS_TO_LEARN for fold in folds)
            if learnable and _rarer(tested) >= _MIN_READS_TO_LEARN:
                return Split(folds, by_gene, classes_by_run)
    return Split(folds, False, 0)


def _rarer(labels: np.ndarray) -> int:
    return int(np.bincount(labels, minlength=2).min())


def _deal(groups: np.ndarray, labels: np.ndarray, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """The largest group first, each to the fold that has least of the classes that it brings."""
    shares = np.stack([np.bincount(groups, labels == side) / np.sum(labels == side) for side in (0, 1)], 1)
    shuffled = rng.permutation(len(shares))
    loads, dealt = np.zeros((fold_count, 2)), np.zeros(len(shares), np.int64)
    for group in shuffled[np.argsort(-shares[shuffled].sum(1), kind="stable")]:
        dealt[group] = np.argmin(loads @ shares[group])
        loads[dealt[group]] += shares[group]
    return np.unique(dealt[groups], return_inverse=True)[1]


def _folds(labels: np.ndarray, groups: np.ndarray, runs: np.ndarray) -> tuple[list[Fold], int]:
    """A fold tests its own genes in its own runs, and learns from the other genes in the other runs."""
    fold_count = groups.max() + 1
    run_groups, cycles = np.zeros(len(labels), np.int64), np.ones(len(labels), np.int64)
    for side in (labels, ~labels):
        numbers = np.unique(runs[side], return_inverse=True)[1]
        run_groups[side], cycles[side] = numbers % fold_count, min(numbers.max() + 1, fold_count)
    folds = []
    for fold in range(fold_count):
        own_run = run_groups == fold % cycles
        train = (groups != fold) & (~own_run | (cycles == 1))
        folds.append(Fold(np.flatnonzero(train), np.flatnonzero((groups == fold) & own_run)))
    return [fold for fold in folds if len(fold.test)] or folds, len(np.unique(labels[cycles > 1]))


def length_bins(lengths: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.quantile(lengths, np.linspace(0, 1, _LENGTH_BINS + 1)[1:-1]), lengths)


def balancing_weights(labels: np.ndarray, *strata: np.ndarray) -> np.ndarray:
    """Give both classes the same weight in each stratum, as far as it has both.

    The weights add up to the number of reads that they are worth.
    """
    sides, weights = labels.astype(np.int64), np.ones(len(labels))
    for stratum in strata:
        weights = even_classes(weights, labels)
        totals = np.bincount(2 * stratum + sides, weights, 2 * stratum.max() + 2).reshape(-1, 2)
        totals += 1 + _UNMATCHED_WEIGHT * totals.sum(1, keepdims=True)
        weights *= totals[stratum, 1 - sides] / totals.sum(1)[stratum]
    weights = even_classes(weights, labels)
    return weights * weights.sum() / (weights @ weights)


def even_classes(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scale each class to half of a total that equals the number of reads."""
    sides = labels.astype(np.int64)
    return weights * len(weights) / 2 / np.bincount(sides, weights)[sides]
