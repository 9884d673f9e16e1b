"""A job's reference and alignments, as its later stages see them.

A kind lists the stages of `models.formats.roles` first, plans its shards with `region_shards` or
`read_shards`, and reads each with `fetch` or `records`. Contigs always go by the reference's names.
After `STAGES_BEFORE_PASS`, a large file's index is a sample, and only `read_shards` reaches every record.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam

from models.analysis import Parameters
from models.formats.alignments import FATES, fate, no_qualities, open_alignments, read_records
from models.formats.bam_index import BamIndex
from models.formats.detect import InputFile
from models.formats.reference import Reference, open_reference
from models.formats.roles import ALIGNMENTS_COLUMN, PASS, REFERENCE
from models.formats.shards import Positions, cut_by_work, merge_intervals
from models.job import Job

RegionShard = list[int]  # start and end on the reference's axis
ReadShard = list[list[int]]  # for each piece: the file's number, and two virtual offsets


TOTALS_FILE = "totals.npy"


class Region(NamedTuple):
    """0-based and half-open."""

    chrom: str
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class PreparedBam:
    """It loads nothing until it is used, since a step may need one of a thousand files."""

    file: InputFile
    sample: str
    reference: Reference | None
    index_path: Path
    copy_path: Path

    @property
    def name(self) -> str:
        return self.file.name

    @cached_property
    def path(self) -> Path:
        return self.copy_path if self.copy_path.exists() else self.file.path

    @cached_property
    def index(self) -> BamIndex:
        return BamIndex.load(self.index_path)

    @cached_property
    def contig_of(self) -> Positions:
        """Maps the header's contig numbers to the reference's, or to -1."""
        with np.load(self.index_path) as saved:
            return np.asarray(saved["contig_of"])

    @property
    def aligned_bases(self) -> int:
        return int(self.index.bases.sum())

    def open(self) -> AbstractContextManager[pysam.AlignmentFile]:
        return open_alignments(self.path, self.name)

    @cached_property
    def placed_runs(self) -> tuple[Positions, Positions, Positions]:
        """The numbers, starts and ends of the runs with placed records, along the reference's axis."""
        assert self.reference
        runs = np.flatnonzero(self.index.tids >= 0)
        origins = self.reference.origins[self.contig_of[self.index.tids[runs]]]
        order = np.argsort(origins, kind="stable")
        runs, origins = runs[order], origins[order]
        return runs, origins + self.index.starts[runs], origins + self.index.ends[runs]

    @cached_property
    def _reach(self) -> Positions:
        return np.maximum.accumulate(self.placed_runs[2])

    def offset_ranges(self, regions: Sequence[Region]) -> list[tuple[int, int]]:
        """Virtual offsets that hold each placed record over the regions once, and some other records."""
        assert self.reference
        if not regions:
            return []
        runs, starts, ends = self.placed_runs
        low, high = on_axis(regions, self.reference)
        near = np.arange(self._reach.searchsorted(low[0], "right"), starts.searchsorted(high[-1]))
        next_region = np.minimum(high.searchsorted(starts[near], "right"), len(low) - 1)
        wanted = runs[near[low[next_region] < ends[near]]]
        if not len(wanted):
            return []
        opens = np.append(True, np.diff(wanted) != 1)
        first, last = wanted[opens], wanted[np.append(opens[1:], True)]
        return list(
            zip(self.index.offsets[first].tolist(), self.index.offsets[last + 1].tolist(), strict=True)
        )


@dataclass(frozen=True, eq=False)
class Inputs:
    files: Sequence[PreparedBam]
    optional_reference: Reference | None
    need_qualities: bool
    pass_folders: Sequence[Path] = ()

    @property
    def has_reference(self) -> bool:
        return self.optional_reference is not None

    @property
    def reference(self) -> Reference:
        assert self.optional_reference, "this job has no reference"
        return self.optional_reference

    def bams(self, sample: str) -> list[PreparedBam]:
        return self._by_sample.get(sample, [])

    def require_qualities(self) -> None:
        for bam in self.files:
            if not bam.index.fates[FATES.index("primary")]:
                raise no_qualities(bam.name)

    @cached_property
    def _by_sample(self) -> dict[str, list[PreparedBam]]:
        by_sample: dict[str, list[PreparedBam]] = {}
        for bam in self.files:
            by_sample.setdefault(bam.sample, []).append(bam)
        return by_sample

    @cached_property
    def totals(self) -> dict[PreparedBam, Positions]:
        """Each file's records as in `FATES`, then its aligned bases."""
        if not self.pass_folders:
            return {bam: np.append(bam.index.fates, bam.aligned_bases) for bam in self.files}
        totals = {bam: np.zeros(len(FATES) + 1, np.int64) for bam in self.files}
        for folder in self.pass_folders:
            for row in np.load(folder / TOTALS_FILE):
                totals[self.files[row[0]]] += row[1:]
        return totals

    def tally(self, sample: str) -> dict[str, int]:
        """The sample's records, and how many met each fate."""
        fates = Counter(dict.fromkeys(FATES, 0))
        for bam in self.bams(sample):
            fates.update(dict(zip(FATES, self.totals[bam][:-1].tolist(), strict=True)))
        if not self.need_qualities:
            fates["primary"] += fates["no_qualities"]
            fates["no_qualities"] = 0
        return {"records": fates.total(), **fates}

    def tallies(self) -> dict[str, dict[str, int]]:
        return {sample: self.tally(sample) for sample in self._by_sample}

    @cached_property
    def covered(self) -> tuple[Positions, Positions]:
        """The starts and ends, on the reference's axis, of the stretches that any sample's reads span."""
        return merge_intervals(*self._all_runs()[:2])

    def region_shards(
        self, bases_per_shard: int = 200_000_000, span_per_shard: int = 20_000_000
    ) -> list[RegionShard]:
        """Shards of aligned bases and of covered reference positions, which share one allowance."""
        shards = [
            list(pair) for pair in pairwise(cut_by_work(*self._all_runs(), bases_per_shard, span_per_shard))
        ]
        return [shard for shard in shards if len(self._covered_within(shard)[0])]

    def regions(self, shard: RegionShard) -> list[Region]:
        starts, ends = self._covered_within(shard)
        contigs = self.reference.origins.searchsorted(starts, "right") - 1
        origins = self.reference.origins[contigs]
        chroms = (self.reference.names[contig] for contig in contigs.tolist())
        return list(map(Region, chroms, (starts - origins).tolist(), (ends - origins).tolist()))

    def fetch(self, sample: str, regions: Sequence[Region]) -> Iterator[tuple[str, pysam.AlignedSegment]]:
        """Each primary record that overlaps the regions, which are disjoint and in the reference's order."""
        names, origins = self.reference.names, self.reference.origins
        low, high = (side.tolist() for side in on_axis(regions, self.reference))
        for bam in self.bams(sample):
            for record in _read_ranges(bam, bam.offset_ranges(regions)):
                if fate(record, self.need_qualities) == "primary":
                    contig = bam.contig_of[record.reference_id]
                    origin = int(origins[contig])
                    region = bisect_right(high, origin + record.reference_start)
                    if region < len(low) and low[region] < origin + (record.reference_end or 0):
                        yield names[contig], record

    def read_shards(self, bases_per_shard: int = 20_000_000, by_position: bool = False) -> list[ReadShard]:
        """Shards that hold every record once, in the order of the files.

        `by_position` cuts the sorted files of a sample at about the same places.
        """
        order = np.concatenate(list(self._runs_by_position())) if by_position else slice(None)
        bases = np.concatenate([bam.index.bases for bam in self.files])
        before_run, total = np.empty_like(bases), int(bases.sum())
        before_run[order] = np.cumsum(bases[order]) - bases[order]
        count = max(-(-total // bases_per_shard), 1)
        shard_of_run = np.minimum(before_run // (total // count + 1), count - 1)
        shards: list[ReadShard] = [[] for _ in range(count)]
        by_file = np.split(shard_of_run, np.cumsum([len(bam.index.bases) for bam in self.files])[:-1])
        for number, (bam, own) in enumerate(zip(self.files, by_file, strict=True)):
            used, first_runs = np.unique(own, return_index=True)
            borders = bam.index.offsets[np.append(first_runs, -1)].tolist()
            for shard, (start, end) in zip(used, pairwise(borders), strict=True):
                shards[shard].append([number, start, end])
        return [shard for shard in shards if shard]

    def _runs_by_position(self) -> Iterator[Positions]:
        """For each sample. Runs are numbered through all files, and one without a place follows the last."""
        earlier = 0
        for bams in self._by_sample.values():
            places = [np.maximum.accumulate(bam.index.tids << 32 | bam.index.starts) for bam in bams]
            yield earlier + np.argsort(np.concatenate(places), kind="stable")
            earlier += sum(map(len, places))

    def records(self, shard: ReadShard) -> Iterator[tuple[str, str | None, pysam.AlignedSegment]]:
        """Each record of any fate, with its sample and its contig (None if the reference has none)."""
        for number, start, end in shard:
            bam = self.files[number]
            for record in _read_ranges(bam, [(start, end)]):
                if not self.has_reference or record.reference_id < 0:
                    yield bam.sample, record.reference_name, record
                else:
                    contig = bam.contig_of[record.reference_id]
                    yield bam.sample, self.reference.names[contig] if contig >= 0 else None, record

    def _all_runs(self) -> tuple[Positions, Positions, Positions]:
        return (
            np.concatenate([bam.placed_runs[1] for bam in self.files]),
            np.concatenate([bam.placed_runs[2] for bam in self.files]),
            np.concatenate([bam.index.bases[bam.placed_runs[0]] for bam in self.files]),
        )

    def _covered_within(self, shard: RegionShard) -> tuple[Positions, Positions]:
        starts, ends = self.covered
        inside = slice(ends.searchsorted(shard[0], "right"), starts.searchsorted(shard[1]))
        return np.maximum(starts[inside], shard[0]), np.minimum(ends[inside], shard[1])


def open_inputs(job: Job[Parameters], need_qualities: bool = False) -> Inputs:
    """With `need_qualities`, a read that has none is counted but not fetched."""
    reference = job_reference(job)
    folder_of = {
        int(path.stem): folder for folder in job.shard_folders("alignments") for path in folder.glob("*.npz")
    }
    files = [
        PreparedBam(file, sample, reference, *prepared_paths(folder_of[number], number))
        for number, (sample, file) in enumerate(alignment_files(job))
    ]
    return Inputs(files, reference, need_qualities, job.shard_folders(PASS))


def job_reference(job: Job[Parameters]) -> Reference | None:
    fasta = job.optional_file(REFERENCE.name)
    return open_reference(fasta, job.stage_folder("reference")) if fasta else None


def alignment_files(job: Job[Parameters]) -> list[tuple[str, InputFile]]:
    return [(sample.name, file) for sample in job.samples for file in sample.files.get(ALIGNMENTS_COLUMN, ())]


def prepared_paths(folder: Path, number: int) -> tuple[Path, Path]:
    """Of a file's index, and of its rewritten copy if it needs one."""
    return folder / f"{number}.npz", folder / f"{number}.bam"


def on_axis(regions: Sequence[Region], reference: Reference) -> tuple[Positions, Positions]:
    contigs = np.array([reference.index_of[region.chrom] for region in regions], np.int64)
    bounds = np.array([region[1:] for region in regions], np.int64).reshape(-1, 2)
    low, high = reference.origins[contigs] + np.clip(bounds.T, 0, reference.lengths[contigs])
    return low, high


def _read_ranges(bam: PreparedBam, ranges: Sequence[tuple[int, int]]) -> Iterator[pysam.AlignedSegment]:
    with bam.open() as stream:
        for start, end in ranges:
            stream.seek(start)
            yield from read_records(stream, bam.name, end)
