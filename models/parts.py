"""A table's rows on disk: the Arrow parts that steps write, and the one file that they are joined into."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from models.analysis import Table

if TYPE_CHECKING:
    import polars as pl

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
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(str(path), schema, options=options) as writer:
        writer.write_table(pa.table(columns, schema=schema).combine_chunks(), BATCH_ROWS)


def _conform(values: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_floating(values.type):
        # JSON has no NaN or infinity, and every view of a table must agree.
        values = pc.if_else(pc.is_finite(values), values, pa.scalar(None, values.type))
    return values.cast(type)


def read_parts(parts: Sequence[Path]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        with pa.OSFile(str(part)) as stream:
            reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            yield from map(reader.get_batch, range(reader.num_record_batches))


def scan_parts(*parts: Path) -> "pl.LazyFrame":
    import polars as pl  # the server has no need of it

    return pl.scan_ipc(list(parts), glob=False)


def join_parts(table: Table, parts: Sequence[Path], path: Path) -> int:
    """As Parquet, TSV or CSV, by the path's suffix. Returns the number of rows."""
    row_count = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal row_count
        for batch in read_parts(parts):
            row_count += len(batch)
            yield batch

    if path.suffix != ".parquet":
        from models.formats.delimited import encode_delimited

        with path.open("wb") as stream:
            stream.writelines(encode_delimited(table.column_names, batches(), path.suffix[1:]))
        return row_count
    # A dictionary of numbers doubles the time of writing and statistics add half again, for little gain.
    texts = [column.name for column in table.columns if column.type == "text"]
    with pq.ParquetWriter(
        path, arrow_schema(table), compression="zstd", use_dictionary=texts, write_statistics=False
    ) as writer:
        for batch in batches():
            writer.write_batch(batch)
    return row_count


def read_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """Of a joined Parquet file."""
    with pq.ParquetFile(path) as parquet:
        yield from parquet.iter_batches(BATCH_ROWS, use_threads=False)
