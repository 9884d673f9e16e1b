"""The evidence at each base, and its pooling over a read. The same code runs in numpy and in torch.

Every base is scored as if it were a target site. A read's score is the evidence at its true sites less that
at its other bases, the decoys. What a noisy read, a poor run or an odd gene adds to both cancels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from models.labeling.bases import (
    CHANNEL_COUNT,
    DELETION,
    DWELL,
    EXPECTED,
    FALL,
    MOVE_RESIDUAL,
    NOISE,
    QUALITY,
    RESIDUAL,
    RISE,
    SUBSTITUTION,
    Bases,
)
from models.labeling.kmers import KMER_COUNT
from models.labeling.sites.baseline import Baseline
from models.labeling.sites.shifts import TERM_COUNT
from models.learn.model_file import ArrayReader, BadModel, prefixed

Array = Any  # of numpy or of torch

# Inputs beyond the channels: the table's step to the next base, and whether the read has moves.
_STEP, _HAS_MOVES = CHANNEL_COUNT, CHANNEL_COUNT + 1
# The rise and the fall go in as half their difference and half their sum.
_SHIFT, _DOUBT = RISE, FALL
LAYER_INPUTS = {
    "signal": [_SHIFT, _DOUBT, RESIDUAL, MOVE_RESIDUAL, DWELL, NOISE, _STEP, _HAS_MOVES],
    "basecall": [QUALITY],
    "alignment": [SUBSTITUTION, DELETION],
}
# Each input of the current's network, with the bases that it is taken from.
_SIGNED = ((RESIDUAL, (0, 1, 2)), (MOVE_RESIDUAL, (0, 1, 2)), (_STEP, (0, 1)), (_SHIFT, (0, 1, 2)))
_UNSIGNED = ((DWELL, (0, 1, 2)), (NOISE, (0, 1, 2)), (_HAS_MOVES, (1,)), (_DOUBT, (0, 1, 2)))
# Moves lag by more in one run than in another, which would read as a shift at every site of one base.
_SITE_CHANNELS = [RESIDUAL, DWELL, NOISE, QUALITY, SUBSTITUTION, DELETION]

_CURRENT_UNITS, _SITE_UNITS = 32, 16
WEIGHT_SHAPES = {
    "signed": (_CURRENT_UNITS, 11),
    "unsigned": (_CURRENT_UNITS, 10),
    "current_bias": (_CURRENT_UNITS, 1),
    "current_output": (1, _CURRENT_UNITS),
    "site": (_SITE_UNITS, 5 * len(_SITE_CHANNELS)),
    "site_bias": (_SITE_UNITS, 1),
    "site_output": (1, _SITE_UNITS),
    "marked_log_odds": (1, 1),
}
MARGIN = 3  # bases at each end of a batch that get no evidence
_STEP_SCALE_PA = 10.0
_MAX_EXPONENT = 10.0


def network_inputs(baseline: Baseline, bases: Bases) -> np.ndarray:
    inputs = np.empty((_HAS_MOVES + 1, len(bases.kmers)), np.float32)
    inputs[:CHANNEL_COUNT] = baseline.standardise(bases)
    inputs[_SHIFT], inputs[_DOUBT] = (inputs[RISE] - inputs[FALL]) / 2, (inputs[RISE] + inputs[FALL]) / 2
    inputs[_STEP] = np.nan_to_num(np.tanh(np.diff(bases.table[EXPECTED], append=np.nan) / _STEP_SCALE_PA))
    inputs[_STEP, bases.kmers < 0] = 0
    inputs[_HAS_MOVES] = inputs[MOVE_RESIDUAL] != 0
    return inputs


def site_evidence(
    xp: ModuleType, weights: Mapping[str, Array], inputs: Array, terms: Array, cells: Array
) -> Array:
    """ln of the likelihood ratio of each base between the margins, and the same with the current mirrored.

    `terms` is `Shifts.terms` or several of them side by side, and `cells` points into it for each base.
    """
    count = inputs.shape[1] - 2 * MARGIN
    plain = inputs[_SITE_CHANNELS]
    windows = xp.concatenate([plain[:, 1 + place : 1 + place + count] for place in range(5)])
    marked = weights["marked_log_odds"][0]
    rest = (weights["site_output"] @ (weights["site"] @ windows + weights["site_bias"]).clip(0))[0]
    odds = [xp.exp((marked + rest).clip(None, 2 * _MAX_EXPONENT))] * 2
    if terms is None:
        return xp.log1p(xp.stack(odds))
    currents = _corrected_residuals(xp, weights, inputs)
    for place in range(5):
        flat, up_bias, up, down_bias, down = (
            row[cells[1 + place : 1 + place + count]] for row in terms[:, place]
        )
        near = [current[place : place + count] for current in currents]
        for side, (rise, fall) in enumerate([near, near[::-1]]):
            shifted_up = xp.exp((up_bias + up * rise).clip(None, _MAX_EXPONENT))
            shifted_down = xp.exp((down_bias + down * fall).clip(None, _MAX_EXPONENT))
            odds[side] = odds[side] * (flat + shifted_up + shifted_down)
    return xp.log1p(xp.stack(odds))


def _corrected_residuals(xp: ModuleType, weights: Mapping[str, Array], inputs: Array) -> list[Array]:
    """How far each base's current lies above its level, and how far below.

    The network learns how far the sum over borders can be trusted, given the aligner's own path.
    """
    count = inputs.shape[1] - 2
    signed, unsigned = (
        weights[name] @ xp.stack([inputs[row, base : base + count] for row, bases in rows for base in bases])
        for name, rows in (("signed", _SIGNED), ("unsigned", _UNSIGNED))
    )
    unsigned = unsigned + weights["current_bias"]
    shift, doubt, output = inputs[_SHIFT, 1:-1], inputs[_DOUBT, 1:-1], weights["current_output"]
    return [
        (output @ (unsigned + signed).clip(0))[0] + doubt + shift,
        (output @ (unsigned - signed).clip(0))[0] + doubt - shift,
    ]


def contrast_weights(bases: Bases, groups: np.ndarray, target: int) -> np.ndarray:
    """The weights of both kinds of evidence in the sum of each group of bases, between the margins.

    Decoys count with the current as it is and mirrored, which halves the noise that they add.
    """
    usable = np.convolve(bases.kmers < 0, np.ones(5, bool), "same") == 0
    is_site = usable & (bases.kmers >> 4 & 3 == target)
    is_decoy = usable & ~is_site
    sites, decoys = np.bincount(groups, is_site), np.bincount(groups, is_decoy)
    mirrored = is_decoy * (-0.5 * sites / decoys.clip(1)).astype(np.float32)[groups]
    return np.stack([mirrored + (is_site & (decoys > 0)[groups]), mirrored])[:, MARGIN:-MARGIN]


@dataclass(frozen=True)
class SiteModel:
    """`usual_evidence` is the mean of both kinds in unlabelled reads, by 5-mer. Taking it off leaves every
    sequence with the same expected score. With `kept_inputs`, the model is blind to the others; one
    that is blind to the current has no `terms`.
    """

    target: int
    baseline: Baseline
    terms: np.ndarray | None
    weights: Mapping[str, np.ndarray]
    usual_evidence: np.ndarray
    kept_inputs: np.ndarray | None = None
    trusts_borders: bool = False

    def evidence(self, bases: Bases) -> np.ndarray:
        if self.trusts_borders:
            bases.table[RISE], bases.table[FALL] = bases.table[RESIDUAL], -bases.table[RESIDUAL]
        inputs = network_inputs(self.baseline, bases)
        if self.kept_inputs is not None:
            inputs *= self.kept_inputs
        found = site_evidence(np, self.weights, inputs, self.terms, bases.kmers)
        return found - self.usual_evidence.take(bases.kmers[MARGIN:-MARGIN], 1)

    def score(self, reads: Sequence[np.ndarray]) -> np.ndarray:
        """The mean evidence at the sites of each read, from its `measure`."""
        bases = Bases.join(reads)
        contrast = contrast_weights(bases, bases.read_numbers, self.target)
        sums, sites = (
            np.bincount(bases.read_numbers[MARGIN:-MARGIN], values, len(reads))
            for values in ((self.evidence(bases) * contrast).sum(0), contrast[0] > 0)
        )
        return sums / sites.clip(1)

    def arrays(self) -> dict[str, np.ndarray]:
        assert self.terms is not None
        return {
            **vars(self.baseline),
            "shift_terms": self.terms,
            "usual_evidence": self.usual_evidence,
            **prefixed("network", self.weights),
        }

    @classmethod
    def read(cls, arrays: ArrayReader, target: int, version: int) -> "SiteModel":
        """Version 1 lacks the rise and the fall, which there are the residual and its negative."""
        is_first = version == 1
        means, spreads = (
            arrays.get(name, np.float32, CHANNEL_COUNT - 2 * is_first, KMER_COUNT)
            for name in ("means", "spreads")
        )
        if is_first:
            means, spreads = np.vstack([means[0], -means[0], means]), np.vstack([spreads[[0, 0]], spreads])
        terms = arrays.get("shift_terms", np.float32, TERM_COUNT, 5, KMER_COUNT)
        if spreads.min() <= 0 or terms[0].min() <= 0:
            raise BadModel("a spread or a share is not above zero")
        network = arrays.under("network")
        weights = {}
        for name, (units, inputs) in WEIGHT_SHAPES.items():
            absent = 3 * (is_first and name in ("signed", "unsigned"))
            weights[name] = np.pad(
                network.get(name, np.float32, units, inputs - absent), [(0, 0), (0, absent)]
            )
        return cls(
            target,
            Baseline(means, spreads),
            terms,
            weights,
            arrays.get("usual_evidence", np.float32, 2, KMER_COUNT),
            trusts_borders=is_first,
        )
