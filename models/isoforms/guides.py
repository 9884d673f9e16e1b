"""The stage that reads the annotation and the junctions once, and looks at what kind of reads there are."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from models.errors import InputError
from models.formats.genes import TRANSCRIPT_KEY, read_exons
from models.formats.identifiers import bare_id
from models.formats.inputs import Inputs, Region, open_inputs
from models.formats.reference import Reference
from models.formats.splice_junctions import read_star_junctions
from models.isoforms.chains import Reads, join_reads, read_chains
from models.isoforms.junctions import Genome
from models.isoforms.kind import READ_MAP, IsoformParameters
from models.isoforms.transcripts import MIN_INTRON, Intron, Transcript
from models.job import Job
from models.sites.placing import ContigFinder

_PLACES_SAMPLED, _BATCHES_SAMPLED = 40, 10
_PACBIO_NAME = re.compile(r"(m\d\w+|molecule|transcript)/\d+")
_LONGEST_TRANSCRIPT = 400_000
_POSITIONS = pl.List(pl.Int64)
KNOWN_SCHEMA: dict[str, pl.DataType] = {
    **dict.fromkeys(["isoform_id", "gene_id", "gene_name", "chrom"], pl.String()),
    "strand": pl.Int64(),
    "starts": _POSITIONS,
    "ends": _POSITIONS,
}


@dataclass(frozen=True)
class Guides:
    source: Literal["genome", "transcriptome", "read_map"]
    stranded: dict[str, bool]
    cdna: bool = False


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
    transcripts = []
    for isoform, gene, name, strand, starts, ends in rows.collect().iter_rows():
        introns = tuple([gap for gap in zip(ends, starts[1:], strict=False) if gap[1] - gap[0] >= MIN_INTRON])
        transcripts.append(Transcript(isoform, gene, name, strand, starts[0], ends[-1], introns))
    return transcripts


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
    known = _join_exons(read_exons(annotation)) if annotation else pl.DataFrame(schema=KNOWN_SCHEMA)
    guides = Guides("read_map", {})
    if READ_MAP not in job.samples[0].files:
        inputs = open_inputs(job)
        guides = _inspect_reads(job, inputs, known)
        if guides.source == "genome":
            known = _placed(
                known, annotation.name if annotation else "", inputs.reference, pl.col("ends").list.last()
            )
            _write_junctions(job, inputs.reference)
    known.write_parquet(job.folder / "known.parquet", compression="lz4")
    (job.folder / "guides.json").write_bytes(TypeAdapter(Guides).dump_json(guides))


def _inspect_reads(job: Job[IsoformParameters], inputs: Inputs, known: pl.DataFrame) -> Guides:
    sampled = {sample.name: _some_reads(inputs, sample.name) for sample in job.samples}
    if _is_transcriptome(
        job, inputs.reference, known, any(reads.chain.any() for reads, _ in sampled.values())
    ):
        return Guides("transcriptome", {})
    if job.params.library != "auto":
        stranded = dict.fromkeys(sampled, job.params.library != "unstranded_cdna")
        return Guides("genome", stranded, job.params.library != "direct_rna")
    stranded = {name: _is_stranded(reads, Genome(inputs.reference)) for name, (reads, _) in sampled.items()}
    return Guides(
        "genome", stranded, not all(stranded.values()) or any(pacbio for _, pacbio in sampled.values())
    )


def _write_junctions(job: Job[IsoformParameters], reference: Reference) -> None:
    placed = [
        _placed(read_star_junctions(file), file.name, reference, pl.col("end"))
        for file in job.files("junctions")
    ]
    if placed:
        junctions = pl.concat(placed).select(pl.col("start", "end") + pl.col("origin"), "strand")
        junctions.unique().sort(pl.all()).write_parquet(job.folder / "junctions.parquet")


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
    return rows.with_columns(
        chrom=pl.Series(reference.names)[contigs], origin=reference.origins[contigs]
    ).filter(inside)


def _some_reads(inputs: Inputs, sample: str) -> tuple[Reads, bool]:
    """From places spread over the sample's reads, and whether they are PacBio's."""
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
    batches = islice(read_chains(inputs, regions, {sample: True}, 0), _BATCHES_SAMPLED)
    _, records, reads = zip(*batches, strict=True)
    return join_reads(reads), bool(_PACBIO_NAME.match(records[0].names()[0]))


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
        and float(np.median(reference.lengths)) < 10_000
    )


def _is_stranded(reads: Reads, genome: Genome) -> bool:
    """Do the spliced reads lie on the strand that their splice sites imply?"""
    # Two sites in a hundred look canonical by chance, so most of a read's introns must agree.
    strands = np.array(
        [np.mean([genome.motif_strand(intron) for intron in chain] or 0) for chain in reads.chains]
    )
    agreement = (strands[reads.chain] * reads.strand)[reads.chain > 0]
    return bool(np.sum(agreement < -0.5) <= 0.15 * len(agreement))
