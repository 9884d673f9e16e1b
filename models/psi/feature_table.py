"""Users' tables of per-read features."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.tables import UserTable, column_key, read_table

_READ_ID = ("read_id", "read_name", "read", "read_index")
# A classifier would learn these numbers as readily as any feature.
_NOT_FEATURES = {
    *_READ_ID, "sample", "site", "chrom", "contig", "position", "pos", "strand", "condition", "replicate",
    "batch", "index", "label", "is_psi", "column_1", "unnamed:_0",
}  # fmt: skip
_NUMBER_LIKE = r"^[-+−]?[\d.,' ]*\d[\d.,]*([eE][-+]?\d+)?\s*%?$"


def read_feature_table(file: InputFile) -> UserTable:
    return read_table(file, expect=[_READ_ID])


def read_ids(table: UserTable) -> pl.Series:
    return table.text(*_READ_ID, complete=True)


def labels_of(table: UserTable, column: str) -> pl.Series | None:
    """The optional columns sample and site."""
    if not table.find(column) or table.text(column).null_count() == len(table):
        return None
    return table.text(column, complete=True)


def feature_names(table: UserTable) -> list[str]:
    """The columns that are mostly numbers. A stray word in one is an error when it is read."""
    names = [
        name for name in table.columns if column_key(name) not in _NOT_FEATURES and _is_numeric(table, name)
    ]
    if not names:
        raise InputError(f"{table.name} has no numeric column besides read_id; add the reads' features.")
    return names


def feature_matrix(table: UserTable, names: Sequence[str]) -> np.ndarray:
    """Missing values are NaN, and so are infinite ones, such as the log of an absent dwell."""
    features = pl.DataFrame({name: table.numbers(name).cast(pl.Float32) for name in names}).to_numpy()
    return np.where(np.isfinite(features), features, np.float32("nan"))


def _is_numeric(table: UserTable, name: str) -> bool:
    cells = table.cells[name]
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    try:
        table.numbers(name)
    except InputError:
        return 2 * int(cells.str.contains(_NUMBER_LIKE).sum()) > len(cells) - cells.null_count()
    return True
