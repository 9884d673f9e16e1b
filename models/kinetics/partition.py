"""The first stage: spread each table's rows over partitions by read, so that a join fits in memory.

Reads, samples and (isoform, gene) pairs travel as 64-bit hashes. Among 100 million reads, the chance that any
two share one is 3 in 10,000.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from models.formats.detect import InputFile, is_gzipped
from models.formats.shards import group_by_size
from models.job import Job
from models.kinetics.kind import KineticsParameters, PulseParameters
from models.kinetics.read_tables import ASSIGNMENTS, LABELS, input_tables, read_rows

LARGEST_SCORE = 14.0
SCORE_STEP = 0.01
_ROWS_FILE = "rows.arrow"
_TEXT_BYTES_PER_PARTITION = 192 << 20
_BYTES_PER_SHARD = 16 << 20
_COMPRESSION_RATIO = 4

Folders = list[Path]


def plan_files(job: Job[PulseParameters]) -> list[dict[str, Any]]:
    """A small input is one shard."""
    files, partitions = [file for _, file in input_tables(job)], partition_count(job)
    shards = [list(range(len(files)))] if partitions == 1 else group_by_size(files, _BYTES_PER_SHARD)
    return [{"tables": numbers, "partitions": partitions} for numbers in shards]


def partition_count(job: Job[PulseParameters]) -> int:
    text_bytes = sum(
        file.path.stat().st_size
        * (_COMPRESSION_RATIO if file.format != "text" or is_gzipped(file.path) else 1)
        for _, file in input_tables(job)
    )
    return 1 + text_bytes // _TEXT_BYTES_PER_PARTITION


def partition_file(job: Job[PulseParameters], shard: dict[str, Any]) -> None:
    tables = input_tables(job)
    for number in shard["tables"]:
        column, file = tables[number]
        _partition(job, number, column, file, shard["partitions"])


def table_folders(job: Job[PulseParameters]) -> Folders:
    """In the order of `input_tables`. Each holds the rows, and a `digest` of them."""
    return [table for folder in job.shard_folders("reads") for table in sorted(folder.glob("table-*"))]


def digest(folder: Path) -> pl.DataFrame:
    """Per sample: a histogram of scores and lengths, or the features' ids, or nothing more."""
    return pl.read_parquet(folder / "digest.parquet")


def read_partition(
    folder: Path, partition: int, partitions: int, sample: str | None
) -> Iterator[pl.DataFrame]:
    with pa.OSFile(str(folder / _ROWS_FILE)) as source:
        reader = pa.ipc.open_file(source)
        for index in range(partition, reader.num_record_batches, partitions):
            rows = pl.DataFrame(reader.get_batch(index))
            yield rows if sample is None else rows.filter(pl.col("sample") == pl.Series([sample]).hash()[0])


def _partition(job: Job[PulseParameters], number: int, column: str, file: InputFile, partitions: int) -> None:
    folder = job.folder / f"table-{number:06}"
    folder.mkdir()
    hard_calls = isinstance(job.params, KineticsParameters) and job.params.method == "paper"
    summed, writer = None, None
    with ExitStack() as stack:
        for batch in read_rows(column, file):
            values, seen = _encode(column, batch, hard_calls)
            summed = seen if summed is None else pl.concat([summed, seen])
            summed = summed.group_by(pl.exclude("len")).agg(pl.col("len").sum())
            rows = values.with_columns(read=batch["read_id"].hash(), sample=batch["sample"].hash())
            places = (rows["read"] % partitions).to_numpy().astype(np.uint16)
            ordered = rows[np.argsort(places, kind="stable")].rechunk().to_arrow().to_batches()[0]
            writer = writer or stack.enter_context(pa.ipc.new_file(str(folder / _ROWS_FILE), ordered.schema))
            sizes = np.bincount(places, minlength=partitions)
            for end, size in zip(np.cumsum(sizes), sizes, strict=True):
                writer.write_batch(ordered.slice(end - size, size))
    assert summed is not None
    summed.write_parquet(folder / "digest.parquet")


def _encode(column: str, batch: pl.DataFrame, hard_calls: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The batch's values, and its part of the digest."""
    if column == LABELS:
        probability = pl.col("labeled").cast(pl.Float64) if hard_calls else pl.col("probability")
        score = (probability / (1 - probability)).log().clip(-LARGEST_SCORE, LARGEST_SCORE)
        values = batch.select(score=score.cast(pl.Float32), length=pl.col("length").cast(pl.Float32))
        keys = values.select(
            sample=batch["sample"],
            score=(pl.col("score") / SCORE_STEP).round() * SCORE_STEP,
            length=2 ** ((pl.col("length").clip(1, 1e6).log(2) * 8).floor() / 8),
        )
    elif column == ASSIGNMENTS:
        isoform, gene = pl.col("isoform_id"), pl.col("gene_id")
        # Ten bits are left free, because a set of features is keyed by their sum.
        feature = (isoform.hash(1) ^ gene.hash(2)) // 1024
        values = batch.select(feature=pl.when(isoform.is_not_null() | gene.is_not_null()).then(feature))
        keys = batch.select("sample", isoform, gene, values["feature"])
    else:
        values = batch.select(log_tail=pl.col("tail_length").log().cast(pl.Float32))
        keys = batch.select("sample")
    return values, keys.group_by(pl.all()).len()
