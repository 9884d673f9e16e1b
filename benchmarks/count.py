"""`count` against featureCounts and HTSeq (Debian's subread and python3-htseq): agreement and speed."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.measure import DATA, EPIPORE, measure, report
from models.simulate.fragments import simulate_genes, write_annotations, write_pairs

STRAND_FLAGS = {"unstranded": "0", "forward": "1", "reverse": "2"}
PAIRS = ["-p", "--countReadPairs"]
LONG_READ_SETS = ("a549_drna", "pbmc_chr1", "pbmc_chr2", "sirv_cdna")
DISTINCT_PAIRS, COPIES = 100_000, 40


def feature_counts_command(bam, gtf, folder, flags):
    return ["featureCounts", *flags, "-a", gtf, "-o", folder / "peer.tsv", bam]


def feature_counts(bam, gtf, folder, flags):
    subprocess.run(feature_counts_command(bam, gtf, folder, flags), check=True, capture_output=True)
    table = pl.read_csv(folder / "peer.tsv", separator="\t", comment_prefix="#", infer_schema=False)
    return dict(zip(table["Geneid"], table[:, -1].cast(int), strict=True))


def agreement(ours, theirs):
    """One less the share of featureCounts' assigned fragments by which the genes' counts differ."""
    ours = dict(ours.iter_rows())
    return 1 - sum(abs(ours.get(gene, 0) - theirs.get(gene, 0)) for gene in {*ours, *theirs}) / sum(
        theirs.values()
    )


def primary_only(bam, folder):
    """featureCounts would count each further alignment of a long read as a read of its own."""
    pysam.view("-b", "-F", "0x900", "-o", str(folder / "primary.bam"), str(bam), catch_stdout=False)
    return folder / "primary.bam"


def join_annotations(paths, folder):
    (folder / "all.gtf").write_text("".join(path.read_text() for path in paths.values()))
    return folder / "all.gtf"


def _run(bam, gtf, folder):
    flags = ["--alignments", bam, "--annotation", gtf, "--threads=1", "--out", folder / "out"]
    usage = measure([*EPIPORE, "run", "count", *flags])
    return usage, pl.read_csv(folder / "out" / "counts.tsv", separator="\t")


def _deepen(source, path):
    """Each pair many times over, under new names, so the sorted file is as deep as a real one."""
    with pysam.AlignmentFile(source) as bam, pysam.AlignmentFile(path, "wb", template=bam) as deep:
        qualities = (
            np.random.default_rng(0).choice(np.array([37] * 18 + [25, 11], np.uint8), 1 << 20).tobytes()
        )
        for number, read in enumerate(bam):
            name, at = read.query_name, number * 1013
            for copy in range(COPIES):
                at = (at + 7919) % (len(qualities) - read.query_length)
                read.query_name, read.query_qualities = (
                    f"{name}:{copy}",
                    qualities[at : at + read.query_length],
                )
                deep.write(read)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in LONG_READ_SETS:
            bam, gtf = (DATA / "nanoid/isoforms" / name / file for file in ("reads.bam", "genes.gtf.gz"))
            theirs = feature_counts(primary_only(bam, folder), gtf, folder, ["-L"])
            report(f"Agreement on {name}", agreement(_run(bam, gtf, folder)[1], theirs), at_least=0.999)

        rng = np.random.default_rng(1)
        genes = simulate_genes(rng, 20_000, overlapping=True)
        gtf = join_annotations(write_annotations(folder, genes), folder)
        write_pairs(folder / "pairs.bam", rng, genes, DISTINCT_PAIRS, fault_rate=0.02, leak=0.02)
        pysam.sort("-o", str(folder / "sorted.bam"), str(folder / "pairs.bam"))
        _deepen(folder / "sorted.bam", bam := folder / "deep.bam")
        usage, ours = _run(bam, gtf, folder)
        flags = [*PAIRS, "-B", "-C"]
        peer = measure(feature_counts_command(bam, gtf, folder, flags))
        label = f"{DISTINCT_PAIRS * COPIES:,} simulated pairs"
        report(
            f"Agreement on {label}", agreement(ours, feature_counts(bam, gtf, folder, flags)), at_least=0.999
        )
        report(f"count on {label}", usage.cpu_s, "CPU s")
        report("  against featureCounts", peer.cpu_s / usage.cpu_s, "times as fast")
        report("  peak memory", usage.peak_mb, "MB")

        for pairs, path in ((DISTINCT_PAIRS, folder / "sorted.bam"), (DISTINCT_PAIRS * COPIES, bam)):
            htseq = measure(["htseq-count", "-s", "no", "-r", "pos", path, gtf])
            ratio = htseq.cpu_s / _run(path, gtf, folder)[0].cpu_s
            report(f"count against HTSeq on {pairs:,} pairs", ratio, "times as fast", at_least=2)


if __name__ == "__main__":
    main()
