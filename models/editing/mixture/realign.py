"""Decide between C and U in each read without favouring the reference.

An aligner hides a quarter of true U at a reference C behind gaps. Here the read is aligned to the two flanks
alone, and the allele that joins them with fewer edits wins. The result is the same whichever base the
reference has, so reads over a reference T show what an edited C looks like.
"""

import numpy as np

from models.jit import kernel
from models.pileup.columns import DELETION, C, Columns, T
from models.pileup.sites import FLANK

SAYS_C, SAYS_U, UNDECIDED = range(3)

_ALIGNED_FLANK = 6
_MAX_SEGMENT = 40


@kernel()
def realign(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Per visit: the verdict, and the index in `columns.bases` of the base that decided it.

    A decided visit has at least `FLANK` columns and bases of its read on each side.
    """
    reference, call, query, bases = columns.reference, columns.call, columns.query, columns.bases
    verdicts = np.full(len(columns.visit_column), UNDECIDED, np.uint8)
    centres = np.zeros(len(verdicts), np.int32)
    before, after = np.empty(_MAX_SEGMENT + 1, np.int64), np.empty(_MAX_SEGMENT + 1, np.int64)
    matches = np.empty(8, np.int64)
    for read in range(len(columns.visit_borders) - 1):
        first, last = columns.column_borders[read], columns.column_borders[read + 1] - 1
        for visit in range(columns.visit_borders[read], columns.visit_borders[read + 1]):
            column = columns.visit_column[visit]
            if column - FLANK < first or column + FLANK > last:
                continue
            centre = query[column]
            # Most reads show a C between two matches, which no other alignment beats. Beside another C, a gap
            # may lie further along the run.
            plain = (call[column] == C) & (query[column + 1] - query[column - 1] == 2)
            for side in (-1, 1):
                near, far = column + side, column + 2 * side
                beyond = (call[far] == reference[far]) & (query[far] - centre == 2 * side)
                plain &= (call[near] == reference[near]) & ((reference[near] != C) | beyond)
            if plain:
                verdict = SAYS_C
            else:
                left, right = max(column - _ALIGNED_FLANK, first), min(column + _ALIGNED_FLANK, last)
                start = query[left]
                length = query[right] + (call[right] != DELETION) - start
                if length > _MAX_SEGMENT:
                    continue
                _flank_costs(bases, start, length, reference, left, column - left, 1, matches, before)
                _flank_costs(
                    bases, start + length - 1, length, reference, right, right - column, -1, matches, after
                )
                # A cost and the base's index share an integer, so that a minimum keeps both.
                with_c = with_u = (before[length] + after[0] + 1) << 8
                for i in range(length):
                    deleted = (before[i] + after[length - i] + 1) << 8
                    joined = (before[i] + after[length - i - 1]) << 8 | i
                    with_c = min(with_c, deleted, joined + ((bases[start + i] != C) << 8))
                    with_u = min(with_u, deleted, joined + ((bases[start + i] != T) << 8))
                if with_c >> 8 == with_u >> 8:
                    continue
                verdict, centre = SAYS_U if with_u < with_c else SAYS_C, start + (min(with_c, with_u) & 255)
            if columns.query_borders[read] + FLANK <= centre < columns.query_borders[read + 1] - FLANK:
                verdicts[visit], centres[visit] = verdict, centre
    return verdicts, centres


@kernel(inline="always")
def _flank_costs(
    bases: np.ndarray,
    base: int,
    length: int,
    reference: np.ndarray,
    column: int,
    flank: int,
    step: int,
    matches: np.ndarray,
    costs: np.ndarray,
) -> None:
    """`costs[i]` is the edit distance of a flank to the segment's first `i` bases, both read in the direction
    of `step`. This is Myers' bit-parallel recurrence (J ACM 46:395), with both ends fixed.
    """
    for code in range(8):
        matches[code] = 0
    for i in range(length):
        matches[bases[np.uint64(base + step * i)]] |= 1 << i
    matches[C] |= matches[T]  # a neighbouring C may be edited too, which must not count for this one
    rises, falls = -1, 0
    for i in range(flank):
        equal = matches[reference[np.uint64(column + step * i)]]
        vertical = equal | falls
        horizontal = (((equal & rises) + rises) ^ rises) | equal
        grows, shrinks = (falls | ~(horizontal | rises)) << 1 | 1, (rises & horizontal) << 1
        rises, falls = shrinks | ~(vertical | grows), grows & vertical
    costs[0] = cost = flank
    for i in range(length):
        cost += (rises >> i & 1) - (falls >> i & 1)
        costs[i + 1] = cost
