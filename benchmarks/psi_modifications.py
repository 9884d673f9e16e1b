"""`modifications` on simulated calls: its error beside that of hard calls, and its speed."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.measure import EPIPORE, measure, report
from models.formats.modification_declarations import MODIFICATIONS, PSI, Modification
from models.simulate.modifications import M6A, Site, simulate_calls
from models.simulate.reads import random_sequence, write_fasta
from tests.in_process import analyse

LEVELS = (0.05, 0.1, 0.25, 0.5, 1.0)
# Genes, depth and the modifications called.
SHAPES = ((20, 100, (M6A, PSI)), (200, 500, (M6A, PSI)), (2500, 20, (M6A, PSI)), (500, 100, MODIFICATIONS))


def accuracy(folder: Path) -> None:
    """Half the ψ reads show C, and a tenth of the other calls are wrong. Shares are exact."""
    sequence = random_sequence(np.random.default_rng(0), 8000)
    places = [at for at, base in enumerate(sequence) if base == "T"][10::20]
    sites = [Site(at, PSI, LEVELS[number % len(LEVELS)], 0.5) for number, at in enumerate(places)]
    truth = pl.DataFrame(
        {"position": [site.position + 1 for site in sites], "truth": [s.occupancy for s in sites]}
    )
    inputs = {
        "alignments": simulate_calls(folder / "native.bam", sequence, sites, 200, separation=2.5),
        "reference": write_fasta(folder / "gene.fa", {"gene": sequence}),
    }
    control = simulate_calls(folder / "ivt.bam", sequence, [], 200, separation=2.5, seed=1)
    for name, options in (("no control", {}), ("control", {"control": control})):
        listed = analyse("modifications", **inputs, **options).table("occupancy")
        rows = listed.join(truth, "position")
        hard = rows["modified_reads"] / (rows["reads"] - rows["miscalled_reads"])
        report(f"{name}: mean error", 100 * (rows["occupancy"] - rows["truth"]).abs().mean(), "points")
        report(f"{name}: mean error of hard calls", 100 * (hard - rows["truth"]).abs().mean(), "points")
        report(
            f"{name}: false calls among {len(listed) - len(rows):,} sites",
            listed["called"].sum() - rows["called"].sum(),
        )


def simulated_run(folder: Path, genes: int, depth: int, called: Sequence[Modification]) -> tuple[Path, Path]:
    """The same 200 reads of 1,000 bases, laid on many copies of their gene."""
    sequence = random_sequence(np.random.default_rng(0), 1000)
    contigs = dict.fromkeys((f"gene{number}" for number in range(genes)), sequence)
    path = simulate_calls(folder / "few.bam", sequence, [], 200, separation=3, called=called)
    with pysam.AlignmentFile(str(path)) as few:
        lines = [record.to_string().split("\t") for record in few]
    header = pysam.AlignmentHeader.from_references(list(contigs), [len(sequence)] * genes)
    with pysam.AlignmentFile(str(folder / "run.bam"), "wb", header=header) as bam:
        records = [
            pysam.AlignedSegment.fromstring("\t".join([*f[:2], "gene0", *f[3:]]), header) for f in lines
        ]
        for number in range(genes * depth):
            record = records[number % len(records)]
            record.query_name, record.reference_id = str(number), number // depth
            bam.write(record)
    return folder / "run.bam", write_fasta(folder / "genes.fa", contigs)


def count_with_pysam(bam: str) -> None:
    """The least that a script must do: coverage and hard calls by site, with no interval or output."""
    with pysam.AlignmentFile(bam) as records:
        counts = [np.zeros((2, length + 1), np.int32) for length in records.lengths]
        for record in records:
            positions = np.array([-1 if at is None else at for at in record.get_reference_positions(True)])
            covered, modified = counts[record.reference_id]
            covered[positions] += 1
            for calls in record.modified_bases.values():
                modified[positions[[at for at, value in calls if value >= 128]]] += 1


def bedmethyl_with_pysam(bam: str) -> None:
    """The counts of bedMethyl by modification, for forward reads in order, still with no estimate."""
    with pysam.AlignmentFile(bam) as records:
        for contig, reads in groupby(records, lambda record: record.reference_name):
            size = records.get_reference_length(contig) + 1
            counts = defaultdict(partial(np.zeros, (2, size), np.int32))
            for record in reads:
                positions = np.array(
                    [-1 if at is None else at for at in record.get_reference_positions(True)]
                )
                bases = np.frombuffer(record.query_sequence.encode(), np.uint8)
                for (base, _, code), calls in record.modified_bases.items():
                    covered, modified = counts[code]
                    covered[positions[bases == ord(base)]] += 1
                    modified[positions[[at for at, value in calls if value >= 128]]] += 1
            for code, (covered, modified) in counts.items():
                kept = np.flatnonzero(covered[:-1] >= 5)
                sys.stdout.writelines(
                    f"{contig}\t{at}\t{at + 1}\t{code}\t{n}\t+\t{at}\t{at + 1}\t255,0,0\t{n}\t"
                    f"{100 * k / n:.2f}\t{k}\t{n - k}\n"
                    for at, n, k in zip(
                        *np.array([kept, covered[kept], modified[kept]]).tolist(), strict=True
                    )
                )


SCRIPTS = {"a pysam count": count_with_pysam, "pysam to bedMethyl": bedmethyl_with_pysam}


def speed(folder: Path) -> None:
    for genes, depth, called in SHAPES:
        bam, fasta = simulated_run(folder, genes, depth, called)
        inputs = f"--alignments={bam}", f"--reference={fasta}"
        own = measure(
            [*EPIPORE, "run", "modifications", *inputs, "--threads=1", f"--out={folder / 'out'}"], 2
        )
        name = f"{genes * depth:,} reads at depth {depth}, {len(called)} modifications"
        report(name, own.cpu_s, f"CPU s, {own.peak_mb:.0f} MB")
        peers = {peer: [sys.executable, "-m", __spec__.name, peer] for peer in SCRIPTS}
        peers["samtools mpileup -M"] = ["samtools", "mpileup", "-M", "-B", "-Q0", "-d0"]
        for peer, command in peers.items():
            ratio = measure([*command, bam]).cpu_s / own.cpu_s
            report(f"  times as fast as {peer}", ratio, at_least=2 if peer in SCRIPTS else None)


if __name__ == "__main__":
    if sys.argv[1:]:
        SCRIPTS[sys.argv[1]](sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            accuracy(Path(scratch))
            speed(Path(scratch))
