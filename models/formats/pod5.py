"""POD5 files, read through their Arrow tables: the library's object per read costs more than decoding."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pod5
import pyarrow as pa
from numpy.typing import NDArray
from pod5.api_utils import Pod5ApiException

from models.formats.detect import InputFile, damaged
from models.formats.raw import KEY_TYPE, Container, RawRead, RunFacts, check_length


def _view(array: pa.Array, dtype: np.dtype | type) -> NDArray:
    # Array.to_numpy would import pandas wherever that is installed.
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


@dataclass(frozen=True)
class _ReadBatch:
    first_row: int
    chunk_bounds: NDArray[np.int32]
    chunks: NDArray[np.uint64]
    offsets: NDArray[np.float32]
    scales: NDArray[np.float32]
    run_numbers: NDArray[np.int16]
    run_ids: list[str]


@dataclass(frozen=True)
class _SignalBatch:
    number: int
    bounds: NDArray[np.int64]
    values: NDArray
    sample_counts: NDArray[np.uint32]


class Pod5File(Container):
    def __init__(self, file: InputFile, sidecar: Path | None = None) -> None:
        try:
            self._reader = pod5.Reader(file.path)
        except Pod5ApiException as error:
            raise damaged(file.name) from error
        self._runs = self._reader.run_info_table.read_all()
        self._sample_rates_hz = dict(
            zip(self._runs["acquisition_id"].to_pylist(), self._runs["sample_rate"].to_pylist(), strict=True)
        )
        self._batch_ends = [0]
        self._reads: _ReadBatch | None = None
        self._signal: _SignalBatch | None = None

    def run_facts(self) -> list[RunFacts]:
        facts = []
        for run in self._runs.to_pylist():
            named = {name: run[name] for name in ("sequencing_kit", "flow_cell_product_code") if run[name]}
            tags = {**dict(run["tracking_id"]), **dict(run["context_tags"]), **named}
            facts.append(RunFacts.from_tags(tags, run["sample_rate"]))
        return facts

    def read_ids(self) -> list[str]:
        return list(self._reader.read_ids)

    def read_keys(self) -> NDArray[np.bytes_]:
        table = self._reader.read_table
        keys = [_view(table.get_batch(n)["read_id"], KEY_TYPE) for n in range(table.num_record_batches)]
        return np.concatenate([np.empty(0, KEY_TYPE), *keys])

    def read(self, row: int, read_id: str) -> RawRead:
        reads = self._batch_of(row)
        row -= reads.first_row
        chunks = [
            self._chunk(chunk)
            for chunk in reads.chunks[reads.chunk_bounds[row] : reads.chunk_bounds[row + 1]].tolist()
        ]
        sample_count = sum(count for _, count in chunks)
        check_length(sample_count)
        samples = np.empty(sample_count, np.int16)
        first = 0
        for stored, count in chunks:
            if stored.dtype == np.uint8 and len(stored):
                pod5.vbz_decompress_signal_into(stored, samples[first : first + count])
            else:
                samples[first : first + count] = stored
            first += count
        run_id = reads.run_ids[reads.run_numbers[row]]
        return RawRead(
            samples,
            float(reads.offsets[row]),
            float(reads.scales[row]),
            self._sample_rates_hz[run_id],
            run_id,
        )

    def _batch_of(self, row: int) -> _ReadBatch:
        if self._reads and 0 <= row - self._reads.first_row < len(self._reads.scales):
            return self._reads
        table = self._reader.read_table
        while self._batch_ends[-1] <= row:
            self._batch_ends.append(
                self._batch_ends[-1] + table.get_batch(len(self._batch_ends) - 1).num_rows
            )
        number = int(np.searchsorted(self._batch_ends, row, side="right")) - 1
        batch = table.get_batch(number)
        self._reads = _ReadBatch(
            self._batch_ends[number],
            _view(batch["signal"].offsets, np.int32),
            _view(batch["signal"].values, np.uint64),
            _view(batch["calibration_offset"], np.float32),
            _view(batch["calibration_scale"], np.float32),
            _view(batch["run_info"].indices, np.int16),
            batch["run_info"].dictionary.to_pylist(),
        )
        return self._reads

    def _chunk(self, chunk: int) -> tuple[NDArray, int]:
        """Its stored values, which are bytes of VBZ or plain samples, and its number of samples."""
        number, row = divmod(chunk, self._reader.signal_batch_row_count)
        if not self._signal or self._signal.number != number:
            batch = self._reader.signal_table.get_batch(number)
            column = batch["signal"]
            _, bounds, *_, values = column.buffers()
            self._signal = _SignalBatch(
                number,
                np.frombuffer(bounds, np.int64, len(column) + 1),
                np.frombuffer(values, np.uint8 if self._reader.is_vbz_compressed else np.int16),
                _view(batch["samples"], np.uint32),
            )
        signal = self._signal
        return signal.values[signal.bounds[row] : signal.bounds[row + 1]], int(signal.sample_counts[row])

    def close(self) -> None:
        # These point into the file's memory map.
        self._reads = self._signal = self._runs = None
        self._reader.close()
