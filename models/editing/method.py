"""What an editing method provides. Each has a scorer for reads and a model of sites, both learned per sample.

Both are dataclasses of arrays and numbers, which `models.editing.saved` carries from stage to stage.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from models.editing.survey import Survey
from models.pileup.sites import SiteCounts
from models.pileup.stream import Batch
from models.stats.mixture import Fractions

# The network's scorer is not here, because stages of its own train it.
_SURVEYED_SCORERS = {
    "mixture": "models.editing.mixture.scorer:MixtureScorer",
    "iforest": "models.editing.forest:Forest",
    "iforest_plus": "models.editing.forest:ForestPlus",
}
_SITE_MODELS = {
    "mixture": "models.editing.mixture.model:MixtureModel",
    "iforest": "models.editing.forest:CountingModel",
    "iforest_plus": "models.editing.forest:CountingModel",
    "cnn": "models.editing.cnn_calls:CurrentModel",
}


class Estimates(NamedTuple):
    """Per site. `u_reads` are those that the method reads as U.

    For a method without a test, every site is `significant` and the last two are NaN.
    """

    level: Fractions
    u_reads: np.ndarray
    significant: np.ndarray
    probability: np.ndarray
    log_bayes_factor: np.ndarray


class Scorer(Protocol):
    """Sorts reads into classes, and sums `extra_columns` numbers per site after the six calls."""

    @property
    def extra_columns(self) -> int: ...

    def classify(self, batch: Batch) -> np.ndarray:
        """The class of each visit."""

    def add_evidence(self, batch: Batch, counts: np.ndarray) -> np.ndarray:
        """Also returns what `classify` would."""


class SurveyedScorer(Scorer, Protocol):
    @classmethod
    def learn(cls, sample: Survey, control: Survey | None, seed: int) -> Self: ...


class SiteModel(Protocol):
    """`control` holds the control's counts at the same sites, zero where it has none."""

    @classmethod
    def fit(
        cls, name: str, scorer: Any, sites: SiteCounts, control: SiteCounts | None, max_fdr: float
    ) -> Self: ...

    def estimate(self, sites: SiteCounts, control: SiteCounts | None) -> Estimates: ...

    def read_probabilities(self, sites: SiteCounts, control: SiteCounts | None) -> np.ndarray:
        """[site, class]: the probability that such a read carries U."""

    def describe(self) -> dict[str, float]:
        """A few learned numbers, for the summary."""


@dataclass(frozen=True)
class UnfittedModel:
    """The paper's methods count the calls that they judge real, and learn nothing of sites."""

    @classmethod
    def fit(
        cls, name: str, scorer: object, sites: SiteCounts, control: SiteCounts | None, max_fdr: float
    ) -> Self:
        return cls()

    def describe(self) -> dict[str, float]:
        return {}

    @staticmethod
    def untested(level: Fractions, real: np.ndarray) -> Estimates:
        unknown = np.full(len(real), np.nan)
        return Estimates(level, real, real >= 0, unknown, unknown)


def scorer_type(method: str) -> type[SurveyedScorer]:
    scorer: type[SurveyedScorer] = resolve_name(_SURVEYED_SCORERS[method])
    return scorer


def site_model_type(method: str) -> type[SiteModel]:
    model: type[SiteModel] = resolve_name(_SITE_MODELS[method])
    return model
