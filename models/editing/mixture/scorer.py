"""The evidence that the default method keeps for each site, and its picture of a true U."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from models.editing.mixture.context import Design, Profile, Rate, fit_profile, fit_rate, flank_numbers
from models.editing.mixture.read_score import BINS, ReadScore, call_features
from models.editing.mixture.realign import SAYS_U, UNDECIDED, realign
from models.editing.survey import Survey, evenly, plainly_edited
from models.errors import InputError
from models.formats.bases import C, T
from models.jit import kernel
from models.pileup.columns import CALLS, Columns
from models.pileup.counts import count_batches, sum_sites
from models.pileup.sites import FLANK, SiteCounts
from models.pileup.stream import Batch

# The classes of reads: C, then U by rising score, then undecided.
CLASSES = BINS + 2

_MIN_TRUE_CALLS = 500
_MIN_T_SITES = 20
_MAX_TRAINING_CALLS = 12_000
_MAX_CALLS_PER_SITE = 10
_MAX_T_SITES = 4_000
_EXAMPLES = 500
# Beyond this many U calls a site's own quirks outweigh sampling, and more reads would only feign certainty.
_MAX_U_CALLS = 100
_QUALITY_POINTS = np.round(8 * np.log1p(np.arange(256))).astype(np.int32)


@dataclass(frozen=True)
class Evidence:
    """A view of the columns that `MixtureScorer` adds to the counts."""

    sites: SiteCounts

    @property
    def c_reads(self) -> np.ndarray:
        return self.sites.counts[:, CALLS]

    @property
    def u_bins(self) -> np.ndarray:
        return self.sites.counts[:, CALLS + 1 : CALLS + 1 + BINS]

    @property
    def u_reads(self) -> np.ndarray:
        return np.einsum("ij->i", self.u_bins)

    @property
    def undecided(self) -> np.ndarray:
        return self.sites.counts[:, CALLS + 1 + BINS]

    @property
    def c_quality_sums(self) -> np.ndarray:
        """Of the C calls' own log qualities, and of their neighbours'."""
        return self.sites.counts[:, CALLS + CLASSES :]

    def thinned(self) -> tuple[np.ndarray, np.ndarray]:
        """The C calls and the U calls by bin, scaled down together at very deep sites."""
        kept = _MAX_U_CALLS / np.maximum(self.u_reads, _MAX_U_CALLS)
        return self.c_reads * kept, np.round(self.u_bins * kept[:, None])


@dataclass(frozen=True)
class TrueU:
    """How often a true U is read as C or left undecided, and how its U calls score."""

    read_as_c: Rate
    undecided: Rate
    profile: Profile


@dataclass(frozen=True)
class MixtureScorer:
    """The examples are the features of a few training calls, for the report's figures."""

    score: ReadScore
    true_u: TrueU
    true_examples: np.ndarray
    false_examples: np.ndarray

    extra_columns: ClassVar[int] = CLASSES + 2

    @classmethod
    def learn(cls, sample: Survey, control: Survey | None, seed: int) -> Self:
        true_calls, false_calls, false_weights = _training_calls(sample)
        score = ReadScore.fit(true_calls, false_calls, false_weights)
        sites = sum_sites(count_batches(sample.pileup([T]), 0, cls.extra_columns, partial(_add, score)))
        if len(sites) < _MIN_T_SITES:
            raise InputError(
                f"The reads of {sample.name} cover {len(sites)} reference Ts, and learning what a U looks "
                f"like needs {_MIN_T_SITES}; give reads over a longer region."
            )
        evidence = Evidence(sites.select(telling_sites(sites, _MAX_T_SITES)))
        design, weights = Design(flank_numbers(evidence.sites.context)), np.ones(len(evidence.sites))
        decided = evidence.c_reads + evidence.u_reads
        # A T that mostly reads as C is a variant.
        weights[(evidence.c_reads >= 3) & (evidence.c_reads > 0.4 * decided)] = 0
        true_u = TrueU(
            fit_rate(design, evidence.c_reads * 1.0, decided * 1.0, weights)[0],
            fit_undecided(design, evidence, weights),
            fit_profile(design, evidence.thinned()[1], weights, {0.0: 1.0})[0],
        )
        return cls(
            score, true_u, *(calls[evenly(len(calls), _EXAMPLES)] for calls in (true_calls, false_calls))
        )

    def classify(self, batch: Batch) -> np.ndarray:
        return _classify(self.score, batch.columns)[0]

    def add_evidence(self, batch: Batch, counts: np.ndarray) -> np.ndarray:
        return _add(self.score, batch, counts)


def telling_sites(sites: SiteCounts, at_most: int) -> np.ndarray:
    """The deepest sites, which show how sites differ, and as many from all over, which show every context."""
    chosen = np.zeros(len(sites), np.bool_)
    chosen[np.argsort(-sites.depth, kind="stable")[: at_most // 2]] = True
    others = np.flatnonzero(~chosen)
    chosen[others[evenly(len(others), at_most // 2)]] = True
    return chosen


def fit_undecided(design: Design, evidence: Evidence, weights: np.ndarray) -> Rate:
    reads = evidence.c_reads + evidence.u_reads + evidence.undecided
    return fit_rate(design, evidence.undecided * 1.0, reads * 1.0, weights)[0]


def _training_calls(survey: Survey) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features of U calls at a reference T and at a reference C, and the weights of the second."""
    true_u, false_u, false_keys, decided_keys = [], [], [], []
    for batch in survey.pileup([C, T]):
        columns = batch.columns
        verdicts, centres = realign(columns)
        at_c = (batch.context[:, FLANK] == C)[columns.visit_site]
        true_visits = np.flatnonzero((verdicts == SAYS_U) & ~at_c)
        false_visits = np.flatnonzero((verdicts == SAYS_U) & at_c)
        true_u.append(
            call_features(columns, true_visits[evenly(len(true_visits), _MAX_TRAINING_CALLS)], centres)
        )
        false_u.append(call_features(columns, false_visits, centres))
        false_keys.append(batch.keys[columns.visit_site[false_visits]])
        decided_keys.append(batch.keys[columns.visit_site[(verdicts <= SAYS_U) & at_c]])
    if (found := sum(map(len, true_u))) < _MIN_TRUE_CALLS:
        raise InputError(
            f"{survey.name} has {found} usable U calls at a reference T, and learning what a U looks like "
            f"needs {_MIN_TRUE_CALLS}; {survey.remedy}."
        )
    keys, decided = np.concatenate(false_keys), np.sort(np.concatenate(decided_keys))
    _, site, u_reads = np.unique(keys, return_inverse=True, return_counts=True)
    reads = np.searchsorted(decided, keys, "right") - np.searchsorted(decided, keys)
    usable = np.flatnonzero(~plainly_edited(u_reads[site], reads))
    chosen = usable[evenly(len(usable), _MAX_TRAINING_CALLS)]
    # No one site may shape the score, least of all an edited one.
    weights = np.minimum(1, _MAX_CALLS_PER_SITE / np.bincount(site[chosen])[site[chosen]])
    true_features = np.concatenate(true_u)[evenly(found, _MAX_TRAINING_CALLS)]
    return true_features, np.concatenate(false_u)[chosen], weights


def _classify(score: ReadScore, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    verdicts, centres = realign(columns)
    classes = (verdicts == UNDECIDED).view(np.uint8) * np.uint8(CLASSES - 1)
    visits = np.flatnonzero(verdicts == SAYS_U)
    classes[visits] = 1 + score.bins(call_features(columns, visits, centres))
    return classes, centres


def _add(score: ReadScore, batch: Batch, counts: np.ndarray) -> np.ndarray:
    classes, centres = _classify(score, batch.columns)
    _count_classes(batch.columns, classes, centres, counts)
    return classes


@kernel()
def _count_classes(columns: Columns, classes: np.ndarray, centres: np.ndarray, counts: np.ndarray) -> None:
    qualities, index = columns.qualities, np.uint32
    for visit in range(len(classes)):
        site, its_class = index(columns.visit_site[visit]), classes[visit]
        counts[site, CALLS + its_class] += 1
        # Multiplying by this is cheaper than a branch that cannot be predicted.
        is_c = np.int64(its_class == 0)
        left = (centres[visit] - 1) * is_c
        beside = _QUALITY_POINTS[qualities[index(left)]] + _QUALITY_POINTS[qualities[index(left + 2)]]
        counts[site, CALLS + CLASSES] += _QUALITY_POINTS[qualities[index(left + 1)]] * is_c
        counts[site, CALLS + CLASSES + 1] += beside * is_c
