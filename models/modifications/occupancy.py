"""Occupancy from a basecaller's probabilities, and from the reads that it miscalls.

A basecaller gives a probability of ψ only where it calls U, and it calls many ψ as C. So reads with a call
are poorer in ψ than the sample. The excess of C over unmodified RNA counts as modified, the mixture estimate
gives the modified share of the rest, and the two are joined. Inosine, miscalled as G, is treated alike.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from models.formats.modification_declarations import Modification
from models.modifications.tags import BIN_BORDERS, BINS
from models.pileup.columns import CALLS
from models.pileup.sites import SiteCounts
from models.stats.background import MAX_BACKGROUND, either, subtract_background
from models.stats.miscalls import MiscallRates, context_codes, is_ordinary, learn_from_parts
from models.stats.mixture import Z_95, Fractions, estimate_binned, from_interval

_PROBABILITIES = (BIN_BORDERS[:-1] + BIN_BORDERS[1:]) / 512
_ODDS = _PROBABILITIES / (1 - _PROBABILITIES)
_POWERS = np.linspace(1, 4, 61)
_MIN_CALLS_TO_SHARPEN = 500
_SITES_TO_TELL_OUTLIERS = 20_000
_MAX_CHANCE_POWER = 1.2  # binning, and the sites left out, give true ratios a power slightly above 1
# Fully modified sites show up to about 80% C. Beyond this share of the modified reads, a variant is likelier.
_MAX_MISCALLED_SHARE = 0.9


@dataclass(frozen=True)
class Calls:
    """One modification's sites: the base counts, then the calls in each bin of probability."""

    modification: Modification
    sites: SiteCounts

    def of_base(self, base: str | None) -> np.ndarray:
        return self.sites.counts[:, "ACGT".index(base)] if base else np.zeros(len(self.sites), np.int32)

    @property
    def histogram(self) -> np.ndarray:
        return self.sites.counts[:, CALLS:]

    @cached_property
    def scored(self) -> np.ndarray:
        return np.einsum("ij->i", self.histogram)  # several times as fast as `sum` on short rows

    @cached_property
    def modified(self) -> np.ndarray:
        return np.einsum("ij->i", self.histogram[:, BINS // 2 :])

    @property
    def miscalled(self) -> np.ndarray:
        return self.of_base(self.modification.miscall)

    @cached_property
    def reads(self) -> np.ndarray:
        """None counts where the basecaller passes the site over, as a model for one motif does."""
        scored = self.scored
        return np.where(
            (scored > 0) | (self.of_base(self.modification.base) == 0), scored + self.miscalled, 0
        )

    def miscalls(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        depth = self.miscalled + self.of_base(self.modification.base)
        return context_codes(self.sites.context), self.miscalled, depth

    def hard_calls(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return context_codes(self.sites.context), self.modified, self.scored


@dataclass(frozen=True)
class Background:
    """A call's likelihood ratio is its odds to the `power`. `miscalls` serves where no control does."""

    power: float
    miscalls: MiscallRates


def learn_background(
    sample: Callable[[], Iterator[Calls]], control: Callable[[], Iterator[Calls]]
) -> Background:
    """Over unmodified reads, true likelihood ratios have a mean of 1.

    Probabilities that are too timid have less, and would pull every estimate towards 0 or 1, so they are
    sharpened until that holds. Those that are too bold give a background, which only a control can measure.
    """
    unmodified = control if any(len(calls.sites) for calls in control()) else sample
    false_calls = learn_from_parts((calls.hard_calls() for calls in unmodified()), _SITES_TO_TELL_OUTLIERS)
    histogram = np.zeros(BINS)
    for calls in unmodified():
        contexts, modified, scored = calls.hard_calls()
        is_usual = is_ordinary(modified, scored, false_calls.prior(contexts))
        histogram += is_usual @ calls.histogram.astype(float)
    is_enough = _ODDS ** _POWERS[:, None] @ histogram >= histogram.sum()
    power = _POWERS[is_enough.argmax()] if is_enough.any() else _POWERS[-1]
    miscalls = learn_from_parts(calls.miscalls() for calls in sample() if calls.modification.miscall)
    is_timid = power > _MAX_CHANCE_POWER and histogram.sum() > _MIN_CALLS_TO_SHARPEN
    return Background(float(power) if is_timid else 1.0, miscalls)


class Estimates(NamedTuple):
    """`control` is NaN without one. At `miscalls_only` sites, the interval starts from the calls alone."""

    occupancy: Fractions
    apparent: np.ndarray
    control: np.ndarray
    miscalls_only: np.ndarray


def estimate_sites(sample: Calls, control: Calls | None, background: Background, min_depth: int) -> Estimates:
    """`control` lies on the sample's sites, and serves those where it has `min_depth` reads."""
    ratios = _ODDS**background.power
    has_miscall = sample.modification.miscall is not None
    called, miscalled = estimate_binned(sample.histogram, ratios, 1), _miscalled_share(sample)
    apparent = either(miscalled, called).value if has_miscall else called.value
    usual = _interval_of(*background.miscalls.prior_from_others(*sample.miscalls())) if has_miscall else None
    control_value, is_controlled = np.full(len(apparent), np.nan), np.zeros(len(apparent), bool)
    if control:
        is_controlled = control.reads >= min_depth
        false_calls, its_miscalls = estimate_binned(control.histogram, ratios, 1), _miscalled_share(control)
        control_value = np.where(is_controlled, either(its_miscalls, false_calls).value, np.nan)
        called = subtract_background(called, *np.where(is_controlled, np.nan_to_num(false_calls[:3]), 0))
        usual = np.where(is_controlled, its_miscalls[:3], usual) if usual is not None else None
    occupancy, miscalls_only = called, np.zeros(len(apparent), bool)
    if usual is not None:
        excess = subtract_background(miscalled, *usual)
        value, low, high, _, ratio = either(excess, called)
        is_borne_out = is_controlled | ((called.low > 0) & (excess.value <= _MAX_MISCALLED_SHARE * value))
        miscalls_only = ~is_borne_out & (excess.low > 0)
        occupancy = from_interval(
            value, np.where(is_borne_out, low, np.minimum(called.low, low)), high, ratio
        )
    is_void = control_value > MAX_BACKGROUND
    return Estimates(Fractions(*np.where(is_void, np.nan, occupancy)), apparent, control_value, miscalls_only)


def _miscalled_share(calls: Calls) -> Fractions:
    """Few pairs of counts occur, so each is estimated once."""
    right = calls.of_base(calls.modification.base).astype(np.int64)
    pairs, pair_of = np.unique(right << 32 | calls.miscalled, return_inverse=True)
    shares = estimate_binned(np.column_stack(np.divmod(pairs, 1 << 32)), [0, 1], [1, 0])
    return Fractions(*(values[pair_of] for values in shares))


def _interval_of(wrong: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The mean and 95% range of small beta rates, by Wilson and Hilferty's cube."""
    spread = np.sqrt(1 / (9 * wrong))
    factors = [np.maximum(1 - spread**2 + z * spread, 0) ** 3 for z in (-Z_95, Z_95)]
    return np.minimum(wrong / (wrong + right) * np.array([np.ones(len(wrong)), *factors]), 1)
