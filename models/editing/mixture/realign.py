"""Decide between C and U in each read without favouring the reference.

An aligner hides a quarter of true U at a reference C behind gaps. Here the read is aligned to the two flanks
alone, and the allele that joins them with fewer edits wins. The result is the same whichever base the
reference has, so reads over a reference T show what an edited C looks like.
"""

import numpy as np

from models.formats.bases import A, C, G, N, T
from models.jit import kernel
from models.pileup.columns import DELETION, Columns, as_words
from models.pileup.sites import FLANK

SAYS_C, SAYS_U, UNDECIDED = range(3)

_ALIGNED_FLANK = 6
_WINDOW = 2 * _ALIGNED_FLANK + 1
_USUAL_SEGMENT, _MAX_SEGMENT = 15, 40
# So many visits are aligned side by side, a byte each. Loops over these lanes become vector instructions,
# as long as they do not branch and write no array that they read at another place.
_LANES = 512
_FAR = 100
# Typed, as numba would compile a copy for each plain number, and not vectorise the one for -1.
_FORWARD, _BACKWARD = np.int64(1), np.int64(-1)
_INNERMOST = np.uint8(1 << _ALIGNED_FLANK - 1)
_byte, _index = np.uint8, np.uint64  # unsigned indices spare numba its check for negative ones


def realign(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Per visit: the verdict, and the index in `columns.bases` of the base that decided it.

    A decided visit has at least `FLANK` columns and bases of its read on each side.
    """
    verdicts, centres, usual, long = _decide_plain(columns)
    bases, reference = _words_from(columns.bases, 0), _words_from(columns.reference, _ALIGNED_FLANK)
    for visits, width in (usual, _USUAL_SEGMENT), (long, _MAX_SEGMENT):
        _decide_doubtful(bases, reference, visits, width, verdicts, centres)
    _drop_read_ends(columns, centres, verdicts)
    return verdicts, centres


def _words_from(codes: np.ndarray, back: int) -> np.ndarray:
    """Item i holds the eight codes from i - `back` on."""
    return as_words(np.concatenate([np.zeros(back, np.uint8), codes, np.zeros(_MAX_SEGMENT + 16, np.uint8)]))


@kernel()
def _decide_plain(columns: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Most reads show a C between two matches, which no other alignment beats.

    The other visits are returned by their segment's length, as usual and long ones. A row holds the visit,
    its column, the bases of each flank that the read spans, and the segment's start and length.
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
    verdicts, centres = np.full(size, SAYS_C, np.uint8), np.empty(size, np.int32)
    doubtful, rows, usual, long = np.empty(size + 1, np.uint32), np.empty((size, 6), np.int32), 0, size
    for read in range(len(columns.visit_borders) - 1):
        first, last = columns.column_borders[read], columns.column_borders[read + 1] - 1
        count = 0
        for visit in range(_index(columns.visit_borders[read]), _index(columns.visit_borders[read + 1])):
            at = np.uint32(visit_column[visit])
            centres[visit], doubtful[_index(count)] = query[at], visit
            count += 1 - is_plain[at]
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
                verdicts[doubtful[i]] = UNDECIDED
                continue
            rows[row, 0], rows[row, 1] = doubtful[i], column
            rows[row, 2], rows[row, 3] = column - left, right - column
            rows[row, 4], rows[row, 5] = start, length
    return verdicts, centres, rows[:usual], rows[long:]


@kernel()
def _drop_read_ends(columns: Columns, centres: np.ndarray, verdicts: np.ndarray) -> None:
    for read in range(len(columns.visit_borders) - 1):
        first, last = columns.column_borders[read] + FLANK, columns.column_borders[read + 1] - FLANK
        lowest, highest = columns.query_borders[read] + FLANK, columns.query_borders[read + 1] - FLANK
        for visit in range(_index(columns.visit_borders[read]), _index(columns.visit_borders[read + 1])):
            column, centre = columns.visit_column[visit], centres[visit]
            inside = (first <= column) & (column < last) & (lowest <= centre) & (centre < highest)
            verdicts[visit] = max(verdicts[visit], _byte(UNDECIDED * (not inside)))


@kernel()
def _decide_doubtful(
    bases: np.ndarray,
    reference: np.ndarray,
    all_rows: np.ndarray,
    width: int,
    verdicts: np.ndarray,
    centres: np.ndarray,
) -> None:
    left_spans, right_spans = np.zeros(_LANES, np.uint8), np.zeros(_LANES, np.uint8)
    lengths, says, offsets = (
        np.zeros(_LANES, np.uint8),
        np.empty(_LANES, np.uint8),
        np.empty(_LANES, np.uint8),
    )
    for block in range(0, len(all_rows), _LANES):
        rows = all_rows[block : block + _LANES]
        for lane in range(len(rows)):
            left_spans[lane], right_spans[lane], lengths[lane] = rows[lane, 2], rows[lane, 3], rows[lane, 5]
        segments, windows = _into_lanes(bases, rows, 4, width + 1), _into_lanes(reference, rows, 1, _WINDOW)
        before = _align_flank(windows, left_spans, segments, lengths, _FORWARD)
        after = _align_flank(windows, right_spans, segments, lengths, _BACKWARD)
        with_c, c_at = _join(before, after, segments, _byte(C))
        with_u, u_at = _join(before, after, segments, _byte(T))
        for lane in range(_LANES):
            says_u = with_u[lane] < with_c[lane]
            says[lane] = SAYS_U * says_u + UNDECIDED * (with_u[lane] == with_c[lane])
            offsets[lane] = u_at[lane] * says_u + c_at[lane] * (not says_u)
        for lane in range(len(rows)):
            visit = np.uint32(rows[lane, 0])
            verdicts[visit], centres[visit] = says[lane], rows[lane, 4] + offsets[lane]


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
    windows: np.ndarray, spans: np.ndarray, segments: np.ndarray, lengths: np.ndarray, step: np.int64
) -> np.ndarray:
    """[i, lane]: the edit distance of the left flank to the bases before i, or the right one to the rest.

    By Myers's bit vectors (J ACM 46:395), in which bit 0 is the flank's outermost base. `rises` and `falls`
    mark where the distance changes from one base of the flank to the next.
    """
    fits, spanned = np.zeros((N + 1, _LANES), np.uint8), np.zeros(_LANES, np.uint8)
    for bit in range(_ALIGNED_FLANK):
        offset, flag = _byte(_ALIGNED_FLANK - bit), _byte(1 << bit)
        window = windows[_ALIGNED_FLANK - step * offset]
        for lane in range(_LANES):
            spanned[lane] |= _byte(flag * (spans[lane] >= offset))
        for base in range(N + 1):
            # U fits C, as a neighbour's editing must not count here.
            own, code, other = fits[base], _byte(base), _byte(C if base == T else base)
            for lane in range(_LANES):
                own[lane] |= _byte(flag * ((window[lane] == code) | (window[lane] == other)))
    fits_a, fits_c, fits_g, fits_t, fits_n = fits[A], fits[C], fits[G], fits[T], fits[N]

    width = len(segments) - 1
    distance = np.empty((width + 2, _LANES), np.uint8)
    rises, falls, total = spanned.copy(), np.zeros(_LANES, np.uint8), spans.copy()
    scratch, distance[width + 1] = np.empty(_LANES, np.uint8), _FAR
    for steps in range(width + 1):
        at = int(steps if step > 0 else width - steps)
        passed = at - 1 if step > 0 else at
        here, bases, index, place = distance[at], segments[max(passed, 0)], _byte(passed), _byte(at)
        for lane in range(_LANES):
            base = bases[lane]
            scratch[lane] = spanned[lane] & _byte(
                fits_a[lane] * (base == A)
                | fits_c[lane] * (base == C)
                | fits_g[lane] * (base == G)
                | fits_t[lane] * (base == T)
                | fits_n[lane] * (base == N)
            )
        for lane in range(_LANES):
            equal, up, down = scratch[lane], rises[lane], falls[lane]
            level = _byte(_byte(_byte(equal & up) + up) ^ up | equal)
            gains, loses = _byte(down | ~_byte(level | up)), _byte(up & level)
            moves = index < lengths[lane]  # a byte below zero is large
            scratch[lane] = _byte((gains & _INNERMOST != 0) - (loses & _INNERMOST != 0)) * moves
            gains, loses, either = _byte(gains + gains + 1), _byte(loses + loses), _byte(equal | down)
            rises[lane] = _byte(loses | ~_byte(either | gains)) if moves else up
            falls[lane] = _byte(gains & either) * moves
        for lane in range(_LANES):
            total[lane] = so_far = _byte(total[lane] + scratch[lane])
            here[lane] = max(so_far, _byte(_FAR * (place > lengths[lane])))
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
