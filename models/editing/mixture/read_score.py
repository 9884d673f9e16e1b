"""How much a U call looks like a true U: a logistic model of its qualities and the matches around it.

It learns from the sample itself, U calls at a reference T against those at a reference C, so it follows any
basecaller's quality scale.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models.jit import kernel
from models.learn.classifier import logistic
from models.pileup.columns import Columns
from models.pileup.sites import FLANK

# A score counts by its bin. The borders are these quantiles of true U.
BIN_QUANTILES = (0.02, 0.06, 0.15, 0.3, 0.5, 0.75)
BINS = len(BIN_QUANTILES) + 1

_WINDOW = 2 * FLANK + 1
_FEATURES = _WINDOW + 13
# The qualities of the call and of its two neighbours interact with everything; the others only bend.
_PAIRS = np.array(
    [(i, j) for i in range(_WINDOW) for j in range(_FEATURES) if i == j or abs(i - FLANK) <= 1]
).T
_LINEAR_PENALTY, _PAIR_PENALTY = 20.0, 100.0
# With few false calls to learn from, the score falls back on the qualities at and beside the call.
_PRIOR_WEIGHTS = {FLANK - 1: 0.3, FLANK: 1.0, FLANK + 1: 0.3}
_MAX_TRUE_PER_FALSE = 3
_NEWTON_STEPS = 7
_BLOCK_CALLS = 384
_index = np.uint32  # spares numba its check for negative indices
_LOG_QUALITY = np.log1p(np.arange(256, dtype=np.float32))


@dataclass(frozen=True)
class ReadScore:
    mean: np.ndarray
    scale: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray
    borders: np.ndarray

    @classmethod
    def fit(cls, true_u: np.ndarray, false_u: np.ndarray, false_weights: np.ndarray) -> Self:
        features = np.concatenate([true_u, false_u])
        mean, scale = features.mean(axis=0), features.std(axis=0) + np.float32(0.05)
        standard = (features - mean) / scale
        design = np.column_stack(
            [standard, standard[:, _PAIRS[0]] * standard[:, _PAIRS[1]], np.ones(len(standard), np.float32)]
        )
        is_true = (np.arange(len(features)) < len(true_u)).astype(np.float32)
        true_weight = min(1, _MAX_TRUE_PER_FALSE * false_weights.sum() / len(true_u))
        weights = np.concatenate([np.full(len(true_u), true_weight), false_weights]).astype(np.float32)
        penalty = np.repeat([_LINEAR_PENALTY, _PAIR_PENALTY, 0.01], [_FEATURES, _PAIRS.shape[1], 1])
        prior = np.zeros(len(penalty))
        prior[list(_PRIOR_WEIGHTS)] = list(_PRIOR_WEIGHTS.values())

        coefficients = np.zeros(len(penalty))
        for _ in range(_NEWTON_STEPS):
            fitted = logistic(design @ coefficients.astype(np.float32))
            rooted = design * np.sqrt(weights * fitted * (1 - fitted))[:, None]
            gradient = design.T @ (weights * (is_true - fitted)) - penalty * (coefficients - prior)
            coefficients += np.linalg.solve(rooted.T @ rooted + np.diag(penalty), gradient)

        quadratic = np.zeros((_FEATURES, _FEATURES), np.float32)
        quadratic[*_PAIRS] = coefficients[_FEATURES:-1]
        scores = design[: len(true_u), :-1] @ coefficients[:-1]
        linear = coefficients[:_FEATURES].astype(np.float32)
        return cls(mean, scale, linear, quadratic, np.quantile(scores, BIN_QUANTILES))

    def bins(self, features: np.ndarray) -> np.ndarray:
        return _bins(
            np.ascontiguousarray(features.T), self.mean, self.scale, self.linear, self.quadratic, self.borders
        )


@kernel()
def _bins(
    features: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    linear: np.ndarray,
    quadratic: np.ndarray,
    borders: np.ndarray,
) -> np.ndarray:
    """`features` has a column for each call. Blocks of them stay in the processor's first cache."""
    bins = np.zeros(features.shape[1], np.uint8)
    standard, scores = np.empty((_FEATURES, _BLOCK_CALLS), np.float32), np.empty(_BLOCK_CALLS, np.float32)
    for first in range(0, len(bins), _BLOCK_CALLS):
        own = bins[first : first + _BLOCK_CALLS]
        for call in range(len(own)):
            scores[call] = 0
        for i in range(_FEATURES):
            given, row, centre, unit, weight = features[i, first:], standard[i], mean[i], scale[i], linear[i]
            for call in range(len(own)):
                row[call] = (given[call] - centre) / unit
                scores[call] += weight * row[call]
        for pair in range(_PAIRS.shape[1]):
            i, j = _PAIRS[0, pair], _PAIRS[1, pair]
            one, other, weight = standard[i], standard[j], quadratic[i, j]
            for call in range(len(own)):
                scores[call] += weight * one[call] * other[call]
        for border in borders:
            for call in range(len(own)):
                own[call] += scores[call] > border
    return bins


def qualities_of(features: np.ndarray) -> np.ndarray:
    return np.expm1(features[:, :_WINDOW])


def call_features(columns: Columns, visits: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """A row per visit, from the three bases on each side of the call and the read's mean quality."""
    return _call_features(columns, columns.reads_of(visits), columns.visit_column[visits], centres[visits])


@kernel()
def _call_features(
    columns: Columns, reads: np.ndarray, visited: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    features = np.empty((_FEATURES, len(centres)), np.float32).T  # numpy is faster along the long side
    read_quality = 0.0
    for row in range(len(centres)):
        read, column, centre = reads[row], visited[row], centres[row]
        if row == 0 or read != reads[row - 1]:
            qualities, total = (
                columns.qualities[columns.query_borders[read] : columns.query_borders[read + 1]],
                0,
            )
            for i in range(len(qualities)):
                total += qualities[i]
            read_quality = np.log1p(total / len(qualities))
        lowest = lowest_near = np.float32(np.inf)
        for offset in range(-FLANK, FLANK + 1):
            features[row, FLANK + offset] = quality = _LOG_QUALITY[columns.qualities[_index(centre + offset)]]
            lowest = min(lowest, quality)
            if abs(offset) <= 1:
                lowest_near = min(lowest_near, quality)
        features[row, _WINDOW], features[row, _WINDOW + 1] = lowest, lowest_near
        features[row, _WINDOW + 2] = read_quality
        at = _WINDOW + 3
        for side in (-1, 1):
            unbroken = True
            for distance in range(1, FLANK + 1):
                matches = (
                    columns.bases[_index(centre + side * distance)]
                    == columns.reference[_index(column + side * distance)]
                )
                unbroken &= matches
                features[row, at] = unbroken
                at += 1
                if distance > 1:
                    features[row, at] = matches
                    at += 1
    return features
