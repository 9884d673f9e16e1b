"""How often unmodified RNA is miscalled at a site, from the 5-mer around it.

Sites that share a 5-mer still differ, so a site's rate is a beta variable around the 5-mer's mean, and its
count is beta-binomial. That is what keeps a deep site from being significant for a trifle.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import exp, lgamma, log

import numpy as np
from numpy.typing import ArrayLike

from models.jit import kernel

CONTEXTS = 5**4

_INNER_PAIR = np.arange(CONTEXTS) // 5 % 25
_TYPICAL_RATE, _TYPICAL_SHAPE = 0.02, 1.5
_SHAPES = np.geomspace(0.5, 32, 25)
_OUTLIER_P_VALUE = 0.002
# Sites with any rate at all. To drop them, and not to allow for them, would make the scatter look too small.
_OUTLIER_SHARE = 0.02
_ROUNDS = 6
# The weight of the wider context against a 5-mer's own sites, in miscalls.
_PRIOR_MISCALLS = 4.0

Beta = tuple[np.ndarray, np.ndarray]
"""Each site's rate, as pseudo-counts of miscalls and of right calls."""


def context_codes(context: np.ndarray) -> np.ndarray:
    """From rows of base codes (0 to 4) with the site in the middle: its two neighbours on each side."""
    middle = context.shape[1] // 2
    codes = np.zeros(len(context), np.int16)
    for offset in (-2, -1, 1, 2):
        codes = 5 * codes + context[:, middle + offset]
    return codes


@dataclass(frozen=True)
class MiscallRates:
    """By context code: weighted miscalls `found` in the reads `seen`, and the rate of the `wider` 3-mer.

    A site's rate scatters around its 5-mer's by about 1 / √`shape` of itself.
    """

    found: np.ndarray
    seen: np.ndarray
    wider: np.ndarray
    shape: float

    def prior(self, contexts: np.ndarray) -> Beta:
        return self._beta(contexts, 0, 0)

    def prior_from_others(self, contexts: np.ndarray, miscalls: np.ndarray, depth: np.ndarray) -> Beta:
        """For sites that the rates were learned from. Among a few sites, a modified one would mask itself."""
        weights = _weights(miscalls, depth, self.prior(contexts))
        return self._beta(contexts, weights * miscalls, weights * depth)

    def _beta(self, contexts: np.ndarray, own_found: ArrayLike, own_seen: ArrayLike) -> Beta:
        found = np.maximum(self.found[contexts] - own_found, 0)
        means = _shrunk(found, np.maximum(self.seen[contexts] - own_seen, found), self.wider[contexts])
        # A 5-mer that few sites show has an uncertain mean, which adds to the scatter.
        shapes = 1 / (1 / self.shape + 1 / (found + _PRIOR_MISCALLS))
        return shapes, shapes * (1 - means) / means


def learn_from_parts(parts: Iterable[Sequence[np.ndarray]], max_sites: int = 100_000) -> MiscallRates:
    """Each part has the arguments of `learn_miscall_rates`. Only the deepest sites are kept."""
    kept = np.empty((3, 0), np.int64)
    for part in parts:
        shallowest = kept[2].min() if kept.shape[1] == max_sites else 0
        kept = np.hstack([kept, np.array(part)[:, part[2] > shallowest]])
        kept = kept[:, np.sort(np.argsort(-kept[2], kind="stable")[:max_sites])]
    return learn_miscall_rates(*kept)


def learn_miscall_rates(contexts: np.ndarray, miscalls: np.ndarray, depth: np.ndarray) -> MiscallRates:
    """Sites that stand out are left out, so modified sites and variants may be among those given."""
    contexts, miscalls, depth = (values[depth > 0] for values in (contexts, miscalls, depth))
    nothing = np.zeros(CONTEXTS)
    rates = MiscallRates(nothing, nothing, np.full(CONTEXTS, _TYPICAL_RATE), _TYPICAL_SHAPE)
    for _ in range(_ROUNDS):
        weights = _weights(miscalls, depth, rates.prior(contexts))
        found, seen = (np.bincount(contexts, weights * counts, CONTEXTS) for counts in (miscalls, depth))
        overall = _shrunk(found.sum(), seen.sum(), _TYPICAL_RATE)
        in_pair, of_pair = (np.bincount(_INNER_PAIR, counts)[_INNER_PAIR] for counts in (found, seen))
        rates = MiscallRates(found, seen, _shrunk(in_pair, of_pair, overall), rates.shape)
        some = slice(None, None, 1 + len(depth) // 4_000)
        rates = replace(rates, shape=_best_shape(rates, contexts[some], miscalls[some], depth[some]))
    return rates


def _shrunk(found: np.ndarray, seen: np.ndarray, wider: ArrayLike) -> np.ndarray:
    return (found + _PRIOR_MISCALLS) / (seen + _PRIOR_MISCALLS / np.asarray(wider))


def _weights(miscalls: np.ndarray, depth: np.ndarray, prior: Beta) -> np.ndarray:
    """An outlier counts for nothing, and a deep site for no more than it can tell of its 5-mer."""
    return is_ordinary(miscalls, depth, prior) / (1 + (depth - 1) / (1 + np.add(*prior)))


def is_ordinary(miscalls: np.ndarray, depth: np.ndarray, prior: Beta) -> np.ndarray:
    return upper_tail(miscalls, depth, *prior, enough=_OUTLIER_P_VALUE) > _OUTLIER_P_VALUE


def _best_shape(rates: MiscallRates, contexts: np.ndarray, miscalls: np.ndarray, depth: np.ndarray) -> float:
    counts = miscalls.astype(np.int64), depth.astype(np.int64)
    wrong, right = rates.prior_from_others(contexts, miscalls, depth)

    @cache
    def fit(index: int) -> float:
        scale = 1 / (1 + wrong * (1 / _SHAPES[index] - 1 / rates.shape))
        # Shallow sites say little of the shape, and then a typical one stands.
        return (
            _log_likelihood(*counts, wrong * scale, right * scale) - log(_SHAPES[index] / _TYPICAL_SHAPE) ** 2
        )

    best = int(np.abs(_SHAPES - rates.shape).argmin())
    while (better := max(best, max(best - 1, 0), min(best + 1, len(_SHAPES) - 1), key=fit)) != best:
        best = better
    return float(_SHAPES[best])


def upper_tail(
    miscalls: np.ndarray, depth: np.ndarray, wrong: np.ndarray, right: np.ndarray, enough: float = 1.0
) -> np.ndarray:
    """The chance of at least `miscalls` in `depth` reads, at a rate that is Beta(`wrong`, `right`).

    Of a chance above `enough`, the result may only say that much.
    """
    return _upper_tails(miscalls.astype(np.int64), depth.astype(np.int64), wrong, right, enough)


@kernel()
def _log_rising(start: float, count: int) -> float:
    """Of start · (start + 1) · …, with `count` factors. A short product is much quicker than lgamma."""
    if count > 24:
        return lgamma(start + count) - lgamma(start)
    product = 1.0
    for step in range(count):
        product *= start + step
    return log(product)


@kernel()
def _log_probability(k: int, n: int, a: float, b: float) -> float:
    of_right_calls = _log_rising(b, n - k) - _log_rising(a + b, n)
    if k == 0:
        return of_right_calls
    return of_right_calls + _log_rising(a, k) + _log_rising(n - k + 1.0, k) - _log_rising(1.0, k)


@kernel()
def _log_likelihood(miscalls: np.ndarray, depth: np.ndarray, wrong: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for site in range(len(depth)):
        ordinary = exp(_log_probability(miscalls[site], depth[site], wrong[site], right[site]))
        total += np.log((1 - _OUTLIER_SHARE) * ordinary + _OUTLIER_SHARE / (depth[site] + 1))
    return total


@kernel()
def _upper_tails(
    miscalls: np.ndarray, depth: np.ndarray, wrong: np.ndarray, right: np.ndarray, enough: float
) -> np.ndarray:
    tails = np.ones(len(depth))
    for site in range(len(depth)):
        k, n, a, b = miscalls[site], depth[site], wrong[site], right[site]
        if k == 0:
            continue
        # Terms are summed away from the mean, where they shrink, so that nothing overflows.
        above = k > n * a / (a + b)
        at = k if above else k - 1
        term = total = 1.0
        first = exp(_log_probability(at, n, a, b))
        if (first if above else first * (n - at) * (at + a) / (k * (n - k + b))) > enough:
            continue  # the chance of exactly k is enough
        while (at < n if above else at > 0) and term > 1e-12 * total:
            if above:
                term *= (n - at) * (at + a) / ((at + 1) * (n - at - 1 + b))
            else:
                term *= at * (n - at + b) / ((n - at + 1) * (at - 1 + a))
            total += term
            at += 1 if above else -1
        tails[site] = min(max(first * total if above else 1 - first * total, 0.0), 1.0)
    return tails
