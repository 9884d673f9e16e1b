"""The last stage of `label-train`: judge the held-out scores, calibrate the model and save it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from models.job import Job
from models.labeling.calibration import log_ratios
from models.labeling.design import CONTROLS, FINAL, LAYERS, MODEL, Comparison, Design
from models.labeling.extract import ADAPTER_COLUMNS
from models.labeling.fit_calibration import Scored, fit_calibration, refit_calibration
from models.labeling.kind import FIT_STAGE, MODEL_FILE, TrainParameters
from models.labeling.model import MODEL_KIND, LabelModel
from models.labeling.runs import common_setup
from models.labeling.train import WEIGHTS_FILE, scores_file
from models.learn.classifier import logistic
from models.learn.model_file import save_model
from models.learn.validation import metrics

_LENGTH_EDGES = (0, 250, 500, 1000, 2000, np.inf)
_PROBABILITY_EDGES = np.linspace(0, 1, 11)
_MAX_BASELINE_READS = 20_000
_MIN_GENES_TO_REWEIGHT = 100
_USELESS_AUROC = 0.6
_RIVAL_MARGIN = 0.05


@dataclass(frozen=True)
class HeldOut:
    rows: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    log_ratios: np.ndarray


def validate(job: Job[TrainParameters]) -> None:
    design = Design(job)
    sites = design.column("sites")
    held_out = {name: _held_out(design, name) for name in design.comparisons if name != FINAL}
    own = held_out[MODEL]
    unseen, scores = (
        design.comparisons[FINAL].split.folds[0].test,
        np.load(_fitted(job, scores_file(FINAL, 0))),
    )
    is_control = design.has_role("control")[unseen]
    controls, control_scores = unseen[is_control], scores[is_control]
    sets = [_scored(design, own.rows, own.scores, own.labels)]
    if len(unseen := unseen[~is_control]):
        sets.insert(0, _scored(design, unseen, scores[~is_control], design.has_role("labeled")[unseen]))
    calibration, purity = fit_calibration(sets)
    model = LabelModel(
        classifier=job.params.classifier,
        version=2,
        base=job.params.base,
        uses_trace=design.uses_trace,
        calibration=calibration,
        null_scores=sets[0].null_scores(),
        refits=refit_calibration(sets, job.params.seed),
        **vars(common_setup(job)),
    )
    with np.load(_fitted(job, WEIGHTS_FILE)) as arrays:
        save_model(job.output_path(MODEL_FILE.name), MODEL_KIND, model, dict(arrays))

    control_ratios = log_ratios(calibration, control_scores, sites[controls])
    rows = [_row(name, "all", found.log_ratios, found.labels) for name, found in held_out.items()]
    rows[1:1] = _rows_by_length(own, design.column("length")[own.rows])
    rows += _uninformed_rows(design)
    for sample in job.samples_with_role("control"):
        ratios = control_ratios[design.column("sample")[controls] == sample.name]
        rows.append(_row("control", sample.name, ratios, np.zeros(len(ratios), bool)))
    job.write_rows("validation", pl.DataFrame(rows))
    job.write_rows("calibration", _calibration_bins(own))
    _write_reads(design, np.append(own.rows, controls), np.append(own.log_ratios, control_ratios))
    _summarise(design, model, purity, {row["scores"]: row for row in rows if row["subset"] == "all"})


def _fitted(job: Job[TrainParameters], name: str) -> Path:
    return next(folder / name for folder in job.shard_folders(FIT_STAGE) if (folder / name).exists())


def _scored(design: Design, rows: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Scored:
    """A few genes cannot show how genes differ, and then each read is a group."""
    loci = design.column("locus")
    groups = loci[rows] if loci.max() + 1 >= _MIN_GENES_TO_REWEIGHT else rows
    return Scored(scores, design.column("sites")[rows], labels, groups)


def _held_out(design: Design, name: str) -> HeldOut:
    """Each fold's scores are calibrated on those of the other folds."""
    comparison = design.comparisons[name]
    folds = comparison.split.folds
    rows = np.concatenate([fold.test for fold in folds])
    numbers = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    scores = np.concatenate([np.load(_fitted(design.job, scores_file(name, n))) for n in range(len(folds))])
    labels, sites, ratios = comparison.labels[rows], design.column("sites")[rows], np.empty(len(rows))
    for number in range(len(folds)):
        own = numbers == number
        others = ~own if len(np.unique(labels[~own])) == 2 else np.ones_like(own)
        calibration, _ = fit_calibration([_scored(design, rows[others], scores[others], labels[others])])
        ratios[own] = log_ratios(calibration, scores[own], sites[own])
    return HeldOut(rows, labels, scores, ratios)


def _row(scores: str, subset: str, ratios: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    labeled, unlabeled = ratios[labels] > 0, ratios[~labels] > 0
    return {
        "scores": scores,
        "subset": subset,
        "labeled_reads": len(labeled),
        "unlabeled_reads": len(unlabeled),
        "auroc": metrics(ratios, labels)["auc"] if len(labeled) and len(unlabeled) else np.nan,
        "sensitivity": labeled.mean() if len(labeled) else np.nan,
        "false_positive_rate": unlabeled.mean() if len(unlabeled) else np.nan,
    }


def _rows_by_length(found: HeldOut, lengths: np.ndarray) -> Iterator[dict[str, Any]]:
    for low, high in pairwise(_LENGTH_EDGES):
        if (inside := (lengths >= low) & (lengths < high)).any():
            subset = f"{low}-{high - 1}" if np.isfinite(high) else f"{low}+"
            yield _row(MODEL, subset, found.log_ratios[inside], found.labels[inside])


def _uninformed_rows(design: Design) -> Iterator[dict[str, Any]]:
    """What a read's sequence, length or adapter alone gives away, on the model's own folds."""
    log_lengths = np.log(design.column("length") / np.median(design.column("length")))
    for name, features in (
        ("sequence_only", design.compositions()),
        ("length_only", np.column_stack([log_lengths, log_lengths**2])),
        ("adapter_only", design.reads.select(ADAPTER_COLUMNS).to_numpy()),
    ):
        yield _row(name, "all", *_logistic_scores(features, design.comparisons[MODEL]))


def _logistic_scores(features: np.ndarray, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    scores, labels = [], []
    for fold in comparison.split.folds:
        rows = fold.train[:: 1 + len(fold.train) // _MAX_BASELINE_READS]
        scaler = StandardScaler()
        regression = LogisticRegression(C=0.05, class_weight="balanced", max_iter=1000)
        regression.fit(scaler.fit_transform(features[rows].astype(np.float32)), comparison.labels[rows])
        scores.append(regression.decision_function(scaler.transform(features[fold.test].astype(np.float32))))
        labels.append(comparison.labels[fold.test])
    return np.concatenate(scores), np.concatenate(labels)


def _calibration_bins(found: HeldOut) -> dict[str, np.ndarray]:
    probabilities = logistic(found.log_ratios)
    weights = 1 / np.bincount(found.labels)[found.labels.astype(int)]
    reads, totals, predicted, observed = (
        np.histogram(probabilities, _PROBABILITY_EDGES, weights=values)[0]
        for values in (None, weights, weights * probabilities, weights * found.labels)
    )
    totals[reads == 0] = np.nan
    return {
        "probability_from": _PROBABILITY_EDGES[:-1].round(1),
        "probability_to": _PROBABILITY_EDGES[1:].round(1),
        "reads": reads,
        "predicted": predicted / totals,
        "observed": observed / totals,
    }


def _write_reads(design: Design, rows: np.ndarray, ratios: np.ndarray) -> None:
    place = pl.format("{}:{}", "chrom", pl.col("start") + 1)
    reads = design.reads.select("sample", "read_id", "role", "length", locus=place.first().over("locus"))
    design.job.write_rows("held_out", reads[rows].with_columns(probability=logistic(ratios)))


def _summarise(design: Design, model: LabelModel, purity: float, rows: dict[str, dict[str, Any]]) -> None:
    split, auroc = design.comparisons[MODEL].split, rows[MODEL]["auroc"]
    warnings = []
    if not split.by_gene:
        warnings.append(
            "The reads come from too few genes or templates to hold any out, so validation splits them by "
            "read and says nothing of other sequences."
        )
    if split.classes_by_run < 2:
        warnings.append(
            "Label and run are confounded, as validation could not hold out runs of both classes; train on "
            "two or more runs of each."
        )
    if auroc < _USELESS_AUROC:
        warnings.append(f"The model hardly tells the classes apart (AUROC {auroc:.2f}); give more reads.")
    elif CONTROLS in rows and rows[CONTROLS]["auroc"] > auroc - _RIVAL_MARGIN:
        warnings.append("The same training tells two unlabelled runs apart about as well as the two classes.")
    for sample in design.job.samples_with_role("labeled"):
        design.job.write_quality(sample.name, {"auroc": round(auroc, 4)}, warnings)
    design.job.write_summary(
        {
            **model.model_dump(include={"classifier", "base", "chemistry", "basecaller", "uses_trace"}),
            "auroc": auroc,
            "sensitivity": rows[MODEL]["sensitivity"],
            "false_positive_rate": rows[MODEL]["false_positive_rate"],
            "auroc_by_layer": {layer: rows[layer]["auroc"] for layer in LAYERS},
            "new_share_of_labeled_runs": purity,
            "split_by": "gene" if split.by_gene else "read",
            "runs_held_out": split.classes_by_run == 2,
            "folds": len(split.folds),
            "warnings": warnings,
        }
    )
