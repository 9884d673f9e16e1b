"""Correct a fraction for what unmarked molecules already show."""

import numpy as np
from numpy.typing import ArrayLike

from models.stats.mixture import Fractions, from_interval

MAX_BACKGROUND = 0.5
"""A control that reads higher is itself marked, or differs from the reference, and corrects nothing."""


def subtract_background(apparent: Fractions, value: ArrayLike, low: ArrayLike, high: ArrayLike) -> Fractions:
    """A share b of unmarked molecules looks marked, so the apparent fraction is b + (1 − b) · f.

    `value`, `low` and `high` give b and its interval. Each end of f's interval joins the two errors that
    push f that way, which keeps the skew of intervals near 0 and 1 (Zou and Donner's MOVER).
    """
    background, rest = np.asarray(value), np.maximum(1 - np.asarray(value), 1e-9)
    fraction = (apparent.value - background) / rest
    clipped = fraction.clip(0, 1)
    lowest = np.zeros_like(fraction)
    for _ in range(3):  # the background weighs 1 − f, at the end that is sought
        reach = np.hypot(apparent.value - apparent.low, (1 - lowest) * (high - background))
        lowest = (fraction - reach / rest).clip(0, 1)
    reach = np.hypot(apparent.high - apparent.value, (1 - clipped) * (background - low))
    highest = (clipped + reach / rest).clip(0, 1)
    return from_interval(
        clipped, np.nan_to_num(lowest), np.nan_to_num(highest, nan=1), apparent.log_likelihood_ratio
    )


def either(first: Fractions, second: Fractions) -> Fractions:
    """The fraction marked in all, where `second` is the fraction among the molecules that `first` leaves."""
    one, two = np.nan_to_num(first.value), np.nan_to_num(second.value)
    value = one + (1 - one) * two
    low = value - np.hypot((1 - two) * (one - first.low), (1 - one) * (two - second.low))
    high = value + np.hypot((1 - two) * (first.high - one), (1 - one) * (second.high - two))
    return from_interval(value, low.clip(0, 1), high.clip(0, 1), second.log_likelihood_ratio)
