"""Gene models from GTF and GFF3."""

from collections.abc import Iterator
from urllib.parse import unquote

import polars as pl

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.lines import CHUNK_BYTES, bad_line, read_line_chunks, split_fields, whole_numbers

TRANSCRIPT_KEY = ("chrom", "strand", "transcript_id")

_FIELDS = {0: "chrom", 2: "type", 3: "start", 4: "end", 6: "strand", 8: "attributes"}
_MAX_NESTING = 4
_TYPE = pl.col("type")
_IS_CODING = _TYPE.is_in(["cds", "stop_codon"])  # GTF leaves the stop codon out of the CDS; GFF3 does not
_IS_PART = (_TYPE == "exon") | _IS_CODING | _TYPE.str.contains("utr")
_IS_WHOLE = _TYPE.str.contains("(gene|rna|transcript|gene_segment)$")


def read_exons(file: InputFile) -> pl.DataFrame:
    """A row per exon: chrom, strand, transcript_id, start and end (0-based, half-open), gene_id, gene_name,
    gene_type, and the transcript's coding_start and coding_end, which are null if it is non-coding.

    A transcript with no exon lines is made of its CDS and UTR lines, or else of its own span.
    """
    features = pl.concat(read_features(file))
    parts = _gtf_parts(features) if file.format == "gtf" else _gff3_parts(features)
    if parts.is_empty():
        raise InputError(f"{file.name} has no genes, exons or CDS; give a gene annotation.")
    transcripts = parts.group_by(TRANSCRIPT_KEY).agg(
        has_exons=(_TYPE == "exon").any(),
        coding_start=pl.when(_IS_CODING).then("start").min(),
        coding_end=pl.when(_IS_CODING).then("end").max(),
    )
    return (
        parts.join(transcripts, TRANSCRIPT_KEY, maintain_order="left")
        .filter((_TYPE == "exon") | ~pl.col("has_exons"))
        .select(
            *TRANSCRIPT_KEY, "start", "end", "gene_id", "gene_name", "gene_type", "coding_start", "coding_end"
        )
    )


def read_features(file: InputFile, chunk_bytes: int = CHUNK_BYTES) -> Iterator[pl.DataFrame]:
    """The lines that describe genes, transcripts and their parts, with the attributes that link them."""
    for chunk in read_line_chunks(file, chunk_bytes):
        lines, sequences_follow, _ = chunk.partition(b"##FASTA\n")
        rows = whole_numbers(split_fields(lines, _FIELDS), file.name, "start", "end")
        rows = rows.with_columns(_TYPE.str.to_lowercase()).filter(_IS_PART | _IS_WHOLE)
        if (backwards := rows.filter(pl.col("end") < pl.col("start"))).height:
            raise bad_line(file.name, backwards, "ends before it starts")
        if file.format == "gtf":
            named = rows.with_columns(
                gene_id=_gtf_value("gene_id"),
                transcript_id=_gtf_value("transcript_id"),
                gene_name=_gtf_value("(?:gene_name|gene)"),
                gene_type=_gtf_value("gene_(?:bio)?type"),
            ).with_columns(gene_id=pl.coalesce("gene_id", "gene_name", "transcript_id"))
            nameless = named["gene_id"].is_null()
        else:
            # Millions of parts carry a dozen attributes each, and only their parent matters.
            named = rows.with_columns(id=_gff3_value("ID"), parent=_gff3_value("Parent")).with_columns(
                attributes=pl.when(~_IS_PART | pl.col("parent").is_null()).then("attributes")
            )
            named = named.with_columns(
                own_id=_gff3_value("transcript_id"),
                gene_id=pl.coalesce(_gff3_value("gene_id"), _gff3_value("geneID")),
                gene_name=pl.coalesce(_gff3_value("gene_name"), _gff3_value("gene"), _gff3_value("Name")),
                gene_type=_gff3_value("(?:gene_type|gene_biotype|biotype)"),
            ).with_columns(id=pl.coalesce("id", pl.when(pl.col("parent").is_null()).then("gene_name")))
            nameless = named["id"].is_null() & named["parent"].is_null()
        if nameless.any():
            raise bad_line(file.name, rows.filter(nameless), "names no gene or transcript")
        yield named.drop("attributes").with_columns(
            pl.col("start") - 1, pl.col("strand").replace_strict(["+", "-"], ["+", "-"], default=".")
        )
        if sequences_follow:
            return


def _gtf_value(key: str) -> pl.Expr:
    value = pl.col("attributes").str.extract(rf'\b{key} +("[^"]*"|[^";\s]+)').str.strip_chars('"')
    return pl.when(value != "").then(value)


def _gff3_value(key: str) -> pl.Expr:
    return pl.col("attributes").str.extract(rf"(?:^|;) *{key}=([^;]+)").str.strip_chars()


def _gtf_parts(features: pl.DataFrame) -> pl.DataFrame:
    features = features.with_columns(
        *(pl.col(name).fill_null(pl.col(name).max().over("gene_id")) for name in ("gene_name", "gene_type")),
        transcript_id=pl.coalesce("transcript_id", "gene_id"),
    )
    parts = features.filter(_IS_PART)
    return pl.concat([parts, features.filter(_IS_WHOLE).join(parts, ["chrom", "gene_id"], how="anti")])


def _gff3_parts(features: pl.DataFrame) -> pl.DataFrame:
    features = features.with_columns(pl.col("parent").str.split(",")).explode("parent", empty_as_null=True)
    wholes = features.filter(~_IS_PART | pl.col("parent").is_null()).with_columns(
        pl.col("id").fill_null(pl.col("parent"))
    )
    childless = wholes.join(features.select("chrom", id="parent"), ["chrom", "id"], how="anti")
    children = features.filter(_IS_PART, pl.col("parent").is_not_null()).with_columns(id="parent")
    parts = pl.concat([children, childless]).select("chrom", "type", "start", "end", "strand", "id")

    wholes = wholes.unique(["chrom", "id"], keep="first", maintain_order=True)
    owners = (
        parts.select("chrom", "id")
        .unique(maintain_order=True)
        .join(
            wholes.select("chrom", "id", "parent", "own_id", "gene_id", "gene_name", "gene_type"),
            ["chrom", "id"],
            "left",
        )
        .with_columns(root="id")
    )
    ancestors = wholes.select(
        "chrom", parent="id", above="parent", its_id="gene_id", its_name="gene_name", its_type="gene_type"
    )
    for _ in range(_MAX_NESTING):
        owners = owners.join(ancestors, ["chrom", "parent"], "left").select(
            "chrom",
            "id",
            "own_id",
            root=pl.coalesce("parent", "root"),
            parent="above",
            gene_id=pl.coalesce("its_id", "gene_id"),
            gene_name=pl.coalesce("its_name", "gene_name"),
            gene_type=pl.coalesce("its_type", "gene_type"),
        )
    owners = owners.select(
        "chrom",
        "id",
        "gene_type",
        transcript_id=_unescaped(pl.coalesce("own_id", "id")),
        gene_id=_unescaped(pl.coalesce("gene_id", "root")),
        gene_name=_unescaped(pl.col("gene_name")),
    )
    return parts.join(owners, ["chrom", "id"], maintain_order="left")


def _unescaped(values: pl.Expr) -> pl.Expr:
    escaped = pl.when(values.str.contains("%", literal=True)).then(values)
    return pl.coalesce(escaped.map_elements(unquote, pl.String), values)
