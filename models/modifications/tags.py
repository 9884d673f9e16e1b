"""Count the calls of MM and ML tags (SAMtags, section 1.7) by site and probability, from BAM bytes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from models.formats.bases import TO_CODES, N
from models.formats.modification_declarations import MODIFICATIONS, Modification
from models.jit import kernel
from models.pileup.columns import CALLS, Columns
from models.pileup.stream import Batch

# The first ML value of each bin, and the end. Bins are about even in log odds, with a border at one half.
BIN_BORDERS = np.array([0, 1, 3, 6, 13, 26, 48, 82, 128, 174, 208, 230, 243, 250, 253, 255, 256])
BINS = len(BIN_BORDERS) - 1

READ_FATES = ("with_calls", "without_tags", "tags_of_another_sequence", "malformed_tags")
_WITH_CALLS, _WITHOUT_TAGS, _OTHER_SEQUENCE, _MALFORMED = range(len(READ_FATES))

_BIN_OF = (BIN_BORDERS.searchsorted(np.arange(256), "right") - 1).astype(np.uint8)
# Dorado leaves out calls below 5%, and most of those are far below. They count as 1%.
_SKIPPED_BIN = int(_BIN_OF[2])
_NO_CALL = 255
_BASE_CODES = np.frombuffer(TO_CODES, np.uint8)
_VALUE_BYTES = np.array(
    [{"A": 1, "C": 1, "S": 2, "I": 4, "F": 4}.get(chr(byte).upper(), 0) for byte in range(256)], np.int64
)
# By modification: its base, its letter code or 0, and its ChEBI number.
_KNOWN = np.array(
    [
        ["ACGT".index(each.base), ord(each.code) if each.code.isalpha() else 0, each.chebi]
        for each in MODIFICATIONS
    ]
)
_MM, _ML, _MN, _DRAFT_MM, _DRAFT_ML = np.frombuffer(b"MMMLMNMmMl", "<u2").tolist()
_COMMA, _SEMICOLON, _PLUS, _MINUS, _DOT, _UNKNOWN, _ZERO, _A, _B, _Z, _H, _UNSIGNED_BYTE = b",;+-.?0ABZHC"
_HARD_CLIP = 5


class NewModification(Exception):
    """The reads have calls that the counter has no columns for. `found` lists all that it has met."""

    def __init__(self, found: list[Modification]) -> None:
        self.found = found


class CallCounter:
    """For `count_batches`. Modifications of different bases share columns, as a site has only one base."""

    def __init__(self, modifications: Sequence[Modification]) -> None:
        self.fates: Counter[str] = Counter()
        self.has_other_codes = False
        self._slots = np.full(len(MODIFICATIONS), -1)
        for number, modification in enumerate(modifications):
            earlier = sum(other.base == modification.base for other in modifications[:number])
            self._slots[MODIFICATIONS.index(modification)] = earlier
        self.extra_columns = BINS * (int(self._slots.max()) + 1)

    def columns_of(self, modification: Modification) -> np.ndarray:
        """The base counts, then the modification's bins."""
        first = CALLS + BINS * self._slots[MODIFICATIONS.index(modification)]
        return np.r_[:CALLS, first : first + BINS]

    def __call__(self, batch: Batch, counts: np.ndarray) -> None:
        records = batch.records
        spans = np.column_stack(
            [records.cigar_starts, records.sequence_starts, records.tag_starts, records.ends]
        )
        met = np.zeros(len(MODIFICATIONS) + 1, np.bool_)
        bins = np.empty((self._slots.max() + 1, N + 1, records.core["length"].max(initial=0)), np.uint8)
        fates = _count_calls(records.data, spans, batch.columns, self._slots, met, bins, counts)
        if np.any(met[:-1] & (self._slots < 0)):
            raise NewModification([MODIFICATIONS[n] for n in np.flatnonzero(met[:-1] | (self._slots >= 0))])
        tally = np.bincount(fates[batch.owned], minlength=len(READ_FATES)).tolist()
        self.fates.update(dict(zip(READ_FATES, tally, strict=True)))
        self.has_other_codes = self.has_other_codes or bool(met[-1])


@kernel()
def _count_calls(
    data: np.ndarray,
    spans: np.ndarray,
    columns: Columns,
    slots: np.ndarray,
    met: np.ndarray,
    bins: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    fates = np.empty(len(spans), np.int64)
    ranks = np.empty(bins.shape[2], np.uint32)
    for read in range(len(spans)):
        first = columns.query_borders[read]
        bases = columns.bases[first : columns.query_borders[read + 1]]
        mm, ml, length = _find_tags(data[spans[read, 2] : spans[read, 3]])
        is_clipped = data[spans[read, 0]] & 15 == _HARD_CLIP or data[spans[read, 1] - 4] & 15 == _HARD_CLIP
        if len(mm) == 0:
            fates[read] = _WITHOUT_TAGS
        elif length != len(bases) and (length >= 0 or is_clipped):
            fates[read] = _OTHER_SEQUENCE
        else:
            fates[read] = _WITH_CALLS if _decode(mm, ml, bases, slots, met, ranks, bins) else _MALFORMED
        if fates[read] == _WITH_CALLS:
            _add_calls(columns, read, ranks, bins, counts)
    return fates


@kernel()
def _add_calls(columns: Columns, read: int, ranks: np.ndarray, bins: np.ndarray, counts: np.ndarray) -> None:
    visits = slice(columns.visit_borders[read], columns.visit_borders[read + 1])
    visit_column, visit_site = columns.visit_column[visits], columns.visit_site[visits]
    reference, call, query, first = (
        columns.reference,
        columns.call,
        columns.query,
        columns.query_borders[read],
    )
    for visit in range(len(visit_site)):
        column = np.uint32(visit_column[visit])
        base = call[column]
        if base == reference[column]:
            site, rank = np.uint32(visit_site[visit]), ranks[np.uint32(query[column] - first)]
            for slot in range(len(bins)):
                found = bins[slot, base, rank]
                # No branch, as the bases come in no order that the processor could predict.
                counts[site, np.uint32(CALLS + BINS * slot + found % BINS)] += found != _NO_CALL


@kernel()
def _find_tags(tags: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """MM with its closing NUL, ML, and MN or -1. Slices, and not indices, keep a damaged record harmless."""
    mm, ml, length = tags[:0], tags[:0], -1
    at = 0
    while at + 4 <= len(tags):
        name, kind = tags[at] | tags[at + 1] << 8, tags[at + 2]
        at += 3
        end = at + _VALUE_BYTES[kind]
        if kind in (_Z, _H):
            while end < len(tags) and tags[np.uint64(end)]:
                end += 1
            end += 1
            mm = tags[at:end] if name in (_MM, _DRAFT_MM) else mm
        elif kind == _B:
            end = at + 5 + _VALUE_BYTES[tags[at]] * _integer(tags[at + 1 : at + 5])
            ml = tags[at + 5 : end] if name in (_ML, _DRAFT_ML) and tags[at] == _UNSIGNED_BYTE else ml
        elif name == _MN:
            length = _integer(tags[at:end])
        at = end
    return mm, ml, length


@kernel()
def _integer(little_endian: np.ndarray) -> int:
    value = 0
    for place in range(len(little_endian)):
        value |= int(little_endian[place]) << 8 * place
    return value


@kernel()
def _number(text: np.ndarray, at: int) -> tuple[int, int]:
    """The digits from `at` on, and where they end. The text ends in a NUL."""
    value = 0
    while _ZERO <= text[np.uint64(at)] <= _ZERO + 9:
        value = min(10 * value + text[np.uint64(at)] - _ZERO, 1 << 40)
        at += 1
    return value, at


@kernel()
def _place_calls(mm: np.ndarray, at: int, values: np.ndarray, bins: np.ndarray) -> tuple[int, int]:
    """Follows one list of skips. Gives its end and its length, or -1 if it outruns the bases or values."""
    place, calls = -1, 0
    while mm[np.uint64(at)] == _COMMA:
        skip, at = _number(mm, at + 1)
        place += skip + 1
        if place >= len(bins) or calls >= len(values):
            return at, -1
        bins[np.uint64(place)] = _BIN_OF[values[np.uint64(calls)]]
        calls += 1
    return at, calls


@kernel()
def _decode(
    mm: np.ndarray,
    ml: np.ndarray,
    bases: np.ndarray,
    slots: np.ndarray,
    met: np.ndarray,
    ranks: np.ndarray,
    bins: np.ndarray,
) -> bool:
    """Fills `bins[slot, base, rank]`, and each base's rank among its like. False if the tags do not fit."""
    totals = np.zeros(N + 1, np.int64)
    for index in range(len(bases)):
        ranks[index] = totals[bases[index]]
        totals[bases[index]] += 1
    for slot in range(len(bins)):
        for base in range(N + 1):
            bins[slot, base, : totals[base]] = _NO_CALL
    totals[N] = len(bases)  # a group of N counts every base
    at = used = 0
    while mm[-1] == 0 and mm[at]:
        base, strand = _BASE_CODES[mm[at]], mm[at + 1]
        if strand != _PLUS and strand != _MINUS:
            return False
        first_code = at + 2
        chebi, at = _number(mm, first_code)
        while chebi == 0 and mm[at] >= _A:
            at += 1
        codes = 1 if chebi else at - first_code
        skipped_are_unmodified = mm[at] != _UNKNOWN
        calls_start = at + (mm[at] in (_UNKNOWN, _DOT))
        calls = 0
        # Several letters share one list of places, and their values alternate in ML.
        for code in range(codes):
            known, slot = len(_KNOWN), -1
            for each in range(len(_KNOWN)):
                is_named = _KNOWN[each, 2] == chebi if chebi else _KNOWN[each, 1] == mm[first_code + code]
                if is_named and _KNOWN[each, 0] == base and strand == _PLUS:
                    known, slot = each, slots[each]
            met[known] = True
            own = bins[slot, base, : totals[base]] if slot >= 0 else np.empty(totals[base], np.uint8)
            if skipped_are_unmodified:
                own[:] = _SKIPPED_BIN
            at, calls = _place_calls(mm, calls_start, ml[used + code :: codes], own)
            if calls < 0:
                return False
        if codes == 0 or (mm[at] != _SEMICOLON and mm[at]):
            return False
        at, used = at + (mm[at] != 0), used + calls * codes
    return mm[-1] == 0 and used == len(ml)
