"""The five classifiers of Makhamreh et al. 2022, with their settings. They take complete reads only."""

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from models.learn import convert
from models.learn.classifier import Classifier, Member, Neighbours, Scaler
from models.psi.kind import ClassifierName

# The support vector machine's time grows with the square of its reads, or faster.
_MAX_READS_PER_CLASS = 5_000


def fit_paper_classifier(
    name: ClassifierName, features: np.ndarray, labels: np.ndarray, seed: int
) -> Classifier:
    """The larger class is cut down to the smaller, and features are standardised."""
    rng = np.random.default_rng(seed)
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in (False, True)]
    kept = np.concatenate([rows[: min(_MAX_READS_PER_CLASS, *map(len, classes))] for rows in classes])
    features, labels = features[kept].astype(np.float64), labels[kept]
    spread = features.std(axis=0)
    no_limit = np.array([np.finfo(np.float32).max], np.float64)
    scaler = Scaler(
        features.mean(axis=0), np.where(spread > 0, spread, 1), no_limit, np.zeros(len(spread), bool)
    )
    return Classifier(scaler, [_fit(name, scaler(features), labels, seed)])


def _fit(name: ClassifierName, rows: np.ndarray, labels: np.ndarray, seed: int) -> Member:
    trees = {"n_estimators": 200, "max_depth": 5, "random_state": seed}
    match name:
        case "gbc":
            return convert.from_gradient_boosting(GradientBoostingClassifier(**trees).fit(rows, labels))
        case "rf":
            return convert.from_forest(RandomForestClassifier(**trees).fit(rows, labels))
        case "svm":
            return convert.from_support_vectors(SVC(C=200).fit(rows, labels))
        case "lr":
            return convert.from_linear(LogisticRegression(max_iter=1000).fit(rows, labels))
    assert name == "knn"
    return Neighbours(rows, labels)
