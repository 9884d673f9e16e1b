"""`psi-detect` against known ψ sites, and its speed against `samtools mpileup`."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.measure import DATA, EPIPORE, measure, report
from benchmarks.psi_data import ecoli_pair, psi_positions, yeast_pileups_as_reads
from models.simulate.reads import random_sequence, simulate_read, write_bam, write_fasta
from tests.in_process import analyse


def accuracy(scratch: Path) -> None:
    for name, inputs, truth, least, most in (
        ("E. coli", ecoli_pair(DATA), "ecoli/known_modified_u.tsv", 7, 13),
        ("Yeast, no control", yeast_pileups_as_reads(DATA, scratch), "yeast/known_modifications.tsv", 43, 90),
    ):
        called = set(
            analyse("psi-detect", **inputs).table("sites").filter("called")["chrom", "position"].rows()
        )
        report(
            f"{name}: known ψ among the calls",
            len(called & psi_positions(DATA / "psi" / truth)),
            at_least=least,
        )
        report(f"{name}: calls", len(called), at_most=most)


def simulated_run(folder: Path, genes: int, copies: int) -> tuple[Path, Path]:
    """1,000-base reads, ten a gene, each written `copies` times."""
    rng = np.random.default_rng(0)
    contigs = {f"gene{number}": random_sequence(rng, 1200) for number in range(genes)}
    reads = [
        simulate_read(rng, f"{name}-{number}", name, sequence, [(start, start + 1000)])
        for name, sequence in contigs.items()
        for number, start in enumerate(rng.integers(200, size=10).tolist())
    ]
    few = write_bam(folder / "few.bam", contigs, reads)
    with (
        pysam.AlignmentFile(str(few)) as source,
        pysam.AlignmentFile(str(folder / "run.bam"), "wb", source) as bam,
    ):
        for record in source:
            for copy in range(copies):
                record.query_name = f"{record.query_name.partition('.')[0]}.{copy}"
                record.query_qualities = rng.permutation(record.query_qualities)  # or the file would shrink
                bam.write(record)
    return folder / "run.bam", write_fasta(folder / "genes.fa", contigs)


def speed(scratch: Path) -> None:
    for genes, copies in ((200, 100), (5000, 2)):
        bam, fasta = simulated_run(scratch, genes, copies)
        pysam.faidx(str(fasta))
        command = [
            *EPIPORE,
            "run",
            "psi-detect",
            f"--alignments={bam}",
            f"--reference={fasta}",
            "--threads=1",
        ]
        own = measure([*command, f"--out={scratch / 'out'}"], repeats=2)
        peer = measure(["samtools", "mpileup", "-B", "-Q0", "-d0", "-f", fasta, bam])
        name = f"Simulated, {10 * genes * copies:,} reads at depth {10 * copies}"
        report(f"{name}: psi-detect", own.cpu_s, f"CPU s, {own.peak_mb:.0f} MB")
        report(f"{name}: times as fast as samtools mpileup", peer.cpu_s / own.cpu_s, at_least=1)
        report(f"{name}: false calls", pl.read_csv(scratch / "out/sites.tsv", separator="\t")["called"].sum())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        accuracy(Path(folder))
        speed(Path(folder))
