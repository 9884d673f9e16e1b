"""A BAM record as the row of bases that passed through the pore, 5' to 3' along the RNA."""

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pysam import AlignedSegment

from models.formats.bases import COMPLEMENT, Codes, N, encode
from models.jit import kernel

if TYPE_CHECKING:
    from models.formats.reference import Reference

# Clipped bases next to the alignment take up the signal that is not the reference's.
FLANK_BASES = 8
# A gap this long is in the molecule; a shorter one is the basecaller's slip, and the reference is right.
TRUE_GAP_BASES = 12

_MATCH, _INSERTION, _DELETION, _INTRON, _SOFT_CLIP, _HARD_CLIP, _PADDING = range(7)


@dataclass(frozen=True)
class Layout:
    """`codes`, `positions` and `called_index` run in step. A base that the reference lacks has position -1.

    `called` is the whole basecall, with hard-clipped bases unknown, and `called_index` points into it.
    """

    codes: Codes
    positions: NDArray[np.int64]
    called_index: NDArray[np.int32]
    called: Codes

    def as_called(self) -> "Layout":
        """The basecall itself, with the positions that the record gives its bases."""
        positions = np.full(len(self.called) + 1, -1)
        positions[self.called_index] = self.positions
        return Layout(self.called, positions[:-1], np.arange(len(self.called), dtype=np.int32), self.called)

    def part(self, kept: slice | NDArray[np.bool_]) -> "Layout":
        return Layout(self.codes[kept], self.positions[kept], self.called_index[kept], self.called)


def lay_out(record: AlignedSegment, chrom: str, reference: "Reference | None") -> Layout:
    """Without a reference, the called bases stand in for it."""
    operations = record.cigartuples or []
    cigar = np.fromiter(chain.from_iterable(operations), np.int64, 2 * len(operations)).reshape(-1, 2)
    stored = encode(record.query_sequence or "")
    positions, called_index, called, exons = _walk(cigar, record.reference_start, stored)
    codes = called[np.minimum(called_index, len(called) - 1)]
    if reference is not None:
        joined = np.concatenate([reference.codes(chrom, start, end) for start, end in exons.tolist()])
        _take_reference(joined, positions, called_index, codes, called)
    if not record.is_reverse:
        return Layout(codes, positions, called_index, called)
    # A deleted base points at the next called base, which is the other neighbour once the read is turned.
    following = np.append(called_index[1:], called_index[-1] + 1)
    turned_index = len(called) - np.minimum(following, called_index + 1)
    turned = Layout(
        COMPLEMENT[codes[::-1]],
        positions[::-1].copy(),
        turned_index[::-1].astype(np.int32),
        COMPLEMENT[called[::-1]],
    )
    _shift_gaps_forward(turned.codes, turned.called_index, turned.called)
    return turned


@kernel()
def _shift_gaps_forward(codes: Codes, called_index: NDArray[np.int32], called: Codes) -> None:
    """Aligners put a repeat's gap leftmost. On the minus strand it moves, to lie 5' as on the plus."""
    end = 2
    while end < len(codes):
        first = end
        while end + 1 < len(codes) and called_index[end] == called_index[end + 1]:
            end += 1
        deleted, inserted = end - first, called_index[first] - called_index[first - 1] - 1
        while first >= 2 and called_index[first - 1] == called_index[first - 2] + 1:
            if deleted > 0 and inserted == 0 and codes[first - 1] == codes[first + deleted - 1]:
                for i in range(first, first + deleted):
                    called_index[i] -= 1
            elif (
                deleted == 0
                and inserted > 0
                and called[called_index[first - 1]] == called[called_index[first] - 1]
            ):
                called_index[first - 1] += inserted
            else:
                break
            first -= 1
        end += 1


@kernel()
def _walk(cigar: NDArray[np.int64], position: int, stored: Codes) -> tuple[NDArray, NDArray, Codes, NDArray]:
    called_count = room = leading_clip = hidden = 0
    for row in range(len(cigar)):
        operation, length = cigar[row, 0], cigar[row, 1]
        if operation not in (_DELETION, _INTRON, _PADDING):
            if operation in (_SOFT_CLIP, _HARD_CLIP) and called_count == leading_clip:
                leading_clip += length
            if operation == _HARD_CLIP and row == 0:
                hidden = length
            called_count += length
        room += length if operation != _INTRON and operation != _DELETION else TRUE_GAP_BASES
    called = np.empty(called_count, np.uint8)
    for i in range(called_count):
        called[i] = stored[i - hidden] if 0 <= i - hidden < len(stored) else N

    positions, called_index = np.empty(room, np.int64), np.empty(room, np.int32)
    exons = np.empty((len(cigar) + 1, 2), np.int64)
    exons[0, 0] = position
    count = exon = 0
    index = max(0, leading_clip - FLANK_BASES)
    while index < leading_clip:
        positions[count], called_index[count] = -1, index
        count, index = count + 1, index + 1
    for row in range(len(cigar)):
        operation, length = cigar[row, 0], cigar[row, 1]
        if operation in (_SOFT_CLIP, _HARD_CLIP, _PADDING):
            continue
        if operation == _INTRON or (operation == _DELETION and length >= TRUE_GAP_BASES):
            exons[exon, 1], exons[exon + 1, 0] = position, position + length
            exon, position = exon + 1, position + length
        elif operation == _INSERTION and length < TRUE_GAP_BASES:
            index += length
        else:
            for _ in range(length):
                positions[count], called_index[count] = -1 if operation == _INSERTION else position, index
                count += 1
                position += operation != _INSERTION
                index += operation != _DELETION
    exons[exon, 1] = position
    for flank in range(index, min(index + FLANK_BASES, called_count)):
        positions[count], called_index[count] = -1, flank
        count += 1
    return positions[:count], called_index[:count], called, exons[: exon + 1]


@kernel()
def _take_reference(
    joined: Codes, positions: NDArray, called_index: NDArray, codes: Codes, called: Codes
) -> None:
    """Unknown called bases (a SAM's U, '=', no SEQ) take the reference's, and the other way round."""
    taken = 0
    for i in range(len(positions)):
        if positions[i] >= 0:
            if joined[taken] != N:
                codes[i] = joined[taken]
                if called_index[i] < len(called) and called[called_index[i]] == N:
                    called[called_index[i]] = joined[taken]
            taken += 1
