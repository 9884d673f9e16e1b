"""Sums per site over a stream of batches: the stranded base counts, and whatever a method adds to them."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from models.jit import kernel
from models.pileup.columns import CALLS, DELETION, Columns
from models.pileup.sites import SiteCounts
from models.pileup.stream import Batch


def count_batches(
    batches: Iterable[Batch],
    min_base_quality: int = 0,
    extra_columns: int = 0,
    add_extra: Callable[[Batch, np.ndarray], object] | None = None,
) -> Iterator[SiteCounts]:
    """The counts of each batch. Reads without qualities pass any quality cut.

    `add_extra(batch, counts)` may add to the columns that follow the six calls, a row per site of the batch.
    """
    yield SiteCounts.empty(CALLS + extra_columns)  # so that even no reads have a sum
    for batch in batches:
        counts = np.zeros((len(batch.keys), CALLS + extra_columns), np.int32)
        _count_calls(batch.columns, min_base_quality, counts)
        if add_extra:
            add_extra(batch, counts)
        yield SiteCounts(batch.keys, batch.context, counts)


def sum_sites(counted: Iterable[SiteCounts], min_depth: int = 1) -> SiteCounts:
    """The sites with at least `min_depth` bases in all, sorted."""
    parts = list(counted)
    keys = np.concatenate([part.key for part in parts])
    depths = np.concatenate([part.depth for part in parts])
    rows, firsts = _number_sites(keys, np.argsort(keys, kind="stable"), depths, min_depth)
    counts = np.zeros((len(firsts), parts[0].counts.shape[1]), np.int32)
    for part, own in zip(parts, np.split(rows, np.cumsum([len(part) for part in parts])), strict=False):
        _add_rows(counts, own, np.ascontiguousarray(part.counts))
    return SiteCounts(keys[firsts], np.concatenate([part.context for part in parts]).take(firsts, 0), counts)


def count_substitutions(batch: Batch) -> np.ndarray:
    """[reference base, call] over the columns of the batch's reads."""
    ones, twos = np.zeros(CALLS**2, np.int64), np.zeros((CALLS**2, 256), np.int32)
    _count_substitutions(batch.columns.reference, batch.columns.call, ones, twos.ravel())
    return (ones + twos.sum(axis=0)[: CALLS**2] + twos.sum(axis=1)).reshape(CALLS, CALLS)


@kernel()
def _count_calls(columns: Columns, min_quality: int, counts: np.ndarray) -> None:
    for visit in range(len(columns.visit_site)):
        column = np.uint32(columns.visit_column[visit])
        call = columns.call[column]
        if min_quality == 0 or call == DELETION or columns.qualities[columns.query[column]] >= min_quality:
            counts[np.uint32(columns.visit_site[visit]), call] += 1


@kernel()
def _number_sites(
    keys: np.ndarray, order: np.ndarray, depths: np.ndarray, min_depth: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's row in the sum, or -1, and each row's first entry."""
    rows, firsts = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    first = count = 0
    while first < len(keys):
        last, depth = first, 0
        while last < len(keys) and keys[order[last]] == keys[order[first]]:
            last, depth = last + 1, depth + depths[order[last]]
        for entry in range(first, last):
            rows[order[entry]] = count if depth >= min_depth else -1
        firsts[count] = order[first]
        first, count = last, count + (depth >= min_depth)
    return rows, firsts[:count]


@kernel()
def _add_rows(total: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    for entry in range(len(rows)):
        if rows[entry] >= 0:
            row, added = total[rows[entry]], counts[entry]
            for column in range(len(row)):
                row[column] += added[column]


@kernel()
def _count_substitutions(reference: np.ndarray, call: np.ndarray, ones: np.ndarray, twos: np.ndarray) -> None:
    """Columns are counted two at once, with a byte for each."""
    odd = len(call) % 2
    if odd:
        ones[reference[-1] * CALLS + call[-1]] += 1
    references, calls = reference[: len(call) - odd].view(np.uint16), call[: len(call) - odd].view(np.uint16)
    for two in range(len(calls)):
        twos[np.uint32(references[two] * CALLS + calls[two])] += 1
