"""Recognise a file's format from its content. Stored files have no extension, and users' extensions lie."""

import csv
import gzip
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, cast

from models.errors import InputError

Format = Literal[
    "bam", "sam", "cram", "fasta", "fastq", "pod5", "fast5", "blow5", "vcf", "bcf", "gtf", "gff3", "bed",
    "bigwig", "text", "parquet", "spreadsheet", "model", "zip", "tar", "folder", "unknown",
]  # fmt: skip

ALIGNMENTS: tuple[Format, ...] = ("bam", "sam", "cram")
SIGNAL: tuple[Format, ...] = ("pod5", "fast5", "blow5", "zip", "tar", "folder")
TABLES: tuple[Format, ...] = ("text", "bed", "parquet", "spreadsheet")
ANNOTATIONS: tuple[Format, ...] = ("gtf", "gff3")

_HEAD_BYTES = 1 << 16
_TAIL_BYTES = 1 << 17  # no more than `csv` takes as one cell
_TAIL_LINES = 20
_LINE_FORMATS = ("sam", "fasta", "vcf", "gtf", "gff3", "bed", "text")
_GZIP_MAGIC = b"\x1f\x8b"
_SIGNATURES: tuple[tuple[Format, bytes], ...] = (
    ("bam", rb"BAM\x01"),
    ("cram", rb"CRAM[\x01-\x04]"),
    ("bcf", rb"BCF\x02"),
    ("pod5", rb"\x8bPOD\r\n\x1a\n"),
    ("fast5", rb"\x89HDF\r\n\x1a\n"),
    ("blow5", rb"BLOW5\x01"),
    ("bigwig", rb"\x26\xfc\x8f\x88"),
    ("parquet", rb"PAR1[\x00-\x08\x0e-\x1f]"),
    ("spreadsheet", rb"\xd0\xcf\x11\xe0"),
    ("zip", rb"PK(\x03\x04|\x05\x06)"),
    ("tar", rb"(?s:.{257})ustar[\x00 ]"),
    ("model", rb'(?s:.{4})\x00{4}\{"'),
    ("unknown", rb"[^\x00]*\x00"),
    ("vcf", rb"##fileformat=VCF"),
    ("gff3", rb"##gff-version\s+3"),
    ("sam", rb"@(HD|SQ|RG|PG|CO)\t|[^\t\n]+\t\d+\t[^\t\n]+\t\d+\t\d+\t(\*|(\d+[MIDNSHP=X])+)\t"),
    ("fasta", rb"(\s|;.*\n)*>"),
    ("fastq", rb"@.*\n[A-Za-z]+(\r?\n\+|\Z)"),
)
_FEATURE_LINE = rb"([^\t\n]*\t){3}\d+\t\d+\t[^\t\n]*\t[-+.?]\t[^\t\n]*\t"
_FIRST_RECORDS: tuple[tuple[Format, bytes], ...] = (
    ("gff3", _FEATURE_LINE + rb"\w+="),
    ("gtf", _FEATURE_LINE),
    ("bed", rb"\S+\t\d+\t\d+(\s|\Z)"),
)
_COMMENT_LINES = re.compile(rb"((#|track |browser ).*\n|\r?\n)*")


@dataclass(frozen=True)
class InputFile:
    """A user's file or folder, never written to or beside. Messages use `name`, not `path`."""

    path: Path
    name: str
    format: Format

    @classmethod
    def from_path(cls, path: Path, name: str | None = None) -> "InputFile":
        name = name or path.resolve().name
        return cls(path.absolute(), name, detect_format(path, name))


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(2) == _GZIP_MAGIC


def open_decompressed(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if is_gzipped(path) else path.open("rb")


def detect_format(path: Path, name: str) -> Format:
    if path.is_dir():
        return "folder"
    format = _format_of_head(path, name)
    if format in _LINE_FORMATS and _ends_in_mid_record(path, format):
        raise InputError(
            f"{name} is truncated or damaged, as it stops in the middle of its last line; copy it again from "
            "its source or, if it is whole, end that line with a line break."
        )
    return format


def _format_of_head(path: Path, name: str) -> Format:
    head = _read_head(path, name).removeprefix(b"\xef\xbb\xbf")
    if not head.strip():
        raise InputError(f"{name} is empty; check the step that wrote it and give the complete file.")
    for format, signature in _SIGNATURES:
        if re.match(signature, head):
            return "spreadsheet" if format == "zip" and _is_workbook(path, name) else format
    first_record = _COMMENT_LINES.sub(b"", head, count=1)
    return next((format for format, line in _FIRST_RECORDS if re.match(line, first_record)), "text")


def _read_head(path: Path, name: str) -> bytes:
    try:
        with open_decompressed(path) as stream:
            return stream.read(_HEAD_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged(name) from error
    except OSError as error:
        raise InputError(
            f"{name} cannot be read ({error.strerror}); check its path and permissions."
        ) from error


def _ends_in_mid_record(path: Path, format: Format) -> bool:
    """Many editors end a file without a line break, so only a last line unlike those above shows a cut."""
    if is_gzipped(path):  # its checksum shows any cut
        return False
    with path.open("rb") as stream:
        is_partial = stream.seek(max(0, path.stat().st_size - _TAIL_BYTES)) > 0
        *lines, last = re.split(r"\r\n?|\n", stream.read(_TAIL_BYTES).decode(errors="replace"))
    if format == "sam":  # only programs write it, and a record that has lost tags still parses
        return bool(last)
    if format == "fasta":
        return last.startswith(">")
    above = [line for line in lines[is_partial:] if line.strip() and not line.startswith("#")][-_TAIL_LINES:]
    if not above or not last.strip() or last.startswith("#"):
        return False
    if format == "gtf" and last.count('"') % 2:
        return True
    for separator in "\t;,":
        *widths, last_width = (len(next(csv.reader([line], delimiter=separator))) for line in [*above, last])
        if min(widths) == max(widths) > 1:
            return last_width < widths[0]
    return False


def _is_workbook(path: Path, name: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except zipfile.BadZipFile as error:
        raise damaged(name) from error


def damaged(name: str) -> InputError:
    return InputError(f"{name} is truncated or damaged; copy it again from its source.")
