"""bases.parquet: each shard leaves plain Arrow batches, which are encoded once, when they are joined."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from models.jit import kernel
from models.signal.reads import ReadSignal

_PART = "bases.arrow"
_BATCH_ROWS = 1 << 18
_TEXTS, _INTEGERS, _REALS = (
    ["sample", "read_id", "chrom", "strand"],
    ["position", "start", "length"],
    ["mean", "sd"],
)
_TYPES = {
    **dict.fromkeys(_TEXTS, pa.dictionary(pa.int32(), pa.string())),
    **dict.fromkeys(_INTEGERS, pa.int32()),
    **dict.fromkeys(_REALS, pa.float32()),
}
_ORDER = ("sample", "read_id", "chrom", "position", "strand", "start", "length", "mean", "sd")
_SCHEMA = pa.schema([(name, _TYPES[name]) for name in _ORDER])


class BaseWriter:
    def __init__(self, folder: Path) -> None:
        options = pa.ipc.IpcWriteOptions(use_threads=False)
        self._writer = pa.ipc.new_stream(str(folder / _PART), _SCHEMA, options=options)
        self._texts: list[tuple[str, str, str | None, str]] = []
        self._counts: list[int] = []
        self._row_count = 0
        self._allocate(_BATCH_ROWS)

    def _allocate(self, rows: int) -> None:
        self._integers = np.empty((len(_INTEGERS), rows), np.int32)
        self._reals = np.empty((len(_REALS), rows), np.float32)

    def __enter__(self) -> "BaseWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        self._writer.close()

    def add(self, sample: str, read: ReadSignal) -> tuple[int, float]:
        """Returns the number of bases with signal, and their mean distance from the table."""
        if self._row_count + len(read.positions) > self._reals.shape[1]:
            self._flush()
            if len(read.positions) > self._reals.shape[1]:
                self._allocate(len(read.positions))
        count, residual = _append_measured(
            read.positions, read.start, read.length, read.mean, read.sd, read.expected,
            self._integers, self._reals, self._row_count,
        )  # fmt: skip
        self._texts.append((sample, read.read_id, read.chrom, read.strand))
        self._counts.append(count)
        self._row_count += count
        return count, residual

    def _flush(self) -> None:
        if not self._texts:
            return
        columns = dict(zip(_INTEGERS, self._integers[:, : self._row_count], strict=True))
        columns |= zip(_REALS, self._reals[:, : self._row_count], strict=True)
        if (unknown := columns["start"] < 0).any():
            columns["start"] = pa.array(columns["start"], mask=unknown)
        for name, values in zip(_TEXTS, zip(*self._texts, strict=True), strict=True):
            per_read = pa.array(values, pa.string()).dictionary_encode()
            indices = np.repeat(per_read.indices.to_numpy(), self._counts)
            columns[name] = pa.DictionaryArray.from_arrays(indices, per_read.dictionary, safe=False)
        self._writer.write_batch(pa.record_batch(columns, schema=_SCHEMA))
        self._texts, self._counts, self._row_count = [], [], 0


@kernel()
def _append_measured(
    positions: NDArray[np.int64],
    start: NDArray[np.int64],
    length: NDArray[np.int64],
    mean: NDArray[np.float32],
    sd: NDArray[np.float32],
    expected: NDArray[np.float32],
    integers: NDArray[np.int32],
    reals: NDArray[np.float32],
    first_row: int,
) -> tuple[int, float]:
    row, compared, distance = first_row, 0, 0.0
    for i in range(len(positions)):
        if length[i] > 0:
            integers[0, row], integers[1, row], integers[2, row] = positions[i] + 1, start[i], length[i]
            reals[0, row], reals[1, row] = mean[i], sd[i]
            row += 1
            if not np.isnan(expected[i]):
                compared, distance = compared + 1, distance + abs(mean[i] - expected[i])
    return row - first_row, distance / compared


def join_bases(folders: Sequence[Path], path: Path) -> int:
    """Returns the number of rows."""
    row_count = 0
    with pq.ParquetWriter(
        path,
        _SCHEMA,
        compression="lz4",
        use_dictionary=_TEXTS,
        column_encoding=dict.fromkeys(_INTEGERS, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        store_schema=False,  # so that readers see plain text where we hold dictionaries
    ) as writer:
        for folder in folders:
            with pa.OSFile(str(folder / _PART)) as stream:
                for batch in pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)):
                    writer.write_batch(batch)
                    row_count += len(batch)
    return row_count
