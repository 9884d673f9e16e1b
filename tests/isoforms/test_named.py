"""Alignments to transcripts, and other tools' read maps."""

import numpy as np
import polars as pl
import pysam
import pytest

from models.errors import InputError
from models.simulate.reads import random_sequence, write_fasta
from tests.formats.layer import exact_read, header_for, write_reads
from tests.in_process import analyse


def sets(result):
    rows = (
        result.table("reads").group_by("read_id").agg(pl.col("isoform_id").sort(), pl.col("gene_id").first())
    )
    return {read: (isoforms, gene) for read, isoforms, gene in rows.iter_rows()}


@pytest.mark.parametrize("annotated", [False, True])
def test_secondary_alignments_that_tie_make_a_read_ambiguous(tmp_path, annotated):
    rng = np.random.default_rng(0)
    shared = random_sequence(rng, 500)
    one, two, longer = (f"ENST0{n}.2|ENSG01.1|-" for n in (1, 2, 3))
    contigs = {one: random_sequence(rng, 200) + shared, two: random_sequence(rng, 200) + shared}
    contigs[longer] = contigs[one] + random_sequence(rng, 400)
    header, records = header_for(contigs), []
    for name, hits in {
        "full": [(one, 0), (two, 200), (longer, 0)],
        "cut": [(two, 300), (one, 300), (longer, 300)],
    }.items():
        for rank, (contig, start) in enumerate(hits):
            records.append(
                exact_read(
                    header, contigs, name, contig, start, 700 - start, flag=pysam.FSECONDARY * (rank > 0)
                )
            )
            records[-1].set_tag("AS", 2 * (700 - start) - rank)
    inputs = {
        "alignments": write_reads(tmp_path / "reads.bam", header, records),
        "reference": write_fasta(tmp_path / "tx.fa", contigs),
    }
    if annotated:
        inputs["annotation"] = tmp_path / "genes.gtf"
        lines = [
            f'chr5\tx\texon\t{n}00\t{n}900\t.\t+\t.\tgene_id "G"; transcript_id "ENST0{n}";\n'
            for n in (1, 2, 3)
        ]
        inputs["annotation"].write_text("".join(lines))
    result = analyse("isoforms", **inputs)
    version, gene = ("", "G") if annotated else (".2", "ENSG01.1")
    assert result.summary["source"] == "transcriptome"
    assert sets(result) == {
        "full": ([f"ENST01{version}"], gene),
        "cut": ([f"ENST01{version}", f"ENST02{version}"], gene),
    }
    assert result.table("isoforms").select("reads", "full_length_reads", "length").rows() == [
        (2, 1, 1801 if annotated else 700)
    ]


def test_flair_read_map(tmp_path):
    path = tmp_path / "flair.isoform.read.map.txt"
    path.write_text("ENST1.2_ENSG1.4\ta,b\nNM_0007.1_TP53\tc\n0b7e-11_chrUn_KI27:15000\td\n")
    assert sets(analyse("isoforms", read_map=path)) == {
        "a": (["ENST1.2_ENSG1.4"], "ENSG1.4"),
        "b": (["ENST1.2_ENSG1.4"], "ENSG1.4"),
        "c": (["NM_0007.1_TP53"], "TP53"),
        "d": (["0b7e-11_chrUn_KI27:15000"], "chrUn_KI27:15000"),
    }
    path.write_text("name\tcount\tlength\nx\t1\t2\n")
    with pytest.raises(InputError, match="is no read map"):
        analyse("isoforms", read_map=path)


def test_isoquant_tables(data):
    folder = data / "nanoid" / "isoforms" / "a549_drna"
    result = analyse(
        "isoforms", read_map=folder / "isoquant.read_assignments.tsv.gz", annotation=folder / "genes.gtf.gz"
    )
    assert result.summary["samples"]["isoquant.read_assignments"]["reads"] == {
        "unique": 28,
        "ambiguous": 52,
        "inconsistent": 42,
        "no_gene": 1,
    }
    assert not result.table("isoforms")["position"].has_nulls()
    models = analyse("isoforms", read_map=folder / "isoquant.model_reads.tsv.gz")
    assert 0 < len(models.table("isoforms")) <= 5
