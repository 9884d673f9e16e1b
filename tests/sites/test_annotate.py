import gzip
from itertools import groupby

import polars as pl
import pytest

from models.errors import InputError
from models.sites.annotate import annotate
from tests.sites.genome import CONTIGS, every_position, job_with

GTF = """\
#!genome-build test
1 x gene 101 400 . + . gene_id "G1"; gene_name "Alpha,1";
1 x exon 101 200 . + . gene_id "G1"; transcript_id "ENST1";
1 x exon 301 400 . + . gene_id "G1"; transcript_id "ENST1";
1 x CDS 151 200 . + 0 gene_id "G1"; transcript_id "ENST1";
1 x CDS 301 347 . + 1 gene_id "G1"; transcript_id "ENST1";
1 x stop_codon 348 350 . + 0 gene_id "G1"; transcript_id "ENST1";
1 x exon 181 220 . + . gene_id "G1"; transcript_id "ENST2";
1 x gene 251 260 . + . gene_id "G2"; transcript_id ""; gene "Sno";
1 x exon 351 500 . - . gene_id "G3"; transcript_id "ENST3"; gene_name "Beta";
1 x CDS 401 480 . - 0 gene_id "G3"; transcript_id "ENST3"; gene_name "Beta";
"""
GFF3 = """\
##gff-version 3
chr1 x chromosome 1 1000 . . . ID=chromosome:1
chr1 x exon 181 220 . + . Parent=transcript:ENST2
chr1 x gene 101 400 . + . ID=gene:G1;Name=Alpha%2C1;gene_id=G1
chr1 x mRNA 101 400 . + . ID=transcript:ENST1;Parent=gene:G1;Name=Alpha-201;transcript_id=ENST1
chr1 x lnc_RNA 181 220 . + . ID=transcript:ENST2;Parent=gene:G1;transcript_id=ENST2
chr1 x exon 101 200 . + . Parent=transcript:ENST1
chr1 x exon 301 400 . + . Parent=transcript:ENST1
chr1 x CDS 151 200 . + 0 ID=cds1;Parent=transcript:ENST1
chr1 x CDS 301 350 . + 1 ID=cds1;Parent=transcript:ENST1
###
chr1 x gene 251 260 . + . ID=G2;Name=Sno
chr1 x snoRNA 251 260 . + . ID=rna2;Parent=G2
chr1 x gene 351 500 . - . ID=G3;Name=Beta
chr1 x mRNA 351 500 . - . ID=ENST3;Parent=G3
chr1 x three_prime_UTR 351 400 . - . Parent=ENST3
chr1 x CDS 401 480 . - 0 Parent=ENST3
chr1 x five_prime_UTR 481 500 . - . Parent=ENST3
##FASTA
>chr1
ACGT
"""


def tabbed(text):
    return "".join(line if line[0] == "#" else line.replace(" ", "\t", 8) for line in text.splitlines(True))


def stretches(tmp_path, content, strand, contigs=CONTIGS):
    """The last position of each run of equal labels."""
    (tmp_path / "genes").write_bytes(content)
    job = job_with(tmp_path, contigs, annotation=tmp_path / "genes")
    sites = annotate(job, every_position(contigs).with_columns(strand=pl.lit(strand)))
    rows = sites.select("position", "gene_id", "gene_name", "gene_region").rows()
    return [list(run)[-1] for _, run in groupby(rows, lambda row: row[1:])]


FORMS = [
    tabbed(GTF).encode(),
    tabbed(GFF3).encode(),
    gzip.compress(tabbed(GTF).replace("\n", "\r\n").encode()),
]


@pytest.mark.parametrize("content", FORMS, ids=["gtf", "gff3", "windows"])
def test_regions_of_the_plus_strand(content, tmp_path):
    assert stretches(tmp_path, content, "+") == [
        (100, None, None, "intergenic"),
        (150, "G1", "Alpha,1", "5'UTR"),
        (200, "G1", "Alpha,1", "CDS"),
        (220, "G1", "Alpha,1", "non-coding"),
        (250, "G1", "Alpha,1", "intron"),
        (260, "G2", "Sno", "non-coding"),
        (300, "G1", "Alpha,1", "intron"),
        (350, "G1", "Alpha,1", "CDS"),
        (400, "G1", "Alpha,1", "3'UTR"),
        (1000, None, None, "intergenic"),
        (600, None, None, None),
    ]


@pytest.mark.parametrize("content", FORMS[:2], ids=["gtf", "gff3"])
def test_regions_of_the_minus_strand(content, tmp_path):
    assert stretches(tmp_path, content, "-")[:4] == [
        (350, None, None, "intergenic"),
        (400, "G3", "Beta", "3'UTR"),
        (480, "G3", "Beta", "CDS"),
        (500, "G3", "Beta", "5'UTR"),
    ]


@pytest.mark.parametrize("content", FORMS[:2], ids=["gtf", "gff3"])
def test_a_genome_annotation_serves_reads_aligned_to_transcripts(content, tmp_path):
    transcripts = {"ENST1.4|G1|": "A" * 200, "ENST3": "A" * 150, "ENST2": "A" * 99}
    assert [(row[0], row[3]) for row in stretches(tmp_path, content, "+", transcripts)] == [
        *[(50, "5'UTR"), (150, "CDS"), (200, "3'UTR")],
        *[(20, "5'UTR"), (100, "CDS"), (150, "3'UTR")],
        (99, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GTF.replace("\n1 ", "\nscaffold1 "), "No contig of genes"),
        (GTF + "1 x exon 7\n", "has no valid end"),
        ("1 x exon 1 9 . + . note 1;\n", "names no gene"),
        ("##gff-version 3\n1 x repeat_region 1 9 . + . ID=a\n", "has no genes"),
    ],
)
def test_unusable_annotations_are_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        stretches(tmp_path, tabbed(text).encode(), "+")
