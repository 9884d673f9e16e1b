"""Unfold alignments into columns: one per reference base that a read spans, introns left out.

Reads, calls and reference bases are all on the RNA's strand and in its 5' to 3' order, so that what follows
needs to know nothing of strands or splicing.
"""

from typing import NamedTuple

import numpy as np

from models.formats.extents import ALIGNED, DELETED, INTRON, QUERY_ONLY
from models.formats.records import Records
from models.jit import kernel

A, C, G, T, N, DELETION = range(6)
CALLS = 6
PAGE_BITS = 6
PAGE_BASES = 1 << PAGE_BITS
REVERSE_FLAG = 16

_SAME_AS_REFERENCE = 6
_FROM_NIBBLE = np.array(
    [
        [_SAME_AS_REFERENCE, A, C, N, G, N, N, N, T, N, N, N, N, N, N, N],
        [_SAME_AS_REFERENCE, T, G, N, C, N, N, N, A, N, N, N, N, N, N, N],
    ],
    np.uint8,
)


class Columns(NamedTuple):
    """A batch of reads. Read `r` has the slice `[x_borders[r]:x_borders[r + 1]]` of each group of arrays.

    A visit is a column that lies on a site of interest. `query` indexes `bases` and `qualities`; at a
    deletion it points to the next base of the read.
    """

    query_borders: np.ndarray
    bases: np.ndarray
    qualities: np.ndarray
    column_borders: np.ndarray
    reference: np.ndarray
    call: np.ndarray
    query: np.ndarray
    visit_borders: np.ndarray
    visit_column: np.ndarray
    visit_site: np.ndarray

    def reads_of(self, visits: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.visit_borders, visits, "right") - 1


def unfold(
    records: Records,
    column_counts: np.ndarray,
    exon_rows: np.ndarray,
    row_bases: np.ndarray,
    row_sites: np.ndarray,
) -> Columns:
    """`exon_rows` gives the row of each exon's first base, in the order of `measure_extents`."""
    query_borders = np.concatenate([[0], np.cumsum(records.core["length"], dtype=np.int64)])
    column_borders = np.concatenate([[0], np.cumsum(column_counts)])
    queries, columns = query_borders[-1] + 1, column_borders[-1] + 1
    unfolded = Columns(
        query_borders,
        np.zeros(queries, np.uint8),
        np.zeros(queries, np.uint8),
        column_borders,
        np.empty(columns, np.uint8),
        np.empty(columns, np.uint8),
        np.empty(columns, np.int32),
        np.zeros(len(column_borders), np.int64),
        np.empty(columns, np.int32),
        np.empty(columns, np.int32),
    )
    reverse = (records.core["flag"] & REVERSE_FLAG).astype(np.bool_)
    operations = records.core["operations"].astype(np.int64)
    _unfold(
        records.data, records.cigar_starts, operations, reverse, exon_rows, row_bases, row_sites, unfolded
    )
    visits = unfolded.visit_borders[-1]
    return unfolded._replace(
        visit_column=unfolded.visit_column[:visits], visit_site=unfolded.visit_site[:visits]
    )


@kernel()
def _unfold(
    data: np.ndarray,
    cigar_starts: np.ndarray,
    operations: np.ndarray,
    reverse: np.ndarray,
    exon_rows: np.ndarray,
    row_bases: np.ndarray,
    row_sites: np.ndarray,
    out: Columns,
) -> None:
    # Unsigned indices spare numba its check for negative ones, which would double the cost of these loops.
    unsigned = np.uint64
    bases, qualities, reference, call, query = out.bases, out.qualities, out.reference, out.call, out.query
    visit_column, visit_site = out.visit_column, out.visit_site
    exon = visit = 0
    for read in range(len(reverse)):
        first_base, length = out.query_borders[read], out.query_borders[read + 1] - out.query_borders[read]
        packed = cigar_starts[read] + 4 * operations[read]
        scores = packed + (length + 1) // 2
        back = np.int64(reverse[read])
        step = 1 - 2 * back
        at = first_base + back * (length - 1)
        codes = _FROM_NIBBLE[back]
        for i in range(length):
            nibble = data[unsigned(packed + (i >> 1))] >> (4 - 4 * (i & 1)) & 15
            bases[unsigned(at + step * i)] = codes[unsigned(nibble)]
            qualities[unsigned(at + step * i)] = data[unsigned(scores + i)]

        column = out.column_borders[read + back] - back
        row, first_visit = exon_rows[exon], visit
        exon += 1
        for word in data[cigar_starts[read] : packed].view(np.uint32):
            operation, count = word & 15, word >> 4
            if (ALIGNED | DELETED) >> operation & 1:
                aligned = ALIGNED >> operation & 1
                for _ in range(count):
                    base, site = row_bases[unsigned(row)], row_sites[unsigned(row)]
                    if aligned and bases[unsigned(at)] == _SAME_AS_REFERENCE:
                        bases[unsigned(at)] = base
                    reference[unsigned(column)] = base
                    call[unsigned(column)] = bases[unsigned(at)] if aligned else DELETION
                    query[unsigned(column)] = at + back * (1 - aligned)
                    visit_column[unsigned(visit)], visit_site[unsigned(visit)] = column, site
                    visit += site >= 0
                    row, column, at = row + 1, column + step, at + step * aligned
            elif QUERY_ONLY >> operation & 1:
                for _ in range(count):
                    bases[unsigned(at)] = min(bases[unsigned(at)], N)
                    at += step
            elif INTRON >> operation & 1:
                row = exon_rows[exon]
                exon += 1
        out.visit_borders[read], out.visit_borders[read + 1] = first_visit, visit
