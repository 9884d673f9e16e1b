"""The stages that train a model per site and join them into one file."""

import json
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from models.errors import InputError
from models.formats.inputs import open_inputs
from models.job import Job
from models.learn.model_file import prefixed, save_model
from models.learn.validation import permutation_importance, roc_points
from models.psi.check import from_tables
from models.psi.collect import StandardReads, export_features, load_standards, read_counts
from models.psi.fit import MIN_READS_PER_STANDARD, Trial, build_model, can_train, run_trial, taken_by, titrate
from models.psi.folds import deep_sites, load_fitted
from models.psi.kind import MODEL_FILE, TRAIN, ClassifierName, TrainParameters
from models.psi.loci import load_loci
from models.psi.metadata import Place, PsiMetadata, SiteRecord
from models.psi.places import wanted_sites
from models.psi.shards import checked_tallies

_WEAK_AUC = 0.7
_SITES_IN_SUMMARY = 100
_OUTCOME_FILE, _ARRAYS_FILE = "outcome.json", "arrays.npz"


def plan(job: Job[TrainParameters]) -> list[tuple[str, int | None]]:
    """Each site, with its place among the deep ones."""
    checked_tallies(job)
    deep_numbers = {site: number for number, site in enumerate(deep_sites(job))}
    return [(site, deep_numbers.get(site)) for site in read_counts(job)]


def train_site(job: Job[TrainParameters], shard: tuple[str, int | None]) -> None:
    site, deep_number = shard
    reads, chosen = load_standards(job, site), job.params.classifier
    trial = _try(job, site, reads, chosen, deep_number)
    outcome: dict[str, Any] = {"name": site}
    if reads and trial:
        for name in get_args(ClassifierName) if job.params.compare else ():
            if name != chosen:
                _try(job, site, reads, name)
        importance = permutation_importance(
            trial.fitted, trial.features[trial.taken], trial.labels[trial.taken], job.params.seed
        )
        order = np.argsort(-importance, kind="stable")
        _write(
            job,
            "importance",
            site,
            {"feature": np.array(reads.names)[order], "importance": importance[order]},
        )
        _write(job, "titration", site, titrate(trial, reads.calls))
        model = build_model(trial, job.params.seed)
        np.savez(job.folder / _ARRAYS_FILE, allow_pickle=False, **model.arrays())
        outcome |= {
            "features": reads.names,
            "members": model.classifiers[0].member_types,
            "validation": trial.validation(),
            "features_left_out": reads.features_left_out,
            "warnings": list(_warnings(site, reads, trial)),
        }
    (job.folder / _OUTCOME_FILE).write_text(json.dumps(outcome))


def _try(
    job: Job[TrainParameters],
    site: str,
    reads: StandardReads | None,
    name: ClassifierName,
    deep_number: int | None = None,
) -> Trial | None:
    """A classifier that has too few reads gets a row of `validation` without figures."""
    labels = reads.labels[taken_by(name, reads.features)] if reads else np.empty(0, bool)
    row: dict[str, Any] = {"modified_reads": labels.sum(), "unmodified_reads": (~labels).sum()}
    trial = None
    if reads and can_train(name, reads.features, reads.labels):
        fitted = () if deep_number is None else load_fitted(job, deep_number, len(reads.names))
        trial = run_trial(name, reads.features, reads.labels, job.params.seed, fitted)
        row = dict(trial.validation())
        points = roc_points(trial.fitted.scores, labels)
        _write(job, "roc", site, {**points, "classifier": [name] * len(points["true_positive_rate"])})
    row |= {"classifier": name, "selected": name == job.params.classifier}
    _write(job, "validation", site, {column: [value] for column, value in row.items()})
    return trial


def _write(job: Job[TrainParameters], table: str, site: str, columns: dict[str, Any]) -> None:
    job.write_rows(table, {"site": [site] * len(next(iter(columns.values()))), **columns})


def save(job: Job[TrainParameters]) -> None:
    origins = _origins(job)
    records: list[SiteRecord] = []
    arrays: dict[str, np.ndarray] = {}
    left_out: dict[str, str] = {}
    untrained, warnings = [], []
    for folder in job.shard_folders(TRAIN.name):
        outcome = json.loads((folder / _OUTCOME_FILE).read_text())
        if "features" not in outcome:
            untrained.append(outcome["name"])
            continue
        with np.load(folder / _ARRAYS_FILE) as stored:
            arrays |= prefixed(len(records), stored)
        left_out |= outcome.pop("features_left_out")
        warnings += outcome.pop("warnings")
        records.append(SiteRecord(**outcome, **origins.get(outcome["name"], {})))
    if not records:
        complete = "" if job.params.classifier == "ensemble" else " that lack no feature"
        raise InputError(
            f"No site has {MIN_READS_PER_STANDARD} usable reads{complete} in both standards "
            f"({', '.join(untrained[:3])}); check the sites and that the reads span them."
        )
    if not from_tables(job):
        export_features(job)
    run = _run(job)
    metadata = PsiMetadata(classifier=job.params.classifier, sites=records, **run)
    save_model(job.output_path(MODEL_FILE.name), job.kind.name, metadata, arrays)
    job.write_summary(
        {
            "sites_trained": len(records),
            "sites_with_too_few_reads": untrained[:_SITES_IN_SUMMARY],
            "accuracy": np.mean([record.validation["accuracy"] for record in records]),
            **run,
            "features_left_out": left_out,
            "warnings": warnings[:_SITES_IN_SUMMARY],
            **checked_tallies(job),
        }
    )


def _run(job: Job[TrainParameters]) -> dict[str, Any]:
    if from_tables(job):
        return {"chemistry": None if job.params.chemistry == "auto" else job.params.chemistry}
    from models.psi.runs import common_run  # tables need no signal layer

    return {"feature_set": job.params.feature_set, **common_run(job, open_inputs(job))}


def _origins(job: Job[TrainParameters]) -> dict[str, dict[str, Any]]:
    wanted = wanted_sites(job)
    origins: dict[str, dict[str, Any]] = {
        s.name: {"standard": s.modified, "genome": s.genome} for s in wanted
    }
    for locus in () if from_tables(job) else load_loci(job, "modified"):
        place = Place(chrom=locus.chrom, position=locus.position + 1, strand="-" if locus.reverse else "+")
        origins[wanted[locus.site].name] |= {"standard": place, "sequence": locus.sequence}
    return origins


def _warnings(site: str, reads: StandardReads, trial: Trial) -> Iterator[str]:
    if trial.validation()["auc"] < _WEAK_AUC:
        yield f"The standards of {site} are hard to tell apart, so its intervals will be wide."
    if reads.incomplete_left_out:
        yield (
            f"One standard of {site} has complete reads only, so the other's {reads.incomplete_left_out:,} "
            "incomplete ones were left out. Unfiltered standards give a model that suits unfiltered samples."
        )
