"""The aging clock's errors on real donors, and what it claims when their ages are shuffled."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.enrichment_accuracy import run
from benchmarks.enrichment_reference import options
from benchmarks.measure import DATA, report

FIBROBLASTS = DATA / "enone/fibroblast133"
PAPER = {"selection": "paper", "l1_ratio": 0.1, "penalty": 1.2, "calibrate": False, "folds": 133}
SHUFFLES = 20


def median_error(predictions, column="predicted_age"):
    return (predictions[column] - predictions["age"]).abs().median()


def correlation(predictions):
    return np.nan_to_num(predictions.select(pl.corr("age", "predicted_age")).item())


def fibroblasts(folder):
    given = {"features": FIBROBLASTS / "ranks.tsv.gz", "samples": FIBROBLASTS / "samples.tsv"}
    for label, settings, target in (
        *((f"default, seed {seed}", {"seed": seed}, 10) for seed in range(3)),
        ("without calibration", {"calibrate": False}, None),
        ("the paper's model, leave-one-out", PAPER, None),
    ):
        table, _ = run("clock-train", folder, **given, **settings)
        report(
            f"fibroblast133: median error, {label}",
            median_error(table("predictions")),
            "years",
            at_most=target,
        )
    report("fibroblast133: guessing the median", median_error(table("predictions"), "baseline_age"), "years")


def blood(folder):
    given = {name: options(DATA, "pbmc62")[name] for name in ("counts", "samples", "spike_in")}
    run("cohort", cohort := folder / "cohort", **given)
    predictions = run("clock-train", folder, cohort=cohort)[0]("predictions")
    for name in ("discovery", "validation"):
        rows = predictions.filter(cohort=name)
        report(f"pbmc62 {name}: median error", median_error(rows), "years")
        report(f"pbmc62 {name}: guessing the median", median_error(rows, "baseline_age"), "years")
        report(f"pbmc62 {name}: R", correlation(rows))

    sheet, shuffled = pl.read_csv(given["samples"], separator="\t"), []
    donors = sheet.unique("donor", maintain_order=True)
    for seed in range(SHUFFLES):
        ages = pl.col("donor").replace_strict(donors["donor"], donors["age"].shuffle(seed))
        sheet.with_columns(age=ages).write_csv(folder / "shuffled.csv")
        shuffled.append(
            run("clock-train", folder, cohort=cohort, samples=folder / "shuffled.csv")[0]("predictions")
        )
    for name in ("discovery", "validation"):
        middle = np.median([correlation(rows.filter(cohort=name)) for rows in shuffled])
        report(f"pbmc62 {name}: median R over {SHUFFLES} shuffles of age", middle, at_most=0.2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fibroblasts(Path(scratch))
        blood(Path(scratch))
