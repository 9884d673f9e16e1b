from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pysam
import pytest

from benchmarks.count import PAIRS, STRAND_FLAGS, agreement, feature_counts, join_annotations, primary_only
from models.counting import fragments
from models.counting.kind import FATES
from models.simulate.fragments import Gene, simulate_genes, write_annotations, write_pairs
from tests.enrichment.in_process import analyse, drawn_figures, refuse
from tests.needs import program

PAIR_COUNT = 4000


@dataclass
class Library:
    in_read_order: Path
    sorted: Path
    annotations: dict
    gtf: Path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pairs"), np.random.default_rng(3)
    genes = simulate_genes(rng, 150, overlapping=True)
    write_pairs(folder / "pairs.bam", rng, genes, PAIR_COUNT, fault_rate=0.06, leak=0.3)
    pysam.sort("-o", str(folder / "sorted.bam"), str(folder / "pairs.bam"))
    annotations = write_annotations(folder, genes)
    return Library(
        folder / "pairs.bam", folder / "sorted.bam", annotations, join_annotations(annotations, folder)
    )


def counts(outcome):
    return outcome.table("gene_counts")["gene", "count"]


@pytest.mark.parametrize("strand", STRAND_FLAGS)
@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, ["-B", "-C"]),
        ({"whole_pairs": False}, []),
        ({"min_mapping_quality": 10, "skip_duplicates": True}, ["-B", "-C", "-Q", "10", "--ignoreDup"]),
    ],
)
def test_pairs_are_counted_as_featurecounts_does(library, tmp_path, strand, options, flags):
    program("featureCounts")
    ours = analyse(
        "count", tmp_path, alignments=library.sorted, **library.annotations, strand=strand, **options
    )
    theirs = feature_counts(
        library.sorted, library.gtf, tmp_path, [*PAIRS, "-s", STRAND_FLAGS[strand], *flags]
    )
    assert dict(counts(ours).iter_rows()) == theirs
    [row] = ours.table("libraries").to_dicts()
    assert sum(row[fate] for fate in FATES) == row["fragments"] == PAIR_COUNT
    assert row["assigned"] == sum(theirs.values())


@pytest.mark.parametrize("name", ["a549_drna", "pbmc_chr1", "sirv_cdna"])
def test_long_reads_are_counted_as_featurecounts_does(data, tmp_path, name):
    program("featureCounts")
    bam, gtf = (data / "nanoid/isoforms" / name / file for file in ("reads.bam", "genes.gtf.gz"))
    ours = counts(analyse("count", tmp_path, alignments=bam, annotation=gtf))
    assert agreement(ours, feature_counts(primary_only(bam, tmp_path), gtf, tmp_path, ["-L"])) >= 0.999


def test_order_format_and_batches_change_nothing(library, tmp_path, monkeypatch):
    expected = analyse("count", tmp_path, alignments=library.sorted, **library.annotations)
    with pysam.AlignmentFile(library.sorted) as bam:
        reads = list(bam)
        with pysam.AlignmentFile(tmp_path / "shuffled.sam", "w", template=bam) as sam:
            for at in np.random.default_rng(0).permutation(len(reads)):
                sam.write(reads[at])
    monkeypatch.setattr(fragments, "_MIN_WAITING", 1)
    monkeypatch.setattr("models.formats.records.read_records.__defaults__", (1,))
    for path in (library.in_read_order, tmp_path / "shuffled.sam"):
        outcome = analyse("count", tmp_path, alignments=path, **library.annotations)
        assert counts(outcome).equals(counts(expected))
        assert outcome.table("libraries").drop("sample").equals(expected.table("libraries").drop("sample"))


def test_a_sheet_gives_a_matrix_and_a_saturation_curve(run, library, tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(
        f"sample,alignments\nonce,{library.sorted}\ntwice,{library.sorted}\ntwice,{library.in_read_order}\n"
    )
    outcome = run("count", samples=sheet, **library.annotations)
    matrix = pl.read_csv(outcome.folder / "counts.tsv", separator="\t")
    assert drawn_figures(outcome) == 2
    assert matrix["twice"].equals(2 * matrix["once"])

    own = matrix.filter(~pl.col("gene").str.starts_with("ERCC"))["once"].to_numpy()
    curve = dict(outcome.table("saturation").filter(sample="once")["fraction", "genes"].rows())
    drawn = np.random.default_rng(0).binomial(own, 0.5, (2000, len(own)))
    assert curve[1] == np.sum(own > 10)
    assert curve[0.5] == pytest.approx((drawn > 10).sum(1).mean(), abs=0.3)


def test_the_antisense_correction_clears_a_silent_gene(tmp_path):
    rng = np.random.default_rng(5)
    genes = simulate_genes(rng, 9, overlapping=False)
    made = write_pairs(tmp_path / "leaky.bam", rng, genes, 5000, leak=0.1)
    loudest = max(genes[::3], key=lambda gene: made[gene.name])
    silent = replace(loudest, name="silent", reverse=not loudest.reverse)
    options = {"alignments": tmp_path / "leaky.bam", **write_annotations(tmp_path, [*genes, silent])}
    outcome = analyse("count", tmp_path, **options, strand="forward", antisense_correction=True)
    assert outcome.table("libraries")["antisense_ratio"][0] == pytest.approx(1 / 9, abs=0.03)
    by_gene = {row["gene"]: row for row in outcome.table("gene_counts").to_dicts()}
    assert by_gene["silent"]["count"] < by_gene["silent"]["sense"] / 3
    assert by_gene[loudest.name]["count"] == pytest.approx(made[loudest.name], rel=0.01)
    assert "set strand to forward" in refuse("count", tmp_path, **options, strand="reverse")
    assert "set strand" in refuse("count", tmp_path, **options, antisense_correction=True)


def test_annotations_that_cannot_fit_are_refused(library, tmp_path):
    def message(**annotations):
        return refuse("count", tmp_path, alignments=library.sorted, **annotations)

    gtf, other = library.annotations["annotation"], tmp_path / "other.gtf"
    other.write_text(gtf.read_text().replace("chr", "scaffold"))
    assert "No contig of sorted.bam" in message(annotation=other)
    assert "is in both" in message(annotation=gtf, spike_in_annotation=other)
    other.write_text(gtf.read_text().replace('"gene', '"FBgn'))
    assert "overlap on 'chr1'" in message(annotation=gtf, spike_in_annotation=other)
    distant = write_annotations(tmp_path, [Gene("far", 0, False, np.arange(10**8, 10**8 + 50))])
    assert "most are 'no_gene'" in message(annotation=distant["annotation"])


def test_a_truncated_file_is_refused(library, tmp_path):
    (tmp_path / "cut.bam").write_bytes(library.sorted.read_bytes()[:-5000])
    assert "truncated" in refuse("count", tmp_path, alignments=tmp_path / "cut.bam", **library.annotations)
