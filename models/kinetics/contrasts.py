"""Tests of synthesis and stability between two conditions, on the amounts of new and of old RNA.

Each quantity is linearised in those amounts around its condition's mean. That gives every replicate a
value and a sampling variance, even where it has no old or no new read. Arrays are [feature, sample].
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import exprel, stdtr, stdtrit

from models.kinetics.decay import LN_2
from models.kinetics.evidence import NOISE_FRACTIONS
from models.stats.differences import compare_means

_SMALLEST_READS = 0.5
_MAX_LOG_RATIO = 20.0
# What is assumed of the change in log survival where too few old reads show it.
_SURVIVAL_PRIOR_VARIANCE = 0.5


@dataclass(frozen=True)
class Amounts:
    """`shared_variance` is what sharing reads between isoforms adds to the variance of `reads`.

    Per sample: `sizes` set the scale, `noise` is the classifier's, `calibration_sd` is at fractions 0 and 1.
    """

    reads: np.ndarray
    new_reads: np.ndarray
    shared_variance: np.ndarray
    sizes: np.ndarray
    noise: np.ndarray
    calibration_sd: np.ndarray
    in_second: np.ndarray

    def condition_total(self, values: np.ndarray) -> np.ndarray:
        """In each sample's place, the sum over its condition."""
        return values @ np.equal.outer(self.in_second, self.in_second).astype(float)

    def both(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One column of each condition."""
        return values[:, [np.argmin(self.in_second)]], values[:, [np.argmax(self.in_second)]]


class Response(NamedTuple):
    """A quantity's logarithm, its sampling variance, and its shift under a calibration one SD out.

    `shared` is the part of the variance that comes from sharing reads.
    """

    values: np.ndarray
    variance: np.ndarray
    shift: np.ndarray
    shared: np.ndarray


class Responses(NamedTuple):
    """`turnover` is the turnover rate times the pulse's length, in the baseline and in the condition.

    `stability` times `sign` rises with the half-life.
    """

    synthesis: Response
    stability: Response
    sign: int
    turnover: tuple[np.ndarray, np.ndarray]


class Change(NamedTuple):
    log2_fold_change: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray

    def times(self, sign: int) -> "Change":
        return self if sign > 0 else Change(-self.log2_fold_change, -self.high, -self.low, self.p_value)


def responses(amounts: Amounts, steady_state: bool) -> Responses:
    size = amounts.condition_total(amounts.sizes)
    observed = np.array([amounts.new_reads, amounts.reads - amounts.new_reads])
    means = amounts.condition_total(observed) / size
    new, old = floored = np.maximum(means, _SMALLEST_READS / size)
    new_deviation, old_deviation = (observed / amounts.sizes - means) / floored
    fraction = new / (new + old)
    inflation = 1 + amounts.condition_total(amounts.shared_variance) / ((new + old) * size)
    count_variance = inflation / ((new + old) * amounts.sizes)
    noise = np.column_stack(
        [np.interp(own, NOISE_FRACTIONS, curve) for own, curve in zip(fraction.T, amounts.noise, strict=True)]
    )
    fraction_variance = (fraction * (1 - fraction) + noise) * count_variance
    fraction_shift = (1 - fraction) * amounts.calibration_sd[:, 0] + fraction * amounts.calibration_sd[:, 1]

    def response(centre: np.ndarray, by_new: np.ndarray | float, by_old: np.ndarray | float) -> Response:
        by_fraction = by_new / fraction - by_old / (1 - fraction)
        return Response(
            centre + by_new * new_deviation + by_old * old_deviation,
            (by_new + by_old) ** 2 * count_variance + by_fraction**2 * fraction_variance,
            by_fraction * fraction_shift,
            1 - 1 / inflation,
        )

    turnover = -np.log1p(-fraction)
    if steady_state:
        slope = fraction / turnover
        synthesis = response(np.log((new + old) * turnover), fraction + slope, 1 - fraction - slope)
        return Responses(synthesis, response(np.log(turnover), slope, -slope), -1, amounts.both(turnover))

    # The condition began with the baseline's RNA, so what is left of it shows its decay, whatever was made.
    survival = response(np.log(old), 0.0, 1.0)
    before, after = amounts.both(np.log(old))
    baseline = amounts.both(turnover)[0]
    doubt = np.sum(amounts.both(1 / amounts.condition_total(1 / survival.variance)), axis=0)
    trust = _SURVIVAL_PRIOR_VARIANCE / (_SURVIVAL_PRIOR_VARIANCE + doubt)
    decay = np.maximum(baseline + trust * (before - after) * amounts.in_second, 1e-3)
    # New RNA decays during the pulse too: made = new × decay / (1 − exp(−decay)).
    middle = np.mean(amounts.both(decay), axis=0)
    by_old = np.sqrt(trust) * (1 / np.expm1(middle) - 1 / middle)
    synthesis = response(np.log(new * decay / -np.expm1(-decay)), 1.0, by_old)
    return Responses(synthesis, survival, 1, (baseline, baseline + before - after))


def compare_response(own: Response, in_second: np.ndarray, relative_to: Response | None = None) -> Change:
    """The fold change of `own`, or its ratio to that of `relative_to`.

    Replicates vary by factors, but sampling adds to an amount, and is judged on that scale as in Fieller's
    method. On the log scale, an estimate that noise has raised would be trusted for its small relative error.
    """
    other = relative_to or Response(*np.zeros((4, *own.values.shape)))
    # A read that is given to one isoform is taken from the others.
    covariance = np.sqrt(own.variance * own.shared * other.variance * other.shared)
    variances = own.variance + other.variance + 2 * covariance
    means = compare_means(own.values - other.values, variances, in_second)
    sides = (~in_second, in_second)
    sampling = sum(1 / (1 / variances[:, side]).sum(axis=1) for side in sides)
    between = np.maximum(means.first_sd**2 + means.second_sd**2 - sampling, 0)
    shift = np.subtract(*((own.shift - other.shift)[:, side].mean(axis=1) for side in sides))
    in_numerator = np.where(in_second, own.variance, other.variance).sum(axis=1)
    in_numerator /= (own.variance + other.variance).sum(axis=1)

    def t_statistic(log_ratio: np.ndarray) -> np.ndarray:
        scale = (in_numerator * np.exp(2 * log_ratio) + 1 - in_numerator) / exprel(log_ratio) ** 2
        return np.abs(log_ratio) / np.sqrt(between + (sampling + shift**2) * scale)

    change = np.clip(means.second - means.first, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    critical = stdtrit(means.freedom, 0.975)
    inside, outside = np.zeros((2, len(change))), np.array([[_MAX_LOG_RATIO], [-_MAX_LOG_RATIO]])
    bounded = t_statistic(outside) > critical
    for _ in range(24):
        middle = (inside + outside) / 2
        accepted = t_statistic(middle) < critical
        inside, outside = np.where(accepted, middle, inside), np.where(accepted, outside, middle)
    low, high = np.where(bounded, change - inside, np.nan) / LN_2
    return Change(change / LN_2, low, high, 2 * stdtr(means.freedom, -t_statistic(change)))
