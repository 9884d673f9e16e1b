"""The rows of the `reads` table, and the counts that the last stage needs of them."""

from collections.abc import Iterable

import polars as pl

from models.isoforms.kind import IsoformParameters
from models.job import Job

SETS_FILE, FATES_FILE = "sets.parquet", "fates.parquet"


def write_assignments(job: Job[IsoformParameters], batches: Iterable[pl.DataFrame]) -> None:
    """A batch has all hits of its reads: read (a key), sample, read_id, isoform_id, gene_id, full_length.

    A hit without an isoform may still name a gene.
    """
    sets, fates = [], []
    for hits in batches:
        rows = _assign(hits, job.params.full_length_only)
        job.write_rows("reads", rows.drop("read"))
        fates.append(rows.unique("read").group_by("sample", fate=pl.coalesce("reason", "assignment")).len())
        fitted = rows.drop_nulls("isoform_id")
        # Ten bits are left free, because a set of isoforms is keyed by their sum.
        keyed = fitted.with_columns(group=(pl.col("isoform_id").hash() // 1024).sum().over("read"))
        sets.append(
            keyed.group_by("sample", "group", "isoform_id", "gene_id").agg(
                pl.len(), pl.col("full_length").sum()
            )
        )
    if sets:
        pl.concat(sets).write_parquet(job.folder / SETS_FILE)
        pl.concat(fates).write_parquet(job.folder / FATES_FILE)


def _assign(hits: pl.DataFrame, full_length_only: bool) -> pl.DataFrame:
    has_isoform, gene = pl.col("isoform_id").is_not_null(), pl.col("gene_id")
    kept = has_isoform & pl.col("full_length") if full_length_only else has_isoform
    fitted = (
        hits.filter(kept)
        .unique(["read", "isoform_id"], keep="first", maintain_order=True)
        .with_columns(
            assignment=pl.when(pl.len().over("read") == 1)
            .then(pl.lit("unique"))
            .otherwise(pl.lit("ambiguous"))
        )
    )
    lost = (
        hits.join(fitted.select("read"), "read", how="anti")
        .group_by("read")
        .agg(pl.col("sample", "read_id").first(), gene.first(), genes=gene.n_unique(), fits=has_isoform.any())
    )
    lost = lost.select(
        "read",
        "sample",
        "read_id",
        # A truncated read that was set aside must not count for its gene either.
        gene_id=pl.when((pl.col("genes") == 1) & (not full_length_only)).then(gene),
        assignment=pl.lit("none"),
        reason=pl.when("fits")
        .then(pl.lit("truncated"))
        .when(gene.is_null())
        .then(pl.lit("no_gene"))
        .otherwise(pl.lit("inconsistent")),
    )
    return pl.concat([fitted, lost], how="diagonal").sort("read", maintain_order=True)
