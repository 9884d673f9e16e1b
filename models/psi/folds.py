"""The stage that fits the folds of deep sites side by side. A shallow site's are not worth a step each."""

import json
from collections.abc import Sequence

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from models.job import Job
from models.learn.classifier import Classifier
from models.learn.model_file import ArrayReader
from models.psi.collect import load_standards, read_counts
from models.psi.fit import can_train, fit_fold
from models.psi.kind import FIT_FOLDS, TrainParameters
from models.psi.metadata import FOLDS

_DEEP_READS = 5000
_CLASSIFIER_FILE = "classifier.safetensors"


def deep_sites(job: Job[TrainParameters]) -> list[str]:
    return [site for site, reads in read_counts(job).items() if reads >= _DEEP_READS]


def plan(job: Job[TrainParameters]) -> list[tuple[str, int]]:
    return [(site, fold) for site in deep_sites(job) for fold in range(FOLDS)]


def fit(job: Job[TrainParameters], shard: tuple[str, int]) -> None:
    (site, fold), name = shard, job.params.classifier
    if (reads := load_standards(job, site)) and can_train(name, reads.features, reads.labels):
        classifier = fit_fold(name, reads.features, reads.labels, job.params.seed, fold)
        arrays = {key: np.ascontiguousarray(array) for key, array in classifier.arrays().items()}
        save_file(arrays, job.folder / _CLASSIFIER_FILE, {"members": json.dumps(classifier.member_types)})


def load_fitted(job: Job[TrainParameters], deep_number: int, features: int) -> Sequence[Classifier]:
    """Of the site with this place among the `deep_sites`."""
    classifiers = []
    for folder in job.shard_folders(FIT_FOLDS.name)[deep_number * FOLDS :][:FOLDS]:
        with safe_open(folder / _CLASSIFIER_FILE, "numpy") as stored:
            members = json.loads(stored.metadata()["members"])
            classifiers.append(Classifier.read(ArrayReader(stored), members, features))
    return classifiers
