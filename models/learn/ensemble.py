"""The default classifier for rows of features: boosted trees, randomised trees and a small network.

Each is the best of the three on some set of standards, and their mean is about as good as the best on all.
"""

import warnings

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from models.learn import convert
from models.learn.classifier import Classifier, Network, Scaler

_NORMAL_DECILE_RANGE = 2.563
_SCALED_LIMIT = 4.0
# Below this, a plain network does as well, and spares the import of torch.
_ROWS_FOR_WINDOWS = 1_000
_STRAIGHT = np.array([[-_SCALED_LIMIT, _SCALED_LIMIT, 1]], np.float32)


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    return np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))


def fit_ensemble(features: np.ndarray, labels: np.ndarray, seed: int) -> Classifier:
    """Features may be missing, and that a feature is missing counts as evidence."""
    scaler = _robust_scaler(features)
    rows, weights, count = scaler(features), balanced_weights(labels), len(labels)
    boosting = HistGradientBoostingClassifier(
        max_iter=int(np.clip(count / 25, 60, 400)),
        learning_rate=float(np.clip(250 / count, 0.025, 0.12)),
        max_leaf_nodes=int(np.clip(count / 300, 8, 31)),
        min_samples_leaf=int(np.clip(count / 40, 3, 40)),
        max_features=0.15,
        max_bins=int(np.clip(count / 10, 16, 127)),
        l2_regularization=float(np.clip(count / 2000, 0.1, 5)),
        early_stopping=False,
        random_state=seed,
    ).fit(rows, labels, weights)
    forest = ExtraTreesClassifier(
        60, max_features=0.5, min_samples_leaf=max(count // 1500, 1), random_state=seed
    ).fit(rows, labels, weights)
    members = convert.from_histogram_boosting(boosting), convert.from_forest(forest)
    if count < _ROWS_FOR_WINDOWS:
        return Classifier(scaler, [*members, _fit_network(rows, labels, weights, seed)])
    from models.learn.window_training import fit_window_network

    return Classifier(scaler, [*members, fit_window_network(rows, scaler.flagged, labels, weights, seed)])


def _fit_network(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> Network:
    network = MLPClassifier(
        (48,),
        alpha=min(3.0, 600 / len(labels)),
        learning_rate_init=0.005,
        max_iter=150,
        n_iter_no_change=150,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # it is meant to stop at max_iter
        network.fit(rows, labels, sample_weight=weights)
    return convert.from_network(network, _STRAIGHT)


def _robust_scaler(features: np.ndarray) -> Scaler:
    missing = np.isnan(features)
    known = np.where(missing.all(axis=0), 0, features).astype(np.float64)
    low, centre, high = np.nanquantile(known, [0.1, 0.5, 0.9], axis=0)
    # A rare flag has no range between its deciles.
    spread = np.where(
        high > low, (high - low) / _NORMAL_DECILE_RANGE, np.nanmax(np.abs(known - centre), axis=0)
    )
    return Scaler(centre, np.where(spread > 0, spread, 1), np.array([_SCALED_LIMIT]), missing.any(axis=0))
