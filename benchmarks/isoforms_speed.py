"""Speed and memory of `epipore run isoforms`, on real reads that are copied to make a run.

The yardstick is IsoQuant 4.1.0's 1,600 reads per CPU second, recorded on ten copies of pbmc_chr2.
It is not run here.
"""

import gzip
import tempfile
from pathlib import Path

import pysam

from benchmarks.measure import DATA, EPIPORE, measure, report

ISOQUANT_READS_PER_S = 1600
# The set; its copies at each place; the places, each with its own contigs and genes.
RUNS = (("pbmc_chr2", 10, 1), ("pbmc_chr2", 10, 10), ("sirv_cdna", 1, 200), ("sirv_cdna", 10, 200))


def multiply(source, folder, copies, places):
    with pysam.AlignmentFile(source / "reads.bam") as bam:
        contigs, records = (
            list(zip(bam.references, bam.lengths, strict=True)),
            [each for each in bam if not each.is_unmapped],
        )
    header = {
        "SQ": [{"SN": f"{name}_{place}", "LN": size} for place in range(places) for name, size in contigs]
    }
    header = pysam.AlignmentHeader.from_dict(header)
    original = [each.reference_id for each in records]
    moved = ({**each.to_dict(), "ref_name": header.references[0]} for each in records)
    records, written = [pysam.AlignedSegment.from_dict(each, header) for each in moved], 0
    with pysam.AlignmentFile(folder / "reads.bam", "wb", header=header, format_options=[b"level=1"]) as bam:
        for place in range(places):
            for record, contig in zip(records, original, strict=True):
                record.reference_id = place * len(contigs) + contig
                for _ in range(copies):
                    written += 1
                    record.query_name = f"{written:036x}"
                    bam.write(record)
    genome, genes = (
        gzip.decompress((source / name).read_bytes()).decode() for name in ("genome.fa.gz", "genes.gtf.gz")
    )
    with (folder / "genome.fa").open("w") as fasta, (folder / "genes.gtf").open("w") as gtf:
        for place in range(places):
            for entry in genome.split(">")[1:]:
                title, bases = entry.split("\n", 1)
                fasta.write(f">{title.split()[0]}_{place}\n{bases}")
            for line in genes.splitlines(keepends=True):
                gtf.write(line.replace("\t", f"_{place}\t", 1).replace('_id "', f'_id "p{place}-'))
    return copies * places * sum(not each.is_secondary and not each.is_supplementary for each in records)


def main():
    for name, copies, places in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            reads = multiply(DATA / "nanoid" / "isoforms" / name, folder, copies, places)
            inputs = [
                f"--{role}={folder / file}"
                for role, file in (
                    ("alignments", "reads.bam"),
                    ("reference", "genome.fa"),
                    ("annotation", "genes.gtf"),
                )
            ]
            usage = measure([*EPIPORE, "run", "isoforms", *inputs, "--threads=1", f"--out={folder / 'out'}"])
        label = f"{name}, {copies} deep at {places} places, {reads:,} reads"
        report(f"{label}: speed", reads / usage.cpu_s, "reads per CPU s", at_least=10 * ISOQUANT_READS_PER_S)
        report(f"{label}: memory", usage.peak_mb, "MB", at_most=2000)


if __name__ == "__main__":
    main()
