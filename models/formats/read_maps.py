"""Other tools' assignments of reads to isoforms: IsoQuant's tables and FLAIR's read map."""

import re
from collections.abc import Iterator

import polars as pl

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.lines import CHUNK_BYTES, read_line_chunks, split_fields
from models.formats.table_batches import read_table_batches

_READ_HEADER = re.compile(rb"read[ ._-]?id", re.IGNORECASE)
_ISOFORM = ("isoform_id", "transcript_id")
_KIND = ("isoform_assignment_type", "assignment_type")
# FLAIR joins an isoform's id to its gene's with an underscore, which RefSeq's ids also hold.
_FLAIR_GENE = r"_(chr[^:]+:\d+|[^_]+)$"


def read_assignments(file: InputFile, chunk_bytes: int = CHUNK_BYTES) -> Iterator[pl.DataFrame]:
    """read_id, isoform_id and gene_id. A read that fits no isoform may still have a gene."""
    if file.format in ("parquet", "spreadsheet") or _READ_HEADER.search(
        next(read_line_chunks(file, 1 << 14), b"")
    ):
        return _isoquant(file, chunk_bytes)
    return _flair(file, chunk_bytes)


def _isoquant(file: InputFile, chunk_bytes: int) -> Iterator[pl.DataFrame]:
    for table in read_table_batches(file, expect=["read_id", _ISOFORM], batch_bytes=chunk_bytes):
        rows = pl.DataFrame({"isoform_id": table.text(*_ISOFORM)}).with_columns(
            gene_id=table.text("gene_id") if table.find("gene_id") else pl.lit(None, pl.String)
        )
        rows = rows.select(pl.when(~pl.all().is_in([".", "*", "NA"])).then(pl.all()))
        if table.find(*_KIND):
            fits = table.text(*_KIND).str.contains("(?i)^(unique|ambiguous)")
            rows = rows.with_columns(isoform_id=pl.when(fits).then("isoform_id"))
        yield rows.select(table.text("read_id", complete=True).alias("read_id"), "isoform_id", "gene_id")


def _flair(file: InputFile, chunk_bytes: int) -> Iterator[pl.DataFrame]:
    """A line is an isoform, a tab, and its reads between commas."""
    for chunk in read_line_chunks(file, chunk_bytes):
        rows = split_fields(chunk, {0: "name", 1: "reads", 2: "more"})
        rows = rows.select(pl.all().str.strip_chars(' "')).filter(pl.col("name") != "")
        misshapen = (rows["more"] != "") | rows["name"].str.contains(",", literal=True)
        if misshapen.any() or (len(rows) and rows["reads"].null_count() == len(rows)):
            raise InputError(
                f"{file.name} is no read map; give IsoQuant's table with read_id and isoform_id, or FLAIR's "
                "lines of an isoform, a tab and its reads."
            )
        is_bare_accession = pl.col("name").str.contains(r"^[NX][MR]_[\d.]+$")
        rows = rows.select(
            read_id=pl.col("reads").str.split(","),
            isoform_id="name",
            gene_id=pl.when(~is_bare_accession).then(pl.col("name").str.extract(_FLAIR_GENE)),
        )
        yield (
            rows.explode("read_id", empty_as_null=True)
            .with_columns(pl.col("read_id").str.strip_chars())
            .filter(pl.col("read_id") != "")
        )
