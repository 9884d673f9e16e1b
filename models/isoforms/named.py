"""Reads whose isoforms are already named: alignments to transcripts, and other tools' read maps.

A read's hits may lie anywhere in a file. So one stage spreads them over partitions by read, and the next
settles each partition.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl
import pysam

from models.formats.identifiers import match_ids
from models.formats.inputs import Inputs, ReadShard, open_inputs
from models.formats.read_maps import read_assignments
from models.isoforms.guides import known_isoforms, load_guides
from models.isoforms.kind import READ_MAP, IsoformParameters
from models.isoforms.rows import write_assignments
from models.job import Job

_HITS_PER_PARTITION, _HITS_PER_FILE = 2_000_000, 500_000
_BUCKETS = 4096
# Alignment scores this close to a read's best are ties: two or three sequencing errors' worth.
_SCORE_SLACK = 10
_UNUSABLE = pysam.FUNMAP | pysam.FQCFAIL | pysam.FDUP | pysam.FSUPPLEMENTARY
_SCHEMA = {
    **dict.fromkeys(["sample", "read_id", "isoform_id"], pl.String),
    **dict.fromkeys(["flag", "score", "start", "end"], pl.Int64),
}


def plan_hits(job: Job[IsoformParameters]) -> list[Any]:
    source = load_guides(job).source
    if source == "transcriptome":
        return open_inputs(job).read_shards(200_000_000)
    return list(range(len(job.samples))) if source == "read_map" else []


def collect_hits(job: Job[IsoformParameters], shard: int | ReadShard) -> None:
    batches: Iterator[pl.DataFrame]
    if isinstance(shard, int):
        sample = job.samples[shard]
        batches = (
            rows.with_columns(sample=pl.lit(sample.name), full_length=pl.lit(None, pl.Boolean))
            for file in sample.files[READ_MAP]
            for rows in read_assignments(file)
        )
    else:
        batches = _aligned_hits(open_inputs(job), shard, job.params.end_tolerance)
    for number, hits in enumerate(batches):
        hits = hits.with_columns(read=pl.col("read_id").hash(1) ^ pl.col("sample").hash(2))
        hits = hits.with_columns(bucket=pl.col("read") % _BUCKETS).sort("bucket", maintain_order=True)
        hits.write_parquet(job.folder / f"{number:06}.parquet", compression="lz4", row_group_size=8192)


def plan_partitions(job: Job[IsoformParameters]) -> list[list[int]]:
    if not job.shard_folders("hits"):
        return []
    step = max(_BUCKETS * _HITS_PER_PARTITION // (_all_hits(job).select(pl.len()).collect().item() + 1), 1)
    return [[first, first + step] for first in range(0, _BUCKETS, step)]


def assign_partition(job: Job[IsoformParameters], buckets: list[int]) -> None:
    hits = _all_hits(job).filter(pl.col("bucket").is_between(buckets[0], buckets[1], "left")).collect()
    if "score" in hits:
        hits = _best_alignments(hits)
    known = known_isoforms(job).select(known_id="isoform_id", known_gene="gene_id").collect()
    names = hits["isoform_id"].drop_nulls().unique()
    matched = known.select(pl.all().gather(match_ids(names, known["known_id"]))).with_columns(names)
    hits = hits.join(matched, "isoform_id", how="left", maintain_order="left")

    fields = pl.col("isoform_id").str.split("|")
    is_map = "gene_id" in hits
    own_id = pl.col("isoform_id") if is_map else fields.list.first()
    own_gene = pl.col("gene_id") if is_map else fields.list.get(1, null_on_oob=True)
    hits = hits.select(
        "read", "sample", "read_id", "full_length",
        isoform_id=pl.coalesce("known_id", own_id), gene_id=pl.coalesce("known_gene", own_gene),
    )  # fmt: skip
    write_assignments(job, [hits] if len(hits) else [])


def _all_hits(job: Job[IsoformParameters]) -> pl.LazyFrame:
    return pl.scan_parquet(
        [path for folder in job.shard_folders("hits") for path in sorted(folder.glob("*.parquet"))],
        glob=False,
    )


def _aligned_hits(inputs: Inputs, shard: ReadShard, end_tolerance: int) -> Iterator[pl.DataFrame]:
    records = (
        (
            sample,
            record.query_name,
            contig,
            record.flag,
            _score(record),
            record.reference_start,
            record.reference_end,
        )
        for sample, contig, record in inputs.records(shard)
        if contig and not record.flag & _UNUSABLE
    )
    lengths = pl.DataFrame({"isoform_id": inputs.reference.names, "length": inputs.reference.lengths})
    while rows := list(islice(records, _HITS_PER_FILE)):
        hits = pl.DataFrame(rows, _SCHEMA, orient="row").join(lengths, "isoform_id", maintain_order="left")
        at_polya_site = pl.col("length") - pl.col("end") <= end_tolerance
        yield hits.with_columns(
            at_polya_site=at_polya_site, full_length=at_polya_site & (pl.col("start") <= end_tolerance)
        )


def _score(record: pysam.AlignedSegment) -> int:
    return int(record.get_tag("AS")) if record.has_tag("AS") else 2 * record.query_alignment_length


def _best_alignments(hits: pl.DataFrame) -> pl.DataFrame:
    """Those that tie for the best score; of them, those that run with the transcript and reach its 3' end."""
    score, forward = pl.col("score"), pl.col("flag") & pysam.FREVERSE == 0
    hits = hits.filter(score >= score.max().over("read") - _SCORE_SLACK)
    rank = 2 * forward + pl.col("at_polya_site")
    return hits.filter(rank == rank.max().over("read"))
