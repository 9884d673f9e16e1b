"""Seeded direct RNA reads with R9-like errors, and their BAM and FASTA.

Errors depend on the sequence around them, as a basecaller's do, and wrong calls have low qualities.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pysam

from models.formats.bases import encode

_LETTERS = np.frombuffer(b"ACGT", np.uint8)
_CONTEXT_BASES = 5
# One simulated basecaller: how error-prone each 5-mer is, with a mean of 1.
_DIFFICULTY = np.random.default_rng(5).lognormal(-0.18, 0.6, 4**_CONTEXT_BASES)
# Shares of all errors. The transition (C with U, A with G) is the common substitution.
_TRANSITION, _TRANSVERSION, _DELETION, _INSERTION = 0.25, 0.1, 0.45, 0.2


@dataclass(frozen=True)
class SimulatedRead:
    """As a BAM holds it: on the reference's forward strand, with a 0-based `start`."""

    name: str
    contig: str
    start: int
    reverse: bool
    cigar: list[tuple[int, int]]
    sequence: str
    qualities: bytes


def random_sequence(rng: np.random.Generator, length: int) -> str:
    return _LETTERS[rng.integers(4, size=length)].tobytes().decode()


def simulate_read(
    rng: np.random.Generator,
    name: str,
    contig: str,
    reference: str,
    exons: Sequence[tuple[int, int]],
    reverse: bool = False,
    substitutions: Mapping[int, str] | None = None,
    error_rate: float = 0.08,
) -> SimulatedRead:
    """A read of the 0-based, half-open `exons`. `substitutions` gives true bases on the forward strand."""
    positions = np.concatenate([np.arange(start, end) for start, end in exons])
    bases = encode("".join(reference[start:end] for start, end in exons)).astype(np.int64)
    for position, letter in (substitutions or {}).items():
        bases[positions == position] = encode(letter)
    on_rna = 3 - bases[::-1] if reverse else bases
    contexts = np.convolve(on_rna, 4 ** np.arange(_CONTEXT_BASES), "same")[:: -1 if reverse else 1]
    difficulty = _DIFFICULTY[contexts]

    draw = rng.random(len(bases)) / np.maximum(error_rate * difficulty, 1e-12)
    junctions = np.flatnonzero(np.diff(positions) > 1)
    draw[[0, -1, *junctions, *(junctions + 1)]] = np.inf  # exons start and end on a match
    fault = np.searchsorted(np.cumsum([_TRANSITION, _TRANSVERSION, _DELETION, _INSERTION]), draw)
    transversions = rng.choice([1, 3], len(bases))
    calls = bases ^ np.select([fault == 0, fault == 1], [2, transversions])
    near_fault = np.convolve(fault < 4, np.ones(3), "same") > 0
    typical = np.where(fault < 2, 5, np.where(near_fault, 10, 20 / difficulty**0.25))

    # Each reference base has three slots: itself, an insertion after it, and an intron after that.
    operations = np.tile([pysam.CMATCH, pysam.CINS, pysam.CREF_SKIP], (len(bases), 1))
    operations[fault == 2, 0] = pysam.CDEL
    lengths = np.column_stack(
        [np.ones_like(bases), fault == 3, np.diff(positions, append=positions[-1] + 1) - 1]
    )
    emitted = np.column_stack([fault != 2, fault == 3])
    sequence = np.column_stack([calls, rng.integers(4, size=len(bases))])[emitted]
    typical = np.column_stack([typical, np.full(len(bases), 5)])[emitted]
    qualities = np.clip(rng.gamma(5, typical / 5), 1, 50).astype(np.uint8)
    operations, lengths = operations[lengths > 0], lengths[lengths > 0]
    runs = np.flatnonzero(np.diff(operations, prepend=-1))
    cigar = list(zip(operations[runs].tolist(), np.add.reduceat(lengths, runs).tolist(), strict=True))
    letters = _LETTERS[sequence].tobytes().decode()
    return SimulatedRead(name, contig, int(positions[0]), reverse, cigar, letters, qualities.tobytes())


def write_fasta(path: Path, contigs: Mapping[str, str]) -> Path:
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in contigs.items()))
    return path


def write_bam(path: Path, contigs: Mapping[str, str], reads: Iterable[SimulatedRead]) -> Path:
    """Sorted and indexed."""
    index = {name: number for number, name in enumerate(contigs)}
    header = {
        "HD": {"VN": "1.6", "SO": "coordinate"},
        "SQ": [{"SN": name, "LN": len(sequence)} for name, sequence in contigs.items()],
    }
    with pysam.AlignmentFile(str(path), "wb", header=header) as bam:
        for read in sorted(reads, key=lambda read: (index[read.contig], read.start)):
            record = pysam.AlignedSegment(bam.header)
            record.query_name, record.flag = read.name, pysam.FREVERSE * read.reverse
            record.reference_id, record.reference_start = index[read.contig], read.start
            record.mapping_quality, record.cigartuples = 60, read.cigar
            record.query_sequence = read.sequence
            record.query_qualities = read.qualities  # type: ignore[assignment]
            bam.write(record)
    pysam.index(str(path))
    return path
