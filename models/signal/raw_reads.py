"""Raw reads by themselves, for methods that need no alignment."""

import math
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from models.analysis import Parameters
from models.formats.raw import DAMAGE, Container, OverlongRead, RawRead
from models.job import Job
from models.samples import Sample
from models.signal.index import parts_of
from models.signal.reads import Status

RawShard = list[list[int]]  # for each piece: the sample's part, its file, and the first and end row


def read_raw(container: Container, row: int, read_id: str) -> RawRead | Status:
    try:
        raw = container.read(row, read_id)
    except OverlongRead:
        return Status.TOO_LONG
    except DAMAGE:
        return Status.DAMAGED_SIGNAL
    is_calibrated = 1e-4 < raw.scale < 1e2 and 0 < raw.sample_rate_hz < 1e6 and math.isfinite(raw.offset)
    return raw if is_calibrated else Status.DAMAGED_SIGNAL


def plan_raw_reads(job: Job[Parameters], sample: Sample, reads_per_shard: int) -> list[RawShard]:
    """Shards that hold every read of the sample's files once."""
    shards: list[RawShard] = []
    room = 0
    for index, part in enumerate(parts_of(job, sample)):
        for file, count in enumerate(np.bincount(np.load(part.path("places.npy"))[:, 0]).tolist()):
            first = 0
            while first < count:
                if not room:
                    shards.append([])
                    room = reads_per_shard
                end = min(count, first + room)
                shards[-1].append([index, file, first, end])
                room, first = room - (end - first), end
    return shards


def raw_reads(
    job: Job[Parameters], sample: Sample, shard: RawShard
) -> Iterator[tuple[str, RawRead | Status]]:
    parts = parts_of(job, sample)
    for index, file, first, end in shard:
        with closing(parts[index].open(file)) as container:
            for row, read_id in enumerate(container.read_ids()[first:end], first):
                yield read_id, read_raw(container, row, read_id)
