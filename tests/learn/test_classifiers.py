import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from models.formats.detect import InputFile
from models.learn import convert
from models.learn.classifier import Classifier, Neighbours, WindowNetwork, logistic, ramp_inputs
from models.learn.ensemble import fit_ensemble
from models.learn.model_file import BadModel, open_arrays
from models.learn.validation import (
    deal_folds,
    fit_calibration,
    metrics,
    permutation_importance,
    score_held_out,
)


def two_classes(seed, count=300):
    """Only the first column tells them apart, by two standard deviations. The last has many ties."""
    rng = np.random.default_rng(seed)
    labels = rng.random(count) < 0.3
    rows = rng.normal(size=(count, 4))
    rows[:, 0] += 2 * labels
    rows[:, 3] = rows[:, 3].round(1)
    return rows.astype(np.float32), labels


TRAINING, TEST = two_classes(0), two_classes(1)


@pytest.mark.parametrize(
    ("estimator", "copy"),
    [
        (HistGradientBoostingClassifier(max_iter=20), convert.from_histogram_boosting),
        (GradientBoostingClassifier(n_estimators=20), convert.from_gradient_boosting),
        (LogisticRegression(), convert.from_linear),
        (SVC(C=200), convert.from_support_vectors),
    ],
)
def test_arrays_give_scikit_learns_scores(estimator, copy):
    estimator.fit(*TRAINING)
    assert copy(estimator).log_odds(TEST[0]) == pytest.approx(estimator.decision_function(TEST[0]), abs=2e-3)


@pytest.mark.parametrize(
    "estimator", [RandomForestClassifier(20), ExtraTreesClassifier(20, min_samples_leaf=3)]
)
def test_arrays_give_a_forests_votes(estimator):
    votes = convert.from_forest(estimator.fit(*TRAINING)).total(TEST[0]) / 20
    assert votes == pytest.approx(estimator.predict_proba(TEST[0])[:, 1], abs=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_arrays_give_a_networks_probabilities():
    ramps = np.array([[-4, 0, 0.25], [0, 1, 1], [1, 4, 0.5]], np.float32)
    fitted = MLPClassifier((8,), max_iter=20).fit(ramp_inputs(TRAINING[0], ramps), TRAINING[1])
    expected = fitted.predict_proba(ramp_inputs(TEST[0], ramps))[:, 1]
    assert logistic(convert.from_network(fitted, ramps).log_odds(TEST[0])) == pytest.approx(
        expected, abs=1e-5
    )


def test_neighbours_call_as_scikit_learn_does():
    expected = KNeighborsClassifier(5).fit(*TRAINING).predict(TEST[0])
    assert np.array_equal(Neighbours(*TRAINING).log_odds(TEST[0]) > 0, expected)


def test_calibration_gives_likelihood_ratios_whatever_the_class_sizes():
    rows, labels = two_classes(2, 50_000)
    assert fit_calibration(rows[:, 0], labels) == pytest.approx((2, -2), abs=0.06)


def cross_fit(rows, labels):
    folds = deal_folds(labels, 3, seed=0)
    fitted = [fit_ensemble(rows[folds != fold], labels[folds != fold], fold) for fold in range(3)]
    return score_held_out(fitted, rows, folds)


def test_cross_validation_finds_the_feature_that_matters_and_no_more():
    rows, labels = TRAINING
    fitted = cross_fit(rows, labels)
    assert 0.85 < metrics(fitted.scores, labels)["auc"] < 0.95  # the best possible is 0.92
    assert permutation_importance(fitted, rows, labels, 0).argmax() == 0
    assert metrics(cross_fit(rows[:, 1:], labels).scores, labels)["auc"] < 0.6


def test_a_missing_feature_is_evidence():
    rows, labels = TRAINING
    rows = rows[:, 1:].copy()
    rows[labels, 0] = np.nan
    scores = fit_ensemble(rows, labels, 0).score(np.array([[np.nan, 0, 0], [0, 0, 0]], np.float32))
    assert scores[0] > 1 and scores[1] < -1


@pytest.mark.parametrize("features", [1, 4])
def test_a_window_network_learns_a_bend_and_a_gap_and_survives_its_file(features, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, features)).astype(np.float32)
    labels = np.abs(rows[:, -1]) > 0.7
    rows[labels & (rng.random(1500) < 0.3), -1] = np.nan
    fitted = fit_ensemble(rows[:1000], labels[:1000], 0)
    network = Classifier(fitted.scaler, fitted.members[-1:])
    assert network.member_types == ["window_network"]
    assert metrics(network.score(rows[1000:]), labels[1000:])["accuracy"] > 0.95

    path = tmp_path / "model.safetensors"
    save_file({name: np.ascontiguousarray(array) for name, array in fitted.arrays().items()}, path)
    with open_arrays(InputFile(path, path.name, "model")) as arrays:
        assert np.allclose(
            Classifier.read(arrays, fitted.member_types, features).score(rows), fitted.score(rows), atol=1e-4
        )
        with pytest.raises(BadModel, match="does not fit"):
            WindowNetwork.read(arrays.under(2), fitted.scaler.columns + 1)
