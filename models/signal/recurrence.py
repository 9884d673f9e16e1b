"""Alignment of one read's current to a row of expected levels: the one source for CPU and CUDA.

A read is worked on by a team of lanes: one lane on the CPU, where the compiler vectorises the loops, and a
warp on a GPU, where `models.signal.cuda` swaps the three team functions. So nothing here allocates, shared
loops stride by `lane_count()`, serial writes belong to lane 0, and every lane repeats a reduction.

Offsets count samples backwards from the end of the given signal, which for RNA runs 5' to 3'. Costs are
negative log likelihoods.
"""

import math
from collections.abc import Callable
from typing import SupportsFloat

import numpy as np
from numpy import uint8
from numpy import uint64 as at  # an unsigned index needs no wrap-around, which would stop vectorisation
from numpy.typing import NDArray

from models.jit import kernel

f32: Callable[[SupportsFloat], float] = np.float32  # type: ignore[assignment]
Floats = NDArray[np.float32]
Offsets = NDArray[np.int32]
Steps = NDArray[np.uint8]

WARP = 32

# An event ends where the t statistic of two adjacent windows peaks. That gives about three events a base.
WINDOW = 8
PEAK_RADIUS = 3
MIN_EVENT_SAMPLES = PEAK_RADIUS + 1
MIN_PEAK = 4.0

STAY_COST = 0.1
STEP_COST = 1.2
SKIP_COST = 4.4
LONGEST_STEP = 2
FREE_STARTS = 3
UNREACHED_BASE_COST = 2.5
# A modified base lies far from its level, so beyond about three SD the cost grows only linearly.
OUTLIER_COST = 4.0
OUTLIER_COST_PER_PA = 0.3
HALF_TRUSTED_SAMPLES = 2.0
MAX_PULL_BASES = 6.0
MAX_CLARITY = 6.0
SCALING_TOLERANCE_PA = 15.0
# Without anchors, the part of the signal that is safely past the adapter and the tail.
TRANSCRIPT_SHARE = 0.65
IMPOSSIBLE = 1e30

# The entries of `settings`. PULL scales the cost per event and base of straying from the anchors. NOISE_COST
# caps the misfit of an event that stays. A FIXED_SCALE above 0 replaces the first guess of pA per raw unit.
# Each of the ROUNDS after the first follows the path before it, with a better scale.
WIDTH, IS_GUIDED, PULL, NOISE_FLOOR, FIXED_SCALE, NOISE_COST, ROUNDS = range(7)
# The rows of the arrays `states`, `bases` and `bounds`, and the entries of `fit`.
LEVEL, PRECISION, BASE_COST = range(3)
MEAN, SD, ANCHOR_MEAN = range(3)
FOUND, ANCHORS = range(2)
SHIFT, SCALE, ANCHOR_CORRELATION = range(3)
# The rows of the scratch arrays `work` and `edges`.
CURRENT, SCORES, PEAKS = range(3)
EVENT_MEAN = SCORES
EVENT_START, BAND_START = range(2)

_FAST = {"contract", "reassoc", "nsz", "arcp", "nnan"}
_PART = {"fastmath": _FAST, "cache": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


@kernel(inline="always")
def lane() -> int:
    return 0


@kernel(inline="always")
def lane_count() -> int:
    return 1


@kernel(inline="always")
def wait_for_lanes() -> None:
    return


@kernel(**_PART)
def find_events(
    samples: NDArray[np.int16], origin: float, noise_floor: float, work: Floats, edges: Offsets
) -> int:
    count = len(samples)
    current, scores, peaks = work[CURRENT], work[SCORES], work[PEAKS]
    for i in range(lane(), count, lane_count()):
        current[at(i)] = f32(samples[at(count - 1 - i)]) - origin
    wait_for_lanes()
    for i in range(lane(), count - 2 * WINDOW, lane_count()):
        before = after = squares = f32(0)
        for k in range(WINDOW):
            left, right = current[at(i + k)], current[at(i + k + WINDOW)]
            before += left
            after += right
            squares += left * left + right * right
        spread = max(squares - (before * before + after * after) * f32(1 / WINDOW), f32(0))
        scores[at(i)] = (after - before) * (after - before) / (spread + noise_floor)
    wait_for_lanes()
    candidates = count - 2 * WINDOW - 2 * PEAK_RADIUS
    for i in range(lane(), candidates, lane_count()):
        score = scores[at(i + PEAK_RADIUS)]
        is_peak = score > f32(MIN_PEAK)
        for k in range(PEAK_RADIUS):
            is_peak &= (score > scores[at(i + k)]) & (score >= scores[at(i + k + PEAK_RADIUS + 1)])
        peaks[at(i)] = f32(1) if is_peak else f32(0)
    wait_for_lanes()
    starts = edges[EVENT_START]
    if lane() == 0:
        starts[0] = 0
        found = 1
        for i in range(candidates):  # without a branch, which would be mispredicted at every event
            starts[at(found)] = i + WINDOW + PEAK_RADIUS
            found += 1 if peaks[at(i)] > 0 else 0
        starts[found] = count
        starts[len(starts) - 1] = found
    wait_for_lanes()
    event_count = int(starts[len(starts) - 1])
    average(current, starts[: event_count + 1], work[EVENT_MEAN], work[PEAKS])
    return event_count


@kernel(**_PART)
def average(current: Floats, bounds: Offsets, means: Floats, sds: Floats) -> None:
    for part in range(lane(), len(bounds) - 1, lane_count()):
        first, end = bounds[at(part)], bounds[at(part + 1)]
        total = squares = f32(0)
        for i in range(first, end):
            total += current[at(i)]
            squares += current[at(i)] * current[at(i)]
        count = f32(max(1, end - first))
        means[at(part)] = total / count
        sds[at(part)] = math.sqrt(max(f32(0), squares - total * total / count) / max(f32(1), count - f32(1)))
    wait_for_lanes()


@kernel(**_PART)
def guess_scale(event_means: Floats, levels: Floats, settings: Floats) -> tuple[float, float]:
    """The shift and scale that give the events the mean and SD of `levels`."""
    mean, sd = moments(event_means, f32(2) * math.sqrt(settings[NOISE_FLOOR]))
    level_mean, level_sd = moments(levels, f32(1))
    scale = settings[FIXED_SCALE] if settings[FIXED_SCALE] > 0 else level_sd / max(sd, 1e-3)
    return f32(level_mean - scale * mean), f32(scale)


@kernel(**_PART)
def moments(values: Floats, full_step: float) -> tuple[float, float]:
    """A value counts less if the step to it is small, as it is in a stall or the tail."""
    weight = total = squares = f32(0)
    for i in range(len(values) - 1):
        value = values[at(i + 1)]
        step = min(abs(value - values[at(i)]), full_step)
        weight += step
        total += step * value
        squares += step * value * value
    mean = total / max(weight, f32(1e-3))
    return mean, math.sqrt(max(f32(0), squares / max(weight, f32(1e-3)) - mean * mean))


@kernel(**_PART)
def fit_scale(
    means: Floats,
    bounds: Offsets,
    states: Floats,
    shift: float,
    scale: float,
    tolerance_pa: float,
    are_moves: bool,
) -> tuple[float, float, float]:
    """A better shift and scale, from bases' means, and the correlation of those with their levels."""
    total = x = y = xx = yy = xy = 0.0
    for base in range(len(bounds) - 1):
        mean, level = means[base], states[LEVEL, base]
        is_close = abs(mean * scale + shift - level) < tolerance_pa
        weight = states[PRECISION, base] if bounds[base + 1] > bounds[base] and is_close else 0.0
        total += weight
        x += weight * mean
        y += weight * level
        xx += weight * mean * mean
        yy += weight * level * level
        xy += weight * mean * level
    xx, yy, xy = xx * total - x * x, yy * total - y * y, xy * total - x * y
    if min(xx, yy, xy) <= 1e-6:
        return shift, scale, 0.0
    correlation = xy / math.sqrt(xx * yy)
    # Moves blur neighbouring bases, which narrows the spread of their means.
    slope = math.sqrt(yy / xx * (correlation if are_moves else 1.0))
    return f32((y - slope * x) / total), f32(slope), correlation


@kernel(**_PART)
def fill_band(
    states: Floats,
    anchors: Offsets,
    settings: Floats,
    pull: float,
    event_means: Floats,
    edges: Offsets,
    shift: float,
    scale: float,
    costs: Floats,
    steps: Steps,
) -> int:
    """Viterbi's recurrence over events. Returns the last state of the best path.

    The band follows the anchors, or without them the best state so far. `costs` holds the last two events'
    rows, with `LONGEST_STEP` cells of margin below state 0.
    """
    state_count, width, noise_cost = len(anchors) - 1, int(settings[WIDTH]), settings[NOISE_COST]
    level, precision, base_cost = states[LEVEL], states[PRECISION], states[BASE_COST]
    for i in range(lane(), state_count + width + LONGEST_STEP, lane_count()):
        costs[0, i] = f32(IMPOSSIBLE)
        costs[1, i] = f32(0) if 0 <= i - LONGEST_STEP < FREE_STARTS else f32(IMPOSSIBLE)
    wait_for_lanes()
    first = centre = 0
    for event in range(len(event_means)):
        now, past = at(event & 1), at(1 - (event & 1))
        start, end = edges[EVENT_START, at(event)], edges[EVENT_START, at(event + 1)]
        middle, past_centre = (start + end) // 2, f32(0)
        if settings[IS_GUIDED] > 0:
            while centre + 1 < state_count and anchors[at(centre + 1)] <= middle:
                centre += 1
            span = f32(max(1, anchors[at(centre + 1)] - anchors[at(centre)]))
            past_centre = f32(middle - anchors[at(centre)]) / span - f32(0.5)
        elif event % 16 == 0:
            centre = cheapest(costs[past], first, first + width, f32(0))
        first = max(first, min(centre - width // 2, first + LONGEST_STEP))
        mean = event_means[at(event)] * scale + shift
        length = f32(end - start)
        trust = length / (length + f32(HALF_TRUSTED_SAMPLES))
        for block in range(0, width, WARP):
            for k in range(lane(), WARP, lane_count()):
                state = first + block + k
                error = abs(mean - level[at(state)])
                outlying = f32(OUTLIER_COST) + f32(OUTLIER_COST_PER_PA) * error
                misfit = trust * min(error * error * precision[at(state)], outlying)
                stayed = costs[past, at(state + 2)] + f32(STAY_COST) + min(misfit, noise_cost)
                stepped = costs[past, at(state + 1)] + f32(STEP_COST)
                skipped = costs[past, at(state)] + f32(SKIP_COST)
                moved = min(stepped, skipped) + misfit
                step = uint8(2) if skipped < stepped else uint8(1)
                steps[at(event * width + block + k)] = uint8(0) if stayed <= moved else step
                strayed = pull * min(abs(f32(np.int32(state - centre)) - past_centre), f32(MAX_PULL_BASES))
                costs[now, at(state + 2)] = min(stayed, moved) + trust * (base_cost[at(state)] + strayed)
        if lane() == 0:
            edges[BAND_START, at(event)] = first
            costs[now, at(first)] = f32(IMPOSSIBLE)
            costs[now, at(first + 1)] = f32(IMPOSSIBLE)
        wait_for_lanes()
    final = costs[(len(event_means) - 1) & 1]
    return cheapest(final, first, min(first + width, state_count), f32(UNREACHED_BASE_COST))


@kernel(**_PART)
def cheapest(row: Floats, first: int, end: int, credit_per_state: float) -> int:
    lowest, found = row[at(first + LONGEST_STEP)], first
    for state in range(first, end):
        cost = row[at(state + LONGEST_STEP)] - credit_per_state * f32(state - first)
        if cost < lowest:
            lowest, found = cost, state
    return found


@kernel(**_PART)
def trace_back(
    edges: Offsets, event_count: int, width: int, steps: Steps, state: int, bounds: Offsets
) -> None:
    if lane() == 0:
        for i in range(state + 1, len(bounds)):
            bounds[i] = edges[EVENT_START, event_count]
        for event in range(event_count - 1, -1, -1):
            # The state below is written too, in case it was skipped; if not, its own events correct that.
            bounds[at(state)] = edges[EVENT_START, at(event)]
            bounds[at(max(state - 1, 0))] = edges[EVENT_START, at(event)]
            state -= int(steps[at(event * width + state - edges[BAND_START, at(event)])])
        for i in range(state + 1):
            bounds[i] = 0
    wait_for_lanes()


@kernel(fastmath=_FAST)
def align_read(
    samples: NDArray[np.int16],
    settings: Floats,
    states: Floats,
    bounds: Offsets,
    bases: Floats,
    fit: Floats,
    work: Floats,
    edges: Offsets,
    costs: Floats,
    steps: Steps,
) -> None:
    """Fills `bounds[FOUND]`, `bases` (in pA) and `fit`. The last four arrays are scratch.

    The first and the last state stand for whatever lies outside the bases.
    """
    state_count = bounds.shape[1] - 1
    origin = f32(samples[len(samples) // 2])  # small numbers keep float32 sums of squares exact enough
    event_count = find_events(samples, origin, settings[NOISE_FLOOR], work, edges)
    event_means = work[EVENT_MEAN][:event_count]
    scaled_count = event_count if settings[IS_GUIDED] > 0 else int(event_count * TRANSCRIPT_SHARE)
    shift, scale = guess_scale(event_means[:scaled_count], states[LEVEL][1 : state_count - 1], settings)
    average(work[CURRENT], bounds[ANCHORS], bases[ANCHOR_MEAN], bases[SD])
    shift, scale, anchor_correlation = fit_scale(
        bases[ANCHOR_MEAN], bounds[ANCHORS], states, shift, scale, math.inf, settings[PULL] > 0
    )
    # Anchors are trusted by their own ratio of signal to noise.
    clarity = min(anchor_correlation**2 / max(1 - anchor_correlation**2, 1e-6), MAX_CLARITY)
    pull = f32(settings[PULL] * clarity)
    for done in range(int(settings[ROUNDS])):
        anchors = bounds[FOUND if done else ANCHORS]
        last = fill_band(states, anchors, settings, pull, event_means, edges, shift, scale, costs, steps)
        trace_back(edges, event_count, int(settings[WIDTH]), steps, last, bounds[FOUND])
        average(work[CURRENT], bounds[FOUND], bases[MEAN], bases[SD])
        shift, scale, _ = fit_scale(
            bases[MEAN], bounds[FOUND], states, shift, scale, SCALING_TOLERANCE_PA, False
        )
    wait_for_lanes()
    for state in range(lane(), state_count, lane_count()):
        bases[MEAN, state] = bases[MEAN, state] * scale + shift
        bases[ANCHOR_MEAN, state] = bases[ANCHOR_MEAN, state] * scale + shift
        bases[SD, state] *= scale
    if lane() == 0:
        fit[SHIFT] = shift - origin * scale
        fit[SCALE] = scale
        fit[ANCHOR_CORRELATION] = anchor_correlation
