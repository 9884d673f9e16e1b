"""Tables of a row per read, which can be far larger than memory, under the rules of `read_table`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from models.formats.detect import InputFile, damaged
from models.formats.lines import read_line_chunks
from models.formats.tables import Names, UserTable, parse_text, read_table

BATCH_BYTES = 16 << 20
_BYTES_PER_ROW = 64


def read_table_batches(
    file: InputFile, *, expect: Sequence[Names], batch_bytes: int = BATCH_BYTES
) -> Iterator[UserTable]:
    """At least one batch, none of them empty. Rows are numbered as in the whole file."""
    batches: Iterator[UserTable] = iter(())
    if file.format == "parquet":
        batches = _parquet_batches(file, batch_bytes // _BYTES_PER_ROW)
    elif file.format != "spreadsheet":
        batches = _text_batches(file, expect, batch_bytes)
    table = None
    for table in batches:
        for names in expect:
            table.require(*([names] if isinstance(names, str) else names))
        yield table
    if table is None:  # a spreadsheet is read whole, and a table with no rows is refused there
        yield read_table(file, expect=expect)


def _parquet_batches(file: InputFile, batch_rows: int) -> Iterator[UserTable]:
    first_row = 1
    try:
        with pq.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet:
            for batch in parquet.iter_batches(batch_rows, use_threads=False):
                yield UserTable(
                    file.name, pl.DataFrame(batch), pl.int_range(len(batch), eager=True) + first_row
                )
                first_row += len(batch)
    except (OSError, pa.ArrowException) as error:
        raise damaged(file.name) from error


def _text_batches(file: InputFile, expect: Sequence[Names], batch_bytes: int) -> Iterator[UserTable]:
    """Each chunk of lines is parsed below the lines that stand above the file's first row."""
    top, lines_passed, lines_above = b"", 0, 0
    for chunk in read_line_chunks(file, batch_bytes):
        if not (top + chunk).strip():
            continue
        table = parse_text(file.name, top + chunk, expect, header=True)
        if len(table):
            yield replace(table, row_numbers=table.row_numbers + (lines_passed - lines_above))
            if not top:
                lines_above = table.row_numbers[0] - 1
                top = b"".join(line + b"\n" for line in chunk.split(b"\n", lines_above)[:lines_above])
        lines_passed += chunk.count(b"\n")
