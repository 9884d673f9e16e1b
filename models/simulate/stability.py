"""RNAs whose half-lives follow their A and U content, and whose tails have nothing to do with them."""

from pathlib import Path

import numpy as np
import polars as pl

from models.simulate.example import Example


def simulate_rnas(rng: np.random.Generator, count: int, length: int = 300) -> pl.DataFrame:
    weak = rng.uniform(0.3, 0.7, count)
    sequences = [
        "".join(rng.choice(list("ATCG"), length, p=np.repeat([share, 1 - share], 2) / 2)) for share in weak
    ]
    return pl.DataFrame(
        {
            "gene_id": [f"gene{number}" for number in range(count)],
            "half_life": 100 * np.exp(-6 * (weak - 0.5) + rng.normal(0, 0.4, count)),
            "tail_length": rng.lognormal(np.log(80), 0.3, count),
            "sequence": sequences,
        }
    )


def stability_example(folder: Path) -> Example:
    path = folder / "half_lives.tsv"
    simulate_rnas(np.random.default_rng(0), 200).write_csv(path, separator="\t")
    truth = [
        {"determinant": name, "true_effect": name == "sequence"}
        for name in ("sequence", "tail_length", "shuffled")
    ]
    return Example(
        {"half_lives": path}, "determinants", ["determinant"], ["auroc", "low", "high"], truth, {"folds": 2}
    )
