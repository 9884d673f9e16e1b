"""Simulated genes with C-to-U sites of known level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.simulate.example import Example
from models.simulate.reads import SimulatedRead, random_sequence, simulate_read, write_bam, write_fasta


@dataclass(frozen=True)
class Gene:
    """`exons` are 0-based and half-open."""

    contig: str
    exons: Sequence[tuple[int, int]]
    reverse: bool = False

    def cytosines(self, contigs: Mapping[str, str]) -> list[int]:
        """The positions of the RNA's Cs."""
        sequence, letter = contigs[self.contig], "G" if self.reverse else "C"
        return [at for start, end in self.exons for at in range(start, end) if sequence[at] == letter]


def edited_reads(
    rng: np.random.Generator,
    contigs: Mapping[str, str],
    gene: Gene,
    depth: int,
    levels: Mapping[int, float],
    prefix: str = "read",
    error_rate: float = 0.08,
) -> list[SimulatedRead]:
    """Full-length reads. `levels` maps positions to the exact share of them that carries U."""
    carriers = {at: rng.permutation(depth) < round(level * depth) for at, level in levels.items()}
    return [
        simulate_read(
            rng,
            f"{prefix}-{gene.contig}-{gene.exons[0][0]}-{number}",
            gene.contig,
            contigs[gene.contig],
            gene.exons,
            gene.reverse,
            {at: "A" if gene.reverse else "T" for at, carries in carriers.items() if carries[number]},
            error_rate,
        )
        for number in range(depth)
    ]


def example(folder: Path) -> Example:
    rng = np.random.default_rng(0)
    contigs = {"chr1": random_sequence(rng, 3000)}
    genes = [Gene("chr1", [(100, 500), (900, 1300)]), Gene("chr1", [(2000, 2800)], reverse=True)]
    reads, truth = [], []
    for gene, wanted in zip(genes, [(0.1, 0.3, 0.9), (0.0, 0.2, 0.5)], strict=True):
        levels = dict(zip(gene.cytosines(contigs)[20::60], wanted, strict=False))
        reads += edited_reads(rng, contigs, gene, 200, levels)
        truth += [{"chrom": "chr1", "position": at + 1, "true_level": level} for at, level in levels.items()]
    inputs = {
        "alignments": write_bam(folder / "simulated.bam", contigs, reads),
        "reference": write_fasta(folder / "simulated.fa", contigs),
    }
    return Example(
        inputs, "sites", ["chrom", "position"], ["strand", "level", "low", "high", "called"], truth
    )
