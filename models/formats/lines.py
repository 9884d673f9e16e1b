"""Stream the tab-separated formats of genomics, which can be far larger than memory."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import polars as pl
import pysam

from models.errors import InputError
from models.formats.alignments import quiet_htslib
from models.formats.detect import InputFile, damaged

CHUNK_BYTES = 4 << 20
_MAX_LINE_BYTES = 64 << 20
_BGZF_MARK = b"BC\x02\x00"
_BGZF_END = b"\x1b\x00\x03" + bytes(9)


def read_line_chunks(file: InputFile, chunk_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Whole lines that end in a line feed, from a plain, gzipped or bgzipped file."""
    check_bgzf_end(file)
    stream = pysam.BGZFile(str(file.path), "rb", None)  # htslib inflates bgzip faster than gzip does
    try:
        rest = _read(stream, 3, file.name).removeprefix(b"\xef\xbb\xbf")
        while block := _read(stream, chunk_bytes, file.name):
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if end := block.rfind(b"\n") + 1:
                yield b"".join([rest, memoryview(block)[:end]])
                rest = b""
            rest += block[end:]
            if len(rest) > _MAX_LINE_BYTES:
                raise InputError(f"{file.name} has a line of over 64 MB; give a file with a record a line.")
        if rest:
            yield rest + b"\n"
    finally:
        with suppress(OSError):  # closing repeats a read error
            stream.close()


def _read(stream: pysam.BGZFile, size: int, name: str) -> bytes:
    try:
        with quiet_htslib():
            return bytes(stream.read(size))
    except OSError as error:
        raise damaged(name) from error


def check_bgzf_end(file: InputFile) -> None:
    """A bgzipped file that was cut between two blocks inflates without an error."""
    with file.path.open("rb") as stream:
        if stream.read(16)[12:] == _BGZF_MARK:
            stream.seek(-len(_BGZF_END), 2)
            if stream.read() != _BGZF_END:
                raise damaged(file.name)


def split_fields(lines: bytes, columns: Mapping[int, str]) -> pl.DataFrame:
    """The text of the numbered fields, without comments and empty lines. A missing field is null."""
    header = "\t".join(columns.get(number, str(number)) for number in range(max(columns) + 1))
    fields = pl.read_csv(
        f"{header}\n".encode() + lines,
        separator="\t",
        columns=list(columns.values()),
        infer_schema=False,
        quote_char=None,
        comment_prefix="#",
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    )
    first = pl.col(columns[min(columns)])
    if not fields[:, -1].has_nulls():
        return fields
    return fields.filter(~first.str.contains(r"^(\s*$|track\s|browser\s)") | pl.nth(-1).is_not_null())


def whole_numbers(fields: pl.DataFrame, name: str, *columns: str) -> pl.DataFrame:
    """Parse coordinates, and refuse a line without them."""
    for column in columns:
        numbers = fields[column].cast(pl.Int64, strict=False)
        if numbers.has_nulls():  # R writes 100000 as 1e+05
            reals = fields[column].str.strip_chars().cast(pl.Float64, strict=False)
            numbers = reals.set(reals != reals.round(), None).cast(pl.Int64, strict=False)
        unfit = (numbers < 0).fill_null(True)
        if unfit.any():
            raise bad_line(name, fields.filter(unfit), f"has no valid {column}")
        fields = fields.with_columns(numbers)
    return fields


def bad_line(name: str, rows: pl.DataFrame, problem: str) -> InputError:
    shown = " ".join(str(cell) for cell in rows.row(0) if cell is not None)[:80]
    return InputError(f"The line '{shown}' of {name} {problem}; correct it, or copy the file again.")
