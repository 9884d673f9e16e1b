"""Predict a site's behaviour from the bases around it, and measure how far sites stray from the prediction.

Each fit also returns every training site's prediction from the other sites alone, so that no site is judged
by a model that has learned from it.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from models.jit import kernel
from models.learn.classifier import logistic

_LETTERS = 5
_FLANKS = [0, 1, 2, 4, 5, 6]
# Each term's positions among the six flanking bases, and its ridge penalty (1 / variance of the logit).
_TERMS: dict[tuple[int, ...], float] = {
    **{(i,): 10.0 if i in (2, 3) else 20.0 for i in range(6)},
    **{(i, i + 1): 30.0 for i in (1, 2, 3)},
    **{(i, i + 1, i + 2): 40.0 for i in (1, 2)},
}
_COVARIATE_PENALTY = 10.0
_TILT_PENALTY_FACTOR = 4
_STEPS = 4
_MAX_DISPERSION_SITES = 1500
# With few sites the spreads stay near these values, which are as wide as any that we have measured.
_USUAL_SHAPE, _USUAL_TILT_SD, _USUAL_CONCENTRATION = 1.2, 0.6, 15.0


def _term_columns() -> tuple[np.ndarray, np.ndarray]:
    """For every flank, the design column of each term; and each column's penalty."""
    flanks = np.indices((_LETTERS,) * 6).reshape(6, -1)
    sizes = [_LETTERS ** len(term) for term in _TERMS]
    columns = [np.ravel_multi_index(flanks[list(term)], (_LETTERS,) * len(term)) for term in _TERMS]
    return np.column_stack(columns) + np.cumsum(sizes) - sizes, np.repeat(list(_TERMS.values()), sizes)


_COLUMNS, _PENALTIES = _term_columns()


def flank_numbers(context: np.ndarray) -> np.ndarray:
    return np.ravel_multi_index(tuple(context[:, i] for i in _FLANKS), (_LETTERS,) * 6)


@dataclass(frozen=True)
class Linear:
    effects: np.ndarray  # of each column of the terms
    intercept: float
    slopes: np.ndarray

    @cached_property
    def by_flank(self) -> np.ndarray:
        return np.einsum("ij->i", self.effects[_COLUMNS]) + self.intercept

    def predict(self, flanks: np.ndarray, covariates: np.ndarray | None = None) -> np.ndarray:
        return self.by_flank[flanks] + (0 if covariates is None else covariates @ self.slopes)


class Design:
    """A sparse matrix: each row has a 1 for each term, its covariates, and a 1 for the intercept."""

    def __init__(self, flanks: np.ndarray, covariates: np.ndarray | None = None) -> None:
        self._used, of_terms = np.unique(_COLUMNS[flanks], return_inverse=True)
        extra = np.empty((len(flanks), 0)) if covariates is None else covariates
        of_others = np.tile(len(self._used) + np.arange(extra.shape[1] + 1), (len(flanks), 1))
        self._columns = np.hstack([of_terms, of_others]).astype(np.uint32)
        self._values = np.ascontiguousarray(
            np.hstack([np.ones(of_terms.shape), extra, np.ones((len(flanks), 1))])
        )
        self._penalty = np.concatenate(
            [_PENALTIES[self._used], [_COVARIATE_PENALTY] * extra.shape[1], [0.05]]
        )

    def solve(
        self, target: np.ndarray, weights: np.ndarray, penalty_factor: float = 1
    ) -> tuple[Linear, np.ndarray, np.ndarray]:
        """Weighted ridge regression: the model, its fitted values, and the leave-one-out values."""
        centre = np.average(target, weights=weights + 1e-12)
        gram, moments = np.diag(penalty_factor * self._penalty), np.zeros(len(self._penalty))
        _add_rows(self._columns, self._values, weights, target - centre, gram, moments)
        # LAPACK reads the transpose, so its upper triangle is the lower one here.
        root = cho_factor(gram.T, overwrite_a=True, check_finite=False)
        coefficients = cho_solve(root, moments, check_finite=False)
        inverse = lapack.dpotri(root[0], overwrite_c=True)[0].T
        fitted = centre + np.einsum("ij,ij->i", coefficients[self._columns], self._values)
        leverage = np.minimum(weights * _quadratic_forms(self._columns, self._values, inverse), 0.9)
        effects = np.zeros(len(_PENALTIES))
        effects[self._used] = coefficients[: len(self._used)]
        model = Linear(effects, coefficients[-1] + centre, coefficients[len(self._used) : -1])
        return model, fitted, (fitted - leverage * target) / (1 - leverage)


@kernel()
def _add_rows(
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    gram: np.ndarray,
    moments: np.ndarray,
) -> None:
    """To the normal equations' lower triangle. A row's columns rise."""
    for row in range(len(columns)):
        for i in range(columns.shape[1]):
            weighted = weights[row] * values[row, i]
            moments[columns[row, i]] += weighted * target[row]
            for j in range(i + 1):
                gram[columns[row, i], columns[row, j]] += weighted * values[row, j]


@kernel()
def _quadratic_forms(columns: np.ndarray, values: np.ndarray, lower: np.ndarray) -> np.ndarray:
    forms = np.zeros(len(columns))
    for row in range(len(columns)):
        for i in range(columns.shape[1]):
            half = values[row, i] * lower[columns[row, i], columns[row, i]] / 2
            for j in range(i):
                half += values[row, j] * lower[columns[row, i], columns[row, j]]
            forms[row] += 2 * half * values[row, i]
    return forms


@dataclass(frozen=True)
class Rate:
    """A rare outcome's rate. A site's own follows Beta(shape, shape · (1 − mean) / mean)."""

    logit: Linear
    shape: float

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**2 * (1 - mean) / (self.shape + mean)


def fit_rate(
    design: Design, events: np.ndarray, trials: np.ndarray, weights: np.ndarray
) -> tuple[Rate, np.ndarray]:
    """Also returns the leave-one-out logits."""
    capped = weights / np.maximum(trials, 50)
    overall = (capped @ events + 0.01) / (capped @ trials + 0.02)
    fitted, shape = np.full(len(events), np.log(overall / (1 - overall))), _USUAL_SHAPE
    observed, outcomes = events / np.maximum(trials, 1e-9), np.column_stack([events, trials - events])
    shown = _most_telling(trials * weights)
    for _ in range(_STEPS):
        mean = logistic(fitted).clip(1e-5, 0.99)
        information = (
            weights * trials * mean * (1 - mean) / (1 + (trials - 1).clip(0) * mean / (shape + mean))
        )
        target = fitted + np.clip((observed - mean) / (mean * (1 - mean)), -5, 5)
        model, fitted, left_out = design.solve(target, information)
        odds_against = np.column_stack([np.ones(len(shown)), np.exp(-left_out[shown])])
        shape = max(
            np.geomspace(0.3, 12, 14),
            key=lambda shape: (
                weights[shown] @ dirichlet_log_likelihood(outcomes[shown], shape * odds_against)
                - np.log(shape / _USUAL_SHAPE) ** 2
            ),
        )
    return Rate(model, shape), left_out


@dataclass(frozen=True)
class Profile:
    """How a site's calls spread over the score's bins.

    The usual spread is tilted toward the high or the low bins: by the context's `tilt`, and by a deviation
    with `tilt_sd`. What remains of a site's own character is a Dirichlet draw of that `concentration`.
    """

    log_shares: np.ndarray
    tilt: Linear
    tilt_sd: float
    concentration: float

    def shares(self, tilt: np.ndarray) -> np.ndarray:
        return _tilted(self.log_shares, tilt)


@cache
def bin_ranks(bins: int) -> np.ndarray:
    return (np.arange(bins) - (bins - 1) / 2) / np.std(np.arange(bins))


def fit_profile(
    design: Design, counts: np.ndarray, weights: np.ndarray, deviations: dict[float, float]
) -> tuple[Profile, np.ndarray]:
    """`deviations` maps multiples of `tilt_sd` to their probabilities. Also returns leave-one-out tilts."""
    ranks, calls = bin_ranks(counts.shape[1]), counts.sum(axis=1)
    capped = weights / (1 + calls / 8)
    log_shares, fitted = np.log(capped @ counts + 0.1), np.zeros(len(counts))
    for _ in range(_STEPS - 1):
        shares = _tilted(log_shares, fitted)
        mean = shares @ ranks
        variance = shares @ ranks**2 - mean**2 + 1e-6
        target = fitted + np.clip((counts @ ranks / np.maximum(calls, 1e-9) - mean) / variance, -3, 3)
        information = weights * variance * calls / (1 + (calls - 1).clip(0) / 5)
        model, fitted, left_out = design.solve(target, information, _TILT_PENALTY_FACTOR)
        log_shares += np.log((capped @ counts + 0.1) / ((capped * calls) @ _tilted(log_shares, fitted) + 0.1))

    shown = _most_telling((calls - 1) * weights)
    tilt_sds = np.linspace(0.2, 1.1, 7) if len(deviations) > 1 else [_USUAL_TILT_SD]
    shares_by_sd = {
        sd: [_tilted(log_shares, left_out[shown] + sd * z) for z in deviations] for sd in tilt_sds
    }

    def log_posterior(spread: tuple[float, float]) -> float:
        tilt_sd, concentration = spread
        each = [dirichlet_log_likelihood(counts[shown], concentration * s) for s in shares_by_sd[tilt_sd]]
        mixed = np.logaddexp.reduce(np.array(each) + np.log(list(deviations.values()))[:, None])
        prior = ((tilt_sd - _USUAL_TILT_SD) / 0.3) ** 2 + np.log(concentration / _USUAL_CONCENTRATION) ** 2
        return float(weights[shown] @ mixed - prior)

    tilt_sd, concentration = max(product(tilt_sds, np.geomspace(3, 60, 6)), key=log_posterior)
    return Profile(log_shares, model, tilt_sd, concentration), left_out


def _tilted(log_shares: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    shares = np.exp(log_shares + tilt[..., None] * bin_ranks(len(log_shares)))
    return shares / (shares @ np.ones(len(log_shares)))[..., None]


def _most_telling(information: np.ndarray) -> np.ndarray:
    """The sites with some information, in equal steps from the least to the most."""
    order = np.argsort(information, kind="stable")[np.count_nonzero(information <= 0.01) :]
    return order[:: 1 + len(order) // _MAX_DISPERSION_SITES]


@kernel()
def dirichlet_log_likelihood(counts: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Of each row of counts under a Dirichlet-multinomial, up to a constant."""
    result = np.zeros(len(counts))
    for row in range(len(counts)):
        total = concentration = 0.0
        for i in range(counts.shape[1]):
            total, concentration = total + counts[row, i], concentration + alphas[row, i]
            if counts[row, i] > 0:
                result[row] += math.lgamma(alphas[row, i] + counts[row, i]) - math.lgamma(alphas[row, i])
        result[row] += math.lgamma(concentration) - math.lgamma(concentration + total)
    return result
