"""Cross-validation of a two-class classifier, and what its held-out scores tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from models.learn.classifier import Classifier, logistic
from models.learn.ensemble import balanced_weights

_ROC_POINTS = 200
_ROWS_SHUFFLED_PER_FOLD = 400


@dataclass(frozen=True)
class CrossFit:
    """Row `i` is held out of `classifiers[folds[i]]`, which gives it `scores[i]`."""

    classifiers: Sequence[Classifier]
    folds: np.ndarray
    scores: np.ndarray


def deal_folds(labels: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    folds = np.empty(len(labels), np.int64)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % fold_count
    return folds


def score_held_out(classifiers: Sequence[Classifier], features: np.ndarray, folds: np.ndarray) -> CrossFit:
    scores = np.empty(len(folds))
    for fold, classifier in enumerate(classifiers):
        scores[folds == fold] = classifier.score(features[folds == fold])
    return CrossFit(classifiers, folds, scores)


def metrics(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    sensitivity, specificity = float(np.mean(scores[labels] > 0)), float(np.mean(scores[~labels] <= 0))
    return {
        "accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "auc": float(roc_auc_score(labels, scores)),
    }


def roc_points(scores: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    false_rates, true_rates, _ = roc_curve(labels, scores)
    kept = np.unique(np.linspace(0, len(false_rates) - 1, _ROC_POINTS).round().astype(int))
    return {"false_positive_rate": false_rates[kept], "true_positive_rate": true_rates[kept]}


def fit_calibration(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The slope and intercept that turn a score into a log likelihood ratio (Platt's method, at even odds).

    Labels are softened by one pseudo-row a class, so that classes which separate give no certainty.
    """
    positives, negatives = labels.sum(), (~labels).sum()
    targets = np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    weights = balanced_weights(labels)
    fitted = LogisticRegression(C=1e3).fit(
        np.tile(scores, 2)[:, None],
        np.repeat([True, False], len(scores)),
        sample_weight=np.concatenate([weights * targets, weights * (1 - targets)]),
    )
    return float(fitted.coef_.item()), float(fitted.intercept_.item())


def permutation_importance(
    fitted: CrossFit, features: np.ndarray, labels: np.ndarray, seed: int
) -> np.ndarray:
    """The rise in held-out Brier score when one feature is shuffled among the rows."""
    rng = np.random.default_rng(seed)
    rises = np.zeros(features.shape[1])
    for fold, classifier in enumerate(fitted.classifiers):
        rows = rng.permutation(np.flatnonzero(fitted.folds == fold))[:_ROWS_SHUFFLED_PER_FOLD]
        held_out, truth = features[rows], labels[rows]
        weights = balanced_weights(labels)[rows]
        before = (logistic(fitted.scores[rows]) - truth) ** 2
        for column in range(features.shape[1]):
            shuffled = held_out.copy()
            shuffled[:, column] = rng.permutation(held_out[:, column])
            after = (logistic(classifier.score(shuffled)) - truth) ** 2
            rises[column] += np.average(after - before, weights=weights)
    return rises / len(fitted.classifiers)
