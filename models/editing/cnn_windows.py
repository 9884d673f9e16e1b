"""The network's input: current and dwell of the seven bases around a C or U of a read."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pysam
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.formats.bases import COMPLEMENT, C, N, T, encode
from models.formats.inputs import ReadShard, open_inputs
from models.formats.reference import Reference
from models.job import Job
from models.signal.declaration import SignalParameters
from models.signal.reads import ReadSignal, Status
from models.signal.shards import align_shard_reads

WIDTH = 7
MAX_TRAINING_WINDOWS = 300_000

# A base weighs most in the 5-mer that is centred one base after it, so that 5-mer is the window's middle.
_BEFORE = 2
_MIN_MEASURED = 5
_WINDOWS_PER_BASE = 0.45


class Windows(NamedTuple):
    """A row per read and site. `values` is [row, position, (pA, log of samples)], and `places` lie on the
    reference's axis. `reference` and `called` are base codes on the RNA's strand."""

    values: NDArray[np.float32]
    places: NDArray[np.int64]
    reverse: NDArray[np.bool_]
    reference: NDArray[np.uint8]
    called: NDArray[np.uint8]
    read_ids: NDArray[np.bytes_]

    def select(self, chosen: np.ndarray) -> "Windows":
        return Windows(*(array[chosen] for array in self))

    @classmethod
    def join(cls, parts: "list[Windows]") -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)


def window_path(folder: Path, sample_number: int, purpose: str) -> Path:
    return folder / f"{purpose}-{sample_number}.npz"


def collect_windows(job: Job[SignalParameters], shard: ReadShard) -> None:
    """Correctly called Cs and Us are for training, and U calls at a reference C for scoring."""
    inputs, rng = open_inputs(job), np.random.default_rng([job.params.seed, *shard[0]])
    numbers = {sample.name: number for number, sample in enumerate(job.samples)}
    bases = {name: sum(bam.aligned_bases for bam in inputs.bams(name)) for name in numbers}
    parts: dict[tuple[int, str], list[Windows]] = defaultdict(list)
    for name, _, read in align_shard_reads(job, shard):
        if read.status == Status.ALIGNED and len(read.positions) >= WIDTH:
            windows = read_windows(read, inputs.reference)
            drawn = rng.random(len(windows.places)) < MAX_TRAINING_WINDOWS / (_WINDOWS_PER_BASE * bases[name])
            parts[numbers[name], "training"].append(
                windows.select(drawn & (windows.called == windows.reference))
            )
            parts[numbers[name], "scoring"].append(
                windows.select((windows.reference == C) & (windows.called == T))
            )
    for (number, purpose), found in parts.items():
        np.savez(window_path(job.folder, number, purpose), **Windows.join(found)._asdict())


def read_windows(read: ReadSignal, reference: Reference) -> Windows:
    """At every reference C and U. A base that the aligner skipped takes its neighbours' current."""
    assert read.chrom
    record, positions = read.record, read.positions
    measured = (read.length > 0) & np.isfinite(read.mean)
    indices = np.arange(len(positions))
    current = np.interp(indices, indices[measured], read.mean[measured]) if measured.any() else read.mean
    values = np.column_stack([current, np.log1p(read.length)]).astype(np.float32)

    first = record.reference_start
    bases = reference.codes(read.chrom, first, record.reference_end)[positions - first]
    called = _called_bases(record, positions, bases)
    if record.is_reverse:
        bases, called = COMPLEMENT[bases], COMPLEMENT[called]
    starts = np.flatnonzero(sliding_window_view(measured, WIDTH).sum(1) >= _MIN_MEASURED)
    starts = starts[np.isin(bases[starts + _BEFORE], (C, T))]
    sites = starts + _BEFORE
    return Windows(
        values[starts[:, None] + np.arange(WIDTH)],
        reference.origins[reference.index_of[read.chrom]] + positions[sites],
        np.full(len(sites), record.is_reverse),
        bases[sites],
        called[sites],
        np.full(len(sites), read.read_id.encode()),
    )


def _called_bases(
    record: pysam.AlignedSegment, positions: NDArray[np.int64], bases: NDArray[np.uint8]
) -> NDArray[np.uint8]:
    """What the alignment shows at each position, where the reference has `bases`. A deletion is N."""
    operations, lengths = np.array(record.cigartuples).T
    aligned = np.isin(operations, (pysam.CMATCH, pysam.CEQUAL, pysam.CDIFF))
    on_reference = lengths * (aligned | (operations == pysam.CDEL) | (operations == pysam.CREF_SKIP))
    on_query = lengths * (aligned | (operations == pysam.CINS) | (operations == pysam.CSOFT_CLIP))
    reference_ends = record.reference_start + on_reference.cumsum()
    operation = reference_ends.searchsorted(positions, "right")
    query = np.where(
        aligned[operation], on_query.cumsum()[operation] - reference_ends[operation] + positions, 0
    )
    sequence = str(record.query_sequence)
    same = np.frombuffer(sequence.encode(), np.uint8)[query] == ord("=")
    return np.where(aligned[operation], np.where(same, bases, encode(sequence)[query]), N).astype(np.uint8)
