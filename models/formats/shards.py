"""Shards of about equal work: of files, or of the stretches that reads cover on the reference's one axis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.formats.detect import InputFile

Positions = NDArray[np.int64]

# A cut moves to a gap between reads if that shifts less than this share of a shard's work.
_MAX_SHIFTED_WORK = 0.3
# Reads that cross a cut are read on both sides, so narrower shards would mostly repeat each other.
_MIN_SHARD_WIDTH = 100


def group_by_size(files: Sequence[InputFile], bytes_per_shard: int = 500 << 20) -> list[list[int]]:
    """Shards that list the numbers of their files."""
    shards: list[list[int]] = []
    size = bytes_per_shard
    for number, file in enumerate(files):
        if size >= bytes_per_shard:
            shards.append([])
            size = 0
        shards[-1].append(number)
        size += file.path.stat().st_size
    return shards


def merge_intervals(starts: Positions, ends: Positions) -> tuple[Positions, Positions]:
    """The union, as sorted intervals that neither overlap nor touch."""
    if not len(starts):
        return starts, ends
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    opens = np.append(True, starts[1:] > reach[:-1])
    return starts[opens], reach[np.append(opens[1:], True)]


def cut_by_work(
    starts: Positions, ends: Positions, bases: Positions, bases_per_shard: int, span_per_shard: int
) -> list[int]:
    """The shards' borders, the outer two included. An interval's bases are spread evenly over it."""
    island_starts, island_ends = merge_intervals(starts, ends)
    density = bases / (ends - starts) / bases_per_shard
    span_density = np.full(len(island_starts), 1 / span_per_shard)
    points, which = np.unique(np.concatenate([starts, ends, island_starts, island_ends]), return_inverse=True)
    steps = np.bincount(which, np.concatenate([density, -density, span_density, -span_density]))
    work = np.append(0, np.cumsum(np.maximum(np.cumsum(steps)[:-1], 0) * np.diff(points)))
    count = max(int(np.ceil(work[-1])), 1)
    work_at_gaps = np.interp(island_ends, points, work)
    borders = [int(points[0])]
    for target in np.arange(1, count) * work[-1] / count:
        after = int(work_at_gaps.searchsorted(target))
        gap = min((max(after - 1, 0), after), key=lambda gap: abs(work_at_gaps[gap] - target))
        if abs(work_at_gaps[gap] - target) <= _MAX_SHIFTED_WORK * work[-1] / count:
            cut = int(island_ends[gap])
        else:
            cut = int(np.interp(target, work, points))
        if borders[-1] + _MIN_SHARD_WIDTH <= cut <= points[-1] - _MIN_SHARD_WIDTH:
            borders.append(cut)
    return [*borders, int(points[-1])]
