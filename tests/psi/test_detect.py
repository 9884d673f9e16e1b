import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

from benchmarks.psi_data import ecoli_pair, psi_positions, yeast_pileups_as_reads
from models.errors import InputError
from models.simulate.reads import random_sequence, simulate_read, write_bam, write_fasta
from tests.in_process import analyse
from tests.psi.drawn import drawn


def called(result):
    return set(result.table("sites").filter("called")["chrom", "position"].rows())


@pytest.fixture(scope="module")
def psmb2(data):
    folder = data / "psi/psmb2"
    names = {
        "alignments": "hela_direct1.bam",
        "control": "hela_ivt1.bam",
        "reference": "chr1_consensus.fa.gz",
    }
    return {role: folder / name for role, name in names.items()}


def test_minus_strand_counts_without_qualities_match_the_authors(run, data, psmb2):
    result = run("psi-detect", **psmb2, min_base_quality=13)
    assert drawn(result) == ["U-to-C mismatch"]
    sites = result.table("sites")
    authors = pl.read_csv(data / "psi/psmb2/authors_candidates.csv")
    rows = authors.join(sites, left_on=["pos", "strand"], right_on=["position", "strand"])
    assert len(rows) == 16
    assert (
        rows["a_reads", "c_reads", "g_reads", "u_reads"].rows()
        == rows[[f"{base}.count" for base in "ACGT"]].rows()
    )
    # Three of the control's records are supplementary.
    assert rows["control_depth"].to_list() == (rows["C.count.ctrl"] + rows["T.count.ctrl"]).to_list()
    assert (rows["control_mismatch"] * rows["control_depth"]).round().to_list() == rows[
        "C.count.ctrl"
    ].to_list()
    assert sites.filter("called")["position", "context"].rows() == [(35603333, "GUUCG")]


def test_the_papers_test_is_a_binomial_tail_at_the_larger_rate(data):
    sites = analyse("psi-detect", **ecoli_pair(data), method="psinanopore").table("sites")
    tested = sites.filter(pl.col("excess") > 0)
    expected = binom.sf(tested["c_reads"] - 1, tested["depth"], tested["expected"])
    assert tested["p_value"].to_list() == pytest.approx(expected)
    assert sites.filter(pl.col("expected") < pl.col("control_mismatch")).is_empty()
    assert {2457, 2504, 2580, 2605} <= set(sites.filter("called")["position"])


def test_ecoli_sites_are_found_with_few_others(data):
    found, known = (
        called(analyse("psi-detect", **ecoli_pair(data))),
        psi_positions(data / "psi/ecoli/known_modified_u.tsv"),
    )
    assert len(found & known) == 7 and len(found - known) <= 6


def test_yeast_sites_are_found_without_a_control(data, tmp_path):
    found = called(analyse("psi-detect", **yeast_pileups_as_reads(data, tmp_path)))
    assert len(found & psi_positions(data / "psi/yeast/known_modifications.tsv")) >= 43
    assert len(found) <= 90


def test_a_variant_is_told_by_the_control_or_a_list_and_strands_stay_apart(tmp_path):
    rng = np.random.default_rng(0)
    contigs = {"c": random_sequence(rng, 600)}
    psi, variant, listed = (contigs["c"].index("T", start) for start in (100, 200, 300))

    def bam(name, count, positions):
        changed = dict.fromkeys(positions, "C")
        reads = [
            simulate_read(rng, str(n), "c", contigs["c"], [(0, 600)], n % 2 == 1, changed)
            for n in range(count)
        ]
        return write_bam(tmp_path / name, contigs, reads)

    (tmp_path / "snps.bed").write_text(f"c\t{listed}\t{listed + 1}\n")
    (tmp_path / "genes.gtf").write_text('c\tx\texon\t1\t600\t.\t+\t.\tgene_id "g"; transcript_id "t";\n')
    inputs = {
        "alignments": bam("a.bam", 80, [psi, variant, listed]),
        "reference": write_fasta(tmp_path / "c.fa", contigs),
    }
    lists = {"exclude": tmp_path / "snps.bed", "annotation": tmp_path / "genes.gtf"}
    sites = analyse("psi-detect", **inputs, **lists, control=bam("b.bam", 8, [variant])).table("sites")
    assert sites.filter("called")["position", "strand", "gene_id"].rows() == [(psi + 1, "+", "g")]
    assert sites.filter(position=listed + 1)["filter"].item() == "snps.bed"
    assert sites["depth"].max() == 40
    with pytest.raises(InputError, match="min_mapping_quality"):
        analyse("psi-detect", **inputs, min_mapping_quality=61)
