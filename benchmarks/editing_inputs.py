"""Inputs for the editing benchmarks and tests. Large ones repeat a set of reads on copies of its contigs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pysam

from models.formats.detect import InputFile
from models.formats.inputs import Inputs, PreparedBam, Region, prepared_paths
from models.formats.prepare import prepare_file
from models.formats.reference import build_reference
from models.pileup.stream import Pileup, records_near
from models.simulate.editing import Gene, edited_reads
from models.simulate.reads import random_sequence, simulate_read, write_bam, write_fasta


class Workload(NamedTuple):
    bam: Path
    fasta: Path
    aligned_bases: int


class Tile(NamedTuple):
    """A sorted BAM, to be laid down on `copies` of its contigs with each read `repeats` times."""

    bam: Path
    contigs: Mapping[str, str]
    copies: int = 1
    repeats: int = 1


def prepare(
    bams: list[Path], fasta: Path, scratch: Path, sampled: bool = False
) -> tuple[Inputs, list[Region]]:
    """What the first two stages of a job make, and all covered regions."""
    reference = build_reference(InputFile.from_path(fasta), scratch)
    files = []
    for number, bam in enumerate(map(InputFile.from_path, bams)):
        prepare_file(bam, reference, *prepared_paths(scratch, number), need_order=True, sampled=sampled)
        files.append(PreparedBam(bam, "sample", reference, *prepared_paths(scratch, number)))
    inputs = Inputs(files, reference, need_qualities=False)
    return inputs, [
        region for shard in inputs.region_shards(10**12, 10**12) for region in inputs.regions(shard)
    ]


def pile_up(inputs: Inputs, regions: Sequence[Region], *options: Any, **named: Any) -> Pileup:
    return Pileup(records_near(inputs.files, regions), inputs.reference, *options, regions=regions, **named)


def amplicon(folder: Path, length: int) -> Tile:
    """10,000 simulated reads of one sequence with three edited sites."""
    rng = np.random.default_rng(length)
    contigs, gene = {"amplicon": random_sequence(rng, length)}, Gene("amplicon", [(0, length)])
    levels = dict(zip(gene.cytosines(contigs)[20::30], (0.05, 0.2, 0.6), strict=False))
    return Tile(
        write_bam(folder / "amplicon.bam", contigs, edited_reads(rng, contigs, gene, 10_000, levels)), contigs
    )


def transcriptome(folder: Path) -> Tile:
    """600 simulated genes on both strands. The median one has six reads, and many reads end early."""
    rng, spacing = np.random.default_rng(0), 6000
    contigs, reads = {"genes": random_sequence(rng, 600 * spacing)}, []
    for start in range(0, 600 * spacing, spacing):
        exons = [(start + at, start + at + int(rng.integers(150, 600))) for at in range(0, 5000, 1250)]
        gene = Gene("genes", exons, bool(rng.integers(2)))
        site, level = gene.cytosines(contigs)[10 if gene.reverse else -10], rng.choice([0, 0, 0, 0.3])
        for _ in range(round(rng.lognormal(np.log(6), 1.5))):
            kept = rng.integers(1, 5)
            spanned = exons[:kept] if gene.reverse else exons[-kept:]
            edit = {site: "A" if gene.reverse else "T"} if rng.random() < level else {}
            reads.append(
                simulate_read(
                    rng, f"read{len(reads)}", "genes", contigs["genes"], spanned, gene.reverse, edit
                )
            )
    return Tile(write_bam(folder / "genes.bam", contigs, reads), contigs)


def aligned_bases(tile: Tile) -> int:
    with pysam.AlignmentFile(str(tile.bam)) as bam:
        return tile.copies * tile.repeats * sum(read.get_cigar_stats()[0][pysam.CMATCH] for read in bam)


def lay_tiles(stem: Path, tiles: Sequence[Tile]) -> Workload:
    contigs = {
        f"{name}_{copy}": text for t in tiles for copy in range(t.copies) for name, text in t.contigs.items()
    }
    header = {"SQ": [{"SN": name, "LN": len(text)} for name, text in contigs.items()]}
    bam = stem.with_suffix(".bam")
    with pysam.AlignmentFile(str(bam), "wb", header=header, threads=2) as out:
        for tile in tiles:
            with pysam.AlignmentFile(str(tile.bam)) as source:
                records = [
                    pysam.AlignedSegment.from_dict(
                        r.to_dict() | {"ref_name": f"{r.reference_name}_0"}, out.header
                    )
                    for r in source
                    if r.is_mapped
                ]
            homes = [record.reference_id for record in records]
            # Only reads that start together, as an amplicon's do, stay sorted when they are repeated.
            for copy in range(tile.copies):
                for record, home in zip(records * tile.repeats, homes * tile.repeats, strict=True):
                    record.reference_id = home + copy * len(tile.contigs)
                    out.write(record)
    fasta = write_fasta(stem.with_suffix(".fa"), contigs)
    pysam.faidx(str(fasta))
    return Workload(bam, fasta, sum(map(aligned_bases, tiles)))
