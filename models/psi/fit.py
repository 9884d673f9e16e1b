"""Fit one site's model to its standards, and say how well it does on reads that it did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from models.learn.classifier import Classifier
from models.learn.ensemble import fit_ensemble
from models.learn.validation import CrossFit, deal_folds, fit_calibration, metrics, score_held_out
from models.psi.kind import ClassifierName
from models.psi.metadata import FOLDS
from models.psi.paper import fit_paper_classifier
from models.psi.quality import WITNESSES
from models.psi.site_model import SiteModel, is_complete
from models.stats.mixture import estimate_fractions
from models.stats.standards import Standards, bin_counts, score_bins, score_edges

MIN_READS_PER_STANDARD = 10
TITRATION_STEPS = np.arange(21) / 20


@dataclass(frozen=True)
class Trial:
    """A classifier's cross-validation. `fitted` covers the reads that it can take, which `taken` marks."""

    name: ClassifierName
    features: np.ndarray
    labels: np.ndarray
    taken: np.ndarray
    fitted: CrossFit

    @property
    def scores(self) -> np.ndarray:
        scores = np.full(len(self.labels), np.nan)
        scores[self.taken] = self.fitted.scores
        return scores

    def validation(self) -> dict[str, float]:
        labels, complete = self.labels[self.taken], is_complete(self.features)
        return {
            "modified_reads": int(labels.sum()),
            "unmodified_reads": int((~labels).sum()),
            **metrics(self.fitted.scores, labels),
            "modified_complete": float(complete[self.labels].mean()),
            "unmodified_complete": float(complete[~self.labels].mean()),
        }


def taken_by(name: ClassifierName, features: np.ndarray) -> np.ndarray:
    return np.ones(len(features), bool) if name == "ensemble" else is_complete(features)


def can_train(name: ClassifierName, features: np.ndarray, labels: np.ndarray) -> bool:
    return bool(np.bincount(labels[taken_by(name, features)], minlength=2).min() >= MIN_READS_PER_STANDARD)


def fit_fold(
    name: ClassifierName, features: np.ndarray, labels: np.ndarray, seed: int, fold: int
) -> Classifier:
    """The classifier that does not see this fold."""
    taken = np.flatnonzero(taken_by(name, features))
    seen = taken[deal_folds(labels[taken], FOLDS, seed) != fold]
    fit = fit_ensemble if name == "ensemble" else partial(fit_paper_classifier, name)
    return fit(features[seen], labels[seen], seed + fold)


def run_trial(
    name: ClassifierName,
    features: np.ndarray,
    labels: np.ndarray,
    seed: int,
    fitted: Sequence[Classifier] = (),
) -> Trial:
    """`fitted` holds what `fit_fold` gave for each fold, if other steps have done that."""
    taken = taken_by(name, features)
    classifiers = fitted or [fit_fold(name, features, labels, seed, fold) for fold in range(FOLDS)]
    folds = deal_folds(labels[taken], FOLDS, seed)
    return Trial(name, features, labels, taken, score_held_out(classifiers, features[taken], folds))


def build_model(trial: Trial, seed: int) -> SiteModel:
    scores, labels = trial.scores, trial.labels
    edges, counts = _calibrate(scores, labels)
    rows = np.column_stack([trial.features, scores]).astype(np.float32)
    rng = np.random.default_rng(seed)
    unmodified, modified = (rng.permutation(rows[labels == label])[:WITNESSES] for label in (False, True))
    return SiteModel(
        trial.fitted.classifiers,
        trial.name == "ensemble",
        edges,
        counts,
        _complete_calls(trial),
        np.array(fit_calibration(trial.fitted.scores, labels[trial.taken])),
        (unmodified, modified),
    )


def titrate(trial: Trial, site_calls: np.ndarray | None) -> dict[str, np.ndarray]:
    """Reads are weighted to each mixture, so the table shows a method's bias without sampling noise."""
    labels = trial.labels
    weights = np.where(
        labels, TITRATION_STEPS[:, None] / labels.sum(), (1 - TITRATION_STEPS[:, None]) / (~labels).sum()
    )
    steps = np.repeat(np.arange(len(weights)), len(labels))
    log_ratios = np.tile(_held_out_log_ratios(trial), len(weights))
    complete = is_complete(trial.features)
    called, calls = complete & (trial.scores > 0), _complete_calls(trial)
    with np.errstate(invalid="ignore", divide="ignore"):  # a standard may have no complete read
        false_rate, true_rate = calls[:, 1] / calls.sum(axis=1)
        true_positives, false_positives = (
            weights @ (called & side) / (weights @ complete) for side in (labels, ~labels)
        )
        count = true_positives + false_positives
        table = {
            "fraction": TITRATION_STEPS,
            "mixture": estimate_fractions(log_ratios, steps, weights=weights.ravel()).value,
            "count": count,
            "recorrected": (count - false_rate) / (true_rate - false_rate),
            "true_positives": true_positives,
            "false_positives": false_positives,
        }
        if site_calls is not None:
            table["u_to_c"] = weights @ (site_calls == "C") / (weights @ np.isin(site_calls, ["C", "T"]))
    return table


def _calibrate(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scored = ~np.isnan(scores)
    edges = score_edges(scores[scored], labels[scored])
    return edges, np.array([bin_counts(scores[labels == label], edges) for label in (False, True)])


def _complete_calls(trial: Trial) -> np.ndarray:
    complete = is_complete(trial.features)
    cells = 2 * trial.labels[complete] + (trial.scores[complete] > 0)
    return np.bincount(cells, minlength=4).reshape(2, 2).astype(float)


def _held_out_log_ratios(trial: Trial) -> np.ndarray:
    scores, log_ratios = trial.scores, np.empty(len(trial.labels))
    folds = np.arange(len(scores)) % FOLDS
    folds[trial.taken] = trial.fitted.folds
    for fold in range(FOLDS):
        held_out = folds == fold
        edges, counts = _calibrate(scores[~held_out], trial.labels[~held_out])
        unmodified, modified = np.maximum(Standards(*counts).shares, 1e-12)
        log_ratios[held_out] = np.log(modified / unmodified)[score_bins(scores[held_out], edges)]
    return log_ratios
