"""The elastic net with glmnet's penalties, for many more features than donors."""

import warnings
from collections.abc import Sequence

import numpy as np

_MAX_STEPS = 100


def weight_path(
    features: np.ndarray, ages: np.ndarray, l1_ratio: float, penalties: Sequence[float]
) -> np.ndarray:
    """Penalties by features. `features` is standardized, features by donors, and the penalties fall."""
    weights = np.zeros((len(penalties), len(features)))
    if not len(features) or not ages.std():
        return weights
    target = ages - ages.mean()
    if l1_ratio == 1:
        return _lasso_path(features, target, penalties)
    residuals, products, gram = target, features @ target, _ActiveGram(features)
    for row, penalty in enumerate(penalties):
        l1, l2 = len(ages) * penalty * l1_ratio, len(ages) * penalty * (1 - l1_ratio) / ages.std()
        # This start keeps the features that were active, and no others.
        scale = penalty / penalties[row - 1] if row and l1 else 1
        residuals, products = _solve(gram, target, l1, l2, scale * residuals, scale * products)
        weights[row] = _shrunk(products, l1) / l2
    return weights


class _ActiveGram:
    """X'X over the active features. Few change between steps, so it is updated and not rebuilt."""

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        self.signs = np.zeros(len(features), np.int8)
        self.matrix = np.zeros((features.shape[1],) * 2)
        self.signed_sum = np.zeros(features.shape[1])

    def move_to(self, signs: np.ndarray) -> None:
        changed = np.flatnonzero(signs != self.signs)
        rows, old, new = self.features[changed], self.signs[changed], signs[changed]
        joining, leaving = rows[old == 0], rows[new == 0]
        self.matrix += joining.T @ joining - leaving.T @ leaving
        self.signed_sum += (new - old) @ rows
        self.signs = signs


def _shrunk(products: np.ndarray, l1: float) -> np.ndarray:
    return products - products.clip(-l1, l1)


def _solve(
    gram: _ActiveGram, target: np.ndarray, l1: float, l2: float, residuals: np.ndarray, products: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method on the dual, whose unknowns are the donors' residuals (Li, Sun and Toh 2018).

    `products` are the features' with the residuals. A step is exact for the current signs of the weights, so
    it is done once those stop changing.
    """

    def signs(products: np.ndarray) -> np.ndarray:
        return (products > l1).view(np.int8) - (products < -l1).view(np.int8)

    def dual(residuals: np.ndarray, products: np.ndarray) -> float:
        shrunk = _shrunk(products, l1)
        return float(residuals @ (residuals / 2 - target) + shrunk @ shrunk / (2 * l2))

    before = None
    for _ in range(_MAX_STEPS):
        gram.move_to(signs(products))
        best = np.linalg.solve(gram.matrix + l2 * np.eye(len(target)), l2 * target + l1 * gram.signed_sum)
        best_products = gram.features @ best
        if (not l1 and gram.signs.all()) or np.array_equal(signs(best_products), gram.signs):
            return best, best_products
        before = dual(residuals, products) if before is None else before
        for _ in range(30):
            if (after := dual(best, best_products)) < before:
                break
            best, best_products = (best + residuals) / 2, (best_products + products) / 2
        residuals, products, before = best, best_products, after
    return residuals, products


def _lasso_path(features: np.ndarray, target: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of duplicate features
        knots, _, path = lars_path(
            features.T, target, method="lasso", alpha_min=penalties[-1], max_iter=10_000
        )
    weights = np.zeros((len(penalties), len(features)))
    for feature in np.flatnonzero(path.any(1)):
        weights[:, feature] = np.interp(penalties, knots[::-1], path[feature, ::-1])
    return weights
