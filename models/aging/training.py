"""Fitting a clock. Whatever looks at ages, selection and tuning included, sees only the donors given here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from models.aging.elastic_net import weight_path
from models.aging.kind import ClockTrainParameters
from models.aging.trends import is_associated
from models.stats.ranks import spearman

if TYPE_CHECKING:
    from models.learn.trees import Trees

_INNER_FOLDS = 5
_L1_RATIOS = {"elastic-net": (0.0, 0.01, 0.1, 0.5), "lasso": (1.0,), "ridge": (0.0,)}
_PENALTY_STEPS = 10
_FEATURE_SHARES = (0.03, 0.1, 0.3)
_TUNING_TREES = 50
_CALIBRATION_POINTS = 200


class TrainingSet(NamedTuple):
    """`features` is donors by features. `min_rho` is each feature's bar in the paper's selection."""

    features: np.ndarray
    ages: np.ndarray
    people: np.ndarray
    min_rho: np.ndarray

    def subset(self, donors: np.ndarray) -> Self:
        return self._replace(
            features=self.features[donors], ages=self.ages[donors], people=self.people[donors]
        )

    def folds(self, count: int, seed: int) -> Iterator[np.ndarray]:
        """Each fold's donors, dealt in order of age, and all of a person's samples together.

        Folds of unequal mean age would make predictions from noise correlate with age, negatively.
        """
        person = np.unique(self.people, return_inverse=True)[1]
        ages = np.bincount(person, self.ages) / np.bincount(person)
        count, rng = min(count, len(ages)), np.random.default_rng(seed)
        fold = np.empty(len(ages), int)
        rounds = rng.permuted(np.tile(np.arange(count), (len(ages) // count + 1, 1)), axis=1)
        fold[np.argsort(ages, kind="stable")] = rounds.ravel()[: len(ages)]
        return (fold[person] == number for number in range(count))

    def columns(self, selection: str) -> np.ndarray:
        if selection == "paper":
            rho = spearman(self.features, self.ages)
            return np.flatnonzero(is_associated(rho, len(self.ages), self.min_rho))
        return np.flatnonzero(np.ptp(self.features, axis=0) > 1e-9)


@dataclass(frozen=True)
class Clock:
    """It reads the features `columns`, standardized. With `trees`, `weights` are only importances."""

    columns: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    weights: np.ndarray
    intercept: float
    settings: dict[str, Any]
    trees: "Trees | None" = None
    calibration: np.ndarray | None = None

    def standardize(self, features: np.ndarray) -> np.ndarray:
        return (features[:, self.columns] - self.means) / self.sds

    def predict(self, features: np.ndarray) -> np.ndarray:
        scores = self.standardize(features)
        raw = self.trees.total(scores) if self.trees else self.intercept + scores @ self.weights
        return raw if self.calibration is None else np.interp(raw, *self.calibration)


def fit_clock(training: TrainingSet, params: ClockTrainParameters) -> Clock:
    selections = ("none", "paper") if params.selection == "tuned" else (params.selection,)
    return (_fit_forest if params.method == "random-forest" else _fit_linear)(training, params, selections)


def _standardized(training: TrainingSet, selection: str) -> tuple[Clock, np.ndarray]:
    """A clock that predicts the mean age, and its features by donors."""
    columns = training.columns(selection)
    rows = np.ascontiguousarray(training.features.T[columns])
    means = np.einsum("ij->i", rows) / len(training.ages)  # several times as fast as `mean` on short rows
    rows -= means[:, None]
    sds = np.sqrt(np.einsum("ij,ij->i", rows, rows) / len(training.ages))
    rows /= sds[:, None]
    blank = Clock(columns, means, sds, np.zeros(len(columns)), training.ages.mean(), {"selection": selection})
    return blank, rows


def _fit_linear(training: TrainingSet, params: ClockTrainParameters, selections: tuple[str, ...]) -> Clock:
    given = params.l1_ratio if params.method == "elastic-net" else None
    paths = {
        ratio: _penalties(training, ratio, params.penalty)
        for ratio in ([given] if given else _L1_RATIOS[params.method])
    }
    guesses = {
        (selection, ratio): np.zeros((len(path), len(training.ages)))
        for selection in selections
        for ratio, path in paths.items()
    }
    if len(guesses) > 1 or not params.penalty or params.calibrate:
        for held_out in training.folds(_INNER_FOLDS, params.seed):
            inner = training.subset(~held_out)
            for selection in selections:
                blank, rows = _standardized(inner, selection)
                scores = blank.standardize(training.features[held_out])
                for ratio, path in paths.items():
                    weights = weight_path(rows, inner.ages, ratio, path)
                    guesses[selection, ratio][:, held_out] = blank.intercept + weights @ scores.T
    errors = {
        (*setting, step): np.sum((guess[step] - training.ages) ** 2)
        for setting, guess in guesses.items()
        for step in range(len(guess) - 1 if params.penalty else 0, len(guess))
    }
    selection, ratio, step = min(errors, key=errors.__getitem__)
    blank, rows = _standardized(training, selection)
    weights = weight_path(rows, training.ages, ratio, paths[ratio][: step + 1])[-1]
    used = weights != 0
    return Clock(
        blank.columns[used],
        blank.means[used],
        blank.sds[used],
        weights[used],
        intercept=blank.intercept,
        settings={"selection": selection, "l1_ratio": ratio, "penalty": paths[ratio][step]},
        calibration=_calibrate(guesses[selection, ratio][step], training.ages) if params.calibrate else None,
    )


def _calibrate(guesses: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Raw outputs, and the posterior median age of each: the estimate with the least absolute error.

    Held-out guesses are taken as a line in age plus normal noise, and the training ages as the prior.
    """
    distinct, donors = np.unique(ages, return_counts=True)
    slope = max(np.cov(ages, guesses)[0, 1], 0) / max(ages.var(ddof=1), 1e-12)
    expected = guesses.mean() + slope * (distinct - ages.mean())
    noise = max(np.std(guesses - slope * ages, ddof=2), 1e-6)
    raw = np.linspace(expected[0] - 4 * noise, expected[-1] + 4 * noise, _CALIBRATION_POINTS)
    weights = donors * softmax(-(((raw[:, None] - expected) / noise) ** 2) / 2, axis=1)
    below = (weights.cumsum(1) - weights / 2) / weights.sum(1, keepdims=True)
    return np.array([raw, [np.interp(0.5, shares, distinct) for shares in below]])


def _penalties(training: TrainingSet, l1_ratio: float, last: float | None) -> list[float]:
    """From a penalty that leaves next to no weight. Each fit starts from the one before."""
    first, span = (1 / l1_ratio, 300) if l1_ratio else (10 * len(training.min_rho), 1e7)
    path = max(training.ages.std(), 1e-9) * np.geomspace(first, first / span, _PENALTY_STEPS)
    return [*path[path > last].tolist(), last] if last else path.tolist()


def _fit_forest(training: TrainingSet, params: ClockTrainParameters, selections: tuple[str, ...]) -> Clock:
    """Tuned on held-out donors. Out-of-bag errors would favour selection, which has seen their ages."""
    from sklearn.ensemble import RandomForestRegressor

    from models.learn.convert import from_regression_forest

    def grow(rows: np.ndarray, ages: np.ndarray, share: float, trees: int) -> Any:
        tried = int(np.clip(share * len(rows), 1, 1000 * share))
        return RandomForestRegressor(trees, max_features=tried, random_state=params.seed).fit(rows.T, ages)

    errors = {(selection, share): 0.0 for selection in selections for share in _FEATURE_SHARES}
    for held_out in training.folds(3, params.seed):
        inner = training.subset(~held_out)
        for selection in selections:
            blank, rows = _standardized(inner, selection)
            scores = blank.standardize(training.features[held_out])
            for share in _FEATURE_SHARES:
                trees = min(_TUNING_TREES, params.trees)
                predicted = (
                    grow(rows, inner.ages, share, trees).predict(scores) if len(rows) else blank.intercept
                )
                errors[selection, share] += np.sum((predicted - training.ages[held_out]) ** 2)
    selection, share = min(errors, key=errors.__getitem__)
    blank, rows = _standardized(training, selection)
    if not len(rows):
        return blank
    forest = grow(rows, training.ages, share, params.trees)
    settings = {"selection": selection, "features_per_split": forest.max_features}
    grown = from_regression_forest(forest)
    return Clock(blank.columns, blank.means, blank.sds, forest.feature_importances_, 0, settings, grown)
