"""Bulk loads of result rows. They stay invisible until the transaction that publishes their result."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sqlalchemy import Connection, Engine, Table, delete, select

from app.store.database import is_postgresql
from app.store.result_tables import PARTITION_PREFIX

# An open SQLite transaction locks out every other writer, lease renewals included.
_SQLITE_BATCH_ROWS = 20_000


def load_rows(engine: Engine, table: Table, result_id: int, batches: Iterable[pa.RecordBatch]) -> None:
    load = _copy_into_partition if is_postgresql(engine) else _insert_in_batches
    load(engine, table, result_id, _keyed(batches, result_id))


def attach_rows(connection: Connection, table: Table, result_id: int) -> None:
    if is_postgresql(connection):
        partition = _partition(table, result_id)
        connection.exec_driver_sql(
            f"ALTER TABLE {table.name} ATTACH PARTITION {partition} FOR VALUES IN ({result_id})"
        )


def drop_rows(engine: Engine, table: Table, result_id: int) -> None:
    if is_postgresql(engine):
        with engine.begin() as connection:
            # A frozen worker may still hold the table. The next sweep tries again.
            connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'")
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {_partition(table, result_id)}")
        return
    own = table.c.result_id == result_id
    batch = select(table.c.row_number).where(own).limit(_SQLITE_BATCH_ROWS)
    while True:
        with engine.begin() as connection:
            if not connection.execute(delete(table).where(own, table.c.row_number.in_(batch))).rowcount:
                return


def _partition(table: Table, result_id: int) -> str:
    return f"{PARTITION_PREFIX}{result_id}_{table.name}"


def _keyed(batches: Iterable[pa.RecordBatch], result_id: int) -> Iterator[pa.RecordBatch]:
    first = 0
    for batch in batches:
        numbered = batch.add_column(0, "row_number", pa.array(np.arange(first, first + len(batch))))
        yield numbered.add_column(0, "result_id", pa.repeat(result_id, len(batch)))
        first += len(batch)


def _copy_into_partition(
    engine: Engine, table: Table, result_id: int, batches: Iterable[pa.RecordBatch]
) -> None:
    """Indexes are built after the copy, which is three times as fast as keeping them up."""
    partition, quote = _partition(table, result_id), engine.dialect.identifier_preparer.quote

    def listed(columns: Iterable[Any]) -> str:
        return ", ".join(quote(column.name) for column in columns)

    with engine.begin() as connection, connection.connection.cursor() as cursor:  # type: ignore[attr-defined]
        # The CHECK spares ATTACH PARTITION a scan. A copy of the columns holds no lock on the parent.
        columns = ", ".join(f"{quote(c.name)} {c.type.compile(engine.dialect)}" for c in table.columns)
        cursor.execute(f"CREATE TABLE {partition} ({columns}, CHECK (result_id = {result_id}))")
        with cursor.copy(
            f"COPY {partition} ({listed(table.columns)}) FROM STDIN (FORMAT csv, FREEZE)"
        ) as copy:
            for batch in batches:
                text = io.BytesIO()
                pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
                copy.write(text.getbuffer())
        cursor.execute("SET LOCAL maintenance_work_mem = '256MB'")
        cursor.execute(f"ALTER TABLE {partition} ADD PRIMARY KEY ({listed(table.primary_key)})")
        for index in table.indexes:
            is_partial = index.dialect_options["postgresql"]["where"] is not None
            condition = f"WHERE {listed(index.columns[:1])} IS NOT NULL" if is_partial else ""
            cursor.execute(f"CREATE INDEX ON {partition} ({listed(index.columns)}) {condition}")
        cursor.execute(f"SET LOCAL default_statistics_target = 20; ANALYZE {partition}")


def _insert_in_batches(engine: Engine, table: Table, _: int, batches: Iterable[pa.RecordBatch]) -> None:
    statement = str(table.insert().compile(engine))
    for batch in batches:
        for first in range(0, len(batch), _SQLITE_BATCH_ROWS):
            columns = [column.to_pylist() for column in batch.slice(first, _SQLITE_BATCH_ROWS).columns]
            rows = list(zip(*columns, strict=True))
            with engine.begin() as connection:
                connection.exec_driver_sql(statement, rows)
