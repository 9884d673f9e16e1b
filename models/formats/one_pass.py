"""Records for a kind that reads each of them once. That pass also checks and tallies them.

Inflating a BAM is a third of such a kind's work, so a large file is only sampled beforehand.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from models.analysis import Parameters
from models.formats.agreement import check_contigs
from models.formats.alignments import FATES
from models.formats.census import take_census
from models.formats.inputs import TOTALS_FILE, Inputs, PreparedBam, ReadShard, open_inputs
from models.formats.records import Records, read_records
from models.job import Job

_BASES_PER_SHARD = 100_000_000


def plan_pass(job: Job[Parameters]) -> list[ReadShard]:
    return open_inputs(job).read_shards(_BASES_PER_SHARD)


class Pass:
    """Over one shard. All of it must be read before the totals are saved."""

    def __init__(self, inputs: Inputs, shard: ReadShard) -> None:
        self._inputs = inputs
        self._pieces: dict[str, ReadShard] = {}
        for piece in shard:
            self._pieces.setdefault(inputs.files[piece[0]].sample, []).append(piece)
        self._totals: dict[int, np.ndarray] = {}
        self._lengths = np.append(inputs.reference.lengths, 0)  # the last: of a contig that it lacks

    def holds(self, sample: str) -> bool:
        return sample in self._pieces

    def records(self, samples: Iterable[str]) -> Iterator[Records]:
        """The primary and supplementary records, whose `contig` counts the reference's contigs."""
        for sample in samples:
            for piece in self._pieces.get(sample, ()):
                yield from self._read(*piece)

    def save_totals(self, folder: Path) -> None:
        numbers = [number for pieces in self._pieces.values() for number, _, _ in pieces]
        np.save(folder / TOTALS_FILE, [[number, *self._totals[number]] for number in numbers])

    def _read(self, number: int, start: int, end: int) -> Iterator[Records]:
        bam, totals = self._inputs.files[number], np.zeros(len(FATES) + 1, np.int64)
        for records in read_records(bam.path, bam.name, [(start, end)]):
            census = take_census(records, bam.name, len(bam.contig_of))
            totals += [*census.fates, census.bases.sum()]
            tids = records.core["contig"]
            fits = census.ends <= self._lengths[bam.contig_of[tids]]
            # A reference may be cut down to what the primary records need.
            if np.any(strays := (census.bases > 0) & ~fits):
                _refuse(
                    bam, dict(sorted(zip(tids[strays].tolist(), census.ends[strays].tolist(), strict=True)))
                )
            if len((placed := records.select(census.is_placed & fits)).core):
                placed.core["contig"] = bam.contig_of[placed.core["contig"]]
                yield placed
        self._totals[number] = totals


def _refuse(bam: PreparedBam, reach: dict[int, int]) -> None:
    assert bam.reference
    with bam.open() as stream:
        check_contigs(bam.name, stream.references, bam.contig_of.tolist(), reach, bam.reference)
