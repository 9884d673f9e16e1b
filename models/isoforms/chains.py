"""A shard's reads as their two ends and a chain of introns. Reads with one chain share all work on it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from models.formats.extents import measure_extents
from models.formats.inputs import Inputs, PreparedBam, Region, on_axis
from models.formats.records import Records
from models.isoforms.junctions import Junctions
from models.isoforms.transcripts import MIN_INTRON, Chain, Intron
from models.pileup.columns import REVERSE_FLAG
from models.pileup.stream import records_near

# An outer exon this short, beyond an untrusted intron, is a chance hit of a tail or an adapter.
_DOUBTFUL_EXON = 40


@dataclass(frozen=True)
class Reads:
    """Positions are on the reference's axis. `chain` indexes `chains`. `strand` is 0 where it is unknown."""

    chains: list[Chain]
    chain: np.ndarray
    start: np.ndarray
    end: np.ndarray
    strand: np.ndarray
    confident: np.ndarray

    def __len__(self) -> int:
        return len(self.chain)

    def select(self, chosen: np.ndarray | slice) -> "Reads":
        arrays = (self.chain, self.start, self.end, self.strand, self.confident)
        return Reads(self.chains, *(array[chosen] for array in arrays))

    def intron_counts(self) -> dict[Intron, int]:
        counts: dict[Intron, int] = {}
        for chain, reads in zip(
            self.chains, np.bincount(self.chain, minlength=len(self.chains)).tolist(), strict=True
        ):
            for intron in chain:
                counts[intron] = counts.get(intron, 0) + reads
        return counts


def read_chains(
    inputs: Inputs, regions: Sequence[Region], stranded: Mapping[str, bool], min_mapping_quality: int
) -> Iterator[tuple[str, Records, Reads]]:
    """Batches of the reads that start in the regions, sample by sample. All share one list of chains."""
    numbers: dict[bytes, int] = {b"": 0}
    chains: list[Chain] = [()]
    introns: dict[Intron, Intron] = {}

    def add(packed: bytes) -> int:
        sites = memoryview(packed).cast("q")
        chains.append(
            tuple([introns.setdefault(pair, pair) for pair in zip(sites[::2], sites[1::2], strict=True)])
        )
        return numbers.setdefault(packed, len(numbers))

    for sample, is_stranded in stranded.items():
        for records, start in _starting_in(inputs, inputs.bams(sample), regions):
            end, seen = _ends_and_chains(records, start - records.core["start"])
            chain = np.array(
                [numbers[packed] if packed in numbers else add(packed) for packed in seen], np.int32
            )
            strand = np.where(records.core["flag"] & REVERSE_FLAG, -1, 1).astype(np.int8) * is_stranded
            confident = records.core["mapping_quality"] >= min_mapping_quality
            yield sample, records, Reads(chains, chain, start, end, strand, confident)


def join_reads(batches: Sequence[Reads]) -> Reads:
    names = ("chain", "start", "end", "strand", "confident")
    return Reads(
        batches[0].chains, *(np.concatenate([getattr(batch, name) for batch in batches]) for name in names)
    )


def _starting_in(
    inputs: Inputs, bams: Sequence[PreparedBam], regions: Sequence[Region]
) -> Iterator[tuple[Records, np.ndarray]]:
    borders = np.column_stack(on_axis(regions, inputs.reference)).ravel()
    for records in records_near(bams, regions):
        start = inputs.reference.origins[records.core["contig"]] + records.core["start"]
        inside = np.searchsorted(borders, start, "right") % 2 == 1
        if inside.any():
            yield records.select(inside), start[inside]


def _ends_and_chains(records: Records, origins: np.ndarray) -> tuple[np.ndarray, list[bytes]]:
    extents = measure_extents(records)
    owner = extents.exon_record[1:]
    introns = np.column_stack([extents.exon_end[:-1], extents.exon_start[1:]]) + origins[owner, None]
    real = (owner == extents.exon_record[:-1]) & (introns[:, 1] - introns[:, 0] >= MIN_INTRON)
    packed = introns[real].tobytes()
    borders = np.searchsorted(owner[real], np.arange(len(origins) + 1)) * 2 * introns.itemsize
    return extents.end + origins, [packed[first:last] for first, last in pairwise(borders.tolist())]


def correct_chains(reads: Reads, junctions: Junctions) -> Reads:
    """Snap the introns, drop doubtful outer exons, and give unstranded reads the strand of their introns."""
    outer = np.array([(chain[0][0], chain[-1][1]) if chain else (0, 0) for chain in reads.chains])
    short_left, short_right = outer[reads.chain, 0] - reads.start, reads.end - outer[reads.chain, 1]
    keys = (
        reads.chain.astype(np.int64) * 4 + (short_left < _DOUBTFUL_EXON) * 2 + (short_right < _DOUBTFUL_EXON)
    )
    keys, variant = np.unique(keys, return_inverse=True)

    numbers: dict[Chain, int] = {(): 0}
    corrected, trusted, found = junctions.corrected, junctions.strands, []
    for key in keys.tolist():
        chain = tuple([corrected[intron] for intron in reads.chains[key // 4]])
        if any(left[1] >= right[0] for left, right in pairwise(chain)):
            chain = reads.chains[key // 4]
        start = end = 0
        if key & 2 and chain and chain[0] not in trusted:
            start, chain = chain[0][1], chain[1:]
        if key & 1 and chain and chain[-1] not in trusted:
            end, chain = chain[-1][0], chain[:-1]
        found.append((numbers.setdefault(chain, len(numbers)), start, end))
    number, new_start, new_end = np.array(found, np.int64).reshape(-1, 3)[variant].T
    strands = np.array([junctions.strand_of(chain) for chain in numbers], np.int8)
    return replace(
        reads,
        chains=list(numbers),
        chain=number,
        start=np.where(new_start, new_start, reads.start),
        end=np.where(new_end, new_end, reads.end),
        strand=np.where(reads.strand, reads.strand, strands[number]),
    )
