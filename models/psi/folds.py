"""The stage that fits the folds of deep sites side by side. A shallow site's are not worth a step each."""

from collections.abc import Sequence

from pydantic import BaseModel

from models.formats.detect import InputFile
from models.job import Job
from models.learn.classifier import Classifier
from models.learn.model_file import MemberType, open_arrays, read_metadata, save_model
from models.psi.collect import load_standards, read_counts
from models.psi.fit import can_train, fit_fold
from models.psi.kind import FIT_FOLDS, TrainParameters
from models.psi.metadata import FOLDS

_DEEP_READS = 5000
_CLASSIFIER_FILE = "classifier.safetensors"


class _Fold(BaseModel):
    members: list[MemberType]


def deep_sites(job: Job[TrainParameters]) -> list[str]:
    return [site for site, reads in read_counts(job).items() if reads >= _DEEP_READS]


def plan(job: Job[TrainParameters]) -> list[tuple[str, int]]:
    return [(site, fold) for site in deep_sites(job) for fold in range(FOLDS)]


def fit(job: Job[TrainParameters], shard: tuple[str, int]) -> None:
    (site, fold), name = shard, job.params.classifier
    if (reads := load_standards(job, site)) and can_train(name, reads.features, reads.labels):
        classifier = fit_fold(name, reads.features, reads.labels, job.params.seed, fold)
        fitted = _Fold(members=classifier.member_types)
        save_model(job.folder / _CLASSIFIER_FILE, FIT_FOLDS.name, fitted, classifier.arrays())


def load_fitted(job: Job[TrainParameters], deep_number: int, features: int) -> Sequence[Classifier]:
    """Of the site with this place among the `deep_sites`."""
    classifiers = []
    for folder in job.shard_folders(FIT_FOLDS.name)[deep_number * FOLDS :][:FOLDS]:
        file = InputFile.from_path(folder / _CLASSIFIER_FILE)
        members = read_metadata(file, FIT_FOLDS.name, _Fold).members
        with open_arrays(file) as arrays:
            classifiers.append(Classifier.read(arrays, members, features))
    return classifiers
