"""From alignments and signal to the features of every read over a site. Only those reads are decoded."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pysam

from models.formats.alignments import fate
from models.formats.inputs import Inputs, ReadShard
from models.job import Job
from models.psi.features import CALLS, Features, Observations, compute_features, frame_offsets
from models.psi.kind import FeatureSet, ReadParameters
from models.psi.loci import Locus, context_slice
from models.psi.window import DELETED, NOT_COVERED, Window, cigar_of, reference_bases, window_at
from models.samples import Sample
from models.signal.reads import ReadSignal, Status
from models.signal.source import SignalSource

_REACH = 16
_BASES = context_slice(None, _REACH)
_WORK_PER_SHARD = 600
"""In runs of the BAM's index: one unit for each site over a run, and two for decoding it."""
_NO_SAMPLES = np.empty(0, np.float32)
_CALL_CODES = np.array([[CALLS.find(chr(byte)) for byte in range(256)]] * 2, np.int8)
_CALL_CODES[1, list(b"ACGT")] = _CALL_CODES[0, list(b"TGCA")]


@dataclass
class SiteReads:
    """The usable reads over one locus. `numbers` index the shard's records; `query` is the site in SEQ."""

    numbers: list[int] = field(default_factory=list)
    query: list[int] = field(default_factory=list)
    features: Features = field(default_factory=dict)
    site_calls: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Observed:
    """`fates` counts a read once for each site that it spans, and `statuses` once if its signal is sought."""

    records: list[pysam.AlignedSegment]
    sites: dict[int, SiteReads]
    fates: Counter[str]
    statuses: Counter[str]


def plan_pieces(inputs: Inputs, sample: str, loci: Sequence[Locus]) -> Iterator[ReadShard]:
    """Each shard lies in one file, and the shards of a file follow its order."""
    reference = inputs.reference
    sites = np.sort([reference.origins[reference.index_of[locus.chrom]] + locus.position for locus in loci])
    for number, bam in enumerate(inputs.files):
        if bam.sample == sample:
            runs, starts, ends = bam.placed_runs
            spanned = sites.searchsorted(ends) - sites.searchsorted(starts)
            order = np.argsort(runs[spanned > 0])
            runs, work = runs[spanned > 0][order], np.cumsum(spanned[spanned > 0][order] + 2)
            for part in np.split(runs, np.flatnonzero(np.diff(work // _WORK_PER_SHARD)) + 1):
                if len(part):
                    stretches = np.split(part, np.flatnonzero(np.diff(part) > 1) + 1)
                    yield [
                        [number, *bam.index.offsets[[each[0], each[-1] + 1]].tolist()] for each in stretches
                    ]


def observe(
    job: Job[ReadParameters],
    inputs: Inputs,
    sample: Sample,
    pieces: ReadShard,
    loci: Sequence[Locus],
    feature_set: FeatureSet,
) -> Observed:
    finder = _WindowFinder(inputs, loci, feature_set, job.params.min_mapping_quality)
    pairs: list[tuple[str, pysam.AlignedSegment]] = []
    windows = {}
    for _, chrom, record in inputs.records(pieces):
        if chrom and fate(record) == "primary" and (found := finder.windows(chrom, record)):
            windows[id(record)] = len(pairs), found
            pairs.append((chrom, record))
    rows: dict[int, dict[int, tuple[Any, ...]]] = defaultdict(dict)
    statuses: Counter[str] = Counter()
    for read in SignalSource(job, sample, inputs).align(pairs, around=finder.positions) if pairs else ():
        number, found = windows[id(read.record)]
        statuses[read.status] += 1
        finder.fates["used" if read.status == Status.ALIGNED else read.status] += len(found)
        for locus, window in found.items() if read.status == Status.ALIGNED else ():
            bases = _bases(read.record, window, loci[locus].sequence)
            rows[locus][number] = (window.query[_REACH], *bases, *_frames(read, window, feature_set))
    sites = {locus: _site_reads(rows.pop(locus), feature_set) for locus in sorted(rows)}
    return Observed([record for _, record in pairs], sites, finder.fates, statuses)


class _WindowFinder:
    def __init__(
        self, inputs: Inputs, loci: Sequence[Locus], feature_set: FeatureSet, min_quality: int
    ) -> None:
        self.fates: Counter[str] = Counter()
        self._loci, self._min_quality = loci, min_quality
        self._context, self._window = context_slice(feature_set), context_slice(feature_set, _REACH)
        self._on_chrom: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for position, number in sorted((locus.position, number) for number, locus in enumerate(loci)):
            self._on_chrom[loci[number].chrom].append((position, number))
        self.positions = {chrom: np.array(sites)[:, 0] for chrom, sites in self._on_chrom.items()}
        self._bases_at = cache(partial(_bases_along, inputs))

    def windows(self, chrom: str, record: pysam.AlignedSegment) -> dict[int, Window]:
        sites = self._on_chrom.get(chrom, [])
        first, last = (
            bisect_left(sites, (record.reference_start,)),
            bisect_left(sites, (record.reference_end,)),
        )
        found, cigar = {}, cigar_of(record) if first < last else np.empty(0)
        for position, number in sites[first:last]:
            window = window_at(record, cigar, position, _REACH)
            fault = self._fault(record, self._loci[number], window) if window else "spliced_out"
            if fault:
                self.fates[fault] += 1
            elif window:
                found[number] = window
        return found

    def _fault(self, record: pysam.AlignedSegment, locus: Locus, window: Window) -> str | None:
        if record.is_reverse != locus.reverse:
            return "other_strand"
        if record.mapping_quality < self._min_quality:
            return "low_mapping_quality"
        # A frame that is missing because the read ends would pass for a sign of ψ.
        if NOT_COVERED in (window.query[self._window.start], window.query[self._window.stop - 1]):
            return "ends_near_site"
        context = self._bases_at(locus.chrom, window.positions[self._window].tobytes(), locus.reverse)
        return "other_context" if context != locus.sequence[self._context] else None


def _bases_along(inputs: Inputs, chrom: str, positions: bytes, reverse: bool) -> str:
    return reference_bases(inputs.reference, chrom, np.frombuffer(positions, np.int64), reverse)


def _bases(record: pysam.AlignedSegment, window: Window, sequence: str) -> tuple[np.ndarray, ...]:
    query = window.query[_BASES]
    deleted = query == DELETED
    letters = np.frombuffer(str(record.query_sequence).encode(), np.uint8).take(query, mode="clip")
    calls = _CALL_CODES[int(record.is_reverse), letters]
    if b"=" in letters.tobytes():
        own = np.frombuffer(sequence[context_slice(None)].encode(), np.uint8)
        calls = np.where(letters == ord("="), _CALL_CODES[0, own], calls)
    calls[deleted] = 0
    qualities = np.full(len(query), np.nan)
    if (stored := record.query_qualities) is not None:
        qualities[:] = np.frombuffer(stored, np.uint8).take(query, mode="clip")
        qualities[deleted] = -1
    return calls, qualities, window.inserted[_BASES]


def _frames(read: ReadSignal, window: Window, feature_set: FeatureSet) -> tuple[Any, ...]:
    offsets, sampled = frame_offsets(feature_set)
    direction = -1 if read.record.is_reverse else 1
    wanted = window.positions[np.add(offsets, _REACH)]
    index = np.minimum((direction * read.positions).searchsorted(direction * wanted), len(read.positions) - 1)
    present = (read.positions[index] == wanted) & (read.length[index] > 0)
    values = np.array([read.mean[index], read.sd[index], read.length[index] / read.sample_rate_hz])
    values[:, ~present] = np.nan
    samples_at = read.eventalign_samples if feature_set.startswith("paper") else read.samples
    first = offsets.index(sampled[0])
    chosen = zip(index[first:].tolist(), present[first:].tolist(), sampled, strict=False)
    return values, [samples_at(at) if is_present else _NO_SAMPLES for at, is_present, _ in chosen]


def _site_reads(rows: dict[int, tuple[Any, ...]], feature_set: FeatureSet) -> SiteReads:
    numbers = sorted(rows)
    query, calls, qualities, inserted, values, samples = zip(
        *(rows[number] for number in numbers), strict=True
    )
    mean, sd, dwell_s = np.array(values).transpose(1, 0, 2)
    frames = [frame for own in samples for frame in own]
    seen = Observations(np.array(calls), np.array(qualities), np.array(inserted), mean, sd, dwell_s, frames)
    site_calls = seen.calls[:, _REACH - _BASES.start]
    return SiteReads(numbers, list(map(int, query)), compute_features(seen, feature_set), site_calls)
