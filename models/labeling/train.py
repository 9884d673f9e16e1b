"""The stage of `label-train` that fits models, each to one fold of one comparison."""

from pkgutil import resolve_name

import numpy as np

from models.job import Job
from models.labeling.design import FINAL, LAYERS, Design
from models.labeling.kind import TrainParameters
from models.labeling.split import balancing_weights, length_bins
from models.labeling.store import Lesson, Trained

WEIGHTS_FILE = "weights.npz"
_FITTERS = {"sites": "models.labeling.sites.fit:fit", "paper": "models.labeling.paper.network:fit"}
_BASES_IN_A_SMALL_INPUT = 500_000

Fit = tuple[str, int]  # a comparison, and the number of its fold


def scores_file(comparison: str, fold: int) -> str:
    return f"{comparison}-{fold}.npy"


def plan(job: Job[TrainParameters]) -> list[list[Fit]]:
    design = Design(job)
    fits = [
        (name, fold)
        for name, comparison in design.comparisons.items()
        for fold in range(len(comparison.split.folds))
    ]
    return [fits] if design.column("length").sum() <= _BASES_IN_A_SMALL_INPUT else [[fit] for fit in fits]


def train(job: Job[TrainParameters], fits: list[Fit]) -> None:
    from models.learn.training import seeded

    design = Design(job)
    store = design.store
    for name, number in fits:
        comparison = design.comparisons[name]
        fold = comparison.split.folds[number]
        labels = comparison.labels[fold.train]
        weights = balancing_weights(
            labels, design.column("locus")[fold.train], length_bins(store.lengths[fold.train])
        )
        layer = name if name in LAYERS else None
        lesson = Lesson(
            store,
            fold.train,
            labels,
            weights,
            design.target,
            layer,
            design.uses_trace,
            job.params.epochs,
            job.device,
        )
        with seeded(job.params.seed):
            model: Trained = resolve_name(_FITTERS[job.params.classifier])(lesson)
        scores = [model.score(store.load(rows)) for rows in store.batches(fold.test) if len(rows)]
        np.save(job.folder / scores_file(name, number), np.concatenate([np.empty(0), *scores]))
        if name == FINAL:
            np.savez(job.folder / WEIGHTS_FILE, allow_pickle=False, **model.arrays())
