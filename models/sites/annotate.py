"""The gene and the part of it that hold a site.

The annotation is flattened once into disjoint stretches of each strand. Where transcripts disagree, the
later entry of `REGIONS` wins, and then the shorter gene.
"""

import numpy as np
import polars as pl

from models.analysis import Parameters
from models.formats.detect import InputFile
from models.formats.genes import TRANSCRIPT_KEY, read_exons
from models.formats.inputs import job_reference
from models.formats.reference import Reference
from models.job import Job
from models.sites.declarations import ANNOTATION
from models.sites.placing import ContigFinder, site_places

REGIONS = ("intergenic", "intron", "non-coding", "5'UTR", "3'UTR", "CDS")

_STRETCHES_FILE = "stretches.npz"
_GENES_FILE = "genes.parquet"
_LABELS_PER_GENE = 1 + len(REGIONS)  # genes and regions count from 1, and 0 is none
_START, _END = pl.col("start"), pl.col("end")
_FORWARD = pl.col("strand") != "-"


def map_genes(job: Job[Parameters], _: int) -> None:
    file, reference = job.file(ANNOTATION.name), job_reference(job)
    assert reference
    placed = _placed_exons(file, reference)
    gene = ["contig", "strand", "gene_id"]
    genes = (
        placed.group_by(gene)
        .agg(pl.first("gene_name"), span=_END.max() - _START.min())
        .sort(-pl.col("span"), *gene)
        .with_row_index("gene", 1)
    )
    pieces = _pieces(
        placed.drop("chrom", "gene_name").join(genes.select(*gene, "gene"), gene).drop("gene_id"), reference
    )

    contigs = pieces["contig"].to_numpy()
    origins = reference.origins[contigs] + np.where(pieces["strand"] == "-", reference.origins[-1], 0)
    spans = origins + np.clip(pieces.select("start", "end").to_numpy().T, 0, reference.lengths[contigs])
    borders, numbers = np.unique(spans, return_inverse=True)
    painted = np.zeros(len(borders) + 1, np.uint32)  # entry i ends at border i; 0 means not annotated
    labels = pieces["gene"].to_numpy() * _LABELS_PER_GENE + pieces["region"].to_numpy()
    for first, last, label in zip(*(numbers + 1), labels, strict=True):
        painted[first:last] = label
    np.savez(job.folder / _STRETCHES_FILE, borders=borders, labels=painted)
    pl.concat([genes.clear(1), genes]).select("gene_id", "gene_name").write_parquet(job.folder / _GENES_FILE)


def annotate(job: Job[Parameters], sites: pl.DataFrame) -> pl.DataFrame:
    """Add `ANNOTATION_COLUMNS` to rows with chrom, position and strand, if the job has an annotation.

    They are empty on a contig that the annotation does not know.
    """
    if not job.shard_folders("annotation"):
        return sites
    folder, reference = job.stage_folder("annotation"), job_reference(job)
    assert reference
    reverse = (sites["strand"] == "-").fill_null(False).to_numpy()
    places = site_places(sites, reference) + reverse * reference.origins[-1]
    with np.load(folder / _STRETCHES_FILE) as stretches:
        labels = stretches["labels"][stretches["borders"].searchsorted(places, "right")]
    genes, regions = np.divmod(labels, _LABELS_PER_GENE)
    sites = sites.with_columns(pl.read_parquet(folder / _GENES_FILE, glob=False)[genes])
    return sites.with_columns(gene_region=pl.Series([None, *REGIONS]).gather(regions))


def _placed_exons(file: InputFile, reference: Reference) -> pl.DataFrame:
    exons = read_exons(file).drop("gene_type")
    finder = ContigFinder(file.name, reference)
    exons = exons.with_columns(contig=finder.find(exons["chrom"]))
    found = pl.col("contig") >= 0
    placed = pl.concat([exons.filter(found), _on_transcripts(exons.filter(~found), reference)])
    if placed.is_empty():
        finder.require_a_match()
    return placed


def _on_transcripts(exons: pl.DataFrame, reference: Reference) -> pl.DataFrame:
    """For a transcriptome as the reference: each transcript that is a contig of its length, as one exon."""

    def bare(names: pl.Expr) -> pl.Expr:  # GENCODE adds fields after a bar, and Ensembl a version
        return names.str.replace(r"\|.*", "").str.replace(r"^(ENS\w+)\.\d+$", "$1").alias("bare")

    def bases_before(place: str) -> pl.Expr:
        return (pl.col(place) - _START).clip(0, _END - _START).sum()

    contigs = pl.DataFrame({"name": reference.names, "end": reference.lengths}).with_row_index("contig")
    contigs = contigs.select(bare(pl.col("name")), "end", pl.col("contig").cast(pl.Int64))
    left, right, coding = pl.col("left"), pl.col("right"), pl.col("coding")
    return (
        exons.with_columns(bare(pl.col("transcript_id")))
        .join(contigs, "bare", "semi")
        .group_by(TRANSCRIPT_KEY)
        .agg(
            pl.first("bare", "gene_name"),
            end=(_END - _START).sum(),
            coding=pl.col("coding_start").is_not_null().any(),
            left=bases_before("coding_start"),
            right=bases_before("coding_end"),
        )
        .join(contigs, ["bare", "end"])
        .with_columns(
            strand=pl.lit("+"),
            start=pl.lit(0, pl.Int64),
            coding_start=pl.when(coding & _FORWARD).then(left).when(coding).then(_END - right),
            coding_end=pl.when(coding & _FORWARD).then(right).when(coding).then(_END - left),
        )
        .select(exons.columns)
    )


def _pieces(exons: pl.DataFrame, reference: Reference) -> pl.DataFrame:
    """Intervals with the numbers of their gene and region. Each overrides those before it."""
    gene = ["contig", "strand", "gene"]
    coding_start, coding_end = pl.col("coding_start"), pl.col("coding_end")

    def piece(
        rows: pl.DataFrame, start: pl.Expr, end: pl.Expr, region: str, on_minus: str = ""
    ) -> pl.DataFrame:
        forward, reverse = (1 + REGIONS.index(name) for name in (region, on_minus or region))
        number = pl.when(_FORWARD).then(forward).otherwise(reverse).cast(pl.UInt8)
        return rows.select(*gene, start=start, end=end, region=number).filter(_START < _END).unique()

    transcripts = exons.group_by("gene", "transcript_id").agg(
        pl.first("contig", "strand"), _START.min(), _END.max()
    )
    contigs = exons["contig"].unique().to_numpy()
    wholes = pl.DataFrame({"contig": contigs, "end": reference.lengths[contigs]}).with_columns(
        start=pl.lit(0, pl.Int64), strand=pl.lit("."), gene=pl.lit(0, pl.UInt32)
    )
    coding = exons.filter(coding_start.is_not_null())
    pieces = pl.concat(
        [
            piece(wholes, _START, _END, "intergenic"),
            piece(transcripts, _START, _END, "intron"),
            piece(exons.filter(coding_start.is_null()), _START, _END, "non-coding"),
            piece(coding, _START, pl.min_horizontal(_END, coding_start), "5'UTR", "3'UTR"),
            piece(coding, pl.max_horizontal(_START, coding_end), _END, "3'UTR", "5'UTR"),
            piece(coding, _START.clip(coding_start), _END.clip(None, coding_end), "CDS"),
        ]
    )
    unstranded = pieces.filter(pl.col("strand") == ".").with_columns(strand=pl.lit("-"))
    return pl.concat([pieces, unstranded]).sort("region", "gene")
