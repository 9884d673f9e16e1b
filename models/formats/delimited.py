"""Result tables as TSV or CSV that scripts and spreadsheets both read as meant."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl
import pyarrow as pa

SEPARATORS = {"tsv": "\t", "csv": ","}
# A spreadsheet would run such a cell as a formula. A lone sign is a strand, and a signed number is harmless.
_FORMULA = r"^([=@\t\r]|[-+](?s:.))"
_SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"


def encode_delimited(
    columns: Sequence[str], batches: Iterable[pa.RecordBatch], format: str
) -> Iterator[bytes]:
    separator = SEPARATORS[format]
    yield f"{separator.join(columns)}\n".encode()
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    defused = pl.when(is_formula).then("'" + text).otherwise(text).name.keep()
    for batch in batches:
        rows = pl.DataFrame(batch).with_columns(defused)
        yield rows.write_csv(separator=separator, include_header=False).encode()
