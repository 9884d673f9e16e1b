"""Conditions in simulation."""

import numpy as np
import polars as pl
import pytest

from benchmarks.kinetics_compare import CHANGES, experiment
from models.errors import InputError
from models.simulate.kinetics import Perturbation, compare_example, isoform_ids, simulate_experiment
from tests.in_process import analyse, figure_titles


def test_the_example_through_the_command(run, tmp_path):
    example = compare_example(tmp_path)
    result = run("kinetics-compare", **example.inputs, **example.params)
    rows = result.table("differences").filter(unit="isoform")
    assert rows.filter("synthesis_called")["feature_id"].to_list() == ["tx0"]
    assert rows.filter("stability_called")["feature_id"].to_list() == ["tx2"]
    induced = rows.row(0, named=True)
    assert induced["synthesis_low"] < 3 < induced["synthesis_high"]
    assert rows.filter(feature_id="tx2")["half_life"].item() == pytest.approx(30, rel=0.25)
    departures = result.table("departures")
    assert departures.filter(pl.col("synthesis_fdr") < 0.01)["isoform_id"].to_list() == ["tx0", "tx1"]
    assert departures.filter(isoform_id="tx2")["stability_high"].item() < 0
    tails = result.table("tail_correlations").filter(unit="isoform")
    assert tails.select("baseline", "condition").rows() == [
        (None, "untreated"),
        (None, "heat"),
        ("untreated", "heat"),
    ]
    assert tails["spearman"][0] > 0.9
    assert figure_titles(result)[:2] == ["heat against untreated", "P-values"]


@pytest.mark.parametrize("steady_state", [False, True])
def test_error_rates_hold_and_induction_is_no_change_in_stability(tmp_path, steady_state):
    changes = {name: CHANGES[name] for name in ("induced 10x", "destabilised 3x")}
    result, truth = experiment(tmp_path, changes, steady_state, isoforms=500, seed=1, ambiguous_share=0.3)
    rows = truth.join(result.table("differences"), left_on="isoform_id", right_on="feature_id")
    unchanged, induced, destabilised = (rows.filter(change=name) for name in ("unchanged", *changes))
    for measure in ("synthesis", "stability"):
        assert 0.005 < (unchanged[f"{measure}_p_value"] < 0.05).mean() < 0.06
        assert unchanged[f"{measure}_called"].sum() <= 1
        excludes_zero = (rows[f"{measure}_low"] > 0).fill_null(False) | (
            rows[f"{measure}_high"] < 0
        ).fill_null(False)
        assert (excludes_zero == (rows[f"{measure}_p_value"] < 0.05)).all()
    assert induced["synthesis_called"].mean() > 0.85
    assert not induced["stability_called"].any()
    assert (induced["half_life"] / induced["truth"]).median() == pytest.approx(1, abs=0.2)
    assert (destabilised["half_life"] / destabilised["truth"]).median() == pytest.approx(1, abs=0.3)
    assert (destabilised["stability_p_value"] < 0.05).mean() > (0.25 if steady_state else 0.5)


def test_a_deep_hundredfold_induction_keeps_its_stability(tmp_path):
    folds = np.where(np.arange(24) < 4, [10, 10, 100, 100] * 6, 1)
    conditions = {"before": Perturbation(), "after": Perturbation(synthesis=folds)}
    sheet = simulate_experiment(
        np.random.default_rng(0),
        tmp_path,
        isoform_ids(24),
        np.full(24, 1000),
        np.full(24, 240.0),
        conditions,
        replicate_sd=0.02,
    )
    rows = (
        analyse("kinetics-compare", samples=sheet, pulse_minutes=60)
        .table("differences")
        .filter(unit="isoform")
    )
    assert not rows["stability_called"].any()
    assert 2 ** rows.filter("synthesis_called")["synthesis_log2_fold_change"].to_numpy() == pytest.approx(
        folds[:4], rel=0.15
    )
    as_steady = analyse("kinetics", samples=sheet, pulse_minutes=60).table("rates")
    assert as_steady.filter("pooled", condition="after", feature_id="tx0")[
        "half_life"
    ].item() == pytest.approx(36, rel=0.1)


def test_spike_ins_reveal_a_change_of_all_rnas(tmp_path):
    is_spiked = np.arange(30) < 4
    ids = isoform_ids(30).select(pl.all().str.replace(r"^(tx|gene)([0-3])$", "ERCC-${1}${2}"))
    conditions = {"before": Perturbation(), "after": Perturbation(half_life=np.where(is_spiked, 1, 0.4))}
    half_lives = np.where(is_spiked, 1e6, 60)
    sheet = simulate_experiment(
        np.random.default_rng(0), tmp_path, ids, np.full(30, 400), half_lives, conditions, replicate_sd=0.03
    )
    options = {"samples": sheet, "pulse_minutes": 60}
    assert (
        not analyse("kinetics-compare", **options)
        .table("differences")
        .filter(feature_id="tx9")["stability_called"]
        .item()
    )
    rows = analyse("kinetics-compare", **options, spike_in="ERCC-").table("differences")
    assert len(rows) == 52
    assert rows["stability_called"].all()
    assert rows["half_life"].median() == pytest.approx(24, rel=0.1)


def test_designs_that_cannot_be_compared(tmp_path):
    sheet = compare_example(tmp_path).inputs["samples"]
    with pytest.raises(InputError, match="No sample has the baseline_condition 'cold'"):
        analyse("kinetics-compare", samples=sheet, pulse_minutes=60, baseline_condition="cold")
    rows = pl.read_csv(sheet, separator="\t")
    for changed, message in (
        (rows[:3], "needs two conditions"),
        (rows[:4], "heat has one sample"),
        (rows.with_columns(pulse_minutes=pl.col("replicate") * 30), "differ in pulse_minutes"),
    ):
        changed.write_csv(sheet, separator="\t")
        with pytest.raises(InputError, match=message):
            analyse("kinetics-compare", samples=sheet, pulse_minutes=60)
