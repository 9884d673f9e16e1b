"""Unfold alignments into columns: one per reference base that a read spans, introns left out.

Reads, calls and reference bases are all on the RNA's strand and in its 5' to 3' order, so that what follows
needs to know nothing of strands or splicing.
"""

from typing import NamedTuple

import numpy as np

from models.formats.bases import A, C, G, N, T
from models.formats.extents import ALIGNED, DELETED, QUERY_ONLY, Extents
from models.formats.records import Records
from models.jit import kernel

DELETION = N + 1
CALLS = 6
PAGE_BITS = 6
PAGE_BASES = 1 << PAGE_BITS
REVERSE_FLAG = 16

_SAME_AS_REFERENCE = 6
_STRIDE = 32
_DELETIONS = np.full(8, DELETION, np.uint8).view(np.uint64)[0]
_FROM_NIBBLE = np.array(
    [
        [_SAME_AS_REFERENCE, A, C, N, G, N, N, N, T, N, N, N, N, N, N, N],
        [_SAME_AS_REFERENCE, T, G, N, C, N, N, N, A, N, N, N, N, N, N, N],
    ],
    np.uint8,
)
# The two bases of a packed byte, as they lie in memory on each strand.
_HIGH, _LOW = np.divmod(np.arange(256), 16)
_FROM_PAIR = (
    np.stack([_FROM_NIBBLE[0, [_HIGH, _LOW]].T, _FROM_NIBBLE[1, [_LOW, _HIGH]].T])
    .copy()
    .view(np.uint16)[..., 0]
)
_index = np.uint64  # spares numba its check for negative indices, which would double the cost of these loops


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


def as_words(codes: np.ndarray) -> np.ndarray:
    """A view whose item i holds the eight codes from i on."""
    return np.ndarray(len(codes) - 7, "<u8", codes, strides=(1,))


def unfold(
    records: Records, extents: Extents, exon_rows: np.ndarray, row_bases: np.ndarray, row_sites: np.ndarray
) -> Columns:
    """`exon_rows` gives the row of each exon's first base, and `row_sites` each row's site or -1."""
    core = records.core
    reverse, operations = (core["flag"] & REVERSE_FLAG).astype(np.bool_), core["operations"].astype(np.int64)
    query_borders = np.concatenate([[0], np.cumsum(core["length"], dtype=np.int64)])
    column_borders = np.concatenate([[0], np.cumsum(extents.columns)])
    exon_lengths = extents.exon_end - extents.exon_start
    site_rows = np.flatnonzero(row_sites >= 0).astype(np.int32)
    first_sites, last_sites = site_rows.searchsorted([exon_rows, exon_rows + exon_lengths])
    visits_before = np.concatenate([[0], np.cumsum(last_sites - first_sites)])
    queries, columns, visits = (
        query_borders[-1] + 2 * _STRIDE,
        column_borders[-1] + 2 * _STRIDE,
        visits_before[-1],
    )
    out = Columns(
        query_borders,
        np.zeros(queries, np.uint8),
        np.zeros(queries, np.uint8),
        column_borders,
        np.empty(columns, np.uint8),
        np.empty(columns, np.uint8),
        np.empty(columns, np.int32),
        visits_before[extents.exon_record.searchsorted(np.arange(len(core) + 1))],
        np.empty(visits, np.int32),
        np.empty(visits, np.int32),
    )
    _unfold_reads(
        records.data, records.cigar_starts, operations, reverse, out, as_words(out.bases), as_words(out.call)
    )
    exons = np.stack([extents.exon_record, exon_rows, exon_lengths, first_sites, last_sites], axis=1)
    _unfold_exons(exons, reverse, row_bases, site_rows, row_sites[site_rows], out)
    # One base stays beyond the last, for a final deletion to point to.
    by_base = {name: getattr(out, name)[: query_borders[-1] + 1] for name in ("bases", "qualities")}
    by_column = {name: getattr(out, name)[: column_borders[-1]] for name in ("reference", "call", "query")}
    out = out._replace(**by_base, **by_column)
    if out.bases.max() == _SAME_AS_REFERENCE:
        same = out.call == _SAME_AS_REFERENCE
        out.call[same] = out.bases[out.query[same]] = out.reference[same]
        np.minimum(out.bases, N, out=out.bases)
    return out


@kernel()
def _unfold_reads(
    data: np.ndarray,
    cigar_starts: np.ndarray,
    operations: np.ndarray,
    reverse: np.ndarray,
    out: Columns,
    base_words: np.ndarray,
    call_words: np.ndarray,
) -> None:
    """Fills `bases`, `qualities`, `call` and `query`."""
    bases, qualities, query = out.bases, out.qualities, out.query
    stride = _index(min(_STRIDE, len(query)))  # a constant would not vectorise
    for read in range(len(reverse)):
        first, length = out.query_borders[read], out.query_borders[read + 1] - out.query_borders[read]
        back, packed = np.int64(reverse[read]), cigar_starts[read] + 4 * operations[read]
        cigar = data[cigar_starts[read] : packed].view(np.uint32)
        pairs, codes = data[packed : packed + (length + 1) // 2], _FROM_PAIR[back]
        scores, own_qualities = data[packed + len(pairs) :], qualities[first : first + length]
        own_pairs = bases[first + back * (length % 2) :][: length - length % 2].view(np.uint16)
        if back:
            for i in range(len(own_pairs)):
                own_pairs[_index(len(own_pairs) - 1 - i)] = codes[pairs[i]]
            for i in range(length):
                own_qualities[_index(length - 1 - i)] = scores[i]
        else:
            for i in range(len(own_pairs)):
                own_pairs[i] = codes[pairs[i]]
            for i in range(length):
                own_qualities[i] = scores[i]
        if length % 2:
            bases[first if back else first + length - 1] = _FROM_NIBBLE[back, pairs[-1] >> 4]

        # Operations write whole strides, and the next overwrites the excess: that spares a branch.
        column, at = out.column_borders[read], first
        for i in range(len(cigar)):
            word = cigar[_index(len(cigar) - 1 - i if back else i)]
            operation, count = np.int64(word & 15), np.int64(word >> 4)
            aligned = ALIGNED >> operation & 1
            kept = np.uint64(-aligned)
            spanned, done = count * ((ALIGNED | DELETED) >> operation & 1), 0
            while True:
                source = at + done * aligned
                for k in range(stride):
                    query[_index(column + done) + k] = np.int32(source) + np.int32(np.int32(k) & -aligned)
                for k in range(0, _STRIDE, 8):
                    call_words[_index(column + done + k)] = (
                        base_words[_index(source + k)] & kept | _DELETIONS & ~kept
                    )
                done += _STRIDE
                if done >= spanned:
                    break
            column, at = column + spanned, at + count * ((ALIGNED | QUERY_ONLY) >> operation & 1)


@kernel()
def _unfold_exons(
    exons: np.ndarray,
    reverse: np.ndarray,
    row_bases: np.ndarray,
    site_rows: np.ndarray,
    sites: np.ndarray,
    out: Columns,
) -> None:
    """Fills `reference` and the visits, which follow the reference's order within a read."""
    visit = passed = 0
    for exon in range(len(exons)):
        read, row, length, first_site, last_site = exons[exon]
        if exon and read != exons[exon - 1, 0]:
            passed = 0
        step = -1 if reverse[read] else 1
        column = (
            out.column_borders[read + 1] - 1 - passed if reverse[read] else out.column_borders[read] + passed
        )
        expected, reference = row_bases[row : row + length], out.reference
        if reverse[read]:
            for i in range(length):
                reference[_index(column - i)] = expected[i]
        else:
            for i in range(length):
                reference[_index(column + i)] = expected[i]
        own_rows, own_sites = site_rows[first_site:last_site], sites[first_site:last_site]
        visit_column, visit_site = out.visit_column[visit:], out.visit_site[visit:]
        for i in range(len(own_rows)):
            visit_column[i], visit_site[i] = column + step * (own_rows[i] - row), own_sites[i]
        visit, passed = visit + len(own_rows), passed + length
