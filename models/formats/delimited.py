"""Result tables as TSV or CSV that scripts and spreadsheets both read as meant."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

import polars as pl
import pyarrow as pa

SEPARATORS = {"tsv": "\t", "csv": ","}
# A spreadsheet would run such a cell as a formula. A lone sign is a strand, and a signed number is harmless.
_FORMULA_STARTS = "=@+-\t\r"
_SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"


def encode_delimited(
    columns: Sequence[str], batches: Iterable[pa.RecordBatch], format: str
) -> Iterator[bytes]:
    separator = SEPARATORS[format]
    yield f"{separator.join(columns)}\n".encode()
    for batch in batches:
        rows, text = pl.DataFrame(batch), io.BytesIO()
        rows = rows.with_columns(_defused(column) for column in rows if column.dtype == pl.String)
        rows.write_csv(text, separator=separator, include_header=False)
        yield text.getvalue()


def _defused(cells: pl.Series) -> pl.Series:
    is_formula = cells.str.len_bytes() > 1
    if is_formula.any():
        is_formula &= reduce(or_, (cells.str.starts_with(start) for start in _FORMULA_STARTS))
    if not is_formula.any():
        return cells
    is_formula &= ~cells.str.contains(_SIGNED_NUMBER)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)
