"""What a read's alignment shows around one position, followed across splice junctions."""

from dataclasses import dataclass

import numpy as np
import pysam

from models.formats.bases import reverse_complement
from models.formats.reference import Reference
from models.jit import kernel

DELETED, NOT_COVERED = -1, -2


@dataclass(frozen=True)
class Window:
    """One entry per reference base, in the RNA's order, with the site in the middle.

    `query` indexes SEQ, or is DELETED or NOT_COVERED. `inserted` counts the bases between each and the next.
    """

    positions: np.ndarray
    query: np.ndarray
    inserted: np.ndarray


def cigar_of(record: pysam.AlignedSegment) -> np.ndarray:
    return np.array(record.cigartuples, np.int64)


def window_at(record: pysam.AlignedSegment, cigar: np.ndarray, position: int, reach: int) -> Window | None:
    """None if the read splices the position out."""
    columns = _walk(cigar, record.reference_start, position, reach, record.is_reverse)
    return Window(*columns) if columns[1, reach] != NOT_COVERED else None


def reference_bases(reference: Reference, chrom: str, positions: np.ndarray, reverse: bool) -> str:
    """The RNA's bases at positions that are in the RNA's order."""
    exons = np.split(positions, np.flatnonzero(np.abs(np.diff(positions)) != 1) + 1)
    pieces = [reference.sequence(chrom, exon.min(), exon.max() + 1) for exon in exons]
    return b"".join(map(reverse_complement, pieces) if reverse else pieces).decode()


@kernel()
def _walk(cigar: np.ndarray, start: int, site: int, reach: int, reverse: bool) -> np.ndarray:
    columns = np.zeros((3, 2 * reach + 1), np.int64)
    columns[1] = NOT_COVERED
    # The site's index among the reference bases that the read spans, introns apart.
    centre, spanned, position = -1, 0, start
    for operation in range(len(cigar)):
        kind, length = cigar[operation, 0], cigar[operation, 1]
        if kind in (0, 2, 3, 7, 8):
            if kind != 3 and position <= site < position + length:
                centre = spanned + site - position
            spanned += length if kind != 3 else 0
            position += length
    if centre < 0:
        return columns
    for column in range(2 * reach + 1):  # beyond the read's ends, the reference runs on unspliced
        index = centre - reach + column
        columns[0, column] = start + index if index < 0 else position + index - spanned
    at, position, query = reach - centre, start, 0
    for operation in range(len(cigar)):
        kind, length = cigar[operation, 0], cigar[operation, 1]
        if kind in (0, 2, 7, 8):
            for column in range(max(at, 0), min(at + length, 2 * reach + 1)):
                columns[0, column] = position + column - at
                columns[1, column] = DELETED if kind == 2 else query + column - at
            at += length
        elif kind == 1 and 0 < at <= 2 * reach:
            columns[2, at if reverse else at - 1] += length
        position += length if kind in (0, 2, 3, 7, 8) else 0
        query += length if kind in (0, 1, 4, 7, 8) else 0
    return columns[:, ::-1].copy() if reverse else columns
