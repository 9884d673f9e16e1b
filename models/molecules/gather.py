"""Spread each input's rows over buckets by read, and keep a digest from which to plan the join.

Reads travel as 64-bit hashes. Among 20 million reads, the chance that any two share one is 1 in 100,000.
"""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from models.formats.shards import group_by_size
from models.job import Job
from models.kinetics.read_tables import ASSIGNMENTS, LABELS, TAILS
from models.molecules.kind import EDITS, PSI, QUALITIES, MoleculeParameters
from models.molecules.sources import SITE_COLUMNS, per_read_tables, read_source
from models.molecules.spill import rebatched, write_sorted

MoleculeJob = Job[MoleculeParameters]

SPANS, DORADO = "alignments", "dorado"
MARK_SOURCES = (EDITS, PSI, DORADO)
BUCKETS = 1 << 12

# Each source's columns, the one that an unscored row lacks first.
VALUES = {
    ASSIGNMENTS: ("isoform_id", "gene_id"),
    LABELS: ("label",),
    TAILS: ("tail_length",),
    QUALITIES: ("read_quality",),
    SPANS: ("chrom", "position", "end", "strand", "read_quality"),
    **dict.fromkeys(MARK_SOURCES, ("probability", "place")),
}


def plan(job: MoleculeJob) -> list[list[int]]:
    return group_by_size([file for _, file in per_read_tables(job)])


def gather_tables(job: MoleculeJob, numbers: list[int]) -> None:
    for number in numbers:
        column, file = per_read_tables(job)[number]
        gather(job, column, number, file.name, rebatched(read_source(column, file)))


def gather(job: MoleculeJob, source: str, number: int, name: str, batches: Iterable[pl.DataFrame]) -> None:
    """Makes the source's folder, if there are rows. `name` is how messages speak of them."""
    folder = job.folder / f"source-{number:06}-{source}"
    for index, batch in enumerate(batches):
        folder.mkdir(exist_ok=True)
        rows, keys = _encode(source, batch)
        read = rows["read_id"].hash()
        rows = rows.select(
            "read_id", "sample", *VALUES[source], read=read, bucket=(read % BUCKETS).cast(pl.Int32)
        )
        write_sorted(rows, "bucket", folder / f"{index:06}.parquet")
        counts = keys.group_by(pl.all()).len().with_columns(pl.col("len").cast(pl.Int64), name=pl.lit(name))
        counts.write_ipc(folder / f"{index:06}.arrow", compression="lz4")


def load_digest(folder: Path) -> pl.DataFrame:
    """The source's rows, counted by sample and by gene, site or rounded probability."""
    counts = pl.scan_ipc(sorted(folder.glob("*.arrow")), glob=False)
    return counts.group_by(pl.exclude("len")).agg(pl.sum("len")).collect(engine="streaming")


def place_key() -> pl.Expr:
    return pl.struct(SITE_COLUMNS).hash()


def _encode(source: str, batch: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The batch's rows, and the columns by which the digest counts them."""
    if source == LABELS:
        rows = batch.rename({"probability": "label"})
        return rows, rows.select("sample", label=pl.col("label").round(3))
    if source == ASSIGNMENTS:
        rows = batch.with_columns(gene_id=pl.coalesce("gene_id", "isoform_id"))
        return rows, rows.select("sample", "gene_id")
    if source in MARK_SOURCES:
        keys = batch.select("sample", *SITE_COLUMNS, rounded=(pl.col("probability") * 4).round() / 4)
        return batch.with_columns(place=place_key()), keys
    return batch, batch.select("sample")
