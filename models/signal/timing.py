"""Where a record's basecall lies in the raw signal, from Dorado's tags or from a FAST5's move table."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pysam import AlignedSegment

from models.formats.bases import Codes, N, encode
from models.formats.moves import Basecall, Moves
from models.signal.chemistry import Chemistry

# Guppy and Albacore call a base earlier than Dorado does, and are known by their longer stride.
_GUPPY_MIN_STRIDE = 10
_GUPPY_LAG_BASES = 0.85


@dataclass(frozen=True)
class Timing:
    """The basecall comes from the samples `first` to `end`, and the molecule begins at `origin`."""

    first: int
    end: int
    moves: Moves | None
    origin: int = 0

    def lag_bases(self, chemistry: Chemistry) -> float:
        is_guppy = self.moves and self.moves.stride >= _GUPPY_MIN_STRIDE and chemistry.name == "RNA002"
        return _GUPPY_LAG_BASES if is_guppy else chemistry.move_lag_bases


def signal_id(record: AlignedSegment) -> str:
    """A split read's signal is its parent's."""
    parent = record.get_tag("pi") if record.has_tag("pi") else None
    return parent if isinstance(parent, str) else record.query_name or ""


def find_timing(
    record: AlignedSegment, called: Codes, sample_count: int, stored: Iterable[Basecall]
) -> Timing:
    """`stored` is read only if the record has no moves. Moves that do not add up are left out."""
    origin = _integer_tag(record, "sp") or 0
    origin = origin if 0 <= origin < sample_count else 0
    end = origin + (_integer_tag(record, "ns") or sample_count)
    end = end if origin < end <= sample_count else sample_count
    trimmed = _integer_tag(record, "ts")
    tag = record.get_tag("mv") if record.has_tag("mv") else None
    if tag is None or isinstance(tag, str | int | float) or len(tag) < 2:
        moves = next((call.moves for call in stored if call.moves and _is_same(call.sequence, called)), None)
        if moves and _adds_up(moves, len(called), origin, sample_count):
            return Timing(moves.first_sample, min(moves.end_sample, sample_count), moves, origin)
        first = origin + (trimmed or 0)
        return Timing(first if origin <= first < end else origin, end, None, origin)

    table: NDArray = np.asarray(tag)
    stride, steps = int(table[0]), table[1:].astype(np.uint8)
    # Where minimap2's tag has displaced ts, the table's own length gives it to within a stride.
    moves = Moves(end - stride * len(steps) if trimmed is None else origin + trimmed, stride, steps)
    reaches_end = moves.end_sample > end - stride or (trimmed is not None and not record.has_tag("ns"))
    if reaches_end and _adds_up(moves, len(called), origin, end):
        return Timing(moves.first_sample, min(moves.end_sample, end), moves, origin)
    # Some versions of Dorado wrote a wrong ts or ns, so only a split read is held to them.
    return Timing(origin, end if record.has_tag("pi") else sample_count, None, origin)


def _integer_tag(record: AlignedSegment, name: str) -> int | None:
    # minimap2 writes a letter under Dorado's name ts.
    value = record.get_tag(name) if record.has_tag(name) else None
    return value if isinstance(value, int) else None


def _is_same(sequence: str, called: Codes) -> bool:
    return len(sequence) == len(called) and bool(((encode(sequence) == called) | (called == N)).mean() > 0.9)


def _adds_up(moves: Moves, base_count: int, first: int, end: int) -> bool:
    is_inside = moves.stride > 0 and first <= moves.first_sample and moves.end_sample < end + moves.stride
    return is_inside and int(moves.steps.sum(dtype=np.uint32)) == base_count
