"""From BAM records to the genes that each read touches."""

from typing import NamedTuple

import numpy as np

from models.counting.genes import ExonMap
from models.formats.records import Records
from models.jit import kernel

PAIRED, UNMAPPED, MATE_UNMAPPED, REVERSE, MATE_REVERSE, SECOND, DUPLICATE = 1, 4, 8, 16, 32, 128, 1024
FORWARD_HIT, REVERSE_HIT = 1, 2

# Bytes in a tag's value, by its type letter (SAM specification, section 4.2.4). 0: variable.
_VALUE_BYTES = np.zeros(256, np.int64)
_VALUE_BYTES[list(b"AcCsSiIf")] = 1, 1, 1, 2, 2, 4, 4, 4
_N, _H, _ARRAY = b"NHB"


class Reads(NamedTuple):
    """`names` are hashes. A hit is gene × 4 + FORWARD_HIT if the fragment has the gene's strand, REVERSE_HIT
    if it has the other, or both. `hit_counts` gives each read's share of `hits`.
    """

    names: np.ndarray
    flags: np.ndarray
    contigs: np.ndarray
    mate_contigs: np.ndarray
    qualities: np.ndarray
    multimapping: np.ndarray
    hit_counts: np.ndarray
    hits: np.ndarray

    def select(self, mask: np.ndarray) -> "Reads":
        hits = self.hits[np.repeat(mask, self.hit_counts)]
        return Reads._make([*(field[mask] for field in self[:-1]), hits])


def find_hits(records: Records, contig_of: np.ndarray, exon_map: ExonMap) -> Reads:
    """`contig_of` maps the header's contigs, then -1, to the map's contigs or -1."""
    core = records.core
    flags = core["flag"] | np.where(core["contig"] < 0, UNMAPPED, 0).astype(np.uint16)
    contigs = np.where(flags & UNMAPPED, -1, contig_of[np.clip(core["contig"], -1, len(contig_of) - 1)])
    flipped = (flags & REVERSE > 0) != (flags & (PAIRED | SECOND) == PAIRED | SECOND)
    places = contigs * 2**32 + core["start"]
    cigar_starts, count = records.cigar_starts, len(core)

    hit_counts, hits = np.empty(count, np.int64), np.empty(2 * count + 64, np.int64)
    spans = cigar_starts, records.sequence_starts
    while (used := _overlap(records.data, *spans, places, flipped, *exon_map, hit_counts, hits)) < 0:
        hits = np.empty(4 * len(hits), np.int64)
    names, multimapping = np.empty(count, np.uint64), np.zeros(count, bool)
    spans = cigar_starts - core["name_length"], cigar_starts
    _read_labels(records.data, *spans, records.tag_starts, records.ends, _VALUE_BYTES, names, multimapping)
    mate_contigs = np.ascontiguousarray(core["mate"]).view("<i4")[::3].copy()
    own_contigs, qualities = core["contig"].copy(), core["mapping_quality"].copy()
    return Reads(names, flags, own_contigs, mate_contigs, qualities, multimapping, hit_counts, hits[:used])


@kernel(inline="always")
def _number(data: np.ndarray, at: int, size: int) -> int:
    value = 0
    for byte in range(size):
        value += data[at + byte] * (1 << 8 * byte)
    return value


@kernel()
def _overlap(
    data: np.ndarray,
    cigar_starts: np.ndarray,
    cigar_ends: np.ndarray,
    places: np.ndarray,
    flipped: np.ndarray,
    borders: np.ndarray,
    firsts: np.ndarray,
    entries: np.ndarray,
    hit_counts: np.ndarray,
    hits: np.ndarray,
) -> int:
    """The number of hits, or -1 if they need more room."""
    used = stretch = 0
    for read in range(len(places)):
        first_hit, place, visited = used, places[read], -1
        for at in range(cigar_starts[read], cigar_ends[read] if place >= 0 else 0, 4):
            word = _number(data, at, 4)
            operation, end = word & 15, place + (word >> 4)
            if operation == 0 or operation >= 7:  # M, = or X
                if place < borders[stretch] or (stretch + 1 < len(borders) and place >= borders[stretch + 1]):
                    stretch, above = 0, len(borders)
                    while above - stretch > 1:
                        middle = (stretch + above) >> 1
                        stretch, above = (middle, above) if borders[middle] <= place else (stretch, middle)
                visited = max(visited, stretch - 1)
                while visited + 1 < len(borders) and borders[visited + 1] < end:
                    visited += 1
                    for index in range(firsts[visited], firsts[visited + 1]):
                        entry = entries[index]
                        if flipped[read] and entry & 3 != 3:
                            entry ^= 3
                        hit = first_hit
                        while hit < used and hits[hit] >> 2 != entry >> 2:
                            hit += 1
                        if hit == len(hits):
                            return -1
                        hits[hit] = entry | (hits[hit] if hit < used else 0)
                        used = max(used, hit + 1)
            if operation != 1 and not 4 <= operation <= 6:  # I, S, H and P take no reference
                place = end
        hit_counts[read] = used - first_hit
    return used


@kernel()
def _read_labels(
    data: np.ndarray,
    name_starts: np.ndarray,
    name_ends: np.ndarray,
    tag_starts: np.ndarray,
    ends: np.ndarray,
    value_bytes: np.ndarray,
    names: np.ndarray,
    multimapping: np.ndarray,
) -> None:
    """The FNV-1a hash of each name, and whether the NH tag is above 1."""
    for read in range(len(ends)):
        name = np.uint64(0xCBF29CE484222325)
        for at in range(name_starts[read], name_ends[read]):
            name = (name ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        names[read] = name
        at, end = tag_starts[read], ends[read]
        while at + 3 < end:
            size = value_bytes[data[at + 2]]
            if size and data[at] == _N and data[at + 1] == _H and at + 3 + size <= end:
                multimapping[read] = _number(data, at + 3, size) > 1
                break
            if data[at + 2] == _ARRAY and at + 8 <= end:
                size = 5 + value_bytes[data[at + 3]] * _number(data, at + 4, 4)
            elif not size:
                size = 1
                while at + 2 + size < end and data[at + 2 + size]:
                    size += 1
            at += 3 + size
