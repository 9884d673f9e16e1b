"""The `editing` kind through `epipore run`, on simulated genes with known levels and on real reads."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from benchmarks.editing_accuracy import beside_truth, figures
from epipore.local import run_locally
from models.editing import stages
from models.editing.kind import EDITING
from models.formats.detect import InputFile
from models.request import build_request
from models.simulate.editing import Gene, edited_reads, example
from models.simulate.reads import random_sequence, write_bam, write_fasta
from tests.in_process import analyse
from tests.needs import program

PLUS, MINUS = Gene("chr1", [(100, 400), (700, 1000)]), Gene("chr1", [(1200, 1800)], reverse=True)


def at(sites, position, **filters):
    return sites.filter(position=position + 1, **filters).row(0, named=True)


@pytest.fixture(scope="module")
def study(tmp_path_factory, run):
    """Two conditions with two replicates each. The control has the SNP, and covers only the plus gene."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(7)
    contigs = {"chr1": random_sequence(rng, 2000)}
    steady, induced, snp, listed, unedited = PLUS.cytosines(contigs)[10::25][:5]
    uncontrolled = MINUS.cytosines(contigs)[40]

    def write(name, plus_levels, minus_depth):
        reads = edited_reads(rng, contigs, PLUS, 150, plus_levels, name)
        reads += edited_reads(rng, contigs, MINUS, minus_depth, {uncontrolled: 0.4}, name)
        return write_bam(folder / f"{name}.bam", contigs, reads).name

    rows = ["sample,condition,role,alignments", f"ko,,control,{write('ko', {snp: 0.5}, 0)}"]
    for name, level in {"rest1": 0, "rest2": 0, "active1": 0.5, "active2": 0.45}.items():
        bam = write(name, {steady: 0.3, induced: level, snp: 0.5, listed: 0.6}, 100)
        rows.append(f"{name},{name[:-1]},sample,{bam}")
    (folder / "sheet.csv").write_text("\n".join(rows))
    (folder / "known.bed").write_text(f"chr1\t{listed}\t{listed + 1}\n")
    (folder / "genes.gtf").write_text(
        'chr1\tx\texon\t101\t1000\t.\t+\t.\tgene_id "g1"; transcript_id "t1";\n'
    )
    (folder / "truth.tsv").write_text(f"chrom\tposition\nchr1\t{steady + 1}\nchr1\t{uncontrolled + 1}\n")
    fasta = write_fasta(folder / "genome.fa", contigs)
    files = {"samples": "sheet.csv", "exclude": "known.bed", "annotation": "genes.gtf", "truth": "truth.tsv"}
    result = run("editing", reference=fasta, **{role: folder / name for role, name in files.items()})
    places = {"steady": steady, "induced": induced, "snp": snp, "listed": listed, "unedited": unedited}
    return SimpleNamespace(
        result=result, sites=result.table("sites"), folder=folder, fasta=fasta, contigs=contigs,
        uncontrolled=uncontrolled, **places,
    )  # fmt: skip


def test_the_planted_sites_are_called_on_both_strands_and_no_others(study):
    called = study.sites.filter("called")
    always = {(study.steady + 1, "+"), (study.uncontrolled + 1, "-")}
    for sample in ("rest1", "rest2", "active1", "active2"):
        induced = {(study.induced + 1, "+")} if sample.startswith("active") else set()
        assert set(called.filter(sample=sample).select("position", "strand").rows()) == always | induced
        for position, level in ((study.steady, 0.3), (study.uncontrolled, 0.4), (study.unedited, 0)):
            site = at(study.sites, position, sample=sample)
            assert site["low"] <= level <= site["high"] < level + 0.2
    covered = [*PLUS.cytosines(study.contigs), *MINUS.cytosines(study.contigs)]
    assert study.sites.filter(sample="rest1")["position"].to_list() == [at + 1 for at in covered]
    assert set(study.sites["context"].str.slice(2, 1)) == {"C"}


def test_a_filtered_site_keeps_its_row_and_its_reason(study):
    def outcome(position):
        site = at(study.sites, position, sample="rest1")
        return site["called"], site["filter"], site["control_status"]

    assert outcome(study.steady) == (True, None, "unedited")
    assert outcome(study.uncontrolled) == (True, None, "no_coverage")
    assert outcome(study.snp) == (False, "edited_in_control", "edited")
    assert outcome(study.listed) == (False, "known.bed", "unedited")
    assert at(study.sites, study.snp)["control_level"] == pytest.approx(0.5, abs=0.1)


def test_conditions_differ_only_at_the_induced_site(study):
    differences = study.result.table("differences")
    assert differences.filter(pl.col("fdr") < 0.05)["position"].to_list() == [study.induced + 1]
    induced = at(differences, study.induced)
    assert (induced["baseline"], induced["condition"], induced["gene_id"]) == ("rest", "active", "g1")
    assert induced["low"] < 0.475 < induced["high"]
    for sample, support in (("rest1", 0), ("active2", 2)):
        site = at(study.sites, study.induced, sample=sample)
        assert (site["replicates_covered"], site["replicates_called"]) == (2, support)


def test_reads_cover_each_called_site_once_and_add_up_to_its_level(study):
    reads = study.result.table("reads")
    assert not reads.select("read_id", "position").is_duplicated().any()
    by_site = reads.group_by("sample", "position", "strand").agg(
        mean=pl.col("probability").mean(),
        bases=(pl.col("base") != "deletion").sum(),
        us=(pl.col("base") == "U").sum(),
    )
    joined = study.sites.filter("called").join(by_site, ["sample", "position", "strand"])
    assert len(joined) == len(by_site) == study.sites["called"].sum()
    assert (joined["bases"] == joined["depth"]).all() and (joined["us"] == joined["u_reads"]).all()
    assert (joined["mean"] - joined["level"]).abs().max() < 0.03


def test_summary_files_and_figures(study):
    summary, folder = study.result.summary, study.result.folder
    assert summary["called_sites"] == 3 and summary["truth"]
    assert summary["samples"]["rest1"]["reads"]["used"] == 250
    spectrum = summary["controls"]["ko"]["substitution_spectrum"]
    assert len(spectrum) == 12 and spectrum["C>U"]["rate"] > 3 * spectrum["C>A"]["rate"]
    checked = [program("bcftools"), "norm", "--check-ref", "e", "-f", study.fasta, folder / "sites.vcf"]
    lines = subprocess.run(checked, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split("\t")[3:5] for line in lines if line[0] != "#"] == [["C", "T"], ["C", "T"], ["G", "A"]]
    drawn = json.loads((folder / "figures.json").read_text())
    assert len(drawn) >= 4 and all("data" in figure for figure in drawn)


def test_a_sample_gives_the_same_rows_alone_as_in_a_sheet(study, run):
    files = {"alignments": study.folder / "active1.bam", "control": study.folder / "ko.bam"}
    alone = run("editing", reference=study.fasta, reads="none", threads=2, **files)
    columns = ["position", "depth", "level", "low", "high", "probability", "control_status"]
    assert alone.table("sites")[columns].equals(study.sites.filter(sample="active1")[columns])
    assert alone.table("reads").is_empty()


@pytest.mark.parametrize("method", ["mixture", "iforest_plus"])
def test_results_do_not_depend_on_shards_even_where_a_sample_has_no_reads(
    study, tmp_path, monkeypatch, method
):
    sheet = tmp_path / "sheet.csv"
    rows = [("a", "sample", "active1"), ("b", "sample", "ko"), ("c", "control", "ko")]
    sheet.write_text(
        "sample,role,alignments\n" + "".join(f"{n},{r},{study.folder / b}.bam\n" for n, r, b in rows)
    )
    inputs = {"samples": [InputFile.from_path(sheet)], "reference": [InputFile.from_path(study.fasta)]}
    params = EDITING.parameters(method=method, reads="candidates")
    request = build_request(EDITING, inputs, params, lambda cell: InputFile.from_path(Path(cell)))
    run_locally(request, tmp_path / "whole", 1, "cpu", "tsv")
    monkeypatch.setattr("models.formats.one_pass._BASES_PER_SHARD", 120_000)
    monkeypatch.setattr(stages, "_SITES_PER_SHARD", 1000)
    run_locally(request, tmp_path / "pieces", 1, "cpu", "tsv")
    for name in ("sites.tsv", "reads.tsv", "sites.vcf", "summary.json"):
        whole, pieces = ((tmp_path / run / name).read_text().splitlines() for run in ("whole", "pieces"))
        assert sorted(whole) == sorted(pieces)
        assert name != "sites.tsv" or whole != pieces  # the rows' order shows that there were several shards


@pytest.mark.parametrize("method", ["iforest", "iforest_plus"])
def test_the_papers_forests_count_the_calls_that_they_judge_real(study, run, method):
    files = {"alignments": study.folder / "active1.bam", "reference": study.fasta}
    if method == "iforest":
        files["control"] = study.folder / "ko.bam"
    result = run("editing", method=method, **files)
    site = at(result.table("sites"), study.induced)
    reads = result.table("reads").filter(position=study.induced + 1)
    assert site["called"] and site["probability"] is None and 0.05 < site["level"] < 0.5
    assert reads["probability"].sum() == pytest.approx(site["level"] * site["depth"], abs=1e-3)
    assert set(reads.filter(probability=1)["base"]) == {"U"}


@pytest.mark.parametrize(
    ("method", "span", "depth"),
    [("mixture", 300, 2), ("mixture", 20, 40), ("iforest", 300, 2)],
)
def test_a_control_too_shallow_to_learn_from_still_tells_what_it_can(study, tmp_path, method, span, depth):
    start = max(100, study.snp - span)
    gene, rng = Gene("chr1", [(start, study.snp + span)]), np.random.default_rng(1)
    reads = edited_reads(rng, study.contigs, gene, depth, {study.snp: 0.5}, "ko")
    control = write_bam(tmp_path / "ko.bam", study.contigs, reads)
    files = {"alignments": study.folder / "active1.bam", "control": control, "reference": study.fasta}
    result = analyse("editing", method=method, **files)
    far, snp = (at(result.table("sites"), place) for place in (study.uncontrolled, study.snp))
    assert (far["called"], far["control_status"]) == (True, "no_coverage")
    assert snp["control_status"] == ("edited" if depth > 10 else "no_coverage")
    assert "ko is too shallow" in result.summary["quality"]["active1"]["warnings"][0]


def test_the_demo_example_finds_its_truth(tmp_path, run):
    made = example(tmp_path)
    result = run("editing", **made.inputs)
    rows = pl.DataFrame(made.truth).join(result.table("sites"), made.keys)
    assert rows["called"].to_list() == (rows["true_level"] > 0).to_list()
    assert rows.select(pl.col("true_level").is_between("low", "high").all()).item()
    assert result.summary["called_sites"] == 5
    assert all("data" in figure for figure in json.loads((result.folder / "figures.json").read_text()))


@pytest.mark.parametrize(
    ("length", "depth", "options", "message"),
    [
        (300, 3, {}, "usable U calls at a reference T"),
        (50, 200, {}, "give reads over a longer region"),
        (1500, 5, {}, "No reference C has 10 reads"),
        (300, 30, {"min_depth": 50}, "No reference C has 50 reads"),
        (300, 3, {"method": "iforest_plus"}, "false U calls that a forest can learn from"),
        (300, 30, {"min_mapping_quality": 61}, "min_mapping_quality"),
    ],
)
def test_too_little_to_learn_from_is_refused(tmp_path, refusal, length, depth, options, message):
    rng = np.random.default_rng(0)
    contigs = {"a": random_sequence(rng, length)}
    bam = write_bam(
        tmp_path / "few.bam", contigs, edited_reads(rng, contigs, Gene("a", [(0, length)]), depth, {})
    )
    said = refusal("editing", alignments=bam, reference=write_fasta(tmp_path / "a.fa", contigs), **options)
    assert message in said and "few" in said


@pytest.mark.parametrize("error_rate", [0, 0.08])
def test_one_deep_amplicon_gets_a_sound_answer(tmp_path, run, error_rate):
    rng = np.random.default_rng(3)
    contigs, gene = {"a": random_sequence(rng, 200)}, Gene("a", [(0, 200)])
    levels = dict(zip(gene.cytosines(contigs)[5::15], (0.1, 0.5, 1.0), strict=False))
    bam = write_bam(
        tmp_path / "a.bam", contigs, edited_reads(rng, contigs, gene, 3000, levels, error_rate=error_rate)
    )
    sites = run("editing", alignments=bam, reference=write_fasta(tmp_path / "a.fa", contigs)).table("sites")
    assert sites.filter("called")["position"].to_list() == [position + 1 for position in levels]
    for position, level in levels.items():
        site = at(sites, position)
        assert site["low"] <= level <= site["high"] and site["level"] == pytest.approx(level, rel=0.1)


def test_real_reads_with_constructed_sites(data, run):
    bam = data / "editing/bench/curlcake_guppy3/fold0.bam"
    result = run("editing", alignments=bam, reference=bam.with_suffix(".fa"))
    found = figures(beside_truth(bam, result.table("sites")))
    # One fold has 30 such sites, so these bounds are looser than the benchmark's.
    assert found["average precision"] > 0.85 and found["precision"] > 0.9 and found["recall"] > 0.7
    assert found["estimated ÷ true level"] == pytest.approx(1, abs=0.1)
    assert found["sites above 50% called"] > 0.9 and found["interval coverage, hosts"] > 0.85

    carriers = pl.read_csv(
        bam.with_suffix(".edited_reads.tsv.gz"), separator="\t", new_columns=["chrom", "position", "read_id"]
    )
    reads = result.table("reads").join(carriers.with_columns(edited=True), carriers.columns, "left")
    edited, probability = reads["edited"].fill_null(False), reads["probability"]
    assert ((probability - edited) ** 2).mean() < 0.5 * ((reads["base"] == "U") != edited).mean()
    assert edited.filter(probability > 0.9).mean() > 0.97 and edited.filter(probability < 0.1).mean() < 0.05


@pytest.mark.parametrize(
    ("name", "fasta", "most_calls"),
    [("curlcake_guppy3", "curlcake", 0), ("human_a549_chr9", "human_chr9_1mb", 3)],
)
def test_real_reads_without_editing_give_sites_and_candidate_reads(data, run, name, fasta, most_calls):
    folder = data / "editing/reads"
    result = run(
        "editing", alignments=folder / f"{name}.bam", reference=folder / f"{fasta}.fa", reads="candidates"
    )
    sites, reads = result.table("sites"), result.table("reads")
    assert len(sites) > 900 and sites["called"].sum() <= most_calls
    assert (reads["base"] == "U").sum() == sites["u_reads"].sum() > 0
    assert result.summary["samples"][name]["reads"]["used"] == result.summary["records"][name]["primary"]


def test_a_mirrored_genome_gives_mirrored_results(data, run):
    folder = data / "editing/reads"
    plus, minus = (
        run("editing", alignments=folder / f"{bam}.bam", reference=folder / f"{fasta}.fa").table("sites")
        for bam, fasta in (("adeno_wt", "adeno"), ("adeno_wt_minus", "adeno_revcomp"))
    )
    length = len("".join((folder / "adeno.fa").read_text().splitlines()[1:]))
    pairs = plus.join(minus.with_columns(position=length + 1 - pl.col("position")), "position")
    assert len(pairs) > 0.98 * len(plus) and (pairs["strand"] != pairs["strand_right"]).all()
    assert (pairs["context"] == pairs["context_right"]).all() and (
        pairs["called"] == pairs["called_right"]
    ).all()
    assert (pairs["level"] - pairs["level_right"]).abs().mean() < 0.003
