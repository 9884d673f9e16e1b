"""The features of reads at one site.

A name ends in the offset from the site on the RNA: m2, m1, c0, p1, p2. For the current, that is the offset of
the 5-mer's centre; the paper counts the other way, by where ψ sits in the 5-mer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.psi.frames import QUANTILES, frame_statistics
from models.psi.kind import FeatureSet

CORE = tuple(range(-2, 3))
"""The bases of the site's 5-mer, and the frames that hold the site."""
CALLS = "-ACGT"
"""The paper numbers them from 0."""

_WIDE = tuple(range(-4, 5))
_MOTOR = tuple(range(10, 15))
_PAPER_BASES, _PAPER_MIN_CALLED = 15, 12

Features = dict[str, np.ndarray]


def frame_offsets(feature_set: FeatureSet) -> tuple[Sequence[int], Sequence[int]]:
    """The frames that a set takes, and those of them whose samples it needs."""
    paper = {"paper35": CORE, "paper60": (*CORE, *_MOTOR)}.get(feature_set)
    return paper or _WIDE, paper or CORE


@dataclass(frozen=True)
class Observations:
    """Arrays are [read, base of the 15-mer] or [read, frame]; `samples` runs through each read's frames.

    `calls` indexes CALLS, or is -1 for an N. A quality is -1 at a deletion, and NaN if the BAM has none.
    """

    calls: np.ndarray
    qualities: np.ndarray
    inserted: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    dwell_s: np.ndarray
    samples: Sequence[np.ndarray]


def compute_features(seen: Observations, feature_set: FeatureSet) -> Features:
    frames, sampled = frame_offsets(feature_set)
    is_paper = feature_set.startswith("paper")
    statistics = frame_statistics(seen.samples, fourier=is_paper)
    statistics = {name: values.reshape(-1, len(sampled)) for name, values in statistics.items()}
    if is_paper:
        return _paper_features(seen, statistics, frames)
    features = current_features(statistics, seen.mean, seen.sd, seen.dwell_s, frames)
    return features | _basecall_features(seen) if feature_set == "full" else features


def current_features(
    core: Features, mean: np.ndarray, sd: np.ndarray, dwell_s: np.ndarray, frames: Sequence[int]
) -> Features:
    """`core` holds the statistics of the five frames in CORE, and the other arrays cover `frames`."""
    inner = slice(frames.index(CORE[0]), frames.index(CORE[-1]) + 1)
    features = _named("mean", mean, frames) | _named("step", np.diff(mean), frames[1:])
    for percent in QUANTILES:
        features |= _named(f"q{percent}", core[f"q{percent}"], CORE)
    features |= _named("log_sd", np.log(np.maximum(sd[:, inner], 0.1)), CORE)
    return features | _named("log_dwell", np.log(dwell_s), frames)


def _basecall_features(seen: Observations) -> Features:
    calls = _core_bases(seen.calls)
    features = _named("quality", _core_bases(seen.qualities), CORE)
    for code, call in enumerate(CALLS):
        features |= _named("deleted" if call == "-" else f"called_{call}", calls == code, CORE)
    return features | {"inserted": _core_bases(seen.inserted)[:, :-1].sum(axis=1)}


def _paper_features(seen: Observations, statistics: Features, frames: Sequence[int]) -> Features:
    # The paper drops a read with under 12 of 15 bases. Here it has no calls, which makes it incomplete.
    is_sound = (seen.calls != 0).sum(axis=1, keepdims=True) >= _PAPER_MIN_CALLED
    calls = _core_bases(seen.calls)
    features = _named("call", np.where(is_sound & (calls >= 0), calls, np.nan), CORE)
    features |= _named("quality", _core_bases(seen.qualities), CORE)
    signal = {"mean": seen.mean, "sd": statistics["sd"], "dwell": seen.dwell_s}
    for name, values in (signal | {name: statistics[name] for name in ("fc2", "fc3")}).items():
        features |= _named(name, values, frames)
    return features


def _core_bases(by_base: np.ndarray) -> np.ndarray:
    return by_base[:, _PAPER_BASES // 2 + CORE[0] : _PAPER_BASES // 2 + CORE[-1] + 1]


def _named(name: str, values: np.ndarray, offsets: Sequence[int]) -> Features:
    return {
        f"{name}_{'c' if offset == 0 else 'p' if offset > 0 else 'm'}{abs(offset)}": column
        for offset, column in zip(offsets, values.T, strict=True)
    }
