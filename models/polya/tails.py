"""Find the poly(A) tail in a read's scaled current: the flat, high stretch right after the DNA adapter."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel
from models.signal.chemistry import Chemistry
from models.signal.layout import TRUE_GAP_BASES
from models.signal.reads import ReadSignal

# nanopolish and tailfindr both take this off the flat stretch, and lengths should compare with theirs.
EDGE_NT = 5.0

# Dwells are skewed, so this quantile of short runs' dwells equals single bases' median, to 5% in nine sets.
_RUN_BASES, _RUN_QUANTILE = 4, 0.3
_DWELL_BINS = 2048

_BLOCK = 5
# Levels and spreads of block means, in SDs of the level table from its mean.
_ADAPTER_LEVEL, _ADAPTER_SPREAD = -1.1, 0.55
_TAIL_LEVEL = 0.85
_LOOSE_TAIL_SPREAD, _TAIL_SPREAD = 0.25, 0.16
# A block that does not fit costs no more than this, so a spike or a stray base does not end the tail.
_MAX_LOSS = 3.0
# The log odds of a whole adapter, and the least that counts as one.
_FULL_ADAPTER_EVIDENCE, _MIN_ADAPTER_EVIDENCE = 400.0, 120.0
_MAX_TAIL_S = 30
_MIN_TAIL_NT = 5.0  # a transcript's own end can look like a shorter one
_MAX_BASES_TO_ALIGNMENT = 1000
_STRAY_BASES = 25


@dataclass(frozen=True)
class Tail:
    status: str
    length_nt: float | None = None
    start: int | None = None
    end: int | None = None
    bases_per_s: float | None = None


def measure_tail(read: ReadSignal, chemistry: Chemistry) -> Tail:
    assert read.signal
    signal, dwell = read.signal, _typical_dwell(read.start, read.positions)
    # An alignment's last bases can stray into the tail or the adapter.
    aligned_from = int(read.start[-min(_STRAY_BASES, len(read.start))])
    end = min(int(read.start[0]), aligned_from + int(_MAX_TAIL_S * read.sample_rate_hz))
    first_block, end_block = _find_tail(
        signal.raw[signal.first : end],
        signal.scale / chemistry.level_sd_pa,
        (signal.shift - chemistry.level_mean_pa) / chemistry.level_sd_pa,
        (aligned_from - signal.first) // _BLOCK,
    )
    speed = read.sample_rate_hz / dwell
    start, end = signal.first + first_block * _BLOCK, signal.first + end_block * _BLOCK
    if first_block < 0:
        return Tail("no_adapter", bases_per_s=speed)
    if end - start < (_MIN_TAIL_NT + EDGE_NT) * dwell:
        return Tail("no_tail", bases_per_s=speed)
    if aligned_from - end > _MAX_BASES_TO_ALIGNMENT * dwell:
        return Tail("far_from_alignment", None, start, end, speed)
    return Tail("pass", (end - start) / dwell - EDGE_NT, start, end, speed)


@kernel()
def _typical_dwell(starts: NDArray[np.int64], positions: NDArray[np.int64]) -> float:
    """The median samples per base. Pauses pull the mean, and a tail has few of them.

    Single bases' dwells move by a tenth with the way they were aligned, and those of short runs do not.
    """
    counts = np.zeros(_DWELL_BINS, np.int64)
    for i in range(len(starts) - _RUN_BASES):
        bases = abs(positions[i + _RUN_BASES] - positions[i])
        if 0 < bases < TRUE_GAP_BASES:
            counts[min((starts[i] - starts[i + _RUN_BASES]) * _RUN_BASES // bases, _DWELL_BINS - 1)] += 1
    remaining = counts.sum() * _RUN_QUANTILE
    for samples in range(1, _DWELL_BINS):
        remaining -= counts[samples] + (counts[0] if samples == 1 else 0)
        if remaining <= 0:
            break
    return samples / _RUN_BASES


@kernel(fastmath=True)
def _find_tail(raw: NDArray[np.int16], scale: float, shift: float, latest_start: int) -> tuple[int, int]:
    """The tail's first and end block, or -1 without an adapter. A second search uses the tail's level."""
    blocks = np.empty(len(raw) // _BLOCK, np.float64)
    for block in range(len(blocks)):
        total = 0
        for i in range(_BLOCK):
            total += raw[np.uint64(block * _BLOCK + i)]
        blocks[block] = total * (scale / _BLOCK) + shift
    first, end = _best_path(blocks, _TAIL_LEVEL, _LOOSE_TAIL_SPREAD, latest_start)
    if first == end:
        return first, end
    level = _TAIL_LEVEL
    for reach in (3 * _LOOSE_TAIL_SPREAD, _LOOSE_TAIL_SPREAD):
        total_level, count = level, 1
        for block in range(first, end):
            if abs(blocks[block] - level) < reach:
                total_level, count = total_level + blocks[block], count + 1
        level = total_level / count
    return _best_path(blocks, level, _TAIL_SPREAD, latest_start)


@kernel(fastmath=True)
def _best_path(
    blocks: NDArray[np.float64], level: float, spread: float, latest_start: int
) -> tuple[int, int]:
    """The best adjoining pair of adapter and tail, by their log odds against the transcript's levels.

    Pairs rank by a product of the two, as either alone is common: the stall before the adapter is as flat
    as a tail, and a pause in the transcript can be as low as an adapter.
    """
    adapter = tail = adapter_before_tail = best = 0.0
    tail_start, found = -1, (-1, -1)
    adapter_height, tail_height = -np.log(_ADAPTER_SPREAD), -np.log(spread)
    for block in range(len(blocks)):
        if block <= latest_start and adapter >= max(_MIN_ADAPTER_EVIDENCE, adapter_before_tail + tail):
            adapter_before_tail, tail, tail_start = adapter, 0.0, block
            if found[0] < 0:
                found = (block, block)
        if block > latest_start and tail < -_FULL_ADAPTER_EVIDENCE:
            break  # deep in the transcript
        value = blocks[block]
        background = 0.5 * min(value * value, 4.0)
        misfit = 0.5 * ((value - _ADAPTER_LEVEL) / _ADAPTER_SPREAD) ** 2
        adapter = min(
            max(adapter + max(background + adapter_height - misfit, -_MAX_LOSS), 0.0), _FULL_ADAPTER_EVIDENCE
        )
        tail += max(background + tail_height - 0.5 * ((value - level) / spread) ** 2, -_MAX_LOSS)
        if adapter_before_tail**2 * tail > best:
            best, found = adapter_before_tail**2 * tail, (tail_start, block + 1)
    return found
