"""Spliced genes with known isoforms, and direct RNA reads of them that are truncated and misaligned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from models.simulate.example import Example
from models.simulate.reads import SimulatedRead, random_sequence, simulate_read, write_bam, write_fasta

Exons = tuple[tuple[int, int], ...]
_GENE_SPACING = 6000


@dataclass(frozen=True)
class Isoform:
    name: str
    gene: str
    strand: str
    exons: Exons


def simulate_genes(rng: np.random.Generator, count: int) -> tuple[str, dict[str, Isoform]]:
    """A contig, and for each gene: `full`, `skipped` (no second exon), `short` (earlier poly(A) site)."""
    bases, isoforms = list(random_sequence(rng, _GENE_SPACING * count)), {}
    for number in range(count):
        gene, reverse = f"gene{number}", number % 2 == 1
        borders = np.cumsum([500, *rng.integers(150, 400, 8), 900]).reshape(-1, 2)
        short = borders.copy()
        short[-1, 1] -= 500
        for form, exons in {
            "full": borders,
            "skipped": np.delete(borders, 1, axis=0),
            "short": short,
        }.items():
            placed = (_GENE_SPACING - exons[::-1, ::-1] if reverse else exons) + number * _GENE_SPACING
            isoforms[f"{gene}-{form}"] = Isoform(
                f"{gene}-{form}", gene, "+-"[reverse], tuple(map(tuple, placed.tolist()))
            )
        for (_, start), (end, _) in pairwise(isoforms[f"{gene}-full"].exons):
            bases[start : start + 2], bases[end - 2 : end] = ("CT", "AC") if reverse else ("GT", "AG")
    return "".join(bases), isoforms


def simulate_isoform_reads(
    rng: np.random.Generator,
    genome: str,
    reads: Mapping[Isoform, int],
    truncated_share: float = 0.5,
    broken_share: float = 0.0,
    wobble_share: float = 0.1,
    stranded: bool = True,
) -> list[SimulatedRead]:
    """A truncated read loses 5' bases, and a broken one 3' bases. Its name starts with its isoform's."""
    simulated = []
    for isoform, count in reads.items():
        reverse = isoform.strand == "-"
        for number in range(count):
            exons = np.array(isoform.exons)
            inner = exons.reshape(-1)[1:-1]
            inner += rng.integers(-6, 7, len(inner)) * (rng.random(len(inner)) < wobble_share)
            positions = np.concatenate([np.arange(*exon) for exon in exons])[:: -1 if reverse else 1]
            lost = (
                rng.integers(0, len(positions) - 200) if rng.random() < truncated_share else rng.integers(15)
            )
            positions = positions[lost:]
            lost = rng.integers(0, len(positions) - 100) if rng.random() < broken_share else rng.integers(10)
            positions = np.sort(positions[: len(positions) - lost])
            pieces = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
            spans = [(int(piece[0]), int(piece[-1]) + 1) for piece in pieces]
            flipped = not stranded and rng.random() < 0.5
            simulated.append(
                simulate_read(rng, f"{isoform.name}/{number}", "chr1", genome, spans, reverse != flipped)
            )
    return simulated


def write_gtf(path: Path, isoforms: Iterable[Isoform]) -> Path:
    path.write_text(
        "".join(
            f"chr1\tsimulated\texon\t{start + 1}\t{end}\t.\t{each.strand}\t.\t"
            f'gene_id "{each.gene}"; transcript_id "{each.name}";\n'
            for each in isoforms
            for start, end in each.exons
        )
    )
    return path


def write_inputs(
    folder: Path, genome: str, reads: Sequence[SimulatedRead], known: Iterable[Isoform] = ()
) -> dict[str, Path]:
    inputs = {
        "alignments": write_bam(folder / "reads.bam", {"chr1": genome}, reads),
        "reference": write_fasta(folder / "genome.fa", {"chr1": genome}),
    }
    return inputs | ({"annotation": write_gtf(folder / "genes.gtf", known)} if known else {})


def isoforms_example(folder: Path) -> Example:
    rng = np.random.default_rng(0)
    genome, isoforms = simulate_genes(rng, 2)
    reads = dict(zip(isoforms.values(), [120, 60, 40, 80, 80, 30], strict=True))
    known = [each for each in isoforms.values() if each.name != "gene1-skipped"]
    inputs = write_inputs(folder, genome, simulate_isoform_reads(rng, genome, reads), known)
    truth = [{"isoform_id": each.name, "true_reads": reads[each]} for each in known]
    return Example(inputs, "isoforms", ["isoform_id"], ["reads", "unique_reads", "origin"], truth)
