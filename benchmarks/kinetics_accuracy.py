"""Half-lives in simulation: fold error and the intervals' coverage, beside the paper's hard calls."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import report
from models.simulate.kinetics import HOUR_PULSE, Classifier, isoform_ids, simulate_control, simulate_sample
from tests.in_process import analyse

ISOFORMS, CONTROL_READS = 4000, 50_000
TARGETS = {5: 1.57, 30: 1.32, 100: 1.17}
RUNS = {
    "calibrated": (Classifier(), False),
    "run shift 0.3, control": (Classifier(run_shift=0.3), True),
    "label strength 1.6, control": (Classifier(strength=1.6), True),
    "training purity 0.75": (Classifier(training_purity=0.75), False),
    "all three, control": (Classifier(1.6, 0.3, 0.75), True),
    "run shift 0.3, no control": (Classifier(run_shift=0.3), False),
    "label strength 1.6, no control": (Classifier(strength=1.6), False),
}


def simulate(folder, reads, classifier, control, median=50, isoforms=ISOFORMS, ambiguous_share=0.0, seed=0):
    rng, ids = (
        np.random.default_rng([seed, reads]),
        isoform_ids(isoforms, per_gene=3 if ambiguous_share else 1),
    )
    half_lives = rng.lognormal(np.log(median), 0.9, isoforms)
    fractions = HOUR_PULSE.new_fraction(half_lives)
    inputs = simulate_sample(
        rng, folder / "pulse", ids, np.full(isoforms, reads), fractions, classifier, ambiguous_share
    )
    if control:
        inputs["control_labels"] = simulate_control(rng, folder / "control.tsv", CONTROL_READS, classifier)
    return inputs, pl.DataFrame({"feature_id": ids["isoform_id"], "truth": half_lives})


def error_and_coverage(rates, truth):
    """An isoform without a half-life is a miss."""
    rows = truth.join(rates.filter("pooled", unit="isoform"), "feature_id", how="left")
    error = (rows["half_life"] / rows["truth"]).log().abs().fill_null(np.inf)
    covered = (rows["low"] <= rows["truth"]) & (rows["truth"] <= rows["high"].fill_null(np.inf))
    return float(np.exp(np.median(error.to_numpy()))), covered.fill_null(False).mean()


def show(name, inputs, truth, at_most=None, **options):
    rates = analyse("kinetics", **inputs, pulse_minutes=60, **options).table("rates")
    error, coverage = error_and_coverage(rates, truth)
    report(f"{name}: median fold error", error, at_most=at_most)
    report(f"{name}: coverage", coverage, **({} if options else {"at_least": 0.92, "at_most": 0.97}))
    if (share := truth["feature_id"].is_in(rates["feature_id"].implode()).mean()) < 0.995:
        report("  isoforms with a row", share)
        report("  coverage among those", coverage / share, at_least=0.92, at_most=0.97)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, (classifier, control) in RUNS.items():
            for reads, target in TARGETS.items():
                inputs, truth = simulate(folder, reads, classifier, control)
                has_target = name in ("calibrated", "run shift 0.3, control")
                show(f"{name}, {reads} reads", inputs, truth, target if has_target else None)
                if name == "calibrated":
                    show(f"hard calls, {reads} reads", inputs, truth, method="paper")
        for reads in TARGETS:
            show(
                f"median 240 min, shift, {reads} reads",
                *simulate(folder, reads, Classifier(run_shift=0.3), True, 240),
            )
            show(
                f"70% ambiguous, {reads} reads",
                *simulate(folder, reads, Classifier(), False, ambiguous_share=0.7),
            )


if __name__ == "__main__":
    main()
