from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import ElasticNet

from benchmarks.enrichment_reference import golden
from models.aging.elastic_net import weight_path
from models.simulate.enrichment import SYNTHETIC, simulate_assay
from tests.enrichment.in_process import analyse, drawn_figures, refuse

OPTIONS = {"synthetic": list(SYNTHETIC)}


@pytest.fixture(scope="module")
def assay():
    simulated = simulate_assay(donors=32, genes=200)
    is_validation = pl.col("donor").str.slice(1).cast(int) % 4 == 1
    cohort = pl.when(is_validation).then(pl.lit("Validation")).otherwise(pl.lit("Discovery"))
    return replace(simulated, sheet=simulated.sheet.with_columns(cohort=cohort))


@pytest.fixture(scope="module")
def cohort(assay, tmp_path_factory):
    folder = tmp_path_factory.mktemp("assay")
    outcome = analyse("cohort", folder, **assay.write(folder), **OPTIONS, procedure="DESeq_RUVg_k2")
    return outcome.folder / "cohort.safetensors"


@pytest.fixture(scope="module")
def trained(run, cohort):
    return run("clock-train", cohort=cohort)


def tables(assay, folder, **changes):
    paths = replace(assay, **changes).write(folder)
    return {"features": paths["counts"], "samples": paths["samples"]}


def fibroblasts(data):
    folder = data / "enone/fibroblast133"
    return {"features": folder / "ranks.tsv.gz", "samples": folder / "samples.tsv"}


def test_the_default_reaches_ten_years_on_fibroblasts(data, tmp_path):
    predictions = analyse("clock-train", tmp_path, **fibroblasts(data)).table("predictions")
    assert predictions["age_gap"].abs().median() <= 10
    assert (predictions["baseline_age"] - predictions["age"]).abs().median() == pytest.approx(24, abs=1)


def test_the_papers_model_is_glmnets(data, tmp_path):
    paper = {"selection": "paper", "l1_ratio": 0.1, "penalty": 1.2, "calibrate": False, "folds": 133}
    ours = analyse("clock-train", tmp_path, **fibroblasts(data), **paper).table("predictions")
    theirs = golden(data, "fibroblast133", "clock_loo")
    assert np.abs(ours["predicted_age"] - theirs["selected_inside"]).quantile(0.9) < 0.05
    np.testing.assert_array_equal(ours["baseline_age"], theirs["median_age"])


@pytest.mark.parametrize("l1_ratio", [0.02, 0.5, 1])
def test_the_solver_agrees_with_coordinate_descent(l1_ratio):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 25)) + rng.normal(size=25)
    rows = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)
    ages = 50 + 4 * rows[:5].sum(0) + rng.normal(size=25)
    l1, l2 = 0.3 * l1_ratio, 0.3 * (1 - l1_ratio) / ages.std()
    peer = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-12, max_iter=10**6).fit(rows.T, ages)
    np.testing.assert_allclose(weight_path(rows, ages, l1_ratio, [30, 3, 0.3])[-1], peer.coef_, atol=1e-5)


def test_shuffled_ages_give_no_clock(tmp_path):
    assay, correlations = simulate_assay(donors=30, genes=1000), []
    for seed in range(4):
        ages = np.tile(np.random.default_rng(seed).permutation(assay.sheet["age"][:30]), 2)
        given = tables(assay, tmp_path, sheet=assay.sheet.with_columns(age=ages))
        outcome = analyse("clock-train", tmp_path, **given, selection="paper", folds=5)
        correlations.append(outcome.summary["discovery"]["r"])
    assert np.mean(correlations) < 0.2


def test_validation_donors_teach_nothing(assay, tmp_path):
    is_validation = pl.col("cohort") == "Validation"
    sheets = assay.sheet, assay.sheet.with_columns(age=pl.when(is_validation).then(99).otherwise("age"))
    one, other = (
        analyse("clock-train", tmp_path, **tables(assay, tmp_path, sheet=sheet), folds=3) for sheet in sheets
    )
    assert one.table("predictions")["predicted_age"].equals(other.table("predictions")["predicted_age"])
    assert one.summary["validation"]["donors"] == 8


def test_one_donor_alone_gets_the_same_age(assay, cohort, trained, run, tmp_path):
    expected = trained.table("predictions").filter(cohort="validation")
    assert drawn_figures(trained) == 1
    assert expected["age_gap"].abs().median() < 3
    model, sheet = trained.folder / "model.safetensors", assay.sheet.filter(donor="d013").drop("age")
    deeper = assay.counts.select("gene", pl.col(sheet["sample"].to_list()) * 3).reverse()
    alone = run("clock", model=model, **tables(assay, tmp_path, sheet=sheet, counts=deeper)).table(
        "predictions"
    )
    assert alone["predicted_age"].to_list() == pytest.approx(
        expected.filter(sample="d013")["predicted_age"].to_list()
    )
    together = analyse("clock", tmp_path, model=model, cohort=cohort.parent).table("predictions")
    np.testing.assert_allclose(together["predicted_age"][1::4], expected["predicted_age"])


@pytest.mark.parametrize(
    ("method", "layers"), [("lasso", "level"), ("ridge", "expression"), ("random-forest", "both")]
)
def test_each_method_learns_and_is_saved(cohort, tmp_path, method, layers):
    options = {"method": method, "layers": layers, "folds": 2, "trees": 20, "selection": "paper"}
    outcome = analyse("clock-train", tmp_path, cohort=cohort, **options)
    errors = outcome.summary["validation"]
    assert errors["median_error"] < errors["baseline_median_error"] / 2
    assert set(outcome.table("weights")["layer"]) == (
        {"level", "expression"} if layers == "both" else {layers}
    )
    again = analyse("clock", tmp_path, model=outcome.folder / "model.safetensors", cohort=cohort)
    np.testing.assert_allclose(
        *(each.table("predictions")["predicted_age"][1::4] for each in (outcome, again))
    )


def test_the_age_gap_is_related_to_phenotypes(assay, cohort, trained, tmp_path):
    """The sheet understates some donors' ages, so those look old."""
    understated = np.tile(np.random.default_rng(0).uniform(0, 15, 32), 2)
    sheet = assay.sheet.with_columns(age=pl.col("age") - understated, frailty=understated, note="sample")
    sheet = sheet.with_columns(
        grey=2 * pl.col("age"), smoker=pl.col("frailty").gt(7).replace_strict([True, False], ["Yes", "no"])
    )
    given = {
        "model": trained.folder / "model.safetensors",
        "samples": tables(assay, tmp_path, sheet=sheet)["samples"],
    }
    found = analyse("clock", tmp_path, cohort=cohort, **given).table("phenotypes")
    assert found["phenotype"].to_list() == ["bmi", "frailty", "smoker (yes)"]
    assert (found["fdr"] < 0.001).to_list() == [False, True, True]


def test_a_table_that_does_not_fit_the_model_is_refused(assay, cohort, trained, tmp_path):
    model = trained.folder / "model.safetensors"
    assert "lacks 1 of" in refuse(
        "clock", tmp_path, model=model, **tables(assay, tmp_path, counts=assay.counts[1:])
    )
    assert "no partner" in refuse(
        "clock", tmp_path, model=model, **tables(assay, tmp_path, sheet=assay.sheet[:1])
    )
    assert "give a model from clock-train" in refuse("clock", tmp_path, model=cohort, cohort=cohort)
    assert "Give either" in refuse("clock-train", tmp_path)

    logs = assay.counts.with_columns(pl.exclude("gene").log(2))
    given = tables(assay, tmp_path, counts=logs, sheet=assay.sheet[:32])
    model = analyse("clock-train", tmp_path, **given, method="ridge", folds=2).folder / "model.safetensors"
    without_sheet = analyse("clock", tmp_path, model=model, features=given["features"])
    assert (without_sheet.summary["donors"], drawn_figures(without_sheet)) == (64, 1)
    assert "same scale" in refuse("clock", tmp_path, model=model, **tables(assay, tmp_path))


def test_a_model_with_no_features_guesses_the_median(cohort, tmp_path):
    outcome = analyse("clock-train", tmp_path, cohort=cohort, l1_ratio=0.5, penalty=1000, folds=2)
    assert outcome.table("weights").is_empty()
    again = analyse("clock", tmp_path, model=outcome.folder / "model.safetensors", cohort=cohort)
    predictions = again.table("predictions")
    assert (predictions["predicted_age"] - predictions["baseline_age"]).abs().max() < 1
