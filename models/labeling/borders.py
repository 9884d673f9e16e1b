"""How far each base's current may lie above its level, and how far below, whatever its borders.

The aligner seeks the path that fits the unshifted levels, so it hides a shift by handing the base's samples
to a neighbour. Here each border may lie at any of a few cuts near the aligner's. The forward-backward
recurrence sums over them, and gives the likelihood ratio of "this base is shifted" against "it is not".
"""

import numpy as np

from models.jit import kernel
from models.signal.reads import ReadSignal
from models.signal.recurrence import f32

_CHOICES = 7  # cuts that a border may take: its own and three on each side, at up to two cuts a base
_OWN = _CHOICES // 2
_MIN_PART_SAMPLES = 3
_PROBE_SD = 2.5  # the shift that is tried, up and down
_UNSHIFTED, _RAISED, _LOWERED, _ANY = range(4)
_COUNT, _SUM, _EXPLAINED = range(3)

# Costs are negative log likelihoods.
_SKIP_COST = 5.0
_OUTLIER_COST, _OUTLIER_COST_PER_SD = 3.5, 0.5
_MOVE_COST_PER_BASE, _MAX_MOVE_COST = 1.6, 2.0
_MAX_COST, _MAX_UNEVEN_COST = 40.0, 14.0
_DWELL_LOG_SD, _LONGEST_LOG_DWELL = 0.75, 2.5
# Neighbouring samples are correlated, so their noise is judged by the steps within bases and not by their SD.
_NOISE_PER_STEP = 0.7
_LEAST_SD_PA = 0.5


def rise_and_fall(read: ReadSignal) -> np.ndarray:
    """In pA, as the residuals that would give the same ratios. Between sure borders they are the residual
    and its negative.
    """
    assert read.signal
    end, scale = read.start[0] + read.length[0], read.signal.scale
    samples = read.signal.raw[read.start[-1] : end][::-1]
    starts, ends, usual_step = _choices(samples, np.append(0, end - read.start))
    level_sd, dwell = _typical(read.mean - read.expected, read.length)
    noise_sd = max(_NOISE_PER_STEP * usual_step, _LEAST_SD_PA / scale)
    weights = _weights(
        starts,
        ends,
        (read.expected - f32(read.signal.shift)) / f32(scale),
        (read.start + read.length - read.move_start).astype(np.float32),
        f32(_MOVE_COST_PER_BASE * read.used_moves),
        f32(dwell),
        f32(level_sd / scale),
        f32(noise_sd),
    )
    ratios = _sum_over_borders(weights)
    return (np.log(ratios) / _PROBE_SD + _PROBE_SD / 2) * level_sd


@kernel()
def _typical(residuals: np.ndarray, lengths: np.ndarray) -> tuple[float, float]:
    """The SD of a base's level, and its dwell. Means of absolute values and logarithms tame outliers."""
    count, deviation, log_dwell = 1e-9, 0.0, 0.0
    for base in range(len(residuals)):
        if not np.isnan(residuals[base]):
            count += 1
            deviation += abs(residuals[base])
            log_dwell += np.log(f32(lengths[base]))
    return max(deviation / count * np.sqrt(np.pi / 2), _LEAST_SD_PA), np.exp(log_dwell / count)


@kernel(fastmath=True)
def _choices(samples: np.ndarray, borders: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Cuts lie at the borders and at each base's clearest inner step.

    Returns [total, choice, base] of where a base may start and end, counted from the aligner's start: the
    samples, their sum, and the sum of squares that the cuts explain. Then the steps' mean t × SD.
    """
    count = len(borders) - 1
    totals, places = np.zeros((3, 2 * count + _CHOICES)), np.zeros(count + 1, np.int64)
    before, total = np.zeros(len(samples) + 1, np.int64), 0
    for i in range(len(samples)):
        total += samples[i]
        before[i + 1] = total
    last, steps, step_sizes = _OWN, 0, 0.0
    for base in range(count):
        length = borders[base + 1] - borders[base]
        own = before[borders[base] : borders[base + 1] + 1]
        total, best = own[length] - own[0], 0
        mean = f32(total) / f32(length)
        for i in range(_MIN_PART_SAMPLES, length - _MIN_PART_SAMPLES + 1):
            gain = (f32(own[np.uint64(i)] - own[0]) - f32(i) * mean) ** 2 / (f32(i) * f32(length - i))
            # One integer holds both, as a branch on the best would often be mispredicted.
            best = max(best, int(gain * f32(256)) << 24 | i)
        step = best & (1 << 24) - 1
        step_sum = own[step] - own[0]
        steps, step_sizes = steps + (step > 0), step_sizes + np.sqrt((best >> 24) / 256 * length)
        for part, added in ((step, step_sum), (length - step, total - step_sum)):
            if part:
                last += 1
                totals[_COUNT, last] = totals[_COUNT, last - 1] + part
                totals[_SUM, last] = totals[_SUM, last - 1] + added
                totals[_EXPLAINED, last] = totals[_EXPLAINED, last - 1] + added**2 / part
        places[base + 1] = last - _OWN
    starts, ends = np.empty((2, 3, _CHOICES, count), np.float32)
    for row in range(3):
        running = totals[row]
        running[last:] = running[last]
        for base in range(count):
            first, final = places[base], places[base + 1]
            for choice in range(_CHOICES):
                starts[row, choice, base] = running[first + choice] - running[first + _OWN]
                ends[row, choice, base] = running[final + choice] - running[first + _OWN]
    return starts, ends, step_sizes / max(steps, 1)


@kernel(inline="always")
def _log(value: float) -> float:
    """Roughly. This and `_weight` vectorise, which numba's own log and exp do not."""
    root = np.sqrt(np.sqrt(value))
    return f32(2) * (root - f32(1) / root)


@kernel(inline="always")
def _weight(cost: float) -> float:
    """exp(−cost), as the 256th power of a short series."""
    small = min(cost, f32(_MAX_COST)) * f32(1 / 256)
    weight = f32(1) - small * (f32(1) - small * f32(0.5))
    for _ in range(8):
        weight *= weight
    return weight


@kernel(fastmath={"contract", "reassoc", "nsz", "arcp"})
def _weights(
    starts: np.ndarray,
    ends: np.ndarray,
    levels: np.ndarray,
    move_ends: np.ndarray,
    move_cost: float,
    dwell: float,
    level_sd: float,
    noise_sd: float,
) -> np.ndarray:
    """[hypothesis, start, end, base]. Currents are in raw units. Branch-free, so that it vectorises."""
    weights = np.empty((4, _CHOICES, _CHOICES, len(levels)), np.float32)
    half_precision, noise = f32(0.5) / noise_sd**2, (noise_sd / level_sd) ** 2
    probe = f32(_PROBE_SD)
    for i in range(_CHOICES):
        for j in range(_CHOICES):
            for base in range(len(levels)):
                count = ends[_COUNT, j, base] - starts[_COUNT, i, base]
                total = ends[_SUM, j, base] - starts[_SUM, i, base]
                mean = total / max(count, f32(1))
                uneven = ends[_EXPLAINED, j, base] - starts[_EXPLAINED, i, base] - total * mean
                uneven = abs(uneven) * half_precision
                log_dwell = min(_log(max(count, f32(1)) / dwell), f32(_LONGEST_LOG_DWELL))
                # A log-normal dwell, and the price of a level of its own.
                cost = log_dwell * (f32(1.5) + log_dwell * f32(0.5 / _DWELL_LOG_SD**2)) + f32(1)
                cost += uneven / (f32(1) + uneven * f32(1 / _MAX_UNEVEN_COST))
                cost = cost if count > 0 else f32(_SKIP_COST) if count == 0 else f32(_MAX_COST)
                cost += min(
                    move_cost / dwell * abs(ends[_COUNT, j, base] - move_ends[base]), f32(_MAX_MOVE_COST)
                )
                residual = (mean - levels[base]) / level_sd
                is_measured = (count > 0) & (residual == residual)
                residual = residual if is_measured else f32(0)
                trust = f32(0.5) * count / (count + noise) if is_measured else f32(0)
                misfit = trust * residual * residual
                outlying = f32(_OUTLIER_COST) + f32(_OUTLIER_COST_PER_SD) * abs(residual)
                tilt, price = f32(2) * trust * probe * residual, trust * probe * probe
                weights[_ANY, i, j, base] = _weight(cost + min(misfit, outlying))
                weights[_UNSHIFTED, i, j, base] = _weight(cost + misfit)
                weights[_RAISED, i, j, base] = _weight(cost + misfit + price - tilt)
                weights[_LOWERED, i, j, base] = _weight(cost + misfit + price + tilt)
    return weights


@kernel(fastmath=True)
def _sum_over_borders(weights: np.ndarray) -> np.ndarray:
    """Each base's likelihood ratios, raised and lowered. Any other base may be an outlier."""
    count = weights.shape[-1]
    before, after = np.ones((2, _CHOICES, count + 1))
    for base in range(count):
        back = count - 1 - base
        forward = backward = 0.0
        for i in range(_CHOICES):
            reached = left = 0.0
            for j in range(_CHOICES):
                reached += before[j, base] * weights[_ANY, j, i, base]
                left += after[j, back + 1] * weights[_ANY, i, j, back]
            before[i, base + 1], after[i, back] = reached, left
            forward, backward = forward + reached, backward + left
        for i in range(_CHOICES):
            before[i, base + 1] /= forward
            after[i, back] /= backward
    sums = np.zeros((3, count))
    for row in range(3):
        for i in range(_CHOICES):
            for j in range(_CHOICES):
                for base in range(count):
                    sums[row, base] += before[i, base] * weights[row, i, j, base] * after[j, base + 1]
    return (sums[_RAISED:] / sums[_UNSHIFTED]).astype(np.float32)
