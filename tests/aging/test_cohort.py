from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import hypergeom

from benchmarks.enrichment_reference import golden
from models.aging import trends
from models.formats.folding import folding_available, folding_energy
from models.simulate.enrichment import SYNTHETIC, simulate_assay
from models.simulate.reads import random_sequence, write_fasta
from tests.enrichment.in_process import analyse, drawn_figures, refuse
from tests.needs import absent

OPTIONS = {"synthetic": list(SYNTHETIC)}


@pytest.fixture(scope="module")
def assay():
    return simulate_assay(donors=24, genes=100)


@pytest.fixture(scope="module")
def cohort(assay, run, tmp_path_factory):
    return run("cohort", **assay.write(tmp_path_factory.mktemp("assay")), **OPTIONS)


def test_trends_are_rs(data):
    table, donors = golden(data, "pbmc62", "cohort_nad_levels"), golden(data, "pbmc62", "cohort_donors")
    levels, ages = table[donors["donor"].to_list()].to_numpy().T, donors["age"].to_numpy().astype(float)
    np.testing.assert_allclose(trends.jensen_shannon(levels), donors["jsd_nad"], rtol=1e-7)
    ours = trends.age_associations("level", table["gene"].to_list(), levels, ages)
    theirs = golden(data, "pbmc62", "cohort_age_correlation").filter(layer="nad")
    np.testing.assert_allclose(ours["rho", "p_value", "fdr"], theirs["rho", "p", "fdr"], rtol=1e-6)

    scores = trends.z_scores(levels)
    labels = trends.cluster(scores.T, "complete", 2)
    np.testing.assert_array_equal(labels, golden(data, "pbmc62", "cohort_clusters")["cluster"])
    curve = trends.trajectory(ages, scores[:, labels == 1].mean(1))
    theirs = golden(data, "pbmc62", "cohort_trajectories").filter(cluster=1)
    np.testing.assert_allclose(curve["fit"], theirs["fit"], atol=1e-7)
    np.testing.assert_allclose(curve["standard_error"], theirs["se"], rtol=0.02)


def test_genes_that_follow_age_are_found(cohort):
    associated = cohort.table("associations").filter(pl.col("fdr") < 0.001)
    assert associated.filter(layer="level")["gene"].to_list() == [f"gene{n:05}" for n in range(10)]
    assert associated.filter(layer="expression")["gene"].to_list() == [f"gene{n:05}" for n in range(10, 20)]
    assert cohort.table("genes")["cluster"].to_list() == [1, 2] * 5 + [None] * 90
    assert drawn_figures(cohort) == 3
    rising = cohort.table("trajectories").filter(layer="level", cluster=1)
    assert rising["high"][0] < -0.5 and rising["low"][-1] > 0.5
    assert cohort.summary["age_confounded_with_batch"] is False


def test_the_normalization_sees_neither_age_nor_groups(assay, cohort, tmp_path):
    reversed_ages = assay.sheet.with_columns(pl.col("age").reverse(), condition=pl.col("batch"))
    other = analyse("cohort", tmp_path, **replace(assay, sheet=reversed_ages).write(tmp_path), **OPTIONS)
    assert other.table("levels").equals(cohort.table("levels"))
    assert "age groups" in refuse("cohort", tmp_path, **assay.write(tmp_path), procedure="DESeq_RUVs_k1")


def test_ruv_keeps_each_genes_abundance(assay, tmp_path):
    plain, adjusted = (
        analyse("cohort", tmp_path, **assay.write(tmp_path), **OPTIONS, procedure=name).table("levels")
        for name in ("DESeq", "DESeq_RUVse_k2")
    )
    plain, adjusted = (
        table.group_by("gene").agg(pl.mean("expression"), sd=pl.std("expression")).sort("gene")
        for table in (plain, adjusted)
    )
    np.testing.assert_allclose(adjusted["expression"], plain["expression"], atol=0.05)
    assert adjusted["sd"].mean() < plain["sd"].mean()


def test_age_that_follows_batch_is_flagged(assay, tmp_path):
    confounded = replace(assay, sheet=assay.sheet.with_columns(batch="condition"))
    summary = analyse("cohort", tmp_path, **confounded.write(tmp_path), **OPTIONS).summary
    assert summary["age_confounded_with_batch"] is True
    assert summary["quality"]["d000"]["verdict"] == "warn"


def test_calls_are_characterized(assay, tmp_path):
    if not folding_available():
        absent("ViennaRNA")
    genome, lines = random_sequence(np.random.default_rng(0), 30_000), []
    for n in range(30):
        for transcript, exons in (
            ("long", [(0, 60), (100, 400)]),
            ("short", [(80, 120), (150, 160), (200, 210)]),
        ):
            lines += [
                f"1\tx\texon\t{1000 * n + start + 1}\t{1000 * n + end}\t.\t{'+-'[n % 2]}\t.\t"
                f'gene_id "gene{n:05}"; transcript_id "{transcript}{n}"; '
                f'gene_name "Name{n}"; gene_type "lncRNA";\n'
                for start, end in exons
            ]
    files = {role: tmp_path / role for role in ("annotation", "reference", "pathways")}
    files["annotation"].write_text("".join(lines))
    files["pathways"].write_text(
        "capped\tna\tNAME0\tgene00001\tName1\tname2\tName25\tabsent\nother\t\tName20\tName21\n"
    )
    write_fasta(files["reference"], {"chr1": genome})
    outcome = analyse("cohort", tmp_path, **assay.write(tmp_path), **files, **OPTIONS)

    genes = outcome.table("genes")
    assert genes["biotype", "chromosome", "length", "introns"].row(0) == ("lncRNA", "1", 380, 1)
    minus = genome[1300:1400].translate(str.maketrans("ACGT", "TGCA"))[::-1]
    assert genes["folding_energy"][:2].to_list() == [
        folding_energy(genome[:60] + genome[100:140]),
        folding_energy(minus),
    ]
    assert outcome.summary["folding_energy"]["p_value"] > 0.01
    assert outcome.table("composition").row(0) == ("biotype", "lncRNA", 30, 10)
    assert outcome.table("quintiles").filter(property="length")["genes"].to_list() == [2] * 5
    top = outcome.table("pathways")["gene_set", "pathway", "genes", "overlap", "p_value"].row(0)
    assert top == ("called", "capped", 4, 3, pytest.approx(hypergeom.sf(2, 100, 4, 10)))


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda sheet: sheet.drop("age"), "gives no age for d000"),
        (lambda sheet: sheet[1:], "no partner to d000_enrich"),
        (lambda sheet: sheet.with_columns(age=pl.int_range(pl.len())), "gives d000 two ages"),
        (lambda sheet: sheet.with_columns(age="condition"), "row 2: the age 'Young' is not a number; row 3"),
    ],
)
def test_bad_sheets_get_a_sentence(assay, tmp_path, spoil, expected):
    assert expected in refuse("cohort", tmp_path, **replace(assay, sheet=spoil(assay.sheet)).write(tmp_path))
