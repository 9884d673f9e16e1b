"""The stage that reads the annotation and the junctions once, and looks at what kind of reads there are."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from models.errors import InputError
from models.formats.genes import TRANSCRIPT_KEY, read_exons
from models.formats.inputs import Inputs, Region, open_inputs
from models.formats.reference import Reference
from models.formats.splice_junctions import read_star_junctions
from models.isoforms.chains import Reads, read_chains
from models.isoforms.junctions import Genome
from models.isoforms.kind import READ_MAP, IsoformParameters
from models.isoforms.transcripts import Intron, Transcript
from models.job import Job
from models.sites.placing import ContigFinder

_PLACES_SAMPLED = 40
_LONGEST_TRANSCRIPT = 400_000
_POSITIONS = pl.List(pl.Int64)
_KNOWN_SCHEMA = {
    **dict.fromkeys(["isoform_id", "gene_id", "gene_name", "chrom"], pl.String),
    "strand": pl.Int64,
    "starts": _POSITIONS,
    "ends": _POSITIONS,
}


@dataclass(frozen=True)
class Guides:
    source: Literal["genome", "transcriptome", "read_map"]
    stranded: dict[str, bool]


def load_guides(job: Job[IsoformParameters]) -> Guides:
    return TypeAdapter(Guides).validate_json((job.stage_folder("guides") / "guides.json").read_bytes())


def known_isoforms(job: Job[IsoformParameters]) -> pl.LazyFrame:
    """isoform_id, gene_id, gene_name, chrom, strand, and the exons' starts and ends on their contig.

    For reads on a genome, `origin` is the contig's place on the reference's axis.
    """
    return pl.scan_parquet(job.stage_folder("guides") / "known.parquet", glob=False)


def transcripts_between(job: Job[IsoformParameters], low: int, high: int) -> list[Transcript]:
    origin = pl.col("origin")
    rows = known_isoforms(job).filter((pl.col("starts").list.first() + origin).is_between(low, high, "left"))
    rows = rows.select(
        "isoform_id", "gene_id", "gene_name", "strand", pl.col("starts") + origin, pl.col("ends") + origin
    )
    return [
        Transcript(
            isoform, gene, name, strand, starts[0], ends[-1], tuple(zip(ends, starts[1:], strict=False))
        )
        for isoform, gene, name, strand, starts, ends in rows.collect().iter_rows()
    ]


def junctions_between(job: Job[IsoformParameters], low: int, high: int) -> dict[Intron, int]:
    if not job.files("junctions"):
        return {}
    rows = pl.scan_parquet(job.stage_folder("guides") / "junctions.parquet", glob=False)
    return {
        (start, end): strand
        for start, end, strand in rows.filter(pl.col("start").is_between(low, high)).collect().iter_rows()
    }


def prepare_guides(job: Job[IsoformParameters]) -> None:
    annotation = job.optional_file("annotation")
    known = _join_exons(read_exons(annotation)) if annotation else pl.DataFrame(schema=_KNOWN_SCHEMA)
    guides = Guides("read_map", {})
    if READ_MAP not in job.samples[0].files:
        inputs = open_inputs(job)
        reference, genome = inputs.reference, Genome(inputs.reference)
        sampled = {sample.name: _some_reads(inputs, sample.name) for sample in job.samples}
        guides = Guides("transcriptome", {})
        if not _is_transcriptome(job, reference, known, any(reads.chain.any() for reads in sampled.values())):
            known = _placed(
                known, annotation.name if annotation else "", reference, pl.col("ends").list.last()
            )
            guides = Guides(
                "genome", {name: _is_stranded(job.params, reads, genome) for name, reads in sampled.items()}
            )
            junctions = [
                _placed(read_star_junctions(file), file.name, reference, pl.col("end")).select(
                    pl.col("start", "end") + pl.col("origin"), "strand"
                )
                for file in job.files("junctions")
            ]
            if junctions:
                pl.concat(junctions).unique().sort(pl.all()).write_parquet(job.folder / "junctions.parquet")
    known.write_parquet(job.folder / "known.parquet", compression="lz4")
    (job.folder / "guides.json").write_bytes(TypeAdapter(Guides).dump_json(guides))


def bare_id(ids: pl.Expr) -> pl.Expr:
    """Without a version, or the fields that GENCODE's FASTA files append."""
    return ids.str.replace(r"(\.\d+)?(\|.*)?$", "")


def _join_exons(exons: pl.DataFrame) -> pl.DataFrame:
    """A row per transcript. Exons that touch or overlap become one."""
    exons = exons.sort("chrom", "transcript_id", "strand", "start")
    first = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()) for key in TRANSCRIPT_KEY)
    exons = exons.with_columns(number=first.cum_sum().cast(pl.Int64))
    offset = pl.col("number") * 2**36
    opens = (pl.col("start") + offset > (pl.col("end") + offset).cum_max().shift()).fill_null(True)
    exons = exons.with_columns(reach=(pl.col("end") + offset).cum_max() - offset, opens=opens)
    return (
        exons.with_columns(closes=pl.col("opens").shift(-1, fill_value=True))
        .group_by("number", maintain_order=True)
        .agg(
            pl.col("transcript_id").first().alias("isoform_id"),
            pl.col("gene_id", "gene_name", "chrom", "strand").first(),
            starts=pl.col("start").filter("opens"),
            ends=pl.col("reach").filter("closes"),
        )
        .with_columns(pl.col("strand").replace_strict({"+": 1, "-": -1}, default=0))
        .drop("number")
    )


def _placed(rows: pl.DataFrame, file_name: str, reference: Reference, end: pl.Expr) -> pl.DataFrame:
    """The rows that lie within the reference's contigs, with those contigs' `origin`."""
    finder = ContigFinder(file_name, reference)
    contigs = finder.find(rows["chrom"])
    finder.require_a_match()
    inside = (contigs >= 0) & (rows.select(end).to_series().to_numpy() <= reference.lengths[contigs])
    return rows.with_columns(origin=reference.origins[contigs]).filter(inside)


def _some_reads(inputs: Inputs, sample: str) -> Reads:
    """From places spread over the sample's reads."""
    reference = inputs.reference
    starts = np.concatenate([bam.placed_runs[1] for bam in inputs.bams(sample)])
    places = np.unique(np.quantile(starts, np.linspace(0, 1, _PLACES_SAMPLED), method="lower"))
    contigs = np.searchsorted(reference.origins, places, "right") - 1
    following = np.minimum(np.append(places[1:], reference.origins[-1]), places + 200)
    regions = [
        Region(
            reference.names[contig],
            int(start - reference.origins[contig]),
            int(end - reference.origins[contig]),
        )
        for contig, start, end in zip(contigs, places, following, strict=True)
    ]
    return read_chains(inputs, regions, {sample: True}, 0, limit=5000)


def _is_transcriptome(
    job: Job[IsoformParameters], reference: Reference, known: pl.DataFrame, any_spliced: bool
) -> bool:
    contigs = pl.Series("id", reference.names)
    annotated = known["chrom"].unique().to_frame("id")
    named = contigs.to_frame().select(
        bare_id(pl.col("id")).is_in(known.select(bare_id(pl.col("isoform_id"))).to_series().implode())
    )
    if job.params.aligned_to == "transcriptome" and len(known) and not named["id"].any():
        raise InputError(
            f"No sequence of {reference.name} is a transcript of the annotation; give files that match."
        )
    if job.params.aligned_to != "auto":
        return job.params.aligned_to == "transcriptome"
    if len(known):
        return named["id"].sum() > annotated["id"].is_in(contigs.implode()).sum()
    return (
        not any_spliced
        and reference.lengths.max() <= _LONGEST_TRANSCRIPT
        and np.median(reference.lengths) < 10_000
    )


def _is_stranded(params: IsoformParameters, reads: Reads, genome: Genome) -> bool:
    """Do the spliced reads lie on the strand that their splice sites imply?"""
    if params.library != "auto":
        return params.library == "stranded"
    # Two sites in a hundred look canonical by chance, so most of a read's introns must agree.
    strands = np.array(
        [np.mean([genome.motif_strand(intron) for intron in chain] or 0) for chain in reads.chains]
    )
    agreement = (strands[reads.chain] * reads.strand)[reads.chain > 0]
    return bool(np.sum(agreement < -0.5) <= 0.15 * len(agreement))
