"""Simulated reads on a genome, whose names give their true isoform."""

import numpy as np
import polars as pl
import pytest

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.genes import read_exons
from models.formats.inputs import Inputs
from models.simulate.isoforms import Isoform, simulate_genes, simulate_isoform_reads, write_gtf, write_inputs
from models.simulate.reads import write_bam
from tests.in_process import analyse, figure_titles

GENOME, ISOFORMS = simulate_genes(np.random.default_rng(1), 4)
DEPTH = 70


def of_forms(*forms):
    return [each for each in ISOFORMS.values() if each.name.endswith(forms)]


def reads_of(isoforms, seed=0, depth=DEPTH, **faults):
    return simulate_isoform_reads(
        np.random.default_rng(seed), GENOME, dict.fromkeys(isoforms, depth), **faults
    )


def true_names(result, folder):
    """Each reported isoform's simulated twin, with the same introns, strand and poly(A) site."""
    (folder / "found.gtf").write_bytes(result.files["isoforms.gtf"])
    names = {}
    for (name, strand), exons in read_exons(InputFile.from_path(folder / "found.gtf")).group_by(
        "transcript_id", "strand"
    ):
        sites = exons.sort("start").select("start", "end").to_numpy().ravel()
        names[name] = None
        for each in ISOFORMS.values():
            own, end = np.ravel(each.exons), -(strand == "+")
            if (
                each.strand == strand
                and np.array_equal(own[1:-1], sites[1:-1])
                and abs(own[end] - sites[end]) < 15
            ):
                names[name] = each.name
    return names


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return write_inputs(
        tmp_path_factory.mktemp("all"), GENOME, reads_of(ISOFORMS.values()), list(ISOFORMS.values())
    )


def test_reads_keep_their_compatible_set(run, everything):
    result = run("isoforms", **everything)
    isoforms, reads = result.table("isoforms"), result.table("reads")
    assert sorted(isoforms["isoform_id"]) == sorted(ISOFORMS)
    assert set(isoforms["origin"]) == {"known"}
    assert isoforms["reads"].to_numpy() == pytest.approx(DEPTH, abs=15)
    sets = reads.group_by("read_id").agg("isoform_id", pl.col("assignment").first())
    truth, held = pl.col("read_id").str.split("/").list.first(), pl.col("isoform_id")
    assert len(sets) == DEPTH * len(ISOFORMS)
    assert sets.select(held.list.contains(truth)).to_series().mean() > 0.99
    assert sets.select((held.list.len() > 1) == (pl.col("assignment") == "ambiguous")).to_series().all()
    # Only the 5' end tells `full` from `skipped`, but any read's 3' end tells `short` from both.
    assert 0.2 < (sets.filter(truth.str.ends_with("full"))["assignment"] == "ambiguous").mean() < 0.5
    assert (sets.filter(truth.str.ends_with("short"))["assignment"] == "unique").all()
    assert figure_titles(result) == ["Assignments", "Isoforms"]


@pytest.mark.parametrize("known", [(), ("full",), ("short", "skipped")])
def test_novel_splice_forms_and_polya_sites_are_found_exactly(everything, tmp_path, known):
    inputs = {
        **everything,
        "annotation": [write_gtf(tmp_path / "known.gtf", of_forms(*known))] if known else [],
    }
    result = analyse("isoforms", **inputs)
    assert sorted(true_names(result, tmp_path).values(), key=str) == sorted(ISOFORMS)
    isoforms = result.table("isoforms")
    assert isoforms["gene_id"].n_unique() == 4
    assert isoforms["origin"].str.starts_with("known").sum() == 4 * len(known)


@pytest.mark.parametrize(
    ("seed", "annotated", "stranded"), [(0, True, True), (1, False, True), (2, False, False)]
)
def test_truncation_creates_no_isoform(tmp_path, seed, annotated, stranded):
    full = of_forms("full")
    reads = reads_of(full, seed, 200, truncated_share=0.97, broken_share=0.3, stranded=stranded)
    result = analyse("isoforms", **write_inputs(tmp_path, GENOME, reads, full if annotated else ()))
    assert sorted(true_names(result, tmp_path).values(), key=str) == [each.name for each in full]
    assert result.summary["samples"]["reads"]["stranded"] == stranded
    assert (result.table("reads")["assignment"] == "unique").mean() > 0.97


def test_full_length_only_sets_truncated_reads_aside(everything):
    reads = analyse("isoforms", **everything, full_length_only=True).table("reads")
    assert reads["read_id"].n_unique() == len(reads) == DEPTH * len(ISOFORMS)
    kept = reads.filter(assignment="unique")
    assert 0.45 < len(kept) / len(reads) < 0.6
    assert (kept["read_id"].str.split("/").list.first() == kept["isoform_id"]).all()
    assert reads.filter(reason="truncated")["gene_id"].null_count() > 0.4 * len(reads)


def test_short_reads_keep_a_nearby_splice_site_apart(tmp_path):
    known = ISOFORMS["gene0-full"]
    first, (start, end), *rest = known.exons
    shifted = Isoform("shifted", "gene0", "+", (first, (start + 6, end), *rest))
    reads = reads_of([known, shifted], depth=20, truncated_share=0, wobble_share=0)
    inputs = write_inputs(tmp_path, GENOME, reads, [known])
    assert analyse("isoforms", **inputs).table("isoforms")["reads"].to_list() == [40]
    junctions = tmp_path / "SJ.out.tab"
    junctions.write_text(f"chr1\t{first[1] + 1}\t{start + 6}\t1\t1\t0\t25\t0\t40\n")
    found = analyse("isoforms", **inputs, junctions=junctions).table("isoforms").sort("origin")
    assert found.select("origin", "reads").rows() == [("known", 20), ("novel_splicing", 20)]
    assert found["length"].diff()[1] == pytest.approx(-6, abs=12)
    junctions.write_text("chr1\t5\t90\n")
    with pytest.raises(InputError, match="STAR's SJ"):
        analyse("isoforms", **inputs, junctions=junctions)


def test_an_annotated_end_that_no_read_has_is_revised(tmp_path):
    inputs = write_inputs(tmp_path, GENOME, reads_of(of_forms("short"), depth=20), of_forms("full"))
    result = analyse("isoforms", **inputs)
    assert true_names(result, tmp_path) == {f"gene{n}-full": f"gene{n}-short" for n in range(4)}
    assert set(result.table("isoforms")["origin"]) == {"known_revised"}
    as_cdna = analyse("isoforms", **inputs, library="stranded_cdna")
    assert set(as_cdna.table("isoforms")["origin"]) == {"known"}


@pytest.mark.parametrize("annotated", ["short", "long", "neither"])
@pytest.mark.parametrize("introns", [(), ((700, 900),)])
def test_direct_rna_that_differs_only_in_its_polya_site_stays_apart(tmp_path, annotated, introns):
    rng, forms, reads = np.random.default_rng(0), [], {}
    for number, (distance, depths) in enumerate([(70, (40, 40)), (200, (60, 12)), (700, (12, 60))]):
        for name, end, depth in zip(("short", "long"), (1300, 1300 + distance), depths, strict=True):
            exons = np.array([500, *np.ravel(introns), end], int).reshape(-1, 2) + 6000 * number
            forms.append(Isoform(f"{number}-{name}", f"gene{number}", "+", tuple(map(tuple, exons.tolist()))))
            reads[forms[-1]] = depth
    known = [each for each in forms if each.name.endswith(annotated)]
    inputs = write_inputs(tmp_path, GENOME, simulate_isoform_reads(rng, GENOME, reads, wobble_share=0), known)
    found = analyse("isoforms", **inputs, aligned_to="genome").table("isoforms").sort("end_position")
    assert found["end_position"].to_list() == pytest.approx([each.exons[-1][1] for each in forms], abs=15)
    assert found["unique_reads"].to_list() == pytest.approx(list(reads.values()), rel=0.2)


def test_priming_in_a_run_of_a_is_no_polya_site(tmp_path):
    full, short = ISOFORMS["gene0-full"], ISOFORMS["gene0-short"]
    site = short.exons[-1][1]
    genome = GENOME[: site - 5] + "A" * 25 + GENOME[site + 20 :]
    reads = simulate_isoform_reads(np.random.default_rng(0), genome, {full: 30, short: 30})
    assert analyse("isoforms", **write_inputs(tmp_path, genome, reads, [full])).table("isoforms")[
        "reads"
    ].to_list() == [60]


def test_samples_pool_their_evidence_and_repeated_records_count_once(tmp_path):
    inputs = write_inputs(tmp_path, GENOME, reads_of(of_forms("full"), depth=5), of_forms("full"))
    for seed, name in enumerate("ab"):
        reads = reads_of([ISOFORMS["gene1-skipped"]], seed, 2, truncated_share=0, wobble_share=0)
        write_bam(tmp_path / f"{name}.bam", {"chr1": GENOME}, reads + reads[:1] * seed)
    (tmp_path / "samples.tsv").write_text("sample\talignments\na\ta.bam\nb\tb.bam\nc\treads.bam\n")
    result = analyse("isoforms", **{**inputs, "alignments": []}, samples=tmp_path / "samples.tsv")
    novel = result.table("counts").filter(
        pl.col("isoform_id").str.contains("novel"), pl.col("unique_reads") > 0
    )
    assert novel.select("sample", "gene_id", "unique_reads").rows() == [("a", "gene1", 2), ("b", "gene1", 2)]
    assert result.summary["samples"]["b"]["reads"] == {"unique": 2, "repeated": 1}


def test_shards_do_not_change_the_result(everything, monkeypatch):
    inputs = {**everything, "annotation": []}
    whole = analyse("isoforms", **inputs)
    usual = Inputs.region_shards
    monkeypatch.setattr(Inputs, "region_shards", lambda self, **_: usual(self, bases_per_shard=50_000))
    parted = analyse("isoforms", **inputs)
    assert all(whole.table(name).equals(parted.table(name)) for name in whole.tables)


def test_refusals_name_the_cause(refusal, everything, tmp_path):
    assert "needs the input 'reference'" in refusal("isoforms", alignments=everything["alignments"])
    other = tmp_path / "other.gtf"
    other.write_text(everything["annotation"].read_text().replace("chr1", "scaffold7"))
    with pytest.raises(InputError, match=r"No contig of other\.gtf"):
        analyse("isoforms", **{**everything, "annotation": other})
    with pytest.raises(InputError, match="No read fits an isoform"):
        analyse("isoforms", **{**everything, "annotation": []}, min_reads=1000)
