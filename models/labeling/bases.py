"""What is measured at each reference base of a read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pysam import CHARD_CLIP, AlignedSegment

from models.labeling.kmers import DELETED, kmer_numbers

if TYPE_CHECKING:
    from models.signal.layout import Layout
    from models.signal.reads import ReadSignal

RISE, FALL, RESIDUAL, MOVE_RESIDUAL, DWELL, NOISE, QUALITY, SUBSTITUTION, DELETION, EXPECTED, KMER = range(11)
CHANNEL_COUNT = DELETION + 1
ROW_COUNT = KMER + 1

# Moves often miss their base altogether, so their residuals are tamed beyond this.
_MOVE_SCALE_PA = 4.0


@dataclass(frozen=True)
class Bases:
    """The bases of several reads, end to end and 5' to 3'.

    `table` has a row for each channel, where NaN is a missing value, then the table's level and the 5-mer.
    """

    table: np.ndarray
    lengths: np.ndarray

    @classmethod
    def join(cls, reads: Sequence[np.ndarray]) -> "Bases":
        tables = [values.reshape(ROW_COUNT, -1) for values in reads]
        lengths = np.array([table.shape[1] for table in tables])
        return cls(np.concatenate(tables, 1, dtype=np.float32), lengths)

    @property
    def channels(self) -> np.ndarray:
        return self.table[:CHANNEL_COUNT]

    @cached_property
    def kmers(self) -> np.ndarray:
        return self.table[KMER].astype(np.intp)

    @cached_property
    def read_numbers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


def alignment_columns(layout: "Layout") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each reference base: its code, the called code or `DELETED`, and its index in the basecall."""
    placed, index = layout.positions >= 0, layout.called_index
    called = layout.called.take(index, mode="clip")
    called[:-1][index[:-1] == index[1:]] = DELETED
    return layout.codes[placed], called[placed], index[placed]


def call_qualities(record: AlignedSegment) -> np.ndarray | None:
    """Of the whole basecall, 5' to 3'. Hard-clipped bases take their neighbour's."""
    if record.query_qualities is None:
        return None
    qualities = np.frombuffer(record.query_qualities, np.uint8)
    if len(qualities) != record.infer_read_length():
        ends = (record.cigartuples or [])[0], (record.cigartuples or [])[-1]
        qualities = np.pad(qualities, [length * (code == CHARD_CLIP) for code, length in ends], "edge")
    return qualities[::-1] if record.is_reverse else qualities


def measure(read: "ReadSignal") -> np.ndarray:
    """An aligned read's part of `Bases.table`."""
    from models.labeling.borders import rise_and_fall

    assert read.flanked_layout
    reference, called, index = alignment_columns(read.flanked_layout)
    qualities = call_qualities(read.record)
    table = np.empty((ROW_COUNT, len(reference)), np.float32)
    table[RISE : FALL + 1] = rise_and_fall(read)
    table[RESIDUAL] = read.mean - read.expected
    table[MOVE_RESIDUAL] = np.arcsinh((read.move_mean - read.expected) / _MOVE_SCALE_PA)
    table[DWELL] = read.length
    table[NOISE] = read.sd
    table[QUALITY] = np.nan if qualities is None else qualities.take(index, mode="clip")
    np.log1p(table[DWELL : QUALITY + 1], out=table[DWELL : QUALITY + 1])
    table[DELETION] = called == DELETED
    table[SUBSTITUTION] = (called != reference) - table[DELETION]
    table[EXPECTED] = read.expected
    table[KMER] = kmer_numbers(reference)
    return table
