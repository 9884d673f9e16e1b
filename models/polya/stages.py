"""The stages of polya."""

from pathlib import Path
from typing import Any

import polars as pl

from models.formats.inputs import ReadShard
from models.job import Job
from models.parts import scan_parts
from models.polya.kind import READS, TRANSCRIPTS
from models.signal.declaration import SignalParameters
from models.signal.reads import Status
from models.signal.shards import align_shard_reads, summarise_samples, with_totals

MEASURE_STAGE = "measure tails"

# No transcript is this long but titin; a contig whose reads reach further is a chromosome.
_MAX_TRANSCRIPT_BASES = 50_000
_CLUSTER_GAP_BASES = 100
_MIN_READS_FOR_INTERVAL = 6
_WARNING_PASS_SHARE = 0.5


def measure_shard(job: Job[SignalParameters], shard: ReadShard) -> None:
    from models.polya.tails import Tail, measure_tail

    rows: dict[str, list[Any]] = {name: [] for name in READS.column_names}
    for sample, chemistry, read in align_shard_reads(job, shard, rough=True):
        tail = measure_tail(read, chemistry) if read.status == Status.ALIGNED else Tail(str(read.status))
        place: tuple[Any, ...] = (None, None, None)
        if read.status != Status.UNMAPPED:
            record = read.record
            place = (
                read.chrom,
                record.reference_start + 1 if record.is_reverse else record.reference_end,
                read.strand,
            )
        row = (
            sample,
            read.read_id,
            *place,
            tail.length_nt,
            tail.status,
            tail.start,
            tail.end,
            tail.bases_per_s,
        )
        for column, value in zip(rows.values(), row, strict=True):
            column.append(value)
    job.write_rows(READS.name, rows)


def merge(job: Job[SignalParameters]) -> None:
    samples = summarise_samples(job, MEASURE_STAGE)
    pieces: dict[str, list[pl.DataFrame]] = {name: [] for name in samples}
    for part in job.written_parts(READS.name):
        for (name,), piece in _compact(part).partition_by("sample", as_dict=True, include_key=False).items():
            pieces[name].append(piece)
    for name, summary in samples.items():
        reads = pl.concat(pieces.pop(name))
        lengths = reads["tail_length"].drop_nulls()
        summary["statuses"] = dict(reads["status"].value_counts(sort=True).iter_rows())
        summary["median_tail_length"] = lengths.median()
        mapped = reads.drop_nulls("chrom")
        job.write_rows(TRANSCRIPTS.name, _transcripts(mapped).with_columns(sample=pl.lit(name)))
        share = len(lengths) / max(len(mapped), 1)
        job.write_quality(
            name,
            {"tails": len(lengths), "tail_share": round(share, 4), "median_tail_length": lengths.median()},
            warnings=[f"Only {share:.0%} of the mapped reads have a tail."]
            * (0 < share < _WARNING_PASS_SHARE),
            failures=["No read has a poly(A) tail after an adapter."] * (share == 0),
        )
    job.write_summary(with_totals(samples))


def _compact(part: Path) -> pl.DataFrame:
    """A few bytes a read, as all reads are held at once."""
    return (
        scan_parts(part)
        .select(
            pl.col("sample", "chrom", "strand", "status").cast(pl.Categorical),
            pl.col("position").cast(pl.UInt32),
            pl.col("tail_length").cast(pl.Float32),
        )
        .collect()
    )


def _transcripts(reads: pl.DataFrame) -> pl.DataFrame:
    is_genome = (reads["position"] > _MAX_TRANSCRIPT_BASES).any()
    place, length = ["chrom", "strand"], pl.col("tail_length").drop_nulls()
    gap = pl.col("position").cast(pl.Int64).diff().fill_null(0) > _CLUSTER_GAP_BASES
    # The median's interval by ranks, from the normal approximation to the binomial.
    count = length.len().cast(pl.Int64)
    outer = ((count + 1) / 2 - 0.98 * count.sqrt()).floor().cast(pl.Int64).clip(lower_bound=1) - 1
    has_interval = count >= _MIN_READS_FOR_INTERVAL
    return (
        reads.sort(*place, "position")
        .group_by(*place, cluster=(gap & is_genome).cum_sum(), maintain_order=True)
        .agg(
            position=pl.col("position").quantile(0.5, "lower").cast(pl.Int64),
            reads=pl.len(),
            passed=count,
            median=length.median(),
            low=pl.when(has_interval).then(length.sort().slice(outer, 1).first()),
            high=pl.when(has_interval).then(length.sort(descending=True).slice(outer, 1).first()),
            mean=length.mean(),
            lower_quartile=length.quantile(0.25, "linear"),
            upper_quartile=length.quantile(0.75, "linear"),
        )
        .drop("cluster")
        .with_columns(pl.col(*place).cast(pl.String), pl.col(pl.Float32).cast(pl.Float64).round(1))
    )
