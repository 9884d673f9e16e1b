"""Against the R package enONE, on three real count sets."""

import numpy as np
import polars as pl
import pytest

from benchmarks.enrichment_reference import SETTINGS, call_jaccard, golden, metric_error, options, set_overlap
from tests.enrichment.in_process import analyse


@pytest.fixture(scope="module")
def outcomes(run, data):
    return {name: run("enrichment", **options(data, name), null_splits=0) for name in SETTINGS}


def joined(ours, theirs, *keys):
    both = theirs.join(ours, on=keys, suffix="_ours")
    assert len(both) == len(theirs)
    return both


@pytest.mark.parametrize("name", SETTINGS)
def test_ranking_and_calls(data, outcomes, name):
    outcome, metrics = outcomes[name], golden(data, name, "metrics")
    procedures, winner = outcome.table("procedures"), metrics["procedure"][0]
    assert set_overlap(data, name, outcome.table("genes")) >= 0.97
    assert metric_error(data, name, procedures) < 1e-8
    assert set(procedures["procedure"]) == set(metrics["procedure"])
    assert procedures["procedure", "score", "selected"].row(0) == (
        winner,
        pytest.approx(metrics["SCORE"][0]),
        True,
    )
    assert call_jaccard(data, name, winner, outcome.table("calls")) >= 0.99


@pytest.mark.parametrize("name", SETTINGS)
def test_filter_normalized_counts_and_outliers(data, outcomes, name):
    outcome = outcomes[name]
    genes = joined(outcome.table("genes"), golden(data, name, "filter"), "gene").filter(
        pl.col("block") != "synthetic"
    )
    rule = "filter_by_expr" if name == "pbmc62" else "filter_low_expr"
    assert ((genes["status"] == "kept") == (genes[rule] == 1)).all()

    top = golden(data, name, "normalized_top").unpivot(index="gene", variable_name="library")
    counts = joined(outcome.table("normalized"), top, "gene", "library")
    np.testing.assert_allclose(counts["count"], counts["value"], rtol=1e-7)

    libraries = joined(outcome.table("libraries"), golden(data, name, "outlier_pc1"), "library")
    assert abs(np.corrcoef(libraries["pc1"], libraries["pc1_ours"])[0, 1]) > 0.999
    flagged = golden(data, name, "outlier_test").filter("outlier")["library"].to_list()
    assert outcome.summary["outlier_libraries"] == flagged


def test_synthetic_levels(data, outcomes):
    theirs = (
        golden(data, "liver12", "synthetic_enrichment").filter(procedure="DESeq_RUVs_k3").drop("procedure")
    )
    theirs = theirs.unpivot(index="gene").with_columns(donor=pl.col("variable").str.head(2))
    levels = joined(outcomes["liver12"].table("synthetic"), theirs, "gene", "donor")
    np.testing.assert_allclose(levels["level"], levels["value"], atol=0.005)


def test_diagnostics_and_sweep(data, outcomes):
    theirs = golden(data, "pbmc62", "diagnostics").filter(pl.col("procedure") != "DESeq_RUVg_k4")
    both = joined(outcomes["pbmc62"].table("diagnostics").filter(block="sample"), theirs, "procedure", "pcs")
    for column in theirs.columns[2:]:
        np.testing.assert_allclose(both[f"{column}_ours"], both[column], rtol=2e-3, atol=1e-3, err_msg=column)
    sweep = outcomes["pbmc62"].table("anchor_sweep")
    assert sweep["anchor_genes"].to_list() == [100, 500, 1000, 1153]
    assert sweep["anchor_assay_r2"][0] < 0.1 < sweep["anchor_assay_r2"][-1]


def test_null_splits_pass_over_an_inflated_winner(data, tmp_path):
    procedures = analyse("enrichment", tmp_path, **options(data, "pbmc62")).table("procedures")
    [selected] = procedures.filter("selected").to_dicts()
    assert procedures["procedure", "passed_over"].row(0) == ("TMM_RUVs_k5", "its p-values are inflated")
    assert selected["null_rate"] <= 0.06 < procedures["null_rate"][0]


def test_a_named_procedure_with_supplied_sets(data, tmp_path):
    given = options(data, "zebrafish6") | {"anchor_genes": 5, "evaluation_genes": 5}
    sets = data / "enone/zebrafish6/golden/gene_sets.tsv"
    outcome = analyse("enrichment", tmp_path, **given, gene_sets=sets, procedure="uq_ruvg_k1")
    assert outcome.table("procedures").filter("selected")["procedure"].to_list() == ["UQ_RUVg_k1"]
    assert metric_error(data, "zebrafish6", outcome.table("procedures")) < 1e-8
    calls = joined(outcome.table("calls"), golden(data, "zebrafish6", "enrichment_UQ_RUVg_k1"), "gene")
    assert (calls["log2_fold_change"] - calls["logFC"]).abs().quantile(0.95) < 0.01
