"""Error rates and power of `kinetics-compare` in simulation, with three replicates a condition."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import report
from models.simulate.kinetics import Perturbation, isoform_ids, simulate_experiment
from tests.in_process import analyse

ISOFORMS = 1800
# Each change befalls the first isoform of one gene in ten: folds of synthesis, and of half-life.
CHANGES = {
    "induced 10x": (10, 1),
    "repressed 4x": (0.25, 1),
    "destabilised 3x": (1, 1 / 3),
    "stabilised 3x": (1, 3),
}


def experiment(folder, changes, steady_state=False, isoforms=ISOFORMS, seed=0, **design):
    rng, ids = np.random.default_rng(seed), isoform_ids(isoforms, per_gene=2)
    names, folds = np.full(isoforms, "unchanged", object), np.ones((2, isoforms))
    for place, (name, fold) in enumerate(changes.items()):
        names[2 * place :: 20], folds[:, 2 * place :: 20] = name, np.array(fold)[:, None]
    abundance, half_lives = rng.lognormal(np.log(80), 1, isoforms), rng.lognormal(np.log(100), 0.8, isoforms)
    conditions = {"untreated": Perturbation(), "heat": Perturbation(*folds, steady_state)}
    sheet = simulate_experiment(rng, folder, ids, abundance, half_lives, conditions, **design)
    truth = ids.select(
        "isoform_id", change=pl.Series(names.tolist()), synthesis=folds[0], truth=half_lives * folds[1]
    )
    return analyse("kinetics-compare", samples=sheet, pulse_minutes=60, steady_state=steady_state), truth


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for steady_state in (False, True):
            design = "steady state" if steady_state else "onset"
            null, _ = experiment(Path(scratch), {}, steady_state, ambiguous_share=0.3)
            for table in ("differences", "departures"):
                for measure in ("synthesis", "stability"):
                    rows = null.table(table)
                    name = f"{design}, null, {table}, {measure}"
                    report(f"{name}: P < 0.05", (rows[f"{measure}_p_value"] < 0.05).mean(), at_most=0.06)
                    report(f"{name}: calls", rows[f"{measure}_called"].sum(), f"of {len(rows)}")

            result, truth = experiment(Path(scratch), CHANGES, steady_state, ambiguous_share=0.3)
            rows = truth.join(result.table("differences"), left_on="isoform_id", right_on="feature_id")
            departures = truth.join(result.table("departures"), "isoform_id")
            for (change,), group in rows.group_by("change", maintain_order=True):
                for measure in ("synthesis", "stability"):
                    report(
                        f"{design}, {change}: {measure} calls",
                        group[f"{measure}_called"].sum(),
                        f"of {len(group)}",
                    )
                    if change != "unchanged":
                        calls = departures.filter(change=change)[f"{measure}_called"]
                        report(f"{design}, {change}: {measure} departures", calls.sum(), f"of {len(calls)}")
                ratios = group["half_life"].fill_null(np.inf) / group["truth"]
                report(f"{design}, {change}: half-life over the truth, median", ratios.median())


if __name__ == "__main__":
    main()
