"""Planted links are found, and null data gives none, on simulated tables."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import hypergeom

from models.molecules.artefacts import judge
from models.molecules.association import associate
from models.simulate.molecules import PLANTED, POSITIONS, Scenario, simulate_molecules

SCENARIO = Scenario(genes=36, depth=1000, planted_share=0.5, quality_sd=0.5, label_miscalls=0.01)


@pytest.fixture(scope="module")
def simulated():
    return simulate_molecules(SCENARIO)


@pytest.fixture(scope="module")
def result(run, simulated, tmp_path_factory):
    return run("molecules", **simulated.write(tmp_path_factory.mktemp("tables")))


@pytest.mark.parametrize(("table", "test"), PLANTED)
def test_planted_links_are_called_at_their_full_size(result, simulated, table, test):
    genes = simulated.planted.filter(table=table, test=test)["gene_id"].to_list()
    called = result.table(table).filter("called", test=test)
    best = called.filter(pl.col("gene_id").is_in(genes)).unique("gene_id", keep="first")
    assert len(best) == len(genes) >= len(called) - 1
    if table == "links":
        assert set(best["position"]) == {POSITIONS[0]}
        assert best["difference"].abs().mean() == pytest.approx(SCENARIO.difference, abs=0.06)
    else:
        assert best["log2_ratio"].abs().mean() == pytest.approx(SCENARIO.log2_ratio, abs=0.1)


def test_probabilities_are_posteriors(result, simulated):
    psi = result.table("marks").filter(mark="psi").select("read_id", "probability")
    rows = (
        result.table("molecules").join(psi, on="read_id").join(simulated.truth, on="read_id", suffix="_true")
    )
    assert len(rows) == SCENARIO.genes * SCENARIO.depth
    is_right = pl.col("isoform_id").str.ends_with(".1") == pl.col("first_isoform")
    for stated, true in (
        ("new_probability", pl.col("new")),
        ("probability", pl.col("psi_true")),
        ("isoform_probability", is_right),
    ):
        bins = rows.group_by((pl.col(stated) * 2.999).floor().alias("bin")).agg(
            pl.mean(stated), true=true.mean()
        )
        assert (bins[stated] - bins["true"]).abs().max() < 0.04


def test_report(result):
    figures = json.loads((result.folder / "figures.json").read_text())
    assert len(figures) == 3
    assert all("data" in figure for figure in figures)
    [quality] = result.summary["quality"].values()
    assert quality["verdict"] == "pass"
    assert quality["metrics"]["share_with_tail"] == 1


def test_shared_errors_are_not_called_even_without_read_qualities(run, tmp_path):
    scenario = Scenario(genes=30, depth=3000, false_signals=0.1, quality_sd=1.2, label_miscalls=0.04)
    inputs = simulate_molecules(scenario).write(tmp_path)
    links = run("molecules", labels=inputs["labels"], edits=inputs["edits"], psi=inputs["psi"]).table("links")
    for test in ("new", "site"):
        own = links.filter(test=test)
        assert len(own) > 2.8 * scenario.genes
        assert own["difference"].mean() > 0.04  # the errors do mimic a link
        assert own["called"].sum() <= 1


def test_rare_marks_that_meet_are_no_surer_than_an_exact_test_says():
    rng = np.random.default_rng(0)
    for _ in range(40):
        n, first, second = rng.integers(100, 2000), rng.integers(4, 20), rng.integers(4, 20)
        both, index = rng.integers(2, 5), np.arange(n)
        rows = pl.DataFrame({"trait": index < first, "outcome": (index - first + both) % n < second})
        rows = rows.cast(pl.Float64).with_columns(test=0, reliability=1.0)
        [p_value] = judge(associate(rows, ["test"], [], 20, within=None), 0)["p_value"]
        assert p_value > hypergeom.sf(both - 1, n, first, second) / 2
