"""The stages of signal-align."""

from contextlib import ExitStack
from typing import Any

from models.formats.inputs import ReadShard
from models.job import Job
from models.signal.bases_file import BaseWriter, join_bases
from models.signal.kind import BASES_FILE, READS, SignalAlignParameters
from models.signal.reads import Status
from models.signal.shards import align_shard_reads, summarise_samples, with_totals

ALIGN_STAGE = "align signal"


def align_shard(job: Job[SignalAlignParameters], shard: ReadShard) -> None:
    rows: dict[str, list[Any]] = {name: [] for name in READS.column_names}
    with ExitStack() as stack:
        bases = stack.enter_context(BaseWriter(job.folder))
        events = None
        if job.params.writes_eventalign:
            from models.signal.export import EventWriter

            events = stack.enter_context(EventWriter(job))
        for sample, _, read in align_shard_reads(job, shard):
            count, residual = bases.add(sample, read) if read.status == Status.ALIGNED else (None, None)
            if events and count:
                events.add(read)
            scaling = (read.signal.shift, read.signal.scale) if read.signal else (None, None)
            row = (
                sample, read.read_id, str(read.status), read.chrom, read.chrom and read.strand, count,
                read.used_moves if count else None, residual, *scaling,
            )  # fmt: skip
            for column, value in zip(rows.values(), row, strict=True):
                column.append(value)
    job.write_rows(READS.name, rows)


def merge(job: Job[SignalAlignParameters]) -> None:
    summary = with_totals(summarise_samples(job, ALIGN_STAGE))
    row_count = join_bases(job.shard_folders(ALIGN_STAGE), job.output_path(BASES_FILE))
    if job.params.writes_eventalign:
        from models.signal.export import write_eventalign

        write_eventalign(job, job.shard_folders(ALIGN_STAGE))
    job.write_summary({**summary, "bases": row_count})
