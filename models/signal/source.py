"""The way into the signal layer: a sample's records in, their current base by base out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from pysam import AlignedSegment

from models.formats.inputs import Inputs
from models.formats.moves import Basecall
from models.formats.raw import DAMAGE, Container, OverlongRead
from models.job import Job
from models.samples import Sample
from models.signal import aligner
from models.signal.aligner import Aligner, Passage
from models.signal.chemistry import basecaller_of, choose_chemistry
from models.signal.declaration import LEVELS, SIGNAL_COLUMN, SignalParameters
from models.signal.index import find_reads, parts_of
from models.signal.layout import Layout, lay_out
from models.signal.levels import LevelTable, built_in_table, read_level_table
from models.signal.raw_reads import read_raw
from models.signal.reads import ReadSignal, Status
from models.signal.tasks import Backend, CpuBackend
from models.signal.timing import find_timing, signal_id

# Records are gathered up to this much, then visited in the order of their files.
_WINDOW_BASES = 4_000_000
_BASES_PER_RECORD = 100
_MAX_READ_BASES = 1_000_000
_MAX_POSITION = 2**31 - 1

Placed = tuple[str | None, AlignedSegment]
Sites = Mapping[str, NDArray[np.integer]]
_Located = tuple[list[tuple[int, ...]], str | None, AlignedSegment]


@dataclass(frozen=True)
class RunInfo:
    """What a model must know of the data that it was trained on."""

    chemistry: str
    basecaller: str | None
    aligner: str


class SignalSource:
    """One sample's signal, in a stage that follows `SIGNAL_STAGES`."""

    def __init__(self, job: Job[SignalParameters], sample: Sample, inputs: Inputs) -> None:
        self._job, self._reference = job, inputs.optional_reference
        self._parts = parts_of(job, sample)
        self._is_imported = sample.files[SIGNAL_COLUMN][0].format == "text"
        with inputs.bams(sample.name)[0].open() as bam:
            basecaller = basecaller_of(bam.header)
        runs = [run for part in self._parts for run in part.runs()]
        self.chemistry = choose_chemistry(job.params.chemistry, runs, basecaller, sample.name)
        self.run = RunInfo(
            self.chemistry.name, basecaller, "eventalign" if self._is_imported else aligner.NAME
        )

    @cached_property
    def table(self) -> LevelTable:
        file = self._job.optional_file(LEVELS.name)
        return read_level_table(file, self.chemistry) if file else built_in_table(self.chemistry)

    def align(
        self, records: Iterable[Placed], around: Sites | None = None, rough: bool = False
    ) -> Iterator[ReadSignal]:
        """One result for each record, in the order of the signal files.

        With `around`, a read that has moves is aligned only near those sorted, 0-based positions. With
        `rough`, a read that has none is aligned only to its basecall, in a third of the time.
        """
        if self._is_imported:
            return self._imported(records)
        return Aligner(self.table, self.chemistry, self._backend(), rough).align(
            self.passages(records, around)
        )

    def passages(
        self, records: Iterable[Placed], around: Sites | None = None
    ) -> Iterator[Passage | ReadSignal]:
        """Each record with its raw read, or its failure."""
        for window in self._windows(records):
            for file, located in groupby(window, lambda item: item[0] and item[0][0][:2]):
                if not file:
                    yield from (_absent(chrom, record) for _, chrom, record in located)
                    continue
                part, number = self._parts[file[0]], file[1]
                with closing(part.open(number)) as container:
                    for places, chrom, record in located:
                        sites = around.get(chrom) if around and chrom else None
                        yield self._passage(container, places[0][2], chrom, record, sites)

    def _passage(
        self, container: Container, row: int, chrom: str | None, record: AlignedSegment, sites: NDArray | None
    ) -> Passage | ReadSignal:
        read_id = signal_id(record)
        raw = read_raw(container, row, read_id)
        if isinstance(raw, Status):
            return ReadSignal(record, chrom, raw)
        layout = self._lay_out(record, chrom)
        stored = partial(_stored_basecalls, container, read_id)
        timing = find_timing(record, layout.called, len(raw.samples), stored())
        return Passage(record, chrom, layout, raw, timing, sites, stored)

    def _imported(self, records: Iterable[Placed]) -> Iterator[ReadSignal]:
        from models.signal.imported import ImportedTables

        for window in self._windows(records):
            tables = ImportedTables(self._parts, self.chemistry)
            for places, chrom, record in window:
                if places:
                    yield tables.read(record, chrom, self._lay_out(record, chrom), places)
                else:
                    yield _absent(chrom, record)

    def _lay_out(self, record: AlignedSegment, chrom: str | None) -> Layout:
        assert chrom is not None
        return lay_out(record, chrom, self._reference)

    def _windows(self, records: Iterable[Placed]) -> Iterator[list[_Located]]:
        window: list[Placed] = []
        bases = 0
        for placed in records:
            window.append(placed)
            bases += placed[1].query_length + _BASES_PER_RECORD
            if bases >= _WINDOW_BASES:
                yield self._locate(window)
                window, bases = [], 0
        yield self._locate(window)

    def _locate(self, window: Sequence[Placed]) -> list[_Located]:
        read_ids = [
            record.query_name or "" if self._is_imported else signal_id(record) for _, record in window
        ]
        located = [
            ([] if _fault(*placed) else places, *placed)
            for places, placed in zip(find_reads(self._parts, read_ids), window, strict=True)
        ]
        return sorted(located, key=lambda item: item[0][:1])

    def _backend(self) -> Backend:
        if self._job.device == "cpu":
            return CpuBackend()
        from models.signal.cuda import CudaBackend

        return CudaBackend()


def _fault(chrom: str | None, record: AlignedSegment) -> Status | None:
    """What rules a record out before its signal is sought."""
    if chrom is None or record.is_unmapped or not record.reference_length:
        return Status.UNMAPPED
    if record.get_overlap(0, _MAX_POSITION) < aligner.MIN_BASES:  # type: ignore[operator]
        return Status.TOO_SHORT
    return Status.TOO_LONG if (record.infer_read_length() or 0) > _MAX_READ_BASES else None


def _absent(chrom: str | None, record: AlignedSegment) -> ReadSignal:
    return ReadSignal(record, chrom, _fault(chrom, record) or Status.NO_SIGNAL)


def _stored_basecalls(container: Container, read_id: str) -> Iterator[Basecall]:
    """A broken basecall costs the read only its moves."""
    try:
        yield from container.basecalls(read_id)
    except (*DAMAGE, OverlongRead):
        return
