"""The stage that gives each RNA its half-life's rank, its fold, its exons and its sequence."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.bases import reverse_complement
from models.formats.contigs import list_names
from models.formats.detect import InputFile
from models.formats.genes import read_exons
from models.formats.identifiers import match_ids
from models.formats.inputs import job_reference
from models.formats.reference import Reference, build_reference
from models.job import Job
from models.sites.placing import ContigFinder
from models.stability.half_lives import read_half_lives
from models.stability.kind import StabilityParameters

MIN_GENES = 40


def load_rnas(job: Job[StabilityParameters]) -> pl.LazyFrame:
    """The table's columns, with rna (the row's number), stable, rank (0 to 1) and fold."""
    return pl.scan_parquet(job.stage_folder("rnas") / "rnas.parquet", glob=False)


def load_exons(job: Job[StabilityParameters]) -> pl.DataFrame:
    """rna, chrom, strand, start and end, sorted. Without an annotation, each RNA is a contig of its own."""
    return pl.read_parquet(job.stage_folder("rnas") / "exons.parquet")


def collect_rnas(job: Job[StabilityParameters]) -> None:
    table, annotation = job.file("half_lives"), job.optional_file("annotation")
    given = read_half_lives(table, job.params)
    known = read_exons(annotation) if annotation else None
    if known is not None:
        genes = known["gene_id"].gather(match_ids(given["feature_id"], known["transcript_id"]))
        given = given.with_columns(pl.col("gene_id").fill_null(genes))
    if given["gene_id"].null_count() == len(given):
        raise InputError(
            f"{table.name} names no genes, by which isoforms are held out together; add a gene_id column."
        )
    usable = given.drop_nulls(["half_life", "gene_id"]).filter(
        pl.col("reads").fill_null(np.inf) >= job.params.min_reads
    )
    half_life = pl.col("half_life")
    usable = usable.with_columns(
        stable=half_life > half_life.median().over("unit"),
        rank=((half_life.rank() - 0.5) / pl.len()).over("unit"),
    ).filter((pl.col("gene_id").n_unique().over("unit") >= MIN_GENES) & pl.col("stable").any().over("unit"))
    if usable.is_empty():
        raise InputError(
            f"{table.name} has fewer than {MIN_GENES} genes with enough reads and half-lives that differ, "
            "too few to learn from; give more, or lower min_reads."
        )
    rnas = usable.sort("unit", "feature_id").with_row_index("rna")
    rnas = rnas.join(_folds(rnas, job.params), ["unit", "gene_id"], maintain_order="left")

    if fasta := job.optional_file("sequences"):
        with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
            rnas = _with_named_sequences(rnas, fasta, Path(scratch))
    if annotation and known is not None:
        exons = _exons_of(rnas, known)
        _require_a_match(len(exons), annotation, rnas)
        if reference := job_reference(job):
            cut = _cut_sequences(exons, reference, annotation.name)
            rnas = rnas.with_columns(
                pl.col("sequence").fill_null(pl.col("rna").replace_strict(cut, default=None))
            )
    else:
        exons = rnas.drop_nulls("sequence").select(
            "rna",
            chrom="feature_id",
            strand=pl.lit("+"),
            start=pl.lit(0, pl.Int64),
            end=pl.col("sequence").str.len_bytes().cast(pl.Int64),
        )
    rnas.write_parquet(job.folder / "rnas.parquet", compression="lz4", row_group_size=2048)
    exons.write_parquet(job.folder / "exons.parquet")
    job.write_summary(
        {
            "rnas": {
                "given": len(given),
                "used": len(rnas),
                "with_sequence": rnas["sequence"].count(),
                "with_exons": exons["rna"].n_unique(),
            }
        }
    )


def _folds(rnas: pl.DataFrame, params: StabilityParameters) -> pl.DataFrame:
    """Genes of similar half-life are dealt out at random, so that the folds are balanced."""
    genes = rnas.group_by("unit", "gene_id").agg(pl.col("rank").mean()).sort("unit", "rank", "gene_id")
    rounds = np.random.default_rng(params.seed).random((len(genes) // params.folds + 1, params.folds))
    return genes.select("unit", "gene_id", fold=rounds.argsort(axis=1).ravel()[: len(genes)])


def _require_a_match(matches: int, file: InputFile, rnas: pl.DataFrame) -> None:
    if not matches:
        raise InputError(
            f"{file.name} has none of the RNAs ({list_names(rnas['feature_id'].to_list())}); match their ids."
        )


def _with_named_sequences(rnas: pl.DataFrame, fasta: InputFile, scratch: Path) -> pl.DataFrame:
    """A gene that the file does not name has the sequence of its longest isoform."""
    named = build_reference(fasta, scratch)
    assert named
    rows = match_ids(rnas["feature_id"], pl.Series(named.names))
    _require_a_match(rows.count(), fasta, rnas)
    found = pl.Series([None if row is None else named.sequence(named.names[row]).decode() for row in rows])
    sequence = pl.col("sequence")
    longest = sequence.get(sequence.str.len_bytes().fill_null(0).arg_max()).over("gene_id")
    return rnas.with_columns(sequence.fill_null(found)).with_columns(
        sequence.fill_null(pl.when(unit="gene").then(longest))
    )


def _exons_of(rnas: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """A gene has its constitutive exons: the bases in all its isoforms or, if there are none, in the most."""
    parts = []
    for unit, column in (("isoform", "transcript_id"), ("gene", "gene_id")):
        own = rnas.filter(unit=unit)
        first = known.select(column, "chrom", "strand").select(
            pl.all().gather(match_ids(own["feature_id"], known[column]))
        )
        parts.append(
            first.with_columns(own["rna"])
            .join(known, [column, "chrom", "strand"])
            .select("rna", "chrom", "strand", "start", "end")
        )
    exons = pl.concat(parts)
    steps = pl.concat(
        exons.select("rna", "chrom", "strand", start=side, step=step)
        for side, step in (("start", 1), ("end", -1))
    )
    steps = (
        steps.group_by(pl.exclude("step"))
        .agg(pl.col("step").sum())
        .filter(pl.col("step") != 0)
        .sort("rna", "start")
    )
    pieces = steps.with_columns(end=pl.col("start").shift(-1), depth=pl.col("step").cum_sum())
    return pieces.filter(pl.col("depth") > 0, pl.col("depth") == pl.col("depth").max().over("rna")).select(
        exons.columns
    )


def _cut_sequences(exons: pl.DataFrame, reference: Reference, annotation_name: str) -> dict[int, str]:
    finder = ContigFinder(annotation_name, reference)
    placed = exons.with_columns(chrom=finder.find(exons["chrom"])).filter(pl.col("chrom") >= 0)
    finder.require_a_match()
    sequences = {}
    for rna, contig, strand, starts, ends in (
        placed.group_by("rna", "chrom", "strand").agg("start", "end").iter_rows()
    ):
        name = reference.names[contig]
        bases = b"".join(
            reference.sequence(name, start, end) for start, end in zip(starts, ends, strict=True)
        ).decode()
        sequences[rna] = reverse_complement(bases) if strand == "-" else bases
    return sequences
