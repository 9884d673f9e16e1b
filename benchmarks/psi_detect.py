"""`psi-detect` against known ψ sites, and its speed against `samtools mpileup`."""

import tempfile
from pathlib import Path

import numpy as np
import pysam

from benchmarks.measure import DATA, EPIPORE, measure, report
from benchmarks.psi_data import ECOLI_CONTIG, ecoli_pair, psi_positions, yeast_pileups_as_reads
from models.simulate.reads import write_fasta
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


def constructed_run(folder: Path, depths: np.ndarray) -> tuple[Path, Path]:
    """Real IVT reads of 23S, laid on one copy of the gene for each of `depths`, a count of reads."""
    pair, rng = ecoli_pair(DATA), np.random.default_rng(0)
    sequence = next(pysam.FastxFile(str(pair["reference"]))).sequence
    contigs = dict.fromkeys((f"gene{number}" for number in range(len(depths))), sequence)
    header = pysam.AlignmentHeader.from_references(list(contigs), [len(sequence)] * len(contigs))
    with pysam.AlignmentFile(str(pair["control"])) as source:
        lines = [record.to_string().replace(ECOLI_CONTIG, "gene0") for record in source if not record.flag]
    records = [pysam.AlignedSegment.fromstring(line, header) for line in lines]
    with pysam.AlignmentFile(str(folder / "run.bam"), "wb", header=header) as bam:
        for gene, depth in enumerate(depths):
            for number, index in enumerate(np.sort(rng.integers(len(records), size=depth))):
                record = records[index]
                record.query_name, record.reference_id = f"{gene}-{number}", gene
                record.query_qualities = rng.permutation(record.query_qualities).tobytes()  # as hard to pack
                bam.write(record)
    return folder / "run.bam", write_fasta(folder / "genes.fa", contigs)


def speed(scratch: Path) -> None:
    expressed = np.random.default_rng(0).lognormal(np.log(10), 2, 5000).astype(int)
    for name, depths in (
        ("100 deep genes", np.full(100, 4000)),
        ("5,000 genes of log-normal depth", expressed),
        ("5,000 genes of 25 reads", np.full(5000, 25)),
        ("40,000 genes of 25 reads", np.full(40_000, 25)),
    ):
        bam, fasta = constructed_run(scratch, depths)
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
        name = f"{name}, {depths.sum():,} reads"
        report(f"{name}: psi-detect", own.cpu_s, f"CPU s, {own.peak_mb:.0f} MB")
        report(f"{name}: × samtools mpileup -B", peer.cpu_s / own.cpu_s, at_least=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        accuracy(Path(folder))
        speed(Path(folder))
