"""Training of the site model: the baseline and the shifts by counting, then the network in torch."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from models.labeling.bases import FALL, MOVE_RESIDUAL, RESIDUAL, RISE, Bases
from models.labeling.kmers import KMER_COUNT
from models.labeling.sites.baseline import Baseline, shrunk_means
from models.labeling.sites.network import (
    LAYER_INPUTS,
    MARGIN,
    WEIGHT_SHAPES,
    SiteModel,
    contrast_weights,
    network_inputs,
    site_evidence,
)
from models.labeling.sites.shifts import MARKED_SHARES, count_residuals, fit_shifts
from models.labeling.store import Lesson
from models.learn.training import Schedule, network_arrays, train_network

# The network learns from stretches, as a whole read of a dense mark is soon certain and teaches nothing more.
_STRETCH_BASES = 30
# It sees each read with shifts that were fitted to the other parts, and so does not trust them too much.
_PARTS = 5
_BATCH_BASES = 12_000
_MIN_STEPS, _MAX_STEPS, _USUAL_EPOCHS = 100, 8000, 3
_LEARNING_RATE = 0.03
_WEIGHT_PENALTY = 2.0
_SHARE_WITHOUT_MOVES = 0.15


def fit(lesson: Lesson) -> SiteModel:
    baseline = Baseline.fit(_unlabeled(lesson))
    kept = np.zeros((sum(map(len, LAYER_INPUTS.values())), 1), np.float32)
    kept[LAYER_INPUTS[lesson.layer] if lesson.layer else slice(None)] = 1

    share, terms, held_out_terms = _fit_shifts(lesson, baseline) if kept[RESIDUAL] else (0.1, None, None)
    weights = _train(lesson, baseline, held_out_terms, kept, share)
    model = SiteModel(lesson.target, baseline, terms, weights, np.zeros((2, KMER_COUNT), np.float32), kept)
    return replace(model, usual_evidence=_usual_evidence(lesson, model))


def _unlabeled(lesson: Lesson) -> Iterator[Bases]:
    return (Bases.join(lesson.store.load(rows)) for rows in lesson.store.batches(lesson.rows[~lesson.labels]))


def _usual_evidence(lesson: Lesson, model: SiteModel) -> np.ndarray:
    sums, counts = np.zeros((2, 2, KMER_COUNT))
    for bases in _unlabeled(lesson):
        kmers = bases.kmers[MARGIN:-MARGIN]
        known = kmers >= 0
        counts += np.bincount(kmers[known], minlength=KMER_COUNT)
        sums += [np.bincount(kmers[known], evidence[known], KMER_COUNT) for evidence in model.evidence(bases)]
    return shrunk_means(sums, counts).astype(np.float32)


def _fit_shifts(lesson: Lesson, baseline: Baseline) -> tuple[float, np.ndarray, np.ndarray]:
    """The likeliest marked share and its terms, and beside each other the terms without each part."""
    counts = _count_by_part(lesson, baseline)
    fits = {share: fit_shifts(counts.sum(0), lesson.target, share) for share in MARKED_SHARES}
    share = max(fits, key=lambda share: fits[share].log_likelihood)
    others = [fit_shifts(counts.sum(0) - part, lesson.target, share).terms for part in counts]
    return share, fits[share].terms, np.concatenate(others, axis=2)


def _count_by_part(lesson: Lesson, baseline: Baseline) -> np.ndarray:
    counts = 0
    for chosen in np.array_split(np.arange(len(lesson.rows)), 1 + _base_count(lesson) // 200_000):
        if len(chosen):
            bases = Bases.join(lesson.store.load(lesson.rows[chosen]))
            groups = chosen % _PARTS * 2 + lesson.labels[chosen]
            sides = baseline.standardise(bases)[[RISE, FALL]]
            counts += np.stack(
                [count_residuals(bases, side, groups, lesson.weights[chosen], 2 * _PARTS) for side in sides],
                1,
            )
    return np.reshape(counts, (_PARTS, 2, 2, KMER_COUNT, -1))


def _base_count(lesson: Lesson) -> int:
    return int(lesson.store.lengths[lesson.rows].sum())


def _first_weights(marked_share: float) -> nn.ParameterDict:
    """The outputs start near zero, where the evidence is that of the shifts alone."""
    weights = {
        name: torch.randn(shape) * (0.1 if name.endswith(("output", "bias")) else 0.6) / math.sqrt(shape[1])
        for name, shape in WEIGHT_SHAPES.items()
    }
    weights["marked_log_odds"] = torch.logit(torch.full((1, 1), min(marked_share, 0.7)))
    return nn.ParameterDict(
        weights | {name: torch.zeros(1) for name in ("log_slope", "site_count_bias", "intercept")}
    )


def _train(
    lesson: Lesson, baseline: Baseline, terms: np.ndarray | None, kept: np.ndarray, marked_share: float
) -> dict[str, np.ndarray]:
    def on_device(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(lesson.device)

    network = _first_weights(marked_share).to(lesson.device)
    weights, device_terms = dict(network.items()), None if terms is None else on_device(terms)
    penalised = [weight for name, weight in weights.items() if weight.shape[-1] > 1]
    base_count = _base_count(lesson)
    mean_weight = lesson.weights.mean()

    def mean_loss(chosen: np.ndarray) -> torch.Tensor:
        bases = Bases.join(lesson.store.load(lesson.rows[chosen]))
        loses_moves = torch.rand(len(chosen)).numpy() < _SHARE_WITHOUT_MOVES
        bases.table[MOVE_RESIDUAL, loses_moves[bases.read_numbers]] = np.nan
        stretches, stretch_counts = _stretches(bases)
        cells = bases.kmers + (chosen % _PARTS * KMER_COUNT)[bases.read_numbers]
        inputs = on_device(network_inputs(baseline, bases) * kept)
        evidence = site_evidence(torch, weights, inputs, device_terms, on_device(cells))
        contrast = on_device(contrast_weights(bases, stretches, lesson.target))
        # Classes may differ in how many sites they have. That gets a term of its own, which is then dropped.
        per_base = (evidence * contrast).sum(0) * weights["log_slope"].exp()
        per_base = per_base + (contrast[0] > 0) * weights["site_count_bias"]
        sums = per_base.new_zeros(int(stretch_counts.sum()))
        sums = sums.index_add(0, on_device(stretches[MARGIN:-MARGIN]), per_base)
        labels, importance = (
            on_device(np.repeat(values[chosen], stretch_counts).astype(np.float32))
            for values in (lesson.labels, lesson.weights / mean_weight)
        )
        log_odds = sums + weights["intercept"]
        penalty = sum((weight**2).sum() for weight in penalised) * _WEIGHT_PENALTY
        misfit = binary_cross_entropy_with_logits(log_odds, labels, importance)
        return misfit + penalty * _STRETCH_BASES / base_count

    steps_per_epoch = min(max(base_count // _BATCH_BASES, 10), len(lesson.rows))
    step_count = np.clip(_USUAL_EPOCHS * steps_per_epoch, _MIN_STEPS, _MAX_STEPS)
    epochs = min(math.ceil(step_count / steps_per_epoch), lesson.epochs)
    schedule = Schedule(epochs, len(lesson.rows) // steps_per_epoch, _LEARNING_RATE, weight_decay=0)
    train_network(network, mean_loss, np.arange(len(lesson.rows)), schedule)
    return {name: array for name, array in network_arrays(network).items() if name in WEIGHT_SHAPES}


def _stretches(bases: Bases) -> tuple[np.ndarray, np.ndarray]:
    """Each base's stretch, and each read's number of them."""
    counts = np.maximum(bases.lengths // _STRETCH_BASES, 1)
    reads = bases.read_numbers
    along = np.arange(len(reads)) - (np.cumsum(bases.lengths) - bases.lengths)[reads]
    return (np.cumsum(counts) - counts)[reads] + along * counts[reads] // bases.lengths[reads], counts
