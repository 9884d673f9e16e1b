"""The arrays that go into the recurrence and come out of it. Kernels, as numpy's calls would cost more."""

import numpy as np
from numpy.typing import NDArray

from models.formats.bases import Codes, N
from models.jit import kernel
from models.signal.recurrence import (
    ANCHOR_MEAN,
    ANCHORS,
    BASE_COST,
    FOUND,
    LEVEL,
    MEAN,
    PRECISION,
    SD,
    Floats,
    Offsets,
)

_BEYOND_THE_END_COST = 1e4
_KNOWN_LEVEL = 3

Times = NDArray[np.int64]


@kernel()
def build_states(
    codes: Codes, lookup: Floats, k: int, centre: int, width: int, background_costs: tuple[float, float]
) -> tuple[Floats, Floats]:
    """A state for each base between two background states, padded for the band; and each known level."""
    count = len(codes)
    states = np.zeros((3, count + 2 + width), np.float32)
    expected = np.empty(count, np.float32)
    kmer, top = len(lookup) - 1, len(lookup) // (N + 1)
    for newest in range(count + k - 1 - centre):
        kmer -= top * (codes[newest - k] if newest >= k else N)
        kmer = kmer * (N + 1) + (codes[newest] if newest < count else N)
        base = newest - (k - 1 - centre)
        if base >= 0:
            for row in (LEVEL, PRECISION, BASE_COST):
                states[row, base + 1] = lookup[kmer, row]
            expected[base] = lookup[kmer, _KNOWN_LEVEL]
    states[BASE_COST, 0], states[BASE_COST, count + 1] = background_costs
    for state in range(count + 2, states.shape[1]):
        states[BASE_COST, state] = _BEYOND_THE_END_COST
    return states, expected


@kernel()
def called_times(steps: NDArray[np.uint8], first_sample: int, stride: int, end: int) -> Times:
    """The samples between called bases, 5' to 3', so falling in time."""
    count = 0
    for row in range(len(steps)):
        count += steps[row]
    times = np.empty(count + 1, np.int64)
    for row in range(len(steps)):
        times[count] = first_sample + row * stride
        for extra in range(1, steps[row]):
            times[count - extra] = min(end, first_sample + row * stride + extra * stride // steps[row])
        count -= steps[row]
    times[0] = end
    return times


@kernel()
def anchor_times(times: Times, called_index: NDArray[np.int32], lag_bases: float) -> Times:
    """The same for a layout's k-mers. `lag_bases` need not be whole."""
    anchors = np.empty(len(called_index) + 1, np.int64)
    for i in range(len(anchors)):
        index = called_index[i] if i < len(called_index) else called_index[i - 1] + 1
        place = min(max(index - lag_bases, 0.0), len(times) - 1.0)
        below = min(int(place), len(times) - 2)
        anchors[i] = times[below] + int((place - below) * (times[below + 1] - times[below]))
    return anchors


@kernel()
def collect(
    positions: NDArray[np.int64],
    states: Floats,
    bounds: Offsets,
    bases: Floats,
    expected: Floats,
    end: int,
    used_moves: bool,
) -> tuple[NDArray[np.int64], Floats]:
    """The arrays of a `ReadSignal`, at the reference's bases: five of integers and five of levels."""
    count = 0
    for i in range(len(positions)):
        count += positions[i] >= 0
    integers, levels = np.empty((5, count), np.int64), np.empty((5, count), np.float32)
    row = 0
    for i in range(len(positions)):
        if positions[i] >= 0:
            length = bounds[FOUND, i + 2] - bounds[FOUND, i + 1]
            move_length = bounds[ANCHORS, i + 2] - bounds[ANCHORS, i + 1] if used_moves else 0
            integers[0, row] = positions[i]
            integers[1, row], integers[2, row] = end - bounds[FOUND, i + 2], length
            integers[3, row], integers[4, row] = end - bounds[ANCHORS, i + 2], move_length
            levels[0, row] = bases[MEAN, i + 1] if length else np.nan
            levels[1, row] = bases[SD, i + 1] if length else np.nan
            levels[2, row] = bases[ANCHOR_MEAN, i + 1] if move_length else np.nan
            levels[3, row], levels[4, row] = expected[i], np.sqrt(0.5 / states[PRECISION, i + 1])
            row += 1
    return integers, levels


@kernel()
def worst_stretch(lengths: Times, stretch: int) -> float:
    """The lowest share of bases with signal among any `stretch` in a row; 1 for a shorter read."""
    missing = most = 0
    for i in range(len(lengths)):
        missing += lengths[i] == 0
        if i >= stretch:
            missing -= lengths[i - stretch] == 0
            most = max(most, missing)
    return 1 - most / stretch
