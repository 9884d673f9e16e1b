"""A bounded part of a sample's reads, to learn from. The input alone decides which."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from models.formats.inputs import PreparedBam
from models.formats.records import Records
from models.formats.reference import Reference
from models.pileup.stream import Pileup, primary_records

SURVEY_BASES = 4_000_000
# Reads are taken in stretches, so that they pile up even where a transcriptome is thinly covered.
_STRETCH_BASES = 50_000


@dataclass(frozen=True)
class Survey:
    name: str
    bams: Sequence[PreparedBam]
    reference: Reference
    min_mapping_quality: int

    @property
    def remedy(self) -> str:
        """For a survey that holds too little."""
        return "give more reads" + (", or lower min_mapping_quality" if self.min_mapping_quality else "")

    def pileup(self, bases: Sequence[int]) -> Pileup:
        return Pileup(self._records(), self.reference, bases, self.min_mapping_quality, need_qualities=True)

    def _records(self) -> Iterator[Records]:
        total, passed = sum(bam.aligned_bases for bam in self.bams), 0
        for bam in self.bams:
            index, runs = bam.index, bam.placed_runs[0]
            bases = index.bases[runs]
            # A large file's index is itself a sample of it.
            step = -(-total * int(bases.sum()) // (bam.aligned_bases * SURVEY_BASES))
            runs = runs[(passed + np.cumsum(bases) - bases) // _STRETCH_BASES % step == 0]
            passed += int(bases.sum())
            starts, ends = index.offsets[runs].tolist(), index.offsets[runs + 1].tolist()
            yield from primary_records(bam, list(zip(starts, ends, strict=True)))


def evenly(count: int, at_most: int) -> np.ndarray:
    """Indices spread over `range(count)`."""
    return np.arange(min(count, at_most)) * count // max(min(count, at_most), 1)


def plainly_edited(u_reads: np.ndarray, reads: np.ndarray) -> np.ndarray:
    """Sites to keep out of a first picture of the errors. No basecaller errs so often at more than a few."""
    return (u_reads >= 3) & (u_reads >= 0.3 * reads)
