"""Simulated per-sample site tables of two conditions."""

from pathlib import Path

import numpy as np
import polars as pl

from models.simulate.example import Example

_LEVELS = {"wild_type": [0.4, 0.2, 0.3], "knock_down": [0.1, 0.2, 0.5]}
_READS = 400


def example(folder: Path) -> Example:
    generator, positions, sheet = np.random.default_rng(0), [100, 200, 300], []
    for condition, levels in _LEVELS.items():
        for replicate in range(1, 4):
            name = f"{condition}_{replicate}"
            measured = {"level": generator.binomial(_READS, levels) / _READS, "effective_reads": _READS}
            sites = pl.DataFrame({"chrom": "gene", "position": positions, "strand": "+", **measured})
            sites.write_csv(folder / f"{name}.csv")
            sheet.append({"sample": name, "condition": condition, "sites": f"{name}.csv"})
    pl.DataFrame(sheet).write_csv(folder / "samples.csv")
    changes = np.subtract(_LEVELS["knock_down"], _LEVELS["wild_type"]).tolist()
    truth = [
        {"position": at, "true_difference": change} for at, change in zip(positions, changes, strict=True)
    ]
    shown = ["difference", "low", "high", "fdr"]
    return Example({"samples": folder / "samples.csv"}, "differences", ["position"], shown, truth)
