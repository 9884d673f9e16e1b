"""Does an outcome go with a trait that no read shows for certain? Many such tests at once.

The trait is a molecule's posterior probability. The outcome is a log tail length, or a mark's probability
stretched so that its mean is the marked fraction in any set of molecules. The slope of the outcome on the
trait is then the difference between molecules with and without the trait, undiluted by read errors.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

# However sure its calls claim to be, a basecaller errs about this often.
_LEAST_NOISE = 0.02
# The part of the variance of log tail lengths that is taken to be measurement.
_TAIL_NOISE_SHARE = 0.1
# An artefact of 1% of the molecules stands for a correlation of 3% between the errors of two traits.
_QUALITY_WEIGHT = 3
# A sum of squares to which a molecule that is surely in the minority adds about 1.
MIN_CONTRAST = 1.5
_MIN_FREEDOM = 8


class _Runs:
    """Consecutive rows that belong together."""

    def __init__(self, is_first: np.ndarray) -> None:
        self.starts = np.flatnonzero(is_first)
        self.sizes = np.diff(self.starts, append=len(is_first))

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, dtype=float)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.sum(values) / self.sizes

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.sizes)

    def centre(self, values: np.ndarray) -> np.ndarray:
        """A missing value becomes the mean."""
        known = ~np.isnan(values)
        if known.all():
            return values - self.spread(self.mean(values))
        filled = np.where(known, values, 0)
        return known * (filled - self.spread(self.sum(filled) / np.maximum(self.sum(known), 1)))


def associate(
    rows: pl.DataFrame,
    keys: Sequence[str],
    covariates: Sequence[str],
    min_molecules: int,
    *,
    within: str | None = "group",
    trait_has_errors: bool = True,
    trait_causes_miscalls: bool = False,
) -> pl.DataFrame:
    """A row per test with enough evidence. `rows` has `trait`, `outcome` and, for a mark, `reliability`.

    A test is a run of rows with the same `keys`, and molecules are compared only within its runs of `within`.
    `null_sd` and `skew` describe the slope when outcomes are permuted there. An artefact of size 1 would move
    the slope by `leverage`, and a strong true link by `reach`.
    """
    if not len(rows):
        return pl.DataFrame()
    is_first = pl.any_horizontal(pl.col(keys).ne_missing(pl.col(keys).shift())) | (
        pl.int_range(pl.len()) == 0
    )
    starts_cell = is_first | pl.col(within).ne_missing(pl.col(within).shift()) if within else is_first
    tests, cells = (_Runs(rows.select(first).to_series().to_numpy()) for first in (is_first, starts_cell))
    cells_of_tests = _Runs(np.isin(cells.starts, tests.starts, assume_unique=True))
    trait, outcome = rows["trait"].to_numpy(), rows["outcome"].to_numpy()
    given = [rows[name].to_numpy() for name in covariates if rows[name].count()]
    x, y = _residuals(tests, cells, [trait, outcome], given)

    with np.errstate(divide="ignore", invalid="ignore"):
        x2, y2, n = x * x, y * y, cells.sizes.astype(float)
        sxx, syy = tests.sum(x2), tests.sum(y2)
        slope = tests.sum(x * y) / sxx
        freedom = tests.sizes - cells_of_tests.sizes - len(given)
        variance = cells_of_tests.sum(cells.sum(x2) * cells.sum(y2) / np.maximum(n - 1, 1))
        variance *= (freedom + len(given)) / freedom
        third = cells.sum(x2 * x) * cells.sum(y2 * y) * n / np.maximum((n - 1) * (n - 2), 1)
        misfit = (y - tests.spread(slope) * x) ** 2
        slope_variance = np.maximum(tests.sum(x2 * misfit) / sxx, tests.mean(misfit)) / sxx

        doubt = tests.mean(trait * (1 - trait))
        trait_variance = sxx / tests.sizes + doubt
        trait_noise = np.maximum(trait_variance * doubt * tests.sizes / sxx, _LEAST_NOISE) * trait_has_errors
        mean = tests.mean(outcome)
        if "reliability" in rows:
            reliability = rows["reliability"].to_numpy()[tests.starts]
            noise_share, contrast = 1 - reliability, np.minimum(sxx, syy * reliability**2)
            outcome_noise = np.maximum(noise_share * syy / tests.sizes, _LEAST_NOISE)
        else:
            noise_share, contrast = _TAIL_NOISE_SHARE, sxx * (syy > 1e-9)
            outcome_noise = noise_share * syy / tests.sizes
        by_quality = _QUALITY_WEIGHT * np.sqrt(trait_noise * outcome_noise) / trait_variance
        found = {
            "molecules": tests.sizes,
            "slope": slope,
            "baseline": mean - slope * tests.mean(trait),
            "sd": np.sqrt(slope_variance * tests.sizes / (freedom - 1)),
            "null_sd": np.sqrt(variance) / sxx,
            "skew": cells_of_tests.sum(third) / variance**1.5,
            "leverage": np.hypot(by_quality, float(trait_causes_miscalls)),
            "reach": np.sqrt((1 - noise_share) * syy / tests.sizes / trait_variance),
        }
    is_telling = (tests.sizes >= min_molecules) & (freedom >= _MIN_FREEDOM) & (contrast >= MIN_CONTRAST)
    return rows.select(keys)[tests.starts].hstack(pl.DataFrame(found)).filter(is_telling & (variance > 0))


def _residuals(
    tests: _Runs, cells: _Runs, targets: Sequence[np.ndarray], covariates: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """What each cell's mean and each test's regression on the covariates leave (Gram-Schmidt)."""
    columns = [cells.centre(column) for column in (*covariates, *targets)]
    for _ in covariates:
        axis = columns.pop(0)
        length = tests.sum(axis * axis)
        length[length < 1e-12] = np.inf
        for column in columns:
            column -= axis * tests.spread(tests.sum(axis * column) / length)
    return columns
