"""Speed and memory of `editing` beside samtools and bcftools: one thread, CPU time.

The BAMs are compressed at htslib's default level, as `samtools sort` writes them.
"""

import sys
import tempfile
from pathlib import Path

import pysam

from benchmarks.editing_inputs import Tile, Workload, aligned_bases, amplicon, lay_tiles, transcriptome
from benchmarks.measure import DATA, EPIPORE, Usage, measure, report

CURLCAKES = DATA / "editing/reads/curlcake_guppy3.bam", DATA / "editing/reads/curlcake.fa"

# One pass that checks the records, and gives the stranded counts at every base and the paper's vectors.
_EXTRACT = """
import sys, tempfile
from pathlib import Path
from benchmarks.editing_inputs import prepare
from models.editing.vectors import u_call_vectors
from models.formats.one_pass import Pass
from models.pileup.counts import count_batches
from models.pileup.partial import PartialWriter
from models.pileup.stream import Pileup

with tempfile.TemporaryDirectory() as scratch:
    inputs, _ = prepare([Path(sys.argv[1])], Path(sys.argv[2]), Path(scratch), sampled=True)
    kept = PartialWriter(Path(scratch))
    for shard in inputs.read_shards(100_000_000):
        pileup = Pileup(Pass(inputs, shard).records(["sample"]), inputs.reference)
        for sites in count_batches(pileup, add_extra=lambda batch, _: u_call_vectors(batch)):
            kept.add("sample", sites)
    kept.close()
"""


def extract(bam: Path, fasta: Path, repeats: int = 1) -> Usage:
    return measure([sys.executable, "-c", _EXTRACT, bam, fasta], repeats)


def whole_job(bam: Path, fasta: Path, repeats: int = 1) -> Usage:
    with tempfile.TemporaryDirectory() as out:
        options = ["--alignments", bam, "--reference", fasta, "--threads", "1", "--out", out]
        return measure([*EPIPORE, "run", "editing", *options], repeats)


def report_rate(name: str, workload: Workload, cpu_s: float) -> None:
    report(
        f"{name}, {workload.aligned_bases / 1e6:,.0f} M bases",
        workload.aligned_bases / cpu_s / 1e6,
        "M bases/CPU s",
    )


def extraction(folder: Path) -> None:
    tile = Tile(CURLCAKES[0], {contig.name: contig.sequence for contig in pysam.FastxFile(str(CURLCAKES[1]))})
    start_up_s = extract(*CURLCAKES, repeats=2).cpu_s
    report("extraction, start-up (one small file)", start_up_s, "CPU s")
    workload = lay_tiles(folder / "curlcakes", [tile._replace(copies=105)])
    files = workload.bam, workload.fasta
    ours = extract(*files, repeats=2)
    pass_s = ours.cpu_s - start_up_s
    peer = measure(["samtools", "mpileup", "-B", "-Q0", "-d0", "-f", workload.fasta, workload.bam], repeats=2)
    report_rate("extraction from real reads", workload, pass_s)
    report("  peak memory", ours.peak_mb, "MB", at_most=1000)
    report_rate("  samtools mpileup", workload, peer.cpu_s)
    report("  against samtools mpileup", peer.cpu_s / pass_s, "×", at_least=1.5)
    default_job("real reads on copied contigs", workload)
    workload = lay_tiles(folder / "curlcakes", [tile._replace(copies=1055)])
    peak_mb = extract(workload.bam, workload.fasta).peak_mb
    report("extraction at 1,000 M bases, peak memory", peak_mb, "MB", at_most=1000)


def default_job(name: str, workload: Workload) -> None:
    ours = whole_job(workload.bam, workload.fasta, repeats=2)
    report_rate(f"whole job, {name}", workload, ours.cpu_s)
    report("  peak memory", ours.peak_mb, "MB", at_most=1500)
    options = ["-B", "-I", "-Q0", "-d1000000", "-Ou", "-f", workload.fasta, workload.bam]
    peer = measure(["bcftools", "mpileup", *options], repeats=2)
    report_rate("  bcftools mpileup", workload, peer.cpu_s)
    report("  against bcftools mpileup, start-up included", peer.cpu_s / ours.cpu_s, "×", at_least=3)


def sized(tile: Tile, bases: int) -> Tile:
    return tile._replace(copies=-(-bases // aligned_bases(tile)))


def main(folder: Path) -> None:
    report("whole job, 1 M bases", whole_job(*CURLCAKES, repeats=2).cpu_s, "CPU s")
    extraction(folder)
    deep = amplicon(folder, 1000)
    for bases in (200_000_000, 1_000_000_000):
        workload = lay_tiles(folder / "deep", [sized(deep, bases)])
        default_job("simulated amplicons at depth 10,000", workload)
    genes, deep_gene = transcriptome(folder), amplicon(folder, 500)._replace(repeats=10)
    for bases in (150_000_000, 950_000_000):
        workload = lay_tiles(folder / "wide", [sized(genes, bases), deep_gene])
        default_job("simulated transcriptome, one gene at 100,000", workload)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
