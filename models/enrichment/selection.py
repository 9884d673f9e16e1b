"""Rank the procedures, and select the best that can be trusted with the test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from models.enrichment.calls import design_matrix, is_testable, pair_contrast
from models.enrichment.check import Procedure
from models.enrichment.clustering import explained
from models.enrichment.metrics import METRIC_NAMES, Judge, scores
from models.enrichment.normalize import Scalings
from models.stats.dispersion import estimate_dispersions
from models.stats.negative_binomial import CountModel

MAX_ASSAY_R2 = 0.5
MIN_SPLIT_LIBRARIES = 6
_NOMINAL_RATE = 0.05
_TOLERATED_RATE = 0.06
_NULL_GENES = 400
_EARLY_SPLITS = 3


@dataclass
class Candidate:
    procedure: Procedure
    metrics: np.ndarray
    assay_r2: float
    testable: bool
    score: float | None = None
    null_rate: float | None = None
    passed_over: str | None = None


def assess(scalings: Scalings, judge: Judge, procedure: Procedure) -> Candidate | None:
    applied = scalings.apply(procedure)
    if applied is None:
        return None
    libraries, factors = judge.experiment.libraries, applied[1].factors
    testable = is_testable(design_matrix(libraries.conditions, factors))
    return Candidate(procedure, judge.metrics(*applied), explained(libraries.assays, factors), testable)


def rank_procedures(scalings: Scalings, judge: Judge, procedures: Sequence[Procedure]) -> list[Candidate]:
    """Best first. A procedure that the counts do not allow is left out."""
    by_scaling = sorted(procedures, key=lambda procedure: procedure.scaling)
    assessed = {procedure: assess(scalings, judge, procedure) for procedure in by_scaling}
    candidates = [candidate for procedure in procedures if (candidate := assessed[procedure])]
    for candidate, score in zip(candidates, scores(np.array([c.metrics for c in candidates])), strict=True):
        candidate.score = float(score)
    return sorted(candidates, key=lambda candidate: -(candidate.score or 0))


def select(ranking: Sequence[Candidate], scalings: Scalings, splits: Sequence[np.ndarray]) -> Candidate:
    """If every procedure is inflated, the least inflated."""
    for candidate in ranking:
        if not candidate.testable:
            candidate.passed_over = "too few libraries for its factors"
        elif candidate.assay_r2 > MAX_ASSAY_R2:
            candidate.passed_over = "its factors absorb the enrichment"
        elif not splits:
            return candidate
        else:
            candidate.null_rate, inflated = null_rate(scalings, candidate.procedure, splits)
            if not inflated:
                return candidate
            candidate.passed_over = "its p-values are inflated"
    least = min(ranking, key=lambda candidate: np.inf if candidate.null_rate is None else candidate.null_rate)
    least.passed_over = None
    return least


def draw_splits(conditions: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """Each gives every library a half, 0 or 1, of its condition. Small conditions allow none."""
    if np.bincount(conditions).min() < MIN_SPLIT_LIBRARIES:
        return []
    rng = np.random.default_rng(seed)
    splits = np.empty((count, len(conditions)), int)
    for condition in np.unique(conditions):
        members = conditions == condition
        splits[:, members] = rng.permuted(np.tile(np.arange(members.sum()) % 2, (count, 1)), axis=1)
    return list(splits)


def null_rate(scalings: Scalings, procedure: Procedure, splits: Sequence[np.ndarray]) -> tuple[float, bool]:
    """The share of p < 0.05 between random halves of each condition, and whether that is too high.

    The procedure estimates its factors again from the split labels, as it does from the real ones.
    """
    scaled, unwanted = scalings.require(procedure)
    normalizer, conditions = scalings.normalizer(procedure.scaling), scalings.experiment.libraries.conditions
    counts = np.ascontiguousarray(scaled.counts[:, :: -(-scaled.counts.shape[1] // _NULL_GENES)])
    offsets = np.log(scaled.sizes)
    dispersions = estimate_dispersions(counts, design_matrix(conditions, unwanted.factors), offsets).genewise
    rates: list[float] = []
    for done, halves in enumerate(splits, 1):
        factors = (normalizer.unwanted(procedure, halves) or unwanted).factors
        design = design_matrix(2 * conditions + halves, factors)
        model = CountModel.fit(counts, design, offsets, dispersions)
        for condition in range(conditions.max() + 1):
            rates.append(float(np.mean(model.test(pair_contrast(design, condition))[1] < _NOMINAL_RATE)))
        # Genes move together, so one split's rate scatters far more than a binomial's.
        rate, error = float(np.mean(rates)), np.std(rates, ddof=1) / np.sqrt(len(rates))
        if done >= _EARLY_SPLITS and rate - 3 * error > _TOLERATED_RATE:
            break
    return rate, rate > _TOLERATED_RATE and rate - error > _NOMINAL_RATE


def procedure_rows(ranking: Sequence[Candidate], selected: Candidate) -> pl.DataFrame:
    return pl.DataFrame(
        [
            {
                "procedure": candidate.procedure.name,
                **dict(zip(METRIC_NAMES, candidate.metrics, strict=True)),
                **{
                    name: getattr(candidate, name)
                    for name in ("score", "assay_r2", "null_rate", "passed_over")
                },
                "selected": candidate is selected,
            }
            for candidate in ranking
        ],
        infer_schema_length=None,
    )
