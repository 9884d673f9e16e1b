"""Measured reads on disk, so that training holds only a batch of them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

VALUES_FILE = "values.f16"
_STORED = np.dtype(np.float16)
_BASES_PER_BATCH = 16_000


def append_values(stream: BinaryIO, values: np.ndarray) -> tuple[int, int]:
    """Returns where they lie: their offset in bytes, and their number."""
    offset = stream.tell()
    stream.write(values.clip(-6e4, 6e4).astype(_STORED).tobytes())
    return offset, values.size


@dataclass(frozen=True)
class ReadStore:
    """The arrays have an entry for each read."""

    folders: Sequence[Path]
    shards: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    lengths: np.ndarray

    def load(self, rows: np.ndarray) -> list[np.ndarray]:
        # A mapped file would count towards the process's memory.
        shards, values = self.shards[rows], [np.empty(0, _STORED)] * len(rows)
        for shard in np.unique(shards):
            with (self.folders[shard] / VALUES_FILE).open("rb", buffering=0) as stream:
                for place in np.flatnonzero(shards == shard).tolist():
                    size, offset = self.sizes[rows[place]] * _STORED.itemsize, self.offsets[rows[place]]
                    values[place] = np.frombuffer(os.pread(stream.fileno(), size, offset), _STORED)
        return values

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        batch_numbers = np.cumsum(self.lengths[rows]) // _BASES_PER_BATCH
        yield from np.split(rows, np.flatnonzero(np.diff(batch_numbers)) + 1)


@dataclass(frozen=True)
class Lesson:
    """What one model is to learn. `labels` and `weights` go with `rows`; `layer` blinds it to the others."""

    store: ReadStore
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    target: int
    layer: str | None
    uses_trace: bool
    epochs: int
    device: str


class Scorer(Protocol):
    def score(self, reads: Sequence[np.ndarray]) -> np.ndarray: ...


class Trained(Scorer, Protocol):
    def arrays(self) -> dict[str, np.ndarray]: ...
