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
    return _count_substitutions(batch.columns, batch.owned).sum(axis=0).reshape(CALLS, CALLS)


@kernel()
def _count_calls(columns: Columns, min_quality: int, counts: np.ndarray) -> None:
    for visit in range(len(columns.visit_site)):
        column = np.uint32(columns.visit_column[visit])
        call = columns.call[column]
        if min_quality == 0 or call == DELETION or columns.qualities[columns.query[column]] >= min_quality:
            counts[np.uint32(columns.visit_site[visit]), call] += 1


@kernel()
def _count_substitutions(columns: Columns, owned: np.ndarray) -> np.ndarray:
    # Neighbours count apart, so that no increment waits for the one before.
    pairs = np.zeros((4, CALLS * CALLS), np.int64)
    for read in range(len(owned)):
        if owned[read]:
            first, last = columns.column_borders[read], columns.column_borders[read + 1]
            reference, call = columns.reference[first:last], columns.call[first:last]
            for column in range(len(call)):
                pairs[column & 3, np.uint32(reference[column] * CALLS + call[column])] += 1
    return pairs
