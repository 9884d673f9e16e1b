"""Gene models from GTF and GFF3."""

from collections.abc import Iterator
from urllib.parse import unquote

import polars as pl

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.lines import CHUNK_BYTES, bad_line, read_line_chunks, split_fields, whole_numbers

TRANSCRIPT_KEY = ("chrom", "strand", "gene_id", "transcript_id")

_FIELDS = {0: "chrom", 2: "type", 3: "start", 4: "end", 6: "strand", 8: "attributes"}
_PART_COLUMNS = (*TRANSCRIPT_KEY, "type", "start", "end")
_EXON_COLUMNS = (
    "chrom", "strand", "transcript_id", "start", "end", "gene_id", "gene_name", "gene_type",
    "coding_start", "coding_end",
)  # fmt: skip
_MAX_NESTING = 4
_TYPE = pl.col("type")
_IS_CODING = _TYPE.is_in(["cds", "stop_codon"])  # GTF leaves the stop codon out of the CDS; GFF3 does not
_IS_PART = (_TYPE == "exon") | _IS_CODING | _TYPE.str.contains("utr")
_IS_WHOLE = _TYPE.str.contains("(gene|rna|transcript|gene_segment)$")
# FlyBase states a gene's type only as the type of its transcripts' lines.
_RNA_TYPE = pl.when(_TYPE.str.ends_with("rna") & (_TYPE != "mrna")).then(_TYPE.str.replace("rna$", "RNA"))


def read_exons(file: InputFile) -> pl.DataFrame:
    """A row per exon: chrom, strand, transcript_id, start and end (0-based, half-open), gene_id, gene_name,
    gene_type, and the transcript's coding_start and coding_end, which are null if it is non-coding.

    A transcript with no exon lines is made of its CDS and UTR lines, or else of its own span.
    """
    parts, genes = (_gtf_parts if file.format == "gtf" else _gff3_parts)(pl.concat(read_features(file)))
    if parts.is_empty():
        raise InputError(f"{file.name} has no genes, exons or CDS; give a gene annotation.")
    # A transcript's lines mostly stand together, so runs of them are summed up first.
    run = (
        pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()) for key in TRANSCRIPT_KEY).cum_sum() - 1
    )
    parts = parts.with_columns(run=run, exon=_TYPE == "exon")
    runs = parts.group_by("run", maintain_order=True).agg(
        pl.first(*TRANSCRIPT_KEY),
        has_exons=pl.col("exon").any(),
        coding_start=pl.when(_IS_CODING).then("start").min(),
        coding_end=pl.when(_IS_CODING).then("end").max(),
    )
    runs = runs.with_columns(
        pl.col("has_exons").any().over(TRANSCRIPT_KEY),
        pl.col("coding_start").min().over(TRANSCRIPT_KEY),
        pl.col("coding_end").max().over(TRANSCRIPT_KEY),
    ).join(genes, "gene_id", "left", maintain_order="left")
    parts = parts.select("run", "exon", "start", "end")
    exons = parts.filter(parts["exon"] | ~runs["has_exons"].gather(parts["run"]))
    return (
        runs.drop("run", "has_exons")[exons["run"]]
        .with_columns(exons.select("start", "end"))
        .select(*_EXON_COLUMNS)
    )


def read_features(file: InputFile, chunk_bytes: int = CHUNK_BYTES) -> Iterator[pl.DataFrame]:
    """The lines that describe genes, transcripts and their parts, with the attributes that link them."""
    for chunk in read_line_chunks(file, chunk_bytes):
        lines, sequences_follow, _ = chunk.partition(b"##FASTA\n")
        rows = whole_numbers(split_fields(lines, _FIELDS), file.name, "start", "end")
        rows = rows.with_columns(_TYPE.str.to_lowercase()).filter(_IS_PART | _IS_WHOLE)
        if (backwards := rows.filter(pl.col("end") < pl.col("start"))).height:
            raise bad_line(file.name, backwards, "ends before it starts")
        named = _gtf_names(rows) if file.format == "gtf" else _gff3_names(rows)
        links = ["gene_id"] if file.format == "gtf" else ["id", "parent"]
        nameless = named.select(pl.all_horizontal(pl.col(links).is_null())).to_series()
        if nameless.any():
            raise bad_line(file.name, rows.filter(nameless), "names no gene or transcript")
        yield named.drop("attributes").with_columns(
            pl.col("start") - 1, pl.col("strand").replace_strict(["+", "-"], ["+", "-"], default=".")
        )
        if sequences_follow:
            return


def _gtf_names(rows: pl.DataFrame) -> pl.DataFrame:
    """Attributes cost most of the time, so a gene's name and type are read from a transcript's first line."""
    rows = rows.with_columns(gene_id=_gtf_value("gene_id"), transcript_id=_gtf_value("transcript_id"))
    is_first = pl.struct("gene_id", "transcript_id").is_first_distinct() | pl.col("gene_id").is_null()
    return (
        rows.with_columns(attributes=pl.when(is_first).then("attributes"))
        .with_columns(
            gene_name=_gtf_value("(?:gene_name|gene_symbol|gene)"),
            gene_type=pl.coalesce(_gtf_value("gene_(?:bio)?type"), _RNA_TYPE),
        )
        .with_columns(gene_id=pl.coalesce("gene_id", "gene_name", "transcript_id"))
    )


def _gff3_names(rows: pl.DataFrame) -> pl.DataFrame:
    """Of a part that has a parent, only that parent is read."""
    parent = pl.col("parent")
    return (
        rows.with_columns(parent=_gff3_value("Parent"))
        .with_columns(attributes=pl.when(~_IS_PART | parent.is_null()).then("attributes"))
        .with_columns(
            id=_gff3_value("ID"),
            own_id=_gff3_value("transcript_id"),
            gene_id=_gff3_value("(?:gene_id|geneID)"),
            gene_name=pl.coalesce(_gff3_value("(?:gene_name|gene)"), _gff3_value("Name")),
            gene_type=pl.coalesce(_gff3_value("(?:gene_type|gene_biotype|biotype)"), _RNA_TYPE),
        )
        .with_columns(id=pl.coalesce("id", pl.when(parent.is_null()).then("gene_name")))
    )


def _gtf_value(key: str) -> pl.Expr:
    value = pl.col("attributes").str.extract(rf'(?-u:\b){key} +("[^"]*"|[^"; ]+)').str.strip_chars('"')
    return pl.when(value != "").then(value)


def _gff3_value(key: str) -> pl.Expr:
    return pl.col("attributes").str.extract(rf"(?:^|;) *{key}=([^;]+)").str.strip_chars()


def _gtf_parts(features: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The parts, and what is known of each gene."""
    named = features.filter(pl.col("gene_name").is_not_null() | pl.col("gene_type").is_not_null())
    genes = named.group_by("gene_id").agg(pl.col("gene_name", "gene_type").drop_nulls().first())
    features = features.select(*_PART_COLUMNS).with_columns(
        transcript_id=pl.coalesce("transcript_id", "gene_id")
    )
    parts = features.filter(_IS_PART)
    with_parts = parts.select("chrom", "gene_id").unique()
    return pl.concat(
        [parts, features.filter(_IS_WHOLE).join(with_parts, ["chrom", "gene_id"], "anti")]
    ), genes


def _gff3_parts(features: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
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
    genes = (
        owners.sort("chrom", "id")
        .group_by("gene_id")
        .agg(pl.col("gene_name", "gene_type").drop_nulls().first())
    )
    links = owners.drop("gene_name", "gene_type")
    return parts.join(links, ["chrom", "id"], maintain_order="left").select(_PART_COLUMNS), genes


def _unescaped(values: pl.Expr) -> pl.Expr:
    escaped = pl.when(values.str.contains("%", literal=True)).then(values)
    return pl.coalesce(escaped.map_elements(unquote, pl.String), values)
