"""Decide between C and U in each read without favouring the reference.

An aligner hides a quarter of true U at a reference C behind gaps. Here the read is aligned to the two flanks
alone, and the allele that joins them with fewer edits wins. The result is the same whichever base the
reference has, so reads over a reference T show what an edited C looks like.
"""

import numpy as np

from models.jit import kernel
from models.pileup.columns import DELETION, C, Columns, N, T
from models.pileup.sites import FLANK

SAYS_C, SAYS_U, UNDECIDED = range(3)

_ALIGNED_FLANK = 6
_MAX_SEGMENT = 40


@kernel()
def realign(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Per visit: the verdict, and the index in `columns.bases` of the base that decided it.

    A decided visit has at least `FLANK` columns and bases of its read on each side.
    """
    unsigned = np.uint64  # spares numba its check for negative indices
    reference, call, query, bases = columns.reference, columns.call, columns.query, columns.bases
    verdicts = np.full(len(columns.visit_column), UNDECIDED, np.uint8)
    centres = np.zeros(len(verdicts), np.int32)
    for read in range(len(columns.visit_borders) - 1):
        first, last = columns.column_borders[read], columns.column_borders[read + 1] - 1
        lowest, highest = columns.query_borders[read] + FLANK, columns.query_borders[read + 1] - FLANK - 1
        for visit in range(columns.visit_borders[read], columns.visit_borders[read + 1]):
            column = columns.visit_column[unsigned(visit)]
            if column - FLANK < first or column + FLANK > last:
                continue
            # Most reads show a C between two matches, which no other alignment beats. Beside another C, a gap
            # may lie further along the run.
            verdict, centre = SAYS_C, query[unsigned(column)]
            plain = (call[unsigned(column)] == C) & (
                query[unsigned(column + 1)] - query[unsigned(column - 1)] == 2
            )
            for side in range(-1, 2, 2):
                near, far = unsigned(column + side), unsigned(column + 2 * side)
                beyond = (call[far] == reference[far]) & (query[far] - centre == 2 * side)
                plain &= (call[near] == reference[near]) & ((reference[near] != C) | beyond)
            if not plain:
                left, right = max(column - _ALIGNED_FLANK, first), min(column + _ALIGNED_FLANK, last)
                start = query[unsigned(left)]
                length = query[unsigned(right)] + (call[unsigned(right)] != DELETION) - start
                if length > _MAX_SEGMENT:
                    continue
                with_c, with_u = _join_flanks(bases, start, length, reference, left, column, right)
                if with_c >> 8 == with_u >> 8:
                    continue
                verdict, centre = SAYS_U if with_u < with_c else SAYS_C, start + (min(with_c, with_u) & 255)
            if lowest <= centre <= highest:
                verdicts[unsigned(visit)], centres[unsigned(visit)] = verdict, centre
    return verdicts, centres


@kernel(inline="always")
def _join_flanks(
    bases: np.ndarray, start: int, length: int, reference: np.ndarray, left: int, column: int, right: int
) -> tuple[int, int]:
    """The segment's edit distance to the window with C and with U at its centre, up to a common constant.

    Each is shifted by 8 bits, over the index of the centre's base, so that a minimum keeps both.
    """
    # The two bits of each base's code, and whether it is N: along the segment, and backwards.
    low = high = unknown = back_low = back_high = back_unknown = 0
    for i in range(length):
        base = bases[np.uint64(start + i)]
        low, high, unknown = (
            low | (base & 1) << i,
            high | (base >> 1 & 1) << i,
            unknown | (base >> 2 & 1) << i,
        )
        back_low, back_high = back_low << 1 | base & 1, back_high << 1 | base >> 1 & 1
        back_unknown = back_unknown << 1 | base >> 2 & 1
    rises, falls, back_rises, back_falls = -1, 0, -1, 0
    for i in range(left, column):
        rises, falls = _advance(rises, falls, _matches(reference[np.uint64(i)], low, high, unknown))
    for i in range(right, column, -1):
        equal = _matches(reference[np.uint64(i)], back_low, back_high, back_unknown)
        back_rises, back_falls = _advance(back_rises, back_falls, equal)

    # `cost` is that of both flanks if they meet before base i.
    cost = 2 * _MAX_SEGMENT
    with_c = with_u = (cost + 1) << 8
    for i in range(length):
        cost -= (back_rises >> (length - 1 - i) & 1) - (back_falls >> (length - 1 - i) & 1)
        base, joined = bases[np.uint64(start + i)], cost << 8 | i
        cost += (rises >> i & 1) - (falls >> i & 1)
        with_c = min(with_c, (cost + 1) << 8, joined + ((base != C) << 8))
        with_u = min(with_u, (cost + 1) << 8, joined + ((base != T) << 8))
    return with_c, with_u


@kernel(inline="always")
def _matches(base: int, low: int, high: int, unknown: int) -> int:
    """The read's bases that fit a flank's. U fits C, as a neighbour's editing must not count here."""
    same_high = ~(high ^ -(base >> 1 & 1)) | -np.int64(base == C)
    return unknown if base == N else int(~(low ^ -(base & 1)) & same_high & ~unknown)


@kernel(inline="always")
def _advance(rises: int, falls: int, equal: int) -> tuple[int, int]:
    """One flank base of Myers' bit-parallel edit distance (J ACM 46:395), with the start fixed.

    Bit i of `rises` or `falls` says that the distance changes by one with the read's base i.
    """
    vertical = equal | falls
    horizontal = (((equal & rises) + rises) ^ rises) | equal
    grows, shrinks = (falls | ~(horizontal | rises)) << 1 | 1, (rises & horizontal) << 1
    return shrinks | ~(vertical | grows), grows & vertical
