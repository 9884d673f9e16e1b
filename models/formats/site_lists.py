"""Lists of sites: VCF, BCF, BED, UCSC's SNP tables, and users' own tables.

Each becomes frames of chrom, start and end (0-based, half-open) and allele, the reference bases that the
list states, if any. Variants that substitute no base cannot pass for a changed base, and have start = end.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice

import polars as pl
import pysam

from models.errors import InputError
from models.formats.alignments import quiet_htslib
from models.formats.detect import InputFile, damaged
from models.formats.lines import (
    CHUNK_BYTES,
    bad_line,
    check_bgzf_end,
    read_line_chunks,
    split_fields,
    whole_numbers,
)
from models.formats.tables import UserTable, column_key, read_table

CHROM_NAMES = ("chrom", "chr", "chromosome", "contig", "seqnames", "seqname", "seqid", "region")
POSITION_NAMES = ("position", "pos")
_START_NAMES = ("chromstart", "start")
_ALLELE_NAMES = ("refucsc", "ref", "reference", "ref_base")

_BYTES_PER_VARIANT = 100
_UCSC_MOLECULES = {"genomic", "cDNA", "unknown", "mito"}
_UCSC_SUBSTITUTIONS = ["single", "mnp", "mixed", "unknown", "snv", "mnv"]
_BIG_DBSNP_CLASSES = {"snv", "mnv", "ins", "del", "delins", "identity"}
_PREAMBLE = re.compile(r"#|track\s|browser\s|\s*$")
_NO_ALLELE = pl.lit(None, pl.String).alias("allele")


def read_site_list(file: InputFile, chunk_bytes: int = CHUNK_BYTES) -> Iterator[pl.DataFrame]:
    if file.format == "bcf":
        return _read_bcf(file, chunk_bytes // _BYTES_PER_VARIANT)
    if file.format == "vcf":
        return _read_vcf(file, chunk_bytes)
    if columns := _interval_columns(file):
        return _read_intervals(file, columns, chunk_bytes)
    return iter([_table_sites(read_site_table(file))])


def read_site_table(file: InputFile) -> UserTable:
    """A table with a header, or with none and chrom and position (or chrom, start and end) first."""
    try:
        return read_table(file, expect=[CHROM_NAMES, (*POSITION_NAMES, *_START_NAMES)])
    except InputError:
        grid = read_table(file, header=False)
        numeric = [column.cast(pl.String).str.contains(r"^\d+$").all() for column in grid.cells[:, 1:3]]
        if not any(numeric[:1]):
            raise
    names = ["chrom", "chromStart", "chromEnd"] if numeric == [True, True] else ["chrom", "position"]
    cells = grid.cells.rename(dict(zip(grid.columns, names, strict=False)))
    return UserTable(grid.name, cells, grid.row_numbers)


def is_own_table(file: InputFile) -> bool:
    """Whether the list is a user's table, which may have more columns, and not a standard format."""
    return file.format not in ("vcf", "bcf") and not _interval_columns(file)


def table_intervals(table: UserTable) -> pl.DataFrame:
    chroms = table.text(*CHROM_NAMES, complete=True)
    if table.find(*POSITION_NAMES):
        ends = table.integers(*POSITION_NAMES, complete=True)
        starts = ends - 1
    else:
        starts = table.integers(*_START_NAMES, complete=True)
        ends = table.integers("chromend", "end", "stop", complete=True)
        # Bioconductor counts from 1 and includes the end.
        if not table.find("chromstart") and (table.find("width") or (starts == ends).all()):
            starts -= 1
        _refuse_empty_intervals(table.name, starts, ends)
    unfit = (starts < 0) | (ends < starts)
    if unfit.any():
        raise InputError(
            f"{table.name}, row {table.row_numbers.filter(unfit)[0]} lies before the contig's start or ends "
            "before it starts; positions count from 1."
        )
    return pl.DataFrame({"chrom": chroms, "start": starts, "end": ends})


def _table_sites(table: UserTable) -> pl.DataFrame:
    if not table.find(*_ALLELE_NAMES):
        return table_intervals(table).with_columns(_NO_ALLELE)
    return table_intervals(table).with_columns(allele=table.text(*_ALLELE_NAMES))


def _refuse_empty_intervals(name: str, starts: pl.Series, ends: pl.Series) -> None:
    if len(starts) and (starts == ends).all():
        raise InputError(
            f"Every start in {name} equals its end, which in BED means no base; lower the starts by 1, or "
            "give a table with the header chrom, position."
        )


def _interval_columns(file: InputFile) -> dict[int, str] | None:
    """Where a BED file or a UCSC table keeps its fields. None for any other table."""
    if file.format not in ("bed", "text"):
        return None
    head = next(read_line_chunks(file, 1 << 16)).decode(errors="replace").split("\n")
    first = next((number for number, line in enumerate(head) if not _PREAMBLE.match(line)), None)
    if first is None:
        return None
    header = [column_key(name) for name in head[first - 1].split("\t")] if first else []
    fields = head[first].split("\t")
    is_number = [field.isdecimal() for field in fields]
    if {"chrom", "chromstart", "chromend"} <= set(header):
        known = {"chrom": "chrom", "chromstart": "start", "chromend": "end", "class": "class"}
        known["refucsc" if "refucsc" in header else "ref"] = "allele"
        return {number: known[name] for number, name in enumerate(header) if name in known}
    has_bin = is_number[:4] == [True, False, True, True]
    if not set(header).isdisjoint(POSITION_NAMES) or not (has_bin or is_number[1:3] == [True, True]):
        return None
    fields, columns = fields[has_bin:], {0: "chrom", 1: "start", 2: "end"}
    if len(fields) > 10 and fields[9] in _UCSC_MOLECULES:  # snp125 to snp151
        columns |= {7: "allele", 10: "class"}
    elif len(fields) > 13 and fields[13] in _BIG_DBSNP_CLASSES:  # dbSnp153 and later
        columns |= {4: "allele", 13: "class"}
    return {number + has_bin: name for number, name in columns.items()}


def _read_intervals(file: InputFile, columns: dict[int, str], chunk_bytes: int) -> Iterator[pl.DataFrame]:
    for number, lines in enumerate(read_line_chunks(file, chunk_bytes)):
        rows = whole_numbers(split_fields(lines, columns), file.name, "start", "end")
        if (backwards := rows.filter(pl.col("end") < pl.col("start"))).height:
            raise bad_line(file.name, backwards, "ends before it starts")
        if "class" in rows:
            substitutes = pl.col("class").is_in(_UCSC_SUBSTITUTIONS)
            rows = rows.with_columns(end=pl.when(substitutes).then("end").otherwise("start"))
        elif number == 0:
            _refuse_empty_intervals(file.name, rows["start"], rows["end"])
        chrom = pl.col("chrom").str.strip_chars(' "')
        yield rows.select(chrom, "start", "end", "allele" if "allele" in rows else _NO_ALLELE)


def _read_vcf(file: InputFile, chunk_bytes: int) -> Iterator[pl.DataFrame]:
    has_genotypes = False
    for lines in read_line_chunks(file, chunk_bytes):
        has_genotypes |= lines.startswith(b"#") and b"\tINFO\tFORMAT\t" in lines
        rows = split_fields(lines, {0: "chrom", 1: "position", 3: "allele", 4: "alternatives"})
        if rows["alternatives"].has_nulls():
            raise bad_line(
                file.name, rows.filter(pl.col("alternatives").is_null()), "lacks tab-separated alleles"
            )
        yield _substituted_bases(whole_numbers(rows, file.name, "position"), has_genotypes)


def _read_bcf(file: InputFile, chunk_records: int) -> Iterator[pl.DataFrame]:
    check_bgzf_end(file)
    schema = {"chrom": pl.String, "position": pl.Int64, "allele": pl.String, "alternatives": pl.String}
    try:
        with quiet_htslib(), pysam.VariantFile(str(file.path)) as bcf:
            has_genotypes = bool(bcf.header.samples)
            records = ((record.chrom, record.pos, record.ref, ",".join(record.alts or ".")) for record in bcf)
            for first in records:
                rows = list(chain([first], islice(records, chunk_records)))
                yield _substituted_bases(pl.DataFrame(rows, schema, orient="row"), has_genotypes)
    except (OSError, ValueError) as error:
        raise damaged(file.name) from error


def _substituted_bases(variants: pl.DataFrame, has_genotypes: bool) -> pl.DataFrame:
    """Without genotypes, a record with no alternative lists its site. With them it says "no variant here"."""
    start, allele, alternatives = pl.col("position") - 1, pl.col("allele"), pl.col("alternatives")
    width = allele.str.len_bytes()
    one_base = "(^|,)[A-Za-z](,|$)" if has_genotypes else "(^|,)[A-Za-z.](,|$)"
    listed = variants.select(
        "chrom", start=start, end=start + ((width == 1) & alternatives.str.contains(one_base)), allele=allele
    )
    offset = pl.col("offset")
    several = (
        variants.filter(width > 1)
        .with_columns(alternatives.str.split(","))
        .explode("alternatives", empty_as_null=True)
        .filter(alternatives.str.len_bytes() == width, ~alternatives.str.contains(r"[<\[\].]"))
        .with_columns(offset=pl.int_ranges(width))
        .explode("offset", empty_as_null=True)
        .filter(
            allele.str.slice(offset, 1).str.to_uppercase()
            != alternatives.str.slice(offset, 1).str.to_uppercase()
        )
        .select("chrom", start=start + offset, end=start + offset + 1, allele=allele.str.slice(offset, 1))
    )
    return pl.concat([listed, several])
