"""A SQL table for each table that a kind declares.

Its rows are an index of the Parquet record, keyed by result and row number. PostgreSQL keeps each result
in a partition of its own.
"""

from functools import cache
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

from app.store.schema import Base
from models import analysis
from models.catalog import DECLARATIONS, load_kind

PARTITION_PREFIX = "result_rows_"
_GENE_COLUMNS = ("gene", "gene_id", "gene_name", "feature_id")
_SQL_TYPES: dict[str, Any] = {
    # Bytewise order indexes several times faster than a language's, and agrees with SQLite's.
    "text": Text().with_variant(Text(collation="C"), "postgresql"),
    "integer": BigInteger(),
    "real": Double(),
    "boolean": Boolean(),
}


def has_positions(table: Table) -> bool:
    return "chrom" in table.c and "position" in table.c


def gene_columns(table: Table) -> list[Column[Any]]:
    """The columns by which a gene is looked up. Per-read tables are too long for more indexes."""
    return [] if "read_id" in table.c else [table.c[name] for name in _GENE_COLUMNS if name in table.c]


@cache
def result_tables(kind: str) -> dict[str, Table]:
    return {declared.name: _define(kind, declared, MetaData()) for declared in load_kind(kind).tables}


def complete_metadata() -> MetaData:
    """Every table that the migrations must create."""
    metadata = MetaData(naming_convention=Base.metadata.naming_convention)
    for table in Base.metadata.tables.values():
        table.to_metadata(metadata)
    for kind in DECLARATIONS:
        for declared in load_kind(kind).tables:
            _define(kind, declared, metadata)
    return metadata


def _define(kind: str, declared: analysis.Table, metadata: MetaData) -> Table:
    name = f"{kind}_{declared.name}".replace("-", "_")
    table = Table(
        name,
        metadata,
        Column("result_id", Integer, primary_key=True),
        Column("row_number", BigInteger, primary_key=True),
        *(Column(column.name, _SQL_TYPES[column.type]) for column in declared.columns),
        postgresql_partition_by="LIST (result_id)",
        sqlite_with_rowid=False,
    )
    if has_positions(table):
        Index(f"{name}_by_position", *table.c["result_id", "chrom", "position", "row_number"])
    if "read_id" in table.c:
        # With the read first, PostgreSQL sorts by abbreviated keys, which halves the time of a load.
        Index(f"{name}_by_read", *table.c["read_id", "result_id", "row_number"])
    for column in gene_columns(table):
        is_named = column.is_not(None)
        keys = table.c[column.name, "result_id", "row_number"]
        Index(f"{name}_by_{column.name}", *keys, postgresql_where=is_named, sqlite_where=is_named)
    return table
