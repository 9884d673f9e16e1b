"""Tell the true ends of RNAs from places where reads merely stop."""

from collections.abc import Iterator

import numpy as np

from models.isoforms.junctions import Genome

_WINDOW, _SURROUNDINGS = 40, 600
_MAX_CHANCE = 1e-3
_PRIMING_BASES, _PRIMING_ADENINES = 20, 12


def peaks(ends: np.ndarray, min_reads: int) -> Iterator[int]:
    """Places where ends pile up, the highest first. Breakage spreads its ends evenly and makes none."""
    ends = np.sort(ends)

    def count(low: np.ndarray | int, high: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(ends, high) - np.searchsorted(ends, low)

    starts = np.unique(ends)
    heights = count(starts, starts + _WINDOW)
    beside = np.maximum(count(starts - _WINDOW, starts), count(starts + _WINDOW, starts + 2 * _WINDOW))
    around = count(starts - _SURROUNDINGS // 2, starts + _SURROUNDINGS // 2)
    # Chernoff's bound on the chance that so many of the ends around would fall in one window.
    share, even = heights / around, _WINDOW / _SURROUNDINGS
    surprise = around * (
        share * np.log(share / even) + (1 - share) * np.log((1 - share) / (1 - even) + 1e-300)
    )
    sharp = np.flatnonzero(
        (heights >= np.maximum(min_reads, 3 * beside)) & (share > even) & (surprise > -np.log(_MAX_CHANCE))
    )
    while len(sharp):
        start = starts[sharp[np.argmax(heights[sharp])]]
        inside = ends[np.searchsorted(ends, start) : np.searchsorted(ends, start + _WINDOW)]
        yield int(inside[len(inside) // 2])
        sharp = sharp[np.abs(starts[sharp] - start) > _WINDOW]


def primed_inside(genome: Genome, site: int, strand: int) -> bool:
    """A run of A in the RNA itself takes the oligo(dT) primer or adapter as a tail would."""
    if strand > 0:
        return genome.bases(site, site + _PRIMING_BASES).count(b"A") >= _PRIMING_ADENINES
    return genome.bases(site - _PRIMING_BASES, site).count(b"T") >= _PRIMING_ADENINES
