"""Multiple testing."""

import numpy as np
from numpy.typing import ArrayLike


def benjamini_hochberg(p_values: ArrayLike, tests: int | None = None) -> np.ndarray:
    """Each test's false discovery rate. NaN is no test, and stays NaN.

    Give `tests` when `p_values` holds only the smallest of that many; the rest then count as 1.
    """
    given = np.asarray(p_values, float)
    order = np.argsort(given, kind="stable")[: np.count_nonzero(~np.isnan(given))]
    scaled = given[order] * (len(order) if tests is None else tests) / np.arange(1, len(order) + 1)
    rates = np.full(len(given), np.nan)
    rates[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1)
    return rates
