"""The base-call layer: runs in the move table, and Guppy's trace or, without it, the base qualities."""

import numpy as np

from models.labeling.paper.signal_layer import LETTERS

_RUN_QUANTILES = np.linspace(0, 1, 100)
_QUANTILES = np.linspace(0, 1, 10)
_STATISTICS = ["mean", *(f"q{number}" for number in range(len(_QUANTILES)))]
_CHANNELS = [f"{side}_{base}" for side in ("flip", "flop") for base in LETTERS]


def _summary(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The mean and the quantiles of each column, a row for each statistic."""
    if not len(values):
        return np.full((1 + len(quantiles), *values.shape[1:]), np.nan)
    ordered = np.sort(values, axis=0).astype(np.float64)
    below, share = np.divmod(quantiles * (len(values) - 1), 1)
    low, high = ordered[below.astype(int)], ordered[np.minimum(below.astype(int) + 1, len(values) - 1)]
    return np.concatenate([ordered.mean(0, keepdims=True), low + ((high - low).T * share).T])


def run_names() -> list[str]:
    statistics = ["mean", *range(1, len(_RUN_QUANTILES) + 1)]
    subsets = ["", *(f"_{base}" for base in LETTERS)]
    return [f"runs:{move}s{subset}_{name}" for subset in subsets for move in (1, 0) for name in statistics]


def run_features(moved: np.ndarray, block_bases: np.ndarray) -> np.ndarray:
    """`block_bases` holds the called base that owns each block of the move table."""
    summaries = []
    for moves in [moved, *(moved[block_bases == base] for base in range(4))]:
        starts = np.flatnonzero(np.diff(moves, prepend=~moves[:1]))
        lengths = np.diff(starts, append=len(moves))
        summaries += [_summary(lengths[moves[starts] == move], _RUN_QUANTILES) for move in (True, False)]
    return np.concatenate(summaries)


def trace_names(target: int) -> list[str]:
    return [
        f"trace:{bases}.{blocks}.{channel}.{statistic}"
        for bases in [*LETTERS, LETTERS.replace(LETTERS[target], "")]
        for blocks in ("all", "move", "stay")
        for statistic in _STATISTICS
        for channel in _CHANNELS
    ]


def trace_features(trace: np.ndarray, moved: np.ndarray, block_bases: np.ndarray, target: int) -> np.ndarray:
    return np.concatenate(
        [
            _summary(trace[blocks], _QUANTILES).ravel()
            for owned in [*(block_bases == base for base in range(4)), block_bases != target]
            for blocks in (owned, owned & moved, owned & ~moved)
        ]
    )


def quality_names() -> list[str]:
    return [f"quality:{base}.{statistic}" for base in LETTERS for statistic in _STATISTICS]


def quality_features(called: np.ndarray, qualities: np.ndarray) -> np.ndarray:
    return np.concatenate([_summary(qualities[called == base], _QUANTILES) for base in range(4)])
