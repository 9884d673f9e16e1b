"""Decide between C and U in each read without favouring the reference.

An aligner hides a quarter of true U at a reference C behind gaps. Here the read is aligned to the two flanks
alone, and the allele that joins them with fewer edits wins. The result is the same whichever base the
reference has, so reads over a reference T show what an edited C looks like.
"""

import numpy as np

from models.formats.bases import C, T
from models.jit import kernel
from models.pileup.columns import DELETION, Columns, as_words
from models.pileup.sites import FLANK

SAYS_C, SAYS_U, UNDECIDED = range(3)

_ALIGNED_FLANK = 6
_WINDOW = 2 * _ALIGNED_FLANK + 1
_USUAL_SEGMENT, _MAX_SEGMENT = 15, 40
# So many visits are aligned side by side, a byte each. Loops over these lanes become vector instructions,
# as long as they do not branch and write no array that they read at another place.
_LANES = 320
_FAR = 100
_byte, _index = np.uint8, np.uint64  # unsigned indices spare numba its check for negative ones


def realign(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Per visit: the verdict, and the index in `columns.bases` of the base that decided it.

    A decided visit has at least `FLANK` columns and bases of its read on each side.
    """
    verdicts, centres, usual, long = _decide_plain(columns)
    bases, reference = _words_from(columns.bases, 0), _words_from(columns.reference, _ALIGNED_FLANK)
    for visits, width in (usual, _USUAL_SEGMENT), (long, _MAX_SEGMENT):
        _decide_doubtful(columns.query_borders, bases, reference, visits, width, verdicts, centres)
    return verdicts, centres


def _words_from(codes: np.ndarray, back: int) -> np.ndarray:
    """Item i holds the eight codes from i - `back` on."""
    return as_words(np.concatenate([np.zeros(back, np.uint8), codes, np.zeros(_MAX_SEGMENT + 16, np.uint8)]))


@kernel()
def _decide_plain(columns: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Most reads show a C between two matches, which no other alignment beats.

    The other visits are returned by their segment's length, as usual and long ones. A row holds the visit,
    its read and column, the bases of each flank that the read spans, and the segment's start and length.
    """
    reference, call, query, visit_column = (
        columns.reference,
        columns.call,
        columns.query,
        columns.visit_column,
    )
    # Beside another C, a gap may lie further along the run.
    is_plain = np.zeros(len(call), np.uint8)
    for far_left in range(len(call) - 4):
        left, column, right, far_right = far_left + 1, far_left + 2, far_left + 3, far_left + 4
        sound_left = (call[far_left] == reference[far_left]) & (
            np.int32(query[column] - query[far_left]) == 2
        )
        sound_right = (call[far_right] == reference[far_right]) & (
            np.int32(query[far_right] - query[column]) == 2
        )
        is_plain[column] = (
            (call[column] == C)
            & (np.int32(query[right] - query[left]) == 2)
            & (call[left] == reference[left])
            & (call[right] == reference[right])
            & ((reference[left] != C) | sound_left)
            & ((reference[right] != C) | sound_right)
        )
    size = len(visit_column)
    verdicts, centres = np.empty(size, np.uint8), np.empty(size, np.int32)
    doubtful, rows, usual, long = np.empty(size + 1, np.uint32), np.empty((size, 7), np.int32), 0, size
    for read in range(len(columns.visit_borders) - 1):
        first, last = columns.column_borders[read], columns.column_borders[read + 1] - 1
        lowest, highest = columns.query_borders[read] + FLANK, columns.query_borders[read + 1] - FLANK - 1
        count = 0
        for visit in range(_index(columns.visit_borders[read]), _index(columns.visit_borders[read + 1])):
            column = visit_column[visit]
            inside = (column - FLANK >= first) & (column + FLANK <= last)
            plain, centre = is_plain[_index(column)], query[_index(column)]
            verdicts[visit] = UNDECIDED * (1 - (plain & inside & (lowest <= centre) & (centre <= highest)))
            centres[visit], doubtful[_index(count)] = centre, visit
            count += inside & (plain == 0)
        for i in range(count):
            column = visit_column[doubtful[i]]
            left, right = max(column - _ALIGNED_FLANK, first), min(column + _ALIGNED_FLANK, last)
            start = query[_index(left)]
            length = query[_index(right)] + (call[_index(right)] != DELETION) - start
            if length <= _USUAL_SEGMENT:
                row, usual = _index(usual), usual + 1
            elif length <= _MAX_SEGMENT:
                row, long = _index(long - 1), long - 1
            else:
                continue
            rows[row, 0], rows[row, 1], rows[row, 2] = doubtful[i], read, column
            rows[row, 3], rows[row, 4], rows[row, 5], rows[row, 6] = (
                column - left,
                right - column,
                start,
                length,
            )
    return verdicts, centres, rows[:usual], rows[long:]


@kernel()
def _decide_doubtful(
    query_borders: np.ndarray,
    bases: np.ndarray,
    reference: np.ndarray,
    all_rows: np.ndarray,
    width: int,
    verdicts: np.ndarray,
    centres: np.ndarray,
) -> None:
    left_spans, right_spans = np.zeros(_LANES, np.uint8), np.zeros(_LANES, np.uint8)
    lengths = np.zeros(_LANES, np.uint8)
    for block in range(0, len(all_rows), _LANES):
        rows = all_rows[block : block + _LANES]
        for lane in range(len(rows)):
            left_spans[lane], right_spans[lane], lengths[lane] = rows[lane, 3], rows[lane, 4], rows[lane, 6]
        segments, windows = _into_lanes(bases, rows, 5, width + 1), _into_lanes(reference, rows, 2, _WINDOW)
        before = _align_flank(windows, left_spans, segments, lengths, 1)
        after = _align_flank(windows, right_spans, segments, lengths, -1)
        with_c, c_at = _join(before, after, segments, _byte(C))
        with_u, u_at = _join(before, after, segments, _byte(T))
        for lane in range(len(rows)):
            visit, read = _index(rows[lane, 0]), _index(rows[lane, 1])
            says_u = np.int64(with_u[lane] < with_c[lane])
            centre = rows[lane, 5] + u_at[lane] * says_u + c_at[lane] * (1 - says_u)
            inside = (centre - FLANK >= query_borders[read]) & (
                centre + FLANK < query_borders[read + _index(1)]
            )
            decided = np.int64(inside & (with_u[lane] != with_c[lane]))
            verdicts[visit], centres[visit] = SAYS_U * says_u * decided + UNDECIDED * (1 - decided), centre


@kernel()
def _into_lanes(words: np.ndarray, rows: np.ndarray, field: int, length: int) -> np.ndarray:
    """[i, lane]: the code at i past the place that this field of the lane's row gives."""
    codes, word = np.empty((length, _LANES), np.uint8), np.zeros(_LANES, np.uint64)
    for i in range(length):
        if i % 8 == 0:
            for lane in range(len(rows)):
                word[lane] = words[_index(rows[lane, _index(field)] + i)]
        here, shift = codes[i], _index(i % 8 * 8)
        for lane in range(_LANES):
            here[lane] = word[lane] >> shift
    return codes


@kernel()
def _align_flank(
    windows: np.ndarray, spans: np.ndarray, segments: np.ndarray, lengths: np.ndarray, step: int
) -> np.ndarray:
    """[i, lane]: the edit distance of the left flank to the bases before i, or the right one to the rest."""
    width = len(segments) - 1
    distance, edge = np.empty((width + 2, _LANES), np.uint8), 0 if step > 0 else width
    last, diagonal = np.empty(_LANES, np.uint8), np.empty(_LANES, np.uint8)
    flank, gap = np.empty(_LANES, np.uint8), np.empty(_LANES, np.uint8)
    for i in range(width + 2):
        here = distance[i]
        for lane in range(_LANES):
            rest = min(_byte(lengths[lane] - i), _byte(_FAR))  # a byte below zero is large
            here[lane] = rest * (step < 0) + i * (step > 0)
    for offset in range(_ALIGNED_FLANK, 0, -1):
        window = windows[_ALIGNED_FLANK - step * offset]
        for lane in range(_LANES):
            # A base that the read does not span matches nothing, and costs nothing to leave out.
            gap[lane] = spans[lane] >= _byte(offset)
            flank[lane] = window[lane] | (gap[lane] - 1)
            last[lane] = diagonal[lane] = _FAR
        for steps in range(width + 1):
            at = edge + step * steps
            here, bases = distance[at], segments[max(at - (step > 0), 0)]
            for lane in range(_LANES):
                expected, base, old = flank[lane], bases[lane], here[lane]
                # U fits C, as a neighbour's editing must not count here.
                differs = (base != expected) & ((base != T) | (expected != C))
                skipped = min(_byte(old + gap[lane]), _byte(last[lane] + 1))
                here[lane] = last[lane] = min(skipped, _byte(diagonal[lane] + differs))
                diagonal[lane] = old
    return distance


@kernel()
def _join(
    before: np.ndarray, after: np.ndarray, segments: np.ndarray, allele: np.uint8
) -> tuple[np.ndarray, np.ndarray]:
    """The fewest edits with the allele between the flanks, and the first base that gives so few."""
    best, where = np.full(_LANES, _FAR, np.uint8), np.zeros(_LANES, np.uint8)
    for i in range(len(segments)):
        left, right, beyond, bases = before[i], after[i], after[i + 1], segments[i]
        for lane in range(_LANES):
            edits = _byte(
                left[lane] + min(_byte(right[lane] + 1), _byte(beyond[lane] + (bases[lane] != allele)))
            )
            where[lane] = max(where[lane], _byte(i * (edits < best[lane])))
            best[lane] = min(edits, best[lane])
    return best, where
