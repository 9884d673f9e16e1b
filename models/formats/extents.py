"""What the CIGARs of a batch of records cover."""

from typing import NamedTuple

import numpy as np

from models.formats.records import Records
from models.jit import kernel

# Sets of CIGAR operations as bit masks, in the order MIDNSHP=X.
ALIGNED, QUERY_ONLY, DELETED, INTRON, _SOFT_CLIP = 0b110000001, 0b10010, 0b100, 0b1000, 0b10000


class Extents(NamedTuple):
    """Per record: where it ends on the reference, the reference bases of its exons, the query bases that its
    CIGAR accounts for, and those of them that are clipped. Then each exon.
    """

    end: np.ndarray
    columns: np.ndarray
    query_length: np.ndarray
    clipped: np.ndarray
    exon_record: np.ndarray
    exon_start: np.ndarray
    exon_end: np.ndarray

    def select(self, mask: np.ndarray) -> "Extents":
        exons = mask[self.exon_record]
        renumbered = (np.cumsum(mask) - 1)[self.exon_record[exons]]
        by_record = (self.end[mask], self.columns[mask], self.query_length[mask], self.clipped[mask])
        return Extents(*by_record, renumbered, self.exon_start[exons], self.exon_end[exons])


def measure_extents(records: Records) -> Extents:
    operations, start = records.core["operations"].astype(np.int64), records.core["start"].astype(np.int64)
    by_record, exons = (
        np.empty((4, len(start)), np.int64),
        np.empty((len(start) + operations.sum(), 3), np.int64),
    )
    exon_count = _measure(records.data, records.cigar_starts, operations, start, by_record, exons)
    return Extents(*by_record, *exons[:exon_count].T)


@kernel()
def _measure(
    data: np.ndarray,
    cigar_starts: np.ndarray,
    operations: np.ndarray,
    start: np.ndarray,
    by_record: np.ndarray,
    exons: np.ndarray,
) -> int:
    exon = 0
    for record in range(len(start)):
        cigar = data[cigar_starts[record] : cigar_starts[record] + 4 * operations[record]].view(np.uint32)
        columns = query = clipped = introns = 0
        for i in range(len(cigar)):
            operation, length = cigar[i] & 15, np.int64(cigar[i] >> 4)
            columns += length * ((ALIGNED | DELETED) >> operation & 1)
            query += length * ((ALIGNED | QUERY_ONLY) >> operation & 1)
            clipped += length * (_SOFT_CLIP >> operation & 1)
            introns += INTRON >> operation & 1
        position = exon_start = start[record]
        for word in cigar[: len(cigar) if introns else 0]:
            operation, length = word & 15, word >> 4
            if INTRON >> operation & 1:
                exons[exon, 0], exons[exon, 1], exons[exon, 2] = record, exon_start, position
                exon += 1
                exon_start = position + length
            position += length * ((ALIGNED | DELETED | INTRON) >> operation & 1)
        end = position if introns else position + columns
        exons[exon, 0], exons[exon, 1], exons[exon, 2] = record, exon_start, end
        exon += 1
        by_record[0, record], by_record[1, record] = end, columns
        by_record[2, record], by_record[3, record] = query, clipped
    return exon
