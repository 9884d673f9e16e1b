"""Rows on disk between stages, sorted by a number so that a later shard reads only its own range."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

_ROWS_PER_GROUP = 8192
_ROWS_PER_FILE = 500_000


def write_sorted(rows: pl.DataFrame, key: str, path: Path) -> None:
    ordered = rows.sort(key, maintain_order=True)
    ordered.write_parquet(path, compression="lz4", row_group_size=_ROWS_PER_GROUP)


def scan_range(paths: Iterable[Path], key: str, start: int, end: int) -> pl.LazyFrame:
    return pl.scan_parquet(list(paths), glob=False).filter(pl.col(key) >= start, pl.col(key) < end)


def rebatched(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Few, large batches, since every later shard opens every file."""
    held: list[pl.DataFrame] = []
    rows = 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= _ROWS_PER_FILE:
            joined, held, rows = pl.concat(held), [], 0
            yield joined
    if rows:
        yield pl.concat(held)


def cut_ranges(sizes: np.ndarray, per_range: int) -> list[list[int]]:
    """Half-open ranges of the indices of `sizes`, each of about `per_range` in all."""
    starts = np.unique((np.cumsum(sizes) - sizes) // per_range, return_index=True)[1].tolist()
    return [[start, end] for start, end in zip(starts, [*starts[1:], len(sizes)], strict=False)]
