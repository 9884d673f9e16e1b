"""Simulated examples for the ψ kinds: a construct, and the spliced minus-strand gene that it copies."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.formats.bases import reverse_complement
from models.simulate.example import Example, Output
from models.simulate.reads import random_sequence, simulate_read, write_bam, write_fasta
from models.simulate.signal import Molecule, SimulatedRun, Transcript, simulate_run

SITES = (120, 200)
"""Indices along the RNA. In the gene, a junction lies three bases 3' of the first."""

_RNA_BASES, _JUNCTION, _FLANK_BASES, _INTRON_BASES = 320, 124, 500, 400
_SHIFTS_PA = {-1: 3.0, 0: -6.0, 1: 8.0}
_MISCALLED_SHARE = 0.5


@dataclass(frozen=True)
class World:
    construct: Transcript
    gene: Transcript
    genome: Mapping[str, str]

    def genome_position(self, site: int) -> int:
        """1-based."""
        return int(self.gene.positions[site]) + 1


def simulate_world(seed: int = 0) -> World:
    rng = np.random.default_rng(seed)
    bases = list(random_sequence(rng, _RNA_BASES))
    for site in SITES:
        bases[site] = "T"
    rna = "".join(bases)
    left, intron, right = (random_sequence(rng, size) for size in (_FLANK_BASES, _INTRON_BASES, _FLANK_BASES))
    minus_strand = right + rna[:_JUNCTION] + intron + rna[_JUNCTION:] + left
    second_exon = _FLANK_BASES + _RNA_BASES - _JUNCTION + _INTRON_BASES
    exons = [(_FLANK_BASES, second_exon - _INTRON_BASES), (second_exon, second_exon + _JUNCTION)]
    genome = {"chr1": reverse_complement(minus_strand)}
    return World(Transcript("construct", rna), Transcript("gene", rna, "chr1", "-", exons), genome)


def molecules(
    rng: np.random.Generator, transcript: Transcript, count: int, occupancies: Mapping[int, float]
) -> list[Molecule]:
    """Each site is modified in exactly that share of them. ψ moves the current, and is often called as C."""
    modified = {site: rng.permutation(count) < round(share * count) for site, share in occupancies.items()}
    made = []
    for number in range(count):
        sites = [site for site in occupancies if modified[site][number]]
        shifts_pa = {site + offset: shift for site in sites for offset, shift in _SHIFTS_PA.items()}
        miscalls = {site: "C" for site in sites if rng.random() < _MISCALLED_SHARE}
        made.append(Molecule(transcript, tail_nt=20, shifts_pa=shifts_pa, substitutions=miscalls))
    return made


def simulate_standards(folder: Path, world: World, reads: int) -> tuple[SimulatedRun, SimulatedRun]:
    """Modified, then unmodified."""
    rng, contigs = np.random.default_rng(1), {world.construct.name: world.construct.sequence}
    modified, unmodified = (
        simulate_run(
            folder, name, contigs, molecules(rng, world.construct, reads, dict.fromkeys(SITES, share))
        )
        for name, share in (("modified", 1), ("unmodified", 0))
    )
    return modified, unmodified


def train_example(folder: Path) -> Example:
    modified, unmodified = simulate_standards(folder, simulate_world(), 80)
    inputs = {
        "modified_alignments": modified.bam,
        "modified_signal": modified.pod5,
        "unmodified_alignments": unmodified.bam,
        "unmodified_signal": unmodified.pod5,
        "reference": modified.fasta,
    }
    site = f"construct:{SITES[0] + 1}"
    truth = [{"site": site, "true_modified_reads": len(modified.reads)}]
    return Example(
        inputs, "validation", ["site"], ["modified_reads", "accuracy", "auc"], truth, {"site": [site]}
    )


def quantify_example(folder: Path) -> Example:
    world, occupancy = simulate_world(), 0.4
    native = molecules(np.random.default_rng(2), world.gene, 100, {SITES[0]: occupancy})
    run = simulate_run(folder, "native", world.genome, native)
    model = Output("psi-train", "model.safetensors")
    return Example(
        {"model": model, "alignments": run.bam, "signal": run.pod5, "reference": run.fasta},
        "occupancy",
        ["chrom", "position"],
        ["strand", "occupancy", "low", "high"],
        [{"chrom": "chr1", "position": world.genome_position(SITES[0]), "true_occupancy": occupancy}],
    )


def detect_example(folder: Path) -> Example:
    world, rng = simulate_world(), np.random.default_rng(3)
    occupancies = dict(zip(SITES, (0.9, 0.0), strict=True))
    inputs = {"reference": write_fasta(folder / "genome.fa", world.genome)}
    for role, shares in (("alignments", occupancies), ("control", {})):
        reads = [
            simulate_read(
                rng,
                f"{role}{number}",
                "chr1",
                world.genome["chr1"],
                world.gene.exons or (),
                reverse=True,
                substitutions={world.genome_position(site) - 1: "G" for site in molecule.substitutions},
            )
            for number, molecule in enumerate(molecules(rng, world.gene, 60, shares))
        ]
        inputs[role] = write_bam(folder / f"{role}.bam", world.genome, reads)
    truth = [
        {"chrom": "chr1", "position": world.genome_position(site), "true_occupancy": share}
        for site, share in occupancies.items()
    ]
    return Example(
        inputs, "sites", ["chrom", "position"], ["strand", "mismatch", "expected", "called"], truth
    )
