"""Sums per site over a stream of batches: the stranded base counts, and whatever a method adds to them."""

from collections.abc import Callable, Iterable

import numpy as np

from models.jit import kernel
from models.pileup.columns import CALLS, DELETION, Columns
from models.pileup.sites import SiteCounts, find_keys
from models.pileup.stream import Batch


def count_bases(
    batches: Iterable[Batch],
    min_depth: int = 1,
    min_base_quality: int = 0,
    extra_columns: int = 0,
    add_extra: Callable[[Batch, np.ndarray], object] | None = None,
) -> SiteCounts:
    """The sites with at least `min_depth` bases, sorted. Reads without qualities pass any quality cut.

    `add_extra(batch, counts)` may add to the columns that follow the six calls, a row per site of the batch.
    """
    unfinished = SiteCounts.empty(CALLS + extra_columns)
    finished = []
    for batch in batches:
        sites = SiteCounts(
            batch.keys, batch.context, np.zeros((len(batch.keys), CALLS + extra_columns), np.int32)
        )
        _count_calls(batch.columns, min_base_quality, sites.counts)
        if add_extra:
            add_extra(batch, sites.counts)
        index = find_keys(sites.key, unfinished.key)
        sites.counts[index[index >= 0]] += unfinished.counts[index >= 0]
        if np.any(index < 0):
            sites = SiteCounts.join([unfinished.select(index < 0), sites])
            sites = sites.select(np.argsort(sites.key, kind="stable"))
        border = np.searchsorted(sites.key, batch.frontier)
        done, unfinished = sites.select(slice(border)), sites.select(slice(border, None))
        finished.append(done.select(done.depth >= min_depth))
    return SiteCounts.join([*finished, unfinished.select(unfinished.depth >= min_depth)])


def count_substitutions(batch: Batch) -> np.ndarray:
    """[reference base, call] over the columns of the reads that the batch owns."""
    ones, twos = np.zeros(CALLS**2, np.int64), np.zeros((CALLS**2, 256), np.int32)
    _count_substitutions(batch.columns, np.flatnonzero(batch.owned), ones, twos.ravel())
    return (ones + twos.sum(axis=0)[: CALLS**2] + twos.sum(axis=1)).reshape(CALLS, CALLS)


@kernel()
def _count_calls(columns: Columns, min_quality: int, counts: np.ndarray) -> None:
    for visit in range(len(columns.visit_site)):
        column = np.uint32(columns.visit_column[visit])
        call = columns.call[column]
        if min_quality == 0 or call == DELETION or columns.qualities[columns.query[column]] >= min_quality:
            counts[np.uint32(columns.visit_site[visit]), call] += 1


@kernel()
def _count_substitutions(columns: Columns, reads: np.ndarray, ones: np.ndarray, twos: np.ndarray) -> None:
    """Columns are counted two at once, with a byte for each."""
    for read in reads:
        first, last = columns.column_borders[read], columns.column_borders[read + 1]
        if (last - first) % 2:
            last -= 1
            ones[columns.reference[last] * CALLS + columns.call[last]] += 1
        reference, call = (
            columns.reference[first:last].view(np.uint16),
            columns.call[first:last].view(np.uint16),
        )
        for two in range(len(call)):
            twos[np.uint32(reference[two] * CALLS + call[two])] += 1
