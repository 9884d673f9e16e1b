"""The shared input layer on simulated files of real size, beside samtools, bcftools, bedtools and minimap2.

epipore's figures are the CPU time of its stages in this process, so they leave out Python's start.
"""

import os

os.environ["POLARS_MAX_THREADS"] = "1"

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.measure import DATA, EPIPORE, measure, report
from models.analysis import Stage
from models.formats.roles import REFERENCE_STAGE, STAGES_BY_READ
from models.sites.declarations import ANNOTATION, EXCLUDE, SITE_STAGES
from tests.formats.layer import request_for, run_stages

CHROMOSOMES, CHROMOSOME_BASES = 10, 60_000_000
VARIANTS_PER_CHROMOSOME = 500_000
GENES_PER_CHROMOSOME = 6000
LETTERS = np.frombuffer(b"ACGT", np.uint8)


def stage_cpu_s(folder: Path, stages: Sequence[Stage], **inputs: Path) -> float:
    request = request_for(inputs, stages, (EXCLUDE, ANNOTATION), "models.sites.check:check_site_lists")
    started = time.process_time()
    run_stages(request, Path(tempfile.mkdtemp(dir=folder)))
    return time.process_time() - started


def write_genome(fasta: Path, vcf: Path, rng: np.random.Generator) -> None:
    with fasta.open("wb") as genome, pysam.BGZFile(str(vcf), "wb", None) as variants:
        contigs = "".join(f"##contig=<ID=chr{number}>\n" for number in range(CHROMOSOMES))
        variants.write(
            f"##fileformat=VCFv4.2\n{contigs}#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n".encode()
        )
        for number in range(CHROMOSOMES):
            codes = rng.integers(4, size=CHROMOSOME_BASES, dtype=np.uint8)
            genome.write(f">chr{number}\n".encode())
            genome.write(
                np.pad(LETTERS[codes].reshape(-1, 60), ((0, 0), (0, 1)), constant_values=10).tobytes()
            )
            places = np.sort(rng.integers(CHROMOSOME_BASES, size=VARIANTS_PER_CHROMOSOME))
            bases = pl.Series(list("ACGT"))
            rows = pl.DataFrame(
                {"at": places + 1, "ref": bases[codes[places]], "alt": bases[codes[places] ^ 2]}
            )
            info = (
                "RS={};dbSNPBuildID=151;SSR=0;VC=SNV;GNO;FREQ=GnomAD:0.9999,7.1e-05|TOPMED:0.9999,5.3e-05\n"
            )
            line = pl.format(
                f"chr{number}\t{{}}\trs{{}}\t{{}}\t{{}}\t.\t.\t{info}", "at", "at", "ref", "alt", "at"
            )
            variants.write(rows.select(line.str.join()).item().encode())


def write_genes(gtf: Path) -> None:
    """As many lines as GENCODE has: 4 transcripts a gene, each with 7 exons and 5 CDS."""
    with gtf.open("w") as stream:
        for gene in range(CHROMOSOMES * GENES_PER_CHROMOSOME):
            chrom, start = f"chr{gene // GENES_PER_CHROMOSOME}", gene % GENES_PER_CHROMOSOME * 9000 + 1
            for transcript in range(4):
                names = f'gene_id "G{gene}"; transcript_id "T{gene}.{transcript}"; gene_name "N{gene}"; '
                names += (
                    'gene_type "protein_coding"; level 2; tag "basic"; havana_gene "OTTHUMG00000000961.2";'
                )
                for kind, exons in (("exon", range(7)), ("CDS", range(1, 6))):
                    for at in (start + 1000 * exon + 10 * transcript for exon in exons):
                        stream.write(
                            f"{chrom}\tsim\t{kind}\t{at}\t{at + 150}\t.\t{'+-'[gene % 2]}\t.\t{names}\n"
                        )


def genome_sized(folder: Path) -> None:
    fasta, vcf, gtf, sites = (
        folder / name for name in ("genome.fa", "snps.vcf.gz", "genes.gtf", "sites.bed")
    )
    write_genome(fasta, vcf, np.random.default_rng(0))
    write_genes(gtf)
    sites.write_text(
        "".join(f"chr{number}\t{at}\t{at + 1}\n" for number in range(10) for at in range(0, 10**7, 1000))
    )

    indexing = stage_cpu_s(folder, [REFERENCE_STAGE], reference=fasta)
    report("FASTA index", CHROMOSOMES * CHROMOSOME_BASES / indexing / 1e6, "M bases/CPU s")
    report(
        "  against samtools faidx", measure(["samtools", "faidx", fasta]).cpu_s / indexing, "times as fast"
    )

    stages = [REFERENCE_STAGE, *SITE_STAGES]
    excluding = stage_cpu_s(folder, stages, reference=fasta, exclude=vcf) - indexing
    report(
        "exclude, bgzipped VCF", CHROMOSOMES * VARIANTS_PER_CHROMOSOME / excluding / 1e6, "M variants/CPU s"
    )
    peer = measure(["bcftools", "view", "-H", "-T", sites, vcf])
    report("  against bcftools view -T", peer.cpu_s / excluding, "times as fast")

    annotating = stage_cpu_s(folder, stages, reference=fasta, annotation=gtf) - indexing
    report("annotation, 2.9 M lines of GTF", annotating, "CPU s")
    peer = measure(["bedtools", "intersect", "-wa", "-wb", "-a", sites, "-b", gtf])
    report("  against bedtools intersect", peer.cpu_s / annotating, "times as fast")


def bam_pass(folder: Path) -> None:
    source, bam = DATA / "editing" / "reads" / "curlcake_guppy3.bam", folder / "deep.bam"
    bases = 0
    with (
        pysam.AlignmentFile(str(source)) as reads,
        pysam.AlignmentFile(str(bam), "wb", template=reads) as deep,
    ):
        records = list(reads)
        # Copies lie far enough apart not to compress each other.
        for first in range(0, len(records), 60):
            for _ in range(50):
                for record in records[first : first + 60]:
                    bases += record.query_alignment_length
                    deep.write(record)
    files = {"alignments": bam, "reference": source.with_name("curlcake.fa")}
    ours = min(stage_cpu_s(folder, STAGES_BY_READ, **files) for _ in range(2))  # the first loads numba
    report("BAM check, tally and index", bases / ours / 1e6, "M bases/CPU s")
    report(
        "  against samtools flagstat", measure(["samtools", "flagstat", bam]).cpu_s / ours, "times as fast"
    )


def alignment(folder: Path) -> None:
    source = DATA / "editing" / "reads"
    fastq, fasta = folder / "reads.fastq", shutil.copy(source / "adeno.fa", folder)
    with pysam.AlignmentFile(str(source / "adeno_wt.bam")) as reads, fastq.open("w") as stream:
        for record in (record for record in reads if not record.flag & 0x900):
            qualities = pysam.qualities_to_qualitystring(record.get_forward_qualities())
            for copy in range(3):
                stream.write(f"@{copy}{record.query_name}\n{record.get_forward_sequence()}\n+\n{qualities}\n")
    for spliced, preset in (("true", "splice -uf"), ("false", "map-ont")):
        options = ["--reads", fastq, "--reference", fasta, "--spliced", spliced, "--threads", "1"]
        ours = measure([*EPIPORE, "run", "align", *options, "--out", folder / spliced])
        pipe = f"minimap2 -t1 -ax {preset} -k14 --MD --secondary=no {fasta} {fastq} | samtools sort"
        report(
            f"align, whole command, against minimap2 -x {preset}",
            measure(["sh", "-c", pipe]).cpu_s / ours.cpu_s,
            "times as fast",
        )


def main() -> None:
    for part in (genome_sized, bam_pass, alignment):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


if __name__ == "__main__":
    main()
