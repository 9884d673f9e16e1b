"""Which transcripts does each read fit?

Each way in which a read departs from a transcript has a cost, and the read keeps the cheapest transcripts.
Stopping short at the 5' end is free, as direct RNA reads often do.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from models.isoforms.chains import Reads
from models.isoforms.transcripts import LOOSE, Catalogue

# Costs of a read that starts before its transcript; that ends elsewhere in its last exon, or in another exon;
# and that reaches far past an exon.
_EARLY_START, _OTHER_POLYA_SITE, _ENDS_INSIDE, LONG_OVERHANG = 1, 2, 4, 10
_MAX_COST = 2 * LOOSE + 50
_START_SLACK = 5
# The last bases of an exon often align into the intron beside it, as too few are left to pay for a splice.
INTRON_OVERHANG = 20
_MAX_OVERHANG = 300
_FIRST_BASES = 100
_PAIRS_PER_PASS = 1 << 19


class Matches(NamedTuple):
    """An entry per read and transcript, sorted by read.

    `in_last_exon` and `at_polya_site` tell where the read's 3' end lies.
    """

    read: np.ndarray
    transcript: np.ndarray
    cost: np.ndarray
    in_last_exon: np.ndarray
    at_polya_site: np.ndarray
    full_length: np.ndarray


def expand(first: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each range's number, repeated, and the members of all ranges."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (first - np.cumsum(sizes) + sizes)[owner]


def _table(rows: Iterable[Iterable[int]], width: int) -> np.ndarray:
    """Several times as fast as `np.array`."""
    return np.fromiter(itertools.chain.from_iterable(rows), np.int64).reshape(-1, width)


class Matcher:
    """For the catalogue as it is now. With `free_polya_site`, a 3' end may lie far beyond its transcript."""

    def __init__(self, catalogue: Catalogue, reads: Reads, end_tolerance: int) -> None:
        self._end_tolerance = end_tolerance
        transcripts = catalogue.transcripts
        outlines = [(each.start, each.end, each.strand, each.polya_site_counts) for each in transcripts]
        self._start, self._end, self._strand, self._site_counts = _table(outlines, 4).T
        self._gene = np.unique([each.gene_id for each in transcripts], return_inverse=True)[1]

        # The exons' borders cut the axis into segments. An unspliced read may fit the exons over its middle.
        owners = np.repeat(np.arange(len(transcripts)), [len(each.introns) + 1 for each in transcripts])
        exons = _table((exon for each in transcripts for exon in each.exons), 2)
        exon_fits = np.column_stack([owners, exons, 0 * owners])
        self._cuts = np.unique(exon_fits[:, 1:3])
        first, last = np.searchsorted(self._cuts, exon_fits[:, 1:3].T, "right")
        exon, segment = expand(first, last - first)

        spliced = [catalogue.fits(chain) if chain else [] for chain in reads.chains]
        chain_fits = _table(itertools.chain.from_iterable(spliced), 4)
        self._fits = np.vstack([chain_fits, exon_fits[exon[np.argsort(segment, kind="stable")]]])
        self._sizes = np.concatenate(
            [[len(fits) for fits in spliced], np.bincount(segment, minlength=len(self._cuts) + 1)]
        )
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self._chain_count = len(spliced)

    def match(self, reads: Reads, free_polya_site: bool = False) -> Matches:
        middle = (reads.start + reads.end) // 2
        if free_polya_site:  # most of the read may lie beyond the exon
            middle -= reads.strand * np.maximum(middle - reads.start - _FIRST_BASES, 0)
        keys = np.where(reads.chain > 0, reads.chain, self._segment_keys(middle))
        passes = np.cumsum(self._sizes[keys]) // _PAIRS_PER_PASS
        parts = [
            self._match(reads, rows, keys[rows], free_polya_site)
            for rows in np.split(np.arange(len(reads)), np.flatnonzero(np.diff(passes)) + 1)
        ]
        return Matches(*map(np.concatenate, zip(*parts, strict=True)))

    def overlapping(self, start: np.ndarray, end: np.ndarray, strand: np.ndarray) -> np.ndarray:
        """A transcript of the one gene with an exon at a read's middle or at either end, or -1."""
        found = np.full(len(start), -1)
        for places in (start, end - 1, (start + end) // 2):
            keys = self._segment_keys(places)
            read, fit = expand(self._firsts[keys], self._sizes[keys])
            transcript = self._fits[fit, 0]
            same_strand = self._strand[transcript] * strand[read] >= 0
            read, transcript = read[same_strand], transcript[same_strand]
            found[read] = transcript
            found[read[self._gene[transcript] != self._gene[found[read]]]] = -1
        return found

    def _segment_keys(self, places: np.ndarray) -> np.ndarray:
        return self._chain_count + np.searchsorted(self._cuts, places, "right")

    def _match(self, reads: Reads, rows: np.ndarray, keys: np.ndarray, free_polya_site: bool) -> Matches:
        owner, fit = expand(self._firsts[keys], self._sizes[keys])
        read, (transcript, left, right, cost) = rows[owner], self._fits[fit].T
        strand = self._strand[transcript]
        forward = np.where(strand, strand, reads.strand[read]) >= 0
        # For the 5' and the 3' end: how far the read reaches past its exon, and whether that is outermost.
        overhangs = np.array([left - reads.start[read], reads.end[read] - right])
        outer = np.array([left == self._start[transcript], right == self._end[transcript]])
        overhangs, outer = (np.where(forward, both, both[::-1]) for both in (overhangs, outer))

        limits = np.where(outer, max(_MAX_OVERHANG, self._end_tolerance), INTRON_OVERHANG)
        if free_polya_site:
            limits[1, outer[1]] = np.iinfo(np.int32).max
        at_ends = outer & (np.abs(overhangs) <= self._end_tolerance)
        beyond = overhangs > np.where(outer, self._end_tolerance, INTRON_OVERHANG // 2)
        cost = (
            cost
            + LONG_OVERHANG * beyond.sum(axis=0)
            + _EARLY_START * (outer[0] & (overhangs[0] > _START_SLACK))
        )
        cost += np.where(
            outer[1], _OTHER_POLYA_SITE * (1 - at_ends[1] * self._site_counts[transcript]), _ENDS_INSIDE
        )
        allowed = (overhangs <= limits).all(axis=0) & (strand * reads.strand[read] >= 0) & (cost <= _MAX_COST)

        least = np.full(len(rows), _MAX_COST)
        np.minimum.at(least, owner[allowed], cost[allowed])
        kept = allowed & (cost == least[owner])
        full_length = (outer & (overhangs >= -self._end_tolerance)).all(axis=0)
        return Matches(
            read[kept].astype(np.int32),
            transcript[kept].astype(np.int32),
            cost[kept].astype(np.int16),
            outer[1, kept],
            at_ends[1, kept],
            full_length[kept],
        )
