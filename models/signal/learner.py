"""Fit a 5-mer level table to aligned reads, by turns of alignment and estimation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.formats.bases import N
from models.signal.aligner import Aligner, Passage
from models.signal.chemistry import Chemistry
from models.signal.levels import BUILT_IN_K, Levels, LevelTable, kmer_digits, on_standard_scale
from models.signal.reads import Status
from models.signal.states import anchor_times, called_times
from models.signal.tasks import CpuBackend

_KMER_COUNT = 4**BUILT_IN_K
# How much two 5-mers' levels have in common when they share each base. The product over the five positions
# holds every interaction, with less weight the higher its order, so a rare 5-mer leans on its relatives.
_SHARING = (0.3, 1.0, 0.6, 0.3, 0.2)
# A site repeats its own error, from its wider context and its neighbours' misplaced signal, in every read.
_READ_VARIANCE_PA2, _SITE_VARIANCE_PA2 = 30.0, 100.0
_FIRST_SPREAD_PA = 6.0
_SD_PER_MEAN_DEVIATION = 1.1
# How far a table may move from its starting point: in levels, as a share of their SD, and in log spreads.
_FRESH_RANGE, _ADAPTING_RANGE = (1.1, 0.3), (0.25, 0.1)


@dataclass(frozen=True)
class _Observations:
    kmers: NDArray[np.int64]
    sites: NDArray[np.int64]
    means_pa: Levels


def learn_table(
    passages: Sequence[Passage], chemistry: Chemistry, rounds: int, start: LevelTable | None = None
) -> LevelTable:
    """From nothing but the basecaller's moves, or by adapting `start`, which needs no moves."""
    flat = LevelTable(np.full(_KMER_COUNT, chemistry.level_mean_pa), np.full(_KMER_COUNT, _FIRST_SPREAD_PA))
    if start:
        prior = table = LevelTable(
            on_standard_scale(start.levels_pa, chemistry),
            start.spreads_pa * chemistry.level_sd_pa / start.levels_pa.std(),
        )
    else:
        prior, seen = flat, _observe_moves(passages, chemistry)
        table = LevelTable(_estimate(seen, flat, chemistry, _FRESH_RANGE).levels_pa, flat.spreads_pa)
    for _ in range(rounds):
        seen = _observe_alignments(passages, Aligner(table, chemistry, CpuBackend()))
        table = _estimate(seen, prior, chemistry, _ADAPTING_RANGE if start else _FRESH_RANGE)
    return table


def _observe_moves(passages: Sequence[Passage], chemistry: Chemistry) -> _Observations:
    parts = []
    for passage in passages:
        timing, layout = passage.timing, passage.layout
        if timing.moves:
            times = called_times(timing.moves.steps, timing.first, timing.moves.stride, timing.end)
            anchors = anchor_times(times, layout.called_index, timing.lag_bases(chemistry))
            with np.errstate(invalid="ignore"):
                means = np.diff(np.append(0.0, np.cumsum(passage.raw.samples))[anchors]) / np.diff(anchors)
            scores = (means - np.nanmean(means)) / np.nanstd(means)
            parts.append(
                _label(
                    passage, (scores * chemistry.level_sd_pa + chemistry.level_mean_pa)[layout.positions >= 0]
                )
            )
    return _Observations(*map(np.concatenate, zip(*parts, strict=True)))


def _observe_alignments(passages: Sequence[Passage], aligner: Aligner) -> _Observations:
    reads = zip(passages, aligner.align(passages), strict=True)
    parts = [_label(passage, read.mean) for passage, read in reads if read.status == Status.ALIGNED]
    return _Observations(*map(np.concatenate, zip(*parts, strict=True)))


def _label(passage: Passage, means_pa: NDArray[np.floating]) -> tuple[NDArray, NDArray, NDArray]:
    """Each measured base's 5-mer, and the 11-mer that stands for its site."""
    codes, is_placed = passage.layout.codes.astype(np.int64), passage.layout.positions >= 0
    kmers, sites = (np.convolve(codes, 4 ** np.arange(k), "same")[is_placed] for k in (BUILT_IN_K, 11))
    is_known = np.convolve(codes != N, np.ones(BUILT_IN_K, np.int64), "same")[is_placed] == BUILT_IN_K
    kept = is_known & np.isfinite(means_pa)
    return kmers[kept], sites[kept], means_pa[kept]


def _estimate(
    seen: _Observations, prior: LevelTable, chemistry: Chemistry, reach: tuple[float, float]
) -> LevelTable:
    visits = np.bincount(seen.kmers, minlength=_KMER_COUNT)
    site_counts = np.bincount(seen.kmers[np.unique(seen.sites, return_index=True)[1]], minlength=_KMER_COUNT)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.bincount(seen.kmers, seen.means_pa, _KMER_COUNT) / visits
        noise = _READ_VARIANCE_PA2 / visits + _SITE_VARIANCE_PA2 / site_counts
        levels = _smooth(prior.levels_pa, means, noise, reach[0] * chemistry.level_sd_pa)
        deviations = np.bincount(seen.kmers, np.abs(seen.means_pa - levels[seen.kmers]), _KMER_COUNT) / visits
        log_spreads = _smooth(
            np.log(prior.spreads_pa),
            np.log(deviations * _SD_PER_MEAN_DEVIATION),
            1.4 / visits + 0.02,
            reach[1],
        )
    return LevelTable(on_standard_scale(levels, chemistry), np.exp(log_spreads))


def _smooth(prior: Levels, observed: Levels, noise: Levels, reach: float) -> Levels:
    """The posterior mean of a Gaussian process over 5-mers. `noise` is infinite where nothing was seen."""
    covariance = np.full((_KMER_COUNT, _KMER_COUNT), reach**2)
    for sharing, bases in zip(_SHARING, kmer_digits(BUILT_IN_K).T, strict=True):
        covariance *= (1 + sharing * (bases[:, None] == bases)) / (1 + sharing)
    seen = np.isfinite(noise) & np.isfinite(observed)
    weights = np.linalg.solve(covariance[np.ix_(seen, seen)] + np.diag(noise[seen]), (observed - prior)[seen])
    smoothed: Levels = prior + covariance[:, seen] @ weights
    return smoothed
