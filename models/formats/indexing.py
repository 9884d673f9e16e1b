"""The pass that builds a `BamIndex`. A large file is cut into pieces, which any workers may read."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from models.formats.alignments import FATES, FLAG_FATES, SKIPPED_FLAGS, SUPPLEMENTARY, open_alignments
from models.formats.bam_index import BamIndex
from models.formats.detect import damaged
from models.formats.extents import measure_extents
from models.formats.records import Records, find_border, read_records

_RECORDS_PER_RUN = 32
_BATCH_BYTES = 1 << 23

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


def _index_batch(
    records: Records, name: str, contig_count: int, need_order: bool, end: int
) -> BamIndex | None:
    core, extents = records.core, measure_extents(records)
    flags, tids, starts = core["flag"], core["contig"].astype(np.int64), core["start"].astype(np.int64)
    has_place, has_bases = (tids >= 0) & (starts >= 0) & (core["operations"] > 0), core["length"] > 0
    is_placed = has_place & has_bases & (flags & (SKIPPED_FLAGS ^ SUPPLEMENTARY) == 0)
    if np.any((tids >= contig_count) | (tids < -1) | is_placed & (extents.query_length != core["length"])):
        raise damaged(name)
    reasons = [
        *((flags & bit > 0, fate) for bit, fate in FLAG_FATES),
        (~has_place, "unmapped"),
        (~has_bases, "no_sequence"),
        (~records.has_qualities, "no_qualities"),
    ]
    fates = np.select(
        [met for met, _ in reasons], [FATES.index(fate) for _, fate in reasons], FATES.index("primary")
    )

    placed = np.flatnonzero(is_placed)
    ends = np.maximum(extents.end, starts + 1)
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

    # A CIGAR too long for its field is stored in a tag, and the field then calls the whole read clipped.
    aligned = np.where(extents.columns > 0, core["length"] - extents.clipped, core["length"])
    return BamIndex(
        np.append(records.offsets[firsts], end),
        by_run(np.maximum, tids, -1),
        by_run(np.minimum, starts, np.iinfo(np.int32).max),
        by_run(np.maximum, starts, 0),
        by_run(np.maximum, ends, 0),
        by_run(np.add, aligned * (flags & SUPPLEMENTARY == 0), 0),
        np.bincount(fates, minlength=len(FATES)),
    )
