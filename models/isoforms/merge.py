"""The last stage: count reads per isoform and sample, and describe the isoforms that have some."""

from pathlib import Path

import polars as pl

from models.errors import InputError
from models.formats.inputs import job_reference, open_inputs
from models.isoforms.guides import known_isoforms, load_guides
from models.isoforms.kind import GTF_FILE, IsoformParameters
from models.isoforms.rows import FATES_FILE, SETS_FILE
from models.job import Job
from models.stats.sharing import Membership

_MIN_READS = 0.5
_COUNTS = ("reads", "unique_reads", "full_length_reads")


def merge_isoforms(job: Job[IsoformParameters]) -> None:
    folders = [
        each
        for stage in ("loci", "partitions")
        for each in job.shard_folders(stage)
        if (each / SETS_FILE).exists()
    ]
    sets = pl.scan_parquet([folder / SETS_FILE for folder in folders], glob=False)
    counts = (
        pl.concat(_count(sets.filter(sample=sample.name).collect()) for sample in job.samples)
        if folders
        else pl.DataFrame()
    )
    if counts.is_empty():
        raise InputError(
            "No read fits an isoform; check that the annotation belongs to the reference, or relax "
            "min_reads, library and full_length_only."
        )
    totals = (
        counts.group_by("isoform_id", "gene_id")
        .agg(pl.col(_COUNTS).sum())
        .filter(pl.col("reads") >= _MIN_READS)
    )
    isoforms = totals.join(
        _structures(job, folders).unique("isoform_id", keep="first", maintain_order=True),
        "isoform_id",
        how="left",
    )
    isoforms = isoforms.with_columns(
        position=pl.col("starts").list.first() + 1,
        end_position=pl.col("ends").list.last(),
        exons=pl.col("starts").list.len(),
        length=pl.col("ends").list.sum() - pl.col("starts").list.sum(),
        strand=pl.col("strand").replace_strict({1: "+", -1: "-"}, default=None),
    )
    isoforms = isoforms.with_columns(length=pl.when(pl.col("exons") > 0).then("length")).sort(
        "chrom", "position", "isoform_id"
    )
    job.write_rows("isoforms", isoforms.drop("starts", "ends"))
    job.write_rows(
        "counts",
        counts.filter(pl.col("reads") > 0).join(totals, "isoform_id", how="semi", maintain_order="left"),
    )
    _write_gtf(isoforms.drop_nulls("chrom"), job.output_path(GTF_FILE))
    _report(job, pl.concat(pl.read_parquet(folder / FATES_FILE) for folder in folders), isoforms, counts)


def _count(sets: pl.DataFrame) -> pl.DataFrame:
    sets = sets.group_by("sample", "group", "isoform_id").agg(
        pl.col("gene_id").min(), pl.col("len", "full_length").sum()
    )
    sets = sets.sort("isoform_id", "group")
    groups, features = (sets[name].rank("dense").cast(pl.Int64) - 1 for name in ("group", "isoform_id"))
    members = Membership(groups.to_numpy(), features.to_numpy(), groups.n_unique(), features.n_unique())
    group_reads = members.per_group(sets["len"].to_numpy()) / members.per_group(
        sets["len"].to_numpy() * 0 + 1
    )
    return (
        sets.with_columns(share=members.shares(group_reads), alone=pl.len().over("group") == 1)
        .group_by("sample", "isoform_id", maintain_order=True)
        .agg(
            pl.col("gene_id").min(),
            reads=(pl.col("share") * pl.col("len")).sum().round(2),
            unique_reads=(pl.col("alone") * pl.col("len")).sum(),
            full_length_reads=pl.col("full_length").sum(),
        )
    )


def _structures(job: Job[IsoformParameters], folders: list[Path]) -> pl.DataFrame:
    source = load_guides(job).source
    structures = known_isoforms(job).select(pl.exclude("gene_id", "origin")).collect()
    if source == "transcriptome" and (reference := job_reference(job)):
        own = pl.DataFrame({"chrom": reference.names, "ends": reference.lengths}).with_columns(
            isoform_id=pl.col("chrom").str.split("|").list.first(),
            strand=pl.lit(1, pl.Int64),
            ends=pl.concat_list("ends"),
        )
        structures = pl.concat([structures, own.with_columns(starts=pl.col("ends") * 0)], how="diagonal")
    found = [pl.read_parquet(folder / "structures.parquet") for folder in folders if source == "genome"]
    return pl.concat([*found, structures.with_columns(origin=pl.lit("known"))], how="diagonal")


def _write_gtf(isoforms: pl.DataFrame, path: Path) -> None:
    def attribute(key: str, column: str) -> pl.Expr:
        return pl.format(key + ' "{}";', pl.col(column).str.replace_all(r'["\t\r\n]', "_"))

    names = [
        attribute("gene_id", "gene_id"),
        attribute("transcript_id", "isoform_id"),
        attribute("gene_name", "gene_name"),
    ]
    rows = isoforms.with_row_index().with_columns(
        attributes=pl.concat_str(names, separator=" ", ignore_nulls=True)
    )
    exons = rows.explode("starts", "ends", empty_as_null=True).with_columns(
        position=pl.col("starts") + 1, end_position="ends"
    )
    lines = pl.concat(
        part.select(
            "index",
            "chrom",
            pl.lit("epipore").alias("source"),
            pl.lit(feature).alias("feature"),
            "position",
            "end_position",
            pl.lit(".").alias("score"),
            pl.col("strand").fill_null("."),
            pl.lit(".").alias("frame"),
            "attributes",
        )
        for feature, part in (("transcript", rows), ("exon", exons))
    )
    with path.open("wb") as stream:
        stream.write(b"#gtf-version 2.2\n")
        lines.sort("index", maintain_order=True).drop("index").write_csv(
            stream, separator="\t", include_header=False, quote_style="never"
        )


def _report(
    job: Job[IsoformParameters], fates: pl.DataFrame, isoforms: pl.DataFrame, counts: pl.DataFrame
) -> None:
    guides, samples = load_guides(job), {}
    records = open_inputs(job).tallies() if guides.source == "genome" else {}
    for sample in job.samples:
        own = dict(
            fates.filter(sample=sample.name)
            .group_by("fate")
            .agg(pl.col("len").sum())
            .sort("fate")
            .iter_rows()
        )
        reads, assigned = sum(own.values()), own.get("unique", 0) + own.get("ambiguous", 0)
        if records:
            own["repeated"] = records[sample.name]["primary"] - reads
        samples[sample.name] = {"reads": own, "stranded": guides.stranded.get(sample.name)}
        metrics = {
            "assigned_reads": assigned,
            "unique_reads": own.get("unique", 0),
            "isoforms": counts.filter(pl.col("reads") >= _MIN_READS, sample=sample.name).height,
        }
        doubt = f"Only {assigned:,} of {reads:,} reads fit an isoform; check the annotation and library."
        job.write_quality(
            sample.name, metrics, [doubt] if 2 * (assigned + own.get("truncated", 0)) <= reads else []
        )
    origins = dict(
        isoforms.group_by(pl.col("origin").fill_null("unannotated")).len().sort("origin").iter_rows()
    )
    job.write_summary(
        {
            "source": guides.source,
            "cdna": guides.cdna,
            "isoforms": origins,
            "genes": isoforms["gene_id"].n_unique(),
            "samples": samples,
        }
    )
