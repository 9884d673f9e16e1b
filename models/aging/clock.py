"""The stages of `clock-train` and `clock`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from models.aging.check import clock_sheet, training_donors
from models.aging.donors import Donors, find_donors
from models.aging.kind import MODEL_FILE, ClockTrainParameters
from models.aging.normalization import Normalization, fit_scale, places
from models.aging.phenotypes import relate_phenotypes
from models.aging.records import ClockRecord, open_cohort
from models.aging.training import Clock, TrainingSet, fit_clock
from models.aging.trends import MIN_RHO
from models.analysis import Parameters
from models.enrichment.experiment import SAMPLE, assign_blocks
from models.enrichment.libraries import Libraries
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.matrices import Matrix, read_matrix
from models.job import Job
from models.learn.model_file import BadModel, open_arrays, prefixed, read_metadata, save_model
from models.stats.ranks import pearson

_MAX_TYPICAL_Z = 8  # of a donor's median feature; training donors lie near 0.7
_MIN_FEATURES_CHECKED = 10
_ARRAYS = ("means", "sds", "weights", "calibration")


def train(job: Job[ClockTrainParameters]) -> None:
    params, libraries = job.params, clock_sheet(job)
    donors = training_donors(job, libraries)
    discovery = ~donors.in_validation
    matrix, normalization = _read_values(job, libraries, counts=params.scale == "counts")
    normalization = normalization or _fit_scale(matrix, donors, discovery, params)
    layers = {
        "expression": normalization.record.genes if params.layers != "level" else [],
        "level": normalization.record.level_genes if donors.enriched is not None else [],
    }
    listed = pl.DataFrame(
        [(layer, gene) for layer, genes in layers.items() for gene in genes], ["layer", "gene"], orient="row"
    )
    if listed.is_empty():
        raise InputError("The cohort has no called gene, and so no levels; set layers to expression.")
    features = _features(normalization, matrix, donors, layers["expression"], layers["level"])
    min_rho = listed["layer"].replace_strict(MIN_RHO).to_numpy()
    training = TrainingSet(features, donors.ages, np.array(donors.people), min_rho).subset(discovery)

    clock = fit_clock(training, params)
    median_age = float(np.median(training.ages))
    predicted, baseline = clock.predict(features), np.full(len(donors), median_age)
    folds = list(training.folds(params.folds, params.seed))
    for held_out in folds:
        rest, rows = training.subset(~held_out), np.flatnonzero(discovery)[held_out]
        predicted[rows], baseline[rows] = (
            fit_clock(rest, params).predict(features[rows]),
            np.median(rest.ages),
        )

    used = listed[clock.columns].with_columns(weight=clock.weights)
    _save(job, normalization, clock, used, median_age)
    job.write_rows("weights", used.sort(-pl.col("weight").abs(), maintain_order=True))
    table = _write_predictions(
        job, donors, predicted, baseline, np.where(discovery, "discovery", "validation")
    )
    job.write_summary(
        {
            **{name: _errors(table.filter(cohort=name)) for name in ("discovery", "validation")},
            "folds": len(folds),
            "normalization": normalization.record.procedure,
            "model": {"method": params.method, **clock.settings, "features": len(used)},
            "unused_columns": matrix.unused_columns[:1000],
        }
    )


def predict(job: Job[Parameters]) -> None:
    record, normalization, clock = _load(job.file("model"))
    libraries = clock_sheet(job)
    donors = find_donors(libraries, paired=bool(record.level_genes))
    matrix, _ = _read_values(job, libraries, counts=record.normalization.scale == "counts")
    features = _features(normalization, matrix, donors, record.expression_genes, record.level_genes)
    if len(clock.columns) >= _MIN_FEATURES_CHECKED:
        typical_z = np.median(np.abs(clock.standardize(features)), axis=1)
        if typical_z.max() > _MAX_TYPICAL_Z:
            raise InputError(
                f"The typical feature of {donors.names[typical_z.argmax()]} lies {typical_z.max():.0f} "
                "standard deviations from the training donors'; give the same tissue, on the same scale."
            )
    table = _write_predictions(
        job, donors, clock.predict(features), np.full(len(donors), record.median_age), None
    )
    job.write_summary(
        {"donors": len(donors), "errors": _errors(table), "unused_columns": matrix.unused_columns[:1000]}
    )


def _read_values(
    job: Job[Parameters], libraries: Libraries, counts: bool
) -> tuple[Matrix, Normalization | None]:
    if not job.files("cohort"):
        return read_matrix(job.files("features"), libraries.names, counts=counts), None
    file, record = open_cohort(job.file("cohort"))
    held = [library.name for library in record.libraries]
    if (rows := places(libraries.names, held)).min() < 0:
        raise InputError(f"{file.name} has no library {libraries.names[rows.argmin()]}; correct the sheet.")
    with open_arrays(file) as arrays:
        values = arrays.get("counts", np.int64, len(held), len(record.genes))[rows].astype(float)
        normalization = Normalization.read(record.normalization, arrays.under("normalization"))
    return Matrix(pl.Series(record.genes), values, sorted(set(held) - set(libraries.names))), normalization


def _fit_scale(
    matrix: Matrix, donors: Donors, discovery: np.ndarray, params: ClockTrainParameters
) -> Normalization:
    own = assign_blocks(matrix.genes, params) == SAMPLE
    if not own.any():
        raise InputError(f"The spike_in pattern '{params.spike_in}' matches every gene; give a narrower one.")
    rows = np.concatenate([side[discovery] for side in (donors.inputs, donors.enriched) if side is not None])
    scale = None if params.scale == "auto" else params.scale
    return fit_scale(matrix.genes.filter(own), matrix.values[rows][:, own], scale)


def _features(
    normalization: Normalization,
    matrix: Matrix,
    donors: Donors,
    expression: Sequence[str],
    levels: Sequence[str],
) -> np.ndarray:
    values, genes = normalization.apply(matrix), normalization.record.genes
    features = values[donors.inputs][:, places(expression, genes)]
    if not levels:
        return features
    return np.hstack([features, (values[donors.enriched] - values[donors.inputs])[:, places(levels, genes)]])


def _save(
    job: Job[Parameters], normalization: Normalization, clock: Clock, used: pl.DataFrame, median_age: float
) -> None:
    record = ClockRecord(
        normalization=normalization.record,
        expression_genes=used.filter(layer="expression")["gene"].to_list(),
        level_genes=used.filter(layer="level")["gene"].to_list(),
        is_forest=clock.trees is not None,
        is_calibrated=clock.calibration is not None,
        intercept=clock.intercept,
        median_age=median_age,
    )
    arrays = {
        **prefixed("normalization", normalization.arrays),
        **prefixed("trees", vars(clock.trees) if clock.trees else {}),
        **{name: array for name in _ARRAYS if (array := getattr(clock, name)) is not None},
    }
    save_model(job.output_path(MODEL_FILE), "clock-train", record, arrays)


def _load(file: InputFile) -> tuple[ClockRecord, Normalization, Clock]:
    record, trees = read_metadata(file, "clock-train", ClockRecord), None
    genes = record.expression_genes + record.level_genes
    with open_arrays(file) as arrays:
        count = len(genes)
        means, sds, weights = (arrays.get(name, np.float64, count) for name in ("means", "sds", "weights"))
        calibration = arrays.get("calibration", np.float64, 2, None) if record.is_calibrated else None
        if np.any(sds <= 0) or not set(genes) <= set(record.normalization.genes):
            raise BadModel("its features are not those of its normalization")
        if record.is_forest:
            from models.learn.trees import Trees

            trees = Trees.read(arrays.under("trees"), len(genes))
        normalization = Normalization.read(record.normalization, arrays.under("normalization"))
    clock = Clock(np.arange(count), means, sds, weights, record.intercept, {}, trees, calibration)
    return record, normalization, clock


def _write_predictions(
    job: Job[Parameters],
    donors: Donors,
    predicted: np.ndarray,
    baseline: np.ndarray,
    cohorts: np.ndarray | None,
) -> pl.DataFrame:
    gaps = predicted - donors.ages
    table = pl.DataFrame(
        {
            "sample": donors.names,
            "cohort": cohorts,
            "age": donors.ages,
            "predicted_age": predicted,
            "age_gap": gaps,
            "baseline_age": baseline,
        }
    )
    job.write_rows("predictions", table)
    for row in table["sample", "age", "predicted_age", "age_gap"].iter_rows(named=True):
        job.write_quality(row.pop("sample"), row)
    job.write_rows("phenotypes", relate_phenotypes(donors, gaps))
    return table


def _errors(predictions: pl.DataFrame) -> dict[str, Any] | None:
    ages, predicted, baseline = predictions["age", "predicted_age", "baseline_age"].drop_nans().to_numpy().T
    if not len(ages):
        return None
    return {
        "donors": len(ages),
        "median_error": np.median(np.abs(predicted - ages)),
        "baseline_median_error": np.median(np.abs(baseline - ages)),
        "mean_error": np.mean(np.abs(predicted - ages)),
        "baseline_mean_error": np.mean(np.abs(baseline - ages)),
        "r": pearson(predicted, ages),
    }
