"""The paper's methods: an isolation forest learns the basecaller's false U calls, and an outlier is real."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from sklearn.ensemble import IsolationForest

from models.editing.method import Estimates, UnfittedModel
from models.editing.survey import Survey, evenly, plainly_edited
from models.editing.vectors import VECTOR_LENGTH, u_call_vectors
from models.errors import InputError
from models.formats.bases import C, T
from models.pileup.columns import CALLS
from models.pileup.counts import count_batches, sum_sites
from models.pileup.sites import FLANK, SiteCounts, find_keys
from models.pileup.stream import Batch
from models.stats.mixture import estimate_binned

_MIN_TRAINING_CALLS = 20
_MAX_TRAINING_CALLS = 10_000


@dataclass(frozen=True)
class Forest:
    """iForest, on all eight values. The paper gives no settings, so the contamination is our choice.

    The training rows are what is saved; the seeded forest grows again from them.
    """

    training: np.ndarray
    seed: int

    extra_columns: ClassVar[int] = 1
    settings: ClassVar[dict[str, float]] = {"contamination": 0.1}

    @staticmethod
    def features(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which calls can be real at all, and the features of those."""
        return np.ones(len(vectors), np.bool_), vectors

    @classmethod
    def learn(cls, sample: Survey, control: Survey | None, seed: int) -> Self:
        survey = control or sample
        training = cls.features(_false_calls(survey))[1]
        if len(training) < _MIN_TRAINING_CALLS:
            raise InputError(
                f"{survey.name} has {len(training)} false U calls that a forest can learn from, and it needs "
                f"{_MIN_TRAINING_CALLS}; {survey.remedy}, or use the method mixture."
            )
        return cls(training[evenly(len(training), _MAX_TRAINING_CALLS)], seed)

    @cached_property
    def _forest(self) -> IsolationForest:
        return IsolationForest(random_state=int(self.seed), **self.settings).fit(self.training)

    def classify(self, batch: Batch) -> np.ndarray:
        """1 for a real U, else 0."""
        visits, vectors = u_call_vectors(batch)
        eligible, features = self.features(vectors)
        real = np.zeros(len(batch.columns.visit_site), np.uint8)
        if len(features):
            real[visits[eligible]] = self._forest.predict(features) == -1
        return real

    def add_evidence(self, batch: Batch, counts: np.ndarray) -> np.ndarray:
        real = self.classify(batch)
        np.add.at(counts[:, CALLS], batch.columns.visit_site[real == 1], 1)
        return real


class ForestPlus(Forest):
    """iForest+: a window with any error is false, and the rest are judged by two qualities.

    The paper standardises them, which changes nothing in a forest.
    """

    settings: ClassVar = {"n_estimators": 200, "max_samples": 1.0, "bootstrap": True, "contamination": 0.042}

    @staticmethod
    def features(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        qualities, insertions = vectors[:, :-1], vectors[:, -1]
        clean = (qualities > 0).all(axis=1) & (insertions == 0)
        return clean, np.column_stack([qualities[clean, FLANK], qualities[clean].mean(axis=1).round(1)])


class CountingModel(UnfittedModel):
    """The paper's level: the calls judged real, over the depth. Its interval knows only sampling."""

    def estimate(self, sites: SiteCounts, control: SiteCounts | None) -> Estimates:
        real = sites.counts[:, CALLS]
        level = estimate_binned(np.column_stack([sites.depth - real, real]), [0, 1], [1, 0])
        return self.untested(level._replace(value=real / sites.depth), real)

    def read_probabilities(self, sites: SiteCounts, control: SiteCounts | None) -> np.ndarray:
        return np.tile([0.0, 1.0], (len(sites), 1))


def _false_calls(survey: Survey) -> np.ndarray:
    """The vectors of U calls at sites that show no sign of editing.

    True U would blunt the forest. A false call is seldom as sure as the median base, so two such calls at a
    site are a sign.
    """
    keys, vectors, qualities = (
        [np.empty(0, np.int64)],
        [np.empty((0, VECTOR_LENGTH), np.int16)],
        np.zeros(256),
    )
    for batch in survey.pileup([C]):
        visits, found = u_call_vectors(batch)
        keys.append(batch.keys[batch.columns.visit_site[visits]])
        vectors.append(found)
        qualities += np.bincount(batch.columns.qualities, minlength=len(qualities))
    median_quality = np.searchsorted(qualities.cumsum(), qualities.sum() / 2)
    sites, calls = sum_sites(count_batches(survey.pileup([C]))), np.concatenate(vectors)
    site = find_keys(sites.key, np.concatenate(keys))
    sure_calls = np.bincount(site[calls[:, FLANK] > median_quality], minlength=len(sites))
    suspect = (sure_calls >= 2) | plainly_edited(sites.counts[:, T], sites.depth)
    return calls[~suspect[site]]
