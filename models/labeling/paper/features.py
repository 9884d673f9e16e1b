"""One read's features in all three of the paper's layers."""

from functools import cache

import numpy as np

from models.labeling.bases import alignment_columns, call_qualities
from models.labeling.kmers import KMER_BASES
from models.labeling.paper.alignment_layer import alignment_features
from models.labeling.paper.basecall_layer import (
    quality_features,
    quality_names,
    run_features,
    run_names,
    trace_features,
    trace_names,
)
from models.labeling.paper.signal_layer import signal_features, signal_names
from models.signal.aligner import Passage

LAYER_BLOCKS = {
    "signal": ("group:", "kmer:", "kmer_stay:"),
    "basecall": ("runs:", "trace:", "quality:"),
    "alignment": ("align:",),
}
_TRACE_CHANNELS = 8
_REVERSED_KMERS = KMER_BASES @ 4 ** np.arange(5)


@cache
def feature_names(target: int) -> list[str]:
    """The trace comes last, since most reads have none."""
    any_read = np.zeros(5, np.uint8)
    alignment = alignment_features(any_read, any_read, target)
    return [*signal_names(target), *run_names(), *alignment, *quality_names(), *trace_names(target)]


def has_trace(value_counts: np.ndarray | int, target: int) -> np.ndarray | bool:
    return value_counts == len(feature_names(target))


def paper_features(passage: Passage, levels_pa: np.ndarray, lag_bases: int, target: int) -> np.ndarray:
    """Of a read with moves. `levels_pa` is a 5-mer table, 5' to 3', and a 5-mer's current is that of the base
    called `lag_bases` after its centre.
    """
    moves, called = passage.timing.moves, passage.layout.called[::-1]
    assert moves
    steps = moves.steps[: (len(passage.raw.samples) - moves.first_sample) // moves.stride]
    samples = passage.raw.samples[moves.first_sample :][: len(steps) * moves.stride]
    owners = np.cumsum(steps, dtype=np.int64) - 1
    owned = owners >= 0
    owners, moved = owners[owned], steps[owned] > 0
    blocks, sums = (
        np.bincount(owners, weights, len(called) + lag_bases)[lag_bases:]
        for weights in (None, samples.reshape(-1, moves.stride).mean(1)[owned])
    )
    levels = np.divide(sums, blocks, out=np.full(len(sums), np.nan), where=blocks > 0)
    qualities = call_qualities(passage.record)
    reference, aligned_calls, _ = alignment_columns(passage.layout)
    layers = [
        signal_features(called, levels, blocks - 1, levels_pa[_REVERSED_KMERS], target),
        run_features(moved, called[owners]),
        np.array(list(alignment_features(reference, aligned_calls, target).values())),
        quality_features(called, np.full(len(called), np.nan) if qualities is None else qualities[::-1]),
    ]
    trace = _trace(passage)
    if trace is not None:
        layers.append(trace_features(trace[: len(steps)][owned], moved, called[owners], target))
    return np.concatenate(layers)


def _trace(passage: Passage) -> np.ndarray | None:
    assert passage.timing.moves
    steps = passage.timing.moves.steps
    for basecall in passage.stored_basecalls():
        if basecall.moves and np.array_equal(basecall.moves.steps, steps):
            trace = basecall.read_trace()
            return trace if trace is not None and trace.shape == (len(steps), _TRACE_CHANNELS) else None
    return None
