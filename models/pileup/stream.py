"""Reads as batches of columns. Memory follows the batch, whatever the depth."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from models.formats.alignments import SKIPPED_FLAGS, SUPPLEMENTARY
from models.formats.bases import COMPLEMENT, A, C, G, N, T
from models.formats.extents import measure_extents
from models.formats.inputs import PreparedBam, Region
from models.formats.records import Records, read_records
from models.formats.reference import Reference
from models.pileup.columns import PAGE_BASES, PAGE_BITS, REVERSE_FLAG, Columns, unfold
from models.pileup.sites import FLANK, key_contig, key_reverse, site_keys

# Reading the reference across a gap of this many pages is cheaper than another call.
_NEAR_PAGES = 64


class Batch(NamedTuple):
    """`columns.visit_site` indexes the sorted `keys` and their `context`.

    `owned` marks the reads that start in the regions, which is true of each read in exactly one shard.
    """

    records: Records
    owned: np.ndarray
    columns: Columns
    keys: np.ndarray
    context: np.ndarray


@dataclass
class Pileup:
    """The sites are the positions whose reference base, on a read's strand, is one of `bases`.

    `regions`, if given, limit them. `tally` counts the records that start there, as used or by why not.
    """

    records: Iterable[Records]
    reference: Reference
    bases: Sequence[int] = (A, C, G, T)
    min_mapping_quality: int = 0
    need_qualities: bool = False
    with_supplementary: bool = False
    regions: Sequence[Region] | None = None
    tally: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._borders = np.array([0, np.iinfo(np.int64).max])
        if self.regions is not None:
            contigs = np.array([self.reference.index_of[region.chrom] for region in self.regions], np.int64)
            spans = np.array([(region.start, region.end) for region in self.regions], np.int64).reshape(-1, 2)
            self._borders = site_keys(contigs[:, None], spans).ravel()
        self._is_site_base = np.isin(np.arange(N + 1), self.bases)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._unfold, self.records)

    def _inside(self, keys: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._borders, keys, "right") % 2 == 1

    def _unfold(self, records: Records) -> Batch:
        is_wanted = (records.core["flag"] & SUPPLEMENTARY == 0) | self.with_supplementary
        records = records.select(is_wanted & records.has_qualities if self.need_qualities else is_wanted)
        core, extents = records.core, measure_extents(records)
        first, last = site_keys(core["contig"], core["start"]), site_keys(core["contig"], extents.end)
        owned = self._inside(first)
        overlaps = owned | (
            np.searchsorted(self._borders, first, "right") < np.searchsorted(self._borders, last)
        )
        # A CIGAR too long for its field is stored in a tag, and reads here as having no aligned base.
        aligned = extents.columns > 0
        confident = core["mapping_quality"] >= self.min_mapping_quality
        self.tally["used"] += int(np.sum(owned & aligned & confident))
        self.tally["low_mapping_quality"] += int(np.sum(owned & aligned & ~confident))
        self.tally["no_aligned_bases"] += int(np.sum(owned & ~aligned))

        kept = overlaps & aligned & confident
        records, extents = records.select(kept), extents.select(kept)
        pages, exon_rows = _pages_under(
            records.core[extents.exon_record], extents.exon_start, extents.exon_end
        )
        page_keys, padded = self._page_bases(pages)
        row_bases = np.ascontiguousarray(padded[:, FLANK:-FLANK]).ravel()

        rows = np.flatnonzero(self._is_site_base.take(row_bases))
        keys = page_keys[rows >> PAGE_BITS] + 2 * (rows % PAGE_BASES)
        order = np.argsort(keys, kind="stable")
        order = order[self._inside(keys[order])]
        rows, keys = rows[order], keys[order]
        row_sites = np.full(len(row_bases), -1, np.int32)
        row_sites[rows] = np.arange(len(rows))
        context = sliding_window_view(padded, 2 * FLANK + 1, axis=1)[rows >> PAGE_BITS, rows % PAGE_BASES]
        context = np.where(key_reverse(keys)[:, None], context[:, ::-1], context)

        columns = unfold(records, extents, exon_rows, row_bases, row_sites)
        return Batch(records, owned[kept], columns, keys, context)

    def _page_bases(self, pages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each page's first key, and its bases with their flanks, complemented on the minus strand."""
        lane, start = pages >> 32, (pages & 0xFFFFFFFF) << PAGE_BITS
        keys = site_keys(lane >> 1, start, lane % 2 == 1)
        opens = np.diff(pages, prepend=-2 * _NEAR_PAGES) > _NEAR_PAGES
        run_of, firsts, lasts = (
            np.cumsum(opens) - 1,
            np.flatnonzero(opens),
            np.flatnonzero(np.roll(opens, -1)),
        )
        low, high = start[firsts] - FLANK, start[lasts] + PAGE_BASES + FLANK
        spans = zip(key_contig(keys[firsts]).tolist(), low.tolist(), high.tolist(), strict=True)
        runs = [self.reference.codes(self.reference.names[contig], *span) for contig, *span in spans]
        joined = np.concatenate([*runs, np.zeros(PAGE_BASES + 2 * FLANK, np.uint8)])
        offsets = (np.cumsum(high - low) - high)[run_of] + start - FLANK
        padded = sliding_window_view(joined, PAGE_BASES + 2 * FLANK)[offsets]
        padded[key_reverse(keys)] = COMPLEMENT[padded[key_reverse(keys)]]
        return keys, padded


def primary_records(bam: PreparedBam, offset_ranges: Sequence[tuple[int, int]]) -> Iterator[Records]:
    """Their `contig` counts the reference's contigs."""
    for records in read_records(bam.path, bam.name, offset_ranges):
        core = records.core
        aligned = records.select(
            (core["flag"] & SKIPPED_FLAGS == 0) & records.has_place & (core["length"] > 0)
        )
        if len(aligned.core):
            aligned.core["contig"] = bam.contig_of[aligned.core["contig"]]
            yield aligned


def records_near(bams: Sequence[PreparedBam], regions: Sequence[Region]) -> Iterator[Records]:
    """The primary records over the regions, and some others, file by file."""
    for bam in bams:
        yield from primary_records(bam, bam.offset_ranges(regions))


def _pages_under(core: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted pages that exons touch, and the row of each exon's first base when those lie end to end.

    Only covered pages take memory, so an intron costs nothing. Each strand of a contig has its own pages.
    """
    lane = (2 * core["contig"].astype(np.int64) + (core["flag"] & REVERSE_FLAG > 0)) << 32
    first = lane | start >> PAGE_BITS
    sizes = (np.maximum(end - 1, start) >> PAGE_BITS) - (start >> PAGE_BITS) + 1
    pages = np.sort(np.repeat(first - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum()))
    pages = pages[np.diff(pages, prepend=-1) > 0]
    return pages, np.searchsorted(pages, first) * PAGE_BASES + start % PAGE_BASES
