"""P-values that allow for errors which two traits of a read share.

A poor read is miscalled at both sites, and a label is miscalled as an edit. No test can tell that from a weak
link, but a sample's tests together can: an artefact is small and shows in nearly all of them.
"""

import numpy as np
import polars as pl
from scipy.special import gammaincc, ndtr

from models.molecules.kind import LARGEST_ARTEFACT
from models.stats.mixture import Z_95, estimate_fractions

_MAX_TESTS_FITTED = 20_000
_SIZES = 24
# True links are taken to have correlations of about this size.
_LINK_CORRELATION = 0.4
# The gain in log likelihood that it takes to assume more than the least artefact.
_EVIDENCE = 3.0


def fit_artefact(tests: pl.DataFrame, least: float) -> float:
    """The root mean square of the artefact, from a mixture of tests with and without a true link."""
    telling = tests.top_k(_MAX_TESTS_FITTED, by=pl.col("leverage") / pl.col("null_sd"))
    slope, null_sd, leverage, reach = telling.select("slope", "null_sd", "leverage", "reach").to_numpy().T
    sizes = np.linspace(least, LARGEST_ARTEFACT, _SIZES)
    unlinked = null_sd**2 + np.outer(sizes, leverage) ** 2
    without, linked = (
        -(slope**2 / variance + np.log(variance)) / 2
        for variance in (unlinked, unlinked + (_LINK_CORRELATION * reach) ** 2)
    )
    groups = np.repeat(np.arange(_SIZES), len(slope))
    share = np.nan_to_num(estimate_fractions((linked - without).ravel(), groups).value).clip(1e-6, 0.9)[
        :, None
    ]
    fits = np.logaddexp(without + np.log1p(-share), linked + np.log(share)).sum(axis=1)
    return float(sizes[fits.argmax()] if fits.max() - fits[0] > _EVIDENCE else least)


def judge(tests: pl.DataFrame, size: float) -> pl.DataFrame:
    """Adds `artefact`, `p_value`, and `margin`, half the width of the 95% interval.

    The artefact counts once as a shift, which all tests share, and once as the scatter between them.
    """
    slope, sd, null_sd, skew, leverage = (
        tests.select("slope", "sd", "null_sd", "skew", "leverage").to_numpy().T
    )
    artefact = size * leverage
    scatter = np.hypot(null_sd, artefact)
    outward_skew = np.sign(slope) * skew * (null_sd / scatter) ** 3
    p_value = sum(
        _upper_tail((np.abs(slope) + shift) / scatter, outward_skew) for shift in (-artefact, artefact)
    )
    return tests.with_columns(
        artefact=artefact, p_value=np.minimum(p_value, 1), margin=Z_95 * np.hypot(sd, artefact)
    )


def _upper_tail(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Rare marks meet by chance far more often than a normal tail says, and about as a gamma's does."""
    shape = 4 / np.maximum(skew, 0.01) ** 2
    return np.maximum(ndtr(-z), gammaincc(shape, np.maximum(shape + z * np.sqrt(shape), 0)))
