"""The stages of signal-align."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from models.formats.inputs import ReadShard
from models.job import Job
from models.signal.kind import BASES_FILE, READS, SignalAlignParameters
from models.signal.reads import ReadSignal, Status
from models.signal.shards import align_shard_reads, summarise_samples, with_totals
from models.signal.states import keep_measured

ALIGN_STAGE = "align signal"

_BASES_PART = "bases.arrow"
_BATCH_ROWS = 1 << 19
_NAMES = pa.dictionary(pa.int32(), pa.string())
_BASES_SCHEMA = pa.schema(
    {
        "sample": _NAMES, "read_id": _NAMES, "chrom": _NAMES, "position": pa.int64(), "strand": _NAMES,
        "start": pa.int32(), "length": pa.int32(), "mean": pa.float32(), "sd": pa.float32(),
    }
)  # fmt: skip
_TEXT_COLUMNS = ["sample", "read_id", "chrom", "strand"]


def align_shard(job: Job[SignalAlignParameters], shard: ReadShard) -> None:
    rows: dict[str, list[Any]] = {name: [] for name in READS.column_names}
    with ExitStack() as stack:
        bases = stack.enter_context(_BaseWriter(job.folder / _BASES_PART))
        events = None
        if job.params.writes_eventalign:
            from models.signal.export import EventWriter

            events = stack.enter_context(EventWriter(job))
        for sample, _, read in align_shard_reads(job, shard):
            count, residual = bases.add(sample, read) if read.status == Status.ALIGNED else (None, None)
            if events and count:
                events.add(read)
            signal = read.signal
            row = (
                sample, read.read_id, str(read.status), read.chrom, read.chrom and read.strand, count,
                read.used_moves if count else None, residual, signal and signal.shift, signal and signal.scale,
            )  # fmt: skip
            for column, value in zip(rows.values(), row, strict=True):
                column.append(value)
    job.write_rows(READS.name, rows)


class _BaseWriter:
    def __init__(self, path: Path) -> None:
        options = pa.ipc.IpcWriteOptions(use_threads=False)
        self._writer = pa.ipc.new_stream(str(path), _BASES_SCHEMA, options=options)
        self._names: list[tuple[str, str, str | None, str]] = []
        self._arrays: list[tuple[np.ndarray, ...]] = []
        self._row_count = 0

    def __enter__(self) -> "_BaseWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        self._writer.close()

    def add(self, sample: str, read: ReadSignal) -> tuple[int, float]:
        """Returns the number of bases with signal, and their mean distance from the table."""
        *arrays, residual = keep_measured(
            read.positions, read.start, read.length, read.mean, read.sd, read.expected
        )
        self._names.append((sample, read.read_id, read.chrom, read.strand))
        self._arrays.append(tuple(arrays))
        self._row_count += len(arrays[0])
        if self._row_count >= _BATCH_ROWS:
            self._flush()
        return len(arrays[0]), residual

    def _flush(self) -> None:
        if not self._names:
            return
        counts = [len(arrays[0]) for arrays in self._arrays]
        columns = {}
        for name, values in zip(_TEXT_COLUMNS, zip(*self._names, strict=True), strict=True):
            per_read = pa.array(values, pa.string()).dictionary_encode()
            indices = np.repeat(per_read.indices.to_numpy(), counts)
            columns[name] = pa.DictionaryArray.from_arrays(indices, per_read.dictionary, safe=False)
        positions, start, length, mean, sd = map(np.concatenate, zip(*self._arrays, strict=True))
        unknown = start < 0
        columns |= {"position": positions + 1, "length": length, "mean": mean, "sd": sd}
        columns["start"] = pa.array(start, mask=unknown if unknown.any() else None)
        self._writer.write_batch(pa.record_batch(columns, schema=_BASES_SCHEMA))
        self._names, self._arrays, self._row_count = [], [], 0


def merge(job: Job[SignalAlignParameters]) -> None:
    summary = with_totals(summarise_samples(job, ALIGN_STAGE))
    numbers = [name for name in _BASES_SCHEMA.names if name not in _TEXT_COLUMNS]
    row_count = 0
    # Without the Arrow schema, readers see plain text columns where we hold dictionaries.
    with pq.ParquetWriter(
        job.output_path(BASES_FILE),
        _BASES_SCHEMA,
        compression="lz4",
        use_dictionary=_TEXT_COLUMNS,
        column_encoding=dict.fromkeys(numbers[:3], "DELTA_BINARY_PACKED"),
        write_statistics=False,
        store_schema=False,
    ) as writer:
        for batch in _base_batches(job):
            writer.write_batch(batch)
            row_count += len(batch)
    if job.params.writes_eventalign:
        from models.signal.export import write_eventalign

        write_eventalign(job, job.shard_folders(ALIGN_STAGE))
    job.write_summary({**summary, "bases": row_count})


def _base_batches(job: Job[SignalAlignParameters]) -> Iterator[pa.RecordBatch]:
    for folder in job.shard_folders(ALIGN_STAGE):
        with pa.OSFile(str(folder / _BASES_PART)) as stream:
            yield from pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
