"""Half-lives of simulated pulses."""

import numpy as np
import polars as pl
import pytest

from benchmarks.kinetics_accuracy import error_and_coverage, simulate
from models.kinetics import partition
from models.simulate.kinetics import HOUR_PULSE, Classifier, isoform_ids, kinetics_example, simulate_sample
from tests.in_process import analyse, figure_titles


def rates_of(inputs, **options):
    return analyse("kinetics", **inputs, **{"pulse_minutes": 60, **options}).table("rates")


def test_the_example_through_the_command(run, tmp_path):
    example = kinetics_example(tmp_path)
    result = run("kinetics", **example.inputs, **example.params)
    assert figure_titles(result) == [
        "Half-lives",
        "Isoform against gene",
        "Tail length",
        "Scores of pulse.labels",
    ]
    rates = result.table("rates")
    assert rates.group_by("unit").agg(pl.len(), pl.col("abundance").sum().round()).sort("unit").rows() == [
        ("gene", 30, 1e6),
        ("isoform", 60, 1e6),
    ]
    for truth in example.truth:
        assert rates.filter(feature_id=truth["feature_id"])["half_life"].item() == pytest.approx(
            truth["true_half_life"], rel=0.35
        )
    degradation = np.log(2) / rates["half_life"].to_numpy()
    assert rates["degradation_rate"].to_numpy() == pytest.approx(degradation)
    assert rates["synthesis_rate"].to_numpy() == pytest.approx(
        rates["abundance"].to_numpy() * (degradation + np.log(2) / 1440)
    )
    assert (rates["synthesis_low"] < rates["synthesis_rate"]).all() and (
        rates["synthesis_rate"] < rates["synthesis_high"]
    ).all()
    assert result.summary["samples"]["pulse.labels"]["calibration"][0]["slope"] == pytest.approx(
        2.0 / 2.29, abs=0.1
    )


@pytest.mark.parametrize(("reads", "target"), [(5, 1.57), (30, 1.32), (100, 1.17)])
@pytest.mark.parametrize("shift", [0, 0.3])
def test_fold_error_and_coverage(tmp_path, reads, target, shift):
    inputs, truth = simulate(
        tmp_path, reads, Classifier(run_shift=shift), shift > 0, isoforms=4000 if reads == 5 else 1200, seed=1
    )
    error, coverage = error_and_coverage(rates_of(inputs), truth)
    assert error <= target
    assert 0.92 <= coverage <= 0.97


@pytest.mark.parametrize(
    ("classifier", "control"),
    [
        (Classifier(strength=1.6), True),
        (Classifier(strength=1.6), False),
        (Classifier(training_purity=0.75), False),
        (Classifier(1.6, 0.3, 0.75), True),
    ],
)
def test_weak_labels_and_impure_training_leave_no_bias(tmp_path, classifier, control):
    inputs, truth = simulate(tmp_path, 150, classifier, control, median=60, isoforms=600, seed=2)
    result = analyse("kinetics", **inputs, pulse_minutes=60)
    rows = truth.join(result.table("rates"), "feature_id")
    assert (rows["half_life"] / rows["truth"]).median() == pytest.approx(1, abs=0.07)
    assert result.summary["samples"]["pulse.labels"]["training_purity"] == pytest.approx(
        classifier.training_purity, abs=0.01
    )


def test_a_shift_that_depends_on_read_length_is_removed(tmp_path):
    rng, ids = np.random.default_rng(3), isoform_ids(200)
    inputs = simulate_sample(rng, tmp_path / "pulse", ids, np.full(200, 200), np.zeros(200))
    is_long = np.arange(40_000) >= 20_000
    inputs["control_labels"] = tmp_path / "control.tsv"
    for role, fraction in (("labels", HOUR_PULSE.new_fraction(np.array(120.0))), ("control_labels", 0)):
        is_new = rng.random(40_000) < fraction
        short, long = (
            each.probabilities(rng, is_new) for each in (Classifier(1.7, 0.5), Classifier(2.6, -0.4))
        )
        table = pl.read_csv(inputs["labels"], separator="\t").with_columns(
            probability=np.where(is_long, long, short), length=np.where(is_long, 2000, 400)
        )
        table.write_csv(inputs[role], separator="\t")
    rates = rates_of(inputs).filter(unit="isoform")
    by_length = rates.group_by(pl.col("feature_id").str.slice(2).cast(int) >= 100).agg(
        pl.col("half_life").median()
    )
    assert by_length["half_life"].to_list() == pytest.approx([120, 120], rel=0.1)


def test_shared_reads_give_honest_intervals_in_any_number_of_partitions(tmp_path, monkeypatch):
    inputs, truth = simulate(tmp_path, 60, Classifier(), False, isoforms=900, ambiguous_share=0.7)
    whole = rates_of(inputs)
    error, coverage = error_and_coverage(whole, truth)
    assert error < 1.35
    assert 0.92 <= coverage <= 0.975
    assert set(whole.filter(unit="gene")["reads"]) == {180}
    monkeypatch.setattr(partition, "_TEXT_BYTES_PER_PARTITION", 1 << 20)
    assert rates_of(inputs)["half_life"].to_numpy() == pytest.approx(whole["half_life"].to_numpy(), rel=1e-3)


def test_replicates_are_pooled_with_their_own_pulses_and_scatter(tmp_path):
    rng, ids = np.random.default_rng(4), isoform_ids(500)
    half_lives, lines = (
        rng.lognormal(np.log(80), 0.8, 500),
        ["sample\tcondition\tpulse_minutes\tlabels\tassignments"],
    )
    for name, minutes in (("a", 30), ("b", 60), ("c", 120)):
        fractions = -np.expm1(-np.log(2) / (half_lives * rng.lognormal(0, 0.3, 500)) * minutes)
        files = simulate_sample(rng, tmp_path / name, ids, np.full(500, 150), fractions)
        lines.append(f"{name}\tK562\t{minutes}\t{files['labels'].name}\t{files['assignments'].name}")
    (tmp_path / "samples.tsv").write_text("\n".join(lines))
    result = analyse("kinetics", samples=tmp_path / "samples.tsv", cell_cycle_minutes=0)
    rates = result.table("rates").filter(unit="isoform")
    assert rates.group_by("sample", "pooled", maintain_order=True).agg(pl.col("reads").max()).rows() == [
        (None, True, 450), ("a", False, 150), ("b", False, 150), ("c", False, 150)
    ]  # fmt: skip
    error, coverage = error_and_coverage(
        rates, pl.DataFrame({"feature_id": ids["isoform_id"], "truth": half_lives})
    )
    assert error < 1.2
    assert 0.92 <= coverage <= 0.975
    assert result.summary["half_lives"][0]["replicate_sd"] == 0.3


def test_the_papers_formula(tmp_path):
    labeled = {"half": 5, "old": 0, "all": 10}
    rows = pl.DataFrame(
        [
            (f"{name}{n}", 0.9 if n < count else 0.2, name, "gene")
            for name, count in labeled.items()
            for n in range(10)
        ],
        ["read_id", "probability", "isoform_id", "gene_id"],
        orient="row",
    )
    rows.write_csv(tmp_path / "reads.csv")
    inputs = dict.fromkeys(["labels", "assignments"], tmp_path / "reads.csv")
    rates = {row["feature_id"]: row for row in rates_of(inputs, method="paper").iter_rows(named=True)}
    assert rates["half"]["half_life"] == pytest.approx(1 / (1 / 60 - 1 / 1440))
    assert rates["half"]["synthesis_rate"] == pytest.approx(1e6 / 3 * np.log(2) / 60)
    assert (rates["old"]["half_life"], rates["all"]["half_life"]) == (None, 0)
    assert rates["gene"]["half_life"] == pytest.approx(rates["half"]["half_life"])


def test_intervals_hold_for_a_few_reads_that_are_mostly_shared(tmp_path):
    inputs, truth = simulate(tmp_path, 5, Classifier(), False, ambiguous_share=0.7, seed=1)
    rates = rates_of(inputs)
    assert 0.92 <= error_and_coverage(rates, truth.join(rates, "feature_id", "semi"))[1] <= 0.97


@pytest.mark.parametrize("seed", [13, 22])
def test_intervals_hold_for_a_weak_label_that_few_reads_hardly_reveal(tmp_path, seed):
    inputs, truth = simulate(tmp_path, 5, Classifier(strength=1.6), False, seed=seed)
    assert error_and_coverage(rates_of(inputs), truth)[1] > 0.9


def test_a_failed_labelling_is_reported(tmp_path):
    inputs, _ = simulate(tmp_path, 100, Classifier(strength=0, run_shift=0.8), True, isoforms=300)
    result = analyse("kinetics", **inputs, pulse_minutes=60)
    assert result.table("rates")["half_life"].min() > 1000
    assert "labelling seems to have failed" in str(result.summary["quality"])


def test_a_wholly_new_sample_fails_its_quality_check(tmp_path):
    inputs, _ = simulate(tmp_path, 100, Classifier(), True, median=2, isoforms=300)
    assert "no decay to measure" in str(analyse("kinetics", **inputs, pulse_minutes=60).summary["quality"])


@pytest.mark.parametrize("isoforms", [1, 3, 12, 40])
def test_sound_probabilities_of_a_few_deep_isoforms_stay_as_given(tmp_path, isoforms):
    for seed in range(3):
        inputs, _ = simulate(tmp_path, 400, Classifier(), False, median=100, isoforms=isoforms, seed=seed)
        [report] = analyse("kinetics", **inputs, pulse_minutes=60).summary["samples"].values()
        assert report["calibration"][0]["source"] == "as given"


@pytest.mark.parametrize("scores", ["skewed", "wider when new"])
def test_a_control_corrects_scores_that_are_no_likelihood_ratios(tmp_path, scores):
    rng = np.random.default_rng(5)
    inputs, truth = simulate(tmp_path, 100, Classifier(), True, median=60, isoforms=600)
    fractions = np.repeat(HOUR_PULSE.new_fraction(truth["truth"].to_numpy()), 100)
    for role in ("labels", "control_labels"):
        table = pl.read_csv(inputs[role], separator="\t")
        new = rng.random(len(table)) < (fractions if role == "labels" else 0)
        score = rng.gumbel(3 * new - 2, 1.2) if scores == "skewed" else rng.normal(5 * new - 1.5, 2 + new)
        table.with_columns(probability=1 / (1 + np.exp(-score))).write_csv(inputs[role], separator="\t")
    error, coverage = error_and_coverage(rates_of(inputs), truth)
    assert error < 1.2
    assert coverage > 0.9
