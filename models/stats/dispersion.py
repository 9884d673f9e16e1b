"""Negative binomial dispersions by weighted empirical Bayes (McCarthy, Chen and Smyth 2012)."""

from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from models.stats.negative_binomial import CountModel, Design, add_prior_count, gene_blocks

# edgeR's grid, thinned at the ends, where hardly any dispersion lies.
_STEPS = np.array([-10, *range(-7, 9), 10])
GRID = 0.1 * 2.0**_STEPS
_START = 7  # the grid's 0.05, where the walk along it begins
_MIN_TOTAL = 5
_NO_COUNT = 1e-4
_MAX_DIRECT_COUNT = 1 << 16
_CLOSE = 0.02  # in log mean


class Dispersions(NamedTuple):
    common: float
    trend: np.ndarray
    genewise: np.ndarray
    prior_df: float
    log2_cpm: np.ndarray
    start: np.ndarray | None  # coefficients that make the next fit quick


def estimate_dispersions(counts: np.ndarray, design: np.ndarray, offsets: np.ndarray) -> Dispersions:
    """Counts are libraries by genes, and there are more libraries than coefficients."""
    used = counts.sum(0) >= _MIN_TOTAL
    if not used.any():
        used = ~used
    informative = counts if used.all() else counts[:, used]
    profile = profile_likelihood(informative, design, offsets)
    common = float(best_dispersion(profile.values.sum(1, keepdims=True))[0])
    log2_cpm = mean_log2_cpm(counts, offsets, common)
    abundance = log2_cpm[used]
    smooth = _smooth_over(abundance, profile.values)
    trend = best_dispersion(smooth)

    model = CountModel.fit(informative, design, offsets, trend, profile.coefficients)
    prior_df = _prior_df(model.deviance, profile.residual_df, abundance)
    weight = min(prior_df / (len(design) - design.shape[1]), 1e6)
    by_gene = np.full((2, len(used)), trend[abundance.argmin()])
    by_gene[:, used] = trend, best_dispersion(profile.values + weight * smooth)
    return Dispersions(
        common, by_gene[0], by_gene[1], prior_df, log2_cpm, model.coefficients if used.all() else None
    )


def mean_log2_cpm(counts: np.ndarray, offsets: np.ndarray, dispersion: float) -> np.ndarray:
    counts, offsets = add_prior_count(counts, offsets, 2)
    start = np.log(np.exp(-offsets) @ counts / len(counts))[None]
    model = CountModel.fit(counts, np.ones((len(counts), 1)), offsets, dispersion, start)
    return (model.coefficients[0] + np.log(1e6)) / np.log(2)


class Profile(NamedTuple):
    """The Cox-Reid adjusted likelihood, `GRID` by genes, up to a constant per gene."""

    values: np.ndarray
    coefficients: np.ndarray
    residual_df: np.ndarray


def profile_likelihood(counts: np.ndarray, design: np.ndarray, offsets: np.ndarray) -> Profile:
    first = CountModel.fit(counts, design, offsets, GRID[_START]).coefficients
    solver = Design(design)
    values = _gamma_terms(counts)
    residual_df = np.empty(counts.shape[1], int)
    for genes in gene_blocks(counts):
        block = np.ascontiguousarray(counts[:, genes], float)
        # A condition without counts says nothing of the dispersion. This offset gives it no weight.
        silent = (block < _NO_COUNT) & (design @ first[:, genes] + offsets[:, None] < np.log(_NO_COUNT))
        shift = np.where(silent, -1000, offsets[:, None]) if silent.any() else offsets[:, None]
        residual_df[genes] = (~silent).sum(0) - solver.information(1.0 - silent).rank
        for walk in (range(_START, len(GRID)), range(_START - 1, -1, -1)):
            latest = earlier = first[:, genes]
            for index in walk:
                guess = latest + 0.8 * (latest - earlier)
                earlier, (latest, likelihood) = latest, _refit(solver, block, shift, GRID[index], guess)
                values[index, genes] += likelihood
    return Profile(values, first, residual_df)


def _refit(
    solver: Design, counts: np.ndarray, offsets: np.ndarray, dispersion: float, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and adjusted likelihoods. Most guesses are so close that one scoring step settles both."""
    step, likelihood = _scoring_step(solver, counts, offsets, dispersion, guess)
    coefficients = guess + step
    far = np.flatnonzero(np.abs(solver.matrix @ step).max(0) > _CLOSE)
    if len(far):
        counts, offsets = counts.take(far, 1), offsets if offsets.shape[1] == 1 else offsets.take(far, 1)
        best = solver.maximize(counts, offsets, np.full(len(far), dispersion), guess[:, far], tolerance=0.1)
        step, likelihood[far] = _scoring_step(solver, counts, offsets, dispersion, best)
        coefficients[:, far] = best + np.clip(step, -_CLOSE, _CLOSE)
    return coefficients, likelihood


def _scoring_step(
    solver: Design, counts: np.ndarray, offsets: np.ndarray, dispersion: float, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The step, and the adjusted likelihood that it would reach. The hot loop, so it works in place."""
    log_means = solver.matrix @ coefficients
    log_means += offsets
    likelihood = np.einsum("lg,lg->g", counts, log_means)
    means = np.exp(log_means, out=log_means)
    spread = means * dispersion
    spread += 1
    log_spread = np.log(spread)
    likelihood -= np.einsum("lg,lg->g", counts, log_spread) + log_spread.sum(0) / dispersion
    damping = np.reciprocal(spread, out=spread)
    weights = np.multiply(means, damping, out=means)
    residuals = np.subtract(np.multiply(counts, damping, out=damping), weights, out=damping)
    score, information = solver.matrix.T @ residuals, solver.information(weights)
    step = information.solve(score)
    return step, likelihood + ((score * step).sum(0) - information.log_determinant) / 2


def _gamma_terms(counts: np.ndarray) -> np.ndarray:
    """The terms of the likelihood that no mean enters. Counts repeat, so each value is worked out once."""
    distinct = np.unique(counts)
    table = gammaln(distinct[:, None] + 1 / GRID) - gammaln(1 / GRID) + np.outer(distinct, np.log(GRID))
    # Most counts are small whole numbers, which find their row without a search.
    row_of = distinct.searchsorted(np.arange(min(distinct[-1], _MAX_DIRECT_COUNT) + 1).clip(max=distinct[-1]))
    terms = np.empty((len(GRID), counts.shape[1]))
    for genes in gene_blocks(counts):
        block = counts[:, genes]
        rows = row_of.take(block.astype(int), mode="clip")
        others = distinct[rows] != block
        rows[others] = distinct.searchsorted(block[others])
        terms[:, genes] = reduce(iadd, (table.take(library, 0) for library in rows)).T
    return terms


def best_dispersion(likelihoods: np.ndarray) -> np.ndarray:
    """The top of a cubic spline through each column, on either side of its highest grid point."""
    genes = np.arange(likelihoods.shape[1])
    top = likelihoods.argmax(0)
    heights = likelihoods - likelihoods[top, genes]
    curvature = _spline_curvature() @ heights
    best, best_height = _STEPS[top], np.zeros(len(genes))
    for left in (np.maximum(top - 1, 0), np.minimum(top, len(GRID) - 2)):
        width = np.diff(_STEPS)[left]
        c = curvature[left, genes] * width**2 / 2
        d = (curvature[left + 1, genes] - curvature[left, genes]) * width**2 / 6
        b = heights[left + 1, genes] - heights[left, genes] - c - d
        with np.errstate(invalid="ignore", divide="ignore"):
            peak = b / (np.sqrt(c * c - 3 * b * d) - c)
            height = heights[left, genes] + peak * (b + peak * (c + peak * d))
        better = (peak > 0) & (peak < 1) & (height > best_height)
        best = np.where(better, _STEPS[left] + peak * width, best)
        best_height = np.where(better, height, best_height)
    return 0.1 * 2.0**best


def _spline_curvature() -> np.ndarray:
    """Maps heights to second derivatives. At each end the third follows the cubic through four points."""
    identity, widths = np.eye(len(GRID)), np.diff(_STEPS)[:, None]
    slopes = np.diff(identity, axis=0) / widths
    second = np.diff(slopes, axis=0) / (_STEPS[2:] - _STEPS[:-2])[:, None]
    third = np.diff(second, axis=0) / (_STEPS[3:] - _STEPS[:-3])[:, None]
    share = widths[:-1] / (widths[:-1] + widths[1:])
    inner = share * identity[:-2] + 2 * identity[1:-1] + (1 - share) * identity[2:]
    return np.linalg.solve(
        np.vstack([slopes[0], inner, slopes[-1]]), 6 * np.vstack([third[0], second, third[-1]])
    )


def _smooth_over(abundance: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tricube local means, interpolated between knots that lie closer than their windows (Loader 1999)."""
    genes = len(abundance)
    span = min(0.25 + 0.75 * np.sqrt(50 / genes), 1)
    neighbours = max(int(genes * span + 1e-12), 1)

    def window(centre: float) -> float:
        return max(np.partition(np.abs(abundance - centre), neighbours - 1)[neighbours - 1], 1e-3)

    def knots_between(low: float, high: float) -> list[float]:
        if high - low <= 0.8 * min(window(low), window(high)):
            return []
        middle = (low + high) / 2
        return [*knots_between(low, middle), middle, *knots_between(middle, high)]

    low, high = abundance.min(), abundance.max()
    knots = np.array([low, *knots_between(low, high), high])
    distances = np.abs(abundance[:, None] - knots) / [window(knot) for knot in knots]
    weights = np.maximum(1 - distances**3, 0) ** 3 + 1e-100
    return np.array([np.interp(abundance, knots, row) for row in values @ weights / weights.sum(0)])


def _prior_df(deviance: np.ndarray, df: np.ndarray, abundance: np.ndarray) -> float:
    """From how much more the log variances scatter about their trend than chance explains (Smyth 2004)."""
    known = df > 0
    if known.sum() < 3:
        return np.inf
    variance, half_df, abundance = deviance[known] / df[known], df[known] / 2, abundance[known]
    variance = np.maximum(variance, 1e-5 * (np.median(variance) or 1))
    logs = np.log(variance) - digamma(half_df) + np.log(half_df)
    basis = _natural_spline(abundance, 2 + (len(logs) >= 6) + (len(logs) >= 30))
    fitted, _, rank, _ = np.linalg.lstsq(basis, logs)
    excess = np.sum((logs - basis @ fitted) ** 2) / (len(logs) - rank) - polygamma(1, half_df).mean()
    if excess <= 1e-6:
        return np.inf
    # Newton's method on 1 / trigamma, which is nearly straight.
    half_prior = 0.5 + 1 / excess
    for _ in range(30):
        trigamma = polygamma(1, half_prior)
        half_prior += trigamma * (1 - trigamma / excess) / polygamma(2, half_prior)
    return float(2 * half_prior)


def _natural_spline(values: np.ndarray, knot_count: int) -> np.ndarray:
    knots = np.unique(np.quantile(values, np.linspace(0, 1, knot_count)))
    cubes = np.maximum(values[:, None] - knots[:-1], 0) ** 3 / (knots[-1] - knots[:-1])
    return np.column_stack([np.ones(len(values)), values, cubes[:, :-1] - cubes[:, -1:]])
