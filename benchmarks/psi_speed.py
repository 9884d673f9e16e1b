"""`psi-quantify` beside `nanopolish eventalign`, on real 23S reads repeated under new names."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pysam

from benchmarks.measure import EPIPORE, measure, report
from benchmarks.psi_data import ECOLI_CONTIG, ecoli_standards
from benchmarks.signal_data import ReadSet
from benchmarks.signal_speed import index_for_nanopolish, nanopolish, repeat_reads, run_epipore
from models.simulate.reads import write_fasta

COPIES = 40
SITE = 2580


def spans_site(record: pysam.AlignedSegment) -> bool:
    return record.reference_start < SITE <= record.reference_end


def over_site(reads: ReadSet, path: Path) -> tuple[ReadSet, int]:
    with pysam.AlignmentFile(str(reads.bam)) as source, pysam.AlignmentFile(str(path), "wb", source) as bam:
        count = sum(bam.write(record) > 0 for record in source if spans_site(record))
    pysam.index(str(path))
    return replace(reads, bam=path), count


def mostly_elsewhere(folder: Path, copies: int) -> tuple[ReadSet, int]:
    """One copy of each read stays in place, and the others lie on a second copy of the gene."""
    reads = repeat_reads(folder, copies, with_fast5=False).with_moves
    sequence = next(iter(pysam.FastxFile(str(reads.fasta)))).sequence
    write_fasta(reads.fasta, dict.fromkeys((ECOLI_CONTIG, "elsewhere"), sequence))
    path, elsewhere = folder / "spread.bam", 0
    with pysam.AlignmentFile(str(reads.bam)) as source:
        header = source.header.to_dict()
    header["SQ"].append({"SN": "elsewhere", "LN": len(sequence)})
    with pysam.AlignmentFile(str(path), "wb", header=header) as bam:
        for contig in (ECOLI_CONTIG, "elsewhere"):
            with pysam.AlignmentFile(str(reads.bam)) as source:
                for number, record in enumerate(source):
                    if (number % copies == 0) == (contig == ECOLI_CONTIG):
                        fields = record.to_dict() | {"ref_name": contig}
                        bam.write(pysam.AlignedSegment.from_dict(fields, bam.header))
                        elsewhere += contig != ECOLI_CONTIG or not spans_site(record)
    return replace(reads, bam=path), elsewhere


def main(folder: Path) -> None:
    train = [*EPIPORE, "run", "psi-train", *ecoli_standards(), f"--site={ECOLI_CONTIG}:{SITE}", "--threads=1"]
    report("psi-train, one site, 246 reads", measure([*train, f"--out={folder / 'model'}"], 2).cpu_s, "CPU s")
    model = f"--model={folder / 'model/model.safetensors'}"
    run = repeat_reads(folder, COPIES)
    at_site, count = over_site(run.without_moves, folder / "site.bam")
    index_for_nanopolish(run.fast5, run.fastq)
    options = ("--scale-events", "--samples", "--signal-index")
    peer = measure(nanopolish("eventalign", run.fastq, at_site, *options))
    report(f"nanopolish eventalign {' '.join(options)}, {count:,} reads", peer.cpu_s, "CPU s")
    for label, reads in (("moves", run.with_moves), ("no moves", run.without_moves)):
        usage = run_epipore("psi-quantify", reads, folder / "out", model)
        name = f"psi-quantify, POD5, {label} ({usage.cpu_s:.2f} CPU s, {usage.peak_mb:.0f} MB)"
        report(name, peer.cpu_s / usage.cpu_s, "× nanopolish", at_least=25)
    for copies in (1, 64):
        reads, elsewhere = mostly_elsewhere(folder / f"copies-{copies}", copies)
        usage = run_epipore("psi-quantify", reads, folder / "out", model)
        report(
            f"psi-quantify, {count // COPIES} reads over the site and {elsewhere:,} elsewhere",
            usage.cpu_s,
            "CPU s",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
