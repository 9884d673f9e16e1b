"""Simulated short-read pairs over spliced, overlapping genes, with the faults of real alignments."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pysam

from models.simulate.example import Example
from models.simulate.reads import random_sequence

CONTIGS = ("chr1", "chr2", "spike")
_READ_BASES = 75
_GENE_SPACING = 3000


@dataclass(frozen=True)
class Gene:
    name: str
    contig: int
    reverse: bool
    positions: np.ndarray


def simulate_genes(rng: np.random.Generator, count: int, overlapping: bool) -> list[Gene]:
    """The contigs take turns. Spike-ins never overlap."""
    genes = []
    for number in range(count):
        contig = number % len(CONTIGS)
        start = (1 + number // len(CONTIGS)) * _GENE_SPACING
        start += int(rng.integers(-2000, 2000)) if overlapping and CONTIGS[contig] != "spike" else 0
        borders = start + rng.integers(150, 450, 6).cumsum()
        positions = np.concatenate([np.arange(*span) for span in borders.reshape(-1, 2)])
        name = f"ERCC-{number:05}" if CONTIGS[contig] == "spike" else f"gene{number:05}"
        genes.append(Gene(name, contig, bool(rng.integers(2)), positions))
    return genes


def write_annotations(folder: Path, genes: list[Gene]) -> dict[str, Path]:
    paths = {role: folder / f"{role}.gtf" for role in ("annotation", "spike_in_annotation")}
    for path, contigs in zip(paths.values(), (CONTIGS[:-1], CONTIGS[-1:]), strict=True):
        path.write_text(
            "".join(
                f"{CONTIGS[gene.contig]}\tsimulated\texon\t{exon[0] + 1}\t{exon[-1] + 1}\t.\t"
                f'{"+-"[gene.reverse]}\t.\tgene_id "{gene.name}"; transcript_id "{gene.name}.1";\n'
                for gene in genes
                if CONTIGS[gene.contig] in contigs
                for exon in _runs(gene.positions)
            )
        )
    return paths


def write_pairs(
    path: Path,
    rng: np.random.Generator,
    genes: list[Gene],
    count: int,
    fault_rate: float = 0,
    leak: float = 0,
) -> Counter[str]:
    """A forward library in read order. Returns the fragments made from each gene, less those that leaked.

    Each of several faults befalls `fault_rate` of the pairs, and `leak` of them turn to the other strand.
    """
    length = max(int(gene.positions[-1]) for gene in genes) + _GENE_SPACING
    header = pysam.AlignmentHeader.from_references(list(CONTIGS), [length] * len(CONTIGS))
    abundance, made = rng.lognormal(0, 1, len(genes)), Counter[str]()
    bases = random_sequence(rng, length)
    with pysam.AlignmentFile(str(path), "wb", header=header) as bam:
        for number, index in enumerate(rng.choice(len(genes), count, p=abundance / abundance.sum())):
            gene, leaks = genes[index], rng.random() < leak
            unspliced, stray, twisted, lone, lost, repeated, duplicate, vague = rng.random(8) < fault_rate
            made[gene.name] += not leaks
            source = (
                np.arange(gene.positions[0] - 500, gene.positions[-1] + 500) if unspliced else gene.positions
            )
            size = rng.integers(100, 400)
            insert = source[rng.integers(len(source) - size) :][:size]
            pair = [
                _read(header, gene.contig, end, bases)
                for end in (insert[:_READ_BASES], insert[-_READ_BASES:])
            ]
            pair[1].is_reverse = not twisted
            pair[1].reference_id = (gene.contig + stray) % len(CONTIGS)
            pair = pair[::-1] if gene.reverse != leaks else pair
            if lone:
                _unmap(pair[1], pair[0])
            for read, mate, order in zip(pair, pair[::-1], (64, 128), strict=True):
                read.flag |= 1 | order | 32 * mate.is_reverse | 8 * mate.is_unmapped | 1024 * duplicate
                read.query_name = f"pair{number}"
                read.next_reference_id, read.next_reference_start = mate.reference_id, mate.reference_start
                read.mapping_quality = 0 if read.is_unmapped else int(rng.integers(20)) if vague else 60
                read.set_tags([("MD", str(_READ_BASES)), ("ZB", [1, 300]), ("NH", 1 + int(repeated))])
            for read in pair[: 2 - lost]:
                bam.write(read)
    return made


def _runs(positions: np.ndarray) -> list[np.ndarray]:
    return np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)


def _read(
    header: pysam.AlignmentHeader, contig: int, positions: np.ndarray, bases: str
) -> pysam.AlignedSegment:
    read, blocks = pysam.AlignedSegment(header), _runs(positions)
    read.reference_id, read.reference_start = contig, int(positions[0])
    read.cigarstring = f"{len(blocks[0])}M" + "".join(
        f"{block[0] - before[-1] - 1}N{len(block)}M" for before, block in pairwise(blocks)
    )
    read.query_sequence = "".join(bases[block[0] : block[-1] + 1] for block in blocks)
    return read


def _unmap(read: pysam.AlignedSegment, mate: pysam.AlignedSegment) -> None:
    read.flag, read.cigarstring = 4, None
    read.reference_id, read.reference_start = mate.reference_id, mate.reference_start


def count_example(folder: Path) -> Example:
    rng = np.random.default_rng(0)
    genes = simulate_genes(rng, 12, overlapping=False)
    made = write_pairs(folder / "library.bam", rng, genes, 1000)
    inputs = {"alignments": folder / "library.bam", **write_annotations(folder, genes)}
    truth = [{"gene": gene.name, "true_count": made[gene.name]} for gene in genes[:4]]
    return Example(inputs, "gene_counts", ["gene"], ["count"], truth, {"strand": "forward"})
