"""The pass that builds a `BamIndex`. A large file is cut into pieces, which any workers may read."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from models.formats.alignments import open_alignments
from models.formats.bam_index import BamIndex
from models.formats.census import take_census
from models.formats.records import Records, find_border, read_records

_RECORDS_PER_RUN = 32
_BATCH_BYTES = 1 << 23
_MIN_PROBES, _MAX_BYTES_PER_PROBE, _PROBE_BYTES = 80, 8 << 20, 1 << 18
_MIN_SAMPLED_BYTES, _MIN_SAMPLED_BASES = 20 << 20, 2_000_000

Piece = tuple[int, int]  # two virtual offsets


def cut_into_pieces(path: Path, name: str, piece_bytes: int | None = None) -> list[Piece]:
    """Empty for anything but a BAM that can be read from the middle."""
    with open_alignments(path, name) as bam:
        if not (bam.is_bam and bam.compression == "BGZF"):
            return []
        first, size = bam.tell(), path.stat().st_size
    count = -(-size // (piece_bytes or size))
    found = (find_border(path, name, size * cut // count) for cut in range(1, count))
    return list(pairwise([first, *sorted({cut for cut in found if cut and cut > first}), size << 16]))


def index_piece(path: Path, name: str, piece: Piece, need_order: bool) -> BamIndex | None:
    """None, as soon as it shows, if order is needed and the records are not sorted by position."""
    with open_alignments(path, name) as bam:
        contig_count = bam.nreferences
    parts = []
    for records in read_records(path, name, [piece], _BATCH_BYTES):
        part = _index_batch(records, name, contig_count, need_order, piece[1])
        if part is None:
            return None
        parts.append(part)
    return BamIndex.join(parts)


def sample_index(path: Path, name: str) -> BamIndex | None:
    """An index of a few blocks from all through a large BAM. Each gap is one run, with estimated bases.

    None where that will not do: the file is small, out of order, nearly unaligned or hard to enter.
    """
    if (size := path.stat().st_size) < _MIN_SAMPLED_BYTES:
        return None
    piece_bytes = min(size // _MIN_PROBES, _MAX_BYTES_PER_PROBE)
    if len(pieces := cut_into_pieces(path, name, piece_bytes)) < 0.9 * size / piece_bytes:
        return None
    with open_alignments(path, name) as bam:
        contig_count = bam.nreferences
    parts = []
    for first, last in pieces:
        records = next(read_records(path, name, [(first, last)], _PROBE_BYTES))
        # Whole blocks only, so that their size in the file tells how many bases the gap may hold.
        blocks = records.offsets >> 16
        end, bases_per_byte = first, 0.0
        if len(blocks) and (count := int(blocks.searchsorted(blocks[-1]))):
            end = int(records.offsets[count])
            if not (probe := _index_batch(records.select(slice(count)), name, contig_count, True, end)):
                return None
            parts.append(probe)
            bases_per_byte = probe.bases.sum() / (blocks[-1] - blocks[0])
        parts.append(BamIndex.gap(end, last, round(bases_per_byte * (last - end >> 16))))
    index = BamIndex.join(parts)
    is_enough = index.bases[index.tids >= 0].sum() >= _MIN_SAMPLED_BASES
    return index if is_enough and index.runs_are_sorted else None


def _index_batch(
    records: Records, name: str, contig_count: int, need_order: bool, end: int
) -> BamIndex | None:
    core, (is_placed, ends, bases, fates) = records.core, take_census(records, name, contig_count)
    tids, starts = core["contig"].astype(np.int64), core["start"].astype(np.int64)
    placed = np.flatnonzero(is_placed)
    low, high = (tids[placed] << 32) + starts[placed], (tids[placed] << 32) + ends[placed]
    if need_order and np.any(low[1:] < low[:-1]):
        return None
    after_gap = (np.diff(tids[placed]) != 0) | (low[1:] > np.maximum.accumulate(high)[:-1])
    stretch_start = np.zeros(len(core), np.int64)
    stretch_start[placed[1:][after_gap]] = placed[1:][after_gap]
    firsts = np.flatnonzero(
        (np.arange(len(core)) - np.maximum.accumulate(stretch_start)) % _RECORDS_PER_RUN == 0
    )

    def by_run(reduction: np.ufunc, values: np.ndarray, otherwise: int) -> np.ndarray:
        return reduction.reduceat(np.where(is_placed, values, otherwise), firsts)

    return BamIndex(
        np.append(records.offsets[firsts], end),
        by_run(np.maximum, tids, -1),
        by_run(np.minimum, starts, np.iinfo(np.int32).max),
        by_run(np.maximum, starts, 0),
        by_run(np.maximum, ends, 0),
        by_run(np.add, bases, 0),
        fates,
    )
