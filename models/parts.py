"""A table's rows on disk: the parts that steps write, and the one file that they are joined into."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from models.analysis import Table

ARROW_TYPES = {"text": pa.string(), "integer": pa.int64(), "real": pa.float64(), "boolean": pa.bool_()}
BATCH_ROWS = 1 << 17


def arrow_schema(table: Table) -> pa.Schema:
    return pa.schema([(column.name, ARROW_TYPES[column.type]) for column in table.columns])


def write_part(table: Table, rows: Any, path: Path) -> None:
    if isinstance(rows, dict):  # Arrow would read a polars column cell by cell
        rows = {
            name: pa.chunked_array(cells) if hasattr(cells, "__arrow_c_stream__") else cells
            for name, cells in rows.items()
        }
    given = pa.table(rows)
    if undeclared := set(given.column_names) - set(table.column_names):
        raise KeyError(f"the table {table.name} does not declare {sorted(undeclared)}")
    schema = arrow_schema(table)
    columns = [
        _conform(given[field.name], field.type)
        if field.name in given.column_names
        else pa.nulls(len(given), field.type)
        for field in schema
    ]
    pq.write_table(
        pa.table(columns, schema=schema),
        path,
        compression="lz4",
        use_dictionary=False,
        write_statistics=False,
    )


def _conform(values: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_floating(values.type):
        # JSON has no NaN or infinity, and every view of a table must agree.
        values = pc.if_else(pc.is_finite(values), values, pa.scalar(None, values.type))
    return values.cast(type)


def read_batches(*paths: Path, rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with pq.ParquetFile(path) as parquet:
            yield from parquet.iter_batches(rows, use_threads=False)


def count_rows(parts: Sequence[Path]) -> int:
    return sum(pq.read_metadata(part).num_rows for part in parts)


def join_parts(table: Table, parts: Sequence[Path], path: Path) -> None:
    """As Parquet, TSV or CSV, by the path's suffix."""
    if path.suffix != ".parquet":
        from models.formats.delimited import encode_delimited

        with path.open("wb") as stream:
            stream.writelines(encode_delimited(table.column_names, read_batches(*parts), path.suffix[1:]))
        return
    # A dictionary of numbers doubles the time of writing and statistics add half again, for little gain.
    texts = [column.name for column in table.columns if column.type == "text"]
    with pq.ParquetWriter(
        path, arrow_schema(table), compression="zstd", use_dictionary=texts, write_statistics=False
    ) as writer:
        for batch in read_batches(*parts):
            writer.write_batch(batch)
