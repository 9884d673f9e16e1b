"""The default classifier for rows of features: boosted trees, randomised trees and a small network.

Each is the best of the three on some set of standards, and their mean is as good as the best on all.
"""

import warnings

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from models.learn import convert
from models.learn.classifier import Classifier, Scaler

_NORMAL_DECILE_RANGE = 2.563
_SCALED_LIMIT = 4.0


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    return np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))


def fit_ensemble(features: np.ndarray, labels: np.ndarray, seed: int) -> Classifier:
    """Features may be missing, and that a feature is missing counts as evidence."""
    scaler = _robust_scaler(features)
    rows, weights, count = scaler(features), balanced_weights(labels), len(labels)
    boosting = HistGradientBoostingClassifier(
        max_iter=int(np.clip(count / 30, 60, 250)),
        learning_rate=float(np.clip(300 / count, 0.05, 0.12)),
        max_leaf_nodes=int(np.clip(count / 300, 8, 31)),
        min_samples_leaf=int(np.clip(count / 40, 3, 20)),
        max_features=0.3,
        max_bins=int(np.clip(count / 10, 16, 255)),
        early_stopping=False,
        random_state=seed,
    )
    forest = ExtraTreesClassifier(100, max_features=0.3, max_leaf_nodes=256, random_state=seed)
    network = MLPClassifier(
        (64,),
        alpha=min(3.0, 600 / count),
        learning_rate_init=0.005,
        max_iter=int(np.clip(300_000 / count, 20, 150)),
        n_iter_no_change=150,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the network is meant to stop at max_iter
        for estimator in (boosting, forest, network):
            estimator.fit(rows, labels, sample_weight=weights)
    members = (
        convert.from_histogram_boosting(boosting),
        convert.from_forest(forest),
        convert.from_network(network),
    )
    return Classifier(scaler, members)


def _robust_scaler(features: np.ndarray) -> Scaler:
    missing = np.isnan(features)
    known = np.where(missing.all(axis=0), 0, features).astype(np.float64)
    low, centre, high = np.nanquantile(known, [0.1, 0.5, 0.9], axis=0)
    # A rare flag has no range between its deciles.
    spread = np.where(
        high > low, (high - low) / _NORMAL_DECILE_RANGE, np.nanmax(np.abs(known - centre), axis=0)
    )
    return Scaler(centre, np.where(spread > 0, spread, 1), np.array([_SCALED_LIMIT]), missing.any(axis=0))
