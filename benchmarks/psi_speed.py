"""`psi-quantify` beside `nanopolish eventalign`, on real 23S reads repeated under new names."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pysam

from benchmarks.measure import EPIPORE, measure, report
from benchmarks.psi_data import ECOLI_CONTIG, ecoli_standards
from benchmarks.signal_data import ReadSet
from benchmarks.signal_speed import index_for_nanopolish, nanopolish, repeat_reads, run_epipore

COPIES = 40
SITE = 2580


def subset(reads: ReadSet, path: Path, keep: Callable[[int, bool], bool]) -> tuple[ReadSet, int]:
    """`keep` gets each record's number, and whether it spans the site."""
    kept = 0
    with pysam.AlignmentFile(str(reads.bam)) as source, pysam.AlignmentFile(str(path), "wb", source) as bam:
        for number, record in enumerate(source):
            if keep(number, record.reference_start < SITE <= record.reference_end):
                bam.write(record)
                kept += 1
    pysam.index(str(path))
    return replace(reads, bam=path), kept


def main(folder: Path) -> None:
    train = [*EPIPORE, "run", "psi-train", *ecoli_standards(), f"--site={ECOLI_CONTIG}:{SITE}", "--threads=1"]
    report("psi-train, one site, 246 reads", measure([*train, f"--out={folder / 'model'}"], 2).cpu_s, "CPU s")
    model = f"--model={folder / 'model/model.safetensors'}"
    run = repeat_reads(folder, COPIES)
    over_site, count = subset(run.without_moves, folder / "site.bam", lambda _, spans: spans)
    index_for_nanopolish(run.fast5, run.fastq)
    options = ("--scale-events", "--samples", "--signal-index")
    peer = measure(nanopolish("eventalign", run.fastq, over_site, *options))
    report(f"nanopolish eventalign {' '.join(options)}, {count:,} reads", peer.cpu_s, "CPU s")
    for label, reads in (("moves", run.with_moves), ("no moves", run.without_moves)):
        usage = run_epipore("psi-quantify", reads, folder / "out", model)
        name = f"psi-quantify, POD5, {label} ({usage.cpu_s:.2f} CPU s, {usage.peak_mb:.0f} MB)"
        report(name, peer.cpu_s / usage.cpu_s, "× nanopolish", at_least=25)
    for name, keep in (
        ("a tenth of the site's reads alone", lambda number, spans: spans and number % 10 == 0),
        ("those and all other reads", lambda number, spans: not spans or number % 10 == 0),
    ):
        reads, count = subset(run.with_moves, folder / "subset.bam", keep)
        report(
            f"psi-quantify, {name} ({count:,})",
            run_epipore("psi-quantify", reads, folder / "out", model).cpu_s,
            "CPU s",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
