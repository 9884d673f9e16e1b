"""Records for a kind that reads each of them once. That pass also checks and tallies them.

Inflating a BAM is a third of such a kind's work, so a large file is only sampled beforehand.
"""

import heapq
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np

from models.analysis import Parameters
from models.formats.agreement import check_contigs
from models.formats.alignments import FATES
from models.formats.census import take_census
from models.formats.inputs import TOTALS_FILE, Inputs, PreparedBam, ReadShard, open_inputs
from models.formats.records import BATCH_BYTES, Records, join_records, read_records
from models.job import Job

Place = tuple[int, int]  # a contig of the header, and a position

_BASES_PER_SHARD = 100_000_000


def plan_pass(job: Job[Parameters]) -> list[ReadShard]:
    return open_inputs(job).read_shards(_BASES_PER_SHARD, by_position=True)


class Pass:
    """Over one shard. All of it must be read before the totals are saved."""

    def __init__(self, inputs: Inputs, shard: ReadShard) -> None:
        self._files, self.reference = inputs.files, inputs.reference
        self._pieces: dict[str, ReadShard] = {}
        for piece in shard:
            self._pieces.setdefault(inputs.files[piece[0]].sample, []).append(piece)
        self._totals: dict[int, np.ndarray] = {}
        self._lengths = np.append(self.reference.lengths, 0)  # the last: of a contig that it lacks

    def holds(self, sample: str) -> bool:
        return sample in self._pieces

    def records(self, samples: Iterable[str]) -> Iterator[Records]:
        """The primary and supplementary records, whose `contig` counts the reference's contigs."""
        for sample in samples:
            pieces = self._pieces.get(sample, [])
            yield from _side_by_side([self._read(piece, BATCH_BYTES // len(pieces)) for piece in pieces])

    def save_totals(self, folder: Path) -> None:
        numbers = [number for pieces in self._pieces.values() for number, _, _ in pieces]
        np.save(folder / TOTALS_FILE, [[number, *self._totals[number]] for number in numbers])

    def _read(self, piece: list[int], batch_bytes: int) -> Iterator[tuple[Place, Records]]:
        """Each batch with the place of its last record, in the order of the file."""
        number, start, end = piece
        bam, totals = self._files[number], np.zeros(len(FATES) + 1, np.int64)
        for records in read_records(bam.path, bam.name, [(start, end)], batch_bytes):
            census = take_census(records, bam.name, len(bam.contig_of))
            totals += [*census.fates, census.bases.sum()]
            tids = records.core["contig"]
            fits = census.ends <= self._lengths[bam.contig_of[tids]]
            # A reference may be cut down to what the primary records need.
            if np.any(strays := (census.bases > 0) & ~fits):
                _refuse(bam, tids[strays], census.ends[strays])
            if len((placed := records.select(census.is_placed & fits)).core):
                place = placed.core[["contig", "start"]][-1].item()
                placed.core["contig"] = bam.contig_of[placed.core["contig"]]
                yield place, placed
        self._totals[number] = totals


def _side_by_side(files: Iterable[Iterator[tuple[Place, Records]]]) -> Iterator[Records]:
    """Reads that lie together share a batch, so that a site is not kept once for each of many files."""
    parts, size = [], 0
    for _, records in heapq.merge(*files, key=itemgetter(0)):
        parts.append(records)
        if (size := size + len(records.data)) >= BATCH_BYTES // 2:
            yield join_records(parts)
            parts, size = [], 0
    if parts:
        yield join_records(parts)


def _refuse(bam: PreparedBam, tids: np.ndarray, ends: np.ndarray) -> None:
    assert bam.reference
    reach = dict(sorted(zip(tids.tolist(), ends.tolist(), strict=True)))
    with bam.open() as stream:
        check_contigs(bam.name, stream.references, bam.contig_of.tolist(), reach, bam.reference)
